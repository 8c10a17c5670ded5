//! What a pod needs: its requests, node selectors, required node affinity and tolerations.

use std::ops::Deref;
use std::sync::Arc;

use super::node::{Node, SOFT_TAINT, Taint};
use crate::policy::{Labels, Toleration, selects};
use crate::resources::Resources;

/// How much a pod needs, and on which nodes it may run. The ledger's pods share one copy of each.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Shape(Arc<Needs>);

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Needs {
    pub requests: Resources,
    pub constraints: Constraints,
}

impl Shape {
    pub fn new(requests: Resources, constraints: Constraints) -> Self {
        Self(Arc::new(Needs { requests, constraints }))
    }

    /// A shape with the same constraints and other requests.
    pub fn resized(&self, requests: &Resources) -> Self {
        if self.requests == *requests {
            self.clone()
        } else {
            Self::new(requests.clone(), self.constraints.clone())
        }
    }
}

impl Deref for Shape {
    type Target = Needs;
    fn deref(&self) -> &Needs {
        &self.0
    }
}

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

    /// Tests the value of the requirement's key, which is `None` if the key is absent.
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
