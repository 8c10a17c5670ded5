//! The allocator: one ledger of pods, nodes and queues, and every decision about room. Pure.
//!
//! It is told what the cluster looks like (`ledger`) and what time it is, and answers with
//! [`Action`]s. A `pass` grants what fits within the `limits`, `holds` keep room for executors,
//! `preempt` wins guarantees back, and `lifecycle` runs the timers. `admission`, `verdicts`, `orders`,
//! `explain` and the views answer questions, and `succession` starts over from the pods.

mod admission;
mod app;
mod app_view;
mod ask;
mod constraints;
mod explain;
mod history;
mod holds;
mod ledger;
mod lifecycle;
mod limits;
mod model;
mod nodes;
mod orders;
mod pass;
mod preempt;
mod queues;
mod succession;
#[cfg(test)]
pub mod tests;
mod verdicts;
mod victims;
mod view;
mod wait;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

pub use app_view::{AppState, AppView, PodView};
pub use constraints::{Constraints, Requirement, Taint};
pub use explain::{Notice, Place, WaitView};
pub use history::{Moment, Spent};
pub use lifecycle::Ending;
pub use model::*;
pub use orders::{Amendment, Order};
pub use view::{NodeState, NodeView, QueueView};
pub use wait::{Rivals, Wait};

use crate::policy::{Policy, Settings};
use crate::resources::Resources;
use app::{App, Entry, Rank};

/// How often timers are looked at and a preemption round runs.
pub const ROUND: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Allocator {
    policy: Arc<Policy>,
    pods: HashMap<Uid, Entry>,
    foreign: HashMap<Uid, (Name, Resources)>,
    apps: BTreeMap<AppKey, App>,
    queues: queues::Queues,
    nodes: nodes::Nodes,

    // Indexes, kept by the ledger.
    /// Granted pods that have no node yet.
    unbound: BTreeSet<Uid>,
    /// Applications that ask and have yet to pass `maxRunningApps`.
    accepted: BTreeSet<Rank>,
    /// Applications that have passed it and hold nothing.
    unstarted: BTreeSet<AppKey>,
    holding: BTreeSet<(Arrival, AppKey)>,

    /// Room on nodes that the last pass kept for waiting pods.
    marks: Vec<(Name, Resources)>,
    promises: Vec<preempt::Promise>,
    moves: Vec<orders::Move>,
    /// By queue path and partition name, which outlast a change of policy.
    starved: BTreeMap<(Name, String), preempt::Starvation>,
    departed: HashMap<Uid, Time>,
    /// Deleted nodes that still have pods, and when a round first saw that.
    deleted_nodes: HashMap<Name, Option<Time>>,
    recent: VecDeque<Arc<AppView>>,

    actions: Vec<Action>,
    /// False where the ledger only mirrors what the leader writes on pods.
    is_deciding: bool,
    changed: bool,
    last_round: Option<Time>,
}

impl Allocator {
    pub fn new(policy: Arc<Policy>) -> Self {
        Self {
            queues: queues::Queues::new(policy.clone()),
            nodes: nodes::Nodes::new(policy.clone()),
            policy,
            pods: HashMap::new(),
            foreign: HashMap::new(),
            apps: BTreeMap::new(),
            unbound: BTreeSet::new(),
            accepted: BTreeSet::new(),
            unstarted: BTreeSet::new(),
            holding: BTreeSet::new(),
            marks: Vec::new(),
            promises: Vec::new(),
            moves: Vec::new(),
            starved: BTreeMap::new(),
            departed: HashMap::new(),
            deleted_nodes: HashMap::new(),
            recent: VecDeque::new(),
            actions: Vec::new(),
            is_deciding: true,
            changed: true,
            last_round: None,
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

    fn settings(&self, app: &App) -> &Settings {
        &self.queues[app.leaf].spec.settings
    }

    fn pod_and_app(&self, uid: &Uid) -> Option<(&Entry, &App)> {
        let entry = self.pods.get(uid)?;
        Some((entry, self.apps.get(&entry.pod.job.key)?))
    }
}
