use crate::policy::Bounds;
use crate::testing::{policy, resources};

/// The guarantee and maximum of each top-level queue, by name, in a cluster of this size.
fn bounds(text: &str, partition: &str, total: &str) -> Vec<String> {
    let policy = policy(text);
    let shares: Vec<_> = policy.root.children.values().map(|queue| queue.shares.get(partition)).collect();
    let divided = Bounds::whole(&resources(total)).divide(&shares);
    divided.iter().map(|bounds| format!("{} / {}", bounds.guarantee, bounds.maximum)).collect()
}

#[test]
fn amounts_come_first_then_percentages_then_weights() {
    let text = "resourceCalculator: memory\nqueues: [{name: a, capacity: {memory: 16Gi}}, {name: b, capacity: 75%, maxCapacity: 50%}, {name: c}]";
    assert_eq!(
        bounds(text, "default", "memory=32Gi"),
        ["memory 16Gi / memory 32Gi", "memory 12Gi / memory 16Gi", "memory 4Gi / memory 32Gi"]
    );
}

#[test]
fn amounts_shrink_with_the_cluster() {
    let text = "queues: [{name: a, capacity: {cpu: 30, memory: 1w}, maxCapacity: {cpu: 50}}, {name: b, capacity: {cpu: 10, memory: 1w}}]";
    assert_eq!(bounds(text, "default", "cpu=8"), ["cpu 6 / cpu 8", "cpu 2 / cpu 8"]);
}

#[test]
fn a_partition_is_open_to_those_that_list_it_or_to_all_if_none_does() {
    let text = "partitions: {gpu: {nodeSelector: {pool: gpu}}, ssd: {nodeSelector: {pool: ssd}}}\n\
                queues: [{name: a, capacity: 25%, partitions: {gpu: {capacity: 100%}}}, {name: b, capacity: 75%}]";
    assert_eq!(bounds(text, "gpu", "a/gpu=8"), ["a/gpu 8 / a/gpu 8", "nothing / nothing"]);
    assert_eq!(bounds(text, "ssd", "cpu=8"), ["cpu 2 / cpu 8", "cpu 6 / cpu 8"]);
}
