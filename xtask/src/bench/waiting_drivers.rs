//! What a line of waiting drivers costs Sparkyard while other people's pods come and go.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use xtask::retry;
use xtask::spark::PODS;

use super::run::Run;
use super::stage::{RAISED_QPS, Setup, Stage};
use super::table::Figure;

/// The queue has room for two drivers with their first executors.
const SETUP: Setup<'_> = Setup::Sparkyard {
    policy: "version: 1\nholdTimeout: 1h\nstartTimeout: 1h\nqueues: [{name: full, maxCapacity: {cpu: 4}}]",
};
const INTERVAL: Duration = Duration::from_millis(100);
const PODS_PER_ROUND: u32 = 200;
/// How many of the other pods exist at a time.
const ALIVE: u32 = 10;

/// A cluster whose queue is full, with a history from which the forecast can learn.
fn scene(run: &Run, name: &str, waiting: u32) -> Result<Stage> {
    let stage = Stage::up(run, name, SETUP, RAISED_QPS)?;
    for number in 0..6 {
        let status = format!("{PODS}/earlier-{number}/status");
        stage.submit("full", format!("earlier-{number}"))?;
        stage.binds.take(1)?;
        stage.cluster.api.patch(&status, &json!({"status": {"phase": "Running"}}))?;
        std::thread::sleep(Duration::from_secs(1));
        stage.cluster.api.patch(&status, &json!({"status": {"phase": "Succeeded"}}))?;
    }
    stage.start_apps("full", 1)?;
    (0..waiting).try_for_each(|number| stage.submit("full", format!("waits-{number}")).map(drop))?;
    (0..ALIVE).try_for_each(|number| stage.add_other_pod(number).map(drop))?;
    Ok(stage)
}

pub fn run(run: &Run) -> Result<Vec<Figure>> {
    let waiting = run.scaled(250, 20);
    let stages = [scene(run, "waiting", waiting)?, scene(run, "calm", 0)?];
    retry(Duration::from_secs(60), || {
        let apps = stages[0].cluster.web.list("/api/v1/apps")?;
        let expected = apps.iter().filter(|app| app["expectedStart"].is_number()).count();
        ensure!(
            expected * 2 > waiting as usize,
            "only {expected} of the jobs wait and have an expected start"
        );
        Ok(())
    })?;
    // The reasons for waiting are written meanwhile.
    std::thread::sleep(Duration::from_secs(10));

    let cpu =
        |stage: &Stage| stage.cluster.cpu_seconds()?.remove("sparkyard").context("there is no Sparkyard");
    let (pods, mut millis) = (run.scaled(PODS_PER_ROUND, 20), [Vec::new(), Vec::new()]);
    for round in 0..u32::from(run.rounds) {
        let (start, before) = (Instant::now(), [cpu(&stages[0])?, cpu(&stages[1])?]);
        for step in 0..pods {
            for stage in &stages {
                stage.add_other_pod(ALIVE + round * pods + step)?;
                stage
                    .cluster
                    .api
                    .delete(&format!("{PODS}/other-{}?gracePeriodSeconds=0", round * pods + step))?;
            }
            std::thread::sleep((start + INTERVAL * (step + 1)).saturating_duration_since(Instant::now()));
        }
        for side in 0..2 {
            millis[side].push((cpu(&stages[side])? - before[side]) * 1000.0 / start.elapsed().as_secs_f64());
        }
        eprintln!("CPU ms a second: {millis:.1?}");
    }
    let name = format!(
        "{waiting} drivers wait, and 10 other pods a second come and go: CPU over that with no backlog"
    );
    // A forecast falls into only some rounds, and a median would leave it out.
    let [waiting, calm] = millis.each_ref().map(|side| [side.iter().sum::<f64>() / side.len() as f64]);
    Ok(vec![
        Figure::ratio(name, &waiting, &calm, "ms a second"),
        Figure::ratio("The same, round by round", &millis[0], &millis[1], "ms a second"),
    ])
}
