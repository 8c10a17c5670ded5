//! Preemption through the real Eviction API.

use std::time::{Duration, Instant};

use serde_json::json;
use xtask::kubelet::STALL;
use xtask::spark::{self, PODS};

use crate::yard::{Yard, client_pod, eventually, eventually_says, settles_at, text, with};

fn halves(preemption: &str) -> String {
    format!("preemption: {{{preemption}}}\nqueues: [{{name: a}}, {{name: b}}]")
}

#[test]
fn a_starved_queue_gets_its_guarantee_with_the_fewest_evictions_and_no_driver_lost() {
    let yard = Yard::start(2, &halves("after: 3s"));
    let hog = yard.run_driver(&spark::driver("hog", "a"), "spark.executor.instances=7");
    yard.add_executors(&hog, 1..=7);
    eventually([8], || yard.counts(["hog"]));
    yard.api
        .patch(&format!("{PODS}/hog-exec-7"), &json!({"metadata": {"annotations": {STALL: "stop"}}}))
        .unwrap();

    let submitted = Instant::now();
    spark::submit(&yard.user("bob"), &spark::driver("starved", "b"), "spark.executor.instances=3").unwrap();
    eventually(["hog", "hog-exec-1", "hog-exec-2", "hog-exec-3", "hog-exec-7"], || yard.bound("hog"));
    let evicted_after = submitted.elapsed();
    assert!(evicted_after >= Duration::from_secs(3), "evicted before preemption.after");

    // One victim is still in its grace period. Spark's replacements must not get the room that is free.
    yard.add_executors(&hog, 8..=11);
    settles_at([5, 0], || yard.counts(["hog", "starved"]));
    eventually_says("True Preempting", || yard.waits("starved"));
    let grace_ended = Instant::now();
    yard.api.delete(&format!("{PODS}/hog-exec-7?gracePeriodSeconds=0")).unwrap();
    eventually([1], || yard.counts(["starved"]));
    yard.add_executors(&yard.pod("starved"), 1..=3);
    eventually([4], || yard.counts(["starved"]));
    eprintln!(
        "after: 3s; evicted at {evicted_after:.1?}; guarantee reached {:.1?} after the grace period",
        grace_ended.elapsed()
    );

    std::thread::sleep(Duration::from_secs(4));
    assert_eq!(yard.bound("hog"), ["hog", "hog-exec-1", "hog-exec-2", "hog-exec-3"]);
    assert_eq!(yard.app("hog")["preemptions"], 4);
    assert!(
        yard.events("hog-exec-4").contains("Warning Preempted: evicted: queue root.a is above its guarantee")
    );
    assert!(yard.events("starved").contains("Normal Preempting: 4 pod(s) of other queues evicted"));
}

#[test]
fn observe_only_reports_and_a_disruption_budget_is_respected() {
    let yard = Yard::start(1, &halves("after: 1s, mode: observe"));
    ["plain", "budgeted"].into_iter().for_each(|app| yard.client_app(app, "a", 2));
    let budgets = "/apis/policy/v1/namespaces/spark/poddisruptionbudgets";
    yard.api.post(budgets, &json!({"metadata": {"name": "b"}, "spec": {"minAvailable": 2, "selector": {"matchLabels": {"spark-app-selector": "budgeted"}}}})).unwrap();
    eventually(2, || yard.api.list(budgets).unwrap()[0]["status"]["currentHealthy"].clone());

    yard.client_app("starved", "b", 1);
    eventually_says("WouldBePreempted", || yard.events("budgeted-2"));
    settles_at([2, 2, 0], || yard.counts(["plain", "budgeted", "starved"]));

    yard.set_policy(&halves("after: 1s"));
    settles_at([1, 2, 1], || yard.counts(["plain", "budgeted", "starved"]));
    assert_eq!(text(&yard.pod("plain-1")["status"]["phase"]), "Running");
}

#[test]
fn a_guarantee_is_never_left_with_drivers_alone() {
    let yard = Yard::start(4, "preemption: {after: 1s}\nqueues: [{name: a, capacity: 25%}, {name: b}]");
    let mut jobs = xtask::spark::Jobs::new(&yard.api);
    for number in 0..6 {
        jobs.submit(&format!("user{number}"), &format!("a{number}"), "a", 2, 1e9).unwrap();
    }
    let running = |role: &str| {
        let of_a = format!(
            "labelSelector=spark-role={role},sparkyard.io/queue=root.a&fieldSelector=status.phase=Running"
        );
        yard.api.list(&format!("{}?{of_a}", xtask::spark::PODS)).unwrap().len()
    };
    eventually(true, || (jobs.step().unwrap(), running("executor") >= 6).1);
    yard.client_app("busy", "b", 16);
    eventually([12], || (jobs.step().unwrap(), yard.counts(["busy"])).1);
    assert_eq!((running("driver"), running("executor")), (3, 1));
}

#[test]
fn a_higher_priority_preempts_inside_its_queue_and_decommissioning_gets_its_time() {
    let yard = Yard::start(1, &halves("after: 1s, withinQueue: priority"));
    for number in 1..=4 {
        yard.create(&with(client_pod("low", number, "a"), |pod| {
            pod["metadata"]["annotations"][STALL] = json!("stop");
            if number == 4 {
                pod["spec"]["containers"][0]["lifecycle"] =
                    json!({"preStop": {"exec": {"command": ["/opt/decom.sh"]}}});
            }
        }));
    }
    eventually([4], || yard.counts(["low"]));
    for number in 1..=2 {
        yard.create(&with(client_pod("high", number, "a"), |pod| {
            pod["metadata"]["annotations"]["sparkyard.io/priority"] = json!("5");
        }));
    }
    let grace = |pod| yard.pod(pod)["metadata"]["deletionGracePeriodSeconds"].as_u64();
    eventually([None, Some(30), Some(120)], || ["low-2", "low-3", "low-4"].map(grace));
    eventually_says("evicted for a job with a higher priority in queue root.a", || yard.events("low-4"));
    for pod in ["low-3", "low-4"] {
        yard.api.delete(&format!("{PODS}/{pod}?gracePeriodSeconds=0")).unwrap();
    }
    settles_at([2, 2], || yard.counts(["low", "high"]));
}
