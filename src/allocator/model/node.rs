//! A node, as far as scheduling cares.

use super::keys::Name;
use super::time::Time;
use crate::policy::Labels;
use crate::resources::Resources;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Node {
    pub name: Name,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub allocatable: Resources,
    /// It is cordoned, or an autoscaler or its cloud is removing it.
    pub cordoned: bool,
    pub not_ready_since: Option<Time>,
    pub ready_since: Option<Time>,
}

pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

impl Node {
    pub fn zone(&self) -> Option<&str> {
        self.labels.get(ZONE_LABEL).map(String::as_str)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

/// The effect of a taint that keeps no pod away.
pub const SOFT_TAINT: &str = "PreferNoSchedule";
