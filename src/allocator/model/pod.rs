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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub details: Option<Box<GrantDetails>>,
}

impl Grant {
    pub fn at(at: Time) -> Self {
        Self { at, hold: None, details: None }
    }

    pub fn with(self, details: GrantDetails) -> Self {
        Self { details: (details != GrantDetails::default()).then(|| details.into()), ..self }
    }
}

/// What only some grants have to say.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GrantDetails {
    /// The job's zone, under `zones: one`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<Name>,
    /// Under `spot: borrowed`, whether its room is on a spot node.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub on_spot: bool,
    /// For a driver that has no room held for its first executors, how many of them start together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub executors_follow: Option<u32>,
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
    /// Whether its scheduler asks our filter, which holds it back even when it has no gate.
    pub is_filtered: bool,
    /// Whether it was tied to spot or to on-demand nodes when it asked for a new node.
    pub is_pinned: bool,
    pub deferral: Option<Arc<Deferral>>,
    pub grant: Option<Grant>,
    /// Its node, and since when.
    pub bound: Option<(Name, Time)>,
    pub unschedulable: bool,
    /// Whether kube-scheduler turned some node down for lack of room. That node may suit it otherwise.
    pub lacks_room: bool,
    pub startup: Startup,
    pub started: Option<Time>,
    /// Whether it was created without passing the webhook, and adopted afterwards.
    pub missed_webhook: bool,
    /// The end of its grace period, once it is deleted.
    pub terminating: Option<Time>,
    /// Whether it is an executor that Spark decommissions before it stops.
    pub decommissions: bool,
    pub grace_seconds: u32,
    /// Whether its kubelet has been told to stop it and keep it, so that its log stays.
    pub is_stopping: bool,
    /// Set where Spark's container has ended and a sidecar keeps the pod alive.
    pub outcome: Option<Outcome>,
    /// Whether it carries a waiting reason now.
    pub shows_wait: bool,
    pub problem: Option<Arc<Problem>>,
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
            is_filtered: false,
            is_pinned: false,
            deferral: None,
            grant: None,
            bound: None,
            unschedulable: false,
            lacks_room: false,
            startup: Startup::default(),
            started: None,
            missed_webhook: false,
            terminating: None,
            decommissions: false,
            grace_seconds: 0,
            is_stopping: false,
            outcome: None,
            shows_wait: false,
            problem: None,
        }
    }

    /// From when on it costs something. The stamp of its bind has whole seconds, so its grant can be later.
    pub fn on_node_since(&self, grant: Option<&Grant>) -> Option<Time> {
        self.bound.as_ref().map(|(_, bound)| grant.map_or(*bound, |grant| grant.at.max(*bound)))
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
pub struct Problem {
    pub pod: Name,
    pub reason: ProblemReason,
    pub message: Name,
    pub since: Time,
}

/// It is shown and stored as the word that [`Self::as_str`] gives.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Name", into = "Name")]
pub enum ProblemReason {
    NoNode,
    ExecutorsRefused,
    NoExecutors,
    NodeNotReady,
    /// The kubelet's word for an image that it cannot get, such as `ImagePullBackOff`.
    Image(Name),
    /// Any other word of the kubelet's for a container that does not start.
    Container(Name),
}

impl ProblemReason {
    pub fn as_str(&self) -> &str {
        match self {
            Self::NoNode => "FailedScheduling",
            Self::ExecutorsRefused => "ExecutorsRefused",
            Self::NoExecutors => "NoExecutors",
            Self::NodeNotReady => "NodeNotReady",
            Self::Image(word) | Self::Container(word) => word,
        }
    }
}

impl From<Name> for ProblemReason {
    fn from(word: Name) -> Self {
        let own = [Self::NoNode, Self::ExecutorsRefused, Self::NoExecutors, Self::NodeNotReady];
        let of_kubelet = if word.contains("Image") { Self::Image } else { Self::Container };
        own.into_iter().find(|reason| *reason.as_str() == *word).unwrap_or_else(|| of_kubelet(word))
    }
}

impl From<ProblemReason> for Name {
    fn from(reason: ProblemReason) -> Self {
        reason.as_str().into()
    }
}

impl Problem {
    /// A refusal is outdated once a later executor has been admitted.
    pub fn is_current(&self, newest_executor: Option<Time>) -> bool {
        self.reason != ProblemReason::ExecutorsRefused || newest_executor.is_none_or(|at| at <= self.since)
    }
}
