//! What has happened to an application so far, and what it has cost.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::ending::Ending;
use super::job::Job;
use super::keys::Name;
use super::pod::Outcome;
use super::time::Time;
use crate::resources::{Amount, MIB, Resources};

/// A timeline that grows past this many lines loses those in its middle.
const MAX_MOMENTS: usize = 20;
/// Executors that are lost to any further cause are counted together.
const MAX_CAUSES: usize = 8;

/// The facts of one run of an application. They stay valid after its pods are gone.
#[derive(Debug, Clone, PartialEq)]
pub struct Summary {
    /// Unlike the application id, this is unique.
    pub uid: Name,
    pub job: Arc<Job>,
    pub queue: Name,
    pub partition: Name,
    /// The priority that counts, after `defaultPriority` and `maxPriority`.
    pub priority: i32,
    pub submitted: Time,
    /// The time up to which `spent` is counted.
    pub at: Time,
    pub spent: Spent,
    /// The requests of its latest executor, or else those that its configuration gives.
    pub executor_size: Resources,
    pub history: History,
}

/// What an earlier leader stored of an application, and its pods do not say.
#[derive(Debug)]
pub struct StoredHistory {
    pub submitted: Time,
    pub granted: Option<Time>,
    pub started: Option<Time>,
    pub outcome: Option<Outcome>,
    pub spent: Spent,
    pub preemptions: u32,
    pub peak_executors: u32,
    pub driver_pod: Option<Name>,
    pub driver_size: Resources,
    pub moments: Vec<Moment>,
    pub display_name: Option<Name>,
    pub exits: Exits,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct History {
    pub granted: Option<Time>,
    pub started: Option<Time>,
    pub ended: Option<Time>,
    pub outcome: Option<Outcome>,
    /// Why Sparkyard ended it, or last ended one of its pods.
    pub ending: Option<Ending>,
    pub is_killed: bool,
    /// Whether its driver has been seen, or in client mode an executor.
    pub has_begun: bool,
    /// Whether its end has been reported as an action.
    pub is_reported: bool,
    /// When its latest pod came or went.
    pub last_change: Time,
    /// Requests times milliseconds, of the pods that are gone.
    pub spent: Resources,
    /// The cost of the pods that were gone before this process began.
    pub spent_earlier: Spent,
    pub preemptions: u32,
    pub moments: Vec<Moment>,
    /// In client mode, the prefix of its executors' names, which tells it from other runs with its id.
    pub run: Option<Name>,
    pub driver_pod: Option<Name>,
    pub driver_size: Resources,
    pub executor_size: Option<Resources>,
    pub peak_executors: u32,
    /// `spark.app.name`, where that is not the name in its label.
    pub display_name: Option<Name>,
    pub exits: Exits,
}

/// How a pod ended, if that was not by succeeding or by a plain deletion.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    /// Kubernetes' word, such as `OOMKilled` or `Evicted`, or else as in `exit code 1`.
    pub cause: Name,
    /// As in `exit code 137 (OOMKilled)`.
    pub message: Name,
}

/// What went wrong with an application's pods.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Exits {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub driver: Option<Exit>,
    /// How many were lost to each cause while the application ran.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub lost_executors: BTreeMap<Name, u32>,
}

impl Exits {
    pub fn is_empty(&self) -> bool {
        self.driver.is_none() && self.lost_executors.is_empty()
    }

    pub fn lose_executors(&mut self, cause: &str, count: u32) {
        let has_room = self.lost_executors.len() < MAX_CAUSES || self.lost_executors.contains_key(cause);
        let lost =
            self.lost_executors.entry(if has_room { cause } else { "other causes" }.into()).or_default();
        *lost = lost.saturating_add(count);
    }

    /// Adds what another replica has seen. Both may have counted an executor, so the larger count wins.
    pub fn merge(&mut self, other: Self) {
        self.driver = self.driver.take().or(other.driver);
        for (cause, count) in other.lost_executors {
            let known = self.lost_executors.get(&cause).copied().unwrap_or_default();
            self.lose_executors(&cause, count.saturating_sub(known));
        }
    }
}

/// One line of a timeline.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Moment {
    pub at: Time,
    pub reason: Name,
    pub message: Name,
}

/// Requests times seconds, from when each pod got its node to its end.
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

    /// The difference, with no amount below zero.
    pub fn minus(self, other: Self) -> Self {
        self.zip(other, |own, other| own.saturating_sub(other).max(0))
    }

    pub fn plus(self, other: Self) -> Self {
        self.zip(other, i64::saturating_add)
    }
}

impl History {
    /// Why Sparkyard ended the whole application, if it did.
    pub fn killed_for(&self) -> Option<&Ending> {
        self.ending.as_ref().filter(|_| self.is_killed)
    }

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
