//! A policy's text as keys and values, so that every key is compared, whatever it means.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::Value;

use crate::policy::from_yaml;
use crate::policy::names::ROOT;

/// A key of a queue that both policies have. The cluster-wide keys are root's.
#[derive(Debug, Serialize)]
pub struct ChangedKey {
    pub queue: String,
    /// With those above it, as in `acl.submit.groups`.
    pub key: String,
    /// `None` where it is not set.
    pub before: Option<Value>,
    pub after: Option<Value>,
}

/// By queue, and then by the key with those above it. Only scalars, lists and empty maps are values.
pub struct Keys(BTreeMap<String, BTreeMap<Vec<String>, Value>>);

fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_owned())
}

impl Keys {
    /// `text` is that of a policy which has passed its checks.
    pub fn of(text: &str) -> Self {
        let mut keys = Self(BTreeMap::new());
        keys.add_queue(ROOT.to_owned(), from_yaml(text).unwrap_or_default());
        keys
    }

    fn add_queue(&mut self, path: String, queue: Value) {
        let Value::Object(mut queue) = queue else { return };
        queue.remove("name");
        if let Some(Value::Array(children)) = queue.remove("queues") {
            for child in children {
                self.add_queue(format!("{path}.{}", as_text(&child["name"])), child);
            }
        }
        let own = self.0.entry(path).or_default();
        let mut open: Vec<_> = queue.into_iter().map(|(key, value)| (vec![key], value)).collect();
        while let Some((above, value)) = open.pop() {
            match value {
                Value::Object(map) if !map.is_empty() => {
                    open.extend(map.into_iter().map(|(key, value)| ([&above[..], &[key]].concat(), value)));
                }
                value => _ = own.insert(above, value),
            }
        }
    }

    /// What stands below any key of this name: a list's items or a map's keys, also in placement rules.
    pub fn names_under<'a>(&'a self, name: &'a str) -> impl Iterator<Item = String> + 'a {
        self.0.values().flatten().flat_map(move |(key, value)| {
            let items = value.as_array().into_iter().flatten();
            let listed = items.clone().filter(move |_| key.last().is_some_and(|last| last == name));
            let in_rules = items.filter_map(move |rule| rule[name].as_array()).flatten();
            listed.chain(in_rules).map(as_text).chain(key.get(1).filter(|_| key[0] == name).cloned())
        })
    }

    pub fn changes_to(&self, new: &Self) -> Vec<ChangedKey> {
        let mut changes = Vec::new();
        for (queue, old, new) in
            self.0.iter().filter_map(|(queue, old)| Some((queue, old, new.0.get(queue)?)))
        {
            let keys: BTreeSet<_> = old.keys().chain(new.keys()).collect();
            changes.extend(keys.into_iter().filter(|key| old.get(*key) != new.get(*key)).map(|key| {
                ChangedKey {
                    queue: queue.clone(),
                    key: key.join("."),
                    before: old.get(key).cloned(),
                    after: new.get(key).cloned(),
                }
            }));
        }
        changes
    }
}
