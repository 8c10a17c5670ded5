//! Sparkyard is down or hung: running jobs go on growing, and the limits are restored afterwards.

use serde_json::{Value, json};
use xtask::Signal;
use xtask::api::{Api, pod_path};
use xtask::cluster::Options;
use xtask::spark::{self, PODS};

use crate::yard::{
    Yard, assert_refused, client_pod, eventually, eventually_says, policy, settles_at, text, with,
};

const POLICY: &str = "
images: {default: r.io/spark:4, aliases: {shipper: r.io/logs:1}, allow: [r.io/*], pullSecrets: [registry]}
queues:
  - {name: vip, maxCapacity: {cpu: 6}, acl: {submit: {users: [alice]}}}
  - {name: default}
";

fn real_client_pod(app: &str, number: u32, queue: &str) -> Value {
    with(client_pod(app, number, queue), |pod| pod["spec"]["containers"][0]["image"] = "r.io/spark:4".into())
}

#[track_caller]
fn assert_fails_closed(api: &Api, path: &str, object: &Value, webhook: &str) {
    let error = api.post(path, object).map(|_| "it was allowed").unwrap_err().to_string();
    assert!(error.contains(&format!("failed calling webhook \"{webhook}.sparkyard.io\"")), "{error}");
}

#[test]
fn a_running_job_grows_through_an_outage_and_is_held_to_its_limits_afterwards() {
    let yard = Yard::as_shipped(Options { policy: Some(policy(POLICY)), nodes: 4, ..Options::default() });
    let driver = yard.run_driver(&spark::driver("job", "vip"), "spark.executor.instances=1");
    assert!(yard.conf_of(&driver).contains("spark.kubernetes.container.image.pullSecrets=registry"));
    let create = |pod: &Value| yard.api.as_pod(&driver).post(PODS, pod).unwrap();
    let add = |number| create(&yard.configured_executor(&driver, number));

    // The API server gives up on a hung replica long before its own default of 10 s, or this client does.
    yard.signal("sparkyard", Signal::STOP).unwrap();
    let hung =
        yard.api.as_pod(&driver).post(&format!("{PODS}?timeout=5s"), &yard.configured_executor(&driver, 1));
    assert_eq!(hung.unwrap()["spec"]["containers"][0]["image"], "r.io/spark:4");
    yard.kill("sparkyard").unwrap();
    create(&with(spark::executor(&driver, 9), |pod| {
        pod["spec"]["containers"][0]["image"] = "evil.io/x".into()
    }));
    create(&with(yard.configured_executor(&driver, 8), |pod| {
        pod["metadata"]["labels"]["spark-app-selector"] = "other".into()
    }));
    (2..=5).for_each(|number| drop(add(number)));
    // Kubernetes' stamps have whole seconds, and the newest go first.
    std::thread::sleep(std::time::Duration::from_secs(1));
    (6..=7).for_each(|number| drop(add(number)));
    eventually([9], || yard.counts(["job"]));
    assert_fails_closed(&yard.user("alice"), PODS, &spark::driver("new", "vip"), "drivers");

    yard.restart_sparkyard().unwrap();
    let staying: Vec<_> =
        ["job".to_owned()].into_iter().chain((1..=5).map(|n| format!("job-exec-{n}"))).collect();
    settles_at((staying, 6000), || (yard.bound("job"), yard.cpu("root.vip", "used")));
    eventually_says("NotAdmitted: evicted by Sparkyard: image \"evil.io/x\"", || yard.events("job-exec-9"));
    eventually_says("its id is not its driver's", || yard.events("job-exec-8"));
    eventually_says("put queue root.vip over its maxCapacity", || yard.events("job-exec-7"));
    assert_eq!(yard.pod("job-exec-5")["metadata"]["annotations"]["sparkyard.io/user"], "alice");
    assert_eq!(yard.web.list("/api/v1/apps").unwrap().len(), 1);
}

#[test]
fn an_outage_lets_nobody_forge_a_user_a_queue_or_a_grant() {
    let yard = Yard::start(3, POLICY);
    let driver = yard.run_driver(&spark::driver("job", "vip"), "spark.executor.instances=0");
    yard.create(&real_client_pod("notebook", 1, "vip"));
    eventually([1], || yard.counts(["notebook"]));
    yard.kill("sparkyard").unwrap();

    let mallory = yard.user("mallory");
    for (key, value) in [
        ("user", "alice"),
        ("granted", "{}"),
        ("driver", &text(&driver["metadata"]["uid"])),
        ("released", "true"),
    ] {
        let forged = with(real_client_pod("mine", 1, "vip"), |pod| {
            pod["metadata"]["annotations"] = json!({format!("sparkyard.io/{key}"): value})
        });
        assert_fails_closed(&mallory, PODS, &forged, "claims");
    }
    assert_fails_closed(&mallory, PODS, &yard.configured_executor(&driver, 1), "claims");
    let sealed = with(yard.configured_executor(&driver, 1), |pod| {
        pod["metadata"]["labels"]["sparkyard.io/seal"] = "intact".into()
    });
    assert_fails_closed(&mallory, PODS, &sealed, "seals");
    let ownerless = mallory.post(PODS, &real_client_pod("job", 2, "vip")).unwrap();
    let adopt = json!({"metadata": {"ownerReferences": spark::owned_by(&driver)}});
    assert_refused(mallory.patch(&pod_path(&ownerless), &adopt), "cannot be given to another driver");
    mallory.post(PODS, &real_client_pod("mine", 1, "vip")).unwrap();
    let other_program = with(real_client_pod("notebook", 3, "vip"), |pod| {
        pod["spec"]["containers"][0]["command"] = json!(["mine"])
    });
    mallory.post(PODS, &other_program).unwrap();
    yard.create(&real_client_pod("notebook", 2, "vip"));
    yard.create(&real_client_pod("begun", 1, "default"));
    eventually([2, 3, 1, 1], || yard.counts(["job", "notebook", "mine", "begun"]));

    yard.restart_sparkyard().unwrap();
    settles_at([1, 2, 0, 1], || yard.counts(["job", "notebook", "mine", "begun"]));
    eventually_says("is not in acl.submit of queue root.vip", || yard.events("mine-1"));
    for pod in ["job-2", "notebook-3"] {
        eventually_says("nothing shows that it belongs to the job whose id it has", || yard.events(pod));
    }
    assert_eq!(
        (&yard.app("notebook")["grantedPods"], &yard.app("notebook")["user"]),
        (&json!(2), &json!("alice"))
    );
    // Its later executors join the job that began in the outage.
    yard.create(&real_client_pod("begun", 2, "default"));
    eventually((json!(2), 3), || {
        (yard.app("begun")["grantedPods"].clone(), yard.web.list("/api/v1/apps").unwrap().len())
    });
}

#[test]
fn a_template_gets_real_images_and_a_statefulset_of_executors_starts_in_an_outage() {
    let yard = Yard::start(1, POLICY);
    let with_template = with(spark::driver("job", "vip"), |pod| {
        let volume =
            json!({"name": "pod-template-volume", "configMap": {"name": "job-driver-podspec-conf-map"}});
        pod["spec"]["volumes"].as_array_mut().unwrap().push(volume);
    });
    let driver = spark::submit(&yard.user("alice"), &with_template, "").unwrap();
    let metadata =
        json!({"name": "job-driver-podspec-conf-map", "ownerReferences": spark::owned_by(&driver)});
    let data = json!({"podspec-configmap-key": "spec:\n  containers:\n  - name: spark\n  - {name: logs, image: shipper}\n"});
    let stored = yard
        .user("alice")
        .post("/api/v1/namespaces/spark/configmaps", &json!({"metadata": metadata, "data": data}));
    assert!(text(&stored.unwrap()["data"]["podspec-configmap-key"]).contains("image: r.io/logs:1}"));
    eventually([1], || yard.counts(["job"]));

    yard.kill("sparkyard").unwrap();
    let template = with(yard.configured_executor(&driver, 0), |pod| {
        pod["spec"]["restartPolicy"] = "Always".into();
        pod["metadata"] = json!({"labels": pod["metadata"]["labels"]});
    });
    let selector = json!({"matchLabels": {"spark-role": "executor"}});
    let set = json!({"metadata": {"name": "set"}, "spec": {"selector": selector, "template": template}});
    let path = "/apis/apps/v1/namespaces/spark/statefulsets";
    assert_fails_closed(&yard.user("mallory"), path, &set, "workloads");
    yard.api.as_pod(&driver).post(path, &set).unwrap();
    eventually([2], || yard.counts(["job"]));
    yard.restart_sparkyard().unwrap();
    yard.api.as_pod(&driver).patch(&format!("{path}/set"), &json!({"spec": {"replicas": 2}})).unwrap();
    eventually((json!(3), 1), || {
        (yard.app("job")["grantedPods"].clone(), yard.web.list("/api/v1/apps").unwrap().len())
    });
}
