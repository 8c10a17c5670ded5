//! Breaks things at random while jobs run, and checks from outside that the queues hold.

mod load;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::api::pod_path;
use crate::cluster::{Cluster, Options};
use crate::replicas::replica_name;
use crate::retry;
use crate::spark::{self, PODS};
use load::{MAXIMUMS, Peaks};

const POLICY: &str = "\
version: 1
images: {default: spark}
maxDriverShare: 100%
preemption: {after: 3s}
queues:
  - {name: a, capacity: 35%, maxCapacity: {cpu: 8}}
  - {name: b, capacity: 35%, maxCapacity: {cpu: 8}}
  - {name: burst, capacity: 10%, maxCapacity: {cpu: 2250m}}
  - {name: probe, capacity: 20%}
";
const PATIENCE: Duration = Duration::from_secs(120);

// What a replica logs when it notices a fault.
const EXPIRED: &str = "too old resource version";
const DRIFTED: &str = "the ledger differs";
const RENEWED: &str = "all connections are made anew";

/// What can go wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// SIGKILL of the leader, which comes back at once or only after the other has taken over.
    Kill,
    /// SIGTERM of the leader.
    Stop,
    /// SIGSTOP of the leader until the other has taken over.
    Freeze,
    /// SIGKILL of the API server.
    ApiServer,
    /// The replicas are cut off while the API server restarts, so their watches cannot resume.
    ExpiredWatch,
    /// The replicas' watches go silent, which only the audit can notice.
    StalledWatch,
    /// All their connections go silent, as when a load balancer fails over.
    SilentNetwork,
    /// SIGKILL of the scheduler.
    Scheduler,
}

/// The cluster that [`run`] needs.
pub fn options() -> Options {
    Options {
        policy: Some(POLICY.to_owned()),
        nodes: 5,
        replicas: 2,
        flags: "--audit-interval=5s".to_owned(),
        ..Options::default()
    }
}

struct Chaos<'a> {
    cluster: &'a Cluster,
    random: fastrand::Rng,
}

impl Chaos<'_> {
    /// How long after `since` a new pod in an idle queue gets through its gate.
    fn time_to_grant(&mut self, since: Instant) -> Result<Duration> {
        let api = &self.cluster.api;
        let pod = retry(PATIENCE, || {
            let name = format!("probe-{:x}", self.random.u64(..));
            // An application's first pod is always gated.
            let mut pod = spark::pod("executor", &name, &name);
            pod["metadata"]["labels"]["sparkyard.io/queue"] = "probe".into();
            pod["spec"]["containers"][0]["resources"] = json!({});
            api.post(PODS, &pod)
        })?;
        retry(PATIENCE, || {
            api.get(&pod_path(&pod))?["spec"]["schedulingGates"]
                .is_null()
                .then_some(())
                .context("no grant came")
        })?;
        let waited = since.elapsed();
        retry(PATIENCE, || api.delete(&format!("{PODS}?labelSelector=sparkyard.io/queue=root.probe")))?;
        Ok(waited)
    }

    fn restart_api_server(&self) -> Result<()> {
        self.cluster.kill("kube-apiserver")?;
        self.cluster.start_again("kube-apiserver")?;
        retry(PATIENCE, || self.cluster.api.get("/readyz")).map(drop)
    }

    /// Breaks one thing and mends it. Returns how long grants were away.
    fn inflict(&mut self, fault: Fault) -> Result<Duration> {
        let cluster = self.cluster;
        let leader = replica_name(cluster.leader()?);
        let mentions = |words: &str| {
            (0..2)
                .map(|index| cluster.log(&replica_name(index)).unwrap_or_default().matches(words).count())
                .sum::<usize>()
        };
        let [expired, drifted, renewed] = [EXPIRED, DRIFTED, RENEWED].map(mentions);
        let mut start = Instant::now();
        let is_back_at_once = self.random.bool();
        match fault {
            Fault::Kill => cluster
                .kill(&leader)
                .and_then(|()| if is_back_at_once { cluster.start_again(&leader) } else { Ok(()) })?,
            Fault::Stop => cluster.signal(&leader, Signal::TERM)?,
            Fault::Freeze => cluster.signal(&leader, Signal::STOP)?,
            Fault::ApiServer => self.restart_api_server()?,
            Fault::StalledWatch => {
                cluster.uplink()?.stall_watches();
                start = Instant::now();
            }
            Fault::SilentNetwork => cluster.uplink()?.stall(),
            Fault::Scheduler => cluster
                .kill("sparkyard-scheduler")
                .and_then(|()| cluster.start_again("sparkyard-scheduler"))?,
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
        }
        let waited = self.time_to_grant(start)?;
        let expect = |words: &str, before: usize| {
            retry(PATIENCE, || {
                (mentions(words) > before).then_some(()).ok_or(anyhow!("no replica logged \"{words}\""))
            })
        };
        match fault {
            Fault::Kill if is_back_at_once => {}
            Fault::Kill | Fault::Stop => cluster.start_again(&leader)?,
            Fault::Freeze => cluster.signal(&leader, Signal::CONT)?,
            Fault::ExpiredWatch => expect(EXPIRED, expired)?,
            // On a busy machine, a call that times out can mend the watch before the audit does.
            Fault::StalledWatch if mentions(RENEWED) > renewed => {}
            Fault::StalledWatch => expect(DRIFTED, drifted)?,
            Fault::SilentNetwork => expect(RENEWED, renewed)?,
            Fault::ApiServer | Fault::Scheduler => {}
        }
        // kube-scheduler exits when it cannot renew its own Lease. In a pod, the kubelet restarts it.
        if !cluster.processes.is_running("sparkyard-scheduler") {
            cluster.start_again("sparkyard-scheduler")?;
        }
        (0..2).try_for_each(|index| cluster.wait_for_replica(index))?;
        Ok(waited)
    }
}

/// Inflicts the faults in a seeded order. Returns how long grants were away after each.
pub fn run(cluster: &Cluster, mut faults: Vec<Fault>, seed: u64) -> Result<Vec<(Fault, Duration)>> {
    let mut chaos = Chaos { cluster, random: fastrand::Rng::with_seed(seed) };
    chaos.random.shuffle(&mut faults);
    let (seen, is_over) = (Arc::new(Peaks::default()), Arc::new(AtomicBool::new(false)));
    let (api, highest) = (cluster.api.clone(), seen.clone());
    std::thread::spawn(move || load::watch(&api, &highest));
    let (api, must_stop) = (cluster.api.clone(), is_over.clone());
    let jobs = std::thread::spawn(move || load::jobs(&api, seed, &must_stop));
    let (api, must_stop) = (cluster.api.clone(), is_over.clone());
    let bursts = std::thread::spawn(move || load::bursts(&api, &must_stop));
    let peaks = || seen.each_ref().map(|peak| peak.load(Ordering::Relaxed));
    let outcome = faults.iter().enumerate().map(|(index, fault)| {
        sleep(Duration::from_millis(chaos.random.u64(500..3000)));
        let waited = chaos.inflict(*fault).with_context(|| format!("fault {} ({fault:?})", index + 1))?;
        eprintln!("{:>3} of {}: {fault:?}; next grant after {waited:.1?}", index + 1, faults.len());
        let is_kept = peaks().iter().zip(MAXIMUMS).all(|(peak, maximum)| *peak <= maximum);
        ensure!(is_kept, "queues had {:?} pods on nodes, and their maximums are {MAXIMUMS:?}", peaks());
        Ok((*fault, waited))
    });
    let outcome: Result<Vec<_>> = outcome.collect();
    is_over.store(true, Ordering::Relaxed);
    let waits = outcome?;
    let count = jobs.join().map_err(|_| anyhow!("the load ended abruptly"))??;
    let ungated = bursts.join().map_err(|_| anyhow!("the bursts ended abruptly"))??;
    ensure!(
        peaks() == MAXIMUMS,
        "queues had {:?} pods, so the maximums of {MAXIMUMS:?} were passed or never tested",
        peaks()
    );
    ensure!(ungated > 0, "no executor skipped the gate, so that way was never tested");
    retry(PATIENCE, || check_idle(cluster))?;
    eprintln!(
        "{count} jobs ran to their end, and {ungated} executors skipped the gate; queues reached {:?} of {MAXIMUMS:?} pods; usage is back to zero",
        peaks()
    );
    Ok(waits)
}

fn check_idle(cluster: &Cluster) -> Result<()> {
    let left = cluster.api.list(&format!("{PODS}?fieldSelector=status.phase!=Succeeded"))?;
    ensure!(left.is_empty(), "{} pods are stranded, such as {}", left.len(), left[0]["metadata"]["name"]);
    let queues = cluster.replica(cluster.leader()?)?.list("/api/v1/queues")?;
    let is_idle = |queue: &Value| ["used", "held", "waiting"].iter().all(|figure| queue[figure] == json!({}));
    ensure!(
        !queues.is_empty() && queues.iter().all(is_idle),
        "usage did not return to zero: {}",
        json!(queues)
    );
    Ok(())
}
