//! Finds the keys that have no value, as when a list's only entry is commented out.
//!
//! YAML reads such a key as if it were not there, which would lift the restriction that it stands for.

use std::fmt;

use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::format::At;
use super::problem::{Position, Problem};
use super::read::from_yaml;
use super::text::quoted;

/// The keys that may be empty, since they restrict nothing. Each has its parent key where that matters.
const MAY_BE_EMPTY: [(Option<&str>, &str); 18] = [
    (None, "defaultPriority"),
    (None, "keptRoom"),
    (None, "minimumAllocation"),
    (None, "ordering"),
    (None, "priority"),
    (None, "queueOrdering"),
    (None, "queues"),
    (None, "requests"),
    (None, "scoring"),
    (None, "sparkConf"),
    (None, "tolerations"),
    (Some("images"), "aliases"),
    (Some("images"), "byVersion"),
    (Some("images"), "default"),
    (Some("images"), "driver"),
    (Some("images"), "executor"),
    (Some("images"), "pullSecrets"),
    (Some("tolerations"), "value"),
];

pub(super) fn find(text: &str) -> Result<Vec<Problem>, Problem> {
    let problem = |key: EmptyKey| {
        key.at.problem(format!(
            "the key {} has no value; give it one, or remove it to get the default",
            quoted(&key.name)
        ))
    };
    let restricts = |key: &EmptyKey| {
        !MAY_BE_EMPTY.iter().any(|(above, name)| {
            *name == key.name && above.is_none_or(|above| key.above.as_deref() == Some(above))
        })
    };
    Ok(from_yaml::<EmptyKeys>(text)?.0.into_iter().filter(restricts).map(problem).collect())
}

struct EmptyKey {
    name: String,
    at: Position,
    above: Option<String>,
}

/// The empty keys in and below one YAML value.
#[derive(Default)]
struct EmptyKeys(Vec<EmptyKey>);

impl<'de> Deserialize<'de> for EmptyKeys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! scalars {
    ($($method:ident: $type:ty),+) => {
        $(fn $method<E: Error>(self, _: $type) -> Result<Self, E> { Ok(self) })+
    };
}

impl<'de> Visitor<'de> for EmptyKeys {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128, visit_f64: f64, visit_str: &str);

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Option<Self>>()? {
            self.0.extend(item.unwrap_or_default().0);
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((At::<String> { value: name, at }, value)) = map.next_entry::<_, Option<Self>>()? {
            match value {
                None => self.0.push(EmptyKey { name, at, above: None }),
                Some(below) => self.0.extend(
                    below
                        .0
                        .into_iter()
                        .map(|key| EmptyKey { above: key.above.or_else(|| Some(name.clone())), ..key }),
                ),
            }
        }
        Ok(self)
    }
}
