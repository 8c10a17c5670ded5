//! The executors that this replica has admitted, and that its watch has yet to show.
//!
//! In a burst the watch lags by seconds. Judged by the ledger alone, hundreds would then skip the
//! gate of a queue that is full by the time they reach filter. Gated ones count too, as they are
//! ahead in line: kube-scheduler would retry a later one that skipped its gate for as long as it waits.

use std::collections::BTreeSet;

use parking_lot::Mutex;

use super::Replica;
use crate::allocator::{AppKey, Shape};

/// One that has not shown by then was never stored.
const FORGET_AFTER_MICROS: i64 = 60_000_000;
/// Past this many, every pod is gated.
const MOST: usize = 5000;
/// The other replicas are taken to have admitted as many again.
const REPLICAS: usize = 2;

/// Each by its time of admission in microseconds, which it also carries in an annotation.
#[derive(Default)]
pub(super) struct Unseen(Mutex<BTreeSet<i64>>);

impl Unseen {
    pub fn remove(&self, stamp: i64) {
        self.0.lock().remove(&stamp);
    }
}

impl Replica {
    /// Whether an executor may go without a gate. With `commit`, it counts against the next ones.
    pub fn spares_gate(&self, app: &AppKey, executor: &Shape, stamp: i64, commit: bool) -> bool {
        let mut unseen = self.unseen.0.lock();
        let oldest = super::now().0.saturating_mul(1000) - FORGET_AFTER_MICROS;
        *unseen = unseen.split_off(&oldest);
        if unseen.len() >= MOST {
            return false;
        }
        let is_spared = self.ledger().is_uncontended(app, executor, (unseen.len() * REPLICAS) as u32);
        if commit {
            unseen.insert(stamp);
        }
        is_spared
    }
}

#[cfg(test)]
mod tests {
    use crate::allocator::tests::world::{World, job};
    use crate::kubernetes::now;
    use crate::testing::offline;

    #[tokio::test]
    async fn with_a_lagging_watch_no_more_skip_the_gate_than_the_queue_holds() {
        const POLICY: &str = "queues: [{name: a, maxCapacity: {cpu: 102}}]";
        let (replica, mut world, spec) = (offline(POLICY), World::new(POLICY, &[100, 100]), job("j", "a", 1));
        world.submit(spec.clone());
        *replica.ledger() = world.allocator;
        let start = now().0 * 1000;
        let spares = |stamp| replica.spares_gate(&spec.job.key, &spec.executor, stamp, true);
        assert!(spares(start - super::FORGET_AFTER_MICROS - 1_000_000));
        assert_eq!((start..start + 500).filter(|stamp| spares(*stamp)).count(), 35);
        replica.unseen.remove(start);
        assert!(!spares(start + 501), "the gated ones are ahead of it in line");
        (start + 35..=start + 501).for_each(|stamp| replica.unseen.remove(stamp));
        assert!(spares(start + 500));
    }
}
