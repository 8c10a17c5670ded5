//! The nodes: which are usable, what is on them or promised to come, and where a pod would fit.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::constraints::{Constraints, tolerate};
use super::model::{Name, Node, Shape};
use crate::policy::{Policy, Scoring};
use crate::resources::{Amount, Resources};

/// The ways in which room on a node is taken.
#[derive(Debug, Clone, Copy)]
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
}

impl Host {
    /// The room that Spark pods share.
    pub fn size(&self) -> Resources {
        self.node.as_ref().map(|node| (&node.allocatable - &self.foreign).at_least_zero()).unwrap_or_default()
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
    by_free_cpu: BTreeSet<(Amount, Name)>,
}

/// A pod, and for a driver the executors that must fit with it.
#[derive(Debug, Clone)]
pub(super) struct Gang {
    pub pod: Shape,
    pub executor: Shape,
    pub executors: u32,
}

impl Gang {
    pub fn single(pod: &Shape) -> Self {
        Self { pod: pod.clone(), executor: pod.clone(), executors: 0 }
    }

    pub fn total(&self) -> Resources {
        &self.pod.requests + &self.executor.requests.times(self.executors)
    }

    pub fn members(&self) -> impl Iterator<Item = &Shape> {
        std::iter::once(&self.pod).chain(std::iter::repeat_n(&self.executor, self.executors as usize))
    }
}

#[derive(Debug)]
pub(super) struct Nodes {
    policy: Arc<Policy>,
    by_name: HashMap<Name, Host>,
    pub pools: Vec<Pool>,
    /// The constraints of all Spark pods, each once with a count.
    constraints: HashMap<Arc<Constraints>, usize>,
    tolerations_changed: bool,
}

impl Nodes {
    pub fn new(policy: Arc<Policy>) -> Self {
        let pools = policy.partitions.iter().map(|_| Pool::default()).collect();
        Self {
            policy,
            by_name: HashMap::new(),
            pools,
            constraints: HashMap::new(),
            tolerations_changed: false,
        }
    }

    /// Takes over the nodes and their loads from the time of another policy.
    pub fn take_over(&mut self, old: Self) {
        self.constraints = old.constraints;
        for (name, host) in old.by_name {
            let usable_in = host.node.as_ref().and_then(|node| self.usable_in(node));
            self.edit(&name, |new| *new = Host { usable_in, ..host });
        }
    }

    pub fn get(&self, name: &str) -> Option<&Host> {
        self.by_name.get(name)
    }

    pub fn known(&self) -> impl Iterator<Item = &Node> {
        self.by_name.values().filter_map(|host| host.node.as_ref())
    }

    /// Every change to a host goes through here, which keeps the pools' sums and order true.
    fn edit(&mut self, name: &Name, change: impl FnOnce(&mut Host)) {
        let host = self.by_name.entry(name.clone()).or_default();
        if let Some(pool) = host.usable_in.and_then(|partition| self.pools.get_mut(partition)) {
            pool.size -= &host.size();
            pool.foreign -= &host.foreign;
            pool.spark -= &host.spark;
            pool.by_free_cpu.remove(&(host.free.cpu(), name.clone()));
        }
        change(host);
        host.free = &(&host.size() - &host.spark) - &host.reserved;
        if let Some(pool) = host.usable_in.and_then(|partition| self.pools.get_mut(partition)) {
            pool.size += &host.size();
            pool.foreign += &host.foreign;
            pool.spark += &host.spark;
            pool.by_free_cpu.insert((host.free.cpu(), name.clone()));
        }
        if *host == Host::default() {
            self.by_name.remove(name);
        }
    }

    pub fn set(&mut self, name: &Name, node: Option<Node>) {
        let usable_in = node.as_ref().and_then(|node| self.usable_in(node));
        self.edit(name, |host| (host.node, host.usable_in) = (node, usable_in));
    }

    /// A tainted node counts only if its partition, or some Spark pod, tolerates it. So a control
    /// plane adds nothing to the shares, and a pool that is set aside for Spark needs no setting.
    fn usable_in(&self, node: &Node) -> Option<usize> {
        let partition = self.policy.partition_for(&node.labels);
        let is_tolerated = tolerate(&self.policy.partitions[partition].pool.tolerations, &node.taints)
            || self.constraints.keys().any(|constraints| tolerate(&constraints.tolerations, &node.taints));
        let is_open = !node.cordoned && node.not_ready_since.is_none() && self.policy.takes_node(&node.name);
        (is_open && is_tolerated).then_some(partition)
    }

    /// Returns the copy that all pods with these constraints share.
    pub fn share_constraints(&mut self, constraints: &Arc<Constraints>) -> Arc<Constraints> {
        let entry = self.constraints.entry(constraints.clone());
        let shared = entry.key().clone();
        let count = entry.or_default();
        self.tolerations_changed |= *count == 0;
        *count += 1;
        shared
    }

    pub fn release_constraints(&mut self, constraints: &Constraints) {
        match self.constraints.get_mut(constraints) {
            Some(count @ 2..) => *count -= 1,
            _ => self.tolerations_changed |= self.constraints.remove(constraints).is_some(),
        }
    }

    pub fn review_tainted(&mut self) {
        if std::mem::take(&mut self.tolerations_changed) {
            let tainted: Vec<_> = self.known().filter(|node| !node.taints.is_empty()).cloned().collect();
            tainted.into_iter().for_each(|node| self.set(&node.name.clone(), Some(node)));
        }
    }

    /// Adds `requests` to a load (`sign` 1) or takes them off (-1).
    pub fn charge(&mut self, name: &Name, load: Load, requests: &Resources, sign: i8) {
        self.edit(name, |host| {
            *match load {
                Load::Foreign => &mut host.foreign,
                Load::Spark => &mut host.spark,
                Load::Reserved => &mut host.reserved,
            } += &requests.times(sign);
        });
    }

    /// The usable hosts with at least this much CPU free, in the order that `scoring` prefers.
    pub fn ranked(
        &self,
        partition: usize,
        scoring: Scoring,
        cpu: Amount,
    ) -> impl Iterator<Item = (&Name, &Host)> {
        let mut range = self.pools[partition].by_free_cpu.range((cpu, Name::default())..);
        let names =
            std::iter::from_fn(
                move || if scoring == Scoring::Pack { range.next() } else { range.next_back() },
            );
        names.filter_map(|(_, name)| Some((name, self.by_name.get(name)?)))
    }

    /// All usable hosts, the emptiest first.
    pub fn emptiest(&self, partition: usize) -> impl Iterator<Item = (&Name, &Host)> {
        self.ranked(partition, Scoring::Spread, Amount::MIN)
    }

    pub fn find(&self, partition: usize, scoring: Scoring, shape: &Shape) -> Option<Name> {
        let mut hosts = self.ranked(partition, scoring, shape.requests.cpu());
        hosts
            .find(|(_, host)| shape.requests.fits(&host.free) && host.admits(partition, shape))
            .map(|(name, _)| name.clone())
    }

    /// How many of the gang's executors fit beside its pod into each host's `room`, and the pod's
    /// node: the one where it displaces the fewest. `None` if the pod itself fits nowhere.
    pub fn arrange(
        &self,
        partition: usize,
        scoring: Scoring,
        gang: &Gang,
        room: fn(&Host) -> Resources,
    ) -> Option<(u32, Name)> {
        let (mut count, mut best) = (0_u64, None::<(u32, &Name)>);
        for (name, host) in self.ranked(partition, scoring, Amount::MIN) {
            let room = room(host);
            let takes_executors = gang.executors > 0 && host.admits(partition, &gang.executor);
            let fitting = |room: &Resources| {
                if takes_executors { gang.executor.requests.count_in(room).min(gang.executors) } else { 0 }
            };
            count += u64::from(fitting(&room));
            if gang.pod.requests.fits(&room) && host.admits(partition, &gang.pod) {
                let displaced = fitting(&room) - fitting(&(&room - &gang.pod.requests));
                best = best.filter(|(fewest, _)| *fewest <= displaced).or(Some((displaced, name)));
            }
            if let Some((_, name)) =
                best.filter(|(displaced, _)| count - u64::from(*displaced) >= u64::from(gang.executors))
            {
                return Some((gang.executors, name.clone()));
            }
        }
        best.map(|(displaced, name)| ((count - u64::from(displaced)) as u32, name.clone()))
    }

    /// A node for each member of the gang, if all fit now. Nothing stays reserved.
    pub fn plan(&mut self, partition: usize, scoring: Scoring, gang: &Gang) -> Option<Vec<Name>> {
        if gang.executors == 0 {
            return Some(vec![self.find(partition, scoring, &gang.pod)?]);
        }
        let arranged = self.arrange(partition, scoring, gang, |host| host.free.clone());
        let mut next = arranged.filter(|(count, _)| *count == gang.executors).map(|(_, node)| node);
        let mut nodes = Vec::new();
        for member in gang.members() {
            let Some(node) = next else { break };
            self.charge(&node, Load::Reserved, &member.requests, 1);
            nodes.push(node);
            next = self.find(partition, scoring, &gang.executor);
        }
        nodes
            .iter()
            .zip(gang.members())
            .for_each(|(node, member)| self.charge(node, Load::Reserved, &member.requests, -1));
        (nodes.len() > gang.executors as usize).then_some(nodes)
    }

    /// The places where a gang that does not fit now is closest to fitting.
    pub fn earmark(&self, partition: usize, gang: &Gang) -> Vec<(Name, Resources)> {
        let Some((_, first)) = self.arrange(partition, Scoring::Spread, gang, Host::size) else {
            return Vec::new();
        };
        let mut marks = vec![(first.clone(), gang.pod.requests.clone())];
        let mut left = gang.executors;
        for (name, host) in
            self.emptiest(partition).filter(|(_, host)| host.admits(partition, &gang.executor))
        {
            if left == 0 {
                break;
            }
            let room = if *name == first { &host.size() - &gang.pod.requests } else { host.size() };
            let count = gang.executor.requests.count_in(&room).min(left);
            marks.push((name.clone(), gang.executor.requests.times(count)));
            left -= count;
        }
        marks
    }
}
