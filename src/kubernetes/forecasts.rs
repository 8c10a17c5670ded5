//! The leader's task that keeps the forecasts current. It plays a copy of the cluster on a thread of its
//! own, and nothing but the readers ever sees the result.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::error;

use super::replica::Replica;
use super::shared::SharedController;
use crate::controller::Controller;
use crate::report::{self, AppView, diff::Snapshot};
use crate::simulate::{Forecaster, Forecasts, LiveApp};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// The pause is also this many times as long as a forecast took, which bounds their share of a core.
const PAUSE_PER_FORECAST: u32 = 20;
/// With no change to a Spark pod a forecast is still made anew, as jobs outlast their expected ends. It
/// is kept this many times as long as it took, within the bounds.
const KEPT_PER_FORECAST: u32 = 1000;
const KEPT_AT_LEAST: Duration = Duration::from_secs(10);
const KEPT_AT_MOST: Duration = Duration::from_mins(2);

pub async fn run(replica: Arc<Replica>) -> anyhow::Result<()> {
    // The count of the ledger's changes that the latest forecast stands for, and until when it is kept.
    let mut latest: Option<(u64, Instant)> = None;
    loop {
        let (start, mut changes) = (Instant::now(), replica.controller.read(Controller::changes));
        if !replica.is_deciding() {
            replica.reports.set_forecasts(Forecasts::new());
        } else if latest.is_none_or(|(seen, until)| seen != changes || start >= until) {
            let (shared, mut views) = (replica.controller.clone(), Vec::new());
            if let Some(copy) = replica.copy().await {
                (views, changes) = (copy.status.apps.clone(), copy.changes);
            }
            let made = tokio::task::spawn_blocking(move || forecast(&shared, views)).await;
            if replica.reports.set_forecasts(
                made.inspect_err(|error| error!(%error, "the forecast failed")).unwrap_or_default(),
            ) {
                replica.update(Controller::note_change);
                changes += 1;
            }
            let kept = (start.elapsed() * KEPT_PER_FORECAST).clamp(KEPT_AT_LEAST, KEPT_AT_MOST);
            latest = Some((changes, Instant::now() + kept));
        }
        tokio::time::sleep(SHORTEST_PAUSE.max(start.elapsed() * PAUSE_PER_FORECAST)).await;
    }
}

/// The `views` are the readers' own, as a second copy of each would take much memory.
fn forecast(shared: &SharedController, mut views: Vec<Arc<AppView>>) -> Forecasts {
    let (now, history) = (shared.read(Controller::now).wall, shared.read(Controller::history));
    let policy = shared.read(|controller| controller.ledger().policy().clone());
    views.retain(|view| view.observed.is_none());
    let apps = shared.read_each(views, |controller, view| {
        LiveApp::of(controller.ledger(), report::key_of(controller.ledger(), &view)?, view)
    });
    if apps.is_empty() {
        return Forecasts::new();
    }
    // While the history is shared, each change to it has to copy it.
    let kept: Vec<_> = history.apps().cloned().collect();
    drop(history);
    let copy = || {
        let snapshot = RefCell::new(shared.read(|controller| Snapshot::without_apps(controller.ledger())));
        shared.read_each(apps.iter().collect(), |controller, app| {
            snapshot.borrow_mut().add_app(controller.ledger(), &app.key);
            None::<()>
        });
        snapshot.into_inner()
    };
    let ended: Vec<_> = kept.iter().map(|app| &**app).collect();
    Forecaster::new(policy, &apps, &ended, now).run(|_| true, copy)
}
