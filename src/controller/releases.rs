//! Lets go of the pods that were waiting when their namespace stopped being enforced.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use tracing::warn;

use super::calls::{Answer, Call, Caller, Condition, Outbox, PodPatch};
use super::clock::Now;
use crate::allocator::{PodRef, Uid};
use crate::spark::annotations::WAITING_CONDITION;
use crate::spark::unguarded::{Leftover, UnguardedPod};

const CONCURRENT_CALLS: usize = 16;
const RETRY_AFTER: Duration = Duration::from_secs(2);

/// What has yet to be undone, as the watch last showed it.
#[derive(Debug, Default)]
pub struct Leftovers(BTreeMap<Uid, (PodRef, Leftover)>);

impl Leftovers {
    pub fn set(&mut self, uid: &Uid, pod: Option<&UnguardedPod>) {
        match pod.and_then(|found| Some((found.pod.clone(), found.leftover?))) {
            Some(leftover) => self.0.insert(uid.clone(), leftover),
            None => self.0.remove(uid),
        };
    }
}

#[derive(Debug, Default)]
pub struct Releases {
    in_flight: usize,
    /// The last call for each pod, and when it was sent.
    sent: HashMap<Uid, (Leftover, Duration)>,
}

impl Releases {
    /// A call is repeated until the watch shows its effect.
    pub fn poll(&mut self, leftovers: &Leftovers, outbox: &mut Outbox, now: Now) {
        if leftovers.0.is_empty() {
            return self.sent.clear();
        }
        for (uid, (pod, leftover)) in &leftovers.0 {
            if self.in_flight == CONCURRENT_CALLS {
                return;
            }
            if self.sent.get(uid).is_none_or(|(last, at)| last != leftover || now.steady >= *at + RETRY_AFTER)
            {
                self.sent.insert(uid.clone(), (*leftover, now.steady));
                self.in_flight += 1;
                outbox.call(Caller::Releases, undo(pod.clone(), *leftover));
            }
        }
    }

    pub fn handle(&mut self, answer: Answer) {
        self.in_flight -= 1;
        if let Some(error) = answer.err().filter(|error| !error.is_outdated()) {
            warn!(%error, "cannot release a pod yet");
        }
    }
}

fn undo(pod: PodRef, leftover: Leftover) -> Call {
    match leftover {
        // Spark does not count a deleted executor as a failure, and makes another.
        Leftover::StandIn => Call::Delete { pod, force: false, version: None },
        Leftover::Held => Call::Patch(pod, PodPatch::Release),
        Leftover::WaitingCondition => {
            let (reason, message) =
                ("NotEnforced".to_owned(), "its namespace is no longer enforced".to_owned());
            let condition = Condition { name: WAITING_CONDITION, is_true: false, reason, message };
            Call::Patch(pod, PodPatch::Condition(condition))
        }
    }
}
