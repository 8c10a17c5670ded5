//! Chooses the fewest and cheapest pods whose eviction lets an ask fit. It does not change the ledger.

use std::cmp::Reverse;
use std::iter::{once, repeat};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::cost::Cost;
use super::prospect::{Beneficiary, Losers, Prospect, Victim};
use crate::allocator::grant::{Nomination, Nominations};
use crate::allocator::ledger::{App, Ask, Gang, Ledger, QueueId, ROOT};
use crate::allocator::limits::placement::choices;
use crate::allocator::model::{AppKey, Claim, Name, Shape, Time};
use crate::policy::Role;
use crate::resources::Resources;

/// The search for a node stops once this many could be cleared.
const NODES_COMPARED: usize = 100;
/// After this many refusals by kube-scheduler in a row, an application waits for room that comes free.
const MOST_REFUSALS: u8 = 8;

/// The victims that make room for one ask, and the nomination that keeps the room for it.
pub struct Plan {
    pub victims: Vec<Victim>,
    pub nomination: Nomination,
}

pub struct VictimSearch<'a> {
    prospect: Prospect<'a>,
    /// The nodes that are being cleared for each application.
    cleared_for: HashMap<AppKey, Vec<Name>>,
    /// The candidates that have been chosen for the ask at hand.
    taken: Vec<usize>,
}

impl<'a> VictimSearch<'a> {
    pub fn new(
        ledger: &'a Ledger,
        nominations: &Nominations,
        (claim, partition): (Claim, usize),
        losers: Losers<'a>,
        now: Time,
    ) -> Self {
        let prospect = Prospect::new(ledger, nominations, (claim, partition), losers, now);
        let mut search = Self { prospect, cleared_for: HashMap::default(), taken: Vec::new() };
        for nomination in nominations.iter() {
            if let Some(app) = ledger.app(&nomination.app).filter(|app| app.partition == partition) {
                search.note_cleared(app, &nomination.nodes);
            }
        }
        search
    }

    pub fn retry_at(&self) -> Option<Time> {
        self.prospect.retry_at
    }

    /// Takes the cheapest of `among` until `needed` fits into `room`, then spares those that turn
    /// out not to be needed. Returns the taken ones with their costs, or takes none.
    fn clear(
        &mut self,
        among: &[usize],
        needed: &Resources,
        room: impl Fn(&Prospect<'a>) -> Resources,
        beneficiary: &Beneficiary<'a>,
    ) -> Option<Vec<(usize, Cost)>> {
        let mut chosen = Vec::new();
        loop {
            let room = room(&self.prospect);
            if needed.fits(&room) {
                break;
            }
            let helpful = among.iter().copied().filter(|index| {
                needed.lacking(&room).any(|name| self.prospect.candidates()[*index].requests.get(name) > 0)
            });
            let Some((cost, index)) =
                helpful.filter_map(|index| Some((self.prospect.cost(index, beneficiary)?, index))).min()
            else {
                chosen.into_iter().for_each(|(index, _)| self.prospect.set_taken(index, false));
                return None;
            };
            self.prospect.set_taken(index, true);
            chosen.push((index, cost));
        }
        chosen.reverse();
        chosen.retain(|(index, _)| {
            self.prospect.set_taken(*index, false);
            let is_needed = !needed.fits(&room(&self.prospect));
            if is_needed {
                self.prospect.set_taken(*index, true);
            }
            is_needed
        });
        Some(chosen)
    }

    fn clear_queue(
        &mut self,
        queue: QueueId,
        needed: &Resources,
        beneficiary: &Beneficiary<'a>,
    ) -> Option<()> {
        if !needed.fits(&self.prospect.room_in(queue)) {
            let is_inside = |index: &usize| {
                self.prospect
                    .ledger
                    .queues()
                    .upward(self.prospect.candidates()[*index].app.leaf)
                    .any(|id| id == queue)
            };
            let among: Vec<_> = (0..self.prospect.candidates().len()).filter(is_inside).collect();
            let chosen = self.clear(&among, needed, |prospect| prospect.room_in(queue), beneficiary)?;
            self.taken.extend(chosen.into_iter().map(|(index, _)| index));
        }
        Some(())
    }

    /// Clears the node on which the pod fits at the least harm, and from the jobs that have lost least of late.
    /// Ties go to the node with the fewest evictions, and then to the cheapest in all else.
    fn clear_node(&mut self, shape: &Shape, beneficiary: &Beneficiary<'a>) -> Option<Name> {
        let Prospect { ledger, partition, .. } = self.prospect;
        let nodes = || {
            ledger
                .nodes()
                .emptiest(partition)
                .filter(|(_, entry)| entry.admits(partition, shape))
                .map(|(name, _)| name)
        };
        if let Some(node) = nodes().filter(|node| shape.requests.fits(&self.prospect.room_on(node))).last() {
            return Some(node.clone());
        }
        let cheapest = |node: &'a Name| {
            Some((
                self.prospect
                    .on_node(node)
                    .iter()
                    .filter_map(|index| self.prospect.cost(*index, beneficiary))
                    .min()?,
                node,
            ))
        };
        let mut ranked: Vec<_> = nodes().filter_map(cheapest).collect();
        ranked.sort();
        let trials = ranked.into_iter().filter_map(|(_, node)| {
            let among = self.prospect.on_node(node).to_vec();
            let chosen =
                self.clear(&among, &shape.requests, |prospect| prospect.room_on(node), beneficiary)?;
            chosen.iter().for_each(|(index, _)| self.prospect.set_taken(*index, false));
            let costs = || chosen.iter().map(|(_, cost)| *cost);
            let worst = costs().map(|cost| (cost.priority, cost.harm, cost.recent_losses)).max();
            let pods = || costs().filter(|cost| cost.age.is_some());
            Some(((worst, pods().count(), pods().map(|cost| (cost.chosen, cost.age)).max()), node, chosen))
        });
        let (_, node, chosen) = trials.take(NODES_COMPARED).min()?;
        for (index, _) in chosen {
            self.prospect.set_taken(index, true);
            self.taken.push(index);
        }
        Some(node.clone())
    }

    fn note_cleared(&mut self, app: &App, places: &[(Name, Resources)]) {
        let nodes = places.iter().map(|(node, _)| node.clone());
        self.cleared_for.entry(app.job.key.clone()).or_default().extend(nodes);
    }

    /// Whether kube-scheduler has yet to show if it takes a node that was found for this application.
    fn has_open_plan(&self, app: &App) -> bool {
        self.cleared_for.contains_key(&app.job.key)
            || self.prospect.ledger.entries(app).any(|entry| entry.grant.is_some() && entry.node().is_none())
    }

    /// Finds room for the whole ask with at most `budget` victims, or changes nothing.
    ///
    /// An application that kube-scheduler has refused nodes gets one plan at a time, and only so many.
    pub fn make_room(&mut self, app: &'a App, ask: Arc<Ask>, budget: usize) -> Option<Plan> {
        let refusals = app.placement.refusals;
        if refusals >= MOST_REFUSALS || refusals > 0 && self.has_open_plan(app) {
            return None;
        }
        if self
            .prospect
            .holdings()
            .is_some_and(|holdings| !holdings.is_entitled(self.prospect.claim, app, &ask))
        {
            return None;
        }
        let gangs = choices(self.prospect.ledger, app, &ask.gang);
        gangs.iter().find_map(|gang| self.make_room_for(app, ask.clone(), gang, budget))
    }

    fn make_room_for(&mut self, app: &'a App, ask: Arc<Ask>, gang: &Gang, budget: usize) -> Option<Plan> {
        let (beneficiary, mut places) =
            (Beneficiary { app, path: self.prospect.ledger.queues().upward(app.leaf).collect() }, Vec::new());
        let is_possible = self.clear_user(&ask, &beneficiary).is_some()
            && self.try_make_room(&beneficiary, gang, &mut places).is_some()
            && self.taken.len() <= budget
            && !self.jumps_the_line(app, &ask);
        let taken = std::mem::take(&mut self.taken);
        if !is_possible {
            taken.into_iter().for_each(|index| self.prospect.set_taken(index, false));
            places.iter().for_each(|(node, room)| self.prospect.free_on(node, room));
            return None;
        }
        self.note_cleared(app, &places);
        self.prospect.free_from(app, &ask.total.times(-1));
        let mut nodes: HashSet<&Name> = places.iter().map(|(node, _)| node).collect();
        for index in &taken {
            let candidate = &self.prospect.candidates()[*index];
            if let Some(leaving) = candidate.victim.pod().map(|uid| (candidate.node, uid.clone())) {
                nodes.extend(leaving.0);
                self.prospect.terminating.push(leaving);
            }
        }
        let is_awaited = |node: &Option<&Name>| node.is_some_and(|node| nodes.contains(node));
        let awaits = self
            .prospect
            .terminating
            .iter()
            .filter(|(node, _)| is_awaited(node))
            .map(|(_, uid)| uid.clone())
            .collect();
        Some(Plan {
            victims: taken.iter().map(|index| self.prospect.candidates()[*index].victim.clone()).collect(),
            nomination: Nomination { app: app.job.key.clone(), ask, nodes: places, awaits },
        })
    }

    /// Whether a claim inside a queue would only take free room, which goes by the order of the queues.
    fn jumps_the_line(&self, app: &App, ask: &Ask) -> bool {
        self.prospect.claim.is_within_queue()
            && self.taken.is_empty()
            && !self.prospect.ledger.policy().counted(&ask.total).fits(&self.prospect.freed_in(app.leaf))
    }

    /// A user who is at a limit gives up as much as the ask takes.
    fn clear_user(&mut self, ask: &Ask, beneficiary: &Beneficiary<'a>) -> Option<()> {
        let app = beneficiary.app;
        let Some(holdings) = self.prospect.holdings().filter(|holdings| !holdings.may_grow(app, ask)) else {
            return Some(());
        };
        let allowed = holdings.growth_of_user(app).at_least_zero();
        let room = |prospect: &Prospect<'a>| {
            &allowed - &prospect.holdings().map(|it| it.growth_of_user(app)).unwrap_or_default()
        };
        let among: Vec<_> = (0..self.prospect.candidates().len()).collect();
        let chosen =
            self.clear(&among, &self.prospect.ledger.policy().counted(&ask.total), room, beneficiary)?;
        self.taken.extend(chosen.into_iter().map(|(index, _)| index));
        Some(())
    }

    /// Makes room under the caps first, since only victims below a cap help with it. Then it makes
    /// room on nodes, and last in the whole partition.
    fn try_make_room(
        &mut self,
        beneficiary: &Beneficiary<'a>,
        gang: &Gang,
        places: &mut Vec<(Name, Resources)>,
    ) -> Option<()> {
        let (ledger, partition, app) = (self.prospect.ledger, self.prospect.partition, beneficiary.app);
        let needed = ledger.policy().counted(&gang.total());
        for queue in beneficiary.path.iter().filter(|id| ledger.account(**id, partition).has_cap) {
            self.clear_queue(*queue, &needed, beneficiary)?;
        }
        // The larger shape goes first, since the smaller one may fit into what that leaves.
        let first = if app.pods.driver.is_some() && !app.pods.is_driver_charged() {
            Role::Driver
        } else {
            Role::Executor
        };
        let mut members: Vec<_> = gang.members().zip(once(first).chain(repeat(Role::Executor))).collect();
        members.sort_by_key(|(shape, _)| Reverse((shape.requests.cpu(), shape.requests.memory())));
        let mut used = Vec::new();
        for (shape, role) in members {
            let node = self.clear_node_for(beneficiary, role, shape, &used)?;
            used.extend((role == Role::Executor).then(|| node.clone()));
            self.prospect.free_on(&node, &shape.requests.times(-1));
            places.push((node, shape.requests.clone()));
        }
        self.clear_queue(ROOT, &needed, beneficiary)
    }

    /// Nobody is evicted from a node that kube-scheduler has refused such a pod. An executor that keeps
    /// apart gets a node without its like, which the plan at hand has `used` too. If there is none, it
    /// may yet keep apart only from other pods, so one shared node is tried.
    fn clear_node_for(
        &mut self,
        beneficiary: &Beneficiary<'a>,
        role: Role,
        shape: &Shape,
        used: &[Name],
    ) -> Option<Name> {
        let app = beneficiary.app;
        let refused = app.placement.refused(role);
        let open = shape.placed(|placement| placement.refused = refused.cloned());
        if role == Role::Driver || !shape.constraints.keeps_apart {
            return self.clear_node(&open, beneficiary);
        }
        let charged =
            self.prospect.ledger.entries(app).filter(|entry| entry.pod.role == role && entry.is_charged());
        let taken = charged.filter_map(|entry| entry.node().or(entry.reserved_node.as_ref()));
        let planned = self.cleared_for.get(&app.job.key);
        let shunned = taken
            .chain(used)
            .chain(planned.into_iter().flatten())
            .chain(refused.into_iter().flat_map(|nodes| &**nodes));
        let apart = shape.placed(|placement| placement.refused = Some(Arc::new(shunned.cloned().collect())));
        let may_share = refused.is_none() && !self.has_open_plan(app);
        self.clear_node(&apart, beneficiary)
            .or_else(|| may_share.then(|| self.clear_node(&open, beneficiary))?)
    }
}
