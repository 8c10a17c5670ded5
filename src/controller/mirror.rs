//! A replica's picture of the cluster. Every replica keeps one, and the leader decides on it.

use std::sync::Arc;
use std::time::Duration;

use super::in_flight::InFlight;
use super::meter::{Ledgers, Listed, Meter};
use super::releases::Leftovers;
use super::state::Progress;
use super::watched::{PodChange, PodList, Watched};
use crate::allocator::{Allocator, Job, Observed, Time};
use crate::policy::Policy;
use crate::spark::modes::Modes;
use crate::spark::observed_jobs::ObservedJobs;
use crate::spark::unadmitted::Unadmitted;

const NEW_FOR: Duration = Duration::from_mins(2);

#[derive(Debug)]
pub struct Mirror {
    pub ledger: Allocator,
    pub unadmitted: Unadmitted,
    pub observed: ObservedJobs,
    pub leftovers: Leftovers,
    /// The modes under which the pods were read.
    pub modes: Arc<Modes>,
    /// Those that take their place with the next list of pods.
    next_modes: Option<Arc<Modes>>,
    pub in_flight: InFlight,
    pub progress: Progress,
    pub meter: Meter,
    /// A list that the meter has yet to take in, which it does once all else is read.
    unmetered: Option<Listed>,
}

impl Mirror {
    pub fn new(policy: Arc<Policy>) -> Self {
        let mut ledger = Allocator::new(policy);
        ledger.set_governed_since(None);
        let (unadmitted, observed, leftovers, modes, next_modes, in_flight, progress, meter, unmetered) =
            Default::default();
        Self {
            ledger,
            unadmitted,
            observed,
            leftovers,
            modes,
            next_modes,
            in_flight,
            progress,
            meter,
            unmetered,
        }
    }

    /// Whether Sparkyard was not installed until a moment ago. `None` until the watch has said.
    pub fn is_new_install(&self, now: Time) -> Option<bool> {
        let is_new = self.ledger.governed_since().is_none_or(|since| now < since + NEW_FOR);
        self.progress.has_install.then_some(is_new)
    }

    /// Forgets all but the policy, the modes and the meter, and has everything listed again.
    pub fn forget(&mut self) {
        let Progress { epoch, has_sought_policy, has_policy, .. } = self.progress;
        let progress = Progress { epoch: epoch + 1, has_sought_policy, has_policy, ..Progress::default() };
        let (modes, next_modes) = (self.modes.clone(), self.next_modes.take());
        let meter = std::mem::take(&mut self.meter);
        *self = Self { progress, modes, next_modes, meter, ..Self::new(self.ledger.policy().clone()) };
    }

    /// The first list of pods in an epoch rebuilds the ledger: as the leader's if this replica
    /// `holds_lease`, and else as a copy of what the leader writes.
    pub fn apply(&mut self, watched: Watched, holds_lease: bool, now: Time) {
        let Self { ledger, progress, .. } = self;
        match watched {
            Watched::Pod(change) => self.take_pod(change, now),
            // Another list follows, and this one may be from before the last leader stopped.
            Watched::Pods(_, epoch) if epoch != progress.epoch => {}
            Watched::Pods(list, _) => self.take_list(list, holds_lease, now),
            Watched::Modes(modes, must_list) if must_list || self.next_modes.is_some() => {
                progress.epoch += u64::from(must_list);
                self.next_modes = Some(modes);
            }
            Watched::Modes(modes, _) => {
                ledger.set_enforced_since(modes.enforced_since());
                self.modes = modes;
            }
            Watched::Node(name, node) => {
                self.observed.ledger_mut().into_iter().for_each(|copy| copy.set_node(&name, node.clone()));
                ledger.set_node(&name, node);
            }
            Watched::Nodes(nodes) => {
                self.observed.ledger_mut().into_iter().for_each(|copy| copy.replace_nodes(nodes.clone()));
                ledger.replace_nodes(nodes);
                progress.has_nodes = true;
            }
            Watched::Quotas(namespace, quotas) => ledger.set_quotas(&namespace, quotas),
            Watched::ClientOrders(orders) => {
                ledger.set_client_orders(orders);
                progress.has_orders = true;
                let (meter, ledgers) = self.metered();
                let amended = ledgers.0.apps().filter(|app| app.is_client() && app.job.amendment.is_some());
                amended.for_each(|app| meter.update_app(&app.job.key, ledgers, now));
            }
            Watched::Installed(since) => {
                ledger.set_governed_since(since);
                progress.has_install = true;
            }
            Watched::Policy(policy) => {
                progress.has_sought_policy = true;
                progress.has_policy |= policy.is_some();
                if let Some(policy) = policy {
                    self.observed.ledger_mut().into_iter().for_each(|copy| copy.set_policy(policy.clone()));
                    ledger.set_policy(policy);
                    self.meter.note_policy();
                }
            }
        }
        if let Some(listed) = self.unmetered.take_if(|_| self.progress.is_ready()) {
            let (meter, ledgers) = self.metered();
            meter.replace(ledgers, listed, now);
        }
    }

    fn metered(&mut self) -> (&mut Meter, Ledgers<'_>) {
        (&mut self.meter, Ledgers::of(&self.ledger, &self.observed))
    }

    fn take_pod(&mut self, change: PodChange, now: Time) {
        let PodChange { uid, observed, exit, finish, unadmitted, unguarded, submitted, .. } = change;
        if matches!(observed, Some(Observed::Gone { .. })) {
            let is_unmetered = self.unmetered.is_some() && self.next_modes.is_none();
            let (meter, ledgers) = self.metered();
            if is_unmetered {
                meter.update(&uid, ledgers, now);
            }
            meter.end(&uid, finish.as_ref(), now);
        }
        // It may have been read under either modes, and a list follows.
        if self.next_modes.is_some() {
            return;
        }
        if let Some(exit) = exit {
            self.observed.ledger_mut().into_iter().for_each(|copy| copy.note_exit(&uid, exit.clone()));
            self.ledger.note_exit(&uid, exit);
        }
        self.unadmitted.set(&uid, unadmitted);
        self.leftovers.set(&uid, unguarded.as_deref());
        let Some(change) = observed else { return };
        let is_new_order = |job: &Job| {
            self.ledger.ledger().app(&job.key).is_some_and(|app| job.amended_at() > app.job.amended_at())
        };
        let amended = match &change {
            Observed::Spark(pod) if is_new_order(&pod.job) => Some(pod.job.key.clone()),
            _ => None,
        };
        self.observed.take_pod(&change, unguarded.and_then(|pod| pod.observed), &self.unadmitted, now);
        self.ledger.observe(change, now);
        submitted.into_iter().for_each(|stamp| self.in_flight.remove(stamp));
        if self.unmetered.is_none() {
            let (meter, ledgers) = self.metered();
            meter.update(&uid, ledgers, now);
            amended.iter().for_each(|key| meter.update_app(key, ledgers, now));
        }
    }

    fn take_list(&mut self, mut list: PodList, holds_lease: bool, now: Time) {
        let Self { ledger, observed, progress, .. } = self;
        let PodList { unadmitted, unguarded, .. } = &list;
        if let Some(modes) = self.next_modes.take() {
            self.modes = modes;
        }
        observed.take_list(ledger, (&list.observed, unguarded, unadmitted), self.modes.observes_any(), now);
        self.leftovers = Leftovers::default();
        for found in unguarded {
            self.leftovers.set(&found.pod.uid, Some(found));
            // A job that leaves the queues has not ended.
            let key = ledger.pod(&found.pod.uid).map(|pod| pod.job.key.clone());
            if let Some(summary) = key.and_then(|key| ledger.forget_app(&key, now)) {
                observed.restore(&summary.into(), now, now);
            }
        }
        list.exits.into_iter().for_each(|(uid, exit)| ledger.note_exit(&uid, exit));
        let mut changed = None;
        if progress.listed_epoch.replace(progress.epoch) == Some(progress.epoch) {
            let unlisted = ledger.ledger().unlisted(|uid| list.uids.contains(uid));
            list.observed.retain(|listed| !matches!(listed, Observed::Unchanged(_)));
            let uids = list.observed.iter().map(Observed::uid).chain(&unlisted);
            changed = self.unmetered.is_none().then(|| uids.cloned().collect());
            ledger.change_pods(list.observed, unlisted, now);
        } else {
            drop(list.uids);
            ledger.rebuild(list.observed, holds_lease, now);
        }
        ledger.set_enforced_since(self.modes.enforced_since());
        (self.unadmitted, self.unmetered) =
            (list.unadmitted, Some(Listed { finished: list.finished, changed }));
    }
}
