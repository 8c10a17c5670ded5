//! Copies the ledger for readers, in slices so short that no admission or grant waits for them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use super::shared::{SLICE, SharedController};
use crate::controller::Controller;
use crate::report::{self, Report, Status};
use crate::simulate::Forecasts;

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
    forecasts: Arc<parking_lot::Mutex<Arc<Forecasts>>>,
}

impl Reports {
    pub fn new(controller: Arc<SharedController>) -> Self {
        Self { controller, latest: Arc::default(), forecasts: Arc::default() }
    }

    /// Returns whether they differ from the last ones. The next copy has them.
    pub fn set_forecasts(&self, forecasts: Forecasts) -> bool {
        let forecasts = Arc::new(forecasts);
        let earlier = std::mem::replace(&mut *self.forecasts.lock(), forecasts.clone());
        earlier != forecasts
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
        let forecasts = self.forecasts.clone();
        // The task keeps the lock, so a reader that hangs up cannot start a second copy.
        tokio::task::spawn_blocking(move || latest.insert(copy(&controller, &forecasts)).clone()).await.ok()
    }
}

fn copy(shared: &SharedController, forecasts: &parking_lot::Mutex<Arc<Forecasts>>) -> LedgerCopy {
    let (start, changes, at) =
        (Instant::now(), shared.read(Controller::changes), shared.read(Controller::now).wall);
    // Read after `changes`, which rises once there are new ones.
    let forecasts = forecasts.lock().clone();
    let queues = shared.read(|controller| report::queue_views(controller.ledger()));
    let mut names: Vec<_> =
        shared.read(|controller| controller.ledger().nodes().map(|node| node.name.clone()).collect());
    names.sort();
    let nodes = shared.read_each(names, |controller, name| report::node_view(controller.ledger(), &name));
    let positions = shared.read(|controller| report::positions(controller.ledger()));
    let keys = shared.read(|controller| report::app_keys(controller.ledger()));
    let mut apps = shared.read_each(keys, |controller, key| {
        let mut app = report::app_view(controller.ledger(), &key, at)?;
        app.wait.iter_mut().for_each(|wait| wait.place = positions.get(&key).copied());
        let forecast = forecasts.get(&app.uid);
        Some(Arc::new(app.with_forecast(forecast, at).with_links(&controller.ledger().policy().links)))
    });
    let mut observed: Vec<_> = shared.read(|controller| controller.observed().keys().cloned().collect());
    observed.sort();
    apps.extend(shared.read_each(observed, |controller, key| {
        let app = controller.observed().view(&key, at)?;
        Some(Arc::new(app.with_links(&controller.ledger().policy().links)))
    }));
    apps.sort_by_key(|app| std::cmp::Reverse(app.submitted));
    let status = Arc::new(Status::new(at, queues, nodes, apps));
    let report = Arc::new(Report::new(&status, &shared.read(Controller::history)));
    LedgerCopy { status, report, changes, at: Instant::now(), took: start.elapsed() }
}
