//! A vector of resources, with arithmetic that works resource by resource.

use std::fmt;
use std::ops::{Add, AddAssign, Sub, SubAssign};
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::quantity::format_roughly;
use super::{Amount, CPU, MEMORY, PODS, scale};

/// Amounts by resource name; a resource that is not named is zero. Amounts may be negative.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Resources {
    cpu: Amount,
    memory: Amount,
    pods: Amount,
    /// Sorted by name and free of zeros, so that equal vectors compare equal.
    other: Vec<(Arc<str>, Amount)>,
}

impl Resources {
    pub fn cpu(&self) -> Amount {
        self.cpu
    }

    pub fn memory(&self) -> Amount {
        self.memory
    }

    /// Of every vendor.
    pub fn gpus(&self) -> Amount {
        self.other.iter().filter(|(name, _)| name.ends_with("/gpu")).map(|(_, amount)| amount).sum()
    }

    pub fn get(&self, name: &str) -> Amount {
        match name {
            CPU => self.cpu,
            MEMORY => self.memory,
            PODS => self.pods,
            _ => self.position(name).map_or(0, |index| self.other[index].1),
        }
    }

    pub fn set(&mut self, name: &str, amount: Amount) {
        match name {
            CPU => self.cpu = amount,
            MEMORY => self.memory = amount,
            PODS => self.pods = amount,
            _ => match self.position(name) {
                Ok(index) if amount == 0 => drop(self.other.remove(index)),
                Ok(index) => self.other[index].1 = amount,
                Err(_) if amount == 0 => {}
                Err(index) => self.other.insert(index, (name.into(), amount)),
            },
        }
    }

    fn position(&self, name: &str) -> Result<usize, usize> {
        self.other.binary_search_by(|(other, _)| (**other).cmp(name))
    }

    /// The amounts that are not zero.
    pub fn iter(&self) -> impl Iterator<Item = (&str, Amount)> {
        [(CPU, self.cpu), (MEMORY, self.memory), (PODS, self.pods)]
            .into_iter()
            .filter(|(_, amount)| *amount != 0)
            .chain(self.other.iter().map(|(name, amount)| (&**name, *amount)))
    }

    pub fn is_zero(&self) -> bool {
        self.iter().next().is_none()
    }

    /// Combines two vectors resource by resource; `combine(0, 0)` must be 0.
    pub fn zip(&self, rhs: &Self, combine: impl Fn(Amount, Amount) -> Amount) -> Self {
        let mut other = Vec::new();
        for (name, _) in self.other.iter().chain(rhs.other.iter().filter(|(name, _)| self.get(name) == 0)) {
            let amount = combine(self.get(name), rhs.get(name));
            if amount != 0 {
                other.push((name.clone(), amount));
            }
        }
        other.sort();
        let (cpu, memory) = (combine(self.cpu, rhs.cpu), combine(self.memory, rhs.memory));
        Self { cpu, memory, pods: combine(self.pods, rhs.pods), other }
    }

    pub fn map(&self, change: impl Fn(Amount) -> Amount) -> Self {
        self.zip(self, |amount, _| change(amount))
    }

    pub fn min(&self, rhs: &Self) -> Self {
        self.zip(rhs, Amount::min)
    }

    pub fn max(&self, rhs: &Self) -> Self {
        self.zip(rhs, Amount::max)
    }

    pub fn at_least_zero(&self) -> Self {
        self.map(|amount| amount.max(0))
    }

    pub fn times(&self, count: impl Into<Amount>) -> Self {
        let count = count.into();
        self.map(|amount| amount * count)
    }

    pub fn scaled(&self, factor: f64) -> Self {
        self.map(|amount| scale(amount, factor))
    }

    pub fn only(&self, keep: impl Fn(&str) -> bool) -> Self {
        self.iter().filter(|(name, _)| keep(name)).collect()
    }

    /// The resources of which this asks more than `room` has. One that is not asked for never lacks.
    pub fn lacking<'a>(&'a self, room: &Self) -> impl Iterator<Item = &'a str> {
        self.iter().filter(|(name, amount)| *amount > room.get(name).max(0)).map(|(name, _)| name)
    }

    pub fn fits(&self, room: &Self) -> bool {
        self.lacking(room).next().is_none()
    }

    /// How many of these fit into `room`.
    pub fn count_in(&self, room: &Self) -> u32 {
        let counts = self.iter().map(|(name, amount)| (room.get(name) / amount).max(0));
        counts.min().and_then(|count| u32::try_from(count).ok()).unwrap_or(u32::MAX)
    }

    /// One resource for a sentence, such as `cpu 1500m`.
    pub fn describe(&self, name: &str) -> String {
        format!("{name} {}", format_roughly(name, self.get(name)))
    }
}

impl<S: AsRef<str>> FromIterator<(S, Amount)> for Resources {
    fn from_iter<I: IntoIterator<Item = (S, Amount)>>(amounts: I) -> Self {
        let mut resources = Self::default();
        amounts.into_iter().for_each(|(name, amount)| resources.set(name.as_ref(), amount));
        resources
    }
}

impl Add for &Resources {
    type Output = Resources;
    fn add(self, rhs: Self) -> Resources {
        self.zip(rhs, |a, b| a + b)
    }
}

impl Sub for &Resources {
    type Output = Resources;
    fn sub(self, rhs: Self) -> Resources {
        self.zip(rhs, |a, b| a - b)
    }
}

impl AddAssign<&Resources> for Resources {
    fn add_assign(&mut self, rhs: &Resources) {
        *self = &*self + rhs;
    }
}

impl SubAssign<&Resources> for Resources {
    fn sub_assign(&mut self, rhs: &Resources) {
        *self = &*self - rhs;
    }
}

impl<'a> std::iter::Sum<&'a Resources> for Resources {
    fn sum<I: Iterator<Item = &'a Resources>>(items: I) -> Self {
        items.fold(Self::default(), |sum, item| &sum + item)
    }
}

/// `cpu 2, memory 4Gi`. The pod count is left out.
impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> =
            self.iter().filter(|(name, _)| *name != PODS).map(|(name, _)| self.describe(name)).collect();
        f.pad(&if parts.is_empty() { "nothing".to_owned() } else { parts.join(", ") })
    }
}

/// A JSON object of whole numbers in the units of [`Amount`].
impl Serialize for Resources {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer
            .collect_map(self.iter().map(|(name, amount)| (name, i64::try_from(amount).unwrap_or(i64::MAX))))
    }
}

impl<'de> Deserialize<'de> for Resources {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let amounts = std::collections::BTreeMap::<String, u64>::deserialize(deserializer)?;
        Ok(amounts.into_iter().map(|(name, amount)| (name, Amount::from(amount))).collect())
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::resources;

    #[test]
    fn adding_and_taking_away_leaves_no_trace() {
        let (base, gpu) = (resources("cpu=1"), resources("cpu=2 nvidia.com/gpu=1"));
        assert_eq!(&(&base + &gpu) - &gpu, base);
    }

    #[test]
    fn a_resource_that_is_not_asked_for_never_lacks() {
        let room = &resources("cpu=4") - &resources("nvidia.com/gpu=1");
        assert!(resources("cpu=4").fits(&room));
        assert_eq!(resources("cpu=1 memory=1Gi").lacking(&room).collect::<Vec<_>>(), ["memory"]);
        assert_eq!(resources("cpu=1500m").count_in(&room), 2);
    }

    #[test]
    fn shares_are_exact_where_floats_are_not() {
        assert_eq!(resources("cpu=100 a/b=100").scaled(0.29), resources("cpu=29 a/b=29"));
        assert_eq!(resources("a/b=3").scaled(0.5), resources("a/b=1"));
    }
}
