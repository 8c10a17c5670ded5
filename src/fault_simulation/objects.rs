//! Pods and nodes as the model keeps them.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::{
    ConfigMapVolumeSource, Container, ContainerState, ContainerStateTerminated, ContainerStatus, ExecAction,
    Lifecycle, LifecycleHandler, Pod, PodCondition, PodSpec, ResourceRequirements, Volume,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{self as meta, ObjectMeta, OwnerReference};
use k8s_openapi::jiff::Timestamp;

use super::policies::PARTITIONS;
use crate::allocator::{Name, Node, Time, ZONE_LABEL};
use crate::controller::PodChange;
use crate::policy::{Role, Spot, Zones};
use crate::resources::parse_amount;
use crate::spark::annotations::{
    APP_ID_LABEL, EXECUTOR_ID_LABEL, PARTITION, PRIORITY, QUEUE_LABEL, ROLE_LABEL, SPOT, TAGS, ZONES,
};
use crate::spark::{observe, pod};

pub const NAMESPACE: &str = "spark";
pub const SCHEDULER: &str = "sparkyard";
const SPOT_LABEL: &str = "cloud.google.com/gke-spot";
/// On a pod, the name of a node that kube-scheduler refuses it for a reason of its own.
const SHUNS: &str = "example.org/shuns";
pub const NODE_CORES: u32 = 4;
/// The wall clock when a run begins.
pub const START: Time = Time::from_millis(1_801_440_000_000 - MONTH_ENDS.as_millis() as i64);
/// How long after that it is February 2027.
pub const MONTH_ENDS: Duration = Duration::from_secs(45);

/// Kubernetes' stamps have whole seconds.
pub fn stamp(since_start: Duration) -> Option<meta::Time> {
    Timestamp::from_second((START + since_start).millis() / 1000).ok().map(meta::Time)
}

pub struct StoredPod {
    pub object: Pod,
    /// What a watch shows of it.
    pub change: PodChange,
    /// Its job's index.
    pub job: usize,
    pub role: Role,
    pub cores: u32,
    pub created: Duration,
    /// It missed the webhook, or its node has been away. Such a pod may pass a maximum for a while.
    pub is_excused: bool,
    /// It has been unschedulable, so it may be replaced by a gated one.
    pub was_probe: bool,
    /// Counts the changes for which kube-scheduler tries a pod again.
    pub touches: u32,
}

impl StoredPod {
    pub fn node(&self) -> Option<&str> {
        pod::node_name(&self.object)
    }

    pub fn shuns(&self, node: &Node) -> bool {
        pod::annotation(&self.object, SHUNS) == Some(&node.name)
    }

    pub fn is_running(&self) -> bool {
        self.object.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Running"))
    }

    pub fn is_terminating(&self) -> bool {
        self.object.metadata.deletion_timestamp.is_some()
    }

    pub fn has_finished(&self) -> bool {
        observe::has_finished(&self.object)
    }

    pub fn takes_room(&self) -> bool {
        self.node().is_some() && !self.has_finished()
    }
}

/// What a job says about all its pods.
#[derive(Debug)]
pub struct Template {
    pub id: String,
    pub account: &'static str,
    pub queue: &'static str,
    /// Those of its driver and of its executors, as indexes into [`PARTITIONS`].
    pub partitions: [usize; 2],
    pub spot: Spot,
    pub zones: Zones,
    pub shuns: &'static str,
    pub decommissions: bool,
    pub priority: Option<u8>,
}

impl Template {
    pub fn partition_of(&self, role: Role) -> usize {
        self.partitions[usize::from(role == Role::Executor)]
    }

    pub fn driver_name(&self) -> String {
        format!("{}-driver", self.id)
    }

    pub fn driver(&self) -> Pod {
        let mut pod = self.pod(self.driver_name(), Role::Driver, 1);
        let config_map = Some(ConfigMapVolumeSource { name: self.id.clone(), ..Default::default() });
        let volume = Volume { name: "spark-conf-volume-driver".to_owned(), config_map, ..Volume::default() };
        pod.spec.get_or_insert_default().volumes = Some(vec![volume]);
        pod
    }

    pub fn executor(&self, number: u32, cores: u32, has_driver: bool) -> Pod {
        let mut pod = self.pod(format!("{}-exec-{number}", self.id), Role::Executor, cores);
        let (name, kind) = (self.driver_name(), "Pod".to_owned());
        let owner = OwnerReference { uid: name.clone(), name, kind, ..OwnerReference::default() };
        pod.metadata.owner_references = has_driver.then(|| vec![owner]);
        pod.metadata.labels.get_or_insert_default().insert(EXECUTOR_ID_LABEL.to_owned(), number.to_string());
        if let Some(spec) = pod.spec.as_mut().filter(|_| self.decommissions) {
            let hook = LifecycleHandler { exec: Some(ExecAction::default()), ..LifecycleHandler::default() };
            spec.containers[0].lifecycle = Some(Lifecycle { pre_stop: Some(hook), ..Lifecycle::default() });
        }
        pod
    }

    /// Its UID is its name.
    fn pod(&self, name: String, role: Role, cores: u32) -> Pod {
        let labels = [(ROLE_LABEL, role.as_str()), (APP_ID_LABEL, &self.id), (QUEUE_LABEL, self.queue)];
        let (partition, spot, zones) =
            (PARTITIONS[self.partition_of(role)], self.spot.to_string(), self.zones.to_string());
        let mut metadata = ObjectMeta {
            uid: Some(name.clone()),
            name: Some(name),
            namespace: Some(NAMESPACE.to_owned()),
            labels: Some(texts(labels)),
            annotations: Some(texts([
                (PARTITION, partition),
                (SPOT, &spot),
                (ZONES, &zones),
                (TAGS, &self.id),
                (SHUNS, self.shuns),
            ])),
            ..ObjectMeta::default()
        };
        let priority = self.priority.map(|priority| (PRIORITY.to_owned(), priority.to_string()));
        metadata.annotations.get_or_insert_default().extend(priority);
        let container = Container {
            name: format!("spark-kubernetes-{role}"),
            image: Some("images.example.org/spark:4".to_owned()),
            ..Container::default()
        };
        let spec = PodSpec {
            containers: vec![container],
            service_account_name: Some(self.account.to_owned()),
            node_selector: (partition == "fast").then(|| texts([("pool", "fast")])),
            ..PodSpec::default()
        };
        let mut pod = Pod { metadata, spec: Some(spec), status: None };
        set_cores(&mut pod, cores);
        pod
    }
}

fn texts<const N: usize>(pairs: [(&str, &str); N]) -> BTreeMap<String, String> {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

pub fn set_cores(pod: &mut Pod, cores: u32) {
    let requests = [("cpu", cores.to_string()), ("memory", "1408Mi".to_owned())];
    let requests = Some(requests.map(|(name, amount)| (name.to_owned(), Quantity(amount))).into());
    for container in pod.spec.iter_mut().flat_map(|spec| &mut spec.containers) {
        container.resources = Some(ResourceRequirements { requests: requests.clone(), ..Default::default() });
    }
}

pub fn set_phase(pod: &mut Pod, phase: &str) {
    pod.status.get_or_insert_default().phase = Some(phase.to_owned());
}

/// Ends its container now. The phase is left as it is.
pub fn terminate(pod: &mut Pod, now: Duration) {
    let terminated = Some(ContainerStateTerminated { finished_at: stamp(now), ..Default::default() });
    let state = Some(ContainerState { terminated, ..ContainerState::default() });
    pod.status.get_or_insert_default().container_statuses =
        Some(vec![ContainerStatus { state, ..Default::default() }]);
}

pub fn set_condition(
    pod: &mut Pod,
    name: &str,
    is_true: bool,
    (reason, message): (&str, &str),
    now: Duration,
) {
    let conditions = pod.status.get_or_insert_default().conditions.get_or_insert_default();
    conditions.retain(|condition| condition.type_ != name);
    conditions.push(PodCondition {
        type_: name.to_owned(),
        status: if is_true { "True" } else { "False" }.to_owned(),
        reason: Some(reason.to_owned()),
        message: Some(message.to_owned()),
        last_transition_time: stamp(now),
        ..PodCondition::default()
    });
}

#[derive(Clone, Copy)]
pub struct NodeKind {
    /// An index into [`super::policies::PARTITIONS`].
    pub partition: usize,
    pub zone: usize,
    pub is_spot: bool,
}

impl NodeKind {
    pub fn all() -> impl Iterator<Item = Self> {
        (0..8).map(|bits| Self { partition: bits & 1, zone: bits >> 1 & 1, is_spot: bits >= 4 })
    }
}

pub fn is_spot(node: &Node) -> bool {
    node.labels.contains_key(SPOT_LABEL)
}

pub fn node(name: Name, NodeKind { partition, zone, is_spot }: NodeKind) -> Node {
    let sizes = [("cpu", NODE_CORES.to_string()), ("memory", "16Gi".to_owned()), ("pods", "110".to_owned())];
    let allocatable =
        sizes.iter().map(|(name, size)| (*name, parse_amount(name, size).unwrap_or(0))).collect();
    let mut labels = texts([(ZONE_LABEL, ["east", "west"][zone])]);
    labels.extend(texts([("pool", "fast")]).into_iter().filter(|_| partition == 1));
    labels.extend(texts([(SPOT_LABEL, "true")]).into_iter().filter(|_| is_spot));
    Node { name, labels, allocatable, ..Node::default() }
}
