//! What is kept of a Spark pod whose namespace is not enforced, or was not until after the pod came.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;

use super::annotations::WAITING_CONDITION;
use super::modes::Mode;
use super::{observe, pod};
use crate::allocator::{self, Barrier, Grant, PodRef};

#[derive(Debug, Clone)]
pub struct UnguardedPod {
    pub pod: PodRef,
    pub leftover: Option<Leftover>,
    /// `None` if its namespace is off, or if it is another scheduler's.
    pub observed: Option<ObservedPod>,
}

/// What Sparkyard did to a pod while its namespace was enforced, and has to undo.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Leftover {
    /// It is a deferred or unsettled executor, which cannot run as it is.
    StandIn,
    /// It waits behind its gate, or since filter refused it.
    Held,
    WaitingCondition,
}

#[derive(Debug, Clone)]
pub struct ObservedPod {
    /// Its job is only what its labels claim.
    pub facts: Box<allocator::Pod>,
    /// What the rules of admission are tried on. It is not kept afterwards.
    pub whole: Arc<Pod>,
}

impl UnguardedPod {
    /// `believed` is the `stored` pod without Sparkyard's annotations. `None` for a pod that takes no room.
    pub fn of(stored: &Pod, believed: Pod, mode: Mode, scheduler: Option<&str>) -> Option<Self> {
        let is_gone = stored.metadata.deletion_timestamp.is_some() && pod::node_name(stored).is_none();
        let role = pod::role(stored).filter(|_| !is_gone && !observe::has_finished(stored))?;
        let (pod, leftover) = (observe::reference(&believed), leftover(stored, mode, scheduler));
        let is_observed = mode != Mode::Off && !pod::names_other_scheduler(stored, scheduler);
        let observed = is_observed.then(|| {
            // It counts as waiting until it has a node, and as granted from then on.
            let facts = observe::spark_pod(&believed, role, None);
            let grant = facts.bound.as_ref().map(|(_, at)| Grant::at(*at));
            let facts = Box::new(allocator::Pod { barrier: Barrier::Gate, grant, ..facts });
            ObservedPod { facts, whole: Arc::new(believed) }
        });
        Some(Self { pod, leftover, observed })
    }
}

fn leftover(pod: &Pod, mode: Mode, scheduler: Option<&str>) -> Option<Leftover> {
    let named = pod.spec.as_ref().and_then(|spec| spec.scheduler_name.as_deref());
    let awaits_filter = observe::is_admitted(pod) && named == scheduler && !observe::is_released(pod);
    if pod::is_deferred(pod) || observe::is_unsettled(pod) {
        Some(Leftover::StandIn)
    } else if mode == Mode::Enforce {
        // It is about to be adopted, and then waits in its queue.
        None
    } else if pod::is_gated(pod) || awaits_filter && pod::node_name(pod).is_none() {
        Some(Leftover::Held)
    } else {
        let shown = observe::condition(pod, WAITING_CONDITION).filter(|found| found.status == "True");
        shown.map(|_| Leftover::WaitingCondition)
    }
}
