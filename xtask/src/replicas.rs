//! Sparkyard's processes in a local cluster, and the stand-in for the Service before them.

use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::Api;
use crate::cluster::{Cluster, Options};
use crate::control_plane::words;
use crate::relay::Relay;

/// How often the stand-in for the Service asks the replicas whether they are ready.
const PROBE_EVERY: Duration = Duration::from_millis(150);

/// The ports of one replica.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ReplicaPorts {
    /// The webhook's.
    pub webhook: u16,
    /// The one that asks for a client certificate.
    pub peer: u16,
    /// The extender's.
    pub extender: u16,
    /// That of the probes and the API.
    pub http: u16,
}

/// The process name of a replica, counted from 0.
pub fn replica_name(index: usize) -> String {
    if index == 0 { "sparkyard".to_owned() } else { format!("sparkyard-{}", index + 1) }
}

impl Cluster {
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

    pub(crate) fn start_replicas(&self, options: &Options) -> Result<()> {
        for (index, ports) in self.replicas().iter().enumerate() {
            let flags = format!(
                "serve --kubeconfig=pki/sparkyard-replica.kubeconfig --anonymous-read --tls-name=127.0.0.1 --shutdown-delay=2s \
                 --webhook-listen=127.0.0.1:{} --peer-listen=127.0.0.1:{} --extender-listen=127.0.0.1:{} --http-listen=127.0.0.1:{} {}",
                ports.webhook, ports.peer, ports.extender, ports.http, options.flags
            );
            self.processes.start(&replica_name(index), &self.dir.join("bin/sparkyard"), words(&flags))?;
        }
        Ok(())
    }

    /// With several replicas, puts relays before them and between them and the API server.
    pub(crate) fn start_relays(&mut self) -> Result<()> {
        let ports = &self.state.ports;
        if let Some(uplink) = ports.uplink {
            let link = Relay::start(uplink, vec![ports.api])?;
            let fronts = [ports.front.webhook, ports.front.extender, ports.front.http]
                .map(|port| Relay::start(port, Vec::new()));
            let fronts = fronts.into_iter().collect::<Result<Vec<_>>>()?;
            let replicas = (0..ports.replicas.len())
                .map(|index| Ok((self.replica(index)?.impatient(), ports.replicas[index])))
                .collect::<Result<Vec<_>>>()?;
            let watch = Arc::downgrade(&self.alive);
            std::thread::spawn(move || balance(&watch, &replicas, &fronts));
            self.uplink = Some(link);
        }
        Ok(())
    }

    /// The network between the replicas and the API server, in a cluster with several replicas.
    pub fn uplink(&self) -> Result<&Relay> {
        Ok(self.uplink.as_ref().context("only a cluster with several replicas has a relay")?)
    }

    /// Sends a signal to one of the cluster's processes.
    pub fn signal(&self, name: &str, signal: Signal) -> Result<()> {
        self.processes.signal(name, signal)
    }

    /// Makes a process's allocations fail past this size.
    pub fn cap_memory(&self, name: &str, bytes: u64) -> Result<()> {
        self.processes.cap_memory(name, bytes)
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
}

/// Keeps the relays' backends equal to the ready replicas, until the cluster's handle is dropped.
fn balance(cluster: &Weak<()>, replicas: &[(Api, ReplicaPorts)], fronts: &[Arc<Relay>]) {
    while cluster.strong_count() > 0 {
        let ready: Vec<_> = replicas
            .iter()
            .filter(|(api, _)| api.get("/readyz").is_ok())
            .map(|(_, ports)| [ports.webhook, ports.extender, ports.http])
            .collect();
        for (index, relay) in fronts.iter().enumerate() {
            relay.set_backends(ready.iter().map(|ports| ports[index]).collect());
        }
        std::thread::sleep(PROBE_EVERY);
    }
}
