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
    /// Bring the pod's gate and grant annotation in line with `Allocator::grant_of`.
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
    /// The pods to evict, each with its queue.
    pub victims: Vec<(PodRef, Name)>,
    /// False in `observe` mode.
    pub enforce: bool,
}
