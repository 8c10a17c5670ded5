//! The jobs and nodes of a simulation, from whichever kind of file.

use std::sync::Arc;

use anyhow::{bail, ensure};
use serde::Serialize;

use crate::allocator::{AppKey, ClientKey, ConfSource, Job, Name, Spent, Uid};
use crate::policy::text::quoted;
use crate::policy::{DEFAULT_PARTITION, MinExecutors, Policy, Spot, Zones, named_amount};
use crate::resources::{Amount, MIB, PODS, Resources};

/// YARN writes about 2 KiB for each application.
pub const MAX_BYTES: usize = 1 << 30;
pub(super) const MAX_JOBS: usize = 1_000_000;
pub(super) const MAX_EXECUTORS: u32 = 100_000;
/// The longest time between the first and the last submission, and the longest run.
pub(super) const MAX_SECONDS: i64 = 10 * 365 * 24 * 3600;
pub(super) const MAX_NODES: u32 = 100_000;
/// The kubelet's default.
pub(super) const PODS_PER_NODE: Amount = 110;

#[derive(Debug, Default)]
pub struct Workload {
    pub nodes: Vec<NodeGroup>,
    /// In the order of submission.
    pub jobs: Vec<WorkloadJob>,
    /// What reading had to assume or leave out.
    pub notes: Vec<String>,
    pub timing: Timing,
}

/// How long things take, in seconds.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Timing {
    /// From a pod's grant until it works.
    #[serde(rename = "podStartSeconds")]
    pub pod_start: i64,
    /// From when a pod asks an autoscaler for a node until that is ready.
    #[serde(rename = "nodeStartSeconds")]
    pub node_start: i64,
    /// One task. A preempted executor loses the one that it has begun.
    #[serde(rename = "taskSeconds")]
    pub task: i64,
}

impl Timing {
    pub const USUAL: Self = Self { pod_start: 10, node_start: 90, task: 60 };
}

impl Default for Timing {
    fn default() -> Self {
        Self::USUAL
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Fate {
    Finished,
    Refused,
    Killed,
    /// The job could not go on, and no other job was left whose end could make room for it.
    Stuck,
}

#[derive(Debug, Clone, PartialEq)]
pub struct NodeGroup {
    pub partition: String,
    /// 0 while it `is_auto`, and for a group that only gives the size of an autoscaler's nodes.
    pub count: u32,
    /// Whether the count is to be found.
    pub is_auto: bool,
    pub size: Resources,
}

#[derive(Debug, Clone, PartialEq)]
pub struct WorkloadJob {
    pub name: Name,
    pub submitter: Arc<Submitter>,
    /// Seconds after the start.
    pub at: i64,
    pub partition: Option<Name>,
    pub priority: Option<i32>,
    pub min_executors: Option<MinExecutors>,
    /// `None` in client mode.
    pub driver: Option<Resources>,
    pub executor: Resources,
    pub executors: u32,
    /// In executor-seconds, or with no executors in the driver's seconds.
    pub work: i64,
    /// The seconds that YARN took to launch it.
    pub yarn_wait: Option<i64>,
}

/// What placement rules can ask about a job.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Submitter {
    pub user: Name,
    pub groups: Vec<String>,
    pub namespace: Name,
    pub app: Name,
    pub queue: Option<Name>,
    /// Whether the job comes from a trace, which shows its queue but neither what it asked for nor its
    /// user's groups.
    pub is_recorded: bool,
}

impl WorkloadJob {
    /// How long it takes if each of its pods gets room at once.
    pub(super) fn best_seconds(&self, timing: Timing) -> i64 {
        let starts = i64::from(self.driver.is_some()) + i64::from(self.executors > 0);
        starts * timing.pod_start + seconds_for(self.work, self.executors.max(1))
    }

    /// The job as admission leaves it. `number` makes its id.
    pub(super) fn admitted(&self, number: usize, queue: Name, partition: Name, policy: &Policy) -> Arc<Job> {
        let (id, Submitter { namespace, user, .. }) = (Name::from(number.to_string()), &*self.submitter);
        let client = || {
            let (namespace, id, user, queue) = (namespace.clone(), id.clone(), user.clone(), queue.clone());
            AppKey::Client(Arc::new(ClientKey { namespace, id, user, queue }))
        };
        Arc::new(Job {
            key: if self.driver.is_some() {
                AppKey::Driver(Uid::numbered(number as u64, 0))
            } else {
                client()
            },
            namespace: namespace.clone(),
            id,
            name: self.name.clone(),
            user: user.clone(),
            lifetime: policy.lineage(&queue).queue.settings.max_lifetime,
            queue,
            partition,
            spot: Spot::Any,
            zones: Zones::Any,
            priority: self.priority,
            min_executors: self.min_executors,
            account: user.clone(),
            terms: None,
            conf: ConfSource::default(),
            source: None,
            amendment: None,
        })
    }
}

/// For how many seconds in all a job's executors had room, going by what it `spent` in a run of so many seconds.
pub(super) fn executor_seconds(spent: Spent, run: f64, driver: &Resources, executor: &Resources) -> f64 {
    let (all, driver, executor) = match executor.cpu() {
        0 => (spent.memory_mib_seconds as f64 * MIB as f64, driver.memory(), executor.memory()),
        cpu => (spent.core_seconds as f64 * 1000.0, driver.cpu(), cpu),
    };
    if executor > 0 { ((all - driver as f64 * run) / executor as f64).max(0.0) } else { 0.0 }
}

pub(super) fn seconds_for(work: i64, workers: u32) -> i64 {
    (work + i64::from(workers) - 1) / i64::from(workers)
}

/// What one pod of this size requests.
pub(super) fn pod(mut size: Resources) -> Resources {
    size.set(PODS, 1);
    size
}

impl Workload {
    /// Puts these groups in place of those of the same partitions.
    pub fn replace_nodes(&mut self, groups: &[NodeGroup]) {
        self.nodes.retain(|own| groups.iter().all(|group| group.partition != own.partition));
        self.nodes.extend_from_slice(groups);
    }

    pub fn check_nodes(&self) -> anyhow::Result<()> {
        let count: u64 = self.nodes.iter().map(|group| u64::from(group.count)).sum();
        ensure!(count <= MAX_NODES.into(), "the cluster has more than {MAX_NODES} nodes; give it fewer");
        Ok(())
    }
}

impl NodeGroup {
    pub(super) fn new(partition: Option<&str>, count: u32, mut size: Resources) -> anyhow::Result<Self> {
        ensure!(size.cpu() > 0 && size.memory() > 0, "a node needs cpu and memory; give both");
        size.set(PODS, PODS_PER_NODE);
        Ok(Self { partition: partition.unwrap_or(DEFAULT_PARTITION).to_owned(), count, is_auto: false, size })
    }

    /// Reads `gpu:count=4,cpu=16,memory=64Gi`.
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let (partition, pairs) = text.split_once(':').map_or((None, text), |(name, rest)| (Some(name), rest));
        let (mut count, mut size) = (None, Resources::default());
        for pair in pairs.split(',') {
            match pair.split_once('=').map(|(name, value)| (name.trim(), value.trim())) {
                Some(("count", value)) => count = Some(value),
                Some((name, value)) => {
                    let (name, amount) = named_amount(name, value).map_err(anyhow::Error::msg)?;
                    size.set(&name, amount);
                }
                None => bail!("write it as count=20,cpu=16,memory=64Gi"),
            }
        }
        let Some(count) = count else { bail!("the count of nodes is missing; add count=20 or count=auto") };
        match count.parse() {
            Ok(count) => Self::new(partition, count, size),
            Err(_) if count == "auto" => Ok(Self { is_auto: true, ..Self::new(partition, 0, size)? }),
            Err(_) => bail!("{} is not a count of nodes; write a whole number, or auto", quoted(count)),
        }
    }
}
