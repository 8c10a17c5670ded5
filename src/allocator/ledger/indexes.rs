//! Sets of the pods and applications that a pass or a timer has to look at, so that neither scans
//! the whole ledger.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use super::contribution::{Contribution, Stage};
use super::lines::Lines;
use super::pod::Effect;
use super::queue_id::QueueId;
use super::sets::{set_hashed, set_member};
use crate::allocator::model::{AppKey, Arrival, Job, Name, Pod, Time, Uid};
use crate::resources::Resources;

#[derive(Debug, Default)]
pub struct PodIndex {
    /// The granted pods that have no node yet.
    pub unbound: BTreeSet<Uid>,
    /// Those of them whose reserved node has to be checked.
    pub unchecked: BTreeSet<Uid>,
    /// The pods that wait at kube-scheduler with no grant.
    pub probes: BTreeSet<(Arrival, Uid)>,
    /// Whether any pod has come whose scheduler asks our filter.
    pub has_filtered: bool,
    /// The pods that have a timer of their own: those that are charged or known on a guess, those
    /// that are on a node and have not started, and those that outlive Spark's container.
    pub with_timer: HashSet<Uid>,
    /// The pods whose room went back to their queues because their nodes are NotReady.
    pub lost: HashSet<Uid>,
    /// The pods that are being deleted, or whose deletion has been requested.
    pub terminating: HashSet<Uid>,
    /// The requests of the pods that filter has let through and that are not seen on a node yet.
    pub passed_filter: Resources,
    /// Of each resource, the least that any pod has asked for.
    pub smallest_ask: Option<Resources>,
}

impl PodIndex {
    /// Replaces one pod's old effect with its new one.
    pub(super) fn update(&mut self, pod: &Pod, old: &Effect, new: &Effect) {
        if old.is_unbound != new.is_unbound {
            set_member(&mut self.unbound, pod.uid.clone(), new.is_unbound);
        }
        if old.is_unbound || new.is_unbound {
            set_member(&mut self.unchecked, pod.uid.clone(), new.is_unbound);
        }
        if old.is_probe != new.is_probe {
            set_member(&mut self.probes, (pod.arrival, pod.uid.clone()), new.is_probe);
        }
        self.has_filtered |= pod.is_filtered;
        if old.has_passed_filter != new.has_passed_filter {
            self.passed_filter.charge(&pod.shape.requests, if new.has_passed_filter { 1 } else { -1 });
        }
        if old.has_timer != new.has_timer {
            set_hashed(&mut self.with_timer, &pod.uid, new.has_timer);
        }
        if old.is_lost != new.is_lost {
            set_hashed(&mut self.lost, &pod.uid, new.is_lost);
        }
        if old.is_terminating != new.is_terminating {
            set_hashed(&mut self.terminating, &pod.uid, new.is_terminating);
        }
        if new.asks {
            let smallest = self.smallest_ask.get_or_insert_with(|| pod.shape.requests.clone());
            *smallest = smallest.min(&pod.shape.requests);
        }
    }
}

#[derive(Debug, Default)]
pub struct AppIndex {
    /// The applications that ask and have yet to pass `maxRunningApps`, by leaf queue and user.
    pub accepted: Lines<(QueueId, Name)>,
    /// The applications that have passed that limit and have no charged pod.
    pub unstarted: HashSet<AppKey>,
    /// Those of them that have changed since a pass looked at them.
    pub unreviewed: HashSet<AppKey>,
    pub with_hold: BTreeSet<(Arrival, AppKey)>,
    /// The applications whose driver is granted, and that ask for executors and have none.
    pub without_executors: HashSet<AppKey>,
    /// The applications with executors that wait for quota.
    pub with_deferred: HashSet<AppKey>,
    /// From when on the timers have to look at each application.
    pub deadlines: BTreeSet<(Time, AppKey)>,
    /// The sorted keys of the applications that have each application id.
    pub by_id: HashMap<Name, Vec<AppKey>>,
}

impl AppIndex {
    /// Replaces what the indexes have of an application. `None` stands for no application.
    pub(super) fn update(&mut self, old: Option<&Contribution>, new: Option<&Contribution>) {
        self.update_lists(old, new);
        if !old.zip(new).is_some_and(|(old, new)| old.has_same_account(new)) {
            old.into_iter().for_each(|app| self.set_id(&app.job, false));
            new.into_iter().for_each(|app| self.set_id(&app.job, true));
        }
    }

    /// The same for all but `by_id`.
    pub(super) fn update_lists(&mut self, old: Option<&Contribution>, new: Option<&Contribution>) {
        let Some(key) = new.or(old).map(|app| &app.job.key) else { return };
        let [before, after] = [old, new].map(|app| app.and_then(|app| app.deadline));
        if before != after {
            before.into_iter().for_each(|time| _ = self.deadlines.remove(&(time, key.clone())));
            self.deadlines.extend(after.map(|time| (time, key.clone())));
        }
        if new.is_some_and(|new| new.state.is_unstarted) {
            self.unreviewed.insert(key.clone());
        } else if old.is_some_and(|old| old.state.is_unstarted) {
            self.unreviewed.remove(key);
        }
        if !old.zip(new).is_some_and(|(old, new)| old.has_same_account(new) && old.has_same_lists(new)) {
            old.into_iter().for_each(|app| self.set_listed(app, false));
            new.into_iter().for_each(|app| self.set_listed(app, true));
        }
    }

    fn set_listed(&mut self, app: &Contribution, is_member: bool) {
        let (state, key) = (&app.state, &app.job.key);
        if state.stage == Stage::Accepted && state.asks {
            self.accepted.set((state.leaf, app.job.user.clone()), app.rank(), is_member);
        }
        for (set, applies) in [
            (&mut self.unstarted, state.is_unstarted),
            (&mut self.without_executors, state.lacks_executors),
            (&mut self.with_deferred, state.has_deferred),
        ] {
            if applies {
                set_hashed(set, key, is_member);
            }
        }
        if state.has_hold {
            set_member(&mut self.with_hold, (state.arrival, key.clone()), is_member);
        }
    }

    fn set_id(&mut self, job: &Job, is_member: bool) {
        let keys = self.by_id.entry(job.id.clone()).or_default();
        match keys.binary_search(&job.key) {
            Err(index) if is_member => keys.insert(index, job.key.clone()),
            Ok(index) if !is_member => drop(keys.remove(index)),
            _ => {}
        }
        if keys.is_empty() {
            self.by_id.remove(&job.id);
        }
    }
}
