//! How a parent's guarantee and maximum are divided among its children.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::fair_division::{Taker, divide_fairly};
use super::partitions::{DEFAULT_PARTITION, Partition};
use super::values::{Capacity, Part};
use crate::resources::{Amount, Resources, float, is_extended, scale};

/// A queue's `capacity`, `minCapacity` and `maxCapacity` in one partition.
#[derive(Debug, Clone, PartialEq)]
pub struct Share {
    pub capacity: Capacity,
    pub min: Option<Resources>,
    pub max: Capacity,
}

impl Share {
    pub const WHOLE: Capacity = Capacity::Uniform(Part::Percent(1.0));
    /// The share of a queue that has no guarantee, but may borrow.
    pub const IDLE_ROOM: Self =
        Self { capacity: Capacity::Uniform(Part::Percent(0.0)), min: None, max: Self::WHOLE };

    /// Its maximum below a parent with this one.
    pub fn maximum(&self, parent_max: &Resources) -> Resources {
        let below = |name, max| maximum_below(max, self.max.part(name), self.minimum(name));
        parent_max.iter().map(|(name, max)| (name, below(name, max))).collect()
    }

    pub fn minimum(&self, resource: &str) -> Amount {
        self.min.as_ref().map_or(0, |min| min.get(resource))
    }

    /// Its weight, if it has one for all resources.
    pub fn weight(&self) -> Option<f64> {
        if let Capacity::Uniform(Part::Weight(weight)) = self.capacity { Some(weight) } else { None }
    }

    /// Whether it comes to the same part of any resource in a cluster of any size.
    pub fn is_relative(&self) -> bool {
        matches!((&self.capacity, &self.max), (Capacity::Uniform(_), Capacity::Uniform(_)))
            && self.min.is_none()
    }
}

impl Default for Share {
    fn default() -> Self {
        Self { capacity: Capacity::Uniform(Part::Weight(1.0)), min: None, max: Self::WHOLE }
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
    /// divide the rest, though none gets less than its minimum. Amounts, percentages or minimums that
    /// promise more than there is shrink in proportion.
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
            let minimum = |share: &Share| share.minimum(resource) * precision;
            let minimums: Vec<_> = children.iter().map(|share| share.map_or(0, minimum)).collect();
            let guarantees = split(self.precise[0].get(resource), &parts, &minimums);
            for ((child, share), guarantee) in bounds.iter_mut().zip(children).zip(guarantees) {
                let maximum =
                    share.map_or(0, |share| maximum_below(parent_max, part(&share.max), minimum(share)));
                child.precise[0].set(resource, guarantee.min(maximum));
                child.precise[1].set(resource, maximum);
                child.guarantee.set(resource, guarantee.min(maximum) / precision);
                child.maximum.set(resource, maximum / precision);
            }
        }
        bounds
    }
}

/// A minimum raises a queue's own maximum, but not its parent's.
fn maximum_below(parent_max: Amount, max: Option<Part>, minimum: Amount) -> Amount {
    let own = match max {
        Some(Part::Percent(fraction)) => scale(parent_max, fraction),
        Some(Part::Absolute(amount)) => amount,
        Some(Part::Weight(_)) | None => parent_max,
    };
    own.max(minimum).min(parent_max)
}

/// The sums of the absolute amounts, percentages and weights among siblings.
pub(super) fn totals(parts: impl IntoIterator<Item = Part>) -> (Amount, f64, f64) {
    parts.into_iter().fold((0, 0.0, 0.0), |(amounts, percents, weights), part| match part {
        Part::Absolute(amount) => (amounts + amount, percents, weights),
        Part::Percent(fraction) => (amounts, percents + fraction, weights),
        Part::Weight(weight) => (amounts, percents, weights + weight),
    })
}

fn split(whole: Amount, parts: &[Option<Part>], minimums: &[Amount]) -> Vec<Amount> {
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
    if minimums.iter().all(|minimum| *minimum == 0) {
        return parts.iter().map(guarantee).collect();
    }
    let weight =
        |part: &Option<Part>| if let Some(Part::Weight(weight)) = *part { Some(weight) } else { None };
    let taker = |(part, minimum): (_, &Amount)| Taker {
        weight: weight(part).unwrap_or(0.0),
        floor: float(*minimum),
        ceiling: float(after_percents),
    };
    let takers: Vec<_> = parts.iter().zip(minimums).map(taker).collect();
    let shares = parts.iter().zip(divide_fairly(float(after_percents), &takers));
    shares.map(|(part, share)| weight(part).map_or_else(|| guarantee(part), |_| scale(1, share))).collect()
}
