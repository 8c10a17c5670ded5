//! Authorises orders, gives one for a caller of the dashboard or an API, whom Sparkyard has identified
//! itself, and waits until one is stored.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::api::{CallError, DEADLINE, within};
use super::config_maps::{ORDERS_NAME, contents_or_default};
use super::replica::Replica;
use crate::allocator::{Amendment, ClientOrder, Order, PodRef};
use crate::policy::Refusal;
use crate::report::{self, AppView};
use crate::spark::annotations::{ORDER, Requester, encode};
use crate::spark::{WholePod, observe};

/// How long an order waits for the watch to show the one before it.
const PATIENCE: Duration = Duration::from_secs(1);
/// How long a caller waits for its order to be stored. A follower that forwarded the call waits 5 s.
const STORED_WITHIN: Duration = Duration::from_secs(4);
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(200);

#[derive(Debug, thiserror::Error)]
pub enum OrderError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the order could not be written: {0}; try again")]
    Failed(#[from] CallError),
    #[error(
        "Sparkyard has not stored the order yet, and may lose it; give it again if the job goes on as before"
    )]
    Unstored,
}

/// What to store on this pod for an order. Without `commit`, it is a dry run.
pub async fn authorise_order(
    replica: &Replica,
    pod: &WholePod,
    order: Order,
    by: &Requester,
    commit: bool,
) -> Result<Amendment, Refusal> {
    let give_up = Instant::now() + PATIENCE;
    loop {
        match replica.update(|controller| controller.authorise(pod, order.clone(), by, commit)) {
            Err(Refusal::OrderUnderWay) if Instant::now() < give_up => {
                tokio::time::sleep(PATIENCE / 20).await
            }
            verdict => return verdict,
        }
    }
}

pub async fn give_order(
    replica: &Replica,
    app: &AppView,
    order: Order,
    by: &Requester,
) -> Result<Amendment, OrderError> {
    if !replica.is_deciding() {
        return Err(Refusal::NoLeader.into());
    }
    if app.observed.is_some() {
        return Err(Refusal::NotEnforced { namespace: app.namespace.to_string() }.into());
    }
    let target = replica.read(|ledger| report::order_pod(ledger, app)).ok_or(Refusal::NotLive)?;
    let api = replica.pods(&target.namespace);
    let pod = within(DEADLINE, api.get_opt(&target.name)).await?;
    let pod = pod.filter(|pod| observe::uid(pod) == target.uid).ok_or(Refusal::NotLive)?;
    let amendment = authorise_order(replica, &pod, order, by, true).await?;
    let patch = json!({"metadata": {"uid": target.uid, "annotations": {ORDER: encode(&amendment)}}});
    within(DEADLINE, api.patch(&target.name, &PatchParams::default(), &Patch::Merge(patch))).await?;
    until_stored(&replica.own(), app, &target, &amendment, STORED_WITHIN).await?;
    Ok(amendment)
}

/// An order to a client-mode job can go with the executor that it was written on, until the leader has
/// stored it. Any other is safe on its driver. `api` is for Sparkyard's namespace.
pub async fn until_stored(
    api: &Api<ConfigMap>,
    app: &AppView,
    pod: &PodRef,
    written: &Amendment,
    patience: Duration,
) -> Result<(), OrderError> {
    if !app.client_mode {
        return Ok(());
    }
    let waiting = async {
        loop {
            tokio::time::sleep(LOOK_AGAIN_AFTER).await;
            let stored: Vec<ClientOrder> = match within(DEADLINE, api.get_opt(ORDERS_NAME)).await {
                Err(error) if error.code() == Some(403) => return Err(error.into()),
                found => contents_or_default(found.ok().flatten()),
            };
            if stored.iter().any(|order| order.covers(&app.id, pod, written)) {
                return Ok(());
            }
        }
    };
    tokio::time::timeout(patience, waiting).await.unwrap_or(Err(OrderError::Unstored))
}
