//! How spot nodes are told from on-demand ones.

use super::format::{self, At};
use super::names::{is_label_key, is_label_value};
use super::partitions::{Labels, Toleration};
use super::problem::Findings;
use super::text::quoted;
use super::values::Text;

/// Karpenter's comes first, since it tries the terms of a node affinity in their order.
const KNOWN_LABELS: [(&str, &str); 5] = [
    ("karpenter.sh/capacity-type", "spot"),
    ("eks.amazonaws.com/capacityType", "SPOT"),
    ("cloud.google.com/gke-spot", "true"),
    ("cloud.google.com/gke-preemptible", "true"),
    ("kubernetes.azure.com/scalesetpriority", "spot"),
];
const KNOWN_TAINTS: [&str; 3] = [
    "cloud.google.com/gke-spot",
    "cloud.google.com/gke-preemptible",
    "kubernetes.azure.com/scalesetpriority",
];
/// Each label and taint adds to every pod that uses or avoids spot nodes.
const MOST_OWN: usize = 8;

#[derive(Debug, Clone, PartialEq)]
pub struct SpotNodes {
    /// A node with any one of these is a spot node.
    pub labels: Vec<(String, String)>,
    taints: Vec<String>,
}

impl SpotNodes {
    pub(super) fn build(file: &format::Nodes, found: &mut Findings) -> Self {
        let mut labels = KNOWN_LABELS.map(|(key, value)| (key.to_owned(), value.to_owned())).to_vec();
        for (index, (Text(key), At { value: Text(value), at })) in
            file.spot_labels.iter().flatten().enumerate()
        {
            if index == MOST_OWN {
                found.error(
                    *at,
                    format!("there are more than {MOST_OWN} spotLabels; give the nodes one in common"),
                );
                break;
            } else if !is_label_key(key) || !is_label_value(value) {
                let label = quoted(&format!("{key}: {value}"));
                found.error(*at, format!("{label} is not a valid label; copy it from the nodes"));
            } else if !labels.contains(&(key.clone(), value.clone())) {
                labels.push((key.clone(), value.clone()));
            }
        }
        let mut taints = KNOWN_TAINTS.map(str::to_owned).to_vec();
        for (index, At { value: Text(key), at }) in file.spot_taints.iter().flatten().enumerate() {
            if index == MOST_OWN {
                found.error(
                    *at,
                    format!("there are more than {MOST_OWN} spotTaints; give the nodes one in common"),
                );
                break;
            } else if !is_label_key(key) {
                found.error(
                    *at,
                    format!("{} is not a taint's key; leave out its value and effect", quoted(key)),
                );
            } else if !taints.contains(key) {
                taints.push(key.clone());
            }
        }
        Self { labels, taints }
    }

    pub fn includes(&self, node: &Labels) -> bool {
        self.labels.iter().any(|(key, value)| node.get(key) == Some(value))
    }

    /// What lets a pod onto the spot nodes that have a taint.
    pub fn tolerations(&self) -> impl Iterator<Item = Toleration> {
        let any_value = |key: &String| Toleration {
            key: key.clone(),
            operator: "Exists".to_owned(),
            ..Toleration::default()
        };
        self.taints.iter().map(move |key| Toleration { effect: "NoSchedule".to_owned(), ..any_value(key) })
    }
}
