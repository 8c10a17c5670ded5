//! Whether kube-scheduler's scoring has anything to weigh for a pod.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use crate::allocator::SOFT_TAINT;
use crate::policy::SpotNodes;
use crate::spark::pod::role;
use crate::spark::spot;

/// Whether the pod says anything by which kube-scheduler would rank the nodes that fit it.
/// What the `spot` setting has added does not count, as the pod's reserved node already follows it.
pub fn has_preference(pod: &Pod, spot_nodes: impl Fn() -> Arc<SpotNodes>) -> bool {
    let Some(spec) = &pod.spec else { return false };
    let has_affinity = spec.affinity.as_ref().is_some_and(|affinity| {
        let nodes = affinity.node_affinity.as_ref();
        let preferred =
            nodes.and_then(|nodes| nodes.preferred_during_scheduling_ignored_during_execution.as_ref());
        let ours = || role(pod).map(|role| spot::preferences(role, &spot_nodes()));
        preferred.is_some_and(|terms| json!(terms) != json!(ours()))
            || affinity.pod_affinity.is_some()
            || affinity.pod_anti_affinity.is_some()
    });
    let tolerates_soft_taints = (spec.tolerations.iter().flatten())
        .any(|toleration| matches!(toleration.effect.as_deref(), None | Some("" | SOFT_TAINT)));
    let claims_storage = (spec.volumes.iter().flatten())
        .any(|volume| volume.persistent_volume_claim.is_some() || volume.ephemeral.is_some());
    // kube-scheduler spreads the pods of one of these by default.
    let has_siblings = (pod.metadata.owner_references.iter().flatten())
        .any(|owner| matches!(owner.kind.as_str(), "StatefulSet" | "ReplicaSet"));
    has_affinity
        || tolerates_soft_taints
        || claims_storage
        || has_siblings
        || spec.topology_spread_constraints.is_some()
        || spec.resource_claims.is_some()
}
