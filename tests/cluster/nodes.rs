//! Partitions, unusable nodes and autoscaled pools.

use serde_json::{Value, json};
use xtask::spark;

use crate::yard::{Yard, client_pod, eventually, eventually_says, settles_at, text, with};

fn nodes_of(yard: &Yard, app: &str) -> Vec<String> {
    yard.pods_of(app).iter().map(|pod| text(&pod["spec"]["nodeName"])).collect()
}

#[test]
fn partitions_and_unusable_nodes_decide_places_and_shares() {
    let yard = Yard::start(
        5,
        "nodes: {exclude: [node-2]}
partitions:
  gpu: {nodeSelector: {pool: gpu}, tolerations: [{key: gpu, operator: Exists}]}
queues:
  - {name: ml, defaultPartition: gpu, partitions: {gpu: {capacity: 50%, maxCapacity: 50%}}}
  - {name: etl}",
    );
    yard.patch_node("node-3", json!({"spec": {"unschedulable": true}}));
    yard.patch_node(
        "node-4/status",
        json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}),
    );
    yard.patch_node("node-5", json!({"metadata": {"labels": {"pool": "gpu"}}, "spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}}));
    yard.patch_node("node-5/status", json!({"status": {"allocatable": {"nvidia.com/gpu": "2"}}}));
    eventually(2000, || yard.cpu("root.etl", "guarantee"));

    yard.client_app("etl", "etl", 5);
    for number in 1..=2 {
        yard.create(&with(client_pod("ml", number, "ml"), |pod| {
            pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] = "1".into()
        }));
    }
    settles_at([4, 1], || yard.counts(["etl", "ml"]));
    assert_eq!(
        [nodes_of(&yard, "etl"), nodes_of(&yard, "ml")].concat(),
        ["node-1", "node-1", "node-1", "node-1", "", "node-5", ""]
    );
    eventually_says("queue root.ml is at its maxCapacity of nvidia.com/gpu 1", || yard.waits("ml"));

    yard.patch_node("node-3", json!({"spec": {"unschedulable": false}}));
    eventually("node-3", || yard.pod("etl-5")["spec"]["nodeName"].clone());
    assert_eq!(yard.cpu("root.etl", "guarantee"), 4000);
}

#[test]
fn an_autoscaler_sees_only_pods_within_their_limits_from_zero_nodes() {
    let yard = Yard::start(
        0,
        "scheduleTimeout: 1s\npartitions: {default: {scalesTo: {cpu: 8, memory: 64Gi}}}\nqueues: [{name: a, maxCapacity: 50%}]",
    );
    let driver =
        spark::submit(&yard.user("alice"), &spark::driver("job", "a"), "spark.executor.instances=6").unwrap();
    eventually_says("False Unschedulable", || yard.condition(&driver, "PodScheduled"));
    eventually_says("True NewNode: the driver waits: it lacks only a node", || yard.waits("job"));
    assert_eq!([yard.cpu("root.a", "used"), yard.cpu("root.a", "held")], [0, 0]);

    yard.add_node("bought-1", &json!({"cpu": "2", "memory": "16Gi"})).unwrap();
    eventually([1], || yard.counts(["job"]));
    yard.add_executors(&driver, 1..=6);
    let state = |pod: &Value| {
        text(
            &pod["status"]["conditions"]
                .as_array()
                .into_iter()
                .flatten()
                .find(|condition| condition["type"] == "PodScheduled")
                .unwrap_or(&Value::Null)["reason"],
        )
    };
    let count = |reason: &str| yard.pods_of("job").iter().filter(|pod| state(pod) == reason).count();
    settles_at([2, 3], || ["Unschedulable", "SchedulingGated"].map(count));

    yard.add_node("bought-2", &json!({"cpu": "6", "memory": "48Gi"})).unwrap();
    settles_at(([4], [0, 3]), || (yard.counts(["job"]), ["Unschedulable", "SchedulingGated"].map(count)));
}
