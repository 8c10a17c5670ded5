//! Puts the pods that a resource will lead to through admission, so that `kubectl apply` fails in their place.

use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use crate::cluster::Cluster;
use crate::policy::{Refusal, Role, Terms};
use crate::spark::annotations::{self, Requester};
use crate::spark::conf::BadSetting;
use crate::spark::operators::{Kind, Plan, defaults};
use crate::spark::{observe, patch, pod, sizing};
use crate::webhook::admit::{Counts, admit};
use crate::webhook::mutate::reserved_annotation;
use crate::webhook::review::{Request, typed};

const UNTRUSTED: &str = "the policy has no trustedSubmitters, so this job will count as its operator's, not as yours; ask an administrator to list the operator";

/// The warnings, if the resource may be stored.
pub fn check(
    cluster: &Cluster,
    request: &Request,
    kind: Kind,
    applier: &Requester,
) -> Result<Vec<String>, Refusal> {
    let (plan, policy) = (Plan::read(kind, &request.object), cluster.ledger().policy().clone());
    let annotations = request.object["metadata"]["annotations"].as_object().into_iter().flatten();
    let mut keys = annotations.map(|(key, _)| key.as_str());
    if let Some(key) =
        keys.find(|key| is_reserved(key) && ![annotations::CREATOR, annotations::USER].contains(key))
    {
        return Err(reserved_annotation(key).in_field(format!("metadata.annotations[{key}]")));
    }
    let verdict = check_pods(cluster, request, &plan, applier);
    // The pods will be judged as the operator's, and which account that is shows only then.
    let is_for_operator = !policy.trusts_anyone();
    if !is_for_operator {
        plan.check_identity()?;
    }
    let is_unsure = |refusal: &Refusal| match refusal.cause() {
        // The operator's rights must not stand in for the sender's.
        Refusal::NotPermitted { .. } | Refusal::RefusedByRule { .. } if is_for_operator => false,
        _ => plan.is_partial() || is_for_operator && policy.places_by_user(),
    };
    let mut warnings = match verdict {
        Ok(queue) => defaults::warnings(&plan, &queue, policy.lineage(&queue).queue.settings.max_attempts),
        Err(refusal) if is_unsure(&refusal) => vec![format!("the job may be refused: {refusal}")],
        Err(refusal) => return Err(refusal),
    };
    warnings.extend(is_for_operator.then(|| UNTRUSTED.to_owned()));
    Ok(warnings)
}

fn is_reserved(annotation: &str) -> bool {
    annotation.starts_with(annotations::PREFIX) && !annotations::SETTABLE.contains(&annotation)
}

/// The job's queue, if its driver and executors would be admitted.
fn check_pods(
    cluster: &Cluster,
    request: &Request,
    plan: &Plan<'_>,
    applier: &Requester,
) -> Result<String, Refusal> {
    let driver = predict(request, plan, Role::Driver)?;
    // How many applications the queue has now says nothing about a later run, and may include this one.
    let starts_now = request.old_object.is_null()
        && plan.kind != Kind::Schedule
        && request.object["spec"]["suspend"] != true;
    let counts = if starts_now { Counts::Checked } else { Counts::Ignored };
    let admission = admit(&cluster.ledger(), &driver, Role::Driver, applier, None, counts)
        .map_err(|cause| plan.blame(Role::Driver, cause))?;
    let terms = admission.executor_terms.unwrap_or_default();
    let driver = outfitted(plan, &driver, Role::Driver, &admission.terms)?;
    let executor = outfitted(plan, &predict(request, plan, Role::Executor)?, Role::Executor, &terms)?;

    let mut job = observe::job(&driver, Role::Driver);
    job.queue = admission.queue.as_str().into();
    let least = job.min_executors_under(cluster.ledger().policy());
    let counts = plan.conf().executor_counts().map_err(|bad| unreadable(plan, &bad))?;
    sizing::check_start(&terms, &pod::spec_requests(&driver), &pod::spec_requests(&executor), least, counts)
        .map_err(|cause| plan.blame(Role::Executor, cause))?;
    Ok(admission.queue)
}

fn predict(request: &Request, plan: &Plan<'_>, role: Role) -> Result<Pod, Refusal> {
    if let Some((key, _)) = plan.entries(role, "annotation").find(|(key, _)| is_reserved(key)) {
        return Err(plan.blame(role, reserved_annotation(key)));
    }
    let raw = plan.pod(role).map_err(|bad| unreadable(plan, &bad))?;
    request.pod_in(&raw).map_err(|cause| plan.blame(role, cause))
}

fn unreadable(plan: &Plan<'_>, bad: &BadSetting) -> Refusal {
    Refusal::BadSetting { key: bad.key.clone() }.in_field(plan.field_of(&bad.key).unwrap_or_default())
}

/// The pod as admission would store it.
fn outfitted(plan: &Plan<'_>, pod: &Pod, role: Role, terms: &Terms) -> Result<Pod, Refusal> {
    let mut raw = json!(pod);
    let stored = patch::apply(&mut raw, pod, role, terms).and_then(|()| typed(&raw));
    stored
        .and_then(|pod| patch::check(&pod, role, terms).map(|()| pod))
        .map_err(|cause| plan.blame(role, cause))
}
