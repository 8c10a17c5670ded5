//! The executors that this replica has admitted, and that its watch has yet to show.
//!
//! In a burst the watch lags by seconds. Judged by the ledger alone, hundreds would then skip the
//! gate of a queue that is full by the time they reach filter. Gated ones count too, as they are
//! ahead in line: kube-scheduler would retry a later one that skipped its gate for as long as it waits.

use std::collections::BTreeSet;

use crate::allocator::Time;

/// One that has not shown by then was never stored.
const FORGET_AFTER_MICROS: i64 = 60_000_000;
/// Past this many, every pod is gated.
const MOST: usize = 5000;

/// Each by its time of admission in microseconds, which it also carries in an annotation.
#[derive(Debug, Default)]
pub struct InFlight(BTreeSet<i64>);

impl InFlight {
    /// `None` if there are too many to keep count of.
    pub fn count(&mut self, now: Time) -> Option<usize> {
        self.0 = self.0.split_off(&(now.millis().saturating_mul(1000) - FORGET_AFTER_MICROS));
        Some(self.0.len()).filter(|count| *count < MOST)
    }

    pub fn insert(&mut self, stamp: i64) {
        self.0.insert(stamp);
    }

    pub fn remove(&mut self, stamp: i64) {
        self.0.remove(&stamp);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use crate::allocator::tests::world::{World, job};
    use crate::controller::{Controller, Now, Options};

    #[test]
    fn with_a_lagging_watch_no_more_skip_the_gate_than_the_queue_holds() {
        for (replicas, skipping) in [(1, 69), (2, 35), (4, 18)] {
            let (mut world, spec) =
                (World::new("queues: [{name: a, maxCapacity: {cpu: 102}}]", &[100, 100]), job("j", "a", 1));
            world.submit(spec.clone());
            let (now, start) = (Now { wall: world.now, steady: Duration::ZERO }, world.now.millis() * 1000);
            let mut controller = Controller::new(Options { replicas, ..Options::default() }, now).unwrap();
            *controller.ledger_mut() = world.allocator;
            let skips = |controller: &mut Controller, stamp| {
                controller.may_skip_gate(&spec.job.key, &spec.executor, stamp, true)
            };
            assert!(skips(&mut controller, start - super::FORGET_AFTER_MICROS - 1_000_000));
            assert_eq!((start..start + 500).filter(|stamp| skips(&mut controller, *stamp)).count(), skipping);
            controller.mirror.in_flight.remove(start);
            assert!(!skips(&mut controller, start + 501), "the gated ones are ahead of it in line");
            (start + skipping as i64..=start + 501)
                .for_each(|stamp| controller.mirror.in_flight.remove(stamp));
            assert!(skips(&mut controller, start + 500));
        }
    }
}
