//! What each queue holds and wants in each partition.
//!
//! Every figure here is a sum of applications' [`Footprint`]s.

use std::collections::{BTreeMap, BTreeSet};

use super::app::{Rank, Stage};
use super::footprint::{Footprint, Sums, set_member};
use super::kinds::Kinds;
use super::limits::Precedence;
use super::lines::Lines;
use super::model::Name;
use super::queues::{QueueId, Queues};
use crate::policy::Bounds;
use crate::resources::{Amount, PODS, Resources};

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
    /// The children that have such applications, in the order of their turns.
    pub turns: BTreeSet<Turn>,
    /// Its own entry among its parent's turns.
    pub turn: Option<Turn>,
    pub is_unranked: bool,
    pub is_unjudged: bool,
    /// The rest is kept for leaves only.
    pub drivers: Resources,
    /// Those of `drivers` that are granted.
    pub granted_drivers: Resources,
    pub users: BTreeMap<Name, UserAccount>,
    pub asking: BTreeSet<Rank>,
    pub kinds: Option<Box<Kinds>>,
    /// By user and the size of the driver.
    pub runnable: Lines<(Name, Resources)>,
}

/// The position breaks ties.
pub(super) type Turn = (Precedence, usize, QueueId);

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

impl Queues {
    /// Notes that the turns of a leaf and the queues above it have to be worked out again.
    pub fn unrank(&mut self, leaf: QueueId, partition: usize) {
        let mut next = Some(leaf);
        while let Some(id) = next {
            if !std::mem::replace(&mut self[id].accounts[partition].is_unranked, true) {
                self.unranked.push((id, partition));
            }
            next = self[id].parent;
        }
    }

    pub fn pop_unranked(&mut self) -> Option<(QueueId, usize)> {
        let (id, partition) = self.unranked.pop()?;
        self[id].accounts[partition].is_unranked = false;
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
    pub fn touch(&mut self, leaf: QueueId, partition: usize) {
        if self[leaf].is_leaf && !std::mem::replace(&mut self[leaf].accounts[partition].is_unjudged, true) {
            self.unjudged.push((leaf, partition));
        }
    }

    pub fn pop_unjudged(&mut self) -> Option<(QueueId, usize)> {
        let (leaf, partition) = self.unjudged.pop()?;
        self[leaf].accounts[partition].is_unjudged = false;
        Some((leaf, partition))
    }

    /// Keeps room in one queue until [`Self::lift_promises`].
    pub fn promise(&mut self, id: QueueId, partition: usize, room: &Resources) {
        self[id].accounts[partition].promised += room;
        self.promised.push((id, partition));
        self.touch(id, partition);
    }

    pub fn lift_promises(&mut self) {
        while let Some((id, partition)) = self.promised.pop() {
            self[id].accounts[partition].promised = Resources::default();
            self.touch(id, partition);
        }
    }

    /// Adds amounts, which may be negative, to an application's queues and user.
    pub fn add_sums(&mut self, app: &Footprint, change: &Sums) {
        let (leaf, partition) = (app.standing.leaf, app.standing.partition);
        let mut next = Some(leaf);
        while let Some(id) = next {
            let account = &mut self[id].accounts[partition];
            account.used += &change.used;
            account.held += &change.held;
            account.placed += &change.placed;
            account.demand += &change.demand;
            next = self[id].parent;
        }
        if !change.used.is_zero() {
            self[leaf].accounts[partition].edit_user(&app.job.user, |user| user.used += &change.used);
            self.unrank(leaf, partition);
        }
    }

    /// Replaces an application in the counts and lines. If both are given, they have the same leaf,
    /// partition and user.
    pub fn recount(&mut self, old: Option<&Footprint>, new: Option<&Footprint>) {
        let Some(any) = new.or(old) else { return };
        let (leaf, partition, name) = (any.standing.leaf, any.standing.partition, &any.job.user);
        let change = |test: fn(&Footprint) -> bool| {
            i64::from(new.is_some_and(test)) - i64::from(old.is_some_and(test))
        };
        let (all, asking) = (change(|app| app.standing.is_live), change(Footprint::is_asking));
        let running = change(|app| app.standing.is_live && app.standing.stage != Stage::Accepted);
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
            self.unrank(leaf, partition);
        }
        let account = &mut self[leaf].accounts[partition];
        let (mut drivers, had_runnable) = (Resources::default(), !account.runnable.is_empty());
        for (app, sign) in [(old, -1), (new, 1)].into_iter().filter_map(|(app, sign)| Some((app?, sign))) {
            match app.standing.stage {
                Stage::Accepted => {}
                Stage::Runnable => {
                    account.runnable.set(
                        (name.clone(), app.standing.driver_size.clone()),
                        app.rank(),
                        sign > 0,
                    );
                }
                Stage::Active => {
                    drivers.charge(&app.standing.driver_size, sign);
                    if !app.standing.is_unstarted {
                        account.granted_drivers.charge(&app.standing.driver_size, sign);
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
            user.accepted += change(|app| app.standing.stage == Stage::Accepted && app.standing.asks);
            user.runnable += change(|app| app.standing.stage == Stage::Runnable);
            user.active += change(|app| app.standing.stage == Stage::Active && app.standing.is_live);
            user.asking += asking;
        });
        if had_runnable == account.runnable.is_empty() {
            set_member(&mut self.with_runnable, (leaf, partition), !had_runnable);
        }
    }
}

impl Account {
    /// How many executors a leaf has room for: granted ones, and those that room is held for.
    pub fn executors(&self) -> Amount {
        self.used.get(PODS) - self.granted_drivers.get(PODS)
    }

    fn edit_user(&mut self, name: &Name, change: impl FnOnce(&mut UserAccount)) {
        let user = match self.users.get_mut(name) {
            Some(user) => user,
            None => self.users.entry(name.clone()).or_default(),
        };
        change(user);
        if *user == UserAccount::default() {
            self.users.remove(name);
        }
    }
}
