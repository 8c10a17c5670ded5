//! Node labels, which become partitions.

use std::collections::BTreeSet;

use super::notes::ImportError;
use super::properties::{Properties, QueueProperties};
use super::yaml::Yaml;
use crate::policy::text::quoted;
use crate::policy::{DEFAULT_PARTITION, names};

pub const ACCESSIBLE: &str = "accessible-node-labels";
/// The Kubernetes label that the nodes are asked to carry.
const NODE_LABEL: &str = "sparkyard.io/partition";
const MAX_LABELS: usize = 63;

#[derive(Clone, Default)]
pub struct NodeLabels(pub BTreeSet<String>);

impl NodeLabels {
    /// YARN keeps its list of labels elsewhere, so these are the ones that the file mentions.
    pub fn find(properties: &Properties, are_enabled: bool) -> Result<Self, ImportError> {
        let mut labels = BTreeSet::new();
        for (key, property) in properties.below("root.") {
            let mentioned: Vec<_> = match key.split_once(ACCESSIBLE) {
                Some((_, "")) => property.list().collect(),
                Some((_, rest)) => rest.split('.').skip(1).take(1).collect(),
                None if key.ends_with("default-node-label-expression") => property.list().collect(),
                None => continue,
            };
            if !are_enabled {
                properties.skip(property, "yarn.node-labels.enabled is not true, so it had no effect");
                continue;
            }
            labels
                .extend(mentioned.into_iter().filter(|label| !["*", ""].contains(label)).map(str::to_owned));
            if labels.len() > MAX_LABELS {
                return Err(
                    property.error(&format!("there are more than {MAX_LABELS} node labels; merge some"))
                );
            }
        }
        for label in &labels {
            let value = names::label_value(&partition(label));
            let reason = format!(
                "it is exclusive, and its nodes carry {NODE_LABEL}={value}; label them, or change the nodeSelector"
            );
            properties.assume(&format!("node label {label}"), &reason);
        }
        Ok(Self(labels))
    }

    /// Those that a child of a queue with these labels may use.
    pub fn open_to(&self, child: &QueueProperties<'_>, all: &Self) -> Result<Self, ImportError> {
        let Some(property) = child.get(ACCESSIBLE).filter(|_| !all.0.is_empty()) else {
            return Ok(self.clone());
        };
        if property.list().any(|label| label == "*") {
            return Ok(self.clone());
        }
        match property.list().find(|label| !self.0.contains(*label)) {
            Some(label) => {
                Err(property.error(&format!("the parent has no access to {}; add it there", quoted(label))))
            }
            None => Ok(Self(property.list().map(str::to_owned).collect())),
        }
    }

    pub fn partitions(&self) -> Option<Yaml> {
        let declared = self.0.iter().map(|label| partition(label)).map(|name| {
            let selector = Yaml::map([(NODE_LABEL, Yaml::text(&names::label_value(&name)))]);
            (name, Yaml::map([("nodeSelector", selector)]))
        });
        (!self.0.is_empty()).then(|| Yaml::map(declared))
    }
}

/// In YARN a label named `default` is not the default partition.
pub fn partition(label: &str) -> String {
    if label == DEFAULT_PARTITION { format!("label-{label}") } else { super::queue::policy_name(label) }
}
