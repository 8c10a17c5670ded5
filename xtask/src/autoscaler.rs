//! Gives a local cluster an autoscaler: a small stand-in, or a real one with simulated nodes.

mod real;
mod stand_in;

use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};

use crate::cluster::Cluster;

/// The label that names the group of a bought node.
pub const GROUP_LABEL: &str = "example.org/group";
/// Every node has this many cores.
pub const NODE_CORES: u32 = 4;
const CAPACITY_TYPE: &str = "karpenter.sh/capacity-type";
const ZONE: &str = "topology.kubernetes.io/zone";

/// The variables that name the program of a real autoscaler, built with its `kwok` provider.
pub const CLUSTER_AUTOSCALER: &str = "SPARKYARD_CLUSTER_AUTOSCALER";
/// This one names a folder with Karpenter's program as `karpenter`, and its CRDs in `crds`.
pub const KARPENTER: &str = "SPARKYARD_KARPENTER";

/// Nodes of one kind that can be bought.
#[derive(Clone)]
pub struct Group {
    /// The value of the nodes' label `pool`.
    pub pool: &'static str,
    /// A spot node also has the taint that AKS gives it.
    pub is_spot: bool,
    /// The value of the nodes' zone label.
    pub zone: &'static str,
    /// How many the cloud has.
    pub most: u32,
}

impl Group {
    /// On-demand nodes in the zone `east`.
    pub fn of(pool: &'static str, most: u32) -> Self {
        Self { pool, is_spot: false, zone: "east", most }
    }

    fn capacity_type(&self) -> &'static str {
        if self.is_spot { "spot" } else { "on-demand" }
    }

    fn name(&self) -> String {
        format!("{}-{}-{}", self.pool, self.capacity_type(), self.zone)
    }

    fn taints(&self) -> Value {
        let taint =
            json!({"key": "kubernetes.azure.com/scalesetpriority", "value": "spot", "effect": "NoSchedule"});
        json!(Vec::from_iter(self.is_spot.then_some(taint)))
    }

    /// A node of this group.
    pub fn node(&self, name: &str) -> Value {
        let labels = json!({
            "kubernetes.io/hostname": name,
            "kubernetes.io/os": "linux",
            "pool": self.pool,
            GROUP_LABEL: self.name(),
            CAPACITY_TYPE: self.capacity_type(),
            ZONE: self.zone,
        });
        let size = json!({"cpu": NODE_CORES.to_string(), "memory": "16Gi", "pods": "110"});
        json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": labels},
            "spec": {"taints": self.taints()},
            "status": {"capacity": size, "allocatable": size, "conditions": [{"type": "Ready", "status": "True"}]},
        })
    }
}

/// Whether the environment names a real autoscaler.
pub fn is_real() -> bool {
    [CLUSTER_AUTOSCALER, KARPENTER].iter().any(|name| std::env::var_os(name).is_some())
}

/// Starts the autoscaler that the environment names, or else the stand-in. It ends with the cluster.
pub fn start(cluster: &Cluster, groups: Vec<Group>) -> Result<()> {
    match [CLUSTER_AUTOSCALER, KARPENTER].map(|name| std::env::var_os(name).map(PathBuf::from)) {
        [Some(program), _] => real::cluster_autoscaler(cluster, &program, &groups),
        [None, Some(folder)] => real::karpenter(cluster, &folder, &groups),
        [None, None] => {
            let api = cluster.api.clone();
            std::thread::spawn(move || stand_in::run(&api, &groups));
            Ok(())
        }
    }
}
