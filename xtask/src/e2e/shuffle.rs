//! Jobs that shuffle are preempted again and again, and one that decommissions its executors loses nothing.
//!
//! The jobs fill the node from adhoc. Each visitor is one pod in etl, for which one executor has to go.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::images;
use super::job::Job;
use super::site::Site;
use crate::spark::{self, PODS};

/// Spark aborts a job when a stage has failed four times, so neither job could bear all of these.
const VISITS: usize = 6;
/// Evictions that are closer together count as one loss.
const BETWEEN_VISITS: Duration = Duration::from_secs(6);
/// Longer than a pod's own grace period of 30 s.
const TASK_GOES_ON: Duration = Duration::from_secs(40);

pub fn play(site: &Site) -> Result<()> {
    survive_repeated_preemption(site)?;
    decommission(site)
}

fn survive_repeated_preemption(site: &Site) -> Result<()> {
    let left = Job { site, name: "left", queue: "adhoc", executors: 2, executor_cpu: "400m", last: 40_000 };
    let jobs = [Job { name: "right", last: 60_000, ..left }, left];
    let settings = ["spark.executor.instances=2", "spark.kubernetes.driver.request.cores=150m"];
    for job in &jobs {
        job.submit_with(&settings.map(str::to_owned))?;
        job.wait_until_busy()?;
    }
    let mut losses = [0, 0];
    for number in 1..=VISITS {
        let before = [jobs[0].wait_for_tasks()?, jobs[1].wait_for_tasks()?];
        let visitor = visit(site, &format!("visitor-{number}"), "400m")?;
        jobs[0].wait("make room", |_| {
            let phase = &site.api.get(&visitor)?["status"]["phase"];
            ensure!(phase == "Running", "the visitor is {phase}");
            Ok(())
        })?;
        site.api.delete(&format!("{visitor}?gracePeriodSeconds=1"))?;
        std::thread::sleep(BETWEEN_VISITS);
        for ((job, before), losses) in jobs.iter().zip(before).zip(&mut losses) {
            let now = job.wait_for_tasks()?;
            for lost in before.iter().filter(|name| !now.contains(name)) {
                site.report(&format!("{}: lost {lost} to visitor {number}, and runs tasks again", job.name));
                *losses += 1;
            }
        }
    }
    ensure!(losses == [VISITS / 2; 2], "the jobs lost {losses:?} executors, and not as many each");
    for job in &jobs {
        job.finish()?;
        let failed = job.result("failedStages")?;
        ensure!(failed > 0, "{} lost no shuffle files, so this shows nothing", job.name);
        site.report(&format!("{}: survived {failed} failed attempts of a stage", job.name));
    }
    Ok(())
}

fn decommission(site: &Site) -> Result<()> {
    let job =
        Job { site, name: "graceful", queue: "adhoc", executors: 2, executor_cpu: "800m", last: 70_000 };
    let settings = [
        "spark.executor.instances=2",
        "spark.decommission.enabled=true",
        "spark.storage.decommission.enabled=true",
    ];
    job.submit_with(&settings.map(str::to_owned))?;
    job.wait_until_busy()?;
    let visitor = visit(site, "last-visitor", "600m")?;
    let leaving = || {
        let is_leaving = |pod: &Value| !pod["metadata"]["deletionTimestamp"].is_null();
        job.executor_pods()?.into_iter().find(is_leaving).context("no executor is being evicted")
    };
    let victim = job.wait("get preempted", |_| leaving())?;
    let grace = &victim["metadata"]["deletionGracePeriodSeconds"];
    ensure!(grace == 120, "the executor has {grace} s to stop, and not the decommissionTime");
    std::thread::sleep(TASK_GOES_ON);
    let phase = &leaving()?["status"]["phase"];
    ensure!(phase == "Running", "the executor is {phase} before its task has ended");
    site.report(&format!(
        "{}: its executor still runs its task {TASK_GOES_ON:?} after the eviction",
        job.name
    ));
    let lost = job.finish()? + job.result("failedStages")?;
    ensure!(lost == 0, "{} lost {lost} tasks and stages, although it was decommissioned", job.name);
    site.api.delete(&format!("{visitor}?gracePeriodSeconds=1")).map(drop)
}

/// Creates an idle executor of a client-mode job in etl, and returns its address.
fn visit(site: &Site, name: &str, cpu: &str) -> Result<String> {
    let mut pod = spark::pod("executor", name, name);
    pod["metadata"]["labels"]["sparkyard.io/queue"] = json!("etl");
    pod["spec"]["containers"][0] = json!({"name": "spark-kubernetes-executor", "image": images::PAUSE, "resources": {"requests": {"cpu": cpu, "memory": "64Mi"}}});
    site.api.post(PODS, &pod)?;
    Ok(format!("{PODS}/{name}"))
}
