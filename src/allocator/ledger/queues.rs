//! The live tree of queues, and how each partition is divided among them.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use foldhash::HashMap;

use super::account::{Account, Precedence};
use super::compare::compare;
use super::contribution::{Contribution, Stage, Sums};
use super::queue_id::{QueueId, ROOT};
use super::sets::set_member;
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

/// Why room in a queue is kept free.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ReservedFor {
    Nomination,
    Move,
}

#[derive(Debug)]
struct Reservation {
    purpose: ReservedFor,
    queue: QueueId,
    partition: usize,
    room: Resources,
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
    /// Its index in [`Queues::downward`], as of the last division.
    pub position: usize,
    /// How many applications refer to this leaf, with or without pods.
    members: usize,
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
pub struct Queues {
    policy: Arc<Policy>,
    all: Vec<Queue>,
    vacant: Vec<QueueId>,
    /// The parents, then the leaves: a parent can have a draining leaf of its own name.
    by_path: [HashMap<Name, QueueId>; 2],
    /// The sizes that the bounds were worked out for; empty when the tree has changed.
    divided: Vec<Resources>,
    /// The number of divisions so far.
    epoch: u64,
    /// By partition, the requests of the Spark pods that are on nodes.
    placed: Vec<Resources>,
    reservations: Vec<Reservation>,

    // Each of these lists accounts, as a queue and a partition.
    /// The leaves that have runnable applications.
    with_runnable: BTreeSet<(QueueId, usize)>,
    stale_turns: Vec<(QueueId, usize)>,
    changed_leaves: Vec<(QueueId, usize)>,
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
            placed: vec![Resources::default(); policy.partitions.len()],
            policy,
            all: Vec::new(),
            vacant: Vec::new(),
            by_path: Default::default(),
            divided: Vec::new(),
            epoch: 0,
            with_runnable: BTreeSet::new(),
            stale_turns: Vec::new(),
            changed_leaves: Vec::new(),
            reservations: Vec::new(),
        };
        let mut open = vec![(None, &root)];
        while let Some((parent, spec)) = open.pop() {
            let id = queues.add(parent, &spec.path, spec, Origin::Configured, spec.is_leaf());
            open.extend(spec.children.values().rev().map(|child| (Some(id), child)));
        }
        queues
    }

    /// Starts over with the queues of another policy, which have no applications yet.
    pub fn set_policy(&mut self, policy: Arc<Policy>) {
        *self = Self { epoch: self.epoch + 1, ..Self::new(policy) };
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// False from a change of the tree until the next [`Self::divide`].
    pub fn is_divided(&self) -> bool {
        !self.divided.is_empty()
    }

    pub fn placed(&self, partition: usize) -> &Resources {
        &self.placed[partition]
    }

    pub fn with_runnable(&self) -> &BTreeSet<(QueueId, usize)> {
        &self.with_runnable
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
    pub fn leave(&mut self, mut id: QueueId) {
        self[id].members = self[id].members.saturating_sub(1);
        while let Queue {
            origin: Origin::Created | Origin::Draining, parent: Some(parent), members: 0, ..
        } = self[id]
            && self[id].children.is_empty()
        {
            self.by_path[usize::from(self.all[id.0].is_leaf)].remove(&self.all[id.0].path);
            self[parent].children.retain(|child| *child != id);
            self.reservations.retain(|reservation| reservation.queue != id);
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
        self.stale_turns.clear();
        self.changed_leaves.clear();
        for (position, id) in order.iter().copied().enumerate() {
            self[id].position = position;
            for account in &mut self[id].accounts {
                account.turns.clear();
                (account.turn, account.is_turn_stale, account.has_changed) = (None, false, false);
            }
        }
        for (leaf, partition) in self.leaf_accounts() {
            if !self[leaf].accounts[partition].asking.is_empty() {
                self.outdate_turns(leaf, partition);
            }
        }
    }
}

/// The sums and lines that follow the applications.
impl Queues {
    /// Notes that the turns of a leaf and the queues above it have to be worked out again.
    fn outdate_turns(&mut self, leaf: QueueId, partition: usize) {
        let mut next = Some(leaf);
        while let Some(id) = next {
            if !std::mem::replace(&mut self[id].accounts[partition].is_turn_stale, true) {
                self.stale_turns.push((id, partition));
            }
            next = self[id].parent;
        }
    }

    pub fn pop_stale_turn(&mut self) -> Option<(QueueId, usize)> {
        let (id, partition) = self.stale_turns.pop()?;
        self[id].accounts[partition].is_turn_stale = false;
        Some((id, partition))
    }

    /// `None` takes the queue out of its parent's turns.
    pub fn set_turn(&mut self, id: QueueId, partition: usize, precedence: Option<Precedence>) {
        let turn = precedence.map(|precedence| (precedence, self[id].position, id));
        let old = std::mem::replace(&mut self[id].accounts[partition].turn, turn);
        if let Some(parent) = self[id].parent.filter(|_| old != turn) {
            let turns = &mut self[parent].accounts[partition].turns;
            old.iter().for_each(|old| _ = turns.remove(old));
            turns.extend(turn);
        }
    }

    /// Notes that something in a leaf has changed.
    fn note_change(&mut self, leaf: QueueId, partition: usize) {
        if self[leaf].is_leaf && !std::mem::replace(&mut self[leaf].accounts[partition].has_changed, true) {
            self.changed_leaves.push((leaf, partition));
        }
    }

    pub fn pop_changed_leaf(&mut self) -> Option<(QueueId, usize)> {
        let (leaf, partition) = self.changed_leaves.pop()?;
        self[leaf].accounts[partition].has_changed = false;
        Some((leaf, partition))
    }

    /// Keeps room in one queue free until [`Self::release`].
    pub fn reserve(&mut self, purpose: ReservedFor, queue: QueueId, partition: usize, room: &Resources) {
        self[queue].accounts[partition].reserved += room;
        self.reservations.push(Reservation { purpose, queue, partition, room: room.clone() });
        self.note_change(queue, partition);
    }

    pub fn release(&mut self, purpose: ReservedFor) {
        let released: Vec<_> = self.reservations.extract_if(.., |kept| kept.purpose == purpose).collect();
        for Reservation { queue, partition, room, .. } in released {
            self[queue].accounts[partition].reserved -= &room;
            self.note_change(queue, partition);
        }
    }

    /// Replaces what the queues count of an application. `None` stands for no application.
    pub fn update(&mut self, old: Option<&Contribution>, new: Option<&Contribution>) {
        match (old, new) {
            (Some(old), Some(new)) if old.has_same_account(new) => {
                if old.sums != new.sums {
                    self.add_sums(new, &new.sums.zip(&old.sums, |new, old| new - old));
                }
                if !old.has_same_lists(new) {
                    self.update_lists(Some(old), Some(new));
                }
            }
            _ => {
                if let Some(old) = old {
                    self.add_sums(old, &old.sums.zip(&old.sums, |amount, _| -amount));
                    self.update_lists(Some(old), None);
                }
                if let Some(new) = new {
                    self.update_lists(None, Some(new));
                    self.add_sums(new, &new.sums);
                }
            }
        }
        for app in old.into_iter().chain(new) {
            let (leaf, partition) = (app.state.leaf, app.state.partition);
            self.note_change(leaf, partition);
            if app.is_asking() {
                self[leaf].accounts[partition].gang_lines.take_if(|lines| lines.note_change(&app.job.key));
            }
        }
    }

    /// Adds amounts, which may be negative, to an application's queues and user.
    fn add_sums(&mut self, app: &Contribution, change: &Sums) {
        let (leaf, partition) = (app.state.leaf, app.state.partition);
        let mut next = Some(leaf);
        while let Some(id) = next {
            let account = &mut self[id].accounts[partition];
            account.used += &change.used;
            account.held += &change.held;
            account.demand += &change.demand;
            next = self[id].parent;
        }
        self.placed[partition] += &change.placed;
        if !change.used.is_zero() {
            self[leaf].accounts[partition].edit_user(&app.job.user, |user| user.used += &change.used);
            self.outdate_turns(leaf, partition);
        }
    }

    /// Replaces an application in the counts and lines. If both are given, they have the same leaf,
    /// partition and user.
    fn update_lists(&mut self, old: Option<&Contribution>, new: Option<&Contribution>) {
        let Some(any) = new.or(old) else { return };
        let (leaf, partition, name) = (any.state.leaf, any.state.partition, &any.job.user);
        let change = |test: fn(&Contribution) -> bool| {
            i64::from(new.is_some_and(test)) - i64::from(old.is_some_and(test))
        };
        let (all, asking) = (change(|app| app.state.is_live), change(Contribution::is_asking));
        let running = change(|app| app.state.is_live && app.state.stage != Stage::Accepted);
        let mut next = Some(leaf);
        while let Some(id) = next {
            let queue = &mut self[id];
            if (all, running) != (0, 0) {
                let of_user = queue.apps_by_user.entry(name.clone()).or_default();
                for counts in [&mut queue.apps, &mut *of_user] {
                    (counts.all, counts.running) = (counts.all + all, counts.running + running);
                }
                if *of_user == Counts::default() {
                    queue.apps_by_user.remove(name);
                }
            }
            queue.accounts[partition].asking_below += asking;
            next = queue.parent;
        }
        if asking != 0 {
            self.outdate_turns(leaf, partition);
        }
        let account = &mut self[leaf].accounts[partition];
        let (mut drivers, had_runnable) = (Resources::default(), !account.runnable.is_empty());
        for (app, sign) in [(old, -1), (new, 1)].into_iter().filter_map(|(app, sign)| Some((app?, sign))) {
            match app.state.stage {
                Stage::Accepted => {}
                Stage::Runnable => {
                    account.runnable.set((name.clone(), app.state.driver_size.clone()), app.rank(), sign > 0);
                }
                Stage::Active => {
                    drivers.charge(&app.state.driver_size, sign);
                    if !app.state.is_unstarted {
                        account.granted_drivers.charge(&app.state.driver_size, sign);
                    }
                }
            }
            if app.is_asking() {
                set_member(&mut account.asking, app.rank(), sign > 0);
            }
        }
        account.drivers += &drivers;
        account.edit_user(name, |user| {
            user.drivers += &drivers;
            user.accepted += change(|app| app.state.stage == Stage::Accepted && app.state.asks);
            user.runnable += change(|app| app.state.stage == Stage::Runnable);
            user.active += change(|app| app.state.stage == Stage::Active && app.state.is_live);
            user.asking += asking;
        });
        if had_runnable == account.runnable.is_empty() {
            set_member(&mut self.with_runnable, (leaf, partition), !had_runnable);
        }
    }

    /// Names every figure that differs from a recount over these applications.
    pub fn differences<'a>(&self, apps: impl Iterator<Item = &'a Contribution>) -> Vec<String> {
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
        let mut fresh = Self { all: self.all.iter().map(empty).collect(), ..Self::new(self.policy.clone()) };
        for app in apps {
            fresh[app.state.leaf].members += 1;
            fresh.update(None, Some(app));
        }
        for kept in &self.reservations {
            fresh.reserve(kept.purpose, kept.queue, kept.partition, &kept.room);
        }
        fresh.divide(self.divided.clone());

        let mut found = Vec::new();
        compare!(found, "queues", self, fresh, [placed, with_runnable]);
        for id in self.downward() {
            let (kept, fresh) = (&self[id], &fresh[id]);
            compare!(
                found,
                format!("queue {}", kept.path),
                kept,
                fresh,
                [members, apps, apps_by_user, position]
            );
            for (index, partition) in self.policy.partitions.iter().enumerate() {
                let owner = || format!("queue {} in partition {}", kept.path, partition.name);
                let (kept, fresh) = (&kept.accounts[index], &fresh.accounts[index]);
                compare!(found, owner(), kept, fresh, [used, held, demand, reserved, asking_below]);
                compare!(found, owner(), kept, fresh, [drivers, granted_drivers, users, asking, runnable]);
                if self.is_divided() {
                    compare!(found, owner(), kept, fresh, [bounds, has_cap]);
                }
            }
        }
        found
    }
}
