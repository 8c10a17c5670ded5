//! What Sparkyard ends, and what it says when it does.

use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};
use xtask::kubelet::{STALL, timestamp};
use xtask::spark::{self, PODS};

use crate::cli_user::User;
use crate::yard::{Yard, assert_refused, client_pod, eventually, eventually_says, settles_at, text, with};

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
    let event = "Warning MaxLifetime: stopped by Sparkyard: it passed its queue's maxLifetime of 5s";
    eventually_says(event, || yard.events("overlong"));
    eventually([json!("Failed"), json!("KILLED")], || {
        [yard.pod("overlong")["status"]["phase"].clone(), yard.app("overlong")["state"].clone()]
    });
    assert_ended(&yard, "client-1", "client", "Warning MaxLifetime", "KILLED");
    assert_refused(
        yard.user("alice").post(PODS, &client_pod("client", 2, "brief")),
        "this application was ended because it passed",
    );

    // No kubelet confirms a deletion on a node that is out of service.
    let driver = start("lost", 3);
    yard.api
        .patch(&xtask::api::pod_path(&driver), &json!({"metadata": {"annotations": {STALL: "stop"}}}))
        .unwrap();
    yard.set_ready("node-1", "Unknown");
    yard.patch_node(
        "node-1",
        json!({"spec": {"taints": [{"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}]}}),
    );
    assert_ended(
        &yard,
        "lost",
        "lost",
        "Warning NodeLost: deleted by Sparkyard: node node-1 is lost",
        "KILLED",
    );
    eventually([0, 0], || [yard.cpu("root", "used"), yard.cpu("root", "held")]);
}

#[test]
fn a_node_outage_deletes_no_pod_and_a_silent_node_gives_only_its_room_back() {
    let yard = Yard::start(3, "nodes: {lostAfter: 5s}\nqueues: [{name: a}]");
    let forever =
        json!([{"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute"}]);
    let driver =
        yard.run_driver(&with(spark::driver("job", "a"), |pod| pod["spec"]["tolerations"] = forever), "");
    yard.add_executors(&driver, 1..=11);
    eventually([12], || yard.counts(["job"]));
    let nodes = ["node-1", "node-2", "node-3"];
    nodes.into_iter().for_each(|node| yard.set_ready(node, "Unknown"));
    sleep(Duration::from_secs(6));
    for node in nodes {
        yard.set_ready(node, "True");
        sleep(Duration::from_secs(1));
    }
    settles_at(([12], 12_000), || (yard.counts(["job"]), yard.cpu("root.a", "used")));

    // The driver tolerates it, and the three executors beside it do not.
    let node = text(&driver["spec"]["nodeName"]);
    yard.set_ready(&node, "Unknown");
    settles_at(([12], 9000), || (yard.counts(["job"]), yard.cpu("root.a", "used")));
    let viewer = User::viewer(&yard, "alice");
    eventually_says(&format!("may have stopped, as node {node} is NotReady"), || viewer.run("why job").out);
    yard.set_ready(&node, "True");
    eventually(12_000, || yard.cpu("root.a", "used"));
    assert!(yard.pods_of("job").iter().all(|pod| pod["metadata"]["deletionTimestamp"].is_null()));
}

#[test]
fn only_a_pod_that_is_failing_to_start_times_out() {
    let yard = Yard::start(1, "startTimeout: 5s\nqueues: [{name: a}]");
    let status = |name: &str, state: Value| json!([{"name": name, "state": state, "image": "i", "imageID": "", "ready": false, "restartCount": 0}]);
    let waiting = |reason: &str| status("spark-kubernetes-executor", json!({"waiting": {"reason": reason}}));
    let running = status("fetch", json!({"running": {"startedAt": timestamp()}}));
    for (app, status) in [
        ("init", json!({"initContainerStatuses": running, "containerStatuses": waiting("PodInitializing")})),
        ("pulling", json!({"containerStatuses": waiting("ContainerCreating")})),
        ("mounting", json!({"containerStatuses": waiting("ContainerCreating")})),
        ("typo", json!({"containerStatuses": waiting("ImagePullBackOff")})),
    ] {
        let pod = yard.create(&with(client_pod(app, 1, "a"), |pod| {
            pod["metadata"]["annotations"] = json!({STALL: "start"});
            pod["spec"]["initContainers"] = json!([{"name": "fetch", "image": "auto"}]);
        }));
        yard.set_status(&format!("{app}-1"), status);
        let about = json!({"kind": "Pod", "namespace": "spark", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]});
        let reason = if app == "pulling" { "Pulling" } else { "FailedMount" };
        let event = json!({"metadata": {"name": app}, "involvedObject": about, "reason": reason});
        yard.api.post("/api/v1/namespaces/spark/events", &event).unwrap();
    }
    for pod in ["mounting-1", "typo-1"] {
        eventually_says("Warning StartTimeout", || yard.events(pod));
    }
    settles_at([1, 1, 0, 0], || yard.counts(["init", "pulling", "mounting", "typo"]));
}

#[test]
fn room_comes_back_from_a_sidecar_that_outlives_spark_and_from_a_pod_that_is_never_tried() {
    let yard = Yard::start(1, "scheduleTimeout: 3s\nqueues: [{name: a}]");
    let meshed = with(spark::driver("meshed", "a"), |pod| {
        pod["spec"]["containers"].as_array_mut().unwrap().push(json!({"name": "proxy", "image": "auto"}));
    });
    yard.run_driver(&meshed, "");
    let state = json!({"terminated": {"exitCode": 0}});
    let ended = json!([{"name": "spark-kubernetes-driver", "state": state, "image": "i", "imageID": "", "ready": false, "restartCount": 0}]);
    yard.set_status("meshed", json!({"containerStatuses": ended}));

    // Before Kubernetes 1.34 a ResourceClaim is off by default, but a stopped scheduler tries no pod either.
    let has_claims = yard.api.get("/apis/resource.k8s.io/v1").is_ok();
    if !has_claims {
        yard.kill("sparkyard-scheduler").unwrap();
    }
    let claiming = with(spark::driver("claiming", "a"), |pod| {
        pod["spec"]["resourceClaims"] = json!([{"name": "gpu", "resourceClaimName": "missing"}]);
    });
    spark::submit(&yard.user("alice"), &claiming, "").unwrap();
    eventually_says("NotScheduled: the driver waits: kube-scheduler did not try it", || {
        User::named(&yard, "alice").run("why claiming").out
    });

    assert_ended(&yard, "meshed", "meshed", "SparkEnded: deleted by Sparkyard", "FINISHED");
    assert_eq!(yard.app("meshed")["finalStatus"], "SUCCEEDED");
    eventually([0, 0], || [yard.cpu("root", "used"), yard.cpu("root", "held")]);
}
