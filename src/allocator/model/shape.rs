//! What a pod needs: its requests, node selectors, required node affinity and tolerations.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::sync::Arc;

use super::keys::Name;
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

    /// The same shape with another [`Placement`].
    pub fn placed(&self, change: impl FnOnce(&mut Placement)) -> Self {
        let mut placement = self.constraints.placement.clone();
        change(&mut placement);
        if placement == self.constraints.placement {
            self.clone()
        } else {
            Self::new(self.requests.clone(), Constraints { placement, ..self.constraints.clone() })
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
    /// Whether it has a host port or a required anti-affinity, and so is unlikely to share a node with its like.
    pub keeps_apart: bool,
    pub placement: Placement,
}

/// What Sparkyard adds to a pod's own constraints when it looks for a node. The default adds nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Placement {
    pub spot: SpotUse,
    /// Under `spot: borrowed`, what holds instead of `spot` while its queue is within its guarantee.
    pub spot_if_guaranteed: Option<SpotUse>,
    pub zone: Zone,
    /// The nodes on which kube-scheduler would not put it.
    pub refused: Option<Arc<BTreeSet<Name>>>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum SpotUse {
    #[default]
    Any,
    Prefer,
    Avoid,
    Never,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub enum Zone {
    #[default]
    Any,
    /// One zone, which has yet to be chosen.
    Open,
    In(Name),
}

impl Placement {
    pub fn admits(&self, node: &Node, is_spot: bool) -> bool {
        !(is_spot && self.spot == SpotUse::Never)
            && self.zone.name().is_none_or(|zone| node.zone() == Some(&**zone))
            && self.refused.as_ref().is_none_or(|refused| !refused.contains(&node.name))
    }

    /// Whether such a node is taken before the other kind.
    pub fn favours(&self, is_spot: bool) -> bool {
        self.spot == SpotUse::Any || is_spot == (self.spot == SpotUse::Prefer)
    }
}

impl Zone {
    pub fn name(&self) -> Option<&Name> {
        if let Self::In(name) = self { Some(name) } else { None }
    }
}

/// The constraints that are written on a pod when its gate is removed, for kube-scheduler and autoscalers.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Pin {
    pub zone: Option<Name>,
    /// Only spot nodes if true, and only on-demand nodes if false.
    pub spot: Option<bool>,
}

/// Whether a node's label names its zone. Storage drivers have such labels of their own.
pub fn is_zone_label(key: &str) -> bool {
    key.ends_with("/zone")
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Requirement {
    /// A label, or `None` for the node's name.
    pub key: Option<String>,
    pub operator: String,
    pub values: Vec<String>,
}

impl Constraints {
    pub fn mentions(&self, label: &str) -> bool {
        let mut requirements = self.affinity.iter().flatten().flatten();
        self.selector.contains_key(label) || requirements.any(|one| one.key.as_deref() == Some(label))
    }

    /// The only zones that it allows, if it names any.
    pub fn zones(&self) -> Option<Vec<&str>> {
        let names_zones = |requirement: &&Requirement| {
            requirement.operator == "In" && requirement.key.as_deref().is_some_and(is_zone_label)
        };
        let selected = self.selector.iter().find(|(key, _)| is_zone_label(key));
        selected.map(|(_, zone)| vec![zone.as_str()]).or_else(|| {
            let lists = self.affinity.as_ref()?.iter().map(|term| term.iter().rfind(names_zones));
            let lists: Vec<_> = lists.collect::<Option<_>>()?;
            Some(lists.into_iter().flat_map(|list| &list.values).map(String::as_str).collect())
        })
    }

    /// Leaves out the [`Placement`], which needs to know whether the node is a spot node.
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
