//! A job with dynamic allocation grows from one executor to three while no replica of Sparkyard exists.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::job::Job;
use super::site::Site;
use super::{chart, images};
use crate::output;

const OUTAGE: Duration = Duration::from_secs(60);
/// In millicores: the driver and three executors.
const FULL_SIZE: u64 = 200 + 3 * 400;

pub fn play(site: &Site) -> Result<()> {
    let job = Job { site, name: "grower", queue: "adhoc", executors: 3, executor_cpu: "400m", last: 50_000 };
    job.submit_idle()?;
    let first = job.wait("get its first executor", |_| {
        let running = job.executor_pods()?.into_iter().find(|pod| pod["status"]["phase"] == "Running");
        running.context("none runs")
    })?;
    job.check_admitted(&first)?;

    let sizes = chart::stop(site)?;
    let stopped = Instant::now();
    site.report("Every replica of Sparkyard is gone");
    job.wake()?;
    job.wait_for_tasks()?;
    check_new_executors(&job, &first)?;
    std::thread::sleep(OUTAGE.saturating_sub(stopped.elapsed()));
    let outage = stopped.elapsed();
    chart::scale(site, &sizes)?;
    site.report(&format!("Sparkyard is back, after {outage:.0?} with no replica"));

    job.wait("get charged for its new executors", |_| {
        let used = used_cpu(site, job.queue)?;
        ensure!(used == FULL_SIZE, "{} uses {used}m, and the job has {FULL_SIZE}m", job.queue);
        Ok(())
    })?;
    site.report(&format!("{}: all its {FULL_SIZE}m are charged to {}", job.name, job.queue));
    ensure!(job.finish()? == 0, "{} lost an executor, although its queue had room", job.name);
    Ok(())
}

/// All executors but the first are new, and Spark itself has given them the policy's image.
fn check_new_executors(job: &Job, first: &Value) -> Result<()> {
    let mut pods = job.executor_pods()?;
    pods.retain(|pod| pod["metadata"]["uid"] != first["metadata"]["uid"]);
    ensure!(pods.len() == job.executors - 1, "{} has {} new executors", job.name, pods.len());
    for pod in pods {
        let (metadata, image) = (&pod["metadata"], &pod["spec"]["containers"][0]["image"]);
        let name = metadata["name"].as_str().unwrap_or_default();
        ensure!(metadata["annotations"]["sparkyard.io/user"].is_null(), "Sparkyard has admitted {name}");
        ensure!(image == images::SPARK, "{name} has the image {image}");
        job.site.report(&format!("{}: created {name} with the image {image}, and it runs a task", job.name));
    }
    Ok(())
}

/// The millicores that `sparkyard queues` shows in use.
fn used_cpu(site: &Site, queue: &str) -> Result<u64> {
    let text = output(site.sparkyard().args(["queues", queue, "--output=json"]))?;
    let queues: Value = serde_json::from_str(&text)?;
    queues["items"][0]["used"]["cpu"].as_u64().with_context(|| format!("{queue} uses no CPU: {text}"))
}
