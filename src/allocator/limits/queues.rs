//! How much room a queue has left, and which of several queues is served first.

use std::cmp::Reverse;

use super::scale::Scale;
use crate::allocator::ledger::{App, Ledger, Origin, Precedence, QueueId, ROOT};
use crate::allocator::model::Wait;
use crate::resources::Resources;

/// What a queue's own maximum leaves, after what is used and what is reserved.
///
/// Pods on a cordoned node stay charged, though the node no longer adds to the partition. A queue
/// with no cap on its path is credited for them, or draining one node would idle the others.
pub fn headroom(ledger: &Ledger, queue: QueueId, partition: usize) -> Resources {
    let account = ledger.account(queue, partition);
    let headroom = &(&account.bounds.maximum - &account.used) - &account.reserved;
    let has_cap = |id| ledger.account(id, partition).has_cap;
    if ledger.is_autoscaled(partition) || ledger.queues().upward(queue).any(has_cap) {
        return headroom;
    }
    &headroom + &(ledger.queues().placed(partition) - &ledger.nodes().partition(partition).spark)
}

/// Checks an application's ask against the cap of each of its queues, and then the partition's size.
pub fn check_headroom(ledger: &Ledger, app: &App, ask: &Resources) -> Result<(), Wait> {
    let ask = ledger.policy().counted(ask);
    ledger.queues().upward(app.leaf).try_for_each(|id| check_queue(ledger, id, app, &ask))
}

/// Checks the `counted` resources of an ask against one queue. A queue with no cap of its own passes.
pub fn check_queue(ledger: &Ledger, id: QueueId, app: &App, counted: &Resources) -> Result<(), Wait> {
    let (account, queues) = (ledger.account(id, app.partition), ledger.queues());
    if id != ROOT && !account.has_cap {
        return Ok(());
    }
    let Some(resource) = counted.lacking(&headroom(ledger, id, app.partition)).next() else { return Ok(()) };
    let (needs, limit) = (counted.portion(resource), account.bounds.maximum.portion(resource));
    Err(match id {
        ROOT => Wait::ClusterFull { queue: queues[app.leaf].path.clone(), needs, size: limit },
        _ => Wait::QueueFull { queue: queues[id].path.clone(), needs, limit },
    })
}

/// Whether this room is too little for any pod.
pub fn is_exhausted(ledger: &Ledger, room: &Resources) -> bool {
    let smallest = ledger.pod_index().smallest_ask.as_ref();
    smallest.is_none_or(|smallest| !ledger.policy().counted(smallest).fits(room))
}

/// The part of a queue's headroom that YARN keeps for a blocked ask. `own` is what the queue's own
/// maximum leaves, and `room` what its parent offers within that. YARN rounds only the latter.
pub fn kept_by_yarn(ledger: &Ledger, partition: usize, own: &Resources, room: &Resources) -> Resources {
    let rounded = Scale::of(ledger, partition).round_down(&room.at_least_zero());
    let kept =
        room.iter().map(|(name, left)| (name, if left == own.get(name) { left } else { rounded.get(name) }));
    ledger.policy().counted(&kept.collect()).at_least_zero()
}

/// A queue's precedence among its siblings, or `None` if it has nothing to grant and so takes no turn.
pub fn turn(ledger: &Ledger, id: QueueId, partition: usize) -> Option<Precedence> {
    (id != ROOT && ledger.account(id, partition).asking_below > 0).then(|| precedence(ledger, id, partition))
}

pub fn precedence(ledger: &Ledger, id: QueueId, partition: usize) -> Precedence {
    let (queue, account) = (&ledger.queues()[id], ledger.account(id, partition));
    let scale = Scale::of(ledger, partition);
    let (guarantee, priority) = match (queue.origin, queue.parent) {
        // A draining queue counts as an average sibling. With no guarantee it might never drain.
        (Origin::Draining, Some(parent)) => {
            let siblings = ledger.queues()[parent].children.len() as f64;
            (scale.share(&ledger.account(parent, partition).bounds.guarantee) / siblings, 0)
        }
        _ => (scale.share(&scale.whole(&account.bounds.guarantee)), queue.spec.priority),
    };
    let (used, step) = (scale.share(&account.used), &ledger.policy().minimum_allocation);
    let fill = if guarantee > 0.0 { used / guarantee.max(scale.share(step)) } else { used };
    Precedence {
        has_no_guarantee: guarantee <= 0.0,
        has_its_guarantee: fill >= 1.0,
        priority: Reverse(priority),
        // The fill is rounded, so that equal fills tie however the division falls.
        fill: (fill * 1e9).round().abs().to_bits(),
        guarantee: Reverse(guarantee.abs().to_bits()),
    }
}

/// Names the queues whose remembered turns differ from what they come to now.
pub fn recount_turns(ledger: &Ledger) -> Vec<String> {
    let (queues, mut found) = (ledger.queues(), Vec::new());
    for id in queues.downward().into_iter().filter(|_| queues.is_divided()) {
        let queue = &queues[id];
        for (partition, account) in queue.accounts.iter().enumerate() {
            let fresh = turn(ledger, id, partition).map(|precedence| (precedence, queue.position, id));
            let of_children =
                queue.children.iter().filter_map(|child| ledger.account(*child, partition).turn);
            if !account.is_turn_stale && account.turn != fresh || account.turns != of_children.collect() {
                found.push(format!("queue {}: its turns differ from their recount", queue.path));
            }
        }
    }
    found
}
