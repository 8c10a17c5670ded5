//! What a replica knows of its pods at one moment, as far as the bill cares.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::figures::Amounts;
use super::rows::Key;
use crate::allocator::{LeftQueue, Name, Time};
use crate::policy::Prices;
use crate::resources::Resources;

/// Whose a pod is, and how large. Most executors of a job share one.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Line {
    /// Names the run of its application, in the same way on every replica.
    pub run: Name,
    /// Without a period.
    pub key: Key,
    /// The queues that the job was in before that of the key.
    pub left: Vec<LeftQueue>,
    pub size: Resources,
    pub is_driver: bool,
    pub is_observed: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum End {
    NotYet,
    At(Time),
    /// It was missing from a list of pods at this time, and nothing says when it went.
    Before(Time),
}

/// The time that one pod has spent on a node, with one size and in one queue.
#[derive(Debug, Clone)]
pub struct Stretch {
    pub line: Arc<Line>,
    /// The stamp of the pod's bind, which is the same on every replica.
    pub bound: Time,
    pub from: Time,
    pub end: End,
    pub has_started: bool,
    /// A hash of the pod's UID, which is the same on every replica.
    pub fingerprint: u16,
    /// Counts the pods in the order in which the replica learned of them. It tells a pod that was in an
    /// earlier reading from one that is just as old but has come to light since, such as an adopted one.
    pub number: u64,
}

/// What a guarantee comes to in one second: by leaf queue, partition, and whether it is for observed jobs.
pub type Guarantees = BTreeMap<(Name, Name, bool), Amounts>;

#[derive(Debug, Default)]
pub struct Reading {
    pub at: Time,
    /// Those that go on, and those that have ended and may not be billed yet.
    pub stretches: Vec<Arc<Stretch>>,
    /// This replica's earlier readings that the journal may end with: each one's time and highest number.
    pub earlier: Vec<(Time, u64)>,
    /// If the journal ends with none of those, the pods up to this number may be in it.
    pub perhaps_billed: u64,
    pub prices: Prices,
    pub guarantees: Guarantees,
}
