//! The nodes: which are usable, and what is on them or promised to come.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::constraints::tolerate;
use super::footprint::set_hashed;
use super::model::{Name, Node, Shape};
use crate::policy::{Policy, Scoring};
use crate::resources::{Amount, Resources};

/// The ways in which room on a node is taken.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Load {
    Foreign,
    Spark,
    /// By a granted pod that is expected here, or for executors or a waiting pod.
    Reserved,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Host {
    /// `None` while pods name a node that is not known.
    pub node: Option<Node>,
    /// Its partition, if it takes new pods.
    pub usable_in: Option<usize>,
    pub foreign: Resources,
    pub spark: Resources,
    pub reserved: Resources,
    pub free: Resources,
    size: Resources,
}

impl Host {
    /// The room that Spark pods share.
    pub fn size(&self) -> Resources {
        self.size.clone()
    }

    pub fn admits(&self, partition: usize, shape: &Shape) -> bool {
        self.usable_in == Some(partition)
            && self.node.as_ref().is_some_and(|node| shape.constraints.admits(node))
    }
}

#[derive(Debug, Default)]
pub(super) struct Pool {
    pub size: Resources,
    pub foreign: Resources,
    pub spark: Resources,
    /// With each host's free memory, so that a search passes quickly over those that lack it.
    by_free_cpu: BTreeMap<(Amount, Name), Amount>,
}

#[derive(Debug)]
pub(super) struct Nodes {
    policy: Arc<Policy>,
    by_name: HashMap<Name, Box<Host>>,
    pub pools: Vec<Pool>,
    /// The shapes of all Spark pods, each once with a count.
    shapes: HashMap<Shape, usize>,
    tolerations_changed: bool,
    /// Rises whenever a host's size, or what it admits, may have changed.
    pub epoch: u64,
    /// How many hosts have more taken than there is.
    pub overbooked: usize,
    /// The known nodes that are NotReady, and those that have taints.
    pub silent: HashSet<Name>,
    tainted: HashSet<Name>,
    /// What was found not to fit since room was last freed: in a partition, so many of a shape.
    pub lacks: Vec<(usize, Shape, u32)>,
}

impl Nodes {
    pub fn new(policy: Arc<Policy>) -> Self {
        let pools = policy.partitions.iter().map(|_| Pool::default()).collect();
        Self {
            policy,
            by_name: HashMap::default(),
            pools,
            shapes: HashMap::default(),
            tolerations_changed: false,
            epoch: 0,
            overbooked: 0,
            silent: HashSet::default(),
            tainted: HashSet::default(),
            lacks: Vec::new(),
        }
    }

    /// Takes over the nodes and their loads from the time of another policy.
    pub fn take_over(&mut self, old: Self) {
        (self.shapes, self.silent, self.tainted) = (old.shapes, old.silent, old.tainted);
        for (name, host) in old.by_name {
            let usable_in = host.node.as_ref().and_then(|node| self.usable_in(node));
            self.edit(&name, |new| *new = Host { usable_in, ..*host });
        }
    }

    pub fn get(&self, name: &str) -> Option<&Host> {
        self.by_name.get(name).map(Box::as_ref)
    }

    /// Replaces a node's name with the copy that all its pods share.
    pub fn share_name(&self, name: &mut Name) {
        if let Some((shared, _)) = self.by_name.get_key_value(name) {
            name.clone_from(shared);
        }
    }

    pub fn known(&self) -> impl Iterator<Item = &Node> {
        self.by_name.values().filter_map(|host| host.node.as_ref())
    }

    /// Every change to a host goes through here or `recharge`, which keep the pools' sums and order true.
    fn edit(&mut self, name: &Name, change: impl FnOnce(&mut Host)) {
        let host = self.by_name.entry(name.clone()).or_default();
        if let Some(pool) = host.usable_in.and_then(|partition| self.pools.get_mut(partition)) {
            pool.size -= &host.size();
            pool.foreign -= &host.foreign;
            pool.spark -= &host.spark;
            pool.by_free_cpu.remove(&(host.free.cpu(), name.clone()));
        }
        self.overbooked -= usize::from(host.free.has_negative());
        change(host);
        self.epoch += 1;
        self.lacks.clear();
        let size = host.node.as_ref().map(|node| (&node.allocatable - &host.foreign).at_least_zero());
        host.size = size.unwrap_or_default();
        host.free = &(&host.size() - &host.spark) - &host.reserved;
        self.overbooked += usize::from(host.free.has_negative());
        if let Some(pool) = host.usable_in.and_then(|partition| self.pools.get_mut(partition)) {
            pool.size += &host.size();
            pool.foreign += &host.foreign;
            pool.spark += &host.spark;
            pool.by_free_cpu.insert((host.free.cpu(), name.clone()), host.free.memory());
        }
        if **host == Host::default() {
            self.by_name.remove(name);
        }
    }

    pub fn set(&mut self, name: &Name, node: Option<Node>) {
        let usable_in = node.as_ref().and_then(|node| self.usable_in(node));
        let is = |test: fn(&Node) -> bool| node.as_ref().is_some_and(test);
        set_hashed(&mut self.silent, name, is(|node| node.not_ready_since.is_some()));
        set_hashed(&mut self.tainted, name, is(|node| !node.taints.is_empty()));
        self.edit(name, |host| (host.node, host.usable_in) = (node, usable_in));
    }

    /// A tainted node counts only if its partition, or some Spark pod, tolerates it. So a control
    /// plane adds nothing to the shares, and a pool that is set aside for Spark needs no setting.
    fn usable_in(&self, node: &Node) -> Option<usize> {
        let partition = self.policy.partition_for(&node.labels);
        let is_tolerated = tolerate(&self.policy.partitions[partition].pool.tolerations, &node.taints)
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

    pub fn review_tainted(&mut self) {
        if std::mem::take(&mut self.tolerations_changed) {
            let tainted: Vec<_> = self
                .tainted
                .iter()
                .filter_map(|name| {
                    let host = self.get(name)?;
                    host.node.as_ref().filter(|node| self.usable_in(node) != host.usable_in).cloned()
                })
                .collect();
            tainted.into_iter().for_each(|node| self.set(&node.name.clone(), Some(node)));
        }
    }

    /// Adds `requests` to a load (`sign` 1) or takes them off (-1).
    pub fn charge(&mut self, name: &Name, load: Load, requests: &Resources, sign: i8) {
        self.recharge(name, &[(load, requests, sign)]);
    }

    /// Makes several such changes to one host, which keeps its place in the order if they cancel out.
    pub fn recharge(&mut self, name: &Name, changes: &[(Load, &Resources, i8)]) {
        let apply = |host: &mut Host| {
            for (load, requests, sign) in changes {
                match load {
                    Load::Foreign => &mut host.foreign,
                    Load::Spark => &mut host.spark,
                    Load::Reserved => &mut host.reserved,
                }
                .charge(requests, *sign);
            }
        };
        if changes.iter().any(|(load, ..)| *load == Load::Foreign) {
            return self.edit(name, apply);
        }
        let host = match self.by_name.get_mut(name) {
            Some(host) => host,
            None => self.by_name.entry(name.clone()).or_default(),
        };
        let spark = host.spark.clone();
        apply(host);
        let free = &(&host.size - &host.spark) - &host.reserved;
        let before = std::mem::replace(&mut host.free, free);
        self.overbooked =
            self.overbooked + usize::from(host.free.has_negative()) - usize::from(before.has_negative());
        if let Some(pool) = host.usable_in.and_then(|partition| self.pools.get_mut(partition)) {
            pool.spark += &(&host.spark - &spark);
            if before != host.free {
                let key = pool.by_free_cpu.remove_entry(&(before.cpu(), name.clone()));
                let name = key.map_or_else(|| name.clone(), |((_, name), _)| name);
                pool.by_free_cpu.insert((host.free.cpu(), name), host.free.memory());
            }
        }
        if (&before - &host.free).has_negative() {
            self.lacks.clear();
        }
        if host.node.is_none() && **host == Host::default() {
            self.by_name.remove(name);
        }
    }

    /// The usable hosts with at least this much CPU and memory free, in the order that `scoring` prefers.
    pub fn ranked(
        &self,
        partition: usize,
        scoring: Scoring,
        [cpu, memory]: [Amount; 2],
    ) -> impl Iterator<Item = (&Name, &Host)> {
        let range = self.pools[partition].by_free_cpu.range((cpu, Name::default())..);
        let mut range = range.filter(move |(_, free)| **free >= memory);
        let names =
            std::iter::from_fn(
                move || if scoring == Scoring::Pack { range.next() } else { range.next_back() },
            );
        names.filter_map(|((_, name), _)| Some((name, self.get(name)?)))
    }
}
