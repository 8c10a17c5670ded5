//! The keys below `preemption`: those of the whole cluster, and those that queues inherit.

use std::time::Duration;

use super::format::{At, DriverPreemption, Preemption, PreemptionMode, WithinQueue};
use super::problem::Findings;
use super::values::SpanOrNever;

#[derive(Debug, Clone, PartialEq)]
pub struct ClusterPreemption {
    pub mode: PreemptionMode,
    pub drivers: DriverPreemption,
    pub max_per_round: u32,
    /// Cuts every queue's waits short. No key sets it; a trial of a policy does.
    pub longest_wait: Duration,
}

impl ClusterPreemption {
    pub(super) fn of(file: Option<&Preemption>) -> Self {
        Self {
            mode: file.and_then(|file| file.mode).unwrap_or(PreemptionMode::Enforce),
            drivers: file.and_then(|file| file.drivers).unwrap_or(DriverPreemption::Never),
            max_per_round: file.and_then(|file| file.max_per_round).map_or(50, u32::from),
            longest_wait: Duration::MAX,
        }
    }

    pub(super) fn refuse_below_root(At { value: file, at }: &At<Preemption>, found: &mut Findings) {
        if file.mode.is_some() || file.drivers.is_some() || file.max_per_round.is_some() {
            found.error(
                *at,
                "mode, drivers and maxPerRound hold for the whole cluster; move them to the top level",
            );
        }
    }
}

/// What a queue inherits. A wait of `None` never ends.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct QueuePreemption {
    pub after: Option<Duration>,
    pub min_capacity_after: Option<Duration>,
    pub fair_share_after: Option<Duration>,
    pub fair_share_threshold: f64,
    pub within_queue: WithinQueue,
    pub min_run_time: Duration,
    pub decommission_time: Duration,
}

impl Default for QueuePreemption {
    fn default() -> Self {
        Self {
            after: Some(Duration::from_secs(15)),
            min_capacity_after: None,
            fair_share_after: None,
            fair_share_threshold: 1.0,
            within_queue: WithinQueue::Never,
            min_run_time: Duration::ZERO,
            decommission_time: Duration::from_mins(2),
        }
    }
}

impl QueuePreemption {
    pub(super) fn overlaid(self, own: &Preemption) -> Self {
        let wait = |own: Option<SpanOrNever>, above| own.map_or(above, |span| span.0);
        Self {
            after: wait(own.after, self.after),
            min_capacity_after: wait(own.min_capacity_after, self.min_capacity_after),
            fair_share_after: wait(own.fair_share_after, self.fair_share_after),
            fair_share_threshold: own.fair_share_threshold.map_or(self.fair_share_threshold, |part| part.0),
            within_queue: own.within_queue.unwrap_or(self.within_queue),
            min_run_time: own.min_run_time.map_or(self.min_run_time, |span| span.0),
            decommission_time: own.decommission_time.map_or(self.decommission_time, |span| span.0),
        }
    }
}
