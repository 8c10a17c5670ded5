//! A Spark job, as admission and its configuration describe it.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::keys::{AppKey, Name};
use super::order::Amendment;
use super::shape::Shape;
use super::time::Time;
use crate::policy::{MinExecutors, Policy, Spot, Zones};

/// What admission settled about an application. Each of its pods carries it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Job {
    pub key: AppKey,
    pub namespace: Name,
    pub id: Name,
    pub name: Name,
    pub user: Name,
    /// The queue's full path. The policy may no longer have that queue.
    pub queue: Name,
    /// That of the pod which carries this job. A driver's can differ from its executors'.
    pub partition: Name,
    pub spot: Spot,
    pub zones: Zones,
    pub priority: Option<i32>,
    pub min_executors: Option<MinExecutors>,
    /// The driver's service account.
    pub account: Name,
    /// The rules for its executors, kept as admission wrote them.
    pub terms: Option<Name>,
    /// The `maxLifetime` that it was submitted under.
    pub lifetime: Option<Duration>,
    pub conf: ConfSource,
    pub source: Option<Arc<Source>>,
    /// The last order, which `queue` and `priority` already reflect.
    pub amendment: Option<Arc<Amendment>>,
}

/// The operator's resource that a job runs for. Stored on its driver.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Source {
    pub api_version: Name,
    pub kind: Name,
    pub name: Name,
    pub uid: Name,
    /// The first attempt is number 1.
    pub attempt: u32,
}

impl Job {
    /// The job's own `min-executors`, or else the setting of its queue.
    pub fn min_executors_under(&self, policy: &Policy) -> MinExecutors {
        self.min_executors.unwrap_or_else(|| policy.lineage(&self.queue).queue.settings.min_executors)
    }

    /// An equal job that keeps no second copy of the text which it has in common with `other`.
    pub fn sharing_text_with(&self, other: &Self) -> Self {
        let mut job = self.clone();
        let pairs = [
            (&mut job.namespace, &other.namespace),
            (&mut job.id, &other.id),
            (&mut job.name, &other.name),
            (&mut job.user, &other.user),
            (&mut job.queue, &other.queue),
            (&mut job.partition, &other.partition),
            (&mut job.account, &other.account),
            (&mut job.conf.spark_version, &other.conf.spark_version),
        ];
        pairs
            .into_iter()
            .filter(|(own, other)| *own == *other)
            .for_each(|(own, other)| own.clone_from(other));
        job
    }

    pub fn amended_at(&self) -> Option<Time> {
        self.amendment.as_ref().map(|amendment| amendment.at)
    }

    pub fn has_unannounced_order(&self) -> bool {
        self.amendment.as_ref().is_some_and(|own| !own.announced)
    }

    /// Whether a pod with this job has to be rewritten to match its application's. A client-mode
    /// application has no driver pod, so each of its pods keeps a copy of the amendment.
    pub fn lags_behind(&self, app: &Self) -> bool {
        let needs_copy = matches!(self.key, AppKey::Client(_)) && self.amended_at() < app.amended_at();
        self.amended_at() <= app.amended_at()
            && (needs_copy || self.has_unannounced_order() || self.queue != app.queue)
    }
}

/// Where a driver's configuration can be read.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ConfSource {
    pub properties: Option<Name>,
    pub template: Option<Name>,
    pub spark_version: Name,
}

/// What a job's configuration says about its executors.
#[derive(Debug, Clone, PartialEq)]
pub struct Sizing {
    pub executor: Shape,
    /// The executors' partition, if they do not follow their driver.
    pub partition: Option<Name>,
    pub initial: u32,
    pub most: u32,
    /// Whether these are Spark's defaults, because the configuration could not be read. A driver
    /// whose guessed executors could never fit is granted without them.
    pub guessed: bool,
}

impl Sizing {
    /// For a job with a fixed number of executors, in its driver's partition.
    pub fn of(executor: Shape, count: u32) -> Self {
        Self { executor, partition: None, initial: count, most: count, guessed: false }
    }
}

/// How many executors must be able to start together with a driver, which is at least one.
/// `initial` is how many the job asks for at its start, and `most` how many it can come to have.
pub fn fewest_executors(setting: MinExecutors, (initial, most): (u32, u32)) -> u32 {
    match setting {
        MinExecutors::Auto => 1,
        MinExecutors::All => initial.clamp(1, MinExecutors::MOST),
        MinExecutors::Count(count) => count.min(most).max(1),
    }
}
