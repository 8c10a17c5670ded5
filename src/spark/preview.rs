//! What admission tells a dry run beyond the pod itself. `sparkyard submit` learns it this way, because its
//! user may have no right to read the policy, the nodes or the roles.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::executor_conf::SparkSettings;
use crate::allocator::Node;
use crate::policy::text::some_of;
use crate::policy::{Policy, Role};
use crate::resources::{PODS, Resources};

/// What the keys of a node's labels and taints contain where a cloud or an autoscaler provides nodes.
const MARKS_OF_GROWTH: [&str; 9] = [
    "autoscaler",
    "karpenter",
    "amazonaws.com/",
    "cloud.google.com/",
    "azure.com/",
    "cluster.x-k8s.io/",
    "kwok",
    "nodegroup",
    "nodepool",
];
/// Every cloud provider sets this label, and so does k3s on any machine.
const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Preview {
    /// These three are the queue's settings.
    pub spark_conf: SparkSettings,
    pub default_partition: String,
    pub max_attempts: Option<u32>,
    /// If the sender is a gateway, the `SPARK_USER` that stands for itself.
    pub gateway_name: Option<String>,
    pub misfit: Option<Misfit>,
    /// The verbs on pods that a driver's service account needs and lacks.
    pub denied_verbs: Vec<String>,
}

/// A pod that no node of its partition could take, even if it were empty.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Misfit {
    pub fault: String,
    pub remedy: String,
    /// Whether a larger node may come.
    pub may_grow: bool,
}

fn tells_of_growth(node: &Node) -> bool {
    let keys = node.labels.keys().chain(node.taints.iter().map(|taint| &taint.key));
    keys.map(|key| key.to_lowercase()).any(|key| MARKS_OF_GROWTH.iter().any(|mark| key.contains(mark)))
        || node.labels.get(INSTANCE_TYPE).is_some_and(|kind| kind != "k3s")
}

/// Nodes that are cordoned or not ready count, since they can come back.
pub fn misfit(
    policy: &Policy,
    all: &[&Node],
    (queue, partition): (&str, &str),
    role: Role,
    requests: &Resources,
) -> Option<Misfit> {
    let requests = requests.only(|name| name != PODS);
    let nodes = || {
        let taken = all.iter().copied().filter(|node| policy.takes_node(&node.name));
        taken.map(|node| (policy.partitions[policy.partition_for(&node.labels)].name.as_str(), node))
    };
    let own = || nodes().filter(|(name, _)| *name == partition).map(|(_, node)| node);
    if own().any(|node| requests.fits(&node.allocatable)) {
        return None;
    }
    let nearest = own().max_by_key(|node| {
        let size = &node.allocatable;
        (
            Reverse(requests.lacking(size).count()),
            requests.lacking(size).map(|name| size.get(name)).min(),
            &node.name,
        )
    });
    let list = |of: &Resources, node: &Node| {
        some_of(requests.lacking(&node.allocatable).map(|name| of.describe(name)))
    };
    let fault = match nearest {
        Some(node) => format!(
            "the {role} is larger than any node of partition {partition}: it requests {}, and the nearest in size has {}",
            list(&requests, node),
            list(&node.allocatable, node)
        ),
        None => format!("partition {partition} has no node for the {role}"),
    };
    let fitting: BTreeSet<_> =
        nodes().filter(|(_, node)| requests.fits(&node.allocatable)).map(|(name, _)| name).collect();
    let remedy = match fitting.into_iter().find(|name| policy.check_partition(queue, name).is_ok()) {
        Some(other) => {
            format!("set spark.kubernetes.{role}.annotation.sparkyard.io/partition={other}, where it fits")
        }
        None if nearest.is_none() => "ask an administrator whether one will come".to_owned(),
        None => format!("ask for a smaller {role}"),
    };
    let has_signs = || {
        policy.partitions[policy.partition_named(partition)].scales_to.is_some()
            || all.iter().copied().any(tells_of_growth)
    };
    Some(Misfit {
        fault,
        remedy,
        may_grow: nearest.is_none() || !policy.wait_for_nodes.is_zero() && has_signs(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{policy, resources};

    fn judged(keys: &str, label: (&str, &str), partition: &str, requests: &str) -> Option<Misfit> {
        let text = format!(
            "{keys}\npartitions: {{gpu: {{nodeSelector: {{pool: gpu}}}}, none: {{nodeSelector: {{pool: none}}}}, \
             elastic: {{nodeSelector: {{pool: elastic}}, scalesTo: {{cpu: 64, memory: 64Gi}}}}}}\n\
             queues: [{{name: a, partitions: {{gpu: {{}}}}}}]"
        );
        let node = |pool: &str, size: &str| {
            let labels =
                [("pool", pool), label].map(|(key, value)| (key.to_owned(), value.to_owned())).into();
            let (name, allocatable) = (pool.into(), resources(size));
            Node { name, labels, allocatable, cordoned: pool == "big", ..Node::default() }
        };
        let nodes = [
            node("small", "cpu=2 memory=8Gi"),
            node("big", "cpu=8 memory=8Gi"),
            node("elastic", "cpu=2 memory=8Gi"),
            node("gpu", "cpu=4 memory=8Gi nvidia.com/gpu=1"),
        ];
        misfit(&policy(&text), &nodes.each_ref(), ("root.a", partition), Role::Executor, &resources(requests))
    }

    #[test]
    fn only_a_cluster_with_no_sign_of_growth_rules_a_large_pod_out() {
        let plain = ("a", "b");
        assert_eq!(judged("", plain, "default", "cpu=8 pods=1"), None);
        let large = judged("", plain, "default", "cpu=9 memory=1Gi").unwrap();
        assert!(
            large.fault.ends_with("it requests cpu 9, and the nearest in size has cpu 8") && !large.may_grow
        );
        assert!(judged("", plain, "default", "nvidia.com/gpu=1").unwrap().remedy.contains("partition=gpu"));
        for (keys, label, partition, may_grow) in [
            ("", plain, "none", true),
            ("", plain, "elastic", true),
            ("", ("karpenter.sh/nodepool", "a"), "default", true),
            ("", (INSTANCE_TYPE, "m5.large"), "default", true),
            ("", (INSTANCE_TYPE, "k3s"), "default", false),
            ("nodes: {waitFor: 0s}", (INSTANCE_TYPE, "m5.large"), "default", false),
        ] {
            assert_eq!(
                judged(keys, label, partition, "cpu=9").unwrap().may_grow,
                may_grow,
                "{label:?} {partition}"
            );
        }
    }
}
