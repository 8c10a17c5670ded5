//! Installs, stops and removes Sparkyard as a user does, with Helm and kubectl.

use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::images;
use super::node::condition;
use super::site::Site;
use crate::{output, repository, retry};

const NAMESPACE: &str = "sparkyard-system";
const PODS: &str = "/api/v1/namespaces/sparkyard-system/pods";
/// The chart's default.
const REPLICAS: usize = 2;

fn helm(site: &Site, verb: &str) -> Command {
    let mut command = site.client(&site.programs.helm);
    command.args([verb, "sparkyard", "--namespace", NAMESPACE, "--wait", "--timeout=3m"]);
    command
}

pub fn install(site: &Site) -> Result<()> {
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    site.api.post("/api/v1/namespaces", &json!({"metadata": {"name": NAMESPACE, "labels": labels}}))?;
    // Two containers in each of two replicas leave 1900m of the node to the queues.
    let resources = json!({"requests": {"cpu": "25m"}});
    let values = json!({
        "image": {"repository": images::SPARKYARD.0, "tag": images::SPARKYARD.1, "pullPolicy": "Never"},
        "resources": resources,
        "scheduler": {"resources": resources},
        "policy": include_str!("policy.yaml"),
    });
    fs::write(site.dir.join("run/values.yaml"), values.to_string())?;
    output(helm(site, "install").arg(repository().join("manifests/chart")).arg("--values=run/values.yaml"))
        .context("cannot install manifests/chart")?;
    // Helm is content while one replica is still unavailable.
    wait_for_replicas(site, REPLICAS)?;
    site.report(&format!(
        "The chart is installed: {REPLICAS} replicas are ready, under restricted Pod Security"
    ));
    Ok(())
}

fn wait_for_replicas(site: &Site, count: usize) -> Result<()> {
    retry(Duration::from_secs(120), || {
        let pods = site.api.list(PODS)?;
        let ready = pods.iter().filter(|pod| condition(pod, "Ready")["status"] == "True").count();
        ensure!(
            pods.len() == count && ready == count,
            "{ready} of Sparkyard's {} pods are ready, and there should be {count}",
            pods.len()
        );
        Ok(())
    })
}

fn scale(site: &Site, count: usize) -> Result<()> {
    let replicas = format!("--replicas={count}");
    output(site.kubectl().args(["scale", "deployment/sparkyard", "--namespace", NAMESPACE, &replicas]))?;
    wait_for_replicas(site, count)
}

/// Returns once no replica is left, and so no second scheduler either.
pub fn stop(site: &Site) -> Result<()> {
    take_leave(site, "outage")?;
    scale(site, 0)
}

pub fn start_again(site: &Site) -> Result<()> {
    scale(site, REPLICAS)
}

/// Checks that no container has restarted, and keeps the logs, which the kubelet deletes with a pod.
fn take_leave(site: &Site, occasion: &str) -> Result<()> {
    for pod in site.api.list(PODS)? {
        for container in pod["status"]["containerStatuses"].as_array().into_iter().flatten() {
            let (pod, name) = (&pod["metadata"]["name"], &container["name"]);
            ensure!(container["restartCount"] == 0, "container {name} of pod {pod} restarted; see its log");
        }
    }
    output(Command::new("cp").args(["-r", "/var/log/pods", &format!("/var/log/pods-before-{occasion}")]))
        .map(drop)
}

pub fn uninstall(site: &Site) -> Result<()> {
    take_leave(site, "uninstall")?;
    output(&mut helm(site, "uninstall")).context("cannot uninstall the chart")?;
    site.report("No container of Sparkyard restarted, and the chart is uninstalled");
    Ok(())
}
