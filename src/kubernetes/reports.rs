//! Copies the ledger for readers, in slices so short that no admission or grant waits for them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use super::shared::{SLICE, SharedController};
use crate::controller::Controller;
use crate::report::{self, Report, Status};

/// A copy is kept for this many times as long as it took to make, which bounds the readers' share of a core.
const KEPT_PER_COPY: u32 = 10;
/// With no change, a copy is made anew this often: run times and costs grow by themselves.
const FRESH_FOR: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct LedgerCopy {
    pub status: Arc<Status>,
    pub report: Arc<Report>,
    /// The count of the ledger's changes at its start.
    pub changes: u64,
    at: Instant,
    pub took: Duration,
}

pub struct Reports {
    controller: Arc<SharedController>,
    latest: Arc<Mutex<Option<LedgerCopy>>>,
}

impl Reports {
    pub fn new(controller: Arc<SharedController>) -> Self {
        Self { controller, latest: Arc::default() }
    }

    /// `None` if making the copy has panicked.
    pub async fn latest(&self) -> Option<LedgerCopy> {
        let (mut latest, controller) = (self.latest.clone().lock_owned().await, self.controller.clone());
        let is_good = |copy: &&LedgerCopy| {
            let age = copy.at.elapsed();
            age < copy.took.saturating_sub(SLICE * 10) * KEPT_PER_COPY
                || age < FRESH_FOR && copy.changes == controller.read(Controller::changes)
        };
        if let Some(copy) = latest.as_ref().filter(is_good) {
            return Some(copy.clone());
        }
        // Else two copies would be held at once.
        *latest = None;
        // The task keeps the lock, so a reader that hangs up cannot start a second copy.
        tokio::task::spawn_blocking(move || latest.insert(copy(&controller)).clone()).await.ok()
    }
}

fn copy(shared: &SharedController) -> LedgerCopy {
    let (start, changes, at) =
        (Instant::now(), shared.read(Controller::changes), shared.read(Controller::now).wall);
    let queues = shared.read(|controller| report::queue_views(controller.ledger()));
    let mut names: Vec<_> =
        shared.read(|controller| controller.ledger().nodes().map(|node| node.name.clone()).collect());
    names.sort();
    let nodes = shared.read_each(names, |ledger, name| report::node_view(ledger, &name));
    let positions = shared.read(|controller| report::positions(controller.ledger()));
    let keys = shared.read(|controller| report::app_keys(controller.ledger()));
    let apps = shared.read_each(keys, |ledger, key| {
        let mut app = report::app_view(ledger, &key, at)?;
        app.wait.iter_mut().for_each(|wait| wait.place = positions.get(&key).copied());
        Some(Arc::new(app))
    });
    let status = Arc::new(Status::new(at, queues, nodes, apps));
    let report = Arc::new(Report::new(&status, &shared.read(Controller::history)));
    LedgerCopy { status, report, changes, at: Instant::now(), took: start.elapsed() }
}
