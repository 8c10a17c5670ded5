//! What an application adds to its queues and to the indexes.
//!
//! The ledger keeps each application's last contribution. After a change it applies only the
//! difference, so no pass has to look at an application that has not changed.

use std::sync::Arc;

use super::lines::Rank;
use super::queue_id::QueueId;
use crate::allocator::model::{Arrival, Job, Time};
use crate::resources::{Amount, Resources};

/// How far an application has come through the limits on applications.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// It has yet to pass `maxRunningApps`.
    Accepted,
    /// It has yet to pass `maxDriverShare`.
    Runnable,
    /// Its pods can be granted.
    Active,
}

#[derive(Debug, PartialEq)]
pub struct Contribution {
    pub job: Arc<Job>,
    pub state: ListedState,
    /// See [`Rank::sort_key`].
    pub sort_key: Amount,
    /// From when on the timers have to look at the application.
    pub deadline: Option<Time>,
    pub sums: Sums,
    /// What its driver adds, if that is in another partition. The rest then leaves the driver out.
    pub driver: Option<Box<Self>>,
}

/// What decides in which lines and indexes an application is. Most pod events leave it as it is.
#[derive(Debug, PartialEq)]
pub struct ListedState {
    pub leaf: QueueId,
    pub partition: usize,
    pub stage: Stage,
    pub is_live: bool,
    pub asks: bool,
    pub driver_size: Resources,
    pub arrival: Arrival,
    pub is_unstarted: bool,
    pub lacks_executors: bool,
    pub has_deferred: bool,
    pub has_hold: bool,
}

#[derive(Debug, PartialEq)]
pub struct Sums {
    pub used: Resources,
    pub held: Resources,
    pub placed: Resources,
    pub demand: Resources,
    pub on_spot: Resources,
}

impl Sums {
    pub fn zip(&self, other: &Self, combine: impl Fn(Amount, Amount) -> Amount + Copy) -> Self {
        Self {
            used: self.used.zip(&other.used, combine),
            held: self.held.zip(&other.held, combine),
            placed: self.placed.zip(&other.placed, combine),
            demand: self.demand.zip(&other.demand, combine),
            on_spot: self.on_spot.zip(&other.on_spot, combine),
        }
    }
}

impl Contribution {
    pub fn rank(&self) -> Rank {
        Rank { sort_key: self.sort_key, arrival: self.state.arrival, app: self.job.key.clone() }
    }

    /// Whether it is in its leaf queue's line for room.
    pub fn is_asking(&self) -> bool {
        self.state.stage == Stage::Active && self.state.asks
    }

    /// Whether both are of the same job, in the same leaf queue and partition.
    pub fn has_same_account(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.job, &other.job)
            && (self.state.leaf, self.state.partition) == (other.state.leaf, other.state.partition)
    }

    /// Whether both are in the same lines and indexes, with the same rank in each line.
    pub fn has_same_lists(&self, other: &Self) -> bool {
        let is_in_line = self.state.asks || self.state.stage == Stage::Runnable;
        self.state == other.state && (self.sort_key == other.sort_key || !is_in_line)
    }
}
