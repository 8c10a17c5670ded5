//! Plays a copy of the cluster forward once.

use std::sync::Arc;

use super::outlook::{LiveApp, Outlook};
use crate::allocator::{Allocator, Constraints, Job, Node, Observed, Shape, Time};
use crate::policy::Policy;
use crate::report::diff::Snapshot;
use crate::resources::Resources;
use crate::simulate::autoscaler::Autoscaler;
use crate::simulate::cluster::{Cluster, Listener};
use crate::simulate::run::Plan;
use crate::simulate::workload::{Fate, Timing, WorkloadJob};

/// How far ahead a play looks.
const HORIZON: i64 = 7 * 24 * 3600;
/// The number of the first live job. The UIDs that a play makes from it are not those of a simulation around it.
const FIRST: usize = usize::MAX / 2;

/// The cluster as it is, and what is expected of each live job.
pub(super) struct Present<'a> {
    snapshot: Snapshot,
    policy: Arc<Policy>,
    apps: &'a [LiveApp],
    outlooks: &'a [Outlook],
    now: Time,
}

/// For each awaited job, the second at which it was given room, or if it had room already, at which it ended.
struct Seen<'a> {
    apps: &'a [LiveApp],
    awaited: Vec<bool>,
    open: usize,
    seconds: Vec<Option<i64>>,
}

impl Seen<'_> {
    fn note(&mut self, job: usize, is_end: bool, now: i64) {
        let index = job - FIRST;
        if self.apps.get(index).is_some_and(|app| app.view.granted.is_some() == is_end)
            && std::mem::take(&mut self.awaited[index])
        {
            (self.seconds[index], self.open) = (Some(now), self.open - 1);
        }
    }
}

impl Listener for Seen<'_> {
    fn start(&mut self, job: usize, now: i64) {
        self.note(job, false, now);
    }

    fn end(&mut self, job: usize, _: Fate, _: Option<String>, now: i64) {
        self.note(job, true, now);
    }
}

impl<'a> Present<'a> {
    /// What is on its way out is taken to be gone, and what is starting to have started. That also spares
    /// the copy its timers.
    pub fn new(
        mut snapshot: Snapshot,
        policy: Arc<Policy>,
        (apps, outlooks): (&'a [LiveApp], &'a [Outlook]),
        now: Time,
    ) -> Self {
        snapshot.quotas.clear();
        snapshot.nodes.sort_by(|a, b| a.name.cmp(&b.name));
        snapshot.nodes.iter_mut().for_each(|node| node.cordoned |= node.not_ready_since.take().is_some());
        snapshot.pods.retain_mut(|observed| {
            let Observed::Spark(pod) = observed else { return true };
            pod.started = pod.bound.as_ref().map(|_| pod.started.unwrap_or(now).min(now));
            pod.is_filtered =
                policy.partitions[policy.partition_named(&pod.job.partition)].scales_to.is_some();
            pod.unschedulable = false;
            pod.terminating.is_none() && pod.deferral.is_none()
        });
        Self { snapshot, policy, apps, outlooks, now }
    }

    /// Plays until all `awaited` jobs have their answer, or the `effort` is spent. `left` gives the seconds
    /// of work that each live job has left. Also returns whether the effort was enough.
    pub fn play(
        &self,
        awaited: &[bool],
        left: impl Fn(usize) -> f64,
        arrivals: impl Iterator<Item = WorkloadJob>,
        effort: u64,
    ) -> (Vec<Option<i64>>, bool) {
        let (start, open) = (self.now.millis() / 1000, awaited.iter().filter(|is| **is).count());
        let seen =
            Seen { apps: self.apps, awaited: awaited.to_vec(), open, seconds: vec![None; awaited.len()] };
        let ledger = self.snapshot.clone().load(self.policy.clone(), self.now);
        let mut cluster = Cluster::new(ledger, seen, Timing::USUAL, effort as usize, start);
        cluster.autoscalers = self.autoscalers(&cluster.ledger);
        for (index, (app, outlook)) in self.apps.iter().zip(self.outlooks).enumerate() {
            if let Some((job, executor)) = executors_of(&cluster.ledger, app) {
                cluster.adopt(FIRST + index, job, outlook.plan(executor, left(index)));
            }
        }
        let mut arrivals = arrivals.zip(FIRST + self.apps.len()..).peekable();
        let mut allowed = cluster.pod_events() + effort;
        cluster.settle();
        while cluster.listener.open > 0 {
            // The allocator's timers need less precision the further ahead they are.
            let timer = cluster.next_timer().map(|due| due.max(cluster.now + (cluster.now - start) / 50));
            let next = [cluster.next_event(), timer, arrivals.peek().map(|(job, _)| job.at)];
            let Some(second) = next.into_iter().flatten().min().filter(|second| *second <= start + HORIZON)
            else {
                break;
            };
            allowed = allowed.saturating_sub(1 + cluster.live_jobs().len() as u64 / 50);
            if cluster.pod_events() > allowed || cluster.has_too_many_pods() {
                return (cluster.listener.seconds, false);
            }
            cluster.advance(second.max(cluster.now + 1));
            while let Some((job, number)) = arrivals.next_if(|(job, _)| job.at <= cluster.now) {
                submit(&mut cluster, number, &job);
            }
            cluster.settle();
        }
        (cluster.listener.seconds, true)
    }

    /// A partition with `scalesTo` gets more nodes like its largest.
    fn autoscalers(&self, ledger: &Allocator) -> Vec<Autoscaler> {
        let autoscaler = |partition: usize| {
            ledger.ledger().scales_to(partition)?;
            let entries =
                self.snapshot.nodes.iter().filter_map(|node| ledger.ledger().nodes().get(&node.name));
            let largest = entries
                .filter(|entry| entry.usable_in == Some(partition))
                .max_by_key(|entry| entry.size.cpu())?;
            Autoscaler::new(
                ledger,
                partition,
                Node { allocatable: largest.size.clone(), ..largest.node.clone()? },
            )
        };
        (0..self.policy.partitions.len()).filter_map(autoscaler).collect()
    }
}

/// The job and the shape that the application's next executor will have.
fn executors_of(ledger: &Allocator, live: &LiveApp) -> Option<(Arc<Job>, Shape)> {
    if let Some(executor) = ledger.executor_of(&live.key) {
        return Some((executor.job.clone(), executor.shape.clone()));
    }
    let (job, sizing) = (&ledger.ledger().app(&live.key)?.job, live.sizing.as_ref());
    let partition = sizing.and_then(|sizing| sizing.partition.clone()).unwrap_or(job.partition.clone());
    Some((
        Arc::new(Job { partition, ..Job::clone(job) }),
        sizing.map(|sizing| sizing.executor.clone()).unwrap_or_default(),
    ))
}

fn submit(cluster: &mut Cluster<Seen<'_>>, number: usize, job: &WorkloadJob) {
    let (policy, user) = (cluster.ledger.policy().clone(), &job.submitter.user);
    let Some((queue, partition)) = job.submitter.queue.clone().zip(job.partition.clone()) else { return };
    if cluster.ledger.check_room_for_app(&queue, user, None).is_err() {
        return;
    }
    let tolerations = &policy.partitions[policy.partition_named(&partition)].pool.tolerations;
    let shape = |requests: &Resources| {
        Shape::new(
            requests.clone(),
            Constraints { tolerations: tolerations.clone(), ..Constraints::default() },
        )
    };
    // Its recorded work includes the start of its pods.
    let plan = Plan::of(job, shape(&job.executor), 0);
    cluster.submit(
        number,
        job.admitted(number, queue, partition, &policy),
        job.driver.as_ref().map(shape),
        plan,
    );
}
