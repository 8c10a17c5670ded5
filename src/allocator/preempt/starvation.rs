//! Who has a claim to room that others have, and since when.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashSet;

use super::entitlement::{entitled_asks, is_starved, open_asks};
use super::holdings::Holdings;
use crate::allocator::grant::Nominations;
use crate::allocator::ledger::{Ledger, QueueId, ROOT};
use crate::allocator::limits::fair_shares::FairShares;
use crate::allocator::model::{AppKey, Claim, Name, Time};
use crate::policy::{PreemptionMode, WithinQueue};

/// It has a leaf's path and a partition's name, which both outlast a change of policy.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Claimant {
    pub partition: String,
    pub claim: Claim,
    pub queue: Name,
    /// For a claim inside the queue.
    pub job: Option<AppKey>,
}

impl Claimant {
    pub fn new(ledger: &Ledger, (leaf, partition): (QueueId, usize), claim: Claim, job: &AppKey) -> Self {
        Self {
            job: claim.is_within_queue().then(|| job.clone()),
            ..Self::queue(ledger, (leaf, partition), claim)
        }
    }

    fn queue(ledger: &Ledger, (leaf, partition): (QueueId, usize), claim: Claim) -> Self {
        let (queue, partition) =
            (ledger.queues()[leaf].path.clone(), ledger.policy().partitions[partition].name.clone());
        Self { partition, claim, queue, job: None }
    }

    pub fn leaf(&self, ledger: &Ledger) -> Option<QueueId> {
        ledger.queues().find(&self.queue, true)
    }
}

/// How long a leaf waits with a claim before anything is evicted. `None` if it makes no such claim.
fn wait(ledger: &Ledger, leaf: QueueId, claim: Claim) -> Option<Duration> {
    let own = &ledger.queues()[leaf].spec.settings.preemption;
    let wait = match (claim, own.within_queue) {
        (Claim::MinCapacity, _) => own.min_capacity_after,
        (Claim::Guarantee, _) => own.after,
        (Claim::FairShare, _) => own.fair_share_after,
        (Claim::Priority | Claim::OwnPriority, WithinQueue::Priority)
        | (Claim::UserShare | Claim::OwnPriority, WithinQueue::Users)
        | (Claim::JobShare, WithinQueue::Jobs) => own.after.into_iter().chain(own.fair_share_after).min(),
        _ => None,
    };
    wait.map(|wait| wait.min(ledger.policy().preemption.longest_wait))
}

#[derive(Debug, Clone, Copy)]
struct Starvation {
    since: Time,
    /// In `observe` mode, whether the evictions that it calls for have been reported.
    is_reported: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Starved(BTreeMap<Claimant, Starvation>);

impl Starved {
    /// The leaf queues that are below their guarantees.
    #[cfg(test)]
    pub fn queues(&self) -> Vec<&Name> {
        self.0.keys().filter(|key| key.claim == Claim::Guarantee).map(|key| &key.queue).collect()
    }

    /// Notes which leaf queues are below their guarantees. It looks at those that have changed, or at `all`.
    pub fn note_guarantees(&mut self, ledger: &mut Ledger, nominations: &Nominations, all: bool, now: Time) {
        let (mut leaves, mut before) = (ledger.take_changed_leaves(), BTreeMap::new());
        if ledger.policy().preemption.mode == PreemptionMode::Disabled {
            return self.0.clear();
        }
        if all {
            leaves = ledger.queues().leaf_accounts();
            before.extend(self.0.extract_if(.., |key, _| key.claim == Claim::Guarantee));
        }
        for (leaf, partition) in leaves {
            let key = || Claimant::queue(ledger, (leaf, partition), Claim::Guarantee);
            if is_starved(ledger, nominations, leaf, partition) {
                self.insert(key(), &before, now);
            } else if !self.0.is_empty() {
                self.0.remove(&key());
            }
        }
    }

    fn insert(&mut self, key: Claimant, before: &BTreeMap<Claimant, Starvation>, now: Time) {
        let starvation = before.get(&key).copied().unwrap_or(Starvation { since: now, is_reported: false });
        self.0.entry(key).or_insert(starvation);
    }

    /// Notes all other claims. They depend on what every queue or job has, so this is done once in a round.
    pub fn note_shares(&mut self, ledger: &Ledger, nominations: &Nominations, now: Time) {
        let before = self.0.extract_if(.., |key, _| key.claim != Claim::Guarantee).collect();
        if ledger.policy().preemption.mode == PreemptionMode::Disabled {
            return;
        }
        for partition in 0..ledger.policy().partitions.len() {
            for key in claimants(ledger, nominations, partition, now) {
                self.insert(key, &before, now);
            }
        }
    }

    /// The claimants in a partition that have waited their time, and at least `patience`.
    pub fn due(&self, ledger: &Ledger, partition: &str, patience: Duration, now: Time) -> Vec<Claimant> {
        let enforce = ledger.policy().preemption.mode == PreemptionMode::Enforce;
        let is_due = |key: &Claimant, starvation: &Starvation| {
            let wait = key.leaf(ledger).and_then(|leaf| wait(ledger, leaf, key.claim));
            wait.is_some_and(|wait| now >= starvation.since + wait.max(patience))
                && (enforce || !starvation.is_reported)
        };
        let due =
            self.0.iter().filter(|(key, starvation)| key.partition == partition && is_due(key, starvation));
        due.map(|(key, _)| key.clone()).collect()
    }

    /// Every time at which a claimant may become due.
    pub fn deadlines<'a>(&'a self, ledger: &'a Ledger) -> impl Iterator<Item = Time> {
        let waits = self
            .0
            .iter()
            .filter_map(|(key, own)| Some((own.since, wait(ledger, key.leaf(ledger)?, key.claim)?)));
        waits.flat_map(|(since, wait)| [since + wait, since + ledger.policy().wait_for_nodes])
    }

    pub fn set_reported(&mut self, key: Claimant, is_reported: bool) {
        self.0.entry(key).and_modify(|starvation| starvation.is_reported = is_reported);
    }
}

/// Those with a claim other than to a guarantee.
fn claimants(ledger: &Ledger, nominations: &Nominations, partition: usize, now: Time) -> Vec<Claimant> {
    let (mut open, mut claims) = (vec![ROOT], Vec::new());
    while let Some(id) = open.pop() {
        let queue = &ledger.queues()[id];
        if ledger.account(id, partition).asking_below > 0 {
            open.extend(&queue.children);
            let made = |claim: &Claim| {
                queue.is_leaf && *claim != Claim::Guarantee && wait(ledger, id, *claim).is_some()
            };
            claims.extend(Claim::IN_ORDER.into_iter().filter(made).map(|claim| (id, claim)));
        }
    }
    let (within, between): (Vec<_>, Vec<_>) =
        claims.into_iter().partition(|(_, claim)| claim.is_within_queue());
    let mut found = Vec::new();
    if !between.is_empty() {
        let shares = FairShares::of(ledger, partition);
        for (leaf, claim) in between {
            if entitled_asks(ledger, nominations, (leaf, partition), claim, Some(&shares)).next().is_some() {
                found.push(Claimant::queue(ledger, (leaf, partition), claim));
            }
        }
    }
    if !within.is_empty() {
        let leaves: HashSet<_> = within.iter().map(|(leaf, _)| *leaf).collect();
        let holdings = Holdings::new(ledger, nominations, &leaves, partition, now);
        for (leaf, claim) in within {
            for app in ledger.account(leaf, partition).asking.iter().filter_map(|rank| ledger.app(&rank.app))
            {
                if open_asks(ledger, nominations, app)
                    .next()
                    .is_some_and(|ask| holdings.is_entitled(claim, app, &ask))
                {
                    found.push(Claimant::new(ledger, (leaf, partition), claim, &app.job.key));
                }
            }
        }
    }
    found
}
