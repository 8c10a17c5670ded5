//! Keeps the waiting condition on pods current, at a cost that grows with applications, not pods.
//!
//! A round first reads what each application's pods should say, and then writes what is outdated.

use std::collections::HashMap;
use std::time::Duration;

use tracing::warn;

use super::calls::{Answer, Call, Caller, Condition, Outbox, PodPatch};
use super::clock::Now;
use super::events::{Event, Severity};
use crate::allocator::{Allocator, AppKey, Uid, Wait};
use crate::report::{self, LinePosition, WaitCondition};
use crate::spark::annotations::WAITING_CONDITION;

const INTERVAL: Duration = Duration::from_millis(500);
/// A while after the last change to a Spark pod, rounds come only this often.
const CALM_INTERVAL: Duration = Duration::from_secs(5);
/// Admission and filter wait while the controller reads, so it reads only this many applications at a time.
const APPS_PER_POLL: usize = 250;
/// A message whose reason is the same is rewritten at most this often.
const REWORD_AFTER: Duration = Duration::from_secs(5);
/// Every driver is sized for a moment, and every pod is behind until the next pass. Neither is worth two writes.
const MENTION_PASSING_AFTER: Duration = Duration::from_secs(2);
const WRITES_PER_ROUND: usize = 100;
const CONCURRENT_WRITES: usize = 4;

/// What a pod's condition says.
#[derive(Debug)]
struct Shown {
    /// The last one that was written.
    condition: Option<WaitCondition>,
    since: Duration,
    has_event: bool,
}

fn reason(wanted: &WaitCondition) -> Option<&str> {
    wanted.wait.as_ref().map(|(wait, _)| wait.reason())
}

impl Shown {
    fn is_outdated_by(&self, wanted: &WaitCondition, now: Now) -> bool {
        match &self.condition {
            Some(shown) if reason(shown) == reason(wanted) => {
                shown != wanted && now.steady >= self.since + REWORD_AFTER
            }
            _ => {
                !matches!(wanted.wait, Some((Wait::Sizing | Wait::Behind { .. }, _)))
                    || now.steady >= self.since + MENTION_PASSING_AFTER
            }
        }
    }
}

#[derive(Debug, Default)]
pub struct Conditions {
    shown: HashMap<Uid, Shown>,
    next_round: Duration,
    /// The count of the ledger's changes, and when it last rose.
    last_change: (u64, Duration),
    /// The applications that this round has yet to read, each with its position in line.
    unread: Vec<(AppKey, Option<LinePosition>)>,
    read: Vec<WaitCondition>,
    /// The most overdue comes last.
    unwritten: Vec<WaitCondition>,
    in_flight: HashMap<Uid, WaitCondition>,
}

impl Conditions {
    pub fn poll(&mut self, ledger: &Allocator, changes: u64, outbox: &mut Outbox, now: Now) {
        if changes != self.last_change.0 {
            self.last_change = (changes, now.steady);
        }
        let is_calm = self.next_round > self.last_change.1 + MENTION_PASSING_AFTER + 2 * INTERVAL;
        let pause = if is_calm { CALM_INTERVAL - INTERVAL } else { Duration::ZERO };
        let is_idle = self.unread.is_empty() && self.unwritten.is_empty() && self.in_flight.is_empty();
        if is_idle && now.steady >= self.next_round + pause {
            let positions = report::positions(ledger);
            let with_position = |key: AppKey| (key.clone(), positions.get(&key).copied());
            self.unread = report::app_keys(ledger).into_iter().map(with_position).collect();
            self.next_round = now.steady + INTERVAL;
        }
        if !self.unread.is_empty() {
            for (key, position) in self.unread.drain(self.unread.len().saturating_sub(APPS_PER_POLL)..) {
                self.read.extend(report::wait_conditions(ledger, &key, position));
            }
            if self.unread.is_empty() {
                self.choose_writes(now);
            }
        }
        while self.in_flight.len() < CONCURRENT_WRITES
            && let Some(wanted) = self.unwritten.pop()
        {
            let (reason, message) = match &wanted.wait {
                Some((wait, message)) => (wait.reason().to_owned(), message.clone()),
                None => ("Granted".to_owned(), "nothing waits here any more".to_owned()),
            };
            let condition =
                Condition { name: WAITING_CONDITION, is_true: wanted.wait.is_some(), reason, message };
            let call = Call::Patch(wanted.pod.clone(), PodPatch::Condition(condition));
            outbox.call(Caller::Conditions(wanted.pod.uid.clone()), call);
            self.in_flight.insert(wanted.pod.uid.clone(), wanted);
        }
    }

    fn choose_writes(&mut self, now: Now) {
        let (mut before, mut due) = (std::mem::take(&mut self.shown), Vec::new());
        for wanted in std::mem::take(&mut self.read) {
            let uid = wanted.pod.uid.clone();
            let shown =
                before.remove(&uid).unwrap_or(Shown { condition: None, since: now.steady, has_event: false });
            if shown.is_outdated_by(&wanted, now) {
                due.push((shown.since, wanted));
            }
            self.shown.insert(uid, shown);
        }
        due.sort_by_key(|(since, _)| *since);
        self.unwritten = due.into_iter().take(WRITES_PER_ROUND).rev().map(|(_, wanted)| wanted).collect();
        self.next_round = now.steady + INTERVAL;
    }

    pub fn handle(
        &mut self,
        uid: &Uid,
        answer: Answer,
        ledger: &mut Allocator,
        outbox: &mut Outbox,
        now: Now,
    ) {
        let Some((wanted, shown)) = self.in_flight.remove(uid).zip(self.shown.get_mut(uid)) else { return };
        let (pod, error) = (&wanted.pod, answer.err().filter(|error| error.code != Some(404)));
        if let Some(error) = &error {
            warn!(namespace = %pod.namespace, pod = %pod.name, %error, "cannot write a waiting reason");
        }
        if let Some((wait, message)) = wanted.wait.as_ref().filter(|(wait, _)| *wait != Wait::Sizing) {
            ledger.note(uid, wait.reason(), message, now.wall);
            if !std::mem::replace(&mut shown.has_event, true) {
                outbox.events.push(Event::on_pod(pod, Severity::Normal, "Waiting", message.clone()));
            }
        }
        (shown.condition, shown.since) = (error.is_none().then_some(wanted), now.steady);
        self.next_round = now.steady + INTERVAL;
    }
}
