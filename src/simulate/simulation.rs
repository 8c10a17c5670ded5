//! Plays a workload: its users submit their jobs to a simulated cluster.

use std::sync::Arc;

use anyhow::ensure;

use super::admission::SimulatedAdmission;
use super::cluster::{Cluster, Listener, time};
use super::figures::Figures;
use super::nodes;
use super::recorder::Recorder;
use super::run::Plan;
use super::workload::{Fate, NodeGroup, Workload};
use crate::allocator::{Allocator, Constraints, Name, Shape};
use crate::policy::{DEFAULT_PARTITION, Policy};
use crate::report;
use crate::resources::Resources;

/// The most pods that may exist at once. Each takes about a KiB.
const MAX_LIVE_PODS: usize = 2_000_000;
/// With nothing running and nothing to come, the waiting jobs are given up on after this long.
const STALL_SECONDS: i64 = 24 * 3600;

/// A policy to play under, and what the figures call it.
pub struct NamedPolicy {
    pub(super) name: String,
    pub policy: Arc<Policy>,
}

impl NamedPolicy {
    pub fn new(name: &str, policy: Policy) -> Self {
        Self { name: name.to_owned(), policy: Arc::new(policy.taking_every_node()) }
    }
}

pub(super) struct Simulation<'a> {
    workload: &'a Workload,
    nodes: &'a [NodeGroup],
    /// A job's number is its index in the workload.
    pub cluster: Cluster<Recorder<'a>>,
    admission: SimulatedAdmission,
    pub submitted: usize,
}

/// Plays the workload on these nodes. `progress` is told of each job that is done with.
pub fn play(
    policy: &NamedPolicy,
    workload: &Workload,
    nodes: &[NodeGroup],
    progress: &dyn Fn(u64),
) -> anyhow::Result<Figures> {
    let mut simulation = Simulation::new(policy, workload, nodes);
    while let Some(next) = simulation.next_second() {
        let before = simulation.done();
        simulation.step(next)?;
        progress((simulation.done() - before) as u64);
    }
    Ok(simulation.into_figures(&policy.name))
}

impl<'a> Simulation<'a> {
    pub fn new(policy: &NamedPolicy, workload: &'a Workload, nodes: &'a [NodeGroup]) -> Self {
        let mut ledger = Allocator::new(policy.policy.clone());
        let autoscalers = nodes::install(&mut ledger, nodes, workload);
        // Works out the guarantees.
        ledger.tick(time(-1));
        let mut cluster = Cluster::new(ledger, Recorder::new(workload), workload.timing, MAX_LIVE_PODS, -1);
        cluster.autoscalers = autoscalers;
        Self { workload, nodes, cluster, admission: SimulatedAdmission::default(), submitted: 0 }
    }

    fn done(&self) -> usize {
        self.submitted - self.cluster.live_jobs().len()
    }

    /// When something can next happen; `None` once all jobs have ended or are stuck.
    pub fn next_second(&self) -> Option<i64> {
        let cluster = &self.cluster;
        let submission = self.workload.jobs.get(self.submitted).map(|job| job.at);
        if submission.is_none() && cluster.live_jobs().len() == 0 {
            return None;
        }
        let give_up = cluster.listener.last_activity() + STALL_SECONDS;
        let goes_on = submission.is_some() || cluster.has_work_under_way();
        let next = [submission, cluster.next_event(), cluster.next_timer()].into_iter().flatten().min();
        next.filter(|second| goes_on || *second <= give_up).map(|second| second.max(cluster.now + 1))
    }

    pub fn step(&mut self, second: i64) -> anyhow::Result<()> {
        self.cluster.advance(second);
        while self.workload.jobs.get(self.submitted).is_some_and(|job| job.at <= second) {
            self.submit(self.submitted);
            self.submitted += 1;
        }
        self.cluster.settle();
        ensure!(
            !self.cluster.has_too_many_pods(),
            "more than {MAX_LIVE_PODS} pods exist at once; give the jobs fewer executors or the cluster more nodes"
        );
        self.cluster.listener.sample(&self.cluster.ledger, second);
        Ok(())
    }

    pub fn into_figures(self, name: &str) -> Figures {
        let why = |key| report::app_view(&self.cluster.ledger, key, time(self.cluster.now))?.diagnostics;
        let stuck: Vec<_> = self.cluster.live_jobs().map(|(index, key)| (index, why(key))).collect();
        let Cluster { mut ledger, listener: mut recorder, autoscalers, .. } = self.cluster;
        stuck.into_iter().for_each(|(index, cause)| recorder.give_up(index, cause));
        let sizes = ledger.partition_sizes();
        let figures = recorder.into_figures(name, ledger.policy(), sizes, self.admission.replaced);
        let (node_hours, cost) = nodes::bill(self.nodes, &autoscalers, figures.seconds, ledger.policy());
        Figures { node_hours, cost, ..figures }
    }

    fn submit(&mut self, index: usize) {
        let (spec, timing) = (&self.workload.jobs[index], self.workload.timing);
        let Cluster { ledger, listener: recorder, now, .. } = &mut self.cluster;
        let queue = match self.admission.place(ledger, &spec.submitter) {
            Ok(queue) => queue,
            Err(refusal) => {
                recorder.place(
                    index,
                    None,
                    &spec.partition.clone().unwrap_or(DEFAULT_PARTITION.into()),
                    ledger,
                );
                return recorder.end(index, Fate::Refused, Some(refusal.to_string()), *now);
            }
        };
        let usual = || Name::from(ledger.policy().lineage(&queue).queue.settings.default_partition.as_str());
        let partition = spec.partition.clone().unwrap_or_else(usual);
        recorder.place(index, Some(&queue), &partition, ledger);
        if let Err(refusal) = self.admission.check(ledger, spec, &queue, &partition) {
            return recorder.end(index, Fate::Refused, Some(refusal.to_string()), *now);
        }
        recorder.admit(index, *now);
        let shape = |requests: &Resources| Shape::new(requests.clone(), Constraints::default());
        let plan = Plan::of(spec, shape(&spec.executor), timing.pod_start);
        let job = spec.admitted(index, queue, partition, ledger.policy());
        self.cluster.submit(index, job, spec.driver.as_ref().map(shape), plan);
    }
}
