//! Preemption: evicts pods for the queues and jobs that have a claim to their room.
//!
//! `entitlement` says for which asks a queue may take room from other queues, and `holdings`
//! says the same inside a queue. `starvation` times those claims. Once one is due, `plan` has `victims` choose
//! whom to evict, by the `cost` that the `prospect` gives each pod. The waiting pod is then nominated, which
//! keeps the room for it until the victims have left.
//!
//! `excess` evicts for another reason: to bring a queue back under a limit.

mod cost;
mod entitlement;
mod excess;
mod holdings;
mod plan;
mod prospect;
mod starvation;
mod victims;

use std::time::Duration;

use foldhash::HashSet;

pub use entitlement::is_starved;
pub use excess::Excess;

use super::grant::{Nomination, Nominations};
use super::ledger::Ledger;
use super::model::{Action, Claim, Preemption, Time, Uid};
use crate::policy::PreemptionMode;
use plan::Round;
use prospect::Victim;
use starvation::{Claimant, Starved};
use victims::Plan;

/// How long a pod whose eviction was refused is left alone.
const RETRY_EVICTION_AFTER: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Default)]
pub struct Preemptor {
    starved: Starved,
    /// The nominated pods whose victims the last round found gone.
    cleared: HashSet<Uid>,
    /// The latest time until which some pod is left alone after a refused eviction.
    last_retry: Option<Time>,
    /// When `minRunTime` ends for the first pod that the last round had to spare.
    next_retry: Option<Time>,
}

impl Preemptor {
    /// The leaf queues that the last pass found below their guarantees.
    #[cfg(test)]
    pub fn starved(&self) -> Vec<&super::model::Name> {
        self.starved.queues()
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

    /// Notes who is starved. It looks at the guarantees of the queues that have changed, or of `all`.
    pub fn note_starvation(
        &mut self,
        ledger: &mut Ledger,
        nominations: &Nominations,
        all: bool,
        is_round: bool,
        now: Time,
    ) {
        self.starved.note_guarantees(ledger, nominations, all, now);
        if is_round {
            self.starved.note_shares(ledger, nominations, now);
        }
    }

    /// When a round could next find victims, if the one at `last_round` found none.
    pub fn next_timer(&self, ledger: &Ledger, last_round: Option<Time>, now: Time) -> Option<Time> {
        if self.last_retry > last_round {
            return Some(now);
        }
        self.starved.deadlines(ledger).chain(self.next_retry).filter(|due| Some(*due) > last_round).min()
    }

    /// One round: evicts for those that have been starved long enough. In a partition that
    /// `expects_nodes`, they wait for those first.
    pub fn run(
        &mut self,
        ledger: &mut Ledger,
        nominations: &mut Nominations,
        expects_nodes: impl Fn(&str) -> bool,
        actions: &mut Vec<Action>,
        now: Time,
    ) {
        let is_pending = |uid: &Uid| ledger.entry(uid).is_some_and(|entry| entry.is_about_to_go(now));
        // The victims may have left just now, so a nomination outlasts them by one round.
        let cleared_before = std::mem::take(&mut self.cleared);
        nominations.retain(|Nomination { ask, awaits, .. }| {
            ledger.entry(&ask.pod).is_some_and(|entry| entry.asks())
                && (awaits.iter().any(is_pending)
                    || !cleared_before.contains(&ask.pod) && self.cleared.insert(ask.pod.clone()))
        });
        let policy = ledger.policy().clone();
        if policy.preemption.mode == PreemptionMode::Disabled {
            return;
        }
        let mut round = Round { now, budget: policy.preemption.max_per_round as usize, retry_at: None };
        for (partition, name) in policy.partitions.iter().map(|partition| &partition.name).enumerate() {
            let patience = policy.wait_for_nodes * u32::from(expects_nodes(name));
            let due = self.starved.due(ledger, name, patience, now);
            for claimants in due.chunk_by(|a, b| a.claim == b.claim) {
                let claim = claimants[0].claim;
                for plan in round.plan(ledger, nominations, (claim, partition), claimants) {
                    actions.extend(self.carry_out(ledger, nominations, plan, claim, now));
                }
            }
        }
        self.next_retry = round.retry_at;
    }

    /// Takes the victims' room and nominates the waiting pod, unless the policy only observes.
    fn carry_out(
        &mut self,
        ledger: &mut Ledger,
        nominations: &mut Nominations,
        Plan { victims, nomination }: Plan,
        claim: Claim,
        now: Time,
    ) -> Option<Action> {
        let enforce = ledger.policy().preemption.mode == PreemptionMode::Enforce;
        let with_queue = |uid: &Uid| {
            let (entry, app) = ledger.pod_and_app(uid)?;
            Some((entry.pod.reference(), ledger.queues()[app.leaf].path.clone()))
        };
        let (app, (beneficiary, queue)) = (ledger.app(&nomination.app)?, with_queue(&nomination.ask.pod)?);
        let claimant = Claimant::new(ledger, (app.leaf, app.partition), claim, &app.job.key);
        let pods: Vec<_> = victims.iter().filter_map(Victim::pod).filter_map(with_queue).collect();
        if enforce {
            let message = match claim.is_within_queue() {
                true => format!("lost pods to {}", claim.as_str()),
                false => format!("lost pods to the {} of queue {queue}", claim.as_str()),
            };
            victims.iter().for_each(|victim| take_room(ledger, victim, &message, now));
            nominations.add(nomination);
        }
        (!pods.is_empty()).then(|| {
            self.starved.set_reported(claimant, !enforce);
            Action::Preempt(Preemption { beneficiary, queue, claim, victims: pods, enforce })
        })
    }
}

/// Records in the ledger that a victim gives up its room.
fn take_room(ledger: &mut Ledger, victim: &Victim, message: &str, now: Time) {
    match victim {
        Victim::Slot(app, node) => ledger.forfeit_slot(app, node),
        Victim::Pod(uid) => {
            let Some(app) = ledger.pod(uid).map(|pod| pod.job.key.clone()) else { return };
            ledger.edit_pod(uid, |pod| pod.deletion_requested = Some(now));
            ledger.edit_history(&app, |history| cost::note_loss(history, message, now));
        }
    }
}
