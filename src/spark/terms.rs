//! Finds the terms of a job's pods, and checks a pod against them. Terms are what the policy asks
//! of a pod in one queue and partition: its images, its size and its nodes.

use k8s_openapi::api::core::v1::Pod;

use super::annotations::{PARTITION, TAGS, VERSION_LABEL, decode};
use super::pod;
use crate::allocator::Job;
use crate::policy::{Policy, Refusal, Role, Terms, selects};

/// The terms that are stored for a job's executors. A job that has none gets those of the present policy.
pub fn executor_terms(job: &Job, policy: &Policy) -> Terms {
    let settled = job.terms.as_deref().and_then(decode);
    let present = || policy.terms(&job.queue, &job.partition, Role::Executor, &job.conf.spark_version);
    Terms { spot: Some((job.spot, policy.spot_nodes.clone())), ..settled.unwrap_or_else(present) }
}

/// The partition that a pod names, or else the one that its node selector picks, if that is not the default one.
pub fn chosen_partition<'a>(policy: &'a Policy, pod: &'a Pod) -> Option<&'a str> {
    let selector = pod.spec.as_ref().and_then(|spec| spec.node_selector.as_ref());
    let selected = selector.map(|selector| policy.partition_for(selector)).filter(|index| *index != 0);
    pod::annotation(pod, PARTITION).map(str::trim).or(selected.map(|index| &*policy.partitions[index].name))
}

/// The partition of a driver's executor and its terms there. It follows its driver unless it chooses
/// a partition that its driver's is no part of.
pub fn of_executor(job: &Job, policy: &Policy, executor: &Pod) -> Result<(String, Terms), Refusal> {
    let terms = executor_terms(job, policy);
    let selector = |name: &str| &policy.partitions[policy.partition_named(name)].pool.selector;
    let is_other = |name: &&str| {
        *name != &*job.partition
            && (pod::annotation(executor, PARTITION).is_some()
                || !selects(selector(name), selector(&job.partition)))
    };
    let Some(partition) = chosen_partition(policy, executor).filter(is_other) else {
        return Ok((job.partition.to_string(), terms));
    };
    policy.check_partition(&job.queue, partition)?;
    let Terms { pool, ceilings, .. } = policy.terms(&job.queue, partition, Role::Executor, "");
    Ok((partition.to_owned(), Terms { pool, ceilings, ..terms }))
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
    let tags = pod::annotation(pod, TAGS).and_then(|list| list.parse().ok()).unwrap_or_default();
    Terms { auto: terms.auto.clone().or_else(own_image), tags, ..terms }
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
