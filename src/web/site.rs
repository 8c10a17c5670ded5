//! The state that all handlers of the HTTP port share.

use std::sync::Arc;

use parking_lot::Mutex;

use super::error::ApiError;
use super::renderer::Renderer;
use crate::allocator::Time;
use crate::kubernetes::{Replica, now};
use crate::policy::Policy;
use crate::report::Trends;

/// What the handlers share.
pub struct Site {
    pub(super) replica: Arc<Replica>,
    pub(super) anonymous_read: bool,
    pub(super) started: Time,
    pub(super) readers: Renderer,
    /// Metrics have a renderer of their own, so that people and scrapers cannot crowd each other out.
    pub(super) scrapers: Renderer,
    pub(super) trends: Mutex<Trends>,
    /// The bill is read from the API server, for one caller at a time.
    pub(super) usage_turn: tokio::sync::Mutex<()>,
}

impl Site {
    pub fn new(replica: Arc<Replica>, anonymous_read: bool) -> Arc<Self> {
        let (readers, scrapers, trends, usage_turn) = Default::default();
        Arc::new(Self { replica, anonymous_read, started: now(), readers, scrapers, trends, usage_turn })
    }

    pub(super) fn policy(&self) -> Arc<Policy> {
        self.replica.policy()
    }

    pub(super) fn require_serving(&self) -> Result<(), ApiError> {
        self.replica.is_serving().then_some(()).ok_or_else(|| ApiError::unavailable("starting or stopping"))
    }
}
