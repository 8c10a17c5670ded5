//! Ties a pod to the nodes that its bound volumes can reach.
//!
//! kube-scheduler does that by itself. Written into the pod's own node affinity, it also reaches the
//! ledger, which would otherwise hold and clear room where the pod cannot run.

use k8s_openapi::api::core::v1::{NodeSelector, Pod};
use serde_json::{Value, json};

use super::affinity::require;
use crate::allocator::{Name, is_zone_label};

/// The node affinity of each of some volumes.
pub type VolumeNodes = Vec<NodeSelector>;

/// More claims than this are left to kube-scheduler.
const MOST_CLAIMS: usize = 16;

pub fn claims(pod: &Pod) -> Vec<Name> {
    let volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    let claims = volumes.filter_map(|volume| volume.persistent_volume_claim.as_ref());
    claims.map(|claim| claim.claim_name.as_str().into()).take(MOST_CLAIMS).collect()
}

pub fn apply(spec: &mut Value, volumes: &VolumeNodes) {
    apply_where(spec, volumes, |_| true);
}

/// For a prediction that stands for all of a job's executors, of which each may have its own volume.
pub fn apply_zones(spec: &mut Value, volumes: &VolumeNodes) {
    apply_where(spec, volumes, is_zone_label);
}

fn apply_where(spec: &mut Value, volumes: &VolumeNodes, is_wanted: fn(&str) -> bool) {
    // kube-scheduler translates these old labels for a volume that has moved to a CSI driver.
    let is_used = |key: &str| is_wanted(key) && !key.starts_with("failure-domain.beta.");
    for volume in volumes {
        let ways = volume.node_selector_terms.iter().map(|term| {
            let expressions = term.match_expressions.iter().flatten();
            expressions
                .filter(|expression| is_used(&expression.key))
                .map(|expression| json!(expression))
                .collect()
        });
        let ways: Vec<Vec<Value>> = ways.collect();
        if ways.iter().all(|way| !way.is_empty()) {
            require(spec, &ways);
        }
    }
}
