//! What the allocator is told about the cluster, and what it asks to have done.

use std::ops::{Add, Deref};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::app_view::AppView;
use super::constraints::{Constraints, Taint};
use super::endings::Ending;
use super::orders::Amendment;
use super::quota::Deferral;
pub use super::uid::Uid;
use crate::policy::{Labels, MinExecutors, Policy, Role};
use crate::resources::Resources;

/// Milliseconds since 1970.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Time(pub i64);

impl Time {
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }
}

/// As `2026-12-25T16:10:13Z`.
impl std::fmt::Display for Time {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        const END_OF_9999: Time = Time(253_402_300_799_000);
        humantime::format_rfc3339_seconds(std::time::UNIX_EPOCH + END_OF_9999.min(*self).since(Self(0)))
            .fmt(f)
    }
}

impl Add<Duration> for Time {
    type Output = Self;
    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_millis().try_into().unwrap_or(i64::MAX)))
    }
}

/// A pod's place in time. Kubernetes' own stamp has whole seconds, so a finer one breaks ties.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Arrival {
    pub created: Time,
    pub micros: i64,
}

pub type Name = Arc<str>;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum AppKey {
    /// A driver pod and the executors that have shown that they are its own.
    Driver(Uid),
    /// The executors that one user created without a driver pod.
    Client(Arc<ClientKey>),
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ClientKey {
    pub namespace: Name,
    pub id: Name,
    pub user: Name,
    pub queue: Name,
}

/// What admission settled about an application. Each of its pods carries it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Job {
    pub key: AppKey,
    pub namespace: Name,
    pub id: Name,
    pub name: Name,
    pub user: Name,
    /// A full path. The policy may no longer know it.
    pub queue: Name,
    pub partition: Name,
    pub priority: Option<i32>,
    pub min_executors: Option<MinExecutors>,
    /// The driver's service account.
    pub account: Name,
    /// The rules for its executors, kept as admission wrote them.
    pub terms: Option<Name>,
    /// The `maxLifetime` that it was submitted under.
    pub lifetime: Option<Duration>,
    pub conf: ConfSource,
    pub source: Option<Arc<Source>>,
    /// Already applied to `queue` and `priority`.
    pub amendment: Option<Arc<Amendment>>,
}

/// The operator's resource that a job runs for. Stored on its driver.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Source {
    pub api_version: Name,
    pub kind: Name,
    pub name: Name,
    pub uid: Name,
    /// From 1.
    pub attempt: u32,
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

impl Job {
    /// Its own setting, or else its queue's.
    pub fn min_executors_under(&self, policy: &Policy) -> MinExecutors {
        self.min_executors.unwrap_or_else(|| policy.lineage(&self.queue).queue.settings.min_executors)
    }
}

/// Where a driver's configuration can be read.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ConfSource {
    pub properties: Option<Name>,
    pub template: Option<Name>,
    pub spark_version: Name,
}

/// How much a pod needs, and on which nodes it may run. The ledger's pods share one copy of each.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Shape(Arc<Needs>);

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Needs {
    pub requests: Resources,
    pub constraints: Constraints,
}

impl Shape {
    pub fn new(requests: Resources, constraints: Constraints) -> Self {
        Self(Arc::new(Needs { requests, constraints }))
    }

    /// For the same nodes.
    pub fn resized(&self, requests: &Resources) -> Self {
        if self.requests == *requests {
            self.clone()
        } else {
            Self::new(requests.clone(), self.constraints.clone())
        }
    }
}

impl Deref for Shape {
    type Target = Needs;
    fn deref(&self) -> &Needs {
        &self.0
    }
}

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
    /// Admission has let it in, and the watch has yet to show it. It counts, and asks for nothing.
    NotStored,
    /// Our scheduling gate.
    Gate,
    /// Another controller's gate, which has to go first; or that of a deferred executor.
    OtherGate,
    /// Only our filter.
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
    /// Gets a copy of the pod's Events.
    pub source: Option<Arc<Source>>,
}

/// The latest news of any pod in the cluster.
#[derive(Debug, Clone, PartialEq)]
pub enum Observed {
    Spark(Box<Pod>),
    /// Not Spark's, and on a node.
    Foreign {
        uid: Uid,
        node: Name,
        /// Boxed, as every entry of a list is as large as the largest kind.
        requests: Box<Resources>,
    },
    /// In a list: as the ledger has it. A copy of each pod would double the memory.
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

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Node {
    pub name: Name,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub allocatable: Resources,
    pub cordoned: bool,
    pub not_ready_since: Option<Time>,
}

/// What a job's configuration says about its executors.
#[derive(Debug, Clone, PartialEq)]
pub struct Sizing {
    pub executor: Shape,
    pub initial: u32,
    pub most: u32,
    /// Spark's defaults, for want of a configuration. A guess never strands a driver.
    pub guessed: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    /// Bring the pod's gate and grant annotation in line with [`super::Allocator::grant_of`].
    Record(Uid),
    /// Read this driver's configuration, and answer with [`super::Allocator::set_sizing`].
    Size(Uid),
    /// Touch the pod, so that kube-scheduler tries it again.
    Wake(Uid),
    /// Its grant was taken back because it got no node for this long.
    TookBack(PodRef, Duration),
    /// Unless the pod's image is being pulled, answer with [`super::Allocator::confirm_stall`].
    CheckStart(PodRef),
    /// Its room went back to its queue, as its node has been NotReady for too long.
    Lost(PodRef, Name),
    /// Evict an executor, and answer a refusal with [`super::Allocator::spare`].
    Evict(PodRef, Ending),
    Delete {
        pod: PodRef,
        cause: Ending,
        force: bool,
    },
    Preempt(Preemption),
    Ended(Arc<AppView>),
}

/// The evictions that let one waiting pod in.
#[derive(Debug, Clone, PartialEq)]
pub struct Preemption {
    pub beneficiary: PodRef,
    pub queue: Name,
    /// Each with its queue.
    pub victims: Vec<(PodRef, Name)>,
    /// False in `observe` mode.
    pub enforce: bool,
}
