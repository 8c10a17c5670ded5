//! What this replica counts and times, for Prometheus. No label's value comes from a user.

use std::collections::HashSet;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use crate::controller::Count;
use crate::policy::{Policy, Refusal};

/// Queues past this many are counted together.
const MAX_QUEUE_LABELS: usize = 500;
const OTHER_QUEUES: &str = "(others)";
const REQUEST_BUCKETS: [f64; 11] = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0];
const WAIT_BUCKETS: [f64; 10] = [1.0, 2.0, 5.0, 15.0, 60.0, 300.0, 900.0, 1800.0, 3600.0, 14_400.0];

type Fixed<const N: usize> = [(&'static str, &'static str); N];
type Named<const N: usize> = [(&'static str, String); N];

pub struct Metrics {
    pub registry: Registry,
    requests: Family<Fixed<2>, Histogram>,
    failures: Family<Fixed<2>, Counter>,
    admissions: Family<Fixed<2>, Counter>,
    waits: Family<Named<1>, Histogram>,
    ended: Family<Named<2>, Counter>,
    preemptions: Family<Named<2>, Counter>,
    deletions: Family<Fixed<1>, Counter>,
    taken_back: Counter,
    pub(super) certificate_expiry: Gauge,
    queues: Mutex<HashSet<String>>,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("sparkyard");
        macro_rules! add {
            ($name:literal, $help:literal, $metric:expr) => {{
                let metric = $metric;
                registry.register($name, $help, Clone::clone(&metric));
                metric
            }};
        }
        Self {
            requests: add!(
                "request_duration_seconds",
                "Time to answer a request",
                Family::<_, _>::new_with_constructor(|| Histogram::new(REQUEST_BUCKETS))
            ),
            failures: add!("request_failures", "Requests that timed out or got a 5xx", Family::default()),
            admissions: add!("admissions", "Admission reviews, allowed or by refusal", Family::default()),
            waits: add!(
                "app_wait_seconds",
                "Time from an application's submission to its first grant",
                Family::<_, _>::new_with_constructor(|| Histogram::new(WAIT_BUCKETS))
            ),
            ended: add!("apps_ended", "Applications that ended", Family::default()),
            preemptions: add!(
                "preemptions",
                "Pods that a queue lost to another's guarantee",
                Family::default()
            ),
            deletions: add!("pods_deleted", "Pods that Sparkyard deleted", Family::default()),
            taken_back: add!("grants_taken_back", "Grants that found no node in time", Counter::default()),
            certificate_expiry: add!(
                "certificate_expiry_timestamp_seconds",
                "When the certificate in use expires; 0 without one",
                Gauge::default()
            ),
            queues: Mutex::default(),
            registry,
        }
    }
}

/// The nearest queue that the policy names. Created queues are many, and are often named after users.
pub fn configured_queue<'a>(policy: &'a Policy, path: &'a str) -> &'a str {
    let steps = policy.lineage(path).steps;
    steps.iter().rfind(|(path, queue)| queue.path == *path).map_or(&policy.root.path, |(path, _)| path)
}

impl Metrics {
    pub fn note_request(&self, port: &'static str, route: &'static str, took: Duration, has_failed: bool) {
        let labels = [("port", port), ("route", route)];
        self.requests.get_or_create(&labels).observe(took.as_secs_f64());
        self.failures.get_or_create(&labels).inc_by(has_failed.into());
    }

    pub fn note_admission(&self, route: &'static str, refusal: Option<&Refusal>) {
        self.admissions
            .get_or_create(&[("route", route), ("reason", refusal.map_or("Allowed", Into::into))])
            .inc();
    }

    pub(super) fn count(&self, count: Count, policy: &Policy) {
        let labels =
            |queue: &str, name, value: &str| [self.queue_label(policy, queue), (name, value.to_owned())];
        match count {
            Count::Deleted { reason } => self.deletions.get_or_create(&[("reason", reason)]).inc(),
            Count::Ended { queue, state } => {
                self.ended.get_or_create(&labels(&queue, "state", state.into())).inc()
            }
            Count::Preempted { queue, enforce } => {
                let mode = if enforce { "enforce" } else { "observe" };
                self.preemptions.get_or_create(&labels(&queue, "mode", mode)).inc()
            }
            Count::GrantTakenBack => self.taken_back.inc(),
        };
    }

    fn queue_label(&self, policy: &Policy, path: &str) -> (&'static str, String) {
        let (queue, mut seen) = (configured_queue(policy, path), self.queues.lock());
        if seen.len() < MAX_QUEUE_LABELS {
            seen.insert(queue.to_owned());
        }
        ("queue", if seen.contains(queue) { queue } else { OTHER_QUEUES }.to_owned())
    }

    pub fn note_wait(&self, policy: &Policy, queue: &str, wait: Duration) {
        self.waits.get_or_create(&[self.queue_label(policy, queue)]).observe(wait.as_secs_f64());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::policy;

    #[test]
    fn queue_labels_name_no_user_and_are_bounded() {
        let many: String = (0..MAX_QUEUE_LABELS).map(|number| format!(", {{name: q{number}}}")).collect();
        let policy = policy(&format!("queues: [{{name: users, childTemplate: {{}}}}{many}]"));
        let metrics = Metrics::default();
        let label = |path: &str| metrics.queue_label(&policy, path).1;
        assert_eq!(["root.users.alice", "root.removed"].map(label), ["root.users", "root"]);
        let labels: HashSet<_> =
            (0..MAX_QUEUE_LABELS).map(|number| label(&format!("root.q{number}"))).collect();
        assert!(labels.contains(OTHER_QUEUES) && labels.contains("root.q0"));
        assert_eq!(labels.len(), MAX_QUEUE_LABELS - 1);
    }
}
