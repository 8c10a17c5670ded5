//! A cluster for one test, and the steps that tests have in common.

use std::fmt::Debug;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};
use xtask::api::{Api, pod_path};
use xtask::cluster::{Cluster, Options, down};
use xtask::spark::{self, PODS};

pub const POLICY_PATH: &str = "/api/v1/namespaces/sparkyard-system/configmaps/sparkyard-policy";
/// Generous, for a loaded machine. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(90);

pub struct Yard {
    cluster: Cluster,
    dir: tempfile::TempDir,
}

impl std::ops::Deref for Yard {
    type Target = Cluster;
    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Drop for Yard {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "Applications: {:?}\nSparkyard's log:\n{}",
                self.web.get("/api/v1/apps").map(|apps| apps.to_string()),
                self.log("sparkyard").unwrap_or_default()
            );
        }
        down(self.dir.path()).unwrap();
    }
}

/// The `sparkyard` under test.
pub fn binary() -> String {
    std::env::var("SPARKYARD_BINARY").unwrap_or_else(|_| env!("CARGO_BIN_EXE_sparkyard").to_owned())
}

/// A whole policy, with an image for `auto` unless it has its own.
pub fn policy(text: &str) -> String {
    format!(
        "version: 1\n{}{text}",
        if text.contains("images:") { "" } else { "images: {default: r.io/spark:4}\n" }
    )
}

#[track_caller]
pub fn eventually<T: PartialEq<E> + Debug, E: Debug>(expected: E, mut probe: impl FnMut() -> T) {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match probe() {
            seen if seen == expected => return,
            seen => assert!(Instant::now() < deadline, "expected {expected:?}, and last saw {seen:?}"),
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

#[track_caller]
pub fn eventually_says(words: &str, mut probe: impl FnMut() -> String) {
    eventually(words, || Some(probe()).filter(|text| !text.contains(words)).unwrap_or(words.to_owned()));
}

/// Reaches the value, and is still there after the allocator has had two more rounds.
#[track_caller]
pub fn settles_at<T: PartialEq + Debug + Clone>(expected: T, mut probe: impl FnMut() -> T) {
    eventually(expected.clone(), &mut probe);
    std::thread::sleep(Duration::from_secs(2));
    assert_eq!(probe(), expected);
}

#[track_caller]
pub fn assert_refused(result: Result<Value>, words: &str) {
    let error = result.map(|_| "it was allowed").unwrap_err().to_string();
    assert!(error.starts_with("403: ") && error.contains(words), "{error}");
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

pub fn with(mut pod: Value, change: impl FnOnce(&mut Value)) -> Value {
    change(&mut pod);
    pod
}

/// An executor in client mode.
pub fn client_pod(app: &str, number: u32, queue: &str) -> Value {
    with(spark::pod("executor", &format!("{app}-{number}"), app), |pod| {
        pod["metadata"]["labels"]["sparkyard.io/queue"] = queue.into()
    })
}

impl Yard {
    /// Nodes have 4 cores each.
    pub fn start(nodes: u32, policy_text: &str) -> Self {
        Self::with(Options { policy: Some(policy(policy_text)), nodes, ..Options::default() })
    }

    /// A loaded machine can stall for a second, and an executor would then miss the webhook. So with
    /// one replica, which no test of an outage needs hung, the API server waits longer.
    pub fn with(options: Options) -> Self {
        let is_patient = options.replicas == 1;
        let yard = Self::as_shipped(options);
        for kind in ["mutating", "validating"].into_iter().filter(|_| is_patient) {
            let path = format!("/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations/sparkyard");
            let patch = json!({"webhooks": [{"name": "pods.sparkyard.io", "timeoutSeconds": 10}]});
            yard.api.patch(&path, &patch).unwrap();
        }
        yard
    }

    pub fn as_shipped(options: Options) -> Self {
        let dir = tempfile::Builder::new().prefix("sparkyard-test-").tempdir().unwrap();
        let cluster = Cluster::up(dir.path(), Path::new(&binary()), &options).unwrap();
        let yard = Self { cluster, dir };
        let api = yard.api.clone();
        std::thread::spawn(move || xtask::kubelet::run(&api));
        spark::create_namespace(&yard.api).unwrap();
        // A follower forwards calls only once it has seen who leads.
        if options.replicas > 1 {
            let named = |index| yard.replica(index).unwrap().get("/api/v1/status").unwrap()["leader"].take();
            let leader = named(yard.leader().unwrap());
            (0..options.replicas).for_each(|index| eventually(leader.clone(), || named(index)));
        }
        yard
    }

    pub fn user(&self, name: &str) -> Api {
        self.api.as_user(name, &[])
    }

    pub fn create(&self, pod: &Value) -> Value {
        self.user("alice").post(PODS, pod).unwrap()
    }

    /// Starts an application in client mode with this many one-core executors.
    pub fn client_app(&self, app: &str, queue: &str, executors: u32) {
        (1..=executors).for_each(|number| drop(self.create(&client_pod(app, number, queue))));
    }

    /// Submits a driver and its ConfigMap, and waits until the driver runs.
    pub fn run_driver(&self, driver: &Value, properties: &str) -> Value {
        let name = text(&spark::submit(&self.user("alice"), driver, properties).unwrap()["metadata"]["name"]);
        eventually("Running", || self.pod(&name)["status"]["phase"].clone());
        self.pod(&name)
    }

    pub fn add_executors(&self, driver: &Value, numbers: std::ops::RangeInclusive<u32>) {
        numbers.for_each(|number| {
            drop(self.api.as_pod(driver).post(PODS, &spark::executor(driver, number)).unwrap())
        });
    }

    /// The settings that a running driver would read from its ConfigMap.
    pub fn conf_of(&self, driver: &Value) -> String {
        let name = text(&driver["spec"]["volumes"][0]["configMap"]["name"]);
        let config_map = self.api.get(&format!("/api/v1/namespaces/spark/configmaps/{name}")).unwrap();
        text(&config_map["data"]["spark.properties"]).replace('\\', "")
    }

    /// An executor with the image that its driver's configuration names.
    pub fn configured_executor(&self, driver: &Value, number: u32) -> Value {
        let conf = self.conf_of(driver);
        let image =
            conf.lines().rev().find_map(|line| line.strip_prefix("spark.kubernetes.container.image="));
        with(spark::executor(driver, number), |pod| pod["spec"]["containers"][0]["image"] = image.into())
    }

    pub fn set_status(&self, pod: &str, status: Value) {
        self.api.patch(&format!("{PODS}/{pod}/status"), &json!({"status": status})).unwrap();
    }

    pub fn set_ready(&self, node: &str, status: &str) {
        let ready =
            json!({"type": "Ready", "status": status, "lastTransitionTime": xtask::kubelet::timestamp()});
        self.patch_node(&format!("{node}/status"), json!({"status": {"conditions": [ready]}}));
    }

    /// `null` if there is none.
    pub fn pod(&self, name: &str) -> Value {
        self.api.get(&format!("{PODS}/{name}")).unwrap_or_default()
    }

    pub fn pods_of(&self, app: &str) -> Vec<Value> {
        self.api.list(&format!("{PODS}?labelSelector=spark-app-selector={app}")).unwrap()
    }

    /// The names of an application's unfinished pods that are on nodes.
    pub fn bound(&self, app: &str) -> Vec<String> {
        let is_bound = |pod: &&Value| {
            pod["spec"]["nodeName"].is_string()
                && !["Succeeded", "Failed"].contains(&text(&pod["status"]["phase"]).as_str())
        };
        self.pods_of(app).iter().filter(is_bound).map(|pod| text(&pod["metadata"]["name"])).collect()
    }

    pub fn counts<const N: usize>(&self, apps: [&str; N]) -> [usize; N] {
        apps.map(|app| self.bound(app).len())
    }

    pub fn delete_app(&self, app: &str) {
        self.api.delete(&format!("{PODS}?labelSelector=spark-app-selector={app}")).unwrap();
    }

    /// A condition as `status reason: message`.
    pub fn condition(&self, pod: &Value, name: &str) -> String {
        let pod = self.api.get(&pod_path(pod)).unwrap();
        let found = pod["status"]["conditions"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|condition| condition["type"] == name);
        found
            .map(|found| {
                format!("{} {}: {}", text(&found["status"]), text(&found["reason"]), text(&found["message"]))
            })
            .unwrap_or_default()
    }

    /// The waiting conditions on an application's pods, one on each line.
    pub fn waits(&self, app: &str) -> String {
        let conditions =
            self.pods_of(app).into_iter().map(|pod| self.condition(&pod, "sparkyard.io/Waiting"));
        conditions.filter(|condition| condition.starts_with("True")).collect::<Vec<_>>().join("\n")
    }

    /// Sparkyard's Events about an object, each as `type reason: message` on a line.
    pub fn events(&self, name: &str) -> String {
        let events = self
            .api
            .list(&format!("/api/v1/events?fieldSelector=source=sparkyard,involvedObject.name={name}"))
            .unwrap();
        events
            .iter()
            .map(|event| {
                format!("{} {}: {}\n", text(&event["type"]), text(&event["reason"]), text(&event["message"]))
            })
            .collect()
    }

    /// A figure of a queue in the default partition, in millicores.
    pub fn cpu(&self, queue: &str, figure: &str) -> u64 {
        let queues = self.web.list("/api/v1/queues").unwrap();
        queues
            .iter()
            .find(|view| view["path"] == queue)
            .and_then(|view| view[figure]["cpu"].as_u64())
            .unwrap_or(0)
    }

    pub fn app(&self, id: &str) -> Value {
        self.web.list("/api/v1/apps").unwrap().into_iter().find(|app| app["id"] == id).unwrap_or_default()
    }

    pub fn write_policy(&self, text: &str) -> Result<Value> {
        self.api.patch(POLICY_PATH, &json!({"data": {"policy.yaml": text}}))
    }

    /// Changes the policy and waits until it is in force.
    pub fn set_policy(&self, text: &str) {
        let applied = || self.log("sparkyard").unwrap().matches("the policy is in force").count();
        let before = applied();
        self.write_policy(&policy(text)).unwrap();
        eventually(before + 1, applied);
    }

    /// The CAs that the API server has been given.
    pub fn ca_bundle(&self) -> String {
        let arguments = [
            "get",
            "mutatingwebhookconfiguration",
            "sparkyard",
            "-o",
            "go-template={{(index .webhooks 0).clientConfig.caBundle | base64decode}}",
        ];
        xtask::output(self.kubectl().args(arguments)).unwrap()
    }

    /// A client of one of Sparkyard's TLS ports, with no certificate of its own.
    pub fn tls_port(&self, port: u16) -> Api {
        Api::new(&format!("https://127.0.0.1:{port}"), &self.ca_bundle(), None).unwrap()
    }

    pub fn patch_node(&self, path: &str, patch: Value) {
        self.api.patch(&format!("/api/v1/nodes/{path}"), &patch).unwrap();
    }
}
