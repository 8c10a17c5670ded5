//! The report that every reader gets: the status and the history together.

use std::collections::HashMap;
use std::sync::Arc;

use super::app_view::AppView;
use super::history::{History, Usage};
use super::nodes::NodeView;
use super::status::{QueueReport, Status};
use crate::allocator::{Name, Time};

#[derive(Debug, Default)]
pub struct Report {
    /// When the ledger was read.
    pub at: Time,
    /// Parents come before their children, partition by partition.
    pub queues: Vec<QueueReport>,
    /// By name.
    pub nodes: Vec<NodeView>,
    /// The live ones, then those that have ended, each newest first. The runs of an operator's
    /// resource are one entry: the latest, with its `earlier_attempts`.
    pub apps: Vec<Arc<AppView>>,
    /// By month, queue and user. What is live counts in the present month.
    pub usage: Vec<Usage>,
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
            usage: history.usage_with(live.into_iter().map(|app| &**app), status.at),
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
}
