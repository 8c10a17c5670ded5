//! Finds the fewest nodes on which a workload's delay stays within a limit.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};

use super::figures::{ALL, Figures, NodeSearch, Spread, Trial};
use super::simulation::{NamedPolicy, play};
use super::workload::{MAX_NODES, Workload};
use crate::policy::text::quoted;
use crate::resources::Resources;

/// A queue may be capped at a small share, so its jobs can need many times the nodes that they fill.
const PLENTY_TIMES_PEAK: u32 = 200;
/// These shares of the answer are played too, for the report's curves.
const ALSO_PLAYED: [f64; 4] = [0.7, 0.85, 1.2, 1.5];

/// The 95th percentile of the waits that YARN gave, if the workload is its trace. Under YARN's totals
/// a job has all its executors once it is launched, so its wait there is its delay.
pub fn yarns_delay(workload: &Workload, partition: &str) -> Option<i64> {
    let is_there = |name: Option<&str>| name.unwrap_or(crate::policy::DEFAULT_PARTITION) == partition;
    let waits = |all: bool| {
        let jobs = workload.jobs.iter().filter(move |job| all || is_there(job.partition.as_deref()));
        Spread::of(jobs.filter_map(|job| job.yarn_wait).map(Some))?.p95
    };
    // A queue's `defaultPartition` can send jobs to a partition that none of them names.
    waits(false).or_else(|| waits(true))
}

struct Search<'a> {
    policy: &'a NamedPolicy,
    workload: &'a Workload,
    /// The index of the group whose count is sought.
    group: usize,
    progress: &'a dyn Fn(u64),
    trials: BTreeMap<u32, Trial>,
}

/// The figures at the fewest nodes that suffice, or at plenty of nodes if no number does.
///
/// A count suffices if the 95th percentile of delay in the group's partition is within `max_delay`, and
/// as many jobs finish there as on plenty of nodes.
pub fn fewest_nodes(
    policy: &NamedPolicy,
    workload: &Workload,
    group: usize,
    max_delay: i64,
    progress: &dyn Fn(u64),
) -> anyhow::Result<Figures> {
    let mut search = Search { policy, workload, group, progress, trials: BTreeMap::new() };
    let others: u32 = workload.nodes.iter().map(|group| group.count).sum();
    let peak = peak_nodes(workload, &workload.nodes[group].size);
    let plenty = peak.saturating_mul(PLENTY_TIMES_PEAK).min(MAX_NODES.saturating_sub(others));
    let mut best = search.play(plenty)?;
    let at_best = search.trials[&plenty].unfinished;
    let suffices = |trial: &Trial| {
        trial.delay_p95_seconds.is_some_and(|delay| delay <= max_delay) && trial.unfinished <= at_best
    };
    let mut needed = suffices(&search.trials[&plenty]).then_some(plenty);
    while let Some(count) = needed.and_then(|enough| search.next_count(enough, peak)) {
        let figures = search.play(count)?;
        if suffices(&search.trials[&count]) && Some(count) < needed {
            (needed, best) = (Some(count), figures);
        }
    }
    // Plenty of nodes would flatten the curves.
    search.trials.retain(|count, _| needed.is_none_or(|needed| *count <= 2 * needed + 2));
    let partition = workload.nodes[group].partition.clone();
    let trials = search.trials.into_values().collect();
    let search = NodeSearch { partition, max_delay_seconds: max_delay, trials };
    Ok(Figures { nodes_needed: needed, node_search: Some(search), ..best })
}

impl Search<'_> {
    fn play(&mut self, count: u32) -> anyhow::Result<Figures> {
        let mut nodes = self.workload.nodes.clone();
        nodes[self.group].count = count;
        let partition = &nodes[self.group].partition;
        let figures = play(self.policy, self.workload, &nodes, self.progress)
            .with_context(|| format!("with count={count}"))?;
        let all = figures.queue(partition, ALL);
        ensure!(all.is_some(), "no job goes to partition {}; give count=auto to another", quoted(partition));
        let trial = Trial {
            nodes: count,
            delay_p95_seconds: all.and_then(|all| all.delay_seconds?.p95),
            unfinished: all.map_or(0, |all| all.unfinished),
            node_hours: figures.node_hours,
            cost: figures.cost,
        };
        self.trials.insert(count, trial);
        Ok(figures)
    }

    /// Every count that was played below `enough` falls short. This doubles up from the peak, halves the
    /// gap, and at last plays some counts around the answer, since fewer nodes can by chance do better.
    fn next_count(&self, enough: u32, peak: u32) -> Option<u32> {
        let too_few = self.trials.range(..enough).next_back().map(|(count, _)| *count);
        let halfway = too_few.unwrap_or(0).midpoint(enough).min(too_few.map_or(peak, |count| 2 * count + 1));
        let around = ALSO_PLAYED.map(|share| (f64::from(enough) * share).round() as u32);
        let mut counts = [halfway, enough.saturating_sub(2), enough + 1].into_iter().chain(around);
        counts.find(|count| *count <= MAX_NODES && !self.trials.contains_key(count))
    }
}

/// About how many nodes of this size the jobs would fill at their busiest, if none had to wait.
fn peak_nodes(workload: &Workload, size: &Resources) -> u32 {
    let mut changes = Vec::with_capacity(2 * workload.jobs.len());
    for job in &workload.jobs {
        let nodes = |pod: &Resources| 1.0 / f64::from(pod.count_in(size).max(1));
        let nodes = job.driver.as_ref().map_or(0.0, nodes) + nodes(&job.executor) * f64::from(job.executors);
        changes.extend([(job.at, nodes), (job.at + job.best_seconds(workload.timing), -nodes)]);
    }
    changes.sort_by_key(|(second, _)| *second);
    let levels = changes.into_iter().scan(0.0, |level, (_, change)| {
        *level += change;
        Some(*level)
    });
    levels.fold(1.0, f64::max).ceil() as u32
}
