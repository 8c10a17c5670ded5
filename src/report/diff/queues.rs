//! The queues whose guarantee or maximum changes, and those that come or go.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::allocator::{Name, Origin};
use crate::report::QueueView;
use crate::resources::Resources;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Fate {
    Added,
    Resized,
    Removed,
    /// It is removed, and stays until its jobs have ended.
    Draining,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Amounts {
    pub guarantee: Resources,
    pub maximum: Resources,
}

/// One queue in one partition. A leaf that becomes a parent is removed and added.
#[derive(Debug, Serialize)]
pub struct QueueChange {
    pub path: Name,
    pub partition: String,
    pub change: Fate,
    pub used: Resources,
    pub before: Option<Amounts>,
    pub after: Option<Amounts>,
}

pub fn changes(before: Vec<QueueView>, after: Vec<QueueView>) -> Vec<QueueChange> {
    let mut pairs = BTreeMap::<_, [Option<QueueView>; 2]>::new();
    for (side, views) in [before, after].into_iter().enumerate() {
        for view in views {
            let key = (view.partition.clone(), view.path.clone(), !view.leaf);
            pairs.entry(key).or_default()[side] = Some(view);
        }
    }
    let amounts = |view: &Option<QueueView>| {
        let view = view.as_ref().filter(|view| view.origin != Origin::Draining)?;
        Some(Amounts { guarantee: view.guarantee.clone(), maximum: view.maximum.clone() })
    };
    let change = |((partition, path, _), [old, new]): (_, [Option<QueueView>; 2])| {
        let (before, after) = (amounts(&old), amounts(&new));
        let change = match (&before, &after) {
            _ if before == after => return None,
            (None, _) => Fate::Added,
            (_, Some(_)) => Fate::Resized,
            _ if new.is_some() => Fate::Draining,
            _ => Fate::Removed,
        };
        let used = old.map(|view| view.used).unwrap_or_default();
        Some(QueueChange { path, partition, change, used, before, after })
    };
    pairs.into_iter().filter_map(change).collect()
}
