//! Answers to kube-scheduler and to admission: may this pod run, where, and may it grow?

use std::time::Duration;

use super::Allocator;
use super::app::{App, Entry};
use super::constraints::SOFT_TAINT;
use super::model::{Name, Pod, Time, Uid};
use super::nodes::Host;
use super::wait::Wait;
use crate::policy::{DriverPreemption, Refusal, Role, Scoring};
use crate::resources::{Amount, Resources, float, is_extended};

/// How long a pod that only an extender call has shown stays on the books.
const UNCONFIRMED_FOR: Duration = Duration::from_secs(30);
/// How long an admitted resize is charged before the watch has to show it.
const GROWING_FOR: Duration = Duration::from_secs(10);
const WAKE_AFTER: Duration = Duration::from_secs(2);
pub const MAX_SCORE: i64 = 10;

/// Why a pod may not use a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NodeVeto {
    Unusable,
    Held,
}

impl NodeVeto {
    pub fn message(self) -> &'static str {
        match self {
            Self::Unusable => "node(s) are excluded, not ready, or outside the job's partition",
            Self::Held => "node(s) have their room held for other Spark pods",
        }
    }
}

/// A granted pod's view of the nodes.
struct Prospect<'a> {
    entry: &'a Entry,
    partition: usize,
    scoring: Scoring,
    /// A node is full by its CPU, its memory, or one of these that the pod asks for.
    devices: Vec<(&'a str, Amount)>,
}

impl Prospect<'_> {
    fn is_planned(&self, node: &str) -> bool {
        self.entry.plan.as_deref() == Some(node)
    }

    /// `with_others` is what may yet land on the node, this pod included.
    fn verdict(&self, node: &str, host: Option<&Host>, with_others: &Resources) -> Result<(), NodeVeto> {
        let host = host.filter(|host| host.usable_in == Some(self.partition)).ok_or(NodeVeto::Unusable)?;
        let is_open = host.reserved.is_zero() || self.is_planned(node) || with_others.fits(&host.free);
        if is_open { Ok(()) } else { Err(NodeVeto::Held) }
    }

    /// From 0 to 1: how full the node would be with the pod.
    fn fullness(&self, node: &str, host: &Host) -> Option<f64> {
        let (size, requests) = (&host.node.as_ref()?.allocatable, &self.entry.pod.shape.requests);
        let is_counted = self.is_planned(node);
        let fill = |free: Amount, request: Amount, size: Amount| {
            1.0 - float((free - if is_counted { 0 } else { request }).max(0)) / float(size.max(1))
        };
        let cpu = fill(host.free.cpu(), requests.cpu(), size.cpu());
        let memory = fill(host.free.memory(), requests.memory(), size.memory());
        let devices =
            self.devices.iter().map(|(name, request)| fill(host.free.get(name), *request, size.get(name)));
        Some(devices.fold(cpu.max(memory).max(0.0), f64::max))
    }

    fn score(&self, node: &str, host: &Host) -> Option<i64> {
        let score = (self.fullness(node, host)? * MAX_SCORE as f64 + 0.5) as i64;
        Some(if self.scoring == Scoring::Pack { score } else { MAX_SCORE - score })
    }
}

impl Allocator {
    /// Whether the pod is granted, after giving it the chance. Asking again charges nothing more.
    pub fn decide(&mut self, pod: Pod, now: Time) -> Result<(), Wait> {
        let uid = pod.uid.clone();
        match self.pods.get(&uid) {
            Some(entry) if entry.grant.is_some() => return Ok(()),
            Some(entry) if entry.parked || entry.presumed_until.is_some() => {
                self.edit_pod(&uid, |entry| (entry.parked, entry.presumed_until) = (false, None));
            }
            Some(_) => {}
            None if self.departed.contains_key(&uid) => return Err(Wait::Gone),
            None => {
                self.observe_spark(Box::new(pod), now);
                self.edit_pod(&uid, |entry| entry.unconfirmed_until = Some(now + UNCONFIRMED_FOR));
            }
        }
        if self.changed {
            self.pass(now, false);
        }
        if let Some(entry) = self.pods.get_mut(&uid) {
            entry.turned_away |= entry.grant.is_none();
        }
        match self.pod_and_app(&uid) {
            Some((entry, _)) if entry.grant.is_some() => Ok(()),
            Some((entry, app)) => Err(self.explain(app, entry)),
            None => Err(Wait::Gone),
        }
    }

    fn prospect(&self, uid: &Uid) -> Option<Prospect<'_>> {
        let (entry, app) = self.pod_and_app(uid)?;
        let devices = entry.pod.shape.requests.iter().filter(|(name, _)| is_extended(name)).collect();
        Some(Prospect { entry, partition: app.partition, scoring: self.settings(app).scoring, devices })
    }

    /// Looked up in a loop of their own, in which the processor can wait for many cache misses at once.
    fn hosts<'a>(&self, nodes: &[&'a str]) -> impl Iterator<Item = (&'a str, Option<&Host>)> {
        nodes.iter().copied().zip(nodes.iter().map(|node| self.nodes.get(node)).collect::<Vec<_>>())
    }

    /// The pod's requests with those of the pods that were let through: they may land anywhere, and
    /// their binds are not seen yet.
    fn with_others(&self, entry: &Entry) -> Resources {
        &self.index.passed + &entry.pod.shape.requests.times(!entry.has_passed())
    }

    /// Records filter's answer. Only a reservation that moves can let another pod in.
    fn note_filtered(&mut self, uid: &Uid, plan: Option<Name>, has_node: bool, now: Time) {
        let changed = self.changed || self.pods.get(uid).is_some_and(|entry| entry.plan != plan);
        self.edit_pod(uid, |entry| {
            entry.plan = plan.filter(|_| entry.pod.bound.is_none());
            (entry.passed, entry.wake_at) =
                if has_node { (Some(now), None) } else { (None, Some(now + WAKE_AFTER)) };
        });
        self.changed = changed;
    }

    /// The one offered node for a granted pod: that reserved for it, or else the best by `scoring`
    /// of those that [`Self::filter_nodes`] would pass, to which its reservation then moves.
    ///
    /// `None` leaves the choice to kube-scheduler: where only nodes with a soft taint have room, and
    /// for a pod that comes again, since the first choice may be why it does.
    pub fn choose_node(&mut self, uid: &Uid, offered: &[&str], now: Time) -> Option<usize> {
        let prospect = self.prospect(uid)?;
        let entry = prospect.entry;
        if entry.passed.is_some() || entry.pod.unschedulable {
            return None;
        }
        let is_welcoming = |host: &&Host| {
            host.usable_in == Some(prospect.partition)
                && host.node.iter().flat_map(|node| &node.taints).all(|taint| taint.effect != SOFT_TAINT)
        };
        let planned = offered.iter().position(|node| prospect.is_planned(node));
        let planned = planned.filter(|index| self.nodes.get(offered[*index]).filter(is_welcoming).is_some());
        let chosen = planned.or_else(|| {
            let (with_others, mut best) = (self.with_others(entry), None);
            for (index, (node, host)) in self.hosts(offered).enumerate() {
                let Some(host) = host.filter(is_welcoming) else { continue };
                let Some(fullness) = prospect.fullness(node, host) else { continue };
                let merit = if prospect.scoring == Scoring::Pack { fullness } else { -fullness };
                if best.is_none_or(|(_, to_beat)| merit > to_beat)
                    && entry.pod.shape.requests.fits(&host.free)
                    && prospect.verdict(node, Some(host), &with_others).is_ok()
                {
                    best = Some((index, merit));
                }
            }
            best.map(|(index, _)| index)
        })?;
        self.note_filtered(uid, Some(offered[chosen].into()), true, now);
        Some(chosen)
    }

    /// Which of the offered nodes a granted pod may use without taking room that is another's.
    pub fn filter_nodes(&mut self, uid: &Uid, offered: &[&str], now: Time) -> Vec<Result<(), NodeVeto>> {
        let Some(prospect) = self.prospect(uid) else {
            return vec![Err(NodeVeto::Unusable); offered.len()];
        };
        let (entry, with_others) = (prospect.entry, self.with_others(prospect.entry));
        let requests = &entry.pod.shape.requests;
        let usable =
            |name: &str| self.nodes.get(name).filter(|host| host.usable_in == Some(prospect.partition));
        let mut verdicts: Vec<_> =
            self.hosts(offered).map(|(node, host)| prospect.verdict(node, host, &with_others)).collect();
        let mut plan = entry.plan.clone();
        // With a single node to choose from, its landing place is certain.
        if verdicts.iter().all(Result::is_err)
            && let Some(index) =
                offered.iter().position(|name| usable(name).is_some_and(|host| requests.fits(&host.free)))
        {
            (verdicts[index], plan) = (Ok(()), Some(offered[index].into()));
        }
        self.note_filtered(uid, plan, verdicts.iter().any(Result::is_ok), now);
        verdicts
    }

    /// A pod that is not Spark's may go anywhere except onto room that is held.
    pub fn filter_foreign(&self, requests: &Resources, node: &str) -> Result<(), NodeVeto> {
        let is_held =
            self.nodes.get(node).is_some_and(|host| !host.reserved.is_zero() && !requests.fits(&host.free));
        if is_held { Err(NodeVeto::Held) } else { Ok(()) }
    }

    /// For each node, from 0 to [`MAX_SCORE`]: how full it would be with the pod, or for `spread` how empty.
    pub fn scores(&self, uid: &Uid, nodes: &[&str]) -> Vec<i64> {
        let prospect = self.prospect(uid);
        let score = |(node, host): (&str, Option<&Host>)| prospect.as_ref()?.score(node, host?);
        self.hosts(nodes).map(|offer| score(offer).unwrap_or(0)).collect()
    }

    /// Whether a pod's partition has this node. A pod that is not Spark's may use any.
    pub fn may_use(&self, uid: &Uid, node: &str) -> bool {
        self.pod_and_app(uid).is_none_or(|(_, app)| {
            self.nodes.get(node).is_some_and(|host| host.usable_in == Some(app.partition))
        })
    }

    /// Whether kube-scheduler's own preemption must leave this pod alone.
    pub fn is_immune(&self, uid: &Uid) -> bool {
        self.pod_and_app(uid).is_some_and(|(entry, app)| {
            !self.is_preemptible(app)
                || entry.pod.role == Role::Driver && self.policy.preemption.drivers == DriverPreemption::Never
        })
    }

    /// Checks a resize of a granted pod against its limits. With `commit`, the growth is charged
    /// for a moment, so that two resizes cannot both take the same room.
    pub fn grow(&mut self, uid: &Uid, requests: &Resources, commit: bool, now: Time) -> Result<(), Refusal> {
        self.measure();
        let Some((entry, app)) = self.pod_and_app(uid).filter(|(entry, _)| entry.is_charged()) else {
            return Ok(());
        };
        let growth = (requests - &entry.charge()).at_least_zero();
        if growth.is_zero() {
            return Ok(());
        }
        let fits = self.check_headroom(app, &growth).and_then(|()| self.check_user_limit(app, &growth));
        fits.map_err(|wait| Refusal::NoRoomToGrow { growth: growth.to_string(), cause: wait.to_string() })?;
        if commit {
            self.edit_pod(uid, |entry| {
                entry.growing = Some(Box::new((requests.max(&entry.charge()), now + GROWING_FOR)))
            });
        }
        Ok(())
    }

    /// The applications in a namespace that have this id, each with the reason if Sparkyard ended it.
    pub fn jobs_named<'a>(
        &'a self,
        namespace: &'a str,
        id: &'a str,
    ) -> impl Iterator<Item = (&'a std::sync::Arc<super::Job>, Option<&'a super::Ending>)> {
        let is_named = move |app: &&App| *app.job.namespace == *namespace;
        self.apps_named(id)
            .filter(is_named)
            .map(|app| (&app.job, app.history.ending.as_ref().filter(|_| app.history.is_killed)))
    }

    /// One of an application's executors.
    pub fn executor_of(&self, app: &super::AppKey) -> Option<&Pod> {
        self.apps
            .get(app)?
            .executors
            .iter()
            .filter_map(|(_, uid)| self.pod(uid))
            .find(|pod| pod.leaving.is_none())
    }

    /// Whether the application began before Sparkyard governed it.
    pub fn spares(&self, app: &super::AppKey) -> bool {
        self.apps.get(app).is_some_and(|app| self.is_spared(app))
    }

    /// The partition that a node belongs to; `None` if it is not known, or the policy excludes it.
    pub fn partition_of_node(&self, name: &str) -> Option<&str> {
        let node = self.nodes.get(name)?.node.as_ref().filter(|_| self.policy.takes_node(name))?;
        Some(&self.policy.partitions[self.policy.partition_for(&node.labels)].name)
    }

    pub fn pod(&self, uid: &Uid) -> Option<&Pod> {
        self.pods.get(uid).map(|entry| &*entry.pod)
    }

    pub fn is_foreign(&self, uid: &Uid) -> bool {
        self.foreign.contains_key(uid)
    }

    /// What should be written on the pod now: its grant, or that it has none.
    pub fn grant_of(&self, uid: &Uid) -> Option<(super::PodRef, Option<&super::Grant>)> {
        self.pods.get(uid).map(|entry| (entry.pod.reference(), entry.grant.as_ref()))
    }
}
