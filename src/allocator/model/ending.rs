//! Every reason for which Sparkyard deletes or evicts a pod, other than preemption.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::keys::Name;
use crate::policy::text::quoted;

/// Why Sparkyard deletes or evicts a pod.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(tag = "cause", rename_all = "camelCase")]
pub enum Ending {
    #[error("pod {pod} was on a node but did not start within the startTimeout of {}; check its image and volumes", span(.limit))]
    NeverStarted { pod: Name, limit: Duration },
    #[error("its driver has ended or is gone")]
    DriverGone,
    #[error("Spark's container had ended, and only a sidecar kept the pod and its room")]
    SparkEnded,
    #[error("node {node} is lost: it was deleted or marked out of service")]
    NodeLost { node: Name },
    #[error("its client-mode driver showed no sign of life for the startTimeout of {}; a live one asks again", span(.limit))]
    Abandoned { limit: Duration },
    #[error("it passed its queue's maxLifetime of {}", span(.limit))]
    Lifetime { limit: Duration },
    #[error("it was killed by user {}", quoted(by))]
    Killed { by: Name },
    #[error("pods that took their room without a grant put queue {queue} over its {key}")]
    OverLimit { queue: Name, key: Name },
    #[error("ResourceQuota {quota} has room for it now, so its driver can create it with its real size")]
    QuotaFree { quota: Name },
    #[error("it had not started, and another job needs its part of ResourceQuota {quota} to do any work")]
    QuotaNeeded { quota: Name },
    #[error("it had not started, and no node must be bought for it while a limit of queue {queue} holds it")]
    NoNodeNeeded { queue: Name },
    #[error("the kind of node that it asked for, spot or on-demand, did not come within {}; its replacement takes either", span(.limit))]
    NodeNeverCame { limit: Duration },
}

fn span(limit: &Duration) -> humantime::FormattedDuration {
    humantime::format_duration(*limit)
}

impl Ending {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::NeverStarted { .. } => "StartTimeout",
            Self::DriverGone => "DriverGone",
            Self::SparkEnded => "SparkEnded",
            Self::NodeLost { .. } => "NodeLost",
            Self::Abandoned { .. } => "Abandoned",
            Self::Lifetime { .. } => "MaxLifetime",
            Self::Killed { .. } => "Killed",
            Self::OverLimit { .. } => "OverLimit",
            Self::QuotaFree { .. } => "QuotaFree",
            Self::QuotaNeeded { .. } => "QuotaNeeded",
            Self::NoNodeNeeded { .. } => "NoNodeNeeded",
            Self::NodeNeverCame { .. } => "NodeNeverCame",
        }
    }

    /// Whether it only makes Spark create a waiting executor anew, which takes nothing from the job.
    pub fn is_replacement(&self) -> bool {
        matches!(self, Self::QuotaFree { .. } | Self::NoNodeNeeded { .. } | Self::NodeNeverCame { .. })
    }

    /// Whether the whole application ends for this cause, whichever pod it is found on.
    pub fn ends_job(&self) -> bool {
        matches!(self, Self::Lifetime { .. } | Self::Killed { .. })
    }
}
