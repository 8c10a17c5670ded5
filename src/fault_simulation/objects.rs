//! Pods and nodes as the model keeps them.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::{
    ConfigMapVolumeSource, Container, Pod, PodCondition, PodSpec, ResourceRequirements, Volume,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{self as meta, ObjectMeta, OwnerReference};
use k8s_openapi::jiff::Timestamp;

use crate::allocator::{Name, Node, Time};
use crate::controller::PodChange;
use crate::policy::Role;
use crate::resources::parse_amount;
use crate::spark::annotations::{APP_ID_LABEL, EXECUTOR_ID_LABEL, PARTITION, QUEUE_LABEL, ROLE_LABEL};
use crate::spark::{observe, pod};

pub const NAMESPACE: &str = "spark";
pub const SCHEDULER: &str = "sparkyard";
pub const NODE_CORES: u32 = 4;
/// The wall clock when a run begins.
pub const START: Time = Time(1_800_000_000_000);

/// Kubernetes' stamps have whole seconds.
pub fn stamp(since_start: Duration) -> Option<meta::Time> {
    Timestamp::from_second((START + since_start).0 / 1000).ok().map(meta::Time)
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
    /// Counts the changes for which kube-scheduler tries a pod again.
    pub touches: u32,
}

impl StoredPod {
    pub fn node(&self) -> Option<&str> {
        pod::node_name(&self.object)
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
pub struct Template {
    pub id: String,
    pub account: &'static str,
    pub queue: &'static str,
    pub partition: &'static str,
}

impl Template {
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
        pod
    }

    /// Its UID is its name.
    fn pod(&self, name: String, role: Role, cores: u32) -> Pod {
        let labels = [(ROLE_LABEL, role.as_str()), (APP_ID_LABEL, &self.id), (QUEUE_LABEL, self.queue)];
        let metadata = ObjectMeta {
            uid: Some(name.clone()),
            name: Some(name),
            namespace: Some(NAMESPACE.to_owned()),
            labels: Some(texts(labels)),
            annotations: Some(texts([(PARTITION, self.partition)])),
            ..ObjectMeta::default()
        };
        let container = Container {
            name: format!("spark-kubernetes-{role}"),
            image: Some("images.example.org/spark:4".to_owned()),
            ..Container::default()
        };
        let spec = PodSpec {
            containers: vec![container],
            service_account_name: Some(self.account.to_owned()),
            node_selector: (self.partition == "fast").then(|| texts([("pool", "fast")])),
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

pub fn set_condition(pod: &mut Pod, name: &str, is_true: bool, reason: &str, now: Duration) {
    let conditions = pod.status.get_or_insert_default().conditions.get_or_insert_default();
    conditions.retain(|condition| condition.type_ != name);
    conditions.push(PodCondition {
        type_: name.to_owned(),
        status: if is_true { "True" } else { "False" }.to_owned(),
        reason: Some(reason.to_owned()),
        last_transition_time: stamp(now),
        ..PodCondition::default()
    });
}

/// `partition` is an index into [`super::policies::PARTITIONS`].
pub fn node(name: Name, partition: usize) -> Node {
    let sizes = [("cpu", NODE_CORES.to_string()), ("memory", "16Gi".to_owned()), ("pods", "110".to_owned())];
    let allocatable =
        sizes.iter().map(|(name, size)| (*name, parse_amount(name, size).unwrap_or(0))).collect();
    let labels = if partition == 1 { texts([("pool", "fast")]) } else { BTreeMap::new() };
    Node { name, labels, allocatable, ..Node::default() }
}
