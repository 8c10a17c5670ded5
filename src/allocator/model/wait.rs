//! Every reason for a pod to wait. The condition's reason and its message both come from here.
//!
//! Messages give limits but not current usage, so that they rarely need rewriting.

use serde::{Deserialize, Serialize};

use super::keys::Name;
use super::time::Time;
use crate::policy::text::quoted;
use crate::resources::Portion;

/// What is added to the message of a wait for room, by whether preemption can end it.
pub const STARVED: &str = "; its queue's guarantee covers it";
pub const STARVED_FOR_GOOD: &str = "; its queue's guarantee covers it, but preemption is off";
pub const NO_PREEMPTION: &str = "; preemption is off";

/// The amount of one resource that a pod needs, together with this many executors.
pub struct Need<'a>(pub &'a Portion, pub u32);

impl std::fmt::Display for Need<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.1 {
            0 => write!(f, "{}", self.0),
            1 => write!(f, "{} together with 1 executor", self.0),
            count => write!(f, "{} together with {count} executors", self.0),
        }
    }
}

/// Why a partition's nodes could not take some pods, even if they were empty.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum NodeLack {
    NoneMatches { pod: &'static str },
    TooSmall { pod: &'static str, size: String },
    TooFew { pods: String },
}

impl NodeLack {
    fn describe(&self, partition: &str) -> String {
        match self {
            Self::NoneMatches { pod } => {
                format!(
                    "no usable node of partition {partition} matches the selectors and tolerations of {pod}"
                )
            }
            Self::TooSmall { pod, size } => {
                format!(
                    "no usable node of partition {partition} that suits {pod} could hold its {size}, even empty"
                )
            }
            Self::TooFew { pods } => {
                format!(
                    "the usable nodes of partition {partition} that suit it could not hold {pods}, even empty"
                )
            }
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Wait {
    #[error("the job's executor size is being read from its ConfigMap")]
    Sizing,
    #[error("another controller's scheduling gate has to be removed first")]
    OtherGate,
    #[error("the pod has finished or been deleted")]
    Gone,
    #[error("the job's driver has ended")]
    DriverGone,
    #[error(
        "kube-scheduler found no node for it, so its room went back to the queue; see its FailedScheduling events"
    )]
    Unschedulable,
    #[error(
        "kube-scheduler did not try it within scheduleTimeout, so its room went back to the queue; check that its ResourceClaims exist and that its scheduler runs"
    )]
    NotScheduled,
    #[error(
        "it needs {needs}, and queue {queue} may have at most {limit} at the cluster's present size; it lets others pass"
    )]
    TooLarge { queue: Name, needs: String, limit: String, is_gang: bool },
    #[error(
        "it needs {needs}, and userLimitFactor gives user {} at most {limit} in queue {queue}; it lets others pass",
        quoted(user)
    )]
    TooLargeForUser { queue: Name, user: Name, needs: String, limit: Portion },
    #[error("{}{}; it lets others pass", lack.describe(partition), fits_in.as_ref().map(|other| format!("; partition {other} has the room")).unwrap_or_default())]
    NoSuchNode { partition: String, lack: NodeLack, fits_in: Option<String> },
    #[error("queue {queue} runs its maxRunningApps of {max}")]
    RunningApps { queue: Name, max: u32 },
    #[error("user {} runs the maxRunningAppsPerUser of {max} in queue {queue}", quoted(user))]
    RunningAppsOfUser { queue: Name, user: Name, max: u32 },
    #[error("the drivers of queue {queue} would pass their maxDriverShare of {limit}")]
    DriverShare { queue: Name, limit: Portion },
    #[error(
        "the drivers of user {} would pass their part of maxDriverShare in queue {queue}, {limit}",
        quoted(user)
    )]
    DriverShareOfUser { queue: Name, user: Name, limit: Portion },
    #[error(
        "the drivers of queue {queue} would leave no room for an executor in its guarantee of {limit}, and preemption.drivers is never"
    )]
    DriversAtGuarantee { queue: Name, limit: Portion },
    #[error("queue {queue} has no guarantee of {resource}, so it runs only one driver at a time")]
    NoGuarantee { queue: Name, resource: String },
    #[error("user {} has reached the limit of {limit} that {key} gives in queue {queue}", quoted(user))]
    UserLimit { queue: Name, user: Name, key: &'static str, limit: Portion },
    #[error(
        "it needs {}, and queue {queue} {} its maxCapacity of {limit}",
        Need(needs, *executors),
        if *is_reached { "is at" } else { "has less than that left of" }
    )]
    QueueFull { queue: Name, needs: Portion, executors: u32, limit: Portion, is_reached: bool },
    #[error(
        "it needs {} in queue {queue}, and {}the cluster's {size} is {}",
        Need(needs, *executors),
        if *is_reached { "" } else { "less than that of " },
        if *is_reached { "in use" } else { "free" }
    )]
    ClusterFull {
        queue: Name,
        needs: Portion,
        executors: u32,
        size: Portion,
        is_reached: bool,
        capacity_helps: bool,
    },
    #[error("{quota} is in use, or kept for the first executors of other jobs")]
    Quota { quota: String },
    #[error("queue {queue} has room, but no node has {needs} free yet")]
    NodesFull { queue: Name, needs: String },
    #[error("queue {queue} has room, but the nodes do not yet have room for {pods}")]
    NodesFullForGang { queue: Name, pods: String },
    #[error("{cause}{STARVED}")]
    Starved { cause: Box<Wait> },
    #[error("{cause}{}", if *is_starved { STARVED_FOR_GOOD } else { NO_PREEMPTION })]
    NoPreemption { cause: Box<Wait>, is_starved: bool },
    #[error("other pods are being preempted to make room for it in queue {queue}")]
    Preempting { queue: Name },
    #[error(
        "the free room is kept for pods that are ahead of it, in queue {queue} or in one further below its guarantee"
    )]
    Behind { queue: Name, priority_helps: bool },
    #[error("it lacks only a node, and has waited since {since} for the autoscaler to buy one")]
    NewNode { since: Time },
    #[error("{cause}; since {since} it has waited for a node to be bought, if the cluster has an autoscaler")]
    AskedForNode { cause: Box<Wait>, since: Time },
}

/// The applications that have what a waiting one needs: those in or below a queue, perhaps of one user.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Rivals {
    pub queue: Name,
    pub user: Option<Name>,
}

impl Wait {
    /// The policy key that sets the limit.
    pub fn key(&self) -> Option<&'static str> {
        Some(match self {
            Self::Unschedulable | Self::NotScheduled => "scheduleTimeout",
            Self::TooLarge { .. } | Self::QueueFull { .. } => "maxCapacity",
            Self::RunningApps { .. } => "maxRunningApps",
            Self::RunningAppsOfUser { .. } => "maxRunningAppsPerUser",
            Self::DriverShare { .. } | Self::DriverShareOfUser { .. } => "maxDriverShare",
            Self::DriversAtGuarantee { .. } => "preemption.drivers",
            Self::UserLimit { key, .. } => key,
            Self::Behind { .. } => "ordering",
            Self::NewNode { .. } => "nodes.waitFor",
            Self::TooLargeForUser { .. } => "userLimitFactor",
            Self::NoGuarantee { .. } => "capacity",
            Self::NoPreemption { is_starved: true, .. } => "preemption.mode",
            Self::AskedForNode { cause, .. } | Self::Starved { cause } | Self::NoPreemption { cause, .. } => {
                return cause.key();
            }
            _ => return None,
        })
    }

    pub fn rivals(&self) -> Option<Rivals> {
        let (queue, user) = match self {
            Self::RunningApps { queue, .. }
            | Self::DriverShare { queue, .. }
            // A queue's first driver always starts, so other users' drivers can be all that is in the way.
            | Self::DriverShareOfUser { queue, .. }
            | Self::DriversAtGuarantee { queue, .. }
            | Self::NoGuarantee { queue, .. }
            | Self::QueueFull { queue, .. } => (queue.clone(), None),
            Self::RunningAppsOfUser { queue, user, .. }
            | Self::UserLimit { queue, user, .. } => (queue.clone(), Some(user.clone())),
            Self::ClusterFull { .. }
            | Self::NodesFull { .. }
            | Self::NodesFullForGang { .. }
            | Self::Behind { .. }
            | Self::Preempting { .. } => (crate::policy::names::ROOT.into(), None),
            Self::AskedForNode { cause, .. } | Self::Starved { cause } | Self::NoPreemption { cause, .. } => {
                return cause.rivals();
            }
            _ => return None,
        };
        Some(Rivals { queue, user })
    }

    /// What would let the pod start.
    pub fn remedy(&self) -> &'static str {
        match self {
            Self::Sizing => "a few seconds",
            Self::OtherGate => "the controller that owns the other entry in spec.schedulingGates removing it",
            Self::Gone | Self::DriverGone => "submitting the job again",
            Self::Unschedulable => {
                "a node that passes kube-scheduler's checks, such as volumes, ports and affinity"
            }
            Self::NotScheduled => "its missing ResourceClaim being created, or its scheduler coming back",
            Self::TooLarge { is_gang: true, .. } => {
                "fewer sparkyard.io/min-executors, or a larger queue or cluster"
            }
            Self::TooLarge { .. } => "smaller pods, or a larger queue or cluster",
            Self::TooLargeForUser { .. } => "smaller pods, or a higher userLimitFactor",
            Self::NoSuchNode { fits_in: Some(_), .. } => {
                "running it in that partition, or a node that suits it"
            }
            Self::NoSuchNode { lack: NodeLack::NoneMatches { .. }, .. } => "a node that suits it",
            Self::NoSuchNode { lack: NodeLack::TooSmall { .. }, .. } => {
                "smaller pods, or a node that suits it"
            }
            Self::NoSuchNode { .. } => "smaller pods, or more nodes",
            Self::RunningApps { .. } => {
                "another application of that queue ending, or a higher maxRunningApps"
            }
            Self::RunningAppsOfUser { .. } => {
                "another application of this user ending, or a higher maxRunningAppsPerUser"
            }
            Self::DriverShare { .. } | Self::DriverShareOfUser { .. } => {
                "that queue's drivers ending, or a higher maxDriverShare or capacity"
            }
            Self::NoGuarantee { .. } => "those drivers ending, or a higher capacity",
            Self::DriversAtGuarantee { .. } => {
                "those drivers ending, a higher capacity, or preemption.drivers: lastResort"
            }
            Self::UserLimit { key: "minUserShare", .. } => {
                "this user's other pods ending, the other users finishing, or a higher minUserShare"
            }
            Self::UserLimit { .. } => "this user's other pods ending, or a higher userLimitFactor",
            Self::QueueFull { .. } => {
                "pods of that queue ending, a move to another queue, or a higher maxCapacity"
            }
            Self::ClusterFull { capacity_helps: true, .. } => {
                "any pods ending, more nodes, or a higher capacity for its queue"
            }
            Self::Quota { .. } => "other pods of its namespace ending, or a larger ResourceQuota",
            Self::NodesFull { .. } => "enough pods ending on one node, smaller pods, or more nodes",
            Self::Preempting { .. } => "the evicted pods stopping, within their grace period",
            Self::ClusterFull { .. } | Self::NodesFullForGang { .. } => "any pods ending, or more nodes",
            Self::Starved { .. } => {
                "preemption if other queues have pods that may be evicted, or any pods ending"
            }
            Self::NoPreemption { is_starved: true, .. } => "preemption.mode: enforce, or any pods ending",
            Self::NoPreemption { .. } => "any pods ending, or more nodes",
            Self::Behind { priority_helps: true, .. } => "those ahead of it starting, or a higher priority",
            Self::Behind { .. } => "those ahead of it starting",
            Self::NewNode { .. } => "the autoscaler adding a node, or other pods ending",
            Self::AskedForNode { cause, .. } => cause.remedy(),
        }
    }

    /// A fixed word for conditions and scripts.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Sizing => "Sizing",
            Self::OtherGate => "OtherGate",
            Self::Gone => "Gone",
            Self::DriverGone => "DriverGone",
            Self::Unschedulable => "Unschedulable",
            Self::NotScheduled => "NotScheduled",
            Self::TooLarge { .. } => "TooLarge",
            Self::NoSuchNode { .. } => "NoSuchNode",
            Self::RunningApps { .. } | Self::RunningAppsOfUser { .. } => "MaxRunningApps",
            Self::DriverShare { .. }
            | Self::DriverShareOfUser { .. }
            | Self::DriversAtGuarantee { .. }
            | Self::NoGuarantee { .. } => "DriverShare",
            Self::UserLimit { .. } | Self::TooLargeForUser { .. } => "UserLimit",
            Self::QueueFull { .. } => "QueueFull",
            Self::ClusterFull { .. } => "ClusterFull",
            Self::Quota { .. } => "Quota",
            Self::NodesFull { .. } | Self::NodesFullForGang { .. } => "NodesFull",
            Self::Preempting { .. } => "Preempting",
            Self::Behind { .. } => "Behind",
            Self::NewNode { .. } => "NewNode",
            Self::AskedForNode { cause, .. } | Self::Starved { cause } | Self::NoPreemption { cause, .. } => {
                cause.reason()
            }
        }
    }
}
