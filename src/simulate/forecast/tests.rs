use super::lengths::Lengths;
use super::names::stem;
use super::*;
use crate::allocator::Summary;
use crate::report::diff::Snapshot;
use crate::report::{self, AppView, Forecast};
use crate::simulate::cluster::time;
use crate::simulate::simulation::Simulation;
use crate::simulate::tests::workload;
use crate::simulate::{NamedPolicy, Timing, play};
use crate::testing::policy;

const ONE_QUEUE: &str = "minExecutors: 1\nqueues: [{name: default}]";
/// Five runs that fill the node for ten minutes each, and a sixth that begins at second 10,000.
const HOG: &str = "- {name: hog, user: ann, count: 6, every: 2000s, runs: 10m, executors: 7}\n";
const LATE: &str = "- {name: late, user: bob, at: 10100s, runs: 1m}\n";

/// The live jobs at this second, by name, with their forecasts.
fn forecasts_at(second: i64, text: &str, jobs: &str) -> impl Fn(&str) -> AppView + use<> {
    let workload = workload(jobs);
    let mut simulation = Simulation::new(&NamedPolicy::new("p", policy(text)), &workload, &workload.nodes);
    while let Some(next) = simulation.next_second().filter(|next| *next <= second) {
        simulation.step(next).unwrap();
    }
    let (ledger, now) = (&simulation.cluster.ledger, time(second));
    let ended: Vec<_> =
        ledger.recently_ended().rev().map(|ended| AppView::from(Summary::clone(ended))).collect();
    let apps: Vec<_> =
        report::app_keys(ledger).iter().filter_map(|key| LiveApp::read(ledger, key, now)).collect();
    let mut snapshot = Snapshot::without_apps(ledger);
    apps.iter().for_each(|app| snapshot.add_app(ledger, &app.key));
    let ended: Vec<_> = ended.iter().collect();
    let forecasts = Forecaster::new(ledger.policy().clone(), &apps, &ended, now).run(|_| true, || snapshot);
    move |name| {
        let view = &apps.iter().find(|app| *app.view.name == *name).unwrap().view;
        AppView::clone(view).with_forecast(forecasts.get(&view.uid), now)
    }
}

#[track_caller]
fn assert_about(forecast: &Forecast, second: i64, tolerance: i64) {
    let (expected, range) = forecast.time().unwrap_or_else(|| panic!("{forecast:?}"));
    assert!((expected.millis() / 1000 - second).abs() <= tolerance, "{forecast:?}");
    assert!(range.earliest <= time(second) && Some(time(second)) <= range.latest, "{forecast:?}");
}

#[track_caller]
fn assert_no_time(forecast: &Forecast, words: &str) {
    assert!(forecast.time().is_none() && forecast.note.as_ref().unwrap().contains(words), "{forecast:?}");
}

#[test]
fn dates_and_ids_are_no_part_of_a_jobs_name() {
    for name in [
        "etl-2026-12-30",
        "ETL_20261230T0100",
        "etl20261230",
        "etl-7",
        "etl 9f3a7c",
        "etl-x7k2p9ab",
        "etl-0a1b2c3d-beef-47b9-b6d3-abcdefabcdef",
    ] {
        assert_eq!(stem(name), "etl", "{name}");
    }
    for name in ["tpcds-q17", "s3-export-v2", "load-stage1", "feed-cafe", "tägliche-größe"] {
        assert_eq!(stem(name), name);
    }
    assert_eq!(stem("20261230"), "");
}

#[test]
fn a_run_that_outlasts_the_earlier_ones_is_not_expected_to_end_at_once() {
    let lengths = Lengths::like([590.0, 600.0, 605.0, 610.0, 595.0].into_iter());
    assert!((495.0..505.0).contains(&lengths.left(100.0, 0.5)));
    assert!(lengths.left(100.0, 0.1) > 440.0 && lengths.left(100.0, 0.9) < 560.0);
    assert!(lengths.left(900.0, 0.5) > 300.0);
}

#[test]
fn a_job_starts_when_those_ahead_have_run_as_long_as_they_used_to() {
    let next = "- {name: hog-2026-12-30, user: ann, at: 10050s, runs: 10m, executors: 7}\n";
    let app = forecasts_at(10_150, ONE_QUEUE, &format!("{HOG}{next}{LATE}"));
    assert_about(&app("hog-6").forecast, 10_600, 5);
    assert_eq!(app("hog-6").progress(time(10_150)).round(), 25.0);
    assert_eq!(app("hog-6").forecast.note.unwrap(), "going by 5 earlier runs of this job");
    assert_about(&app("hog-2026-12-30").forecast, 10_600, 5);
    // Its own run time is not known, and does not matter.
    assert!(app("late").forecast.expected_start >= app("hog-2026-12-30").forecast.expected_start);
}

#[test]
fn a_job_that_got_few_executors_is_expected_to_take_longer() {
    let squatter = "- {name: squatter, user: cy, at: 9900s, runs: 1d, executors: 4, clientMode: true}\n";
    let app = forecasts_at(10_150, ONE_QUEUE, &format!("{HOG}{squatter}"));
    // It has three executors in place of seven.
    assert_about(&app("hog-6").forecast, 11_400, 100);
}

#[test]
fn with_too_little_history_there_is_no_time_and_a_reason() {
    let first = forecasts_at(150, ONE_QUEUE, &format!("{HOG}- {{name: late, at: 100s, runs: 1m}}"));
    assert_no_time(&first("hog-1").forecast, "too little history of this job");
    assert_no_time(&first("late").forecast, "too little history of the jobs that it waits for");

    let stranger = "- {name: stranger, user: cy, at: 9900s, runs: 1d, executors: 7}\n";
    let behind = forecasts_at(10_150, ONE_QUEUE, &format!("{HOG}{stranger}"));
    assert_no_time(&behind("hog-6").forecast, "too little history of the jobs that it waits for");

    let endless = stranger.replace("stranger, user: cy", "hog-x1y2z3, user: ann");
    let outlived = forecasts_at(12_000, ONE_QUEUE, &format!("{HOG}{endless}"));
    assert_no_time(&outlived("hog-x1y2z3").forecast, "far longer");

    let wide =
        forecasts_at(10_150, ONE_QUEUE, &format!("{HOG}- {{name: wide, runs: 1m, executor: {{cpu: 9}}}}"));
    assert_no_time(&wide("wide").forecast, "something other than the end of other jobs");
}

#[test]
fn a_new_name_is_judged_by_its_user_and_queue() {
    let new = "- {name: new, user: ann, at: 9900s, runs: 10m, executors: 7}\n";
    let app = forecasts_at(10_150, ONE_QUEUE, &format!("{HOG}{new}"));
    assert_about(&app("new").forecast, 10_500, 5);
    assert_eq!(app("new").forecast.note.unwrap(), "going by 5 earlier runs of its user in its queue");
}

#[test]
fn the_forecast_knows_of_preemption_lifetimes_and_autoscalers() {
    let jobs = format!("{}{}", HOG.replace("ann", "ann, queue: a"), LATE.replace("bob", "bob, queue: b"));
    let queues = "queues: [{name: a}, {name: b}]";
    // The queue has been starved since second 10,100.
    let starved = forecasts_at(10_150, &format!("preemption: {{after: 2m}}\n{queues}"), &jobs);
    assert!((10_220..10_226).contains(&(starved("late").forecast.expected_start.unwrap().millis() / 1000)));

    let slow =
        format!("{HOG}- {{name: squatter, user: cy, at: 9990s, runs: 1d, executors: 4, clientMode: true}}");
    let limited = forecasts_at(10_150, &format!("maxLifetime: 11m\n{ONE_QUEUE}"), &slow);
    assert!((10_660..10_670).contains(&(limited("hog-6").forecast.expected_end.unwrap().millis() / 1000)));

    let scaled = format!("partitions: {{default: {{scalesTo: {{cpu: 16, memory: 128Gi}}}}}}\n{ONE_QUEUE}");
    let start = forecasts_at(10_105, &scaled, &format!("{HOG}{LATE}"))("late").forecast.expected_start;
    assert!((10_190..10_205).contains(&(start.unwrap().millis() / 1000)), "{start:?}");
}

#[test]
fn on_recurring_jobs_the_error_is_under_half_that_of_the_queues_median_wait() {
    let mut workload = workload(
        "- {name: x, queue: a, count: 24, every: 15m, runs: 8m, executors: 5, vary: 20%}\n\
         - {name: y, queue: b, count: 8, every: 45m, runs: 12m, executors: 6, vary: 20%}",
    );
    workload.timing = Timing::USUAL;
    let policy = NamedPolicy::new("p", policy("maxRunningApps: 1\nqueues: [{name: a}, {name: b}]"));
    let played = play(&policy, &workload, &workload.nodes, &|_| {}).unwrap();
    let found = check_forecast(&policy, &workload, &played, &|_| {}).unwrap();
    assert!(found.answered >= 10 && found.answered < found.checked, "{found:?}");
    assert!(2 * found.median_error_seconds < found.baseline_error_seconds, "{found:?}");
    assert!(10 * found.within_range >= 7 * found.answered, "{found:?}");
}
