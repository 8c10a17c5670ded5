//! Arranges the tree for a reader: a value that most leaves share is written once, above them.

use std::collections::BTreeMap;

use super::leaf::DEFAULTS;
use super::queue::Queue;
use super::yaml::{Keys, Yaml};

/// Moves the leaves' settings into the keys of the queues that are to state them.
pub fn hoist(root: &mut Queue) {
    for (key, default) in DEFAULTS.into_iter().rev() {
        state(root, key, &Yaml::plain(default), true);
    }
}

fn setting<'a>(queue: &'a Queue, key: &str) -> Option<&'a Yaml> {
    queue.settings.iter().find(|(name, _)| *name == key).map(|(_, value)| value)
}

fn tally<'a>(queue: &'a Queue, key: &str, counts: &mut BTreeMap<&'a Yaml, usize>) {
    setting(queue, key).into_iter().for_each(|value| *counts.entry(value).or_default() += 1);
    queue.children.iter().chain(queue.template.as_deref()).for_each(|child| tally(child, key, counts));
}

fn state(queue: &mut Queue, key: &'static str, inherited: &Yaml, is_root: bool) {
    let mut counts = BTreeMap::new();
    tally(queue, key, &mut counts);
    // Below root, a value goes on a parent only where that saves a line.
    let to_beat = counts.get(inherited).copied().unwrap_or(0) + usize::from(!is_root);
    let common = counts.into_iter().max_by_key(|(_, count)| *count).filter(|(_, count)| *count > to_beat);
    let value = setting(queue, key).or(common.map(|(value, _)| value)).unwrap_or(inherited).clone();
    for child in queue.children.iter_mut().chain(queue.template.as_deref_mut()) {
        state(child, key, &value, false);
    }
    if value != *inherited {
        queue.keys.insert(0, (key, value));
    }
}

/// A queue's `childTemplate` and `queues`.
pub fn below(queue: &Queue) -> Keys {
    let written = |queue: &Queue| Yaml::map([queue.head.clone(), queue.keys.clone(), below(queue)].concat());
    let template = queue.template.as_deref().map(|template| ("childTemplate", written(template)));
    let children = (!queue.children.is_empty())
        .then(|| ("queues", Yaml::List(queue.children.iter().map(written).collect())));
    template.into_iter().chain(children).collect()
}
