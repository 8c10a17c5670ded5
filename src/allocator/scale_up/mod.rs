//! Makes a cluster grow for the pods that lack only nodes.
//!
//! An autoscaler buys nodes for unschedulable pods, and never sees a gated one. So a few pods that are
//! within all their limits lose their gates without a grant. These *probes* are not charged, and filter
//! holds them back, so the order in which pods get room stays as it is. `survey` finds the pods that
//! qualify, and `autoscaler` says how many may go.

mod autoscaler;
mod early_drivers;
mod survey;

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::grant::{Nominations, grant_without_node};
use super::ledger::{App, Gang, Ledger, PodEntry, ROOT};
use super::limits::apps::check_may_start;
use super::limits::placement::shape_of;
use super::model::{Action, AppKey, Ending, Pin, Time, Uid, Wait};
use super::timers::end_pod;
use crate::policy::{Role, Spot};
use crate::resources::Resources;
use autoscaler::{Autoscaler, Sighting};
use survey::{Candidate, Lack, Survey, kind_of, probing_since};

/// Where no node is expected, the waiting pods are looked through only this often.
const SURVEY_EVERY: Duration = Duration::from_secs(2);
/// How long a job takes either kind of node after the kind that it wants has not come.
const ANY_NODE_FOR: Duration = Duration::from_mins(10);

#[derive(Debug, Default)]
pub struct ScaleUp {
    /// By the partition's name, which outlasts a change of policy.
    autoscalers: BTreeMap<String, Autoscaler>,
    /// The applications that lack only nodes: since when, and how they stand.
    lacking: HashMap<AppKey, (Time, Lack)>,
    next_survey: Time,
}

/// What one survey calls for.
#[derive(Default)]
struct Steps {
    probes: Vec<(Uid, Pin)>,
    deletions: Vec<(Uid, Ending)>,
    /// The applications that stop waiting for their kind of node.
    take_any_node: Vec<AppKey>,
    early_drivers: Vec<AppKey>,
}

impl ScaleUp {
    pub fn expects_nodes(&self, partition: &str) -> bool {
        self.autoscalers.get(partition).is_some_and(Autoscaler::expects_nodes)
    }

    /// Adds to an application's reason for waiting that a node has been asked for.
    pub fn explain(&self, ledger: &Ledger, app: &App, wait: Wait) -> Wait {
        match self.lacking.get(&app.job.key).copied() {
            _ if matches!(
                wait,
                Wait::Preempting { .. } | Wait::Quota { .. } | Wait::OtherGate | Wait::DriverGone
            ) =>
            {
                wait
            }
            Some((since, Lack::Gated | Lack::Probing))
                if self.expects_nodes(&ledger.policy().partitions[app.partition].name) =>
            {
                Wait::NewNode { since }
            }
            Some((since, Lack::Probing | Lack::Hopeless)) => Wait::AskedForNode { cause: wait.into(), since },
            _ => wait,
        }
    }

    /// One round.
    pub fn run(
        &mut self,
        ledger: &mut Ledger,
        nominations: &Nominations,
        actions: &mut Vec<Action>,
        now: Time,
    ) {
        let policy = ledger.policy().clone();
        let may_probe = |partition| ledger.pod_index().has_filtered || ledger.scales_to(partition).is_some();
        if policy.wait_for_nodes.is_zero() || !(0..policy.partitions.len()).any(may_probe) {
            return *self = Self::default();
        }
        self.autoscalers.retain(|name, _| policy.partitions.iter().any(|partition| partition.name == *name));
        for (partition, name) in policy.partitions.iter().map(|partition| &partition.name).enumerate() {
            let autoscaler = self.autoscalers.entry(name.clone()).or_default();
            autoscaler.observe(&sight(ledger, partition), policy.wait_for_nodes, now);
        }
        let is_growing = self.autoscalers.values().any(|one| one.expects_nodes() || one.has_delivered());
        if !is_growing && now < self.next_survey {
            return;
        }
        self.next_survey = now + SURVEY_EVERY;
        let (mut steps, earlier) = (Steps::default(), std::mem::take(&mut self.lacking));
        for partition in 0..policy.partitions.len() {
            if !ledger.account(ROOT, partition).demand.is_zero() {
                self.plan(ledger, nominations, partition, &earlier, &mut steps, now);
            }
        }
        self.take(steps, ledger, actions, now);
    }

    fn plan(
        &mut self,
        ledger: &Ledger,
        nominations: &Nominations,
        partition: usize,
        earlier: &HashMap<AppKey, (Time, Lack)>,
        steps: &mut Steps,
        now: Time,
    ) {
        let (patience, probes) = (ledger.policy().wait_for_nodes, probes_in(ledger, partition));
        let Some(autoscaler) = self.autoscalers.get_mut(&ledger.policy().partitions[partition].name) else {
            return;
        };
        let mut survey = Survey::of_probes(ledger, partition, &probes, now);
        survey.add_waiting(nominations, autoscaler.window());

        // A gate cannot be put back. Spark replaces a waiting executor that is deleted, and the new one is gated.
        let is_replaceable = |entry: &PodEntry| entry.pod.role == Role::Executor && entry.pod.unschedulable;
        if autoscaler.has_delivered() || ledger.scales_to(partition).is_some() {
            for entry in survey.held.iter().filter(|entry| is_replaceable(entry)) {
                steps.deletions.push((
                    entry.pod.uid.clone(),
                    Ending::NoNodeNeeded { queue: entry.pod.job.queue.clone() },
                ));
            }
        }
        for (entry, app) in probes.iter().filter(|(entry, _)| entry.pod.is_pinned && is_replaceable(entry)) {
            if now >= probing_since(entry) + patience {
                steps.deletions.push((entry.pod.uid.clone(), Ending::NodeNeverCame { limit: patience }));
                steps.take_any_node.push(app.job.key.clone());
            }
        }

        for (app, lack) in survey.lacking.iter().copied() {
            let since = earlier.get(&app.job.key).map_or(now, |(since, _)| *since);
            let is_new = !self.lacking.contains_key(&app.job.key);
            self.lacking.entry(app.job.key.clone()).or_insert((since, lack));
            if is_new && app.pods.charged == 0 && app.pods.driver.is_some() {
                steps.early_drivers.push(app.job.key.clone());
            }
            if is_new && app.job.spot == Spot::Borrowed && now >= since + patience {
                steps.take_any_node.push(app.job.key.clone());
            }
        }
        let elsewhere = ledger.apps_where(|app| {
            app.partition == partition
                && app.is_split()
                && app.asks()
                && early_drivers::lacks_nodes_elsewhere(ledger, app)
        });
        steps.early_drivers.extend(elsewhere.into_iter().map(|app| app.job.key.clone()));

        // A pod that has only just come may get room in a moment.
        let has_waited = |candidate: &Candidate<'_>| {
            autoscaler.expects_nodes() || earlier.contains_key(&candidate.app.job.key)
        };
        let may_go = |candidate: &Candidate<'_>| {
            candidate.entry.pod.is_filtered
                || ledger.scales_to(partition).is_some() && autoscaler.expects_nodes()
        };
        survey.candidates.retain(|candidate| has_waited(candidate) && may_go(candidate));
        let chosen = choose(survey, autoscaler);
        autoscaler.note_probes(chosen.len());
        steps.probes.extend(chosen);
    }

    fn take(&mut self, steps: Steps, ledger: &mut Ledger, actions: &mut Vec<Action>, now: Time) {
        let lapsed = |app: &App| app.placement.takes_any_node_until.is_some_and(|until| now >= until);
        for key in ledger.apps_where(lapsed).iter().map(|app| app.job.key.clone()).collect::<Vec<_>>() {
            ledger.edit_placement(&key, |placement| placement.takes_any_node_until = None);
        }
        for key in steps.take_any_node {
            if ledger.app(&key).is_some_and(|app| app.placement.takes_any_node_until.is_none()) {
                ledger.edit_placement(&key, |placement| {
                    placement.takes_any_node_until = Some(now + ANY_NODE_FOR)
                });
            }
        }
        for (uid, cause) in steps.deletions {
            if ledger.entry(&uid).is_some_and(|entry| entry.may_be_deleted(now)) {
                end_pod(ledger, &uid, cause, actions, now);
            }
        }
        for key in steps.early_drivers {
            let Some(partition) = ledger.app(&key).map(|app| app.partition_of(Role::Executor)) else {
                continue;
            };
            if let Some(autoscaler) = self.autoscalers.get_mut(&ledger.policy().partitions[partition].name) {
                early_drivers::start(ledger, &key, autoscaler, actions, now);
            }
        }
        steps.probes.into_iter().for_each(|(uid, pin)| send(ledger, uid, pin, actions, now));
    }
}

fn probes_in(ledger: &Ledger, partition: usize) -> Vec<(&PodEntry, &App)> {
    let probes = ledger.pod_index().probes.iter().filter_map(|(_, uid)| ledger.pod_and_app(uid));
    probes.filter(|(_, app)| app.partition == partition && !app.is_over()).collect()
}

fn sight(ledger: &Ledger, partition: usize) -> Sighting {
    let (nodes, probes) = (ledger.nodes(), probes_in(ledger, partition));
    let (sums, mut seen) = (nodes.partition(partition), HashSet::default());
    let needs_usual_node = |(entry, _): &(&PodEntry, &App)| {
        let alone = Gang::single(&entry.pod.shape);
        seen.insert(entry.pod.shape.clone())
            && !nodes.has_free_room(partition, &alone)
            && (sums.node_count() == 0 || nodes.fitting_when_empty(partition, &alone).is_some())
    };
    let has_room_to_grow = |ceiling: &Resources| {
        let all = &sums.size + &sums.foreign;
        ceiling.cpu() > all.cpu() && ceiling.memory() > all.memory()
    };
    Sighting {
        nodes: sums.node_count(),
        has_probes: !probes.is_empty(),
        needs_usual_node: probes.iter().any(needs_usual_node),
        is_below_ceiling: ledger.scales_to(partition).is_some_and(has_room_to_grow),
    }
}

/// Takes the last pods in line, which go on asking for as long as nodes are lacking. Each kind of pod
/// gets one probe before any gets a second.
fn choose(
    Survey { ledger, candidates, mut kinds, probes, .. }: Survey<'_>,
    autoscaler: &Autoscaler,
) -> Vec<(Uid, Pin)> {
    let (mut chosen, mut others) = (Vec::new(), Vec::new());
    for candidate in candidates.into_iter().rev() {
        let has_allowance = chosen.len() < autoscaler.allowance() && kinds.len() < autoscaler.kinds();
        let is_new = has_allowance && kinds.insert(kind_of(ledger, candidate.app, candidate.entry));
        if is_new || candidate.is_in_gang { chosen.push(candidate) } else { others.push(candidate) }
    }
    let room =
        autoscaler.window().saturating_sub(probes).min(autoscaler.allowance()).saturating_sub(chosen.len());
    chosen.extend(others.into_iter().take(room));
    chosen.into_iter().map(|candidate| (candidate.entry.pod.uid.clone(), candidate.pin)).collect()
}

/// Has a pod's gate removed. If no filter would hold it back, it is granted, although it has no node.
fn send(ledger: &mut Ledger, uid: Uid, pin: Pin, actions: &mut Vec<Action>, now: Time) {
    let Some((entry, app)) = ledger.pod_and_app(&uid).filter(|(entry, _)| entry.asks()) else { return };
    if entry.pod.is_filtered {
        ledger.edit_pod(&uid, |pod| {
            (pod.probed, pod.pin) = (Some(now), (pin != Pin::default()).then(|| pin.into()))
        });
        return actions.push(Action::Record(uid));
    }
    if check_may_start(ledger, app).is_ok() {
        grant_without_node(ledger, &uid, &shape_of(ledger, app, entry), actions, now);
    }
}
