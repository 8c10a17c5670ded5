//! Writes the outcome of admission onto a new pod.

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::admit::Admission;
use super::decide::{Decision, decide};
use super::operators::drivers::Origin;
use super::review::{Answer, Request, Verdict};
use super::{room, seal, workloads};
use crate::allocator::{AppKey, Shape};
use crate::cluster::Cluster;
use crate::policy::names::label_value;
use crate::policy::text::suggestion;
use crate::policy::{DEFAULT_PARTITION, Refusal, Role};
use crate::spark::annotations::{self, Requester, encode};
use crate::spark::patch::{self, append, entry};
use crate::spark::{executor_conf, observe, pod};

/// A stamp this fresh is taken to be from an earlier call for the same request.
const SAME_REQUEST: SignedDuration = SignedDuration::from_secs(60);

pub async fn new_pod(cluster: &Cluster, request: &Request) -> Verdict {
    let mut raw = request.object.clone();
    seal::remove(&mut raw);
    let Some((pod, role)) = request.spark_pod()? else { return Ok(Answer::changing(&request.object, &raw)) };
    let Some(origin) = Origin::of(cluster, request, &pod, role).await? else { return Ok(Answer::default()) };
    let pod = if origin.pass_on(&mut raw) { request.pod_in(&raw)? } else { pod };
    let verdict = rewrite(cluster, request, raw, &pod, role, &origin).await;
    origin.telling(cluster, request, &pod, verdict).await
}

async fn rewrite(
    cluster: &Cluster,
    request: &Request,
    mut raw: Value,
    pod: &Pod,
    role: Role,
    origin: &Origin,
) -> Verdict {
    let sender = request.sender();
    let creator = workloads::creator(&sender, pod);
    let requester = creator.as_ref().or(origin.applier.as_ref()).unwrap_or(&sender);
    let admission = match decide(cluster, pod, role, requester).await? {
        Decision::Admitted(admission) => Some(*admission),
        Decision::Unsettled => None,
        Decision::LeftAlone => return Ok(Answer::default()),
    };
    // With our gate added, the API server would refuse this itself, and less clearly.
    patch::check_no_node(pod)?;
    check_not_forged(pod, admission.as_ref(), requester, creator.is_some(), origin)?;
    match &admission {
        Some(admission) => {
            origin.check_attempt(cluster, &admission.queue)?;
            record(&mut raw, pod, role, admission)?;
        }
        None => {
            annotate(&mut raw, annotations::USER, Some(requester.user.clone()));
            annotate(&mut raw, annotations::UNSETTLED, Some(encode(requester)));
        }
    }
    let now = Timestamp::now();
    let earlier = observe::submitted(pod).filter(|stamp| now.duration_since(*stamp).abs() <= SAME_REQUEST);
    if earlier.is_none() {
        annotate(&mut raw, annotations::SUBMITTED, Some(format!("{now:.6}")));
    }
    if let Some(name) = &cluster.options.scheduler_name {
        *entry(&mut raw, &["spec", "schedulerName"]) = name.as_str().into();
    }
    let is_deferred = match admission.as_ref().filter(|_| role == Role::Executor) {
        Some(admission) => room::defer_if_short(cluster, request, &mut raw, pod, admission).await?,
        None => false,
    };
    let joining = admission.as_ref().filter(|admission| admission.joins.is_some() && !is_deferred);
    let skips_gate =
        |admission| may_skip_gate(cluster, pod, admission, earlier.unwrap_or(now), !request.dry_run);
    if !pod::is_gated(pod) && !joining.is_some_and(skips_gate) {
        append(entry(&mut raw, &["spec", "schedulingGates"]), json!({"name": annotations::GATE}));
    }
    if let Some(admission) = joining.filter(|admission| admission.driver.is_some()) {
        seal::apply(&mut raw, &admission.terms);
    }
    Ok(Answer::changing(&request.object, &raw))
}

/// Without its gate only filter holds a pod, so nothing may take it to another scheduler. A webhook
/// that does has Sparkyard called again, and an operator's is known to.
fn may_skip_gate(
    cluster: &Cluster,
    pod: &Pod,
    admission: &Admission,
    stamp: Timestamp,
    commit: bool,
) -> bool {
    let (Some(ours), Some(job)) = (cluster.options.filtering_scheduler(), &admission.joins) else {
        return false;
    };
    let is_first_call = pod::annotation(pod, annotations::SUBMITTED).is_none();
    let named = pod.spec.as_ref().and_then(|spec| spec.scheduler_name.as_deref());
    if job.source.is_some() || !is_first_call && named != Some(ours) {
        return false;
    }
    let shape = Shape::new(pod::spec_requests(pod), admission.constraints_of(pod));
    cluster.spares_gate(&job.key, &shape, stamp.as_microsecond(), commit)
}

pub fn record(raw: &mut Value, pod: &Pod, role: Role, admission: &Admission) -> Result<(), Refusal> {
    record_identity(raw, pod, admission);
    if let Some(terms) = admission.executor_terms.as_ref().filter(|_| role == Role::Driver) {
        let containers =
            raw.pointer_mut("/spec/containers").and_then(Value::as_array_mut).into_iter().flatten();
        for line in containers.filter_map(|container| container.get_mut("args")?.as_array_mut()).flatten() {
            if let Value::String(line) = line {
                *line = executor_conf::in_command(line, terms);
            }
        }
    }
    patch::apply(raw, pod, role, &admission.terms)
}

/// The label and annotations that say which application the pod belongs to.
pub fn record_identity(raw: &mut Value, pod: &Pod, admission: &Admission) {
    let label = label_value(&admission.queue);
    annotate(raw, annotations::QUEUE_PATH, Some(admission.queue.clone()).filter(|path| *path != label));
    *entry(raw, &["metadata", "labels", annotations::QUEUE_LABEL]) = label.into();
    annotate(raw, annotations::USER, Some(admission.user.clone()));
    annotate(raw, annotations::DRIVER, admission.driver.clone());
    annotate(raw, annotations::EXECUTOR_TERMS, admission.executor_terms.as_ref().map(encode));
    annotate(raw, annotations::UNSETTLED, None);
    let client = admission.joins.as_ref().filter(|job| matches!(job.key, AppKey::Client(_)));
    annotate(
        raw,
        annotations::ORDER,
        client.and_then(|job| Some(encode(&job.amendment.as_ref()?.announced()))),
    );
    if admission.partition != DEFAULT_PARTITION || pod::annotation(pod, annotations::PARTITION).is_some() {
        annotate(raw, annotations::PARTITION, Some(admission.partition.clone()));
    }
}

fn annotate(raw: &mut Value, key: &str, value: Option<String>) {
    match value {
        Some(value) => *entry(raw, &["metadata", "annotations", key]) = value.into(),
        None => drop(
            raw.pointer_mut("/metadata/annotations")
                .and_then(Value::as_object_mut)
                .map(|annotations| annotations.remove(key)),
        ),
    }
}

/// Refuses our annotations unless an earlier call for the same request could have written them.
/// Those that pass here are worked out anew, never believed.
fn check_not_forged(
    pod: &Pod,
    admission: Option<&Admission>,
    requester: &Requester,
    has_creator: bool,
    origin: &Origin,
) -> Result<(), Refusal> {
    let is_plausible = |key: &str, value: &str| match key {
        annotations::USER => {
            value == requester.user || admission.is_none_or(|admission| value == admission.user)
        }
        annotations::DRIVER => admission.is_none_or(|admission| admission.driver.as_deref() == Some(value)),
        annotations::CREATOR => has_creator,
        annotations::SOURCE => origin.source.is_some(),
        annotations::SUBMITTED
        | annotations::QUEUE_PATH
        | annotations::EXECUTOR_TERMS
        | annotations::UNSETTLED => true,
        annotations::SEAL => true,
        annotations::DEFERRED => pod::is_deferred(pod),
        annotations::ORDER => admission.is_some_and(|admission| admission.is_amended()),
        _ => !key.starts_with(annotations::PREFIX) || annotations::SETTABLE.contains(&key),
    };
    let forged = pod.metadata.annotations.iter().flatten().find(|(key, value)| !is_plausible(key, value));
    forged.map_or(Ok(()), |(key, _)| Err(reserved_annotation(key)))
}

pub fn reserved_annotation(key: &str) -> Refusal {
    let names = annotations::SETTABLE.map(|known| known.trim_start_matches(annotations::PREFIX));
    let hint = match suggestion(key.trim_start_matches(annotations::PREFIX), names) {
        _ if key == annotations::QUEUE_LABEL => ", and set the queue as a label".to_owned(),
        Some(close) => format!(", or write {}{close}", annotations::PREFIX),
        None => String::new(),
    };
    Refusal::ReservedAnnotation { key: key.to_owned(), hint }
}
