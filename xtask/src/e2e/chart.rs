//! Installs, upgrades, stops and removes Sparkyard as a user does, with Helm and kubectl.

use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::node::condition;
use super::releases::{CHART, OLD_CHART, OLD_COMMIT, OLD_IMAGE};
use super::site::Site;
use crate::{output, retry};

const NAMESPACE: &str = "sparkyard-system";
const PODS: &str = "/api/v1/namespaces/sparkyard-system/pods";
const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/sparkyard-system/deployments";

fn helm(site: &Site, verb: &str) -> Command {
    let mut command = site.client(&site.programs.helm);
    command.args([verb, "sparkyard", "--namespace", NAMESPACE, "--wait", "--timeout=3m"]);
    command
}

/// Installs or upgrades, and returns how many replicas are then ready.
fn deploy(site: &Site, verb: &str, chart: &str, flags: &[&str]) -> Result<usize> {
    if verb == "install" {
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        site.api.post("/api/v1/namespaces", &json!({"metadata": {"name": NAMESPACE, "labels": labels}}))?;
    }
    // Five containers leave 1900m of the node to the queues.
    let resources = json!({"requests": {"cpu": "20m"}});
    let values = json!({"resources": resources, "scheduler": {"resources": resources}, "policy": include_str!("policy.yaml")});
    fs::write(site.dir.join("run/values.yaml"), values.to_string())?;
    output(helm(site, verb).arg(site.dir.join(chart)).arg("--values=run/values.yaml").args(flags))
        .with_context(|| format!("cannot {verb} {chart}"))?;
    // Helm is content while one replica is still unavailable.
    wait_for_replicas(site)
}

pub fn install(site: &Site) -> Result<()> {
    let count = deploy(site, "install", CHART, &[])?;
    site.report(&format!(
        "The release is installed: {count} replicas are ready, under restricted Pod Security"
    ));
    consult_doctor(site)
}

pub fn install_old(site: &Site) -> Result<()> {
    let image = format!("--set-string=image.repository={},image.tag={}", OLD_IMAGE.0, OLD_IMAGE.1);
    let count = deploy(site, "install", OLD_CHART, &[&image])?;
    site.report(&format!("{OLD_COMMIT} is installed: {count} replicas are ready"));
    Ok(())
}

pub fn upgrade(site: &Site) -> Result<()> {
    take_leave(site, "upgrade")?;
    let count = deploy(site, "upgrade", CHART, &[])?;
    let pods = Value::from(site.api.list(PODS)?).to_string();
    ensure!(!pods.contains(OLD_IMAGE.0), "a pod still has the old image");
    site.report(&format!("It is upgraded to the release: {count} replicas are ready"));
    consult_doctor(site)
}

/// Every check must be made, and pass.
fn consult_doctor(site: &Site) -> Result<()> {
    let count = retry(Duration::from_secs(60), || {
        let said = String::from_utf8(
            site.sparkyard().args(["doctor", "-n", crate::spark::NAMESPACE]).output()?.stdout,
        )?;
        ensure!(!said.is_empty() && said.lines().all(|line| line.starts_with("ok ")), "doctor says:\n{said}");
        Ok(said.lines().count())
    })?;
    site.report(&format!("doctor: all {count} checks pass"));
    Ok(())
}

/// The Deployments' names, each with the number of replicas that it should have.
fn sizes(site: &Site) -> Result<Sizes> {
    let size = |it: &Value| {
        Some((it["metadata"]["name"].as_str()?.to_owned(), it["spec"]["replicas"].as_u64()? as usize))
    };
    Ok(site.api.list(DEPLOYMENTS)?.iter().filter_map(size).collect())
}

type Sizes = Vec<(String, usize)>;

fn wait_for_replicas(site: &Site) -> Result<usize> {
    let count = sizes(site)?.iter().map(|(_, count)| count).sum();
    retry(Duration::from_secs(120), || {
        let pods = site.api.list(PODS)?;
        let is_ready = |pod: &&Value| {
            condition(pod, "Ready")["status"] == "True" && pod["metadata"]["deletionTimestamp"].is_null()
        };
        let ready = pods.iter().filter(is_ready).count();
        ensure!(
            pods.len() == count && ready == count,
            "{ready} of Sparkyard's {} pods are ready, and there should be {count}",
            pods.len()
        );
        Ok(count)
    })
}

pub fn scale(site: &Site, sizes: &[(String, usize)]) -> Result<()> {
    for (name, count) in sizes {
        site.api.patch(&format!("{DEPLOYMENTS}/{name}"), &json!({"spec": {"replicas": count}}))?;
    }
    wait_for_replicas(site).map(drop)
}

/// Returns the sizes that it had, once no replica is left, and so no second scheduler either.
pub fn stop(site: &Site) -> Result<Sizes> {
    take_leave(site, "outage")?;
    let before = sizes(site)?;
    scale(site, &before.iter().map(|(name, _)| (name.clone(), 0)).collect::<Sizes>())?;
    Ok(before)
}

/// Checks that no container has restarted, and keeps the logs, which the kubelet deletes with a pod.
fn take_leave(site: &Site, occasion: &str) -> Result<()> {
    for pod in site.api.list(PODS)? {
        for container in pod["status"]["containerStatuses"].as_array().into_iter().flatten() {
            let (pod, name) = (&pod["metadata"]["name"], &container["name"]);
            ensure!(container["restartCount"] == 0, "container {name} of pod {pod} restarted; see its log");
        }
    }
    output(Command::new("cp").args(["-rT", "/var/log/pods", &format!("/var/log/pods-before-{occasion}")]))
        .map(drop)
}

pub fn uninstall(site: &Site) -> Result<()> {
    take_leave(site, "uninstall")?;
    output(&mut helm(site, "uninstall")).context("cannot uninstall the chart")?;
    site.report("No container of Sparkyard restarted, and the chart is uninstalled");
    Ok(())
}

/// With it go the policy and the history.
pub fn remove_namespace(site: &Site) -> Result<()> {
    output(site.kubectl().args(["delete", "namespace", NAMESPACE, "--timeout=3m"])).map(drop)
}
