//! Reads which nodes the volumes of some claims can reach.

use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::api::core::v1::{NodeSelector, PersistentVolume, PersistentVolumeClaim};
use kube::Api;

use super::replica::Replica;
use crate::allocator::Name;
use crate::spark::volumes::VolumeNodes;

/// Leaves out a claim that is not bound, or that cannot be read in time. kube-scheduler still checks those.
pub async fn volume_nodes(
    replica: &Replica,
    namespace: &str,
    claims: &[Name],
    deadline: Duration,
) -> VolumeNodes {
    let reads = claims.iter().map(|claim| tokio::time::timeout(deadline, read(replica, namespace, claim)));
    join_all(reads).await.into_iter().filter_map(|found| found.ok()?).collect()
}

async fn read(replica: &Replica, namespace: &str, claim: &str) -> Option<NodeSelector> {
    // The name goes into a URL, and the API server has not checked the pod yet.
    claim.chars().all(|letter| letter.is_ascii_alphanumeric() || "-.".contains(letter)).then_some(())?;
    let claim = replica.api::<PersistentVolumeClaim>(namespace).get(claim).await.ok()?;
    let is_bound =
        claim.status?.phase.as_deref() == Some("Bound") && claim.metadata.deletion_timestamp.is_none();
    let name = claim.spec?.volume_name.filter(|_| is_bound)?;
    Api::<PersistentVolume>::all(replica.client.clone()).get(&name).await.ok()?.spec?.node_affinity?.required
}
