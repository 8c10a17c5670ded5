//! Takes in what the watches show of pods, nodes, quotas and the policy.

use std::sync::Arc;
use std::time::Duration;

use super::Ledger;
use super::app::App;
use super::change::reindex;
use super::contribution::Stage;
use super::indexes::AppIndex;
use super::nodes::Load;
use super::pod::{PRESUMED_FOR, PodEntry};
use crate::allocator::model::{
    Amendment, AppKey, Arrival, Barrier, Grant, History, Job, Name, Node, Observed, Outcome, Pod, Quota,
    Time, Uid,
};
use crate::policy::{Policy, Role};
use crate::resources::{Amount, Resources};

/// A pod that kube-scheduler has not given up on comes to filter again or is bound, perhaps behind
/// a long line of other binds. Either ends the presumption that it was granted.
const PRESUMED_AT_MOST: Duration = Duration::from_mins(2);

/// What has to follow from a pod's new state.
#[derive(Default)]
pub struct Upserted {
    /// It is a new driver whose configuration has to be read.
    pub needs_sizing: bool,
    /// It has taken room without a grant, so its queue may be over a limit.
    pub took_room: bool,
    /// It carries a grant that this leader did not give or has taken back, which has to be wiped.
    pub has_stale_grant: bool,
}

/// What a rebuild keeps of an application.
pub struct EarlierApp(Arc<Job>, Arrival, History);

impl Ledger {
    /// Whether the watch has already shown the pod in exactly this state.
    pub fn is_unchanged(&self, pod: &Pod) -> bool {
        self.entry(&pod.uid).is_some_and(|entry| *entry.pod == *pod && entry.unconfirmed_until.is_none())
    }

    /// Adds a Spark pod or updates it. A ledger that is not `deciding` believes the grants on pods.
    pub fn upsert_pod(&mut self, mut pod: Box<Pod>, is_deciding: bool, now: Time) -> Upserted {
        if self.is_unchanged(&pod) {
            return Upserted::default();
        }
        let (uid, known) = (pod.uid.clone(), self.entry(&pod.uid));
        let is_new = known.is_none();
        let is_parked = known.is_some_and(|entry| entry.is_parked);
        let is_granted = known.is_some_and(|entry| entry.grant.is_some());
        let is_alike = |old: &&Pod| {
            (old.role, old.arrival, &old.job, &old.shape) == (pod.role, pod.arrival, &pod.job, &pod.shape)
        };
        // Most updates leave alone what the pod is indexed by. For the others it is taken out first.
        let mut taken = None;
        match known.map(|entry| &*entry.pod).filter(is_alike) {
            Some(same) => (pod.shape, pod.job) = (same.shape.clone(), same.job.clone()),
            None => {
                self.set_foreign(uid.clone(), None);
                pod.shape = self.nodes.share_shape(&pod.shape);
                taken = self.take_entry(&uid);
            }
        }
        if let Some(old) = &taken {
            self.nodes.release_shape(&old.pod.shape);
            // An application whose pods all turn out to be another's never existed, so no end is reported.
            if old.pod.job.key != pod.job.key {
                self.edit_app(&old.pod.job.key, |app| app.history.is_reported |= app.pods.is_empty());
            }
        }
        self.upsert_app(&mut pod, is_new, now);
        if let Some((node, _)) = &mut pod.bound {
            self.nodes.share_name(node);
        }

        let is_past_filter = pod.bound.is_some() || pod.barrier == Barrier::None && !is_parked;
        // A grant that the leader does not know is one that it took back, or a late write of the last
        // leader. Its room may be another pod's by now, so filter decides again.
        let is_believed = is_past_filter || !is_deciding;
        let implied = is_past_filter.then_some(Grant::at(pod.arrival.created));
        let grant = pod.grant.clone().filter(|_| is_believed).or(implied);
        let upserted = Upserted {
            needs_sizing: is_new && pod.role == Role::Driver && self.needs_sizing(&pod, now),
            took_room: is_new && pod.missed_webhook || is_parked && pod.bound.is_some(),
            has_stale_grant: !is_believed && pod.grant.is_some() && !is_granted,
        };
        let keeps_grant = is_deciding || grant.is_some();
        let update = |entry: &mut PodEntry, pod: Box<Pod>| {
            entry.grant.take_if(|_| !keeps_grant);
            entry.update(pod, now);
        };
        match taken {
            Some(mut entry) => {
                update(&mut entry, pod);
                self.put_entry(entry);
            }
            None if is_new => self.put_entry(Box::new(PodEntry::new(pod, now))),
            None => self.edit_entry(&uid, |entry| update(entry, pod)),
        }
        if let Some(grant) = grant.filter(|_| !is_granted) {
            self.set_grant(&uid, grant, None);
        }
        upserted
    }

    /// A driver that is found running needs no sizing, unless its hold may still be open.
    fn needs_sizing(&self, driver: &Pod, now: Time) -> bool {
        let timeout =
            self.app(&driver.job.key).map(|app| self.settings(app).hold_timeout).unwrap_or_default();
        let has_hold = driver.grant.as_ref().is_some_and(|grant| grant.hold.is_some());
        driver.bound.is_none() || has_hold && driver.started.is_none_or(|started| now < started + timeout)
    }

    /// Adds the pod's application or updates it. The caller stores the pod next, which reindexes it.
    fn upsert_app(&mut self, pod: &mut Pod, is_new: bool, now: Time) {
        let key = pod.job.key.clone();
        let is_news = self.pod(&pod.uid).is_none_or(|old| old.problem != pod.problem);
        let known = self.app(&key).map(|app| &app.job);
        let is_later = pod.job.amended_at() > known.and_then(|job| job.amended_at());
        let order = pod.job.amendment.clone().filter(|_| is_later);
        match known {
            None => self.insert_app(pod.job.clone(), pod.arrival),
            Some(job) if pod.role == Role::Driver && *job != pod.job || order.is_some() => {
                self.set_job(&pod.job)
            }
            Some(_) => {}
        }
        if let Some(app) = self.apps.get_mut(&key) {
            // The first executor decides. Another one that differs finds no node in that partition.
            if pod.role == Role::Executor && app.pods.executors.is_empty() {
                app.placement.executor_partition = Some(pod.job.partition.clone());
                app.find_partitions(&self.policy);
            }
            app.share_job(pod);
            app.record_pod(pod, order.as_deref(), is_new, now);
            if is_news {
                app.record_problem(pod, now);
            }
        }
    }

    fn insert_app(&mut self, job: Arc<Job>, arrival: Arrival) {
        let (leaf, partition) = (self.queues.join(&job.queue), self.policy.partition_named(&job.partition));
        self.apps.insert(job.key.clone(), Box::new(App::new(job, arrival, leaf, partition)));
    }

    /// Applies a stored order that none of the application's pods shows.
    pub fn amend(&mut self, key: &AppKey, amendment: &Arc<Amendment>) {
        if let Some(app) = self.app(key).filter(|app| app.job.amended_at() < Some(amendment.at)) {
            let (queue, priority) = (amendment.queue.clone(), amendment.priority);
            self.set_job(&Arc::new(Job {
                queue,
                priority,
                amendment: Some(amendment.clone()),
                ..Job::clone(&app.job)
            }));
        }
    }

    /// Replaces an application's job, which may name another queue.
    fn set_job(&mut self, job: &Arc<Job>) {
        let (leaf, policy) = (self.queues.join(&job.queue), self.policy.clone());
        let old_leaf = self.edit_app(&job.key, |app| {
            if app.leaf != leaf && app.pods.charged == 0 {
                app.stage = Stage::Accepted;
            }
            app.job = job.clone();
            app.find_partitions(&policy);
            std::mem::replace(&mut app.leaf, leaf)
        });
        self.queues.leave(old_leaf.unwrap_or(leaf));
    }

    /// Removes a Spark pod that has finished or is deleted.
    pub fn remove_pod(&mut self, uid: &Uid, outcome: Option<Outcome>, now: Time) {
        let Some(entry) = self.pods.get(uid) else {
            let key = AppKey::Driver(uid.clone());
            return self.edit_history(&key, |history| history.outcome = history.outcome.or(outcome));
        };
        self.nodes.release_shape(&entry.pod.shape);
        self.departed.insert(uid, now);
        if let Some(App { history, .. }) = self.apps.get_mut(&entry.pod.job.key).map(Box::as_mut) {
            history.last_change = now;
            entry.spent(now).into_iter().for_each(|spent| history.spent += &spent);
            if entry.pod.role == Role::Driver {
                history.outcome = history.outcome.or(outcome);
            }
        }
        self.take_entry(uid);
    }

    /// Sets the node and the requests of a pod that is not Spark's. `None` removes it.
    ///
    /// Each such pod changes every queue's share, and in a shared cluster many come and go in a second. So
    /// the next round takes care of it, unless the pod has taken room that was reserved.
    pub fn set_foreign(&mut self, uid: Uid, load: Option<(Name, Resources)>) {
        if self.foreign.get(&uid) == load.as_ref() {
            return;
        }
        if let Some((node, requests)) = self.foreign.remove(&uid) {
            self.nodes.charge(&node, Load::Foreign, &requests, -1);
        }
        if let Some((node, requests)) = load {
            self.nodes.charge(&node, Load::Foreign, &requests, 1);
            self.has_changed |= self.nodes.get(&node).is_some_and(|entry| entry.free.has_negative());
            self.foreign.insert(uid, (node, requests));
        }
    }

    /// The pods that the watch has shown and the list lacks, sorted by UID.
    pub fn unlisted(&self, is_listed: impl Fn(&Uid) -> bool) -> Vec<Uid> {
        let spark =
            self.pods.iter().filter(|(uid, entry)| !is_listed(uid) && entry.unconfirmed_until.is_none());
        let foreign = self.foreign.keys().filter(|uid| !is_listed(uid));
        let mut unlisted: Vec<_> = spark.map(|(uid, _)| uid).chain(foreign).cloned().collect();
        unlisted.sort();
        unlisted
    }

    /// Whether the ledger has a listed pod otherwise than the list does.
    pub fn differs_from(&self, listed: &Observed) -> bool {
        match listed {
            Observed::Spark(pod) => self.pod(&pod.uid) != Some(pod),
            Observed::Foreign { uid, node, requests } => {
                self.foreign.get(uid).is_none_or(|known| (&known.0, &known.1) != (node, &**requests))
            }
            Observed::Unchanged(uid) => !self.pods.contains_key(uid),
            Observed::Gone { uid, .. } => self.pods.contains_key(uid) || self.is_foreign(uid),
        }
    }

    /// Whether the ledger has the node just so.
    pub fn has_node(&self, node: &Node) -> bool {
        self.nodes.get(&node.name).and_then(|entry| entry.node.as_ref()) == Some(node)
    }

    /// `None` removes the node. Returns whether that is a change.
    pub fn set_node(&mut self, name: &Name, node: Option<Node>) -> bool {
        let is_change = self.nodes.get(name).and_then(|entry| entry.node.as_ref()) != node.as_ref();
        if is_change {
            self.nodes.set(name, node);
            self.has_changed = true;
        }
        is_change
    }

    pub fn set_quotas(&mut self, namespace: &Name, quotas: Vec<Quota>) {
        fn sizes(quotas: &[Quota]) -> impl Iterator<Item = (&Name, Amount)> {
            let unscoped = quotas.iter().filter(|quota| quota.scopes.is_empty());
            unscoped.flat_map(|quota| &quota.limits).map(|limit| (&limit.resource, limit.hard))
        }
        // The number of a driver's first executors depends on the size of its quotas.
        if !sizes(self.quotas_of(namespace)).eq(sizes(&quotas)) {
            (self.quota_epoch, self.has_changed) = (self.quota_epoch + 1, true);
        }
        if quotas.is_empty() {
            self.quotas.remove(namespace);
        } else {
            self.quotas.insert(namespace.clone(), quotas);
        }
    }

    pub fn set_governed_since(&mut self, since: Option<Time>) {
        self.governed_since = since;
    }

    pub fn set_enforced_since(&mut self, since: foldhash::HashMap<Name, Time>) {
        self.enforced_since = since;
    }

    /// Sorts all nodes and applications into another policy. Grants and holds stay as they are.
    pub fn set_policy(&mut self, policy: Arc<Policy>) {
        self.release_on_nodes(0);
        self.nodes.set_policy(policy.clone());
        self.queues.set_policy(policy.clone());
        (self.policy, self.app_index, self.has_changed) = (policy, AppIndex::default(), true);
        for (key, mut app) in self.take_apps() {
            app.indexed = None;
            app.leaf = self.queues.join(&app.job.queue);
            app.find_partitions(&self.policy);
            if app.pods.charged == 0 {
                app.stage = Stage::Accepted;
            }
            reindex(&mut app, &mut self.queues, &mut self.app_index);
            self.apps.insert(key, app);
        }
    }

    /// They are sorted, because the order in which they join their queues decides the queues' ids.
    fn take_apps(&mut self) -> Vec<(AppKey, Box<App>)> {
        let mut apps: Vec<_> = self.apps.drain().collect();
        apps.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        apps
    }

    /// The first step of a rebuild: forgets all pods and applications. Returns the list with the
    /// unchanged pods filled in, and what [`Self::inherit`] needs after the list has been taken in.
    pub fn clear(&mut self, list: Vec<Observed>) -> (Vec<Observed>, Vec<EarlierApp>) {
        let mut old = std::mem::replace(self, Self::new(self.policy.clone()));
        let fill_in = |listed| match listed {
            Observed::Unchanged(uid) => old.pods.remove(&uid).map(|entry| Observed::Spark(entry.pod)),
            other => Some(other),
        };
        let list = list.into_iter().filter_map(fill_in).collect();
        let apps = old.take_apps().into_iter().map(|(_, app)| EarlierApp(app.job, app.arrival, app.history));
        old.nodes.known().for_each(|node| self.nodes.set(&node.name, Some(node.clone())));
        (self.departed, self.quotas, self.governed_since) = (old.departed, old.quotas, old.governed_since);
        (list, apps.collect())
    }

    /// Gives the applications back the histories that they had before [`Self::clear`].
    pub fn inherit(&mut self, earlier: Vec<EarlierApp>) {
        for EarlierApp(job, arrival, history) in earlier {
            let key = job.key.clone();
            if !self.apps.contains_key(&key) {
                self.insert_app(job, arrival);
            }
            self.edit_app(&key, |app| app.inherit(arrival, history));
        }
    }

    /// Charges for a while every pod that has no gate, since the last leader may have let it through.
    pub fn presume_ungated_pods_granted(&mut self, now: Time) {
        for uid in self.pods_where(|entry| entry.pod.barrier == Barrier::Filter && !entry.is_charged()) {
            self.edit_entry(&uid, |entry| {
                let span = if entry.pod.unschedulable { PRESUMED_FOR } else { PRESUMED_AT_MOST };
                entry.transient_mut().presumed_until = Some(now + span);
            });
        }
    }
}
