//! `sparkyard release`: switches Sparkyard off and lets every waiting pod through. It needs only
//! the API server, so it works while Sparkyard itself is broken.

use std::time::Duration;

use anyhow::{Context, bail};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::admissionregistration::v1::ValidatingAdmissionPolicyBinding;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::kubeconfig::Connection;
use crate::kubernetes::{
    CallError, DEADLINE, GUARD_BINDINGS, INSTALL_NAME, list_all, only, webhook_apis, within,
};
use crate::policy::Role;
use crate::policy::text::some_of;
use crate::spark::annotations::{RELEASED, USER};
use crate::spark::patch::gate_removal;
use crate::spark::{observe, pod};

/// API servers notice within this time that the webhooks and the guard are gone.
const REMOVAL_DELAY: Duration = Duration::from_secs(2);
const CONCURRENT_PATCHES: usize = 16;

#[derive(clap::Args)]
pub struct Args {
    /// Also wait this long until no pod depends on Sparkyard's scheduler any more. Executors that
    /// still do are deleted, for their drivers to replace; drivers that do make the command fail
    #[arg(long, value_name = "TIME", value_parser = super::flags::at_least::<0>)]
    wait: Option<Duration>,
    /// The scheduler that goes away with Sparkyard
    #[arg(long, value_name = "NAME", default_value = "sparkyard")]
    scheduler_name: String,
}

fn ignore_gone<T>(result: Result<T, CallError>) -> Result<(), CallError> {
    result.map(drop).or_else(|error| if error.is_gone() { Ok(()) } else { Err(error) })
}

pub async fn run(args: Args, connection: &Connection) -> anyhow::Result<()> {
    let (client, params) = (connection.client().await?, DeleteParams::default());
    for api in webhook_apis(&client) {
        ignore_gone(within(DEADLINE, api.delete(INSTALL_NAME, &params)).await)
            .context("cannot remove the webhooks")?;
    }
    let guard = Api::<ValidatingAdmissionPolicyBinding>::all(client.clone());
    for name in GUARD_BINDINGS {
        ignore_gone(within(DEADLINE, guard.delete(name, &params)).await)
            .context("cannot remove the admission policy's binding")?;
    }
    eprintln!(
        "The webhooks and the guard are removed: new Spark pods no longer pass through Sparkyard, and it ends and evicts no job."
    );
    eprintln!(
        "If a GitOps controller such as Argo CD or Flux manages Sparkyard, it must be paused first, or it puts them back. Pause it, and run this again."
    );

    let (deadline, mut released) = (Instant::now() + args.wait.unwrap_or_default(), 0);
    let stranded = loop {
        sleep(REMOVAL_DELAY).await;
        let (held, others): (Vec<_>, Vec<_>) =
            unbound(&client).await?.into_iter().partition(|pod| !observe::is_released(pod));
        let patches: Vec<_> = held.iter().map(|pod| let_through(&client, pod)).collect();
        futures::stream::iter(patches)
            .buffer_unordered(CONCURRENT_PATCHES)
            .try_collect::<()>()
            .await
            .context("cannot remove a pod's gate; run this again")?;
        released += held.len();
        let is_ours = |pod: &Pod| {
            pod.spec.as_ref().and_then(|spec| spec.scheduler_name.as_ref()) == Some(&args.scheduler_name)
        };
        let stranded: Vec<_> = others.into_iter().filter(|pod| args.wait.is_some() && is_ours(pod)).collect();
        if held.is_empty() && (stranded.is_empty() || Instant::now() >= deadline) {
            break stranded;
        }
    };
    let (drivers, executors): (Vec<_>, Vec<_>) =
        stranded.iter().partition(|pod| pod::role(pod) == Some(Role::Driver));
    for executor in &executors {
        delete(&client, executor).await.context("cannot delete an executor")?;
    }
    super::screen::print(&format!(
        "{released} pods released, {} executors left to their drivers to replace\n",
        executors.len()
    ))?;
    if !drivers.is_empty() {
        let names = some_of(
            drivers
                .iter()
                .map(|pod| observe::reference(pod))
                .map(|pod| format!("{}/{}", pod.namespace, pod.name)),
        );
        bail!(
            "these drivers have no node yet, and only scheduler {} can give them one: {names}; run this again later, or delete and resubmit them",
            args.scheduler_name
        );
    }
    Ok(())
}

/// The pods that Sparkyard admitted and that have no node.
async fn unbound(client: &Client) -> anyhow::Result<Vec<Pod>> {
    let mut pods = Vec::new();
    let is_waiting = |pod: &Pod| {
        pod::node_name(pod).is_none()
            && pod::annotation(pod, USER).is_some()
            && observe::is_live_spark_pod(pod)
    };
    list_all(Api::all(client.clone()), |pod: Pod| pods.extend(Some(pod).filter(is_waiting)))
        .await
        .context("cannot list pods")?;
    Ok(pods)
}

async fn delete(client: &Client, pod: &Pod) -> Result<(), CallError> {
    let pod = observe::reference(pod);
    let api = Api::<Pod>::namespaced(client.clone(), &pod.namespace);
    ignore_gone(within(DEADLINE, api.delete(&pod.name, &only(&pod, None))).await)
}

async fn let_through(client: &Client, pod: &Pod) -> Result<(), CallError> {
    // An unsettled or deferred executor cannot run as it is, so it is deleted, and its driver makes
    // another.
    if observe::is_unsettled(pod) || pod::is_deferred(pod) {
        return delete(client, pod).await;
    }
    let pod = observe::reference(pod);
    let patch =
        Patch::Strategic(json!({"metadata": {"annotations": {RELEASED: "true"}}, "spec": gate_removal()}));
    ignore_gone(
        within(
            DEADLINE,
            Api::<Pod>::namespaced(client.clone(), &pod.namespace).patch_metadata(
                &pod.name,
                &PatchParams::default(),
                &patch,
            ),
        )
        .await,
    )
}
