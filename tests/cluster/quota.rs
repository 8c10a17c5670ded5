//! Limits that admission has to keep: ResourceQuotas, and the number of a queue's applications.

use serde_json::{Value, json};
use xtask::cluster::Options;
use xtask::spark::{self, Jobs, PODS};

use crate::cli_user::User;
use crate::yard::{Yard, assert_refused, eventually, eventually_says, policy, settles_at, text, with};

const QUOTA: &str = "/api/v1/namespaces/spark/resourcequotas";

fn set_quota(yard: &Yard, hard: Value) {
    yard.api.post(QUOTA, &json!({"metadata": {"name": "team-budget"}, "spec": {"hard": hard}})).unwrap();
    let huge = with(spark::driver("probe", "a"), |pod| {
        pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "13".into()
    });
    let probe =
        || yard.user("alice").post(&format!("{PODS}?dryRun=All"), &huge).err().map(|error| error.to_string());
    eventually_says("team-budget", || probe().unwrap_or_default());
}

/// The refusals of drivers that are sent at the same moment, and the names of the others.
fn submit_at_once(yard: &Yard, count: usize) -> (Vec<String>, Vec<String>) {
    let results: Vec<_> = std::thread::scope(|scope| {
        let send =
            |number| move || yard.user("alice").post(PODS, &spark::driver(&format!("job{number}"), "a"));
        let threads: Vec<_> = (0..count).map(|number| scope.spawn(send(number))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    let refusals = results.iter().filter_map(|result| Some(result.as_ref().err()?.to_string())).collect();
    (refusals, results.iter().flatten().map(|driver| text(&driver["metadata"]["name"])).collect())
}

#[test]
fn under_a_quota_every_accepted_job_finishes_and_no_executor_is_denied() {
    let yard = Yard::start(3, "queues: [{name: a}]");
    set_quota(&yard, json!({"requests.cpu": "12", "limits.memory": "100Gi"}));
    let mut jobs = Jobs::new(&yard.api);
    let refusals: Vec<_> = (0..12)
        .filter_map(|number| jobs.submit("alice", &format!("job{number}"), "a", 2, 3.0).err())
        .collect();
    assert_eq!(jobs.unfinished(), 4);
    for refusal in refusals {
        assert_refused(
            Err(refusal),
            "ResourceQuota team-budget (requests.cpu: 12) has no room for this beside the first executors",
        );
    }
    // A step fails if an executor is denied.
    eventually(0, || (jobs.step().unwrap(), jobs.unfinished()).1);

    // One that wants more than the whole quota runs with what there is.
    eventually("0", || {
        text(&yard.api.get(&format!("{QUOTA}/team-budget")).unwrap()["status"]["used"]["requests.cpu"])
    });
    jobs.submit("alice", "wide", "a", 20, 1e9).unwrap();
    eventually([12], || (jobs.step().unwrap(), yard.counts(["wide"])).1);
    let why = || User::named(&yard, "alice").run("why wide").out;
    eventually_says(
        "Quota: 9 executors wait, the next because ResourceQuota team-budget (requests.cpu: 12)",
        why,
    );
    yard.api
        .patch(&format!("{QUOTA}/team-budget"), &json!({"spec": {"hard": {"requests.cpu": "14"}}}))
        .unwrap();
    yard.add_node("node-4", &json!({"cpu": "4", "memory": "16Gi"})).unwrap();
    eventually([14], || (jobs.step().unwrap(), yard.counts(["wide"])).1);
}

#[test]
fn one_jobs_waiting_executors_leave_the_quota_to_others() {
    let yard = Yard::start(3, "queues: [{name: a}, {name: narrow, maxCapacity: {cpu: 2}}]");
    set_quota(&yard, json!({"cpu": "12"}));
    let limit = json!({"type": "Container", "min": {"cpu": "10m"}, "maxLimitRequestRatio": {"memory": "2"}});
    let range = json!({"metadata": {"name": "sizes"}, "spec": {"limits": [limit]}});
    yard.api.post("/api/v1/namespaces/spark/limitranges", &range).unwrap();
    let mut jobs = Jobs::new(&yard.api);
    jobs.submit("alice", "greedy", "narrow", 30, 1e9).unwrap();
    eventually((31, [2]), || {
        (jobs.step().unwrap(), (yard.pods_of("greedy").len(), yard.counts(["greedy"]))).1
    });
    jobs.submit("bob", "modest", "a", 3, 1e9).unwrap();
    eventually([2, 4], || (jobs.step().unwrap(), yard.counts(["greedy", "modest"])).1);
}

#[test]
fn a_quota_on_pods_is_kept_for_first_executors_and_shortens_a_backlog() {
    let yard = Yard::start(3, "queues: [{name: a}]");
    set_quota(&yard, json!({"pods": "8", "cpu": "12"}));
    let greedy = yard.run_driver(&spark::driver("greedy", "a"), "spark.dynamicAllocation.enabled=true");
    let modest = yard.run_driver(&spark::driver("modest", "a"), "spark.executor.instances=1");
    for key in ["spark.kubernetes.allocation.maxPendingPods=2", "spark.executor.maxNumFailures=2147483647"] {
        assert_eq!(
            [&greedy, &modest].map(|driver| yard.conf_of(driver).contains(key)),
            [true, false],
            "{key}"
        );
    }
    yard.add_executors(&greedy, 1..=5);
    assert_refused(
        yard.api.as_pod(&greedy).post(PODS, &spark::executor(&greedy, 6)),
        "ResourceQuota team-budget (pods: 8)",
    );
    yard.add_executors(&modest, 1..=1);
    eventually([6, 2], || yard.counts(["greedy", "modest"]));
}

#[test]
fn simultaneous_drivers_keep_to_max_apps_and_to_a_quota_across_replicas() {
    let yard = Yard::with(Options {
        policy: Some(policy("queues: [{name: a, maxApps: 5}]")),
        replicas: 2,
        ..Options::default()
    });
    yard.leader().unwrap();
    let (refusals, accepted) = submit_at_once(&yard, 50);
    assert_eq!(accepted.len(), 5, "{refusals:?}");
    assert!(
        refusals.iter().all(|refusal| refusal.contains("queue root.a has its maxApps of 5")),
        "{refusals:?}"
    );
    // The relay keeps a connection on one replica, so each is also asked by itself.
    yard.delete_app(&accepted[0]);
    let stored = yard.pod(&accepted[1]);
    let review = |index: usize, uid: &str| {
        let pod = with(stored.clone(), |pod| {
            pod["metadata"]["uid"] = uid.into();
            pod["metadata"]["annotations"].as_object_mut().unwrap().remove("sparkyard.io/granted");
            pod["spec"]["nodeName"] = Value::Null;
            pod["spec"]["schedulingGates"] = json!([{"name": "sparkyard.io/queue"}]);
        });
        let request = json!({"uid": "1", "resource": {"resource": "pods"}, "namespace": "spark", "operation": "CREATE", "userInfo": {"username": "alice"}, "object": pod});
        let answer = yard
            .tls_port(yard.replicas()[index].webhook)
            .post("/validate", &json!({"request": request}))
            .unwrap();
        text(&answer["response"]["status"]["message"])
    };
    let follower = 1 - yard.leader().unwrap();
    eventually("", || review(follower, "first"));
    for index in 0..2 {
        assert!(review(index, "second").contains("maxApps of 5"));
    }
    // The first was never stored, so its place comes free and it leaves no trace.
    eventually(true, || {
        yard.user("alice").post(&format!("{PODS}?dryRun=All"), &spark::driver("next", "a")).is_ok()
    });
    assert_eq!(yard.web.list("/api/v1/apps").unwrap().len(), 5);

    accepted.iter().for_each(|app| yard.delete_app(app));
    yard.write_policy(&policy("queues: [{name: a}]")).unwrap();
    eventually([2, 2], || {
        ["sparkyard", "sparkyard-2"]
            .map(|name| yard.log(name).unwrap().matches("the policy is in force").count())
    });
    settles_at(0, || yard.api.list(PODS).unwrap().len());
    set_quota(&yard, json!({"cpu": "12"}));
    let (refusals, accepted) = submit_at_once(&yard, 12);
    assert!((3..=4).contains(&accepted.len()), "{accepted:?}");
    assert!(refusals.iter().all(|refusal| refusal.contains("ResourceQuota team-budget")), "{refusals:?}");
}
