//! The jobs and nodes of a simulation, from whichever kind of file.

use std::sync::Arc;

use anyhow::{bail, ensure};

use crate::allocator::Name;
use crate::policy::text::quoted;
use crate::policy::{DEFAULT_PARTITION, MinExecutors, named_amount};
use crate::resources::{Amount, PODS, Resources};

/// YARN writes about 2 KiB for each application.
pub const MAX_BYTES: usize = 1 << 30;
pub(super) const MAX_JOBS: usize = 1_000_000;
pub(super) const MAX_EXECUTORS: u32 = 100_000;
/// The longest time between the first and the last submission, and the longest run.
pub(super) const MAX_SECONDS: i64 = 10 * 365 * 24 * 3600;
const MAX_NODES: u64 = 100_000;
/// The kubelet's default.
const PODS_PER_NODE: Amount = 110;

#[derive(Debug, Default)]
pub struct Workload {
    pub nodes: Vec<NodeGroup>,
    /// In the order of submission.
    pub jobs: Vec<WorkloadJob>,
    /// What reading had to assume or leave out.
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct NodeGroup {
    pub partition: String,
    pub count: u32,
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
    /// How long it runs if it has all its executors from the start.
    pub(super) fn best_seconds(&self) -> i64 {
        seconds_for(self.work, self.executors.max(1))
    }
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
    pub fn check_nodes(&self) -> anyhow::Result<()> {
        let count: u64 = self.nodes.iter().map(|group| u64::from(group.count)).sum();
        ensure!(count <= MAX_NODES, "the cluster has more than {MAX_NODES} nodes; give it fewer");
        Ok(())
    }
}

impl NodeGroup {
    pub(super) fn new(partition: Option<&str>, count: u32, mut size: Resources) -> anyhow::Result<Self> {
        ensure!(count > 0, "the count of nodes is missing or 0; write 1 or more");
        ensure!(size.cpu() > 0 && size.memory() > 0, "a node needs cpu and memory; give both");
        size.set(PODS, PODS_PER_NODE);
        Ok(Self { partition: partition.unwrap_or(DEFAULT_PARTITION).to_owned(), count, size })
    }

    /// Reads `gpu:count=4,cpu=16,memory=64Gi`.
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let (partition, pairs) = text.split_once(':').map_or((None, text), |(name, rest)| (Some(name), rest));
        let (mut count, mut size) = (0, Resources::default());
        for pair in pairs.split(',') {
            match pair.split_once('=').map(|(name, value)| (name.trim(), value.trim())) {
                Some(("count", value)) => match value.parse() {
                    Ok(number) => count = number,
                    Err(_) => bail!("{} is not a count of nodes; write a whole number", quoted(value)),
                },
                Some((name, value)) => {
                    let (name, amount) = named_amount(name, value).map_err(anyhow::Error::msg)?;
                    size.set(&name, amount);
                }
                None => bail!("write it as count=20,cpu=16,memory=64Gi"),
            }
        }
        Self::new(partition, count, size)
    }
}
