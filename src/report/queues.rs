//! Views of the ledger's queues.

use serde::{Deserialize, Serialize};

use super::shared::shared;
use crate::allocator::ledger::QueueId;
use crate::allocator::limits::apps::driver_limit;
use crate::allocator::{Allocator, Name, Origin};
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
    /// Whether it is a leaf that waits for room which its guarantee covers.
    #[serde(default)]
    pub starved: bool,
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

/// Parents come before their children. A partition that is closed to a queue is left out, unless the
/// queue still has pods in it.
pub fn queue_views(allocator: &Allocator) -> Vec<QueueView> {
    let ledger = allocator.ledger();
    let of_partition = |partition| {
        ledger.queues().downward().into_iter().filter_map(move |id| queue_view(allocator, id, partition))
    };
    (0..ledger.policy().partitions.len()).flat_map(of_partition).collect()
}

fn queue_view(allocator: &Allocator, id: QueueId, partition: usize) -> Option<QueueView> {
    let ledger = allocator.ledger();
    let (queues, account) = (ledger.queues(), ledger.account(id, partition));
    let (queue, name) = (&queues[id], &ledger.policy().partitions[partition].name);
    let is_shown = queue.share(name).is_some() || !account.used.is_zero() || !account.demand.is_zero();
    is_shown.then(|| QueueView {
        path: queue.path.clone(),
        partition: name.clone(),
        leaf: queue.is_leaf,
        origin: queue.origin,
        stopped: queues.upward(id).any(|id| queues[id].spec.stopped),
        starved: queue.is_leaf && allocator.guarantee(&queue.path, name).is_some_and(|(_, starved)| starved),
        guarantee: account.bounds.guarantee.clone(),
        maximum: account.bounds.maximum.clone(),
        used: shared(&(&account.used - &account.held)),
        held: shared(&account.held),
        waiting: shared(&account.demand),
        waiting_pods: account.demand.get(PODS) as i64,
        driver_limit: if queue.is_leaf {
            shared(&driver_limit(ledger, id, partition))
        } else {
            Resources::default()
        },
    })
}
