//! What has happened to an application so far, and what it has cost.

use serde::{Deserialize, Serialize};

use super::Allocator;
use super::app::App;
use super::app_view::AppView;
use super::endings::Ending;
use super::model::{Name, Outcome, Time, Uid};
use crate::resources::{Amount, MIB, Resources};

/// Past this many, those in the middle give way.
const MAX_MOMENTS: usize = 20;

#[derive(Debug, Default)]
pub(super) struct History {
    pub granted: Option<Time>,
    pub started: Option<Time>,
    pub ended: Option<Time>,
    pub outcome: Option<Outcome>,
    /// Why Sparkyard ended it, or last ended one of its pods.
    pub ending: Option<Ending>,
    pub is_killed: bool,
    /// Whether its driver has been seen, or in client mode an executor.
    pub has_begun: bool,
    /// Whether its summary has been given.
    pub is_reported: bool,
    /// When its latest pod came or went.
    pub last_change: Time,
    /// Requests times milliseconds, of the pods that are gone.
    pub spent: Resources,
    /// What pods cost that were gone before this process began.
    pub recalled: Spent,
    pub preemptions: u32,
    pub moments: Vec<Moment>,
    /// In client mode, what tells it from other runs with the same id.
    pub run: Option<Name>,
    pub driver_pod: Option<Name>,
    pub driver_size: Resources,
    pub executor_size: Option<Resources>,
    pub peak_executors: u32,
}

/// One line of a timeline.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Moment {
    pub at: Time,
    pub reason: Name,
    pub message: Name,
}

/// Requests times seconds, from each pod's grant to its end.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spent {
    pub core_seconds: i64,
    pub memory_mib_seconds: i64,
    /// Of every resource whose name ends in `/gpu`.
    pub gpu_seconds: i64,
}

impl Spent {
    pub fn of(requests_times_millis: &Resources) -> Self {
        let seconds = |amount: Amount| i64::try_from(amount / 1000).unwrap_or(i64::MAX);
        Self {
            core_seconds: seconds(requests_times_millis.cpu() / 1000),
            memory_mib_seconds: seconds(requests_times_millis.memory() / MIB),
            gpu_seconds: seconds(requests_times_millis.gpus()),
        }
    }

    fn zip(self, other: Self, combine: fn(i64, i64) -> i64) -> Self {
        Self {
            core_seconds: combine(self.core_seconds, other.core_seconds),
            memory_mib_seconds: combine(self.memory_mib_seconds, other.memory_mib_seconds),
            gpu_seconds: combine(self.gpu_seconds, other.gpu_seconds),
        }
    }

    pub fn plus(self, other: Self) -> Self {
        self.zip(other, i64::saturating_add)
    }
}

impl History {
    /// Adds a line, unless the last one has the same reason.
    pub fn note(&mut self, at: Time, reason: &str, message: &str) {
        if self.moments.last().is_none_or(|last| *last.reason != *reason) {
            self.note_always(at, reason, message);
        }
    }

    pub fn note_always(&mut self, at: Time, reason: &str, message: &str) {
        if self.moments.len() >= MAX_MOMENTS {
            self.moments.remove(MAX_MOMENTS / 2);
        }
        self.moments.push(Moment { at, reason: reason.into(), message: message.into() });
    }
}

impl Allocator {
    pub(super) fn spent(&self, app: &App, now: Time) -> Spent {
        let mut spent = app.history.spent.clone();
        for entry in self.entries(app) {
            if let Some(grant) = &entry.grant {
                spent += &entry.pod.shape.requests.times(now.since(grant.at).as_millis() as i64);
            }
        }
        Spent::of(&spent).plus(app.history.recalled)
    }

    /// Adds a line to the timeline of this pod's application.
    pub fn note(&mut self, pod: &Uid, reason: &str, message: &str, now: Time) {
        if let Some(app) = self.pods.get(pod).and_then(|entry| self.apps.get_mut(&entry.pod.job.key)) {
            app.history.note(now, reason, message);
        }
    }

    /// Takes over what an earlier leader knew of an application at the time `at`, and no pod says.
    /// False if the application is not in the ledger.
    pub fn recall(&mut self, earlier: &AppView, at: Time) -> bool {
        let Some(app) = self.app_of(earlier) else { return false };
        let (key, own) = (app.job.key.clone(), self.spent(app, at));
        let missed = earlier.spent.zip(own, |earlier, own| earlier.saturating_sub(own).max(0));
        self.edit_app(&key, |app| {
            app.arrival.created = app.arrival.created.min(earlier.submitted);
            let history = &mut app.history;
            history.has_begun = true;
            history.recalled = history.recalled.plus(missed);
            if app.driver.is_none() && !earlier.client_mode {
                history.outcome = history.outcome.or(earlier.outcome());
                history.driver_size = earlier.driver_size.clone();
            }
            history.granted = earlier.granted.or(history.granted);
            history.started = earlier.started.or(history.started);
            history.preemptions = history.preemptions.max(earlier.preemptions);
            history.peak_executors = history.peak_executors.max(earlier.peak_executors);
            history.driver_pod = history.driver_pod.take().or(earlier.driver_pod.clone());
            let own = std::mem::replace(&mut history.moments, earlier.moments.clone());
            for moment in
                own.iter().filter(|own| earlier.moments.iter().all(|known| known.message != own.message))
            {
                history.note_always(moment.at, &moment.reason, &moment.message);
            }
        });
        true
    }
}
