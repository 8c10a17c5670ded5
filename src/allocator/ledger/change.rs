//! The ways in which the other parts record their decisions in the ledger.
//!
//! A pod changes only inside `edit_entry`, and an application only inside `edit_app`. Both compare
//! the record before and after, and apply the difference to every sum and index.

use super::Ledger;
use super::account::Precedence;
use super::app::{App, Hold};
use super::ask::Gang;
use super::contribution::Stage;
use super::gang_lines::GangLines;
use super::indexes::AppIndex;
use super::nodes::Load;
use super::placement::AppPlacement;
use super::pod::{Effect, PodEntry, Transient};
use super::queue_id::QueueId;
use super::queues::{Queues, ReservedFor};
use super::tree::PartitionSize;
use crate::allocator::model::{
    AppKey, Grant, GrantDetails, History, Name, Pod, Sizing, StoredHistory, Time, Uid,
};
use crate::policy::{Calculator, MinExecutors, Role, Scoring};
use crate::resources::Resources;

/// Brings the queues and the indexes up to date with an application.
pub(super) fn reindex(app: &mut App, queues: &mut Queues, index: &mut AppIndex) {
    app.follow_pods();
    let contribution = app.contribution(&queues[app.leaf].spec.settings);
    queues.update(app.indexed.as_ref(), Some(&contribution));
    index.update(app.indexed.as_ref(), Some(&contribution));
    app.indexed = Some(contribution);
    *app.next_ask.get_mut() = None;
}

/// Pods.
impl Ledger {
    /// The change must leave the pod's application, role, arrival and shape alone.
    pub(super) fn edit_entry(&mut self, uid: &Uid, change: impl FnOnce(&mut PodEntry)) {
        if let Some((uid, mut entry)) = self.pods.remove_entry(uid) {
            let old = entry.effect();
            change(&mut entry);
            entry.shrink();
            self.apply_effect(&entry.pod, &old, &entry.effect());
            self.pods.insert(uid, entry);
        }
    }

    pub(super) fn take_entry(&mut self, uid: &Uid) -> Option<Box<PodEntry>> {
        let entry = self.pods.remove(uid)?;
        self.apply_effect(&entry.pod, &entry.effect(), &Effect::default());
        Some(entry)
    }

    pub(super) fn put_entry(&mut self, mut entry: Box<PodEntry>) {
        entry.shrink();
        self.apply_effect(&entry.pod, &Effect::default(), &entry.effect());
        self.apply_details(&entry.pod.job.key, entry.pod.role, entry.grant.as_ref());
        self.pods.insert(entry.pod.uid.clone(), entry);
    }

    fn apply_effect(&mut self, pod: &Pod, old: &Effect, new: &Effect) {
        match (&old.node, &new.node) {
            (Some((from, old_load)), Some((to, new_load))) if from == to => {
                self.nodes.recharge(to, &[(*old_load, &old.charge, -1), (*new_load, &new.charge, 1)]);
            }
            (from, to) => {
                from.iter().for_each(|(node, load)| self.nodes.charge(node, *load, &old.charge, -1));
                to.iter().for_each(|(node, load)| self.nodes.charge(node, *load, &new.charge, 1));
            }
        }
        self.pod_index.update(pod, old, new);
        self.edit_app(&pod.job.key, |app| {
            app.pods.update(pod, old, new);
            if old.is_charged || new.is_charged {
                app.stage = Stage::Active;
            }
            if old.is_unbound && matches!(new.node, Some((_, Load::Spark))) {
                app.placement.refusals = 0;
            }
        });
    }

    /// Changes a pod's transient state.
    pub fn edit_pod(&mut self, uid: &Uid, change: impl FnOnce(&mut Transient)) {
        self.edit_entry(uid, |entry| change(entry.transient_mut()));
    }

    /// Charges a pod, reserves its room on `node`, and opens the hold that its grant describes.
    pub fn set_grant(&mut self, uid: &Uid, grant: Grant, node: Option<Name>) {
        let Some((key, role)) = self.pod(uid).map(|pod| (pod.job.key.clone(), pod.role)) else { return };
        let (at, room) = (grant.at, grant.hold.clone());
        self.edit_entry(uid, |entry| {
            entry.grant = Some(grant.clone());
            let is_untried = entry.pod.unschedulable;
            let state = entry.transient_mut();
            (state.reserved_node, state.presumed_until) = (node, None);
            (state.is_untried, state.unplaced_since) = (is_untried, None);
        });
        self.apply_details(&key, role, Some(&grant));
        // No sum or index depends on these two.
        if let Some(app) = self.apps.get_mut(&key) {
            app.history.granted = Some(app.history.granted.map_or(at, |first| first.min(at)));
            app.served_executors = app.served_executors.saturating_add((role == Role::Executor).into());
        }
        if let Some(room) = room
            && let Some(own) = self.pod(uid).map(|pod| pod.shape.clone())
        {
            self.close_hold(&key);
            self.edit_app(&key, |app| {
                // Until the job's configuration is read, its executors are taken to go where this pod may.
                let like = app.sizing.as_ref().map_or(&own, |sizing| &sizing.executor);
                app.hold = Some(Hold { shape: like.resized(&room.each), slots: Vec::new(), since: at });
                app.first_executors =
                    room.executors.min(MinExecutors::MOST) + u32::from(role == Role::Executor);
            });
        }
    }

    fn apply_details(&mut self, key: &AppKey, role: Role, grant: Option<&Grant>) {
        if let Some(GrantDetails { zone, executors_follow, .. }) =
            grant.and_then(|grant| grant.details.as_deref())
        {
            self.edit_placement(key, |placement| {
                // Executors that have left their driver's zone decide where the next ones go.
                if zone.is_some() && (role == Role::Executor || placement.zone.is_none()) {
                    placement.zone.clone_from(zone);
                }
                placement.executors_follow = executors_follow.or(placement.executors_follow);
            });
        }
    }

    /// Takes back the grant of a pod that has no node.
    pub fn revoke_grant(&mut self, uid: &Uid, is_parked: bool) {
        self.edit_entry(uid, |entry| {
            entry.grant = None;
            let state = entry.transient_mut();
            (state.reserved_node, state.wake_at, state.passed_filter) = (None, None, None);
            (state.is_parked, state.pin) = (is_parked, None);
        });
    }

    /// Notes that filter has refused a pod that has no grant. No sum or index depends on that.
    pub fn note_refused(&mut self, uid: &Uid) {
        if let Some(entry) = self.pods.get_mut(uid) {
            entry.transient_mut().was_refused = true;
        }
    }

    /// Records filter's answer for a granted pod: `wake_at` is given if it got no node. That calls for
    /// a pass only if its reserved node is now another.
    pub fn note_filtered(&mut self, uid: &Uid, node: Option<Name>, wake_at: Option<Time>, now: Time) {
        let has_changed =
            self.has_changed || self.entry(uid).is_some_and(|entry| entry.reserved_node != node);
        self.edit_entry(uid, |entry| {
            let node = node.filter(|_| entry.pod.bound.is_none());
            let state = entry.transient_mut();
            (state.reserved_node, state.is_untried) = (node, state.is_untried && wake_at.is_none());
            (state.passed_filter, state.wake_at) = (wake_at.is_none().then_some(now), wake_at);
        });
        self.has_changed = has_changed;
    }

    pub fn expire_departed(&mut self, now: Time) {
        self.departed.expire(now);
    }
}

/// Applications.
impl Ledger {
    pub(super) fn edit_app<T>(&mut self, key: &AppKey, change: impl FnOnce(&mut App) -> T) -> Option<T> {
        let app = self.apps.get_mut(key)?;
        let result = change(app);
        reindex(app, &mut self.queues, &mut self.app_index);
        self.has_changed = true;
        Some(result)
    }

    /// The application must have no pods and no hold.
    pub fn remove_app(&mut self, key: &AppKey) {
        if let Some(app) = self.apps.remove(key) {
            self.queues.update(app.indexed.as_ref(), None);
            self.app_index.update(app.indexed.as_ref(), None);
            self.queues.leave(app.leaf);
        }
    }

    pub fn set_stage(&mut self, key: &AppKey, stage: Stage) {
        let ask = self.edit_app(key, |app| {
            app.stage = stage;
            app.next_ask.take()
        });
        // What an application asks for does not depend on its stage.
        if let Some(app) = self.apps.get_mut(key) {
            *app.next_ask.get_mut() = ask.flatten();
        }
    }

    pub fn set_moving(&mut self, key: &AppKey, is_moving: bool) {
        if self.app(key).is_some_and(|app| app.is_moving != is_moving) {
            self.edit_app(key, |app| app.is_moving = is_moving);
        }
    }

    pub fn set_sizing(&mut self, key: &AppKey, sizing: Sizing) {
        let policy = self.policy.clone();
        self.edit_app(key, |app| {
            if app.pods.executors.is_empty() {
                app.placement.executor_partition.clone_from(&sizing.partition);
                app.find_partitions(&policy);
            }
            let executor = &sizing.executor;
            if let Some(hold) = app.hold.as_mut().filter(|hold| hold.shape.requests == executor.requests) {
                hold.shape = executor.clone();
            }
            app.sizing = Some(sizing);
        });
    }

    /// The change must leave the executors' partition alone.
    pub fn edit_placement(&mut self, key: &AppKey, change: impl FnOnce(&mut AppPlacement)) {
        self.edit_app(key, |app| change(&mut app.placement));
    }

    pub fn edit_history(&mut self, key: &AppKey, change: impl FnOnce(&mut History)) {
        self.edit_app(key, |app| change(&mut app.history));
    }

    /// Adds a line to the timeline of this pod's application. That calls for no pass.
    pub fn note(&mut self, pod: &Uid, reason: &str, message: &str, now: Time) {
        if let Some(app) = self.pods.get(pod).and_then(|entry| self.apps.get_mut(&entry.pod.job.key)) {
            app.history.note(now, reason, message);
        }
    }

    /// Takes over what an earlier leader stored of an application at the time `at`.
    pub fn restore_history(&mut self, key: &AppKey, stored: StoredHistory, at: Time) {
        let known = self.app(key).map(|app| self.spent(app, at)).unwrap_or_default();
        self.edit_app(key, |app| app.restore(stored, known));
    }
}

/// Holds.
impl Ledger {
    pub fn close_hold(&mut self, key: &AppKey) {
        if self.app(key).is_some_and(|app| app.hold.is_some())
            && let Some(Some(hold)) = self.edit_app(key, |app| app.hold.take())
        {
            for node in &hold.slots {
                self.nodes.charge(node, Load::Reserved, &hold.shape.requests, -1);
            }
        }
    }

    /// Replaces the hold with an empty one, for `count` executors of another size.
    pub fn resize_hold(&mut self, key: &AppKey, sizing: Sizing, count: u32) {
        let Some(since) = self.app(key).and_then(|app| Some(app.hold.as_ref()?.since)) else { return };
        self.close_hold(key);
        self.edit_app(key, |app| {
            app.hold = Some(Hold { shape: sizing.executor.clone(), slots: Vec::new(), since });
            (app.first_executors, app.sizing) = (count, Some(sizing));
        });
    }

    /// Holds room for `count` more executors on one node.
    pub fn add_slots(&mut self, key: &AppKey, node: Name, count: usize) {
        let room = self.edit_app(key, |app| {
            let hold = app.hold.as_mut()?;
            hold.slots.extend(std::iter::repeat_n(node.clone(), count));
            Some(hold.shape.requests.times(count as u64))
        });
        if let Some(room) = room.flatten() {
            self.nodes.charge(&node, Load::Reserved, &room, 1);
        }
    }

    /// Gives up the room for one executor on this node.
    pub fn release_slot(&mut self, key: &AppKey, node: &Name) {
        let room = self.edit_app(key, |app| {
            let hold = app.hold.as_mut()?;
            hold.slots.remove(hold.slots.iter().rposition(|slot| slot == node)?);
            Some(hold.shape.requests.clone())
        });
        if let Some(room) = room.flatten() {
            self.nodes.charge(node, Load::Reserved, &room, -1);
        }
    }

    /// Gives up a slot for good: the hold does not get another in its place.
    pub fn forfeit_slot(&mut self, key: &AppKey, node: &Name) {
        self.release_slot(key, node);
        self.edit_app(key, |app| app.served_executors = app.served_executors.saturating_add(1));
    }

    /// Grants an executor the hold's last slot, which must be of its shape.
    pub fn grant_slot(&mut self, key: &AppKey, executor: &Uid, grant: Grant) {
        let Some(node) = self.apps.get_mut(key).and_then(|app| app.hold.as_mut()?.slots.pop()) else {
            return;
        };
        // The grant reindexes the application, and so accounts for the slot that was just removed.
        self.set_grant(executor, grant, None);
        // The room that the node had reserved for the slot is now the pod's, so its sums stay the same.
        if let Some(entry) = self.pods.get_mut(executor) {
            entry.transient_mut().reserved_node = Some(node);
        }
    }
}

/// What a pass works with.
impl Ledger {
    /// Returns whether anything has changed since the last call.
    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    /// Brings the guarantees and maximums up to date with the nodes.
    pub fn divide_partitions(&mut self) {
        let sizes = self.partition_sizes();
        self.queues.divide(sizes);
    }

    /// What the queues of each partition share: its usable nodes or its `scalesTo`, less foreign pods.
    pub fn partition_sizes(&mut self) -> Vec<PartitionSize> {
        self.nodes.review_tainted();
        let sizes = self.policy.partitions.iter().enumerate().map(|(index, partition)| {
            let sums = self.nodes.partition(index);
            let ceiling = partition.scales_to.iter().flat_map(Resources::iter);
            let ceiling = ceiling.map(|(name, size)| (name, (size - sums.foreign.get(name)).max(0)));
            let counted =
                sums.size.iter().chain(ceiling).filter(|(name, _)| Calculator::Dominant.counts(name));
            let full: Resources = counted.collect();
            let present = partition.scales_to.as_ref().map(|_| full.min(&sums.size));
            PartitionSize { present: present.filter(|present| *present != full), full }
        });
        sizes.collect()
    }

    /// A node for each member of the gang, if all of them fit now. Nothing is reserved.
    pub fn place(&mut self, partition: usize, scoring: Scoring, gang: &Gang) -> Option<Vec<Name>> {
        self.nodes.place(partition, scoring, gang)
    }

    /// Keeps room on a node for a waiting pod.
    pub fn reserve_on_node(&mut self, node: Name, room: Resources) {
        self.nodes.charge(&node, Load::Reserved, &room, 1);
        self.node_reservations.push((node, room));
    }

    /// Releases all but the first `kept` reservations on nodes, and returns the released ones.
    pub fn release_on_nodes(&mut self, kept: usize) -> Vec<(Name, Resources)> {
        let released = self.node_reservations.split_off(kept);
        released.iter().for_each(|(node, room)| self.nodes.charge(node, Load::Reserved, room, -1));
        released
    }

    pub fn reserve_in_queue(
        &mut self,
        purpose: ReservedFor,
        queue: QueueId,
        partition: usize,
        room: &Resources,
    ) {
        self.queues.reserve(purpose, queue, partition, room);
    }

    pub fn release_in_queues(&mut self, purpose: ReservedFor) {
        self.queues.release(purpose);
    }

    /// Calls `visit` with the leaf queue at `path`, which exists for that long even if it is new.
    pub fn with_leaf<T>(&mut self, path: &str, visit: impl FnOnce(&mut Self, QueueId) -> T) -> T {
        let leaf = self.queues.join(path);
        self.divide_partitions();
        let result = visit(self, leaf);
        self.queues.leave(leaf);
        result
    }

    /// Works out again the turns of the queues that have changed. `precedence` gives `None` for a
    /// queue that takes no turn.
    pub fn refresh_turns(&mut self, precedence: impl Fn(&Self, QueueId, usize) -> Option<Precedence>) {
        while let Some((id, partition)) = self.queues.pop_stale_turn() {
            let precedence = precedence(self, id, partition);
            self.queues.set_turn(id, partition, precedence);
        }
    }

    /// Lends out a leaf queue's gang lines, so that they can be refreshed while the ledger is read.
    pub fn take_gang_lines(&mut self, leaf: QueueId, partition: usize) -> Option<Box<GangLines>> {
        self.queues.gang_lines_mut(leaf, partition).take()
    }

    pub fn put_gang_lines(&mut self, leaf: QueueId, partition: usize, lines: Box<GangLines>) {
        *self.queues.gang_lines_mut(leaf, partition) = Some(lines);
    }

    /// The leaf queues, each with a partition, in which something has changed since the last call.
    pub fn take_changed_leaves(&mut self) -> Vec<(QueueId, usize)> {
        std::iter::from_fn(|| self.queues.pop_changed_leaf()).collect()
    }

    /// The unstarted applications that have changed since the last call, or all of them.
    pub fn take_unreviewed(&mut self, all: bool) -> impl Iterator<Item = AppKey> + use<> {
        let changed = std::mem::take(&mut self.app_index.unreviewed);
        if all { self.app_index.unstarted.clone() } else { changed }.into_iter()
    }

    /// The granted pods without a node that have changed since the last call, or all of them.
    pub fn take_unchecked(&mut self, all: bool) -> impl Iterator<Item = Uid> + use<> {
        let changed = std::mem::take(&mut self.pod_index.unchecked);
        if all { self.pod_index.unbound.clone() } else { changed }.into_iter()
    }
}
