//! Terms: the policy's rules for one pod's images, size and nodes. They are worked out when a job's first
//! pod is admitted, and stored on it for the job's executors.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::format::{self, At, Spot};
use super::images::{AUTO, ImageRules};
use super::inherited::Inherited;
use super::partitions::NodePool;
use super::problem::Findings;
use super::refusal::Refusal;
use super::role::Role;
use super::spot::SpotNodes;
use super::tags::Tags;
use super::text;
use super::values::Amounts;
use crate::resources::{Amount, CPU, Resources, format_amount, is_extended, scale};

/// Amounts as they are stored in annotations.
pub type StoredAmounts = BTreeMap<String, i64>;

fn stored(amounts: &Amounts) -> StoredAmounts {
    amounts
        .0
        .iter()
        .map(|(name, amount)| (name.clone(), i64::try_from(*amount).unwrap_or(i64::MAX)))
        .collect()
}

/// One role's `resources` section.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SizeRules {
    #[serde(skip_serializing_if = "Option::is_none")]
    cpu_limit_factor: Option<f64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    requests: StoredAmounts,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    limits: StoredAmounts,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    max: StoredAmounts,
}

/// A container's requests and limits, in which a missing resource differs from zero.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ContainerSize {
    pub requests: BTreeMap<String, Amount>,
    pub limits: BTreeMap<String, Amount>,
}

impl SizeRules {
    /// Fills in what the container leaves open. Nothing that it sets changes, and an added limit
    /// is never below the request: Spark has sized its JVM to that.
    pub fn complete(&self, mut size: ContainerSize) -> ContainerSize {
        for (name, amount) in &self.requests {
            let limit = size.limits.get(name).copied();
            size.requests.entry(name.clone()).or_insert(limit.unwrap_or(Amount::from(*amount)));
        }
        if let (Some(factor), Some(request @ 1..)) = (self.cpu_limit_factor, size.requests.get(CPU).copied())
        {
            size.limits
                .entry(CPU.to_owned())
                .or_insert(scale(request, factor).clamp(request, i64::MAX.into()));
        }
        // Kubernetes wants the request and the limit of these to be equal.
        for (name, request) in
            size.requests.iter().filter(|(name, _)| is_extended(name) || name.starts_with("hugepages-"))
        {
            size.limits.entry(name.clone()).or_insert(*request);
        }
        for (name, amount) in &self.limits {
            let amount = Amount::from(*amount);
            if !size.limits.contains_key(name) {
                let request = *size.requests.entry(name.clone()).or_insert(amount);
                size.limits.insert(name.clone(), amount.max(request));
            }
        }
        size
    }
}

/// The same section as queues inherit it, resource by resource.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct SizeSettings {
    cpu_limit_factor: Option<f64>,
    requests: Inherited<i64>,
    limits: Inherited<i64>,
    max: Inherited<i64>,
}

impl SizeSettings {
    pub(super) fn rules(&self) -> SizeRules {
        let [requests, limits, max] = [&self.requests, &self.limits, &self.max].map(Inherited::to_map);
        SizeRules { cpu_limit_factor: self.cpu_limit_factor, requests, limits, max }
    }

    pub(super) fn overlay(&mut self, file: &At<format::PodResources>, found: &mut Findings) {
        let own = &file.value;
        if let Some(factor) = &own.cpu_limit_factor {
            if factor.value.0 < 1.0 {
                found.error(
                    factor.at,
                    "a CPU limit cannot be below the request; write a cpuLimitFactor of 1 or more",
                );
            }
            self.cpu_limit_factor = Some(factor.value.0);
        }
        for (mine, theirs) in
            [(&mut self.requests, &own.requests), (&mut self.limits, &own.limits), (&mut self.max, &own.max)]
        {
            mine.overlay(theirs.as_ref().map(stored).unwrap_or_default());
        }
        let named =
            [&own.requests, &own.limits, &own.max].into_iter().flatten().flat_map(|amounts| amounts.0.keys());
        for (key, bounds) in [("limits", &self.limits), ("max", &self.max)] {
            let is_above = |name: &&String| {
                self.requests.get(name).zip(bounds.get(name)).is_some_and(|(amount, bound)| amount > bound)
            };
            for name in named.clone().filter(is_above) {
                found.error(
                    file.at,
                    format!("requests.{name} is above {key}.{name}; lower the one or raise the other"),
                );
            }
        }
    }
}

/// A queue's `defaultPriority` and `maxPriority`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct PriorityRule {
    pub(super) default: i32,
    pub(super) max: i32,
}

impl PriorityRule {
    /// The rule of a queue that sets neither key.
    pub const NONE: Self = Self { default: 0, max: i32::MAX };

    /// The priority that counts for an application that asks for `requested`.
    pub fn apply(self, requested: Option<i32>) -> i32 {
        requested.unwrap_or(self.default).min(self.max)
    }
}

/// An absolute `maxCapacity` on the way from root to a job's queue.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Ceiling {
    pub queue: String,
    pub max: StoredAmounts,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Terms {
    /// What the image `auto` stands for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auto: Option<String>,
    pub images: ImageRules,
    pub resources: SizeRules,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ceilings: Vec<Ceiling>,
    #[serde(skip_serializing_if = "NodePool::is_empty")]
    pub pool: NodePool,
    /// The queue's `maxLifetime` when the job was submitted.
    #[serde(rename = "maxLifetimeMillis", skip_serializing_if = "Option::is_none")]
    pub max_lifetime_millis: Option<u64>,
    /// The queue's rule when the job was submitted, if it had one. It is only for showing the job's
    /// priority to users who may read neither the policy nor the status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<PriorityRule>,
    /// Whether the job was adopted without passing the webhook, and so counts as its service account's.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub adopted: bool,
    /// The gateway that submitted the job for its user.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gateway: Option<String>,
    /// The job's tags, as admission checked them.
    #[serde(skip_serializing_if = "Tags::is_empty")]
    pub tags: Tags,
    /// The job's `spot` setting, and what marks spot nodes. The pods store the first in an annotation
    /// of its own, and the second follows the policy.
    #[serde(skip)]
    pub spot: Option<(Spot, Arc<SpotNodes>)>,
}

impl Terms {
    pub fn image(&self, written: &str) -> Result<String, Refusal> {
        match (written, &self.auto) {
            (AUTO, None) => Err(Refusal::NoDefaultImage),
            (AUTO, Some(image)) => Ok(self.images.resolve(image)),
            _ => Ok(self.images.resolve(written)),
        }
    }

    pub fn check_image(&self, container: &str, image: &str) -> Result<(), Refusal> {
        if self.images.allows(image) {
            return Ok(());
        }
        let allowed = text::some_of(self.images.allow.iter().flat_map(|patterns| patterns.iter()));
        Err(Refusal::ImageNotAllowed { container: container.to_owned(), image: image.to_owned(), allowed })
    }

    pub fn check_size(&self, role: Role, requests: &Resources) -> Result<(), Refusal> {
        match first_excess(requests, &self.resources.max) {
            Some((resource, asked, max)) => Err(Refusal::OverPodMax { role, resource, asked, max }),
            None => self.check_ceilings(&format!("the {role} requests"), requests),
        }
    }

    /// `who_asks` starts the sentence, as in "the driver requests".
    pub fn check_ceilings(&self, who_asks: &str, requests: &Resources) -> Result<(), Refusal> {
        self.ceilings.iter().try_for_each(|ceiling| match first_excess(requests, &ceiling.max) {
            Some((resource, asked, max)) => Err(Refusal::OverQueueMax {
                who_asks: who_asks.to_owned(),
                resource,
                asked,
                queue: ceiling.queue.clone(),
                max,
            }),
            None => Ok(()),
        })
    }
}

/// The name, the request and the bound of the first resource that passes its bound.
fn first_excess(requests: &Resources, bounds: &StoredAmounts) -> Option<(String, String, String)> {
    let (name, bound) = bounds.iter().find(|(name, bound)| requests.get(name) > Amount::from(**bound))?;
    Some((name.clone(), format_amount(name, requests.get(name)), format_amount(name, Amount::from(*bound))))
}
