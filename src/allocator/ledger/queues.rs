//! The queues' sums and lines, which follow the applications, and the room that is reserved in them.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::sync::Arc;

use super::account::Precedence;
use super::compare::compare;
use super::contribution::{Contribution, Stage, Sums};
use super::gang_lines::GangLines;
use super::queue_id::{QueueId, ROOT};
use super::sets::set_member;
use super::tree::{Counts, PartitionSize, Tree};
use crate::policy::Policy;
use crate::resources::Resources;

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

/// It can be read as its [`Tree`].
#[derive(Debug)]
pub struct Queues {
    pub(super) tree: Tree,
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

impl Deref for Queues {
    type Target = Tree;
    fn deref(&self) -> &Tree {
        &self.tree
    }
}

impl Queues {
    pub fn new(policy: Arc<Policy>) -> Self {
        Self::of(Tree::new(policy))
    }

    fn of(tree: Tree) -> Self {
        let placed = vec![Resources::default(); tree.policy().partitions.len()];
        let (reservations, with_runnable, stale_turns, changed_leaves) = Default::default();
        Self { tree, epoch: 0, placed, reservations, with_runnable, stale_turns, changed_leaves }
    }

    /// Starts over with the queues of another policy, which have no applications yet.
    pub fn set_policy(&mut self, policy: Arc<Policy>) {
        *self = Self { epoch: self.epoch + 1, ..Self::new(policy) };
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub fn placed(&self, partition: usize) -> &Resources {
        &self.placed[partition]
    }

    pub fn with_runnable(&self) -> &BTreeSet<(QueueId, usize)> {
        &self.with_runnable
    }

    pub fn join(&mut self, path: &str) -> QueueId {
        self.tree.join(path)
    }

    pub fn leave(&mut self, leaf: QueueId) {
        self.tree.leave(leaf, |removed| self.reservations.retain(|kept| kept.queue != removed));
    }

    pub fn gang_lines_mut(&mut self, leaf: QueueId, partition: usize) -> &mut Option<Box<GangLines>> {
        &mut self.tree[leaf].accounts[partition].gang_lines
    }

    /// Divides partitions of these sizes. New bounds change every queue's turn.
    pub fn divide(&mut self, sizes: Vec<PartitionSize>) {
        if !self.tree.divide(sizes) {
            return;
        }
        self.epoch += 1;
        self.stale_turns.clear();
        self.changed_leaves.clear();
        for id in self.downward() {
            for account in &mut self.tree[id].accounts {
                account.turns.clear();
                (account.turn, account.is_turn_stale, account.has_changed) = (None, false, false);
            }
        }
        for (leaf, partition) in self.leaf_accounts() {
            if !self.tree[leaf].accounts[partition].asking.is_empty() {
                self.outdate_turns(leaf, partition);
            }
        }
    }

    /// Notes that the turns of a leaf and the queues above it have to be worked out again.
    fn outdate_turns(&mut self, leaf: QueueId, partition: usize) {
        let mut next = Some(leaf);
        while let Some(id) = next {
            if !std::mem::replace(&mut self.tree[id].accounts[partition].is_turn_stale, true) {
                self.stale_turns.push((id, partition));
            }
            next = self.tree[id].parent;
        }
    }

    pub fn pop_stale_turn(&mut self) -> Option<(QueueId, usize)> {
        let (id, partition) = self.stale_turns.pop()?;
        self.tree[id].accounts[partition].is_turn_stale = false;
        Some((id, partition))
    }

    /// `None` takes the queue out of its parent's turns.
    pub fn set_turn(&mut self, id: QueueId, partition: usize, precedence: Option<Precedence>) {
        let turn = precedence.map(|precedence| (precedence, self.tree[id].position, id));
        let old = std::mem::replace(&mut self.tree[id].accounts[partition].turn, turn);
        if let Some(parent) = self.tree[id].parent.filter(|_| old != turn) {
            let turns = &mut self.tree[parent].accounts[partition].turns;
            old.iter().for_each(|old| _ = turns.remove(old));
            turns.extend(turn);
        }
    }

    /// Notes that something in a leaf has changed.
    fn note_change(&mut self, leaf: QueueId, partition: usize) {
        if self.tree[leaf].is_leaf
            && !std::mem::replace(&mut self.tree[leaf].accounts[partition].has_changed, true)
        {
            self.changed_leaves.push((leaf, partition));
        }
    }

    pub fn pop_changed_leaf(&mut self) -> Option<(QueueId, usize)> {
        let (leaf, partition) = self.changed_leaves.pop()?;
        self.tree[leaf].accounts[partition].has_changed = false;
        Some((leaf, partition))
    }

    /// Keeps room in one queue free until [`Self::release`].
    pub fn reserve(&mut self, purpose: ReservedFor, queue: QueueId, partition: usize, room: &Resources) {
        self.tree[queue].accounts[partition].reserved += room;
        self.reservations.push(Reservation { purpose, queue, partition, room: room.clone() });
        self.note_change(queue, partition);
    }

    pub fn release(&mut self, purpose: ReservedFor) {
        let released: Vec<_> = self.reservations.extract_if(.., |kept| kept.purpose == purpose).collect();
        for Reservation { queue, partition, room, .. } in released {
            self.tree[queue].accounts[partition].reserved -= &room;
            self.note_change(queue, partition);
        }
    }

    /// Replaces what the queues count of an application. `None` stands for no application.
    pub fn update(&mut self, old: Option<&Contribution>, new: Option<&Contribution>) {
        let [old_driver, new_driver] = [old, new].map(|app| app.and_then(|app| app.driver.as_deref()));
        if old_driver != new_driver {
            self.update(old_driver, new_driver);
        }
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
                self.tree[leaf].accounts[partition]
                    .gang_lines
                    .take_if(|lines| lines.note_change(&app.job.key));
            }
        }
    }

    /// Adds amounts, which may be negative, to an application's queues and user.
    fn add_sums(&mut self, app: &Contribution, change: &Sums) {
        let (leaf, partition) = (app.state.leaf, app.state.partition);
        let mut next = Some(leaf);
        while let Some(id) = next {
            let account = &mut self.tree[id].accounts[partition];
            account.used += &change.used;
            account.held += &change.held;
            account.demand += &change.demand;
            account.on_spot += &change.on_spot;
            next = self.tree[id].parent;
        }
        self.placed[partition] += &change.placed;
        if !change.used.is_zero() {
            self.tree[leaf].accounts[partition].edit_user(&app.job.user, |user| user.used += &change.used);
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
            let queue = &mut self.tree[id];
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
        let account = &mut self.tree[leaf].accounts[partition];
        let (mut drivers, mut granted) = (Resources::default(), Resources::default());
        let had_runnable = !account.runnable.is_empty();
        for (app, sign) in [(old, -1), (new, 1)].into_iter().filter_map(|(app, sign)| Some((app?, sign))) {
            match app.state.stage {
                Stage::Accepted => {}
                Stage::Runnable => {
                    account.runnable.set((name.clone(), app.state.driver_size.clone()), app.rank(), sign > 0);
                }
                Stage::Active => {
                    drivers.charge(&app.state.driver_size, sign);
                    if !app.state.is_unstarted {
                        granted.charge(&app.state.driver_size, sign);
                    }
                }
            }
            if app.is_asking() {
                set_member(&mut account.asking, app.rank(), sign > 0);
            }
        }
        account.drivers += &drivers;
        account.granted_drivers += &granted;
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
        self.tree[ROOT].accounts[partition].granted_drivers += &granted;
    }

    /// Names every figure that differs from a recount over these applications.
    pub fn differences<'a>(&self, apps: impl Iterator<Item = &'a Contribution>) -> Vec<String> {
        let mut fresh = Self::of(self.tree.emptied());
        for app in apps {
            fresh.tree[app.state.leaf].members += 1;
            fresh.update(None, Some(app));
        }
        for kept in &self.reservations {
            fresh.reserve(kept.purpose, kept.queue, kept.partition, &kept.room);
        }

        let mut found = Vec::new();
        compare!(found, "queues", self, fresh, [placed, with_runnable]);
        for id in self.downward() {
            let (kept, fresh) = (&self.tree[id], &fresh.tree[id]);
            compare!(
                found,
                format!("queue {}", kept.path),
                kept,
                fresh,
                [members, apps, apps_by_user, position]
            );
            for (index, partition) in self.policy().partitions.iter().enumerate() {
                let owner = || format!("queue {} in partition {}", kept.path, partition.name);
                let (kept, fresh) = (&kept.accounts[index], &fresh.accounts[index]);
                compare!(found, owner(), kept, fresh, [used, held, on_spot, demand, reserved, asking_below]);
                compare!(found, owner(), kept, fresh, [drivers, granted_drivers, users, asking, runnable]);
                if self.is_divided() {
                    compare!(found, owner(), kept, fresh, [bounds, present_guarantee, has_cap]);
                }
            }
        }
        found
    }
}
