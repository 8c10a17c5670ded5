//! Points in time. The allocator is told the time, and never reads a clock.

use std::num::NonZeroU64;
use std::ops::{Add, Sub};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Milliseconds since 1970. Inside it counts from [`Time::MIN`] and is never zero, so that an
/// `Option<Time>`, of which every pod and job has several, is no larger than a time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "i64", into = "i64")]
pub struct Time(NonZeroU64);

impl Time {
    pub const MIN: Self = Self(NonZeroU64::MIN);
    pub const MAX: Self = Self(NonZeroU64::MAX);

    pub const fn from_millis(millis: i64) -> Self {
        match NonZeroU64::new(millis.abs_diff(i64::MIN)) {
            Some(count) => Self(count),
            None => Self::MIN,
        }
    }

    pub const fn millis(self) -> i64 {
        i64::MIN.wrapping_add_unsigned(self.0.get())
    }

    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.millis().saturating_sub(earlier.millis()).try_into().unwrap_or(0))
    }
}

impl Default for Time {
    fn default() -> Self {
        Self::from_millis(0)
    }
}

impl From<i64> for Time {
    fn from(millis: i64) -> Self {
        Self::from_millis(millis)
    }
}

impl From<Time> for i64 {
    fn from(time: Time) -> Self {
        time.millis()
    }
}

impl std::fmt::Debug for Time {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Time({})", self.millis())
    }
}

/// Prints as `2026-12-25T16:10:13Z`.
impl std::fmt::Display for Time {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        const END_OF_9999: Time = Time::from_millis(253_402_300_799_000);
        humantime::format_rfc3339_seconds(
            std::time::UNIX_EPOCH + END_OF_9999.min(*self).since(Self::default()),
        )
        .fmt(f)
    }
}

impl Add<Duration> for Time {
    type Output = Self;
    fn add(self, span: Duration) -> Self {
        Self::from_millis(self.millis().saturating_add(span.as_millis().try_into().unwrap_or(i64::MAX)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;
    fn sub(self, span: Duration) -> Self {
        Self::from_millis(self.millis().saturating_sub(span.as_millis().try_into().unwrap_or(i64::MAX)))
    }
}

/// When a pod was created. Kubernetes' own timestamp has whole seconds, so a finer one breaks ties.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Arrival {
    pub created: Time,
    pub micros: i64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_stored_and_ordered_as_its_milliseconds() {
        let millis = [i64::MIN + 1, -1, 0, 1_798_200_000_000, i64::MAX];
        let times = millis.map(Time::from_millis);
        let stored = serde_json::to_string(&times).unwrap();
        assert_eq!(stored, serde_json::to_string(&millis).unwrap());
        assert_eq!(serde_json::from_str::<[Time; 5]>(&stored).unwrap(), times);
        assert!(times.is_sorted_by(|a, b| a < b));
        assert_eq!((Time::MIN - Duration::MAX, Time::MAX + Duration::MAX), (times[0], times[4]));
        assert_eq!(size_of::<Option<Time>>(), 8);
    }
}
