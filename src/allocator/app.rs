//! The ledger's records of one pod and one application.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::ask::NextAsk;
use super::footprint::Footprint;
use super::history::History;
use super::model::{AppKey, Arrival, Barrier, Grant, Job, Name, Pod, Shape, Sizing, Time, Trouble, Uid};
use super::queues::QueueId;
use super::succession::PRESUMED_FOR;
use crate::policy::{MinExecutors, Settings};
use crate::resources::{Amount, Resources};

/// A pod as last seen, and what was decided about it.
#[derive(Debug)]
pub(super) struct Entry {
    /// In the box that it came in, so that a list of pods leaves no holes in memory.
    pub pod: Box<Pod>,
    pub grant: Option<Grant>,
    /// Read and written as fields of the entry itself. Most pods have none.
    pub transit: Option<Box<Transit>>,
}

/// What holds only while a pod is on its way to a node, to another size, or out.
#[derive(Debug, PartialEq)]
pub(super) struct Transit {
    /// The node on which room is reserved between grant and bind.
    pub plan: Option<Name>,
    /// When filter last let it through.
    pub passed: Option<Time>,
    /// When to wake it, after filter found none of the offered nodes free.
    pub wake_at: Option<Time>,
    /// Found ungated at start: the process before us may have let it through.
    pub presumed_until: Option<Time>,
    /// Known only from admission or an extender call; forgotten unless the watch confirms it.
    pub unconfirmed_until: Option<Time>,
    /// Unschedulable for reasons of kube-scheduler's own; it asks again when filter sees it.
    pub parked: bool,
    /// Filter has refused it, so kube-scheduler has to be told of its grant.
    pub turned_away: bool,
    /// A resize that was admitted and is not yet seen.
    pub growing: Option<Box<(Resources, Time)>>,
    /// When its deletion or eviction was asked for.
    pub doomed: Option<Time>,
    /// Not to be picked as a victim before then: its eviction was refused.
    pub spared_until: Time,
    /// Its node has been NotReady for too long, so it takes no room in its queue.
    pub is_lost: bool,
    /// When it was first seen with Spark's container ended, and another one keeping it alive.
    pub spark_ended: Option<Time>,
    /// When its slow start was last looked into, and whether it turned out to be stuck.
    pub start_check: Option<(Time, bool)>,
}

const AT_REST: Transit = Transit {
    plan: None,
    passed: None,
    wake_at: None,
    presumed_until: None,
    unconfirmed_until: None,
    parked: false,
    turned_away: false,
    growing: None,
    doomed: None,
    spared_until: Time(0),
    is_lost: false,
    spark_ended: None,
    start_check: None,
};

impl Deref for Entry {
    type Target = Transit;
    fn deref(&self) -> &Transit {
        self.transit.as_deref().unwrap_or(&AT_REST)
    }
}

impl DerefMut for Entry {
    fn deref_mut(&mut self) -> &mut Transit {
        self.transit.get_or_insert_with(|| Box::new(AT_REST))
    }
}

impl Entry {
    pub fn new(pod: Box<Pod>, now: Time) -> Self {
        let mut entry = Self { pod, grant: None, transit: None };
        entry.note_spark_ended(now);
        entry
    }

    fn note_spark_ended(&mut self, now: Time) {
        if self.pod.outcome.is_some() {
            self.spark_ended.get_or_insert(now);
        }
    }

    /// Takes in the watch's news of the pod.
    pub fn update(&mut self, pod: Box<Pod>, now: Time) {
        if let Some(transit) = &mut self.transit {
            if pod.bound.is_some() {
                (transit.plan, transit.passed, transit.wake_at) = (None, None, None);
                (transit.parked, transit.turned_away) = (false, false);
            }
            if pod.unschedulable {
                transit.presumed_until = transit.presumed_until.map(|until| until.min(now + PRESUMED_FOR));
            }
            transit.growing.take_if(|growing| growing.0.fits(&pod.shape.requests));
            transit.unconfirmed_until = None;
            transit.start_check.take_if(|_| pod.started.is_some() || pod.startup != self.pod.startup);
        }
        self.pod = pod;
        self.note_spark_ended(now);
    }

    pub fn shrink(&mut self) {
        self.transit.take_if(|transit| **transit == AT_REST);
    }

    pub fn is_charged(&self) -> bool {
        self.grant.is_some() || self.presumed_until.is_some()
    }

    /// Whether filter has let it through, and its bind is not seen yet.
    pub fn has_passed(&self) -> bool {
        self.passed.is_some() && self.grant.is_some() && self.pod.bound.is_none()
    }

    /// Whether it could be granted if there were room.
    pub fn asks(&self) -> bool {
        !self.is_charged()
            && !self.parked
            && self.doomed.is_none()
            && !matches!(self.pod.barrier, Barrier::OtherGate | Barrier::NotStored)
    }

    pub fn charge(&self) -> Resources {
        if self.is_lost {
            return Resources::default();
        }
        let requests = &self.pod.shape.requests;
        self.growing.as_deref().map_or_else(|| requests.clone(), |(grown, _)| grown.max(requests))
    }

    /// That a pod finds no node is no news while it has no grant: our own filter refuses it.
    pub fn trouble(&self) -> Option<&Arc<Trouble>> {
        let counts = self.grant.is_some() || self.parked || !self.pod.unschedulable;
        self.pod.trouble.as_ref().filter(|_| counts)
    }

    pub fn node(&self) -> Option<&Name> {
        self.pod.bound.as_ref().map(|(node, _)| node)
    }
}

/// An application passes `maxRunningApps`, then `maxDriverShare`; only then do its pods get room.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Accepted,
    Runnable,
    Active,
}

/// A place in line: the lower goes first.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub lead: Amount,
    pub arrival: Arrival,
    pub app: AppKey,
}

/// Room kept for a started driver's first executors.
#[derive(Debug)]
pub(super) struct Hold {
    pub shape: Shape,
    /// One for each executor that has room; the node is `None` in an autoscaled partition.
    pub slots: Vec<Option<Name>>,
}

#[derive(Debug)]
pub(super) struct App {
    pub job: Arc<Job>,
    pub arrival: Arrival,
    pub leaf: QueueId,
    pub partition: usize,
    pub stage: Stage,
    pub driver: Option<Uid>,
    pub driver_size: Resources,
    pub executors: BTreeSet<(Arrival, Uid)>,
    /// Those of its executors that wait for quota.
    pub deferred: BTreeSet<(Arrival, Uid)>,
    /// Its pods that ask, oldest first.
    pub asking: BTreeSet<(Arrival, Uid)>,
    /// The shape that all of those have, if they are known to have the same.
    pub asking_shape: Option<Shape>,
    /// Its next ask as of an [`super::Allocator::epoch`]. Any change to the application clears it.
    pub next_ask: RefCell<Option<(u64, NextAsk)>>,
    /// The copy that its executors share, which differs from the driver's.
    pub executor_job: Option<Arc<Job>>,
    /// What the queues and indexes have of it.
    pub filed: Option<Footprint>,
    pub charged_pods: i64,
    pub charged_executors: i64,
    pub used: Resources,
    pub placed: Resources,
    pub demand: Resources,
    pub sizing: Option<Sizing>,
    /// For how many executors its driver was promised room.
    pub minimum: u32,
    /// How many of those have been granted, or lost to preemption.
    pub settled: u32,
    pub hold: Option<Hold>,
    pub history: History,
}

impl App {
    pub fn new(job: Arc<Job>, arrival: Arrival, leaf: QueueId, partition: usize) -> Self {
        Self {
            job,
            arrival,
            leaf,
            partition,
            stage: Stage::Accepted,
            driver: None,
            driver_size: Resources::default(),
            executors: BTreeSet::new(),
            deferred: BTreeSet::new(),
            asking: BTreeSet::new(),
            asking_shape: None,
            next_ask: RefCell::default(),
            executor_job: None,
            filed: None,
            charged_pods: 0,
            charged_executors: 0,
            used: Resources::default(),
            placed: Resources::default(),
            demand: Resources::default(),
            sizing: None,
            minimum: 0,
            settled: 0,
            hold: None,
            history: History::default(),
        }
    }

    pub fn pods(&self) -> impl Iterator<Item = &Uid> {
        self.driver.iter().chain(self.executors.iter().map(|(_, uid)| uid))
    }

    pub fn is_empty(&self) -> bool {
        self.driver.is_none() && self.executors.is_empty()
    }

    /// Whether its driver is gone or done, so that nothing of it is to be granted any more.
    pub fn is_over(&self) -> bool {
        let lacks_driver = matches!(self.job.key, AppKey::Driver(_)) && self.driver.is_none();
        lacks_driver || self.history.outcome.is_some() || self.history.is_killed
    }

    /// Whether lists and the history show it. Executors that come after their driver's end are no new job.
    pub fn is_listed(&self) -> bool {
        self.history.has_begun && !self.history.is_reported
    }

    pub fn asks(&self) -> bool {
        !self.asking.is_empty() && !self.is_over()
    }

    pub fn min_executors(&self, settings: &Settings) -> MinExecutors {
        self.job.min_executors.unwrap_or(settings.min_executors)
    }

    pub fn held(&self) -> Resources {
        self.hold
            .as_ref()
            .map(|hold| hold.shape.requests.times(hold.slots.len() as Amount))
            .unwrap_or_default()
    }

    /// What its queues count.
    pub fn charge(&self) -> Resources {
        &self.used + &self.held()
    }
}
