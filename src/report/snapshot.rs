//! The report that every reader gets: the status and the history together.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use super::app_view::AppView;
use super::history::History;
use super::nodes::NodeView;
use super::status::{QueueReport, Status, users_of};
use crate::allocator::{Name, Origin, Time};
use crate::policy::names::is_within;

const HOLDING_SHOWN: usize = 20;

#[derive(Debug, Default)]
pub struct Report {
    /// When the ledger was read.
    pub at: Time,
    /// Parents come before their children, partition by partition.
    pub queues: Arc<[QueueReport]>,
    /// By name.
    pub nodes: Arc<[NodeView]>,
    /// The live ones, then those that have ended, each newest first. The runs of an operator's
    /// resource are one entry: the latest, with its `earlier_attempts`.
    pub apps: Vec<Arc<AppView>>,
    /// How many live applications did not fit into the stored status.
    pub omitted: usize,
}

impl Report {
    pub fn new(status: &Status, history: &History) -> Self {
        // The two are not read at one moment, so an application that has just ended can be in both.
        let live: Vec<_> = status.apps.iter().filter(|app| !history.has(app)).collect();
        let (mut apps, mut by_source) = (Vec::<Arc<AppView>>::new(), HashMap::<&Name, usize>::new());
        for app in live.iter().copied().chain(history.apps().rev()) {
            let index = app.source.as_ref().map(|source| *by_source.entry(&source.uid).or_insert(apps.len()));
            match index.and_then(|index| apps.get_mut(index)) {
                Some(latest) => Arc::make_mut(latest).earlier_attempts.insert(0, app.clone()),
                None => apps.push(app.clone()),
            }
        }
        Self {
            at: status.at,
            queues: status.queues.clone(),
            nodes: status.nodes.clone(),
            omitted: status.omitted,
            apps,
        }
    }

    /// The applications with this UID, id, driver pod or operator's resource, of any attempt.
    pub fn find<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Arc<AppView>> {
        let is_called = move |run: &AppView| {
            *run.uid == *name
                || *run.id == *name
                || run.driver_pod.as_deref() == Some(name)
                || run.source.as_ref().is_some_and(|source| *source.name == *name)
        };
        self.apps
            .iter()
            .filter(move |app| is_called(app) || app.earlier_attempts.iter().any(|run| is_called(run)))
    }

    pub fn queue(&self, path: &str, partition: &str) -> Option<&QueueReport> {
        self.queues.iter().find(|queue| *queue.view.path == *path && queue.view.partition == partition)
    }

    /// The applications that have not ended and count against this queue.
    fn live_in<'a>(&'a self, queue: &'a QueueReport) -> impl Iterator<Item = &'a Arc<AppView>> {
        let view = &queue.view;
        self.apps.iter().filter(move |app| {
            !app.state.has_ended()
                && *app.partition == *view.partition
                && if view.leaf { app.queue == view.path } else { is_within(&app.queue, &view.path) }
        })
    }

    /// A copy of the queue in which a parent has its users too.
    pub fn with_users(&self, queue: &QueueReport) -> QueueReport {
        let users = if queue.view.leaf { queue.users.clone() } else { users_of(self.live_in(queue)) };
        QueueReport { users, ..queue.clone() }
    }

    /// The applications for which the queue holds the most room.
    pub fn held_for(&self, queue: &QueueReport) -> Vec<Arc<AppView>> {
        let mut apps: Vec<_> = self.live_in(queue).filter(|app| !app.held.is_zero()).cloned().collect();
        apps.sort_by_key(|app| Reverse(app.held.cpu()));
        apps.truncate(HOLDING_SHOWN);
        apps
    }

    /// The other leaves that take jobs in this application's partition.
    pub fn other_leaves<'a>(&'a self, app: &'a AppView) -> impl Iterator<Item = &'a Name> {
        let open = self.queues.iter().map(|queue| &queue.view).filter(|view| {
            view.leaf && !view.stopped && view.origin != Origin::Draining && *view.partition == *app.partition
        });
        open.map(|view| &view.path).filter(|path| **path != app.queue)
    }
}
