//! Changes a pod as admission has decided: its queue and user, its images, size and nodes, and its gates.
//!
//! The pod is read through its type (`pod`) but changed as JSON (`raw`), so that fields which the type
//! does not know survive. Applying the same decision a second time changes nothing.

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::admission::Admission;
use super::annotations::{self, GATE, Requester, encode};
use super::{executor_conf, observe, pod};
use crate::allocator::AppKey;
use crate::json::{append, entry};
use crate::policy::names::label_value;
use crate::policy::{DEFAULT_PARTITION, Labels, NodePool, Refusal, Role, Terms};
use crate::resources::format_amount;

/// A submission time this recent is taken to be from an earlier webhook call for the same request.
const SAME_REQUEST: SignedDuration = SignedDuration::from_secs(60);

/// Node affinity keeps a pod off other partitions, and each partition with several labels multiplies its
/// terms. Above this many terms the affinity is left as it is, and only the extender's filter keeps the
/// pod off.
const MAX_AFFINITY_TERMS: usize = 32;

/// Writes all that admission has decided onto the pod.
pub fn apply_admission(raw: &mut Value, pod: &Pod, role: Role, admission: &Admission) -> Result<(), Refusal> {
    apply_identity(raw, pod, admission);
    if let Some(terms) = admission.executor_terms.as_ref().filter(|_| role == Role::Driver) {
        let containers =
            raw.pointer_mut("/spec/containers").and_then(Value::as_array_mut).into_iter().flatten();
        for line in containers.filter_map(|container| container.get_mut("args")?.as_array_mut()).flatten() {
            if let Value::String(line) = line {
                *line = executor_conf::in_command(line, terms);
            }
        }
    }
    apply_terms(raw, pod, role, &admission.terms)
}

/// Writes the label and annotations that say which application the pod belongs to.
pub fn apply_identity(raw: &mut Value, pod: &Pod, admission: &Admission) {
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

/// Marks an executor whose driver could not be looked up, so that the leader finishes its admission.
pub fn mark_unsettled(raw: &mut Value, requester: &Requester) {
    annotate(raw, annotations::USER, Some(requester.user.clone()));
    annotate(raw, annotations::UNSETTLED, Some(encode(requester)));
}

/// Records when the pod was submitted, and returns that time.
pub fn set_submitted(raw: &mut Value, pod: &Pod, now: Timestamp) -> Timestamp {
    let earlier = observe::submitted(pod).filter(|time| now.duration_since(*time).abs() <= SAME_REQUEST);
    if earlier.is_none() {
        annotate(raw, annotations::SUBMITTED, Some(format!("{now:.6}")));
    }
    earlier.unwrap_or(now)
}

pub fn set_scheduler(raw: &mut Value, name: &str) {
    *entry(raw, &["spec", "schedulerName"]) = name.into();
}

pub fn add_gate(raw: &mut Value, name: &str) {
    append(entry(raw, &["spec", "schedulingGates"]), json!({"name": name}));
}

/// Gives the pod the images, pull secrets, default size and nodes that its terms ask for.
pub fn apply_terms(raw: &mut Value, pod: &Pod, role: Role, terms: &Terms) -> Result<(), Refusal> {
    let spec = entry(raw, &["spec"]);
    for list in ["initContainers", "containers"] {
        let containers = spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        for image in containers.filter_map(|container| container.get_mut("image")) {
            if let Some(written) = image.as_str() {
                *image = terms.image(written)?.into();
            }
        }
    }
    let secrets = pod.spec.iter().flat_map(|spec| spec.image_pull_secrets.iter().flatten());
    for name in
        terms.images.pull_secrets.iter().filter(|name| secrets.clone().all(|secret| secret.name != **name))
    {
        append(entry(spec, &["imagePullSecrets"]), json!({"name": name}));
    }
    complete_size(spec, pod, role, terms);
    join_pool(spec, pod, &terms.pool)
}

fn complete_size(spec: &mut Value, pod: &Pod, role: Role, terms: &Terms) {
    let Some((index, container)) = pod::spark_container(pod, role) else { return };
    let Some(raw) = spec.get_mut("containers").and_then(|containers| containers.get_mut(index)) else {
        return;
    };
    let own = pod::container_size(container.resources.as_ref());
    let of_pod = pod::container_size(pod.spec.as_ref().and_then(|spec| spec.resources.as_ref()));
    let completed = terms.resources.complete(own.clone());
    for (key, before, after) in
        [("requests", &own.requests, &completed.requests), ("limits", &own.limits, &completed.limits)]
    {
        let is_open = |name: &String| {
            !before.contains_key(name)
                && !of_pod.requests.contains_key(name)
                && !of_pod.limits.contains_key(name)
        };
        for (name, amount) in after.iter().filter(|(name, _)| is_open(name)) {
            *entry(raw, &["resources", key, name]) = format_amount(name, *amount).into();
        }
    }
}

fn join_pool(spec: &mut Value, pod: &Pod, pool: &NodePool) -> Result<(), Refusal> {
    for (key, needed) in &pool.selector {
        let selector = entry(spec, &["nodeSelector", key]);
        if let Some(own) = selector.as_str().filter(|own| own != needed) {
            return Err(Refusal::SelectorConflict {
                own: format!("{key}={own}"),
                needed: format!("{key}={needed}"),
            });
        }
        *selector = needed.as_str().into();
    }
    for toleration in
        pool.tolerations.iter().filter(|toleration| pod::tolerations(pod).all(|own| own != **toleration))
    {
        append(entry(spec, &["tolerations"]), json!(toleration));
    }
    pool.avoid.iter().for_each(|selector| avoid(spec, selector));
    Ok(())
}

/// Narrows the required node affinity to nodes that lack at least one of these labels.
fn avoid(spec: &mut Value, selector: &Labels) {
    const PATH: [&str; 4] =
        ["affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms"];
    let own = PATH.iter().try_fold(&*spec, |parent, key| parent.get(key)).and_then(Value::as_array);
    let ways: Vec<_> = selector
        .iter()
        .map(|(key, value)| json!({"key": key, "operator": "NotIn", "values": [value]}))
        .collect();
    let mut terms = Vec::new();
    for term in own.cloned().unwrap_or_else(|| vec![json!({})]) {
        if term["matchExpressions"]
            .as_array()
            .is_some_and(|own| own.iter().any(|expression| ways.contains(expression)))
        {
            terms.push(term);
            continue;
        }
        for way in &ways {
            let mut narrowed = term.clone();
            append(entry(&mut narrowed, &["matchExpressions"]), way.clone());
            terms.push(narrowed);
        }
    }
    if terms.len() <= MAX_AFFINITY_TERMS {
        *entry(spec, &PATH) = terms.into();
    }
}

/// The `spec` of a strategic merge patch that removes Sparkyard's gate and no other.
pub fn gate_removal() -> Value {
    json!({"schedulingGates": [{"$patch": "delete", "name": GATE}]})
}
