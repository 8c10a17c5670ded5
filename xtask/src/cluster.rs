//! A local cluster in a folder: finding it, reaching its servers and replicas, and taking it down.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::Api;
use crate::processes::Processes;
use crate::relay::Relay;
use crate::replicas::{ReplicaPorts, replica_name};

/// Everything that `up` puts into the folder.
const CONTENTS: [&str; 8] = ["bin", "etcd", "logs", "pki", "run", "kubeconfig", "url", STATE];
pub(crate) const STATE: &str = "cluster.json";

/// What kind of cluster to start.
pub struct Options {
    /// The policy's text; `None` for one queue with the whole cluster.
    pub policy: Option<String>,
    /// How many simulated nodes.
    pub nodes: u32,
    /// The allocatable CPU of each.
    pub node_cpu: String,
    /// The allocatable memory of each.
    pub node_memory: String,
    /// The client rate limit of both schedulers.
    pub scheduler_qps: u32,
    /// The extender's `nodeCacheCapable`.
    pub node_cache: bool,
    /// How many Sparkyards; with none, [`Cluster::install`] adds one later. Several need relays,
    /// which last only as long as this process.
    pub replicas: usize,
    /// More flags for `sparkyard serve`.
    pub flags: String,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            policy: None,
            nodes: 3,
            node_cpu: "4".to_owned(),
            node_memory: "16Gi".to_owned(),
            scheduler_qps: 50,
            node_cache: true,
            replicas: 1,
            flags: String::new(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Ports {
    pub etcd: u16,
    pub etcd_peer: u16,
    pub api: u16,
    pub scheduler: u16,
    pub second_scheduler: u16,
    pub replicas: Vec<ReplicaPorts>,
    /// Where Sparkyard is called: the only replica, or the relays before several.
    pub front: ReplicaPorts,
    /// The relay by which several replicas reach the API server.
    pub uplink: Option<u16>,
}

impl Ports {
    /// They lie below the range for outgoing connections, so none is taken during a restart.
    pub(crate) fn free(replicas: usize) -> Result<Self> {
        // A port lies idle until its server starts, and another test's cluster must not get it meanwhile.
        static GIVEN_OUT: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
        let mut given_out = GIVEN_OUT.lock().unwrap_or_else(PoisonError::into_inner);
        let mut next = || -> Result<u16> {
            let is_free =
                |port: &u16| given_out.insert(*port) && TcpListener::bind(("127.0.0.1", *port)).is_ok();
            (0..1000).map(|_| fastrand::u16(10_000..32_000)).find(is_free).context("no loopback port is free")
        };
        let mut four = || -> Result<ReplicaPorts> {
            Ok(ReplicaPorts { webhook: next()?, peer: next()?, extender: next()?, http: next()? })
        };
        let front = four()?;
        let replicas =
            if replicas > 1 { (0..replicas).map(|_| four()).collect::<Result<_>>()? } else { vec![front] };
        let uplink = (replicas.len() > 1).then(&mut next).transpose()?;
        Ok(Self {
            etcd: next()?,
            etcd_peer: next()?,
            api: next()?,
            scheduler: next()?,
            second_scheduler: next()?,
            replicas,
            front,
            uplink,
        })
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct State {
    pub ports: Ports,
    pub ca: String,
    pub token: String,
}

/// A running cluster.
pub struct Cluster {
    /// Its folder.
    pub dir: PathBuf,
    /// The API server, as an administrator.
    pub api: Api,
    /// Sparkyard's probes and JSON API.
    pub web: Api,
    /// Sparkyard's extender.
    pub extender: Api,
    pub(crate) uplink: Option<Arc<Relay>>,
    /// Its end stops the probing of replicas.
    pub(crate) alive: Arc<()>,
    pub(crate) state: State,
    pub(crate) processes: Processes,
}

impl Cluster {
    /// Finds the cluster that `up` left in a folder.
    pub fn open(dir: &Path) -> Result<Self> {
        let dir = std::path::absolute(dir)?;
        let text = fs::read(dir.join(STATE))
            .with_context(|| format!("{} holds no cluster; run `cluster up` first", dir.display()))?;
        let state: State = serde_json::from_slice(&text)?;
        let client = |scheme: &str, port: u16, token| {
            Api::new(&format!("{scheme}://127.0.0.1:{port}"), &state.ca, token)
        };
        Ok(Self {
            api: client("https", state.ports.api, Some(&state.token))?,
            web: client("http", state.ports.front.http, None)?,
            extender: client("http", state.ports.front.extender, None)?,
            uplink: None,
            alive: Arc::default(),
            processes: Processes(dir.clone()),
            dir,
            state,
        })
    }

    /// Adds a simulated node with these allocatable amounts.
    pub fn add_node(&self, name: &str, size: &Value) -> Result<Value> {
        let mut allocatable = json!({"pods": "110", "ephemeral-storage": "1Ti"});
        size.as_object()
            .into_iter()
            .flatten()
            .for_each(|(resource, amount)| allocatable[resource] = amount.clone());
        let status = json!({"capacity": allocatable, "allocatable": allocatable, "conditions": [{"type": "Ready", "status": "True"}]});
        let labels = json!({"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"});
        self.api
            .post("/api/v1/nodes", &json!({"metadata": {"name": name, "labels": labels}, "status": status}))
    }

    pub(crate) fn client(&self, url: &str) -> Result<Api> {
        Api::new(url, &self.state.ca, None)
    }

    /// The API server, over connections of its own and with no credentials yet.
    pub fn connect(&self) -> Result<Api> {
        self.client(&self.api.url)
    }

    /// The port of the kube-scheduler that calls the extender, which serves `/metrics`.
    pub fn second_scheduler(&self) -> Result<Api> {
        self.client(&format!("https://127.0.0.1:{}", self.state.ports.second_scheduler))
    }

    /// The CPU time that each process has used so far, by its name.
    pub fn cpu_seconds(&self) -> Result<BTreeMap<String, f64>> {
        let with_time = |name: String| self.processes.cpu_seconds(&name).map(|seconds| (name, seconds));
        self.processes.names().into_iter().map(with_time).collect()
    }

    /// kubectl, as an administrator.
    pub fn kubectl(&self) -> Command {
        let mut command = Command::new(self.dir.join("bin/kubectl"));
        command
            .arg("--kubeconfig")
            .arg(self.dir.join("kubeconfig"))
            .arg("--cache-dir")
            .arg(self.dir.join("run/cache"));
        command
    }

    /// Starts one more process, which [`down`] will end.
    pub fn spawn(&self, name: &str, program: &Path, arguments: Vec<String>) -> Result<()> {
        self.processes.start(name, program, arguments)
    }

    /// The ports of each replica.
    pub fn replicas(&self) -> &[ReplicaPorts] {
        &self.state.ports.replicas
    }

    /// One replica's probes and API.
    pub fn replica(&self, index: usize) -> Result<Api> {
        self.client(&format!(
            "http://127.0.0.1:{}",
            self.replicas().get(index).context("there is no such replica")?.http
        ))
    }

    /// What a replica says of itself; `null` if it does not answer at once.
    pub fn status(&self, index: usize) -> Value {
        self.replica(index).and_then(|api| api.impatient().get("/api/v1/status")).unwrap_or_default()
    }

    /// The replica that decides, once one does.
    pub fn leader(&self) -> Result<usize> {
        let find = || {
            (0..self.replicas().len())
                .find(|index| self.status(*index)["deciding"] == true)
                .context("no replica decides")
        };
        crate::retry(Duration::from_secs(90), find)
    }

    /// The network between the replicas and the API server, in a cluster with several replicas.
    pub fn uplink(&self) -> Result<&Relay> {
        Ok(self.uplink.as_ref().context("only a cluster with several replicas has a relay")?)
    }

    /// Sends a signal to one of the cluster's processes.
    pub fn signal(&self, name: &str, signal: Signal) -> Result<()> {
        self.processes.signal(name, signal)
    }

    /// The most bytes that a process has had resident.
    pub fn peak_memory(&self, name: &str) -> Result<u64> {
        self.processes.peak_memory(name)
    }

    /// Ends a process with SIGKILL.
    pub fn kill(&self, name: &str) -> Result<()> {
        self.processes.kill(name)
    }

    /// Waits until a process has ended, and starts it again as it was.
    pub fn start_again(&self, name: &str) -> Result<()> {
        self.processes.start_again(name)
    }

    /// Kills the first replica if it runs, starts it again, and waits until it is ready.
    pub fn restart_sparkyard(&self) -> Result<()> {
        self.kill("sparkyard")?;
        self.start_again("sparkyard")?;
        self.wait_for_replica(0)
    }

    /// Waits until a replica is ready, and if it is the only one, until it has taken the Lease.
    pub fn wait_for_replica(&self, index: usize) -> Result<()> {
        self.processes.wait(&replica_name(index), || {
            self.replica(index)?.get("/readyz")?;
            let has_policy =
                || !self.log("sparkyard").unwrap_or_default().contains("there is no earlier policy");
            anyhow::ensure!(
                self.replicas().len() > 1 || self.status(index)["deciding"] == true || !has_policy(),
                "it does not decide yet"
            );
            Ok(())
        })
    }

    /// What a process has logged.
    pub fn log(&self, name: &str) -> Result<String> {
        Ok(fs::read_to_string(self.processes.log_path(name))?)
    }
}

/// Clears what an earlier cluster left in the folder, and nothing else.
pub(crate) fn prepare(dir: &Path) -> Result<()> {
    let processes = Processes(dir.to_owned());
    ensure!(
        !processes.names().iter().any(|name| processes.is_running(name)),
        "a cluster is running in {}; run `cluster down` first",
        dir.display()
    );
    let is_ours = dir.join(STATE).exists();
    for path in CONTENTS.map(|name| dir.join(name)).into_iter().filter(|path| path.exists()) {
        ensure!(is_ours, "{} exists and is not a cluster's; choose another --dir", path.display());
        if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }?;
    }
    let create = |name: &str| fs::DirBuilder::new().recursive(true).mode(0o700).create(dir.join(name));
    ["bin", "logs", "pki", "run"]
        .into_iter()
        .try_for_each(create)
        .with_context(|| format!("cannot write to {}", dir.display()))
}

/// Ends every process of the cluster in a folder. Its logs stay.
pub fn down(dir: &Path) -> Result<()> {
    let processes = Processes(dir.to_owned());
    processes.names().iter().map(|name| processes.kill(name)).fold(Ok(()), Result::and)
}
