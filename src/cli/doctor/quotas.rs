//! Whether a namespace's ResourceQuotas take a job of Spark's default size.

use k8s_openapi::api::core::v1::{LimitRange, ResourceQuota};
use kube::{Api, ResourceExt};

use super::finding::{Finding, or_ok};
use super::list;
use super::namespaces::default_pod;
use crate::allocator::QuotaLimit;
use crate::cli::session::Session;
use crate::policy::text::some_of;
use crate::policy::{ContainerSize, DEFAULT_PARTITION, Policy, Role};
use crate::resources::{CPU, parse_amount};
use crate::spark::{pod, quota};

/// What every job creates beside its pods.
const OBJECTS: [&str; 4] = ["configmaps", "count/configmaps", "services", "count/services"];

pub async fn check(
    session: &Session,
    namespace: &str,
    policy: Option<&Policy>,
) -> anyhow::Result<Vec<Finding>> {
    let stored = list(Api::<ResourceQuota>::namespaced(session.client.clone(), namespace), "").await?;
    let ranges = list(Api::<LimitRange>::namespaced(session.client.clone(), namespace), "").await?;
    let quotas: Vec<_> = stored.iter().filter_map(quota::read).collect();
    let driver = quota::charge(&default_pod(Role::Driver)?);
    let executor = pod::spec_requests(&default_pod(Role::Executor)?);
    let short = |room: fn(&QuotaLimit) -> _| driver.shortage(&quotas, &executor, |limit| Some(room(limit)));

    const JOB: &str = "a driver and an executor of Spark's default size";
    let too_small = short(|limit| limit.hard)
        .map(|it| Finding::problem(format!("{it} is too small for {JOB}"), "raise it"));
    let full = short(QuotaLimit::free).map(|it| {
        Finding::warning(
            format!("{it} has no room left for {JOB}"),
            "raise it, or wait until jobs have ended",
        )
    });
    let items = ranges.iter().filter_map(|range| range.spec.as_ref()).flat_map(|spec| &spec.limits);
    let has_default = items.filter_map(|item| item.default.as_ref()).any(|limits| limits.contains_key(CPU));
    let unlimited = driver
        .limits_in(&quotas)
        .find(|(_, limit)| limit.sums_limits && *limit.resource == *CPU)
        .filter(|_| !has_default && !policy.is_some_and(limits_cpu))
        .map(|(quota, _)| {
            Finding::warning(
                format!("ResourceQuota {} refuses pods with no CPU limit, and Spark sets none", quota.name),
                "set cpuLimitFactor in the policy's resources.driver and resources.executor",
            )
        });
    let faults = too_small.or(full).into_iter().chain(unlimited).chain(stored.iter().flat_map(used_up));
    Ok(or_ok(
        faults,
        format!("none stands in a job's way; found: {}", some_of(stored.iter().map(|it| it.name_any()))),
    ))
}

/// Whether every leaf gives a CPU limit to drivers and executors that have none.
fn limits_cpu(policy: &Policy) -> bool {
    let gives_limit = |path: &str, role| {
        let size = ContainerSize { requests: [(CPU.to_owned(), 1000)].into(), ..ContainerSize::default() };
        policy.terms(path, DEFAULT_PARTITION, role, "").resources.complete(size).limits.contains_key(CPU)
    };
    let mut leaves = policy.root.descendants().into_iter().filter(|queue| queue.children.is_empty());
    leaves.all(|leaf| gives_limit(&leaf.path, Role::Driver) && gives_limit(&leaf.path, Role::Executor))
}

fn used_up(quota: &ResourceQuota) -> impl Iterator<Item = Finding> {
    OBJECTS.into_iter().filter_map(|key| {
        let status = quota.status.as_ref()?;
        let [hard, used] =
            [&status.hard, &status.used].map(|it| parse_amount(key, &it.as_ref()?.get(key)?.0).ok());
        let message =
            format!("ResourceQuota {} has no room left for {key}, which each job needs", quota.name_any());
        (used? >= hard?).then(|| Finding::warning(message, "raise it, or delete the drivers that have ended"))
    })
}
