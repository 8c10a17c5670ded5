//! Room is held and cleared where kube-scheduler will really put the pod.

use serde_json::{Value, json};
use xtask::spark::{self, PODS};

use crate::cloud::Drivers;
use crate::yard::{Yard, eventually, settles_at, text, with};

const HOSTNAME: &str = "kubernetes.io/hostname";
const ZONE: &str = "topology.kubernetes.io/zone";

/// Creates a bound claim whose volume is tied to the nodes with this label, and returns a pod's entry for it.
fn volume(yard: &Yard, name: &str, (key, value): (&str, &str)) -> Value {
    let terms = json!([{"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}]);
    let spec = json!({
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteMany"],
        "local": {"path": "/data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": terms}},
        "claimRef": {"namespace": "spark", "name": name},
    });
    yard.api.post("/api/v1/persistentvolumes", &json!({"metadata": {"name": name}, "spec": spec})).unwrap();
    let claims = "/api/v1/namespaces/spark/persistentvolumeclaims";
    let metadata = json!({"name": name, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}});
    let spec = json!({"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}, "volumeName": name});
    yard.api.post(claims, &json!({"metadata": metadata, "spec": spec})).unwrap();
    yard.api.patch(&format!("{claims}/{name}/status"), &json!({"status": {"phase": "Bound"}})).unwrap();
    json!({"name": "data", "persistentVolumeClaim": {"claimName": name}})
}

fn evictions(yard: &Yard) -> u64 {
    yard.app("hog")["preemptions"].as_u64().unwrap()
}

fn selecting(app: &str, topology: &str) -> Value {
    let selector = json!({"matchLabels": {"spark-app-selector": app, "spark-role": "executor"}});
    json!({"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": topology, "labelSelector": selector}]})
}

#[test]
fn preemption_clears_only_nodes_that_suit_the_pod() {
    let yard = Yard::start(4, "preemption: {after: 1s}\nqueues: [{name: a}, {name: b}]");
    let mut drivers = Drivers::new(&yard);
    drivers.submit(&spark::driver("hog", "a"), 15, "", json!({}));
    eventually([16], || drivers.counts(["hog"]));

    // The oldest executors are on the driver's node, so that one would be cleared last.
    let last = text(&yard.pod("hog")["spec"]["nodeName"]);
    let data = volume(&yard, "data", (HOSTNAME, &last));
    let tied =
        with(spark::driver("tied", "b"), |pod| pod["spec"]["volumes"].as_array_mut().unwrap().push(data));
    drivers.submit(&tied, 1, "", json!({}));
    eventually([2], || drivers.counts(["tied"]));
    assert_eq!(yard.pod("tied")["spec"]["nodeName"], last);
    eventually(2, || evictions(&yard));

    // Its configuration says nothing of the anti-affinity, so its first executor is expected anywhere.
    let apart = json!({"affinity": {"podAntiAffinity": selecting("apart", HOSTNAME)}});
    let lone = with(spark::driver("apart", "b"), |pod| {
        pod["metadata"]["annotations"] = json!({"sparkyard.io/min-executors": "1"})
    });
    drivers.submit(&lone, 4, "", apart);
    eventually([5], || drivers.counts(["apart"]));
    eventually(7, || evictions(&yard));

    // Sparkyard knows nothing of pod affinity, and learns from each node that kube-scheduler refuses.
    let wanted = text(&yard.pod("tied-exec-1")["spec"]["nodeName"]);
    let near = with(spark::driver("near", "b"), |pod| {
        pod["metadata"]["annotations"] = json!({"sparkyard.io/min-executors": "0"});
        pod["spec"]["affinity"] = json!({"podAffinity": selecting("tied", HOSTNAME)});
    });
    drivers.submit(&near, 0, "", json!({}));
    eventually([1], || drivers.counts(["near"]));
    assert_eq!(yard.pod("near")["spec"]["nodeName"], wanted);
    assert!(evictions(&yard) <= 7 + 4, "{} evictions", evictions(&yard));
}

#[test]
fn room_is_held_in_the_zone_of_the_volumes_and_not_on_a_node_that_is_being_removed() {
    let yard = Yard::start(3, "queues: [{name: a}]");
    for (node, zone) in [("node-1", "east"), ("node-2", "west"), ("node-3", "west")] {
        yard.patch_node(node, json!({"metadata": {"labels": {ZONE: zone}}}));
        yard.patch_node(&format!("{node}/status"), json!({"status": {"allocatable": {"cpu": "3"}}}));
    }
    let removal = json!([{"key": "ToBeDeletedByClusterAutoscaler", "value": "1", "effect": "NoSchedule"}]);
    yard.patch_node("node-3", json!({"spec": {"taints": removal}}));
    eventually(6000, || yard.cpu("root.a", "guarantee"));

    // Both drivers are granted before any executor says where it must go.
    let mut drivers = Drivers::new(&yard);
    for zone in ["west", "east"] {
        let spec =
            json!({"volumes": [volume(&yard, zone, (ZONE, zone))], "tolerations": [{"operator": "Exists"}]});
        drivers.submit(&spark::driver(zone, "a"), 2, "", spec);
    }
    eventually([1, 1], || yard.counts(["west", "east"]));
    settles_at([3, 3], || drivers.counts(["west", "east"]));
    assert_eq!(yard.api.list(&format!("{PODS}?fieldSelector=spec.nodeName=node-3")).unwrap().len(), 0);
    ["west", "east"].into_iter().for_each(|job| yard.delete_app(job));

    // A job that keeps to one zone takes that of the volume which its configuration names.
    let claim = "spark.kubernetes.executor.volumes.persistentVolumeClaim.data.options.claimName=west";
    let one = with(spark::driver("one", "a"), |pod| {
        pod["metadata"]["annotations"] = json!({"sparkyard.io/zones": "one"})
    });
    let driver = yard.run_driver(&one, &format!("spark.executor.instances=1\n{claim}"));
    assert_eq!(driver["spec"]["nodeName"], "node-2");
    yard.restart_sparkyard().unwrap();
    yard.add_executors(&driver, 1..=3);
    settles_at([3], || yard.counts(["one"]));
    assert_eq!(yard.pod("one-exec-2")["spec"]["nodeSelector"], json!({ZONE: "west"}));
}
