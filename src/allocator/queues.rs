//! The live tree of queues, and how each partition is divided among them.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use foldhash::HashMap;

use super::accounts::{Account, Counts};
use super::model::Name;
use crate::policy::{self, Bounds, Policy, Share, Standing};
use crate::resources::Resources;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct QueueId(usize);

pub(super) const ROOT: QueueId = QueueId(0);

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    Configured,
    /// Made from a `childTemplate`.
    Created,
    /// No longer a leaf of the policy. It lasts until its applications end, on idle room.
    Draining,
}

#[derive(Debug)]
pub(super) struct Queue {
    pub path: Name,
    pub origin: Origin,
    /// For a draining queue, that of its parent.
    pub spec: Arc<policy::Queue>,
    pub parent: Option<QueueId>,
    pub children: Vec<QueueId>,
    pub is_leaf: bool,
    /// Its place in [`Queues::downward`], as of the last division.
    pub position: usize,
    /// Applications that refer to this leaf, with or without pods.
    pub members: usize,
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

#[derive(Debug)]
pub(super) struct Queues {
    policy: Arc<Policy>,
    all: Vec<Queue>,
    vacant: Vec<QueueId>,
    /// The parents, then the leaves: a parent can have a draining leaf of its own name.
    by_path: [HashMap<Name, QueueId>; 2],
    /// The sizes that the bounds were worked out for; empty when the tree has changed.
    divided: Vec<Resources>,
    /// The number of divisions so far.
    pub epoch: u64,

    // Accounts, each as its queue and partition.
    /// Leaves that have runnable applications.
    pub with_runnable: BTreeSet<(QueueId, usize)>,
    /// Those whose turn may have moved.
    pub unranked: Vec<(QueueId, usize)>,
    /// Leaves that may have begun or ceased to starve.
    pub unjudged: Vec<(QueueId, usize)>,
    pub promised: Vec<(QueueId, usize)>,
}

impl Index<QueueId> for Queues {
    type Output = Queue;
    fn index(&self, id: QueueId) -> &Queue {
        &self.all[id.0]
    }
}

impl IndexMut<QueueId> for Queues {
    fn index_mut(&mut self, id: QueueId) -> &mut Queue {
        &mut self.all[id.0]
    }
}

impl Queues {
    pub fn new(policy: Arc<Policy>) -> Self {
        let root = policy.root.clone();
        let mut queues = Self {
            policy,
            all: Vec::new(),
            vacant: Vec::new(),
            by_path: Default::default(),
            divided: Vec::new(),
            epoch: 0,
            with_runnable: BTreeSet::new(),
            unranked: Vec::new(),
            unjudged: Vec::new(),
            promised: Vec::new(),
        };
        let mut open = vec![(None, &root)];
        while let Some((parent, spec)) = open.pop() {
            let id = queues.add(parent, &spec.path, spec, Origin::Configured, spec.is_leaf());
            open.extend(spec.children.values().rev().map(|child| (Some(id), child)));
        }
        queues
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
                spec.is_leaf() || lineage.standing == Standing::Created && index + 1 == lineage.steps.len();
            id = self.add(Some(id), step, spec, Origin::Created, is_leaf);
        }
        if !self[id].is_leaf {
            id = self.add(Some(id), path, lineage.queue, Origin::Draining, true);
        }
        self[id].members += 1;
        id
    }

    /// The opposite of [`Self::join`]. Queues that the policy does not list go with their last member.
    pub fn leave(&mut self, mut id: QueueId) {
        self[id].members = self[id].members.saturating_sub(1);
        while let Queue {
            origin: Origin::Created | Origin::Draining, parent: Some(parent), members: 0, ..
        } = self[id]
            && self[id].children.is_empty()
        {
            self.by_path[usize::from(self.all[id.0].is_leaf)].remove(&self.all[id.0].path);
            self[parent].children.retain(|child| *child != id);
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

    /// Works out all guarantees and maximums for partitions of these sizes.
    pub fn divide(&mut self, sizes: Vec<Resources>) {
        if sizes == self.divided {
            return;
        }
        let (policy, order) = (self.policy.clone(), self.downward());
        for (index, (partition, size)) in policy.partitions.iter().zip(&sizes).enumerate() {
            self[ROOT].accounts[index].bounds = Bounds::whole(size);
            for parent in order.iter().copied() {
                let children = self[parent].children.clone();
                let shares: Vec<_> =
                    children.iter().map(|child| self[*child].share(&partition.name)).collect();
                let caps: Vec<_> =
                    shares.iter().map(|share| share.is_none_or(|share| share.max != Share::WHOLE)).collect();
                let divided = self[parent].accounts[index].bounds.divide(&shares);
                for ((child, bounds), has_cap) in children.into_iter().zip(divided).zip(caps) {
                    let account = &mut self[child].accounts[index];
                    (account.bounds, account.has_cap) = (bounds, has_cap);
                }
            }
        }
        (self.divided, self.epoch) = (sizes, self.epoch + 1);
        self.unranked.clear();
        self.unjudged.clear();
        for (position, id) in order.iter().copied().enumerate() {
            self[id].position = position;
            for account in &mut self[id].accounts {
                account.turns.clear();
                (account.turn, account.is_unranked, account.is_unjudged) = (None, false, false);
            }
        }
        for (leaf, partition) in self.leaf_accounts() {
            if !self[leaf].accounts[partition].asking.is_empty() {
                self.unrank(leaf, partition);
            }
        }
    }
}
