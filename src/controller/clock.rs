//! The time as the controller is told it, and the two ways in which it waits.

use std::collections::BTreeMap;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use crate::allocator::Time;

/// A difference from the API server's clock that is too small to correct.
const TOLERANCE: Duration = Duration::from_secs(2);
/// A correction takes this many times as long as it is large.
const SLEW: u32 = 20;

/// One reading of a replica's two clocks.
#[derive(Debug, Clone, Copy, Default)]
pub struct Now {
    /// Comparable with the stamps on pods and nodes.
    pub wall: Time,
    /// The time since the process began. It never jumps, so the Lease and all retries use it.
    pub steady: Duration,
}

/// Keeps a replica's time, which never jumps once the API server has been heard from.
///
/// Timeouts count from stamps that other machines wrote, so a clock that is ahead would end healthy
/// jobs. The machine's own wall clock is therefore read only at the start. From then on the time
/// runs with the steady clock, and is corrected slowly towards the API server's.
#[derive(Debug)]
pub struct Clock {
    now: Now,
    /// The wall time at which the steady clock was zero.
    zero: Time,
    last_compared: Option<Duration>,
}

impl Clock {
    pub fn new(now: Now) -> Self {
        Self { now, zero: now.wall - now.steady, last_compared: None }
    }

    pub fn now(&self) -> Now {
        self.now
    }

    pub fn advance(&mut self, steady: Duration) {
        self.now = Now { wall: self.zero + steady, steady };
    }

    /// `date` is the API server's time, in whole seconds, at some moment since the call was `sent`.
    /// Returns whether the time has jumped, which it can do only until the first prompt answer.
    pub fn compare(&mut self, date: Time, sent: Duration) -> bool {
        let Now { wall, steady } = self.now;
        let latest = date + Duration::from_secs(1) + steady.saturating_sub(sent);
        let (behind, ahead) = (date.since(wall), wall.since(latest));
        let last = self.last_compared;
        // A slow answer says little, so it must not be the one that the time is then held to.
        if last.is_some() || steady.saturating_sub(sent) <= TOLERANCE {
            self.last_compared = Some(steady);
        }
        if behind.max(ahead) <= TOLERANCE {
            return false;
        }
        let most = last.map_or(Duration::MAX, |last| steady.saturating_sub(last) / SLEW);
        self.zero = self.zero + behind.min(most) - ahead.min(most);
        self.advance(steady);
        last.is_none()
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_that_was_set_by_a_slow_answer_is_set_again_by_a_prompt_one() {
        let (seconds, date) =
            (Duration::from_secs, |seconds: i64| Time::from_millis(1_000_000 + seconds * 1000));
        let mut clock = Clock::new(Now::default());
        let mut compare = |sent, answered, stamp| {
            clock.advance(seconds(answered));
            (clock.compare(date(stamp), seconds(sent)), clock.now().wall)
        };
        assert_eq!(compare(0, 15, 0), (true, date(0)));
        assert_eq!(compare(16, 16, 16), (true, date(16)));
        assert_eq!(compare(36, 36, 500), (false, date(37)));
    }

    #[test]
    fn a_wrong_clock_is_set_once_and_follows_a_later_step_slowly() {
        let (hour, second) = (3_600_000, Duration::from_secs(1));
        let mut clock = Clock::new(Now { wall: Time::from_millis(10 * hour), steady: Duration::ZERO });
        assert!(clock.compare(Time::from_millis(9 * hour), Duration::ZERO));
        assert_eq!(clock.now().wall, Time::from_millis(9 * hour + 1000));
        clock.advance(second * 20);
        assert!(!clock.compare(Time::from_millis(9 * hour + 19_000), second * 20));
        assert_eq!(
            clock.now().wall,
            Time::from_millis(9 * hour + 21_000),
            "a second of difference is left alone"
        );
        clock.advance(second * 40);
        assert!(!clock.compare(Time::from_millis(12 * hour), second * 40));
        assert_eq!(clock.now().wall, Time::from_millis(9 * hour + 42_000));
    }
}
