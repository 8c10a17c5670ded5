//! The results under one or two policies, side by side. `-o json` prints them as they are.

use serde::Serialize;

use super::figures::Figures;
use super::workload::{NodeGroup, Timing, Workload};
use crate::policy::DEFAULT_PARTITION;

const NOT_MODELLED: [&str; 4] = [
    "Stages, skew and dynamic allocation: a job asks for all its executors at once, and its work divides evenly among those it has.",
    "Lost shuffle files and grace periods: a preempted executor leaves at once, and only its running task is done again.",
    "Other pods, ResourceQuotas, node failures, selectors, taints, nodes.include and nodes.exclude, and the policy's images and default requests.",
    "People and pipelines: a job is submitted at its time whatever became of earlier ones, and a refused job is not submitted again.",
];

/// One workload under one or two policies.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Comparison {
    pub workload: String,
    pub jobs: usize,
    pub nodes: Vec<String>,
    /// The most that any of the policies needs. `None` unless the count was sought, and found under each.
    pub nodes_needed: Option<u32>,
    pub timing: Timing,
    pub notes: Vec<String>,
    pub runs: Vec<Figures>,
    pub not_modelled: [&'static str; NOT_MODELLED.len()],
}

impl Comparison {
    pub fn new(name: &str, workload: &Workload, runs: Vec<Figures>) -> Self {
        let describe = |group: &NodeGroup| {
            let count = if group.is_auto { "auto".to_owned() } else { group.count.to_string() };
            match group.partition.as_str() {
                DEFAULT_PARTITION => format!("{count} x ({})", group.size),
                partition => format!("{count} x ({}) in {partition}", group.size),
            }
        };
        Self {
            workload: name.to_owned(),
            jobs: workload.jobs.len(),
            nodes: workload.nodes.iter().map(describe).collect(),
            nodes_needed: runs.iter().try_fold(0, |most, run| Some(run.nodes_needed?.max(most))),
            timing: workload.timing,
            notes: workload.notes.clone(),
            runs,
            not_modelled: NOT_MODELLED,
        }
    }

    /// Each partition and queue that has a row under any policy.
    pub(super) fn queues(&self) -> Vec<(&str, &str)> {
        let rows = self.runs.iter().flat_map(|run| &run.queues);
        let names: std::collections::BTreeSet<_> = rows.map(|row| (&*row.partition, &*row.queue)).collect();
        names.into_iter().collect()
    }
}
