//! Decides which application a new pod belongs to, and on what terms. It charges nothing: the pod
//! may never be stored.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;

use super::client;
use crate::allocator::{Allocator, AppKey, ClientKey, Constraints, Job};
use crate::policy::names::refers_to;
use crate::policy::text::{quoted, some_of};
use crate::policy::{MinExecutors, Policy, Refusal, Role, Submission, Terms};
use crate::spark::annotations::{self, Requester};
use crate::spark::pod::{self, annotation, label};
use crate::spark::{observe, patch};

#[derive(Debug)]
pub struct Admission {
    pub queue: String,
    pub user: String,
    pub partition: String,
    pub terms: Terms,
    /// The UID of the driver that the pod follows.
    pub driver: Option<String>,
    /// The terms to leave on the pod for the job's later executors.
    pub executor_terms: Option<Terms>,
    /// The application that the pod joins, unless it starts one.
    pub joins: Option<Arc<Job>>,
}

impl Admission {
    pub fn following(job: &Arc<Job>, policy: &Policy) -> Self {
        let terms = patch::executor_terms(job, policy);
        let (driver, executor_terms) = match &job.key {
            AppKey::Driver(uid) => (Some(uid.to_string()), None),
            AppKey::Client(_) => (None, Some(terms.clone())),
        };
        Self {
            queue: job.queue.to_string(),
            user: job.user.to_string(),
            partition: job.partition.to_string(),
            terms,
            driver,
            executor_terms,
            joins: Some(job.clone()),
        }
    }

    /// Whether an order has changed the application that the pod joins.
    pub fn is_amended(&self) -> bool {
        self.joins.as_ref().is_some_and(|job| job.amendment.is_some())
    }

    /// The pod's own, with the tolerations that it is about to get.
    pub fn constraints_of(&self, pod: &Pod) -> Constraints {
        let mut constraints = pod::constraints(pod);
        constraints.tolerations.extend(self.terms.pool.tolerations.iter().cloned());
        constraints
    }
}

/// Whether the number of applications that a queue has now can refuse a job.
#[derive(Clone, Copy, PartialEq)]
pub enum Counts {
    Checked,
    Ignored,
}

pub fn admit(
    ledger: &Allocator,
    pod: &Pod,
    role: Role,
    requester: &Requester,
    driver: Option<&Arc<Job>>,
    counts: Counts,
) -> Result<Admission, Refusal> {
    let policy = ledger.policy();
    if let Some(job) = driver {
        return Ok(Admission::following(job, policy));
    }
    check_settable(pod)?;
    let (user, namespace) = (requester.user.as_str(), pod.metadata.namespace.as_deref().unwrap_or_default());
    let groups = policy.groups_of(user, &requester.groups);
    let (requested, app) =
        (observe::queue_name(pod), label(pod, annotations::APP_NAME_LABEL).unwrap_or_default());
    let placed = policy.place(&Submission { requested, user, groups: &groups, namespace, app }, &|path| {
        ledger.has_queue(path)
    });
    if role == Role::Executor {
        // After a move its driver still asks for the first queue, and a second call sees the new one.
        let is_asked_for = |queue: &str| {
            requested.is_none_or(|name| refers_to(name, queue)) || placed.as_deref() == Ok(queue)
        };
        let is_own = |key: &ClientKey, queue: &str| {
            *key.user == *user && (is_asked_for(&key.queue) || is_asked_for(queue))
        };
        if let Some(job) = client::job_of(ledger, pod, is_own)? {
            return Ok(Admission::following(&job, policy));
        }
    }
    let queue = placed?;
    match ledger.check_new_app(&queue, user, &groups) {
        Err(
            Refusal::TooManyApps { .. } | Refusal::TooManyAppsOfUser { .. } | Refusal::TooManyQueues { .. },
        ) if counts == Counts::Ignored => {}
        verdict => verdict?,
    }
    let partition = choose_partition(policy, &queue, pod)?;
    let version = label(pod, annotations::VERSION_LABEL).unwrap_or_default();
    let terms = policy.terms(&queue, &partition, role, version);
    let executor_terms = patch::first_executor_terms(policy, (&queue, &partition), pod, role);
    Ok(Admission {
        queue,
        user: user.to_owned(),
        partition,
        terms,
        driver: None,
        executor_terms: Some(executor_terms),
        joins: None,
    })
}

fn check_settable(pod: &Pod) -> Result<(), Refusal> {
    if let Some(text) =
        annotation(pod, annotations::PRIORITY).filter(|text| text.trim().parse::<i32>().is_err())
    {
        let problem = format!("{} is not a priority; write a whole number, such as 10", quoted(text));
        return Err(Refusal::BadAnnotation { key: annotations::PRIORITY, problem });
    }
    let min_executors =
        annotation(pod, annotations::MIN_EXECUTORS).map(|text| text.trim().parse::<MinExecutors>());
    min_executors
        .transpose()
        .map(drop)
        .map_err(|problem| Refusal::BadAnnotation { key: annotations::MIN_EXECUTORS, problem })
}

/// The partition that the pod names, else the one that its node selector picks, else its queue's.
fn choose_partition(policy: &Policy, queue: &str, pod: &Pod) -> Result<String, Refusal> {
    let spec = policy.lineage(queue).queue;
    let selected = Some(policy.partition_for(&pod::constraints(pod).selector)).filter(|index| *index != 0);
    let selected = selected.map(|index| policy.partitions[index].name.as_str());
    let partition = annotation(pod, annotations::PARTITION)
        .map(str::trim)
        .or(selected)
        .unwrap_or(&spec.settings.default_partition);
    if spec.shares.contains_key(partition) {
        return Ok(partition.to_owned());
    }
    Err(Refusal::PartitionClosed {
        partition: partition.to_owned(),
        queue: queue.to_owned(),
        open: some_of(spec.open_partitions()),
    })
}
