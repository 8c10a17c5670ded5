//! The state that all handlers of the HTTP port share.

use std::sync::Arc;

use parking_lot::Mutex;

use super::desk::Desk;
use super::problem::Problem;
use super::trend::Trends;
use crate::allocator::Time;
use crate::cluster::{Cluster, now};
use crate::policy::Policy;

/// What the handlers share.
pub struct Site {
    pub(super) cluster: Arc<Cluster>,
    pub(super) anonymous_read: bool,
    pub(super) started: Time,
    pub(super) readers: Desk,
    /// Apart, so that neither people nor scrapers can crowd the others out.
    pub(super) scrapers: Desk,
    pub(super) trends: Mutex<Trends>,
}

impl Site {
    pub fn new(cluster: Arc<Cluster>, anonymous_read: bool) -> Arc<Self> {
        let (readers, scrapers, trends) = Default::default();
        Arc::new(Self { cluster, anonymous_read, started: now(), readers, scrapers, trends })
    }

    pub(super) fn policy(&self) -> Arc<Policy> {
        self.cluster.ledger().policy().clone()
    }

    pub(super) fn require_serving(&self) -> Result<(), Problem> {
        self.cluster.is_serving().then_some(()).ok_or_else(|| Problem::unavailable("starting or stopping"))
    }
}
