//! The allocator: one ledger of pods, nodes and queues, and every decision about room. Pure.
//!
//! It is told what the cluster looks like (`ledger`, `footprint`) and what time it is, and answers with
//! [`Action`]s. A `pass` grants (`activate`, `walk`, `fit`) what fits within the `limits`, `holds` keep room for executors,
//! `preempt` wins guarantees back, and `lifecycle` runs the timers, with `endings`, `outages` and `excess`.
//! `admission`, `verdicts`, `orders`,
//! `explain` and the views answer questions, and `succession` starts over from the pods.

mod accounts;
mod activate;
mod admission;
mod app;
mod app_view;
mod ask;
mod client_orders;
mod constraints;
mod departed;
mod endings;
mod excess;
mod explain;
mod fit;
mod footprint;
mod history;
mod holds;
mod kinds;
mod ledger;
mod lifecycle;
mod limits;
mod lines;
mod model;
mod nodes;
mod orders;
mod outages;
mod pass;
mod preempt;
mod queues;
mod quota;
mod quota_room;
mod scale;
mod succession;
#[cfg(test)]
pub mod tests;
mod uid;
mod verdicts;
mod victims;
mod view;
mod wait;
mod walk;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

pub use app_view::{AppState, AppView};
pub use client_orders::{ClientOrder, merge_orders};
pub use constraints::{Constraints, Requirement, SOFT_TAINT, Taint};
pub use endings::Ending;
pub use explain::{Notice, Place, WaitView};
pub use history::{Moment, Spent};
pub use model::*;
pub use orders::{Amendment, Order};
pub use queues::Origin;
pub use quota::{Deferral, Quota, QuotaCharge, QuotaLimit};
pub use quota_room::QuotaVerdict;
pub use verdicts::NodeVeto;
pub use view::{NodeState, NodeView, QueueView, shared};
pub use wait::{Rivals, Wait};

use crate::policy::{Policy, Settings};
use crate::resources::Resources;
use app::{App, Entry};

/// How often timers are looked at and a preemption round runs.
pub const ROUND: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Allocator {
    policy: Arc<Policy>,
    pods: HashMap<Uid, Box<Entry>>,
    foreign: HashMap<Uid, (Name, Resources)>,
    apps: HashMap<AppKey, Box<App>>,
    queues: queues::Queues,
    nodes: nodes::Nodes,

    /// Granted pods that have no node yet.
    unbound: BTreeSet<Uid>,
    index: footprint::Index,

    /// Room on nodes that the last pass kept for waiting pods.
    marks: Vec<(Name, Resources)>,
    promises: Vec<preempt::Promise>,
    moves: Vec<orders::Move>,
    /// By queue path and partition name, which outlast a change of policy.
    starved: BTreeMap<(Name, String), preempt::Starvation>,
    departed: departed::Departed,
    /// The latest time until which a pod is spared from eviction.
    spared_until: Option<Time>,
    outages: outages::Outages,
    unasked: excess::Unasked,
    /// By namespace.
    quotas: HashMap<Name, quota_room::NamespaceQuotas>,
    /// As they are stored, by application id.
    client_orders: HashMap<Name, Vec<ClientOrder>>,
    /// Since when the webhooks have been installed; `None` while they are not.
    governed_since: Option<Time>,
    /// When these books were begun. What happened to a pod before then is not known.
    began: Time,
    recent: VecDeque<Arc<AppView>>,

    actions: Vec<Action>,
    /// False where the ledger only mirrors what the leader writes on pods.
    is_deciding: bool,
    changed: bool,
    /// Whether the last pass was a round, and changed nothing.
    is_at_rest: bool,
    /// The passes that have seen a move under way.
    moving_passes: u64,
    /// The [`Self::epoch`] of the last pass.
    last_epoch: Option<u64>,
    last_round: Option<Time>,
    /// A field, so that a test can compare the two ways along a line.
    long_line: usize,
}

impl Allocator {
    pub fn new(policy: Arc<Policy>) -> Self {
        Self {
            queues: queues::Queues::new(policy.clone()),
            nodes: nodes::Nodes::new(policy.clone()),
            policy,
            pods: HashMap::default(),
            foreign: HashMap::default(),
            apps: HashMap::default(),
            unbound: BTreeSet::new(),
            index: footprint::Index::default(),
            marks: Vec::new(),
            promises: Vec::new(),
            moves: Vec::new(),
            starved: BTreeMap::new(),
            departed: departed::Departed::default(),
            spared_until: None,
            outages: outages::Outages::default(),
            unasked: excess::Unasked::default(),
            quotas: HashMap::default(),
            client_orders: HashMap::default(),
            governed_since: Some(Time(i64::MIN)),
            began: Time::default(),
            recent: VecDeque::new(),
            actions: Vec::new(),
            is_deciding: true,
            changed: true,
            is_at_rest: false,
            moving_passes: 0,
            last_epoch: None,
            last_round: None,
            long_line: walk::LONG_LINE,
        }
    }

    pub fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }

    pub fn is_deciding(&self) -> bool {
        self.is_deciding
    }

    /// Decides what the news and the time call for. Call it after news, and every [`ROUND`].
    pub fn tick(&mut self, now: Time) -> Vec<Action> {
        // A clock that was set back must not stop the timers.
        let is_round = self.last_round.is_none_or(|last| now >= last + ROUND || now < last);
        if is_round {
            self.last_round = Some(now);
            self.sweep(now);
        }
        if !self.is_deciding {
            self.measure();
            self.actions.clear();
        } else if is_round || self.changed {
            self.pass(now, is_round);
        }
        std::mem::take(&mut self.actions)
    }

    /// Rises whenever something outside an application changes what it could ever be granted.
    fn epoch(&self) -> u64 {
        self.nodes.epoch + self.queues.epoch + self.moving_passes
    }

    /// The applications that pass a test, in an order that does not depend on hashing.
    fn apps_where(&self, test: impl Fn(&App) -> bool) -> Vec<&App> {
        let mut apps: Vec<_> = self.apps.values().map(Box::as_ref).filter(|app| test(app)).collect();
        apps.sort_by(|a, b| a.job.key.cmp(&b.job.key));
        apps
    }

    /// The applications that have this id, in any namespace.
    fn apps_named<'a>(&'a self, id: &str) -> impl Iterator<Item = &'a App> + use<'a> {
        self.index.named.get(id).into_iter().flatten().filter_map(|key| Some(&**self.apps.get(key)?))
    }

    fn settings(&self, app: &App) -> &Settings {
        &self.queues[app.leaf].spec.settings
    }

    /// The driver, then executors from the oldest on.
    fn entries<'a>(&'a self, app: &'a App) -> impl Iterator<Item = &'a Entry> {
        app.pods().filter_map(|uid| self.pods.get(uid)).map(Box::as_ref)
    }

    fn pod_and_app(&self, uid: &Uid) -> Option<(&Entry, &App)> {
        let entry = self.pods.get(uid)?;
        Some((entry, self.apps.get(&entry.pod.job.key)?))
    }
}
