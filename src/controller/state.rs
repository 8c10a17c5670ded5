//! How a replica is set up, and how far it is from deciding.

use std::time::Duration;

use super::election::Leadership;
use crate::allocator::Name;
use crate::spark::admission::Installation;
use crate::spark::modes::Modes;

#[derive(Debug, Clone, Default)]
pub struct Options {
    /// Where the policy, the Lease and the certificate are.
    pub namespace: String,
    /// This replica's name on the Lease, as `host@address`.
    pub identity: Name,
    /// `None` where no scheduler calls the extender.
    pub scheduler_name: Option<String>,
    /// For a scheduler that places pods without the extender while that is away.
    pub always_gate: bool,
    /// How many replicas admit pods.
    pub replicas: u32,
    pub audit_interval: Duration,
}

impl Options {
    /// The scheduler that can be relied on to hold a pod which has no gate.
    pub fn filtering_scheduler(&self) -> Option<&str> {
        self.scheduler_name.as_deref().filter(|_| !self.always_gate)
    }

    pub(super) fn installation<'a>(&'a self, progress: &Progress, modes: &'a Modes) -> Installation<'a> {
        Installation { scheduler: self.scheduler_name.as_deref(), has_policy: progress.has_policy, modes }
    }
}

/// What has been read from the cluster.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Progress {
    /// Rises whenever the ledger has to be rebuilt: the Lease came or went, an audit failed, a namespace's
    /// mode changed, or a change to the ledger panicked. Every watch then starts again with a new list.
    pub epoch: u64,
    /// The epoch from whose list of pods the ledger was built.
    pub listed_epoch: Option<u64>,
    pub has_nodes: bool,
    pub has_orders: bool,
    /// The webhook configuration has been looked for.
    pub has_install: bool,
    /// The policy's ConfigMap has been looked for.
    pub has_sought_policy: bool,
    pub has_policy: bool,
}

impl Progress {
    /// Whether pods, nodes, orders, the install and the policy have each been read in full.
    pub fn is_ready(&self) -> bool {
        self.listed_epoch.is_some()
            && self.has_nodes
            && self.has_orders
            && self.has_install
            && self.has_sought_policy
    }

    pub fn is_current(&self) -> bool {
        self.is_ready() && self.listed_epoch == Some(self.epoch)
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct ReplicaState {
    pub progress: Progress,
    pub leadership: Leadership,
}

impl ReplicaState {
    /// Whether the replica holds the Lease at this moment, with a ledger that it built after taking it.
    pub fn is_deciding(&self, steady: Duration) -> bool {
        self.leadership.is_valid(steady) && self.progress.is_current() && self.progress.has_policy
    }
}
