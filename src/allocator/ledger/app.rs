//! The ledger's record of one application.

use std::cell::RefCell;
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::ask::NextAsk;
use super::contribution::{Contribution, ListedState, Stage, Sums};
use super::lines::Rank;
use super::nodes::Load;
use super::placement::AppPlacement;
use super::pod::Effect;
use super::queue_id::QueueId;
use super::sets::{set_member, set_sorted};
use crate::allocator::model::{
    Amendment, AppKey, Arrival, Barrier, Ending, History, Job, Name, Order, Outcome, Pod, Shape, Sizing,
    Spent, StoredHistory, Time, Uid, run_of,
};
use crate::policy::{MinExecutors, Ordering, Policy, Role, Settings};
use crate::resources::{Amount, Resources};

/// Room that is held for a granted driver's first executors.
#[derive(Debug)]
pub struct Hold {
    pub shape: Shape,
    /// The node of each executor that has room.
    pub slots: Vec<Name>,
    pub since: Time,
}

/// An application's pods, and sums over them.
#[derive(Debug, Default)]
pub struct AppPods {
    pub driver: Option<Uid>,
    pub driver_size: Resources,
    /// Oldest first. A tree would take twice the memory, as they mostly come in order.
    pub executors: VecDeque<(Arrival, Uid)>,
    /// The executors that wait for quota.
    pub deferred: BTreeSet<(Arrival, Uid)>,
    /// The pods that ask for room, oldest first.
    pub asking: BTreeSet<(Arrival, Uid)>,
    /// The shape of the pods that ask, if they are known to have the same.
    pub asking_shape: Option<Shape>,
    pub charged: i64,
    pub charged_executors: i64,
    /// The requests of the charged pods.
    pub used: Resources,
    /// The requests of the pods that are on nodes.
    pub placed: Resources,
    /// The requests of the pods that are not charged.
    pub demand: Resources,
    /// The part of `used` that `spot: borrowed` has put on spot nodes.
    pub on_spot: Resources,
    /// How many of the pods that ask have been refused a node by kube-scheduler.
    pub misplaced: i64,
    pub is_driver_placed: bool,
}

impl AppPods {
    /// Replaces one pod's old effect with its new one.
    pub(super) fn update(&mut self, pod: &Pod, old: &Effect, new: &Effect) {
        let item = || (pod.arrival, pod.uid.clone());
        match pod.role {
            Role::Driver => {
                self.driver = new.exists.then(|| pod.uid.clone());
                self.driver_size += &(&new.charge - &old.charge);
                self.is_driver_placed = matches!(new.node, Some((_, Load::Spark)));
            }
            Role::Executor if old.exists != new.exists => set_sorted(&mut self.executors, item(), new.exists),
            Role::Executor => {}
        }
        if old.is_deferred != new.is_deferred {
            set_member(&mut self.deferred, item(), new.is_deferred);
        }
        if new.asks && self.asking.is_empty() {
            self.asking_shape = Some(pod.shape.clone());
        }
        self.asking_shape.take_if(|shape| new.asks && *shape != pod.shape || new.is_misplaced);
        self.misplaced += i64::from(new.is_misplaced) - i64::from(old.is_misplaced);
        if old.asks != new.asks {
            set_member(&mut self.asking, item(), new.asks);
            // An emptied set keeps its last node, which would be a fifth of what a running job takes.
            if self.asking.is_empty() {
                self.asking.clear();
            }
        }
        for (effect, sign) in [(old, -1), (new, 1)] {
            if effect.is_charged {
                self.used.charge(&effect.charge, sign);
                self.charged += i64::from(sign);
                self.charged_executors += i64::from(if pod.role == Role::Executor { sign } else { 0 });
            } else {
                self.demand.charge(&effect.charge, sign);
            }
            if effect.is_on_spot {
                self.on_spot.charge(&effect.charge, sign);
            }
            if matches!(effect.node, Some((_, Load::Spark))) {
                self.placed.charge(&effect.charge, sign);
            }
        }
    }

    /// The driver, then the executors from the oldest on.
    pub fn uids(&self) -> impl Iterator<Item = &Uid> {
        self.driver.iter().chain(self.executors.iter().map(|(_, uid)| uid))
    }

    pub fn is_driver_charged(&self) -> bool {
        self.charged > self.charged_executors
    }

    pub fn is_empty(&self) -> bool {
        self.driver.is_none() && self.executors.is_empty()
    }

    /// How many executors were created with their real size, and not deferred for quota.
    pub fn real_executors(&self) -> u32 {
        self.executors.len().saturating_sub(self.deferred.len()) as u32
    }
}

#[derive(Debug)]
pub struct App {
    pub job: Arc<Job>,
    pub arrival: Arrival,
    pub leaf: QueueId,
    /// The partition in which it asks for room: its driver's while that waits, and then its executors'.
    pub partition: usize,
    /// Those of its driver and of its executors.
    pub(super) partitions: [usize; 2],
    pub placement: AppPlacement,
    pub stage: Stage,
    pub pods: AppPods,
    pub sizing: Option<Sizing>,
    /// For how many executors room was held when its driver was granted.
    pub first_executors: u32,
    /// How many executors have been granted, or have lost their held room to preemption.
    pub served_executors: u32,
    pub hold: Option<Hold>,
    /// Whether a move to another queue has been authorised, and the watch has yet to show it.
    pub is_moving: bool,
    pub history: History,
    /// The copy of the job that its executors share, which differs from the driver's.
    executor_job: Option<Arc<Job>>,
    /// What the queues and indexes count of it.
    pub(super) indexed: Option<Contribution>,
    /// Its next ask, with the ledger's epoch for which that is valid. Any change clears it.
    pub(super) next_ask: RefCell<Option<(u64, NextAsk)>>,
}

impl App {
    pub(super) fn new(job: Arc<Job>, arrival: Arrival, leaf: QueueId, partition: usize) -> Self {
        Self {
            job,
            arrival,
            leaf,
            partition,
            partitions: [partition; 2],
            placement: AppPlacement::default(),
            stage: Stage::Accepted,
            pods: AppPods::default(),
            sizing: None,
            first_executors: 0,
            served_executors: 0,
            hold: None,
            is_moving: false,
            history: History::default(),
            executor_job: None,
            indexed: None,
            next_ask: RefCell::default(),
        }
    }

    /// A unique id for this run.
    pub fn uid(&self) -> Name {
        self.job.key.run_uid(self.arrival.created)
    }

    pub fn partition_of(&self, role: Role) -> usize {
        self.partitions[usize::from(role == Role::Executor)]
    }

    /// Whether its driver and its executors are in different partitions.
    pub fn is_split(&self) -> bool {
        self.partitions[0] != self.partitions[1]
    }

    /// Looks its partitions up by their names.
    pub(super) fn find_partitions(&mut self, policy: &Policy) {
        let of_executors = self.placement.executor_partition.as_ref().unwrap_or(&self.job.partition);
        self.partitions = [&self.job.partition, of_executors].map(|name| policy.partition_named(name));
    }

    /// Brings `partition` up to date with its pods, and forgets a zone in which it has nothing.
    pub(super) fn follow_pods(&mut self) {
        let is_driver_waiting =
            self.pods.driver.is_some() && self.pods.charged == 0 && self.pods.executors.is_empty();
        self.partition = self.partition_of(if is_driver_waiting { Role::Driver } else { Role::Executor });
        if is_driver_waiting || self.pods.is_empty() {
            (self.placement.zone, self.placement.executors_follow) = (None, None);
        }
    }

    pub fn is_client(&self) -> bool {
        matches!(self.job.key, AppKey::Client(_))
    }

    /// Whether its driver is gone or done, so that none of its pods is to be granted any more.
    pub fn is_over(&self) -> bool {
        let lacks_driver = !self.is_client() && self.pods.driver.is_none();
        lacks_driver || self.history.outcome.is_some() || self.history.is_killed
    }

    /// Whether lists and the history show it. Executors that come after their driver's end are no new job.
    pub fn is_listed(&self) -> bool {
        self.history.has_begun && !self.history.is_reported
    }

    pub fn asks(&self) -> bool {
        !self.pods.asking.is_empty() && !self.is_over()
    }

    pub fn rank(&self) -> Option<Rank> {
        self.indexed.as_ref().map(Contribution::rank)
    }

    pub fn min_executors(&self, settings: &Settings) -> MinExecutors {
        self.job.min_executors.unwrap_or(settings.min_executors)
    }

    /// The longer of the `maxLifetime` that it was submitted under and that of its queue now.
    pub fn lifetime(&self, settings: &Settings) -> Option<Duration> {
        Some(self.job.lifetime?.max(settings.max_lifetime?))
    }

    /// For how many more executors its hold should have room.
    pub fn slots_due(&self) -> usize {
        self.first_executors.saturating_sub(self.served_executors) as usize
    }

    pub fn held(&self) -> Resources {
        let room = |hold: &Hold| hold.shape.requests.times(hold.slots.len() as Amount);
        self.hold.as_ref().map(room).unwrap_or_default()
    }

    /// What its queues count as used, in each of its partitions.
    pub fn charges(&self) -> Vec<(usize, Resources)> {
        let parts =
            self.indexed.iter().flat_map(|whole| std::iter::once(whole).chain(whole.driver.as_deref()));
        parts.map(|part| (part.state.partition, part.sums.used.clone())).collect()
    }

    pub fn remembered_ask(&self, epoch: u64) -> Option<NextAsk> {
        self.next_ask.borrow().clone().filter(|(as_of, _)| *as_of == epoch).map(|(_, ask)| ask)
    }

    /// The remembered next ask if that is of this epoch, or else the result of `find`.
    pub fn next_ask_or(&self, epoch: u64, find: impl FnOnce() -> NextAsk) -> NextAsk {
        let mut known = self.next_ask.borrow_mut();
        known.take_if(|(as_of, _)| *as_of != epoch);
        known.get_or_insert_with(|| (epoch, find())).1.clone()
    }

    pub(super) fn contribution(&self, settings: &Settings) -> Contribution {
        let (pods, held, asks) = (&self.pods, self.held(), self.asks());
        let used = &pods.used + &held;
        let sort_key = match (self.stage, settings.ordering) {
            #[cfg(test)]
            (Stage::Accepted, _) if super::IN_YARNS_ORDER.get() => 0,
            (Stage::Active, Ordering::Fair) => used.memory(),
            _ => -Amount::from(settings.priority(self.job.priority)),
        };
        let state = ListedState {
            leaf: self.leaf,
            partition: self.partition,
            stage: self.stage,
            is_live: !pods.is_empty() && !self.is_over(),
            asks,
            driver_size: pods.driver_size.clone(),
            arrival: self.arrival,
            is_unstarted: self.stage != Stage::Accepted && pods.charged == 0,
            lacks_executors: asks
                && self.stage == Stage::Active
                && (pods.charged, pods.charged_executors) == (1, 0)
                && !self.is_split()
                && self.min_executors(settings) != MinExecutors::Count(0),
            has_deferred: !pods.deferred.is_empty(),
            has_hold: self.hold.is_some(),
        };
        let (placed, demand, on_spot) = (pods.placed.clone(), pods.demand.clone(), pods.on_spot.clone());
        let (sums, driver) = (Sums { used, held, placed, demand, on_spot }, self.driver_elsewhere());
        let mut whole = Contribution {
            job: self.job.clone(),
            state,
            sort_key,
            deadline: self.deadline(settings),
            sums,
            driver,
        };
        if let Some(driver) = &whole.driver {
            whole.sums = whole.sums.zip(&driver.sums, |all, driver| all - driver);
            whole.state.driver_size = Resources::default();
        }
        whole
    }

    /// What its driver adds to a partition other than the one in which the application asks.
    fn driver_elsewhere(&self) -> Option<Box<Contribution>> {
        let (pods, partition) = (&self.pods, self.partition_of(Role::Driver));
        (partition != self.partition).then(|| {
            let size_if = |applies: bool| pods.driver_size.times(applies);
            let state = ListedState {
                leaf: self.leaf,
                partition,
                stage: Stage::Active,
                is_live: false,
                asks: false,
                driver_size: size_if(pods.is_driver_charged()),
                arrival: self.arrival,
                is_unstarted: false,
                lacks_executors: false,
                has_deferred: false,
                has_hold: false,
            };
            let sums = Sums {
                used: size_if(pods.is_driver_charged()),
                held: Resources::default(),
                placed: size_if(pods.is_driver_placed),
                demand: size_if(!pods.is_driver_charged()),
                on_spot: Resources::default(),
            };
            Box::new(Contribution {
                job: self.job.clone(),
                state,
                sort_key: 0,
                deadline: None,
                sums,
                driver: None,
            })
        })
    }

    /// From when on the timers may have to end its pods or remove it. Slow starts and lost nodes
    /// are timed for each pod instead.
    fn deadline(&self, settings: &Settings) -> Option<Time> {
        if self.pods.is_empty() || self.is_over() || self.history.ended.is_some() {
            return Some(Time::MIN);
        }
        let is_idle_client = self.is_client() && self.pods.charged == 0;
        let abandoned = is_idle_client.then(|| self.history.last_change + settings.start_timeout);
        self.lifetime(settings).map(|limit| self.arrival.created + limit).into_iter().chain(abandoned).min()
    }

    /// Points the pod at the application's copy of an equal job, which saves memory.
    pub(super) fn share_job(&mut self, pod: &mut Pod) {
        let same = self.executor_job.iter().chain([&self.job]).find(|job| **job == pod.job).cloned();
        match same {
            Some(shared) => pod.job = shared,
            None if pod.role == Role::Driver => {}
            None => {
                pod.job = Arc::new(pod.job.sharing_text_with(&self.job));
                self.executor_job = Some(pod.job.clone());
            }
        }
    }

    /// Adds to the history what one of its pods shows. `order` is an order that is new to it.
    pub(super) fn record_pod(&mut self, pod: &Pod, order: Option<&Amendment>, is_new: bool, now: Time) {
        let (is_driver, is_client) = (pod.role == Role::Driver, self.is_client());
        let history = &mut self.history;
        if is_driver || is_client {
            // Executors that were seen before their driver had made it look ended.
            if pod.barrier != Barrier::NotStored && !std::mem::replace(&mut history.has_begun, true) {
                history.ended = None;
            }
            self.arrival = if is_driver { pod.arrival } else { self.arrival.min(pod.arrival) };
            history.started = history.started.or(pod.started);
        }
        if is_client && history.run.is_none() {
            history.run = run_of(&pod.name).map(Name::from);
        }
        if is_driver {
            history.outcome = history.outcome.or(pod.outcome).or(pod.terminating.map(|_| Outcome::Killed));
        }
        if let Some(amendment) = order {
            let (reason, message) = amendment.describe();
            history.note_always(amendment.at, reason, &message);
            if amendment.order == Order::Kill && matches!(history.outcome, None | Some(Outcome::Killed)) {
                (history.ending, history.is_killed) =
                    (Some(Ending::Killed { by: amendment.by.clone() }), true);
            }
        }
        if is_new {
            history.last_change = now;
        }
        if is_new && is_driver {
            (history.driver_pod, history.driver_size) = (Some(pod.name.clone()), pod.shape.requests.clone());
        } else if is_new {
            let requests =
                pod.deferral.as_ref().map_or(&pod.shape.requests, |deferral| &deferral.charge.requests);
            history.executor_size = Some(requests.clone());
            history.peak_executors = history.peak_executors.max(self.pods.executors.len() as u32 + 1);
        }
    }

    /// Adds a pod's new problem to the timeline, unless that has one of the kind.
    pub(super) fn record_problem(&mut self, pod: &Pod, now: Time) {
        let history = &mut self.history;
        let is_refused_by_filter = pod.unschedulable && pod.grant.is_none();
        if let Some(problem) = pod.problem.as_ref().filter(|_| !is_refused_by_filter)
            && history.moments.iter().all(|moment| *moment.reason != *problem.reason.as_str())
        {
            history.note(now, problem.reason.as_str(), &format!("pod {}: {}", problem.pod, problem.message));
        }
    }

    /// Takes over the history that this process had of it before the ledger was rebuilt.
    pub(super) fn inherit(&mut self, arrival: Arrival, known: History) {
        let own = std::mem::take(&mut self.history);
        self.arrival = self.arrival.min(arrival);
        self.history = History {
            granted: known.granted.or(own.granted),
            started: known.started.or(own.started),
            outcome: known.outcome.or(own.outcome),
            ending: if own.is_killed && !known.is_killed { own.ending } else { known.ending.or(own.ending) },
            is_killed: known.is_killed || own.is_killed,
            run: own.run.or(known.run),
            has_begun: known.has_begun || own.has_begun,
            ..known
        };
    }

    /// Takes over what an earlier leader stored. `known` is what its present pods had cost by then.
    pub(super) fn restore(&mut self, stored: StoredHistory, known: Spent) {
        self.arrival.created = self.arrival.created.min(stored.submitted);
        let lacks_driver = !self.is_client() && self.pods.driver.is_none();
        let history = &mut self.history;
        history.has_begun = true;
        history.spent_earlier = history.spent_earlier.plus(stored.spent.minus(known));
        if lacks_driver {
            history.outcome = history.outcome.or(stored.outcome);
            history.driver_size = stored.driver_size;
        }
        history.granted = stored.granted.or(history.granted);
        history.started = stored.started.or(history.started);
        history.preemptions = history.preemptions.max(stored.preemptions);
        history.peak_executors = history.peak_executors.max(stored.peak_executors);
        history.display_name = history.display_name.take().or(stored.display_name);
        history.exits.merge(stored.exits);
        history.driver_pod = history.driver_pod.take().or(stored.driver_pod);
        let mut own = std::mem::replace(&mut history.moments, stored.moments);
        own.retain(|own| history.moments.iter().all(|known| known.message != own.message));
        own.iter().for_each(|moment| history.note_always(moment.at, &moment.reason, &moment.message));
    }
}
