//! Gives an order for a caller of the dashboard or an API, whom Sparkyard has identified itself.

use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::api::{CallError, DEADLINE, within};
use super::replica::Replica;
use crate::allocator::{Amendment, Order};
use crate::policy::Refusal;
use crate::report::{self, AppView};
use crate::spark::annotations::{ORDER, Requester, encode};
use crate::spark::observe;

#[derive(Debug, thiserror::Error)]
pub enum OrderError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the order could not be written: {0}; try again")]
    Failed(#[from] CallError),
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
    let target = replica.read(|ledger| report::order_pod(ledger, app)).ok_or(Refusal::NotLive)?;
    let api = replica.pods(&target.namespace);
    let pod = within(DEADLINE, api.get_opt(&target.name)).await?;
    let pod = pod.filter(|pod| observe::uid(pod) == target.uid).ok_or(Refusal::NotLive)?;
    let amendment = replica.update(|controller| controller.authorise(&pod, order, by, true))?;
    let patch = json!({"metadata": {"uid": target.uid, "annotations": {ORDER: encode(&amendment)}}});
    within(DEADLINE, api.patch(&target.name, &PatchParams::default(), &Patch::Merge(patch))).await?;
    Ok(amendment)
}
