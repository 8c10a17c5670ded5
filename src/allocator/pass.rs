//! One scheduling pass: lets applications in, then hands out the free room in order.

use std::collections::HashSet;

use super::Allocator;
use super::app::Stage;
use super::ask::Ask;
use super::model::{AppKey, Grant, HeldRoom, Name, Time};
use super::nodes::Load;
use super::queues::{QueueId, ROOT};
use super::wait::Wait;
use crate::policy::{KeptRoom, MinExecutors};
use crate::resources::Resources;

/// What one walk over a partition has learnt so far.
#[derive(Default)]
struct Walk {
    /// Applications that will get nothing more in this walk.
    passed_over: HashSet<AppKey>,
    /// Leaves that have had room on a node earmarked.
    earmarked: HashSet<QueueId>,
    has_granted: bool,
}

enum Turn {
    Granted,
    /// The asks that lack room, each with the part of it that is free and is kept from later queues.
    Blocked(Vec<(Resources, Resources)>),
}

impl Allocator {
    pub(super) fn pass(&mut self, now: Time, may_preempt: bool) {
        self.lift_marks();
        self.measure();
        self.honour_moves(now);
        self.repair_reservations(now);
        if may_preempt {
            self.preempt(now);
        }
        self.honour_promises(now);
        self.fill_holds(now);
        let promised = self.marks.len();
        // A grant can lower the number of competing users, and so let another application in.
        loop {
            self.activate();
            let mut walk = Walk::default();
            for partition in 0..self.policy.partitions.len() {
                while let Turn::Granted = self.take_turn(ROOT, partition, None, &mut walk, now) {}
            }
            let earmarks = self.marks.split_off(promised);
            earmarks.iter().for_each(|(node, room)| self.nodes.charge(node, Load::Reserved, room, -1));
            if !walk.has_granted {
                self.feed_lone_drivers(now);
                earmarks.into_iter().for_each(|(node, room)| self.mark(node, room));
                break;
            }
        }
        self.note_starvation(now);
        self.changed = false;
    }

    /// Brings the guarantees and maximums up to date with the nodes.
    pub(super) fn measure(&mut self) {
        let sizes = self.partition_sizes();
        self.queues.divide(sizes);
    }

    /// What the queues of each partition share: its usable nodes or its full size, less foreign pods.
    pub fn partition_sizes(&mut self) -> Vec<Resources> {
        self.nodes.review_tainted();
        let sizes = self.policy.partitions.iter().zip(&self.nodes.pools).map(|(partition, pool)| {
            let full = partition
                .scales_to
                .iter()
                .flat_map(Resources::iter)
                .map(|(name, size)| (name, (size - pool.foreign.get(name)).max(0)));
            pool.size
                .iter()
                .chain(full)
                .filter(|(name, _)| crate::policy::Calculator::Dominant.counts(name))
                .collect()
        });
        sizes.collect()
    }

    /// Keeps room on a node until the next pass.
    pub(super) fn mark(&mut self, node: Name, room: Resources) {
        self.nodes.charge(&node, Load::Reserved, &room, 1);
        self.marks.push((node, room));
    }

    pub(super) fn lift_marks(&mut self) {
        for (node, room) in std::mem::take(&mut self.marks) {
            self.nodes.charge(&node, Load::Reserved, &room, -1);
        }
        for id in self.queues.downward() {
            self.queues[id].accounts.iter_mut().for_each(|account| account.promised = Resources::default());
        }
    }

    fn activate(&mut self) {
        let is_hopeful = |this: &Self, key: &AppKey| {
            this.apps.get(key).is_some_and(|app| matches!(this.next_ask(app), Ok(_) | Err(Wait::Sizing)))
        };
        // One that holds nothing and can get nothing must not take up a place that another could use.
        for key in self.unstarted.iter().filter(|key| !is_hopeful(self, key)).cloned().collect::<Vec<_>>() {
            self.edit_app(&key, |app| app.stage = Stage::Accepted);
        }
        for key in self.accepted.iter().map(|rank| rank.app.clone()).collect::<Vec<_>>() {
            if self.apps.get(&key).is_some_and(|app| self.check_running_apps(app).is_ok())
                && is_hopeful(self, &key)
            {
                self.edit_app(&key, |app| app.stage = Stage::Runnable);
            }
        }
        for (leaf, partition) in self.queues.leaf_accounts() {
            for key in
                self.account(leaf, partition).runnable.iter().map(|rank| rank.app.clone()).collect::<Vec<_>>()
            {
                let Some(app) = self.apps.get(&key).filter(|app| self.check_driver_share(app).is_ok()) else {
                    continue;
                };
                // Sizing takes seconds at most, so later drivers wait for it and keep their order.
                if self.next_ask(app).is_err() {
                    break;
                }
                self.edit_app(&key, |app| app.stage = Stage::Active);
            }
        }
    }

    /// Makes at most one grant in or below a queue. `offered` is the room that its parent has left.
    fn take_turn(
        &mut self,
        id: QueueId,
        partition: usize,
        offered: Option<&Resources>,
        walk: &mut Walk,
        now: Time,
    ) -> Turn {
        let own = self.own_headroom(id, partition);
        let mut room = offered.map_or_else(|| own.clone(), |offered| offered.min(&own));
        let mut blocked = Vec::new();
        if self.queues[id].is_leaf {
            match self.serve_leaf(id, partition, &room, walk, now) {
                Turn::Granted => return Turn::Granted,
                Turn::Blocked(asks) => blocked = asks,
            }
        }
        let asking =
            self.queues[id].children.iter().filter(|child| self.account(**child, partition).asking_below > 0);
        let mut children: Vec<_> = asking.map(|child| (self.precedence(*child, partition), *child)).collect();
        children.sort_by(|(a, _), (b, _)| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
        for (_, child) in children {
            let Turn::Blocked(asks) = self.take_turn(child, partition, Some(&room), walk, now) else {
                return Turn::Granted;
            };
            room -= &asks.iter().map(|(_, kept)| kept).sum();
            blocked.extend(asks);
        }
        // What this queue's own maximum bars is no reason to keep room from other queues, except to YARN.
        blocked.retain(|(ask, _)| ask.fits(&own) || self.policy.kept_room == KeptRoom::Headroom);
        Turn::Blocked(blocked)
    }

    /// An application that its user's limit holds is passed over. One that lacks room ends the turn.
    fn serve_leaf(
        &mut self,
        leaf: QueueId,
        partition: usize,
        room: &Resources,
        walk: &mut Walk,
        now: Time,
    ) -> Turn {
        let mut after = std::ops::Bound::Unbounded;
        while let Some(rank) =
            self.account(leaf, partition).asking.range((after, std::ops::Bound::Unbounded)).next().cloned()
        {
            let key = rank.app.clone();
            after = std::ops::Bound::Excluded(rank);
            let Some(app) = self.apps.get(&key).filter(|_| !walk.passed_over.contains(&key)) else {
                continue;
            };
            let Some(ask) = self.asks(app).flatten().find(|ask| !self.is_promised(&ask.pod)) else {
                walk.passed_over.insert(key);
                continue;
            };
            if self.check_user_limit(app, &ask.before_last()).is_err() {
                continue;
            }
            let counted = self.policy.counted(&ask.total);
            if !counted.fits(room) {
                let kept = match self.policy.kept_room {
                    KeptRoom::Request => counted.min(room).at_least_zero(),
                    KeptRoom::Headroom => {
                        // YARN rounds what a parent offers, but not a queue's own maximum.
                        let (own, rounded) = (
                            self.own_headroom(leaf, partition),
                            self.scale(partition).round_down(&room.at_least_zero()),
                        );
                        let kept = room.iter().map(|(name, left)| {
                            (name, if left == own.get(name) { left } else { rounded.get(name) })
                        });
                        self.policy.counted(&kept.collect()).at_least_zero()
                    }
                };
                return Turn::Blocked(vec![(counted, kept)]);
            }
            if self.try_grant(&key, &ask, now) {
                walk.has_granted = true;
                return Turn::Granted;
            }
            // Smaller pods would take each gap as it opens, so the first in each leaf keeps its gap.
            if walk.earmarked.insert(leaf) {
                self.nodes
                    .earmark(partition, &ask.gang)
                    .into_iter()
                    .for_each(|(node, room)| self.mark(node, room));
            }
            walk.passed_over.insert(key);
        }
        Turn::Blocked(Vec::new())
    }

    /// Grants the ask if nodes have room for all of it. The queues' limits are the caller's to check.
    pub(super) fn try_grant(&mut self, key: &AppKey, ask: &Ask, now: Time) -> bool {
        let Some((partition, scoring)) =
            self.apps.get(key).map(|app| (app.partition, self.settings(app).scoring))
        else {
            return false;
        };
        let nodes = if self.is_autoscaled(partition) {
            Some(Vec::new())
        } else {
            self.nodes.plan(partition, scoring, &ask.gang)
        };
        let Some(mut nodes) = nodes.map(Vec::into_iter) else { return false };
        let executors = ask.gang.executors;
        let hold = (executors > 0).then(|| HeldRoom { executors, each: ask.gang.executor.requests.clone() });
        self.grant(&ask.pod, Grant { at: now, hold }, nodes.next());
        (0..executors).for_each(|_| self.add_slot(key, nodes.next()));
        true
    }

    /// Gives a running driver with no executor one from the room that is kept for others. Those
    /// may be waiting for the driver's own room, which it cannot give up before its work is done.
    fn feed_lone_drivers(&mut self, now: Time) {
        for (leaf, partition) in self.queues.leaf_accounts() {
            let apps =
                self.account(leaf, partition).asking.iter().filter_map(|rank| self.apps.get(&rank.app));
            let lone = apps.filter(|app| app.charged_pods == 1 && app.charged_executors == 0);
            let lone = lone.filter(|app| app.min_executors(self.settings(app)) != MinExecutors::Count(0));
            for key in lone.map(|app| app.job.key.clone()).collect::<Vec<_>>() {
                let ask = self.apps.get(&key).and_then(|app| {
                    self.next_ask(app).ok().filter(|ask| self.check_headroom(app, &ask.total).is_ok())
                });
                if let Some(ask) = ask.filter(|ask| !self.is_promised(&ask.pod)) {
                    self.try_grant(&key, &ask, now);
                }
            }
        }
    }
}
