//! Plays everything around the allocator: users who submit, Spark's drivers, and a cluster in which
//! a granted pod runs at once. The clock moves in whole seconds, and skips those in which nothing is due.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::ensure;
use foldhash::HashMap;

use super::admission::SimulatedAdmission;
use super::figures::{Fate, Figures};
use super::recorder::Recorder;
use super::workload::{Workload, seconds_for};
use crate::allocator::{
    Action, Allocator, AppKey, Arrival, Barrier, ClientKey, ConfSource, Constraints, Ending, Job, Name, Node,
    Observed, Outcome, Pod, Preemption, Shape, Sizing, Time, Uid,
};
use crate::policy::{Policy, Role};
use crate::report;
use crate::resources::Resources;

/// The most pods that may exist at once. Each takes about a KiB.
const MAX_LIVE_PODS: usize = 2_000_000;
/// With nothing running and nothing to come, the waiting jobs are given up on after this long.
const STALL_SECONDS: i64 = 24 * 3600;

/// A job that has been admitted and has not ended.
struct LiveJob {
    job: Arc<Job>,
    driver: Option<Uid>,
    /// The executors that were created. Some of them may be gone.
    executors: Vec<Uid>,
    created: u64,
    /// The number of running pods that do the job's work.
    workers: u32,
    /// The work that was left at the second `since`.
    work_left: i64,
    since: i64,
    ends: Option<i64>,
}

pub(super) struct Simulation<'a> {
    workload: &'a Workload,
    ledger: Allocator,
    admission: SimulatedAdmission,
    recorder: Recorder<'a>,
    now: i64,
    /// The live jobs, by their index in the workload, which is also their id.
    runs: HashMap<usize, LiveJob>,
    ends: BTreeSet<(i64, usize)>,
    /// The jobs whose time of ending has changed in this second.
    moved: Vec<usize>,
    submitted: usize,
    arrivals: i64,
    live_pods: usize,
    /// Whether a pod has come or gone since the allocator last decided.
    has_changed: bool,
}

/// Plays the workload under one policy. `progress` is told of each job that is done with.
pub fn play(
    name: &str,
    policy: Policy,
    workload: &Workload,
    progress: &dyn Fn(u64),
) -> anyhow::Result<Figures> {
    let mut simulation = Simulation::new(policy, workload);
    while let Some(next) = simulation.next_second() {
        let before = simulation.submitted - simulation.runs.len();
        simulation.step(next)?;
        progress((simulation.submitted - simulation.runs.len() - before) as u64);
    }
    Ok(simulation.into_figures(name))
}

fn time(second: i64) -> Time {
    Time(second.saturating_mul(1000))
}

fn shape(requests: &Resources) -> Shape {
    Shape::new(requests.clone(), Constraints::default())
}

impl<'a> Simulation<'a> {
    pub fn new(policy: Policy, workload: &'a Workload) -> Self {
        let policy = Arc::new(policy.taking_every_node());
        let mut ledger = Allocator::new(policy.clone());
        let groups = workload.nodes.iter().flat_map(|group| std::iter::repeat_n(group, group.count as usize));
        for (number, group) in groups.enumerate() {
            let partition = policy.partitions.iter().find(|partition| partition.name == group.partition);
            let node = Node {
                name: format!("node-{number:06}").into(),
                labels: partition.map(|partition| partition.pool.selector.clone()).unwrap_or_default(),
                allocatable: group.size.clone(),
                ..Node::default()
            };
            ledger.set_node(&node.name.clone(), Some(node));
        }
        // Works out the guarantees.
        ledger.tick(time(-1));
        Self {
            workload,
            recorder: Recorder::new(workload),
            ledger,
            admission: SimulatedAdmission::default(),
            now: -1,
            runs: HashMap::default(),
            ends: BTreeSet::new(),
            moved: Vec::new(),
            submitted: 0,
            arrivals: 0,
            live_pods: 0,
            has_changed: false,
        }
    }

    /// When something can next happen; `None` once all jobs have ended or are stuck.
    pub fn next_second(&self) -> Option<i64> {
        let submission = self.workload.jobs.get(self.submitted).map(|job| job.at);
        let event = submission.into_iter().chain(self.ends.first().map(|(second, _)| *second)).min();
        let timer = self.ledger.next_timer(time(self.now)).map(|due| due.0.saturating_add(999) / 1000);
        let is_of_use = |second: &i64| {
            event.is_some()
                || !self.runs.is_empty() && *second <= self.recorder.last_activity() + STALL_SECONDS
        };
        event.into_iter().chain(timer.filter(is_of_use)).min().map(|second| second.max(self.now + 1))
    }

    pub fn step(&mut self, second: i64) -> anyhow::Result<()> {
        self.now = second;
        while let Some((_, index)) = self.ends.first().copied().filter(|(due, _)| *due <= second) {
            self.end(index, Fate::Finished, None);
        }
        while self.workload.jobs.get(self.submitted).is_some_and(|job| job.at <= second) {
            self.submit(self.submitted);
            self.submitted += 1;
            self.check_size()?;
        }
        loop {
            self.has_changed = false;
            for action in self.ledger.tick(time(second)) {
                self.perform(action);
                self.check_size()?;
            }
            if !self.has_changed {
                break;
            }
        }
        self.plan_ends();
        self.recorder.sample(&self.ledger, second);
        Ok(())
    }

    fn check_size(&self) -> anyhow::Result<()> {
        ensure!(
            self.live_pods <= MAX_LIVE_PODS,
            "more than {MAX_LIVE_PODS} pods exist at once; give the jobs fewer executors or the cluster more nodes"
        );
        Ok(())
    }

    pub fn into_figures(mut self, name: &str) -> Figures {
        for (index, run) in &self.runs {
            let app = report::app_view(&self.ledger, &run.job.key, time(self.now));
            self.recorder.give_up(*index, app.and_then(|app| app.diagnostics));
        }
        let sizes = self.ledger.partition_sizes();
        self.recorder.into_figures(name, self.ledger.policy(), sizes, self.admission.replaced)
    }

    fn submit(&mut self, index: usize) {
        let spec = &self.workload.jobs[index];
        let queue = match self.admission.place(&self.ledger, &spec.submitter) {
            Ok(queue) => queue,
            Err(refusal) => {
                return self.recorder.end(index, Fate::Refused, Some(refusal.to_string()), self.now);
            }
        };
        let usual = || self.ledger.policy().lineage(&queue).queue.settings.default_partition.as_str().into();
        let partition = spec.partition.clone().unwrap_or_else(usual);
        self.recorder.place(index, &queue, &partition, &self.ledger);
        if let Err(refusal) = self.admission.check(&self.ledger, spec, &queue, &partition) {
            return self.recorder.end(index, Fate::Refused, Some(refusal.to_string()), self.now);
        }
        let (id, namespace, user) =
            (Name::from(index.to_string()), &spec.submitter.namespace, &spec.submitter.user);
        let driver = spec.driver.as_ref().map(|_| Uid::numbered(index as u64, 0));
        let client = || {
            let (namespace, id, user, queue) = (namespace.clone(), id.clone(), user.clone(), queue.clone());
            AppKey::Client(Arc::new(ClientKey { namespace, id, user, queue }))
        };
        let job = Arc::new(Job {
            key: driver.clone().map_or_else(client, AppKey::Driver),
            namespace: namespace.clone(),
            id,
            name: spec.name.clone(),
            user: user.clone(),
            lifetime: self.ledger.policy().lineage(&queue).queue.settings.max_lifetime,
            queue,
            partition,
            priority: spec.priority,
            min_executors: spec.min_executors,
            account: user.clone(),
            terms: None,
            conf: ConfSource::default(),
            source: None,
            amendment: None,
        });
        let run = LiveJob {
            job: job.clone(),
            driver: driver.clone(),
            executors: Vec::new(),
            created: 0,
            workers: 0,
            work_left: spec.work,
            since: self.now,
            ends: None,
        };
        self.runs.insert(index, run);
        self.recorder.admit(index, self.now);
        let (Some(uid), Some(requests)) = (driver, &spec.driver) else {
            return self.add_executors(index, spec.executors);
        };
        self.create(index, uid.clone(), Role::Driver, job, requests);
        let (executor, count) = (shape(&spec.executor), spec.executors);
        self.ledger.set_sizing(&uid, Sizing { executor, initial: count, most: count, guessed: false });
    }

    fn add_executors(&mut self, index: usize, count: u32) {
        let spec = &self.workload.jobs[index];
        for _ in 0..count {
            let Some(run) = self.runs.get_mut(&index) else { return };
            if run.executors.len() > 2 * spec.executors as usize {
                run.executors.retain(|uid| self.ledger.pod(uid).is_some());
            }
            run.created += 1;
            let (uid, job) = (Uid::numbered(index as u64, run.created), run.job.clone());
            run.executors.push(uid.clone());
            self.create(index, uid, Role::Executor, job, &spec.executor);
        }
    }

    fn create(&mut self, index: usize, uid: Uid, role: Role, job: Arc<Job>, requests: &Resources) {
        (self.arrivals, self.live_pods, self.has_changed) = (self.arrivals + 1, self.live_pods + 1, true);
        let arrival = Arrival { created: time(self.now), micros: self.arrivals };
        let pod = Pod::gated(uid, job.id.clone(), role, job, arrival, shape(requests));
        self.recorder.count(index, &pod, 1);
        self.ledger.observe(Observed::Spark(Box::new(pod)), time(self.now));
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Record(uid) => self.start(&uid),
            Action::Delete { pod, cause, .. } => {
                // A live driver in client mode asks again for the executors that were deleted.
                let is_fatal = !matches!(cause, Ending::Abandoned { .. });
                self.lose(&pod.uid, is_fatal.then(|| cause.to_string()));
            }
            Action::Preempt(Preemption { victims, enforce: true, .. }) => {
                for (victim, _) in victims {
                    let Some((index, pod)) = self.find(&victim.uid) else { continue };
                    let cause = (pod.role == Role::Driver).then(|| "its driver was preempted".to_owned());
                    self.recorder.preempt(index);
                    self.lose(&victim.uid, cause);
                }
            }
            // The other actions need nothing: a job's size is known from the start, and no node ever
            // turns a pod away.
            _ => {}
        }
    }

    fn find(&self, uid: &Uid) -> Option<(usize, &Pod)> {
        let pod = self.ledger.pod(uid)?;
        Some((pod.job.id.parse().ok()?, pod))
    }

    fn start(&mut self, uid: &Uid) {
        let Some((index, pod)) = self.find(uid).filter(|(_, pod)| pod.bound.is_none()) else { return };
        let (mut pod, now) = (pod.clone(), time(self.now));
        let Some((grant, node)) = self.ledger.reservation(uid) else { return };
        self.recorder.count(index, &pod, -1);
        (pod.barrier, pod.grant, pod.started) = (Barrier::Filter, Some(grant.clone()), Some(now));
        pod.bound = Some((node.cloned().unwrap_or_else(|| "autoscaled".into()), now));
        self.recorder.count(index, &pod, 1);
        self.recorder.start(index, self.now);
        let (role, executors) = (pod.role, self.workload.jobs[index].executors);
        self.ledger.observe(Observed::Spark(Box::new(pod)), now);
        if role == Role::Driver && executors > 0 {
            self.add_executors(index, executors);
        } else {
            self.change_workers(index, 1);
        }
    }

    fn change_workers(&mut self, index: usize, change: i32) {
        let Some(run) = self.runs.get_mut(&index) else { return };
        run.work_left -= i64::from(run.workers) * (self.now - run.since);
        (run.workers, run.since) = (run.workers.saturating_add_signed(change), self.now);
        if self.moved.last() != Some(&index) {
            self.moved.push(index);
        }
    }

    fn plan_ends(&mut self) {
        for index in self.moved.drain(..) {
            let Some(run) = self.runs.get_mut(&index) else { continue };
            let ends = (run.workers > 0).then(|| run.since + seconds_for(run.work_left, run.workers));
            if let Some(old) = std::mem::replace(&mut run.ends, ends) {
                self.ends.remove(&(old, index));
            }
            self.ends.extend(ends.map(|second| (second, index)));
        }
    }

    /// Takes a pod from its job, which replaces it unless there is a `fatal` cause.
    fn lose(&mut self, uid: &Uid, fatal: Option<String>) {
        let Some((index, pod)) = self.find(uid) else { return };
        if fatal.is_some() {
            return self.end(index, Fate::Killed, fatal);
        }
        if pod.bound.is_some() {
            self.change_workers(index, -1);
        }
        self.remove(index, uid.clone(), Outcome::Killed);
        self.add_executors(index, 1);
    }

    fn remove(&mut self, index: usize, uid: Uid, outcome: Outcome) {
        let Some(pod) = self.ledger.pod(&uid) else { return };
        self.recorder.count(index, pod, -1);
        (self.live_pods, self.has_changed) = (self.live_pods - 1, true);
        self.ledger.observe(Observed::Gone { uid, outcome: Some(outcome) }, time(self.now));
    }

    fn end(&mut self, index: usize, fate: Fate, cause: Option<String>) {
        let Some(run) = self.runs.remove(&index) else { return };
        if let Some(second) = run.ends {
            self.ends.remove(&(second, index));
        }
        let outcome = if fate == Fate::Finished { Outcome::Succeeded } else { Outcome::Killed };
        run.executors.into_iter().chain(run.driver).for_each(|uid| self.remove(index, uid, outcome));
        self.recorder.end(index, fate, cause, self.now);
    }
}
