//! Reads a pod: its role, Spark's container, its size and the nodes that it may use.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Container, NodeSelectorRequirement, Pod, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::annotations::{CONNECT_SERVER, GATE, KUEUE_QUEUE_LABEL, QUEUE_LABEL, QUOTA_GATE, ROLE_LABEL};
use crate::allocator::{Constraints, Placement, Requirement};
use crate::policy::{ContainerSize, Refusal, Role, Toleration};
use crate::resources::{Amount, PODS, QuantityError, Resources, parse_amount};

const OUTAGE_TAINTS: [&str; 2] = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];
/// How long the API server lets a pod tolerate those taints, if the pod does not say.
const DEFAULT_TOLERATION_SECONDS: i64 = 300;

pub fn label<'a>(pod: &'a Pod, key: &str) -> Option<&'a str> {
    pod.metadata.labels.as_ref()?.get(key).map(String::as_str)
}

pub fn annotation<'a>(pod: &'a Pod, key: &str) -> Option<&'a str> {
    pod.metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

/// Reads an annotation's value as one of the words that the policy has for a setting.
pub fn choice<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    T::deserialize(Value::from(text)).map_err(|problem| problem.to_string())
}

/// The pod's role, or `None` if it is not a Spark pod.
pub fn role(pod: &Pod) -> Option<Role> {
    role_named(label(pod, ROLE_LABEL)?)
}

fn role_named(label: &str) -> Option<Role> {
    let named = [Role::Driver, Role::Executor].into_iter().find(|role| role.as_str() == label);
    named.or((label == CONNECT_SERVER).then_some(Role::Driver))
}

/// Whether this name means that somebody chose a scheduler other than `ours`. GKE's name is no such
/// choice, since GKE gives it to every pod that names none.
pub fn is_other_scheduler(name: &str, ours: Option<&str>) -> bool {
    !["", "default-scheduler", "gke.io/optimize-utilization-scheduler"].contains(&name) && Some(name) != ours
}

/// Whether the pod names another scheduler or Kueue's queue, and no queue of Sparkyard's.
pub fn names_other_scheduler(pod: &Pod, ours: Option<&str>) -> bool {
    let scheduler = pod.spec.as_ref().and_then(|spec| spec.scheduler_name.as_deref()).unwrap_or_default();
    label(pod, QUEUE_LABEL).is_none_or(str::is_empty)
        && (is_other_scheduler(scheduler, ours) || label(pod, KUEUE_QUEUE_LABEL).is_some())
}

pub fn account(pod: &Pod) -> &str {
    pod.spec.as_ref().and_then(|spec| spec.service_account_name.as_deref()).unwrap_or("default")
}

/// The pod that owns this object, as its driver owns an executor or a ConfigMap.
pub fn owning_pod(metadata: &ObjectMeta) -> Option<&OwnerReference> {
    metadata.owner_references.iter().flatten().find(|owner| owner.kind == "Pod")
}

pub fn gates(pod: &Pod) -> impl Iterator<Item = &str> {
    pod.spec.iter().flat_map(|spec| spec.scheduling_gates.iter().flatten()).map(|gate| gate.name.as_str())
}

pub fn is_gated(pod: &Pod) -> bool {
    gates(pod).any(|gate| gate == GATE)
}

pub fn is_deferred(pod: &Pod) -> bool {
    gates(pod).any(|gate| gate == QUOTA_GATE)
}

pub fn node_name(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref().filter(|name| !name.is_empty())
}

/// Three signs that a container is Spark's own, the surest first. A pod template can rename that
/// container, so it is also recognised by its first argument and its environment.
fn spark_container_signs(container: &Container, role: Role) -> [bool; 3] {
    let runs_role = container.args.iter().flatten().next().is_some_and(|first| first == role.as_str());
    let has_app_id = container.env.iter().flatten().any(|variable| variable.name == "SPARK_APPLICATION_ID");
    let starts_server = container.args.iter().flatten().any(|line| line.contains("start-connect-server.sh"));
    [
        runs_role && has_app_id || starts_server,
        container.name.strip_prefix("spark-kubernetes-") == Some(role.as_str()),
        runs_role,
    ]
}

/// Spark's own container and its index. If no container shows a sign, it is the last one, where Spark
/// puts it.
pub fn spark_container(pod: &Pod, role: Role) -> Option<(usize, &Container)> {
    pod.spec
        .as_ref()?
        .containers
        .iter()
        .enumerate()
        .max_by_key(|(_, container)| spark_container_signs(container, role))
}

/// Whether [`spark_container`] is more than a guess. Only then does the end of that container prove that
/// Spark has ended.
pub fn is_spark_container_certain(pod: &Pod, role: Role) -> bool {
    let containers = pod.spec.as_ref().map_or(&[][..], |spec| &spec.containers);
    containers.len() == 1
        || containers.iter().any(|container| spark_container_signs(container, role).contains(&true))
}

/// The name and image of every container: init, regular and ephemeral.
pub fn images(pod: &Pod) -> impl Iterator<Item = (&str, &str)> {
    pod.spec.iter().flat_map(|spec| {
        let fixed = spec
            .init_containers
            .iter()
            .flatten()
            .chain(&spec.containers)
            .map(|container| (&container.name, &container.image));
        let ephemeral =
            spec.ephemeral_containers.iter().flatten().map(|container| (&container.name, &container.image));
        fixed.chain(ephemeral).map(|(name, image)| (name.as_str(), image.as_deref().unwrap_or_default()))
    })
}

/// Reads a list of amounts. A negative one counts as zero, as the API server refuses it anyway. Any other
/// unreadable one counts as too large for every node.
pub fn amounts(list: Option<&BTreeMap<String, Quantity>>) -> impl Iterator<Item = (&String, Amount)> {
    list.into_iter().flatten().map(|(name, Quantity(text))| {
        (
            name,
            parse_amount(name, text)
                .unwrap_or_else(|error| if error == QuantityError::Negative { 0 } else { i64::MAX.into() }),
        )
    })
}

pub fn container_size(resources: Option<&ResourceRequirements>) -> ContainerSize {
    let read = |list| amounts(list).map(|(name, amount)| (name.clone(), amount)).collect();
    ContainerSize {
        requests: read(resources.and_then(|resources| resources.requests.as_ref())),
        limits: read(resources.and_then(|resources| resources.limits.as_ref())),
    }
}

fn requested(resources: Option<&ResourceRequirements>) -> Resources {
    amounts(resources.and_then(|resources| resources.requests.as_ref())).collect()
}

/// What the pod's spec requests, including one of its node's pod slots.
pub fn spec_requests(pod: &Pod) -> Resources {
    total(pod, requested, |container| requested(container.resources.as_ref()))
}

pub fn spec_limits(pod: &Pod) -> Resources {
    let limited = |resources: Option<&ResourceRequirements>| {
        amounts(resources.and_then(|resources| resources.limits.as_ref())).collect()
    };
    total(pod, limited, |container| limited(container.resources.as_ref()))
}

/// What kube-scheduler counts for the pod: during a resize, the larger of the old and the new size.
pub fn requests(pod: &Pod) -> Resources {
    let statuses = || {
        pod.status.iter().flat_map(|status| {
            status.container_statuses.iter().chain(&status.init_container_statuses).flatten()
        })
    };
    total(pod, requested, |container| {
        let own = statuses().filter(|status| status.name == container.name);
        let actual = own.map(|status| {
            requested(status.resources.as_ref()).max(&amounts(status.allocated_resources.as_ref()).collect())
        });
        actual.fold(requested(container.resources.as_ref()), |wanted, actual| wanted.max(&actual))
    })
}

/// Adds up a pod as Kubernetes does. Each init container runs alone with the sidecars before it, and the
/// regular containers run together with all sidecars.
fn total(
    pod: &Pod,
    of_pod: fn(Option<&ResourceRequirements>) -> Resources,
    size: impl Fn(&Container) -> Resources,
) -> Resources {
    let mut total = Resources::default();
    if let Some(spec) = &pod.spec {
        let mut peak = Resources::default();
        for container in spec.init_containers.iter().flatten() {
            let with_sidecars = &total + &size(container);
            peak = peak.max(&with_sidecars);
            if container.restart_policy.as_deref() == Some("Always") {
                total = with_sidecars;
            }
        }
        total = spec.containers.iter().fold(total, |sum, container| &sum + &size(container)).max(&peak);
        of_pod(spec.resources.as_ref()).iter().for_each(|(name, amount)| total.set(name, amount));
        total += &amounts(spec.overhead.as_ref()).collect();
    }
    total.set(PODS, 1);
    total
}

pub fn tolerations(pod: &Pod) -> impl Iterator<Item = Toleration> {
    pod.spec.iter().flat_map(|spec| spec.tolerations.iter().flatten()).map(|toleration| Toleration {
        key: toleration.key.clone().unwrap_or_default(),
        operator: toleration.operator.clone().unwrap_or_else(|| "Equal".to_owned()),
        value: toleration.value.clone().unwrap_or_default(),
        effect: toleration.effect.clone().unwrap_or_default(),
    })
}

pub fn constraints(pod: &Pod) -> Constraints {
    let Some(spec) = &pod.spec else { return Constraints::default() };
    let requirements = |list: &Option<Vec<NodeSelectorRequirement>>, of_label: bool| -> Vec<Requirement> {
        let read = |item: &NodeSelectorRequirement| Requirement {
            key: of_label.then(|| item.key.clone()),
            operator: item.operator.clone(),
            values: item.values.clone().unwrap_or_default(),
        };
        list.iter().flatten().map(read).collect()
    };
    let required = spec.affinity.as_ref().and_then(|affinity| {
        affinity.node_affinity.as_ref()?.required_during_scheduling_ignored_during_execution.as_ref()
    });
    let affinity = required.map(|required| {
        let terms = required.node_selector_terms.iter();
        terms
            .map(|term| {
                [requirements(&term.match_expressions, true), requirements(&term.match_fields, false)]
                    .concat()
            })
            .collect()
    });
    // Every pod tolerates these two taints for a while, but none is scheduled onto a node that has them.
    let is_default = |toleration: &Toleration| OUTAGE_TAINTS.contains(&toleration.key.as_str());
    let stays = spec.tolerations.iter().flatten().filter(|toleration| {
        let (key, effect) = (toleration.key.as_deref().unwrap_or_default(), toleration.effect.as_deref());
        (key.is_empty() || OUTAGE_TAINTS.contains(&key))
            && matches!(effect, None | Some("" | "NoExecute"))
            && toleration.toleration_seconds != Some(DEFAULT_TOLERATION_SECONDS)
    });
    let seconds = stays.map(|toleration| toleration.toleration_seconds.unwrap_or(i64::MAX)).max();
    let repelled = spec.affinity.as_ref().and_then(|affinity| affinity.pod_anti_affinity.as_ref());
    let mut repelled =
        repelled.into_iter().flat_map(|terms| &terms.required_during_scheduling_ignored_during_execution);
    let mut ports = spec.containers.iter().flat_map(|container| container.ports.iter().flatten());
    Constraints {
        keeps_apart: repelled.any(|terms| !terms.is_empty()) || ports.any(|port| port.host_port > Some(0)),
        placement: Placement::default(),
        selector: spec.node_selector.clone().unwrap_or_default(),
        affinity,
        tolerations: tolerations(pod).filter(|toleration| !is_default(toleration)).collect(),
        tolerates_outage: Duration::from_secs(seconds.unwrap_or(0).try_into().unwrap_or(0)),
    }
}

/// Reads JSON as a typed object. The error does not quote the value, since objects can hold credentials.
pub fn typed<T: DeserializeOwned>(raw: &Value) -> Result<T, Refusal> {
    T::deserialize(raw)
        .map_err(|_| Refusal::Unreadable { cause: "a field of the object has the wrong type".to_owned() })
}

/// The role in the labels of a pod or of a pod template.
pub fn role_in(raw: &Value) -> Option<Role> {
    role_named(raw["metadata"]["labels"][ROLE_LABEL].as_str()?)
}
