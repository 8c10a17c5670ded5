//! Whole applications: room held for executors, and no deadlock.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use serde_json::json;
use xtask::cluster::Options;
use xtask::spark::{self, Jobs, PODS};

use crate::yard::{Yard, eventually, eventually_says, policy, settles_at, text, with};

#[test]
fn a_hundred_plain_jobs_at_once_on_twelve_cores_all_finish() {
    let yard = Yard::start(3, "maxDriverShare: 100%\nqueues: [{name: default}]");
    let mut jobs = Jobs::new(&yard.api);
    // No driver asks for an executor before all are in, which is what fills a cluster with drivers.
    (0..100).for_each(|index| jobs.submit("alice", &format!("job{index}"), "default", 2, 0.01).unwrap());
    let (mut fewest, mut progress) = (100, Instant::now());
    while jobs.unfinished() > 0 {
        jobs.step().unwrap();
        if jobs.unfinished() < fewest {
            (fewest, progress) = (jobs.unfinished(), Instant::now());
        }
        assert!(progress.elapsed() < crate::yard::PATIENCE, "{fewest} jobs hang");
        std::thread::sleep(Duration::from_millis(200));
    }
    eventually(100, || yard.log("sparkyard").unwrap().matches("final_status=\"SUCCEEDED\"").count());
    assert_eq!([yard.cpu("root", "used"), yard.cpu("root", "held")], [0, 0]);
}

#[test]
fn a_job_that_grows_to_200_executors_never_passes_its_maximum() {
    let policy = Some(policy("queues: [{name: a, capacity: 25%, maxCapacity: 50%}, {name: b}]"));
    let yard = Yard::with(Options { policy, nodes: 25, ..Options::default() });
    // An independent count, from the API server's own sequence of events.
    let (peak, api) = (Arc::new(AtomicUsize::new(0)), yard.api.clone());
    let seen = peak.clone();
    std::thread::spawn(move || {
        while let Ok(events) = api.watch(PODS) {
            let mut through = HashMap::new();
            for event in events {
                through.insert(
                    text(&event["object"]["metadata"]["uid"]),
                    event["type"] != "DELETED" && event["object"]["spec"]["schedulingGates"].is_null(),
                );
                seen.fetch_max(through.values().filter(|is_through| **is_through).count(), Ordering::Relaxed);
            }
        }
    });
    let driver = yard.run_driver(
        &spark::driver("job", "a"),
        "spark.dynamicAllocation.enabled=true\nspark.dynamicAllocation.minExecutors=1",
    );
    assert_eq!(yard.cpu("root.a", "held"), 1000);
    for number in 1..=200 {
        yard.add_executors(&driver, number..=number);
        if number % 10 == 0 {
            yard.api.delete(&format!("{PODS}/job-exec-{}", number / 10)).unwrap();
        }
    }
    settles_at([50], || yard.counts(["job"]));
    assert_eq!(peak.load(Ordering::Relaxed), 50);
    eventually_says("131 executors wait", || yard.condition(&driver, "sparkyard.io/Waiting"));
}

#[test]
fn room_is_held_on_nodes_across_a_restart_until_the_executors_come() {
    let yard = Yard::start(2, "preemption: {mode: disabled}\nqueues: [{name: a}]");
    let driver =
        yard.run_driver(&spark::driver("job", "a"), "spark.executor.instances=1\nspark.executor.cores=4");
    yard.client_app("rival", "a", 6);
    settles_at((4000, [3]), || (yard.cpu("root.a", "held"), yard.counts(["rival"])));
    yard.restart_sparkyard().unwrap();

    // Even a pod that is not Spark's is kept off, if it comes through our scheduler.
    let container = json!({"name": "web", "image": "nginx", "resources": {"requests": {"cpu": "1"}}});
    let web = yard.create(&json!({"metadata": {"name": "web"}, "spec": {"schedulerName": "sparkyard", "containers": [container]}}));
    eventually_says("have their room held for other Spark pods", || yard.condition(&web, "PodScheduled"));
    settles_at((4000, [3]), || (yard.cpu("root.a", "held"), yard.counts(["rival"])));

    let executor = with(spark::executor(&driver, 1), |pod| {
        pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "4".into()
    });
    yard.api.as_pod(&driver).post(PODS, &executor).unwrap();
    eventually((0, [2, 3]), || (yard.cpu("root.a", "held"), yard.counts(["job", "rival"])));
}

#[test]
fn the_size_is_a_hint_and_a_job_that_fits_no_node_blocks_nobody() {
    let yard = Yard::start(2, "queues: [{name: a}]");
    spark::submit(&yard.user("alice"), &spark::driver("huge", "a"), "spark.executor.cores=5").unwrap();
    spark::submit(
        &yard.user("alice"),
        &spark::driver("picky", "a"),
        "spark.kubernetes.executor.node.selector.disk=ssd",
    )
    .unwrap();
    for app in ["huge", "picky"] {
        eventually_says("True NoSuchNode: the driver waits: no usable node of partition default", || {
            yard.waits(app)
        });
    }

    yard.create(&spark::driver("bare", "a"));
    eventually_says("SizeGuessed: room is held for executors of Spark's default size", || {
        yard.events("bare")
    });
    eventually((2000, [1]), || (yard.cpu("root.a", "held"), yard.counts(["bare"])));
    let driver = yard.pod("bare");
    let smaller = with(spark::executor(&driver, 1), |pod| {
        pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "500m".into()
    });
    yard.api.as_pod(&driver).post(PODS, &smaller).unwrap();
    eventually(500, || yard.cpu("root.a", "held"));

    yard.patch_node("node-2", json!({"metadata": {"labels": {"disk": "ssd"}}}));
    eventually([0, 1], || yard.counts(["huge", "picky"]));
}
