//! The time as the controller is told it, and the two ways in which it waits.

use std::collections::BTreeMap;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use crate::allocator::Time;

/// One reading of a replica's two clocks.
#[derive(Debug, Clone, Copy, Default)]
pub struct Now {
    /// Comparable with the stamps on pods, but an administrator or NTP can set it.
    pub wall: Time,
    /// The time since the process began. It never jumps, so the Lease and all retries use it.
    pub steady: Duration,
}

/// The pauses after failures in a row. They double from 100 ms to `longest`, and jitter adds up to as much again.
pub fn backoff(longest: Duration) -> ExponentialBuilder {
    let doubling = ExponentialBuilder::new().with_min_delay(Duration::from_millis(100));
    doubling.with_max_delay(longest).without_max_times().with_jitter()
}

/// A [`backoff`] whose jitter is the same in every run of a simulation.
pub fn seeded_backoff(longest: Duration, seed: u64) -> ExponentialBackoff {
    backoff(longest).with_jitter_seed(seed).build()
}

/// Work that is due at times on the steady clock. What is due together comes in the order in which it was added.
#[derive(Debug)]
pub struct Agenda<T> {
    by_time: BTreeMap<(Duration, u64), T>,
    added: u64,
}

impl<T> Default for Agenda<T> {
    fn default() -> Self {
        Self { by_time: BTreeMap::new(), added: 0 }
    }
}

impl<T> Agenda<T> {
    pub fn add(&mut self, due: Duration, work: T) {
        self.added += 1;
        self.by_time.insert((due, self.added), work);
    }

    pub fn take_due(&mut self, now: Now) -> Option<T> {
        self.by_time.first_entry().filter(|first| first.key().0 <= now.steady).map(|first| first.remove())
    }
}
