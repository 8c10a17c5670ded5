//! The state that all handlers of the HTTP port share.

use std::sync::Arc;

use parking_lot::Mutex;

use super::error::ApiError;
use super::renderer::Renderer;
use super::trend::Trends;
use crate::allocator::Time;
use crate::kubernetes::{Replica, now};
use crate::policy::Policy;

/// What the handlers share.
pub struct Site {
    pub(super) replica: Arc<Replica>,
    pub(super) anonymous_read: bool,
    pub(super) started: Time,
    pub(super) readers: Renderer,
    /// Metrics have a renderer of their own, so that people and scrapers cannot crowd each other out.
    pub(super) scrapers: Renderer,
    pub(super) trends: Mutex<Trends>,
}

impl Site {
    pub fn new(replica: Arc<Replica>, anonymous_read: bool) -> Arc<Self> {
        let (readers, scrapers, trends) = Default::default();
        Arc::new(Self { replica, anonymous_read, started: now(), readers, scrapers, trends })
    }

    pub(super) fn policy(&self) -> Arc<Policy> {
        self.replica.policy()
    }

    pub(super) fn require_serving(&self) -> Result<(), ApiError> {
        self.replica.is_serving().then_some(()).ok_or_else(|| ApiError::unavailable("starting or stopping"))
    }
}
