//! Changes a pod as admission has decided: its queue and user, its images, size and nodes, and its gates.
//!
//! The pod is read through its type (`pod`) but changed as JSON (`raw`), so that fields which the type
//! does not know survive. Applying the same decision a second time changes nothing.

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::admission::Admission;
use super::annotations::{self, GATE, Requester, encode};
use super::{affinity, executor_conf, observe, pod, spot};
use crate::allocator::{self, AppKey, Barrier, Grant, Pin};
use crate::json::{append, entry};
use crate::policy::names::label_value;
use crate::policy::{DEFAULT_PARTITION, NodePool, Refusal, Role, Spot, SpotNodes, Terms, Zones};
use crate::resources::format_amount;

/// A submission time this recent is taken to be from an earlier webhook call for the same request.
const SAME_REQUEST: SignedDuration = SignedDuration::from_secs(60);

/// Writes all that admission has decided onto the pod.
pub fn apply_admission(raw: &mut Value, pod: &Pod, role: Role, admission: &Admission) -> Result<(), Refusal> {
    apply_identity(raw, pod, admission);
    let lacks = |key| role == Role::Driver && pod::annotation(pod, key).is_none();
    for (key, value) in annotations::AGAINST_SCALE_DOWN.into_iter().filter(|(key, _)| lacks(*key)) {
        annotate(raw, key, Some(value.to_owned()));
    }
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
    annotate(raw, annotations::SPOT, (admission.spot != Spot::Any).then(|| admission.spot.to_string()));
    annotate(raw, annotations::ZONES, (admission.zones != Zones::Any).then(|| admission.zones.to_string()));
    if admission.partition != DEFAULT_PARTITION || pod::annotation(pod, annotations::PARTITION).is_some() {
        annotate(raw, annotations::PARTITION, Some(admission.partition.clone()));
    }
}

pub fn annotate(raw: &mut Value, key: &str, value: Option<String>) {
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
    join_pool(spec, pod, &terms.pool)?;
    terms.spot.iter().try_for_each(|(setting, nodes)| spot::apply(spec, pod, role, *setting, nodes))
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
    // A node is outside another partition if it lacks any one of that partition's labels.
    for selector in &pool.avoid {
        let lacking = selector.iter().map(|(key, value)| vec![affinity::expression(key, "NotIn", value)]);
        affinity::require(spec, &lacking.collect::<Vec<_>>());
    }
    Ok(())
}

/// The `spec` of a strategic merge patch that removes Sparkyard's gate and no other.
pub fn gate_removal() -> Value {
    json!({"schedulingGates": [{"$patch": "delete", "name": GATE}]})
}

/// A merge patch that records a pod's grant, or that it has none. With a `pin`, the pod is about to
/// lose its gate, and this is the last moment at which its nodes can be narrowed.
pub fn grant(
    pod: &allocator::Pod,
    grant: Option<&Grant>,
    pin: Option<&Pin>,
    spot_nodes: &SpotNodes,
) -> Value {
    let mut patch =
        json!({"metadata": {"uid": pod.uid, "annotations": {annotations::GRANTED: grant.map(encode)}}});
    if let Some(pin) = pin.filter(|_| pod.barrier == Barrier::Gate) {
        patch["spec"] = spot::pinned(&pod.shape.constraints, pin, spot_nodes);
        if let Some(is_spot) = pin.spot {
            annotate(
                &mut patch,
                annotations::PINNED,
                Some(if is_spot { "spot" } else { "on-demand" }.to_owned()),
            );
        }
    }
    patch
}
