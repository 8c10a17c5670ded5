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
    pub queues: Arc<[QueueReport]>,
    pub nodes: Arc<[NodeView]>,
    /// Newest first.
    pub apps: Vec<Arc<AppView>>,
    pub omitted: usize,
}

/// Sums over the live applications of a queue and all below it, or of one user in it.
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
    /// What the observed applications use that would be here. They count in no other figure.
    #[serde(skip_serializing_if = "Resources::is_zero")]
    pub observed: Resources,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct UserReport {
    pub name: Name,
    pub used: Resources,
    #[serde(skip_serializing_if = "Resources::is_zero")]
    pub held: Resources,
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
    /// By name. A status has them only for a leaf.
    pub users: Vec<UserReport>,
}

impl Tally {
    fn count(&mut self, app: &AppView) {
        if app.observed.is_some() {
            return self.observed += &app.used;
        }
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

/// What each user has of these applications, by name.
pub(super) fn users_of<'a>(apps: impl IntoIterator<Item = &'a Arc<AppView>>) -> Vec<UserReport> {
    let mut users = BTreeMap::<&Name, UserReport>::new();
    for app in apps.into_iter().filter(|app| app.observed.is_none()) {
        let user = users.entry(&app.user).or_default();
        user.name = app.user.clone();
        user.used += &app.used;
        user.held += &app.held;
        user.waiting += &app.waiting;
        user.tally.count(app);
    }
    users.into_values().collect()
}

impl Status {
    pub fn new(at: Time, queues: Vec<QueueView>, nodes: Vec<NodeView>, apps: Vec<Arc<AppView>>) -> Self {
        let mut tallies: HashMap<(&str, &str, bool), Tally> = HashMap::new();
        let mut by_leaf: HashMap<(&str, &str), Vec<&Arc<AppView>>> = HashMap::new();
        for app in &apps {
            let parents = app.queue.match_indices('.').map(|(end, _)| (&app.queue[..end], false));
            // A leaf that has become a parent drains below that parent, which has the same path.
            for (path, is_leaf) in parents.chain([(&*app.queue, false), (&*app.queue, true)]) {
                tallies.entry((path, &app.partition, is_leaf)).or_default().count(app);
            }
            by_leaf.entry((&app.queue, &app.partition)).or_default().push(app);
        }
        let report = |view: QueueView| QueueReport {
            tally: tallies.get(&(&*view.path, &*view.partition, view.leaf)).cloned().unwrap_or_default(),
            borrowed: (&(&view.used + &view.held) - &view.guarantee)
                .only(|name| view.maximum.get(name) > 0)
                .at_least_zero(),
            users: (by_leaf.get(&(&*view.path, &*view.partition)).filter(|_| view.leaf))
                .map(|apps| users_of(apps.iter().copied()))
                .unwrap_or_default(),
            view,
        };
        let queues = queues.into_iter().map(report).collect();
        Self { at, queues, nodes: nodes.into(), apps, omitted: 0 }
    }

    /// A smaller copy, or `None` if nothing is left to cut. Timelines go first, then the newest
    /// applications, which are the last in line.
    pub fn shortened(&self) -> Option<Self> {
        let mut short = self.clone();
        if self.apps.iter().any(|app| !app.moments.is_empty()) {
            short.apps.iter_mut().for_each(AppView::drop_timeline);
        } else if !self.apps.is_empty() {
            short.omitted += short.apps.drain(..self.apps.len().div_ceil(4)).count();
        } else if self.queues.iter().any(|queue| !queue.users.is_empty()) {
            Arc::make_mut(&mut short.queues).iter_mut().for_each(|queue| queue.users.clear());
        } else {
            return None;
        }
        Some(short)
    }
}
