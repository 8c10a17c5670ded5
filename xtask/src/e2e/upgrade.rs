//! Upgrades an old install and then uninstalls it, each time under a running and a waiting job.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::chart;
use super::job::Job;
use super::releases::OLD_COMMIT;
use super::scenario::waiting_message;
use super::site::Site;
use crate::{output, retry};

const POLICY: &str = "/api/v1/namespaces/sparkyard-system/configmaps/sparkyard-policy";

pub fn play(site: &Site) -> Result<()> {
    let elder = Job { site, name: "elder", queue: "adhoc", executors: 1, executor_cpu: "400m", last: 1_000 };
    // etl runs one of these at a time.
    let [first, second, third] = [("first", 3_000), ("second", 4_000), ("third", 5_000)]
        .map(|(name, last)| Job { name, queue: "etl", last, ..elder });

    chart::install_old(site)?;
    // A change that Helm does not know of.
    let policy = format!("{}  - {{name: added-by-hand, capacity: 0%}}\n", include_str!("policy.yaml"));
    site.api.patch(POLICY, &json!({"data": {"policy.yaml": policy}}))?;
    [&elder, &first, &second].into_iter().try_for_each(Job::submit)?;
    elder.wait_until_busy()?;
    elder.finish()?;
    let record = ended(site, &elder)?;
    let executors = first.wait_until_busy()?;
    second.wait("wait for its turn", waiting_message)?;

    chart::upgrade(site)?;
    check_kept(site, &policy, &elder, &record)?;
    output(site.sparkyard().args(["queues", "added-by-hand"]))
        .context("the changed policy is not in force")?;
    second.wait("go on waiting", waiting_message)?;
    ensure!(first.wait_until_busy()? == executors, "first has other executors than before the upgrade");
    third.submit()?;
    ensure!(first.finish()? == 0, "first lost an executor in the upgrade");
    second.wait_until_busy()?;
    third.wait("wait for its turn", waiting_message)?;
    let later_record = ended(site, &first)?;
    site.report(&format!(
        "The upgrade from {OLD_COMMIT} kept the jobs, their order, the policy and the history"
    ));

    chart::uninstall(site)?;
    third.wait_for_tasks()?;
    for job in [&second, &third] {
        ensure!(job.finish()? == 0, "{} lost an executor in the uninstall", job.name);
    }
    check_kept(site, &policy, &elder, &record)?;
    check_kept(site, &policy, &first, &later_record)?;
    site.report("The uninstall kept the jobs, the policy and the history");
    chart::remove_namespace(site)
}

/// The job's record in the history, once it is there.
fn ended(site: &Site, job: &Job) -> Result<Value> {
    retry(Duration::from_secs(60), || {
        let apps: Value = serde_json::from_str(&output(site.sparkyard().args([
            "apps",
            job.name,
            "--state=ended",
            "-ojson",
        ]))?)?;
        let app = &apps["items"][0];
        ensure!(
            app["finalStatus"] == "SUCCEEDED" && app["grantedPods"] == 0,
            "the history has {} as {app}",
            job.name
        );
        Ok(app.clone())
    })
}

fn check_kept(site: &Site, policy: &str, job: &Job, record: &Value) -> Result<()> {
    let stored = site.api.get(POLICY)?["data"]["policy.yaml"].take();
    ensure!(stored == policy, "the policy has become {stored}");
    let now = ended(site, job)?;
    ensure!(now == *record, "the history had {record}, and now has {now}");
    let queue = format!("--queue={}", job.queue);
    let usage: Value = serde_json::from_str(&output(site.sparkyard().args(["usage", &queue, "-ojson"]))?)?;
    let charged: i64 =
        usage["items"].as_array().into_iter().flatten().filter_map(|row| row["coreSeconds"].as_i64()).sum();
    ensure!(Some(charged) >= record["coreSeconds"].as_i64(), "the usage has lost {}: {usage}", job.name);
    Ok(())
}
