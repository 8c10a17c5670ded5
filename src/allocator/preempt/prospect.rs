//! A partition as it will be once the terminating pods and the chosen victims are gone, and the nominated
//! pods have come. It knows which pods may go, and at what cost.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use super::cost::{Cost, Harm, recent_losses};
use super::holdings::{Holdings, priority};
use crate::allocator::grant::Nominations;
use crate::allocator::ledger::{App, Ledger, QueueId, set_hashed};
use crate::allocator::limits::asks::is_owed_an_executor;
use crate::allocator::limits::fair_shares::FairShares;
use crate::allocator::limits::queues::headroom;
use crate::allocator::model::{AppKey, Arrival, Claim, Name, Time, Uid};
use crate::policy::{DriverPreemption, Role};
use crate::resources::{PODS, Resources};

#[derive(Debug, Clone)]
pub enum Victim {
    Pod(Uid),
    /// Room that is held for an executor; taking it evicts nobody.
    Slot(AppKey, Name),
}

impl Victim {
    pub fn pod(&self) -> Option<&Uid> {
        if let Self::Pod(uid) = self { Some(uid) } else { None }
    }
}

/// Who has to give up room.
pub enum Losers<'a> {
    /// The queues above their fair shares, or with none given, above their guarantees.
    Above(Option<&'a FairShares>),
    /// Other jobs in the same leaf.
    Within(Holdings<'a>),
}

pub struct Candidate<'a> {
    pub victim: Victim,
    pub app: &'a App,
    /// Its application's index in `owners`.
    owner: usize,
    pub node: Option<&'a Name>,
    pub requests: &'a Resources,
    is_driver: bool,
    /// `None` for held room.
    age: Option<Reverse<Arrival>>,
    is_taken: bool,
}

/// An application that has candidates.
struct Owner {
    /// The executors and slots that it has left.
    remaining: i64,
    recent_losses: usize,
    /// How many of its pods are taken.
    chosen: usize,
}

/// The application that room is made for.
pub struct Beneficiary<'a> {
    pub app: &'a App,
    /// Its leaf, and the queues above.
    pub path: Vec<QueueId>,
}

pub struct Prospect<'a> {
    pub ledger: &'a Ledger,
    pub claim: Claim,
    pub partition: usize,
    losers: Losers<'a>,
    candidates: Vec<Candidate<'a>>,
    owners: Vec<Owner>,
    by_node: HashMap<&'a Name, Vec<usize>>,
    freed_on: HashMap<Name, Resources>,
    freed_in: HashMap<QueueId, Resources>,
    /// The queues that are above what they may keep.
    above: HashSet<QueueId>,
    /// Pods on their way out, with their nodes.
    pub terminating: Vec<(Option<&'a Name>, Uid)>,
    /// When `minRunTime` ends for the first pod that it keeps from being a candidate.
    pub retry_at: Option<Time>,
}

impl<'a> Prospect<'a> {
    pub fn new(
        ledger: &'a Ledger,
        nominations: &Nominations,
        (claim, partition): (Claim, usize),
        losers: Losers<'a>,
        now: Time,
    ) -> Self {
        let (candidates, owners, by_node, freed_on, freed_in, above, terminating, retry_at) =
            Default::default();
        let mut this = Self {
            ledger,
            claim,
            partition,
            losers,
            candidates,
            owners,
            by_node,
            freed_on,
            freed_in,
            above,
            terminating,
            retry_at,
        };
        ledger.queues().downward().into_iter().for_each(|id| this.update_above(id));
        for (entry, app) in ledger.pod_index().terminating.iter().filter_map(|uid| ledger.pod_and_app(uid)) {
            if app.partition_of(entry.pod.role) == partition
                && entry.grant.is_some()
                && entry.is_about_to_go(now)
            {
                this.free_in(app.leaf, &entry.charge());
                entry.node().inspect(|node| this.free_on(node, &entry.charge()));
                this.terminating.push((entry.node(), entry.pod.uid.clone()));
            }
        }
        for nomination in nominations.iter() {
            if let Some(app) = ledger.app(&nomination.app).filter(|app| app.partition == partition) {
                this.free_in(app.leaf, &nomination.ask.total.times(-1));
                nomination.nodes.iter().for_each(|(node, room)| this.free_on(node, &room.times(-1)));
            }
        }
        // A plan fills a queue only up to what it may keep, so only queues that are above that now have victims.
        let may_lose = |app: &App| {
            [app.partition, app.partition_of(Role::Driver)].contains(&partition)
                && this
                    .holdings()
                    .map_or_else(|| this.above.contains(&app.leaf), |holdings| holdings.contains(app))
                && ledger.is_preemptible(app)
        };
        ledger.apps_where(may_lose).into_iter().for_each(|app| this.add_app(app, now));
        this
    }

    /// `None` for a claim between queues.
    pub fn holdings(&self) -> Option<&Holdings<'a>> {
        if let Losers::Within(holdings) = &self.losers { Some(holdings) } else { None }
    }

    pub fn candidates(&self) -> &[Candidate<'a>] {
        &self.candidates
    }

    /// The indexes of the candidates on a node.
    pub fn on_node(&self, node: &Name) -> &[usize] {
        self.by_node.get(node).map_or(&[], Vec::as_slice)
    }

    fn update_above(&mut self, id: QueueId) {
        let Losers::Above(shares) = self.losers else { return };
        let account = self.ledger.account(id, self.partition);
        let kept = shares.and_then(|shares| shares.get(id)).unwrap_or(&account.present_guarantee);
        let used = self.freed_in.get(&id).map_or_else(|| account.used.clone(), |freed| &account.used - freed);
        set_hashed(&mut self.above, &id, !self.ledger.policy().counted(&used).fits(kept));
    }

    fn add_app(&mut self, app: &'a App, now: Time) {
        let (ledger, owner, rules) = (self.ledger, self.owners.len(), &self.ledger.policy().preemption);
        let candidate = |victim, node, requests, is_driver, age| Candidate {
            victim,
            app,
            owner,
            node,
            requests,
            is_driver,
            age,
            is_taken: false,
        };
        let mut found = Vec::new();
        if let Some(hold) = app.hold.as_ref().filter(|_| app.partition == self.partition) {
            let slot = |node: &Name| Victim::Slot(app.job.key.clone(), node.clone());
            found.extend(
                hold.slots
                    .iter()
                    .map(|node| candidate(slot(node), Some(node), &hold.shape.requests, false, None)),
            );
        }
        let mut remaining = found.len() as i64;
        let takes_drivers = rules.drivers == DriverPreemption::LastResort && !self.claim.is_within_queue();
        let min_run_time = ledger.settings(app).preemption.min_run_time.min(rules.longest_wait);
        // The oldest are granted first, so this seldom reaches a backlog of executors.
        let charged = ledger.entries(app).filter(|entry| entry.is_charged()).take(app.pods.charged as usize);
        for entry in charged.filter(|entry| entry.grant.is_some() && !entry.is_lost) {
            let (pod, node, is_driver) = (&entry.pod, entry.node(), entry.pod.role == Role::Driver);
            if entry.is_about_to_go(now) || pod.terminating.is_some() {
                continue;
            }
            remaining += i64::from(!is_driver);
            let is_here = node.is_some() && app.partition_of(pod.role) == self.partition;
            if !is_here || now < entry.no_eviction_until || is_driver && !takes_drivers {
                continue;
            }
            match pod.started.filter(|started| now.since(*started) < min_run_time) {
                Some(started) => {
                    self.retry_at = self.retry_at.into_iter().chain([started + min_run_time]).min()
                }
                None => {
                    let (victim, age) = (Victim::Pod(pod.uid.clone()), Some(Reverse(pod.arrival)));
                    found.push(candidate(victim, node, &pod.shape.requests, is_driver, age));
                }
            }
        }
        self.owners.push(Owner { remaining, recent_losses: recent_losses(&app.history, now), chosen: 0 });
        for candidate in found {
            if let Some(node) = candidate.node {
                self.by_node.entry(node).or_default().push(self.candidates.len());
            }
            self.candidates.push(candidate);
        }
    }

    /// Here and in the next two, a negative `room` is taken instead.
    pub fn free_on(&mut self, node: &Name, room: &Resources) {
        *self.freed_on.entry(node.clone()).or_default() += room;
    }

    fn free_in(&mut self, leaf: QueueId, room: &Resources) {
        for id in self.ledger.queues().upward(leaf) {
            *self.freed_in.entry(id).or_default() += room;
            self.update_above(id);
        }
    }

    pub fn free_from(&mut self, app: &'a App, room: &Resources) {
        self.free_in(app.leaf, room);
        if let Losers::Within(holdings) = &mut self.losers {
            holdings.change(app, &room.times(-1));
        }
    }

    pub fn set_taken(&mut self, index: usize, is_taken: bool) {
        let Candidate { app, owner, node, requests, is_driver, age, .. } = self.candidates[index];
        let sign: i8 = if is_taken { 1 } else { -1 };
        self.candidates[index].is_taken = is_taken;
        self.free_from(app, &requests.times(sign));
        node.inspect(|node| self.free_on(node, &requests.times(sign)));
        let owner = &mut self.owners[owner];
        owner.remaining -= i64::from(if is_driver { 0 } else { sign });
        owner.chosen = owner.chosen.saturating_add_signed(if age.is_some() { sign.into() } else { 0 });
    }

    pub fn room_on(&self, node: &Name) -> Resources {
        self.ledger
            .nodes()
            .get(node)
            .map(|entry| &entry.free)
            .into_iter()
            .chain(self.freed_on.get(node))
            .sum()
    }

    /// What a queue will have less than now.
    pub fn freed_in(&self, queue: QueueId) -> Resources {
        self.freed_in.get(&queue).cloned().unwrap_or_default()
    }

    pub fn room_in(&self, queue: QueueId) -> Resources {
        [headroom(self.ledger, queue, self.partition)].iter().chain(self.freed_in.get(&queue)).sum()
    }

    /// What evicting a candidate would cost, if it may be evicted. Between queues, every queue from its leaf up
    /// to where its path meets the beneficiary's must be above what it may keep.
    pub fn cost(&self, index: usize, beneficiary: &Beneficiary<'_>) -> Option<Cost> {
        let Candidate { app, owner, requests, is_driver, age, is_taken, .. } = self.candidates[index];
        let mut own_queues =
            self.ledger.queues().upward(app.leaf).take_while(|id| !beneficiary.path.contains(id));
        let yields = match (self.holdings(), app.leaf == beneficiary.app.leaf) {
            _ if is_taken => false,
            (Some(holdings), true) => holdings.yields(self.claim, app, beneficiary.app),
            (None, false) => own_queues.all(|id| self.above.contains(&id)),
            _ => false,
        };
        let freed = self.freed_in.get(&app.leaf).map_or(0, |freed| freed.get(PODS));
        let is_last_of_leaf =
            !is_driver && self.ledger.account(app.leaf, self.partition).executors() - freed <= 1;
        if !yields || is_last_of_leaf && is_owed_an_executor(self.ledger, app, requests) {
            return None;
        }
        let Owner { remaining, recent_losses, chosen } = self.owners[owner];
        let harm = match remaining {
            _ if is_driver => Harm::Driver,
            ..=1 => Harm::LastExecutor,
            count if count <= i64::from(app.first_executors) => Harm::WithinMinimum,
            _ => Harm::AboveMinimum,
        };
        let priority = if self.claim.is_within_queue() && self.claim != Claim::JobShare {
            priority(self.ledger, app)
        } else {
            0
        };
        let (recent_losses, chosen) = if age.is_some() { (recent_losses, chosen) } else { (0, 0) };
        Some(Cost { priority, harm, recent_losses, chosen, age })
    }
}
