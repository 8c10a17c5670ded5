//! What outlasts a crash: a move that is half done, the history, and what jobs have cost.

use serde_json::{Value, json};
use xtask::Signal;
use xtask::api::pod_path;
use xtask::cluster::Options;
use xtask::replicas::replica_name;
use xtask::spark::{self, PODS};

use crate::yard::{Yard, assert_refused, client_pod, eventually, eventually_says, policy, settles_at, text};

const ORDER: &str = "sparkyard.io/order";

fn order(value: &str) -> Value {
    json!({"metadata": {"annotations": {ORDER: value}}})
}

/// What the leader last wrote in one of its ConfigMaps.
fn stored(yard: &Yard, name: &str) -> Value {
    let path = format!("/api/v1/namespaces/sparkyard-system/configmaps/sparkyard-{name}");
    let Ok(config_map) = yard.api.get(&path) else { return Value::Null };
    let packed: k8s_openapi::ByteString =
        serde_json::from_value(config_map["binaryData"]["data.json.gz"].clone()).unwrap();
    serde_json::from_reader::<_, Value>(flate2::read::GzDecoder::new(&packed.0[..])).unwrap()["data"].take()
}

fn stored_app(yard: &Yard, name: &str, id: &str) -> Value {
    stored(yard, name)["apps"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|app| app["id"] == id)
        .cloned()
        .unwrap_or_default()
}

#[test]
fn a_move_survives_a_crash_and_cannot_be_forged() {
    let yard = Yard::start(3, "queues: [{name: a, maxCapacity: {cpu: 4}}, {name: b, maxCapacity: {cpu: 8}}]");
    let driver = yard.run_driver(&spark::driver("job", "a"), "spark.executor.instances=1");
    yard.add_executors(&driver, 1..=4);
    yard.client_app("client", "b", 2);
    eventually([4, 2], || yard.counts(["job", "client"]));

    let (path, wish) = (pod_path(&driver), r#"{"v":1,"action":"move","queue":"b"}"#);
    let forged =
        r#"{"v":1,"order":{"action":"kill"},"by":"alice","at":1,"admittedTo":"root.a","queue":"root.b"}"#;
    assert_refused(yard.user("eve").patch(&path, &order(wish)), "neither owns this application");
    assert_refused(yard.user("eve").patch(&path, &order(forged)), "it is no order");
    assert_refused(
        yard.api.patch(&format!("{path}/status"), &order(forged)),
        "is for Sparkyard alone to change",
    );
    let mut born_with_it = client_pod("other", 1, "a");
    born_with_it["metadata"]["annotations"] = json!({ORDER: forged});
    assert_refused(yard.user("eve").post(PODS, &born_with_it), "is Sparkyard's to write");

    yard.user("alice").patch(&path, &order(wish)).unwrap();
    yard.restart_sparkyard().unwrap();
    settles_at([0, 7000], || ["root.a", "root.b"].map(|queue| yard.cpu(queue, "used")));
    let labels = |app| {
        yard.pods_of(app)
            .iter()
            .map(|pod| text(&pod["metadata"]["labels"]["sparkyard.io/queue"]))
            .collect::<Vec<_>>()
    };
    eventually(["root.b"; 5], || labels("job"));

    // The driver of a client-mode application goes on asking for its first queue.
    let wish = order(r#"{"v":1,"action":"move","queue":"a"}"#);
    yard.user("alice").patch(&format!("{PODS}/client-2"), &wish).unwrap();
    eventually_says("Normal Moved: moved to queue root.a by user \"alice\"", || yard.events("client-2"));
    yard.create(&client_pod("client", 3, "b"));
    eventually(["root.a"; 3], || labels("client"));
    yard.api.delete(&format!("{PODS}/client-2")).unwrap();
    yard.restart_sparkyard().unwrap();
    yard.create(&client_pod("client", 4, "b"));
    settles_at([3000, 5000], || ["root.a", "root.b"].map(|queue| yard.cpu(queue, "used")));
    assert_eq!(yard.web.list("/api/v1/apps").unwrap().len(), 2);
}

#[test]
fn the_history_and_the_costs_outlast_pods_and_leaders() {
    let yard = Yard::with(Options {
        policy: Some(policy("queues: [{name: a}]")),
        replicas: 2,
        ..Options::default()
    });
    let start = |name| yard.run_driver(&spark::driver(name, "a"), "spark.executor.instances=1");
    let [early, long, unseen] = ["early", "long", "unseen"].map(start);
    yard.add_executors(&long, 1..=4);
    eventually(true, || yard.app("long")["coreSeconds"].as_u64() >= Some(20));
    yard.api.delete(&format!("{PODS}?labelSelector=spark-role=executor")).unwrap();
    spark::finish(&yard.api, &early, "Succeeded").unwrap();
    eventually("SUCCEEDED", || stored_app(&yard, "history-0", "early")["finalStatus"].clone());
    eventually(1, || stored_app(&yard, "status", "long")["grantedPods"].clone());
    yard.delete_app("early");
    let (spent, early) = (stored_app(&yard, "status", "long")["coreSeconds"].as_u64(), yard.app("early"));

    (0..2).for_each(|index| yard.signal(&replica_name(index), Signal::KILL).unwrap());
    spark::finish(&yard.api, &unseen, "Failed").unwrap();
    (0..2).for_each(|index| yard.start_again(&replica_name(index)).unwrap());
    (0..2).for_each(|index| yard.wait_for_replica(index).unwrap());
    eventually("FAILED", || stored_app(&yard, "history-0", "unseen")["finalStatus"].clone());
    assert_eq!(yard.app("early"), early);
    assert!(yard.app("long")["coreSeconds"].as_u64() >= spent && yard.app("long")["peakExecutors"] == 4);

    spark::finish(&yard.api, &long, "Succeeded").unwrap();
    eventually("FINISHED", || stored_app(&yard, "history-0", "long")["state"].clone());
    let leader = yard.leader().unwrap();
    yard.signal(&replica_name(leader), Signal::TERM).unwrap();
    yard.start_again(&replica_name(leader)).unwrap();
    (0..2).for_each(|index| yard.wait_for_replica(index).unwrap());
    let last = xtask::retry(crate::yard::PATIENCE, || {
        spark::submit(&yard.user("alice"), &spark::driver("last", "a"), "")
    });
    eventually("RUNNING", || stored_app(&yard, "status", "last")["state"].clone());
    spark::finish(&yard.api, &last.unwrap(), "Succeeded").unwrap();
    eventually(Some(4), || stored(&yard, "history-0")["apps"].as_array().map(Vec::len));
    let runs = || {
        yard.web.list("/api/v1/usage").unwrap_or_default().into_iter().filter_map(|row| row["runs"].as_u64())
    };
    eventually(4, || runs().sum::<u64>());
}
