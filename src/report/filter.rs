//! Picks applications, the same way for every reader.

use super::app_view::{AppState, AppView};
use crate::policy::names::{full_path, is_within, refers_to};

/// An empty field lets everything through.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    pub states: Vec<AppState>,
    /// A leaf in any of its spellings, or a parent by its path.
    pub queues: Vec<String>,
    pub users: Vec<String>,
    pub namespace: Option<String>,
    /// Part of the name, id, user, queue, namespace, driver pod or resource, in either case.
    pub search: String,
}

impl Filter {
    pub fn admits(&self, app: &AppView) -> bool {
        (self.states.is_empty() || self.states.contains(&app.state))
            && self.admits_queue(&app.queue)
            && self.admits_user(&app.user)
            && self.namespace.as_ref().is_none_or(|namespace| **namespace == *app.namespace)
            && (self.search.is_empty() || self.is_found_in(app))
    }

    pub fn admits_queue(&self, path: &str) -> bool {
        let is_in = |queue: &String| refers_to(queue, path) || is_within(path, &full_path(queue));
        self.queues.is_empty() || self.queues.iter().any(is_in)
    }

    pub fn admits_user(&self, name: &str) -> bool {
        self.users.is_empty() || self.users.iter().any(|user| user == name)
    }

    fn is_found_in(&self, app: &AppView) -> bool {
        let wanted = self.search.trim().to_lowercase();
        [&app.name, &app.id, &app.user, &app.queue, &app.namespace]
            .into_iter()
            .chain(&app.driver_pod)
            .chain(app.source.as_ref().map(|source| &source.name))
            .any(|text| text.to_lowercase().contains(&wanted))
    }
}
