//! Kill, move and priority: authorises an order, and afterwards announces it and relabels the pods.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use tracing::{info, warn};

use super::{CallError, Event, Replica, Severity, client_orders, now};
use crate::allocator::{Amendment, AppKey, Job, Order, PodRef};
use crate::policy::Refusal;
use crate::policy::names::label_value;
use crate::report::{self, AppView};
use crate::spark::annotations::{ORDER, QUEUE_LABEL, QUEUE_PATH, Requester, encode};
use crate::spark::{observe, pod};

const INTERVAL: Duration = Duration::from_millis(250);
const CONCURRENT_PATCHES: usize = 4;

#[derive(Debug, thiserror::Error)]
pub enum OrderError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the order could not be written: {0}; try again")]
    Failed(#[from] CallError),
}

impl Replica {
    /// What to store on this pod for the order. Only the leader can say.
    pub fn authorise(
        &self,
        pod: &Pod,
        order: Order,
        by: &Requester,
        commit: bool,
    ) -> Result<Amendment, Refusal> {
        if !self.is_deciding() {
            return Err(Refusal::NoLeader);
        }
        let (uid, caller) = (observe::uid(pod), (by.user.as_str(), by.groups.as_slice()));
        self.update(|ledger| {
            let trial = ledger.authorise(&uid, order.clone(), caller, false, now())?;
            // A move must not be a way round the images and sizes that the new queue allows.
            if let (Order::Move { queue }, Some(known)) = (&trial.order, ledger.pod(&uid)) {
                let (job, role) = (&known.job, known.role);
                let terms = ledger.policy().terms(queue, &job.partition, role, &job.conf.spark_version);
                pod::images(pod)
                    .try_for_each(|(container, image)| terms.check_image(container, image))
                    .and_then(|()| terms.check_size(role, &pod::spec_requests(pod)))
                    .map_err(|refusal| Refusal::NoMove { cause: refusal.fault() })?;
            }
            ledger.authorise(&uid, order, caller, commit, now())
        })
    }

    /// Gives an order for a caller whom Sparkyard has identified itself.
    pub async fn order(&self, app: &AppView, order: Order, by: &Requester) -> Result<Amendment, OrderError> {
        if !self.is_deciding() {
            return Err(Refusal::NoLeader.into());
        }
        let target = report::order_pod(&self.ledger(), app).ok_or(Refusal::NotLive)?;
        let api = self.pods(&target.namespace);
        let pod = self.as_leader(api.get_opt(&target.name)).await?;
        let pod = pod.filter(|pod| observe::uid(pod) == target.uid).ok_or(Refusal::NotLive)?;
        let amendment = self.authorise(&pod, order, by, true)?;
        let patch = json!({"metadata": {"uid": target.uid, "annotations": {ORDER: encode(&amendment)}}});
        self.as_leader(api.patch(&target.name, &PatchParams::default(), &Patch::Merge(patch))).await?;
        Ok(amendment)
    }
}

pub(super) async fn run(replica: Arc<Replica>) -> anyhow::Result<()> {
    replica.ready().await;
    loop {
        tokio::time::sleep(INTERVAL).await;
        if !replica.is_deciding() {
            continue;
        }
        if let Err(error) = client_orders::store(&replica).await {
            warn!(%error, "cannot store the orders to client-mode applications yet");
            tokio::time::sleep(INTERVAL * 4).await;
        }
        let due = replica.ledger().unamended_pods();
        let replica = &replica;
        let patches = futures::stream::iter(due).for_each_concurrent(CONCURRENT_PATCHES, |(pod, app)| async move {
            match amend(replica, &pod, &app).await {
                Err(error) if !error.is_gone() => {
                    warn!(namespace = %pod.namespace, pod = %pod.name, %error, "cannot relabel a pod yet");
                    tokio::time::sleep(INTERVAL * 4).await;
                }
                _ => {}
            }
        });
        patches.await;
    }
}

/// The pod is read afresh and patched only if it stays so, or a later order could be overwritten.
async fn amend(replica: &Replica, target: &PodRef, app: &Job) -> Result<(), CallError> {
    let api = replica.pods(&target.namespace);
    let pod = replica.call(api.get(&target.name)).await?;
    let own =
        pod::role(&pod).filter(|_| observe::uid(&pod) == target.uid).map(|role| observe::job(&pod, role));
    let (Some(own), Some(amendment)) = (own.filter(|own| own.lags_behind(app)), &app.amendment) else {
        return Ok(());
    };
    let label = label_value(&app.queue);
    let mut annotations = json!({QUEUE_PATH: (*app.queue != *label).then_some(&app.queue)});
    if own.amendment.is_some() || matches!(app.key, AppKey::Client(_)) {
        annotations[ORDER] = Value::from(encode(&amendment.announced()));
    }
    let metadata = json!({"resourceVersion": pod.metadata.resource_version, "labels": {QUEUE_LABEL: label}, "annotations": annotations});
    let patch = Patch::Merge(json!({"metadata": metadata}));
    replica.call(api.patch_metadata(&target.name, &PatchParams::default(), &patch)).await?;
    if let Some((reason, message)) = own.amendment.filter(|own| !own.announced).map(|own| own.describe()) {
        info!(namespace = %target.namespace, pod = %target.name, "{message}");
        replica.report(Event::on_pod(target, Severity::Normal, reason, message));
    }
    Ok(())
}
