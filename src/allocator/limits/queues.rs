//! How much room a queue has left, and which of several queues is served first.

use std::cmp::Reverse;
use std::iter::successors;

use super::scale::Scale;
use crate::allocator::ledger::{App, Ledger, Origin, Precedence, QueueId, ROOT};
use crate::allocator::model::Wait;
use crate::policy::{QueueOrdering, Share};
use crate::resources::{CPU, MEMORY, Resources, float};

/// What a queue's own maximum leaves, after what is used and what is reserved.
///
/// Pods on a cordoned node stay charged, though the node no longer adds to the partition. A queue
/// with no cap on its path is credited for them, or draining one node would idle the others.
pub fn headroom(ledger: &Ledger, queue: QueueId, partition: usize) -> Resources {
    let account = ledger.account(queue, partition);
    let headroom = &(&account.bounds.maximum - &account.used) - &account.reserved;
    let has_cap = |id| ledger.account(id, partition).has_cap;
    if ledger.scales_to(partition).is_some() || ledger.queues().upward(queue).any(has_cap) {
        return headroom;
    }
    &headroom + &(ledger.queues().placed(partition) - &ledger.nodes().partition(partition).spark)
}

/// Checks an application's ask against the cap of each of its queues, and then the partition's size.
pub fn check_headroom(ledger: &Ledger, app: &App, ask: &Resources) -> Result<(), Wait> {
    check_headroom_in(ledger, (app.leaf, app.partition), ask)
}

/// The same for any leaf queue and partition.
pub fn check_headroom_in(ledger: &Ledger, at: (QueueId, usize), ask: &Resources) -> Result<(), Wait> {
    let ask = ledger.policy().counted(ask);
    ledger.queues().upward(at.0).try_for_each(|id| check_queue(ledger, id, at, &ask))
}

/// Checks the `counted` resources of an ask against one queue. A queue with no cap of its own passes.
pub fn check_queue(
    ledger: &Ledger,
    id: QueueId,
    (leaf, partition): (QueueId, usize),
    counted: &Resources,
) -> Result<(), Wait> {
    let (account, queues) = (ledger.account(id, partition), ledger.queues());
    if id != ROOT && !account.has_cap {
        return Ok(());
    }
    let Some(resource) = counted.lacking(&headroom(ledger, id, partition)).next() else { return Ok(()) };
    let maximum = |id| ledger.account(id, partition).bounds.maximum.get(resource);
    // A cap that its parent's maximum cuts down is not the limit, and raising it would do nothing.
    let is_cut_by = |id: QueueId, parent: QueueId| {
        let larger = &ledger.account(parent, partition).bounds.maximum + counted;
        let share = queues[id].share(&ledger.policy().partitions[partition].name);
        maximum(parent) == maximum(id)
            && share.is_some_and(|share| share.maximum(&larger).get(resource) > maximum(id))
    };
    let same = successors(Some(id), |id| queues[*id].parent.filter(|parent| is_cut_by(*id, *parent)));
    let is_full = |above: &QueueId| counted.get(resource) > headroom(ledger, *above, partition).get(resource);
    let id = same.filter(is_full).last().unwrap_or(id);
    let account = ledger.account(id, partition);
    let (needs, limit) = (counted.portion(resource), account.bounds.maximum.portion(resource));
    let is_reached = account.used.get(resource) >= maximum(id);
    // A larger guarantee wins back only the executors of other queues.
    let (own, drivers) = (ledger.account(leaf, partition), &ledger.account(ROOT, partition).granted_drivers);
    let staying = own.used.get(resource) + drivers.get(resource) - own.granted_drivers.get(resource);
    let capacity_helps = staying + counted.get(resource) <= maximum(ROOT);
    Err(match id {
        ROOT => Wait::ClusterFull {
            queue: queues[leaf].path.clone(),
            needs,
            executors: 0,
            size: limit,
            is_reached,
            capacity_helps,
        },
        _ => Wait::QueueFull { queue: queues[id].path.clone(), needs, executors: 0, limit, is_reached },
    })
}

/// The first of an application's queues that is over its own maximum in a resource of `requests`,
/// once what `freed` gives for it is gone. Room that is only reserved does not count.
pub fn passed_maximum(
    ledger: &Ledger,
    (leaf, partition): (QueueId, usize),
    requests: &Resources,
    freed: impl Fn(QueueId) -> Resources,
) -> Option<QueueId> {
    let counted = ledger.policy().counted(requests);
    ledger.queues().upward(leaf).filter(|id| ledger.account(*id, partition).has_cap).find(|id| {
        let account = ledger.account(*id, partition);
        let staying = &account.used - &freed(*id);
        counted.iter().any(|(name, _)| staying.get(name) > account.bounds.maximum.get(name))
    })
}

/// Whether this room is too little for any pod.
pub fn is_exhausted(ledger: &Ledger, room: &Resources) -> bool {
    let smallest = ledger.pod_index().smallest_ask.as_ref();
    smallest.is_none_or(|smallest| !ledger.policy().counted(smallest).fits(room))
}

/// The part of a queue's headroom that YARN keeps for a blocked ask. `own` is what the queue's own
/// maximum leaves, and `offered` what its parent offers. YARN rounds only the latter down to its step.
pub fn kept_by_yarn(ledger: &Ledger, partition: usize, own: &Resources, offered: &Resources) -> Resources {
    let scale = Scale::of(ledger, partition);
    let kept = scale.whole(&own.at_least_zero()).min(&scale.round_down(&offered.at_least_zero()));
    ledger.policy().counted(&kept)
}

/// A queue's precedence among its siblings, or `None` if it has nothing to grant and so takes no turn.
pub fn turn(ledger: &Ledger, id: QueueId, partition: usize) -> Option<Precedence> {
    (id != ROOT && ledger.account(id, partition).asking_below > 0).then(|| precedence(ledger, id, partition))
}

pub fn precedence(ledger: &Ledger, id: QueueId, partition: usize) -> Precedence {
    let (queue, account) = (&ledger.queues()[id], ledger.account(id, partition));
    let scale = Scale::of(ledger, partition);
    match queue.parent.map(|parent| ledger.queues()[parent].spec.settings.queue_ordering) {
        Some(QueueOrdering::Fair) => return by_weight(ledger, id, partition, MEMORY, None),
        Some(QueueOrdering::Drf) => {
            let dominant = scale.dominant(&account.used).1;
            return by_weight(
                ledger,
                id,
                partition,
                dominant,
                Some(if dominant == MEMORY { CPU } else { MEMORY }),
            );
        }
        Some(QueueOrdering::Guarantee) | None => {}
    }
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

/// The order of YARN's FairScheduler in one resource. First come the queues below their `minCapacity`, by the
/// part of it that they have. The rest go by their use for each unit of weight. `next` breaks a tie.
fn by_weight(
    ledger: &Ledger,
    id: QueueId,
    partition: usize,
    resource: &str,
    next: Option<&str>,
) -> Precedence {
    let queue = &ledger.queues()[id];
    let share = queue.share(&ledger.policy().partitions[partition].name);
    let (minimum, weight) =
        (|name| share.map_or(0, |share| share.minimum(name)), share.and_then(Share::weight).unwrap_or(1.0));
    let (used, size) = (&ledger.account(id, partition).used, Scale::of(ledger, partition).size);
    let is_needy = used.get(resource) < minimum(resource);
    let fill = |name| {
        let unit = float(size.get(name).max(1)) * if weight > 0.0 { weight } else { 1.0 };
        let fill = float(used.get(name)) / if is_needy { float(minimum(name).max(1)) } else { unit };
        (fill * 1e12).round().abs().to_bits()
    };
    Precedence {
        has_no_guarantee: !is_needy && weight <= 0.0,
        has_its_guarantee: !is_needy,
        priority: Reverse(if queue.origin == Origin::Draining { 0 } else { queue.spec.priority }),
        fill: fill(resource),
        guarantee: Reverse(!next.map_or(0, fill)),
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
