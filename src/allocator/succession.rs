//! Starting over from the pods: when a process takes charge, gives it up, or finds its books wrong.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::Allocator;
use super::app::App;
use super::history::History;
use super::model::{Barrier, Observed, Time, Uid};
use crate::resources::Resources;

/// Long enough for a bind that the last leader had let through to show.
pub(super) const PRESUMED_FOR: Duration = Duration::from_secs(3);
/// A pod that kube-scheduler has not given up on comes to filter again or is bound, perhaps behind
/// a long line of other binds. Either ends the presumption.
const PRESUMED_AT_MOST: Duration = Duration::from_mins(2);

impl Allocator {
    /// Forgets every decision that is not written on a pod, and keeps only the applications' history.
    ///
    /// With `is_deciding`, the list must have been read after the last leader stopped. Without it,
    /// the ledger only mirrors what the leader writes.
    pub fn start_over(&mut self, list: Vec<Observed>, is_deciding: bool, now: Time) {
        let mut old = std::mem::replace(self, Self::new(self.policy.clone()));
        // Two ledgers at once would double the memory.
        let reuse = |news| match news {
            Observed::Unchanged(uid) => old.pods.remove(&uid).map(|entry| Observed::Spark(entry.pod)),
            other => Some(other),
        };
        let list = list.into_iter().filter_map(reuse).collect();
        drop((old.pods, old.foreign, old.index, old.queues));
        let earlier: Vec<_> =
            old.apps.into_iter().map(|(key, app)| (key, app.job, app.arrival, app.history)).collect();
        self.is_deciding = false;
        self.replace_nodes(old.nodes.known().cloned().collect());
        self.replace_pods(list, now);
        (self.recent, self.departed, self.is_deciding) = (old.recent, old.departed, is_deciding);
        (self.outages, self.governed_since, self.began) = (old.outages, old.governed_since, now);
        for (key, job, arrival, known) in earlier {
            if !self.apps.contains_key(&key) {
                let (leaf, partition) = (self.queues.join(&job.queue), self.partition_of(&job));
                self.apps.insert(key.clone(), Box::new(App::new(job, arrival, leaf, partition)));
            }
            self.edit_app(&key, |app| {
                let History { granted, started, outcome, .. } = app.history;

                app.arrival = app.arrival.min(arrival);
                app.history = History {
                    granted: known.granted.or(granted),
                    started: known.started.or(started),
                    outcome: known.outcome.or(outcome),
                    ending: known.ending.or(app.history.ending.take()),
                    is_killed: known.is_killed || app.history.is_killed,
                    run: app.history.run.take().or(known.run),
                    has_begun: known.has_begun || app.history.has_begun,
                    ..known
                };
            });
        }
        self.quotas = old.quotas;
        self.set_client_orders(old.client_orders.into_values().flatten().collect());
        let is_open = |entry: &super::app::Entry| {
            is_deciding && entry.pod.barrier == Barrier::Filter && !entry.is_charged()
        };
        for uid in self.pods_where(is_open) {
            self.edit_pod(&uid, |entry| {
                entry.presumed_until =
                    Some(now + if entry.pod.unschedulable { PRESUMED_FOR } else { PRESUMED_AT_MOST })
            });
        }
    }

    /// How many records differ from a list of the cluster's pods, and how many sums from their
    /// records. `recent` are the pods that have changed since the list was asked for.
    pub fn drift(&self, list: &[Observed], recent: &HashSet<Uid>) -> usize {
        let differs = |news: &&Observed| match news {
            Observed::Spark(pod) => self.pod(&pod.uid) != Some(pod),
            Observed::Foreign { uid, node, requests } => {
                self.foreign.get(uid).is_none_or(|known| (&known.0, &known.1) != (node, &**requests))
            }
            Observed::Unchanged(uid) => !self.pods.contains_key(uid),
            Observed::Gone { uid, .. } => self.pods.contains_key(uid) || self.foreign.contains_key(uid),
        };
        let changed = list.iter().filter(|news| !recent.contains(news.uid())).filter(differs).count();
        let missing = self.unlisted(list).iter().filter(|uid| !recent.contains(uid)).count();

        let mut sums: HashMap<_, Resources> = HashMap::new();
        for app in self.apps.values() {
            let charged = self.entries(app).filter(|entry| entry.is_charged());
            let used = charged.fold(app.held(), |sum, entry| &sum + &entry.charge());
            *sums.entry((app.leaf, app.partition)).or_default() += &used;
        }
        let is_wrong = |(leaf, partition): &_| {
            self.account(*leaf, *partition).used
                != sums.get(&(*leaf, *partition)).cloned().unwrap_or_default()
        };
        changed + missing + self.queues.leaf_accounts().into_iter().filter(is_wrong).count()
    }
}
