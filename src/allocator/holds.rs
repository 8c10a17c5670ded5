//! Room that is kept on nodes: for a started driver's first executors, and for granted pods on
//! their way to a node.

use super::Allocator;
use super::app::{App, Hold};
use super::model::{AppKey, Grant, HeldRoom, Name, Pod, Shape, Sizing, Time};
use super::nodes::Load;
use crate::policy::MinExecutors;

impl Allocator {
    /// Until the job's configuration is read again after a restart, its executors are taken to go
    /// where its driver may.
    pub(super) fn open_hold(&mut self, driver: &Pod, room: &HeldRoom) {
        self.close_hold(&driver.job.key);
        self.edit_app(&driver.job.key, |app| {
            let like = app.sizing.as_ref().map_or(&driver.shape, |sizing| &sizing.executor);
            app.minimum = room.executors.min(MinExecutors::MOST);
            app.hold = Some(Hold { shape: like.resized(&room.each), slots: Vec::new() });
        });
    }

    pub(super) fn close_hold(&mut self, key: &AppKey) {
        while self.take_slot(key, |_| true).is_some() {}
        self.edit_app(key, |app| app.hold = None);
    }

    /// Adds `count` slots on one node.
    pub(super) fn add_slots(&mut self, key: &AppKey, node: Option<Name>, count: usize) {
        let room = self.edit_app(key, |app| {
            let hold = app.hold.as_mut()?;
            hold.slots.extend(std::iter::repeat_n(node.clone(), count));
            Some(hold.shape.requests.times(count as u64))
        });
        if let (Some(node), Some(room)) = (node, room.flatten()) {
            self.nodes.charge(&node, Load::Reserved, &room, 1);
        }
    }

    /// Gives up one slot that passes the test, and returns its node.
    pub(super) fn take_slot(
        &mut self,
        key: &AppKey,
        test: impl Fn(&Option<Name>) -> bool,
    ) -> Option<Option<Name>> {
        let hold = self.apps.get(key)?.hold.as_ref()?;
        let (index, requests) = (hold.slots.iter().rposition(test)?, hold.shape.requests.clone());
        let node = self.edit_app(key, |app| Some(app.hold.as_mut()?.slots.remove(index)))??;
        if let Some(node) = &node {
            self.nodes.charge(node, Load::Reserved, &requests, -1);
        }
        Some(node)
    }

    fn holders(&self) -> Vec<AppKey> {
        self.index.holding.iter().map(|(_, key)| key.clone()).collect()
    }

    /// Whether room that is reserved on this node is really there for such a pod.
    fn is_sound(&self, node: &Option<Name>, partition: usize, shape: &Shape) -> bool {
        let Some(node) = node else { return self.is_autoscaled(partition) };
        self.nodes.get(node).is_some_and(|host| {
            host.admits(partition, shape) && shape.requests.fits(&(&host.free + &shape.requests))
        })
    }

    /// Lets go of reservations that have run out, or whose node is lost or taken, and plans anew.
    pub(super) fn repair_reservations(&mut self, is_new_epoch: bool, now: Time) {
        for key in self.holders().into_iter().rev() {
            if self.apps.get(&key).is_some_and(|app| self.is_hold_over(app, now)) {
                self.close_hold(&key);
            }
            while let Some(node) = self.apps.get(&key).and_then(|app| self.spare_slot(app)) {
                self.take_slot(&key, |slot| *slot == node);
            }
        }
        // In a burst, thousands are on their way to a node, and each piece of news brings a pass.
        if is_new_epoch || self.nodes.overbooked > 0 {
            self.index.unchecked.clone_from(&self.unbound);
        }
        for uid in std::mem::take(&mut self.index.unchecked) {
            let Some((entry, app)) = self.pod_and_app(&uid) else { continue };
            if self.is_sound(&entry.plan, app.partition, &entry.pod.shape) {
                continue;
            }
            let (partition, scoring, shape) =
                (app.partition, self.settings(app).scoring, entry.pod.shape.clone());
            self.edit_pod(&uid, |entry| entry.plan = None);
            let plan = self.nodes.find(partition, scoring, &shape);
            self.edit_pod(&uid, |entry| entry.plan = plan);
        }
    }

    fn is_hold_over(&self, app: &App, now: Time) -> bool {
        let has_run_out =
            app.history.started.is_some_and(|started| now >= started + self.settings(app).hold_timeout);
        app.is_over() || app.charged_pods == 0 || app.settled >= app.minimum || has_run_out
    }

    /// A slot that is unsound, or one too many.
    fn spare_slot(&self, app: &App) -> Option<Option<Name>> {
        let hold = app.hold.as_ref()?;
        let unsound = hold.slots.iter().find(|node| !self.is_sound(node, app.partition, &hold.shape));
        unsound.or(hold.slots.get(app.minimum.saturating_sub(app.settled) as usize)).cloned()
    }

    /// Completes each hold as far as there is room, and moves waiting executors into it.
    pub(super) fn fill_holds(&mut self, now: Time) {
        for key in self.holders() {
            self.correct_hold(&key);
            while let Some(node) = self.apps.get(&key).and_then(|app| self.missing_slot(app)) {
                self.add_slots(&key, node, 1);
            }
            while let Some(uid) = self.apps.get(&key).and_then(|app| {
                Some(
                    self.first_waiting(app)
                        .filter(|pod| Some(&pod.shape) == app.hold.as_ref().map(|hold| &hold.shape))?
                        .uid
                        .clone(),
                )
            }) && let Some(node) =
                self.apps.get_mut(&key).and_then(|app| app.hold.as_mut()?.slots.pop())
            {
                // The grant files the shorter hold too. The node keeps the same room, now for the pod.
                self.grant(&uid, Grant { at: now, hold: None }, None);
                self.pods.get_mut(&uid).into_iter().for_each(|entry| entry.plan.clone_from(&node));
            }
        }
    }

    fn first_waiting(&self, app: &App) -> Option<&Pod> {
        Some(&self.pods.get(&app.asking.first()?.1)?.pod)
    }

    /// The configuration was a hint; a real executor is the truth.
    fn correct_hold(&mut self, key: &AppKey) {
        let Some(app) = self.apps.get(key) else { return };
        let driver = app.driver.as_ref().and_then(|uid| self.pods.get(uid));
        let (Some(hold), Some(real), Some(driver)) = (&app.hold, self.first_waiting(app), driver) else {
            return;
        };
        if real.shape == hold.shape {
            return;
        }
        let (initial, most) =
            app.sizing.as_ref().map_or((app.minimum, app.minimum), |sizing| (sizing.initial, sizing.most));
        let sizing = Sizing { executor: real.shape.clone(), initial, most, guessed: false };
        let minimum = self.minimum(app, &driver.pod.shape, &sizing).min(app.minimum);
        self.close_hold(key);
        self.edit_app(key, |app| {
            app.hold = Some(Hold { shape: sizing.executor.clone(), slots: Vec::new() });
            (app.minimum, app.sizing) = (minimum, Some(sizing));
        });
    }

    /// The place for a slot that the hold lacks, if its queues and a node have room.
    fn missing_slot(&self, app: &App) -> Option<Option<Name>> {
        let hold = app
            .hold
            .as_ref()
            .filter(|hold| hold.slots.len() < app.minimum.saturating_sub(app.settled) as usize)?;
        self.check_headroom(app, &hold.shape.requests).ok().filter(|()| !self.is_moving(&app.job.key))?;
        if self.is_autoscaled(app.partition) {
            return Some(None);
        }
        self.nodes.find(app.partition, self.settings(app).scoring, &hold.shape).map(Some)
    }
}
