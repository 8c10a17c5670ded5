//! Three jobs share the 1900m that the node has for queues, under `policy.yaml`.
//!
//! `borrower` takes 1800m in adhoc, far above its 40%. `owner` needs 800m of etl's 60%, which one
//! executor of `borrower` frees. `follower` waits for `owner`, since etl runs one job at a time.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::job::Job;
use super::node::condition;
use super::site::Site;
use crate::spark::NAMESPACE;

pub fn play(site: &Site) -> Result<()> {
    let borrower =
        Job { site, name: "borrower", queue: "adhoc", executors: 2, executor_cpu: "800m", last: 100_000 };
    let owner = Job { site, name: "owner", queue: "etl", executors: 1, executor_cpu: "600m", last: 2_000 };
    let follower = Job { name: "follower", last: 30_000, ..owner };

    borrower.submit()?;
    let executors = borrower.wait_until_busy()?;
    owner.submit()?;
    owner.wait_until_busy()?;
    check_one_preempted(&borrower, &executors)?;

    follower.submit()?;
    let message = follower.wait("wait for its turn", waiting_message)?;
    site.report(&format!("follower: {message}"));

    ensure!(borrower.finish()? > 0, "borrower lost no task with its executor");
    waiting_message(&follower.driver()?).context("follower did not keep waiting when the node had room")?;
    site.report("follower: still waits, although the node now has room");

    ensure!(owner.finish()? == 0, "owner lost an executor, although it was within its guarantee");
    follower.wait_until_busy()?;
    ensure!(follower.finish()? == 0, "follower lost an executor, although it ran alone");
    let (ended, started) = (time_of(&owner, "finishedAt")?, time_of(&follower, "startedAt")?);
    ensure!(started >= ended, "follower started at {started}, before owner ended at {ended}");
    site.report(&format!("follower: started at {started}, after owner ended at {ended}"));
    Ok(())
}

/// The only pod that Sparkyard preempted is one of these executors, and the driver goes on.
fn check_one_preempted(job: &Job, executors: &[String]) -> Result<()> {
    let path = format!("/api/v1/namespaces/{NAMESPACE}/events?fieldSelector=reason=Preempted");
    let events = job.wait("get a Preempted Event", |_| {
        Some(job.site.api.list(&path)?).filter(|events| !events.is_empty()).context("there is none")
    })?;
    let victims: Vec<_> =
        events.iter().filter_map(|event| event["involvedObject"]["name"].as_str()).collect();
    let ([victim], [event]) = (&victims[..], &events[..]) else {
        bail!("one executor frees enough, but these were preempted: {victims:?}")
    };
    ensure!(executors.iter().any(|name| name == victim), "{victim} is preempted, not one of {executors:?}");
    ensure!(event["source"]["component"] == "sparkyard", "{victim} is preempted by {}", event["source"]);
    job.site.report(&format!(
        "{}: lost {victim}: {}",
        job.name,
        event["message"].as_str().unwrap_or_default()
    ));
    Ok(())
}

/// Why a driver waits, if it is behind its gate for its turn.
pub fn waiting_message(driver: &Value) -> Result<String> {
    let waiting = condition(driver, "sparkyard.io/Waiting");
    ensure!(
        waiting["status"] == "True" && waiting["reason"] == "MaxRunningApps",
        "its condition is {waiting}"
    );
    ensure!(driver["spec"]["schedulingGates"][0]["name"] == "sparkyard.io/queue", "it has no gate");
    Ok(waiting["message"].as_str().unwrap_or_default().to_owned())
}

/// A time in the life of a finished driver's container. These texts sort as the times do.
fn time_of(job: &Job, key: &str) -> Result<String> {
    let driver = job.driver()?;
    let time = driver["status"]["containerStatuses"][0]["state"]["terminated"][key].as_str();
    Ok(time.with_context(|| format!("the driver of {} has no {key}", job.name))?.to_owned())
}
