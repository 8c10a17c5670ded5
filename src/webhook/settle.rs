//! Finishes the admission of executors whose driver could not be looked up at the time, and
//! has pods adopted that never passed admission.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use tracing::warn;

use super::mutate::{decide, record};
use super::review::typed;
use crate::allocator::PodRef;
use crate::cluster::{CallError, Cluster, delete_pod};
use crate::policy::{Refusal, Role};
use crate::spark::contract::{UNSETTLED, decode};
use crate::spark::outfit::{self, entry};
use crate::spark::{observe, pod};

const INTERVAL: Duration = Duration::from_secs(1);

pub async fn run(cluster: Arc<Cluster>) -> anyhow::Result<()> {
    cluster.ready().await;
    loop {
        let pods: Vec<_> =
            cluster.unfiled.lock().values().filter(|_| cluster.is_deciding()).cloned().collect();
        for pod in pods {
            if let Err(error) = settle(&cluster, &pod).await {
                warn!(namespace = %pod.namespace, pod = %pod.name, %error, "cannot file a pod yet");
            }
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

/// Patches the pod where that is enough. Otherwise it is deleted, which Spark does not count as a
/// failure: the driver makes another, and that one is admitted or refused in the usual way.
async fn settle(cluster: &Cluster, reference: &PodRef) -> Result<(), CallError> {
    let api = cluster.pods(&reference.namespace);
    let pod = cluster.call(api.get_opt(&reference.name)).await?;
    let Some(pod) = pod.filter(|pod| observe::uid(pod) == reference.uid) else { return Ok(()) };
    if let Some(role) = pod::role(&pod).filter(|_| observe::is_unadopted(&pod)) {
        return super::adopt::adopt(cluster, &pod, role).await;
    }
    if !observe::is_unsettled(&pod) {
        return Ok(());
    }
    let why = match settled(cluster, &pod).await {
        Ok(None) => return Ok(()),
        Err(refusal) => refusal.to_string(),
        Ok(Some(patch)) => match cluster
            .call(api.patch(&reference.name, &PatchParams::default(), &Patch::<()>::Json(patch)))
            .await
        {
            Err(error) if error.code() == Some(422) => {
                "its job's rules need fields that cannot change any more; its driver will replace it"
                    .to_owned()
            }
            result => return result.map(drop),
        },
    };
    delete_pod(cluster, reference, false, "NotAdmitted", why).await;
    Ok(())
}

async fn settled(cluster: &Cluster, pod: &Pod) -> Result<Option<json_patch::Patch>, Refusal> {
    let requester = pod::annotation(pod, UNSETTLED).and_then(decode);
    let requester =
        requester.ok_or_else(|| Refusal::Unreadable { cause: format!("{UNSETTLED} is damaged") })?;
    let Some(admission) = decide(cluster, pod, Role::Executor, &requester).await? else { return Ok(None) };
    let mut before = json!(pod);
    let mut after = before.clone();
    record(&mut after, pod, Role::Executor, &admission)?;
    outfit::check(&typed(&after)?, Role::Executor, &admission.terms)?;
    // Puts the version that was read into the patch, so that it fails if the pod has changed since.
    *entry(&mut before, &["metadata", "resourceVersion"]) = Value::Null;
    Ok(Some(json_patch::diff(&before, &after)))
}
