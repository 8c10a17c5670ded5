//! Preemption: evicts pods of queues that are above their guarantees, for queues that are starved.
//!
//! `entitlement` says for which asks a queue may take room back, and `victims` chooses whom to
//! evict. The waiting pod is then nominated, which keeps the room for it until the victims have left.
//! `excess` evicts for another reason: to bring a queue back under a limit.

mod entitlement;
mod excess;
mod victims;

use std::collections::BTreeMap;
use std::time::Duration;

pub use entitlement::is_starved;
pub use excess::Excess;

use super::grant::{Nomination, Nominations};
use super::ledger::{Ledger, QueueId};
use super::limits::queues::precedence;
use super::model::{Action, Name, Preemption, Time, Uid};
use crate::policy::PreemptionMode;
use entitlement::entitled_asks;
use victims::{Plan, Victim, VictimSearch};

/// How long a pod whose eviction was refused is left alone.
const RETRY_EVICTION_AFTER: Duration = Duration::from_secs(30);
/// A round gives up on a leaf queue after this many asks for which it finds no victims.
const MAX_FAILED_PLANS: usize = 16;

#[derive(Debug, Clone, Copy)]
struct Starvation {
    since: Time,
    /// In `observe` mode, whether the evictions that it calls for have been reported.
    is_reported: bool,
}

#[derive(Debug, Default)]
pub struct Preemptor {
    /// The key is a leaf's path and a partition's name, which both outlast a change of policy.
    starved: BTreeMap<(Name, String), Starvation>,
    /// The latest time until which some pod is left alone after a refused eviction.
    last_retry: Option<Time>,
}

fn key_of(ledger: &Ledger, leaf: QueueId, partition: usize) -> (Name, String) {
    (ledger.queues()[leaf].path.clone(), ledger.policy().partitions[partition].name.clone())
}

impl Preemptor {
    /// The leaf queues that the last pass found starved.
    #[cfg(test)]
    pub fn starved(&self) -> Vec<&Name> {
        self.starved.keys().map(|(path, _)| path).collect()
    }

    /// Leaves a pod alone for a while, because its eviction was refused.
    pub fn postpone_eviction(&mut self, ledger: &mut Ledger, uid: &Uid, now: Time) {
        let until = now + RETRY_EVICTION_AFTER;
        self.last_retry = self.last_retry.max(Some(until));
        ledger.edit_pod(uid, |pod| (pod.deletion_requested, pod.no_eviction_until) = (None, until));
    }

    /// Takes back a preemption's `untouched` victims, because `refused` could not be evicted.
    pub fn eviction_refused(
        &mut self,
        ledger: &mut Ledger,
        nominations: &mut Nominations,
        (refused, untouched): (&Uid, &[Uid]),
        now: Time,
    ) {
        for uid in untouched {
            ledger.edit_pod(uid, |pod| pod.deletion_requested = None);
            if let Some(key) = ledger.pod(uid).map(|pod| pod.job.key.clone()) {
                ledger.edit_history(&key, |history| {
                    history.preemptions = history.preemptions.saturating_sub(1)
                });
            }
        }
        self.postpone_eviction(ledger, refused, now);
        nominations.retain(|nomination| !nomination.awaits.contains(refused));
    }

    /// Notes which leaf queues are starved. It looks at those that have changed, or at `all`.
    pub fn note_starvation(&mut self, ledger: &mut Ledger, nominations: &Nominations, all: bool, now: Time) {
        let mut leaves = ledger.take_changed_leaves();
        if ledger.policy().preemption.mode == PreemptionMode::Disabled {
            return self.starved.clear();
        }
        let mut before = BTreeMap::new();
        if all {
            (leaves, before) = (ledger.queues().leaf_accounts(), std::mem::take(&mut self.starved));
        }
        for (leaf, partition) in leaves {
            if is_starved(ledger, nominations, leaf, partition) {
                let key = key_of(ledger, leaf, partition);
                let starvation = before.remove(&key).unwrap_or(Starvation { since: now, is_reported: false });
                self.starved.entry(key).or_insert(starvation);
            } else if !self.starved.is_empty() {
                self.starved.remove(&key_of(ledger, leaf, partition));
            }
        }
    }

    /// When a round could next find victims, if the one at `last_round` found none.
    pub fn next_timer(&self, ledger: &Ledger, last_round: Option<Time>, now: Time) -> Option<Time> {
        if self.last_retry > last_round {
            return Some(now);
        }
        let due = self.starved.values().map(|starvation| starvation.since + ledger.policy().preemption.after);
        due.filter(|due| Some(*due) > last_round).min()
    }

    /// One round: evicts for the leaf queues that have been starved long enough.
    pub fn run(
        &mut self,
        ledger: &mut Ledger,
        nominations: &mut Nominations,
        actions: &mut Vec<Action>,
        now: Time,
    ) {
        let is_pending = |uid: &Uid| ledger.entry(uid).is_some_and(|entry| entry.is_about_to_go(now));
        nominations.retain(|Nomination { ask, awaits, .. }| {
            awaits.iter().any(is_pending) && ledger.entry(&ask.pod).is_some_and(|entry| entry.asks())
        });
        let policy = ledger.policy().clone();
        if policy.preemption.mode == PreemptionMode::Disabled {
            return;
        }
        let enforce = policy.preemption.mode == PreemptionMode::Enforce;
        let mut budget = policy.preemption.max_per_round as usize;
        for (partition, name) in policy.partitions.iter().map(|partition| &partition.name).enumerate() {
            let is_due = |starvation: &Starvation| {
                now >= starvation.since + policy.preemption.after && (enforce || !starvation.is_reported)
            };
            let due = self.starved.iter().filter(|((_, of), starvation)| of == name && is_due(starvation));
            let mut leaves: Vec<_> =
                due.filter_map(|((path, _), _)| ledger.queues().find(path, true)).collect();
            leaves.sort_by_cached_key(|leaf| precedence(ledger, *leaf, partition));
            for Plan { victims, nomination } in
                plan_round(ledger, nominations, &leaves, partition, &mut budget, now)
            {
                let Some((preemption, key)) = describe(ledger, &nomination, &victims, enforce) else {
                    continue;
                };
                if enforce {
                    victims.iter().for_each(|victim| take_room(ledger, victim, &preemption.queue, now));
                    nominations.add(nomination);
                }
                if !preemption.victims.is_empty() {
                    self.starved.entry(key).and_modify(|starvation| starvation.is_reported = !enforce);
                    actions.push(Action::Preempt(preemption));
                }
            }
        }
    }
}

/// The first plan of a round may pass the budget, so that one driver with its first executors always fits.
fn plan_round(
    ledger: &Ledger,
    nominations: &Nominations,
    leaves: &[QueueId],
    partition: usize,
    budget: &mut usize,
    now: Time,
) -> Vec<Plan> {
    let (mut search, mut plans) = (None, Vec::new());
    for leaf in leaves {
        let (mut failures, mut failed) = (0, None);
        for (app, ask) in entitled_asks(ledger, nominations, *leaf, partition) {
            if *budget == 0 || failures == MAX_FAILED_PLANS {
                break;
            }
            if failed == Some(&app.job.key) {
                continue;
            }
            let is_first = *budget == ledger.policy().preemption.max_per_round as usize;
            let search = search.get_or_insert_with(|| VictimSearch::new(ledger, nominations, partition, now));
            match search.make_room(app, ask, if is_first { usize::MAX } else { *budget }) {
                Some(plan) => {
                    *budget = budget.saturating_sub(plan.victims.len());
                    plans.push(plan);
                }
                None => (failures, failed) = (failures + 1, Some(&app.job.key)),
            }
        }
    }
    plans
}

/// The action for a plan, and the key of the starved queue that it serves.
fn describe(
    ledger: &Ledger,
    nomination: &Nomination,
    victims: &[Victim],
    enforce: bool,
) -> Option<(Preemption, (Name, String))> {
    let with_queue = |uid: &Uid| {
        let (entry, app) = ledger.pod_and_app(uid)?;
        Some((entry.pod.reference(), ledger.queues()[app.leaf].path.clone()))
    };
    let (app, (beneficiary, queue)) = (ledger.app(&nomination.app)?, with_queue(&nomination.ask.pod)?);
    let victims = victims.iter().filter_map(Victim::pod).filter_map(with_queue).collect();
    Some((Preemption { beneficiary, queue, victims, enforce }, key_of(ledger, app.leaf, app.partition)))
}

/// Records in the ledger that a victim gives up its room for the guarantee of `queue`.
fn take_room(ledger: &mut Ledger, victim: &Victim, queue: &str, now: Time) {
    match victim {
        Victim::Slot(app, node) => ledger.forfeit_slot(app, node),
        Victim::Pod(uid) => {
            let Some(app) = ledger.pod(uid).map(|pod| pod.job.key.clone()) else { return };
            ledger.edit_pod(uid, |pod| pod.deletion_requested = Some(now));
            ledger.edit_history(&app, |history| {
                history.preemptions += 1;
                history.note(now, "Preempted", &format!("lost pods to the guarantee of queue {queue}"));
            });
        }
    }
}
