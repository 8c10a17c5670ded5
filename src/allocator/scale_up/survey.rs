//! Finds the pods of a partition that lack nothing but a node. It does not change the ledger.

use foldhash::{HashMap, HashSet};

use super::autoscaler::MOST_PROBES;
use crate::allocator::grant::Nominations;
use crate::allocator::ledger::{App, Ask, Gang, Ledger, PodEntry, Stage};
use crate::allocator::limits::asks::wanted_gang;
use crate::allocator::limits::growth::Coming;
use crate::allocator::limits::placement::{choices, shape_of, with_spot_under, zone_of};
use crate::allocator::model::{Barrier, Name, Pin, SpotUse, Time, Wait, ZONE_LABEL, Zone};
use crate::policy::{Labels, Role, Spot};
use crate::resources::Resources;

/// How many pods of one application are looked at beyond the window.
const LOOK_AHEAD: usize = 60;

/// A pod that could be a probe.
pub struct Candidate<'a> {
    pub entry: &'a PodEntry,
    pub app: &'a App,
    pub pin: Pin,
    /// It is one of the executors that start together, which an autoscaler has to see all at once.
    pub is_in_gang: bool,
}

/// How an application that lacks only nodes stands.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Lack {
    /// Other applications' probes ask for it too.
    Gated,
    Probing,
    Hopeless,
}

/// A probe of an earlier leader counts from its creation.
pub fn probing_since(entry: &PodEntry) -> Time {
    entry.probed.unwrap_or(entry.pod.arrival.created)
}

/// Pods of one kind are served by the same nodes, as far as their requests and selectors tell.
pub type Kind = (Resources, Labels, Spot, Option<Name>);

pub fn kind_of(ledger: &Ledger, app: &App, entry: &PodEntry) -> Kind {
    let (shape, zone) = (&entry.pod.shape, zone_of(ledger, app));
    let mut selector = shape.constraints.selector.clone();
    // A pin adds the job's zone, and must not make a probe another kind than the pods that it stands for.
    let own_zone = selector.remove(ZONE_LABEL).map(Name::from);
    let of_volumes = || Some(shape.constraints.zones()?.first()?.to_owned().into());
    (shape.requests.clone(), selector, app.job.spot, zone.or(own_zone).or_else(of_volumes))
}

pub struct Survey<'a> {
    pub ledger: &'a Ledger,
    partition: usize,
    coming: Coming<'a>,
    lacks_node: HashMap<Gang, bool>,
    /// The kinds of the probes that are out, and how many those are.
    pub kinds: HashSet<Kind>,
    pub probes: usize,
    /// The probes that a limit holds by now.
    pub held: Vec<&'a PodEntry>,
    /// The kinds for which no node has come in time, and that none of today's nodes could take.
    hopeless: HashSet<Kind>,
    /// The applications that lack only nodes. One can be listed twice, and then the first entry counts.
    pub lacking: Vec<(&'a App, Lack)>,
    /// In the order of their lines.
    pub candidates: Vec<Candidate<'a>>,
}

impl<'a> Survey<'a> {
    /// Takes in the probes that are out, oldest first.
    pub fn of_probes(
        ledger: &'a Ledger,
        partition: usize,
        probes: &[(&'a PodEntry, &'a App)],
        now: Time,
    ) -> Self {
        let (lacks_node, kinds, held, hopeless, lacking, candidates) = Default::default();
        let coming = Coming::new(ledger, partition);
        let mut survey = Self {
            ledger,
            partition,
            coming,
            lacks_node,
            kinds,
            probes: 0,
            held,
            hopeless,
            lacking,
            candidates,
        };
        for (entry, app) in probes.iter().copied() {
            let Ok(ask) = ask_of(ledger, app, entry) else { continue };
            if !survey.coming.allows(app, &ask.total, &ask.before_last()) {
                survey.held.push(entry);
                survey.probes += usize::from(!entry.is_parked);
            } else if !entry.is_parked {
                survey.add_probe(app, entry, &ask, now);
            }
        }
        survey
    }

    /// A hopeless probe goes on asking, but leaves its part of the limits and of the window to others.
    fn add_probe(&mut self, app: &'a App, entry: &PodEntry, ask: &Ask, now: Time) {
        let (ledger, kind) = (self.ledger, kind_of(self.ledger, app, entry));
        let is_overdue = now >= probing_since(entry) + ledger.policy().wait_for_nodes;
        let fits_no_node =
            || ledger.nodes().fitting_when_empty(self.partition, &Gang::single(&entry.pod.shape)).is_none();
        if self.kinds.insert(kind.clone()) && is_overdue && fits_no_node() {
            self.hopeless.insert(kind.clone());
        }
        if self.hopeless.contains(&kind) {
            self.lacking.push((app, Lack::Hopeless));
        } else {
            self.probes += 1;
            self.coming.add(app, &ask.total);
            self.lacking.push((app, Lack::Probing));
        }
    }

    /// Goes through the waiting applications. Once it has plenty of pods for a `window` of probes, it
    /// looks only at the first pod of each.
    pub fn add_waiting(&mut self, nominations: &Nominations, window: usize) {
        let ledger = self.ledger;
        let mut apps: Vec<_> = ledger
            .apps()
            .filter(|app| app.partition == self.partition && app.asks() && !app.is_moving)
            .collect();
        apps.sort_by_cached_key(|app| (app.stage != Stage::Active, app.stage == Stage::Accepted, app.rank()));
        for app in apps {
            let before = self.candidates.len();
            let has_plenty = self.probes >= window || before >= MOST_PROBES + window;
            self.add_app(app, nominations, if has_plenty { 1 } else { window + LOOK_AHEAD });
            self.lacking.extend((self.candidates.len() > before).then_some((app, Lack::Gated)));
        }
    }

    fn add_app(&mut self, app: &'a App, nominations: &Nominations, depth: usize) {
        let ledger = self.ledger;
        let together =
            app.placement.executors_follow.filter(|_| app.served_executors == 0).unwrap_or(0) as usize;
        // On few nodes every guarantee is small, and nearly every pod would count as borrowed.
        let borrows = app.job.spot == Spot::Borrowed;
        let guarantee =
            if borrows { self.coming.guarantee_with(app, &app.pods.demand) } else { Resources::default() };
        let entries = app.pods.asking.iter().filter_map(|(_, uid)| ledger.entry(uid));
        for (index, entry) in entries.enumerate().take(depth.max(together)) {
            let Ok(wanted) = wanted_gang(ledger, app, entry) else { return };
            // Later pods have to know the zone, which the first one's grant decides.
            if index > 0 && wanted.pod.constraints.placement.zone == Zone::Open {
                return;
            }
            let is_gated = entry.pod.barrier == Barrier::Gate && entry.probed.is_none();
            let is_hopeless =
                || !self.hopeless.is_empty() && self.hopeless.contains(&kind_of(self.ledger, app, entry));
            if !is_gated || nominations.contains(&entry.pod.uid) {
                continue;
            }
            match !is_hopeless() && self.lacks_node(app, &wanted) {
                true => {}
                false if app.pods.asking_shape.is_some() => return,
                false => continue,
            }
            let Ok(ask) = ask_of(ledger, app, entry) else { return };
            if !self.coming.allows(app, &ask.total, &ask.before_last()) {
                return;
            }
            let (pin, is_in_gang) =
                (self.pin_for(app, entry, &ask, &guarantee), together > 1 && index < together);
            self.coming.add(app, &ask.total);
            self.candidates.push(Candidate { entry, app, pin, is_in_gang });
        }
    }

    fn lacks_node(&mut self, app: &App, gang: &Gang) -> bool {
        let (ledger, partition) = (self.ledger, self.partition);
        *self.lacks_node.entry(gang.clone()).or_insert_with(|| {
            !choices(ledger, app, gang).iter().any(|gang| ledger.nodes().has_free_room(partition, gang))
        })
    }

    /// What makes an autoscaler buy the right node for this pod.
    fn pin_for(&self, app: &App, entry: &PodEntry, ask: &Ask, guarantee: &Resources) -> Pin {
        let more = &self.coming.in_leaf(app) + &ask.total;
        let shape = with_spot_under(self.ledger, app, &ask.gang.pod, &more, guarantee);
        let placement = &shape.constraints.placement;
        let wants_kind = entry.pod.role == Role::Executor
            && matches!(app.job.spot, Spot::Executors | Spot::Borrowed)
            && app.placement.takes_any_node_until.is_none()
            && !self.ledger.policy().spot_nodes.labels.iter().any(|(key, _)| shape.constraints.mentions(key));
        // A driver's node is bought where its executors' volumes are.
        let of_executors = || {
            let (own, allowed) =
                (shape.constraints.zones(), app.sizing.as_ref()?.executor.constraints.zones()?);
            allowed.into_iter().find(|zone| own.as_ref().is_none_or(|own| own.contains(zone))).map(Name::from)
        };
        let zone = if placement.zone == Zone::Open { of_executors() } else { placement.zone.name().cloned() };
        Pin { zone, spot: wants_kind.then_some(placement.spot == SpotUse::Prefer) }
    }
}

/// What granting this pod would charge. Each executor of a gang stands for itself.
fn ask_of(ledger: &Ledger, app: &App, entry: &PodEntry) -> Result<Ask, Wait> {
    let uid = &entry.pod.uid;
    Ok(match entry.pod.role {
        Role::Driver => Ask::new(uid, wanted_gang(ledger, app, entry)?),
        Role::Executor => Ask::new(uid, Gang::single(&shape_of(ledger, app, entry))),
    })
}
