//! Carries out the deletions, evictions and other single calls that the allocator decides on.
//!
//! None is retried here. The allocator asks again if a deletion does not show, and it is told of a
//! refused eviction so that it can choose another victim.

use std::collections::{HashMap, VecDeque};

use tracing::{info, warn};

use super::calls::{Answer, Call, Caller, Count, Failure, Outbox, PodPatch, Reply};
use super::clock::Now;
use super::events::{Event, Severity};
use crate::allocator::{Allocator, Name, PodRef, Preemption};

/// A burst of actions must not flood the API server.
const CONCURRENT_CALLS: usize = 16;

/// Why a pod is removed: a fixed word and a sentence, for its Event.
#[derive(Debug)]
pub struct Cause {
    pub reason: &'static str,
    pub message: String,
}

#[derive(Debug)]
pub enum Task {
    Wake(PodRef),
    CheckStart(PodRef),
    Delete {
        pod: PodRef,
        force: bool,
        cause: Cause,
    },
    Evict(PodRef, Cause),
    /// `next` is the index of the victim whose turn it is.
    Preempt {
        preemption: Preemption,
        next: usize,
        dry_run: bool,
    },
}

impl Task {
    /// Where several victims must go, all are tried first: evicting only some would help nobody.
    pub fn preempt(preemption: Preemption) -> Self {
        Self::Preempt { dry_run: preemption.victims.len() > 1, next: 0, preemption }
    }

    fn call(&self) -> Option<Call> {
        Some(match self {
            Self::Wake(pod) => Call::Patch(pod.clone(), PodPatch::Wake),
            Self::CheckStart(pod) => Call::IsPullingImage(pod.clone()),
            Self::Delete { pod, force, .. } => Call::Delete { pod: pod.clone(), force: *force },
            Self::Evict(pod, _) => Call::Evict { pod: pod.clone(), dry_run: false },
            Self::Preempt { preemption, next, dry_run } => {
                Call::Evict { pod: preemption.victims.get(*next)?.0.clone(), dry_run: *dry_run }
            }
        })
    }
}

#[derive(Debug, Default)]
pub struct Actions {
    waiting: VecDeque<Task>,
    in_flight: HashMap<u64, Task>,
    started: u64,
}

impl Actions {
    pub fn add(&mut self, task: Task) {
        self.waiting.push_back(task);
    }

    pub fn poll(&mut self, outbox: &mut Outbox) {
        while self.in_flight.len() < CONCURRENT_CALLS
            && let Some(task) = self.waiting.pop_front()
        {
            let Some(call) = task.call() else { continue };
            self.started += 1;
            self.in_flight.insert(self.started, task);
            outbox.call(Caller::Actions(self.started), call);
        }
    }

    /// Fails all that waits. Its reasons may no longer hold by the time this replica decides again.
    pub fn abandon(&mut self, ledger: &mut Allocator, outbox: &mut Outbox, now: Now) {
        for task in std::mem::take(&mut self.waiting) {
            finish(task, Err(Failure::not_leader()), ledger, outbox, now);
        }
    }

    pub fn handle(&mut self, id: u64, answer: Answer, ledger: &mut Allocator, outbox: &mut Outbox, now: Now) {
        let rest = self.in_flight.remove(&id).and_then(|task| finish(task, answer, ledger, outbox, now));
        rest.into_iter().for_each(|task| self.waiting.push_front(task));
    }
}

/// Returns what is left to do of the task.
fn finish(task: Task, answer: Answer, ledger: &mut Allocator, outbox: &mut Outbox, now: Now) -> Option<Task> {
    let failure = answer.as_ref().err().filter(|error| !error.is_outdated());
    let complain = |pod: &PodRef, what: &str| {
        failure.inspect(|error| warn!(namespace = %pod.namespace, pod = %pod.name, %error, "{what}"));
    };
    match task {
        Task::Wake(pod) => complain(&pod, "cannot wake a pod"),
        Task::CheckStart(pod) if matches!(answer, Ok(Reply::YesOrNo(false))) => {
            ledger.confirm_stall(&pod.uid)
        }
        Task::CheckStart(pod) => complain(&pod, "cannot read a pod's Events"),
        Task::Delete { pod, cause, .. } if answer.is_ok() => report_removal(&pod, "deleted", cause, outbox),
        Task::Delete { pod, .. } => complain(&pod, "cannot delete a pod yet"),
        Task::Evict(pod, cause) if failure.is_none() => report_removal(&pod, "evicted", cause, outbox),
        Task::Evict(pod, _) => {
            complain(&pod, "cannot evict a pod yet");
            ledger.postpone_eviction(&pod.uid, now.wall);
        }
        Task::Preempt { preemption, next, dry_run } => {
            let (victims, (victim, queue)) = (&preemption.victims, preemption.victims.get(next)?);
            let evicted = if dry_run { 0 } else { next + usize::from(failure.is_none()) };
            if failure.is_some() {
                complain(victim, "an eviction was refused; looking for other victims");
                let untouched: Vec<_> =
                    victims.iter().skip(evicted).map(|(pod, _)| pod.uid.clone()).collect();
                ledger.eviction_refused(&victim.uid, &untouched, now.wall);
            } else if !dry_run {
                report_victim(&preemption, victim, queue, outbox);
            }
            if failure.is_none() && evicted < victims.len() {
                let next = (next + 1) % victims.len();
                return Some(Task::Preempt { preemption, next, dry_run: dry_run && next > 0 });
            }
            report_beneficiary(&preemption, evicted, outbox);
        }
    }
    None
}

fn report_removal(pod: &PodRef, verb: &str, Cause { reason, message }: Cause, outbox: &mut Outbox) {
    info!(namespace = %pod.namespace, pod = %pod.name, reason, "{verb} a pod");
    outbox.counts.push(Count::Deleted { reason });
    let message = format!("{verb} by Sparkyard: {message}");
    outbox.events.push(Event::on_pod(pod, Severity::Warning, reason, message));
}

/// Says what a preemption would do, where the policy only observes.
pub fn report_observed(preemption: &Preemption, outbox: &mut Outbox) {
    preemption.victims.iter().for_each(|(victim, queue)| report_victim(preemption, victim, queue, outbox));
    report_beneficiary(preemption, preemption.victims.len(), outbox);
}

fn report_victim(preemption: &Preemption, victim: &PodRef, queue: &Name, outbox: &mut Outbox) {
    let Preemption { enforce, queue: starved, .. } = preemption;
    let (reason, verb) = if *enforce { ("Preempted", "") } else { ("WouldBePreempted", "would be ") };
    let message = format!(
        "{verb}evicted: queue {queue} is above its guarantee, and queue {starved} is starved below its own"
    );
    info!(namespace = %victim.namespace, pod = %victim.name, "{message}");
    outbox.counts.push(Count::Preempted { queue: queue.clone(), enforce: *enforce });
    outbox.events.push(Event::on_pod(victim, Severity::Warning, reason, message));
}

fn report_beneficiary(preemption: &Preemption, evicted: usize, outbox: &mut Outbox) {
    let Preemption { enforce, queue, beneficiary, .. } = preemption;
    let (reason, verb) = if *enforce { ("Preempting", "") } else { ("WouldPreempt", "would be ") };
    let message =
        format!("{evicted} pod(s) of other queues {verb}evicted to give queue {queue} its guarantee");
    if evicted > 0 {
        outbox.events.push(Event::on_pod(beneficiary, Severity::Normal, reason, message));
    }
}
