//! A replica's picture of the cluster. Every replica keeps one, and the leader decides on it.

use std::sync::Arc;
use std::time::Duration;

use super::in_flight::InFlight;
use super::state::Progress;
use super::watched::{PodChange, Watched};
use crate::allocator::{Allocator, Time};
use crate::policy::Policy;
use crate::spark::unadmitted::Unadmitted;

const NEW_FOR: Duration = Duration::from_mins(2);

#[derive(Debug)]
pub struct Mirror {
    pub ledger: Allocator,
    pub unadmitted: Unadmitted,
    pub in_flight: InFlight,
    pub progress: Progress,
}

impl Mirror {
    pub fn new(policy: Arc<Policy>) -> Self {
        let mut ledger = Allocator::new(policy);
        ledger.set_governed_since(None);
        let (unadmitted, in_flight, progress) = Default::default();
        Self { ledger, unadmitted, in_flight, progress }
    }

    /// Whether Sparkyard was not installed until a moment ago. `None` until the watch has said.
    pub fn is_new_install(&self, now: Time) -> Option<bool> {
        let is_new = self.ledger.governed_since().is_none_or(|since| now < since + NEW_FOR);
        self.progress.has_install.then_some(is_new)
    }

    /// Forgets all but the policy, and has everything listed again.
    pub fn forget(&mut self) {
        let Progress { epoch, has_sought_policy, has_policy, .. } = self.progress;
        let progress = Progress { epoch: epoch + 1, has_sought_policy, has_policy, ..Progress::default() };
        *self = Self { progress, ..Self::new(self.ledger.policy().clone()) };
    }

    /// The first list of pods in an epoch rebuilds the ledger: as the leader's if this replica
    /// `holds_lease`, and else as a copy of what the leader writes.
    pub fn apply(&mut self, watched: Watched, holds_lease: bool, now: Time) {
        let Self { ledger, progress, .. } = self;
        match watched {
            Watched::Pod(PodChange { uid, observed, unadmitted, submitted }) => {
                self.unadmitted.set(&uid, unadmitted);
                if let Some(observed) = observed {
                    ledger.observe(observed, now);
                    submitted.into_iter().for_each(|stamp| self.in_flight.remove(stamp));
                }
            }
            // Another list follows, and this one may be from before the last leader stopped.
            Watched::Pods(_, epoch) if epoch != progress.epoch => {}
            Watched::Pods(list, epoch) => {
                if progress.listed_epoch.replace(epoch) == Some(epoch) {
                    ledger.replace_pods(list.observed, now);
                } else {
                    ledger.rebuild(list.observed, holds_lease, now);
                }
                self.unadmitted = list.unadmitted;
            }
            Watched::Node(name, node) => ledger.set_node(&name, node),
            Watched::Nodes(nodes) => {
                ledger.replace_nodes(nodes);
                progress.has_nodes = true;
            }
            Watched::Quotas(namespace, quotas) => ledger.set_quotas(&namespace, quotas),
            Watched::ClientOrders(orders) => {
                ledger.set_client_orders(orders);
                progress.has_orders = true;
            }
            Watched::Installed(since) => {
                ledger.set_governed_since(since);
                progress.has_install = true;
            }
            Watched::Policy(policy) => {
                progress.has_sought_policy = true;
                progress.has_policy |= policy.is_some();
                policy.into_iter().for_each(|policy| ledger.set_policy(policy));
            }
        }
    }
}
