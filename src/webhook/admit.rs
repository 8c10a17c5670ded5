//! Decides which application a new pod belongs to, and on what terms. It charges nothing: the pod
//! may never be stored.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;

use crate::allocator::{Allocator, AppKey, ClientKey, Constraints, Job};
use crate::policy::names::refers_to;
use crate::policy::text::{quoted, some_of};
use crate::policy::{MinExecutors, Policy, Refusal, Role, Submission, Terms};
use crate::spark::contract::{self, Requester, decode};
use crate::spark::pod::{self, annotation, label};
use crate::spark::{observe, outfit};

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
        let terms = outfit::executor_terms(job, policy);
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
        (observe::queue_name(pod), label(pod, contract::APP_NAME_LABEL).unwrap_or_default());
    let placed = policy.place(&Submission { requested, user, groups: &groups, namespace, app }, &|path| {
        ledger.has_queue(path)
    });
    if role == Role::Executor {
        let is_same = |job: &Job| {
            // After a move its driver still asks for the first queue, and a second call sees the new one.
            let is_asked_for = |queue: &str| {
                requested.is_none_or(|name| refers_to(name, queue)) || placed.as_deref() == Ok(queue)
            };
            let has_same_queue = |key: &ClientKey| is_asked_for(&key.queue) || is_asked_for(&job.queue);
            let AppKey::Client(key) = &job.key else { return false };
            has_same_queue(key) && *job.user == *user || is_adopted_as_account_of(job, pod)
        };
        match ledger.jobs_named(namespace, observe::app_id(pod)).find(|(job, _)| is_same(job)) {
            Some((_, Some(ending))) => return Err(Refusal::Ended { cause: ending.to_string() }),
            Some((job, None)) => return Ok(Admission::following(job, policy)),
            None => {}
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
    let terms_of = |role| {
        policy.terms(&queue, &partition, role, label(pod, contract::VERSION_LABEL).unwrap_or_default())
    };
    let (terms, mut executor_terms) = (terms_of(role), terms_of(Role::Executor));
    // Where the policy has no image for executors, `auto` means the one that the job itself runs.
    let own_image = pod::spark_container(pod, role)
        .and_then(|(_, container)| terms.image(container.image.as_deref()?).ok());
    executor_terms.auto = executor_terms.auto.or(own_image);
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

/// Whether the job counts as that of the service account which this pod runs as, because nobody
/// saw who began it. Whoever can create such a pod can act as that account anyway.
fn is_adopted_as_account_of(job: &Job, pod: &Pod) -> bool {
    *job.user == Requester::account(&job.namespace, pod::account(pod)).user
        && job.terms.as_deref().and_then(decode::<Terms>).is_some_and(|terms| terms.adopted)
}

fn check_settable(pod: &Pod) -> Result<(), Refusal> {
    if let Some(text) = annotation(pod, contract::PRIORITY).filter(|text| text.trim().parse::<i32>().is_err())
    {
        let problem = format!("{} is not a priority; write a whole number, such as 10", quoted(text));
        return Err(Refusal::BadAnnotation { key: contract::PRIORITY, problem });
    }
    let min_executors =
        annotation(pod, contract::MIN_EXECUTORS).map(|text| text.trim().parse::<MinExecutors>());
    min_executors
        .transpose()
        .map(drop)
        .map_err(|problem| Refusal::BadAnnotation { key: contract::MIN_EXECUTORS, problem })
}

/// The partition that the pod names, else the one that its node selector picks, else its queue's.
fn choose_partition(policy: &Policy, queue: &str, pod: &Pod) -> Result<String, Refusal> {
    let spec = policy.lineage(queue).queue;
    let selected = Some(policy.partition_for(&pod::constraints(pod).selector)).filter(|index| *index != 0);
    let selected = selected.map(|index| policy.partitions[index].name.as_str());
    let partition = annotation(pod, contract::PARTITION)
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
