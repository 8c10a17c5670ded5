//! One scheduling pass: lets applications in, then hands out the free room in order.

use std::sync::Arc;

use super::Allocator;
use super::app::App;
use super::ask::Ask;
use super::model::{AppKey, Grant, HeldRoom, Name, Time};
use super::nodes::Load;
use super::walk::Walk;
use crate::resources::Resources;

impl Allocator {
    pub(super) fn pass(&mut self, now: Time, may_preempt: bool) {
        let had_news = std::mem::take(&mut self.changed);
        self.lift_marks();
        self.measure();
        self.honour_moves(now);
        let is_new_epoch = self.last_epoch.replace(self.epoch()) != Some(self.epoch());
        if is_new_epoch {
            self.index.unreviewed.clone_from(&self.index.unstarted);
        }
        self.repair_reservations(is_new_epoch, now);
        self.feed_lone_drivers(|this, app| this.owed_executor(app), now);
        if may_preempt {
            self.restore_maximums(now);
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
                while self.grant_one(partition, &mut walk, now) {}
            }
            // The last walk's earmarks stay until the next pass, but lone drivers go before them.
            if !walk.has_granted && self.index.lone.is_empty() {
                break;
            }
            let earmarks = self.marks.split_off(promised);
            earmarks.iter().for_each(|(node, room)| self.nodes.charge(node, Load::Reserved, room, -1));
            if !walk.has_granted {
                self.feed_lone_drivers(|this, app| this.next_ask(app).ok(), now);
                earmarks.into_iter().for_each(|(node, room)| self.mark(node, room));
                break;
            }
        }
        self.note_starvation(is_new_epoch, now);
        self.is_at_rest = may_preempt && !had_news && !self.changed && self.actions.is_empty();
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
        self.queues.lift_promises();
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
        let hold = (executors > 0)
            .then(|| Box::new(HeldRoom { executors, each: ask.gang.executor.requests.clone() }));
        self.grant(&ask.pod, Grant { at: now, hold }, nodes.next());
        let slots: Vec<_> = (0..executors).map(|_| nodes.next()).collect();
        slots.chunk_by(PartialEq::eq).for_each(|same| self.add_slots(key, same[0].clone(), same.len()));
        true
    }

    /// Gives a running driver with no executor the one that `wanted` names, out of turn. Others may
    /// be waiting for the driver's own room, which it cannot give up before its work is done.
    fn feed_lone_drivers(&mut self, wanted: fn(&Self, &App) -> Option<Arc<Ask>>, now: Time) {
        let lone = self.index.lone.iter().filter_map(|key| self.apps.get(key));
        let lone = lone.filter(|app| wanted(self, app).is_some()).filter_map(|app| app.filed.as_ref());
        let mut line: Vec<_> = lone
            .map(|app| (self.queues[app.standing.leaf].position, app.standing.partition, app.rank()))
            .collect();
        line.sort();
        for (.., rank) in line {
            let ask = self
                .apps
                .get(&rank.app)
                .and_then(|app| wanted(self, app).filter(|ask| self.check_headroom(app, &ask.total).is_ok()));
            if let Some(ask) = ask.filter(|ask| !self.is_promised(&ask.pod)) {
                self.try_grant(&rank.app, &ask, now);
            }
        }
    }
}
