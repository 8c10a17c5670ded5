//! The calls that change the allocator: what the watches show, what became of its actions, and the
//! requests of kube-scheduler and of admission.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::Allocator;
use super::grant::filter::{self, NodeVeto};
use super::grant::requests;
use super::ledger::Stage;
use super::model::{
    Action, Amendment, AppKey, Barrier, Exit, Name, Node, Observed, Order, Pod, Quota, Sizing, StoredHistory,
    Summary, Time, Uid, Wait,
};
use super::orders::{self, ClientOrder, ClientOrders};
use super::preempt::Preemptor;
use crate::policy::{Policy, Refusal, Role};
use crate::resources::Resources;

/// How long a pod that only an extender call has shown stays in the ledger.
const UNCONFIRMED_FOR: Duration = Duration::from_secs(30);
/// An admitted pod that the watch has not shown by then was never stored.
const STORING_TAKES: Duration = Duration::from_secs(15);

/// What the watches show.
impl Allocator {
    pub fn observe(&mut self, event: Observed, now: Time) {
        match event {
            Observed::Spark(pod) => self.upsert_pod(pod, now),
            Observed::Unchanged(_) => {}
            Observed::Foreign { uid, node, requests } => {
                self.ledger.remove_pod(&uid, None, now);
                self.ledger.set_foreign(uid, Some((node, *requests)));
            }
            Observed::Gone { uid, outcome } => {
                self.ledger.remove_pod(&uid, outcome, now);
                self.ledger.set_foreign(uid, None);
            }
        }
    }

    fn upsert_pod(&mut self, pod: Box<Pod>, now: Time) {
        let uid = pod.uid.clone();
        if self.ledger.is_earlier_run(&pod.job.key, &pod.name) && self.ledger.entry(&uid).is_none() {
            self.timers.finish_earlier_run(&mut self.ledger, &pod.job.key, &mut self.actions, now);
        }
        let upserted = self.ledger.upsert_pod(pod, self.is_deciding, now);
        if upserted.needs_sizing {
            self.actions.push(Action::Size(uid.clone()));
        }
        if upserted.took_room {
            self.excess.insert(&uid, now, Duration::ZERO);
        }
        if upserted.has_stale_grant {
            self.actions.push(Action::Record(uid));
        }
    }

    /// Adds a pod that the watch has not shown, and that is dropped unless it does by `until`.
    fn assume_pod(&mut self, pod: Pod, until: Time, now: Time) {
        let uid = pod.uid.clone();
        self.upsert_pod(Box::new(pod), now);
        self.ledger.edit_pod(&uid, |pod| pod.unconfirmed_until = Some(until));
    }

    /// Takes a complete list of pods. Whatever is not on it is gone.
    pub fn replace_pods(&mut self, list: Vec<Observed>, now: Time) {
        let listed: foldhash::HashSet<_> = list.iter().map(|listed| listed.uid().clone()).collect();
        let unlisted = self.ledger.unlisted(|uid| listed.contains(uid));
        self.change_pods(list, unlisted, now);
    }

    /// Takes the pods in which a complete list differs from the ledger.
    pub fn change_pods(&mut self, mut list: Vec<Observed>, unlisted: Vec<Uid>, now: Time) {
        let gone = unlisted.into_iter().map(|uid| Observed::Gone { uid, outcome: None });
        // A driver that has finished comes after its executors, so that their application learns how.
        let finished: Vec<_> = list.extract_if(.., |event| matches!(event, Observed::Gone { .. })).collect();
        gone.chain(list).chain(finished).for_each(|event| self.observe(event, now));
    }

    /// `None` says that the node is deleted.
    pub fn set_node(&mut self, name: &Name, node: Option<Node>) {
        let is_deleted = node.is_none();
        if self.ledger.set_node(name, node) && is_deleted {
            self.timers.note_deleted_node(name);
        }
    }

    /// Takes a complete list of nodes. Whatever is not on it is deleted.
    pub fn replace_nodes(&mut self, list: Vec<Node>) {
        let listed: HashSet<&Name> = list.iter().map(|node| &node.name).collect();
        let known = self.ledger.nodes().known().map(|node| &node.name);
        let gone: Vec<_> = known.filter(|name| !listed.contains(name)).cloned().collect();
        gone.iter().for_each(|name| self.set_node(name, None));
        list.into_iter().for_each(|node| self.set_node(&node.name.clone(), Some(node)));
    }

    /// Changes the policy. Grants and holds stay as they are.
    pub fn set_policy(&mut self, policy: Arc<Policy>) {
        self.ledger.set_policy(policy);
    }

    pub fn set_quotas(&mut self, namespace: &Name, quotas: Vec<Quota>) {
        self.ledger.set_quotas(namespace, quotas);
    }

    /// Says since when the webhooks have been installed. While they are not, no pod is ended or evicted.
    pub fn set_governed_since(&mut self, since: Option<Time>) {
        self.ledger.set_governed_since(since);
    }

    /// Takes in the stored orders to client-mode applications, and ends those that they say were ended.
    pub fn set_client_orders(&mut self, orders: Vec<ClientOrder>) {
        self.client_orders = ClientOrders::new(orders);
        self.client_orders.apply(&mut self.ledger);
    }

    /// Lets a copy of an allocator go on counting the time for which queues have been starved.
    pub fn set_preemptor(&mut self, preemptor: Preemptor) {
        self.preemptor = preemptor;
    }

    /// Takes over what an earlier leader stored of an application at the time `at`.
    pub fn restore_history(&mut self, app: &AppKey, stored: StoredHistory, at: Time) {
        self.ledger.restore_history(app, stored, at);
    }

    /// What the queues of each partition share: its usable nodes or its full size, less foreign pods.
    pub fn partition_sizes(&mut self) -> Vec<Resources> {
        self.ledger.partition_sizes().into_iter().map(|size| size.full).collect()
    }
}

/// What became of its actions.
impl Allocator {
    /// Answers [`Action::Size`].
    pub fn set_sizing(&mut self, driver: &Uid, sizing: Sizing) {
        self.ledger.set_sizing(&AppKey::Driver(driver.clone()), sizing);
    }

    /// Answers [`Action::CheckStart`]: the kubelet is not pulling an image for this pod.
    pub fn confirm_stall(&mut self, uid: &Uid) {
        self.ledger
            .edit_pod(uid, |pod| pod.start_check.iter_mut().for_each(|(_, is_stuck)| *is_stuck = true));
    }

    /// Answers an [`Action::Evict`] that was refused. The pod is left alone for a while.
    pub fn postpone_eviction(&mut self, uid: &Uid, now: Time) {
        self.preemptor.postpone_eviction(&mut self.ledger, uid, now);
    }

    /// Answers an [`Action::Preempt`] whose `untouched` victims stay, because `refused` could not be evicted.
    pub fn eviction_refused(&mut self, refused: &Uid, untouched: &[Uid], now: Time) {
        self.preemptor.eviction_refused(
            &mut self.ledger,
            self.grants.nominations_mut(),
            (refused, untouched),
            now,
        );
    }

    /// Adds a line to the timeline of this pod's application.
    pub fn note(&mut self, pod: &Uid, reason: &str, message: &str, now: Time) {
        self.ledger.note(pod, reason, message, now);
    }
}

/// The requests of kube-scheduler.
impl Allocator {
    /// Whether a pod that has reached filter is granted, after a pass has had the chance to grant it.
    /// Asking again charges nothing more.
    pub fn decide(&mut self, pod: Pod, now: Time) -> Result<(), Wait> {
        let uid = pod.uid.clone();
        self.timers.note_filter(&mut self.ledger, &uid, &mut self.actions, now);
        match self.ledger.entry(&uid) {
            Some(entry) if entry.grant.is_some() => return Ok(()),
            Some(entry) if entry.is_parked || entry.presumed_until.is_some() => {
                self.ledger.edit_pod(&uid, |pod| (pod.is_parked, pod.presumed_until) = (false, None));
            }
            Some(_) => {}
            None if self.ledger.departed().contains(&uid) => return Err(Wait::Gone),
            None => self.assume_pod(pod, now + UNCONFIRMED_FOR, now),
        }
        if self.ledger.has_changed() {
            self.pass(false, now);
        }
        let wait = match self.ledger.pod_and_app(&uid) {
            Some((entry, _)) if entry.grant.is_some() => return Ok(()),
            Some((entry, app)) => self.why_waiting(app, entry),
            None => Wait::Gone,
        };
        self.ledger.note_refused(&uid);
        Err(wait)
    }

    /// Takes kube-scheduler's word that these nodes suit a pod, at least once they have room.
    pub fn note_suitable(&mut self, uid: &Uid, nodes: &[&str]) {
        filter::note_suitable(&mut self.ledger, uid, nodes);
    }

    /// The index of the one offered node for a granted pod. `None` leaves the choice to kube-scheduler.
    pub fn choose_node(&mut self, uid: &Uid, offered: &[&str], now: Time) -> Option<usize> {
        filter::choose_node(&mut self.ledger, uid, offered, now)
    }

    /// Says of each offered node whether a granted pod may use it.
    pub fn filter_nodes(&mut self, uid: &Uid, offered: &[&str], now: Time) -> Vec<Result<(), NodeVeto>> {
        filter::filter_nodes(&mut self.ledger, uid, offered, now)
    }
}

/// The requests of admission. Without `commit`, each is a dry run.
impl Allocator {
    /// Counts the first pod of an application from its admission on, if its queue still takes one.
    pub fn expect(&mut self, mut pod: Pod, commit: bool, now: Time) -> Result<(), Refusal> {
        if self.ledger.app(&pod.job.key).is_some_and(|app| !app.pods.is_empty()) {
            return Ok(());
        }
        self.check_room_for_app(&pod.job.queue, &pod.job.user, None)?;
        if commit {
            pod.barrier = Barrier::NotStored;
            self.assume_pod(pod, now + STORING_TAKES, now);
        }
        Ok(())
    }

    /// Checks a resize of a granted pod against its limits, and charges the growth.
    pub fn grow(&mut self, uid: &Uid, requests: &Resources, commit: bool, now: Time) -> Result<(), Refusal> {
        requests::resize(&mut self.ledger, uid, requests, commit, now)
    }

    /// Checks the order of a user with these groups, and returns what to write on the pod to give it.
    pub fn authorise(
        &mut self,
        pod: &Uid,
        order: Order,
        sender: (&str, &[String]),
        commit: bool,
        now: Time,
    ) -> Result<Amendment, Refusal> {
        orders::authorise(&mut self.ledger, &mut self.moves, (pod, order), sender, commit, now)
    }
}

/// What the modes of namespaces call for.
impl Allocator {
    /// Says since when each namespace that had another mode has been enforced.
    pub fn set_enforced_since(&mut self, since: impl Iterator<Item = (Name, Time)>) {
        self.ledger.set_enforced_since(since.collect());
    }

    /// Removes an application and its pods without reporting an end, and returns its facts so far.
    pub fn forget_app(&mut self, key: &AppKey, now: Time) -> Option<Summary> {
        let app = self.ledger.app(key)?;
        let (summary, pods) = (self.ledger.summary(app, now), app.pods.uids().cloned().collect::<Vec<_>>());
        pods.iter().for_each(|uid| self.ledger.remove_pod(uid, None, now));
        self.ledger.close_hold(key);
        self.ledger.remove_app(key);
        Some(summary)
    }

    /// Adds a waiting pod to a ledger that does not decide, and names the first limit in its way.
    pub fn would_wait(&mut self, pod: Pod, now: Time) -> Option<Wait> {
        let uid = pod.uid.clone();
        self.upsert_pod(Box::new(pod), now);
        self.ledger.divide_partitions();
        loop {
            let (entry, app) = self.ledger.pod_and_app(&uid)?;
            let next = match (self.why_waiting(app, entry), app.stage) {
                (Wait::Behind { .. }, Stage::Accepted) => Stage::Runnable,
                (Wait::Behind { .. }, Stage::Runnable) => Stage::Active,
                (Wait::Behind { .. } | Wait::DriverGone, _) => return None,
                (wait, _) => return Some(wait),
            };
            self.ledger.set_stage(&app.job.key.clone(), next);
        }
    }
}

/// What is only kept for readers, and changes no decision.
impl Allocator {
    /// Notes how a pod ended. It must come before the event that removes the pod, and so counts once.
    pub fn note_exit(&mut self, uid: &Uid, exit: Exit) {
        let Some((entry, app)) = self.ledger.pod_and_app(uid) else { return };
        let (key, role, is_over) = (app.job.key.clone(), entry.pod.role, app.is_over());
        self.ledger.edit_history(&key, |history| match role {
            Role::Driver => history.exits.driver = Some(exit),
            Role::Executor if is_over => {}
            Role::Executor => history.exits.lose_executors(&exit.cause, 1),
        });
    }

    pub fn set_display_name(&mut self, key: &AppKey, name: Name) {
        self.ledger.edit_history(key, |history| history.display_name = Some(name));
    }
}
