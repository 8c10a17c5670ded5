//! The scalar values of a policy (percentages, weights, amounts, durations) as people write them.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::text::{quoted, suggestion};
use crate::resources::{Amount, CPU, MEMORY, MIB, format_amount, is_extended, parse_amount};

/// Implements `Deserialize` through `FromStr`, and gives the type its JSON Schema.
macro_rules! scalar {
    ($type:ty, $schema:tt) => {
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_str(Scalar(PhantomData))
            }
        }
        schema!($type, $schema);
    };
}

macro_rules! schema {
    ($type:ty, $schema:tt) => {
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }
            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

struct Scalar<T>(PhantomData<T>);

impl<T: FromStr<Err = String>> Visitor<'_> for Scalar<T> {
    type Value = T;
    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a single value")
    }
    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.trim().parse().map_err(E::custom)
    }
}

/// A name or pattern, without the padding around it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Text(pub String);

impl FromStr for Text {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > 1024 {
            return Err(format!("{} is longer than 1024 bytes; shorten it", quoted(text)));
        }
        Ok(Self(text.to_owned()))
    }
}
scalar!(Text, {"type": ["string", "number", "boolean"]});

fn number(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|value: &f64| value.is_finite() && *value >= 0.0)
}

/// A percentage, kept as a fraction of 1.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Percent(pub f64);

impl FromStr for Percent {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let signed = text.strip_suffix('%');
        match number(signed.unwrap_or(text)) {
            Some(value) if signed.is_none() && value > 0.0 && value <= 1.0 => {
                Err(format!("{text} could mean {value}% or {}; write it with a percent sign", Self(value)))
            }
            Some(value) if value <= 100.0 => Ok(Self(value / 100.0)),
            _ => Err(format!("{} is not a percentage; write one from 0% to 100%", quoted(text))),
        }
    }
}
scalar!(Percent, {"type": ["string", "number"], "pattern": "^\\s*[0-9.]+\\s*%?\\s*$", "minimum": 0, "maximum": 100});

impl fmt::Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", (self.0 * 1e8).round() / 1e6)
    }
}

/// A multiplier above zero.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Factor(pub f64);

impl FromStr for Factor {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let value = number(text).filter(|value| *value > 0.0 && *value <= 1e6);
        value
            .map(Self)
            .ok_or_else(|| format!("{} is not a factor; write a number above 0, such as 1.5", quoted(text)))
    }
}
scalar!(Factor, {"type": ["number", "string"], "exclusiveMinimum": 0});

/// An amount of money, in whatever currency the policy's author uses.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Money(pub f64);

impl FromStr for Money {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        number(text).filter(|value| *value <= 1e9).map(Self).ok_or_else(|| {
            format!(
                "{} is not a price; write a number with a point and no currency, such as 0.04",
                quoted(text)
            )
        })
    }
}
scalar!(Money, {"type": ["number", "string"], "minimum": 0});

/// A length of time, such as `15s` or `1h 30m`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        // humantime reads `10M` as ten months.
        let span = humantime::parse_duration(text).ok().filter(|_| !text.contains('M'));
        let span = span.filter(|span| span.as_secs() < 1 << 32);
        span.map(Self)
            .ok_or_else(|| format!("{} is not a duration; write it as 30s, 10m, 12h or 7d", quoted(text)))
    }
}
scalar!(Span, {"type": "string"});

/// A length of time, or the word `never`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct SpanOrNever(pub Option<Duration>);

impl FromStr for SpanOrNever {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "never" => Ok(Self(None)),
            _ => {
                text.parse().map(|Span(span)| Self(Some(span))).map_err(|error| format!("{error}, or never"))
            }
        }
    }
}
scalar!(SpanOrNever, {"type": "string"});

/// A value, or the word `unlimited`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct OrUnlimited<T>(pub Option<T>);

impl<T: FromStr<Err = String>> FromStr for OrUnlimited<T> {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "unlimited" => Ok(Self(None)),
            _ => {
                text.parse().map(|value| Self(Some(value))).map_err(|error| format!("{error}, or unlimited"))
            }
        }
    }
}
pub type FactorOrUnlimited = OrUnlimited<Factor>;
pub type SpanOrUnlimited = OrUnlimited<Span>;
scalar!(FactorOrUnlimited, {"type": ["number", "string"]});
scalar!(SpanOrUnlimited, {"type": "string"});

/// How many executors must have room before a driver starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MinExecutors {
    Auto,
    All,
    Count(u32),
}

impl MinExecutors {
    /// No job holds room for more executors than this.
    pub const MOST: u32 = 10_000;
}

impl FromStr for MinExecutors {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        match (text, text.parse()) {
            ("auto", _) => Ok(Self::Auto),
            ("all", _) => Ok(Self::All),
            (_, Ok(count)) if count <= Self::MOST => Ok(Self::Count(count)),
            _ => Err(format!(
                "{} is not a number of executors; write auto, all or 0 to {}",
                quoted(text),
                Self::MOST
            )),
        }
    }
}
scalar!(MinExecutors, {"anyOf": [{"type": "integer", "minimum": 0}, {"type": "string", "pattern": "^(auto|all|[0-9]+)$"}]});

/// The name of a resource, checked so that `memroy` does not become a resource of its own.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct ResourceName(String);

impl FromStr for ResourceName {
    type Err = String;
    fn from_str(name: &str) -> Result<Self, String> {
        const BUILT_IN: [&str; 3] = [CPU, MEMORY, "ephemeral-storage"];
        let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
        if plain && (BUILT_IN.contains(&name) || is_extended(name) || name.starts_with("hugepages-")) {
            return Ok(Self(name.to_owned()));
        }
        let remedy = suggestion(name, BUILT_IN).map_or_else(
            || "write cpu, memory, ephemeral-storage or a name such as nvidia.com/gpu".to_owned(),
            |close| format!("did you mean \"{close}\"?"),
        );
        Err(format!("{} is not a resource; {remedy}", quoted(name)))
    }
}
scalar!(ResourceName, {"type": "string"});

/// Reads an amount, and refuses memory sizes that Spark, YARN and Kubernetes read differently.
fn amount(resource: &str, text: &str) -> Result<Amount, String> {
    let text: String = match text.trim().split_once(' ') {
        Some((number, unit)) if unit.trim().starts_with(char::is_alphabetic) => {
            [number, unit.trim()].concat()
        }
        _ => text.trim().to_owned(),
    };
    let digits = text.trim_end_matches(char::is_alphabetic);
    let unit = text[digits.len()..].to_uppercase();
    if resource == MEMORY && number(digits).is_some_and(|value| value > 0.0) {
        if let letter @ ("K" | "M" | "G" | "T") = unit.trim_end_matches('B') {
            return Err(format!(
                "memory {text} is ambiguous, as Spark and Kubernetes read that unit differently; write {digits}{letter}i"
            ));
        }
        if unit.is_empty() && number(digits).is_some_and(|value| value < 16.0 * MIB as f64) {
            return Err(format!(
                "memory {text} has no unit and would be bytes; write {digits}Mi or {digits}Gi"
            ));
        }
    }
    parse_amount(resource, &text).map_err(|error| format!("{resource} {} {error}", quoted(&text)))
}

/// Reads a resource's name and its amount.
pub fn named_amount(name: &str, text: &str) -> Result<(String, Amount), String> {
    Ok((name.parse::<ResourceName>()?.0, amount(name, text)?))
}

/// Reads one map value with a parser that depends on its key, so that an error points at the value.
struct Seed<F>(F);

impl<'de, T, F: FnOnce(&str) -> Result<T, String>> de::DeserializeSeed<'de> for Seed<F> {
    type Value = T;
    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<T, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl<T, F: FnOnce(&str) -> Result<T, String>> Visitor<'_> for Seed<F> {
    type Value = T;
    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an amount")
    }
    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        self.0(text.trim()).map_err(E::custom)
    }
}

fn by_resource<'de, A: MapAccess<'de>, T>(
    mut map: A,
    parse: fn(&str, &str) -> Result<T, String>,
) -> Result<BTreeMap<String, T>, A::Error> {
    let mut values = BTreeMap::new();
    while let Some(ResourceName(name)) = map.next_key()? {
        let value = map.next_value_seed(Seed(|text: &str| parse(&name, text)))?;
        values.insert(name, value);
    }
    Ok(values)
}

/// Amounts by resource. Unlike in [`crate::resources::Resources`], a resource that is left out is not the
/// same as zero.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Amounts(pub BTreeMap<String, Amount>);

impl<'de> Deserialize<'de> for Amounts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Map;
        impl<'de> Visitor<'de> for Map {
            type Value = Amounts;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("amounts such as {cpu: 4, memory: 16Gi}")
            }
            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Amounts, A::Error> {
                by_resource(map, amount).map(Amounts)
            }
        }
        deserializer.deserialize_map(Map)
    }
}
schema!(Amounts, {"type": "object", "additionalProperties": {"type": ["string", "number"]}});

/// A queue's part of one resource.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Part {
    Percent(f64),
    Weight(f64),
    Absolute(Amount),
}

impl Part {
    fn relative(text: &str) -> Result<Self, String> {
        match text.strip_suffix(['w', 'W']) {
            Some(weight) => number(weight)
                .filter(|weight| *weight <= 10_000.0)
                .map(Self::Weight)
                .ok_or_else(|| format!("{} is not a weight; write one from 0w to 10000w", quoted(text))),
            None => text.parse().map(|Percent(fraction)| Self::Percent(fraction)),
        }
    }

    fn of(resource: &str, text: &str) -> Result<Self, String> {
        if text.ends_with(['%', 'w', 'W']) {
            Self::relative(text)
        } else {
            amount(resource, text).map(Self::Absolute)
        }
    }
}

/// A guarantee or a maximum: one part for every resource, or a part for each.
#[derive(Debug, Clone, PartialEq)]
pub enum Capacity {
    Uniform(Part),
    Each(BTreeMap<String, Part>),
}

impl Capacity {
    pub fn part(&self, resource: &str) -> Option<Part> {
        match self {
            Self::Uniform(part) => Some(*part),
            Self::Each(parts) => parts.get(resource).copied(),
        }
    }

    /// The parts that are given resource by resource.
    pub fn named(&self) -> impl Iterator<Item = (&str, Part)> {
        let parts = if let Self::Each(parts) = self { Some(parts) } else { None };
        parts.into_iter().flatten().map(|(name, part)| (name.as_str(), *part))
    }
}

/// As it would be written in a policy.
impl fmt::Display for Capacity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |resource: &str, part: Part| match part {
            Part::Percent(fraction) => Percent(fraction).to_string(),
            Part::Weight(weight) => format!("{weight}w"),
            Part::Absolute(amount) => format_amount(resource, amount),
        };
        match self {
            Self::Uniform(part) => f.write_str(&show(MEMORY, *part)),
            Self::Each(_) => {
                let parts: Vec<_> =
                    self.named().map(|(name, part)| format!("{name}: {}", show(name, part))).collect();
                write!(f, "{{{}}}", parts.join(", "))
            }
        }
    }
}

impl<'de> Deserialize<'de> for Capacity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Any;
        impl<'de> Visitor<'de> for Any {
            type Value = Capacity;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a percentage (60%), a weight (3w) or amounts ({cpu: 40, memory: 160Gi})")
            }
            fn visit_str<E: de::Error>(self, text: &str) -> Result<Capacity, E> {
                Part::relative(text.trim()).map(Capacity::Uniform).map_err(E::custom)
            }
            fn visit_i64<E: de::Error>(self, value: i64) -> Result<Capacity, E> {
                self.visit_str(&value.to_string())
            }
            fn visit_u64<E: de::Error>(self, value: u64) -> Result<Capacity, E> {
                self.visit_str(&value.to_string())
            }
            fn visit_f64<E: de::Error>(self, value: f64) -> Result<Capacity, E> {
                self.visit_str(&value.to_string())
            }
            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Capacity, A::Error> {
                by_resource(map, Part::of).map(Capacity::Each)
            }
        }
        deserializer.deserialize_any(Any)
    }
}
schema!(Capacity, {
    "type": ["string", "number", "object"],
    "pattern": "^\\s*[0-9.]+\\s*[%wW]?\\s*$",
    "additionalProperties": {"type": ["string", "number"]}
});

/// Reads one of a few words.
pub fn word<'de, D: Deserializer<'de>, T: Copy>(deserializer: D, words: &[(&str, T)]) -> Result<T, D::Error> {
    deserializer.deserialize_str(Seed(|text: &str| {
        let known = words.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
        known.map(|(_, value)| *value).ok_or_else(|| {
            let names: Vec<_> = words.iter().map(|(word, _)| *word).collect();
            format!("{} is not a choice here; write one of {}", quoted(text), names.join(", "))
        })
    }))
}
