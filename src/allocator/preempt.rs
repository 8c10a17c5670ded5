//! Preemption: which queues are starved, for which of their pods room is taken back, and how that
//! room is kept until the victims have left. `victims` chooses whom to evict.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::Allocator;
use super::app::App;
use super::ask::Ask;
use super::limits::UserRooms;
use super::model::{Action, AppKey, Name, Preemption, Time, Uid};
use super::queues::QueueId;
use super::victims::{Draft, Plan, Victim};
use crate::policy::PreemptionMode;
use crate::resources::Resources;

/// How long a pod whose eviction was refused is left alone.
const SPARED_FOR: Duration = Duration::from_secs(30);
/// Bounds the work of one round: asks of one leaf for which no victims can be found.
const MAX_FAILED_PLANS: usize = 16;

/// Room that a waiting pod gets as soon as it is free.
#[derive(Debug)]
pub(super) struct Promise {
    pub app: AppKey,
    pub ask: Arc<Ask>,
    pub places: Vec<(Name, Resources)>,
    /// The pods that have yet to leave.
    pub awaits: Vec<Uid>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Starvation {
    since: Time,
    is_reported: bool,
}

impl Allocator {
    pub(super) fn is_promised(&self, pod: &Uid) -> bool {
        self.promises.iter().any(|promise| promise.ask.pod == *pod)
    }

    /// Says that the `untouched` victims stay, because `refused`, one of them, could not be evicted.
    pub fn eviction_refused(&mut self, refused: &Uid, untouched: &[Uid], now: Time) {
        for uid in untouched {
            self.edit_pod(uid, |entry| entry.doomed = None);
            if let Some(key) = self.pods.get(uid).map(|entry| entry.pod.job.key.clone()) {
                self.edit_app(&key, |app| {
                    app.history.preemptions = app.history.preemptions.saturating_sub(1)
                });
            }
        }
        self.spare(refused, now);
        self.promises.retain(|promise| !promise.awaits.contains(refused));
    }

    /// Leaves a pod alone for a while, as its eviction was refused.
    pub fn spare(&mut self, uid: &Uid, now: Time) {
        self.spared_until = self.spared_until.max(Some(now + SPARED_FOR));
        self.edit_pod(uid, |entry| (entry.doomed, entry.spared_until) = (None, now + SPARED_FOR));
    }

    /// The next executor of a running driver, if its leaf has none at all and is owed one.
    pub(super) fn owed_executor(&self, app: &App) -> Option<Arc<Ask>> {
        if !self.index.lone.contains(&app.job.key) || self.account(app.leaf, app.partition).executors() > 0 {
            return None;
        }
        self.next_ask(app).ok().filter(|ask| self.is_owed_an_executor(app, &ask.total))
    }

    /// What a leaf may take back from others.
    fn entitlements(&self, leaf: QueueId, partition: usize) -> impl Iterator<Item = (&App, Arc<Ask>)> {
        let (account, mut covered) = (self.account(leaf, partition), self.covered_asks(leaf, partition));
        let first = covered.next().or_else(|| {
            let is_idle = account.executors() == 0 && !account.granted_drivers.is_zero();
            let has_promise =
                |promise: &Promise| self.apps.get(&promise.app).is_some_and(|app| app.leaf == leaf);
            if !is_idle || self.promises.iter().any(has_promise) {
                return None;
            }
            let mut apps = account.asking.iter().filter_map(|rank| self.apps.get(&rank.app));
            apps.find_map(|app| Some((&**app, self.owed_executor(app)?)))
        });
        first.into_iter().chain(covered)
    }

    /// The asks that a leaf's guarantee covers, in order, on top of what it has been promised.
    fn covered_asks(&self, leaf: QueueId, partition: usize) -> impl Iterator<Item = (&App, Arc<Ask>)> {
        let account = self.account(leaf, partition);
        let promises = self
            .promises
            .iter()
            .filter_map(|promise| Some((self.apps.get(&promise.app)?, &promise.ask.total)));
        let mut by_user: HashMap<&Name, Resources> = HashMap::default();
        for (app, total) in promises.filter(|(app, _)| (app.leaf, app.partition) == (leaf, partition)) {
            *by_user.entry(&app.job.user).or_default() += total;
        }
        let mut room = &(&account.bounds.guarantee - &account.used) - &by_user.values().sum();
        let is_full = self.is_exhausted(&room);
        let mut apps =
            account.asking.iter().take_while(move |_| !is_full).filter_map(|rank| self.apps.get(&rank.app));
        let (mut users, mut current) = (UserRooms::default(), None);
        let asks = std::iter::from_fn(move || {
            loop {
                let (app, asks): &mut (&App, _) = match &mut current {
                    Some(current) => current,
                    None => current.insert(apps.next().map(|app| (&**app, self.asks_known_first(app)))?),
                };
                let (app, Some(ask)): (&App, Option<Arc<Ask>>) = (*app, Iterator::next(asks)) else {
                    current = None;
                    continue;
                };
                if self.is_promised(&ask.pod) {
                    continue;
                }
                let coming = by_user.entry(&app.job.user).or_default();
                // An ask larger than the whole guarantee can only borrow, and holds up nobody here.
                if self.policy.counted(&ask.total).fits(&account.bounds.guarantee)
                    && users.allow(self, app, &(&*coming + &ask.before_last()))
                {
                    *coming += &ask.total;
                    return Some((app, ask));
                }
                current.take_if(|_| app.asking_shape.is_some());
            }
        });
        asks.take_while(move |(_, ask)| {
            let fits = self.policy.counted(&ask.total).fits(&room);
            room -= &ask.total;
            fits
        })
        .fuse()
    }

    /// The asks that could be met. Mostly the first is all that is needed, and it is known already.
    fn asks_known_first<'a>(&'a self, app: &'a App) -> impl Iterator<Item = Arc<Ask>> {
        let first = self.next_ask(app).ok();
        let later = first.is_some().then(|| self.asks(app).flatten().skip(1).map(Arc::new));
        first.into_iter().chain(later.into_iter().flatten())
    }

    /// Whether a leaf waits with an ask that its guarantee covers.
    pub(super) fn starves(&self, leaf: QueueId, partition: usize) -> bool {
        let account = self.account(leaf, partition);
        !account.asking.is_empty()
            && (!account.promised.is_zero() || self.entitlements(leaf, partition).next().is_some())
    }

    /// Looks at the leaves that have changed, or at all.
    pub(super) fn note_starvation(&mut self, is_for_all: bool, now: Time) {
        let mut leaves: Vec<_> = std::iter::from_fn(|| self.queues.pop_unjudged()).collect();
        if self.policy.preemption.mode == PreemptionMode::Disabled {
            return self.starved.clear();
        }
        let mut before = BTreeMap::new();
        if is_for_all {
            (leaves, before) = (self.queues.leaf_accounts(), std::mem::take(&mut self.starved));
        }
        for (leaf, partition) in leaves {
            let key = || (self.queues[leaf].path.clone(), self.policy.partitions[partition].name.clone());
            if self.starves(leaf, partition) {
                let (key, new) = (key(), Starvation { since: now, is_reported: false });
                let starvation = before.remove(&key).unwrap_or(new);
                self.starved.entry(key).or_insert(starvation);
            } else if !self.starved.is_empty() {
                self.starved.remove(&key());
            }
        }
    }

    /// When a round could next find victims where the last one found none.
    pub(super) fn next_preemption(&self) -> Option<Time> {
        let due = self.starved.values().map(|starvation| starvation.since + self.policy.preemption.after);
        due.filter(|due| Some(*due) > self.last_round).min()
    }

    /// One round: plans evictions for the queues that have been starved long enough.
    pub(super) fn preempt(&mut self, now: Time) {
        let is_pending =
            |uid: &Uid| self.pods.get(uid).is_some_and(|entry| super::victims::is_leaving(entry, now));
        let mut promises = std::mem::take(&mut self.promises);
        promises.retain(|promise| {
            promise.awaits.iter().any(is_pending)
                && self.pods.get(&promise.ask.pod).is_some_and(|entry| entry.asks())
        });
        self.promises = promises;
        let policy = self.policy.clone();
        let enforce = policy.preemption.mode == PreemptionMode::Enforce;
        let mut budget = policy.preemption.max_per_round as usize;
        for (partition, name) in policy.partitions.iter().map(|partition| &partition.name).enumerate() {
            let is_due = |starvation: &Starvation| {
                now >= starvation.since + policy.preemption.after && (enforce || !starvation.is_reported)
            };
            let due = self.starved.iter().filter(|((_, of), starvation)| of == name && is_due(starvation));
            let mut leaves: Vec<_> = due.filter_map(|((path, _), _)| self.queues.find(path, true)).collect();
            if leaves.is_empty() || policy.preemption.mode == PreemptionMode::Disabled {
                continue;
            }
            leaves.sort_by_cached_key(|leaf| self.precedence(*leaf, partition));
            for (app, ask, plan) in self.plan_round(&leaves, partition, &mut budget, now) {
                self.carry_out(app, ask, plan, enforce, now);
            }
        }
    }

    /// The first plan of a round may pass the budget, so that one application's hold always fits.
    fn plan_round(
        &self,
        leaves: &[QueueId],
        partition: usize,
        budget: &mut usize,
        now: Time,
    ) -> Vec<(AppKey, Arc<Ask>, Plan)> {
        let mut draft = None;
        let mut plans = Vec::new();
        for leaf in leaves {
            let (mut failures, mut failed) = (0, None);
            for (app, ask) in self.entitlements(*leaf, partition) {
                if *budget == 0 || failures == MAX_FAILED_PLANS {
                    break;
                }
                if failed == Some(&app.job.key) {
                    continue;
                }
                let is_first = *budget == self.policy.preemption.max_per_round as usize;
                let draft = draft.get_or_insert_with(|| Draft::new(self, partition, now));
                match draft.make_room(*leaf, &ask, if is_first { usize::MAX } else { *budget }) {
                    Some(plan) => {
                        *budget = budget.saturating_sub(plan.victims.len());
                        plans.push((app.job.key.clone(), ask, plan));
                    }
                    None => (failures, failed) = (failures + 1, Some(&app.job.key)),
                }
            }
        }
        plans
    }

    fn carry_out(&mut self, key: AppKey, ask: Arc<Ask>, plan: Plan, enforce: bool, now: Time) {
        let Some((entry, app)) = self.pod_and_app(&ask.pod) else { return };
        let queue = self.queues[app.leaf].path.clone();
        let account = (queue.clone(), self.policy.partitions[app.partition].name.clone());
        let mut report =
            Preemption { beneficiary: entry.pod.reference(), queue, victims: Vec::new(), enforce };
        for victim in &plan.victims {
            match victim {
                Victim::Pod(uid) => {
                    let Some((entry, app)) = self.pod_and_app(uid) else { continue };
                    let loser = app.job.key.clone();
                    report.victims.push((entry.pod.reference(), self.queues[app.leaf].path.clone()));
                    if enforce {
                        self.edit_pod(uid, |entry| entry.doomed = Some(now));
                        self.edit_app(&loser, |app| {
                            app.history.preemptions += 1;
                            app.history.note(
                                now,
                                "Preempted",
                                &format!("lost pods to the guarantee of queue {}", report.queue),
                            );
                        });
                    }
                }
                Victim::Slot(loser, node) if enforce => {
                    self.take_slot(loser, |slot| slot == node);
                    self.edit_app(loser, |app| app.settled += 1);
                }
                Victim::Slot(..) => {}
            }
        }
        if !report.victims.is_empty() {
            self.starved.entry(account).and_modify(|starvation| starvation.is_reported = !enforce);
            self.actions.push(Action::Preempt(report));
        }
        if enforce {
            self.promises.push(Promise { app: key, ask, places: plan.places, awaits: plan.awaits });
        }
    }

    /// Grants the promised pods that fit by now, and keeps the room of the others.
    pub(super) fn honour_promises(&mut self, now: Time) {
        for promise in std::mem::take(&mut self.promises) {
            let waiting =
                self.pod_and_app(&promise.ask.pod).filter(|(entry, app)| entry.asks() && !app.is_over());
            let Some((_, app)) = waiting.filter(|(entry, _)| entry.pod.shape == promise.ask.gang.pod) else {
                continue;
            };
            let (path, partition) = (self.queues.upward(app.leaf).collect::<Vec<_>>(), app.partition);
            if self.check_headroom(app, &promise.ask.total).is_ok()
                && self.try_grant(&promise.app, &promise.ask, now)
            {
                continue;
            }
            promise.places.iter().for_each(|(node, room)| self.mark(node.clone(), room.clone()));
            path.into_iter().for_each(|id| self.queues.promise(id, partition, &promise.ask.total));
            self.promises.push(promise);
        }
    }
}
