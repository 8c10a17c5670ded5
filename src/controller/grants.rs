//! Writes grants onto pods, and removes their gates.
//!
//! Each write takes the ledger's word at that moment, and one pod has one write at a time, so retries
//! and reversals cannot land out of order. A write is retried for as long as the pod exists. The pod
//! stays charged meanwhile, since a write that timed out may have landed.

use std::collections::HashMap;
use std::time::Duration;

use backon::ExponentialBackoff;
use tracing::warn;

use super::calls::{Answer, Call, Caller, Outbox, PodPatch};
use super::clock::{Agenda, Now, seeded_backoff};
use super::events::{Event, Severity};
use crate::allocator::{Allocator, Uid};
use crate::spark::patch;

const CONCURRENT_WRITES: usize = 16;
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const FAILURES_BEFORE_EVENT: u32 = 6;

#[derive(Debug, Default)]
struct Write {
    /// Whether the ledger has changed its word since the last write was sent.
    is_outdated: bool,
    failures: u32,
    pauses: Option<Box<ExponentialBackoff>>,
}

#[derive(Debug, Default)]
pub struct Grants {
    /// Each is either on the agenda or in flight.
    by_pod: HashMap<Uid, Write>,
    agenda: Agenda<Uid>,
    in_flight: usize,
}

impl Grants {
    /// Has the pod's gate and annotation brought in line with the ledger.
    pub fn record(&mut self, uid: Uid, now: Now) {
        if !self.by_pod.contains_key(&uid) {
            self.agenda.add(now.steady, uid.clone());
        }
        self.by_pod.entry(uid).or_default().is_outdated = true;
    }

    pub fn poll(&mut self, ledger: &Allocator, outbox: &mut Outbox, now: Now) {
        while self.in_flight < CONCURRENT_WRITES
            && let Some(uid) = self.agenda.take_due(now)
        {
            if let Some((pod, write)) = ledger.pod(&uid).zip(self.by_pod.get_mut(&uid)) {
                write.is_outdated = false;
                self.in_flight += 1;
                let (grant, pin) = (ledger.grant_of(&uid), ledger.ungating(&uid));
                let patch = patch::grant(pod, grant, pin.as_ref(), &ledger.policy().spot_nodes);
                let call = Call::Patch(pod.reference(), PodPatch::Grant { patch, ungates: pin.is_some() });
                outbox.call(Caller::Grants(uid), call);
            } else {
                self.by_pod.remove(&uid);
            }
        }
    }

    pub fn handle(&mut self, uid: Uid, answer: Answer, ledger: &Allocator, outbox: &mut Outbox, now: Now) {
        self.in_flight -= 1;
        let Some((mut write, pod)) = self.by_pod.remove(&uid).zip(ledger.pod(&uid)) else { return };
        let Some(error) = answer.err().filter(|error| error.code != Some(404)) else {
            if write.is_outdated {
                self.record(uid, now);
            }
            return;
        };
        warn!(namespace = %pod.job.namespace, pod = %pod.name, %error, "cannot write a grant yet");
        write.failures += 1;
        if write.failures == FAILURES_BEFORE_EVENT {
            let message = format!("its gate cannot be removed: {error}");
            outbox.events.push(Event::on_pod(&pod.reference(), Severity::Warning, "GrantFailed", message));
        }
        let seed = pod.arrival.micros.cast_unsigned();
        let pause = write.pauses.get_or_insert_with(|| seeded_backoff(LONGEST_PAUSE, seed).into()).next();
        self.agenda.add(now.steady + pause.unwrap_or(LONGEST_PAUSE), uid.clone());
        self.by_pod.insert(uid, write);
    }
}
