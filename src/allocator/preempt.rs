//! Preemption: which queues are starved, for which of their pods room is taken back, and how that
//! room is kept until the victims have left. `victims` chooses whom to evict.

use std::collections::HashMap;
use std::time::Duration;

use super::Allocator;
use super::app::App;
use super::ask::Ask;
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
    pub ask: Ask,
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
        self.edit_pod(refused, |entry| entry.spared_until = now + SPARED_FOR);
        self.promises.retain(|promise| !promise.awaits.contains(refused));
    }

    /// The asks that a leaf's guarantee covers, in order, on top of what it has been promised.
    fn entitlements(&self, leaf: QueueId, partition: usize) -> impl Iterator<Item = (&App, Ask)> {
        let account = self.account(leaf, partition);
        let promises = self
            .promises
            .iter()
            .filter_map(|promise| Some((self.apps.get(&promise.app)?, &promise.ask.total)));
        let mut by_user: HashMap<&Name, Resources> = HashMap::new();
        for (app, total) in promises.filter(|(app, _)| (app.leaf, app.partition) == (leaf, partition)) {
            *by_user.entry(&app.job.user).or_default() += total;
        }
        let mut room = &(&account.bounds.guarantee - &account.used) - &by_user.values().sum();
        let apps = account.asking.iter().filter_map(|rank| self.apps.get(&rank.app));
        let asks = apps.flat_map(|app| self.asks(app).flatten().map(move |ask| (app, ask)));
        // An ask larger than the whole guarantee can only borrow, and holds up nobody here.
        let asks = asks.filter(|(_, ask)| {
            !self.is_promised(&ask.pod) && self.policy.counted(&ask.total).fits(&account.bounds.guarantee)
        });
        asks.filter(move |(app, ask)| {
            let coming = by_user.entry(&app.job.user).or_default();
            let is_allowed = self.check_user_limit(app, &(&*coming + &ask.before_last())).is_ok();
            if is_allowed {
                *coming += &ask.total;
            }
            is_allowed
        })
        .take_while(move |(_, ask)| {
            let fits = self.policy.counted(&ask.total).fits(&room);
            room -= &ask.total;
            fits
        })
    }

    pub(super) fn note_starvation(&mut self, now: Time) {
        let before = std::mem::take(&mut self.starved);
        if self.policy.preemption.mode == PreemptionMode::Disabled {
            return;
        }
        for (leaf, partition) in self.queues.leaf_accounts() {
            let account = self.account(leaf, partition);
            if !account.asking.is_empty()
                && (!account.promised.is_zero() || self.entitlements(leaf, partition).next().is_some())
            {
                let key = (self.queues[leaf].path.clone(), self.policy.partitions[partition].name.clone());
                let starvation =
                    before.get(&key).copied().unwrap_or(Starvation { since: now, is_reported: false });
                self.starved.insert(key, starvation);
            }
        }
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
            leaves.sort_by(|a, b| {
                self.precedence(*a, partition)
                    .partial_cmp(&self.precedence(*b, partition))
                    .unwrap_or(std::cmp::Ordering::Equal)
            });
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
    ) -> Vec<(AppKey, Ask, Plan)> {
        let mut draft = Draft::new(self, partition, now);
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

    fn carry_out(&mut self, key: AppKey, ask: Ask, plan: Plan, enforce: bool, now: Time) {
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
            path.into_iter()
                .for_each(|id| self.queues[id].accounts[partition].promised += &promise.ask.total);
            self.promises.push(promise);
        }
    }
}
