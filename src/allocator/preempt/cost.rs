//! What an eviction costs a job, and the job's memory of earlier ones.

use std::cmp::Reverse;
use std::time::Duration;

use crate::allocator::model::{Arrival, History, Time};

const PREEMPTED: &str = "Preempted";
/// Evictions this close together break the same attempt of a stage, and so count as one loss.
const SAME_LOSS: Duration = Duration::from_secs(5);
const REMEMBERED_FOR: Duration = Duration::from_mins(30);

/// How much an eviction hurts its job, from the least to the most. The minimum is its first executors.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Harm {
    AboveMinimum,
    WithinMinimum,
    LastExecutor,
    Driver,
}

/// The cheapest victim goes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost {
    /// The job's priority, where that is what it is evicted for.
    pub priority: i32,
    pub harm: Harm,
    /// Each loss takes shuffle files with it, and Spark gives up on a stage that has failed four times.
    pub recent_losses: usize,
    /// How many of the job's pods have been chosen in this round.
    pub chosen: usize,
    /// `None` for held room, which is newer than any pod.
    pub age: Option<Reverse<Arrival>>,
}

fn losses_within(history: &History, span: Duration, now: Time) -> usize {
    history
        .moments
        .iter()
        .filter(|moment| *moment.reason == *PREEMPTED && now.since(moment.at) < span)
        .count()
}

/// They are read from the timeline, which a new leader takes over.
pub fn recent_losses(history: &History, now: Time) -> usize {
    losses_within(history, REMEMBERED_FOR, now)
}

pub fn note_loss(history: &mut History, message: &str, now: Time) {
    history.preemptions += 1;
    if losses_within(history, SAME_LOSS, now) == 0 {
        history.note_always(now, PREEMPTED, message);
    }
}
