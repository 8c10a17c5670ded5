//! The comparison with the CapacityScheduler.

mod limits;

use std::sync::LazyLock;

use super::hadoop::Recording;
use super::judge::{assert_each_decides, assert_found, judge_all};

static RECORDING: LazyLock<Recording> = LazyLock::new(|| Recording::open("capacity.jsonl"));

#[test]
fn queues_and_users_hold_what_they_hold_in_hadoop() {
    judge_all(&RECORDING);
}

#[test]
fn every_limit_decides_some_scenario() {
    assert_each_decides(&RECORDING, &limits::LIMITS);
}

#[test]
fn a_broken_user_limit_queue_order_or_preemption_is_found() {
    for change in [limits::lift_user_limit, limits::break_queue_order, limits::turn_off_preemption] {
        assert_found(&RECORDING, change);
    }
}
