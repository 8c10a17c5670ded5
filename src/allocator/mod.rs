//! The allocator makes every decision about room. It is told what happens in the cluster and what
//! time it is, and answers with [`Action`]s. It does no I/O, and the same input gives the same actions.
//!
//! The `ledger` holds the pods, applications, queues and nodes, and `limits` are functions that read
//! it. `grant`, `preempt`, `scale_up`, `timers` and `orders` each keep their own state and borrow the ledger.
//! This file owns those parts and runs them. `events` and `queries` pass calls on to them.

mod events;
mod grant;
pub mod ledger;
pub mod limits;
mod model;
mod orders;
mod preempt;
mod queries;
mod scale_up;
#[cfg(test)]
pub mod tests;
mod timers;

use std::sync::Arc;
use std::time::Duration;

pub use grant::filter::NodeVeto;
pub use ledger::Origin;
pub use limits::quotas::QuotaVerdict;
pub use model::*;
pub use orders::{ClientOrder, merge_orders};
pub use preempt::Preemptor;

use crate::policy::Policy;
use grant::{Grants, holds};
use ledger::recount::{Recount, Step};
use ledger::{Ledger, ReservedFor};
use orders::{ClientOrders, Moves};
use preempt::Excess;
use scale_up::ScaleUp;
use timers::Timers;

/// How often the timers and preemption run.
pub const ROUND: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Allocator {
    ledger: Ledger,
    grants: Grants,
    preemptor: Preemptor,
    excess: Excess,
    scale_up: ScaleUp,
    timers: Timers,
    moves: Moves,
    client_orders: ClientOrders,

    /// False on a replica that only mirrors what the leader writes on pods.
    is_deciding: bool,
    /// What the next tick returns.
    actions: Vec<Action>,
    last: LastPass,
}

#[derive(Debug, Default)]
struct LastPass {
    /// The ledger's epoch in the last pass.
    epoch: Option<u64>,
    round: Option<Time>,
    /// Whether the last pass was a round in which nothing changed.
    was_idle: bool,
}

impl Allocator {
    pub fn new(policy: Arc<Policy>) -> Self {
        Self {
            ledger: Ledger::new(policy),
            grants: Grants::default(),
            preemptor: Preemptor::default(),
            excess: Excess::default(),
            scale_up: ScaleUp::default(),
            timers: Timers::default(),
            moves: Moves::default(),
            client_orders: ClientOrders::default(),
            is_deciding: true,
            actions: Vec::new(),
            last: LastPass::default(),
        }
    }

    /// Decides what the events and the time call for. Call it after events, and every [`ROUND`].
    pub fn tick(&mut self, now: Time) -> Vec<Action> {
        // A clock that was set back must not stop the timers.
        let is_round = self.last.round.is_none_or(|last| now >= last + ROUND || now < last);
        if is_round {
            self.last.round = Some(now);
            self.run_timers(now);
        }
        if !self.is_deciding {
            self.ledger.divide_partitions();
            self.actions.clear();
        } else if is_round || self.ledger.has_changed() {
            self.pass(is_round, now);
        }
        std::mem::take(&mut self.actions)
    }

    fn run_timers(&mut self, now: Time) {
        let may_act = self.is_deciding && self.ledger.governed_since().is_some();
        for returned in self.timers.run(&mut self.ledger, may_act, &mut self.actions, now) {
            self.excess.insert(&returned, now, timers::RETURN_GRACE);
        }
        if !may_act {
            self.excess.clear();
        }
    }

    /// One scheduling pass. Only a pass that is a round evicts.
    fn pass(&mut self, is_round: bool, now: Time) {
        let Self { ledger, grants, preemptor, excess, scale_up, moves, actions, last, .. } = self;
        let had_events = ledger.take_changed();

        // Work out the room that there is. The last pass's reservations are made anew below.
        ledger.release_on_nodes(0);
        ledger.release_in_queues(ReservedFor::Nomination);
        ledger.divide_partitions();
        moves.renew(ledger, now);
        let is_new_epoch = last.epoch.replace(ledger.epoch()) != last.epoch;
        holds::trim(ledger, now);
        holds::repair_reserved_nodes(ledger, is_new_epoch);

        // Take room back, once the queues that are owed an executor have had what is free.
        grants.serve_owed_executors(ledger, actions, now);
        if is_round {
            excess.evict(ledger, actions, now);
            preemptor.run(
                ledger,
                grants.nominations_mut(),
                |name| scale_up.expects_nodes(name),
                actions,
                now,
            );
        }

        // Hand room out: first to the pods that it was kept for, then in queue order.
        grants.serve_nominated(ledger, actions, now);
        holds::fill(ledger, actions, now);
        if is_round && ledger.governed_since().is_some() {
            scale_up.run(ledger, grants.nominations(), actions, now);
        }
        grants.serve_queues(ledger, is_new_epoch, actions, now);

        preemptor.note_starvation(ledger, grants.nominations(), is_new_epoch, is_round, now);
        let has_changed = ledger.take_changed();
        last.was_idle = is_round && !had_events && !has_changed && actions.is_empty();
    }

    /// The first time after `now` at which a tick could do anything though no event has come.
    pub fn next_timer(&self, now: Time) -> Option<Time> {
        let is_idle = self.last.was_idle
            && !self.ledger.has_changed()
            && self.last.epoch == Some(self.ledger.epoch())
            && self.grants.nominations().is_empty()
            && self.moves.is_empty()
            && self.excess.is_empty();
        if !is_idle {
            return Some(now + ROUND);
        }
        let preemption = self.preemptor.next_timer(&self.ledger, self.last.round, now);
        self.timers
            .next_timer(&self.ledger, now)
            .into_iter()
            .chain(preemption)
            .min()
            .map(|due| due.max(now + ROUND))
    }

    /// Rebuilds the ledger from a complete list of pods. It forgets every decision that is not written
    /// on a pod, and keeps the applications' history.
    ///
    /// With `is_deciding`, the list must have been read after the last leader stopped. Without it,
    /// the ledger only mirrors what the leader writes.
    pub fn rebuild(&mut self, list: Vec<Observed>, is_deciding: bool, now: Time) {
        let (list, earlier) = self.ledger.clear(list);
        (self.grants, self.preemptor, self.excess, self.moves, self.actions, self.last) = Default::default();
        // The grants on the listed pods are believed, as they are by a replica that does not decide.
        self.is_deciding = false;
        self.replace_pods(list, now);
        self.is_deciding = is_deciding;
        self.ledger.inherit(earlier);
        self.timers.note_rebuild(now);
        self.client_orders.apply(&mut self.ledger);
        if is_deciding {
            self.ledger.presume_ungated_pods_granted(now);
        }
    }

    /// Works out every kept sum, index and remembered result again from the pods and nodes, and
    /// names each that differs. It changes nothing, and returns nothing unless there is a fault.
    #[cfg(any(test, feature = "bench"))]
    pub fn recount(&self) -> Vec<String> {
        let mut recount = Recount::new(&self.ledger);
        let mut found: Vec<_> = std::iter::from_fn(|| self.recount_step(&mut recount)).flatten().collect();
        found.sort();
        found
    }

    /// One short step of that. `None` at the end.
    pub fn recount_step(&self, recount: &mut Recount) -> Option<Vec<String>> {
        let (ledger, (step, mut found)) = (&self.ledger, recount.step(&self.ledger)?);
        match step {
            Step::Pods(slice) => found.extend(limits::asks::recount_asks(ledger, slice.apps(ledger))),
            Step::AppIndex => found.extend(self.moves.recount(ledger)),
            Step::Queues => found.extend(limits::queues::recount_turns(ledger)),
            Step::Loads | Step::Nodes | Step::PodIndex => {}
        }
        Some(found)
    }
}
