//! Adds an item to a set or removes it, as a flag says.

use std::collections::{BTreeSet, VecDeque};

use foldhash::HashSet;

pub fn set_member<T: Ord>(set: &mut BTreeSet<T>, item: T, is_member: bool) {
    _ = if is_member { set.insert(item) } else { set.remove(&item) };
}

pub fn set_sorted<T: Ord>(set: &mut VecDeque<T>, item: T, is_member: bool) {
    match set.binary_search(&item) {
        Err(place) if is_member => set.insert(place, item),
        Ok(place) if !is_member => _ = set.remove(place),
        _ => {}
    }
}

pub fn set_hashed<T: Clone + Eq + std::hash::Hash>(set: &mut HashSet<T>, item: &T, is_member: bool) {
    _ = if is_member { set.insert(item.clone()) } else { set.remove(item) };
}
