//! Reads ResourceQuotas and what a pod uses of them, and shrinks an executor that has to wait for one.
//!
//! Kubernetes counts even a gated pod against a quota. So an executor that does not fit is deferred: it
//! is stored with the smallest requests allowed, and is replaced once there is room.

use k8s_openapi::api::core::v1::{LimitRange, Pod, ResourceQuota};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde_json::Value;

use super::conf::SparkConf;
use super::executor_conf::SparkSettings;
use super::pod;
use crate::allocator::{Quota, QuotaCharge, QuotaLimit, Requirement};
use crate::resources::{Amount, CPU, MEMORY, PODS, Resources, format_amount, parse_amount};

const MAX_PENDING_PODS: &str = "spark.kubernetes.allocation.maxPendingPods";
const MAX_FAILURES: &str = "spark.executor.maxNumFailures";

/// The resource that an entry limits, and whether it sums limits. `None` for one that is not about pods.
fn resource_of(key: &str) -> Option<(&str, bool)> {
    match (key.strip_prefix("requests."), key.strip_prefix("limits.")) {
        (Some("storage"), _) => None,
        (Some(name), _) => Some((name, false)),
        (_, Some(name)) => Some((name, true)),
        _ if key == "count/pods" => Some((PODS, false)),
        _ => ([CPU, MEMORY, PODS, "ephemeral-storage"].contains(&key) || key.starts_with("hugepages-"))
            .then_some((key, false)),
    }
}

/// Reads a quota from its status, as the API server does. Returns `None` if it limits nothing about pods.
pub fn read(quota: &ResourceQuota) -> Option<Quota> {
    let (spec, status) = (quota.spec.as_ref()?, quota.status.as_ref()?);
    let limit = |(key, hard): (&String, &Quantity)| {
        let (resource, sums_limits) = resource_of(key)?;
        let amount = |quantity: &Quantity| parse_amount(resource, &quantity.0).ok();
        let used = status.used.as_ref().and_then(|used| amount(used.get(key)?)).unwrap_or(0);
        Some(QuotaLimit {
            key: key.as_str().into(),
            resource: resource.into(),
            sums_limits,
            hard: amount(hard)?,
            used,
        })
    };
    let limits: Vec<_> = status.hard.iter().flatten().filter_map(limit).collect();
    let scope = |name: &String, operator: &str, values: Option<&Vec<String>>| Requirement {
        key: Some(name.clone()),
        operator: operator.to_owned(),
        values: values.cloned().unwrap_or_default(),
    };
    let selected =
        spec.scope_selector.iter().flat_map(|selector| selector.match_expressions.iter().flatten());
    let scopes = (spec.scopes.iter().flatten().map(|name| scope(name, "Exists", None)))
        .chain(selected.map(|it| scope(&it.scope_name, &it.operator, it.values.as_ref())));
    let name = quota.metadata.name.as_deref()?.into();
    (!limits.is_empty()).then(|| Quota { name, scopes: scopes.collect(), limits })
}

pub fn charge(pod: &Pod) -> QuotaCharge {
    let (requests, limits, spec) = (pod::spec_requests(pod), pod::spec_limits(pod), pod.spec.as_ref());
    let is_best_effort =
        [&requests, &limits].iter().all(|amounts| amounts.cpu() == 0 && amounts.memory() == 0);
    let has_deadline = spec.is_some_and(|spec| spec.active_deadline_seconds.is_some());
    let class = spec.and_then(|spec| spec.priority_class_name.clone()).filter(|class| !class.is_empty());
    let plain = [
        if is_best_effort { "BestEffort" } else { "NotBestEffort" },
        if has_deadline { "Terminating" } else { "NotTerminating" },
    ];
    let scopes = plain
        .map(|scope| (scope, String::new()))
        .into_iter()
        .chain(class.map(|class| ("PriorityClass", class)));
    QuotaCharge { requests, limits, scopes: scopes.map(|(scope, value)| (scope.to_owned(), value)).collect() }
}

/// The smallest requests that a namespace's LimitRanges allow, including one pod slot.
pub fn floor(ranges: &[LimitRange]) -> Resources {
    let limits = ranges.iter().flat_map(|range| range.spec.iter().flat_map(|spec| &spec.limits));
    let floors = limits.filter(|limit| ["Container", "Pod"].contains(&limit.type_.as_str())).map(|limit| {
        // A ratio of limit to request is broken by a request of zero.
        let above_zero = limit.max_limit_request_ratio.iter().flatten().map(|(name, _)| (name, 1));
        pod::amounts(limit.min.as_ref()).collect::<Resources>().max(&above_zero.collect())
    });
    floors.fold([(PODS, 1)].into_iter().collect(), |highest: Resources, floor| highest.max(&floor))
}

/// Lowers every request and limit to `floor`. They are not removed, since a quota denies a pod that
/// leaves them out.
pub fn lower_to_floor(spec: &mut Value, floor: &Resources) {
    let clear = |owner: &mut Value| {
        for list in ["/resources/requests", "/resources/limits"] {
            let amounts = owner.pointer_mut(list).and_then(Value::as_object_mut).into_iter().flatten();
            amounts.for_each(|(name, amount)| *amount = format_amount(name, floor.get(name)).into());
        }
    };
    clear(spec);
    for list in ["initContainers", "containers"] {
        spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten().for_each(clear);
    }
}

/// Spark settings for a job whose deferred executors could use up a quota, since each still takes `floor`
/// of it. They limit Spark's pending pods, and keep Spark from counting denied executors as failures.
pub fn settings(conf: &SparkConf, spark_version: &str, quotas: &[Quota], floor: &Resources) -> SparkSettings {
    let limits = quotas.iter().flat_map(|quota| &quota.limits);
    let counts = limits.filter_map(|limit| limit.free().checked_div(floor.get(&limit.resource)));
    let most = conf.executor_counts().map_or(0, |(_, most)| Amount::from(most));
    let Some(free) = counts.min().filter(|free| most > free / 2) else {
        return SparkSettings::new();
    };
    let mut numbers = spark_version.split('.').map(|number| number.parse::<u32>().unwrap_or(0));
    let counts_denials = (numbers.next(), numbers.next()) >= (Some(4), Some(2));
    let wanted = [
        (MAX_PENDING_PODS, Some((free / 4).max(2))),
        (MAX_FAILURES, counts_denials.then_some(i32::MAX.into())),
    ];
    let unset = wanted.into_iter().filter(|(key, _)| conf.below(key).next().is_none());
    unset.filter_map(|(key, value)| Some((key.to_owned(), value?.to_string()))).collect()
}
