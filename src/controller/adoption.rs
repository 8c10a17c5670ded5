//! Goes through the Spark pods that are in no queue. It finishes the admission of executors whose
//! driver could not be looked up at the time, and adopts or evicts pods that missed the webhook.
//! The rules are in [`crate::spark::unsettled`] and [`crate::spark::adoption`].

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use tracing::warn;

use super::actions::{Cause, report_removal};
use super::calls::{Answer, Call, Caller, Outbox, PodPatch, Reply};
use super::clock::Now;
use crate::allocator::{Name, PodRef, Time, Uid};
use crate::policy::Role;
use crate::spark::adoption::{self, Adoption, LATER, SOON};
use crate::spark::driver_lookup::{Known, MustRead, ReadPods};
use crate::spark::modes::ENFORCING_TAKES;
use crate::spark::{WholePod, observe, pod, unsettled};

const INTERVAL: Duration = Duration::from_millis(250);
const CONCURRENT_PODS: usize = 8;

#[derive(Debug)]
enum Step {
    ReadingPod,
    /// Of a driver: whether its operator's resource is another scheduler's.
    ReadingResource(Box<WholePod>),
    /// The rules have asked for the pod with this name, beside those that were read before.
    ReadingOther(Box<WholePod>, ReadPods, Name),
    Adopting,
    Settling,
    ReadingAfterRefusal,
    Deleting(Cause),
    Evicting(Cause),
}

enum Next {
    Call(Call, Step),
    /// Look at the pod again after this long, if it is still in no queue then.
    Pause(Duration),
    /// With the verb for its Event.
    Removed(&'static str, Cause),
}

#[derive(Debug, Default)]
pub struct Adopter {
    next_round: Duration,
    not_before: HashMap<Uid, Duration>,
    waiting: Vec<PodRef>,
    in_flight: HashMap<Uid, (PodRef, Step)>,
}

impl Adopter {
    pub fn poll(&mut self, known: Known<'_>, outbox: &mut Outbox, now: Now) {
        if known.ledger.governed_since().is_none() {
            return self.waiting.clear();
        }
        if self.waiting.is_empty() && self.in_flight.is_empty() && now.steady >= self.next_round {
            self.not_before.retain(|uid, time| *time > now.steady && known.unadmitted.contains(uid));
            let due = candidates(known).into_iter().filter(|pod| !self.not_before.contains_key(&pod.uid));
            self.waiting = due.rev().cloned().collect();
            self.next_round = now.steady + INTERVAL;
        }
        while self.in_flight.len() < CONCURRENT_PODS
            && let Some(pod) = self.waiting.pop()
        {
            outbox.read_pod(Caller::Adoption(pod.uid.clone()), &pod.namespace, &pod.name);
            self.in_flight.insert(pod.uid.clone(), (pod, Step::ReadingPod));
        }
    }

    pub fn handle(&mut self, uid: Uid, answer: Answer, known: Known<'_>, outbox: &mut Outbox, now: Now) {
        let Some((pod, step)) = self.in_flight.remove(&uid) else { return };
        self.next_round = now.steady + INTERVAL;
        let pause = match advance(&pod, step, answer, known, now.wall) {
            Next::Call(call, step) => {
                outbox.call(Caller::Adoption(uid.clone()), call);
                return drop(self.in_flight.insert(uid, (pod, step)));
            }
            Next::Removed(verb, cause) => {
                report_removal(&pod, verb, cause, outbox);
                LATER
            }
            Next::Pause(pause) => pause,
        };
        self.not_before.insert(uid, now.steady.saturating_add(pause));
    }
}

/// The pods whose turn it is. Of a job that is in no queue yet that is only its first pod, the
/// driver if it has one: the others follow once the ledger has the job.
fn candidates(known: Known<'_>) -> Vec<&PodRef> {
    let mut by_job: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for found in known.unadmitted.iter().filter(|found| found.role == Role::Driver || !found.is_terminating) {
        by_job.entry((&found.pod.namespace, &found.app_id)).or_default().push(found);
    }
    let mut due = Vec::new();
    for ((namespace, id), mut pods) in by_job {
        pods.sort_by_key(|found| (found.role != Role::Driver, found.created));
        let is_known = known.ledger.jobs_named(namespace, id).next().is_some();
        // A driver that is created later and is in no queue was left alone on purpose, as the admission of
        // drivers fails closed.
        let until = known.ledger.ledger().governed_since_in(namespace).map(|since| since + ENFORCING_TAKES);
        due.extend(pods.into_iter().enumerate().filter_map(|(index, found)| {
            let may_be_ours = !found.names_other_scheduler && !found.is_terminating;
            let is_due = match found.role {
                Role::Driver => may_be_ours && Some(found.created) <= until,
                Role::Executor => found.is_unsettled || is_known || may_be_ours && index == 0,
            };
            is_due.then_some(&found.pod)
        }));
    }
    due
}

fn not_admitted(why: impl ToString) -> Cause {
    Cause { reason: "NotAdmitted", message: why.to_string() }
}

/// Spark does not count a deleted executor as a failure. Its driver makes another, and that one is
/// admitted or refused in the usual way.
fn replace(target: &PodRef, pod: &WholePod, why: impl ToString) -> Next {
    let version = pod.metadata.resource_version.clone();
    Next::Call(Call::Delete { pod: target.clone(), force: false, version }, Step::Deleting(not_admitted(why)))
}

/// Like a deletion, it names the version that was judged, so it cannot land after the pod is in a queue.
fn evict(target: &PodRef, pod: &WholePod, why: impl ToString) -> Next {
    let version = pod.metadata.resource_version.clone();
    let call = Call::Evict { pod: target.clone(), dry_run: false, grace: None, version };
    Next::Call(call, Step::Evicting(not_admitted(why)))
}

fn advance(target: &PodRef, step: Step, answer: Answer, known: Known<'_>, now: Time) -> Next {
    match (step, answer) {
        (Step::Deleting(cause), Ok(_)) => Next::Removed("deleted", cause),
        (Step::Evicting(cause), Ok(_)) => Next::Removed("evicted", cause),
        _ if known.ledger.governed_since().is_none() => Next::Pause(SOON),
        (Step::ReadingPod, Ok(Reply::Pod(Some(pod)))) if observe::uid(&pod) == target.uid => {
            if pod::role(&pod) == Some(Role::Driver) && !observe::is_admitted(&pod) {
                return Next::Call(Call::IsForForeignResource(pod.clone()), Step::ReadingResource(pod));
            }
            judge(target, pod, ReadPods::new(), known, now)
        }
        (Step::ReadingResource(pod), Ok(Reply::YesOrNo(false))) => {
            judge(target, pod, ReadPods::new(), known, now)
        }
        (Step::ReadingResource(_), answer) => Next::Pause(if answer.is_ok() { Duration::MAX } else { LATER }),
        (Step::ReadingOther(pod, mut read, name), Ok(Reply::Pod(found))) => {
            read.insert(name, found.into());
            judge(target, pod, read, known, now)
        }
        // An earlier patch that landed late causes the same error.
        (Step::Settling, Err(error)) if error.code == Some(422) => {
            let call = Call::ReadPod { namespace: target.namespace.clone(), name: target.name.clone() };
            Next::Call(call, Step::ReadingAfterRefusal)
        }
        (Step::ReadingAfterRefusal, Ok(Reply::Pod(Some(pod)))) if observe::is_unsettled(&pod) => replace(
            target,
            &pod,
            "its job's rules need fields that cannot change any more; its driver will replace it",
        ),
        // A conflict only means that the pod has changed since it was read.
        (_, Err(error)) if error.is_outdated() => Next::Pause(Duration::ZERO),
        (Step::Evicting(_), Err(error)) => {
            warn!(namespace = %target.namespace, pod = %target.name, %error, "cannot evict a pod yet");
            Next::Pause(LATER)
        }
        (_, Err(error)) => {
            warn!(namespace = %target.namespace, pod = %target.name, %error, "cannot put a pod in its queue yet");
            Next::Pause(SOON)
        }
        _ => Next::Pause(SOON),
    }
}

fn judge(target: &PodRef, pod: Box<WholePod>, read: ReadPods, known: Known<'_>, now: Time) -> Next {
    let (known, patch) = (Known { read: &read, ..known }, |patch| Call::Patch(target.clone(), patch));
    let judged = match pod::role(&pod) {
        Some(_) if observe::is_unsettled(&pod) && observe::is_live_spark_pod(&pod) => {
            unsettled::settle(known, &pod).map(|settled| match settled {
                Ok(Some(changes)) => Next::Call(patch(PodPatch::Whole(changes)), Step::Settling),
                Ok(None) => Next::Pause(SOON),
                Err(refusal) => replace(target, &pod, refusal),
            })
        }
        Some(role) if !observe::is_admitted(&pod) => {
            adoption::judge(known, &pod, role, now).map(|adoption| match adoption {
                Adoption::Adopt(mut changes) => {
                    known.installation.modes.of_pod(&pod).vouch_for_adoption(&mut changes);
                    Next::Call(patch(PodPatch::Metadata(changes)), Step::Adopting)
                }
                Adoption::Evict(refusal) => evict(target, &pod, refusal),
                Adoption::LookAgainAfter(pause) => Next::Pause(pause),
                Adoption::LeaveAlone => Next::Pause(Duration::MAX),
            })
        }
        _ => Ok(Next::Pause(SOON)),
    };
    judged.unwrap_or_else(|MustRead(name)| {
        let call = Call::ReadPod { namespace: target.namespace.clone(), name: name.clone() };
        Next::Call(call, Step::ReadingOther(pod, read, name))
    })
}
