//! Installs and removes Sparkyard as a user does, with Helm.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{Site, images};
use crate::{output, repository};

const NAMESPACE: &str = "sparkyard-system";
const PODS: &str = "/api/v1/namespaces/sparkyard-system/pods";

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
    output(site.kubectl().args([
        "wait",
        "--for=condition=Ready",
        "pods",
        "--all",
        "--timeout=2m",
        "-n",
        NAMESPACE,
    ]))?;
    let replicas = site.api.list(PODS)?.len();
    site.report(&format!(
        "The chart is installed: {replicas} replicas are ready, under restricted Pod Security"
    ));
    Ok(())
}

pub fn uninstall(site: &Site) -> Result<()> {
    for pod in site.api.list(PODS)? {
        for container in pod["status"]["containerStatuses"].as_array().into_iter().flatten() {
            let (pod, name) = (&pod["metadata"]["name"], &container["name"]);
            ensure!(container["restartCount"] == 0, "container {name} of pod {pod} restarted; see its log");
        }
    }
    // The kubelet deletes a pod's logs with the pod.
    output(Command::new("cp").args(["-r", "/var/log/pods", "/var/log/pods-before-uninstall"]))?;
    output(&mut helm(site, "uninstall")).context("cannot uninstall the chart")?;
    site.report("No container of Sparkyard restarted, and the chart is uninstalled");
    Ok(())
}
