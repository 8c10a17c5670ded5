//! Gives a simulation its nodes, and works out what they cost.

use super::autoscaler::Autoscaler;
use super::workload::{NodeGroup, PODS_PER_NODE, Workload};
use crate::allocator::{Allocator, Node};
use crate::policy::Policy;
use crate::resources::{Amount, CPU, MEMORY, MIB, PODS, Resources};

/// The size of an autoscaler's nodes where the workload gives none.
const USUAL_MILLICORES: Amount = 16_000;
const MOST_SCALED_NODES: u32 = 10_000;

/// Adds the nodes that are always there, and returns an autoscaler for each partition with `scalesTo`.
pub(super) fn install(ledger: &mut Allocator, groups: &[NodeGroup], workload: &Workload) -> Vec<Autoscaler> {
    let policy = ledger.policy().clone();
    let node = |partition: usize, allocatable: Resources| Node {
        labels: policy.partitions[partition].pool.selector.clone(),
        allocatable,
        ..Node::default()
    };
    let each = groups.iter().flat_map(|group| std::iter::repeat_n(group, group.count as usize));
    for (number, group) in each.enumerate() {
        let node = node(policy.partition_named(&group.partition), group.size.clone());
        let node = Node { name: format!("node-{number:06}").into(), ..node };
        ledger.set_node(&node.name.clone(), Some(node));
    }
    let autoscaler = |index: usize| {
        let partition = &policy.partitions[index];
        let ceiling = partition.scales_to.as_ref()?;
        let given = groups.iter().find(|group| group.partition == partition.name);
        let size = given.map_or_else(|| part_of(ceiling, workload), |group| group.size.clone());
        Autoscaler::new(ledger, index, node(index, size))
    };
    (0..policy.partitions.len()).filter_map(autoscaler).collect()
}

/// An equal part of the ceiling that has about the usual cores, whole GPUs, and room for the largest pod.
fn part_of(ceiling: &Resources, workload: &Workload) -> Resources {
    let pods = workload.jobs.iter().flat_map(|job| job.driver.iter().chain([&job.executor]));
    let counts = pods.map(|pod| pod.only(|name| name != PODS).count_in(ceiling)).filter(|count| *count > 0);
    let most = Amount::from(counts.fold(MOST_SCALED_NODES, u32::min)).min(ceiling.cpu() / USUAL_MILLICORES);
    let divides = |count: &Amount| {
        ceiling.iter().all(|(name, amount)| [CPU, MEMORY].contains(&name) || amount % count == 0)
    };
    let count = (1..=most).rev().find(divides).unwrap_or(1);
    let mut size = ceiling.map(|amount| amount / count);
    size.set(PODS, PODS_PER_NODE);
    size
}

/// The hours that all the nodes were there in a run of so many seconds, and what they cost if the policy has prices.
pub(super) fn bill(
    groups: &[NodeGroup],
    autoscalers: &[Autoscaler],
    seconds: i64,
    policy: &Policy,
) -> (f64, Option<f64>) {
    let fixed = groups.iter().map(|group| (&group.partition, &group.size, i64::from(group.count) * seconds));
    let bought = autoscalers.iter().map(|one| {
        (&policy.partitions[one.partition].name, &one.kind.allocatable, one.node_seconds(seconds))
    });
    let (mut all_hours, mut cost) = (0.0, 0.0);
    for (partition, size, seconds) in fixed.chain(bought) {
        let (hours, price) = (seconds as f64 / 3600.0, policy.prices.of(partition, false));
        let (cores, gib) = (size.cpu() as f64 / 1000.0, size.memory() as f64 / (1024 * MIB) as f64);
        all_hours += hours;
        cost +=
            hours * (cores * price.core_hour + gib * price.gib_hour + size.gpus() as f64 * price.gpu_hour);
    }
    let rounded = |value: f64| (value * 100.0).round() / 100.0;
    (rounded(all_hours), (!policy.prices.is_empty()).then(|| rounded(cost)))
}
