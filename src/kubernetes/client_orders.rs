//! The ConfigMap with the orders to client-mode applications. The leader writes it, and every replica follows it.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use tracing::warn;

use super::config_maps::{self, StoreError};
use super::watch::Named;
use super::{CallError, Replica, now};
use crate::allocator::{ClientOrder, merge_orders};

const NAME: &str = "sparkyard-orders";

pub(super) async fn follow(replica: Arc<Replica>) -> anyhow::Result<()> {
    let mut stored = Named::<ConfigMap>::new(&replica, replica.api(&replica.options.namespace), NAME);
    loop {
        let orders = stored.next().await.map(config_maps::contents).transpose();
        let orders = orders.inspect_err(|fault| warn!(%fault, "passing over the stored orders"));
        replica.update(|ledger| ledger.set_client_orders(orders.ok().flatten().unwrap_or_default()));
        replica.progress.send_modify(|progress| progress.has_orders = true);
    }
}

/// Writes the orders that are not stored yet.
pub(super) async fn store(replica: &Replica) -> Result<(), CallError> {
    let _turn = replica.orders_turn.lock().await;
    let Some(changed) = replica.ledger().unstored_orders(now()) else { return Ok(()) };
    let stored = match config_maps::read(&replica.api(&replica.options.namespace), NAME).await {
        Err(StoreError::Call(error)) => return Err(error),
        other => other.ok().flatten().unwrap_or_default(),
    };
    let orders = merge_orders(stored, changed, now());
    let newer_half = |orders: &Vec<ClientOrder>| {
        orders.get(orders.len().div_ceil(2)..).map(<[_]>::to_vec).filter(|half| !half.is_empty())
    };
    config_maps::write(replica, NAME, Arc::new(orders.clone()), newer_half).await?;
    replica.update(|ledger| ledger.set_client_orders(orders));
    Ok(())
}
