//! `sparkyard why`, for someone who may read the status and for someone who may read only pods.

use serde_json::{Value, json};
use xtask::api::pod_path;
use xtask::kubelet::STALL;
use xtask::spark::{self, PODS};

use crate::cli_user::{User, add_operators_kind, set_state, terminate};
use crate::yard::{Yard, client_pod, eventually, text, with};

fn with_cpu(pod: Value, cores: u32) -> Value {
    with(pod, |pod| pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = cores.to_string().into())
}

fn stalled(pod: Value, stage: &str) -> Value {
    with(pod, |pod| pod["metadata"]["annotations"][STALL] = stage.into())
}

/// Both get the reason, its figures, the policy key, and the same remedy.
#[track_caller]
fn both_learn(users: &[User; 2], name: &str, reason: &str, key: &str, words: &str) {
    let remedies = users.each_ref().map(|user| {
        let mut answer = Value::Null;
        eventually([reason, key, words], || {
            answer = user.json(&format!("why {name}"));
            let summary = Some(text(&answer["summary"])).filter(|summary| !summary.contains(words));
            [text(&answer["reason"]), text(&answer["key"]), summary.unwrap_or(words.to_owned())]
        });
        text(&answer["remedy"])
    });
    assert!(!remedies[0].is_empty() && remedies[0] == remedies[1], "{name}: {remedies:?}");
}

#[test]
fn why_names_each_limit_of_a_queue_and_each_trouble_that_is_not_ours() {
    let yard = Yard::start(
        10,
        "minExecutors: 0
scheduleTimeout: 1h
preemption: {after: 1h}
resources: {executor: {max: {cpu: 8}}}
queues:
  - {name: full, capacity: 5%, maxCapacity: 5%}
  - {name: one, capacity: 10%, maxRunningApps: 1}
  - {name: mine, capacity: 10%, maxRunningAppsPerUser: 1}
  - {name: drivers, capacity: 10%, maxCapacity: 10%, maxDriverShare: 25%}
  - {name: limited, capacity: 5%, userLimitFactor: 1}
  - {name: hasty, capacity: 10%, scheduleTimeout: 1s}
  - {name: rest, capacity: 50%}",
    );
    let users = [User::viewer(&yard, "vera"), User::named(&yard, "alice")];
    let [viewer, author] = &users;
    let submit = |driver: &Value| spark::submit(&yard.user("alice"), driver, "").unwrap();
    (1..=2).for_each(|number| drop(yard.user("bob").post(PODS, &client_pod("hog", number, "full")).unwrap()));
    eventually([2], || yard.counts(["hog"]));
    ["next", "last"].into_iter().for_each(|app| yard.client_app(app, "full", 1));
    for queue in ["one", "mine", "drivers"] {
        yard.run_driver(&spark::driver(&format!("{queue}-first"), queue), "");
        submit(&spark::driver(queue, queue));
    }
    yard.client_app("limited", "limited", 5);
    yard.create(&with_cpu(client_pod("huge", 1, "rest"), 5));
    yard.create(&with(client_pod("gated", 1, "rest"), |pod| {
        pod["spec"]["schedulingGates"] = json!([{"name": "example.org/other"}])
    }));
    for (app, queue) in [("hasty", "hasty"), ("volume", "rest")] {
        let claim = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "missing"}}]);
        yard.create(&with(client_pod(app, 1, queue), |pod| pod["spec"]["volumes"] = claim));
    }
    let [image, lonely] =
        ["image", "lonely"].map(|app| submit(&stalled(spark::driver(app, "rest"), "start")));
    let refused = yard.run_driver(&spark::driver("refused", "rest"), "");
    yard.api.as_pod(&refused).post(PODS, &with_cpu(spark::executor(&refused, 1), 9)).unwrap_err();
    eventually([1, 1], || yard.counts(["image", "lonely"]));
    set_state(
        &yard,
        &image,
        "Pending",
        json!({"waiting": {"reason": "ImagePullBackOff", "message": "no \u{1b}[31m r.io/spark:4"}}),
    );
    set_state(&yard, &lonely, "Running", json!({"running": {"startedAt": "2020-01-01T00:00:00Z"}}));

    both_learn(&users, "last", "QueueFull", "maxCapacity", "queue root.full is at its maxCapacity of cpu 2");
    viewer.sees(
        "why last",
        &[
            "spark/last of user \"alice\" in queue root.full is ACCEPTED",
            "In use: root.full has cpu 2, memory 2816Mi; its guarantee is cpu 2",
            "In line: number 2 of 2 in its queue",
            "Held by: spark/hog of user \"bob\" in root.full has cpu 2",
            "Starts with: pods of that queue ending",
        ],
    );
    author.sees(
        "why last",
        &["it is number 2 in its queue's line", "Who holds the room is not shown", "sparkyard-viewer"],
    );
    yard.create(&with_cpu(client_pod("large", 1, "full"), 3));
    for (name, reason, key, words) in [
        ("large", "TooLarge", "maxCapacity", "queue root.full may have at most cpu 2"),
        ("one", "MaxRunningApps", "maxRunningApps", "runs its maxRunningApps of 1"),
        (
            "mine",
            "MaxRunningApps",
            "maxRunningAppsPerUser",
            "user \"alice\" runs the maxRunningAppsPerUser of 1",
        ),
        ("drivers", "DriverShare", "maxDriverShare", "would pass their maxDriverShare of"),
        ("limited", "UserLimit", "userLimitFactor", "user \"alice\" has reached the limit of"),
        ("huge", "NoSuchNode", "", "could hold its cpu 5"),
        ("gated", "OtherGate", "", "another controller's scheduling gate"),
        ("hasty", "Unschedulable", "scheduleTimeout", "its room went back to the queue"),
        ("volume", "FailedScheduling", "", "persistentvolumeclaim \"missing\" not found"),
        ("image", "ImagePullBackOff", "", "the image of pod image cannot be pulled"),
        (
            "refused",
            "ExecutorsRefused",
            "",
            "the executor requests cpu 9, above the 8 of resources.executor.max",
        ),
    ] {
        both_learn(&users, name, reason, key, words);
    }
    viewer.sees("why lonely", &["NoExecutors: the driver runs, but none of its executors has been created"]);
    author.run("logs one").assert(1, &["pod one has not started; `sparkyard why -n spark one` says"]);
    author.run("ui hog").assert(1, &["in client mode its log and its UI are where it was started"]);
    for user in &users {
        user.sees("why image", &["no \\u001b[31m r.io"]);
        user.sees("why limited-1", &["UserLimit:", "Pod: limited-1 runs on node node-"]);
        user.sees("why pod/limited-5", &["UserLimit:", "Pod: limited-5 is one of the executors that wait"]);
        user.sees("why hog", &["RUNNING: it runs with cpu 2, memory 2816Mi, and nothing of it waits"]);
        user.run("why nobody")
            .assert(1, &["no pod, application or SparkApplication in namespace spark is called \"nobody\""]);
    }
    author
        .run("why hog -n default")
        .assert(1, &["you may not read pods in namespace default", "sparkyard-viewer"]);
}

#[test]
fn why_covers_a_full_cluster_ended_jobs_and_the_operators_resources() {
    let policy = |after: &str| {
        format!(
            "minExecutors: 0\nscoring: spread\npreemption: {{after: {after}}}\nqueues: [{{name: a}}, {{name: b}}]
links: {{ui: 'https://ui.test/{{driverPod}}', history: 'https://past.test/{{appId}}', logs: 'https://logs.test/?u={{user}}'}}"
        )
    };
    let yard = Yard::start(2, &policy("1h"));
    let users = [User::viewer(&yard, "vera"), User::named(&yard, "alice")];
    let [viewer, author] = &users;

    let driver = with(spark::driver("spark-1", "a"), |pod| {
        pod["metadata"]["name"] = "oom".into();
        pod["metadata"]["labels"]["spark-app-name"] = "daily-etl-py".into();
    });
    let driver = yard.run_driver(&driver, "spark.app.name=Daily_etl.py");
    viewer.sees("why Daily_etl.py", &["spark-1 (Daily_etl.py) of user", "Spark UI: https://ui.test/oom"]);
    author.sees("why Daily_etl.py", &["spark-1 (daily-etl-py) of user"]);
    let yarns = || yard.web.get("/ws/v1/cluster/apps/spark-1").unwrap()["app"].take();
    eventually("https://ui.test/oom", || text(&yarns()["trackingUrl"]));
    yard.add_executors(&driver, 1..=3);
    eventually([4], || yard.counts(["spark-1"]));
    author.run("logs oom --executor 9").assert(1, &["spark/spark-1 has no pod for executor 9"]);
    for (number, code, reason) in [(1, 137, "OOMKilled"), (2, 137, "OOMKilled"), (3, 52, "Error")] {
        let name = text(&spark::executor(&driver, number)["metadata"]["name"]);
        eventually("Running", || text(&yard.pod(&name)["status"]["phase"]));
        terminate(&yard, &yard.pod(&name), code, reason);
    }
    terminate(&yard, &driver, 137, "OOMKilled");
    author.sees("why oom", &["so raise spark.driver.memoryOverhead"]);
    author.run("ui oom").assert(1, &["driver oom has ended, and its UI with it"]);
    for (user, name) in [(viewer, "oom"), (author, "spark-1")] {
        let timeline = [
            "Submitted: submitted by user \"alice\"",
            "Granted: given room",
            "Started: started",
            "Ended: FAILED",
        ];
        user.sees(
            &format!("why {name}"),
            &[&["FAILED: it failed after", "Driver: exit code 137 (OOMKilled)"], &timeline[..]].concat(),
        );
    }
    yard.delete_app("spark-1");
    viewer.sees(
        "why Daily_etl.py",
        &[
            "FAILED: it failed after",
            "its driver ended with exit code 137 (OOMKilled): killed for passing the pod's memory limit",
            "it lost 2 executors to OOMKilled: killed for passing the pod's memory limit, so raise spark.executor.memoryOverhead",
            "it lost 1 executor to exit code 52: the Java heap was full, so raise spark.executor.memory\n",
            "History: https://past.test/spark-1",
            "Ended: FAILED",
        ],
    );
    let links = json!({"history": "https://past.test/spark-1", "logs": "https://logs.test/?u=alice"});
    eventually(links.clone(), || yard.app("spark-1")["links"].clone());
    let ended = yarns();
    assert_eq!([&ended["trackingUrl"], &ended["amContainerLogs"]], [&links["history"], &links["logs"]]);
    assert!(text(&ended["diagnostics"]).starts_with("its driver ended with exit code 137"), "{ended}");
    let gone = "the driver pod of spark/spark-1 is gone; its logs are at https://logs.test/?u=alice";
    viewer.run("logs oom").assert(1, &[gone]);
    author.run("why spark-1").assert(1, &["only in the history", "sparkyard-viewer"]);
    yard.run_driver(&spark::driver("killed", "a"), "");
    eventually("RUNNING", || text(&yard.app("killed")["state"]));
    author.run("kill killed").assert(0, &[]);
    viewer.sees("why killed", &["KILLED: it was killed by user \"alice\" after", "Ended: KILLED"]);
    author.sees("why killed", &["KILLED: it was killed by user \"alice\""]);
    eventually("DeadlineExceeded", || text(&yard.pod("killed")["status"]["reason"]));
    assert!(yard.pod("killed")["metadata"]["deletionTimestamp"].is_null());
    yard.delete_app("killed");
    author.sees("why killed", &["spark/killed is gone", "killed by user \"alice\""]);

    for number in 1..=2 {
        yard.create(&stalled(with_cpu(client_pod("hog", number, "a"), 3), "stop"));
    }
    eventually([2], || yard.counts(["hog"]));
    yard.create(&with_cpu(client_pod("wide", 1, "b"), 2));
    both_learn(&users, "wide", "NodesFull", "", "no node has cpu 2");
    yard.create(&with_cpu(client_pod("big", 1, "a"), 3));
    both_learn(&users, "big", "ClusterFull", "", "less than that of the cluster's cpu 8 is free");
    yard.client_app("small", "a", 2);
    both_learn(&users, "small", "Behind", "ordering", "kept for pods that are ahead of it");
    ["big", "small"].into_iter().for_each(|app| yard.delete_app(app));
    yard.set_policy(&policy("1s"));
    both_learn(&users, "wide", "Preempting", "", "other pods are being preempted");
    author
        .sees("why hog-2", &["Pod: hog-2 is being deleted", "evicted: queue root.a is above its guarantee"]);
    yard.api.delete(&format!("{}?gracePeriodSeconds=0", pod_path(&yard.pod("hog-2")))).unwrap();

    let denial = "Exception in thread \"main\" io.fabric8.X: admission webhook \"pods.sparkyard.io\" denied the request: no room at the inn. Received status: Status()\n\tat a.b";
    let kubeflow = json!({"applicationState": {"state": "SUBMISSION_FAILED", "errorMessage": format!("INFO start\n{denial}")}});
    let apache = json!({"currentState": {"currentStateSummary": "SchedulingFailure", "message": denial}});
    let admin = User::with(&yard, "admin", json!({}));
    for (group, version, name, status) in [
        ("sparkoperator.k8s.io", "v1beta2", "kubeflow", kubeflow),
        ("spark.apache.org", "v1", "apache", apache),
    ] {
        let kind = add_operators_kind(&yard, group, version);
        let metadata = json!({"name": name, "labels": {"sparkyard.io/queue": "a"}});
        let resource = json!({"apiVersion": format!("{group}/{version}"), "kind": "SparkApplication", "metadata": metadata, "spec": {}});
        let uid = yard.api.post(&kind, &resource).unwrap()["metadata"]["uid"].take();
        admin.run(&format!("why {name}")).assert(0, &["NotSubmitted: no operator has taken it up yet"]);
        let patch = json!({"status": status}).to_string();
        yard.api.send("PATCH", &format!("{kind}/{name}"), "application/merge-patch+json", patch).unwrap();
        let about = json!({"kind": "SparkApplication", "namespace": "spark", "name": name, "uid": uid});
        let event = json!({"metadata": {"name": name}, "involvedObject": about, "reason": "Failed", "message": denial});
        yard.api.post("/api/v1/namespaces/spark/events", &event).unwrap();
        let words = [
            "SubmissionFailed: its operator could not submit it: no room at the inn\n",
            "Z Failed: no room at the inn\n",
        ];
        admin.run(&format!("why sparkapplication/{name}")).assert(0, &words);
    }
}
