//! Goes down the tree of queues in queue order, and along each leaf's line, to find the pods to grant.

use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::commit::{place, try_grant};
use super::nominations::Nominations;
use crate::allocator::ledger::{Ask, GangLines, Ledger, QueueId, ROOT, Rank};
use crate::allocator::limits::asks::{asks, next_ask};
use crate::allocator::limits::placement::choices;
use crate::allocator::limits::queues::{headroom, is_exhausted, kept_by_yarn, turn};
use crate::allocator::limits::users::UserLimits;
use crate::allocator::model::{Action, AppKey, Time};
use crate::policy::KeptRoom;
use crate::resources::Resources;

/// How many of an application's pods are looked at when its first lacks a node.
const OTHER_PODS_TRIED: usize = 64;

/// One sweep over all partitions, with what it has learnt so far.
pub struct Walk<'a> {
    ledger: &'a mut Ledger,
    nominations: &'a Nominations,
    long_line: usize,
    actions: &'a mut Vec<Action>,
    now: Time,
    /// The applications for which no node has room.
    passed_over: HashSet<AppKey>,
    /// For each long line, by leaf and partition, the rank before which all are passed over too.
    /// `None` stands for the end of the line.
    skipped_to: HashMap<(QueueId, usize), Option<Rank>>,
    /// The leaves that have reserved room on a node for a waiting pod.
    has_reserved: HashSet<QueueId>,
    /// One level for each queue from the root down to the one whose turn it is.
    path: Vec<Level>,
}

struct Level {
    /// What the queue's own maximum leaves.
    own: Resources,
    /// What it can offer: no more than `own` or its parent's room, less what is kept for earlier asks.
    room: Resources,
}

impl<'a> Walk<'a> {
    pub fn new(
        ledger: &'a mut Ledger,
        nominations: &'a Nominations,
        long_line: usize,
        actions: &'a mut Vec<Action>,
        now: Time,
    ) -> Self {
        let (passed_over, skipped_to, has_reserved, path) = Default::default();
        Self { ledger, nominations, long_line, actions, now, passed_over, skipped_to, has_reserved, path }
    }

    /// Grants pods for as long as any fits, and returns whether it granted one.
    pub fn grant_all(mut self) -> bool {
        let mut has_granted = false;
        for partition in 0..self.ledger.policy().partitions.len() {
            while self.grant_one(partition) {
                has_granted = true;
            }
        }
        has_granted
    }

    /// Each grant changes the queue order, so the search for the next starts at the root again.
    fn grant_one(&mut self, partition: usize) -> bool {
        self.ledger.refresh_turns(turn);
        self.ledger.account(ROOT, partition).asking_below > 0 && self.serve_queue(ROOT, partition)
    }

    fn serve_queue(&mut self, id: QueueId, partition: usize) -> bool {
        let own = headroom(self.ledger, id, partition);
        // No ask below this queue fits, so none of them keeps room from other queues either.
        if self.ledger.policy().kept_room == KeptRoom::Request && is_exhausted(self.ledger, &own) {
            return false;
        }
        let room = self.path.last().map_or_else(|| own.clone(), |parent| parent.room.min(&own));
        self.path.push(Level { own, room });
        let mut has_granted = self.ledger.queues()[id].is_leaf && self.serve_leaf(id, partition);
        let mut after = Unbounded;
        while !has_granted
            && !self.path.iter().all(|level| is_exhausted(self.ledger, &level.room))
            && let Some(turn) =
                self.ledger.account(id, partition).turns.range((after, Unbounded)).next().copied()
        {
            after = Excluded(turn);
            has_granted = self.serve_queue(turn.2, partition);
        }
        self.path.pop();
        has_granted
    }

    /// An ask that lacks room in the queues ends the leaf's turn. One that only lacks a node is passed over.
    fn serve_leaf(&mut self, leaf: QueueId, partition: usize) -> bool {
        let mut after = Unbounded;
        while let Some((rank, ask)) = self.next_in_line(leaf, partition, after.as_ref()) {
            let counted = self.ledger.policy().counted(&ask.total);
            if self.path.last().is_none_or(|level| !counted.fits(&level.room)) {
                self.keep_room(&counted, partition);
                return false;
            }
            if try_grant(self.ledger, &rank.app, &ask, self.actions, self.now)
                || self.grant_another(&rank.app, &ask)
            {
                return true;
            }
            // Smaller pods would take each gap as it opens, so the first in each leaf reserves its gap.
            if self.has_reserved.insert(leaf) {
                let gangs = self.ledger.app(&rank.app).map(|app| choices(self.ledger, app, &ask.gang));
                let gaps = gangs
                    .iter()
                    .flat_map(|gangs| &**gangs)
                    .map(|gang| self.ledger.nodes().closest_fit(partition, gang));
                for (node, room) in gaps.into_iter().find(|gap| !gap.is_empty()).unwrap_or_default() {
                    self.ledger.reserve_on_node(node, room);
                }
            }
            if self.ledger.account(leaf, partition).asking.len() >= self.long_line {
                self.skipped_to.entry((leaf, partition)).or_insert_with(|| Some(rank.clone()));
            }
            self.passed_over.insert(rank.app.clone());
            after = Excluded(rank);
        }
        false
    }

    /// Grants a later pod of the application that is as large as `blocked`, and can go to other nodes.
    /// Executors differ like that when each has a volume of its own.
    fn grant_another(&mut self, key: &AppKey, blocked: &Ask) -> bool {
        let Some(app) = self.ledger.app(key).filter(|app| app.pods.asking_shape.is_none()) else {
            return false;
        };
        let is_other = |ask: &Ask| {
            ask.total == blocked.total && ask.gang != blocked.gang && !self.nominations.contains(&ask.pod)
        };
        let mut others: Vec<_> =
            asks(self.ledger, app).take(OTHER_PODS_TRIED).flatten().filter(is_other).collect();
        others.dedup_by(|a, b| a.gang == b.gang);
        others.iter().any(|ask| try_grant(self.ledger, key, ask, self.actions, self.now))
    }

    /// Keeps the part of a blocked ask that is free from the queues whose turns come later.
    fn keep_room(&mut self, ask: &Resources, partition: usize) {
        let (kept_room, path) = (self.ledger.policy().kept_room, &mut self.path);
        let [.., parent, Level { own, room }] = &path[..] else { return };
        let kept = match kept_room {
            KeptRoom::Request => ask.min(room).at_least_zero(),
            KeptRoom::Headroom => kept_by_yarn(self.ledger, partition, own, &parent.room),
        };
        for below in (1..path.len()).rev() {
            // An ask that a queue's own maximum stops keeps no room from other queues, except in YARN.
            if kept_room == KeptRoom::Request && !ask.fits(&path[below].own) {
                return;
            }
            path[below - 1].room -= &kept;
        }
    }

    fn next_in_line(
        &mut self,
        leaf: QueueId,
        partition: usize,
        after: Bound<&Rank>,
    ) -> Option<(Rank, Arc<Ask>)> {
        if let Some(skipped_to) = self.skipped_to.get_mut(&(leaf, partition)) {
            let from = skipped_to.take()?;
            let next = self.next_in_long_line(leaf, partition, &from)?;
            self.skipped_to.insert((leaf, partition), Some(from.max(next.0.clone())));
            return Some(next);
        }
        let mut users = UserLimits::default();
        let mut ranks = self.ledger.account(leaf, partition).asking.range((after, Unbounded));
        ranks.find_map(|rank| self.open_ask(rank, &mut users).map(|ask| (rank.clone(), ask)))
    }

    /// An application's next ask that is not nominated, unless it is passed over or at its user's limit.
    fn open_ask<'s>(&'s self, rank: &Rank, users: &mut UserLimits<'s>) -> Option<Arc<Ask>> {
        if self.passed_over.contains(&rank.app) {
            return None;
        }
        let (ledger, app) = (&*self.ledger, self.ledger.app(&rank.app)?);
        let mut ask = next_ask(ledger, app).ok()?;
        if self.nominations.contains(&ask.pod) {
            ask = Arc::new(asks(ledger, app).flatten().find(|ask| !self.nominations.contains(&ask.pod))?);
        }
        users.allow(ledger, app, &ask.before_last()).then_some(ask)
    }

    /// The next ask at which going along the line would stop: one for which the nodes have room, or
    /// one that lacks room in the queues. All before `from` have been passed over already.
    fn next_in_long_line(
        &mut self,
        leaf: QueueId,
        partition: usize,
        from: &Rank,
    ) -> Option<(Rank, Arc<Ask>)> {
        let (room, policy) = (self.path.last()?.room.clone(), self.ledger.policy().clone());
        let fits = |total: &Resources| policy.counted(total).fits(&room);
        let (gangs, mut users) = (refreshed_gang_lines(self.ledger, leaf, partition), UserLimits::default());
        let mut open_ask = |rank: &Rank| {
            let ask = self.open_ask(rank, &mut users)?;
            (rank >= from || fits(&ask.total)).then(|| (rank.clone(), ask))
        };
        let mut heads = Vec::new();
        for (gang, line) in gangs.lines().groups() {
            // An application that was at its user's limit when the walk came by may be below it now.
            let start = if fits(&gang.total()) { Unbounded } else { Included(from) };
            heads.extend(
                line.range((start, Unbounded)).filter_map(&mut open_ask).find(|(_, ask)| ask.gang == *gang),
            );
        }
        // An application whose first pod is nominated may ask for another gang than it is grouped under.
        let nominated = self.nominations.iter().filter_map(|nomination| gangs.get(&nomination.app));
        heads.extend(nominated.filter_map(|(_, rank)| open_ask(rank)));
        heads.sort_by(|(a, _), (b, _)| a.cmp(b));
        self.ledger.put_gang_lines(leaf, partition, gangs);
        heads
            .into_iter()
            .find(|(rank, ask)| !fits(&ask.total) || place(self.ledger, &rank.app, &ask.gang).is_some())
    }
}

/// Takes a leaf's gang lines out of the ledger, or makes them, and brings them up to date.
fn refreshed_gang_lines(ledger: &mut Ledger, leaf: QueueId, partition: usize) -> Box<GangLines> {
    let known = ledger.take_gang_lines(leaf, partition).filter(|lines| lines.epoch() == ledger.epoch());
    let line = &ledger.account(leaf, partition).asking;
    let new = || Box::new(GangLines::new(ledger.epoch(), line.iter().map(|rank| rank.app.clone())));
    let mut lines = known.unwrap_or_else(new);
    lines.refresh(|key| {
        let app = ledger.app(key)?;
        let rank = app.rank().filter(|rank| line.contains(rank))?;
        Some((next_ask(ledger, app).ok()?.gang.clone(), rank))
    });
    lines
}
