//! Nodes that are NotReady or gone.
//!
//! A pod on a NotReady node may still run, so only its room goes back to its queue. It is deleted
//! once its Node is deleted or marked out of service, which are Kubernetes' two ways to say that the
//! machine is off.

use std::time::Duration;

use foldhash::{HashMap, HashSet};

use crate::allocator::ledger::{Ledger, NodeEntry, PodEntry};
use crate::allocator::model::{Action, Name, Node, ProblemReason, Time, Uid, tolerate};

const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
/// A kubelet may register its node again right after it was deleted.
const DELETED_NODE_GRACE: Duration = Duration::from_secs(10);
/// Limits are restored only this long after a node's return. Nodes return one by one, and each
/// raises the maximums that are percentages.
pub const RETURN_GRACE: Duration = Duration::from_secs(20);
/// A new leader takes a node that has turned Ready within this time to have been lost before.
const RECENT_RETURN: Duration = Duration::from_hours(1);

#[derive(Debug, Default)]
pub struct Outages {
    /// The nodes whose outage is from before this ledger. The last leader may have given their pods' room away.
    /// `None` from a rebuild until the first review, as the nodes may be listed after the pods.
    inherited: Option<HashSet<Name>>,
    /// The deleted nodes that may still have pods, and when a round first saw each.
    deleted: HashMap<Name, Option<Time>>,
    /// When most nodes were last NotReady at once. The fault is then more likely the network's or
    /// the control plane's, so no node's time runs until it is over.
    last_mass_outage: Time,
}

/// What a round has found out about the pods on such nodes.
pub struct Review {
    /// The pods whose nodes are known to be off.
    pub dead: Vec<Uid>,
    /// The pods that are charged again, because their nodes are back.
    pub returned: Vec<Uid>,
}

impl Outages {
    pub fn note_deleted(&mut self, node: &Name) {
        self.deleted.insert(node.clone(), None);
    }

    pub fn note_rebuild(&mut self) {
        self.inherited = None;
    }

    /// The pods that have sat through an inherited outage which is now over.
    fn survivors(&mut self, ledger: &Ledger, now: Time) -> Vec<Uid> {
        let had_outage = |node: &&Node| {
            node.not_ready_since.is_some()
                || node.ready_since.is_some_and(|since| now < since + RECENT_RETURN)
        };
        let inherited = self.inherited.get_or_insert_with(|| {
            ledger.nodes().known().filter(had_outage).map(|node| node.name.clone()).collect()
        });
        let ready_since = |name: &Name| ledger.nodes().get(name)?.node.as_ref()?.ready_since;
        let back = inherited.extract_if(|name| !ledger.nodes().not_ready().contains(name));
        let back: HashMap<_, _> = back.filter_map(|name| Some((name.clone(), ready_since(&name)?))).collect();
        let has_survived = |entry: &PodEntry| {
            entry
                .pod
                .bound
                .as_ref()
                .is_some_and(|(node, bound)| back.get(node).is_some_and(|since| bound < since))
        };
        if back.is_empty() { Vec::new() } else { ledger.pods_where(has_survived) }
    }

    pub fn has_deleted_nodes(&self) -> bool {
        !self.deleted.is_empty()
    }

    pub fn last_mass_outage(&self) -> Time {
        self.last_mass_outage
    }

    /// Frees the room of pods on lost nodes, and charges those whose nodes are back.
    pub fn review(&mut self, ledger: &mut Ledger, actions: &mut Vec<Action>, now: Time) -> Review {
        let not_ready = ledger.nodes().not_ready().len();
        if not_ready > 0 && 2 * not_ready > ledger.nodes().known().count() {
            self.last_mass_outage = now;
        }
        let deleted = self.deleted_nodes(ledger, now);
        let mut review = Review { dead: Vec::new(), returned: self.survivors(ledger, now) };
        for uid in self.affected_pods(ledger, &deleted, now) {
            let Some((entry, name)) = ledger.entry(&uid).and_then(|entry| Some((entry, entry.node()?)))
            else {
                continue;
            };
            let Some(node) = ledger.nodes().get(name).and_then(|known| known.node.as_ref()) else {
                review.dead.extend(deleted.contains(name).then_some(uid));
                continue;
            };
            review.dead.extend(is_out_of_service_for(node, entry).then(|| uid.clone()));
            if entry.is_lost && node.not_ready_since.is_none() {
                ledger.edit_pod(&uid, |pod| pod.is_lost = false);
                review.returned.push(uid);
            } else if !entry.is_lost
                && self.is_lost(ledger, node, entry.pod.shape.constraints.tolerates_outage, now)
            {
                let (pod, name) = (entry.pod.reference(), name.clone());
                ledger.edit_pod(&uid, |pod| pod.is_lost = true);
                ledger.note(
                    &uid,
                    ProblemReason::NodeNotReady.as_str(),
                    &format!("node {name} is NotReady"),
                    now,
                );
                actions.extend(ledger.governed_since().map(|_| Action::Lost(pod, name)));
            }
        }
        review
    }

    /// Only a node that was seen to go counts as deleted. One that is merely unknown may be newer
    /// than what the watch has shown.
    fn deleted_nodes(&mut self, ledger: &Ledger, now: Time) -> HashSet<Name> {
        // A lost pod adds nothing to its node, so a node without an entry may still have such pods.
        let may_have_pods = !ledger.pod_index().lost.is_empty();
        self.deleted
            .retain(|name, _| ledger.nodes().get(name).map_or(may_have_pods, |entry| entry.node.is_none()));
        let is_due = |(name, since): (&Name, &mut Option<Time>)| {
            (now >= *since.get_or_insert(now) + DELETED_NODE_GRACE).then(|| name.clone())
        };
        self.deleted.iter_mut().filter_map(is_due).collect()
    }

    /// Whether a node has been NotReady for `nodeLostAfter`, and for as long as a pod `tolerated`.
    fn is_lost(&self, ledger: &Ledger, node: &Node, tolerated: Duration, now: Time) -> bool {
        let patience = ledger.policy().node_lost_after.max(tolerated);
        node.not_ready_since.is_some_and(|since| now >= since.max(self.last_mass_outage) + patience)
    }

    /// The pods that are lost, or that are on a node which is lost or off, sorted by UID.
    fn affected_pods(&self, ledger: &Ledger, deleted: &HashSet<Name>, now: Time) -> Vec<Uid> {
        let is_overdue = |node: &Node| {
            self.is_lost(ledger, node, Duration::ZERO, now)
                || node.taints.iter().any(|taint| taint.key == OUT_OF_SERVICE)
        };
        // Looking at every pod is worth it only while such a node has some that are charged.
        let is_suspect =
            |entry: &NodeEntry| !entry.spark.is_zero() && entry.node.as_ref().is_none_or(is_overdue);
        let names = ledger.nodes().not_ready().iter().chain(deleted);
        let suspects: HashSet<&Name> =
            names.filter(|name| ledger.nodes().get(name).is_some_and(is_suspect)).collect();
        let mut affected: Vec<_> = ledger.pod_index().lost.iter().cloned().collect();
        if !suspects.is_empty() {
            let is_on_suspect = |entry: &PodEntry| entry.node().is_some_and(|node| suspects.contains(node));
            affected.extend(ledger.pods_where(|entry| !entry.is_lost && is_on_suspect(entry)));
        }
        affected.sort();
        affected
    }
}

fn is_out_of_service_for(node: &Node, entry: &PodEntry) -> bool {
    let mut taints = node.taints.iter().filter(|taint| taint.key == OUT_OF_SERVICE);
    let is_tolerated =
        |taint| tolerate(&entry.pod.shape.constraints.tolerations, std::slice::from_ref(taint));
    node.not_ready_since.is_some() && !taints.all(is_tolerated)
}
