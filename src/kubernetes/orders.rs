//! Authorises orders, and gives one for a caller of the dashboard or an API, whom Sparkyard has
//! identified itself.

use std::time::{Duration, Instant};

use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::api::{CallError, DEADLINE, within};
use super::replica::Replica;
use crate::allocator::{Amendment, Order};
use crate::policy::Refusal;
use crate::report::{self, AppView};
use crate::spark::annotations::{ORDER, Requester, encode};
use crate::spark::{WholePod, observe};

/// How long an order waits for the watch to show the one before it.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum OrderError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the order could not be written: {0}; try again")]
    Failed(#[from] CallError),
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
    Ok(amendment)
}
