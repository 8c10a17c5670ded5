//! What the allocator asks to have done in the cluster.

use std::sync::Arc;
use std::time::Duration;

use super::ending::Ending;
use super::history::Summary;
use super::keys::Name;
use super::pod::PodRef;
use super::uid::Uid;

#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    /// Bring the pod's gate and grant annotation in line with `Allocator::grant_of` and `Allocator::ungating`.
    Record(Uid),
    /// Read this driver's configuration, and answer with `Allocator::set_sizing`.
    Size(Uid),
    /// Touch the pod, so that kube-scheduler tries it again.
    Wake(Uid),
    /// Its grant was taken back because it got no node for this long.
    TookBack(PodRef, Duration),
    /// Unless the pod's image is being pulled, answer with `Allocator::confirm_stall`.
    CheckStart(PodRef),
    /// Its room went back to its queue, as its node has been NotReady for too long.
    Lost(PodRef, Name),
    /// Evict an executor, and answer a refusal with `Allocator::postpone_eviction`.
    Evict(PodRef, Ending),
    Delete {
        pod: PodRef,
        cause: Ending,
        force: bool,
    },
    Preempt(Preemption),
    /// An application has ended, and its last pod is gone.
    Ended(Arc<Summary>),
}

/// The evictions that let one waiting pod in.
#[derive(Debug, Clone, PartialEq)]
pub struct Preemption {
    pub beneficiary: PodRef,
    pub queue: Name,
    pub claim: Claim,
    /// The pods to evict, each with its queue.
    pub victims: Vec<(PodRef, Name)>,
    /// False in `observe` mode.
    pub enforce: bool,
}

/// Why a waiting pod may have room that others use.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    MinCapacity,
    Guarantee,
    FairShare,
    /// Its job has a higher priority than another in its queue.
    Priority,
    UserShare,
    JobShare,
    /// Its job has a higher priority than another of the same user.
    OwnPriority,
}

impl Claim {
    /// The order in which they are served.
    pub const IN_ORDER: [Self; 7] = [
        Self::MinCapacity,
        Self::Guarantee,
        Self::FairShare,
        Self::Priority,
        Self::UserShare,
        Self::JobShare,
        Self::OwnPriority,
    ];

    pub fn is_within_queue(self) -> bool {
        !matches!(self, Self::MinCapacity | Self::Guarantee | Self::FairShare)
    }

    /// What it is a claim to, or for whom it is made inside a queue.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::MinCapacity => "minCapacity",
            Self::Guarantee => "guarantee",
            Self::FairShare => "fair share",
            Self::Priority | Self::OwnPriority => "a job with a higher priority",
            Self::UserShare => "a user who has less than an equal share",
            Self::JobShare => "a job that has less than an equal share",
        }
    }
}
