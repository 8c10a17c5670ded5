//! The live tree of queues, and how each partition is divided among them.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use foldhash::HashMap;

use super::account::Account;
use super::queue_id::{QueueId, ROOT};
use crate::allocator::model::Name;
use crate::policy::{self, Bounds, PathKind, Policy, Share};
use crate::resources::Resources;

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    Configured,
    /// Made from a `childTemplate`.
    Created,
    /// No longer a leaf of the policy. It lasts until its applications end, on idle room.
    Draining,
}

/// Numbers of applications that have not ended.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Counts {
    pub all: i64,
    pub running: i64,
}

#[derive(Debug)]
pub struct Queue {
    pub path: Name,
    pub origin: Origin,
    /// Its part of the policy. A draining queue uses that of its parent.
    pub spec: Arc<policy::Queue>,
    pub parent: Option<QueueId>,
    pub children: Vec<QueueId>,
    pub is_leaf: bool,
    /// Its index in [`Tree::downward`], as of the last division.
    pub position: usize,
    /// How many applications refer to this leaf, with or without pods.
    pub(super) members: usize,
    pub apps: Counts,
    pub apps_by_user: HashMap<Name, Counts>,
    /// By partition.
    pub accounts: Vec<Account>,
}

impl Queue {
    pub fn share(&self, partition: &str) -> Option<&Share> {
        if self.origin == Origin::Draining {
            Some(&Share::IDLE_ROOM)
        } else {
            self.spec.shares.get(partition)
        }
    }
}

/// What the queues of a partition share.
#[derive(Debug, Clone, PartialEq)]
pub struct PartitionSize {
    pub full: Resources,
    /// The part of that for which there are nodes, if it is less.
    pub present: Option<Resources>,
}

#[derive(Debug)]
pub struct Tree {
    policy: Arc<Policy>,
    all: Vec<Queue>,
    vacant: Vec<QueueId>,
    /// The parents, then the leaves: a parent can have a draining leaf of its own name.
    by_path: [HashMap<Name, QueueId>; 2],
    /// The sizes that the bounds were worked out for; empty when the tree has changed.
    divided: Vec<PartitionSize>,
}

impl Index<QueueId> for Tree {
    type Output = Queue;
    fn index(&self, id: QueueId) -> &Queue {
        &self.all[id.0]
    }
}

impl IndexMut<QueueId> for Tree {
    fn index_mut(&mut self, id: QueueId) -> &mut Queue {
        &mut self.all[id.0]
    }
}

impl Tree {
    pub fn new(policy: Arc<Policy>) -> Self {
        let root = policy.root.clone();
        let (all, vacant, by_path, divided) = Default::default();
        let mut tree = Self { policy, all, vacant, by_path, divided };
        let mut open = vec![(None, &root)];
        while let Some((parent, spec)) = open.pop() {
            let id = tree.add(parent, &spec.path, spec, Origin::Configured, spec.is_leaf());
            open.extend(spec.children.values().rev().map(|child| (Some(id), child)));
        }
        tree
    }

    pub fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }

    /// False from a change of the tree until the next [`Self::divide`].
    pub fn is_divided(&self) -> bool {
        !self.divided.is_empty()
    }

    /// Finds the queue, or adds it.
    fn add(
        &mut self,
        parent: Option<QueueId>,
        path: &str,
        spec: &Arc<policy::Queue>,
        origin: Origin,
        is_leaf: bool,
    ) -> QueueId {
        if let Some(id) = self.find(path, is_leaf) {
            return id;
        }
        let path = Name::from(path);
        let queue = Queue {
            path: path.clone(),
            origin,
            spec: spec.clone(),
            parent,
            children: Vec::new(),
            is_leaf,
            position: 0,
            members: 0,
            apps: Counts::default(),
            apps_by_user: HashMap::default(),
            accounts: self.policy.partitions.iter().map(|_| Account::default()).collect(),
        };
        let id = self.vacant.pop().unwrap_or(QueueId(self.all.len()));
        match self.all.get_mut(id.0) {
            Some(place) => *place = queue,
            None => self.all.push(queue),
        }
        if let Some(parent) = parent {
            let index = self[parent].children.partition_point(|sibling| self[*sibling].path < path);
            self[parent].children.insert(index, id);
        }
        self.by_path[usize::from(is_leaf)].insert(path, id);
        self.divided.clear();
        id
    }

    pub fn find(&self, path: &str, is_leaf: bool) -> Option<QueueId> {
        self.by_path[usize::from(is_leaf)].get(path).copied()
    }

    /// The leaf for an application that was admitted to `path`, whatever the policy says of it now.
    pub fn join(&mut self, path: &str) -> QueueId {
        let policy = self.policy.clone();
        let lineage = policy.lineage(path);
        let mut id = ROOT;
        for (index, (step, spec)) in lineage.steps.iter().enumerate().skip(1) {
            let is_leaf =
                spec.is_leaf() || lineage.kind == PathKind::Created && index + 1 == lineage.steps.len();
            id = self.add(Some(id), step, spec, Origin::Created, is_leaf);
        }
        if !self[id].is_leaf {
            id = self.add(Some(id), path, lineage.queue, Origin::Draining, true);
        }
        self[id].members += 1;
        id
    }

    /// The opposite of [`Self::join`]. Queues that the policy does not list go with their last member.
    pub fn leave(&mut self, mut id: QueueId, mut removed: impl FnMut(QueueId)) {
        self[id].members = self[id].members.saturating_sub(1);
        while let Queue {
            origin: Origin::Created | Origin::Draining, parent: Some(parent), members: 0, ..
        } = self[id]
            && self[id].children.is_empty()
        {
            self.by_path[usize::from(self.all[id.0].is_leaf)].remove(&self.all[id.0].path);
            self[parent].children.retain(|child| *child != id);
            removed(id);
            self.vacant.push(id);
            self.divided.clear();
            id = parent;
        }
    }

    /// The queue itself, then its ancestors.
    pub fn upward(&self, id: QueueId) -> impl Iterator<Item = QueueId> {
        std::iter::successors(Some(id), |id| self[*id].parent)
    }

    /// Every queue, parents before their children.
    pub fn downward(&self) -> Vec<QueueId> {
        let (mut open, mut order) = (vec![ROOT], Vec::new());
        while let Some(id) = open.pop() {
            order.push(id);
            open.extend(self[id].children.iter().rev());
        }
        order
    }

    /// Every leaf with every partition.
    pub fn leaf_accounts(&self) -> Vec<(QueueId, usize)> {
        let leaves = self.downward().into_iter().filter(|id| self[*id].is_leaf);
        leaves
            .flat_map(|id| (0..self.policy.partitions.len()).map(move |partition| (id, partition)))
            .collect()
    }

    /// Works out all guarantees and maximums for partitions of these sizes. False if they stay as they are.
    pub fn divide(&mut self, sizes: Vec<PartitionSize>) -> bool {
        if sizes == self.divided {
            return false;
        }
        let order = self.downward();
        for (partition, PartitionSize { full, present }) in sizes.iter().enumerate() {
            self.divide_partition(&order, partition, present.as_ref().unwrap_or(full));
            for id in &order {
                let account = &mut self[*id].accounts[partition];
                account.present_guarantee = account.bounds.guarantee.clone();
            }
            if present.is_some() {
                self.divide_partition(&order, partition, full);
            }
        }
        order.into_iter().enumerate().for_each(|(position, id)| self[id].position = position);
        self.divided = sizes;
        true
    }

    fn divide_partition(&mut self, order: &[QueueId], partition: usize, size: &Resources) {
        self[ROOT].accounts[partition].bounds = Bounds::whole(size);
        for parent in order.iter().copied() {
            let shares = self.shares_below(parent, partition);
            let caps: Vec<_> =
                shares.iter().map(|share| share.is_none_or(|share| share.max != Share::WHOLE)).collect();
            let divided = self[parent].accounts[partition].bounds.divide(&shares);
            for ((child, bounds), has_cap) in self[parent].children.clone().into_iter().zip(divided).zip(caps)
            {
                let account = &mut self[child].accounts[partition];
                (account.bounds, account.has_cap) = (bounds, has_cap);
            }
        }
    }

    fn shares_below(&self, parent: QueueId, partition: usize) -> Vec<Option<&Share>> {
        let name = &self.policy.partitions[partition].name;
        self[parent].children.iter().map(|child| self[*child].share(name)).collect()
    }

    /// The bounds that a queue would have if its partition had this size.
    pub fn bounds_at(&self, id: QueueId, partition: usize, size: &Resources) -> Bounds {
        let Some(parent) = self[id].parent else { return Bounds::whole(size) };
        let divided = self.bounds_at(parent, partition, size).divide(&self.shares_below(parent, partition));
        let own = self[parent].children.iter().zip(divided).find(|(child, _)| **child == id);
        own.map(|(_, bounds)| bounds).unwrap_or_default()
    }

    /// The same queues with nothing in them, divided anew. They can be found only by their ids.
    pub fn emptied(&self) -> Self {
        let empty = |queue: &Queue| Queue {
            path: queue.path.clone(),
            spec: queue.spec.clone(),
            children: queue.children.clone(),
            members: 0,
            apps: Counts::default(),
            apps_by_user: HashMap::default(),
            accounts: queue.accounts.iter().map(|_| Account::default()).collect(),
            ..*queue
        };
        let (all, (vacant, by_path, divided)) = (self.all.iter().map(empty).collect(), Default::default());
        let mut tree = Self { policy: self.policy.clone(), all, vacant, by_path, divided };
        tree.divide(self.divided.clone());
        tree
    }
}
