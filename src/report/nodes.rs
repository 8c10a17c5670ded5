//! Views of the ledger's nodes.

use serde::{Deserialize, Serialize};

use super::shared::shared;
use crate::allocator::{Allocator, Name};
use crate::resources::{PODS, Resources};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
pub enum NodeState {
    Ready,
    Cordoned,
    NotReady,
    /// By the policy's `nodes`.
    Excluded,
    /// Neither its partition nor any Spark pod tolerates its taints.
    Tainted,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeView {
    pub name: Name,
    pub partition: String,
    pub state: NodeState,
    pub allocatable: Resources,
    /// The requests of Spark's pods on it.
    pub used: Resources,
    /// The requests of all other pods.
    pub foreign: Resources,
    /// Kept for executors to come, and for pods on their way here.
    pub held: Resources,
    /// What Spark can still get here, which is nothing unless the node is `Ready`.
    pub free: Resources,
    pub spark_pods: i64,
}

pub fn node_view(allocator: &Allocator, name: &str) -> Option<NodeView> {
    let (policy, entry) = (allocator.policy(), allocator.ledger().nodes().get(name)?);
    let node = entry.node.as_ref()?;
    let state = match () {
        () if entry.usable_in.is_some() => NodeState::Ready,
        () if node.not_ready_since.is_some() => NodeState::NotReady,
        () if node.cordoned => NodeState::Cordoned,
        () if !policy.takes_node(name) => NodeState::Excluded,
        () => NodeState::Tainted,
    };
    Some(NodeView {
        name: node.name.clone(),
        partition: policy.partitions[policy.partition_for(&node.labels)].name.clone(),
        state,
        allocatable: shared(&node.allocatable),
        used: shared(&entry.spark),
        foreign: shared(&entry.foreign),
        held: shared(&entry.reserved),
        free: if state == NodeState::Ready { shared(&entry.free) } else { Resources::default() },
        spark_pods: entry.spark.get(PODS) as i64,
    })
}
