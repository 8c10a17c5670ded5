//! Arranges the tree for a reader: a value that most leaves share is written once, above them.

use std::collections::BTreeMap;

use super::leaf::DEFAULTS;
use super::queue::YarnQueue;
use super::yaml::{Keys, Yaml};

/// Writes each of the leaves' settings on the queue where it takes the fewest lines.
pub fn hoist(root: &mut YarnQueue) {
    for (key, default) in DEFAULTS.into_iter().rev() {
        write_setting(root, key, &Yaml::plain(default), true);
    }
}

fn setting<'a>(queue: &'a YarnQueue, key: &str) -> Option<&'a Yaml> {
    queue.settings.iter().find(|(name, _)| *name == key).map(|(_, value)| value)
}

fn count_values<'a>(queue: &'a YarnQueue, key: &str, counts: &mut BTreeMap<&'a Yaml, usize>) {
    setting(queue, key).into_iter().for_each(|value| *counts.entry(value).or_default() += 1);
    queue.children.iter().chain(queue.template.as_deref()).for_each(|child| count_values(child, key, counts));
}

fn write_setting(queue: &mut YarnQueue, key: &'static str, inherited: &Yaml, is_root: bool) {
    let mut counts = BTreeMap::new();
    count_values(queue, key, &mut counts);
    // Below root, a value goes on a parent only where that saves a line.
    let to_beat = counts.get(inherited).copied().unwrap_or(0) + usize::from(!is_root);
    let common = counts.into_iter().max_by_key(|(_, count)| *count).filter(|(_, count)| *count > to_beat);
    let value = setting(queue, key).or(common.map(|(value, _)| value)).unwrap_or(inherited).clone();
    for child in queue.children.iter_mut().chain(queue.template.as_deref_mut()) {
        write_setting(child, key, &value, false);
    }
    if value != *inherited {
        queue.keys.insert(0, (key, value));
    }
}

/// A queue's `childTemplate` and `queues`.
pub fn below(queue: &YarnQueue) -> Keys {
    let written =
        |queue: &YarnQueue| Yaml::map([queue.head.clone(), queue.keys.clone(), below(queue)].concat());
    let template = queue.template.as_deref().map(|template| ("childTemplate", written(template)));
    let children = (!queue.children.is_empty())
        .then(|| ("queues", Yaml::List(queue.children.iter().map(written).collect())));
    template.into_iter().chain(children).collect()
}
