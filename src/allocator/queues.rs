//! The live tree of queues, with what each holds and wants in each partition.
//!
//! Every figure here is a sum of applications' [`Footprint`]s.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use super::app::{Footprint, Rank, Stage};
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
    /// Applications that refer to this leaf, with or without pods.
    pub members: usize,
    pub apps: Counts,
    pub apps_by_user: HashMap<Name, Counts>,
    /// By partition.
    pub accounts: Vec<Account>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Counts {
    pub all: i64,
    pub running: i64,
}

#[derive(Debug, Default)]
pub(super) struct Account {
    pub bounds: Bounds,
    /// Whether this queue's own `maxCapacity` is below 100%.
    pub has_cap: bool,
    /// Granted pods and held room.
    pub used: Resources,
    pub held: Resources,
    /// The part of `used` that is on nodes.
    pub placed: Resources,
    pub demand: Resources,
    /// Kept for pods on whose behalf others are being evicted.
    pub promised: Resources,
    /// Active applications with a pod to grant, here and below.
    pub asking_below: i64,
    /// The rest is kept for leaves only.
    pub drivers: Resources,
    pub users: BTreeMap<Name, UserAccount>,
    pub asking: BTreeSet<Rank>,
    pub runnable: BTreeSet<Rank>,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct UserAccount {
    pub used: Resources,
    pub drivers: Resources,
    pub accepted: i64,
    pub runnable: i64,
    pub active: i64,
    pub asking: i64,
}

impl UserAccount {
    /// Whether the user counts when a queue is shared out: one who runs something, and wants more.
    pub fn competes(&self) -> bool {
        self.asking > 0 || self.active > 0 && self.accepted + self.runnable > 0
    }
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
    /// By path and by whether it is a leaf: a parent can have a draining leaf of its own name.
    by_path: HashMap<(Name, bool), QueueId>,
    /// The sizes that the bounds were worked out for; empty when the tree has changed.
    divided: Vec<Resources>,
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
            by_path: HashMap::new(),
            divided: Vec::new(),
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
        let path = Name::from(path);
        if let Some(id) = self.by_path.get(&(path.clone(), is_leaf)) {
            return *id;
        }
        let queue = Queue {
            path: path.clone(),
            origin,
            spec: spec.clone(),
            parent,
            children: Vec::new(),
            is_leaf,
            members: 0,
            apps: Counts::default(),
            apps_by_user: HashMap::new(),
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
        self.by_path.insert((path, is_leaf), id);
        self.divided.clear();
        id
    }

    pub fn find(&self, path: &str, is_leaf: bool) -> Option<QueueId> {
        self.by_path.get(&(path.into(), is_leaf)).copied()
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
            self.by_path.remove(&(self[id].path.clone(), self[id].is_leaf));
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
        self.divided = sizes;
    }

    /// Adds a footprint to its queues (`sign` 1) or takes it off (-1).
    pub fn charge(&mut self, app: &Footprint, sign: i8) {
        let one = i64::from(sign);
        let count = |condition: bool| if condition { one } else { 0 };
        let [used, held, placed, demand] =
            [&app.used, &app.held, &app.placed, &app.demand].map(|amount| amount.times(sign));
        let is_asking = app.stage == Stage::Active && app.asks;
        let mut next = Some(app.leaf);
        while let Some(id) = next {
            let queue = &mut self[id];
            let of_user = queue.apps_by_user.entry(app.user.clone()).or_default();
            for counts in [&mut queue.apps, of_user] {
                counts.all += count(app.is_live);
                counts.running += count(app.is_live && app.stage != Stage::Accepted);
            }
            if queue.apps_by_user.get(&app.user) == Some(&Counts::default()) {
                queue.apps_by_user.remove(&app.user);
            }
            let account = &mut queue.accounts[app.partition];
            account.used += &used;
            account.held += &held;
            account.placed += &placed;
            account.demand += &demand;
            account.asking_below += count(is_asking);
            next = queue.parent;
        }
        let account = &mut self[app.leaf].accounts[app.partition];
        let driver = app.driver.times(sign);
        let user = account.users.entry(app.user.clone()).or_default();
        account.drivers += &driver;
        user.drivers += &driver;
        user.used += &used;
        user.accepted += count(app.stage == Stage::Accepted && app.asks);
        user.runnable += count(app.stage == Stage::Runnable);
        user.active += count(app.stage == Stage::Active && app.is_live);
        user.asking += count(is_asking);
        if *user == UserAccount::default() {
            account.users.remove(&app.user);
        }
        let line = match app.stage {
            Stage::Runnable => &mut account.runnable,
            Stage::Active if is_asking => &mut account.asking,
            _ => return,
        };
        if sign > 0 {
            line.insert(app.rank.clone())
        } else {
            line.remove(&app.rank)
        };
    }
}
