//! The nodes: which of them are usable, and what runs or is reserved on each.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::compare::compare;
use super::sets::set_hashed;
use crate::allocator::model::{Name, Node, Shape, tolerate};
use crate::policy::{Policy, Scoring, Toleration};
use crate::resources::{Amount, Resources};

/// Cluster Autoscaler's mark on a node that it means to remove.
const UNNEEDED_TAINT: &str = "DeletionCandidateOfClusterAutoscaler";

/// The ways in which room on a node is taken.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Load {
    Foreign,
    Spark,
    /// For a granted pod that is expected here, for a driver's first executors, or for a waiting pod.
    Reserved,
}

/// A node, and how its room is taken.
#[derive(Debug, Default)]
pub struct NodeEntry {
    /// `None` while pods name a node that is not known.
    pub node: Option<Node>,
    /// Its partition, if it takes new pods.
    pub usable_in: Option<usize>,
    pub is_spot: bool,
    pub foreign: Resources,
    pub spark: Resources,
    pub reserved: Resources,
    pub free: Resources,
    /// The room that Spark pods share: what is allocatable, less the foreign pods.
    pub size: Resources,
    /// The count of all nodes' changes at its last one.
    changed_at: u64,
}

impl NodeEntry {
    pub fn admits(&self, partition: usize, shape: &Shape) -> bool {
        let (constraints, placement) = (&shape.constraints, &shape.constraints.placement);
        self.usable_in == Some(partition)
            && self
                .node
                .as_ref()
                .is_some_and(|node| placement.admits(node, self.is_spot) && constraints.admits(node))
    }

    /// In the order of [`Load`].
    fn loads(&self) -> [&Resources; 3] {
        [&self.foreign, &self.spark, &self.reserved]
    }

    fn is_empty(&self) -> bool {
        self.node.is_none() && self.loads().iter().all(|load| load.is_zero())
    }

    /// What `size`, `free` and `is_spot` come to.
    fn derived(&self, policy: &Policy) -> (Resources, Resources, bool) {
        let size = self.node.as_ref().map(|node| (&node.allocatable - &self.foreign).at_least_zero());
        let size = size.unwrap_or_default();
        let free = &(&size - &self.spark) - &self.reserved;
        (size, free, self.node.as_ref().is_some_and(|node| policy.spot_nodes.includes(&node.labels)))
    }

    /// Whether an autoscaler may want to remove it: Spark has nothing on it, or it is marked as unneeded.
    fn is_spare(&self) -> bool {
        self.spark.is_zero() && self.reserved.is_zero()
            || self.node.iter().flat_map(|node| &node.taints).any(|taint| taint.key == UNNEEDED_TAINT)
    }
}

/// Sums over the usable nodes of one partition.
#[derive(Debug, Default, PartialEq)]
pub struct Partition {
    pub size: Resources,
    pub foreign: Resources,
    pub spark: Resources,
    pub spot_nodes: usize,
    /// How many nodes each zone has.
    pub zones: BTreeMap<Name, usize>,
    /// The nodes that are in use, then the spare ones. The value is the node's free memory, so that a
    /// search quickly skips the nodes that lack it.
    by_free_cpu: [BTreeMap<(Amount, Name), Amount>; 2],
}

impl Partition {
    pub fn node_count(&self) -> usize {
        self.by_free_cpu.iter().map(BTreeMap::len).sum()
    }

    fn count(&mut self, name: &Name, entry: &NodeEntry, sign: i8) {
        self.size.charge(&entry.size, sign);
        self.foreign.charge(&entry.foreign, sign);
        self.spark.charge(&entry.spark, sign);
        self.spot_nodes =
            self.spot_nodes.saturating_add_signed(isize::from(sign) * isize::from(entry.is_spot));
        if let Some(zone) = entry.node.as_ref().and_then(Node::zone) {
            let count = self.zones.get(zone).unwrap_or(&0).saturating_add_signed(sign.into());
            _ = if count == 0 { self.zones.remove(zone) } else { self.zones.insert(zone.into(), count) };
        }
        let (order, key) =
            (&mut self.by_free_cpu[usize::from(entry.is_spare())], (entry.free.cpu(), name.clone()));
        _ = if sign > 0 { order.insert(key, entry.free.memory()) } else { order.remove(&key) };
    }
}

#[derive(Debug)]
pub struct Nodes {
    policy: Arc<Policy>,
    by_name: HashMap<Name, Box<NodeEntry>>,
    partitions: Vec<Partition>,
    /// For each partition, what the policy makes its pods tolerate.
    tolerated: Vec<Vec<Toleration>>,
    /// The shapes of all Spark pods, each once with a count.
    shapes: HashMap<Shape, usize>,
    tolerations_changed: bool,
    /// Rises whenever a node's size, or which pods it admits, may have changed.
    epoch: u64,
    /// Counts all changes to nodes and their loads.
    changes: u64,
    /// How many nodes have more room taken than they have.
    overbooked: usize,
    /// The known nodes that are NotReady, and those that have taints.
    not_ready: HashSet<Name>,
    tainted: HashSet<Name>,
    /// What has been found not to fit since room was last freed: a partition, a shape and a count.
    pub(super) misfits: Vec<(usize, Shape, u32)>,
}

impl Nodes {
    pub fn new(policy: Arc<Policy>) -> Self {
        let partitions = policy.partitions.iter().map(|_| Partition::default()).collect();
        let uses_spot = policy.uses_spot();
        let for_spot: Vec<_> = policy.spot_nodes.tolerations().filter(|_| uses_spot).collect();
        Self {
            tolerated: policy
                .partitions
                .iter()
                .map(|one| [&*one.pool.tolerations, &for_spot].concat())
                .collect(),
            policy,
            by_name: HashMap::default(),
            partitions,
            shapes: HashMap::default(),
            tolerations_changed: false,
            epoch: 0,
            changes: 0,
            overbooked: 0,
            not_ready: HashSet::default(),
            tainted: HashSet::default(),
            misfits: Vec::new(),
        }
    }

    /// Sorts the nodes into the partitions of another policy. Their loads stay.
    pub fn set_policy(&mut self, policy: Arc<Policy>) {
        let old = std::mem::replace(self, Self::new(policy));
        (self.epoch, self.changes) = (old.epoch + 1, old.changes);
        (self.shapes, self.not_ready, self.tainted) = (old.shapes, old.not_ready, old.tainted);
        for (name, entry) in old.by_name {
            let usable_in = entry.node.as_ref().and_then(|node| self.usable_in(node));
            self.edit(&name, |new| *new = NodeEntry { usable_in, ..*entry });
        }
    }

    pub fn get(&self, name: &str) -> Option<&NodeEntry> {
        self.by_name.get(name).map(Box::as_ref)
    }

    pub fn partition(&self, partition: usize) -> &Partition {
        &self.partitions[partition]
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub fn is_any_overbooked(&self) -> bool {
        self.overbooked > 0
    }

    pub fn not_ready(&self) -> &HashSet<Name> {
        &self.not_ready
    }

    /// Replaces a node's name with the copy that all its pods share.
    pub fn share_name(&self, name: &mut Name) {
        if let Some((shared, _)) = self.by_name.get_key_value(name) {
            name.clone_from(shared);
        }
    }

    /// The nodes that the watch has shown, in no particular order.
    pub fn known(&self) -> impl Iterator<Item = &Node> {
        self.by_name.values().filter_map(|entry| entry.node.as_ref())
    }

    /// Every change to a node goes through here or `recharge`, which update its partition's sums and order.
    fn edit(&mut self, name: &Name, change: impl FnOnce(&mut NodeEntry)) {
        let entry = self.by_name.entry(name.clone()).or_default();
        if let Some(sums) = entry.usable_in.and_then(|partition| self.partitions.get_mut(partition)) {
            sums.count(name, entry, -1);
        }
        self.overbooked -= usize::from(entry.free.has_negative());
        change(entry);
        self.epoch += 1;
        self.misfits.clear();
        self.changes += 1;
        entry.changed_at = self.changes;
        (entry.size, entry.free, entry.is_spot) = entry.derived(&self.policy);
        self.overbooked += usize::from(entry.free.has_negative());
        if let Some(sums) = entry.usable_in.and_then(|partition| self.partitions.get_mut(partition)) {
            sums.count(name, entry, 1);
        }
        if entry.is_empty() {
            self.by_name.remove(name);
        }
    }

    pub fn set(&mut self, name: &Name, node: Option<Node>) {
        let usable_in = node.as_ref().and_then(|node| self.usable_in(node));
        self.mark(name, node.as_ref());
        self.edit(name, |entry| (entry.node, entry.usable_in) = (node, usable_in));
    }

    fn mark(&mut self, name: &Name, node: Option<&Node>) {
        set_hashed(&mut self.not_ready, name, node.is_some_and(|node| node.not_ready_since.is_some()));
        set_hashed(&mut self.tainted, name, node.is_some_and(|node| !node.taints.is_empty()));
    }

    /// A tainted node counts only if its partition, or some Spark pod, tolerates it. So a control
    /// plane adds nothing to the shares, and a pool that is set aside for Spark needs no setting.
    fn usable_in(&self, node: &Node) -> Option<usize> {
        let partition = self.policy.partition_for(&node.labels);
        let is_tolerated = tolerate(&self.tolerated[partition], &node.taints)
            || self.shapes.keys().any(|shape| tolerate(&shape.constraints.tolerations, &node.taints));
        let is_open = !node.cordoned && node.not_ready_since.is_none() && self.policy.takes_node(&node.name);
        (is_open && is_tolerated).then_some(partition)
    }

    /// Returns the copy that all pods of this shape share.
    pub fn share_shape(&mut self, shape: &Shape) -> Shape {
        let entry = self.shapes.entry(shape.clone());
        let shared = entry.key().clone();
        let count = entry.or_default();
        if *count == 0 && !shape.constraints.tolerations.is_empty() {
            self.tolerations_changed = true;
        }
        *count += 1;
        shared
    }

    pub fn release_shape(&mut self, shape: &Shape) {
        match self.shapes.get_mut(shape) {
            Some(count @ 2..) => *count -= 1,
            _ => {
                self.shapes.remove(shape);
                self.tolerations_changed |= !shape.constraints.tolerations.is_empty();
            }
        }
    }

    /// Decides again which tainted nodes are usable, if the pods' tolerations have changed.
    pub fn review_tainted(&mut self) {
        if std::mem::take(&mut self.tolerations_changed) {
            let tainted: Vec<_> = self
                .tainted
                .iter()
                .filter_map(|name| {
                    let entry = self.get(name)?;
                    entry.node.as_ref().filter(|node| self.usable_in(node) != entry.usable_in).cloned()
                })
                .collect();
            tainted.into_iter().for_each(|node| self.set(&node.name.clone(), Some(node)));
        }
    }

    /// Adds `requests` to a load (`sign` 1) or takes them off (-1).
    pub fn charge(&mut self, name: &Name, load: Load, requests: &Resources, sign: i8) {
        self.recharge(name, &[(load, requests, sign)]);
    }

    /// Makes several such changes to one node, which is not sorted again if they cancel out.
    pub fn recharge(&mut self, name: &Name, changes: &[(Load, &Resources, i8)]) {
        let apply = |entry: &mut NodeEntry| {
            for (load, requests, sign) in changes {
                match load {
                    Load::Foreign => &mut entry.foreign,
                    Load::Spark => &mut entry.spark,
                    Load::Reserved => &mut entry.reserved,
                }
                .charge(requests, *sign);
            }
        };
        if changes.iter().any(|(load, ..)| *load == Load::Foreign) {
            return self.edit(name, apply);
        }
        let entry = match self.by_name.get_mut(name) {
            Some(entry) => entry,
            None => self.by_name.entry(name.clone()).or_default(),
        };
        let (spark, was_spare) = (entry.spark.clone(), entry.is_spare());
        apply(entry);
        self.changes += 1;
        entry.changed_at = self.changes;
        let free = &(&entry.size - &entry.spark) - &entry.reserved;
        let before = std::mem::replace(&mut entry.free, free);
        self.overbooked =
            self.overbooked + usize::from(entry.free.has_negative()) - usize::from(before.has_negative());
        if let Some(sums) = entry.usable_in.and_then(|partition| self.partitions.get_mut(partition)) {
            sums.spark += &(&entry.spark - &spark);
            if before != entry.free {
                let key =
                    sums.by_free_cpu[usize::from(was_spare)].remove_entry(&(before.cpu(), name.clone()));
                let name = key.map_or_else(|| name.clone(), |((_, name), _)| name);
                sums.by_free_cpu[usize::from(entry.is_spare())]
                    .insert((entry.free.cpu(), name), entry.free.memory());
            }
        }
        if (&before - &entry.free).has_negative() {
            self.misfits.clear();
        }
        if entry.is_empty() {
            self.by_name.remove(name);
        }
    }

    /// The usable nodes with at least this much CPU and memory free, in the order that `scoring` prefers.
    /// `pack` comes to the spare nodes last, so that an autoscaler can remove them.
    pub fn ranked(
        &self,
        partition: usize,
        scoring: Scoring,
        [cpu, memory]: [Amount; 2],
    ) -> impl Iterator<Item = (&Name, &NodeEntry)> {
        let [in_use, spare] = self.partitions[partition]
            .by_free_cpu
            .each_ref()
            .map(|order| order.range((cpu, Name::default())..));
        let mut range = in_use.chain(spare).filter(move |(_, free)| **free >= memory);
        let names =
            std::iter::from_fn(
                move || if scoring == Scoring::Pack { range.next() } else { range.next_back() },
            );
        names.filter_map(|((_, name), _)| Some((name, self.get(name)?)))
    }

    pub(super) fn shapes(&self) -> &HashMap<Shape, usize> {
        &self.shapes
    }

    pub(super) fn changes(&self) -> u64 {
        self.changes
    }

    /// Names the nodes whose loads differ from these, and that have not changed `since` that count of changes.
    pub fn differences_in_loads(&self, mut fresh: HashMap<Name, [Resources; 3]>, since: u64) -> Vec<String> {
        let mut found = Vec::new();
        for (name, entry) in &self.by_name {
            let fresh = fresh.remove(name).unwrap_or_default();
            if entry.changed_at <= since && entry.loads() != fresh.each_ref() {
                found.push(format!("node {name}: {:?}, recounted {fresh:?}", entry.loads()));
            }
        }
        // An entry goes with its node and its last load, and leaves no mark of when.
        let lacking =
            fresh.iter().filter(|(_, loads)| self.changes == since && **loads != <[_; 3]>::default());
        found.extend(lacking.map(|(name, loads)| format!("node {name}: nothing, recounted {loads:?}")));
        found
    }

    /// Names what does not follow from the nodes and their loads.
    pub fn differences(&self) -> Vec<String> {
        let (mut fresh, mut found) = (Self::new(self.policy.clone()), Vec::new());
        for (name, kept) in &self.by_name {
            let usable_in = kept.node.as_ref().and_then(|node| self.usable_in(node));
            if kept.is_empty()
                || kept.derived(&self.policy) != (kept.size.clone(), kept.free.clone(), kept.is_spot)
                || kept.usable_in != usable_in && !self.tolerations_changed
            {
                found.push(format!("node {name}: {kept:?} does not follow from the node and its loads"));
            }
            fresh.mark(name, kept.node.as_ref());
            fresh.overbooked += usize::from(kept.free.has_negative());
            kept.usable_in.into_iter().for_each(|partition| fresh.partitions[partition].count(name, kept, 1));
        }
        compare!(found, "nodes", self, fresh, [partitions, overbooked, not_ready, tainted]);
        for (partition, shape, count) in &self.misfits {
            if self.count_free(*partition, shape, *count) >= *count {
                found
                    .push(format!("nodes: {count} pods of {} fit, and are noted as misfits", shape.requests));
            }
        }
        found
    }
}
