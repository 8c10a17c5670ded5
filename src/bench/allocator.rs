//! The allocator alone: its time per grant at two sizes, its memory, and its side of the comparison with
//! Hadoop. Times are this thread's CPU time, and include handling all events of each pod.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::allocator::{
    Action, Allocator, AppKey, Arrival, Barrier, ConfSource, Constraints, Job, Name, Node, Observed, Outcome,
    Pod, Shape, Sizing, Time, Uid,
};
use crate::policy::{Policy, Role};
use crate::resources::{Amount, CPU, MEMORY, MIB, PODS, Resources};

const REPEATS: usize = 5;
/// On the virtual clock, every application is replaced in this time.
const TURNOVER_MILLIS: i64 = 600_000;

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct SpeedScenario {
    nodes: usize,
    /// The cores of a node, which has 4 GiB for each. A driver takes one core.
    node_cores: Amount,
    /// The number of children at each level.
    tree: Vec<usize>,
    /// In each leaf.
    users: usize,
    apps: usize,
    executors: u32,
    /// Executors take from one core to this many; one if it is not given.
    most_cores: Option<usize>,
}

impl SpeedScenario {
    /// 15 pods for each application, of which the nodes hold about nine tenths.
    fn crowded(nodes: usize, tree: &[usize], is_mixed: bool) -> Self {
        let (node_cores, most_cores) = if is_mixed { (52, Some(3)) } else { (27, None) };
        Self { nodes, node_cores, tree: tree.to_vec(), users: 3, apps: 2 * nodes, executors: 14, most_cores }
    }

    fn pods(&self) -> usize {
        self.apps * (self.executors as usize + 1)
    }
}

fn queues(tree: &[usize]) -> String {
    let Some((count, below)) = tree.split_first() else { return String::new() };
    let children: Vec<_> =
        (0..*count).map(|index| format!("{{name: q{index}, {}}}", queues(below))).collect();
    format!("queues: [{}]", children.join(", "))
}

fn size(cores: Amount, pods: Amount) -> Resources {
    [(CPU, cores * 1000), (MEMORY, cores * 4096 * MIB), (PODS, pods)].into_iter().collect()
}

fn uid(app: usize, pod: u32) -> Uid {
    Uid::numbered(app as u64, pod.into())
}

/// A cluster in which a granted pod runs at once.
struct Yard {
    scenario: SpeedScenario,
    ledger: Allocator,
    now: Time,
    submitted: usize,
    /// Applications whose driver runs, oldest first.
    running: VecDeque<usize>,
    grants: usize,
    /// The time spent in passes, by the wall clock.
    deciding: Duration,
    /// Pods that were made before the clock was started, by application.
    stock: HashMap<usize, Vec<Pod>>,
}

impl Yard {
    fn new(scenario: &SpeedScenario) -> Result<Self> {
        let policy = Policy::parse(&format!("version: 1\n{}", queues(&scenario.tree)))?;
        let mut ledger = Allocator::new(Arc::new(policy));
        for index in 0..scenario.nodes {
            let name = Name::from(format!("worker-{index:05}.cluster.example.org"));
            let node =
                Node { name: name.clone(), allocatable: size(scenario.node_cores, 110), ..Node::default() };
            ledger.set_node(&name, Some(node));
        }
        Ok(Self {
            scenario: scenario.clone(),
            ledger,
            now: Time::from_millis(0),
            submitted: 0,
            running: VecDeque::new(),
            grants: 0,
            deciding: Duration::ZERO,
            stock: HashMap::default(),
        })
    }

    fn executor(&self, app: usize) -> Shape {
        let cores = 1 + app % self.scenario.most_cores.unwrap_or(1);
        Shape::new(size(cores as Amount, 1), Constraints::default())
    }

    /// Makes a pod as the watch would: it shares no memory with other pods, and its texts have real
    /// lengths.
    fn make(&self, app: usize, number: u32) -> Pod {
        let (role, leaves) = (
            if number == 0 { Role::Driver } else { Role::Executor },
            self.scenario.tree.iter().product::<usize>(),
        );
        let (mut queue, mut rest) = ("root".to_owned(), app);
        for count in &self.scenario.tree {
            queue.push_str(".q");
            queue.push_str(&(rest % count).to_string());
            rest /= count;
        }
        let job = Job {
            key: AppKey::Driver(uid(app, 0)),
            namespace: "data-platform".into(),
            id: format!("spark-{app:032x}").into(),
            name: "nightly-aggregation".into(),
            user: format!("system:serviceaccount:data-platform:team-{}", app / leaves % self.scenario.users)
                .into(),
            queue: queue.into(),
            partition: "default".into(),
            spot: crate::policy::Spot::Any,
            zones: crate::policy::Zones::Any,
            priority: None,
            min_executors: None,
            account: "spark".into(),
            terms: (number == 0).then(|| "x".repeat(300).into()),
            lifetime: None,
            conf: ConfSource { spark_version: "4.0.1".into(), ..ConfSource::default() },
            source: None,
            amendment: None,
        };
        let shape =
            if number == 0 { Shape::new(size(1, 1), Constraints::default()) } else { self.executor(app) };
        let arrival = Arrival { created: self.now, micros: app as i64 * 1000 + i64::from(number) };
        let name = format!("nightly-aggregation-{app:016x}-exec-{number}").into();
        Pod::gated(uid(app, number), name, role, Arc::new(job), arrival, shape)
    }

    fn create(&mut self, app: usize, number: u32) -> Uid {
        let mut pod = self.stock.get_mut(&app).and_then(Vec::pop).unwrap_or_else(|| self.make(app, number));
        pod.arrival.created = self.now;
        let uid = pod.uid.clone();
        self.ledger.observe(Observed::Spark(Box::new(pod)), self.now);
        uid
    }

    fn submit(&mut self) {
        let (app, count) = (self.submitted, self.scenario.executors);
        self.submitted += 1;
        let driver = self.create(app, 0);
        let sizing = Sizing::of(self.executor(app), count);
        self.ledger.set_sizing(&driver, sizing);
    }

    fn end(&mut self, app: usize) {
        for number in (0..=self.scenario.executors).rev() {
            self.ledger.observe(
                Observed::Gone { uid: uid(app, number), outcome: Some(Outcome::Succeeded) },
                self.now,
            );
        }
    }

    fn bind(&mut self, uid: &Uid) -> Option<()> {
        let mut pod = self.ledger.pod(uid)?.clone();
        let (grant, node) = self.ledger.reservation(uid)?;
        (pod.barrier, pod.grant, pod.started) = (Barrier::Filter, Some(grant.clone()), Some(self.now));
        pod.bound = Some((Name::from(&**node?), self.now));
        let driver_of = (pod.role == Role::Driver).then_some(pod.arrival.micros as usize / 1000);
        self.ledger.observe(Observed::Spark(Box::new(pod)), self.now);
        self.grants += 1;
        let app = driver_of?;
        self.running.push_back(app);
        (1..=self.scenario.executors).for_each(|number| drop(self.create(app, number)));
        Some(())
    }

    fn settle(&mut self) {
        loop {
            let start = Instant::now();
            let actions = self.ledger.tick(self.now);
            self.deciding += start.elapsed();
            if actions.is_empty() {
                return;
            }
            for action in actions {
                match action {
                    Action::Record(uid) => drop(self.bind(&uid)),
                    Action::Preempt(preemption) => preemption.victims.into_iter().for_each(|(pod, _)| {
                        self.ledger.observe(Observed::Gone { uid: pod.uid, outcome: None }, self.now);
                    }),
                    _ => {}
                }
            }
        }
    }

    fn fill(&mut self) {
        (0..self.scenario.apps).for_each(|_| self.submit());
        self.settle();
    }

    /// Replaces the oldest applications one at a time, and lets the allocator decide after each.
    fn churn(&mut self, apps: usize) -> Result<()> {
        for _ in 0..apps {
            self.now = Time::from_millis(self.now.millis() + TURNOVER_MILLIS / self.scenario.apps as i64);
            let oldest = self.running.pop_front().context("nothing runs")?;
            self.end(oldest);
            self.submit();
            self.settle();
        }
        Ok(())
    }

    /// `work` submits `apps` more applications.
    fn nanos_per_grant(&mut self, apps: usize, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<f64> {
        for app in self.submitted..self.submitted + apps {
            self.stock.insert(
                app,
                (0..=self.scenario.executors).rev().map(|number| self.make(app, number)).collect(),
            );
        }
        let (start, before) = (cpu_nanos()?, self.grants);
        work(self)?;
        ensure!(self.grants > before, "nothing was granted");
        Ok((cpu_nanos()? - start) / (self.grants - before) as f64)
    }
}

fn first_number(text: &str) -> Result<f64> {
    text.split_whitespace()
        .next()
        .and_then(|number| number.parse().ok())
        .context("/proc has an unknown format")
}

fn cpu_nanos() -> Result<f64> {
    // The kernel updates a thread's CPU time when the thread yields.
    std::thread::yield_now();
    first_number(
        &std::fs::read_to_string("/proc/thread-self/schedstat").context("the benchmark needs Linux")?,
    )
}

fn resident_bytes() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status").context("the benchmark needs Linux")?;
    Ok(first_number(status.split_once("VmRSS:").unwrap_or_default().1)? * 1024.0)
}

/// The times per grant at 5,000 nodes, 1,000 queues and 10,000 applications, and at a tenth of that.
fn race(is_mixed: bool) -> Result<[Vec<f64>; 2]> {
    let (mut yards, replaced) = (Vec::new(), if is_mixed { 100 } else { 1000 });
    for scenario in [
        SpeedScenario::crowded(5000, &[10, 10, 10], is_mixed),
        SpeedScenario::crowded(500, &[4, 5, 5], is_mixed),
    ] {
        let mut yard = Yard::new(&scenario)?;
        yard.fill();
        yard.churn(replaced)?;
        yards.push(yard);
    }
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..REPEATS {
        for (yard, times) in yards.iter_mut().zip(&mut times) {
            times.push(yard.nanos_per_grant(replaced, |yard| yard.churn(replaced))?);
        }
    }
    Ok(times)
}

/// Bytes for each pod, nodes and queues included, and the growth while every pod is replaced three times.
fn memory() -> Result<(f64, f64)> {
    // With room for all, so that every executor exists.
    let scenario = SpeedScenario { node_cores: 30, ..SpeedScenario::crowded(5000, &[10, 10, 10], false) };
    let empty = resident_bytes()?;
    let mut yard = Yard::new(&scenario)?;
    yard.fill();
    ensure!(yard.grants == scenario.pods(), "only {} pods were granted", yard.grants);
    // One turnover fills what the ledger keeps of ended applications and departed pods.
    yard.churn(scenario.apps)?;
    let full = resident_bytes()? - empty;
    yard.churn(3 * scenario.apps)?;
    Ok((full / scenario.pods() as f64, (resident_bytes()? - empty) / full))
}

pub fn run() -> Result<Value> {
    // First, while the heap has no freed room to hide growth in.
    let (bytes, growth) = memory()?;
    let ([full, tenth], [mixed_full, mixed_tenth]) = (race(false)?, race(true)?);
    Ok(json!({
        "full_ns_per_grant": full,
        "tenth_ns_per_grant": tenth,
        "mixed_full_ns_per_grant": mixed_full,
        "mixed_tenth_ns_per_grant": mixed_tenth,
        "bytes_per_pod": bytes.round(),
        "bytes_after_churn_ratio": growth,
    }))
}

/// What tests/conformance/hadoop's `Speed` plays: all applications come at once, and fill the nodes.
/// Each repeat gives the grants per second of all the work, and of the passes alone.
pub fn scenario() -> Result<Value> {
    let scenario: SpeedScenario = serde_json::from_str(include_str!("../../tests/conformance/speed.json"))?;
    let mut rates = Vec::new();
    for _ in 0..REPEATS {
        let mut yard = Yard::new(&scenario)?;
        let nanos = yard.nanos_per_grant(scenario.apps, |yard| {
            yard.fill();
            Ok(())
        })?;
        ensure!(yard.grants == scenario.pods(), "only {} pods were granted", yard.grants);
        rates.push([1e9 / nanos, yard.grants as f64 / yard.deciding.as_secs_f64()]);
    }
    Ok(json!(rates))
}
