//! What a pod adds to its application and node, and an application to its queues and the indexes.
//!
//! A record changes only inside `edit_pod` or `edit_app`, which book the difference between its
//! effect before and after. So no pass or round has to look at what has not changed.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::Allocator;
use super::app::{App, Entry, Rank, Stage};
use super::kinds::Kinds;
use super::lines::Lines;
use super::model::{AppKey, Arrival, Job, Name, Time, Uid};
use super::nodes::Load;
use super::queues::{QueueId, Queues};
use crate::policy::{MinExecutors, Ordering, Role, Settings};
use crate::resources::{Amount, Resources};

#[derive(Debug, Default)]
pub(super) struct Index {
    /// Applications that ask and have yet to pass `maxRunningApps`, by leaf and user.
    pub accepted: Lines<(QueueId, Name)>,
    /// Applications that have passed it and hold nothing.
    pub unstarted: HashSet<AppKey>,
    /// Those of them that have changed since a pass saw them.
    pub unreviewed: HashSet<AppKey>,
    pub holding: BTreeSet<(Arrival, AppKey)>,
    /// Drivers that run, ask for executors and have none.
    pub lone: HashSet<AppKey>,
    /// Applications with executors that wait for quota.
    pub deferring: HashSet<AppKey>,
    /// From when on each round has to look at an application.
    pub alarms: BTreeSet<(Time, AppKey)>,
    /// By application id, in the order of their keys.
    pub named: HashMap<Name, Vec<AppKey>>,
    /// Pods with a timer of their own: those charged on a guess, those on a node and not started,
    /// and those that outlive Spark's container.
    pub timed: HashSet<Uid>,
    /// Pods whose room went back because their node is NotReady.
    pub lost: HashSet<Uid>,
    /// Pods that are deleted, or asked to be.
    pub leaving: HashSet<Uid>,
    /// Granted pods without a node whose reservation has changed, or was unsound when last looked at.
    pub unchecked: BTreeSet<Uid>,
    /// The requests of the pods that filter has let through and that are not seen on a node yet.
    pub passed: Resources,
    /// Of each resource, the least that any pod has asked for.
    pub least: Option<Resources>,
}

#[derive(Debug, Clone)]
pub(super) struct Footprint {
    pub job: Arc<Job>,
    pub standing: Standing,
    /// Its place in line, ahead of its arrival.
    lead: Amount,
    alarm: Option<Time>,
    pub sums: Sums,
}

/// The part of a footprint that stays the same while pods come and go.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Standing {
    pub leaf: QueueId,
    pub partition: usize,
    pub stage: Stage,
    pub is_live: bool,
    pub asks: bool,
    pub driver_size: Resources,
    arrival: Arrival,
    pub is_unstarted: bool,
    is_lone: bool,
    is_deferring: bool,
    has_hold: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Sums {
    pub used: Resources,
    pub held: Resources,
    pub placed: Resources,
    pub demand: Resources,
}

impl Sums {
    pub fn zip(&self, other: &Self, combine: impl Fn(Amount, Amount) -> Amount + Copy) -> Self {
        Self {
            used: self.used.zip(&other.used, combine),
            held: self.held.zip(&other.held, combine),
            placed: self.placed.zip(&other.placed, combine),
            demand: self.demand.zip(&other.demand, combine),
        }
    }
}

impl Footprint {
    pub fn rank(&self) -> Rank {
        Rank { lead: self.lead, arrival: self.standing.arrival, app: self.job.key.clone() }
    }

    /// Whether it is in its leaf's line for room.
    pub fn is_asking(&self) -> bool {
        self.standing.stage == Stage::Active && self.standing.asks
    }
}

impl App {
    fn footprint(&self, settings: &Settings) -> Footprint {
        let (held, asks) = (self.held(), self.asks());
        let used = &self.used + &held;
        let lead = match (self.stage, settings.ordering) {
            (Stage::Accepted, _) => 0,
            (Stage::Active, Ordering::Fair) => used.memory(),
            _ => -Amount::from(settings.priority(self.job.priority)),
        };
        let standing = Standing {
            leaf: self.leaf,
            partition: self.partition,
            stage: self.stage,
            is_live: !self.is_empty() && !self.is_over(),
            asks,
            driver_size: self.driver_size.clone(),
            arrival: self.arrival,
            is_unstarted: self.stage != Stage::Accepted && self.charged_pods == 0,
            is_lone: asks
                && self.stage == Stage::Active
                && (self.charged_pods, self.charged_executors) == (1, 0)
                && self.min_executors(settings) != MinExecutors::Count(0),
            is_deferring: !self.deferred.is_empty(),
            has_hold: self.hold.is_some(),
        };
        let sums = Sums { used, held, placed: self.placed.clone(), demand: self.demand.clone() };
        Footprint { job: self.job.clone(), standing, lead, alarm: self.alarm(settings), sums }
    }
}

impl Index {
    pub fn forget_apps(&mut self) {
        let Self { timed, lost, leaving, passed, least, .. } = std::mem::take(self);
        *self = Self { timed, lost, leaving, passed, least, ..Self::default() };
    }

    /// Replaces what the queues and indexes have of an application. `None` is no application.
    pub fn refile(&mut self, queues: &mut Queues, old: Option<&Footprint>, new: Option<&Footprint>) {
        let Some(any) = new.or(old) else { return };
        let key = &any.job.key;
        let alarms = [old, new].map(|footprint| footprint.and_then(|footprint| footprint.alarm));
        if alarms[0] != alarms[1] {
            alarms[0].into_iter().for_each(|time| _ = self.alarms.remove(&(time, key.clone())));
            self.alarms.extend(alarms[1].map(|time| (time, key.clone())));
        }
        if any.standing.is_unstarted && new.is_some() {
            self.unreviewed.insert(key.clone());
        } else if old.is_some_and(|old| old.standing.is_unstarted) {
            self.unreviewed.remove(key);
        }
        let place = |footprint: &Footprint| {
            (Arc::as_ptr(&footprint.job), footprint.standing.leaf, footprint.standing.partition)
        };
        match (old, new) {
            (Some(old), Some(new)) if place(old) == place(new) => {
                if old.sums != new.sums {
                    queues.add_sums(new, &new.sums.zip(&old.sums, |new, old| new - old));
                }
                if old.standing != new.standing
                    || old.lead != new.lead && (new.standing.asks || new.standing.stage == Stage::Runnable)
                {
                    queues.recount(Some(old), Some(new));
                    self.list(old, false);
                    self.list(new, true);
                }
            }
            _ => {
                if let Some(old) = old {
                    queues.add_sums(old, &old.sums.zip(&old.sums, |amount, _| -amount));
                    queues.recount(Some(old), None);
                    self.list(old, false);
                    self.name(&old.job, false);
                }
                if let Some(new) = new {
                    queues.recount(None, Some(new));
                    queues.add_sums(new, &new.sums);
                    self.list(new, true);
                    self.name(&new.job, true);
                }
            }
        }
        queues.touch(any.standing.leaf, any.standing.partition);
        for Footprint { standing, .. } in old.into_iter().chain(new).filter(|app| app.is_asking()) {
            Kinds::note_change(&mut queues[standing.leaf].accounts[standing.partition].kinds, key);
        }
    }

    fn list(&mut self, app: &Footprint, is_member: bool) {
        let (standing, key) = (&app.standing, &app.job.key);
        if standing.stage == Stage::Accepted && standing.asks {
            self.accepted.set((standing.leaf, app.job.user.clone()), app.rank(), is_member);
        }
        for (set, applies) in [
            (&mut self.unstarted, standing.is_unstarted),
            (&mut self.lone, standing.is_lone),
            (&mut self.deferring, standing.is_deferring),
        ] {
            if applies {
                set_hashed(set, key, is_member);
            }
        }
        if standing.has_hold {
            set_member(&mut self.holding, (standing.arrival, key.clone()), is_member);
        }
    }

    fn name(&mut self, job: &Job, is_member: bool) {
        let keys = self.named.entry(job.id.clone()).or_default();
        match keys.binary_search(&job.key) {
            Err(index) if is_member => keys.insert(index, job.key.clone()),
            Ok(index) if !is_member => drop(keys.remove(index)),
            _ => {}
        }
        if keys.is_empty() {
            self.named.remove(&job.id);
        }
    }
}

/// What a pod adds to its node, its application and the indexes. The default adds nothing.
#[derive(Default, PartialEq)]
struct Effect {
    exists: bool,
    charge: Resources,
    place: Option<(Name, Load)>,
    is_charged: bool,
    is_unbound: bool,
    has_passed: bool,
    asks: bool,
    is_timed: bool,
    is_lost: bool,
    is_deferred: bool,
    is_leaving: bool,
}

impl Entry {
    fn effect(&self) -> Effect {
        let (node, is_guess) = (self.node(), self.unconfirmed_until.or(self.presumed_until).is_some());
        let place =
            node.map(|node| (node, Load::Spark)).or(self.plan.as_ref().map(|node| (node, Load::Reserved)));
        Effect {
            exists: true,
            charge: self.charge(),
            place: place.map(|(node, load)| (node.clone(), load)),
            is_charged: self.is_charged(),
            is_unbound: self.grant.is_some() && node.is_none(),
            has_passed: self.has_passed(),
            asks: self.asks(),
            is_timed: is_guess
                || self.growing.is_some()
                || self.spark_ended.is_some()
                || node.is_some() && self.pod.started.is_none(),
            is_lost: self.is_lost,
            is_deferred: self.pod.deferral.is_some(),
            is_leaving: self.pod.leaving.or(self.doomed).is_some(),
        }
    }
}

impl Allocator {
    /// The change must leave the pod's application, role, arrival and shape alone.
    pub(super) fn edit_pod(&mut self, uid: &Uid, change: impl FnOnce(&mut Entry)) {
        if let Some((uid, mut entry)) = self.pods.remove_entry(uid) {
            let old = entry.effect();
            change(&mut entry);
            entry.shrink();
            self.book(&entry, &old, &entry.effect());
            self.pods.insert(uid, entry);
        }
    }

    pub(super) fn take_pod(&mut self, uid: &Uid) -> Option<Box<Entry>> {
        let entry = self.pods.remove(uid)?;
        self.book(&entry, &entry.effect(), &Effect::default());
        Some(entry)
    }

    pub(super) fn put_pod(&mut self, mut entry: Box<Entry>) {
        entry.shrink();
        self.book(&entry, &Effect::default(), &entry.effect());
        self.pods.insert(entry.pod.uid.clone(), entry);
    }

    fn book(&mut self, Entry { pod, .. }: &Entry, old: &Effect, new: &Effect) {
        match (&old.place, &new.place) {
            (Some((from, old_load)), Some((to, new_load))) if from == to => {
                self.nodes.recharge(to, &[(*old_load, &old.charge, -1), (*new_load, &new.charge, 1)]);
            }
            (from, to) => {
                from.iter().for_each(|(node, load)| self.nodes.charge(node, *load, &old.charge, -1));
                to.iter().for_each(|(node, load)| self.nodes.charge(node, *load, &new.charge, 1));
            }
        }
        if old.is_unbound != new.is_unbound {
            set_member(&mut self.unbound, pod.uid.clone(), new.is_unbound);
        }
        if old.is_unbound || new.is_unbound {
            set_member(&mut self.index.unchecked, pod.uid.clone(), new.is_unbound);
        }
        if old.has_passed != new.has_passed {
            self.index.passed.charge(&pod.shape.requests, if new.has_passed { 1 } else { -1 });
        }
        if old.is_timed != new.is_timed {
            set_hashed(&mut self.index.timed, &pod.uid, new.is_timed);
        }
        if old.is_lost != new.is_lost {
            set_hashed(&mut self.index.lost, &pod.uid, new.is_lost);
        }
        if old.is_leaving != new.is_leaving {
            set_hashed(&mut self.index.leaving, &pod.uid, new.is_leaving);
        }
        if new.asks {
            let least = self.index.least.get_or_insert_with(|| pod.shape.requests.clone());
            *least = least.min(&pod.shape.requests);
        }
        let line = || (pod.arrival, pod.uid.clone());
        self.edit_app(&pod.job.key, |app| {
            match pod.role {
                Role::Driver => {
                    app.driver = new.exists.then(|| pod.uid.clone());
                    app.driver_size += &(&new.charge - &old.charge);
                }
                Role::Executor if old.exists != new.exists => {
                    set_member(&mut app.executors, line(), new.exists)
                }
                Role::Executor => {}
            }
            if old.is_deferred != new.is_deferred {
                set_member(&mut app.deferred, line(), new.is_deferred);
            }
            if new.asks && app.asking.is_empty() {
                app.asking_shape = Some(pod.shape.clone());
            }
            app.asking_shape.take_if(|shape| new.asks && *shape != pod.shape);
            if old.asks != new.asks {
                set_member(&mut app.asking, line(), new.asks);
            }
            for (effect, sign) in [(old, -1), (new, 1)] {
                if effect.is_charged {
                    app.used.charge(&effect.charge, sign);
                    app.charged_pods += i64::from(sign);
                    app.charged_executors += i64::from(if pod.role == Role::Executor { sign } else { 0 });
                    app.stage = Stage::Active;
                } else {
                    app.demand.charge(&effect.charge, sign);
                }
                if matches!(effect.place, Some((_, Load::Spark))) {
                    app.placed.charge(&effect.charge, sign);
                }
            }
        });
    }

    pub(super) fn edit_app<T>(&mut self, key: &AppKey, change: impl FnOnce(&mut App) -> T) -> Option<T> {
        let app = self.apps.get_mut(key)?;
        let result = change(app);
        Self::file(app, &mut self.queues, &mut self.index);
        self.changed = true;
        Some(result)
    }

    /// For a change that neither the footprint nor an ask depends on, or that an edit follows.
    pub(super) fn annotate(&mut self, key: &AppKey, change: impl FnOnce(&mut App)) {
        if let Some(app) = self.apps.get_mut(key) {
            change(app);
        }
    }

    pub(super) fn file(app: &mut App, queues: &mut Queues, index: &mut Index) {
        let footprint = app.footprint(&queues[app.leaf].spec.settings);
        index.refile(queues, app.filed.as_ref(), Some(&footprint));
        app.filed = Some(footprint);
        *app.next_ask.get_mut() = None;
    }

    pub(super) fn remove_app(&mut self, key: &AppKey) {
        if let Some(app) = self.apps.remove(key) {
            self.index.refile(&mut self.queues, app.filed.as_ref(), None);
            self.queues.leave(app.leaf);
        }
    }
}

pub(super) fn set_member<T: Ord>(set: &mut BTreeSet<T>, item: T, is_member: bool) {
    _ = if is_member { set.insert(item) } else { set.remove(&item) };
}

pub(super) fn set_hashed<T: Clone + Eq + std::hash::Hash>(set: &mut HashSet<T>, item: &T, is_member: bool) {
    _ = if is_member { set.insert(item.clone()) } else { set.remove(item) };
}
