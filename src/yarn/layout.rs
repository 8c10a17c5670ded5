//! Arranges the tree for a reader: a setting is written only where it differs from the one above.

use super::leaf::DEFAULTS;
use super::queue::YarnQueue;
use super::yaml::{Keys, Yaml};

/// Moves each queue's settings among its keys, without those that it inherits anyway.
pub fn write_settings(root: &mut YarnQueue) {
    for (key, default) in DEFAULTS.into_iter().rev() {
        write_setting(root, key, &Yaml::plain(default));
    }
}

fn write_setting(queue: &mut YarnQueue, key: &'static str, inherited: &Yaml) {
    let own = queue.settings.iter().find(|(name, _)| *name == key);
    let value = own.map_or(inherited, |(_, value)| value).clone();
    for child in queue.children.iter_mut().chain(queue.template.as_deref_mut()) {
        write_setting(child, key, &value);
    }
    if value != *inherited {
        let written = match key.split_once('.') {
            Some((outer, inner)) => (outer, Yaml::map([(inner, value)])),
            None => (key, value),
        };
        queue.keys.insert(0, written);
    }
}

/// Makes one map of those that stand under the same key.
pub fn joined(keys: Keys) -> Keys {
    let mut joined = Keys::new();
    for (key, value) in keys {
        match (joined.iter_mut().find(|(earlier, _)| *earlier == key), value) {
            (Some((_, Yaml::Map(pairs))), Yaml::Map(more)) => pairs.extend(more),
            (_, value) => joined.push((key, value)),
        }
    }
    joined
}

/// A queue's `childTemplate` and `queues`.
pub fn below(queue: &YarnQueue) -> Keys {
    let written = |queue: &YarnQueue| {
        Yaml::map([queue.head.clone(), joined(queue.keys.clone()), below(queue)].concat())
    };
    let template = queue.template.as_deref().map(|template| ("childTemplate", written(template)));
    let children = (!queue.children.is_empty())
        .then(|| ("queues", Yaml::List(queue.children.iter().map(written).collect())));
    template.into_iter().chain(children).collect()
}
