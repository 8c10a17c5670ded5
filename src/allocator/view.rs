//! Copies of the ledger's queues and nodes, for people and programs to read.
//!
//! The views are the JSON API and are stored in the status and the history: fields may be added,
//! with a default, and never removed.

use serde::{Deserialize, Serialize};

use super::Allocator;
use super::model::{Grant, Name, Uid};
use super::queues::Origin;
use crate::policy::Calculator;
use crate::resources::{PODS, Resources};

/// One queue in one partition.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueView {
    pub path: Name,
    pub partition: String,
    pub leaf: bool,
    pub origin: Origin,
    /// Whether it, or a queue above it, takes no new jobs.
    pub stopped: bool,
    pub guarantee: Resources,
    pub maximum: Resources,
    /// The requests of granted pods.
    pub used: Resources,
    /// Room kept for executors that have not come yet.
    pub held: Resources,
    pub waiting: Resources,
    pub waiting_pods: i64,
    /// What `maxDriverShare` comes to, in a leaf. Only the leader's own report has it.
    #[serde(skip)]
    pub driver_limit: Resources,
}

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
    pub free: Resources,
    pub spark_pods: i64,
}

/// Only the resources that queues share.
pub fn shared(amounts: &Resources) -> Resources {
    amounts.only(|name| Calculator::Dominant.counts(name)).at_least_zero()
}

impl Allocator {
    /// Parents come before their children. A partition that is closed to a queue is left out.
    pub fn queue_views(&self) -> Vec<QueueView> {
        let mut views = Vec::new();
        for (index, partition) in self.policy.partitions.iter().enumerate() {
            for id in self.queues.downward() {
                let (queue, account) = (&self.queues[id], self.account(id, index));
                if queue.share(&partition.name).is_some()
                    || !account.used.is_zero()
                    || !account.demand.is_zero()
                {
                    views.push(QueueView {
                        path: queue.path.clone(),
                        partition: partition.name.clone(),
                        leaf: queue.is_leaf,
                        origin: queue.origin,
                        stopped: self.queues.upward(id).any(|id| self.queues[id].spec.stopped),
                        guarantee: account.bounds.guarantee.clone(),
                        maximum: account.bounds.maximum.clone(),
                        used: shared(&(&account.used - &account.held)),
                        held: shared(&account.held),
                        waiting: shared(&account.demand),
                        waiting_pods: account.demand.get(PODS) as i64,
                        driver_limit: if queue.is_leaf {
                            shared(&self.driver_limit(id, index))
                        } else {
                            Resources::default()
                        },
                    });
                }
            }
        }
        views
    }

    /// A leaf's guarantee, and whether it waits with an ask that the guarantee covers.
    pub fn guarantee(&self, leaf: &str, partition: &str) -> Option<(&Resources, bool)> {
        let partition = self.policy.partitions.iter().position(|known| known.name == partition)?;
        let leaf = self.queues.find(leaf, true)?;
        Some((&self.account(leaf, partition).bounds.guarantee, self.starves(leaf, partition)))
    }

    /// A pod's grant, and the node on which it has room until it is bound.
    pub fn reservation(&self, uid: &Uid) -> Option<(&Grant, Option<&Name>)> {
        let entry = self.pods.get(uid)?;
        Some((entry.grant.as_ref()?, entry.plan.as_ref()))
    }

    pub fn node_view(&self, name: &str) -> Option<NodeView> {
        let host = self.nodes.get(name)?;
        let node = host.node.as_ref()?;
        let state = match () {
            () if host.usable_in.is_some() => NodeState::Ready,
            () if node.not_ready_since.is_some() => NodeState::NotReady,
            () if node.cordoned => NodeState::Cordoned,
            () if !self.policy.takes_node(name) => NodeState::Excluded,
            () => NodeState::Tainted,
        };
        Some(NodeView {
            name: node.name.clone(),
            partition: self.policy.partitions[self.policy.partition_for(&node.labels)].name.clone(),
            state,
            allocatable: shared(&node.allocatable),
            used: shared(&host.spark),
            foreign: shared(&host.foreign),
            held: shared(&host.reserved),
            free: shared(&host.free),
            spark_pods: host.spark.get(PODS) as i64,
        })
    }
}
