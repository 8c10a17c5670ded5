//! Works out the ledger's sums and indexes again from its pods and nodes, and names those that differ.
//!
//! It goes in short steps, and the ledger may change between two. Only the nodes' loads are summed over
//! several steps, so a node that has changed meanwhile is left for the next recount.

use std::hash::{BuildHasher, Hash};

use foldhash::HashMap;
use foldhash::fast::FixedState;

use super::app::AppPods;
use super::compare::compare;
use super::contribution::Stage;
use super::indexes::{AppIndex, PodIndex};
use super::nodes::Load;
use super::pod::Effect;
use super::{App, Ledger};
use crate::allocator::model::{Arrival, Name, Uid};
use crate::resources::Resources;

const PODS_PER_SLICE: usize = 2000;

#[derive(Debug, Clone, Copy)]
pub enum Step {
    Pods(Slice),
    Loads,
    Nodes,
    PodIndex,
    AppIndex,
    Queues,
}

/// One of several equal shares of the applications and the foreign pods.
#[derive(Debug, Clone, Copy)]
pub struct Slice {
    index: u64,
    of: u64,
}

impl Slice {
    fn has(self, key: impl Hash) -> bool {
        FixedState::default().hash_one(key) % self.of == self.index
    }

    pub fn apps(self, ledger: &Ledger) -> impl Iterator<Item = &App> {
        ledger.apps.iter().filter(move |(key, _)| self.has(key)).map(|(_, app)| &**app)
    }
}

/// For each node, what each kind of [`Load`] comes to.
#[derive(Debug, Default)]
struct Loads(HashMap<Name, [Resources; 3]>);

impl Loads {
    fn add(&mut self, node: &Name, load: Load, room: &Resources) {
        self.0.entry(node.clone()).or_default()[load as usize] += room;
    }
}

#[derive(Debug, Default)]
pub struct Recount {
    /// The next one comes last.
    steps: Vec<Step>,
    /// The count of the nodes' changes at the start.
    began: u64,
    loads: Loads,
}

impl Recount {
    pub fn new(ledger: &Ledger) -> Self {
        let of = 1 + ((ledger.pods.len() + ledger.foreign.len()) / PODS_PER_SLICE) as u64;
        let mut steps = vec![Step::Queues, Step::AppIndex, Step::PodIndex, Step::Nodes, Step::Loads];
        steps.extend((0..of).map(|index| Step::Pods(Slice { index, of })));
        Self { steps, began: ledger.nodes.changes(), loads: Loads::default() }
    }

    /// Returns the step that it took and the differences that it found, or `None` at the end.
    pub fn step(&mut self, ledger: &Ledger) -> Option<(Step, Vec<String>)> {
        let step = self.steps.pop()?;
        let found = match step {
            Step::Pods(slice) => in_apps(ledger, slice, &mut self.loads),
            Step::Loads => {
                let mut loads = std::mem::take(&mut self.loads);
                ledger
                    .node_reservations
                    .iter()
                    .for_each(|(node, room)| loads.add(node, Load::Reserved, room));
                ledger.nodes.differences_in_loads(loads.0, self.began)
            }
            Step::Nodes => ledger.nodes.differences(),
            Step::PodIndex => in_pod_index(ledger),
            Step::AppIndex => in_app_index(ledger),
            Step::Queues => ledger.queues.differences(ledger.apps().filter_map(|app| app.indexed.as_ref())),
        };
        Some((step, found))
    }
}

/// Checks each application's sums over its pods, and that both are indexed as they are now.
fn in_apps(ledger: &Ledger, slice: Slice, loads: &mut Loads) -> Vec<String> {
    let foreign = ledger.foreign.iter().filter(|(uid, _)| slice.has(uid));
    foreign.for_each(|(_, (node, requests))| loads.add(node, Load::Foreign, requests));
    let (mut index, nothing, mut found) = (PodIndex::default(), Effect::default(), Vec::new());
    for app in slice.apps(ledger) {
        let (kept, mut fresh) = (&app.pods, AppPods::default());
        let owner = || format!("application {}", app.uid());
        for entry in ledger.entries(app).filter(|entry| entry.pod.job.key == app.job.key) {
            let effect = entry.effect();
            fresh.update(&entry.pod, &nothing, &effect);
            index.update(&entry.pod, &nothing, &effect);
            effect.node.iter().for_each(|(node, load)| loads.add(node, *load, &effect.charge));
            if !ledger.nodes.shapes().contains_key(&entry.pod.shape) {
                found.push(format!("{}: the nodes' `shapes` lack one of its pods", owner()));
            }
        }
        if let Some(hold) = &app.hold {
            hold.slots.iter().for_each(|node| loads.add(node, Load::Reserved, &hold.shape.requests));
        }
        compare!(found, owner(), kept, fresh, [driver, driver_size, executors, deferred, asking]);
        compare!(found, owner(), kept, fresh, [charged, charged_executors, used, placed, demand]);
        compare!(found, owner(), kept, fresh, [on_spot, misplaced, is_driver_placed]);
        let has_other_shape =
            |(_, uid): &(Arrival, Uid)| ledger.pod(uid).map(|pod| &pod.shape) != kept.asking_shape.as_ref();
        if kept.asking_shape.is_some() && fresh.asking.iter().any(has_other_shape) {
            found.push(format!("{}: a pod asks for another shape than `asking_shape`", owner()));
        }
        if fresh.charged > 0 && app.stage != Stage::Active {
            found.push(format!("{}: it has a charged pod, and is not active", owner()));
        }
        if ledger
            .app_index
            .by_id
            .get(&app.job.id)
            .is_none_or(|keys| keys.binary_search(&app.job.key).is_err())
        {
            found.push(format!("{}: `by_id` lacks it", owner()));
        }
        if app.indexed.as_ref() != Some(&app.contribution(ledger.settings(app))) {
            found.push(format!("{}: it has changed since it was indexed", owner()));
        }
    }
    let kept = &ledger.pod_index;
    let is_listed = index.unbound.is_subset(&kept.unbound)
        && index.probes.is_subset(&kept.probes)
        && index.with_timer.is_subset(&kept.with_timer)
        && index.lost.is_subset(&kept.lost)
        && index.terminating.is_subset(&kept.terminating);
    if !is_listed {
        found.push("pod index: it lacks a pod".to_owned());
    }
    if index
        .smallest_ask
        .is_some_and(|fresh| kept.smallest_ask.as_ref().is_none_or(|kept| !kept.fits(&fresh)))
    {
        found.push("pod index: a pod asks for less than `smallest_ask`".to_owned());
    }
    found
}

/// Checks the pods that the index lists. Whether it lacks any shows in [`in_apps`].
fn in_pod_index(ledger: &Ledger) -> Vec<String> {
    let (kept, mut fresh, mut found) = (&ledger.pod_index, PodIndex::default(), Vec::new());
    let listed: foldhash::HashSet<_> = (kept.unbound.iter().chain(kept.probes.iter().map(|(_, uid)| uid)))
        .chain([&kept.with_timer, &kept.lost, &kept.terminating].into_iter().flatten())
        .collect();
    for entry in listed.into_iter().filter_map(|uid| ledger.entry(uid)) {
        fresh.update(&entry.pod, &Effect::default(), &entry.effect());
    }
    compare!(found, "pod index", kept, fresh, [unbound, probes, with_timer, lost]);
    compare!(found, "pod index", kept, fresh, [terminating, passed_filter]);
    if !kept.unchecked.is_subset(&fresh.unbound) {
        found.push("pod index: `unchecked` has a pod that does not wait for a node".to_owned());
    }
    let in_apps =
        ledger.apps().map(|app| app.pods.executors.len() + usize::from(app.pods.driver.is_some())).sum();
    for (owner, count) in
        [("applications", in_apps), ("shapes", ledger.nodes.shapes().values().sum::<usize>())]
    {
        if count != ledger.pods.len() {
            found.push(format!("{owner}: they count {count} of {} pods", ledger.pods.len()));
        }
    }
    found
}

fn in_app_index(ledger: &Ledger) -> Vec<String> {
    let (kept, mut fresh, mut found) = (&ledger.app_index, AppIndex::default(), Vec::new());
    ledger.apps().for_each(|app| fresh.update_lists(None, app.indexed.as_ref()));
    compare!(found, "application index", kept, fresh, [accepted, unstarted, with_hold, without_executors]);
    compare!(found, "application index", kept, fresh, [with_deferred, deadlines]);
    if kept.by_id.values().map(Vec::len).sum::<usize>() != ledger.apps.len() {
        found.push("application index: `by_id` has another number of applications".to_owned());
    }
    if !kept.unreviewed.is_subset(&fresh.unstarted) {
        found.push("application index: `unreviewed` has an application that is not unstarted".to_owned());
    }
    found
}
