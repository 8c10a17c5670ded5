//! The ledger's record of one Spark pod.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use super::nodes::Load;
use crate::allocator::model::{Barrier, Grant, Name, Pin, Pod, Problem, Time, Wait};
use crate::resources::Resources;

/// A bind that the last leader had let through shows in the watch within this time.
pub(super) const PRESUMED_FOR: Duration = Duration::from_secs(3);
/// A deletion that has not shown in the watch by then is requested again.
const DELETE_AGAIN_AFTER: Duration = Duration::from_secs(30);
/// A pod that overstays its grace period or its eviction by this much is no longer waited for.
const OVERDUE_AFTER: Duration = Duration::from_secs(30);

/// A pod as it was last seen, and what was decided about it.
#[derive(Debug)]
pub struct PodEntry {
    /// It stays in the box that it came in, so that a list of pods leaves no holes in memory.
    pub pod: Box<Pod>,
    pub grant: Option<Grant>,
    /// Most pods have none. Its fields can be read as fields of the entry.
    transient: Option<Box<Transient>>,
}

/// What is true only while a pod is on its way to a node, is being resized, or is being ended.
#[derive(Debug, PartialEq)]
pub struct Transient {
    /// The node on which it has room between its grant and its bind.
    pub reserved_node: Option<Name>,
    /// When filter last let it through.
    pub passed_filter: Option<Time>,
    /// When to wake it, after filter found none of the offered nodes free.
    pub wake_at: Option<Time>,
    /// It had no gate when this leader began, so it is charged in case the last one let it through.
    pub presumed_until: Option<Time>,
    /// It is known only from admission or an extender call, and is dropped unless the watch shows it.
    pub unconfirmed_until: Option<Time>,
    /// kube-scheduler did not place it while it had a grant. It asks again when it next reaches filter.
    pub is_parked: bool,
    /// When it was let through to kube-scheduler without a grant, so that an autoscaler would see it.
    pub probed: Option<Time>,
    /// What to write on it when its gate is removed.
    pub pin: Option<Box<Pin>>,
    /// It was unschedulable before its grant, and no later attempt has been seen to fail.
    pub is_untried: bool,
    /// Since when it has been granted and unschedulable for lack of room.
    pub unplaced_since: Option<Time>,
    /// kube-scheduler would not put it where it had room, so it keeps off its application's refused nodes.
    pub is_misplaced: bool,
    /// Filter has refused it, so kube-scheduler has to be woken when it is granted.
    pub was_refused: bool,
    /// The requests of a resize that was admitted, and until when the watch has to show them.
    pub pending_resize: Option<Box<(Resources, Time)>>,
    /// When its deletion or eviction was requested.
    pub deletion_requested: Option<Time>,
    /// Its eviction was refused, so it is not picked as a victim before this time.
    pub no_eviction_until: Time,
    /// Its node has been NotReady for too long, so it takes no room in its queue.
    pub is_lost: bool,
    /// When it was first seen with Spark's container ended and another container still running.
    pub spark_ended: Option<Time>,
    /// When its slow start was last looked into, and whether it turned out to be stuck.
    pub start_check: Option<(Time, bool)>,
}

const NOTHING: Transient = Transient {
    reserved_node: None,
    passed_filter: None,
    wake_at: None,
    presumed_until: None,
    unconfirmed_until: None,
    is_parked: false,
    probed: None,
    pin: None,
    is_untried: false,
    unplaced_since: None,
    is_misplaced: false,
    was_refused: false,
    pending_resize: None,
    deletion_requested: None,
    no_eviction_until: Time::from_millis(0),
    is_lost: false,
    spark_ended: None,
    start_check: None,
};

/// What a pod adds to its node, its application and the indexes. The default adds nothing.
#[derive(Default)]
pub(super) struct Effect {
    pub exists: bool,
    pub charge: Resources,
    pub node: Option<(Name, Load)>,
    pub is_charged: bool,
    pub is_unbound: bool,
    pub has_passed_filter: bool,
    pub asks: bool,
    pub is_probe: bool,
    pub is_misplaced: bool,
    pub is_on_spot: bool,
    pub has_timer: bool,
    pub is_lost: bool,
    pub is_deferred: bool,
    pub is_terminating: bool,
}

impl Deref for PodEntry {
    type Target = Transient;
    fn deref(&self) -> &Transient {
        self.transient.as_deref().unwrap_or(&NOTHING)
    }
}

impl PodEntry {
    pub(super) fn new(pod: Box<Pod>, now: Time) -> Self {
        let mut entry = Self { pod, grant: None, transient: None };
        entry.note_spark_ended(now);
        entry
    }

    pub(super) fn transient_mut(&mut self) -> &mut Transient {
        self.transient.get_or_insert_with(|| Box::new(NOTHING))
    }

    /// Frees the memory of a transient state that says nothing any more.
    pub(super) fn shrink(&mut self) {
        self.transient.take_if(|transient| **transient == NOTHING);
    }

    fn note_spark_ended(&mut self, now: Time) {
        if self.pod.outcome.is_some() {
            self.transient_mut().spark_ended.get_or_insert(now);
        }
    }

    /// Takes in a newer state of the pod from the watch.
    pub(super) fn update(&mut self, pod: Box<Pod>, now: Time) {
        if let Some(state) = &mut self.transient {
            if pod.bound.is_some() {
                (state.reserved_node, state.passed_filter, state.wake_at) = (None, None, None);
                (state.is_parked, state.was_refused, state.is_misplaced) = (false, false, false);
                (state.probed, state.is_untried, state.unplaced_since) = (None, false, None);
            }
            state.is_untried &= state.passed_filter.is_none() || pod.problem == self.pod.problem;
            state.pin.take_if(|_| pod.barrier != Barrier::Gate);
            if pod.unschedulable {
                state.presumed_until = state.presumed_until.map(|until| until.min(now + PRESUMED_FOR));
            }
            state.pending_resize.take_if(|resize| resize.0.fits(&pod.shape.requests));
            state.unconfirmed_until = None;
            state.start_check.take_if(|_| pod.started.is_some() || pod.startup != self.pod.startup);
        }
        self.pod = pod;
        self.note_spark_ended(now);
    }

    pub(super) fn effect(&self) -> Effect {
        let (bound, reserved) = (self.node(), self.reserved_node.as_ref());
        let node = bound.map(|node| (node, Load::Spark)).or(reserved.map(|node| (node, Load::Reserved)));
        Effect {
            exists: true,
            charge: self.charge(),
            node: node.map(|(node, load)| (node.clone(), load)),
            is_charged: self.is_charged(),
            is_unbound: self.grant.is_some() && bound.is_none(),
            has_passed_filter: self.has_passed_filter(),
            asks: self.asks(),
            is_probe: self.is_probe(),
            is_misplaced: self.is_misplaced && self.asks(),
            is_on_spot: self
                .grant
                .as_ref()
                .is_some_and(|grant| grant.details.as_ref().is_some_and(|it| it.on_spot)),
            has_timer: self.unconfirmed_until.or(self.presumed_until).or(self.spark_ended).is_some()
                || self.pending_resize.is_some()
                || bound.is_some() && self.pod.started.is_none(),
            is_lost: self.is_lost,
            is_deferred: self.pod.deferral.is_some(),
            is_terminating: self.pod.terminating.or(self.deletion_requested).is_some(),
        }
    }

    /// Whether it counts against its queues.
    pub fn is_charged(&self) -> bool {
        self.grant.is_some() || self.presumed_until.is_some()
    }

    /// Whether filter has let it through, and its bind is not seen yet.
    pub fn has_passed_filter(&self) -> bool {
        self.passed_filter.is_some() && self.grant.is_some() && self.pod.bound.is_none()
    }

    /// What keeps it from asking for room at all.
    pub fn obstacle(&self) -> Option<Wait> {
        match (self.pod.barrier, self.is_parked) {
            (Barrier::OtherGate, _) => Some(Wait::OtherGate),
            (_, true) if self.pod.unschedulable => Some(Wait::Unschedulable),
            (_, true) => Some(Wait::NotScheduled),
            _ => None,
        }
    }

    /// Whether it could be granted if there were room.
    pub fn asks(&self) -> bool {
        !self.is_charged()
            && self.deletion_requested.is_none()
            && self.pod.barrier != Barrier::NotStored
            && self.obstacle().is_none()
    }

    /// Whether two pods of one application can go to the same nodes.
    pub fn asks_alike(&self, other: &Self) -> bool {
        self.pod.shape == other.pod.shape && self.is_misplaced == other.is_misplaced && self.pin == other.pin
    }

    /// Whether it waits at kube-scheduler with no grant, where an autoscaler sees it, or is on its way there.
    pub fn is_probe(&self) -> bool {
        let has_no_gate = matches!(self.pod.barrier, Barrier::Filter | Barrier::None);
        (has_no_gate || self.probed.is_some())
            && !self.is_charged()
            && self.pod.bound.is_none()
            && self.deletion_requested.is_none()
    }

    /// The room that it takes, or would take, in its queues and on its node.
    pub fn charge(&self) -> Resources {
        if self.is_lost {
            return Resources::default();
        }
        let requests = &self.pod.shape.requests;
        self.pending_resize.as_deref().map_or_else(|| requests.clone(), |(grown, _)| grown.max(requests))
    }

    /// Its requests times the milliseconds that it has been on its node, if it has one.
    pub(super) fn spent(&self, now: Time) -> Option<Resources> {
        let since = self.pod.on_node_since(self.grant.as_ref())?;
        Some(self.pod.shape.requests.times(now.since(since).as_millis() as i64))
    }

    /// Whether it is being deleted or evicted, and its room can be expected back soon.
    pub fn is_about_to_go(&self, now: Time) -> bool {
        self.pod.terminating.or(self.deletion_requested).is_some_and(|due| now < due + OVERDUE_AFTER)
    }

    /// False while an earlier request to delete it may still show in the watch.
    pub fn may_be_deleted(&self, now: Time) -> bool {
        self.deletion_requested.is_none_or(|asked| now >= asked + DELETE_AGAIN_AFTER)
    }

    /// A pod with no grant is unschedulable because our own filter refuses it, which is no problem.
    pub fn problem(&self) -> Option<&Arc<Problem>> {
        let counts = self.grant.is_some() || self.is_parked || self.is_misplaced || !self.pod.unschedulable;
        self.pod.problem.as_ref().filter(|_| counts)
    }

    /// The node to which it is bound.
    pub fn node(&self) -> Option<&Name> {
        self.pod.bound.as_ref().map(|(node, _)| node)
    }
}
