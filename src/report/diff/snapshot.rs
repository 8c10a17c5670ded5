//! The cluster at one moment, as far as a comparison of policies or a forecast needs it.

use std::collections::HashMap;
use std::sync::Arc;

use crate::allocator::{
    Allocator, AppKey, Barrier, Name, Node, Observed, Preemptor, Quota, Sizing, Time, Uid,
};
use crate::policy::{Policy, Role};

/// For each job, its pods' containers: the pod's role, the container's name and its image.
pub type Images = HashMap<AppKey, Vec<(Role, String, String)>>;

#[derive(Clone, Default)]
pub struct Snapshot {
    pub nodes: Vec<Node>,
    pub pods: Vec<Observed>,
    /// By driver. A waiting driver that has none asks for no room.
    pub sizings: Vec<(Uid, Sizing)>,
    pub quotas: HashMap<Name, Vec<Quota>>,
    /// Since when the webhooks have been installed.
    pub governed_since: Option<Time>,
    /// Since when each namespace that had another mode has been enforced.
    pub enforced_since: HashMap<Name, Time>,
    pub preemptor: Preemptor,
    /// A ledger does not know them, so they are only checked for whoever has read whole pods.
    pub images: Images,
}

impl Snapshot {
    /// A ledger's nodes, each with one pod that stands for all its foreign ones.
    pub fn without_apps(allocator: &Allocator) -> Self {
        let foreign = |node: &Node| {
            let requests = allocator.ledger().nodes().get(&node.name)?.foreign.clone().into();
            Some(Observed::Foreign { uid: (*node.name).into(), node: node.name.clone(), requests })
        };
        Self {
            nodes: allocator.nodes().cloned().collect(),
            pods: allocator.nodes().filter_map(foreign).collect(),
            governed_since: allocator.governed_since(),
            preemptor: allocator.preemptor().clone(),
            ..Self::default()
        }
    }

    /// Adds one application, so that the caller can let others at the ledger in between.
    pub fn add_app(&mut self, allocator: &Allocator, key: &AppKey) {
        let ledger = allocator.ledger();
        let Some(app) = ledger.app(key) else { return };
        self.pods.extend(ledger.entries(app).map(|entry| Observed::Spark(entry.pod.clone())));
        self.sizings.extend(app.pods.driver.clone().zip(app.sizing.clone()));
        let namespace = &app.job.namespace;
        self.enforced_since
            .extend(ledger.governed_since_in(namespace).map(|since| (namespace.clone(), since)));
        self.quotas.entry(namespace.clone()).or_insert_with(|| ledger.quotas_of(namespace).to_vec());
    }

    /// An allocator of its own that goes on from here.
    pub fn load(mut self, policy: Arc<Policy>, now: Time) -> Allocator {
        // No kube-scheduler brings these to filter here, so they ask as gated pods do.
        for observed in &mut self.pods {
            if let Observed::Spark(pod) = observed
                && pod.barrier == Barrier::Filter
                && pod.bound.is_none()
            {
                pod.barrier = Barrier::Gate;
            }
        }
        let mut allocator = Allocator::new(policy);
        allocator.replace_nodes(self.nodes);
        allocator.set_governed_since(self.governed_since);
        self.quotas.into_iter().for_each(|(namespace, quotas)| allocator.set_quotas(&namespace, quotas));
        allocator.rebuild(self.pods, true, now);
        allocator.set_enforced_since(self.enforced_since.into_iter());
        self.sizings.into_iter().for_each(|(driver, sizing)| allocator.set_sizing(&driver, sizing));
        allocator.set_preemptor(self.preemptor);
        allocator
    }
}
