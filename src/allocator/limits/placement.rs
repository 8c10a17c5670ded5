//! Where an application's pods may go, beyond what they say themselves: spot nodes, one zone, and
//! not where kube-scheduler has refused them.

use std::borrow::Cow;
use std::cmp::Reverse;

use crate::allocator::ledger::{App, Gang, Ledger, PodEntry};
use crate::allocator::model::{GrantDetails, Name, Pin, Shape, SpotUse, Zone};
use crate::policy::{MinExecutors, Role, Spot, Zones};
use crate::resources::Resources;

/// A waiting or granted pod's shape with its placement.
pub fn shape_of(ledger: &Ledger, app: &App, entry: &PodEntry) -> Shape {
    let shape = shape_for(ledger, app, entry.pod.role, &entry.pod.shape);
    if !entry.is_misplaced && app.job.spot != Spot::Borrowed {
        return shape;
    }
    shape.placed(|placement| {
        if entry.is_misplaced {
            placement.refused = app.placement.refused(entry.pod.role).cloned();
        }
        // Its own affinity has settled the kind of node.
        let is_pinned = entry.pod.is_pinned || entry.pin.as_ref().is_some_and(|pin| pin.spot.is_some());
        placement.spot_if_guaranteed.take_if(|_| is_pinned);
    })
}

/// The placement that all of an application's pods of this role and shape have in common.
pub fn shape_for(ledger: &Ledger, app: &App, role: Role, shape: &Shape) -> Shape {
    let (job, partition) = (&app.job, ledger.nodes().partition(app.partition_of(role)));
    shape.placed(|placement| {
        placement.spot = match (role, job.spot) {
            (Role::Driver, Spot::Any) if partition.spot_nodes > 0 => SpotUse::Avoid,
            (_, Spot::Any) => SpotUse::Any,
            (Role::Executor, Spot::Executors | Spot::Borrowed) => SpotUse::Prefer,
            _ => SpotUse::Never,
        };
        if (role, job.spot) == (Role::Executor, Spot::Borrowed) {
            let waits = app.placement.takes_any_node_until.is_none()
                && ledger.pod_index().has_filtered
                && !ledger.policy().wait_for_nodes.is_zero();
            placement.spot_if_guaranteed = Some(if waits { SpotUse::Never } else { SpotUse::Avoid });
        }
        if job.zones == Zones::One {
            let stays =
                |zone: &Name| role == Role::Driver || !must_leave(ledger, app, shape, placement.spot, zone);
            placement.zone = zone_of(ledger, app).filter(stays).map_or(Zone::Open, Zone::In);
        }
        // What holds for one such pod holds for its like. That one is at kube-scheduler, which says when it changes.
        if shape.constraints.keeps_apart && app.pods.misplaced > 0 {
            placement.refused = app.placement.refused(role).cloned();
        }
    })
}

/// A job's zone under `zones: one`. A pod that had no gate can get its node before its grant is written
/// on it, and then only that node tells a later leader. One that missed the webhook may be in any zone.
pub fn zone_of(ledger: &Ledger, app: &App) -> Option<Name> {
    let charged = if app.is_split() { app.pods.charged_executors } else { app.pods.charged };
    if app.placement.zone.is_some() || app.job.zones == Zones::Any || charged == 0 {
        return app.placement.zone.clone();
    }
    let node_of_one = |missed_webhook: bool| {
        let pods = ledger.entries(app).filter(|entry| entry.pod.missed_webhook == missed_webhook);
        pods.filter(|entry| entry.pod.role == Role::Executor || !app.is_split()).find_map(PodEntry::node)
    };
    let node = node_of_one(false).or_else(|| node_of_one(true))?;
    Some(ledger.nodes().get(node)?.node.as_ref()?.zone()?.into())
}

/// Whether the executors have to choose their zone anew: they have a partition of their own, none of
/// them has room, and only other zones have nodes for them. The driver may have chosen before their
/// partition was known, or the zone may have lost its nodes.
fn must_leave(ledger: &Ledger, app: &App, executor: &Shape, spot: SpotUse, zone: &Name) -> bool {
    let has_nodes = |zone: Zone| {
        let there = executor.placed(|placement| (placement.spot, placement.zone) = (spot, zone));
        ledger.nodes().fitting_when_empty(app.partition_of(Role::Executor), &Gang::single(&there)).is_some()
    };
    app.is_split()
        && app.pods.charged_executors == 0
        && !has_nodes(Zone::In(zone.clone()))
        && has_nodes(Zone::Any)
}

/// Under `spot: borrowed`, what holds for an executor that comes with `more` for its leaf queue.
pub fn with_spot_settled(ledger: &Ledger, app: &App, executor: &Shape, more: &Resources) -> Shape {
    with_spot_under(ledger, app, executor, more, &ledger.account_of(app).bounds.guarantee)
}

/// The same under another guarantee than today's.
pub fn with_spot_under(
    ledger: &Ledger,
    app: &App,
    executor: &Shape,
    more: &Resources,
    guarantee: &Resources,
) -> Shape {
    let Some(guaranteed) = executor.constraints.placement.spot_if_guaranteed else { return executor.clone() };
    let account = ledger.account_of(app);
    let on_demand = ledger.policy().counted(&(&(&account.used - &account.on_spot) + more));
    executor.placed(|placement| {
        placement.spot = if on_demand.fits(guarantee) { guaranteed } else { placement.spot }
    })
}

/// The ways to place a gang, the best first. Each has its kind of node and its zone settled.
pub fn choices<'a>(ledger: &Ledger, app: &App, gang: &'a Gang) -> Cow<'a, [Gang]> {
    let is_open = gang.pod.constraints.placement.zone == Zone::Open;
    if !is_open && gang.executor.constraints.placement.spot_if_guaranteed.is_none() {
        return std::slice::from_ref(gang).into();
    }
    let total = gang.total();
    let settled = gang.map(|shape| with_spot_settled(ledger, app, shape, &total));
    if !is_open {
        return vec![settled].into();
    }
    let executor = app.sizing.as_ref().map_or(&gang.executor, |sizing| &sizing.executor);
    let most = app.sizing.as_ref().map_or(MinExecutors::MOST, |sizing| sizing.most.max(1));
    let mut gangs = in_each_zone(ledger, app, app.partition, &settled);
    // The zone with the most room lets the job grow furthest.
    gangs.sort_by_cached_key(|gang| {
        let there = executor.placed(|placement| placement.zone = gang.pod.constraints.placement.zone.clone());
        Reverse(ledger.nodes().count_free(app.partition_of(Role::Executor), &there, most).min(most))
    });
    gangs.into()
}

/// The gang as it is, or if its zone is open, in each zone that suits the application's executors too.
pub fn in_each_zone(ledger: &Ledger, app: &App, partition: usize, gang: &Gang) -> Vec<Gang> {
    let zones = &ledger.nodes().partition(partition).zones;
    if gang.pod.constraints.placement.zone != Zone::Open || zones.is_empty() {
        return vec![gang.clone()];
    }
    let in_zone =
        |shape: &Shape, zone: &Name| shape.placed(|placement| placement.zone = Zone::In(zone.clone()));
    let executor = app.sizing.as_ref().map_or(&gang.executor, |sizing| &sizing.executor);
    let named = executor.constraints.zones();
    let allowed = zones.keys().filter(|zone| named.as_ref().is_none_or(|named| named.contains(&&***zone)));
    let has_nodes = |zone: &&Name| {
        let alone = Gang::single(&in_zone(executor, zone));
        ledger.nodes().fitting_when_empty(app.partition_of(Role::Executor), &alone).is_some()
    };
    // If no zone has nodes for the executors yet, an autoscaler may add them in any.
    let with_nodes: Vec<_> = allowed.clone().filter(has_nodes).collect();
    // Nothing says in which zones another partition can have nodes, so there the first executor chooses.
    if with_nodes.is_empty() && named.is_none() && partition != app.partition_of(Role::Executor) {
        return vec![gang.map(|shape| shape.placed(|placement| placement.zone = Zone::Any))];
    }
    let suitable = if with_nodes.is_empty() { allowed.collect() } else { with_nodes };
    suitable.into_iter().map(|zone| gang.map(|shape| in_zone(shape, zone))).collect()
}

/// What a grant on this node has to record, and what to write on the pod so that it lands on such a node.
pub fn settle(ledger: &Ledger, entry: &PodEntry, shape: &Shape, node: Option<&Name>) -> (GrantDetails, Pin) {
    let (placement, pod) = (&shape.constraints.placement, &entry.pod);
    let borrows = pod.job.spot == Spot::Borrowed && pod.role == Role::Executor;
    let on_spot = borrows && node.and_then(|node| ledger.nodes().get(node)).is_some_and(|node| node.is_spot);
    let zone = placement.zone.name().cloned();
    let pin = Pin {
        // Filter keeps a driver in its zone. With no pin, it can still take another if kube-scheduler refuses.
        zone: zone.clone().filter(|_| pod.role == Role::Executor || !pod.is_filtered),
        spot: (borrows && !on_spot && node.is_some()).then_some(false),
    };
    (GrantDetails { zone, on_spot, executors_follow: None }, pin)
}
