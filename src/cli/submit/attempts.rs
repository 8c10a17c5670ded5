//! `spark.yarn.maxAppAttempts`: whether a job whose driver has failed is submitted again.

use std::time::{Duration, Instant};

use anyhow::Context;

use super::job::SparkSubmit;

pub const MAX_ATTEMPTS: &str = "spark.yarn.maxAppAttempts";
pub const VALIDITY: &str = "spark.yarn.am.attemptFailuresValidityInterval";

pub struct Attempts {
    pub most: u32,
    /// How long a failure counts.
    validity: Option<Duration>,
    failures: Vec<Instant>,
}

impl Attempts {
    /// A job that does not ask for more has one attempt, since it may not be safe to run twice.
    pub fn of(job: &SparkSubmit, queues_max: Option<u32>) -> anyhow::Result<Self> {
        let get = |key| job.get(key).filter(|_| job.is_cluster_mode && job.waits);
        let most = get(MAX_ATTEMPTS).map(str::parse::<i32>).transpose().ok();
        let most =
            most.with_context(|| format!("{MAX_ATTEMPTS} is no whole number; write one, such as 2"))?;
        let most = most.unwrap_or(1).max(1).unsigned_abs();
        let validity = get(VALIDITY).filter(|text| !text.starts_with('-')).map(|text| match text.parse() {
            Ok(millis) => Ok(Duration::from_millis(millis)),
            Err(_) => humantime::parse_duration(&text.to_lowercase()),
        });
        let validity = validity
            .transpose()
            .ok()
            .with_context(|| format!("{VALIDITY} is no duration; write one, such as 1h"))?;
        Ok(Self {
            most: queues_max.map_or(most, |max| most.min(max)),
            validity: validity.filter(|validity| !validity.is_zero()),
            failures: Vec::new(),
        })
    }

    /// Counts a failure, and returns the number of the next attempt if there is one.
    pub fn after_failure(&mut self, now: Instant) -> Option<usize> {
        self.failures.retain(|at| self.validity.is_none_or(|validity| now.duration_since(*at) < validity));
        self.failures.push(now);
        (self.failures.len() < self.most as usize).then_some(self.failures.len() + 1)
    }
}
