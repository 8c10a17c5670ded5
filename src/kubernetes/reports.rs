//! Copies the ledger for readers, in slices so short that no admission or grant waits for them.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use super::{Replica, now};
use crate::allocator::Allocator;
use crate::report::{self, History, Report, Status};

/// The longest that a reader holds the ledger at a time.
const SLICE: Duration = Duration::from_micros(500);
/// A report is kept for this many times as long as it took to make, which bounds the readers' share of a core.
const REST: u32 = 10;
/// With no news, a report is made anew this often: run times and costs grow by themselves.
const FRESH_FOR: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Reports {
    /// Complete only on the leader, once it has read the stored one.
    pub history: Mutex<History>,
    latest: Arc<tokio::sync::Mutex<Option<Made>>>,
}

#[derive(Clone)]
pub(super) struct Made {
    pub status: Arc<Status>,
    report: Arc<Report>,
    /// The count of the ledger's changes at its start.
    pub revision: u64,
    at: Instant,
    pub took: Duration,
}

impl Replica {
    /// The read model. All readers share one copy, which is at most a second old in a small cluster.
    pub async fn report_now(self: &Arc<Self>) -> Arc<Report> {
        self.made().await.map(|made| made.report).unwrap_or_default()
    }

    pub(super) async fn made(self: &Arc<Self>) -> Option<Made> {
        let (mut latest, replica) = (self.reports.latest.clone().lock_owned().await, self.clone());
        let is_good = |made: &&Made| {
            let (age, is_unchanged) =
                (made.at.elapsed(), made.revision == self.revision.load(Ordering::Relaxed));
            age < made.took.saturating_sub(SLICE * 10) * REST || is_unchanged && age < FRESH_FOR
        };
        if let Some(made) = latest.as_ref().filter(is_good) {
            return Some(made.clone());
        }
        // Else two copies would be held at once.
        *latest = None;
        // The task keeps the lock, so a reader that hangs up cannot start a second copy.
        tokio::task::spawn_blocking(move || latest.insert(replica.make()).clone()).await.ok()
    }

    fn make(&self) -> Made {
        let (start, revision, at) = (Instant::now(), self.revision.load(Ordering::Relaxed), now());
        let queues = report::queue_views(&self.ledger());
        let mut names: Vec<_> = self.ledger().nodes().map(|node| node.name.clone()).collect();
        names.sort();
        let nodes = self.read_each(names, |ledger, name| report::node_view(ledger, &name));
        let places = report::positions(&self.ledger());
        let keys = report::app_keys(&self.ledger());
        let apps = self.read_each(keys, |ledger, key| {
            let mut app = report::app_view(ledger, &key, at)?;
            app.wait.iter_mut().for_each(|wait| wait.place = places.get(&key).copied());
            Some(Arc::new(app))
        });
        let status = Arc::new(Status::new(at, queues, nodes, apps));
        let report = Arc::new(Report::new(&status, &self.history()));
        Made { status, report, revision, at: Instant::now(), took: start.elapsed() }
    }

    /// The history, with whatever has ended since it was last asked for.
    pub(super) fn history(&self) -> MutexGuard<'_, History> {
        let recent: Vec<_> = self.ledger().recently_ended().rev().cloned().collect();
        let mut history = self.reports.history.lock();
        history.add_ended(&recent);
        history
    }

    /// Reads item by item, and lets others at the ledger in between. It blocks its thread.
    pub(super) fn read_each<K, T: IntoIterator>(
        &self,
        keys: Vec<K>,
        read: impl Fn(&Allocator, K) -> T,
    ) -> Vec<T::Item> {
        let (mut ledger, mut since, mut items) = (self.ledger(), Instant::now(), Vec::new());
        for key in keys {
            items.extend(read(&ledger, key));
            if since.elapsed() > SLICE {
                MutexGuard::bump(&mut ledger);
                since = Instant::now();
            }
        }
        items
    }
}
