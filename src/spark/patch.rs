//! Applies a job's terms to a pod's spec, and checks the result against them.
//!
//! The pod is read through its type but changed as raw JSON, so fields that the type does not know
//! survive. Applying the terms a second time changes nothing.

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Map, Value, json};

use super::annotations::{GATE, VERSION_LABEL, decode};
use super::pod;
use crate::allocator::Job;
use crate::policy::{Labels, NodePool, Policy, Refusal, Role, Terms};
use crate::resources::format_amount;

/// Each partition with several labels multiplies the terms that keep a pod off it. Past this many,
/// filter alone does that.
const MAX_AFFINITY_TERMS: usize = 32;

/// The value at `path`, with objects made on the way wherever there are none.
pub fn entry<'a>(value: &'a mut Value, path: &[&str]) -> &'a mut Value {
    path.iter().fold(value, |parent, key| {
        if !parent.is_object() {
            *parent = Value::Object(Map::new());
        }
        &mut parent[*key]
    })
}

pub fn append(list: &mut Value, item: Value) {
    match list.as_array_mut() {
        Some(items) => items.push(item),
        None => *list = json!([item]),
    }
}

/// The terms that were settled for a job's executors, or today's for a job that predates Sparkyard.
pub fn executor_terms(job: &Job, policy: &Policy) -> Terms {
    let settled = job.terms.as_deref().and_then(decode);
    settled
        .unwrap_or_else(|| policy.terms(&job.queue, &job.partition, Role::Executor, &job.conf.spark_version))
}

/// The terms to settle for the executors of the job that this pod begins.
pub fn first_executor_terms(
    policy: &Policy,
    (queue, partition): (&str, &str),
    pod: &Pod,
    role: Role,
) -> Terms {
    let version = pod::label(pod, VERSION_LABEL).unwrap_or_default();
    let terms = policy.terms(queue, partition, Role::Executor, version);
    // Where the policy has no image for executors, `auto` means the one that the job itself runs.
    let own_image = || {
        let written = pod::spark_container(pod, role)?.1.image.as_deref()?;
        policy.terms(queue, partition, role, version).image(written).ok()
    };
    Terms { auto: terms.auto.clone().or_else(own_image), ..terms }
}

pub fn apply(raw: &mut Value, pod: &Pod, role: Role, terms: &Terms) -> Result<(), Refusal> {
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

pub fn check_no_node(pod: &Pod) -> Result<(), Refusal> {
    pod::node_name(pod).map_or(Ok(()), |node| Err(Refusal::NodeNamePreset { node: node.to_owned() }))
}

/// Checks a new pod as it will be stored.
pub fn check(pod: &Pod, role: Role, terms: &Terms) -> Result<(), Refusal> {
    check_no_node(pod)?;
    pod::images(pod).try_for_each(|(container, image)| terms.check_image(container, image))?;
    terms.check_size(role, &pod::spec_requests(pod))
}

/// The `spec` of a strategic merge patch that removes our gate and no other.
pub fn gate_removal() -> Value {
    json!({"schedulingGates": [{"$patch": "delete", "name": GATE}]})
}
