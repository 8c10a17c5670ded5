//! Breaks things at random while jobs run, and checks from outside that the queues hold.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::api::{Api, pod_path};
use crate::cluster::{Cluster, Options};
use crate::replicas::replica_name;
use crate::retry;
use crate::spark::{self, Jobs, PODS};

const POLICY: &str = "\
version: 1
images: {default: spark}
maxDriverShare: 100%
preemption: {after: 3s}
queues:
  - {name: a, capacity: 40%, maxCapacity: 50%}
  - {name: b, capacity: 40%, maxCapacity: 50%}
  - {name: probe, capacity: 20%}
";
/// On 4 nodes of 4 cores, in pods of one core.
const MAXIMUM: usize = 8;
/// Enough unfinished jobs that both queues always have pods waiting.
const BACKLOG: usize = 10;
const PATIENCE: Duration = Duration::from_secs(120);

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
    /// The replicas' connections go silent, which only the audit can notice.
    StalledWatch,
    /// SIGKILL of the scheduler.
    Scheduler,
}

/// The cluster that [`run`] needs.
pub fn options() -> Options {
    Options {
        policy: Some(POLICY.to_owned()),
        nodes: 4,
        replicas: 2,
        flags: "--audit-interval=5s".to_owned(),
        ..Options::default()
    }
}

/// Records the most pods that one queue has on nodes at once, from the API server's events alone.
fn watch(api: &Api, peak: &AtomicUsize) {
    while let Ok(events) = retry(PATIENCE, || api.watch(PODS)) {
        let mut on_nodes = HashMap::new();
        for event in events {
            let pod = &event["object"];
            let (uid, queue) = (
                pod["metadata"]["uid"].to_string(),
                pod["metadata"]["labels"]["sparkyard.io/queue"].to_string(),
            );
            if event["type"] != "DELETED"
                && pod["spec"]["nodeName"].is_string()
                && pod["status"]["phase"] != "Succeeded"
            {
                on_nodes.insert(uid, queue.clone());
            } else {
                on_nodes.remove(&uid);
            }
            peak.fetch_max(on_nodes.values().filter(|other| **other == queue).count(), Ordering::Relaxed);
        }
    }
}

/// Keeps jobs coming until told to stop, then sees them out. Returns how many ran.
fn load(api: &Api, seed: u64, is_over: &AtomicBool) -> Result<usize> {
    let (mut jobs, mut random, mut count) = (Jobs::new(api), fastrand::Rng::with_seed(seed), 0);
    let mut deadline = None;
    while deadline.is_none() || jobs.unfinished() > 0 {
        deadline = deadline.or(is_over.load(Ordering::Relaxed).then(|| Instant::now() + PATIENCE));
        ensure!(
            deadline.is_none_or(|deadline| Instant::now() < deadline),
            "{} jobs are stranded",
            jobs.unfinished()
        );
        // Calls fail while things are broken, and the next round tries again, as Spark would.
        if deadline.is_none() && jobs.unfinished() < BACKLOG {
            let name = format!("job-{:x}", random.u64(..));
            count += usize::from(
                jobs.submit(
                    "alice",
                    &name,
                    ["a", "b"][random.usize(..2)],
                    random.usize(1..7),
                    2.0 + random.f64() * 8.0,
                )
                .is_ok(),
            );
        }
        let _ = jobs.step();
        sleep(Duration::from_millis(250));
    }
    Ok(count)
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
            let mut pod = spark::pod("executor", &name, "probe");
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
        retry(PATIENCE, || api.delete(&format!("{PODS}?labelSelector=spark-app-selector=probe")))?;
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
        let (expired, drifted, start) =
            (mentions("too old resource version"), mentions("the ledger differs"), Instant::now());
        let is_back_at_once = self.random.bool();
        match fault {
            Fault::Kill => cluster
                .kill(&leader)
                .and_then(|()| if is_back_at_once { cluster.start_again(&leader) } else { Ok(()) })?,
            Fault::Stop => cluster.signal(&leader, Signal::TERM)?,
            Fault::Freeze => cluster.signal(&leader, Signal::STOP)?,
            Fault::ApiServer => self.restart_api_server()?,
            Fault::StalledWatch => cluster.uplink()?.stall(),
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
            Fault::ExpiredWatch => expect("too old resource version", expired)?,
            Fault::StalledWatch => expect("the ledger differs", drifted)?,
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
    let (seen, is_over) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(false)));
    let (api, highest) = (cluster.api.clone(), seen.clone());
    std::thread::spawn(move || watch(&api, &highest));
    let (api, must_stop) = (cluster.api.clone(), is_over.clone());
    let jobs = std::thread::spawn(move || load(&api, seed, &must_stop));
    let peak = || seen.load(Ordering::Relaxed);
    let outcome = faults.iter().enumerate().map(|(index, fault)| {
        sleep(Duration::from_millis(chaos.random.u64(500..3000)));
        let waited = chaos.inflict(*fault).with_context(|| format!("fault {} ({fault:?})", index + 1))?;
        eprintln!("{:>3} of {}: {fault:?}; next grant after {waited:.1?}", index + 1, faults.len());
        ensure!(peak() <= MAXIMUM, "a queue had {} pods on nodes, and its maximum is {MAXIMUM}", peak());
        Ok((*fault, waited))
    });
    let outcome: Result<Vec<_>> = outcome.collect();
    is_over.store(true, Ordering::Relaxed);
    let waits = outcome?;
    let count = jobs.join().map_err(|_| anyhow!("the load ended abruptly"))??;
    ensure!(
        peak() == MAXIMUM,
        "the fullest queue had {} pods, so its maximum of {MAXIMUM} was passed or never tested",
        peak()
    );
    retry(PATIENCE, || check_idle(cluster))?;
    eprintln!(
        "{count} jobs ran to their end; the fullest queue reached {} of {MAXIMUM} pods; usage is back to zero",
        peak()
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
