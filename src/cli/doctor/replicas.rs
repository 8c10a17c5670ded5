//! Whether Sparkyard's pods run, one of them leads, and its kube-scheduler suits the cluster.

use std::time::Duration;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};

use super::finding::{Finding, or_ok};
use super::list;
use crate::allocator::Time;
use crate::cli::session::{NoReport, Session, is_stale, status_warnings};
use crate::kubernetes::{CallError, DEADLINE, now, within};
use crate::spark::observe;

/// Its Lease is renewed every second. The rest is room for clocks that differ.
const SCHEDULER_SILENT_FOR: Duration = Duration::from_mins(1);

pub async fn pods(session: &Session) -> Result<Vec<Finding>, CallError> {
    let mut pods = list(session.pods(&session.home), "").await?;
    pods.retain(|pod| {
        let is_ours =
            pod.labels().get("app.kubernetes.io/name").is_some_and(|name| name.starts_with("sparkyard"));
        is_ours && !observe::has_finished(pod) && pod.metadata.deletion_timestamp.is_none()
    });
    if pods.is_empty() {
        return Ok(vec![Finding::unchecked(format!("namespace {} has no pod of Sparkyard", session.home))]);
    }
    let is_ready = |pod: &Pod| observe::condition(pod, "Ready").is_some_and(|ready| ready.status == "True");
    let fault = |pod: &Pod| {
        let (name, problem) = (pod.name_any(), observe::problem(pod));
        let remedy = format!("see `kubectl -n {} describe pod {name}`, and its logs", session.home);
        match problem {
            Some(problem) => Finding::problem(
                format!("pod {name}: {}: {}", problem.reason.as_str(), problem.message),
                remedy,
            ),
            None => Finding::warning(format!("pod {name} is not ready"), remedy),
        }
    };
    Ok(or_ok(
        pods.iter().filter(|pod| !is_ready(pod)).map(fault),
        format!("all {} pods are ready", pods.len()),
    ))
}

pub async fn leader(session: &Session) -> Result<Vec<Finding>, NoReport> {
    const REMEDY: &str = "see that a replica runs and has a policy, and read its log";
    Ok(vec![match session.status().await {
        Ok(report) if is_stale(&report) => Finding::problem(status_warnings(&report).join("; "), REMEDY),
        Ok(report) => Finding::ok(format!(
            "its status is fresh; nodes: {}, live jobs: {}",
            report.nodes.len(),
            report.apps.len()
        )),
        Err(absent @ NoReport::Absent(_)) => Finding::problem(absent.to_string(), REMEDY),
        Err(other) => return Err(other),
    }])
}

pub async fn scheduler(
    session: &Session,
    own: &[Deployment],
    cluster: &str,
) -> Result<Vec<Finding>, CallError> {
    let specs = own.iter().filter_map(|deployment| deployment.spec.as_ref()?.template.spec.as_ref());
    let mut containers =
        specs.flat_map(|spec| spec.containers.iter().chain(spec.init_containers.iter().flatten()));
    let Some(container) = containers.find(|container| container.name == "kube-scheduler") else {
        return Ok(vec![Finding::unchecked("the install has no kube-scheduler of its own")]);
    };
    let leases = Api::<Lease>::namespaced(session.client.clone(), &session.home);
    let renewed =
        within(DEADLINE, leases.get_opt("sparkyard-scheduler")).await?.and_then(|it| it.spec?.renew_time);
    let is_silent =
        renewed.is_none_or(|at| now().since(Time::from_millis(at.0.as_millisecond())) > SCHEDULER_SILENT_FOR);
    let silent = is_silent.then(|| {
        let remedy = "read the log of the container kube-scheduler, and see that its image can be pulled";
        Finding::problem("no kube-scheduler holds its Lease, so no Spark pod gets a node", remedy)
    });
    Ok([check_version(container.image.as_deref().unwrap_or_default(), cluster)]
        .into_iter()
        .chain(silent)
        .collect())
}

/// The 34 of `v1.34.3-eks-1`.
fn minor(version: &str) -> Option<i64> {
    version
        .trim_start_matches('v')
        .strip_prefix("1.")?
        .split(|c: char| !c.is_ascii_digit())
        .next()?
        .parse()
        .ok()
}

/// Kubernetes lets a kube-scheduler be one minor release older than the API server, and never newer.
fn check_version(image: &str, cluster: &str) -> Finding {
    const REMEDY: &str =
        "run `helm upgrade` with no scheduler.image.tag, or set the image's tag to the cluster's version";
    let tag = image.split('@').next().unwrap_or_default().rsplit_once(':').map_or("", |(_, tag)| tag);
    let message = format!("kube-scheduler is {tag}, and the cluster is {cluster}");
    match minor(cluster).zip(minor(tag)).map(|(cluster, own)| cluster - own) {
        None => Finding::unchecked(format!("the image {image} does not say which version it is")),
        Some(0) => Finding::ok(message),
        Some(1) => Finding::warning(format!("{message}; it will not suit the next Kubernetes"), REMEDY),
        Some(_) => Finding::problem(format!("{message}, which Kubernetes does not support"), REMEDY),
    }
}

#[cfg(test)]
mod tests {
    use super::super::finding::Verdict::{Ok, Problem, Unchecked, Warning};
    use super::check_version;

    #[test]
    fn a_scheduler_may_be_one_release_behind_and_never_ahead() {
        let images = ["r:5000/s:v1.34.0@sha256:0", "s:v1.33.9", "s:v1.32.0", "s:1.35", "r:5000/s", "s:"];
        let verdicts = images.map(|image| check_version(image, "v1.34.3-eks-1").verdict);
        assert_eq!(verdicts, [Ok, Warning, Problem, Problem, Unchecked, Unchecked]);
    }
}
