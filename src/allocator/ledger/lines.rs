//! The order in which applications wait.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::hash::Hash;
use std::ops::Bound::{Excluded, Unbounded};

use foldhash::HashMap;

use crate::allocator::model::{AppKey, Arrival};
use crate::resources::Amount;

/// An application's position in a line. The lower rank goes first.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// The negated priority, or under `fair` ordering the memory in use.
    pub sort_key: Amount,
    pub arrival: Arrival,
    pub app: AppKey,
}

/// Waiting applications, in groups that a limit treats alike. However long the backlog is, a pass
/// checks the limit once for each group.
#[derive(Debug)]
pub struct Lines<K>(HashMap<K, BTreeSet<Rank>>);

impl<K: Hash + Eq> PartialEq for Lines<K> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<K> Default for Lines<K> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

/// The applications whose turn comes next, one for each group; the first in line is on top.
pub type Heads = BinaryHeap<Reverse<Rank>>;

impl<K: Hash + Eq> Lines<K> {
    pub fn set(&mut self, group: K, rank: Rank, is_member: bool) {
        if is_member {
            self.0.entry(group).or_default().insert(rank);
        } else if self.0.get_mut(&group).is_some_and(|line| line.remove(&rank) && line.is_empty()) {
            self.0.remove(&group);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn groups(&self) -> impl Iterator<Item = (&K, &BTreeSet<Rank>)> {
        self.0.iter()
    }

    /// The first of each group, if it passes the test.
    pub fn heads(&self, test: impl Fn(&Rank) -> bool) -> Heads {
        self.0.values().filter_map(BTreeSet::first).filter(|rank| test(rank)).cloned().map(Reverse).collect()
    }

    /// The application that follows `rank` in its group.
    pub fn after(&self, group: &K, rank: &Rank) -> Option<Reverse<Rank>> {
        self.0.get(group)?.range((Excluded(rank), Unbounded)).next().cloned().map(Reverse)
    }

    pub fn in_order(&self) -> Vec<&Rank> {
        let mut all: Vec<_> = self.0.values().flatten().collect();
        all.sort();
        all
    }
}
