//! The FairScheduler's four ways to write resources, and its maximums as a policy's.

use std::collections::BTreeSet;

use crate::resources::{CPU, MEMORY};
use crate::yarn::capacity::resource_name;
use crate::yarn::notes::ImportError;
use crate::yarn::properties::{Properties, Property, number};
use crate::yarn::site::{Amounts, written};
use crate::yarn::yaml::{Yaml, percent};

const FORMS: &str = "\"4096 mb, 2 vcores\", \"50%\", \"40% memory, 60% cpu\" or \"memory-mb=4096, vcores=2\"";

#[derive(Clone)]
pub enum Size {
    Amounts(Amounts),
    Percents(Percents),
}

/// Percentages of the whole cluster.
#[derive(Clone)]
pub struct Percents {
    named: Amounts,
    others: f64,
}

impl Size {
    pub fn read(property: &Property, properties: &Properties) -> Result<Self, ImportError> {
        let (text, invalid) = (property.text().to_lowercase(), || property.invalid(FORMS));
        if text.contains('=') {
            return Self::read_pairs(property, properties);
        }
        let both = |find: &dyn Fn(&str) -> Option<f64>, [memory, cpu]: [&str; 2]| {
            let pair = find(memory).zip(find(cpu)).ok_or_else(invalid);
            pair.map(|(memory, cpu)| Amounts::from([(MEMORY.to_owned(), memory), (CPU.to_owned(), cpu)]))
        };
        let words = || text.split_whitespace().collect::<Vec<_>>().join(" ").replace("% ", "%");
        Ok(match (text.contains('%'), text.contains(',')) {
            (false, _) => {
                Self::Amounts(both(&|unit| number_before(&text, unit).map(f64::floor), ["mb", "vcores"])?)
            }
            (true, false) => {
                let others = number_before(&text, "%").ok_or_else(invalid)?;
                Self::Percents(Percents { named: Amounts::new(), others })
            }
            (true, true) => {
                let named = both(&|unit| number_before(&words(), unit), ["%memory", "%cpu"])?;
                Self::Percents(Percents { named, others: 100.0 })
            }
        })
    }

    fn read_pairs(property: &Property, properties: &Properties) -> Result<Self, ImportError> {
        let (mut named, is_percent) = (Amounts::new(), property.raw.contains('%'));
        for pair in property.list() {
            let (name, value) = pair.split_once('=').ok_or_else(|| property.invalid(FORMS))?;
            let value = if is_percent { value.strip_suffix('%') } else { Some(value) };
            let value = value.and_then(number).filter(|value| *value >= 0.0).ok_or_else(|| {
                property.invalid(
                    "only percentages, or only numbers with no units, as in memory-mb=4096, vcores=2",
                )
            })?;
            named.extend(
                resource_name(name.trim(), property, properties).map(|name| (name.to_owned(), value)),
            );
        }
        Ok(if is_percent { Self::Percents(Percents { named, others: 100.0 }) } else { Self::Amounts(named) })
    }

    /// The lower of two maximums, or this one where they cannot be compared.
    pub fn within(self, other: &Self) -> Self {
        match (self, other) {
            (Self::Amounts(own), Self::Amounts(other)) => Self::Amounts(lower(own, other)),
            (Self::Percents(own), Self::Percents(other)) => Self::Percents(own.zip(other, f64::min)),
            (own, _) => own,
        }
    }
}

/// A value for which Hadoop takes no percentages.
pub fn amounts(own: &Property, properties: &Properties) -> Result<Amounts, ImportError> {
    match Size::read(own, properties)? {
        Size::Amounts(amounts) => Ok(amounts),
        Size::Percents(_) => {
            properties.skip(own, "Hadoop takes no percentage here; write amounts");
            Ok(Amounts::new())
        }
    }
}

/// The lower amount of each resource. One that is left out has no limit.
pub fn lower(mut own: Amounts, other: &Amounts) -> Amounts {
    for (name, limit) in other {
        own.entry(name.clone()).and_modify(|own| *own = own.min(*limit)).or_insert(*limit);
    }
    own
}

/// The first number that `unit` follows. Hadoop would read `10,240 mb` as 240, which nobody means.
fn number_before(text: &str, unit: &str) -> Option<f64> {
    let (before, digits) = text.match_indices(unit).find_map(|(end, _)| {
        let start = text[..end].trim_end();
        let before = start.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        (before.len() < start.len()).then(|| (before, &start[before.len()..]))
    })?;
    let is_cut =
        before.trim_end_matches([',', ' ', '_', '\'', 'e', '+']).ends_with(|c: char| c.is_ascii_digit());
    number(digits).filter(|_| !is_cut && !before.ends_with('-'))
}

impl Percents {
    pub const ALL: Self = Self { named: Amounts::new(), others: 100.0 };

    fn of(&self, resource: &str) -> f64 {
        self.named.get(resource).copied().unwrap_or(self.others)
    }

    pub fn zip(&self, other: &Self, combine: impl Fn(f64, f64) -> f64) -> Self {
        let mut names: BTreeSet<_> =
            self.named.keys().chain(other.named.keys()).map(String::as_str).collect();
        if !names.is_empty() {
            names.extend([CPU, MEMORY]);
        }
        let named = names.into_iter().map(|name| (name.to_owned(), combine(self.of(name), other.of(name))));
        Self { named: named.collect(), others: combine(self.others, other.others) }
    }

    /// As a `maxCapacity`, which is a percentage of the `parent`'s maximum. `None` if it limits nothing.
    pub fn below(&self, parent: &Self) -> Option<Yaml> {
        let Self { mut named, others } =
            self.zip(parent, |own, all| if own < all { own / all * 100.0 } else { 100.0 });
        if named.is_empty() {
            return (others < 100.0).then(|| percent(others));
        }
        named.retain(|_, part| *part < 100.0);
        (!named.is_empty()).then(|| Yaml::map(named.into_iter().map(|(name, part)| (name, percent(part)))))
    }
}

/// `None` if there are no amounts.
pub fn amounts_key(key: &'static str, amounts: &Amounts) -> Option<(&'static str, Yaml)> {
    (!amounts.is_empty()).then(|| (key, Yaml::map(written(amounts))))
}
