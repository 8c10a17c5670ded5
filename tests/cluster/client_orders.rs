//! Orders to client-mode applications, which have no driver pod to keep them.

use serde_json::{Value, json};
use xtask::spark::{self, PODS};

use crate::cli_user::User;
use crate::yard::{Yard, assert_refused, client_pod, eventually, eventually_says, settles_at, with};

/// As Spark names and numbers it.
fn executor(app: &str, run: &str, number: u32) -> Value {
    with(spark::pod("executor", &format!("{run}-exec-{number}"), app), |pod| {
        pod["metadata"]["labels"]["sparkyard.io/queue"] = "a".into();
        pod["metadata"]["labels"]["spark-exec-id"] = number.to_string().into();
    })
}

const ADMISSION: &str = "/apis/admissionregistration.k8s.io/v1";

fn refuse_to_store_orders(yard: &Yard) {
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["*"]});
    let check = json!({"expression": "object.metadata.name != 'sparkyard-orders'"});
    let spec = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [check]});
    let object = |spec| json!({"metadata": {"name": "no-orders"}, "spec": spec});
    yard.api.post(&format!("{ADMISSION}/validatingadmissionpolicies"), &object(spec)).unwrap();
    let spec = json!({"policyName": "no-orders", "validationActions": ["Deny"]});
    yard.api.post(&format!("{ADMISSION}/validatingadmissionpolicybindings"), &object(spec)).unwrap();
    let probe = || {
        yard.api.post(
            "/api/v1/namespaces/default/configmaps?dryRun=All",
            &json!({"metadata": {"name": "sparkyard-orders"}}),
        )
    };
    eventually(true, || probe().is_err());
}

#[test]
fn a_kill_and_a_move_outlast_the_jobs_pods_and_a_restart() {
    let yard = Yard::start(2, "queues: [{name: a}, {name: b}]");
    // She may not read the stored orders, so she has to go by their Events.
    let alice = User::named(&yard, "alice");
    yard.client_app("killed", "a", 2);
    yard.create(&executor("moved", "first", 1));
    yard.create(&executor("nightly", "monday", 1));
    yard.client_app("unstored", "a", 1);
    eventually([2, 1, 1, 1], || yard.counts(["killed", "moved", "nightly", "unstored"]));
    alice.run("priority moved 6").assert(0, &[]);
    alice.run("priority moved 5").assert(0, &[]);
    let moved = alice.run("move moved b");
    assert!(moved.has(0, &[]) && !moved.has(0, &["cannot see"]), "{moved:?}");
    let killed = alice.run("kill killed");
    assert!(killed.has(0, &[]) && !killed.has(0, &["cannot see"]), "{killed:?}");
    eventually(0, || yard.pods_of("killed").len());
    refuse_to_store_orders(&yard);
    alice.run("priority moved 6").assert(1, &["Sparkyard has not stored the order yet"]);
    alice.run("kill unstored").assert(1, &["Sparkyard has not stored the order yet"]);
    let viewer = User::viewer(&yard, "alice");
    viewer.run("priority moved 4").assert(1, &["Sparkyard has not stored the order yet"]);
    yard.api.delete(&format!("{ADMISSION}/validatingadmissionpolicybindings/no-orders")).unwrap();
    for order in ["priority moved 7", "kill nightly"] {
        viewer.run(order).assert(0, &[]);
    }
    // A new run with the same id is let in, and the killed one's driver still is not.
    eventually(true, || yard.user("alice").post(PODS, &executor("nightly", "tuesday", 1)).is_ok());
    eventually([1], || yard.counts(["nightly"]));
    eventually(0, || yard.pods_of("killed").len());
    yard.delete_app("moved");
    eventually(0, || yard.pods_of("moved").len());
    yard.kill("sparkyard").unwrap();
    yard.create(&client_pod("killed", 3, "a"));
    yard.restart_sparkyard().unwrap();

    let refusal = "it was killed by user \"alice\"; submit it again, with another spark.app.id";
    assert_refused(yard.user("alice").post(PODS, &client_pod("killed", 4, "a")), refusal);
    eventually_says(refusal, || yard.events("killed-3"));
    assert_refused(yard.user("alice").post(PODS, &executor("nightly", "monday", 2)), refusal);
    yard.create(&executor("nightly", "tuesday", 2));
    settles_at(["tuesday-exec-1", "tuesday-exec-2"].map(String::from).to_vec(), || yard.bound("nightly"));
    let queue_of = |pod: Value| pod["metadata"]["labels"]["sparkyard.io/queue"].clone();
    let new_run = yard.user("alice").post(&format!("{PODS}?dryRun=All"), &executor("moved", "second", 1));
    assert_eq!(queue_of(new_run.unwrap()), "root.a");
    assert_eq!(queue_of(yard.create(&executor("moved", "first", 2))), "root.b");
    eventually([json!("root.b"), json!(7), json!("RUNNING")], || {
        ["queue", "priority", "state"].map(|key| yard.app("moved")[key].clone())
    });
}

#[test]
fn a_job_that_idles_with_no_executor_stays_accepted() {
    let yard = Yard::start(1, "queues: [{name: a}]");
    yard.create(&executor("idle", "run", 1));
    eventually([1], || yard.counts(["idle"]));
    yard.delete_app("idle");
    eventually("FINISHED", || yard.app("idle")["state"].clone());
    yard.set_policy("queues: [{name: a, state: stopped}]");
    assert_refused(yard.user("alice").post(PODS, &executor("idle", "new", 1)), "has state stopped");
    yard.create(&executor("idle", "run", 2));
    eventually([1], || yard.counts(["idle"]));
}
