//! Measures the forecast on a workload: each job that has to wait is given its expected start when it is
//! submitted, from the history up to then.

use std::sync::Arc;

use foldhash::HashMap;

use super::estimate::Forecaster;
use super::lengths::median;
use super::outlook::LiveApp;
use crate::allocator::{Allocator, Name, Summary, Time};
use crate::report::diff::Snapshot;
use crate::report::{self, AppView, Forecast};
use crate::simulate::cluster::time;
use crate::simulate::figures::{Accuracy, Figures, JobFigures};
use crate::simulate::simulation::{NamedPolicy, Simulation};
use crate::simulate::workload::Workload;

/// Each forecast takes many plays, so only this many of the jobs that waited get one, spread evenly.
const MOST_CHECKED: usize = 200;
/// As many as a real history has.
const KEPT_APPS: usize = 10_000;

/// What was said of one job when it was submitted.
struct Said {
    forecast: Forecast,
    /// The median of the earlier waits in its queue, and that of those which were not zero.
    medians: [f64; 2],
}

/// Plays the workload again. `played` is the result of the first time, and tells which jobs wait.
pub fn check_forecast(
    policy: &NamedPolicy,
    workload: &Workload,
    played: &Figures,
    progress: &dyn Fn(u64),
) -> anyhow::Result<Accuracy> {
    let wait = |job: &JobFigures| Some(job.started? - job.submitted).filter(|wait| *wait > 0);
    let waited: Vec<_> =
        (0..played.jobs.len()).filter(|index| wait(&played.jobs[*index]).is_some()).collect();
    let mut chosen = waited.iter().step_by(waited.len().div_ceil(MOST_CHECKED).max(1)).peekable();
    let mut simulation = Simulation::new(policy, workload, &workload.nodes);
    let (mut ended, mut last, mut said) = (Vec::new(), None::<Arc<Summary>>, Vec::new());
    while let Some(second) = simulation.next_second().filter(|_| chosen.peek().is_some()) {
        let before = simulation.submitted;
        simulation.step(second)?;
        let ledger = &simulation.cluster.ledger;
        let is_new = |summary: &&Arc<Summary>| last.as_ref().is_none_or(|last| !Arc::ptr_eq(last, summary));
        let new: Vec<_> = ledger.recently_ended().take_while(is_new).collect();
        ended.extend(new.into_iter().rev().map(|summary| AppView::from(Summary::clone(summary))));
        ended.drain(..ended.len().saturating_sub(KEPT_APPS));
        last = ledger.recently_ended().next().cloned();
        let due: Vec<_> =
            std::iter::from_fn(|| chosen.next_if(|index| **index < simulation.submitted)).collect();
        if !due.is_empty() {
            let mut all =
                say(ledger, &ended, |id| due.iter().any(|index| index.to_string() == id), time(second));
            said.extend(
                due.iter()
                    .filter_map(|index| Some((&played.jobs[**index], all.remove(&*index.to_string())?))),
            );
        }
        progress((simulation.submitted - before) as u64);
    }
    Ok(summarise(&said, waited.len()))
}

/// The answers for the jobs with the wanted ids, by id.
fn say(
    ledger: &Allocator,
    ended: &[AppView],
    is_wanted: impl Fn(&str) -> bool,
    now: Time,
) -> HashMap<Name, Said> {
    let apps: Vec<_> =
        report::app_keys(ledger).iter().filter_map(|key| LiveApp::read(ledger, key, now)).collect();
    let copy = || {
        let mut snapshot = Snapshot::without_apps(ledger);
        apps.iter().for_each(|app| snapshot.add_app(ledger, &app.key));
        snapshot
    };
    let history: Vec<_> = ended.iter().collect();
    let mut forecasts = Forecaster::new(ledger.policy().clone(), &apps, &history, now)
        .run(|app| is_wanted(&app.view.id), copy);
    let said = |LiveApp { view, .. }: &LiveApp| {
        let forecast = forecasts.remove(&view.uid)?;
        let earlier = || ended.iter().chain(apps.iter().map(|app| &*app.view));
        let waits = || {
            earlier()
                .filter(|run| run.queue == view.queue && run.granted.is_some())
                .map(|run| run.wait_seconds as f64)
        };
        Some((
            view.id.clone(),
            Said { forecast, medians: [median(waits()), median(waits().filter(|wait| *wait > 0.0))] },
        ))
    };
    apps.iter().filter_map(said).collect()
}

fn summarise(said: &[(&JobFigures, Said)], waited: usize) -> Accuracy {
    let (mut errors, mut widths, mut within) = ([Vec::new(), Vec::new(), Vec::new()], Vec::new(), 0);
    for (job, Said { forecast, medians }) in said {
        let Some(((expected, range), started)) = forecast.time().zip(job.started) else { continue };
        let guesses = [(expected.millis() / 1000 - job.submitted) as f64, medians[0], medians[1]];
        for (errors, guess) in errors.iter_mut().zip(guesses) {
            errors.push((guess - (started - job.submitted) as f64).abs());
        }
        within += usize::from(
            range.earliest <= time(started) && range.latest.is_none_or(|latest| time(started) <= latest),
        );
        widths.push(range.latest.map_or(f64::MAX, |latest| latest.since(range.earliest).as_secs_f64()));
    }
    let answered = widths.len();
    let [error, baseline, of_waiting] = errors.map(|errors| median(errors) as i64);
    Accuracy {
        waited,
        checked: said.len(),
        answered,
        within_range: within,
        median_error_seconds: error,
        median_range_seconds: median(widths) as i64,
        baseline_error_seconds: baseline,
        waiting_baseline_error_seconds: of_waiting,
    }
}
