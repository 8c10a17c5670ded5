//! Plans a round's evictions for one kind of claim in one partition. It does not change the ledger.

use std::cmp::Reverse;
use std::sync::Arc;

use super::entitlement::{entitled_asks, open_asks};
use super::holdings::{Holdings, priority};
use super::prospect::Losers;
use super::starvation::Claimant;
use super::victims::{Plan, VictimSearch};
use crate::allocator::grant::Nominations;
use crate::allocator::ledger::{App, Ask, Ledger};
use crate::allocator::limits::fair_shares::FairShares;
use crate::allocator::limits::queues::precedence;
use crate::allocator::model::{Claim, Time};

/// A round gives up on a leaf queue after this many asks for which it finds no victims.
const MAX_FAILED_PLANS: usize = 16;

pub struct Round {
    pub now: Time,
    /// How many more pods may be evicted.
    pub budget: usize,
    /// When the first pod that `minRunTime` has protected loses that protection.
    pub retry_at: Option<Time>,
}

impl Round {
    /// The plans for claimants that all have this claim.
    pub fn plan(
        &mut self,
        ledger: &Ledger,
        nominations: &Nominations,
        (claim, partition): (Claim, usize),
        claimants: &[Claimant],
    ) -> Vec<Plan> {
        let mut leaves: Vec<_> = claimants.iter().filter_map(|key| key.leaf(ledger)).collect();
        leaves.dedup();
        leaves.sort_by_cached_key(|leaf| precedence(ledger, *leaf, partition));
        let shares =
            matches!(claim, Claim::MinCapacity | Claim::FairShare).then(|| FairShares::of(ledger, partition));
        let now = self.now;
        let new_search = || {
            let losers = match claim.is_within_queue() {
                true => Losers::Within(Holdings::new(
                    ledger,
                    nominations,
                    &leaves.iter().copied().collect(),
                    partition,
                    now,
                )),
                false => Losers::Above(shares.as_ref()),
            };
            VictimSearch::new(ledger, nominations, (claim, partition), losers, now)
        };
        let (mut search, mut plans) = (None, Vec::new());
        for leaf in leaves.iter().copied() {
            let mut failures = 0;
            // Returns whether the ask has got a plan, or `None` once the leaf's turn is over.
            let mut serve = |app, ask: Arc<Ask>| {
                if self.budget == 0 || failures == MAX_FAILED_PLANS {
                    return None;
                }
                // The first plan of a round may pass the budget, so that a driver with its first executors fits.
                let is_first = self.budget == ledger.policy().preemption.max_per_round as usize;
                let budget = if is_first { usize::MAX } else { self.budget };
                let plan = search.get_or_insert_with(new_search).make_room(app, ask, budget);
                self.budget = self.budget.saturating_sub(plan.as_ref().map_or(0, |plan| plan.victims.len()));
                failures += usize::from(plan.is_none());
                Some(plan.map(|plan| plans.push(plan)).is_some())
            };
            if claim.is_within_queue() {
                let path = &ledger.queues()[leaf].path;
                let own = &claimants[claimants.partition_point(|key| key.queue < *path)..];
                let own = own.iter().take_while(|key| key.queue == *path);
                let mut apps: Vec<&App> = own.filter_map(|key| ledger.app(key.job.as_ref()?)).collect();
                apps.retain(|app| (app.leaf, app.partition) == (leaf, partition));
                apps.sort_by_cached_key(|app| (Reverse(priority(ledger, app)), app.rank()));
                for app in apps {
                    open_asks(ledger, nominations, app).all(|ask| serve(app, ask) == Some(true));
                }
                continue;
            }
            let mut failed = None;
            for (app, ask) in entitled_asks(ledger, nominations, (leaf, partition), claim, shares.as_ref()) {
                match (failed != Some(&app.job.key)).then(|| serve(app, ask)) {
                    Some(None) => break,
                    Some(Some(false)) => failed = Some(&app.job.key),
                    _ => {}
                }
            }
        }
        self.retry_at = self.retry_at.into_iter().chain(search.and_then(|search| search.retry_at())).min();
        plans
    }
}
