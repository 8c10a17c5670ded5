//! One run: sets up a cluster from the seed, and moves all its parts step by step.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use strum::VariantArray;

use super::api_server::{ApiServer, Change};
use super::bill::Records;
use super::checks::{self, Checked, Rule};
use super::cloud::Cloud;
use super::faults::{Fault, Scene};
use super::jobs::{SparkJob, Stage};
use super::objects::NodeKind;
use super::policies::{FULL_PREEMPTION_FROM, Variant};
use super::replicas::{Replicas, Weather};
use super::scheduler::Scheduler;
use super::{kubelets, objects};
use crate::allocator::Node;
use crate::controller::{Agenda, Call, Lease, Now};
use crate::spark::annotations::PREFIX;
use crate::spark::pod;

const STEP: Duration = Duration::from_millis(200);
/// When the faults stop.
const CALM: Duration = Duration::from_secs(70);
/// By then every outage is over, and Sparkyard has had time to mend its effects.
const MENDED: Duration = Duration::from_secs(190);
const DEADLINE: Duration = Duration::from_secs(1200);

#[derive(Debug, Default, PartialEq)]
pub struct Summary {
    pub seed: u64,
    /// The rule that was broken, and how.
    pub failure: Option<(Rule, String)>,
    /// How often each fault hit.
    pub faults: BTreeMap<Fault, u32>,
    pub bound_pods: usize,
    pub bought_nodes: usize,
    /// How many pods Sparkyard deleted or evicted.
    pub removed_pods: usize,
    /// The messages of the Events on preempted pods.
    pub preemptions: BTreeSet<String>,
    /// What the pods used, and what was billed, in whole core-seconds.
    pub core_seconds: (f64, f64),
    pub trace: Vec<String>,
}

impl Summary {
    pub(super) fn of_panic(seed: u64) -> Self {
        Self { seed, failure: Some((Rule::NothingPanics, "see above".to_owned())), ..Self::default() }
    }
}

pub struct World {
    rng: Rng,
    api: ApiServer,
    replicas: Replicas,
    scheduler: Scheduler,
    cloud: Cloud,
    jobs: Vec<SparkJob>,
    /// Each run has only some kinds of fault, so that rare combinations get their turn.
    faults: Vec<Fault>,
    returning_nodes: Agenda<Node>,
    records: Records,
    is_tracing: bool,
    summary: Summary,
}

impl World {
    pub fn new(seed: u64, is_tracing: bool) -> Self {
        let (mut rng, mut api) = (Rng::with_seed(seed), ApiServer::default());
        api.set_policy(Variant::first(seed, &mut rng));
        drop(api.perform(Call::WriteLease(Lease::default())));
        let sizes = [rng.usize(2..=4), rng.usize(1..=2)];
        for (partition, size) in sizes.into_iter().enumerate() {
            // Each partition's first node is on-demand and in the east, so that every job can run somewhere.
            for number in 0..size {
                let kind = NodeKind { partition, zone: number / 2, is_spot: number > 0 && rng.u8(..3) == 0 };
                let node = objects::node(format!("node{partition}{number}").into(), kind);
                api.set_node(&node.name.clone(), Some(node));
            }
        }
        let mut cloud = Cloud::default();
        cloud.most = [0, 0, 2, 6][rng.usize(..4)];
        let mut jobs: Vec<_> =
            (0..rng.usize(3..10)).map(|index| SparkJob::new(index, CALM.mul_f64(0.8), &mut rng)).collect();
        if rng.u8(..3) == 0 {
            jobs.iter_mut().step_by(2).for_each(|job| job.runs_until = MENDED + Duration::from_secs(5));
        }
        if seed >= FULL_PREEMPTION_FROM {
            jobs.iter_mut().step_by(3).for_each(|job| job.template.decommissions = true);
            jobs.iter_mut().for_each(|job| job.template.priority = Some(rng.u8(..3)));
        }
        let weather =
            Weather { loss: [0.0, 0.03, 0.15][rng.usize(..3)], slowness: [0.0, 0.03, 0.2][rng.usize(..3)] };
        Self {
            replicas: Replicas::new(rng.usize(2..=3), weather),
            faults: Fault::VARIANTS.iter().copied().filter(|_| rng.u8(..3) == 0).collect(),
            rng,
            api,
            scheduler: Scheduler::default(),
            cloud,
            jobs,
            returning_nodes: Agenda::default(),
            records: Records::default(),
            is_tracing,
            summary: Summary { seed, ..Summary::default() },
        }
    }

    pub fn run(mut self) -> Summary {
        let failure = self.run_until_rest().err();
        let at = self.api.now.as_secs_f64();
        Summary {
            failure: failure.map(|(rule, what)| (rule, format!("at {at:.1} s, {what}"))),
            bought_nodes: self.cloud.bought,
            preemptions: self.replicas.preemptions,
            core_seconds: self.records.totals(STEP, &self.api),
            ..self.summary
        }
    }

    fn run_until_rest(&mut self) -> Checked {
        loop {
            self.api.now += STEP;
            self.step()?;
            if self.api.now > CALM && self.api.now.as_millis().is_multiple_of(5000) {
                let leader =
                    self.replicas.leader(self.api.now, &mut self.rng).filter(|leader| leader.is_deciding());
                let rest = checks::is_at_rest(leader.as_deref(), &self.api, &self.jobs)
                    .and_then(|()| self.records.is_all_billed(&self.api));
                if rest.is_ok() || self.api.now >= DEADLINE {
                    return rest
                        .and_then(|()| checks::no_job_is_stored_twice(&self.api))
                        .and_then(|()| self.records.agree_with_bill(STEP, &self.api, &self.jobs));
                }
            }
        }
    }

    fn step(&mut self) -> Checked {
        let now = self.api.now;
        if now < CALM && self.rng.u8(..16) == 0 {
            self.inflict_a_fault()?;
        }
        if now == CALM {
            self.replicas.weather = Weather::default();
            self.replicas.all.iter_mut().for_each(|replica| replica.clock_error = 0);
            self.api.protected.clear();
        }
        while let Some(node) = self.returning_nodes.take_due(Now { steady: now, ..Now::default() }) {
            self.api
                .set_node(&node.name.clone(), Some(Node { ready_since: Some(objects::START + now), ..node }));
        }
        if now.subsec_millis() == 0 {
            self.step_jobs()?;
        }
        for name in self.scheduler.step(&mut self.api, &mut self.replicas, &mut self.rng) {
            self.summary.bound_pods += 1;
            checks::no_maximum_is_passed(&name, &self.api, &self.jobs)
                .and_then(|()| checks::pod_keeps_to_its_nodes(&name, &self.api, &self.jobs))
                .inspect_err(|_| self.trace_changes())?;
        }
        self.cloud.step(&mut self.api, &self.scheduler, &mut self.rng);
        kubelets::step(&mut self.api, |job| self.jobs[job].is_broken, &mut self.rng);
        self.trace_changes();
        self.replicas.step(&mut self.api, &mut self.rng);
        self.check()
    }

    fn inflict_a_fault(&mut self) -> Checked {
        let Some(fault) = self.rng.choice(&self.faults).copied() else { return Ok(()) };
        let Self { api, replicas, scheduler, cloud, jobs, returning_nodes, rng, .. } = self;
        let Some(grown) =
            Scene { api, replicas, scheduler, cloud, jobs, returning_nodes, rng }.inflict(fault)
        else {
            return Ok(());
        };
        *self.summary.faults.entry(fault).or_default() += 1;
        self.trace(|| format!("{fault:?} {}", grown.as_deref().unwrap_or_default()));
        grown.map_or(Ok(()), |name| checks::no_maximum_is_passed(&name, &self.api, &self.jobs))
    }

    fn step_jobs(&mut self) -> Checked {
        for job in &mut self.jobs {
            if let Err(refusal) = job.step(&mut self.api, &mut self.replicas, &mut self.rng) {
                checks::refusal_is_justified(&refusal, job, &self.api)?;
                // Its driver goes on asking for as long as there are faults that could make Sparkyard forget.
                if self.api.now > CALM + CALM / 2 {
                    job.stage = Stage::Over;
                }
            }
        }
        Ok(())
    }

    fn check(&mut self) -> Checked {
        let now = self.api.now;
        self.jobs.iter_mut().for_each(|job| job.note_stored_order(&self.api));
        if now == MENDED {
            let live = self.jobs.iter_mut().filter(|job| job.stage == Stage::Live);
            live.for_each(|job| job.forget_lost_order(&self.api));
        }
        for removal in std::mem::take(&mut self.api.removals) {
            self.summary.removed_pods += 1;
            self.trace(|| {
                format!(
                    "Sparkyard {} {}",
                    if removal.is_eviction { "evicts" } else { "deletes" },
                    removal.pod
                )
            });
            checks::removal_is_justified(&removal, &self.api, &self.jobs)?;
            checks::decommissioning_gets_its_time(&removal, &self.jobs)?;
        }
        if self.records.follow(STEP, &self.api, &self.jobs, &mut self.replicas)? && self.is_tracing {
            let bill = self.api.bill.describe();
            self.trace(|| bill);
        }
        checks::one_replica_decides(&mut self.replicas, now)?;
        if let Some(controller) =
            (self.rng.u8(..8) == 0).then(|| self.replicas.any(now, &mut self.rng)).flatten()
        {
            checks::sums_equal_their_recount(controller)?;
        }
        if let Some(leader) = (now == MENDED).then(|| self.replicas.leader(now, &mut self.rng)).flatten() {
            checks::orders_last(leader, &self.api, &self.jobs)?;
            checks::maximums_are_restored(&self.api, &self.jobs)?;
        }
        Ok(())
    }

    fn trace(&mut self, line: impl FnOnce() -> String) {
        if self.is_tracing {
            let holder = self.api.lease.as_ref().and_then(|lease| lease.holder.as_deref()).unwrap_or("-");
            self.summary.trace.push(format!(
                "{:6.1} s  leader {holder}  {}",
                self.api.now.as_secs_f64(),
                line()
            ));
        }
    }

    fn trace_changes(&mut self) {
        let changes = self.api.changes.iter().filter(|_| self.is_tracing);
        let lines: Vec<_> = changes.map(|change| describe(change, &self.api)).collect();
        lines.into_iter().for_each(|line| self.trace(|| line));
    }
}

/// A pod is shown as it is now, which may be after several changes.
fn describe(change: &Change, api: &ApiServer) -> String {
    match change {
        Change::Node(name, _) => format!("{name} is {}", if api.is_ready(name) { "ready" } else { "away" }),
        Change::Orders(orders) => format!("{} orders are stored", orders.len()),
        Change::Policy(index) => format!("policy {index} is stored"),
        Change::Pod(change) => {
            let Some(pod) = api.pods.get(&*change.uid.to_string()) else {
                return format!("{} is gone", change.uid);
            };
            let (metadata, status) = (&pod.object.metadata, pod.object.status.clone().unwrap_or_default());
            let marks = metadata.annotations.iter().flatten().map(|(key, _)| key.trim_start_matches(PREFIX));
            let reasons =
                status.conditions.iter().flatten().filter_map(|condition| condition.reason.as_deref());
            let flags = [("gated", pod::is_gated(&pod.object)), ("terminating", pod.is_terminating())];
            let words: Vec<_> =
                [crate::spark::observe::queue_name(&pod.object), pod.node(), status.phase.as_deref()]
                    .into_iter()
                    .flatten()
                    .chain(flags.into_iter().filter_map(|(word, is_so)| is_so.then_some(word)))
                    .chain(reasons)
                    .chain(marks.filter(|mark| ["user", "granted", "order", "unsettled"].contains(mark)))
                    .collect();
            format!("{} of {} cores: {}", change.uid, pod.cores, words.join(" "))
        }
    }
}
