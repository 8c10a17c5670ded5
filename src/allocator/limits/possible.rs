//! Whether some pods would fit an empty cluster of today's nodes, and if not, what is lacking.

use super::placement::in_each_zone;
use super::users;
use crate::allocator::ledger::{App, Gang, Ledger};
use crate::allocator::model::{Constraints, Need, NodeLack, Shape, Wait, Zone};
use crate::policy::Role;
use crate::resources::Resources;

/// How many of the gang's executors today's nodes could ever take.
pub fn fitting_on_empty_nodes(ledger: &Ledger, app: &App, partition: usize, gang: &Gang) -> Option<u32> {
    let fitting = |gang: &Gang| ledger.nodes().fitting_when_empty(partition, gang);
    if gang.pod.constraints.placement.zone != Zone::Open {
        return fitting(gang);
    }
    in_each_zone(ledger, app, partition, gang).iter().filter_map(fitting).max()
}

/// Checks a gang whose first pod has this role, in that role's partition.
pub fn check_possible(ledger: &Ledger, app: &App, role: Role, gang: &Gang) -> Result<(), Wait> {
    let (policy, total, partition) = (ledger.policy(), gang.total(), app.partition_of(role));
    if fitting_on_empty_nodes(ledger, app, partition, gang) != Some(gang.executors) {
        let is_refused = gang.pod.constraints.placement.refused.is_some();
        return Err(if is_refused { Wait::Unschedulable } else { no_such_node(ledger, app, role, gang) });
    }
    let queue = || ledger.queues()[app.leaf].path.clone();
    // A driver keeps its room for as long as its executors live.
    let driver = app.pods.driver_size.times(role == Role::Executor && !app.is_split());
    let (needed, maximum) =
        (policy.counted(&(&total + &driver)), &ledger.account(app.leaf, partition).bounds.maximum);
    let is_gang = gang.executors + u32::from(role == Role::Executor) > 1;
    if let Some(resource) = needed.lacking(maximum).next() {
        let with_driver = if driver.is_zero() { "" } else { ", counting its driver" };
        let needs = format!("{}{with_driver}", Need(&needed.portion(resource), gang.executors));
        return Err(Wait::TooLarge { queue: queue(), needs, limit: maximum.describe(resource), is_gang });
    }
    // A user may pass the limit by one pod.
    let before_last = &total - &gang.executor.requests;
    if partition == app.partition
        && gang.executors > 0
        && users::is_over_ceiling(ledger, app, &before_last)
        && let Some(ceiling) = users::ceiling(ledger, app)
        && let Some(resource) = policy.counted(&before_last).lacking(&ceiling).next()
    {
        let (user, needs) =
            (app.job.user.clone(), Need(&total.portion(resource), gang.executors).to_string());
        return Err(Wait::TooLargeForUser { queue: queue(), user, needs, limit: ceiling.portion(resource) });
    }
    Ok(())
}

/// Names the first pod of the gang that fits no node even alone, or else the whole gang.
fn no_such_node(ledger: &Ledger, app: &App, role: Role, gang: &Gang) -> Wait {
    let (partitions, partition) = (&ledger.policy().partitions, app.partition_of(role));
    let fits = |partition, shape: &Shape| {
        ledger.nodes().fitting_when_empty(partition, &Gang::single(shape)).is_some()
    };
    let first = if role == Role::Driver { "its driver" } else { "an executor" };
    let misfit = [(first, &gang.pod), ("an executor", &gang.executor)]
        .into_iter()
        .find(|(_, shape)| !fits(partition, shape));
    let Some((pod, shape)) = misfit else {
        let lack = NodeLack::TooFew { pods: describe(role, gang) };
        return Wait::NoSuchNode { partition: partitions[partition].name.clone(), lack, fits_in: None };
    };
    let lack = match fits(partition, &shape.resized(&Resources::default())) {
        true => NodeLack::TooSmall { pod, size: shape.requests.to_string() },
        false => NodeLack::NoneMatches { pod },
    };
    // In another partition the pod would get that one's selector and tolerations, in place of this one's.
    let fits_in = partitions.iter().enumerate().find(|(index, other)| {
        let mut selector = shape.constraints.selector.clone();
        selector.retain(|key, _| !partitions[partition].pool.selector.contains_key(key));
        let tolerations = [&*shape.constraints.tolerations, &other.pool.tolerations].concat();
        let there = Shape::new(
            shape.requests.clone(),
            Constraints { selector, tolerations, ..Constraints::default() },
        );
        *index != partition && ledger.queues()[app.leaf].share(&other.name).is_some() && fits(*index, &there)
    });
    let fits_in = fits_in.map(|(_, other)| other.name.clone());
    Wait::NoSuchNode { partition: partitions[partition].name.clone(), lack, fits_in }
}

/// A gang's pods with the size of each, for a sentence.
pub fn describe(role: Role, gang: &Gang) -> String {
    let (pod, each) = (&gang.pod.requests, &gang.executor.requests);
    match (role, gang.executors) {
        (Role::Driver, 1) => format!("its driver ({pod}) together with 1 executor ({each})"),
        (Role::Driver, count) => format!("its driver ({pod}) together with {count} executors ({each} each)"),
        (Role::Executor, count) => format!("{} executors at once ({each} each)", count + 1),
    }
}
