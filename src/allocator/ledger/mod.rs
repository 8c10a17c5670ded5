//! The ledger: the cluster's pods, applications, queues and nodes, with sums and indexes over them.
//!
//! It decides nothing, and lends its records out only to be read. This file has the ways to read
//! it, `observe` takes in what the watches show, and `change` records what other parts decide.
//! `recount` works out every sum and index again, to check them.

mod account;
mod app;
mod ask;
mod change;
mod compare;
mod contribution;
pub(super) mod departed;
mod fit;
mod gang_lines;
mod indexes;
mod lines;
mod nodes;
mod observe;
mod placement;
mod pod;
mod queue_id;
mod queues;
pub mod recount;
mod sets;
#[cfg(test)]
mod tests;
mod tree;

use std::sync::Arc;

use foldhash::HashMap;

pub use account::{Account, Precedence};
pub use app::App;
pub use ask::{Ask, Gang, NextAsk};
pub use contribution::Stage;
pub use gang_lines::GangLines;
pub use lines::Rank;
pub use nodes::{NodeEntry, Nodes};
pub use pod::PodEntry;
pub use queue_id::{QueueId, ROOT};
pub use queues::ReservedFor;
pub use sets::set_hashed;
pub use tree::{Origin, Queue};

use super::model::{AppKey, Arrival, Name, Pod, Quota, Spent, Summary, Time, Uid, is_same_run, run_of};
use crate::policy::{Policy, Settings};
use crate::resources::Resources;
use departed::Departed;
use indexes::{AppIndex, PodIndex};
use queues::Queues;

#[cfg(test)]
thread_local! {
    /// For the comparison with Hadoop, which lets applications past `maxRunningApps` whatever their priority.
    pub static IN_YARNS_ORDER: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

#[derive(Debug)]
pub struct Ledger {
    policy: Arc<Policy>,
    pods: HashMap<Uid, Box<PodEntry>>,
    /// The node and the requests of each pod that is not Spark's.
    foreign: HashMap<Uid, (Name, Resources)>,
    departed: Departed,
    apps: HashMap<AppKey, Box<App>>,
    queues: Queues,
    nodes: Nodes,
    pod_index: PodIndex,
    app_index: AppIndex,
    /// Room on nodes that the last pass kept for waiting pods.
    node_reservations: Vec<(Name, Resources)>,
    /// The ResourceQuotas of each namespace that has any.
    quotas: HashMap<Name, Vec<Quota>>,
    /// How often the size of a quota has changed.
    quota_epoch: u64,
    /// Since when the webhooks have been installed. It is `None` while they are not.
    governed_since: Option<Time>,
    /// Since when each namespace that had another mode has been enforced.
    enforced_since: HashMap<Name, Time>,
    /// Whether anything has happened that calls for a pass.
    has_changed: bool,
}

impl Ledger {
    pub fn new(policy: Arc<Policy>) -> Self {
        Self {
            pods: HashMap::default(),
            foreign: HashMap::default(),
            departed: Departed::default(),
            apps: HashMap::default(),
            queues: Queues::new(policy.clone()),
            nodes: Nodes::new(policy.clone()),
            pod_index: PodIndex::default(),
            app_index: AppIndex::default(),
            node_reservations: Vec::new(),
            quotas: HashMap::default(),
            quota_epoch: 0,
            governed_since: Some(Time::MIN),
            enforced_since: HashMap::default(),
            has_changed: true,
            policy,
        }
    }

    pub fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }

    pub fn queues(&self) -> &Queues {
        &self.queues
    }

    pub fn nodes(&self) -> &Nodes {
        &self.nodes
    }

    pub fn pod_index(&self) -> &PodIndex {
        &self.pod_index
    }

    pub fn app_index(&self) -> &AppIndex {
        &self.app_index
    }

    pub fn departed(&self) -> &Departed {
        &self.departed
    }

    pub fn node_reservations(&self) -> &[(Name, Resources)] {
        &self.node_reservations
    }

    pub fn governed_since(&self) -> Option<Time> {
        self.governed_since
    }

    /// Since when the webhooks have applied to this namespace.
    pub fn governed_since_in(&self, namespace: &str) -> Option<Time> {
        self.governed_since
            .map(|since| self.enforced_since.get(namespace).map_or(since, |own| since.max(*own)))
    }

    pub fn has_changed(&self) -> bool {
        self.has_changed
    }

    /// A number that rises whenever the policy, a node or a quota changes what an application could
    /// ever be granted. What was worked out for an earlier epoch has to be worked out again.
    pub fn epoch(&self) -> u64 {
        self.nodes.epoch() + self.queues.epoch() + self.quota_epoch
    }

    pub fn has_quotas(&self) -> bool {
        !self.quotas.is_empty()
    }

    pub fn quotas_of(&self, namespace: &str) -> &[Quota] {
        self.quotas.get(namespace).map_or(&[], Vec::as_slice)
    }

    pub fn entry(&self, uid: &Uid) -> Option<&PodEntry> {
        self.pods.get(uid).map(Box::as_ref)
    }

    pub fn pod(&self, uid: &Uid) -> Option<&Pod> {
        self.entry(uid).map(|entry| &*entry.pod)
    }

    pub fn pod_and_app(&self, uid: &Uid) -> Option<(&PodEntry, &App)> {
        let entry = self.entry(uid)?;
        Some((entry, self.app(&entry.pod.job.key)?))
    }

    /// The Spark pods that pass a test, sorted by UID.
    pub fn pods_where(&self, test: impl Fn(&PodEntry) -> bool) -> Vec<Uid> {
        let passing = self.pods.values().filter(|entry| test(entry));
        let mut uids: Vec<_> = passing.map(|entry| entry.pod.uid.clone()).collect();
        uids.sort();
        uids
    }

    pub fn is_foreign(&self, uid: &Uid) -> bool {
        self.foreign.contains_key(uid)
    }

    pub fn app(&self, key: &AppKey) -> Option<&App> {
        self.apps.get(key).map(Box::as_ref)
    }

    /// All applications, in an order that differs from run to run.
    pub fn apps(&self) -> impl Iterator<Item = &App> {
        self.apps.values().map(Box::as_ref)
    }

    /// The applications that pass a test, sorted by key.
    pub fn apps_where(&self, test: impl Fn(&App) -> bool) -> Vec<&App> {
        let mut apps: Vec<_> = self.apps().filter(|app| test(app)).collect();
        apps.sort_by(|a, b| a.job.key.cmp(&b.job.key));
        apps
    }

    /// The applications that have this id, in any namespace.
    pub fn apps_with_id<'a>(&'a self, id: &str) -> impl Iterator<Item = &'a App> + use<'a> {
        self.app_index.by_id.get(id).into_iter().flatten().filter_map(|key| self.app(key))
    }

    /// The application's driver, then its executors from the oldest on.
    pub fn entries<'a>(&'a self, app: &'a App) -> impl Iterator<Item = &'a PodEntry> {
        app.pods.uids().filter_map(|uid| self.entry(uid))
    }

    pub fn driver_of(&self, app: &App) -> Option<&Pod> {
        self.pod(app.pods.driver.as_ref()?)
    }

    /// The settings of the application's leaf queue.
    pub fn settings(&self, app: &App) -> &Settings {
        &self.queues[app.leaf].spec.settings
    }

    pub fn account(&self, queue: QueueId, partition: usize) -> &Account {
        &self.queues[queue].accounts[partition]
    }

    /// The account of the application's leaf queue in its partition.
    pub fn account_of(&self, app: &App) -> &Account {
        self.account(app.leaf, app.partition)
    }

    /// The most that an autoscaler may grow a partition to, if the policy says.
    pub fn scales_to(&self, partition: usize) -> Option<&Resources> {
        self.policy.partitions[partition].scales_to.as_ref()
    }

    /// Whether the job began before Sparkyard governed it, so that only an order may end it.
    pub fn predates_install(&self, app: &App) -> bool {
        // Kubernetes' timestamps have whole seconds. Within the second of the install, a pod that
        // missed the webhook counts as older.
        let is_older = |since| app.arrival <= Arrival { created: since, micros: 0 };
        self.governed_since_in(&app.job.namespace).is_none_or(is_older)
            || self.driver_of(app).is_some_and(|pod| pod.missed_webhook)
    }

    pub fn is_preemptible(&self, app: &App) -> bool {
        self.settings(app).preemptible && !self.predates_install(app)
    }

    /// Whether a client-mode application has no pod left, and this executor begins another run with its id.
    pub fn is_earlier_run(&self, key: &AppKey, executor: &str) -> bool {
        let is_other = |app: &App| !is_same_run(app.history.run.as_deref(), run_of(executor));
        matches!(key, AppKey::Client(_))
            && self.app(key).is_some_and(|app| app.pods.is_empty() && is_other(app))
    }

    /// What all pods of the application have cost up to `now`.
    fn spent(&self, app: &App, now: Time) -> Spent {
        let mut spent = app.history.spent.clone();
        self.entries(app).filter_map(|entry| entry.spent(now)).for_each(|own| spent += &own);
        Spent::of(&spent).plus(app.history.spent_earlier)
    }

    pub fn summary(&self, app: &App, now: Time) -> Summary {
        let predicted = app.sizing.as_ref().map(|sizing| &sizing.executor.requests);
        Summary {
            uid: app.uid(),
            job: app.job.clone(),
            queue: self.queues[app.leaf].path.clone(),
            partition: self.policy.partitions[app.partition].name.as_str().into(),
            priority: self.settings(app).priority(app.job.priority),
            submitted: app.arrival.created,
            at: now,
            spent: self.spent(app, now),
            executor_size: app.history.executor_size.as_ref().or(predicted).cloned().unwrap_or_default(),
            history: app.history.clone(),
        }
    }
}
