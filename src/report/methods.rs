//! The views as methods of the allocator.

use std::collections::HashMap;

use super::{AppView, NodeView, Notice, Place, QueueView};
use crate::allocator::{Allocator, AppKey, PodRef, Time};

impl Allocator {
    pub fn app_keys(&self) -> Vec<AppKey> {
        super::app_keys(self)
    }
    pub fn app_view(&self, key: &AppKey, now: Time) -> Option<AppView> {
        super::app_view(self, key, now)
    }
    #[cfg(any(test, fuzzing))]
    pub fn app_views(&self, now: Time) -> Vec<AppView> {
        super::app_views(self, now)
    }
    pub fn pod_views(&self, view: &AppView, limit: usize) -> Vec<super::apps::PodView> {
        super::pod_views(self, view, limit)
    }
    pub fn queue_views(&self) -> Vec<QueueView> {
        super::queue_views(self)
    }
    pub fn node_view(&self, name: &str) -> Option<NodeView> {
        super::node_view(self, name)
    }
    pub fn places(&self) -> HashMap<AppKey, Place> {
        super::positions(self)
    }
    pub fn notices(&self, key: &AppKey, place: Option<Place>) -> Vec<Notice> {
        super::wait_conditions(self, key, place)
    }
    pub fn spokesman(&self, view: &AppView) -> Option<PodRef> {
        super::order_pod(self, view)
    }
    pub fn recall(&mut self, earlier: &AppView, at: Time) -> bool {
        super::key_of(self, earlier)
            .map(|key| self.restore_history(&key, earlier.stored_history(), at))
            .is_some()
    }
}
