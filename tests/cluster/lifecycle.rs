//! What Sparkyard ends, and what it says when it does.

use serde_json::{Value, json};
use xtask::kubelet::{STALL, timestamp};
use xtask::spark::{self, PODS};

use crate::yard::{Yard, assert_refused, client_pod, eventually, eventually_says, text, with};

#[track_caller]
fn assert_ended(yard: &Yard, pod: &str, app: &str, event: &str, state: &str) {
    eventually_says(event, || yard.events(pod));
    eventually((0, json!(state)), || (yard.pods_of(app).len(), yard.app(app)["state"].clone()));
}

#[test]
fn pods_that_cannot_start_give_their_room_back() {
    let yard = Yard::start(1, "startTimeout: 4s\nscheduleTimeout: 2s\nqueues: [{name: a}]");
    let stalled =
        with(spark::driver("bad-image", "a"), |pod| pod["metadata"]["annotations"] = json!({STALL: "start"}));
    spark::submit(&yard.user("alice"), &stalled, "").unwrap();
    assert_ended(
        &yard,
        "bad-image",
        "bad-image",
        "Warning StartTimeout: deleted by Sparkyard: pod bad-image was on a node but did not start",
        "KILLED",
    );
    assert!(text(&yard.app("bad-image")["diagnostics"]).contains("startTimeout of 4s"));

    // kube-scheduler finds no node while the pod's volume claim is missing.
    let stuck = with(spark::driver("stuck", "a"), |pod| {
        pod["spec"]["volumes"]
            .as_array_mut()
            .unwrap()
            .push(json!({"name": "data", "persistentVolumeClaim": {"claimName": "missing"}}));
    });
    spark::submit(&yard.user("alice"), &stuck, "spark.executor.instances=3").unwrap();
    eventually_says("Warning GrantTakenBack", || yard.events("stuck"));
    eventually_says("True Unschedulable", || yard.waits("stuck"));
    assert_eq!(yard.pod("stuck")["metadata"]["annotations"]["sparkyard.io/granted"], Value::Null);
    yard.client_app("next", "a", 4);
    eventually([4], || yard.counts(["next"]));

    yard.client_app("abandoned", "a", 2);
    eventually_says(
        "Warning Abandoned: deleted by Sparkyard: its client-mode driver showed no sign of life",
        || yard.events("abandoned-2"),
    );
    eventually((0, 4), || (yard.pods_of("abandoned").len(), yard.pods_of("next").len()));
}

#[test]
fn applications_end_with_their_driver_their_node_or_their_lifetime() {
    let yard = Yard::start(
        1,
        "nodes: {lostAfter: 2s}\nqueues: [{name: a, capacity: 100%}, {name: brief, capacity: 0%, maxLifetime: 5s}]",
    );
    let start = |app: &str, executors: u32| {
        let driver = yard.run_driver(&spark::driver(app, "a"), "");
        // With no owner reference, the garbage collector leaves them to us.
        let orphan = |number| {
            with(spark::executor(&driver, number), |pod| pod["metadata"]["ownerReferences"] = json!([]))
        };
        (1..=executors)
            .for_each(|number| drop(yard.api.as_pod(&driver).post(PODS, &orphan(number)).unwrap()));
        eventually([4], || yard.counts([app]));
        driver
    };

    spark::finish(&yard.api, &start("crashed", 5), "Failed").unwrap();
    eventually_says("Warning DriverGone", || yard.events("crashed-exec-5"));
    eventually(1, || yard.pods_of("crashed").len());
    eventually_says("id=\"crashed\" user=\"alice\" queue=\"root.a\" wait_seconds=", || {
        yard.log("sparkyard").unwrap()
    });
    assert_eq!(yard.app("crashed")["finalStatus"], "FAILED");

    start("vanished", 3);
    yard.api.delete(&format!("{PODS}/vanished")).unwrap();
    assert_ended(&yard, "vanished-exec-1", "vanished", "Warning DriverGone", "KILLED");

    spark::submit(&yard.user("alice"), &spark::driver("overlong", "brief"), "").unwrap();
    yard.client_app("client", "brief", 1);
    assert_ended(
        &yard,
        "overlong",
        "overlong",
        "Warning MaxLifetime: deleted by Sparkyard: it passed its queue's maxLifetime of 5s",
        "KILLED",
    );
    assert_ended(&yard, "client-1", "client", "Warning MaxLifetime", "KILLED");
    assert_refused(
        yard.user("alice").post(PODS, &client_pod("client", 2, "brief")),
        "this application was ended because it passed",
    );

    // No kubelet confirms a deletion on a lost node.
    let driver = start("lost", 3);
    yard.api
        .patch(&xtask::api::pod_path(&driver), &json!({"metadata": {"annotations": {STALL: "stop"}}}))
        .unwrap();
    yard.patch_node("node-1/status", json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown", "lastTransitionTime": timestamp()}]}}));
    assert_ended(
        &yard,
        "lost",
        "lost",
        "Warning NodeLost: deleted by Sparkyard: node node-1 is lost",
        "KILLED",
    );
    eventually([0, 0], || [yard.cpu("root", "used"), yard.cpu("root", "held")]);
}
