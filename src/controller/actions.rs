//! Carries out the deletions, evictions and other single calls that the allocator decides on.
//!
//! None is retried here. The allocator asks again if a deletion does not show, and it is told of a
//! refused eviction so that it can choose another victim.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use tracing::{info, warn};

use super::allowed_changes::{AllowedChanges, GIVE_UP_AFTER};
use super::calls::{Answer, Call, Caller, Count, Failure, Outbox, PodPatch, Reply};
use super::clock::{Agenda, Now};
use super::events::{Event, Severity};
use crate::allocator::{Allocator, Claim, Name, PodRef, Preemption, Time};
use crate::policy::Role;

/// A burst of actions must not flood the API server.
const CONCURRENT_CALLS: usize = 16;
/// A driver that has not stopped this long after its job's end is deleted. That leaves it more than
/// Kubernetes' usual grace period of 30 s.
const STOP_WITHIN: Duration = Duration::from_secs(80);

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
    /// Ends a driver and keeps its pod.
    Stop(PodRef, Cause),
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

    /// What to do with a pod whose whole job is ended. A driver that has started has a log, so it is
    /// stopped and kept. `None` while it is stopping.
    pub fn end_with_job(pod: PodRef, cause: Cause, ledger: &Allocator, now: Time) -> Option<Self> {
        let driver =
            ledger.pod(&pod.uid).filter(|known| known.role == Role::Driver && known.started.is_some());
        let ended = driver.and_then(|driver| ledger.ledger().app(&driver.job.key)?.history.ended);
        match driver.filter(|_| ended.is_none_or(|ended| now < ended + STOP_WITHIN)) {
            Some(driver) if driver.is_stopping => None,
            Some(_) => Some(Self::Stop(pod, cause)),
            None => Some(Self::Delete { pod, force: false, cause }),
        }
    }

    fn call(&self, ledger: &Allocator) -> Option<Call> {
        let evict = |pod: &PodRef, dry_run| Call::Evict {
            pod: pod.clone(),
            dry_run,
            grace: ledger.eviction_grace(&pod.uid),
            version: None,
        };
        Some(match self {
            Self::Wake(pod) => Call::Patch(pod.clone(), PodPatch::Wake),
            Self::CheckStart(pod) => Call::IsPullingImage(pod.clone()),
            Self::Delete { pod, force, .. } => {
                Call::Delete { pod: pod.clone(), force: *force, version: None }
            }
            Self::Stop(pod, _) => Call::Patch(pod.clone(), PodPatch::Stop),
            Self::Evict(pod, _) => evict(pod, false),
            Self::Preempt { preemption, next, dry_run } => evict(&preemption.victims.get(*next)?.0, *dry_run),
        })
    }
}

#[derive(Debug, Default)]
pub struct Actions {
    waiting: VecDeque<Task>,
    delayed: Agenda<Task>,
    in_flight: HashMap<u64, Task>,
    started: u64,
}

impl Actions {
    pub fn add(&mut self, task: Task) {
        self.waiting.push_back(task);
    }

    /// Adds a task that takes pods from a job which lives on. A pod that may carry an order which the
    /// watch has not shown is spared until that is known, since the order would go with it.
    pub fn add_removal(&mut self, task: Task, allowed: &AllowedChanges, now: Now) {
        let carries_order = match &task {
            Task::Evict(pod, _) | Task::Delete { pod, .. } => allowed.may_carry_order(&pod.uid),
            Task::Preempt { preemption, .. } => {
                preemption.victims.iter().any(|(pod, _)| allowed.may_carry_order(&pod.uid))
            }
            Task::Wake(_) | Task::CheckStart(_) | Task::Stop(..) => false,
        };
        if carries_order { self.delayed.add(now.steady + GIVE_UP_AFTER, task) } else { self.add(task) }
    }

    pub fn poll(&mut self, ledger: &Allocator, outbox: &mut Outbox, now: Now) {
        self.waiting.extend(std::iter::from_fn(|| self.delayed.take_due(now)));
        while self.in_flight.len() < CONCURRENT_CALLS
            && let Some(task) = self.waiting.pop_front()
        {
            let Some(call) = task.call(ledger) else { continue };
            self.started += 1;
            self.in_flight.insert(self.started, task);
            outbox.call(Caller::Actions(self.started), call);
        }
    }

    /// Fails all that waits. Its reasons may no longer hold by the time this replica decides again.
    pub fn abandon(&mut self, ledger: &mut Allocator, outbox: &mut Outbox, now: Now) {
        let later = Now { steady: now.steady + GIVE_UP_AFTER, ..now };
        self.waiting.extend(std::iter::from_fn(|| self.delayed.take_due(later)));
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
        Task::Stop(pod, cause) if answer.is_ok() => report_removal(&pod, "stopped", cause, outbox),
        // A webhook, or a ResourceQuota with the scope Terminating, can refuse the deadline.
        Task::Stop(pod, cause)
            if failure.is_some_and(|error| matches!(error.code, Some(400 | 403 | 422))) =>
        {
            complain(&pod, "cannot stop a driver and keep its log; deleting it");
            return Some(Task::Delete { pod, force: false, cause });
        }
        Task::Stop(pod, _) => complain(&pod, "cannot stop a driver yet"),
        Task::Evict(pod, cause) if answer.is_ok() => report_removal(&pod, "evicted", cause, outbox),
        Task::Evict(..) if failure.is_none() => {}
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

pub fn report_removal(pod: &PodRef, verb: &str, Cause { reason, message }: Cause, outbox: &mut Outbox) {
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
    let Preemption { enforce, queue: starved, claim, .. } = preemption;
    let (reason, verb) = if *enforce { ("Preempted", "") } else { ("WouldBePreempted", "would be ") };
    let message = match claim {
        Claim::Guarantee | Claim::FairShare => format!(
            "{verb}evicted: queue {queue} is above its {}, and queue {starved} is starved below its own",
            claim.as_str()
        ),
        Claim::MinCapacity => format!(
            "{verb}evicted: queue {queue} is above its fair share, and queue {starved} is starved below its minCapacity"
        ),
        _ => format!("{verb}evicted for {} in queue {queue}", claim.as_str()),
    };
    info!(namespace = %victim.namespace, pod = %victim.name, "{message}");
    outbox.counts.push(Count::Preempted { queue: queue.clone(), enforce: *enforce });
    outbox.events.push(Event::on_pod(victim, Severity::Warning, reason, message));
}

fn report_beneficiary(preemption: &Preemption, evicted: usize, outbox: &mut Outbox) {
    let Preemption { enforce, queue, beneficiary, claim, .. } = preemption;
    let (reason, verb) = if *enforce { ("Preempting", "") } else { ("WouldPreempt", "would be ") };
    let message = match (claim.is_within_queue(), claim.as_str()) {
        (true, whom) => format!("{evicted} pod(s) of queue {queue} {verb}evicted for {whom}"),
        (false, share) => {
            format!("{evicted} pod(s) of other queues {verb}evicted to give queue {queue} its {share}")
        }
    };
    if evicted > 0 {
        outbox.events.push(Event::on_pod(beneficiary, Severity::Normal, reason, message));
    }
}
