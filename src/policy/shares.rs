//! How a parent's guarantee and maximum are divided among its children.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::partitions::{DEFAULT_PARTITION, Partition};
use super::values::{Capacity, Part};
use crate::resources::{Amount, Resources, is_extended, scale};

/// A queue's `capacity` and `maxCapacity` in one partition.
#[derive(Debug, Clone, PartialEq)]
pub struct Share {
    pub capacity: Capacity,
    pub max: Capacity,
}

impl Share {
    pub const WHOLE: Capacity = Capacity::Uniform(Part::Percent(1.0));
    /// The share of a queue that has no guarantee, but may borrow.
    pub const IDLE_ROOM: Self = Self { capacity: Capacity::Uniform(Part::Percent(0.0)), max: Self::WHOLE };

    /// Whether it comes to the same part of any resource in a cluster of any size.
    pub fn is_relative(&self) -> bool {
        matches!((&self.capacity, &self.max), (Capacity::Uniform(_), Capacity::Uniform(_)))
    }
}

impl Default for Share {
    fn default() -> Self {
        Self { capacity: Capacity::Uniform(Part::Weight(1.0)), max: Self::WHOLE }
    }
}

/// A queue's share in each partition that is open to it.
#[derive(Debug, PartialEq)]
pub struct Shares {
    /// The names of all the policy's partitions, sorted. There are at most 64.
    partitions: Arc<[String]>,
    /// One bit for each of those that is open to the queue.
    open: u64,
    /// Its share in the default partition, and in each open one that it does not list.
    default: Share,
    listed: BTreeMap<String, Share>,
}

impl Shares {
    pub(super) fn of_root(partitions: &[Partition]) -> Self {
        let mut names: Vec<_> = partitions.iter().map(|partition| partition.name.clone()).collect();
        names.sort();
        Self { partitions: names.into(), open: u64::MAX, default: Share::default(), listed: BTreeMap::new() }
    }

    /// The shares of a child. Of the partitions that are open to this queue, it gets those that `is_open`
    /// picks.
    pub(super) fn of_child(
        &self,
        default: Share,
        listed: BTreeMap<String, Share>,
        is_open: impl Fn(&str) -> bool,
    ) -> Self {
        let picked = self
            .partitions
            .iter()
            .enumerate()
            .filter(|(_, name)| *name == DEFAULT_PARTITION || is_open(name));
        let open = self.open & picked.fold(0, |bits, (index, _)| bits | 1 << index);
        Self { partitions: self.partitions.clone(), open, default, listed }
    }

    pub fn get(&self, partition: &str) -> Option<&Share> {
        let index = self.partitions.binary_search_by(|name| name.as_str().cmp(partition)).ok()?;
        (self.open >> index & 1 == 1).then(|| self.listed.get(partition).unwrap_or(&self.default))
    }

    pub fn contains_key(&self, partition: &str) -> bool {
        self.get(partition).is_some()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Share)> {
        self.partitions.iter().filter_map(|name| Some((name.as_str(), self.get(name)?)))
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Bounds {
    pub guarantee: Resources,
    pub maximum: Resources,
    /// The guarantee and the maximum in the finer steps of [`precision`], from which the children's are
    /// worked out.
    precise: [Resources; 2],
}

/// How many steps one unit of a resource is divided into. Devices are few, so rounding them down at every
/// level of the tree would lose whole ones.
fn precision(resource: &str) -> Amount {
    if is_extended(resource) { 1_000_000 } else { 1 }
}

impl Bounds {
    pub fn whole(total: &Resources) -> Self {
        let precise: Resources =
            total.iter().map(|(name, amount)| (name, amount * precision(name))).collect();
        Self { guarantee: total.clone(), maximum: total.clone(), precise: [precise.clone(), precise] }
    }

    /// The bounds of each child; `None` is a child to which the partition is closed.
    ///
    /// For each resource, amounts come off first, percentages apply to what is left, and weights
    /// divide the rest. Amounts or percentages that promise more than there is shrink in proportion.
    pub fn divide(&self, children: &[Option<&Share>]) -> Vec<Self> {
        let mut bounds = vec![Self::default(); children.len()];
        for (resource, parent_max) in self.precise[1].iter() {
            let precision = precision(resource);
            let part = |capacity: &Capacity| match capacity.part(resource) {
                Some(Part::Absolute(amount)) => Some(Part::Absolute(amount * precision)),
                relative => relative,
            };
            let parts: Vec<_> =
                children.iter().map(|share| share.and_then(|share| part(&share.capacity))).collect();
            let guarantees = split(self.precise[0].get(resource), &parts);
            for ((child, share), guarantee) in bounds.iter_mut().zip(children).zip(guarantees) {
                let maximum = match share.map(|share| part(&share.max)) {
                    None => 0,
                    Some(Some(Part::Percent(fraction))) => scale(parent_max, fraction),
                    Some(Some(Part::Absolute(amount))) => amount.min(parent_max),
                    Some(Some(Part::Weight(_)) | None) => parent_max,
                };
                child.precise[0].set(resource, guarantee.min(maximum));
                child.precise[1].set(resource, maximum);
                child.guarantee.set(resource, guarantee.min(maximum) / precision);
                child.maximum.set(resource, maximum / precision);
            }
        }
        bounds
    }
}

/// The sums of the absolute amounts, percentages and weights among siblings.
pub(super) fn totals(parts: impl IntoIterator<Item = Part>) -> (Amount, f64, f64) {
    parts.into_iter().fold((0, 0.0, 0.0), |(amounts, percents, weights), part| match part {
        Part::Absolute(amount) => (amounts + amount, percents, weights),
        Part::Percent(fraction) => (amounts, percents + fraction, weights),
        Part::Weight(weight) => (amounts, percents, weights + weight),
    })
}

fn split(whole: Amount, parts: &[Option<Part>]) -> Vec<Amount> {
    let (amounts, percents, weights) = totals(parts.iter().flatten().copied());
    let after_amounts = (whole - amounts).max(0);
    let after_percents = (after_amounts - scale(after_amounts, percents)).max(0);
    let guarantee = |part: &Option<Part>| match *part {
        Some(Part::Absolute(amount)) if amounts > whole => scale(whole, amount as f64 / amounts as f64),
        Some(Part::Absolute(amount)) => amount,
        Some(Part::Percent(fraction)) => scale(after_amounts, fraction / percents.max(1.0)),
        Some(Part::Weight(weight)) if weight > 0.0 => scale(after_percents, weight / weights),
        Some(Part::Weight(_)) | None => 0,
    };
    parts.iter().map(guarantee).collect()
}
