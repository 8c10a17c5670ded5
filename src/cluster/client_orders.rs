//! The ConfigMap with the orders to client-mode applications. The leader writes it, and every replica follows it.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use tracing::warn;

use super::archive::{self, ArchiveError};
use super::watch::Named;
use super::{CallError, Cluster, now};
use crate::allocator::{ClientOrder, merge_orders};

const NAME: &str = "sparkyard-orders";

pub(super) async fn follow(cluster: Arc<Cluster>) -> anyhow::Result<()> {
    let mut stored = Named::<ConfigMap>::new(&cluster, cluster.api(&cluster.options.namespace), NAME);
    loop {
        let orders = stored.next().await.map(archive::contents).transpose();
        let orders = orders.inspect_err(|fault| warn!(%fault, "passing over the stored orders"));
        cluster.update(|ledger| ledger.set_client_orders(orders.ok().flatten().unwrap_or_default()));
        cluster.progress.send_modify(|progress| progress.has_orders = true);
    }
}

/// Writes the orders that are not stored yet.
pub(super) async fn store(cluster: &Cluster) -> Result<(), CallError> {
    let _turn = cluster.orders_turn.lock().await;
    let Some(changed) = cluster.ledger().unstored_orders(now()) else { return Ok(()) };
    let stored = match archive::read(&cluster.api(&cluster.options.namespace), NAME).await {
        Err(ArchiveError::Call(error)) => return Err(error),
        other => other.ok().flatten().unwrap_or_default(),
    };
    let orders = merge_orders(stored, changed, now());
    let newer_half = |orders: &Vec<ClientOrder>| {
        orders.get(orders.len().div_ceil(2)..).map(<[_]>::to_vec).filter(|half| !half.is_empty())
    };
    archive::write(cluster, NAME, Arc::new(orders.clone()), newer_half).await?;
    cluster.update(|ledger| ledger.set_client_orders(orders));
    Ok(())
}
