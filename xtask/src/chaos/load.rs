//! The work that goes on during a chaos run. Each job has a thread, so a call that hangs holds up no other.

use std::sync::{Arc, Mutex};
use std::thread::{JoinHandle, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::common::{PATIENCE, lock, text};
use super::driver::{Driver, sized};
use super::shared::{Shared, Tally};
use crate::api::Api;
use crate::retry;
use crate::spark::{self, PODS};

/// Enough unfinished jobs that queues `a` and `b` always have pods waiting.
const BACKLOG: u64 = 10;
/// More pods than queue `burst` has room for.
const BURST: usize = 50;
// The jobs' `maxExecutors`.
const SHORT_JOB_LIMIT: usize = 6;
const LONG_JOB_LIMIT: usize = 40;
/// How often a driver acts.
const STEP: Duration = Duration::from_millis(500);

pub(super) struct Load {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
    long_node: String,
}

impl Load {
    /// Returns once the long job's driver runs.
    pub fn start(api: &Api, seed: u64) -> Result<Self> {
        let shared = Arc::new(Shared { api: api.clone(), state: Mutex::default() });
        let mut threads = vec![shared.spawn(long_job), shared.spawn(bursts)];
        let mut random = fastrand::Rng::with_seed(seed);
        threads.extend((0..BACKLOG).map(|_| {
            let random = random.fork();
            shared.spawn(|shared| short_jobs(shared, random))
        }));
        let long_node = retry(PATIENCE, || {
            let pods = api.list(&format!("{PODS}?labelSelector=sparkyard.io/queue=root.long"))?;
            let driver = pods.iter().find(|pod| pod["metadata"]["labels"]["spark-role"] == "driver");
            let driver =
                driver.filter(|pod| shared.is_working(pod)).context("the long job does not start")?;
            Ok(text(&driver["spec"]["nodeName"]).to_owned())
        })?;
        Ok(Self { shared, threads, long_node })
    }

    /// The node of the long job's driver.
    pub fn long_node(&self) -> &str {
        &self.long_node
    }

    /// Pods on these nodes do nothing.
    pub fn set_away(&self, nodes: &[String]) {
        lock(&self.shared.state).away = nodes.to_vec();
    }

    /// Only during this fault may the creation of an executor fail.
    pub fn without_api_server(&self, fault: impl FnOnce() -> Result<()>) -> Result<()> {
        lock(&self.shared.state).is_api_down = true;
        fault()?;
        let mut state = lock(&self.shared.state);
        (state.is_api_down, state.api_returned) = (false, Some(Instant::now()));
        Ok(())
    }

    /// The longest that a driver took to create an executor, since the last call.
    pub fn take_slowest_creation(&self) -> Duration {
        std::mem::take(&mut lock(&self.shared.state).slowest_creation)
    }

    /// Fails if a job has.
    pub fn check(&self) -> Result<()> {
        lock(&self.shared.state).failure.as_ref().map_or(Ok(()), |failure| bail!("{failure}"))
    }

    /// Submits no more jobs, and waits until every job has finished.
    pub fn see_out(&self) -> Result<Tally> {
        lock(&self.shared.state).is_over = true;
        let ended = retry(PATIENCE, || {
            let left = self.threads.iter().filter(|thread| !thread.is_finished()).count();
            ensure!(left == 0, "{left} jobs are stranded");
            Ok(lock(&self.shared.state).tally)
        });
        self.check().and(ended)
    }
}

/// One job after another. Each grows as with dynamic allocation, and replaces the executors that it loses.
fn short_jobs(shared: &Shared, mut random: fastrand::Rng) -> Result<()> {
    while !shared.is_over() {
        sleep(STEP);
        let (queue, mut wanted) = (["a", "b"][random.usize(..2)], random.usize(1..=3));
        let Some(mut driver) = Driver::submit(shared, queue, random.u64(..), "1", wanted)? else { continue };
        // In steps of one executor.
        let mut work_left = random.usize(4..20);
        while work_left > 0 {
            sleep(STEP);
            if driver.is_running()? {
                let executors = driver.executors()?;
                let working = executors.iter().filter(|pod| shared.is_working(pod)).count();
                work_left = work_left.saturating_sub(working);
                (executors.len()..wanted).try_for_each(|_| driver.add_executor())?;
                wanted = (2 * working).clamp(wanted, SHORT_JOB_LIMIT);
            }
        }
        finish(shared, driver)?;
    }
    Ok(())
}

/// A job that lives through every fault, and always asks anew for one executor more than it has.
/// It gives up none that runs, so only Sparkyard can bring its queue back under the maximum.
fn long_job(shared: &Shared) -> Result<()> {
    let mut driver = Driver::submit(shared, "long", 0, "50m", 1)?.context("the long job was refused")?;
    while !shared.is_over() {
        sleep(STEP);
        if driver.is_running()? {
            let executors = driver.executors()?;
            let mut gated = executors.iter().filter(|pod| pod["spec"]["schedulingGates"].is_array());
            gated.try_for_each(|pod| driver.drop_executor(pod))?;
            if executors.len() < LONG_JOB_LIMIT {
                driver.add_executor()?;
            }
        }
    }
    finish(shared, driver)
}

/// Fills an empty queue past its maximum with small client-mode executors, again and again, so that
/// faults also strike executors that have skipped the gate.
fn bursts(shared: &Shared) -> Result<()> {
    for round in (0..).take_while(|_| !shared.is_over()) {
        for number in 0..BURST {
            let mut pod = sized(spark::pod("executor", &format!("burst-{round}-{number}"), "burst"), "50m");
            pod["metadata"]["labels"]["sparkyard.io/queue"] = "burst".into();
            pod["spec"]["containers"][0]["image"] = "spark".into();
            shared.create_executor(&shared.api, &pod)?;
            sleep(Duration::from_millis(if number < 15 { 200 } else { 20 }));
        }
        sleep(Duration::from_secs(3));
        retry(PATIENCE, || shared.api.delete(&format!("{PODS}?labelSelector=spark-app-selector=burst")))?;
        sleep(Duration::from_secs(2));
    }
    Ok(())
}

fn finish(shared: &Shared, driver: Driver) -> Result<()> {
    driver.finish()?;
    lock(&shared.state).tally.jobs += 1;
    Ok(())
}
