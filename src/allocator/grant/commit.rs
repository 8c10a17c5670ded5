//! Makes one grant.

use crate::allocator::ledger::{Ask, Gang, Ledger, PodEntry};
use crate::allocator::limits::asks::fewest;
use crate::allocator::limits::placement::{choices, settle};
use crate::allocator::model::{Action, AppKey, Barrier, Grant, HeldRoom, Name, Pin, Shape, Time, Uid};
use crate::policy::Role;

/// The best way to place a gang for which the nodes have room now, with a node for each member.
pub fn place(ledger: &mut Ledger, key: &AppKey, gang: &Gang) -> Option<(Shape, Vec<Name>)> {
    let app = ledger.app(key)?;
    let (partition, scoring) = (app.partition, ledger.settings(app).scoring);
    let placed = choices(ledger, app, gang);
    let found = placed
        .iter()
        .enumerate()
        .find_map(|(index, gang)| Some((index, ledger.place(partition, scoring, gang)?)));
    found.map(|(index, nodes)| (placed[index].pod.clone(), nodes))
}

/// Grants the ask if the nodes have room for all of it. The caller has checked the queues' limits.
pub fn try_grant(ledger: &mut Ledger, key: &AppKey, ask: &Ask, actions: &mut Vec<Action>, now: Time) -> bool {
    // Its new queue has room kept only for what it has now.
    if ledger.app(key).is_some_and(|app| app.is_moving) {
        return false;
    }
    let Some((shape, nodes)) = place(ledger, key, &ask.gang) else { return false };
    let Some((node, slots)) = nodes.split_first() else { return false };
    let executors = ask.gang.executors;
    let hold =
        (executors > 0).then(|| Box::new(HeldRoom { executors, each: ask.gang.executor.requests.clone() }));
    let grant = prepare(ledger, &ask.pod, &shape, Some(node), Grant { hold, ..Grant::at(now) });
    ledger.set_grant(&ask.pod, grant, Some(node.clone()));
    actions.extend(record(ledger, &ask.pod));
    slots.chunk_by(PartialEq::eq).for_each(|same| ledger.add_slots(key, same[0].clone(), same.len()));
    true
}

/// Grants a pod for which there is no node yet.
pub fn grant_without_node(
    ledger: &mut Ledger,
    uid: &Uid,
    shape: &Shape,
    actions: &mut Vec<Action>,
    now: Time,
) {
    let grant = prepare(ledger, uid, shape, None, Grant::at(now));
    ledger.set_grant(uid, grant, None);
    actions.extend(record(ledger, uid));
}

/// Completes a grant with its details, and notes what has to be written on the pod with it.
pub fn prepare(ledger: &mut Ledger, uid: &Uid, shape: &Shape, node: Option<&Name>, grant: Grant) -> Grant {
    let Some((entry, app)) = ledger.pod_and_app(uid) else { return grant };
    let (mut details, pin) = settle(ledger, entry, shape, node);
    if entry.pod.role == Role::Driver && grant.hold.is_none() {
        let is_guessed = app.sizing.as_ref().is_some_and(|sizing| sizing.guessed);
        details.executors_follow = fewest(ledger, app).filter(|_| !is_guessed);
    }
    // A probe's own pin may be written already, and cannot be taken back.
    if pin != Pin::default() && entry.pod.barrier == Barrier::Gate && entry.probed.is_none() {
        ledger.edit_pod(uid, |pod| pod.pin = Some(pin.into()));
    }
    grant.with(details)
}

/// The action that writes a new grant on its pod. An ungated executor that kube-scheduler will bring
/// to filter anyway needs none if its grant is a plain one, and a later leader presumes that it was granted.
pub fn record(ledger: &Ledger, uid: &Uid) -> Option<Action> {
    let is_on_its_way = |entry @ PodEntry { pod, grant, .. }: &PodEntry| {
        pod.role == Role::Executor
            && pod.barrier == Barrier::Filter
            && !pod.unschedulable
            && !entry.was_refused
            && grant.as_ref().is_some_and(|grant| grant.hold.is_none() && grant.details.is_none())
    };
    (!ledger.entry(uid).is_some_and(is_on_its_way)).then(|| Action::Record(uid.clone()))
}
