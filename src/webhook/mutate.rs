//! `/mutate` for a new pod: decode it, identify its job, apply the policy, and build the patch.

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::operators::drivers::OperatorResource;
use super::review::{Allowed, Request, Verdict};
use super::{identify, limits, preview, seal};
use crate::allocator::Shape;
use crate::json::entry;
use crate::kubernetes::{QUICK_DEADLINE, Replica, volume_nodes};
use crate::policy::{Refusal, Role};
use crate::spark::admission::{Admission, Decision, check_not_forged};
use crate::spark::{annotations, patch, pod, terms, volumes, workloads};

pub async fn new_pod(replica: &Replica, request: &Request) -> Verdict {
    let Some((pod, role)) = request.spark_pod()? else { return Ok(left_alone(request)) };
    let Some(origin) = OperatorResource::of(replica, request, &pod, role).await? else {
        return Ok(left_alone(request));
    };
    let mut raw = seal::without(&request.object);
    let pod = if origin.copy_to_driver(&mut raw) { request.pod_in(&raw)? } else { pod };
    let verdict = admit(replica, request, raw, &pod, role, &origin).await;
    origin.report_refusal(replica, request, &pod, verdict).await
}

fn left_alone(request: &Request) -> Allowed {
    Allowed::changing(&request.object, &seal::without(&request.object))
}

async fn admit(
    replica: &Replica,
    request: &Request,
    mut raw: Value,
    pod: &Pod,
    role: Role,
    origin: &OperatorResource,
) -> Verdict {
    // Identify the job.
    let sender = request.sender();
    let creator = workloads::creator(&sender, pod);
    let requester = creator.as_ref().or(origin.applier.as_ref()).unwrap_or(&sender);
    let admission = match identify::decide(replica, pod, role, requester).await? {
        Decision::Admitted(admission) => Some(*admission),
        Decision::Unsettled => None,
        Decision::LeftAlone => return Ok(left_alone(request)),
    };

    // Apply the policy. The API server would refuse a gated pod with a node too, but less clearly.
    terms::check_no_node(pod)?;
    check_not_forged(pod, admission.as_ref(), requester, creator.is_some(), origin.source.is_some())?;
    if let Some(admission) = &admission {
        origin.check_attempt(replica, &admission.queue)?;
    }

    // Build the patch.
    let submitted = patch::set_submitted(&mut raw, pod, Timestamp::now());
    request.mode.vouch_for(&mut raw);
    if let Some(name) = &replica.options.scheduler_name {
        patch::set_scheduler(&mut raw, name);
    }
    let volume_nodes = volume_nodes(replica, &request.namespace, &volumes::claims(pod), QUICK_DEADLINE).await;
    volumes::apply(entry(&mut raw, &["spec"]), &volume_nodes);
    match &admission {
        Some(admission) => patch::apply_admission(&mut raw, pod, role, admission)?,
        None => patch::mark_unsettled(&mut raw, requester),
    }
    preview::apply(replica, request, &mut raw, role, admission.as_ref()).await?;
    match role {
        Role::Driver if pod::is_gated(pod) => {}
        Role::Driver => patch::add_gate(&mut raw, annotations::GATE),
        Role::Executor => complete_executor(replica, request, &mut raw, pod, admission, submitted).await?,
    }
    Ok(Allowed::changing(&request.object, &raw))
}

/// Adds the gates that an executor must wait behind, and its seal. It has no admission if it is unsettled.
async fn complete_executor(
    replica: &Replica,
    request: &Request,
    raw: &mut Value,
    pod: &Pod,
    admission: Option<Admission>,
    submitted: Timestamp,
) -> Result<(), Refusal> {
    let is_deferred = match &admission {
        Some(admission) => limits::defer_if_short(replica, request, raw, pod, admission).await?,
        None => false,
    };
    let joining = admission.filter(|admission| admission.joins.is_some() && !is_deferred);
    let skips_gate = |admission| may_skip_gate(replica, pod, admission, submitted, !request.dry_run);
    if !pod::is_gated(pod) && !joining.as_ref().is_some_and(skips_gate) {
        patch::add_gate(raw, annotations::GATE);
    }
    let keeps_terms = |admission: Admission| {
        admission.driver.is_some()
            && request
                .pod_in(raw)
                .and_then(|pod| terms::check(&pod, Role::Executor, &admission.terms))
                .is_ok()
    };
    let is_intact = is_first_call(pod) && joining.is_some_and(keeps_terms);
    seal::apply(raw, is_intact);
    // They are a third of an executor, and the API server works them out anew for each later write.
    if is_first_call(pod) {
        *entry(raw, &["metadata", "managedFields"]) = json!([]);
    }
    Ok(())
}

/// The API server calls again only after another webhook, or one of its own plugins, has changed the pod.
fn is_first_call(pod: &Pod) -> bool {
    pod::annotation(pod, annotations::SUBMITTED).is_none()
}

/// Whether an executor may go to the scheduler without a gate. Only the extender's filter holds it then,
/// so it must stay with Sparkyard's scheduler. It keeps its gate if another webhook has changed its
/// scheduler, or if it belongs to an operator, whose webhook is known to do that. A volume may leave it
/// few nodes, however much room there is.
fn may_skip_gate(
    replica: &Replica,
    pod: &Pod,
    admission: &Admission,
    stamp: Timestamp,
    commit: bool,
) -> bool {
    let (Some(ours), Some(job)) = (replica.options.filtering_scheduler(), &admission.joins) else {
        return false;
    };
    let named = pod.spec.as_ref().and_then(|spec| spec.scheduler_name.as_deref());
    if job.source.is_some() || !volumes::claims(pod).is_empty() || !is_first_call(pod) && named != Some(ours)
    {
        return false;
    }
    let shape = Shape::new(pod::spec_requests(pod), admission.constraints_of(pod));
    replica.update(|controller| controller.may_skip_gate(&job.key, &shape, stamp.as_microsecond(), commit))
}
