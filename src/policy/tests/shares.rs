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

#[test]
fn a_minimum_is_a_floor_under_a_weight_and_raises_a_maximum() {
    let two = |a: &str, b: &str| {
        let text = format!("resourceCalculator: memory\nqueues: [{{name: a, {a}}}, {{name: b, {b}}}]");
        bounds(&text, "default", "memory=100Gi").join(", ").replace("memory ", "")
    };
    assert_eq!(two("minCapacity: {memory: 30Gi}", ""), "50Gi / 100Gi, 50Gi / 100Gi");
    assert_eq!(two("minCapacity: {memory: 70Gi}", ""), "70Gi / 100Gi, 30Gi / 100Gi");
    assert_eq!(two("minCapacity: {memory: 10Gi}, capacity: 0w", ""), "10Gi / 100Gi, 90Gi / 100Gi");
    assert_eq!(two("minCapacity: {memory: 70Gi}, maxCapacity: 20%", ""), "70Gi / 70Gi, 30Gi / 100Gi");
    assert_eq!(two("minCapacity: {memory: 70Gi}", "capacity: 60%"), "40Gi / 100Gi, 60Gi / 100Gi");
    assert_eq!(
        two("minCapacity: {memory: 150Gi}", "minCapacity: {memory: 50Gi}"),
        "75Gi / 100Gi, 25Gi / 100Gi"
    );
}

#[test]
fn keys_that_do_not_go_together_are_refused() {
    for (keys, cause) in [
        ("queues: [{name: a, capacity: 50%, minCapacity: {cpu: 1}}]", "a minCapacity goes with a weight"),
        ("queues: [{name: a, minCapacity: {cpu: 2}, maxCapacity: {cpu: 1}}]", "below minCapacity for cpu"),
        ("queues: [{name: a, minCapacity: {ephemeral-storage: 1Gi}}]", "not ephemeral-storage"),
        ("queueOrdering: drf\nqueues: [{name: a, capacity: 100%}]", "queueOrdering: drf goes by weights"),
        ("queues: [{name: a, preemption: {mode: observe}}]", "hold for the whole cluster"),
        ("queues: [{name: a, preemption: {after: soon}}]", "or never"),
    ] {
        let said = crate::policy::Policy::parse(&format!("version: 1\n{keys}")).unwrap_err().to_string();
        assert!(said.contains(cause), "{said}");
    }
}
