//! Predicts the pods of an operator's resource and checks them as admission will, so that a job that
//! would be refused already fails at `kubectl apply`.

use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use crate::allocator::Job;
use crate::kubernetes::Replica;
use crate::policy::{Refusal, Role, Terms};
use crate::spark::admission::{AppLimits, admit};
use crate::spark::annotations::{self, Requester};
use crate::spark::conf::BadSetting;
use crate::spark::operators::{Manifest, ResourceKind, defaults};
use crate::spark::pod::typed;
use crate::spark::reserved::{is_reserved, reserved_annotation};
use crate::spark::{observe, patch, pod, sizing, terms};
use crate::webhook::review::Request;

const UNTRUSTED: &str = "the policy has no trustedSubmitters, so this job will count as its operator's, not as yours; ask an administrator to list the operator";

/// Refuses the resource, or returns the warnings for it.
pub fn check(
    replica: &Replica,
    request: &Request,
    kind: ResourceKind,
    applier: &Requester,
) -> Result<Vec<String>, Refusal> {
    let (manifest, policy) = (Manifest::read(kind, &request.object), replica.policy());
    let annotations = request.object["metadata"]["annotations"].as_object().into_iter().flatten();
    let mut keys = annotations.map(|(key, _)| key.as_str());
    if let Some(key) =
        keys.find(|key| is_reserved(key) && ![annotations::CREATOR, annotations::USER].contains(key))
    {
        return Err(reserved_annotation(key).in_field(format!("metadata.annotations[{key}]")));
    }
    let verdict = check_pods(replica, request, &manifest, applier);
    // With no trusted operator, the pods will be checked as the operator's own, and its account is not
    // known yet.
    let is_for_operator = !policy.trusts_anyone();
    if !is_for_operator {
        manifest.check_identity()?;
    }
    let is_unsure = |refusal: &Refusal| match refusal.cause() {
        // A sender who may not use the queue must not get into it through the operator's rights.
        Refusal::NotPermitted { .. } | Refusal::RefusedByRule { .. } if is_for_operator => false,
        _ => manifest.is_partial() || is_for_operator && policy.places_by_user(),
    };
    let mut warnings = match verdict {
        Ok(queue) => {
            defaults::warnings(&manifest, &queue, policy.lineage(&queue).queue.settings.max_attempts)
        }
        Err(refusal) if is_unsure(&refusal) => vec![format!("the job may be refused: {refusal}")],
        Err(refusal) => return Err(refusal),
    };
    warnings.extend(is_for_operator.then(|| UNTRUSTED.to_owned()));
    Ok(warnings)
}

/// The job's queue, if its driver and executors would be admitted.
fn check_pods(
    replica: &Replica,
    request: &Request,
    manifest: &Manifest<'_>,
    applier: &Requester,
) -> Result<String, Refusal> {
    let driver = predict(request, manifest, Role::Driver)?;
    // How many applications the queue has now says nothing about a later run, and may include this one.
    let starts_now = request.old_object.is_null()
        && manifest.kind != ResourceKind::Schedule
        && request.object["spec"]["suspend"] != true;
    let app_limits = if starts_now { AppLimits::Checked } else { AppLimits::Ignored };
    let admission = replica
        .read(|ledger| admit(ledger, &driver, Role::Driver, applier, None, app_limits))
        .map_err(|cause| manifest.with_field(Role::Driver, cause))?;
    let driver = as_admitted(manifest, &driver, Role::Driver, &admission.terms)?;
    let job = Job {
        queue: admission.queue.as_str().into(),
        partition: admission.partition.as_str().into(),
        spot: admission.spot,
        terms: admission.executor_terms.as_ref().map(|terms| annotations::encode(terms).into()),
        ..observe::job(&driver, Role::Driver)
    };
    let executor = predict(request, manifest, Role::Executor)?;
    let (partition, terms) = terms::of_executor(&job, &replica.policy(), &executor)
        .map_err(|cause| manifest.with_field(Role::Executor, cause))?;
    let executor = as_admitted(manifest, &executor, Role::Executor, &terms)?;

    let beside = pod::spec_requests(&driver).times(partition == admission.partition);
    let least = job.min_executors_under(&replica.policy());
    let counts = manifest.conf().executor_counts().map_err(|bad| unreadable(manifest, &bad))?;
    sizing::check_start(&terms, &beside, &pod::spec_requests(&executor), least, counts)
        .map_err(|cause| manifest.with_field(Role::Executor, cause))?;
    Ok(admission.queue)
}

fn predict(request: &Request, manifest: &Manifest<'_>, role: Role) -> Result<Pod, Refusal> {
    if let Some((key, _)) = manifest.entries(role, "annotation").find(|(key, _)| is_reserved(key)) {
        return Err(manifest.with_field(role, reserved_annotation(key)));
    }
    let raw = manifest.pod(role).map_err(|bad| unreadable(manifest, &bad))?;
    request.pod_in(&raw).map_err(|cause| manifest.with_field(role, cause))
}

fn unreadable(manifest: &Manifest<'_>, bad: &BadSetting) -> Refusal {
    Refusal::BadSetting { key: bad.key.clone() }.in_field(manifest.field_of(&bad.key).unwrap_or_default())
}

/// The pod as admission would store it.
fn as_admitted(manifest: &Manifest<'_>, pod: &Pod, role: Role, terms: &Terms) -> Result<Pod, Refusal> {
    let mut raw = json!(pod);
    let stored = patch::apply_terms(&mut raw, pod, role, terms).and_then(|()| typed(&raw));
    stored
        .and_then(|pod| terms::check(&pod, role, terms).map(|()| pod))
        .map_err(|cause| manifest.with_field(role, cause))
}
