//! A fresh cluster for one measure, and applications that send it the pods that Spark sent.

use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result, anyhow};
use serde_json::{Value, json};
use xtask::api::Api;
use xtask::cluster::{Cluster, Options, down};
use xtask::spark::{self, NAMESPACE, PODS};

use super::binds::Binds;
use super::run::Run;

/// A limit on requests per second that is never reached.
pub const RAISED_QPS: u32 = 5000;
/// The requests of the recorded driver and executor.
pub const DRIVER_MILLICORES: u32 = 100;
pub const EXECUTOR_MILLICORES: u32 = 1500;
const CLIENTS: usize = 16;
/// Stands for an executor's number in its JSON.
const NUMBER: &str = "NUMBER";

/// What runs beside Kubernetes.
#[derive(Clone, Copy, PartialEq)]
pub enum Setup<'a> {
    Stock,
    /// A webhook and an extender that do nothing.
    Floor,
    Sparkyard {
        policy: &'a str,
    },
}

/// A cluster for one measure. It is taken down when this is dropped.
pub struct Stage {
    pub cluster: Cluster,
    pub binds: Binds,
    /// Whether executors name the second scheduler themselves, as no webhook does it for them.
    names_scheduler: bool,
}

impl Drop for Stage {
    fn drop(&mut self) {
        if let Err(error) = down(&self.cluster.dir) {
            eprintln!("warning: {error:#}");
        }
        // The logs may be needed, and the store is large.
        let _ = std::fs::remove_dir_all(self.cluster.dir.join("etcd"));
    }
}

/// An application whose driver runs.
pub struct App {
    /// Bound to the driver's pod, like the one that it would have mounted.
    token: String,
    executor: String,
    name: String,
}

impl App {
    /// Returns the executor's name.
    pub fn add_executor(&self, connection: &Api, number: u32) -> Result<String> {
        connection
            .with_token(&self.token)
            .post_text(PODS, self.executor.replace(NUMBER, &number.to_string()))?;
        Ok(format!("{}-exec-{number}", self.name))
    }
}

/// The object of a recorded request, as its client sent it.
fn recorded(what: &str) -> Result<Value> {
    let path = xtask::repository().join(format!("tests/fixtures/spark-4.3.0/python.{what}.json"));
    let mut object = serde_json::from_slice::<Value>(&std::fs::read(path)?)?["request"]["object"].take();
    object["metadata"].as_object_mut().context("a recording has no metadata")?.remove("managedFields");
    Ok(object)
}

impl Stage {
    /// No kubelet runs.
    pub fn up(run: &Run, name: &str, setup: Setup<'_>, scheduler_qps: u32) -> Result<Self> {
        let policy = if let Setup::Sparkyard { policy } = setup { Some(policy) } else { None };
        let options = Options {
            policy: policy.map(str::to_owned),
            replicas: usize::from(policy.is_some()),
            nodes: run.scaled(500, 20),
            node_cpu: "32".to_owned(),
            node_memory: "256Gi".to_owned(),
            scheduler_qps,
            ..Options::default()
        };
        let cluster = Cluster::up(&run.dir.join(name), &run.binary, &options)?;
        let stage =
            Self { binds: Binds::watch(&cluster.api), cluster, names_scheduler: setup == Setup::Floor };
        if setup == Setup::Floor {
            stage.cluster.install_floor(&options)?;
        }
        spark::create_namespace(&stage.cluster.api)?;
        Ok(stage)
    }

    /// Submits applications named `<queue>-<number>`, and returns once their drivers run.
    pub fn start_apps(&self, queue: &str, count: u32) -> Result<Vec<App>> {
        let submitted = (0..count).map(|number| self.submit(queue, format!("{queue}-{number}")));
        let apps = submitted.collect::<Result<Vec<_>>>()?;
        for driver in self.binds.take(apps.len())? {
            let running = json!({"status": {"phase": "Running"}});
            self.cluster.api.patch(&format!("{PODS}/{}/status", driver.pod), &running)?;
        }
        Ok(apps)
    }

    pub fn submit(&self, queue: &str, name: String) -> Result<App> {
        let (mut driver, mut conf, mut executor) =
            (recorded("driver-pod")?, recorded("driver-configmap")?, recorded("executor-pod")?);
        let (user, conf_name) =
            (self.cluster.api.as_user("alice", &[]), format!("spark-drv-{name}-conf-map"));
        driver["metadata"]["name"] = name.as_str().into();
        driver["metadata"]["labels"]["spark-app-selector"] = name.as_str().into();
        driver["metadata"]["labels"]["sparkyard.io/queue"] = queue.into();
        driver["spec"]["volumes"][1]["configMap"]["name"] = conf_name.as_str().into();
        let driver = user.post(PODS, &driver)?;

        conf["metadata"] = json!({"name": conf_name, "ownerReferences": spark::owned_by(&driver)});
        user.post(&format!("/api/v1/namespaces/{NAMESPACE}/configmaps"), &conf)?;

        executor["metadata"]["name"] = format!("{name}-exec-{NUMBER}").into();
        executor["metadata"]["labels"]["spark-app-selector"] = name.as_str().into();
        executor["metadata"]["labels"]["spark-exec-id"] = NUMBER.into();
        executor["metadata"]["ownerReferences"] = spark::owned_by(&driver);
        if self.names_scheduler {
            executor["spec"]["schedulerName"] = "sparkyard".into();
        }
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "name": name, "uid": driver["metadata"]["uid"]});
        let token = self.cluster.account_token(NAMESPACE, NAMESPACE, &pod)?;
        Ok(App { token, executor: executor.to_string(), name })
    }

    /// Creates a pod that is like an executor but is not Spark's, and returns its path.
    pub fn add_other_pod(&self, number: u32) -> Result<String> {
        let mut pod = recorded("executor-pod")?;
        pod["metadata"] = json!({"name": format!("other-{number}")});
        self.cluster.api.post_text(PODS, pod.to_string())?;
        Ok(format!("{PODS}/other-{number}"))
    }

    /// Creates executors as fast as the API server takes them, the applications in step with each other.
    pub fn burst(&self, apps: &[App], count: u32) -> Result<()> {
        let next = AtomicU32::new(0);
        let create = || -> Result<()> {
            // One connection for each thread, whichever driver it speaks for.
            let connection = self.cluster.connect()?;
            let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            numbers.take_while(|number| *number < count).try_for_each(|number| {
                apps[number as usize % apps.len()].add_executor(&connection, number).map(drop)
            })
        };
        std::thread::scope(|scope| {
            let clients: Vec<_> = (0..CLIENTS).map(|_| scope.spawn(create)).collect();
            clients
                .into_iter()
                .try_for_each(|client| client.join().map_err(|_| anyhow!("a client panicked"))?)
        })
    }
}
