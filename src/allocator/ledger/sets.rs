//! Adds an item to a set or removes it, as a flag says.

use std::collections::BTreeSet;

use foldhash::HashSet;

pub fn set_member<T: Ord>(set: &mut BTreeSet<T>, item: T, is_member: bool) {
    _ = if is_member { set.insert(item) } else { set.remove(&item) };
}

pub fn set_hashed<T: Clone + Eq + std::hash::Hash>(set: &mut HashSet<T>, item: &T, is_member: bool) {
    _ = if is_member { set.insert(item.clone()) } else { set.remove(item) };
}
