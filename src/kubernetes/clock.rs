//! The machine's clocks.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;

use crate::allocator::Time;
use crate::controller::Now;

pub fn now() -> Time {
    Time::from_millis(Timestamp::now().as_millisecond())
}

/// The time since this clock was first read.
pub fn steady() -> Duration {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed()
}

pub fn both() -> Now {
    Now { wall: now(), steady: steady() }
}
