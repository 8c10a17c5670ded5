//! The leader's task that samples the queues for the dashboard's charts and the waiting-time metric.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::MissedTickBehavior;

use super::site::Site;
use crate::report::{TREND_STEP, Trends};

/// Takes the samples, and notes how long the applications that got room since the last one had waited.
pub async fn run(site: Arc<Site>) -> anyhow::Result<()> {
    let mut ticks = tokio::time::interval(TREND_STEP);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let mut counted_until = site.started;
    loop {
        ticks.tick().await;
        if !site.replica.is_deciding() {
            *site.trends.lock() = Trends::default();
            counted_until = crate::kubernetes::now();
            continue;
        }
        let (report, site) = (site.replica.report().await, site.clone());
        // A grant gets its time a moment before it shows in the ledger, so the newest are left for the
        // next sample.
        let (from, until) = (counted_until, counted_until.max(report.at - Duration::from_millis(500)));
        counted_until = until;
        let sample = move || {
            site.trends.lock().add(&report);
            let policy = site.policy();
            let enforced = report.apps.iter().filter(|app| app.observed.is_none());
            for run in enforced.flat_map(|app| app.earlier_attempts.iter().chain([app])) {
                if let Some(granted) = run.granted.filter(|at| from < *at && *at <= until) {
                    site.replica.metrics.note_wait(&policy, &run.queue, granted.since(run.submitted));
                }
            }
        };
        tokio::task::spawn_blocking(sample).await?;
    }
}
