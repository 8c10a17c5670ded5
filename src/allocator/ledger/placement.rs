//! What has been decided or learnt about where an application's pods go.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::allocator::model::{Name, Time};
use crate::policy::Role;

#[derive(Debug, Default)]
pub struct AppPlacement {
    /// The name of its executors' partition, once its configuration or one of them has shown it.
    pub executor_partition: Option<Name>,
    /// Its zone under `zones: one`, from its first grant on.
    pub zone: Option<Name>,
    /// How many executors start together, if its driver was granted with no room held for them.
    pub executors_follow: Option<u32>,
    /// The kind of node that its `spot` setting wants has not come. Until then it takes either kind.
    pub takes_any_node_until: Option<Time>,
    /// For its driver and for its executors, the nodes that had room and that kube-scheduler did not take.
    refused: [Option<Arc<BTreeSet<Name>>>; 2],
    /// How often those have grown since one of its pods was last bound.
    pub refusals: u8,
}

impl AppPlacement {
    pub fn refused(&self, role: Role) -> Option<&Arc<BTreeSet<Name>>> {
        self.refused[usize::from(role == Role::Executor)].as_ref()
    }

    pub fn edit_refused(&mut self, role: Role, change: impl FnOnce(&mut BTreeSet<Name>)) {
        let slot = &mut self.refused[usize::from(role == Role::Executor)];
        let mut nodes = slot.take().map(Arc::unwrap_or_clone).unwrap_or_default();
        let before = nodes.len();
        change(&mut nodes);
        self.refusals = self.refusals.saturating_add((nodes.len() > before).into());
        *slot = (!nodes.is_empty()).then(|| nodes.into());
    }
}
