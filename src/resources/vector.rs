//! A vector of resources, with arithmetic that works resource by resource.

use std::borrow::Cow;
use std::fmt;
use std::ops::{Add, AddAssign, Sub, SubAssign};
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::quantity::format_roughly;
use super::{Amount, CPU, MEMORY, PODS, divide, scale};

/// Amounts by resource name; a resource that is not named is zero. Amounts may be negative.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Resources {
    cpu: Amount,
    memory: Amount,
    pods: Amount,
    /// Sorted by name, free of zeros and never empty, so that equal vectors compare equal. Most
    /// vectors have none, so the pointer is a thin one, and their arithmetic is inlined.
    other: Option<Arc<Vec<Named>>>,
}

type Named = (Arc<str>, Amount);

/// One resource for a sentence, such as `cpu 1500m`. It is only put into words when it is shown.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Portion(Cow<'static, str>, Amount);

impl fmt::Display for Portion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.0, format_roughly(&self.0, self.1))
    }
}

fn packed(mut other: Vec<Named>) -> Option<Arc<Vec<Named>>> {
    other.retain(|(_, amount)| *amount != 0);
    other.sort();
    (!other.is_empty()).then(|| other.into())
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
        self.other().iter().filter(|(name, _)| name.ends_with("/gpu")).map(|(_, amount)| amount).sum()
    }

    #[inline]
    fn other(&self) -> &[Named] {
        self.other.as_deref().map_or(&[], Vec::as_slice)
    }

    #[inline]
    pub fn get(&self, name: &str) -> Amount {
        match name {
            CPU => self.cpu,
            MEMORY => self.memory,
            PODS => self.pods,
            _ => self.position(name).map_or(0, |index| self.other()[index].1),
        }
    }

    pub fn set(&mut self, name: &str, amount: Amount) {
        match name {
            CPU => self.cpu = amount,
            MEMORY => self.memory = amount,
            PODS => self.pods = amount,
            _ => {
                let mut other = self.other().to_vec();
                match self.position(name) {
                    Ok(index) => other[index].1 = amount,
                    Err(_) => other.push((name.into(), amount)),
                }
                self.other = packed(other);
            }
        }
    }

    fn position(&self, name: &str) -> Result<usize, usize> {
        self.other().binary_search_by(|(other, _)| (**other).cmp(name))
    }

    /// The amounts that are not zero.
    pub fn iter(&self) -> impl Iterator<Item = (&str, Amount)> {
        [(CPU, self.cpu), (MEMORY, self.memory), (PODS, self.pods)]
            .into_iter()
            .filter(|(_, amount)| *amount != 0)
            .chain(self.other().iter().map(|(name, amount)| (&**name, *amount)))
    }

    /// Calls `visit` with the name of each amount that is not zero, that amount, and the one in `rhs`.
    #[inline]
    pub fn pair<'a>(&'a self, rhs: &Self, mut visit: impl FnMut(&'a str, Amount, Amount)) {
        if self.cpu != 0 {
            visit(CPU, self.cpu, rhs.cpu);
        }
        if self.memory != 0 {
            visit(MEMORY, self.memory, rhs.memory);
        }
        if self.pods != 0 {
            visit(PODS, self.pods, rhs.pods);
        }
        for (name, amount) in self.other() {
            visit(name, *amount, rhs.get(name));
        }
    }

    #[inline]
    pub fn is_zero(&self) -> bool {
        self.cpu == 0 && self.memory == 0 && self.pods == 0 && self.other.is_none()
    }

    #[inline]
    pub fn has_negative(&self) -> bool {
        self.cpu < 0 || self.memory < 0 || self.pods < 0 || self.other().iter().any(|(_, amount)| *amount < 0)
    }

    /// Combines two vectors resource by resource; `combine(0, 0)` must be 0.
    #[inline]
    pub fn zip(&self, rhs: &Self, combine: impl Fn(Amount, Amount) -> Amount) -> Self {
        let other =
            if self.other.is_none() && rhs.other.is_none() { None } else { self.zip_other(rhs, &combine) };
        let (cpu, memory) = (combine(self.cpu, rhs.cpu), combine(self.memory, rhs.memory));
        Self { cpu, memory, pods: combine(self.pods, rhs.pods), other }
    }

    fn zip_other(&self, rhs: &Self, combine: &dyn Fn(Amount, Amount) -> Amount) -> Option<Arc<Vec<Named>>> {
        let names = self.other().iter().chain(rhs.other().iter().filter(|(name, _)| self.get(name) == 0));
        packed(names.map(|(name, _)| (name.clone(), combine(self.get(name), rhs.get(name)))).collect())
    }

    /// Adds `rhs` (`sign` 1) or takes it away (-1).
    #[inline]
    pub fn charge(&mut self, rhs: &Self, sign: i8) {
        if sign > 0 { *self += rhs } else { *self -= rhs }
    }

    #[inline]
    pub fn map(&self, change: impl Fn(Amount) -> Amount) -> Self {
        self.zip(self, |amount, _| change(amount))
    }

    #[inline]
    pub fn min(&self, rhs: &Self) -> Self {
        self.zip(rhs, Amount::min)
    }

    #[inline]
    pub fn max(&self, rhs: &Self) -> Self {
        self.zip(rhs, Amount::max)
    }

    #[inline]
    pub fn at_least_zero(&self) -> Self {
        self.map(|amount| amount.max(0))
    }

    #[inline]
    pub fn times(&self, count: impl Into<Amount>) -> Self {
        let count = count.into();
        self.map(|amount| amount * count)
    }

    pub fn scaled(&self, factor: f64) -> Self {
        self.map(|amount| scale(amount, factor))
    }

    #[inline]
    pub fn only(&self, keep: impl Fn(&str) -> bool) -> Self {
        let kept = |name: &str, amount: Amount| if keep(name) { amount } else { 0 };
        let other = self.other.as_ref().and_then(|other| {
            packed(other.iter().map(|(name, amount)| (name.clone(), kept(name, *amount))).collect())
        });
        Self {
            cpu: kept(CPU, self.cpu),
            memory: kept(MEMORY, self.memory),
            pods: kept(PODS, self.pods),
            other,
        }
    }

    /// The resources of which this asks more than `room` has. One that is not asked for never lacks.
    pub fn lacking<'a>(&'a self, room: &Self) -> impl Iterator<Item = &'a str> {
        self.iter().filter(|(name, amount)| *amount > room.get(name).max(0)).map(|(name, _)| name)
    }

    #[inline]
    pub fn fits(&self, room: &Self) -> bool {
        let mut fits = true;
        self.pair(room, |_, amount, room| fits &= amount <= room.max(0));
        fits
    }

    /// How many of these fit into `room`.
    pub fn count_in(&self, room: &Self) -> u32 {
        let mut count = Amount::from(u32::MAX);
        self.pair(room, |_, amount, room| count = count.min(divide(room, amount)));
        count.max(0) as u32
    }

    pub fn portion(&self, name: &str) -> Portion {
        let known = [CPU, MEMORY].into_iter().find(|known| *known == name);
        Portion(known.map_or_else(|| name.to_owned().into(), Cow::Borrowed), self.get(name))
    }

    pub fn describe(&self, name: &str) -> String {
        self.portion(name).to_string()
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
    #[inline]
    fn add(self, rhs: Self) -> Resources {
        self.zip(rhs, |a, b| a + b)
    }
}

impl Sub for &Resources {
    type Output = Resources;
    #[inline]
    fn sub(self, rhs: Self) -> Resources {
        self.zip(rhs, |a, b| a - b)
    }
}

impl AddAssign<&Resources> for Resources {
    #[inline]
    fn add_assign(&mut self, rhs: &Resources) {
        if rhs.other.is_some() {
            self.other = self.zip_other(rhs, &|a, b| a + b);
        }
        (self.cpu, self.memory, self.pods) =
            (self.cpu + rhs.cpu, self.memory + rhs.memory, self.pods + rhs.pods);
    }
}

impl SubAssign<&Resources> for Resources {
    #[inline]
    fn sub_assign(&mut self, rhs: &Resources) {
        if rhs.other.is_some() {
            self.other = self.zip_other(rhs, &|a, b| a - b);
        }
        (self.cpu, self.memory, self.pods) =
            (self.cpu - rhs.cpu, self.memory - rhs.memory, self.pods - rhs.pods);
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
