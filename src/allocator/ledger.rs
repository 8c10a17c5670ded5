//! Takes in the news of pods, nodes and policies, and keeps every sum true.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::Allocator;
use super::app::{App, Entry, Stage};
use super::client_orders::run_of;
use super::endings::Ending;
use super::model::{
    Action, AppKey, Barrier, Grant, Job, Name, Node, Observed, Outcome, Pod, Sizing, Time, Uid,
};
use super::nodes::{Load, Nodes};
use super::orders::Order;
use super::queues::Queues;
use crate::policy::{Policy, Role};
use crate::resources::Resources;

impl Allocator {
    pub fn observe(&mut self, news: Observed, now: Time) {
        match news {
            Observed::Spark(pod) => self.observe_spark(pod, now),
            Observed::Unchanged(_) => {}
            Observed::Foreign { uid, node, requests } => {
                self.remove_spark(&uid, None, now);
                self.set_foreign(uid, Some((node, *requests)));
            }
            Observed::Gone { uid, outcome } => {
                self.remove_spark(&uid, outcome, now);
                self.set_foreign(uid, None);
            }
        }
    }

    /// Takes a complete list of pods: whatever is not on it is gone.
    pub fn replace_pods(&mut self, mut list: Vec<Observed>, now: Time) {
        let gone = self.unlisted(&list).into_iter().map(|uid| Observed::Gone { uid, outcome: None });
        // A driver that has finished comes after its executors, so that their application learns how.
        let finished: Vec<_> = list.extract_if(.., |news| matches!(news, Observed::Gone { .. })).collect();
        gone.chain(list).chain(finished).for_each(|news| self.observe(news, now));
    }

    /// Whether the watch has shown the pod just so. Nothing but the watch's news changes that.
    pub fn is_no_news(&self, pod: &Pod) -> bool {
        self.pods.get(&pod.uid).is_some_and(|entry| *entry.pod == *pod && entry.unconfirmed_until.is_none())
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
            if node.is_none() {
                self.outages.note_deleted(name);
            }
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
        self.index.forget_apps();
        self.last_epoch = None;
        for (key, mut app) in std::mem::take(&mut self.apps) {
            app.filed = None;
            (app.leaf, app.partition) = (self.queues.join(&app.job.queue), self.partition_of(&app.job));
            if app.charged_pods == 0 {
                app.stage = Stage::Accepted;
            }
            Self::file(&mut app, &mut self.queues, &mut self.index);
            self.apps.insert(key, app);
        }
        self.changed = true;
    }

    pub fn set_sizing(&mut self, driver: &Uid, sizing: Sizing) {
        self.edit_app(&AppKey::Driver(driver.clone()), |app| {
            if let Some(hold) =
                app.hold.as_mut().filter(|hold| hold.shape.requests == sizing.executor.requests)
            {
                hold.shape = sizing.executor.clone();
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

    pub(super) fn observe_spark(&mut self, mut pod: Box<Pod>, now: Time) {
        if self.is_no_news(&pod) {
            return;
        }
        let (uid, known) = (pod.uid.clone(), self.pods.get(&pod.uid));
        let place = |pod: &Pod| (pod.role, pod.arrival);
        let stays = known.filter(|entry| place(&entry.pod) == place(&pod) && entry.pod.job == pod.job);
        let is_new = known.is_none();
        let mut old = None;
        match stays.map(|entry| &entry.pod).filter(|old| old.shape == pod.shape) {
            // Most news leaves the pod where it is filed.
            Some(same) => (pod.shape, pod.job) = (same.shape.clone(), same.job.clone()),
            None => {
                self.set_foreign(uid.clone(), None);
                pod.shape = self.nodes.share_shape(&pod.shape);
                old = self.take_pod(&uid);
            }
        }
        if let Some(old) = &old {
            self.nodes.release_shape(&old.pod.shape);
            // An application whose pods have all been filed elsewhere has not ended; it never was.
            if old.pod.job.key != pod.job.key {
                self.edit_app(&old.pod.job.key, |app| app.history.is_reported |= app.is_empty());
            }
        }
        if is_new && self.is_earlier_run(&pod.job.key, &pod.name) {
            self.close_earlier_run(&pod.job.key, now);
        }
        self.enrol(&mut pod, is_new, now);
        if is_new && pod.role == Role::Driver && self.needs_sizing(&pod, now) {
            self.actions.push(Action::Size(uid.clone()));
        }
        if let Some((node, _)) = &mut pod.bound {
            self.nodes.share_name(node);
        }
        let is_parked = old.as_ref().or_else(|| self.pods.get(&uid)).is_some_and(|entry| entry.parked);
        let is_through = pod.bound.is_some() || pod.barrier == Barrier::None && !is_parked;
        if is_new && pod.missed_webhook || is_parked && pod.bound.is_some() {
            self.unasked.insert(&uid, now, Duration::ZERO);
        }
        // A grant on the pod that the decider does not know is one that it took back, or a late
        // write of the last leader, whose room may be another's by now. Filter decides again.
        let is_believed = is_through || !self.is_deciding;
        let found = pod
            .grant
            .clone()
            .filter(|_| is_believed)
            .or(is_through.then_some(Grant { at: pod.arrival.created, hold: None }));
        let is_granted =
            old.as_ref().or_else(|| self.pods.get(&uid)).is_some_and(|entry| entry.grant.is_some());
        if !is_believed && pod.grant.is_some() && !is_granted {
            self.actions.push(Action::Record(uid.clone()));
        }
        let keeps_grant = self.is_deciding || found.is_some();
        let update = |entry: &mut Entry, pod: Box<Pod>| {
            entry.grant.take_if(|_| !keeps_grant);
            entry.update(pod, now);
        };
        match old {
            Some(mut entry) => {
                update(&mut entry, pod);
                self.put_pod(entry);
            }
            None if is_new => self.put_pod(Box::new(Entry::new(pod, now))),
            None => self.edit_pod(&uid, |entry| update(entry, pod)),
        }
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
                None => {
                    drop(self.apps.insert(
                        key.clone(),
                        Box::new(App::new(pod.job.clone(), pod.arrival, place.0, place.1)),
                    ))
                }
            }
        }
        // Booking the pod comes next, and files the application.
        self.annotate(&key, |app| {
            let same = app.executor_job.iter().chain([&app.job]).find(|job| **job == pod.job).cloned();
            match same {
                Some(shared) => pod.job = shared,
                None if is_driver => {}
                None => app.executor_job = Some(pod.job.clone()),
            }
            let is_client = matches!(key, AppKey::Client(_));
            if is_driver || is_client {
                // Executors that were seen before their driver had made it look ended.
                if pod.barrier != Barrier::NotStored && !std::mem::replace(&mut app.history.has_begun, true) {
                    app.history.ended = None;
                }
                app.arrival = if is_driver { pod.arrival } else { app.arrival.min(pod.arrival) };
                app.history.started = app.history.started.or(pod.started);
            }
            if is_client && app.history.run.is_none() {
                app.history.run = run_of(&pod.name).map(Name::from);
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
                let requests =
                    pod.deferral.as_ref().map_or(&pod.shape.requests, |deferral| &deferral.charge.requests);
                history.executor_size = Some(requests.clone());
                history.peak_executors = history.peak_executors.max(app.executors.len() as u32 + 1);
            }
        });
    }

    pub(super) fn remove_spark(&mut self, uid: &Uid, outcome: Option<Outcome>, now: Time) {
        let Some(Entry { pod, grant, .. }) = self.pods.get(uid).map(Box::as_ref) else {
            self.edit_app(&AppKey::Driver(uid.clone()), |app| {
                app.history.outcome = app.history.outcome.or(outcome)
            });
            return;
        };
        self.nodes.release_shape(&pod.shape);
        self.departed.insert(&pod.uid, now);
        if let Some(App { history, .. }) = self.apps.get_mut(&pod.job.key).map(Box::as_mut) {
            history.last_change = now;
            if let Some(grant) = grant {
                history.spent += &pod.shape.requests.times(now.since(grant.at).as_millis() as i64);
            }
            if pod.role == Role::Driver {
                history.outcome = history.outcome.or(outcome);
            }
        }
        self.take_pod(uid);
    }

    /// Charges a pod, and opens the hold that a driver's grant describes.
    pub(super) fn set_grant(&mut self, uid: &Uid, grant: Grant, plan: Option<Name>) {
        let Some((key, role)) = self.pod(uid).map(|pod| (pod.job.key.clone(), pod.role)) else { return };
        self.edit_pod(uid, |entry| {
            (entry.grant, entry.plan, entry.presumed_until) = (Some(grant.clone()), plan, None)
        });
        self.annotate(&key, |app| {
            app.history.granted = Some(app.history.granted.map_or(grant.at, |first| first.min(grant.at)));
            app.settled += u32::from(role == Role::Executor && app.settled < u32::MAX);
        });
        if let Some(room) = grant.hold.filter(|_| role == Role::Driver)
            && let Some(driver) = self.pod(uid).cloned()
        {
            self.open_hold(&driver, &room);
        }
    }

    /// Grants a pod and asks to have that written down, unless it is an executor that kube-scheduler
    /// will bring to filter anyway. After a crash, such a one is presumed granted.
    pub(super) fn grant(&mut self, uid: &Uid, grant: Grant, plan: Option<Name>) {
        self.set_grant(uid, grant, plan);
        let is_on_its_way =
            self.pods.get(uid).map(Box::as_ref).is_some_and(|entry @ Entry { pod, .. }| {
                pod.role == Role::Executor
                    && pod.barrier == Barrier::Filter
                    && !pod.unschedulable
                    && !entry.turned_away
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
}
