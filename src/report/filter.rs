//! Picks applications, the same way for every reader.

use super::app_view::{AppState, AppView};
use crate::policy::names::{full_path, is_within, refers_to};

/// An empty field lets everything through.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    pub states: Vec<AppState>,
    /// A leaf in any of its spellings, or a parent by its path.
    pub queues: Vec<String>,
    /// Whole names, since bills and scripts depend on them.
    pub users: Vec<String>,
    /// A user as a person types it: perhaps without a prefix such as `oidc:` or its `@domain`, in either case.
    pub typed_user: String,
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
        // The dashboard shows a service account as `…:NAMESPACE:NAME`.
        let typed = self.typed_user.trim().trim_start_matches("…:");
        let ends = name.match_indices([':', '#']).map(|(at, _)| &name[at + 1..]).chain([name]);
        let mut spellings = ends.flat_map(|end| [end, end.split('@').next().unwrap_or(end)]);
        (self.users.is_empty() || self.users.iter().any(|user| user == name))
            && (typed.is_empty() || spellings.any(|spelling| spelling.eq_ignore_ascii_case(typed)))
    }

    fn is_found_in(&self, app: &AppView) -> bool {
        let wanted = self.search.trim().to_lowercase();
        [&app.name, &app.id, &app.user, &app.queue, &app.namespace]
            .into_iter()
            .chain(&app.display_name)
            .chain(&app.driver_pod)
            .chain(app.source.as_ref().map(|source| &source.name))
            .any(|text| text.to_lowercase().contains(&wanted))
    }
}
