//! Which nodes a pod may use: node selectors, required node affinity, taints and tolerations.

use super::model::Node;
use crate::policy::{Labels, Toleration, selects};

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Constraints {
    pub selector: Labels,
    /// A node must meet every requirement of one of these.
    pub affinity: Option<Vec<Vec<Requirement>>>,
    pub tolerations: Vec<Toleration>,
    /// For how long it asks to stay on a node that is NotReady. Kubernetes' default counts as zero.
    pub tolerates_outage: std::time::Duration,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Requirement {
    /// A label, or `None` for the node's name.
    pub key: Option<String>,
    pub operator: String,
    pub values: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

/// The effect of a taint that keeps no pod away.
pub const SOFT_TAINT: &str = "PreferNoSchedule";

impl Constraints {
    pub fn admits(&self, node: &Node) -> bool {
        let meets = |term: &Vec<Requirement>| {
            !term.is_empty() && term.iter().all(|requirement| requirement.holds(node))
        };
        selects(&self.selector, &node.labels)
            && self.affinity.as_ref().is_none_or(|terms| terms.iter().any(meets))
            && tolerate(&self.tolerations, &node.taints)
    }
}

impl Requirement {
    fn holds(&self, node: &Node) -> bool {
        let value = match &self.key {
            Some(key) => node.labels.get(key).map(String::as_str),
            None => Some(&*node.name),
        };
        self.holds_for(value)
    }

    /// `value` is that of its key, if there is one.
    pub(super) fn holds_for(&self, value: Option<&str>) -> bool {
        let is_listed = value.is_some_and(|value| self.values.iter().any(|listed| listed == value));
        let numbers = || Some((value?.parse::<i64>().ok()?, self.values.first()?.parse::<i64>().ok()?));
        match self.operator.as_str() {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => numbers().is_some_and(|(own, bound)| own > bound),
            "Lt" => numbers().is_some_and(|(own, bound)| own < bound),
            _ => false,
        }
    }
}

pub fn tolerate(tolerations: &[Toleration], taints: &[Taint]) -> bool {
    taints.iter().filter(|taint| taint.effect != SOFT_TAINT).all(|taint| {
        tolerations.iter().any(|toleration| {
            (toleration.effect.is_empty() || toleration.effect == taint.effect)
                && (toleration.key.is_empty() || toleration.key == taint.key)
                && (toleration.operator == "Exists" || toleration.value == taint.value)
        })
    })
}
