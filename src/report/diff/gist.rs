//! A comparison in a few sentences. Anyone can call the webhook, so they name no job, user or group.

use std::collections::BTreeSet;

use super::{AffectedJob, Fate, PolicyDiff};
use crate::policy::DEFAULT_PARTITION;
use crate::policy::text::some_of;

impl PolicyDiff {
    /// Empty if the change harms nobody.
    pub fn gist(&self) -> Vec<String> {
        let about_jobs = |what: &str, is_one: fn(&AffectedJob) -> bool| {
            let jobs = || self.jobs.iter().filter(|job| is_one(job));
            let queues = some_of(jobs().map(|job| &job.queue).collect::<BTreeSet<_>>());
            match jobs().count() {
                0 => None,
                1 => Some(format!("1 job in {queues} {what}")),
                count => Some(format!("{count} jobs in {queues} {what}")),
            }
        };
        let about_queues = |what: &str, queues: BTreeSet<&str>| {
            (!queues.is_empty()).then(|| format!("{what} {}", some_of(queues)))
        };
        let gone = self.queues.iter().filter(|queue| matches!(queue.change, Fate::Removed | Fate::Draining));
        // Every queue is in the default partition, so one that leaves only another is still there.
        let gone = gone.filter(|queue| queue.partition == DEFAULT_PARTITION).map(|queue| &*queue.path);
        let closed = self.lost_access.iter().flat_map(|lost| &lost.queues).map(String::as_str);
        [
            about_queues("this change removes queue", gone.collect()),
            about_jobs("would be ended", |job| job.ends.is_some()),
            about_jobs("would lose executors", |job| job.loses_executors > 0),
            about_jobs("would be left in a draining queue", |job| job.drains),
            about_jobs("would be refused if submitted again", |job| {
                job.refused.as_ref().is_some_and(|refused| refused.is_certain)
            }),
            about_jobs("may be refused if submitted again", |job| {
                job.refused.as_ref().is_some_and(|refused| !refused.is_certain)
            }),
            about_queues("some users or groups lose access to", closed.collect()),
        ]
        .into_iter()
        .flatten()
        .collect()
    }
}
