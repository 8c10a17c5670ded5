//! Works out the ledger's sums and indexes again from its pods and nodes, and names those that differ.

use super::Ledger;
use super::app::AppPods;
use super::compare::compare;
use super::contribution::Stage;
use super::indexes::{AppIndex, PodIndex};
use super::nodes::{Load, Nodes};
use super::pod::Effect;
use crate::allocator::model::{Arrival, Uid};

pub fn differences(ledger: &Ledger) -> Vec<String> {
    [over_pods(ledger), over_apps(ledger), on_nodes(ledger)].concat()
}

/// Checks the index of pods, and each application's sums over its pods.
fn over_pods(ledger: &Ledger) -> Vec<String> {
    let (mut index, nothing) = (PodIndex::default(), Effect::default());
    ledger.pods.values().for_each(|entry| index.update(&entry.pod, &nothing, &entry.effect()));
    let (kept, mut found) = (&ledger.pod_index, Vec::new());
    compare!(
        found,
        "pod index",
        kept,
        index,
        [unbound, probes, with_timer, lost, terminating, passed_filter]
    );
    if !kept.unchecked.is_subset(&index.unbound) {
        found.push("pod index: `unchecked` has a pod that does not wait for a node".to_owned());
    }
    if index
        .smallest_ask
        .is_some_and(|fresh| kept.smallest_ask.as_ref().is_none_or(|kept| !kept.fits(&fresh)))
    {
        found.push("pod index: a pod asks for less than `smallest_ask`".to_owned());
    }
    // One application is counted at a time. A second copy of all their lists would take much memory.
    let mut listed = 0;
    for app in ledger.apps() {
        let (kept, mut fresh) = (&app.pods, AppPods::default());
        for entry in ledger.entries(app).filter(|entry| entry.pod.job.key == app.job.key) {
            fresh.update(&entry.pod, &nothing, &entry.effect());
            listed += 1;
        }
        let owner = || format!("application {}", app.uid());
        compare!(found, owner(), kept, fresh, [driver, driver_size, executors, deferred, asking]);
        compare!(found, owner(), kept, fresh, [charged, charged_executors, used, placed, demand]);
        compare!(found, owner(), kept, fresh, [on_spot, misplaced, is_driver_placed]);
        let has_other_shape =
            |(_, uid): &(Arrival, Uid)| ledger.pod(uid).map(|pod| &pod.shape) != kept.asking_shape.as_ref();
        if kept.asking_shape.is_some() && fresh.asking.iter().any(has_other_shape) {
            found.push(format!("{}: a pod asks for another shape than `asking_shape`", owner()));
        }
        if fresh.charged > 0 && app.stage != Stage::Active {
            found.push(format!("{}: it has a charged pod, and is not active", owner()));
        }
    }
    if listed != ledger.pods.len() {
        found.push(format!("applications: they list {listed} of {} pods", ledger.pods.len()));
    }
    found
}

/// Checks the index of applications, and the queues.
fn over_apps(ledger: &Ledger) -> Vec<String> {
    let (mut index, mut contributions, mut found) = (AppIndex::default(), Vec::new(), Vec::new());
    for app in ledger.apps() {
        let contribution = app.contribution(ledger.settings(app));
        if app.indexed.as_ref() != Some(&contribution) {
            found.push(format!("application {}: it has changed since it was indexed", app.uid()));
        }
        index.update(None, Some(&contribution));
        contributions.push(contribution);
    }
    let kept = &ledger.app_index;
    compare!(found, "application index", kept, index, [accepted, unstarted, with_hold, without_executors]);
    compare!(found, "application index", kept, index, [with_deferred, deadlines, by_id]);
    if !kept.unreviewed.is_subset(&index.unstarted) {
        found.push("application index: `unreviewed` has an application that is not unstarted".to_owned());
    }
    found.extend(ledger.queues.differences(contributions.iter()));
    found
}

/// Checks each node's loads, and the sums over the nodes.
fn on_nodes(ledger: &Ledger) -> Vec<String> {
    let mut fresh = Nodes::new(ledger.policy.clone());
    for entry in ledger.pods.values() {
        let effect = entry.effect();
        fresh.share_shape(&entry.pod.shape);
        effect.node.iter().for_each(|(node, load)| fresh.charge(node, *load, &effect.charge, 1));
    }
    ledger.foreign.values().for_each(|(node, requests)| fresh.charge(node, Load::Foreign, requests, 1));
    for hold in ledger.apps().filter_map(|app| app.hold.as_ref()) {
        hold.slots.iter().for_each(|node| fresh.charge(node, Load::Reserved, &hold.shape.requests, 1));
    }
    ledger.node_reservations.iter().for_each(|(node, room)| fresh.charge(node, Load::Reserved, room, 1));
    let mut found = ledger.nodes.differences(fresh);
    for (partition, shape, count) in &ledger.nodes.misfits {
        if ledger.nodes.count_free(*partition, shape, *count) >= *count {
            found.push(format!("nodes: {count} pods of {} fit, and are noted as misfits", shape.requests));
        }
    }
    found
}
