//! A full queue with a long backlog, whose slots are freed one by one, beside an idle cluster.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use xtask::retry;
use xtask::spark::PODS;

use super::binds::Bind;
use super::metrics::{Writes, attempts};
use super::run::Run;
use super::stage::{App, DRIVER_MILLICORES, EXECUTOR_MILLICORES, RAISED_QPS, Setup, Stage};
use super::table::{Figure, median, number, percentile};

const FULL: &str = "full";
const OTHER: &str = "other";
const EXECUTORS_PER_APP: u32 = 500;
const INTERVAL: Duration = Duration::from_millis(200);
/// How often Sparkyard may reword an application's waiting reason.
const REWORD_SECONDS: f64 = 5.0;

/// Acts once at a random moment of each interval, so that two streams meet as they would by chance.
fn paced<T>(
    seed: u64,
    numbers: Range<u32>,
    mut act: impl FnMut(u32) -> Result<T>,
) -> Result<Vec<(T, Instant)>> {
    let (start, first, mut random) = (Instant::now(), numbers.start, fastrand::Rng::with_seed(seed));
    let step = |number| {
        let due = start + INTERVAL.mul_f64(f64::from(number - first) + random.f64());
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        let at = Instant::now();
        Ok((act(number)?, at))
    };
    numbers.map(step).collect()
}

fn millis(from: Instant, to: Instant) -> f64 {
    (to - from).as_secs_f64() * 1000.0
}

/// A cluster with an application in the queue that has room.
struct Scene {
    stage: Stage,
    other: App,
}

impl Scene {
    fn up(run: &Run, name: &str, policy: &str) -> Result<Self> {
        let stage = Stage::up(run, name, Setup::Sparkyard { policy }, RAISED_QPS)?;
        let other = stage.start_apps(OTHER, 1)?.pop().context("no application was started")?;
        Ok(Self { stage, other })
    }

    /// Returns when each was sent.
    fn trickle(&self, numbers: Range<u32>) -> Result<HashMap<String, Instant>> {
        let create = |number| self.other.add_executor(&self.stage.cluster.api, number);
        Ok(paced(numbers.start.into(), numbers, create)?.into_iter().collect())
    }

    /// So that the queue has as much room in each round.
    fn clear(&self, created: &HashMap<String, Instant>) -> Result<()> {
        created.keys().try_for_each(|pod| self.delete(pod))
    }

    fn delete(&self, pod: &str) -> Result<()> {
        self.stage.cluster.api.delete(&format!("{PODS}/{pod}?gracePeriodSeconds=0")).map(drop)
    }

    fn idle_round(&self, numbers: Range<u32>) -> Result<Vec<f64>> {
        let created = self.trickle(numbers)?;
        let latencies = create_to_bind(&created, &self.stage.binds.take(created.len())?);
        self.clear(&created)?;
        Ok(latencies)
    }

    /// Frees as many slots as it creates pods in the other queue.
    fn busy_round(&self, numbers: Range<u32>, running: &mut VecDeque<String>) -> Result<Round> {
        let (cluster, count) = (&self.stage.cluster, numbers.len());
        let (writes, tried) = (Writes::read(cluster)?, attempts(cluster)?);
        let (created, freed) = std::thread::scope(|scope| {
            let creating = scope.spawn(|| self.trickle(numbers.clone()));
            let free = |_| self.delete(&running.pop_front().context("no executor runs")?);
            let freed = paced(numbers.end.into(), numbers.clone(), free);
            anyhow::Ok((creating.join().map_err(|_| anyhow!("a client panicked"))??, freed?))
        })?;
        let (others, waited): (Vec<_>, Vec<_>) =
            self.stage.binds.take(2 * count)?.into_iter().partition(|bind| created.contains_key(&bind.pod));
        ensure!(waited.len() == count, "{} pods took the {count} slots that were freed", waited.len());
        // Both servers count a request only after its effect shows.
        std::thread::sleep(INTERVAL);
        let round = Round {
            free_to_bind: freed.iter().zip(&waited).map(|((_, at), bind)| millis(*at, bind.at)).collect(),
            other_queue: create_to_bind(&created, &others),
            attempts_per_pod: (attempts(cluster)? - tried) / (2 * count) as f64,
            writes_per_pod: Writes::read(cluster)?.since(writes).pods / count as f64,
        };
        running.extend(waited.into_iter().map(|bind| bind.pod));
        self.clear(&created)?;
        Ok(round)
    }

    /// Fills the queue's slots and puts a backlog behind them. Returns the pods that run.
    fn fill(&self, apps: u32, slots: u32, waiting: u32) -> Result<(VecDeque<String>, Figure)> {
        let (cluster, started) = (&self.stage.cluster, self.stage.start_apps(FULL, apps)?);
        eprintln!("Creating {waiting} executors that wait");
        let (before, start) = (Writes::read(cluster)?, Instant::now());
        self.stage.burst(&started, slots + waiting)?;
        let running = self.stage.binds.take(slots as usize)?.into_iter().map(|bind| bind.pod).collect();
        retry(Duration::from_secs(60), || {
            let queues = cluster.web.list("/api/v1/queues")?;
            let seen = queues.first().and_then(|root| root["waitingPods"].as_u64());
            ensure!(seen == Some(waiting.into()), "Sparkyard shows {seen:?} of {waiting} pods as waiting");
            Ok(())
        })?;
        // The last counts are written, and the control plane comes to rest.
        std::thread::sleep(Duration::from_secs_f64(REWORD_SECONDS + 1.0));
        let (writes, seconds) = (Writes::read(cluster)?.since(before), start.elapsed().as_secs_f64());
        let figure = Figure::new(
            "Status updates while that backlog forms, per application and minute",
            [writes.statuses / f64::from(apps) * 60.0 / (seconds + REWORD_SECONDS)],
        );
        let note = format!(
            "{} updates and {} Events for {apps} applications in {} s",
            writes.statuses,
            writes.events,
            number(seconds)
        );
        Ok((running, figure.noting(note)))
    }
}

fn create_to_bind(created: &HashMap<String, Instant>, binds: &[Bind]) -> Vec<f64> {
    binds.iter().filter_map(|bind| Some(millis(*created.get(&bind.pod)?, bind.at))).collect()
}

struct Round {
    free_to_bind: Vec<f64>,
    other_queue: Vec<f64>,
    attempts_per_pod: f64,
    writes_per_pod: f64,
}

pub fn run(run: &Run) -> Result<Vec<Figure>> {
    let slots = run.scaled(100, 20);
    let waiting = run.scaled(10_000, slots * (u32::from(run.rounds) + 1));
    let apps = waiting.div_ceil(EXECUTORS_PER_APP);
    let policy = format!(
        "version: 1\nminExecutors: 0\nstartTimeout: 1h\nqueues:\n  - {{name: {FULL}, maxCapacity: {{cpu: {}m}}}}\n  - {{name: {OTHER}}}",
        apps * DRIVER_MILLICORES + slots * EXECUTOR_MILLICORES
    );
    let busy = Scene::up(run, "backlog", &policy)?;
    let (mut running, status_updates) = busy.fill(apps, slots, waiting)?;
    let calm = Scene::up(run, "idle", &policy)?;

    let (mut idle, mut rounds) = (Vec::new(), Vec::new());
    for round in 0..u32::from(run.rounds) {
        eprintln!("Round {}", round + 1);
        let numbers = round * slots..(round + 1) * slots;
        idle.push(calm.idle_round(numbers.clone())?);
        rounds.push(busy.busy_round(numbers, &mut running)?);
    }
    let each = |read: fn(&Round) -> f64| rounds.iter().map(read).collect::<Vec<_>>();
    let idle_p99: Vec<_> = idle.iter().map(|times| percentile(times, 0.99)).collect();
    let idle_median: Vec<_> = idle.iter().map(|times| median(times)).collect();
    Ok(vec![
        Figure::new(
            format!("{waiting} executors wait: scheduling attempts per pod"),
            each(|round| round.attempts_per_pod),
        ),
        Figure::ratio(
            "With that backlog, free to bind over an idle cluster's create to bind, p99",
            &each(|round| percentile(&round.free_to_bind, 0.99)),
            &idle_p99,
            "ms",
        ),
        Figure::ratio(
            "With that backlog, another queue's create to bind over its idle figure, median",
            &each(|round| median(&round.other_queue)),
            &idle_median,
            "ms",
        ),
        Figure::ratio("The same, p99", &each(|round| percentile(&round.other_queue, 0.99)), &idle_p99, "ms"),
        Figure::new("Writes for a pod that waited", each(|round| round.writes_per_pod)),
        status_updates,
    ])
}
