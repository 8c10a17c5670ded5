//! Finds out whose job a new Spark pod belongs to. `/mutate` and `/validate` both start here.

use k8s_openapi::api::core::v1::Pod;

use super::driver;
use crate::cluster::Cluster;
use crate::policy::{Refusal, Role};
use crate::spark::admission::{self, Decision, Installation};
use crate::spark::annotations::Requester;

/// Looks up the pod's driver, and applies the rules of admission.
pub async fn decide(
    cluster: &Cluster,
    pod: &Pod,
    role: Role,
    requester: &Requester,
) -> Result<Decision, Refusal> {
    let lookup = driver::of(cluster, pod, role, requester).await;
    let installation = Installation {
        scheduler: cluster.options.scheduler_name.as_deref(),
        has_policy: cluster.has_policy(),
    };
    admission::decide(&cluster.ledger(), installation, pod, role, requester, &lookup)
}

pub fn require_policy(cluster: &Cluster) -> Result<(), Refusal> {
    if cluster.has_policy() { Ok(()) } else { Err(Refusal::NoPolicy) }
}
