//! `capacity` and `maximum-capacity` in their three notations, and YARN's rules for siblings.

use std::collections::BTreeMap;

use super::notes::{ImportError, NoteKind};
use super::properties::{Properties, Property, QueueProperties, number};
use super::site::ClusterSettings;
use super::yaml::{Keys, Yaml, amount, decimal, percent};
use crate::policy::text::quoted;
use crate::resources::{CPU, MEMORY, MIB, is_extended};

/// Percentages may miss 100 by this much.
const TOLERANCE: f64 = 0.0501;

#[derive(Debug, Clone, PartialEq)]
pub enum YarnCapacity {
    Percent(f64),
    Weight(f64),
    Each(BTreeMap<String, Yaml>),
}

impl YarnCapacity {
    fn yaml(&self) -> Yaml {
        match self {
            Self::Percent(value) => percent(*value),
            Self::Weight(weight) => Yaml::Plain(format!("{}w", decimal(*weight))),
            Self::Each(parts) => Yaml::map(parts.clone()),
        }
    }

    fn read(
        property: &Property,
        site: &ClusterSettings,
        properties: &Properties,
        is_max: bool,
    ) -> Result<Self, ImportError> {
        let Some(vector) = property.text().strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) else {
            return match relative(property.text()) {
                Some(Self::Weight(_)) | None if is_max => {
                    Err(property.invalid("0 to 100, -1, or [memory=4096,vcores=4]"))
                }
                Some(capacity) => Ok(capacity),
                None => Err(property.invalid("0 to 100, a weight such as 3w, or [memory=4096,vcores=4]")),
            };
        };
        let mut parts = amounts(property, vector, properties, !site.is_legacy)?;
        let zero = Yaml::plain(0);
        if is_max {
            // YARN reads a maximum of 0 as the parent's.
            parts.retain(|_, part| *part != zero);
        } else {
            parts.entry(MEMORY.to_owned()).or_insert(zero.clone());
            parts.extend((site.is_dominant && !parts.contains_key(CPU)).then(|| (CPU.to_owned(), zero)));
        }
        if !site.is_dominant && parts.keys().any(|name| name != MEMORY) {
            properties.note_on(
                NoteKind::Changed,
                property,
                "only memory is kept, as the default calculator counts nothing else",
            );
            parts.retain(|name, _| name == MEMORY);
        }
        Ok(if parts.is_empty() { Self::Percent(100.0) } else { Self::Each(parts) })
    }
}

fn relative(text: &str) -> Option<YarnCapacity> {
    match text.strip_suffix(['w', 'W']) {
        Some(weight) => {
            number(weight).filter(|weight| (0.0..=10_000.0).contains(weight)).map(YarnCapacity::Weight)
        }
        None => number(text.trim_end_matches(['%', 'f']))
            .filter(|value| (0.0..=100.0).contains(value))
            .map(YarnCapacity::Percent),
    }
}

/// Kubernetes' name for a resource that `property` names, if it has one.
pub fn resource_name<'a>(name: &'a str, property: &Property, properties: &Properties) -> Option<&'a str> {
    match name {
        "memory" | "memory-mb" => Some(MEMORY),
        "vcores" => Some(CPU),
        "yarn.io/gpu" => {
            properties.assume(name, "the GPUs are nvidia.com/gpu; rename it if the nodes offer another");
            Some("nvidia.com/gpu")
        }
        _ if is_extended(name) => Some(name),
        _ => {
            let reason =
                format!("{} is left out, as Kubernetes names such a resource vendor/name", quoted(name));
            properties.note_on(NoteKind::Changed, property, &reason);
            None
        }
    }
}

/// Reads `memory=4096,vcores=4` under Kubernetes' names.
pub fn amounts(
    property: &Property,
    text: &str,
    properties: &Properties,
    may_be_relative: bool,
) -> Result<BTreeMap<String, Yaml>, ImportError> {
    let mut parts = BTreeMap::new();
    for pair in text.split(',').filter(|pair| !pair.trim().is_empty()) {
        let invalid =
            || property.invalid("amounts such as memory=4096,vcores=4, with memory in MB or as 4Gi");
        let (name, value) =
            pair.split_once('=').map(|(name, value)| (name.trim(), value.trim())).ok_or_else(invalid)?;
        let Some(resource) = resource_name(name, property, properties) else { continue };
        let part = if value.ends_with(['%', 'w']) {
            if !may_be_relative {
                return Err(property
                    .error("a percentage or weight here needs legacy-queue-mode.enabled=false; set that"));
            }
            relative(value).ok_or_else(invalid)?.yaml()
        } else {
            let digits = value.trim_end_matches(char::is_alphabetic);
            let bytes = match &value[digits.len()..] {
                "" | "Mi" => MIB as f64,
                unit if resource == MEMORY => {
                    crate::resources::parse_amount(MEMORY, &format!("1{unit}")).map_err(|_| invalid())? as f64
                }
                _ => return Err(invalid()),
            };
            let count = number(digits).filter(|count| *count >= 0.0 && bytes > 1.0).ok_or_else(invalid)?;
            amount(resource, count * bytes / MIB as f64)
        };
        parts.insert(resource.to_owned(), part);
    }
    Ok(parts)
}

/// A queue's guarantee and maximum in one partition.
#[derive(Debug, Clone, PartialEq)]
pub struct YarnShare {
    pub capacity: YarnCapacity,
    pub max: YarnCapacity,
}

impl YarnShare {
    pub const WHOLE: Self =
        Self { capacity: YarnCapacity::Percent(100.0), max: YarnCapacity::Percent(100.0) };

    /// `label` is empty, or the start of one label's keys. `unset` stands for a missing capacity.
    pub fn read(
        scope: &QueueProperties<'_>,
        label: &str,
        site: &ClusterSettings,
        unset: YarnCapacity,
    ) -> Result<Self, ImportError> {
        let read = |property, is_max| YarnCapacity::read(property, site, scope.properties, is_max);
        let capacity =
            scope.get(&format!("{label}capacity")).map_or(Ok(unset), |property| read(property, false))?;
        let property = scope.get(&format!("{label}maximum-capacity"));
        let Some(property) = property.filter(|property| number(property.text()) != Some(-1.0)) else {
            return Ok(Self { capacity, ..Self::WHOLE });
        };
        let max = read(property, true)?;
        let is_absolute = |capacity: &YarnCapacity| matches!(capacity, YarnCapacity::Each(_));
        if site.is_legacy && is_absolute(&capacity) != is_absolute(&max) && max != Self::WHOLE.max {
            scope.properties.skip(
                property,
                "in legacy queue mode YARN ignores it, as only one of it and capacity is absolute",
            );
            return Ok(Self { capacity, ..Self::WHOLE });
        }
        Ok(Self { capacity, max })
    }

    pub fn keys(&self) -> Keys {
        let max = (self.max != Self::WHOLE.max).then(|| ("maxCapacity", self.max.yaml()));
        std::iter::once(("capacity", self.capacity.yaml())).chain(max).collect()
    }
}

/// Each sibling's part of the parent's guarantee, where that does not depend on the cluster's size.
/// In 32 bits, because YARN cuts the limits that it derives from these to whole numbers.
pub fn fractions(siblings: &[&YarnShare]) -> Option<Vec<f32>> {
    let (percents, weights) = sums(siblings);
    let fraction = |share: &&YarnShare| match share.capacity {
        YarnCapacity::Percent(value) => Some(value as f32 / 100.0),
        YarnCapacity::Weight(weight) if weight > 0.0 => {
            Some(weight as f32 / weights as f32 * (1.0 - percents / 100.0).max(0.0) as f32)
        }
        YarnCapacity::Weight(_) => Some(0.0),
        YarnCapacity::Each(_) => None,
    };
    siblings.iter().map(fraction).collect()
}

fn sums(siblings: &[&YarnShare]) -> (f64, f64) {
    siblings.iter().fold((0.0, 0.0), |(percents, weights), share| match share.capacity {
        YarnCapacity::Percent(value) => (percents + value, weights),
        YarnCapacity::Weight(weight) => (percents, weights + weight),
        YarnCapacity::Each(_) => (percents, weights),
    })
}

/// What a ResourceManager would refuse to start with, as the end of a sentence about the capacities.
pub fn check_siblings(siblings: &[&YarnShare], is_legacy: bool, may_be_zero: bool) -> Result<(), String> {
    let (percents, _) = sums(siblings);
    let has = |is_kind: fn(&YarnCapacity) -> bool| siblings.iter().any(|share| is_kind(&share.capacity));
    let others = [
        has(|capacity| matches!(capacity, YarnCapacity::Weight(_))),
        has(|capacity| matches!(capacity, YarnCapacity::Each(_))),
    ];
    let others = others.into_iter().filter(|is_there| *is_there).count();
    if is_legacy && others + usize::from(percents > 0.0) > 1 {
        return Err(
            "mix percentages, weights or amounts; use one kind, or set legacy-queue-mode.enabled=false"
                .to_owned(),
        );
    }
    let is_short = percents < 100.0 - TOLERANCE && (percents > TOLERANCE || !may_be_zero);
    if percents > 100.0 + TOLERANCE || is_legacy && others == 0 && is_short && !siblings.is_empty() {
        return Err(format!("add up to {}; make them add up to 100", decimal(percents)));
    }
    Ok(())
}
