//! What is live: the queues, the nodes and the applications that have not ended.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::app_view::AppView;
use super::nodes::NodeView;
use super::queues::QueueView;
use crate::allocator::{Name, Time};
use crate::resources::Resources;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub at: Time,
    pub queues: Vec<QueueReport>,
    pub nodes: Vec<NodeView>,
    /// Newest first.
    pub apps: Vec<Arc<AppView>>,
    pub omitted: usize,
}

/// Sums over the live applications of a queue and all below it, or of one user in a leaf.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Tally {
    /// Those with a granted pod.
    pub running_apps: u32,
    /// Those with none.
    pub waiting_apps: u32,
    pub granted_pods: i64,
    /// The requests of granted drivers.
    pub drivers: Resources,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct UserReport {
    pub name: Name,
    pub used: Resources,
    pub waiting: Resources,
    #[serde(flatten)]
    pub tally: Tally,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct QueueReport {
    #[serde(flatten)]
    pub view: QueueView,
    #[serde(flatten)]
    pub tally: Tally,
    /// What it uses and holds above its guarantee.
    pub borrowed: Resources,
    /// By name; only in a leaf.
    pub users: Vec<UserReport>,
}

impl Tally {
    fn count(&mut self, app: &AppView) {
        self.granted_pods += app.granted_pods;
        if app.state.has_ended() {
            return;
        }
        if app.granted_pods > 0 {
            self.running_apps += 1;
            self.drivers += &app.driver_size;
        } else {
            self.waiting_apps += 1;
        }
    }
}

impl Status {
    pub fn new(at: Time, queues: Vec<QueueView>, nodes: Vec<NodeView>, apps: Vec<Arc<AppView>>) -> Self {
        let mut tallies: HashMap<(&str, &str, bool), Tally> = HashMap::new();
        let mut users: HashMap<(&str, &str), BTreeMap<&Name, UserReport>> = HashMap::new();
        for app in &apps {
            let parents = app.queue.match_indices('.').map(|(end, _)| (&app.queue[..end], false));
            for (path, is_leaf) in parents.chain([(&*app.queue, true)]) {
                tallies.entry((path, &app.partition, is_leaf)).or_default().count(app);
            }
            let user = users.entry((&app.queue, &app.partition)).or_default().entry(&app.user).or_default();
            user.name = app.user.clone();
            user.used += &app.used;
            user.waiting += &app.waiting;
            user.tally.count(app);
        }
        let report = |view: QueueView| QueueReport {
            tally: tallies.get(&(&*view.path, &*view.partition, view.leaf)).cloned().unwrap_or_default(),
            borrowed: (&(&view.used + &view.held) - &view.guarantee)
                .only(|name| view.maximum.get(name) > 0)
                .at_least_zero(),
            users: (users.get(&(&*view.path, &*view.partition)).filter(|_| view.leaf))
                .map(|users| users.values().cloned().collect())
                .unwrap_or_default(),
            view,
        };
        let queues = queues.into_iter().map(report).collect();
        Self { at, queues, nodes, apps, omitted: 0 }
    }

    /// A smaller copy, or `None` if nothing is left to cut. Timelines go first, then the newest
    /// applications, which are the last in line.
    pub fn shortened(&self) -> Option<Self> {
        let mut short = self.clone();
        if self.apps.iter().any(|app| !app.moments.is_empty()) {
            short.apps.iter_mut().for_each(|app| Arc::make_mut(app).moments.clear());
        } else if !self.apps.is_empty() {
            short.omitted += short.apps.drain(..self.apps.len().div_ceil(4)).count();
        } else if self.queues.iter().any(|queue| !queue.users.is_empty()) {
            short.queues.iter_mut().for_each(|queue| queue.users.clear());
        } else {
            return None;
        }
        Some(short)
    }
}
