//! What admission would have made of a pod in an observed namespace.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;

use super::admission::{AppLimits, admit, admit_sent, check_not_forged};
use super::annotations::Requester;
use super::{observe, pod, terms, workloads};
use crate::allocator::{Allocator, AppKey, ClientKey, Job, Name};
use crate::policy::{MinExecutors, Policy, Refusal, Role, Submission, names};

/// What only the request to create a pod shows.
#[derive(Debug)]
pub struct Submitter {
    /// `None` if an operator or a controller sent it for someone, whom only a stamp would name.
    pub requester: Option<Requester>,
    pub refusal: Option<Refusal>,
}

impl Submitter {
    pub fn of(pod: &Pod, sender: Requester, policy: &Policy) -> Self {
        let is_for_another = policy.trusts(&sender.user) || workloads::workload_of(pod).is_some();
        let verdict = terms::check_no_node(pod)
            .and_then(|()| check_not_forged(pod, None, &sender, is_for_another, false));
        Self { requester: (!is_for_another).then_some(sender), refusal: verdict.err() }
    }
}

/// The job that this pod would have started, and the refusal if there would have been one. Without a
/// `requester`, the job counts as its service account's, and is not refused for whose it is.
pub fn new_job(
    ledger: &Allocator,
    pod: &Pod,
    role: Role,
    requester: Option<&Requester>,
) -> (Job, Option<Refusal>) {
    let (claimed, policy) = (observe::job(pod, role), ledger.policy());
    let account = Requester::account(&claimed.namespace, &claimed.account);
    let sender @ Requester { user, groups, .. } = requester.unwrap_or(&account);
    let admission = match requester {
        Some(_) => admit_sent(ledger, pod, role, sender, AppLimits::Checked),
        None => admit(ledger, pod, role, sender, None, AppLimits::Checked),
    };
    let refusal = match admission {
        Ok(admission) => {
            let job = Job { partition: admission.partition.into(), ..claimed };
            return (owned_by(&job, admission.user.into(), admission.queue.into()), None);
        }
        Err(refusal) => refusal,
    };
    let (requested, groups) = (observe::queue_name(pod), policy.groups_of(user, groups));
    let submission =
        Submission { requested, user, groups: &groups, namespace: &claimed.namespace, app: &claimed.name };
    let placed = policy.place(&submission, &|path| ledger.has_queue(path));
    let queue = placed.unwrap_or_else(|_| names::full_path(requested.unwrap_or("default")).to_string());
    let is_about_user = matches!(
        refusal,
        Refusal::NotPermitted { .. } | Refusal::NotPlaced { .. } | Refusal::RefusedByRule { .. }
    );
    let refusal = Some(refusal).filter(|_| requester.is_some() || !is_about_user);
    (owned_by(&claimed, user.as_str().into(), queue.into()), refusal)
}

/// The observed job with this user and queue. Its configuration is not read, so its driver is judged
/// without executors.
pub fn owned_by(job: &Job, user: Name, queue: Name) -> Job {
    let key = match &job.key {
        AppKey::Driver(_) => job.key.clone(),
        AppKey::Client(_) => {
            let (namespace, id) = (job.namespace.clone(), job.id.clone());
            AppKey::Client(ClientKey { namespace, id, user: user.clone(), queue: queue.clone() }.into())
        }
    };
    Job { key, user, queue, min_executors: Some(MinExecutors::Count(0)), ..job.clone() }
}

/// The job as one of its executors would carry it, and the refusal if its own partition is closed to it.
pub fn joined_by(policy: &Policy, job: &Arc<Job>, executor: &Pod) -> (Arc<Job>, Option<Refusal>) {
    match terms::of_executor(job, policy, executor) {
        _ if matches!(job.key, AppKey::Client(_)) => (job.clone(), None),
        Ok((partition, _)) => (Arc::new(Job { partition: partition.into(), ..Job::clone(job) }), None),
        Err(refusal) => (job.clone(), Some(refusal)),
    }
}

/// Checks one of a job's pods against the image and size rules.
pub fn check_pod(policy: &Policy, job: &Job, pod: &Pod, role: Role) -> Result<(), Refusal> {
    let terms = policy.terms(&job.queue, &job.partition, role, &job.conf.spark_version);
    pod::images(pod).try_for_each(|(container, image)| terms.check_image(container, &terms.image(image)?))?;
    terms.check_size(role, &pod::spec_requests(pod))
}
