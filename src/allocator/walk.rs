//! The walk down the tree of queues that finds the next pod to grant.

use std::ops::Bound::{self, Excluded, Unbounded};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::Allocator;
use super::app::Rank;
use super::ask::Ask;
use super::limits::UserRooms;
use super::model::{AppKey, Time};
use super::queues::{QueueId, ROOT};
use crate::policy::KeptRoom;
use crate::resources::Resources;

/// In a shorter line, each application is tried.
pub(super) const LONG_LINE: usize = 16;

/// What the walks of one sweep over the partitions have learnt so far.
#[derive(Default)]
pub(super) struct Walk {
    /// Applications for which no node has room.
    passed_over: HashSet<AppKey>,
    /// In long lines, by leaf and partition: all before this one are passed over too. `None` is all.
    leapt_to: HashMap<(QueueId, usize), Option<Rank>>,
    /// Leaves that have had room on a node earmarked.
    earmarked: HashSet<QueueId>,
    pub has_granted: bool,
    /// From root down to the queue whose turn it is.
    path: Vec<Level>,
}

struct Level {
    /// What the queue's own maximum leaves.
    own: Resources,
    /// What it has to offer: within that, what its parent has left, less what is kept for earlier asks.
    room: Resources,
}

impl Allocator {
    /// Makes at most one grant, and says whether it did.
    pub(super) fn grant_one(&mut self, partition: usize, walk: &mut Walk, now: Time) -> bool {
        while let Some((id, partition)) = self.queues.pop_unranked() {
            let is_asking = id != ROOT && self.account(id, partition).asking_below > 0;
            self.queues.set_turn(id, partition, is_asking.then(|| self.precedence(id, partition)));
        }
        walk.path.clear();
        let has_granted =
            self.account(ROOT, partition).asking_below > 0 && self.take_turn(ROOT, partition, walk, now);
        walk.has_granted |= has_granted;
        has_granted
    }

    /// Whether this room is too little for any pod.
    pub(super) fn is_exhausted(&self, room: &Resources) -> bool {
        self.index.least.as_ref().is_none_or(|least| !self.policy.counted(least).fits(room))
    }

    fn take_turn(&mut self, id: QueueId, partition: usize, walk: &mut Walk, now: Time) -> bool {
        let own = self.own_headroom(id, partition);
        // No ask below fits, so none keeps room from other queues either.
        if self.policy.kept_room == KeptRoom::Request && self.is_exhausted(&own) {
            return false;
        }
        let room = walk.path.last().map_or_else(|| own.clone(), |parent| parent.room.min(&own));
        walk.path.push(Level { own, room });
        let mut has_granted = self.queues[id].is_leaf && self.serve_leaf(id, partition, walk, now);
        let mut after = Unbounded;
        while !has_granted
            && !walk.path.iter().all(|level| self.is_exhausted(&level.room))
            && let Some(turn) = self.account(id, partition).turns.range((after, Unbounded)).next().copied()
        {
            after = Excluded(turn);
            has_granted = self.take_turn(turn.2, partition, walk, now);
        }
        walk.path.pop();
        has_granted
    }

    /// An application's next ask that has no promise of room, unless its user's limit holds it.
    pub(super) fn open_ask<'a>(&'a self, rank: &Rank, users: &mut UserRooms<'a>) -> Option<Arc<Ask>> {
        let app = self.apps.get(&rank.app)?;
        let mut ask = self.next_ask(app).ok()?;
        if self.is_promised(&ask.pod) {
            ask = Arc::new(self.asks(app).flatten().find(|ask| !self.is_promised(&ask.pod))?);
        }
        users.allow(self, app, &ask.before_last()).then_some(ask)
    }

    fn next_in_line(
        &mut self,
        line: (QueueId, usize),
        after: Bound<&Rank>,
        walk: &mut Walk,
    ) -> Option<(Rank, Arc<Ask>)> {
        if let Some(leapt_to) = walk.leapt_to.get_mut(&line) {
            let from = leapt_to.take()?;
            let next = self.next_stop(line, &from, &walk.path.last()?.room, &walk.passed_over);
            *leapt_to = next.as_ref().map(|(rank, _)| from.max(rank.clone()));
            return next;
        }
        let mut users = UserRooms::default();
        let ranks = self.account(line.0, line.1).asking.range((after, Unbounded));
        ranks
            .filter(|rank| !walk.passed_over.contains(&rank.app))
            .find_map(|rank| self.open_ask(rank, &mut users).map(|ask| (rank.clone(), ask)))
    }

    /// An ask that lacks room in the queues ends the leaf's turn.
    fn serve_leaf(&mut self, leaf: QueueId, partition: usize, walk: &mut Walk, now: Time) -> bool {
        let mut after = Unbounded;
        while let Some((rank, ask)) = self.next_in_line((leaf, partition), after.as_ref(), walk) {
            let counted = self.policy.counted(&ask.total);
            if walk.path.last().is_none_or(|level| !counted.fits(&level.room)) {
                self.keep_room(&counted, partition, &mut walk.path);
                return false;
            }
            if self.try_grant(&rank.app, &ask, now) {
                return true;
            }
            // Smaller pods would take each gap as it opens, so the first in each leaf keeps its gap.
            if walk.earmarked.insert(leaf) {
                self.nodes
                    .earmark(partition, &ask.gang)
                    .into_iter()
                    .for_each(|(node, room)| self.mark(node, room));
            }
            if self.account(leaf, partition).asking.len() >= self.long_line {
                walk.leapt_to.entry((leaf, partition)).or_insert_with(|| Some(rank.clone()));
            }
            walk.passed_over.insert(rank.app.clone());
            after = Excluded(rank);
        }
        false
    }

    /// Keeps the part of a blocked ask that is free from the queues whose turns come later.
    fn keep_room(&self, ask: &Resources, partition: usize, path: &mut [Level]) {
        let Some(Level { own, room }) = path.last() else { return };
        let kept = match self.policy.kept_room {
            KeptRoom::Request => ask.min(room).at_least_zero(),
            KeptRoom::Headroom => {
                // YARN rounds what a parent offers, but not a queue's own maximum.
                let rounded = self.scale(partition).round_down(&room.at_least_zero());
                let kept = room
                    .iter()
                    .map(|(name, left)| (name, if left == own.get(name) { left } else { rounded.get(name) }));
                self.policy.counted(&kept.collect()).at_least_zero()
            }
        };
        for below in (1..path.len()).rev() {
            // What a queue's own maximum bars is no reason to keep room from other queues, except to YARN.
            if self.policy.kept_room == KeptRoom::Request && !ask.fits(&path[below].own) {
                return;
            }
            path[below - 1].room -= &kept;
        }
    }
}
