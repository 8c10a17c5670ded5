//! Goes through the Spark pods that are in no queue. It finishes the admission of executors whose
//! driver could not be looked up at the time, and has pods adopted that missed the webhook.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use tracing::warn;

use super::adopt::adopt;
use super::identify::decide;
use crate::allocator::{PodRef, Time, Uid};
use crate::json::entry;
use crate::kubernetes::{CallError, Replica, UnadmittedPod, delete_pod, now};
use crate::policy::{Refusal, Role};
use crate::spark::admission::Decision;
use crate::spark::annotations::{UNSETTLED, decode};
use crate::spark::pod::typed;
use crate::spark::{observe, patch, pod, terms};

const INTERVAL: Duration = Duration::from_millis(250);
const RETRY_AFTER: Duration = Duration::from_secs(1);
const CONCURRENT_PODS: usize = 8;
/// API servers call new webhooks within this time. A driver that is created later and is in no
/// queue was left alone on purpose, as the admission of drivers fails closed.
const INSTALL_TAKES: Duration = Duration::from_secs(10);

pub async fn run(replica: Arc<Replica>) -> anyhow::Result<()> {
    replica.ready().await;
    let mut not_before: HashMap<Uid, Time> = HashMap::new();
    loop {
        tokio::time::sleep(INTERVAL).await;
        let since = replica.ledger().governed_since();
        let Some(since) = since.filter(|_| replica.is_deciding()) else { continue };
        let (all, start) = (replica.unadmitted.all(), now());
        let listed: HashSet<_> = all.iter().map(|found| &found.pod.uid).collect();
        not_before.retain(|uid, time| *time > start && listed.contains(uid));
        let due = candidates(&replica, &all, since)
            .into_iter()
            .filter(|found| !not_before.contains_key(&found.pod.uid));
        let attempts: Vec<_> = due.map(|found| attempt(&replica, found, &all, since)).collect();
        let pauses: Vec<_> =
            futures::stream::iter(attempts).buffer_unordered(CONCURRENT_PODS).collect().await;
        not_before.extend(pauses);
    }
}

/// The pods whose turn it is. Of a job that is in no queue yet that is only its first pod, the
/// driver if it has one: the others follow once the ledger has the job.
fn candidates<'a>(replica: &Replica, all: &'a [UnadmittedPod], since: Time) -> Vec<&'a UnadmittedPod> {
    let mut by_job: HashMap<_, Vec<_>> = HashMap::new();
    for found in all.iter().filter(|found| found.role == Role::Driver || !found.is_terminating) {
        by_job.entry((&found.pod.namespace, &found.app_id)).or_default().push(found);
    }
    let mut due = Vec::new();
    for ((namespace, id), mut pods) in by_job {
        pods.sort_by_key(|found| (found.role != Role::Driver, found.created));
        let is_known = replica.ledger().jobs_named(namespace, id).next().is_some();
        due.extend(pods.into_iter().enumerate().filter_map(|(index, found)| {
            let may_be_ours = !found.names_other_scheduler && !found.is_terminating;
            let is_due = match found.role {
                Role::Driver => may_be_ours && found.created < since + INSTALL_TAKES,
                Role::Executor => found.is_unsettled || is_known || may_be_ours && index == 0,
            };
            is_due.then_some(found)
        }));
    }
    due
}

/// Returns when to look at the pod again if it is still in no queue then.
async fn attempt(
    replica: &Replica,
    found: &UnadmittedPod,
    all: &[UnadmittedPod],
    since: Time,
) -> (Uid, Time) {
    let reference = &found.pod;
    let work = async {
        let pod = replica.call(replica.pods(&reference.namespace).get_opt(&reference.name)).await?;
        match pod.filter(|pod| observe::uid(pod) == reference.uid) {
            Some(pod) if observe::is_unsettled(&pod) => {
                settle(replica, reference, &pod).await.map(|()| RETRY_AFTER)
            }
            Some(pod) if !observe::is_admitted(&pod) => adopt(replica, &pod, found.role, all, since).await,
            _ => Ok(RETRY_AFTER),
        }
    };
    let pause = work.await.unwrap_or_else(|error| {
        // A conflict only means that the pod has changed since it was read.
        if error.is_gone() {
            return Duration::ZERO;
        }
        warn!(namespace = %reference.namespace, pod = %reference.name, %error, "cannot put a pod in its queue yet");
        RETRY_AFTER
    });
    (reference.uid.clone(), now() + pause)
}

/// Patches the pod where that is enough. Otherwise it is deleted, which Spark does not count as a
/// failure: the driver makes another, and that one is admitted or refused in the usual way.
async fn settle(replica: &Replica, reference: &PodRef, pod: &Pod) -> Result<(), CallError> {
    let api = replica.pods(&reference.namespace);
    if !observe::is_live_spark_pod(pod) {
        return Ok(());
    }
    let why = match settled(replica, pod).await {
        Ok(None) => return Ok(()),
        Err(refusal) => refusal.to_string(),
        Ok(Some(patch)) => match replica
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
    delete_pod(replica, reference, false, "NotAdmitted", why).await;
    Ok(())
}

async fn settled(replica: &Replica, pod: &Pod) -> Result<Option<json_patch::Patch>, Refusal> {
    let requester = pod::annotation(pod, UNSETTLED).and_then(decode);
    let requester =
        requester.ok_or_else(|| Refusal::Unreadable { cause: format!("{UNSETTLED} is damaged") })?;
    let Decision::Admitted(admission) = decide(replica, pod, Role::Executor, &requester).await? else {
        let owner = pod::owning_pod(&pod.metadata).map(|owner| Uid::from(owner.uid.as_str()));
        let is_foreign = owner.is_some_and(|owner| replica.unadmitted.has_driver(&owner));
        return if is_foreign { Err(Refusal::DriverInNoQueue) } else { Ok(None) };
    };
    let mut before = json!(pod);
    let mut after = before.clone();
    patch::apply_admission(&mut after, pod, Role::Executor, &admission)?;
    terms::check(&typed(&after)?, Role::Executor, &admission.terms)?;
    // Puts the version that was read into the patch, so that it fails if the pod has changed since.
    *entry(&mut before, &["metadata", "resourceVersion"]) = Value::Null;
    Ok(Some(json_patch::diff(&before, &after)))
}
