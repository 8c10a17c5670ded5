//! Applications that wait at a limit, in groups that the limit treats alike. A backlog of any
//! length then costs a pass one check for each group.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::hash::Hash;
use std::ops::Bound::{Excluded, Unbounded};

use foldhash::HashMap;

use super::app::Rank;

#[derive(Debug)]
pub(super) struct Lines<K>(HashMap<K, BTreeSet<Rank>>);

impl<K> Default for Lines<K> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

/// The applications whose turn comes next, one for each group; the first in line is on top.
pub(super) type Heads = BinaryHeap<Reverse<Rank>>;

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

    pub fn after(&self, group: &K, rank: &Rank) -> Option<Reverse<Rank>> {
        self.0.get(group)?.range((Excluded(rank), Unbounded)).next().cloned().map(Reverse)
    }

    pub fn in_order(&self) -> Vec<&Rank> {
        let mut all: Vec<_> = self.0.values().flatten().collect();
        all.sort();
        all
    }
}
