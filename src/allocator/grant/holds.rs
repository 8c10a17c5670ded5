//! Looks after the room that is kept on nodes: for a granted driver's first executors, which is
//! called a hold, and for granted pods that are on their way to a node.

use super::commit::{prepare, record};
use crate::allocator::ledger::{App, Ledger};
use crate::allocator::limits::asks::first_executors;
use crate::allocator::limits::placement::{shape_for, shape_of, with_spot_settled};
use crate::allocator::limits::queues::check_headroom;
use crate::allocator::model::{Action, AppKey, Grant, Name, Pod, Shape, Sizing, Time};
use crate::policy::Role;

/// The applications that have a hold, oldest first.
fn with_hold(ledger: &Ledger) -> Vec<AppKey> {
    ledger.app_index().with_hold.iter().map(|(_, key)| key.clone()).collect()
}

/// Whether room that is reserved on this node is really there for such a pod.
fn is_sound(ledger: &Ledger, node: &Name, partition: usize, shape: &Shape) -> bool {
    ledger.nodes().get(node).is_some_and(|node| {
        node.admits(partition, shape) && shape.requests.fits(&(&node.free + &shape.requests))
    })
}

/// Closes the holds that are over, and gives up slots whose node is lost or taken, the newest first.
pub fn trim(ledger: &mut Ledger, now: Time) {
    for key in with_hold(ledger).into_iter().rev() {
        if ledger.app(&key).is_some_and(|app| is_over(ledger, app, now)) {
            ledger.close_hold(&key);
        }
        while let Some(node) = ledger.app(&key).and_then(|app| slot_to_release(ledger, app)) {
            ledger.release_slot(&key, &node);
        }
    }
}

fn is_over(ledger: &Ledger, app: &App, now: Time) -> bool {
    let timeout = ledger.settings(app).hold_timeout;
    // A driver's hold is in its own partition, which its executors may turn out not to use.
    let is_for_other_partition = app.is_split() && app.placement.executors_follow.is_none();
    let since = app.history.started.zip(app.hold.as_ref()).map(|(started, hold)| started.max(hold.since));
    let has_run_out = since.is_some_and(|since| now >= since + timeout);
    app.is_over() || app.pods.charged == 0 || is_for_other_partition || app.slots_due() == 0 || has_run_out
}

/// No room is held where kube-scheduler has refused one of the executors.
fn slot_shape(ledger: &Ledger, app: &App, executor: &Shape) -> Shape {
    let refused = app.placement.refused(Role::Executor).cloned();
    shape_for(ledger, app, Role::Executor, executor).placed(|placement| placement.refused = refused)
}

/// The node of a slot that is unsound, or that is one too many.
fn slot_to_release(ledger: &Ledger, app: &App) -> Option<Name> {
    let hold = app.hold.as_ref()?;
    let shape = slot_shape(ledger, app, &hold.shape);
    let unsound = hold.slots.iter().find(|node| !is_sound(ledger, node, app.partition, &shape));
    unsound.or(hold.slots.get(app.slots_due())).cloned()
}

/// Finds another node for each granted pod whose reserved node is lost or taken.
pub fn repair_reserved_nodes(ledger: &mut Ledger, is_new_epoch: bool) {
    // In a burst, thousands of pods are on their way to a node and each event brings a pass. So all
    // of them are checked only when a node has changed or is overbooked.
    for uid in ledger.take_unchecked(is_new_epoch || ledger.nodes().is_any_overbooked()) {
        let Some((entry, app)) = ledger.pod_and_app(&uid) else { continue };
        let (partition, shape) = (app.partition_of(entry.pod.role), shape_of(ledger, app, entry));
        if entry.reserved_node.as_ref().is_some_and(|node| is_sound(ledger, node, partition, &shape)) {
            continue;
        }
        let scoring = ledger.settings(app).scoring;
        ledger.edit_pod(&uid, |pod| pod.reserved_node = None);
        let node = ledger.nodes().find(partition, scoring, &shape);
        ledger.edit_pod(&uid, |pod| pod.reserved_node = node);
    }
}

/// Completes each hold as far as there is room, and grants its slots to the executors that wait.
pub fn fill(ledger: &mut Ledger, actions: &mut Vec<Action>, now: Time) {
    for key in with_hold(ledger) {
        if let Some((sizing, count)) = ledger.app(&key).and_then(|app| corrected_size(ledger, app)) {
            ledger.resize_hold(&key, sizing, count);
        }
        while let Some(node) = ledger.app(&key).and_then(|app| node_for_missing_slot(ledger, app)) {
            ledger.add_slots(&key, node, 1);
        }
        while let Some(app) = ledger.app(&key)
            && let (Some(hold), Some(pod)) = (&app.hold, first_waiting(ledger, app))
            && let Some(node) = hold.slots.last().filter(|_| pod.shape == hold.shape).cloned()
        {
            let (uid, shape) = (pod.uid.clone(), shape_for(ledger, app, Role::Executor, &pod.shape));
            let grant = prepare(ledger, &uid, &shape, Some(&node), Grant::at(now));
            ledger.grant_slot(&key, &uid, grant);
            actions.extend(record(ledger, &uid));
        }
    }
}

fn first_waiting<'a>(ledger: &'a Ledger, app: &App) -> Option<&'a Pod> {
    ledger.pod(&app.pods.asking.first()?.1)
}

/// The new sizing and number of slots, if a real executor differs from what the configuration predicted.
fn corrected_size(ledger: &Ledger, app: &App) -> Option<(Sizing, u32)> {
    let hold = app.hold.as_ref()?;
    let real = first_waiting(ledger, app).filter(|real| real.shape != hold.shape)?;
    let count = app.first_executors;
    let (initial, most) = app.sizing.as_ref().map_or((count, count), |sizing| (sizing.initial, sizing.most));
    let partition = app.placement.executor_partition.clone();
    let sizing = Sizing { executor: real.shape.clone(), partition, initial, most, guessed: false };
    let count = first_executors(ledger, app, &ledger.driver_of(app)?.shape, &sizing).min(count);
    Some((sizing, count))
}

/// The node for a slot that the hold lacks, if its queues and a node have room.
fn node_for_missing_slot(ledger: &Ledger, app: &App) -> Option<Name> {
    let hold = app.hold.as_ref().filter(|hold| hold.slots.len() < app.slots_due() && !app.is_moving)?;
    check_headroom(ledger, app, &hold.shape.requests).ok()?;
    let shape = with_spot_settled(ledger, app, &slot_shape(ledger, app, &hold.shape), &hold.shape.requests);
    ledger.nodes().find(app.partition, ledger.settings(app).scoring, &shape)
}
