//! Nodes that are NotReady or gone.
//!
//! A pod on a silent node may still run, so only its room goes back. It is deleted once its Node is
//! deleted or marked out of service, which are Kubernetes' two ways to say that the machine is off.

use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::Allocator;
use super::app::Entry;
use super::constraints::tolerate;
use super::endings::Ending;
use super::model::{Action, Name, Node, Time, Uid};
use super::nodes::Nodes;

const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
/// A kubelet may register its node again right after it was deleted.
const DELETED_NODE_GRACE: Duration = Duration::from_secs(10);
/// Nodes return one by one, and each raises the maximums that are percentages.
const RETURN_GRACE: Duration = Duration::from_secs(20);

#[derive(Debug, Default)]
pub(super) struct Outages {
    /// Deleted nodes that may still have pods, and when a round first saw that.
    deleted: HashMap<Name, Option<Time>>,
    /// When most nodes were last NotReady at once. The fault is then more likely the network's or
    /// the control plane's, so no node's time runs until it is over.
    pub ended: Time,
}

impl Outages {
    pub fn note_deleted(&mut self, node: &Name) {
        self.deleted.insert(node.clone(), None);
    }

    pub fn is_quiet(&self) -> bool {
        self.deleted.is_empty()
    }

    /// Only a node that was seen to go counts as deleted: one that is merely unknown may be newer
    /// than what the watch has shown.
    fn deleted_nodes(&mut self, nodes: &Nodes, may_have_pods: bool, now: Time) -> HashSet<Name> {
        self.deleted.retain(|name, _| nodes.get(name).map_or(may_have_pods, |host| host.node.is_none()));
        let is_due = |(name, since): (&Name, &mut Option<Time>)| {
            (now >= *since.get_or_insert(now) + DELETED_NODE_GRACE).then(|| name.clone())
        };
        self.deleted.iter_mut().filter_map(is_due).collect()
    }
}

fn is_out_of_service_for(node: &Node, entry: &Entry) -> bool {
    let taints = node.taints.iter().filter(|taint| taint.key == OUT_OF_SERVICE);
    let is_tolerated =
        |taint| tolerate(&entry.pod.shape.constraints.tolerations, std::slice::from_ref(taint));
    node.not_ready_since.is_some() && !taints.into_iter().all(is_tolerated)
}

impl Allocator {
    fn node_of(&self, entry: &Entry) -> Option<&Node> {
        self.nodes.get(entry.node()?)?.node.as_ref()
    }

    fn is_lost_after(&self, node: &Node, tolerated: Duration, now: Time) -> bool {
        let patience = self.policy.node_lost_after.max(tolerated);
        node.not_ready_since.is_some_and(|since| now >= since.max(self.outages.ended) + patience)
    }

    /// Frees the room of pods on lost nodes, and charges those whose nodes are back. Returns the
    /// pods that are known to be dead.
    pub(super) fn review_nodes(&mut self, now: Time) -> Vec<Uid> {
        if !self.nodes.silent.is_empty() && 2 * self.nodes.silent.len() > self.nodes.known().count() {
            self.outages.ended = now;
        }
        let deleted = self.outages.deleted_nodes(&self.nodes, !self.index.lost.is_empty(), now);
        let is_overdue = |node: &Node| {
            self.is_lost_after(node, Duration::ZERO, now)
                || node.taints.iter().any(|taint| taint.key == OUT_OF_SERVICE)
        };
        // Looking at every pod is worth it only while such a node has some that are charged.
        let suspects: HashSet<&Name> = (self.nodes.silent.iter().chain(&deleted))
            .filter(|name| {
                self.nodes
                    .get(name)
                    .is_some_and(|host| !host.spark.is_zero() && host.node.as_ref().is_none_or(is_overdue))
            })
            .collect();
        let mut affected: Vec<_> = self.index.lost.iter().cloned().collect();
        if !suspects.is_empty() {
            affected.extend(self.pods_where(|entry| {
                !entry.is_lost && entry.node().is_some_and(|node| suspects.contains(node))
            }));
        }
        affected.sort();
        affected.retain(|uid| self.review_pod_on_silent_node(uid, &deleted, now));
        affected
    }

    /// Returns whether the pod is known to be dead.
    fn review_pod_on_silent_node(&mut self, uid: &Uid, deleted: &HashSet<Name>, now: Time) -> bool {
        let Some(entry) = self.pods.get(uid) else { return false };
        let Some(node) = self.node_of(entry) else {
            return entry.node().is_some_and(|node| deleted.contains(node));
        };
        let is_dead = is_out_of_service_for(node, entry);
        let (pod, name, was_lost) = (entry.pod.reference(), node.name.clone(), entry.is_lost);
        if was_lost && node.not_ready_since.is_none() {
            self.edit_pod(uid, |entry| entry.is_lost = false);
            self.unasked.insert(uid, now, RETURN_GRACE);
        } else if !was_lost && self.is_lost_after(node, entry.pod.shape.constraints.tolerates_outage, now) {
            self.edit_pod(uid, |entry| entry.is_lost = true);
            self.note(uid, super::Trouble::NODE_NOT_READY, &format!("node {name} is NotReady"), now);
            self.actions.extend(self.governed_since.map(|_| Action::Lost(pod, name)));
        }
        is_dead
    }

    pub(super) fn end_dead_pods(&mut self, dead: Vec<Uid>, now: Time) {
        for uid in dead {
            let found = self
                .pod_and_app(&uid)
                .filter(|(entry, app)| entry.may_be_deleted(now) && !self.is_spared(app));
            if let Some(node) = found.and_then(|(entry, _)| entry.node().cloned()) {
                self.end_pod(&uid, Ending::NodeLost { node }, now);
            }
        }
    }
}
