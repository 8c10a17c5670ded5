//! Takes in the news of pods, nodes and policies, and keeps every sum true.
//!
//! A record changes only inside `edit_pod` or `edit_app`, which take its old effect off the nodes
//! and queues and put the new one on.

use std::collections::HashSet;
use std::sync::Arc;

use super::Allocator;
use super::app::{App, Entry, Stage};
use super::lifecycle::Ending;
use super::model::{
    Action, AppKey, Barrier, Grant, Job, Name, Node, Observed, Outcome, Pod, Sizing, Time, Uid,
};
use super::nodes::{Load, Nodes};
use super::orders::Order;
use super::queues::Queues;
use super::succession::PRESUMED_FOR;
use crate::policy::{Policy, Role};
use crate::resources::Resources;

impl Allocator {
    pub fn observe(&mut self, news: Observed, now: Time) {
        match news {
            Observed::Spark(pod) => self.observe_spark(*pod, now),
            Observed::Foreign { uid, node, requests } => {
                self.remove_spark(&uid, None, now);
                self.set_foreign(uid, Some((node, requests)));
            }
            Observed::Gone { uid, outcome } => {
                self.remove_spark(&uid, outcome, now);
                self.set_foreign(uid, None);
            }
        }
    }

    /// Takes a complete list of pods: whatever is not on it is gone.
    pub fn replace_pods(&mut self, list: Vec<Observed>, now: Time) {
        let gone = self.unlisted(&list).into_iter().map(|uid| Observed::Gone { uid, outcome: None });
        gone.chain(list).for_each(|news| self.observe(news, now));
    }

    /// The pods that the watch has shown and the list lacks.
    pub(super) fn unlisted(&self, list: &[Observed]) -> Vec<Uid> {
        let listed: HashSet<&Uid> = list.iter().map(Observed::uid).collect();
        let confirmed =
            self.pods.iter().filter(|(_, entry)| entry.unconfirmed_until.is_none()).map(|(uid, _)| uid);
        confirmed.chain(self.foreign.keys()).filter(|uid| !listed.contains(uid)).cloned().collect()
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.known()
    }

    pub fn set_node(&mut self, name: &Name, node: Option<Node>) {
        if self.nodes.get(name).and_then(|host| host.node.as_ref()) != node.as_ref() {
            self.deleted_nodes.extend(node.is_none().then(|| (name.clone(), None)));
            self.nodes.set(name, node);
            self.changed = true;
        }
    }

    pub fn replace_nodes(&mut self, list: Vec<Node>) {
        let listed: HashSet<&Name> = list.iter().map(|node| &node.name).collect();
        let gone: Vec<_> =
            self.nodes.known().map(|node| node.name.clone()).filter(|name| !listed.contains(name)).collect();
        gone.iter().for_each(|name| self.set_node(name, None));
        list.into_iter().for_each(|node| self.set_node(&node.name.clone(), Some(node)));
    }

    /// Files everything anew under another policy. Grants and holds stay as they are.
    pub fn set_policy(&mut self, policy: Arc<Policy>) {
        self.lift_marks();
        let old_nodes = std::mem::replace(&mut self.nodes, Nodes::new(policy.clone()));
        self.nodes.take_over(old_nodes);
        self.queues = Queues::new(policy.clone());
        self.policy = policy;
        self.accepted.clear();
        self.unstarted.clear();
        for (key, mut app) in std::mem::take(&mut self.apps) {
            (app.leaf, app.partition) = (self.queues.join(&app.job.queue), self.partition_of(&app.job));
            if app.charged_pods == 0 {
                app.stage = Stage::Accepted;
            }
            self.charge_app(&app, 1);
            self.apps.insert(key, app);
        }
        self.changed = true;
    }

    pub fn set_sizing(&mut self, driver: &Uid, sizing: Sizing) {
        self.edit_app(&AppKey::Driver(driver.clone()), |app| {
            if let Some(hold) =
                app.hold.as_mut().filter(|hold| hold.shape.requests == sizing.executor.requests)
            {
                hold.shape.constraints = sizing.executor.constraints.clone();
            }
            app.sizing = Some(sizing);
        });
    }

    /// A partition that has left the policy has returned its nodes to the default one.
    pub(super) fn partition_of(&self, job: &Job) -> usize {
        self.policy.partitions.iter().position(|partition| partition.name == *job.partition).unwrap_or(0)
    }

    fn set_foreign(&mut self, uid: Uid, place: Option<(Name, Resources)>) {
        if self.foreign.get(&uid) == place.as_ref() {
            return;
        }
        if let Some((node, requests)) = self.foreign.remove(&uid) {
            self.nodes.charge(&node, Load::Foreign, &requests, -1);
        }
        if let Some((node, requests)) = place {
            self.nodes.charge(&node, Load::Foreign, &requests, 1);
            self.foreign.insert(uid, (node, requests));
        }
        self.changed = true;
    }

    pub(super) fn observe_spark(&mut self, mut pod: Pod, now: Time) {
        let uid = pod.uid.clone();
        if self.pods.get(&uid).is_some_and(|entry| entry.pod == pod && entry.unconfirmed_until.is_none()) {
            return;
        }
        self.set_foreign(uid.clone(), None);
        pod.shape.constraints = self.nodes.share_constraints(&pod.shape.constraints);
        let old = self.take_pod(&uid);
        let is_new = old.is_none();
        if let Some(old) = &old {
            self.nodes.release_constraints(&old.pod.shape.constraints);
            // An application whose pods have all been filed elsewhere has not ended; it never was.
            if old.pod.job.key != pod.job.key {
                self.edit_app(&old.pod.job.key, |app| app.history.is_reported |= app.is_empty());
            }
        }
        self.enrol(&mut pod, is_new, now);
        if is_new && pod.role == Role::Driver && self.needs_sizing(&pod, now) {
            self.actions.push(Action::Size(uid.clone()));
        }
        let mut entry = match old {
            Some(old) => Entry { pod, unconfirmed_until: None, ..old },
            None => Entry::new(pod),
        };
        let pod = &entry.pod;
        let is_through = pod.bound.is_some() || pod.barrier == Barrier::None;
        // A grant on the pod that the decider does not know is one that it took back, or a late
        // write of the last leader, whose room may be another's by now. Filter decides again.
        let is_believed = is_through || !self.is_deciding;
        let found = pod
            .grant
            .clone()
            .filter(|_| is_believed)
            .or(is_through.then_some(Grant { at: pod.arrival.created, hold: None }));
        if !is_believed && pod.grant.is_some() && entry.grant.is_none() {
            self.actions.push(Action::Record(uid.clone()));
        }
        if !self.is_deciding && found.is_none() {
            entry.grant = None;
        }
        if pod.bound.is_some() {
            (entry.plan, entry.wake_at, entry.parked) = (None, None, false);
        }
        if pod.unschedulable {
            entry.presumed_until = entry.presumed_until.map(|until| until.min(now + PRESUMED_FOR));
        }
        entry.growing.take_if(|(grown, _)| grown.fits(&pod.shape.requests));
        let is_granted = entry.grant.is_some();
        self.put_pod(entry);
        if let Some(grant) = found.filter(|_| !is_granted) {
            self.set_grant(&uid, grant, None);
        }
    }

    /// A driver that is found running needs no size, unless its hold may still stand.
    fn needs_sizing(&self, driver: &Pod, now: Time) -> bool {
        let timeout =
            self.apps.get(&driver.job.key).map(|app| self.settings(app).hold_timeout).unwrap_or_default();
        let has_hold = driver.grant.as_ref().is_some_and(|grant| grant.hold.is_some());
        driver.bound.is_none() || has_hold && driver.started.is_none_or(|started| now < started + timeout)
    }

    /// Makes sure that the pod's application is on the books, and tells it the pod's news.
    fn enrol(&mut self, pod: &mut Pod, is_new: bool, now: Time) {
        let key = pod.job.key.clone();
        let is_driver = pod.role == Role::Driver;
        let known = self.apps.get(&key).map(|app| &app.job);
        let amendment = pod
            .job
            .amendment
            .clone()
            .filter(|_| pod.job.amended_at() > known.and_then(|job| job.amended_at()));
        if known.is_none_or(|job| is_driver && *job != pod.job || amendment.is_some()) {
            let place = (self.queues.join(&pod.job.queue), self.partition_of(&pod.job));
            let old_leaf = self.edit_app(&key, |app| {
                let old_leaf = app.leaf;
                (app.job, (app.leaf, app.partition)) = (pod.job.clone(), place);
                if app.leaf != old_leaf && app.charged_pods == 0 {
                    app.stage = Stage::Accepted;
                }
                old_leaf
            });
            match old_leaf {
                Some(leaf) => self.queues.leave(leaf),
                None => drop(
                    self.apps.insert(key.clone(), App::new(pod.job.clone(), pod.arrival, place.0, place.1)),
                ),
            }
        }
        self.edit_app(&key, |app| {
            if app.job == pod.job {
                pod.job = app.job.clone();
            }
            let is_client = matches!(key, AppKey::Client(_));
            if is_driver || is_client {
                app.arrival = if is_driver { pod.arrival } else { app.arrival.min(pod.arrival) };
                app.history.started = app.history.started.or(pod.started);
            }
            if is_driver {
                app.history.outcome =
                    app.history.outcome.or(pod.outcome).or(pod.leaving.map(|_| Outcome::Killed));
            }
            let history = &mut app.history;
            if let Some(amendment) = &amendment {
                let (reason, message) = amendment.describe();
                history.note_always(amendment.at, reason, &message);
                if amendment.order == Order::Kill && matches!(history.outcome, None | Some(Outcome::Killed)) {
                    (history.ending, history.is_killed) =
                        (Some(Ending::Killed { by: amendment.by.clone() }), true);
                }
            }
            let is_news = |reason: &Name| history.moments.iter().all(|moment| moment.reason != *reason);
            let is_ours = pod.unschedulable && pod.grant.is_none();
            if let Some(trouble) = pod.trouble.as_ref().filter(|trouble| !is_ours && is_news(&trouble.reason))
            {
                history.note(now, &trouble.reason, &format!("pod {}: {}", trouble.pod, trouble.message));
            }
            if is_new {
                history.last_change = now;
            }
            if is_new && is_driver {
                (history.driver_pod, history.driver_size) =
                    (Some(pod.name.clone()), pod.shape.requests.clone());
            } else if is_new {
                history.executor_size = Some(pod.shape.requests.clone());
                history.peak_executors = history.peak_executors.max(app.executors.len() as u32 + 1);
            }
        });
    }

    pub(super) fn remove_spark(&mut self, uid: &Uid, outcome: Option<Outcome>, now: Time) {
        let Some(Entry { pod, grant, .. }) = self.take_pod(uid) else { return };
        self.nodes.release_constraints(&pod.shape.constraints);
        self.departed.insert(uid.clone(), now);
        self.edit_app(&pod.job.key, |app| {
            app.history.last_change = now;
            if let Some(grant) = grant {
                app.history.spent += &pod.shape.requests.times(now.since(grant.at).as_millis() as i64);
            }
            if pod.role == Role::Driver {
                app.history.outcome = app.history.outcome.or(outcome);
            }
        });
    }

    /// Charges a pod, and opens the hold that a driver's grant describes.
    pub(super) fn set_grant(&mut self, uid: &Uid, grant: Grant, plan: Option<Name>) {
        let Some(pod) = self.pods.get(uid).map(|entry| entry.pod.clone()) else { return };
        self.edit_pod(uid, |entry| {
            (entry.grant, entry.plan, entry.presumed_until) = (Some(grant.clone()), plan, None)
        });
        self.edit_app(&pod.job.key, |app| {
            app.history.granted = Some(app.history.granted.map_or(grant.at, |first| first.min(grant.at)));
            app.settled += u32::from(pod.role == Role::Executor && app.settled < u32::MAX);
        });
        if let Some(room) = grant.hold.filter(|_| pod.role == Role::Driver) {
            self.open_hold(&pod, room);
        }
    }

    /// Grants a pod and asks to have that written down, unless it is an executor that kube-scheduler
    /// will bring to filter anyway. After a crash, such a one is presumed granted.
    pub(super) fn grant(&mut self, uid: &Uid, grant: Grant, plan: Option<Name>) {
        self.set_grant(uid, grant, plan);
        let is_on_its_way = self.pods.get(uid).is_some_and(|Entry { pod, turned_away, .. }| {
            pod.role == Role::Executor && pod.barrier == Barrier::Filter && !pod.unschedulable && !turned_away
        });
        if !is_on_its_way {
            self.actions.push(Action::Record(uid.clone()));
        }
    }

    /// The pods that pass a test, in an order that does not depend on hashing.
    pub(super) fn pods_where(&self, test: impl Fn(&Entry) -> bool) -> Vec<Uid> {
        let mut uids: Vec<_> =
            self.pods.values().filter(|entry| test(entry)).map(|entry| entry.pod.uid.clone()).collect();
        uids.sort();
        uids
    }

    pub(super) fn edit_pod(&mut self, uid: &Uid, change: impl FnOnce(&mut Entry)) {
        if let Some(mut entry) = self.take_pod(uid) {
            change(&mut entry);
            self.put_pod(entry);
        }
    }

    fn take_pod(&mut self, uid: &Uid) -> Option<Entry> {
        let entry = self.pods.remove(uid)?;
        self.charge_pod(&entry, -1);
        Some(entry)
    }

    fn put_pod(&mut self, entry: Entry) {
        self.charge_pod(&entry, 1);
        self.pods.insert(entry.pod.uid.clone(), entry);
    }

    fn charge_pod(&mut self, entry: &Entry, sign: i8) {
        let (pod, charge) = (&entry.pod, entry.charge());
        match (entry.node(), &entry.plan) {
            (Some(node), _) => self.nodes.charge(node, Load::Spark, &charge, sign),
            (None, Some(node)) => self.nodes.charge(node, Load::Reserved, &charge, sign),
            (None, None) => {}
        }
        if entry.grant.is_some() && entry.node().is_none() {
            set_member(&mut self.unbound, pod.uid.clone(), sign > 0);
        }
        let (signed, line) = (charge.times(sign), (pod.arrival, pod.uid.clone()));
        self.edit_app(&pod.job.key, |app| {
            match pod.role {
                Role::Driver => {
                    app.driver = (sign > 0).then(|| pod.uid.clone());
                    app.driver_size += &signed;
                }
                Role::Executor => set_member(&mut app.executors, line.clone(), sign > 0),
            }
            set_member(&mut app.asking, line, sign > 0 && entry.asks());
            if entry.is_charged() {
                app.used += &signed;
                app.charged_pods += i64::from(sign);
                app.charged_executors += i64::from(if pod.role == Role::Executor { sign } else { 0 });
                app.stage = Stage::Active;
            } else {
                app.demand += &signed;
            }
            if entry.node().is_some() {
                app.placed += &signed;
            }
        });
    }

    pub(super) fn edit_app<T>(&mut self, key: &AppKey, change: impl FnOnce(&mut App) -> T) -> Option<T> {
        let mut app = self.apps.remove(key)?;
        self.charge_app(&app, -1);
        let result = change(&mut app);
        self.charge_app(&app, 1);
        self.apps.insert(key.clone(), app);
        self.changed = true;
        Some(result)
    }

    fn charge_app(&mut self, app: &App, sign: i8) {
        let footprint = app.footprint(self.settings(app));
        self.queues.charge(&footprint, sign);
        match footprint.stage {
            Stage::Accepted => set_member(&mut self.accepted, footprint.rank, sign > 0 && footprint.asks),
            _ if app.charged_pods == 0 => set_member(&mut self.unstarted, app.job.key.clone(), sign > 0),
            _ => {}
        }
        if app.hold.is_some() {
            set_member(&mut self.holding, (app.arrival, app.job.key.clone()), sign > 0);
        }
    }
}

fn set_member<T: Ord>(set: &mut std::collections::BTreeSet<T>, item: T, is_member: bool) {
    if is_member {
        set.insert(item)
    } else {
        set.remove(&item)
    };
}
