//! Breaks one thing, mends it, and times the pause in grants.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::Signal;
use serde_json::json;

use super::common::{PATIENCE, is_admitted};
use super::load::Load;
use super::nodes;
use super::watcher::Watcher;
use crate::api::pod_path;
use crate::cluster::Cluster;
use crate::replicas::replica_name;
use crate::retry;
use crate::spark::{self, PODS};

/// Longer than a leader goes on deciding without renewing its Lease.
const OUTAGE: Duration = Duration::from_secs(8);

// What a replica logs when it notices a fault.
const EXPIRED: &str = "too old resource version";
const DRIFTED: &str = "the ledger differs";
const RENEWED: &str = "all connections are made anew";

/// What can go wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Fault {
    /// SIGKILL of the leader, which comes back at once.
    Restart,
    /// SIGKILL of the leader, which comes back only after the other has taken over.
    Kill,
    /// SIGTERM of the leader.
    Stop,
    /// SIGSTOP of the leader until the other has taken over.
    Freeze,
    /// SIGKILL of every replica, for a while.
    KillAll,
    /// SIGSTOP of every replica, for a while.
    FreezeAll,
    /// Fewer than half of the nodes are NotReady past `lostAfter`.
    FewNodes,
    /// Most or all of them are.
    MostNodes,
    /// SIGKILL of the API server.
    ApiServer,
    /// The replicas are cut off while the API server restarts, so their watches cannot resume.
    ExpiredWatch,
    /// All their connections go silent, as when a load balancer fails over.
    SilentNetwork,
    /// The replicas' watches go silent, which only the audit can notice.
    StalledWatch,
    /// SIGKILL of the scheduler.
    Scheduler,
}

pub(super) struct Faults<'a> {
    pub cluster: &'a Cluster,
    pub load: &'a Load,
    pub watcher: &'a Watcher,
    pub random: fastrand::Rng,
}

impl Faults<'_> {
    /// Breaks one thing and mends it. Returns how long grants were away: since the fault began, or
    /// if none could be made while it lasted, since it ended.
    pub fn inflict(&mut self, fault: Fault) -> Result<Duration> {
        let cluster = self.cluster;
        let leader = replica_name(cluster.leader()?);
        let mentions = |words: &str| {
            (0..2)
                .map(|index| cluster.log(&replica_name(index)).unwrap_or_default().matches(words).count())
                .sum::<usize>()
        };
        let [expired, drifted, renewed] = [EXPIRED, DRIFTED, RENEWED].map(mentions);
        let start = self.strike(fault, &leader)?;
        let waited = self.time_to_grant(start)?;
        let expect = |words: &str, before: usize| {
            retry(PATIENCE, || {
                (mentions(words) > before).then_some(()).ok_or(anyhow!("no replica logged \"{words}\""))
            })
        };
        match fault {
            Fault::Kill | Fault::Stop => cluster.start_again(&leader)?,
            Fault::Freeze => cluster.signal(&leader, Signal::CONT)?,
            Fault::ExpiredWatch => expect(EXPIRED, expired)?,
            // On a busy machine, a call that times out can mend the watch before the audit does.
            Fault::StalledWatch if mentions(RENEWED) > renewed => {}
            Fault::StalledWatch => expect(DRIFTED, drifted)?,
            Fault::SilentNetwork => expect(RENEWED, renewed)?,
            _ => {}
        }
        // kube-scheduler exits when it cannot renew its own Lease. In a pod, the kubelet restarts it.
        if !cluster.processes.is_running("sparkyard-scheduler") {
            cluster.start_again("sparkyard-scheduler")?;
        }
        (0..2).try_for_each(|index| cluster.wait_for_replica(index))?;
        Ok(waited)
    }

    /// Returns the moment from which the pause counts.
    fn strike(&mut self, fault: Fault, leader: &str) -> Result<Instant> {
        let (cluster, began) = (self.cluster, Instant::now());
        let restart = |name: &str| cluster.kill(name).and_then(|()| cluster.start_again(name));
        match fault {
            Fault::Restart => restart(leader)?,
            Fault::Kill => cluster.kill(leader)?,
            Fault::Stop => cluster.signal(leader, Signal::TERM)?,
            Fault::Freeze => cluster.signal(leader, Signal::STOP)?,
            Fault::KillAll => return self.outage(Signal::KILL, |name| cluster.start_again(name)),
            Fault::FreezeAll => return self.outage(Signal::STOP, |name| cluster.signal(name, Signal::CONT)),
            Fault::FewNodes => return self.node_outage((nodes::COUNT - 1) / 2),
            Fault::MostNodes => {
                let spared = self.random.u32(0..=1);
                return self.node_outage(nodes::COUNT - spared);
            }
            Fault::ApiServer => self.restart_api_server()?,
            Fault::ExpiredWatch => {
                cluster.uplink()?.set_backends(Vec::new());
                cluster.uplink()?.cut();
                // A change that the watches miss, and that the restarted API server no longer has in its cache.
                cluster.api.patch(
                    "/api/v1/nodes/node-1",
                    &json!({"metadata": {"annotations": {"chaos": self.random.u64(..).to_string()}}}),
                )?;
                self.restart_api_server()?;
                cluster.uplink()?.set_backends(vec![cluster.state.ports.api]);
            }
            Fault::SilentNetwork => cluster.uplink()?.stall(),
            Fault::StalledWatch => {
                cluster.uplink()?.stall_watches();
                return Ok(Instant::now());
            }
            Fault::Scheduler => restart("sparkyard-scheduler")?,
        }
        Ok(began)
    }

    /// Takes every replica out, at least until executors have passed a maximum. Returns when that ended.
    fn outage(&self, signal: Signal, mend: impl Fn(&str) -> Result<()>) -> Result<Instant> {
        let replicas = [0, 1].map(replica_name);
        replicas.iter().try_for_each(|name| self.cluster.signal(name, signal))?;
        sleep(OUTAGE);
        self.load.check()?;
        retry(PATIENCE, || {
            ensure!(
                self.watcher.excess()?.is_some(),
                "no queue passed its maximum, so too few executors ran"
            );
            Ok(())
        })?;
        let ended = Instant::now();
        replicas.iter().try_for_each(|name| mend(name))?;
        Ok(ended)
    }

    /// Takes this many nodes away and back. The long job's driver is on the last to return.
    fn node_outage(&mut self, count: u32) -> Result<Instant> {
        let last = self.load.long_node();
        let mut names: Vec<_> = nodes::names().filter(|name| name != last).collect();
        self.random.shuffle(&mut names);
        names.truncate(count as usize - 1);
        names.push(last.to_owned());
        self.watcher.excuse_nodes(&names);
        nodes::outage(&self.cluster.api, &names, |away| self.load.set_away(away))?;
        Ok(Instant::now())
    }

    fn restart_api_server(&self) -> Result<()> {
        self.load.without_api_server(|| {
            self.cluster.kill("kube-apiserver")?;
            self.cluster.start_again("kube-apiserver")?;
            retry(PATIENCE, || self.cluster.api.get("/readyz")).map(drop)
        })
    }

    /// How long after `since` a new pod in an idle queue gets through its gate.
    fn time_to_grant(&mut self, since: Instant) -> Result<Duration> {
        let api = &self.cluster.api;
        let pod = retry(PATIENCE, || {
            let name = format!("probe-{:x}", self.random.u64(..));
            // An application's first pod is always gated.
            let mut pod = spark::pod("executor", &name, &name);
            pod["metadata"]["labels"]["sparkyard.io/queue"] = "probe".into();
            pod["metadata"]["labels"]["probe"] = "true".into();
            pod["spec"]["containers"][0]["resources"] = json!({});
            let pod = api.post(PODS, &pod)?;
            if !is_admitted(&pod) {
                api.delete(&pod_path(&pod))?;
            }
            Some(pod).filter(is_admitted).context("every pod misses the webhook")
        })?;
        retry(PATIENCE, || {
            api.get(&pod_path(&pod))?["spec"]["schedulingGates"]
                .is_null()
                .then_some(())
                .context("no grant came")
        })?;
        let waited = since.elapsed();
        retry(PATIENCE, || api.delete(&format!("{PODS}?labelSelector=probe")))?;
        Ok(waited)
    }
}
