//! Rows of the bill, and how they are made fewer without a change to their total.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize, Serializer};

use super::figures::Figures;
use crate::allocator::Name;

/// Stands for the names that there was no room to keep.
pub const OTHERS: &str = "(others)";

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Key {
    /// A day or a month.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub period: Name,
    pub queue: Name,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub user: Name,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub namespace: Name,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub partition: Name,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub spot: bool,
    /// In lower case and in order, with commas between them.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub tags: Name,
}

impl Key {
    /// A key with the same word for every name.
    pub fn all(period: &str, word: &str) -> Self {
        let [queue, user, namespace, partition, tags] = [word; 5].map(Name::from);
        Self { period: period.into(), queue, user, namespace, partition, spot: false, tags }
    }

    pub fn each_tag(&self) -> impl Iterator<Item = &str> {
        self.tags.split(',').filter(|tag| !tag.is_empty())
    }

    pub fn joined<S: AsRef<str>>(tags: impl IntoIterator<Item = S>) -> Name {
        let tags: BTreeSet<_> = tags.into_iter().map(|tag| tag.as_ref().to_lowercase()).collect();
        Vec::from_iter(tags).join(",").into()
    }

    pub fn is_lumped(&self) -> bool {
        [&self.queue, &self.user, &self.namespace].iter().any(|name| ***name == *OTHERS)
            || self.each_tag().any(|tag| tag == OTHERS)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(from = "Vec<(Key, Figures)>")]
pub struct Rows(BTreeMap<Key, Figures>);

#[derive(Clone, Copy)]
enum Names {
    Tags,
    Namespaces,
    Users,
    Queues,
}

impl Names {
    fn of(self, key: &Key) -> Vec<&str> {
        match self {
            Self::Tags => key.each_tag().collect(),
            Self::Namespaces => vec![&key.namespace],
            Self::Users => vec![&key.user],
            Self::Queues => vec![&key.queue],
        }
    }

    fn set(self, key: &mut Key, names: Vec<&str>) {
        match self {
            Self::Tags => key.tags = Key::joined(names),
            Self::Namespaces => key.namespace = names.concat().into(),
            Self::Users => key.user = names.concat().into(),
            Self::Queues => key.queue = names.concat().into(),
        }
    }
}

impl Rows {
    pub fn add(&mut self, key: Key, figures: Figures) {
        *self.0.entry(key).or_default() += figures;
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Key, Figures)> {
        self.0.iter().map(|(key, figures)| (key, *figures))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn round(&mut self) {
        self.0.values_mut().for_each(|figures| *figures = figures.rounded());
    }

    /// The names of one kind, from the one that used the least on.
    fn by_use(&self, names: Names) -> Vec<&str> {
        let mut sums = BTreeMap::<&str, f64>::new();
        for (key, figures) in &self.0 {
            for name in names.of(key).into_iter().filter(|name| !name.is_empty() && *name != OTHERS) {
                *sums.entry(name).or_default() += figures.used.core_seconds;
            }
        }
        let mut sums = Vec::from_iter(sums);
        sums.sort_by(|a, b| a.1.total_cmp(&b.1));
        sums.into_iter().map(|(name, _)| name).collect()
    }

    /// A copy in which the less used half of the tags has become [`OTHERS`]. With one tag left, it is
    /// namespaces, then users, then queues. `None` if one name of each kind is left.
    pub fn lumped(&self) -> Option<Self> {
        let kinds = [Names::Tags, Names::Namespaces, Names::Users, Names::Queues];
        let mut kinds = kinds.into_iter().map(|names| (names, self.by_use(names)));
        let (names, all) = kinds.find(|(_, all)| all.len() > 1)?;
        let lumped: BTreeSet<_> = all.iter().take(all.len().div_ceil(2)).collect();
        let mut rows = Self::default();
        for (old, figures) in self.iter() {
            let kept =
                names.of(old).into_iter().map(|name| if lumped.contains(&name) { OTHERS } else { name });
            let mut key = old.clone();
            names.set(&mut key, kept.collect());
            rows.add(key, figures);
        }
        Some(rows)
    }
}

impl From<Vec<(Key, Figures)>> for Rows {
    fn from(rows: Vec<(Key, Figures)>) -> Self {
        Self(rows.into_iter().collect())
    }
}

impl Serialize for Rows {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(&self.0)
    }
}
