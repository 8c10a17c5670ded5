//! Queues and the extender, end to end.

use serde_json::{Value, json};
use xtask::api::pod_path;
use xtask::cluster::Options;
use xtask::spark::{self, PODS};

use crate::yard::{Yard, client_pod, eventually, eventually_says, policy, settles_at, text, with};

#[test]
fn a_full_queue_holds_pods_and_reuses_each_freed_slot() {
    let yard =
        Yard::start(2, "queues: [{name: a, capacity: 25%, maxCapacity: 50%}, {name: b, capacity: 75%}]");
    let driver = yard.run_driver(&spark::driver("job", "a"), "");
    yard.add_executors(&driver, 1..=7);
    settles_at(["job", "job-exec-1", "job-exec-2", "job-exec-3"].map(String::from).to_vec(), || {
        yard.bound("job")
    });
    let summary = "True QueueFull: 4 executors wait, the next because it needs cpu 1, and queue root.a is at its maxCapacity of cpu 4";
    eventually(summary, || yard.condition(&driver, "sparkyard.io/Waiting"));
    assert_eq!(yard.waits("job"), summary, "only the driver carries the reason");
    assert_eq!(yard.pod("job-exec-4")["spec"]["schedulingGates"], json!([{"name": "sparkyard.io/queue"}]));

    // A pod that has finished frees its room though nobody deletes it.
    spark::finish(&yard.api, &yard.pod("job-exec-1"), "Failed").unwrap();
    eventually(["job", "job-exec-2", "job-exec-3", "job-exec-4"], || yard.bound("job"));
    yard.api.delete(&format!("{PODS}/job-exec-2")).unwrap();
    eventually(["job", "job-exec-3", "job-exec-4", "job-exec-5"], || yard.bound("job"));

    let before = yard.web.get("/api/v1/queues").unwrap();
    yard.restart_sparkyard().unwrap();
    settles_at(before, || yard.web.get("/api/v1/queues").unwrap());

    yard.set_policy("queues: [{name: a, capacity: 25%}, {name: b, capacity: 75%}]");
    eventually([6], || yard.counts(["job"]));
    eventually("", || yard.waits("job"));
    yard.delete_app("job");
    eventually(0, || yard.cpu("root", "used"));
}

#[test]
fn two_queues_settle_at_their_guarantees_of_what_other_pods_leave() {
    let yard = Yard::start(
        3,
        "preemption: {mode: disabled}\nqueues: [{name: a, capacity: 75%}, {name: b, capacity: 25%}]",
    );
    let web = json!({"metadata": {"name": "web"}, "spec": {"containers": [{"name": "web", "image": "nginx", "resources": {"requests": {"cpu": "4"}}}]}});
    let stored = yard.create(&web);
    assert_eq!(
        (text(&stored["spec"]["schedulerName"]).as_str(), &stored["metadata"]["annotations"]),
        ("default-scheduler", &Value::Null)
    );
    eventually(6000, || yard.cpu("root.a", "guarantee"));

    yard.client_app("borrower", "b", 8);
    eventually([8], || yard.counts(["borrower"]));
    yard.client_app("b", "b", 8);
    yard.client_app("a", "a", 8);
    eventually_says("the cluster's cpu 8 is in use", || yard.waits("a"));
    yard.delete_app("borrower");
    settles_at([6, 2], || yard.counts(["a", "b"]));
}

#[test]
fn an_ungated_pod_is_refused_by_filter_and_woken_by_its_grant() {
    for node_cache in [true, false] {
        let text_with = |max: &str| format!("scoring: spread\nqueues: [{{name: a, maxCapacity: {max}}}]");
        let yard = Yard::with(Options {
            policy: Some(policy(&text_with("25%"))),
            nodes: 2,
            node_cache,
            ..Options::default()
        });
        yard.client_app("job", "a", 2);
        eventually([2], || yard.counts(["job"]));
        assert_ne!(yard.pod("job-1")["spec"]["nodeName"], yard.pod("job-2")["spec"]["nodeName"]);

        let rescuer = yard.api.as_user("ops", &["sparkyard:emergency"]);
        let ungate =
            |pod: &Value| rescuer.patch(&pod_path(pod), &json!({"spec": {"schedulingGates": null}})).unwrap();
        let ungated = ungate(&yard.create(&client_pod("job", 3, "a")));
        let refusal = "2 held by Sparkyard: it needs cpu 1, and queue root.a is at its maxCapacity of cpu 2";
        eventually_says(refusal, || yard.condition(&ungated, "PodScheduled"));

        // With the nodes full, kube-scheduler would evict a filler for this pod without asking filter.
        yard.api
            .post(
                "/apis/scheduling.k8s.io/v1/priorityclasses",
                &json!({"metadata": {"name": "high"}, "value": 1000}),
            )
            .unwrap();
        for node in ["node-1", "node-2"] {
            let container = json!({"name": "c", "image": "pause", "resources": {"requests": {"cpu": "3"}}});
            yard.create(&json!({"metadata": {"name": node, "labels": {"spark-app-selector": "filler"}}, "spec": {"nodeName": node, "containers": [container]}}));
        }
        let urgent = ungate(&yard.create(&with(client_pod("job", 4, "a"), |pod| {
            pod["spec"]["priorityClassName"] = "high".into()
        })));
        eventually_says("Insufficient cpu", || yard.condition(&urgent, "PodScheduled"));
        settles_at([2, 2], || yard.counts(["job", "filler"]));
        yard.api.delete(&pod_path(&urgent)).unwrap();
        yard.delete_app("filler");
        eventually_says(refusal, || yard.condition(&ungated, "PodScheduled"));
        settles_at(2000, || yard.cpu("root.a", "used"));

        // kube-scheduler sees nothing of a change of policy, so only the grant's patch can wake the pod.
        yard.set_policy(&text_with("50%"));
        eventually([3], || yard.counts(["job"]));
    }
}

#[test]
fn users_get_their_own_queues_rights_and_limits() {
    let yard = Yard::start(
        2,
        "minExecutors: 0
users: {carol: {groups: [eng]}}
placement: [{queue: $requested}, {queue: people.$user, create: true}]
queues:
  - {name: eng, acl: {submit: {groups: [eng]}}, maxRunningApps: 1, maxApps: 3}
  - {name: people, childTemplate: {}}",
    );
    let submit = |api: xtask::api::Api, name: &str, queue: &str| {
        spark::submit(&api, &spark::driver(name, queue), "spark.yarn.queue=eng")
    };
    crate::yard::assert_refused(
        submit(yard.user("bob"), "no", "eng"),
        "user \"bob\" is not in acl.submit of queue root.eng",
    );
    submit(yard.api.as_user("bob", &["eng"]), "first", "eng").unwrap();
    ["second", "third"].into_iter().for_each(|name| drop(submit(yard.user("carol"), name, "eng").unwrap()));
    eventually(
        "True MaxRunningApps: the driver waits: queue root.eng runs its maxRunningApps of 1; it is number 2 in its queue's line",
        || yard.waits("third"),
    );
    crate::yard::assert_refused(submit(yard.user("carol"), "fourth", "eng"), "has its maxApps of 3");

    let own = submit(yard.user("alice@example.com"), "own", "").unwrap();
    let queue = "root.people.alice-example-com-ff8d9819fc0e";
    assert_eq!(own["metadata"]["labels"]["sparkyard.io/queue"], queue);
    eventually_says(
        &format!("Warning YarnQueueIgnored: spark.yarn.queue is \"eng\", but the job is in queue {queue}"),
        || yard.events("own"),
    );
    assert!(!yard.events("first").contains("YarnQueueIgnored"));
    eventually(4000, || yard.cpu(queue, "guarantee"));
    yard.delete_app("own");
    eventually(0, || yard.cpu(queue, "guarantee"));

    // Stopped, and then removed: it takes nothing new, and what it has runs to its end.
    yard.set_policy("minExecutors: 0\nqueues: [{name: eng, state: stopped, maxRunningApps: 1}]");
    crate::yard::assert_refused(submit(yard.user("carol"), "late", "eng"), "has state stopped");
    yard.add_executors(&yard.pod("first"), 1..=1);
    settles_at([2, 0, 0], || yard.counts(["first", "second", "third"]));
    yard.set_policy("minExecutors: 0\nqueues: [{name: renamed}]");
    yard.add_executors(&yard.pod("first"), 2..=2);
    eventually(3000, || yard.cpu("root.eng", "used"));
    yard.delete_app("first");
    eventually([1], || yard.counts(["second"]));
}
