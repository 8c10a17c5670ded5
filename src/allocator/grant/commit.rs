//! Makes one grant.

use crate::allocator::ledger::{Ask, Ledger, PodEntry};
use crate::allocator::model::{Action, AppKey, Barrier, Grant, HeldRoom, Time, Uid};
use crate::policy::Role;

/// Grants the ask if the nodes have room for all of it. The caller has checked the queues' limits.
pub fn try_grant(ledger: &mut Ledger, key: &AppKey, ask: &Ask, actions: &mut Vec<Action>, now: Time) -> bool {
    let Some(app) = ledger.app(key) else { return false };
    let (partition, scoring) = (app.partition, ledger.settings(app).scoring);
    let nodes = if ledger.is_autoscaled(partition) {
        Some(Vec::new())
    } else {
        ledger.place(partition, scoring, &ask.gang)
    };
    let Some(mut nodes) = nodes.map(Vec::into_iter) else { return false };
    let executors = ask.gang.executors;
    let hold =
        (executors > 0).then(|| Box::new(HeldRoom { executors, each: ask.gang.executor.requests.clone() }));
    ledger.set_grant(&ask.pod, Grant { at: now, hold }, nodes.next());
    actions.extend(record(ledger, &ask.pod));
    let slots: Vec<_> = (0..executors).map(|_| nodes.next()).collect();
    slots.chunk_by(PartialEq::eq).for_each(|same| ledger.add_slots(key, same[0].clone(), same.len()));
    true
}

/// The action that writes a new grant on its pod. An ungated executor that kube-scheduler will bring
/// to filter anyway needs none, and a later leader presumes that such a pod was granted.
pub fn record(ledger: &Ledger, uid: &Uid) -> Option<Action> {
    let is_on_its_way = |entry @ PodEntry { pod, .. }: &PodEntry| {
        pod.role == Role::Executor
            && pod.barrier == Barrier::Filter
            && !pod.unschedulable
            && !entry.was_refused
    };
    (!ledger.entry(uid).is_some_and(is_on_its_way)).then(|| Action::Record(uid.clone()))
}
