//! Breaks things at random while jobs run, and checks from outside that no job is lost and that the
//! queues hold.
//!
//! The `load` is made of `driver`s. The `faults` strike it, some by taking `nodes` away, and the
//! `watcher` counts each queue's pods.

mod common;
mod driver;
mod faults;
mod load;
mod nodes;
mod shared;
mod watcher;

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::cluster::{Cluster, Options};
use crate::retry;
use crate::spark::PODS;
use common::PATIENCE;
pub use faults::Fault;
use faults::Faults;
use load::Load;
use watcher::Watcher;

const QUEUES: &str = "\
version: 1
images: {default: spark}
maxDriverShare: 100%
preemption: {after: 3s}
queues:
  - {name: a, capacity: 35%, maxCapacity: {cpu: 8}}
  - {name: b, capacity: 35%, maxCapacity: {cpu: 8}}
  - {name: burst, capacity: 10%, maxCapacity: {cpu: 2250m}}
  - {name: long, capacity: 1%, maxCapacity: {cpu: 400m}}
  - {name: probe, capacity: 19%}
";
/// What one fault cost.
#[derive(Debug, Clone, Copy)]
pub struct Outcome {
    /// Which it was.
    pub fault: Fault,
    /// How long grants were away.
    pub pause: Duration,
    /// The longest that the creation of an executor took, while the API server was up.
    pub creation: Duration,
    /// How long a queue stayed over its maximum after the fault was mended.
    pub excess: Duration,
}

/// The cluster that [`run`] needs.
pub fn options() -> Options {
    Options {
        policy: Some(format!("{QUEUES}nodes: {{lostAfter: {:?}}}\n", nodes::LOST_AFTER)),
        nodes: nodes::COUNT,
        // The half core keeps a few small pods from displacing a large one.
        node_cpu: "4500m".to_owned(),
        replicas: 2,
        flags: "--audit-interval=5s".to_owned(),
        ..Options::default()
    }
}

/// Inflicts the faults in a seeded order.
pub fn run(cluster: &Cluster, mut order: Vec<Fault>, seed: u64) -> Result<Vec<Outcome>> {
    let mut random = fastrand::Rng::with_seed(seed);
    random.shuffle(&mut order);
    let watcher = Watcher::start(&cluster.api);
    let load = Load::start(&cluster.api, seed)?;
    let mut faults = Faults { cluster, load: &load, watcher: &watcher, random: random.fork() };
    let outcomes = order.iter().enumerate().map(|(index, fault)| {
        sleep(Duration::from_millis(random.u64(500..3000)));
        let outcome =
            endure(&mut faults, *fault).with_context(|| format!("fault {} ({fault:?})", index + 1))?;
        eprintln!("{:>3} of {}: {outcome:.1?}", index + 1, order.len());
        Ok(outcome)
    });
    let outcomes = outcomes.collect::<Result<Vec<_>>>()?;
    retry(PATIENCE, || watcher.check_tested())?;
    let tally = load.see_out()?;
    watcher.end_round()?;
    ensure!(tally.ungated > 0, "no executor skipped the gate, so that way was never tested");
    retry(PATIENCE, || check_idle(cluster, tally.jobs))?;
    eprintln!(
        "All {} jobs ran to their end; {} executors skipped the gate, and {} missed the webhook; usage is back to zero",
        tally.jobs, tally.ungated, tally.missed
    );
    Ok(outcomes)
}

/// Inflicts one fault, and checks the jobs and the queues once it is mended.
fn endure(faults: &mut Faults, fault: Fault) -> Result<Outcome> {
    let pause = faults.inflict(fault);
    // What the load has suffered says more than what the fault then waited for in vain.
    faults.load.check()?;
    let (pause, mended) = (pause?, Instant::now());
    retry(PATIENCE, || faults.watcher.check_no_excess())?;
    let excess = mended.elapsed();
    faults.watcher.end_round()?;
    Ok(Outcome { fault, pause, creation: faults.load.take_slowest_creation(), excess })
}

fn check_idle(cluster: &Cluster, jobs: usize) -> Result<()> {
    let left = cluster.api.list(&format!("{PODS}?fieldSelector=status.phase!=Succeeded"))?;
    ensure!(left.is_empty(), "{} pods are stranded, such as {}", left.len(), left[0]["metadata"]["name"]);
    let drivers = cluster.api.list(&format!("{PODS}?labelSelector=spark-role=driver"))?.len();
    ensure!(drivers == jobs, "{jobs} jobs ran, but {drivers} drivers are left");
    let queues = cluster.replica(cluster.leader()?)?.list("/api/v1/queues")?;
    let is_idle = |queue: &Value| ["used", "held", "waiting"].iter().all(|figure| queue[figure] == json!({}));
    ensure!(
        !queues.is_empty() && queues.iter().all(is_idle),
        "usage did not return to zero: {}",
        json!(queues)
    );
    Ok(())
}
