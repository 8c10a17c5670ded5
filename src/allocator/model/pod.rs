//! A pod, as the watch shows it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::job::{Job, Source};
use super::keys::Name;
use super::quota::Deferral;
use super::shape::Shape;
use super::time::{Arrival, Time};
use super::uid::Uid;
use crate::policy::Role;
use crate::resources::Resources;

/// A grant as it is recorded on the pod.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub at: Time,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<Box<HeldRoom>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HeldRoom {
    pub executors: u32,
    pub each: Resources,
}

/// What stands between a pod and a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Barrier {
    /// Admission has let it in, and the watch has yet to show it. It counts towards `maxApps`,
    /// and cannot be granted.
    NotStored,
    /// Our scheduling gate.
    Gate,
    /// Another controller's gate, or the gate of an executor that waits for quota.
    OtherGate,
    /// It has no gate, and only has to pass our filter.
    Filter,
    /// Nothing: another scheduler places it or it has been released, so it is charged without asking.
    None,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Succeeded,
    Failed,
    Killed,
}

/// How far the kubelet has come with a pod that has yet to start.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Startup {
    /// When its latest init container succeeded.
    pub progress: Time,
    pub is_running_init: bool,
    /// The kubelet reports no error. It says the same of a long image pull and of a missing volume.
    pub is_creating: bool,
}

/// A driver or executor that has not finished.
#[derive(Debug, Clone, PartialEq)]
pub struct Pod {
    pub uid: Uid,
    pub name: Name,
    pub role: Role,
    pub job: Arc<Job>,
    pub arrival: Arrival,
    pub shape: Shape,
    pub barrier: Barrier,
    pub deferral: Option<Arc<Deferral>>,
    pub grant: Option<Grant>,
    /// Its node, and since when.
    pub bound: Option<(Name, Time)>,
    pub unschedulable: bool,
    pub startup: Startup,
    pub started: Option<Time>,
    /// Whether it was created without passing the webhook, and adopted afterwards.
    pub missed_webhook: bool,
    /// The end of its grace period, once it is deleted.
    pub leaving: Option<Time>,
    /// Set where Spark's container has ended and a sidecar keeps the pod alive.
    pub outcome: Option<Outcome>,
    /// Whether it carries a waiting reason now.
    pub shows_wait: bool,
    pub trouble: Option<Arc<Trouble>>,
}

impl Pod {
    /// A pod that admission has just let in.
    pub fn gated(uid: Uid, name: Name, role: Role, job: Arc<Job>, arrival: Arrival, shape: Shape) -> Self {
        Self {
            uid,
            name,
            role,
            job,
            arrival,
            shape,
            barrier: Barrier::Gate,
            deferral: None,
            grant: None,
            bound: None,
            unschedulable: false,
            startup: Startup::default(),
            started: None,
            missed_webhook: false,
            leaving: None,
            outcome: None,
            shows_wait: false,
            trouble: None,
        }
    }

    pub fn reference(&self) -> PodRef {
        let (namespace, source) = (self.job.namespace.clone(), self.job.source.clone());
        PodRef { uid: self.uid.clone(), namespace, name: self.name.clone(), source }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PodRef {
    pub uid: Uid,
    pub namespace: Name,
    pub name: Name,
    /// The operator's resource, which gets a copy of the pod's Events.
    pub source: Option<Arc<Source>>,
}

/// The latest state of any pod in the cluster.
#[derive(Debug, Clone, PartialEq)]
pub enum Observed {
    Spark(Box<Pod>),
    /// A pod that is not Spark's, and is on a node.
    Foreign {
        uid: Uid,
        node: Name,
        /// Boxed, as every entry of a list is as large as the largest kind.
        requests: Box<Resources>,
    },
    /// A listed pod that is just as the ledger has it. A copy of each pod would double the memory.
    Unchanged(Uid),
    /// Finished or deleted: it takes no room.
    Gone {
        uid: Uid,
        outcome: Option<Outcome>,
    },
}

impl Observed {
    pub fn uid(&self) -> &Uid {
        match self {
            Self::Spark(pod) => &pod.uid,
            Self::Foreign { uid, .. } | Self::Gone { uid, .. } | Self::Unchanged(uid) => uid,
        }
    }
}

/// Something other than a queue that stands in a pod's way.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Trouble {
    pub pod: Name,
    /// One of the constants here, or a kubelet's word such as `ImagePullBackOff`.
    pub reason: Name,
    pub message: Name,
    pub since: Time,
}

impl Trouble {
    pub const NO_NODE: &str = "FailedScheduling";
    pub const EXECUTORS_REFUSED: &str = "ExecutorsRefused";
    pub const NO_EXECUTORS: &str = "NoExecutors";
    pub const NODE_NOT_READY: &str = "NodeNotReady";

    /// A refusal is outdated once a later executor has been admitted.
    pub fn is_current(&self, newest_executor: Option<Time>) -> bool {
        *self.reason != *Self::EXECUTORS_REFUSED || newest_executor.is_none_or(|at| at <= self.since)
    }
}
