//! Finds the terms of a job's pods, and checks a pod against them. Terms are what the policy asks
//! of a pod in one queue and partition: its images, its size and its nodes.

use k8s_openapi::api::core::v1::Pod;

use super::annotations::{VERSION_LABEL, decode};
use super::pod;
use crate::allocator::Job;
use crate::policy::{Policy, Refusal, Role, Terms};

/// The terms that are stored for a job's executors. A job that has none gets those of the present policy.
pub fn executor_terms(job: &Job, policy: &Policy) -> Terms {
    let settled = job.terms.as_deref().and_then(decode);
    settled
        .unwrap_or_else(|| policy.terms(&job.queue, &job.partition, Role::Executor, &job.conf.spark_version))
}

/// The terms to store for the executors of the job that this pod starts.
pub fn first_executor_terms(
    policy: &Policy,
    (queue, partition): (&str, &str),
    pod: &Pod,
    role: Role,
) -> Terms {
    let version = pod::label(pod, VERSION_LABEL).unwrap_or_default();
    let terms = policy.terms(queue, partition, Role::Executor, version);
    // Where the policy has no image for executors, `auto` means the one that the job itself runs.
    let own_image = || {
        let written = pod::spark_container(pod, role)?.1.image.as_deref()?;
        policy.terms(queue, partition, role, version).image(written).ok()
    };
    Terms { auto: terms.auto.clone().or_else(own_image), ..terms }
}

pub fn check_no_node(pod: &Pod) -> Result<(), Refusal> {
    pod::node_name(pod).map_or(Ok(()), |node| Err(Refusal::NodeNamePreset { node: node.to_owned() }))
}

/// Checks a new pod as it will be stored.
pub fn check(pod: &Pod, role: Role, terms: &Terms) -> Result<(), Refusal> {
    check_no_node(pod)?;
    pod::images(pod).try_for_each(|(container, image)| terms.check_image(container, image))?;
    terms.check_size(role, &pod::spec_requests(pod))
}
