//! What one queue has and wants in one partition. The figures are sums over its applications.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::gang_lines::GangLines;
use super::lines::{Lines, Rank};
use super::queue_id::QueueId;
use crate::allocator::model::Name;
use crate::policy::Bounds;
use crate::resources::{Amount, PODS, Resources};

#[derive(Debug, Default)]
pub struct Account {
    pub bounds: Bounds,
    /// Its guarantee on the nodes that exist, which is less in a partition that is below its `scalesTo`.
    pub present_guarantee: Resources,
    /// Whether this queue's own `maxCapacity` is below 100%.
    pub has_cap: bool,
    /// The requests of granted pods, and the held room.
    pub used: Resources,
    /// The part of `used` that is held for executors which have yet to come.
    pub held: Resources,
    /// The part of `used` that `spot: borrowed` has put on spot nodes.
    pub on_spot: Resources,
    /// The requests of the pods that wait.
    pub demand: Resources,
    /// Room that is kept for nominated pods, and for applications that are moving in.
    pub reserved: Resources,
    /// How many active applications in or below this queue have a pod to grant.
    pub asking_below: i64,
    /// The children that have such applications, in the order in which they are served.
    pub turns: BTreeSet<Turn>,
    /// This queue's entry in its parent's `turns`.
    pub turn: Option<Turn>,
    /// Whether `turn` has to be worked out again.
    pub is_turn_stale: bool,
    /// Whether this leaf is on the list of those that have changed.
    pub(super) has_changed: bool,

    // The rest is kept for leaves only.
    /// The requests of the drivers of active applications.
    pub drivers: Resources,
    /// The part of `drivers` that is granted. Root has the sum over all leaves.
    pub granted_drivers: Resources,
    pub users: BTreeMap<Name, UserAccount>,
    /// The active applications that have a pod to grant.
    pub asking: BTreeSet<Rank>,
    pub gang_lines: Option<Box<GangLines>>,
    /// The applications that wait for `maxDriverShare`, by user and the size of the driver.
    pub runnable: Lines<(Name, Resources)>,
}

/// Decides which of several sibling queues is served first. The lower one is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Precedence {
    pub has_no_guarantee: bool,
    pub has_its_guarantee: bool,
    pub priority: Reverse<i32>,
    /// This and the next are the bits of floats that are not negative, which sort as the floats do.
    pub fill: u64,
    pub guarantee: Reverse<u64>,
}

/// A queue's precedence, its position in the tree, which breaks ties, and the queue itself.
pub type Turn = (Precedence, usize, QueueId);

/// What one user has in a leaf queue, and how many of the user's applications are at each stage.
#[derive(Debug, Default, PartialEq)]
pub struct UserAccount {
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

impl Account {
    /// How many executors a leaf has room for: granted ones, and those that room is held for.
    pub fn executors(&self) -> Amount {
        self.used.get(PODS) - self.granted_drivers.get(PODS)
    }

    pub(super) fn edit_user(&mut self, name: &Name, change: impl FnOnce(&mut UserAccount)) {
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
