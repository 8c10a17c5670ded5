//! The results of a simulation. `-o json` prints them as they are.

use std::collections::BTreeMap;

use serde::Serialize;

use super::workload::{Fate, WorkloadJob};
use crate::allocator::Name;
use crate::policy::text::quoted;
use crate::resources::{CPU, Resources};

/// The row that sums up a partition.
pub(super) const ALL: &str = "root";
/// The row of the jobs that found no queue. It sorts after every path.
pub(super) const NO_QUEUE: &str = "unplaced";
const CAUSES_SHOWN: usize = 5;

/// Times are seconds after the start.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct JobFigures {
    pub name: Name,
    pub queue: Option<Name>,
    pub submitted: i64,
    pub started: Option<i64>,
    /// 1 for the first job to start; it orders those that start within one second.
    pub start_order: Option<u64>,
    pub ended: Option<i64>,
    pub delay_seconds: Option<i64>,
    pub preemptions: u64,
    pub fate: Fate,
    pub cause: Option<String>,
}

impl JobFigures {
    pub(super) fn of(job: &WorkloadJob) -> Self {
        Self {
            name: job.name.clone(),
            queue: None,
            submitted: job.at,
            started: None,
            start_order: None,
            ended: None,
            delay_seconds: None,
            preemptions: 0,
            fate: Fate::Stuck,
            cause: None,
        }
    }
}

/// What a queue has at one moment. In a [`QueueHistory`] it is the sum of that over the seconds of a
/// step.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct QueueUsage {
    pub used: Resources,
    pub guarantee: Resources,
    /// Jobs that have not started.
    pub waiting: i64,
    pub below_guarantee: i64,
}

impl QueueUsage {
    pub fn add(&mut self, other: &Self, times: i64) {
        self.used += &other.used.times(times);
        self.guarantee += &other.guarantee.times(times);
        self.waiting += other.waiting * times;
        self.below_guarantee += other.below_guarantee * times;
    }
}

/// What has been recorded of one queue in one partition.
#[derive(Default)]
pub(super) struct QueueHistory {
    pub queue: Name,
    pub partition: Name,
    pub jobs: Vec<usize>,
    pub steps: Vec<QueueUsage>,
}

impl QueueHistory {
    pub fn sum(steps: &[QueueUsage]) -> QueueUsage {
        let mut sum = QueueUsage::default();
        steps.iter().for_each(|step| sum.add(step, 1));
        sum
    }
}

/// `None` is never: the job at that rank did not start, or did not finish.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Spread {
    pub median: Option<i64>,
    pub p95: Option<i64>,
    pub max: Option<i64>,
}

impl Spread {
    /// Takes the percentiles by nearest rank, so each is a value that occurred.
    pub(super) fn of(values: impl Iterator<Item = Option<i64>>) -> Option<Self> {
        let mut values: Vec<_> = values.collect();
        values.sort_unstable_by_key(|value| value.unwrap_or(i64::MAX));
        let rank =
            |percent: usize| values.get((values.len() * percent).div_ceil(100).checked_sub(1)?).copied();
        Some(Self { median: rank(50)?, p95: rank(95)?, max: rank(100)? })
    }
}

/// Averages over one step of a chart. Use and guarantee are shares of the partition.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Point {
    pub used: f64,
    pub guarantee: f64,
    pub waiting: f64,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueFigures {
    pub queue: Name,
    pub partition: Name,
    pub jobs: usize,
    /// Refused, killed or stuck.
    pub unfinished: usize,
    pub wait_seconds: Option<Spread>,
    pub delay_seconds: Option<Spread>,
    /// The average share of the partition's `resource`, the one that was used most.
    pub utilisation: f64,
    pub resource: String,
    /// `None` in the row for a whole partition.
    pub below_guarantee_seconds: Option<i64>,
    pub preemptions: u64,
    #[serde(skip)]
    pub points: Vec<Point>,
}

/// The workload on one count of nodes.
#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Trial {
    pub nodes: u32,
    pub delay_p95_seconds: Option<i64>,
    pub unfinished: usize,
    pub node_hours: f64,
    /// `None` unless the policy has prices.
    pub cost: Option<f64>,
}

/// How the count of nodes in one partition was sought.
#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeSearch {
    pub partition: String,
    pub max_delay_seconds: i64,
    /// From the fewest nodes on.
    pub trials: Vec<Trial>,
}

/// How well the expected starts matched the starts. The errors are medians over the `answered` jobs.
#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Accuracy {
    pub waited: usize,
    pub checked: usize,
    /// Those that were given a time.
    pub answered: usize,
    pub within_range: usize,
    pub median_error_seconds: i64,
    pub median_range_seconds: i64,
    /// That of answering with the median of the earlier waits in the job's queue.
    pub baseline_error_seconds: i64,
    /// The same, but of the earlier jobs that had to wait.
    pub waiting_baseline_error_seconds: i64,
}

/// One workload under one policy.
#[derive(Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    pub policy: String,
    /// From the start until the last job ended.
    pub seconds: i64,
    #[serde(skip)]
    pub step_seconds: i64,
    pub node_hours: f64,
    /// `None` unless the policy has prices.
    pub cost: Option<f64>,
    /// `None` unless the count was sought, and some count suffices.
    pub nodes_needed: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_search: Option<NodeSearch>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forecast: Option<Accuracy>,
    pub queues: Vec<QueueFigures>,
    pub notes: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub jobs: Vec<JobFigures>,
}

impl Figures {
    pub(super) fn new(
        name: &str,
        (seconds, step_seconds): (i64, i64),
        sizes: &BTreeMap<Name, Resources>,
        mut histories: Vec<QueueHistory>,
        jobs: Vec<JobFigures>,
        replaced: u64,
    ) -> Self {
        let mut notes = unfinished(&jobs);
        if replaced > 0 {
            notes.push(format!("Jobs whose queue it lacks, left to its placement rules: {replaced}."));
        }
        let mut figures =
            Self { policy: name.to_owned(), seconds, step_seconds, notes, jobs, ..Self::default() };
        histories.sort_by(|a, b| (&a.partition, &a.queue).cmp(&(&b.partition, &b.queue)));
        for histories in histories.chunk_by(|a, b| a.partition == b.partition) {
            let mut all = QueueHistory {
                queue: ALL.into(),
                partition: histories[0].partition.clone(),
                ..QueueHistory::default()
            };
            for history in histories {
                all.jobs.extend(&history.jobs);
                all.steps.resize(history.steps.len(), QueueUsage::default());
                all.steps.iter_mut().zip(&history.steps).for_each(|(sum, step)| sum.add(step, 1));
            }
            let (size, used) =
                (sizes.get(&all.partition).cloned().unwrap_or_default(), QueueHistory::sum(&all.steps).used);
            let share = |name: &str| used.get(name) as f64 / size.get(name) as f64;
            let names = size.iter().map(|(name, _)| name);
            let busiest = names.reduce(|a, b| if share(b) > share(a) { b } else { a }).unwrap_or(CPU);
            for history in std::iter::once(&all).chain(histories) {
                figures.queues.push(figures.row(history, busiest, size.get(busiest).max(1) as f64));
            }
        }
        figures
    }

    fn row(&self, history: &QueueHistory, resource: &str, size: f64) -> QueueFigures {
        let (jobs, sum) =
            (|| history.jobs.iter().map(|index| &self.jobs[*index]), QueueHistory::sum(&history.steps));
        let point = |(step, index): (&QueueUsage, i64)| {
            let seconds = self.step_seconds.min(self.seconds - index * self.step_seconds) as f64;
            let share = |amounts: &Resources| amounts.get(resource) as f64 / size / seconds;
            Point {
                used: share(&step.used),
                guarantee: share(&step.guarantee),
                waiting: step.waiting as f64 / seconds,
            }
        };
        QueueFigures {
            queue: history.queue.clone(),
            partition: history.partition.clone(),
            jobs: history.jobs.len(),
            unfinished: jobs().filter(|job| job.fate != Fate::Finished).count(),
            wait_seconds: Spread::of(jobs().map(|job| Some(job.started? - job.submitted))),
            delay_seconds: Spread::of(jobs().map(|job| job.delay_seconds)),
            utilisation: (sum.used.get(resource) as f64 / size / self.seconds as f64 * 1e4).round() / 1e4,
            resource: resource.to_owned(),
            below_guarantee_seconds: (![ALL, NO_QUEUE].contains(&&*history.queue))
                .then_some(sum.below_guarantee),
            preemptions: jobs().map(|job| job.preemptions).sum(),
            points: history.steps.iter().zip(0..).map(point).collect(),
        }
    }

    pub(super) fn queue(&self, partition: &str, queue: &str) -> Option<&QueueFigures> {
        let found =
            self.queues.binary_search_by(|row| (&*row.partition, &*row.queue).cmp(&(partition, queue)));
        self.queues.get(found.ok()?)
    }
}

/// The commonest reasons why jobs did not finish.
fn unfinished(jobs: &[JobFigures]) -> Vec<String> {
    let mut causes: BTreeMap<_, (usize, &Name)> = BTreeMap::new();
    for job in jobs.iter().filter(|job| job.fate != Fate::Finished) {
        causes.entry((job.fate, job.cause.as_deref().unwrap_or_default())).or_insert((0, &job.name)).0 += 1;
    }
    let mut causes: Vec<_> = causes.into_iter().collect();
    causes.sort_by_key(|(_, (count, _))| std::cmp::Reverse(*count));
    let others: usize = causes.iter().skip(CAUSES_SHOWN).map(|(_, (count, _))| count).sum();
    let shown = causes.iter().take(CAUSES_SHOWN).map(|((fate, cause), (count, first))| match count {
        1 => format!("{} was {fate}: {cause}.", quoted(first)),
        _ => format!("{count} jobs, first {}, were {fate}: {cause}.", quoted(first)),
    });
    shown
        .chain((others > 0).then(|| format!("Unfinished for other reasons, which --jobs lists: {others}.")))
        .collect()
}
