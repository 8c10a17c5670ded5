//! The jobs of other schedulers.

use serde_json::{Value, json};
use xtask::api::pod_path;
use xtask::cluster::Options;
use xtask::spark::{self, PODS};

use crate::yard::{Yard, assert_refused, client_pod, eventually, policy, settles_at, with};

fn unlabelled_driver(app: &str) -> Value {
    with(spark::driver(app, ""), |pod| {
        pod["metadata"]["labels"].as_object_mut().unwrap().remove("sparkyard.io/queue");
        pod["spec"]["containers"][0]["image"] = "theirs.io/spark:3".into();
    })
}

/// Binds a pod as Volcano does, with all of its annotations.
fn bind(yard: &Yard, pod: &Value, annotations: &Value) -> anyhow::Result<Value> {
    let metadata = json!({"name": pod["metadata"]["name"], "annotations": annotations});
    yard.api.post(
        &format!("{}/binding", pod_path(pod)),
        &json!({"metadata": metadata, "target": {"name": "node-1"}}),
    )
}

#[test]
fn a_job_of_another_scheduler_is_left_alone_with_its_executors() {
    let yard = Yard::start(
        2,
        "images: {default: r.io/spark:4, allow: [r.io/*]}\nmaxLifetime: 1s\nqueues: [{name: a, maxLifetime: unlimited}]",
    );
    let volcano = with(unlabelled_driver("volcano"), |pod| pod["spec"]["schedulerName"] = "volcano".into());
    let kueue = with(unlabelled_driver("kueue"), |pod| {
        pod["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] = "team".into()
    });
    let assert_untouched = |sent: &Value, stored: &Value| {
        assert_eq!(stored["metadata"]["labels"], sent["metadata"]["labels"]);
        assert_eq!(
            [&stored["metadata"]["annotations"], &stored["spec"]["schedulingGates"]],
            [&Value::Null; 2]
        );
        assert_eq!(stored["spec"]["containers"][0]["image"], sent["spec"]["containers"][0]["image"]);
    };
    let mut sent = Vec::new();
    for driver in [&volcano, &kueue] {
        let stored = spark::submit(&yard.user("alice"), driver, "").unwrap();
        // Only the driver names the other scheduler.
        let executor = spark::executor(&stored, 1);
        yard.api.as_pod(&stored).post(PODS, &executor).unwrap();
        sent.extend([driver.clone(), executor]);
    }
    bind(&yard, &volcano, &json!({"scheduling.k8s.io/group-name": "g"})).unwrap();
    yard.api.patch(&pod_path(&volcano), &json!({"metadata": {"annotations": null}})).unwrap();
    yard.restart_sparkyard().unwrap();
    settles_at(([2, 2], 4000), || (yard.counts(["volcano", "kueue"]), yard.cpu("root", "maximum")));
    sent.iter().for_each(|pod| assert_untouched(pod, &yard.api.get(&pod_path(pod)).unwrap()));
    assert_eq!(yard.web.list("/api/v1/apps").unwrap(), Vec::<Value>::new());

    // With a queue of Sparkyard's it is ours, and so are its executors, whichever scheduler they name.
    let ours = yard.run_driver(
        &with(spark::driver("ours", "a"), |pod| pod["spec"]["schedulerName"] = "volcano".into()),
        "",
    );
    let executor = with(spark::executor(&ours, 1), |pod| pod["spec"]["schedulerName"] = "volcano".into());
    assert_eq!(yard.api.as_pod(&ours).post(PODS, &executor).unwrap()["spec"]["schedulerName"], "sparkyard");

    yard.kill("sparkyard").unwrap();
    let later = with(volcano, |pod| pod["metadata"]["name"] = "later".into());
    assert_untouched(&later, &yard.create(&later));
}

#[test]
fn without_the_extender_a_binding_may_repeat_the_pods_annotations_and_change_none() {
    let flags = "--no-extender".to_owned();
    let yard = Yard::with(Options {
        policy: Some(policy("queues: [{name: a}]")),
        nodes: 1,
        flags,
        ..Options::default()
    });
    let pod =
        yard.create(&with(client_pod("job", 1, "a"), |pod| pod["spec"]["schedulerName"] = "volcano".into()));
    eventually(true, || yard.pod("job-1")["spec"]["schedulingGates"].is_null());
    let annotations = yard.pod("job-1")["metadata"]["annotations"].take();
    let forged = with(annotations.clone(), |all| all["sparkyard.io/user"] = "root".into());
    assert_refused(bind(&yard, &pod, &forged), "the annotation sparkyard.io/user of a Spark pod");
    bind(&yard, &pod, &annotations).unwrap();
    assert_eq!(yard.bound("job"), ["job-1"]);
}
