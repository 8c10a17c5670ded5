//! Rolling out by namespace: `off`, `observe` and `enforce`, and the changes between them.

use serde_json::{Value, json};
use xtask::cluster::Options;
use xtask::spark::{self, PODS};
use xtask::{manifests, output};

use crate::cli_user::User;
use crate::yard::{
    Yard, assert_refused, client_pod, eventually, eventually_says, policy, settles_at, text, with,
};

const QUEUES: &str = "images: {default: r.io/spark:4, allow: [r.io/*]}\nminExecutors: 0\nmaxDriverShare: 100%\n\
    preemption: {after: 1s}\n\
    queues: [{name: small, capacity: 10%, maxCapacity: {cpu: 2}, acl: {submit: {users: [alice]}}},\
             {name: brief, capacity: 10%, maxLifetime: 1s}, {name: default}]";

fn label(yard: &Yard, mode: Value) -> anyhow::Result<Value> {
    yard.api.patch("/api/v1/namespaces/spark", &json!({"metadata": {"labels": {"sparkyard.io/mode": mode}}}))
}

/// Waits until new pods are gated, or are not.
fn wait_until_enforced(yard: &Yard, is_enforced: bool) {
    eventually(Some(is_enforced), || {
        let tried = yard.api.post(&format!("{PODS}?dryRun=All"), &spark::driver("probe", "default"));
        tried.ok().map(|pod| pod["spec"]["schedulingGates"].is_array())
    });
}

fn set_mode(yard: &Yard, mode: &str) {
    label(yard, mode.into()).unwrap();
    wait_until_enforced(yard, mode == "enforce");
}

/// A job's user, its queue, and the reasons for which it would have been refused and held.
fn observed(yard: &Yard, id: &str) -> String {
    let app = yard.app(id);
    let found = ["/user", "/queue", "/observed/refused/reason", "/observed/held/reason"]
        .map(|path| app.pointer(path));
    found.map(|word| word.and_then(Value::as_str).unwrap_or("-")).join(" ")
}

/// What a pod can bring along where nothing guards it.
fn with_claims(pod: Value) -> Value {
    let order = json!({"v": 1, "order": {"action": "kill"}, "by": "bob", "at": 1, "queue": "root.small", "admittedTo": "root.small"});
    with(pod, |pod| {
        pod["metadata"]["annotations"] = json!({
            "sparkyard.io/user": "bob",
            "sparkyard.io/submitted": "2100-01-01T00:00:00Z",
            "sparkyard.io/granted": r#"{"v":1,"at":1}"#,
            "sparkyard.io/order": order.to_string(),
        })
    })
}

#[test]
fn an_observed_namespace_is_reported_and_left_alone_and_its_jobs_run_on_when_it_is_enforced() {
    let yard = Yard::start(3, QUEUES);
    let admin = User::with(&yard, "admin", json!({}));
    eventually_says("write enforce, observe or off", || {
        let patch = json!({"metadata": {"labels": {"sparkyard.io/mode": "Observe"}}});
        format!("{:?}", yard.api.patch("/api/v1/namespaces/spark?dryRun=All", &patch))
    });
    set_mode(&yard, "observe");

    let wide = yard.run_driver(&spark::driver("wide", "small"), "");
    yard.add_executors(&wide, 1..=2);
    let brief = yard.run_driver(
        &with(spark::driver("brief", "brief"), |pod| pod["metadata"]["name"] = "its-driver".into()),
        "",
    );
    yard.create(&client_pod("lost", 1, "no-such-queue"));
    yard.create(&with(client_pod("foreign-image", 1, "default"), |pod| {
        pod["spec"]["containers"][0]["image"] = "other.io/spark".into()
    }));
    yard.user("carol").post(PODS, &client_pod("uninvited", 1, "small")).unwrap();
    yard.create(&with_claims(spark::driver("claims", "default")));
    let mut expected = vec![
        ("wide", "alice root.small - QueueFull"),
        ("brief", "alice root.brief - -"),
        ("lost", "alice root.no-such-queue UnknownQueue -"),
        ("foreign-image", "alice root.default ImageNotAllowed -"),
        ("uninvited", "carol root.small NotPermitted -"),
        ("claims", "alice root.default ReservedAnnotation -"),
    ];
    let shows = |expected: &[(&str, &str)]| {
        expected.iter().for_each(|(id, words)| eventually(*words, || observed(&yard, id)));
    };
    shows(&expected);
    assert_eq!([yard.cpu("root", "used"), yard.cpu("root.small", "observed")], [0, 4000]);
    admin.sees("apps", &["observed, would wait: QueueFull", "observed, would be refused: NotPermitted"]);
    admin.sees("queues", &["OBSERVED"]);
    admin.sees("why -n spark wide-exec-1", &["would have waited", "is at its maxCapacity of cpu 2"]);
    admin.run("kill -n spark brief").assert(1, &["namespace spark is not enforced"]);

    // With Sparkyard down, a job starts as ever. Only its submitter stays unknown.
    yard.kill("sparkyard").unwrap();
    yard.run_driver(&spark::driver("unseen", "small"), "");
    yard.restart_sparkyard().unwrap();
    expected.push(("unseen", "system:serviceaccount:spark:spark root.small - QueueFull"));
    shows(&expected);
    for pod in yard.api.list(PODS).unwrap() {
        let name = text(&pod["metadata"]["name"]);
        assert_eq!(pod["metadata"]["annotations"].is_null(), name != "claims", "{name}");
        assert_eq!(
            [&pod["spec"]["schedulerName"], &pod["status"]["phase"]],
            ["default-scheduler", "Running"]
        );
        assert_eq!(yard.events(&name), "");
    }

    spark::finish(&yard.api, &brief, "Succeeded").unwrap();
    admin.sees("apps --state finished", &["brief"]);
    admin.sees("usage", &["root.brief alice 1", "root.small carol 1"]);
    let (history, file) = (yard.dir.join("history.json"), yard.dir.join("policy.yaml"));
    std::fs::write(&history, admin.run("apps --state all -o json").out).unwrap();
    std::fs::write(&file, policy(QUEUES)).unwrap();
    let line = format!(
        "simulate {} -w {} --nodes count=3,cpu=4,memory=16Gi --jobs --no-report",
        file.display(),
        history.display()
    );
    let played = admin.json(&line)["runs"][0]["jobs"].take();
    let played = played.as_array().unwrap();
    assert!(played.iter().any(|job| job["name"] == "wide" && job["queue"] == "root.small"), "{played:?}");

    // A template can claim any creator while nothing guards it.
    let template = with(client_pod("set", 0, "default"), |pod| {
        pod["metadata"] = json!({"labels": pod["metadata"]["labels"], "annotations": {"sparkyard.io/creator": r#"{"v":1,"user":"bob"}"#}});
        pod["spec"]["restartPolicy"] = "Always".into();
    });
    let spec = json!({"replicas": 0, "selector": {"matchLabels": {"spark-app-selector": "set"}}, "template": template});
    let sets = "/apis/apps/v1/namespaces/spark/replicasets";
    yard.user("alice").post(sets, &json!({"metadata": {"name": "set"}, "spec": spec})).unwrap();

    // Each job is adopted with the user and the queue that were observed, over its maximum or not.
    yard.api.delete(&format!("{PODS}/wide-exec-1")).unwrap();
    eventually(2, || yard.app("wide")["grantedPods"].as_i64().unwrap_or(0));
    set_mode(&yard, "enforce");
    eventually([4000, 0], || ["used", "observed"].map(|figure| yard.cpu("root.small", figure)));
    shows(&[
        ("wide", "alice root.small - -"),
        ("claims", "alice root.default - -"),
        ("uninvited", "carol root.small - -"),
    ]);
    assert!(yard.pod("claims")["metadata"]["annotations"]["sparkyard.io/order"].is_null());
    assert_refused(yard.user("carol").post(PODS, &spark::driver("late", "small")), "is not in acl.submit");
    yard.add_executors(&wide, 3..=3);
    eventually_says("QueueFull", || yard.waits("wide"));
    yard.restart_sparkyard().unwrap();
    settles_at([2, 1, 1, 1, 1, 1], || {
        yard.counts(["wide", "lost", "foreign-image", "uninvited", "claims", "unseen"])
    });
    assert_eq!((yard.cpu("root", "used"), yard.web.list("/api/v1/apps").unwrap().len()), (7000, 7));

    let users = || {
        yard.pods_of("set")
            .iter()
            .map(|pod| text(&pod["metadata"]["annotations"]["sparkyard.io/user"]))
            .collect::<Vec<_>>()
    };
    yard.api.patch(&format!("{sets}/set"), &json!({"spec": {"replicas": 1}})).unwrap();
    eventually(["system:serviceaccount:spark:spark"], users);
    let rewritten = json!({"spec": {"template": {"metadata": {"annotations": {"note": "new"}}}}});
    yard.user("alice").patch(&format!("{sets}/set"), &rewritten).unwrap();
    yard.delete_app("set");
    eventually(["alice"], users);
}

#[test]
fn leaving_enforce_strands_no_pod_and_off_needs_no_sparkyard() {
    let yard = Yard::with(Options { policy: Some(policy(QUEUES)), replicas: 2, ..Options::default() });
    let first = yard.run_driver(&spark::driver("first", "small"), "");
    yard.add_executors(&first, 1..=3);
    eventually_says("QueueFull", || yard.waits("first"));
    spark::submit(&yard.user("alice"), &spark::driver("second", "small"), "").unwrap();
    eventually([2, 0], || yard.counts(["first", "second"]));

    set_mode(&yard, "observe");
    eventually([4, 1], || yard.counts(["first", "second"]));
    eventually("", || yard.waits("first") + &yard.waits("second"));
    eventually(5000, || yard.cpu("root.small", "observed"));
    eventually_says("alice root.small", || observed(&yard, "first"));
    assert_eq!(yard.web.list("/api/v1/apps").unwrap().len(), 2);
    // Whichever replica the API server asks, the leader learns the submitter.
    for app in ["one", "two", "three"] {
        yard.user(app).post(PODS, &client_pod(app, 1, "default")).unwrap();
        eventually(format!("{app} root.default - -"), || observed(&yard, app));
        yard.delete_app(app);
    }

    // The chart's default mode covers a namespace without the label.
    set_mode(&yard, "enforce");
    eventually(5000, || yard.cpu("root.small", "used"));
    yard.client_app("waiting", "small", 1);
    eventually_says("True", || yard.waits("waiting"));
    label(&yard, Value::Null).unwrap();
    for wanted in manifests::objects(&manifests::render(&["--set=defaultMode=off"]).unwrap()).unwrap() {
        let (kind, name) = (text(&wanted["kind"]), text(&wanted["metadata"]["name"]));
        let hooks = wanted["webhooks"].as_array().into_iter().flatten();
        let hooks =
            hooks.map(|hook| json!({"name": hook["name"], "namespaceSelector": hook["namespaceSelector"]}));
        let patch =
            json!({"metadata": wanted["metadata"], "webhooks": hooks.collect::<Vec<_>>()}).to_string();
        if kind.ends_with("WebhookConfiguration") {
            output(yard.kubectl().args(["patch", &kind, &name, "-p", &patch])).unwrap();
        }
    }
    eventually([4, 1, 1], || yard.counts(["first", "second", "waiting"]));
    eventually_says("its namespace was switched off", || text(&yard.app("first")["diagnostics"]));
    eventually([0, 0, 6000], || ["used", "observed", "maximum"].map(|figure| yard.cpu("root", figure)));

    ["sparkyard", "sparkyard-2"].into_iter().for_each(|replica| yard.kill(replica).unwrap());
    wait_until_enforced(&yard, false);
    let foreign = yard.run_driver(&with_claims(spark::driver("foreign", "no-such-queue")), "");
    assert_eq!(foreign["spec"]["schedulerName"], "default-scheduler");
}
