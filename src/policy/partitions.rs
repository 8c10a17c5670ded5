//! Node pools: which nodes belong to which partition, and what its pods need to get there.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::format::{self, At, TaintEffect, TolerationOperator};
use super::names::{is_label_key, is_label_value, is_queue_name};
use super::problem::Findings;
use super::text::quoted;
use super::values::Text;
use crate::resources::{CPU, MEMORY, Resources};

pub const DEFAULT_PARTITION: &str = "default";
/// A queue has one bit of a `u64` for each.
const MAX_PARTITIONS: usize = 64;

pub type Labels = BTreeMap<String, String>;

pub fn selects(selector: &Labels, labels: &Labels) -> bool {
    selector.iter().all(|(key, value)| labels.get(key) == Some(value))
}

/// A pod's toleration, in Kubernetes' own form. An empty key or effect matches any.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Toleration {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub key: String,
    pub operator: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub value: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub effect: String,
}

/// What a pod is given so that it reaches its partition's nodes and no others.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodePool {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub selector: Labels,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,
    /// The selectors of the other partitions, for the default one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub avoid: Vec<Labels>,
}

impl NodePool {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Partition {
    pub name: String,
    pub pool: NodePool,
    /// The full size, where an autoscaler adds nodes on demand.
    pub scales_to: Option<Resources>,
}

/// The default partition first, then the others by name.
pub(super) fn build(
    file: &Option<BTreeMap<Text, At<format::Partition>>>,
    found: &mut Findings,
) -> Vec<Partition> {
    let mut partitions = vec![Partition { name: DEFAULT_PARTITION.to_owned(), ..Partition::default() }];
    for (Text(name), At { value, at }) in file.iter().flatten() {
        let selector: Labels = value
            .node_selector
            .iter()
            .flatten()
            .map(|(key, value)| (key.0.clone(), value.0.clone()))
            .collect();
        if !is_queue_name(name) {
            found.error(
                *at,
                format!("{} cannot name a partition; use letters, digits, - and _", quoted(name)),
            );
        }
        for (key, value) in
            selector.iter().filter(|(key, value)| !is_label_key(key) || !is_label_value(value))
        {
            found.error(
                *at,
                format!(
                    "{} is not a valid label; copy it from the nodes",
                    quoted(&format!("{key}: {value}"))
                ),
            );
        }
        if value
            .scales_to
            .as_ref()
            .is_some_and(|size| !size.0.contains_key(CPU) || !size.0.contains_key(MEMORY))
        {
            found.error(
                *at,
                "scalesTo leaves out cpu or memory; give both, so that the pool can grow from no nodes",
            );
        }
        let duplicate = partitions.iter().skip(1).find(|other| other.pool.selector == selector);
        match (name == DEFAULT_PARTITION, selector.is_empty(), duplicate) {
            (true, false, _) => found.error(
                *at,
                "the default partition is the nodes that match no other; remove its nodeSelector",
            ),
            (false, true, _) => {
                found.error(*at, format!("partition {} selects no nodes; add a nodeSelector", quoted(name)))
            }
            (false, _, Some(duplicate)) => found
                .error(*at, format!("partition {} has the same nodeSelector; merge the two", duplicate.name)),
            _ => {}
        }
        let tolerations = value.tolerations.iter().flatten().map(|file| toleration(file, found)).collect();
        let partition = Partition {
            name: name.clone(),
            pool: NodePool { selector, tolerations, avoid: Vec::new() },
            scales_to: value
                .scales_to
                .as_ref()
                .map(|size| size.0.iter().map(|(name, amount)| (name, *amount)).collect()),
        };
        if name == DEFAULT_PARTITION {
            partitions[0] = partition;
        } else if partitions.len() < MAX_PARTITIONS {
            partitions.push(partition);
        } else {
            found.error(*at, format!("there are more than {MAX_PARTITIONS} partitions; merge some"));
            break;
        }
    }
    partitions[0].pool.avoid = partitions.iter().skip(1).map(|other| other.pool.selector.clone()).collect();
    partitions
}

fn toleration(file: &At<format::Toleration>, found: &mut Findings) -> Toleration {
    let text = |text: &Option<Text>| text.as_ref().map(|text| text.0.clone()).unwrap_or_default();
    let (key, value) = (text(&file.value.key), text(&file.value.value));
    let exists = file.value.operator == Some(TolerationOperator::Exists);
    let is_valid = if exists {
        value.is_empty() && (key.is_empty() || is_label_key(&key))
    } else {
        is_label_key(&key) && is_label_value(&value)
    };
    if !is_valid {
        found.error(
            file.at,
            "this toleration is invalid; give a key and a value, or operator: Exists and no value",
        );
    }
    let effect = file.value.effect.map_or("", |effect| match effect {
        TaintEffect::NoSchedule => "NoSchedule",
        TaintEffect::PreferNoSchedule => "PreferNoSchedule",
        TaintEffect::NoExecute => "NoExecute",
    });
    Toleration {
        key,
        operator: if exists { "Exists" } else { "Equal" }.to_owned(),
        value,
        effect: effect.to_owned(),
    }
}
