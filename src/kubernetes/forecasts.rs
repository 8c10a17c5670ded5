//! The leader's task that keeps the forecasts current. It plays a copy of the cluster on a thread of its
//! own, and nothing but the readers ever sees the result.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::error;

use super::replica::Replica;
use super::shared::SharedController;
use crate::controller::Controller;
use crate::report::{self, diff::Snapshot};
use crate::simulate::{Forecaster, Forecasts, LiveApp};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// The pause is also this many times as long as a forecast took, which bounds their share of a core.
const PAUSE_PER_FORECAST: u32 = 20;
/// With no change in the ledger a forecast is made anew this often, as jobs outlast their expected ends.
const FRESH_FOR: Duration = Duration::from_secs(10);

pub async fn run(replica: Arc<Replica>) -> anyhow::Result<()> {
    // The count of the ledger's changes that the latest forecast stands for, and when it was made.
    let mut latest: Option<(u64, Instant)> = None;
    loop {
        let (start, mut changes) = (Instant::now(), replica.controller.read(Controller::changes));
        if !replica.is_deciding() {
            replica.reports.set_forecasts(Forecasts::new());
        } else if latest.is_none_or(|(seen, at)| seen != changes || at.elapsed() >= FRESH_FOR) {
            let shared = replica.controller.clone();
            let made = tokio::task::spawn_blocking(move || forecast(&shared)).await;
            if replica.reports.set_forecasts(
                made.inspect_err(|error| error!(%error, "the forecast failed")).unwrap_or_default(),
            ) {
                replica.update(Controller::note_change);
                changes += 1;
            }
            latest = Some((changes, Instant::now()));
        }
        tokio::time::sleep(SHORTEST_PAUSE.max(start.elapsed() * PAUSE_PER_FORECAST)).await;
    }
}

fn forecast(shared: &SharedController) -> Forecasts {
    let (now, history) = (shared.read(Controller::now).wall, shared.read(Controller::history));
    let (policy, keys) = shared
        .read(|controller| (controller.ledger().policy().clone(), report::app_keys(controller.ledger())));
    let apps = shared.read_each(keys, |controller, key| LiveApp::read(controller.ledger(), &key, now));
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
