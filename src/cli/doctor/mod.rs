//! `sparkyard doctor`: checks an install through the API server alone, and names a remedy for each fault.
//! It changes nothing: all that it sends are dry runs and access reviews.

mod accounts;
mod finding;
mod namespaces;
mod operators;
mod quotas;
mod replicas;
mod webhooks;

use std::fmt::Debug;

use anyhow::ensure;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::ListParams;
use serde::de::DeserializeOwned;

use super::install::Install;
use super::kubeconfig::Connection;
use super::screen::{Output, note};
use super::session::{self, Session, SparkyardNamespace, failure};
use super::stored_policy::StoredPolicy;
use crate::kubernetes::{CallError, DEADLINE, list_some, within};
use crate::spark::annotations::ROLE_LABEL;
use finding::{Finding, Findings, Verdict};

#[derive(clap::Args)]
pub struct Args {
    /// A namespace for Spark jobs; repeat for more [default: those with drivers or the label sparkyard.io/mode]
    #[arg(short, long, value_name = "NAME", value_parser = session::namespace)]
    namespace: Vec<String>,
    /// The drivers' service account [default: those that drivers use, or else those that may create pods]
    #[arg(long, value_name = "NAME", value_parser = accounts::name)]
    service_account: Option<String>,
    #[command(flatten)]
    home: SparkyardNamespace,
    #[command(flatten)]
    output: Output,
}

async fn list<K: Clone + DeserializeOwned + Debug>(api: Api<K>, labels: &str) -> Result<Vec<K>, CallError> {
    let mut items = Vec::new();
    list_some(api, ListParams::default().labels(labels), |item| items.push(item)).await.map(|()| items)
}

pub async fn run(args: &Args, connection: &Connection) -> anyhow::Result<()> {
    let session = &Session::open(connection, &args.home).await?;
    let version = within(DEADLINE, session.client.apiserver_version()).await;
    let version = version.map_err(|error| failure("ask for the cluster's version", &error))?.git_version;
    let mut found = Findings::default();

    let own = list(Api::<Deployment>::namespaced(session.client.clone(), &session.home), "").await;
    let own = found.or_unchecked("Deployments", own).unwrap_or_default();
    let drivers = list(Api::<Pod>::all(session.client.clone()), &format!("{ROLE_LABEL}=driver")).await;
    let drivers = found.or_unchecked("drivers", drivers).unwrap_or_default();
    let namespaces = namespaces::choose(session, &args.namespace, &drivers).await;

    found.add("webhooks", webhooks::reachable(session, namespaces.as_deref().unwrap_or_default()).await);
    found.add("certificates", webhooks::certificates(session, &own).await);
    found.add("replicas", replicas::pods(session).await);
    found.add("leader", replicas::leader(session).await);
    found.add("scheduler", replicas::scheduler(session, &own, &version).await);
    let stored = found.or_unchecked("policy", StoredPolicy::read(session).await);
    stored.iter().for_each(|stored| found.add("policy", Ok::<_, CallError>(check_policy(stored))));
    let policy = stored.and_then(|stored| stored.in_force).map(|version| version.policy);
    if let Some(policy) = &policy {
        found.add("operators", operators::trusted(session, policy, &drivers).await);
    }
    let namespaces = found.or_unchecked("namespaces", namespaces);
    if namespaces.as_ref().is_some_and(Vec::is_empty) {
        found.or_unchecked("namespaces", Err::<(), _>("none has Spark jobs yet; name yours with -n"));
    }
    let install = found.or_unchecked("modes", Install::read(session).await);
    for namespace in namespaces.iter().flatten() {
        let mode = install.as_ref().and_then(|install| install.modes.get(namespace));
        let mode = mode.map(|found| Finding::ok(found.mode.to_string()));
        found.add(&format!("{namespace}: mode"), Ok::<_, CallError>(mode.into_iter().collect()));
        let account = args.service_account.as_deref();
        found.add(
            &format!("{namespace}: accounts"),
            accounts::check(session, namespace, account, &drivers).await,
        );
        found.add(&format!("{namespace}: quotas"), quotas::check(session, namespace, policy.as_ref()).await);
    }

    args.output.print_items(&found.0, || found.text())?;
    let [problems, unchecked] = [Verdict::Problem, Verdict::Unchecked].map(|verdict| found.count(verdict));
    ensure!(problems == 0, "{problems} of the checks found a problem");
    note(if unchecked == 0 {
        "No problem was found."
    } else {
        "No problem was found in what could be checked."
    });
    Ok(())
}

fn check_policy(stored: &StoredPolicy) -> Vec<Finding> {
    const APPLY: &str = "mend the policy, and run `sparkyard policy apply FILE`";
    let cause = stored.error.as_deref().unwrap_or_default();
    let Some(version) = &stored.in_force else {
        return vec![Finding::problem(format!("none is in force, so new jobs are refused: {cause}"), APPLY)];
    };
    let state = if stored.error.is_some() {
        Finding::problem(format!("the last good one stays in force: {cause}"), APPLY)
    } else if stored.last_good.as_ref() != Some(&version.text) {
        let remedy = "if it stays so, see that a replica runs, and that it is as new as this command";
        Finding::warning("it is valid, but no replica has put it in force yet", remedy)
    } else {
        Finding::ok(format!("it is in force; queues: {}", version.policy.root.descendants().len() - 1))
    };
    let weak_spots =
        version.policy.warnings.iter().map(|warning| Finding::warning(warning.to_string(), APPLY));
    [state].into_iter().chain(weak_spots).collect()
}
