//! Chooses the fewest and cheapest pods whose eviction lets an ask fit. It does not change the ledger.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::allocator::grant::{Nomination, Nominations};
use crate::allocator::ledger::{App, Ask, Ledger, QueueId, ROOT, set_hashed};
use crate::allocator::limits::asks::is_owed_an_executor;
use crate::allocator::limits::queues::headroom;
use crate::allocator::model::{AppKey, Arrival, Name, Shape, Time, Uid};
use crate::policy::{DriverPreemption, Role};
use crate::resources::{PODS, Resources};

/// The search for a node stops once this many could be cleared.
const NODES_COMPARED: usize = 100;

#[derive(Debug, Clone)]
pub enum Victim {
    Pod(Uid),
    /// Room that is held for an executor; taking it evicts nobody.
    Slot(AppKey, Option<Name>),
}

impl Victim {
    pub fn pod(&self) -> Option<&Uid> {
        if let Self::Pod(uid) = self { Some(uid) } else { None }
    }
}

/// The victims that make room for one ask, and the nomination that keeps the room for it.
pub struct Plan {
    pub victims: Vec<Victim>,
    pub nomination: Nomination,
}

/// How much an eviction hurts its job, from the least to the most. The minimum is its first executors.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Harm {
    AboveMinimum,
    WithinMinimum,
    LastExecutor,
    Driver,
}

struct Candidate<'a> {
    victim: Victim,
    app: &'a App,
    /// Its application's index in `remaining`.
    owner: usize,
    node: Option<&'a Name>,
    requests: &'a Resources,
    is_driver: bool,
    /// `None` for a slot, which is newer than any pod.
    age: Option<Reverse<Arrival>>,
    is_taken: bool,
}

/// A partition as it will be once the terminating pods and the chosen victims are gone, and the
/// nominated pods have come.
pub struct VictimSearch<'a> {
    ledger: &'a Ledger,
    partition: usize,
    candidates: Vec<Candidate<'a>>,
    by_node: HashMap<&'a Name, Vec<usize>>,
    freed_on: HashMap<Name, Resources>,
    freed_in: HashMap<QueueId, Resources>,
    /// Executors and slots that each application has left.
    remaining: Vec<i64>,
    /// The queues that are above their guarantees.
    above: HashSet<QueueId>,
    /// Pods on their way out, with their nodes.
    terminating: Vec<(Option<&'a Name>, Uid)>,
    /// The candidates that have been chosen for the ask at hand.
    taken: Vec<usize>,
}

impl<'a> VictimSearch<'a> {
    pub fn new(ledger: &'a Ledger, nominations: &Nominations, partition: usize, now: Time) -> Self {
        let (by_node, freed_on, freed_in, remaining) = Default::default();
        let mut search = Self {
            ledger,
            partition,
            candidates: Vec::new(),
            by_node,
            freed_on,
            freed_in,
            remaining,
            above: HashSet::default(),
            terminating: Vec::new(),
            taken: Vec::new(),
        };
        ledger.queues().downward().into_iter().for_each(|id| search.update_above(id));
        for (entry, app) in ledger.pod_index().terminating.iter().filter_map(|uid| ledger.pod_and_app(uid)) {
            if app.partition == partition && entry.grant.is_some() && entry.is_about_to_go(now) {
                search.free(app.leaf, entry.node(), &entry.charge(), 1);
                search.terminating.push((entry.node(), entry.pod.uid.clone()));
            }
        }
        for nomination in nominations.iter() {
            let Some(app) = ledger.app(&nomination.app).filter(|app| app.partition == partition) else {
                continue;
            };
            search.free(app.leaf, None, &nomination.ask.total, -1);
            nomination
                .nodes
                .iter()
                .for_each(|(node, room)| *search.freed_on.entry(node.clone()).or_default() -= room);
        }
        // A plan fills a queue only up to its guarantee, so only queues that are above it now can have victims.
        let may_lose = |app: &App| {
            app.partition == partition && search.above.contains(&app.leaf) && ledger.is_preemptible(app)
        };
        ledger.apps_where(may_lose).into_iter().for_each(|app| search.add_app(app, now));
        search
    }

    /// Notes whether a queue is above its guarantee.
    fn update_above(&mut self, id: QueueId) {
        let account = self.ledger.account(id, self.partition);
        let used = self.freed_in.get(&id).map_or_else(|| account.used.clone(), |freed| &account.used - freed);
        set_hashed(
            &mut self.above,
            &id,
            !self.ledger.policy().counted(&used).fits(&account.bounds.guarantee),
        );
    }

    fn add_app(&mut self, app: &'a App, now: Time) {
        let (ledger, owner) = (self.ledger, self.remaining.len());
        let slots =
            app.hold.iter().flat_map(|hold| hold.slots.iter().map(|node| (node, &hold.shape.requests)));
        let mut found: Vec<_> = slots
            .map(|(node, requests)| {
                let victim = Victim::Slot(app.job.key.clone(), node.clone());
                Candidate {
                    victim,
                    app,
                    owner,
                    node: node.as_ref(),
                    requests,
                    is_driver: false,
                    age: None,
                    is_taken: false,
                }
            })
            .collect();
        let mut remaining = found.len() as i64;
        // The oldest are granted first, so this seldom reaches a backlog of executors.
        let charged = ledger.entries(app).filter(|entry| entry.is_charged()).take(app.pods.charged as usize);
        for entry in charged.filter(|entry| entry.grant.is_some() && !entry.is_lost) {
            let (pod, node, is_driver) = (&entry.pod, entry.node(), entry.pod.role == Role::Driver);
            if !entry.is_about_to_go(now) && pod.terminating.is_none() {
                remaining += i64::from(!is_driver);
                if node.is_some()
                    && now >= entry.no_eviction_until
                    && (!is_driver || ledger.policy().preemption.drivers == DriverPreemption::LastResort)
                {
                    let (victim, age) = (Victim::Pod(pod.uid.clone()), Some(Reverse(pod.arrival)));
                    found.push(Candidate {
                        victim,
                        app,
                        owner,
                        node,
                        requests: &pod.shape.requests,
                        is_driver,
                        age,
                        is_taken: false,
                    });
                }
            }
        }
        self.remaining.push(remaining);
        for candidate in found {
            if let Some(node) = candidate.node {
                self.by_node.entry(node).or_default().push(self.candidates.len());
            }
            self.candidates.push(candidate);
        }
    }

    fn free(&mut self, leaf: QueueId, node: Option<&Name>, requests: &Resources, sign: i8) {
        let signed = requests.times(sign);
        for id in self.ledger.queues().upward(leaf) {
            *self.freed_in.entry(id).or_default() += &signed;
            self.update_above(id);
        }
        if let Some(node) = node {
            *self.freed_on.entry(node.clone()).or_default() += &signed;
        }
    }

    fn set_taken(&mut self, index: usize, is_taken: bool) {
        let Candidate { app, owner, node, requests, is_driver, .. } = self.candidates[index];
        let sign = if is_taken { 1 } else { -1 };
        self.candidates[index].is_taken = is_taken;
        self.free(app.leaf, node, requests, sign);
        self.remaining[owner] -= i64::from(if is_driver { 0 } else { sign });
    }

    fn room_on(&self, node: &Name) -> Resources {
        self.ledger
            .nodes()
            .get(node)
            .map(|entry| &entry.free)
            .into_iter()
            .chain(self.freed_on.get(node))
            .sum()
    }

    fn room_in(&self, queue: QueueId) -> Resources {
        [headroom(self.ledger, queue, self.partition)].iter().chain(self.freed_in.get(&queue)).sum()
    }

    /// What evicting a candidate would cost, if it may be evicted: every queue from its leaf up to
    /// where its path meets the beneficiary's must be above its guarantee.
    fn cost(&self, index: usize, beneficiary: &[QueueId]) -> Option<(Harm, Option<Reverse<Arrival>>)> {
        let Candidate { app, owner, requests, is_driver, age, is_taken, .. } = self.candidates[index];
        let mut own_queues = self.ledger.queues().upward(app.leaf).take_while(|id| !beneficiary.contains(id));
        if is_taken || beneficiary.contains(&app.leaf) || !own_queues.all(|id| self.above.contains(&id)) {
            return None;
        }
        let freed = self.freed_in.get(&app.leaf).map_or(0, |freed| freed.get(PODS));
        let is_last_of_leaf =
            !is_driver && self.ledger.account(app.leaf, self.partition).executors() - freed <= 1;
        if is_last_of_leaf && is_owed_an_executor(self.ledger, app, requests) {
            return None;
        }
        let harm = match self.remaining[owner] {
            _ if is_driver => Harm::Driver,
            ..=1 => Harm::LastExecutor,
            count if count <= i64::from(app.first_executors) => Harm::WithinMinimum,
            _ => Harm::AboveMinimum,
        };
        Some((harm, age))
    }

    /// Takes the cheapest of `among` until `needed` fits into `room`, then spares those that turn
    /// out not to be needed. Returns the taken ones with their costs, or takes none.
    fn clear(
        &mut self,
        among: &[usize],
        needed: &Resources,
        room: impl Fn(&Self) -> Resources,
        beneficiary: &[QueueId],
    ) -> Option<Vec<(usize, Harm)>> {
        let mut chosen = Vec::new();
        loop {
            let room = room(self);
            if needed.fits(&room) {
                break;
            }
            let helpful = among.iter().copied().filter(|index| {
                needed.lacking(&room).any(|name| self.candidates[*index].requests.get(name) > 0)
            });
            let Some(((harm, _), index)) =
                helpful.filter_map(|index| Some((self.cost(index, beneficiary)?, index))).min()
            else {
                chosen.into_iter().for_each(|(index, _)| self.set_taken(index, false));
                return None;
            };
            self.set_taken(index, true);
            chosen.push((index, harm));
        }
        chosen.reverse();
        chosen.retain(|(index, _)| {
            self.set_taken(*index, false);
            let is_needed = !needed.fits(&room(self));
            if is_needed {
                self.set_taken(*index, true);
            }
            is_needed
        });
        Some(chosen)
    }

    fn clear_queue(&mut self, queue: QueueId, needed: &Resources, beneficiary: &[QueueId]) -> Option<()> {
        if !needed.fits(&self.room_in(queue)) {
            let is_inside = |index: &usize| {
                self.ledger.queues().upward(self.candidates[*index].app.leaf).any(|id| id == queue)
            };
            let among: Vec<_> = (0..self.candidates.len()).filter(is_inside).collect();
            let chosen = self.clear(&among, needed, |search| search.room_in(queue), beneficiary)?;
            self.taken.extend(chosen.into_iter().map(|(index, _)| index));
        }
        Some(())
    }

    /// Clears the node on which the pod fits at the least harm. Ties go to the node with the fewest
    /// evictions, and then to that with the newest victims.
    fn clear_node(&mut self, shape: &Shape, beneficiary: &[QueueId]) -> Option<Name> {
        let (ledger, partition) = (self.ledger, self.partition);
        let nodes = || {
            ledger
                .nodes()
                .emptiest(partition)
                .filter(|(_, entry)| entry.admits(partition, shape))
                .map(|(name, _)| name)
        };
        if let Some(node) = nodes().filter(|node| shape.requests.fits(&self.room_on(node))).last() {
            return Some(node.clone());
        }
        let cheapest = |node: &'a Name| {
            Some((
                self.by_node.get(node)?.iter().filter_map(|index| self.cost(*index, beneficiary)).min()?,
                node,
            ))
        };
        let mut ranked: Vec<_> = nodes().filter_map(cheapest).collect();
        ranked.sort();
        let trials = ranked.into_iter().filter_map(|(_, node)| {
            let among = self.by_node.get(node)?.clone();
            let chosen = self.clear(&among, &shape.requests, |search| search.room_on(node), beneficiary)?;
            chosen.iter().for_each(|(index, _)| self.set_taken(*index, false));
            let ages = || chosen.iter().filter_map(|(index, _)| self.candidates[*index].age);
            Some(((chosen.iter().map(|(_, harm)| *harm).max(), ages().count(), ages().max()), node, chosen))
        });
        let (_, node, chosen) = trials.take(NODES_COMPARED).min()?;
        for (index, _) in chosen {
            self.set_taken(index, true);
            self.taken.push(index);
        }
        Some(node.clone())
    }

    /// Finds room for the whole ask with at most `budget` victims, or changes nothing.
    pub fn make_room(&mut self, app: &App, ask: Arc<Ask>, budget: usize) -> Option<Plan> {
        let (leaf, mut places) = (app.leaf, Vec::new());
        let is_possible = self.try_make_room(leaf, &ask, &mut places).is_some() && self.taken.len() <= budget;
        let taken = std::mem::take(&mut self.taken);
        if !is_possible {
            taken.into_iter().for_each(|index| self.set_taken(index, false));
            places.iter().for_each(|(node, room)| *self.freed_on.entry(node.clone()).or_default() += room);
            return None;
        }
        self.free(leaf, None, &ask.total, -1);
        let mut nodes: HashSet<&Name> = places.iter().map(|(node, _)| node).collect();
        for candidate in taken.iter().map(|index| &self.candidates[*index]) {
            if let Victim::Pod(uid) = &candidate.victim {
                self.terminating.push((candidate.node, uid.clone()));
                nodes.extend(candidate.node);
            }
        }
        let is_awaited =
            |node: &Option<&Name>| places.is_empty() || node.is_some_and(|node| nodes.contains(node));
        let awaits = self
            .terminating
            .iter()
            .filter(|(node, _)| is_awaited(node))
            .map(|(_, uid)| uid.clone())
            .collect();
        Some(Plan {
            victims: taken.iter().map(|index| self.candidates[*index].victim.clone()).collect(),
            nomination: Nomination { app: app.job.key.clone(), ask, nodes: places, awaits },
        })
    }

    /// Makes room under the caps first, since only victims below a cap help with it. Then it makes
    /// room on nodes, and last in the whole partition.
    fn try_make_room(&mut self, leaf: QueueId, ask: &Ask, places: &mut Vec<(Name, Resources)>) -> Option<()> {
        let (ledger, partition) = (self.ledger, self.partition);
        let (path, needed) =
            (ledger.queues().upward(leaf).collect::<Vec<_>>(), ledger.policy().counted(&ask.total));
        for queue in path.iter().filter(|id| ledger.account(**id, partition).has_cap) {
            self.clear_queue(*queue, &needed, &path)?;
        }
        // The larger shape goes first, since the smaller one may fit into what that leaves.
        let mut members: Vec<_> = ask.gang.members().filter(|_| !ledger.is_autoscaled(partition)).collect();
        members.sort_by_key(|shape| Reverse((shape.requests.cpu(), shape.requests.memory())));
        for shape in members {
            let node = self.clear_node(shape, &path)?;
            *self.freed_on.entry(node.clone()).or_default() -= &shape.requests;
            places.push((node, shape.requests.clone()));
        }
        self.clear_queue(ROOT, &needed, &path)
    }
}
