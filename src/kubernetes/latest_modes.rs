//! Notices when a change of the namespaces' modes needs the pods to be listed again.

use std::collections::HashSet;
use std::sync::Arc;

use tracing::info;

use crate::allocator::Name;
use crate::controller::Watched;
use crate::spark::modes::Modes;

/// The modes under which pods are being read. They reach the controller's ledger with the next list.
#[derive(Default)]
pub struct LatestModes {
    modes: Arc<Modes>,
    /// The namespaces in which a Spark pod has been read.
    with_pods: HashSet<Name>,
}

impl LatestModes {
    /// The modes for reading a Spark pod of this namespace.
    pub fn for_pod_in(&mut self, namespace: &str) -> &Modes {
        if !self.with_pods.contains(namespace) {
            self.with_pods.insert(namespace.into());
        }
        &self.modes
    }

    /// Returns what the controller has to be told, if the modes have changed.
    pub fn replace(&mut self, new: Modes) -> Option<Watched> {
        let old = &self.modes;
        if **old == new {
            return None;
        }
        self.with_pods.retain(|namespace| new.get(namespace).is_some() || old.get(namespace).is_none());
        let changed: Vec<_> = self.with_pods.iter().filter(|name| old.of(name) != new.of(name)).collect();
        changed.iter().for_each(
            |name| info!(namespace = %name, mode = %new.of(name).mode, "a namespace's mode has changed"),
        );
        // The first observed namespace needs a ledger of all pods.
        let must_list = !changed.is_empty() || new.observes_any() && !old.observes_any();
        self.modes = Arc::new(new);
        Some(Watched::Modes(self.modes.clone(), must_list))
    }
}
