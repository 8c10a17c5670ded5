//! Plays everything around the allocator: Spark's drivers, kube-scheduler, the kubelets and autoscalers.
//! The clock moves in whole seconds, and skips those in which nothing is due.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use super::autoscaler::Autoscaler;
use super::run::{Plan, Run};
use super::workload::{Fate, Timing};
use crate::allocator::{
    Action, Allocator, AppKey, Arrival, Barrier, Job, Observed, Outcome, Pod, Preemption, Shape, Sizing,
    Time, Uid,
};
use crate::policy::Role;

/// Is told what becomes of each job. A job is known by the number that it was submitted with.
pub(super) trait Listener {
    /// A pod is added (`sign` 1) or taken off (-1).
    fn count(&mut self, _job: usize, _pod: &Pod, _sign: i8) {}
    /// One of the job's pods has got its room.
    fn start(&mut self, job: usize, now: i64);
    fn preempt(&mut self, _job: usize) {}
    fn end(&mut self, job: usize, fate: Fate, cause: Option<String>, now: i64);
}

pub(super) struct Cluster<L> {
    pub ledger: Allocator,
    pub listener: L,
    pub autoscalers: Vec<Autoscaler>,
    pub now: i64,
    timing: Timing,
    runs: HashMap<usize, Run>,
    numbers: HashMap<AppKey, usize>,
    ends: BTreeSet<(i64, usize)>,
    /// The pods that are on nodes and have yet to start, by when they will and then in the order of their binds.
    starting: BTreeMap<(i64, u64), Uid>,
    /// The jobs whose time of ending has changed in this second.
    moved: Vec<usize>,
    /// How often a pod has been created, bound or removed.
    pod_events: u64,
    /// How many more pods may exist at once. Once there is no room for one, the run is void.
    room_for_pods: Option<usize>,
}

pub(super) fn time(second: i64) -> Time {
    Time::from_millis(second.saturating_mul(1000))
}

/// The clock, and how jobs come in.
impl<L: Listener> Cluster<L> {
    pub fn new(ledger: Allocator, listener: L, timing: Timing, most_pods: usize, now: i64) -> Self {
        let (autoscalers, runs, numbers, ends, starting, moved, pod_events) = Default::default();
        let room_for_pods = Some(most_pods);
        Self {
            ledger,
            listener,
            autoscalers,
            now,
            timing,
            runs,
            numbers,
            ends,
            starting,
            moved,
            pod_events,
            room_for_pods,
        }
    }

    pub fn live_jobs(&self) -> impl ExactSizeIterator<Item = (usize, &AppKey)> {
        self.runs.iter().map(|(number, run)| (*number, &run.job.key))
    }

    pub fn pod_events(&self) -> u64 {
        self.pod_events
    }

    pub fn has_too_many_pods(&self) -> bool {
        self.room_for_pods.is_none()
    }

    pub fn has_work_under_way(&self) -> bool {
        !self.ends.is_empty() || !self.starting.is_empty()
    }

    /// When a job next ends, a pod starts or a node comes.
    pub fn next_event(&self) -> Option<i64> {
        let (end, start) =
            (self.ends.first().map(|end| end.0), self.starting.keys().next().map(|start| start.0));
        self.autoscalers.iter().filter_map(Autoscaler::next_node).chain(end).chain(start).min()
    }

    /// When the allocator or an autoscaler may next act by itself.
    pub fn next_timer(&self) -> Option<i64> {
        let own = self.ledger.next_timer(time(self.now)).map(|due| due.millis().saturating_add(999) / 1000);
        self.autoscalers.iter().filter_map(Autoscaler::next_scan).chain(own).min()
    }

    /// Moves the clock, and lets happen what is due. Submit that second's jobs next, and then call `settle`.
    pub fn advance(&mut self, second: i64) {
        self.now = second;
        while let Some((_, number)) = self.ends.first().copied().filter(|(due, _)| *due <= second) {
            self.end(number, Fate::Finished, None);
        }
        while let Some(due) = self.starting.first_entry().filter(|first| first.key().0 <= second) {
            let uid = due.remove();
            self.start(&uid);
        }
        self.autoscalers.iter_mut().for_each(|autoscaler| autoscaler.deliver(&mut self.ledger, second));
    }

    /// Lets the allocator decide until no more pods come or go in this second.
    pub fn settle(&mut self) {
        let mut seen = None;
        while seen.replace(self.pod_events) != Some(self.pod_events) {
            self.ledger.tick(time(self.now)).into_iter().for_each(|action| self.perform(action));
            // A pod that was granted before it had a node gets one without an action.
            self.ledger.ledger().pod_index().unbound.clone().iter().for_each(|uid| self.bind(uid));
        }
        let due = self.now + self.timing.node_start;
        self.autoscalers.iter_mut().for_each(|autoscaler| autoscaler.order(&self.ledger, due));
        for number in self.moved.drain(..) {
            let Some(run) = self.runs.get_mut(&number) else { continue };
            let ends = run.done_at();
            if let Some(old) = std::mem::replace(&mut run.ends, ends) {
                self.ends.remove(&(old, number));
            }
            self.ends.extend(ends.map(|second| (second, number)));
        }
    }

    /// Creates a job's driver, or in client mode its executors.
    pub fn submit(&mut self, number: usize, job: Arc<Job>, driver: Option<Shape>, plan: Plan) {
        let (sizing, count) = (Sizing::of(plan.executor.clone(), plan.executors), plan.executors);
        let uid = if let AppKey::Driver(uid) = &job.key { Some(uid.clone()) } else { None };
        self.numbers.insert(job.key.clone(), number);
        self.runs.insert(number, Run::new(plan, job.clone(), uid.clone(), self.now));
        let Some((uid, shape)) = uid.zip(driver) else { return self.add_executors(number, count) };
        self.create(number, uid.clone(), Role::Driver, job, shape);
        self.ledger.set_sizing(&uid, sizing);
    }

    /// Takes on a job whose pods are in the ledger already. `job` is what its executors carry.
    pub fn adopt(&mut self, number: usize, job: Arc<Job>, plan: Plan) {
        let ledger = self.ledger.ledger();
        let Some(app) = ledger.app(&job.key) else { return };
        self.numbers.insert(job.key.clone(), number);
        let mut run = Run::new(plan, job, app.pods.driver.clone(), self.now);
        run.executors = app.pods.executors.iter().map(|(_, uid)| uid.clone()).collect();
        let bound = ledger.entries(app).filter(|entry| entry.pod.bound.is_some());
        let bound: Vec<_> = bound.map(|entry| (entry.pod.uid.clone(), entry.pod.role)).collect();
        self.runs.insert(number, run);
        bound.into_iter().for_each(|(uid, role)| self.start_soon(number, uid, role));
    }
}

/// The life of a pod.
impl<L: Listener> Cluster<L> {
    fn add_executors(&mut self, number: usize, count: u32) {
        for _ in 0..count {
            let Some(run) = self.runs.get_mut(&number).filter(|_| self.room_for_pods.is_some()) else {
                return;
            };
            if run.executors.len() > 2 * (run.plan.executors as usize).max(8) && count == 1 {
                run.executors.retain(|uid| self.ledger.pod(uid).is_some());
            }
            let uid = Uid::numbered(number as u64, self.pod_events + 1);
            run.executors.push(uid.clone());
            let (job, shape) = (run.job.clone(), run.plan.executor.clone());
            self.create(number, uid, Role::Executor, job, shape);
        }
    }

    fn create(&mut self, number: usize, uid: Uid, role: Role, job: Arc<Job>, shape: Shape) {
        self.pod_events += 1;
        self.room_for_pods = self.room_for_pods.and_then(|room| room.checked_sub(1));
        let arrival = Arrival { created: time(self.now), micros: self.pod_events as i64 };
        let mut pod = Pod::gated(uid, job.id.clone(), role, job, arrival, shape);
        let partition = self.ledger.policy().partition_named(&pod.job.partition);
        pod.is_filtered = self.autoscalers.iter().any(|autoscaler| autoscaler.partition == partition);
        self.listener.count(number, &pod, 1);
        self.ledger.observe(Observed::Spark(Box::new(pod)), time(self.now));
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Record(uid) => self.bind(&uid),
            Action::Delete { pod, cause, .. } => self.lose(&pod.uid, cause.ends_job(), &cause.to_string()),
            Action::Preempt(Preemption { victims, enforce: true, .. }) => {
                for (victim, _) in victims {
                    let Some((number, _)) = self.find(&victim.uid) else { continue };
                    self.listener.preempt(number);
                    self.lose(&victim.uid, false, "its driver was preempted");
                }
            }
            // The other actions need nothing: a job's size is known from the start, and no node ever
            // turns a pod away.
            _ => {}
        }
    }

    fn find(&self, uid: &Uid) -> Option<(usize, &Pod)> {
        let pod = self.ledger.pod(uid)?;
        Some((*self.numbers.get(&pod.job.key)?, pod))
    }

    /// Puts a granted pod on the node that is reserved for it.
    fn bind(&mut self, uid: &Uid) {
        let Some((number, pod)) = self.find(uid).filter(|(_, pod)| pod.bound.is_none()) else { return };
        let Some(((grant, Some(node)), run)) = self.ledger.reservation(uid).zip(self.runs.get(&number))
        else {
            return;
        };
        let (mut pod, now) = (pod.clone(), time(self.now));
        self.listener.count(number, &pod, -1);
        (pod.barrier, pod.grant, pod.bound) =
            (Barrier::Filter, Some(grant.clone()), Some((node.clone(), now)));
        // The ledger is told now, which spares it a round in each second of the start.
        pod.started = Some(time(self.now + run.plan.start_of(pod.role)));
        self.listener.count(number, &pod, 1);
        self.listener.start(number, self.now);
        let role = pod.role;
        self.ledger.observe(Observed::Spark(Box::new(pod)), now);
        self.start_soon(number, uid.clone(), role);
    }

    fn start_soon(&mut self, number: usize, uid: Uid, role: Role) {
        self.pod_events += 1;
        match self.runs.get(&number).map_or(0, |run| run.plan.start_of(role)) {
            0 => self.start(&uid),
            seconds => drop(self.starting.insert((self.now + seconds, self.pod_events), uid)),
        }
    }

    fn start(&mut self, uid: &Uid) {
        let Some((number, role)) = self.find(uid).map(|(number, pod)| (number, pod.role)) else { return };
        let Some(run) = self.runs.get_mut(&number) else { return };
        if role == Role::Executor || !run.plan.is_elastic {
            run.add_worker(self.now);
            self.moved.push(number);
        }
        if role == Role::Driver {
            let lacking = run.plan.executors.saturating_sub(run.executors.len() as u32);
            self.add_executors(number, lacking);
        }
    }

    /// Takes a pod from its job. That replaces an executor, and ends for this cause if it loses its driver.
    fn lose(&mut self, uid: &Uid, ends_job: bool, cause: &str) {
        let Some((number, pod)) = self.find(uid) else { return };
        if ends_job || pod.role == Role::Driver {
            return self.end(number, Fate::Killed, Some(cause.to_owned()));
        }
        let worked =
            pod.started.map(|started| self.now - started.millis() / 1000).filter(|worked| *worked >= 0);
        if let Some((run, worked)) = self.runs.get_mut(&number).zip(worked) {
            run.lose_worker(worked, self.timing.task, self.now);
            self.moved.push(number);
        }
        self.remove(number, uid.clone(), Outcome::Killed);
        self.add_executors(number, 1);
    }

    fn remove(&mut self, number: usize, uid: Uid, outcome: Outcome) {
        let Some(pod) = self.ledger.pod(&uid) else { return };
        self.listener.count(number, pod, -1);
        self.pod_events += 1;
        self.room_for_pods = self.room_for_pods.map(|room| room + 1);
        self.ledger.observe(Observed::Gone { uid, outcome: Some(outcome) }, time(self.now));
    }

    fn end(&mut self, number: usize, fate: Fate, cause: Option<String>) {
        let Some(run) = self.runs.remove(&number) else { return };
        self.numbers.remove(&run.job.key);
        if let Some(second) = run.ends {
            self.ends.remove(&(second, number));
        }
        let outcome = if fate == Fate::Finished { Outcome::Succeeded } else { Outcome::Killed };
        run.executors.into_iter().chain(run.driver).for_each(|uid| self.remove(number, uid, outcome));
        self.listener.end(number, fate, cause, self.now);
    }
}
