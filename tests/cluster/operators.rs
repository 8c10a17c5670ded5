//! Both Spark operators, played from the requests that were recorded from the real ones.

use anyhow::Result;
use serde_json::{Value, json};
use xtask::api::Api;
use xtask::spark::{self, PODS};

use crate::cli_user::User;
use crate::yard::{Yard, assert_refused, eventually, eventually_says, settles_at, text, with};

const KUBEFLOW: &str = "/apis/sparkoperator.k8s.io/v1beta2/namespaces/spark/sparkapplications";
const SCHEDULES: &str = "/apis/sparkoperator.k8s.io/v1beta2/namespaces/spark/scheduledsparkapplications";
const CONNECTS: &str = "/apis/sparkoperator.k8s.io/v1alpha1/namespaces/spark/sparkconnects";
const APACHE: &str = "/apis/spark.apache.org/v1/namespaces/spark/sparkapplications";
const CONFIG_MAPS: &str = "/api/v1/namespaces/spark/configmaps";
const OPERATOR: &str = "system:serviceaccount:spark-operator:spark-operator-controller";

const POLICY: &str = "
images: {default: r.io/spark:4, allow: [r.io/*]}
resources: {driver: {max: {cpu: 2}}, executor: {max: {cpu: 2}}}
trustedSubmitters:
  - system:serviceaccount:spark-operator:spark-operator-controller
  - system:serviceaccount:spark-operator:spark-operator
queues:
  - {name: etl, acl: {submit: {groups: [data-eng]}}, maxAttempts: 2, maxAppsPerUser: 2, maxRunningApps: 1}
  - {name: default}
";

fn recorded(name: &str) -> Value {
    let path = format!("{}/tests/fixtures/{name}.json", env!("CARGO_MANIFEST_DIR"));
    serde_json::from_slice::<Value>(&std::fs::read(path).unwrap()).unwrap()["request"].take()
}

/// A cluster whose CRDs, which take any spec, come after Sparkyard has started.
fn start() -> Yard {
    let yard = Yard::start(0, POLICY);
    yard.add_node("node-1", &json!({"cpu": "8", "memory": "32Gi", "nvidia.com/gpu": "2"})).unwrap();
    let rule = json!({"apiGroups": ["sparkoperator.k8s.io", "spark.apache.org", ""], "resources": ["*"], "verbs": ["*"]});
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "apps"});
    let everyone = json!([{"kind": "Group", "name": "system:authenticated"}]);
    let rbac = "/apis/rbac.authorization.k8s.io/v1/namespaces/spark";
    yard.api.post(&format!("{rbac}/roles"), &json!({"metadata": {"name": "apps"}, "rules": [rule]})).unwrap();
    let binding = json!({"metadata": {"name": "apps"}, "roleRef": role, "subjects": everyone});
    yard.api.post(&format!("{rbac}/rolebindings"), &binding).unwrap();
    for (path, kind) in [
        (KUBEFLOW, "SparkApplication"),
        (SCHEDULES, "ScheduledSparkApplication"),
        (CONNECTS, "SparkConnect"),
        (APACHE, "SparkApplication"),
    ] {
        let steps: Vec<_> = path.split('/').collect();
        let (group, version, plural) = (steps[2], steps[3], steps[6]);
        let schema =
            json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let version = json!({"name": version, "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
        let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]});
        let approval = json!({"api-approved.kubernetes.io": "unapproved"});
        let metadata = json!({"name": format!("{plural}.{group}"), "annotations": approval});
        let crd = json!({"metadata": metadata, "spec": spec});
        yard.api.post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &crd).unwrap();
        eventually(true, || yard.user("alice").list(path).is_ok());
    }
    yard
}

fn engineer(yard: &Yard, name: &str) -> Api {
    yard.api.as_user(name, &["data-eng"])
}

fn merge(api: &Api, path: &str, patch: Value) -> Result<Value> {
    api.send("PATCH", path, "application/merge-patch+json", patch.to_string())
}

/// The recorded object, owned by these objects in place of those that it had then.
fn owned(name: &str, owners: &[&Value]) -> Value {
    let mut object = recorded(name)["object"].take();
    for (index, owner) in owners.iter().enumerate() {
        object["metadata"]["ownerReferences"][index]["uid"] = owner["metadata"]["uid"].clone();
    }
    object
}

/// Sends a recorded request again, as the user who sent it.
fn replay(yard: &Yard, path: &str, name: &str, owners: &[&Value]) -> Result<Value> {
    let sender = recorded(name)["userInfo"].take();
    let groups: Vec<_> = sender["groups"].as_array().unwrap().iter().filter_map(Value::as_str).collect();
    yard.api.as_user(&text(&sender["username"]), &groups).post(path, &owned(name, owners))
}

fn user(object: &Value) -> String {
    text(&object["metadata"]["annotations"]["sparkyard.io/user"])
}

/// A driver's user, queue, and the name and attempt of its source.
fn filing(pod: &Value) -> String {
    let source = text(&pod["metadata"]["annotations"]["sparkyard.io/source"]);
    let source: Value = serde_json::from_str(&source).unwrap_or_default();
    let queue = text(&pod["metadata"]["labels"]["sparkyard.io/queue"]);
    format!("{} {queue} {} {}", user(pod), text(&source["name"]), source["attempt"])
}

fn dry(path: &str) -> String {
    format!("{path}?dryRun=All")
}

/// Changes Sparkyard's two webhooks for operators' resources.
fn change_webhooks(yard: &Yard, change: Value) {
    let webhook = with(change, |webhook| webhook["name"] = "operators.sparkyard.io".into());
    for kind in ["mutating", "validating"] {
        let path = format!("/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations/sparkyard");
        yard.api.patch(&path, &json!({"webhooks": [webhook]})).unwrap();
    }
}

#[test]
fn a_resource_is_checked_when_applied_and_belongs_to_whoever_wrote_its_spec() {
    let yard = start();
    let (alice, bob, mallory) = (engineer(&yard, "alice"), engineer(&yard, "bob"), yard.user("mallory"));
    let (pi, path) = (owned("kubeflow/pi.apply", &[]), format!("{KUBEFLOW}/pi"));

    // The sentence is the one that a pod gets.
    let of_pod = mallory.post(PODS, &spark::driver("plain", "etl")).unwrap_err().to_string();
    let sentence = of_pod.split_once("denied the request: ").unwrap().1;
    let file = yard.dir.join("pi.json");
    std::fs::write(&file, pi.to_string()).unwrap();
    let output =
        yard.kubectl().args(["--as=mallory", "apply", "--validate=false", "-f"]).arg(file).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(stderr.contains(&format!("spec.batchSchedulerOptions.queue: {sentence}")), "{stderr}");
    assert_eq!(output.status.code(), Some(1));

    let forged = json!({"sparkyard.io/user": "bob", "sparkyard.io/creator": r#"{"v":1,"user":"bob"}"#});
    let first = with(pi.clone(), |pi| {
        pi["metadata"]["annotations"] = forged.clone();
        pi["spec"]["image"] = Value::Null;
    });
    let stored = alice.post(KUBEFLOW, &first).unwrap();
    assert_eq!((user(&stored), text(&stored["spec"]["image"])), ("alice".into(), "auto".into()));
    for (patch, refusal) in [
        (
            json!({"batchSchedulerOptions": {"queue": "elt"}}),
            "spec.batchSchedulerOptions.queue: queue \"elt\" does not exist",
        ),
        (json!({"executor": {"image": "x.io/a"}}), "spec.executor.image: image \"x.io/a\""),
        (json!({"executor": {"cores": 3}}), "spec.executor.cores: the executor requests cpu 3100m"),
    ] {
        assert_refused(merge(&alice, &path, json!({"spec": patch})), refusal);
    }

    // Only a change to the job changes its user, who then needs the right to its queue.
    let driver = || filing(&replay(&yard, &dry(PODS), "kubeflow/pi.driver-pod", &[&stored]).unwrap());
    for patch in [
        json!({"metadata": {"annotations": forged}}),
        json!({"metadata": {"annotations": null, "labels": {"team": "x"}}}),
        json!({"spec": {"suspend": true}}),
    ] {
        assert_eq!(user(&merge(&mallory, &path, patch).unwrap()), "alice");
    }
    let arguments = |argument: &str| json!({"spec": {"arguments": [argument]}});
    assert_refused(merge(&mallory, &path, arguments("a")), "user \"mallory\" is not in acl.submit");
    merge(&yard.user(OPERATOR), &path, json!({"spec": {"executor": {"cores": 3}}})).unwrap();
    assert_eq!(driver(), "alice root.etl pi 1");
    merge(&bob, &path, json!({"spec": {"executor": {"cores": 1}}})).unwrap();
    assert_eq!(driver(), "bob root.etl pi 1");
    merge(&mallory, &path, json!({"metadata": {"labels": {"sparkyard.io/queue": "default"}}})).unwrap();
    assert_eq!(driver(), "mallory root.default pi 1");

    // A spec that changes while the webhooks are not installed is nobody's, until somebody takes it.
    let probe =
        || mallory.post(&dry(KUBEFLOW), &with(pi.clone(), |pi| pi["metadata"]["name"] = "probe".into()));
    change_webhooks(&yard, json!({"objectSelector": {"matchLabels": {"never": "set"}}}));
    eventually(Some(String::new()), || probe().ok().as_ref().map(user));
    assert_eq!(user(&merge(&bob, &path, arguments("b")).unwrap()), "mallory");
    change_webhooks(&yard, json!({"objectSelector": null}));
    eventually_says("is not in acl.submit", || format!("{:?}", probe()));
    let unknown = replay(&yard, PODS, "kubeflow/pi.driver-pod", &[&stored]).unwrap();
    assert_eq!(filing(&unknown), format!("{OPERATOR} root.default pi 1"));
    eventually_says("Warning UserUnknown: the job counts as user", || yard.events("pi"));
    yard.api.delete(&format!("{PODS}/pi-driver?gracePeriodSeconds=0")).unwrap();
    merge(&alice, &path, json!({"metadata": {"annotations": {"sparkyard.io/creator": "me"}}})).unwrap();
    assert_eq!(driver(), "alice root.default pi 1");

    // With the webhooks failing, operators carry on and resources can be deleted.
    replay(&yard, APACHE, "apache/sums.apply", &[]).unwrap();
    change_webhooks(&yard, json!({"clientConfig": {"url": format!("{}/missing", yard.api.url)}}));
    eventually_says("failed calling webhook", || format!("{:?}", probe()));
    let (operator, sums) = (yard.user(OPERATOR), format!("{APACHE}/sums"));
    let finalizers = recorded("apache/sums.finalizer")["object"]["metadata"]["finalizers"].take();
    merge(&operator, &sums, json!({"metadata": {"finalizers": finalizers}})).unwrap();
    merge(&operator, &format!("{path}/status"), json!({"status": {"executionAttempts": 1}})).unwrap();
    alice.delete(&sums).unwrap();
    merge(&operator, &sums, json!({"metadata": {"finalizers": null}})).unwrap();
    assert_eq!(alice.list(APACHE).unwrap(), [] as [Value; 0]);
}

#[test]
fn kubeflows_drivers_are_their_appliers_attempts_and_nobody_elses() {
    let yard = start();
    let (operator, mallory) = (yard.user(OPERATOR), yard.user("mallory"));
    let pi = replay(&yard, KUBEFLOW, "kubeflow/pi.apply", &[]).unwrap();
    let pod = owned("kubeflow/pi.driver-pod-mutated", &[&pi]);

    assert_refused(mallory.post(PODS, &pod), "user \"mallory\" is not in acl.submit");
    let elsewhere =
        with(pod.clone(), |pod| pod["metadata"]["labels"]["sparkyard.io/queue"] = "default".into());
    assert_eq!(filing(&mallory.post(&dry(PODS), &elsewhere).unwrap()), "mallory root.default  null");
    let forged = with(elsewhere, |pod| pod["metadata"]["annotations"] = json!({"sparkyard.io/source": "{}"}));
    assert_refused(mallory.post(PODS, &forged), "\"sparkyard.io/source\" is Sparkyard's to write");
    let other =
        json!({"apiVersion": "spark.apache.org/v1", "kind": "SparkApplication", "name": "pi", "uid": "1"});
    for (pointer, value, refusal) in [
        ("/labels/sparkoperator.k8s.io~1app-name", json!("other"), "claims to be for both"),
        ("/ownerReferences", json!([pod["metadata"]["ownerReferences"][0], other]), "claims to be for both"),
        ("/ownerReferences/0/uid", json!("1"), "is gone from the namespace"),
        ("/ownerReferences", json!([]), "no owner reference to it"),
    ] {
        let borrowing = with(pod.clone(), |pod| *pod["metadata"].pointer_mut(pointer).unwrap() = value);
        assert_refused(operator.post(&dry(PODS), &borrowing), refusal);
    }

    let run = |attempt: u32| {
        let driver = operator.post(PODS, &pod).unwrap();
        assert_eq!(filing(&driver), format!("alice root.etl pi {attempt}"));
        for name in ["kubeflow/pi.podspec-configmap", "kubeflow/pi.driver-configmap"] {
            // The garbage collector may not have removed the last attempt's yet.
            let _ = yard.api.delete(&format!("{CONFIG_MAPS}/{}", text(&recorded(name)["name"])));
            replay(&yard, CONFIG_MAPS, name, &[&driver]).unwrap();
        }
        merge(&operator, &format!("{KUBEFLOW}/pi/status"), json!({"status": {"executionAttempts": attempt}}))
            .unwrap();
        driver
    };
    let end = |driver: &Value| {
        spark::finish(&yard.api, driver, "Failed").unwrap();
        yard.api.delete(&format!("{PODS}/pi-driver")).unwrap();
        eventually((0, 0, 0), || {
            (yard.api.list(PODS).unwrap().len(), yard.cpu("root.etl", "used"), yard.cpu("root.etl", "held"))
        });
    };
    let runs_with_its_executor = |driver: &Value| {
        eventually("Running", || yard.pod("pi-driver")["status"]["phase"].clone());
        let executor = owned("kubeflow/pi.executor-pod-mutated", &[&pi, driver]);
        let executor = yard.api.as_pod(driver).post(PODS, &executor).unwrap();
        assert_eq!(
            (user(&executor), text(&executor["spec"]["schedulerName"])),
            ("alice".into(), "sparkyard".into())
        );
        // A second submit, on the last attempt too, is only told that the first is there.
        let error = operator.post(PODS, &pod).unwrap_err().to_string();
        assert!(error.contains("already exists"), "{error}");
        settles_at((1700, 0), || (yard.cpu("root.etl", "used"), yard.cpu("root.etl", "held")));
    };

    let plain = spark::submit(&engineer(&yard, "bob"), &spark::driver("plain", "etl"), "").unwrap();
    eventually("Running", || yard.pod("plain")["status"]["phase"].clone());
    let driver = run(1);
    eventually_says("maxRunningApps", || yard.events("pi"));
    yard.api.delete(&xtask::api::pod_path(&plain)).unwrap();
    runs_with_its_executor(&driver);
    end(&driver);

    let driver = run(2);
    runs_with_its_executor(&driver);
    let app = yard.app(&text(&pod["metadata"]["labels"]["spark-app-selector"]));
    assert_eq!([&app["source"]["attempt"], &app["earlierAttempts"][0]["source"]["attempt"]], [2, 1], "{app}");
    assert!(!yard.events("pi").contains("Refused"), "{}", yard.events("pi"));
    end(&driver);

    yard.restart_sparkyard().unwrap();
    let too_many = "this is attempt 3, above the maxAttempts of 2 of queue root.etl";
    assert_refused(operator.post(PODS, &pod), too_many);
    eventually_says(&format!("Warning Refused: attempt 3 was refused: {too_many}"), || yard.events("pi"));
}

#[test]
fn schedules_connect_servers_and_apaches_drivers_count_as_their_appliers() {
    let yard = start();
    let urgent = json!({"sparkyard.io/priority": "7"});
    let nightly = with(owned("kubeflow/nightly.apply", &[]), |it| it["metadata"]["annotations"] = urgent);
    let nightly = engineer(&yard, "bob").post(SCHEDULES, &nightly).unwrap();
    let borrowed = yard.user("mallory").post(KUBEFLOW, &owned("kubeflow/nightly.run", &[&nightly]));
    assert_refused(borrowed, "user \"mallory\" is not in acl.submit");
    let run = replay(&yard, KUBEFLOW, "kubeflow/nightly.run", &[&nightly]).unwrap();
    let driver = replay(&yard, &dry(PODS), "kubeflow/nightly.driver-pod", &[&run]).unwrap();
    assert_eq!(filing(&driver), format!("bob root.etl {} 1", text(&run["metadata"]["name"])));
    assert_eq!(driver["metadata"]["annotations"]["sparkyard.io/priority"], "7");

    let shell = replay(&yard, CONNECTS, "kubeflow/shell.apply", &[]).unwrap();
    let server = replay(&yard, PODS, "kubeflow/shell.server-pod", &[&shell]).unwrap();
    assert_eq!(filing(&server), "alice root.etl shell 1");
    eventually("Running", || yard.pod("shell-server")["status"]["phase"].clone());
    let executor =
        yard.api.as_pod(&server).post(PODS, &spark::pod("executor", "shell-1", "spark-1")).unwrap();
    assert_eq!(filing(&executor), "alice root.etl  null");
    eventually(1500, || yard.cpu("root.etl", "used"));
    // For someone who may not read the status, the server is found among the pods.
    User::named(&yard, "alice").sees("apps", &["shell alice root.etl 0 RUNNING 2/2"]);
    let moved = json!({"metadata": {"labels": {"sparkyard.io/queue": "default"}}});
    assert_refused(
        yard.user("alice").patch(&format!("{PODS}/shell-server"), &moved),
        "is fixed when it is created",
    );

    // Apache's operator would fail this driver after five minutes of waiting.
    let sums = replay(&yard, APACHE, "apache/sums.apply", &[]).unwrap();
    assert_eq!(
        sums["spec"]["applicationTolerations"]["applicationTimeoutConfig"]["driverStartTimeoutMillis"],
        0
    );
    let driver = replay(&yard, PODS, "apache/sums.driver-pod", &[&sums]).unwrap();
    assert_eq!(filing(&driver), "alice root.etl sums 1");
    let oversized = with(owned("apache/sums.driver-configmap", &[&driver]), |it| {
        it["data"]["spark.properties"] = "spark.executor.cores=3".into()
    });
    assert_refused(yard.user(OPERATOR).post(CONFIG_MAPS, &oversized), "executors would all be refused");
    replay(&yard, CONFIG_MAPS, "apache/sums.driver-configmap", &[&driver]).unwrap();
    eventually_says("Refused: attempt 1 was refused: this job's executors", || yard.events("sums"));
    eventually_says("maxRunningApps", || yard.events("sums"));

    // The user's limit counts both operators' jobs as one person's.
    assert_refused(
        replay(&yard, KUBEFLOW, "kubeflow/pi.apply", &[]),
        "user \"alice\" has the maxAppsPerUser of 2",
    );
    merge(&engineer(&yard, "alice"), &format!("{APACHE}/sums"), json!({"spec": {"driverArgs": ["1"]}}))
        .unwrap();
    yard.api.delete(&format!("{PODS}/sums-0-driver")).unwrap();
    let status = json!({"status": {"currentAttemptSummary": {"attemptInfo": {"id": 1}}}});
    merge(&yard.api, &format!("{APACHE}/sums/status"), status).unwrap();
    eventually(Some("alice root.etl sums 2".to_owned()), || {
        replay(&yard, PODS, "apache/sums.rerun-pod", &[&sums]).ok().as_ref().map(filing)
    });
}

#[test]
fn a_resource_of_another_scheduler_is_left_alone_with_its_driver() {
    let yard = start();
    let foreign = |change: &dyn Fn(&mut Value)| {
        with(owned("kubeflow/pi.apply", &[]), |pi| {
            pi["metadata"]["labels"] = json!({});
            pi["spec"]["image"] = "theirs.io/spark:3".into();
            pi["spec"]["batchSchedulerOptions"] = json!({"queue": "theirs"});
            change(pi);
        })
    };
    let volcano = foreign(&|pi| pi["spec"]["batchScheduler"] = "volcano".into());
    let stored = yard.user("mallory").post(&dry(KUBEFLOW), &volcano).unwrap();
    assert_eq!((&stored["spec"], user(&stored)), (&volcano["spec"], String::new()));

    // The operator does not pass Kueue's label on to the driver.
    let kueue = foreign(&|pi| pi["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] = "team".into());
    let pi = yard.user("mallory").post(KUBEFLOW, &kueue).unwrap();
    let driver = with(owned("kubeflow/pi.driver-pod-mutated", &[&pi]), |pod| {
        pod["metadata"]["labels"].as_object_mut().unwrap().remove("sparkyard.io/queue");
    });
    let stored = yard.api.as_user(OPERATOR, &[]).post(PODS, &driver).unwrap();
    assert_eq!((user(&stored), &stored["spec"]["schedulingGates"]), (String::new(), &Value::Null));
    settles_at(0, || yard.web.list("/api/v1/apps").unwrap().len());

    yard.kill("sparkyard").unwrap();
    yard.user("mallory")
        .post(&dry(KUBEFLOW), &with(volcano, |pi| pi["metadata"]["name"] = "later".into()))
        .unwrap();
}
