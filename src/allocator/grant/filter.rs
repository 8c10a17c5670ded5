//! Which of the nodes that kube-scheduler offers a granted pod may use, and how each scores.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::allocator::ledger::{Ledger, NodeEntry, PodEntry};
use crate::allocator::limits::placement::shape_of;
use crate::allocator::model::{Name, SOFT_TAINT, Shape, Time, Uid};
use crate::policy::Scoring;
use crate::resources::{Amount, Resources, float, is_extended};

/// A granted pod for which no offered node was free is woken after this long.
const WAKE_AFTER: Duration = Duration::from_secs(2);
const MAX_SCORE: i64 = 10;

/// Why a pod may not use a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NodeVeto {
    Unusable,
    Held,
}

impl NodeVeto {
    pub fn message(self) -> &'static str {
        match self {
            Self::Unusable => "node(s) are excluded, not ready, or outside the job's partition or zone",
            Self::Held => "node(s) have their room held for other Spark pods",
        }
    }
}

/// The pod that is being scheduled.
struct Candidate<'a> {
    entry: &'a PodEntry,
    partition: usize,
    /// Its shape with its placement.
    shape: Shape,
    scoring: Scoring,
    /// The extended resources that it asks for. They count towards a node's fullness, as CPU and memory do.
    devices: Vec<(&'a str, Amount)>,
}

impl<'a> Candidate<'a> {
    fn new(ledger: &'a Ledger, uid: &Uid) -> Option<Self> {
        let (entry, app) = ledger.pod_and_app(uid)?;
        let devices = entry.pod.shape.requests.iter().filter(|(name, _)| is_extended(name)).collect();
        let (partition, shape) = (app.partition_of(entry.pod.role), shape_of(ledger, app, entry));
        // kube-scheduler offers a node that it has refused before only if that suits the pod now.
        let shape = shape.placed(|placement| placement.refused = None);
        Some(Self { entry, partition, shape, scoring: ledger.settings(app).scoring, devices })
    }

    fn has_reserved(&self, name: &str) -> bool {
        self.entry.reserved_node.as_deref() == Some(name)
    }

    fn may_use(&self, node: &NodeEntry) -> bool {
        let placement = &self.shape.constraints.placement;
        node.usable_in == Some(self.partition)
            && node.node.as_ref().is_some_and(|known| placement.admits(known, node.is_spot))
    }

    /// Its requests with those of the pods that filter has let through, which may yet land on any node.
    fn with_others(&self, ledger: &Ledger) -> Resources {
        &ledger.pod_index().passed_filter
            + &self.entry.pod.shape.requests.times(!self.entry.has_passed_filter())
    }

    fn check(&self, name: &str, node: Option<&NodeEntry>, with_others: &Resources) -> Result<(), NodeVeto> {
        let node = node.filter(|node| self.may_use(node)).ok_or(NodeVeto::Unusable)?;
        let is_open = node.reserved.is_zero() || self.has_reserved(name) || with_others.fits(&node.free);
        if is_open { Ok(()) } else { Err(NodeVeto::Held) }
    }

    /// How full the node would be with the pod, from 0 to 1.
    fn fullness(&self, name: &str, node: &NodeEntry) -> Option<f64> {
        let (size, requests) = (&node.node.as_ref()?.allocatable, &self.entry.pod.shape.requests);
        let is_counted = self.has_reserved(name);
        let fill = |free: Amount, request: Amount, size: Amount| {
            1.0 - float((free - if is_counted { 0 } else { request }).max(0)) / float(size.max(1))
        };
        let cpu = fill(node.free.cpu(), requests.cpu(), size.cpu());
        let memory = fill(node.free.memory(), requests.memory(), size.memory());
        let devices =
            self.devices.iter().map(|(name, request)| fill(node.free.get(name), *request, size.get(name)));
        Some(devices.fold(cpu.max(memory).max(0.0), f64::max))
    }

    fn score(&self, name: &str, node: &NodeEntry) -> Option<i64> {
        let score = (self.fullness(name, node)? * MAX_SCORE as f64 + 0.5) as i64;
        Some(if self.scoring == Scoring::Pack { score } else { MAX_SCORE - score })
    }
}

/// Looks the nodes up in a loop of their own, in which the processor can wait for many cache misses at once.
fn look_up<'a, 'n>(
    ledger: &'a Ledger,
    names: &[&'n str],
) -> impl Iterator<Item = (&'n str, Option<&'a NodeEntry>)> {
    names.iter().copied().zip(names.iter().map(|name| ledger.nodes().get(name)).collect::<Vec<_>>())
}

/// Takes kube-scheduler's word that these nodes suit a pod which it has refused before, at least
/// once they have room.
pub fn note_suitable(ledger: &mut Ledger, uid: &Uid, nodes: &[&str]) {
    let Some((entry, app)) = ledger.pod_and_app(uid).filter(|(entry, _)| entry.is_misplaced) else { return };
    let (key, role) = (app.job.key.clone(), entry.pod.role);
    if app.placement.refused(role).is_some_and(|refused| nodes.iter().any(|node| refused.contains(*node))) {
        let forget = |refused: &mut BTreeSet<Name>| nodes.iter().for_each(|node| _ = refused.remove(*node));
        ledger.edit_placement(&key, |placement| placement.edit_refused(role, forget));
    }
}

/// Picks one offered node for a granted pod: its reserved node, or else the best by `scoring` of those
/// that [`filter_nodes`] would pass, which then becomes its reserved node.
///
/// `None` leaves the choice to kube-scheduler. That happens where only nodes with a soft taint have
/// room, and for a pod that comes again, since the first choice may be why it does.
pub fn choose_node(ledger: &mut Ledger, uid: &Uid, offered: &[&str], now: Time) -> Option<usize> {
    let pod = Candidate::new(ledger, uid)?;
    if pod.entry.passed_filter.is_some() || pod.entry.pod.unschedulable {
        return None;
    }
    let is_suitable = |node: &&NodeEntry| {
        pod.may_use(node)
            && node.node.iter().flat_map(|node| &node.taints).all(|taint| taint.effect != SOFT_TAINT)
    };
    let reserved = offered.iter().position(|name| pod.has_reserved(name));
    let reserved = reserved.filter(|index| ledger.nodes().get(offered[*index]).filter(is_suitable).is_some());
    let chosen = reserved.or_else(|| {
        let (with_others, mut best) = (pod.with_others(ledger), None);
        for (index, (name, node)) in look_up(ledger, offered).enumerate() {
            let Some(node) = node.filter(is_suitable) else { continue };
            let Some(fullness) = pod.fullness(name, node) else { continue };
            let is_favoured = pod.shape.constraints.placement.favours(node.is_spot);
            let merit = (is_favoured, if pod.scoring == Scoring::Pack { fullness } else { -fullness });
            if best.is_none_or(|(_, to_beat)| merit > to_beat)
                && pod.entry.pod.shape.requests.fits(&node.free)
                && pod.check(name, Some(node), &with_others).is_ok()
            {
                best = Some((index, merit));
            }
        }
        best.map(|(index, _)| index)
    })?;
    ledger.note_filtered(uid, Some(offered[chosen].into()), None, now);
    Some(chosen)
}

/// Says of each offered node whether a granted pod may use it without taking room that is another's.
pub fn filter_nodes(
    ledger: &mut Ledger,
    uid: &Uid,
    offered: &[&str],
    now: Time,
) -> Vec<Result<(), NodeVeto>> {
    let Some(pod) = Candidate::new(ledger, uid) else { return vec![Err(NodeVeto::Unusable); offered.len()] };
    let with_others = pod.with_others(ledger);
    let mut results: Vec<_> =
        look_up(ledger, offered).map(|(name, node)| pod.check(name, node, &with_others)).collect();
    let mut reserved: Option<Name> = pod.entry.reserved_node.clone();
    let has_room = |node: &NodeEntry| pod.may_use(node) && pod.entry.pod.shape.requests.fits(&node.free);
    // If only one node is passed, the pod is certain to land there, so that node needs room for it alone.
    if results.iter().all(Result::is_err)
        && let Some(index) = offered.iter().position(|name| ledger.nodes().get(name).is_some_and(has_room))
    {
        (results[index], reserved) = (Ok(()), Some(offered[index].into()));
    }
    let wake_at = results.iter().all(Result::is_err).then(|| now + WAKE_AFTER);
    ledger.note_filtered(uid, reserved, wake_at, now);
    results
}

/// A pod that is not Spark's may go anywhere except onto room that is held.
pub fn filter_foreign(ledger: &Ledger, requests: &Resources, node: &str) -> Result<(), NodeVeto> {
    let is_held = |node: &NodeEntry| !node.reserved.is_zero() && !requests.fits(&node.free);
    if ledger.nodes().get(node).is_some_and(is_held) { Err(NodeVeto::Held) } else { Ok(()) }
}

/// Scores each node from 0 to 10: by how full it would be with the pod, or under `spread` how empty.
pub fn scores(ledger: &Ledger, uid: &Uid, nodes: &[&str]) -> Vec<i64> {
    let pod = Candidate::new(ledger, uid);
    let score = |(name, node): (&str, Option<&NodeEntry>)| pod.as_ref()?.score(name, node?);
    look_up(ledger, nodes).map(|offer| score(offer).unwrap_or(0)).collect()
}
