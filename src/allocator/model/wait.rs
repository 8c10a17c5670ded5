//! Every reason for a pod to wait. The condition's reason and its message both come from here.
//!
//! Messages give limits but not current usage, so that they rarely need rewriting.

use serde::{Deserialize, Serialize};

use super::keys::Name;
use crate::policy::text::quoted;
use crate::resources::Portion;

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
        "kube-scheduler found no node for it within scheduleTimeout, so its room went back to the queue; see its FailedScheduling events"
    )]
    Unschedulable,
    #[error(
        "kube-scheduler did not try it within scheduleTimeout, so its room went back to the queue; check that its ResourceClaims exist and that its scheduler runs"
    )]
    NotScheduled,
    #[error(
        "it needs {needs}, and queue {queue} may have at most {limit} at the cluster's present size; it lets others pass"
    )]
    TooLarge { queue: Name, needs: String, limit: String },
    #[error(
        "no usable node of partition {partition} matches its selectors and tolerations and could hold {needs}, even empty; it lets others pass"
    )]
    NoSuchNode { partition: String, needs: String },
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
    #[error("user {} has reached the limit of {limit} that {key} gives in queue {queue}", quoted(user))]
    UserLimit { queue: Name, user: Name, key: &'static str, limit: Portion },
    #[error("it needs {needs}, and queue {queue} is at its maxCapacity of {limit}")]
    QueueFull { queue: Name, needs: Portion, limit: Portion },
    #[error("it needs {needs} in queue {queue}, and the cluster's {size} is in use")]
    ClusterFull { queue: Name, needs: Portion, size: Portion },
    #[error("{quota} is in use, or kept for the first executors of other jobs")]
    Quota { quota: String },
    #[error("queue {queue} has room, but no node has {needs} free yet")]
    NodesFull { queue: Name, needs: String },
    #[error("other pods are being preempted to make room for it in queue {queue}")]
    Preempting { queue: Name },
    #[error(
        "the free room is kept for pods that are ahead of it, in queue {queue} or in one further below its guarantee"
    )]
    Behind { queue: Name },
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
            _ => return None,
        })
    }

    pub fn rivals(&self) -> Option<Rivals> {
        let (queue, user) = match self {
            Self::RunningApps { queue, .. }
            | Self::DriverShare { queue, .. }
            | Self::DriversAtGuarantee { queue, .. }
            | Self::QueueFull { queue, .. } => (queue.clone(), None),
            Self::RunningAppsOfUser { queue, user, .. }
            | Self::DriverShareOfUser { queue, user, .. }
            | Self::UserLimit { queue, user, .. } => (queue.clone(), Some(user.clone())),
            Self::ClusterFull { .. }
            | Self::NodesFull { .. }
            | Self::Behind { .. }
            | Self::Preempting { .. } => (crate::policy::names::ROOT.into(), None),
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
            Self::TooLarge { .. } => {
                "smaller pods, fewer sparkyard.io/min-executors, a larger queue, or more nodes"
            }
            Self::NoSuchNode { .. } => "smaller pods, looser selectors, or a node that matches",
            Self::RunningApps { .. } => {
                "another application of that queue ending, or a higher maxRunningApps"
            }
            Self::RunningAppsOfUser { .. } => {
                "another application of this user ending, or a higher maxRunningAppsPerUser"
            }
            Self::DriverShare { .. } | Self::DriverShareOfUser { .. } => {
                "one of those drivers ending, a smaller driver, or a higher maxDriverShare"
            }
            Self::DriversAtGuarantee { .. } => {
                "one of those drivers ending, a higher capacity, or preemption.drivers: lastResort"
            }
            Self::UserLimit { key: "minUserShare", .. } => {
                "this user's other pods ending, the other users finishing, or a higher minUserShare"
            }
            Self::UserLimit { .. } => "this user's other pods ending, or a higher userLimitFactor",
            Self::QueueFull { .. } => {
                "pods of that queue ending, a move to another queue, or a higher maxCapacity"
            }
            Self::ClusterFull { .. } => "any pods ending, more nodes, or a higher capacity for its queue",
            Self::Quota { .. } => "other pods of its namespace ending, or a larger ResourceQuota",
            Self::NodesFull { .. } => "enough pods ending on one node, smaller pods, or more nodes",
            Self::Preempting { .. } => "the evicted pods stopping, within their grace period",
            Self::Behind { .. } => "those ahead of it starting, or a higher priority",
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
            Self::DriverShare { .. } | Self::DriverShareOfUser { .. } | Self::DriversAtGuarantee { .. } => {
                "DriverShare"
            }
            Self::UserLimit { .. } => "UserLimit",
            Self::QueueFull { .. } => "QueueFull",
            Self::ClusterFull { .. } => "ClusterFull",
            Self::Quota { .. } => "Quota",
            Self::NodesFull { .. } => "NodesFull",
            Self::Preempting { .. } => "Preempting",
            Self::Behind { .. } => "Behind",
        }
    }
}
