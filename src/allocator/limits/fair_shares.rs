//! A queue's fair share: its part of a partition when only the queues that have work count.

use foldhash::{HashMap, HashSet};

use crate::allocator::ledger::{Ledger, Origin, QueueId, ROOT};
use crate::policy::{Share, Taker, divide_fairly};
use crate::resources::{Resources, float, scale};

/// The fair share of each queue that has work. None is below its queue's guarantee.
pub struct FairShares(HashMap<QueueId, Resources>);

impl FairShares {
    pub fn of(ledger: &Ledger, partition: usize) -> Self {
        let whole = ledger.policy().counted(&ledger.account(ROOT, partition).present_guarantee);
        let (mut shares, mut open) = (HashMap::default(), vec![(ROOT, whole)]);
        while let Some((id, share)) = open.pop() {
            let children = with_work(ledger, id, partition);
            open.extend(children.iter().copied().zip(divide(ledger, partition, &share, &children)));
            shares.insert(id, share);
        }
        Self(shares)
    }

    pub fn get(&self, queue: QueueId) -> Option<&Resources> {
        self.0.get(&queue)
    }
}

/// One queue's fair share, if it has work. It looks only at the siblings on the way to that queue.
pub fn fair_share(ledger: &Ledger, queue: QueueId, partition: usize) -> Option<Resources> {
    let Some(parent) = ledger.queues()[queue].parent else {
        return Some(ledger.policy().counted(&ledger.account(ROOT, partition).present_guarantee));
    };
    let siblings = with_work(ledger, parent, partition);
    let index = siblings.iter().position(|sibling| *sibling == queue)?;
    Some(divide(ledger, partition, &fair_share(ledger, parent, partition)?, &siblings).swap_remove(index))
}

fn with_work(ledger: &Ledger, parent: QueueId, partition: usize) -> Vec<QueueId> {
    // A leaf whose first driver is about to be let in has nothing and asks for nothing yet.
    let starting = ledger.queues().with_runnable().iter().filter(|(_, of)| *of == partition);
    let starting: HashSet<_> = starting.flat_map(|(leaf, _)| ledger.queues().upward(*leaf)).collect();
    let has_work = |child: &QueueId| {
        let account = ledger.account(*child, partition);
        account.asking_below > 0 || !account.used.is_zero() || starting.contains(child)
    };
    ledger.queues()[parent].children.iter().copied().filter(has_work).collect()
}

/// Guarantees are met first, then minimums. The rest goes by the weights, or where a child has none, by the
/// guarantees.
fn divide(ledger: &Ledger, partition: usize, whole: &Resources, children: &[QueueId]) -> Vec<Resources> {
    let share = |id: QueueId| ledger.queues()[id].share(&ledger.policy().partitions[partition].name);
    let weight = |id: &QueueId| match ledger.queues()[*id].origin {
        Origin::Draining => Some(0.0),
        _ => share(*id).map_or(Some(0.0), Share::weight),
    };
    let weights: Option<Vec<_>> = children.iter().map(weight).collect();
    let mut shares = vec![Resources::default(); children.len()];
    for (resource, amount) in whole.iter() {
        let (mut to_minimum, mut to_maximum) = (Vec::new(), Vec::new());
        for (index, id) in children.iter().enumerate() {
            let account = ledger.account(*id, partition);
            let (floor, ceiling) =
                (float(account.present_guarantee.get(resource)), float(account.bounds.maximum.get(resource)));
            let minimum = float(share(*id).map_or(0, |share| share.minimum(resource)));
            to_minimum.push(Taker { weight: minimum, floor, ceiling: minimum.min(ceiling) });
            to_maximum.push(Taker {
                weight: weights.as_ref().map_or(floor, |all| all[index]),
                floor,
                ceiling,
            });
        }
        for (taker, floor) in to_maximum.iter_mut().zip(divide_fairly(float(amount), &to_minimum)) {
            taker.floor = floor;
        }
        for (share, part) in shares.iter_mut().zip(divide_fairly(float(amount), &to_maximum)) {
            share.set(resource, scale(1, part));
        }
    }
    shares
}
