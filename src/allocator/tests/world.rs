//! A cluster on a virtual clock: the API server's pods, a kube-scheduler, kubelets and Spark drivers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub use super::spec::{Spec, job, node, shape, uid};
use crate::allocator::*;
use crate::policy::{Policy, Role};
use crate::report::{self, AppView, QueueView};
use crate::resources::Resources;
use crate::spark::pod::constraints;
use crate::spark::spot::pinned;
use crate::testing::policy;

pub struct World {
    pub allocator: Allocator,
    pub now: Time,
    pub pods: BTreeMap<Uid, Pod>,
    pub nodes: BTreeMap<Name, Node>,
    pub foreign: BTreeMap<Uid, (Name, Resources)>,
    pub jobs: BTreeMap<Name, Spec>,
    /// Every action so far.
    pub log: Vec<Action>,
    /// How long a deleted pod stays on its node.
    pub grace: Duration,
    /// Pods whose names start like one of these are never bound, never started or never evicted.
    pub unschedulable: Vec<&'static str>,
    pub stalled: Vec<&'static str>,
    pub protected: Vec<&'static str>,
    /// kube-scheduler never tries these.
    pub untried: Vec<&'static str>,
    /// Whether pods say that they meet filter, and so can be probes.
    pub is_filtered: bool,
    /// Whether filter may choose the node, as it does by default in a real cluster.
    pub is_choosing: bool,
    /// kube-scheduler's reasons, beyond a pod's size and constraints, to keep it off a node.
    pub refuses: fn(&World, &Pod, &str) -> bool,
    arrivals: i64,
}

fn is_among(prefixes: &[&str], name: &str) -> bool {
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}

impl World {
    /// Nodes `n1`, `n2` and so on, with these cores and 4Gi for each core.
    pub fn new(text: &str, cores: &[u32]) -> Self {
        let nodes = cores
            .iter()
            .zip(1..)
            .map(|(cores, index)| node(&format!("n{index}"), &format!("cpu={cores} memory={}Gi", cores * 4)));
        Self::of(Arc::new(policy(text)), nodes.collect())
    }

    pub fn of(policy: Arc<Policy>, nodes: Vec<Node>) -> Self {
        let (pods, foreign, jobs, log, grace, unschedulable, stalled, protected) = Default::default();
        let nodes = nodes.into_iter().map(|node| (node.name.clone(), node)).collect();
        let mut world = Self {
            allocator: Allocator::new(policy),
            now: Time::from_millis(1_000_000),
            pods,
            nodes,
            foreign,
            jobs,
            log,
            grace,
            unschedulable,
            stalled,
            protected,
            untried: Vec::new(),
            is_filtered: false,
            is_choosing: false,
            refuses: |_, _, _| false,
            arrivals: 0,
        };
        world.relist();
        world
    }

    /// How many pods differ from the list, plus how many figures differ from their recount.
    pub fn drift(&self, list: &[Observed]) -> usize {
        let ledger = self.allocator.ledger();
        let differing = list.iter().filter(|pod| ledger.differs_from(pod)).count();
        differing
            + ledger.unlisted(|uid| list.iter().any(|pod| pod.uid() == uid)).len()
            + self.allocator.recount().len()
    }

    pub fn listing(&self) -> Vec<Observed> {
        let foreign = self.foreign.iter().map(|(uid, (node, requests))| Observed::Foreign {
            uid: uid.clone(),
            node: node.clone(),
            requests: requests.clone().into(),
        });
        self.pods.values().map(|pod| Observed::Spark(Box::new(pod.clone()))).chain(foreign).collect()
    }

    pub fn relist(&mut self) {
        self.allocator.replace_nodes(self.nodes.values().cloned().collect());
        self.allocator.replace_pods(self.listing(), self.now);
    }

    /// An allocator that knows only what the pods and nodes say.
    pub fn rebuilt(&self) -> Allocator {
        let mut allocator = Allocator::new(self.allocator.policy().clone());
        allocator.rebuild(self.listing().into_iter().rev().collect(), true, self.now);
        allocator.replace_nodes(self.nodes.values().cloned().collect());
        allocator
    }

    pub fn restart(&mut self) {
        self.allocator = self.rebuilt();
    }

    /// Hands the allocator a view that was stored at the time `at`. False if it lacks that application.
    pub fn restore_history(&mut self, stored: &AppView, at: Time) -> bool {
        let key = report::key_of(&self.allocator, stored);
        key.map(|key| self.allocator.restore_history(&key, stored.stored_history(), at)).is_some()
    }

    pub fn set_policy(&mut self, text: &str) {
        self.allocator.set_policy(Arc::new(policy(text)));
    }

    pub fn set_node(&mut self, node: Node) {
        self.allocator.set_node(&node.name, Some(node.clone()));
        self.nodes.insert(node.name.clone(), node);
    }

    pub fn edit_node(&mut self, name: &str, change: impl FnOnce(&mut Node)) {
        let mut node = self.nodes[name].clone();
        change(&mut node);
        self.set_node(node);
    }

    pub fn remove_node(&mut self, name: &str) {
        self.nodes.remove(name);
        self.allocator.set_node(&name.into(), None);
    }

    pub fn add_foreign(&mut self, name: &str, node: &str, requests: &str) {
        self.foreign.insert(uid(name), (node.into(), shape(requests).requests.clone()));
        self.allocator.observe(
            Observed::Foreign {
                uid: uid(name),
                node: node.into(),
                requests: shape(requests).requests.clone().into(),
            },
            self.now,
        );
    }

    pub fn edit(&mut self, uid: &Uid, change: impl FnOnce(&mut Pod)) {
        if let Some(pod) = self.pods.get_mut(uid) {
            change(pod);
            self.allocator.observe(Observed::Spark(Box::new(pod.clone())), self.now);
        }
    }

    pub fn remove(&mut self, uid: &Uid, outcome: Outcome) {
        self.pods.remove(uid);
        self.foreign.remove(uid);
        self.allocator.observe(Observed::Gone { uid: uid.clone(), outcome: Some(outcome) }, self.now);
    }

    pub fn pod_for(&mut self, name: &str, role: Role, job: &Job, shape: &Shape) -> Pod {
        self.arrivals += 1;
        let arrival = Arrival { created: self.now, micros: self.arrivals };
        let pod = Pod::gated(uid(name), name.into(), role, Arc::new(job.clone()), arrival, shape.clone());
        Pod { is_filtered: self.is_filtered, ..pod }
    }

    fn create(&mut self, name: &str, role: Role, job: &Job, shape: &Shape) {
        let pod = self.pod_for(name, role, job, shape);
        self.pods.insert(uid(name), pod);
        self.edit(&uid(name), |_| {});
    }

    /// Submits a job, and lets nothing else happen yet.
    pub fn add(&mut self, mut spec: Spec) {
        spec.job.lifetime = self.allocator.policy().lineage(&spec.job.queue).queue.settings.max_lifetime;
        if let Some(driver) = &spec.driver {
            self.create(&spec.job.id, Role::Driver, &spec.job, driver);
        }
        self.jobs.insert(spec.job.id.clone(), spec);
    }

    pub fn submit(&mut self, spec: Spec) {
        self.add(spec);
        self.settle();
    }

    pub fn pods_of<'a>(&'a self, job: &'a str) -> impl Iterator<Item = &'a Pod> {
        self.pods.values().filter(move |pod| *pod.job.id == *job)
    }

    /// Ends a job as a driver does that has finished its work.
    pub fn end(&mut self, job: &str) {
        self.jobs.remove(job);
        self.pods_of(job)
            .map(|pod| pod.uid.clone())
            .collect::<Vec<_>>()
            .iter()
            .for_each(|uid| self.remove(uid, Outcome::Succeeded));
    }

    /// Lets everything happen that takes no time.
    pub fn settle(&mut self) {
        for _ in 0..1000 {
            let actions = self.allocator.tick(self.now);
            assert_eq!(self.allocator.recount(), Vec::<String>::new());
            let is_quiet = actions.is_empty();
            actions.into_iter().for_each(|action| self.perform(action));
            if is_quiet & !self.schedule() & !self.drive() {
                return;
            }
        }
        panic!("the cluster does not settle");
    }

    pub fn run(&mut self, seconds: u32) {
        self.settle();
        for _ in 0..seconds {
            self.now = self.now + Duration::from_secs(1);
            for uid in self
                .pods
                .values()
                .filter(|pod| pod.terminating.is_some_and(|due| self.now >= due))
                .map(|pod| pod.uid.clone())
                .collect::<Vec<_>>()
            {
                self.remove(&uid, Outcome::Killed);
            }
            for name in self.jobs.keys().cloned().collect::<Vec<_>>() {
                let working = self
                    .pods_of(&name)
                    .filter(|pod| pod.role == Role::Executor && pod.started.is_some())
                    .count();
                let spec = self.jobs.get_mut(&name).unwrap();
                spec.work = spec.work.saturating_sub(working as u32);
                if spec.work == 0 {
                    self.end(&name);
                }
            }
            self.settle();
        }
    }

    pub fn perform(&mut self, action: Action) {
        self.log.push(action.clone());
        match action {
            Action::Record(uid) => {
                let (grant, pin) = (self.allocator.grant_of(&uid).cloned(), self.allocator.ungating(&uid));
                let spot_nodes = self.allocator.policy().spot_nodes.clone();
                self.edit(&uid, |pod| {
                    if let Some(pin) = pin.filter(|_| pod.barrier == Barrier::Gate) {
                        let mut own = pod.shape.constraints.clone();
                        let added = serde_json::json!({"spec": pinned(&own, &pin, &spot_nodes)});
                        let added = constraints(&serde_json::from_value(added).unwrap());
                        own.selector.extend(added.selector);
                        own.affinity = added.affinity.or(own.affinity);
                        pod.shape = Shape::new(pod.shape.requests.clone(), own);
                        (pod.barrier, pod.is_pinned) =
                            (Barrier::Filter, pin.spot.is_some() && grant.is_none());
                    }
                    pod.grant = grant;
                });
            }
            Action::Size(uid) => {
                if let Some(spec) = self.jobs.get(&*uid.to_string()) {
                    let executor = spec.hint.clone().unwrap_or(spec.executor.clone());
                    let partition = spec.executor_partition.map(Name::from);
                    self.allocator
                        .set_sizing(&uid, Sizing { partition, ..Sizing::of(executor, spec.executors) });
                }
            }
            Action::Delete { pod, force, .. } => self.delete(&pod.uid, force),
            Action::Preempt(Preemption { victims, enforce: true, .. }) => {
                match victims.iter().find(|(pod, _)| is_among(&self.protected, &pod.name)) {
                    Some((refused, _)) => self.allocator.eviction_refused(
                        &refused.uid,
                        &victims.iter().map(|(pod, _)| pod.uid.clone()).collect::<Vec<_>>(),
                        self.now,
                    ),
                    None => victims.iter().for_each(|(pod, _)| self.delete(&pod.uid, false)),
                }
            }
            Action::Evict(pod, _) if is_among(&self.protected, &pod.name) => {
                self.allocator.postpone_eviction(&pod.uid, self.now)
            }
            Action::Evict(pod, _) => self.delete(&pod.uid, false),
            Action::Preempt(_)
            | Action::Wake(_)
            | Action::TookBack(..)
            | Action::CheckStart(_)
            | Action::Lost(..)
            | Action::Ended(_) => {}
        }
    }

    fn delete(&mut self, uid: &Uid, force: bool) {
        let due = self.now + self.grace;
        match self.pods.get(uid) {
            Some(pod) if pod.bound.is_some() && !force && !self.grace.is_zero() => {
                self.edit(uid, |pod| pod.terminating = Some(due))
            }
            _ => self.remove(uid, Outcome::Killed),
        }
    }

    pub fn free_on(&self, node: &Node) -> Resources {
        let spark = self
            .pods
            .values()
            .filter(|pod| pod.bound.as_ref().is_some_and(|(name, _)| *name == node.name))
            .map(|pod| &pod.shape.requests);
        &node.allocatable
            - &spark
                .chain(
                    self.foreign
                        .values()
                        .filter(|(name, _)| *name == node.name)
                        .map(|(_, requests)| requests),
                )
                .sum()
    }

    /// kube-scheduler and the kubelets. Returns whether a pod was bound.
    pub fn schedule(&mut self) -> bool {
        let pending: Vec<_> = self
            .pods
            .values()
            .filter(|pod| pod.barrier == Barrier::Filter && pod.bound.is_none())
            .filter(|pod| !is_among(&self.untried, &pod.name))
            .cloned()
            .collect();
        let mut has_bound = false;
        for pod in pending {
            let fits = |node: &&Node| {
                !node.cordoned
                    && pod.shape.constraints.admits(node)
                    && pod.shape.requests.fits(&self.free_on(node))
            };
            let names: Vec<_> = self
                .nodes
                .values()
                .filter(fits)
                .filter(|node| {
                    !is_among(&self.unschedulable, &pod.name) && !(self.refuses)(self, &pod, &node.name)
                })
                .map(|node| node.name.clone())
                .collect();
            let offered: Vec<&str> = names.iter().map(|name| &**name).collect();
            let is_full = |node: &Node| {
                pod.shape.constraints.admits(node) && !pod.shape.requests.fits(&self.free_on(node))
            };
            let is_any_full = !is_among(&self.unschedulable, &pod.name) && self.nodes.values().any(is_full);
            self.allocator.note_suitable(&pod.uid, &offered);
            let is_granted = !offered.is_empty() && self.allocator.decide(pod.clone(), self.now).is_ok();
            let chosen = (is_granted && self.is_choosing)
                .then(|| self.allocator.choose_node(&pod.uid, &offered, self.now));
            let verdicts = if let Some(only) = chosen.flatten() {
                (0..offered.len())
                    .map(|index| if index == only { Ok(()) } else { Err(NodeVeto::Unusable) })
                    .collect()
            } else if is_granted {
                self.allocator.filter_nodes(&pod.uid, &offered, self.now)
            } else {
                Vec::new()
            };
            let lacks_room = is_any_full || verdicts.contains(&Err(NodeVeto::Held));
            let passed =
                names.iter().zip(verdicts).filter(|(_, verdict)| verdict.is_ok()).map(|(name, _)| name);
            let bound = passed
                .rev()
                .max_by_key(|name| self.allocator.scores(&pod.uid, &[name]))
                .map(|name| (name.clone(), self.now));
            let started = bound.as_ref().filter(|_| !is_among(&self.stalled, &pod.name)).map(|_| self.now);
            has_bound |= bound.is_some();
            self.edit(&pod.uid, |pod| {
                pod.lacks_room = lacks_room && bound.is_none();
                (pod.unschedulable, pod.bound, pod.started) = (bound.is_none(), bound, started)
            });
        }
        has_bound
    }

    /// Running drivers ask for the executors that they lack. Returns whether any did.
    pub fn drive(&mut self) -> bool {
        let before = self.arrivals;
        for mut spec in self.jobs.values().filter(|spec| !spec.is_slow_to_ask).cloned().collect::<Vec<_>>() {
            let name = spec.job.id.clone();
            if spec.driver.is_none()
                || self
                    .pods
                    .get(&uid(&name))
                    .is_some_and(|driver| driver.started.is_some() && driver.terminating.is_none())
            {
                for _ in self.pods_of(&name).filter(|pod| pod.role == Role::Executor).count()
                    ..spec.executors as usize
                {
                    spec.created += 1;
                    self.create(
                        &format!("{name}-{}", spec.created),
                        Role::Executor,
                        &Job {
                            partition: spec.executor_partition.map_or(spec.job.partition.clone(), Name::from),
                            ..spec.job.clone()
                        },
                        &spec.executor,
                    );
                }
                self.jobs.insert(name, spec);
            }
        }
        self.arrivals > before
    }

    /// How many pods of each of these jobs are on nodes.
    pub fn placed<const N: usize>(&self, jobs: [&str; N]) -> [usize; N] {
        jobs.map(|job| self.pods_of(job).filter(|pod| pod.bound.is_some()).count())
    }

    pub fn node_of(&self, pod: &str) -> &str {
        &self.pods[&uid(pod)].bound.as_ref().unwrap().0
    }

    /// The queue in the default partition.
    pub fn queue(&self, path: &str) -> QueueView {
        report::queue_views(&self.allocator).into_iter().find(|queue| *queue.path == *path).unwrap()
    }

    pub fn app(&self, id: &str) -> AppView {
        report::app_views(&self.allocator, self.now).into_iter().find(|app| *app.id == *id).unwrap()
    }

    #[track_caller]
    pub fn assert_says(&self, id: &str, words: &str) {
        let said = self.app(id).diagnostics.unwrap_or_default();
        assert!(said.contains(words), "{id} says: {said}");
    }

    /// Each pod that Sparkyard deleted, or evicted to restore a limit, with the reason.
    pub fn deleted(&self) -> Vec<String> {
        let named = |action: &Action| match action {
            Action::Delete { pod, cause, .. } | Action::Evict(pod, cause) => {
                Some(format!("{} {}", pod.name, cause.reason()))
            }
            _ => None,
        };
        self.log.iter().filter_map(named).collect()
    }

    /// The victims of every preemption so far, in order.
    pub fn victims(&self) -> Vec<&str> {
        let preemptions = self.log.iter().filter_map(|action| {
            if let Action::Preempt(preemption) = action { Some(preemption) } else { None }
        });
        preemptions.flat_map(|preemption| preemption.victims.iter().map(|(pod, _)| &*pod.name)).collect()
    }
}
