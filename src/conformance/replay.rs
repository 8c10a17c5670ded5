//! Plays one scenario through the importer, placement, admission and the allocator.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::scenario::{App, Bounds, Groups, Scenario, Seen, Size, Step};
use crate::allocator::limits::fair_shares::fair_share;
use crate::allocator::tests::world::{Spec, World, job, node, shape, uid};
use crate::allocator::{Action, Barrier, Outcome, ROUND, Uid};
use crate::policy::{DEFAULT_PARTITION, Policy, Refusal, Role, Submission};
use crate::resources::{MIB, Resources};

pub const GPU: &str = "nvidia.com/gpu";
/// Preemption has settled when this many minutes in a row bring no eviction.
const QUIET_MINUTES: usize = 10;

pub struct Replay {
    pub seen: Vec<Seen>,
    /// Each queue's bounds after each step, if they were asked for.
    pub bounds: Vec<BTreeMap<String, Bounds>>,
    /// What each leaf may win back after the last step, in the resources that count.
    pub dues: BTreeMap<String, Resources>,
}

/// A job that has not ended.
struct Running {
    spec: Spec,
    /// Its pods that are on nodes, now and when they were last reported.
    count: u32,
    reported: u32,
    /// Its executors that exist, and that it has ever made.
    executors: u32,
    made: u32,
}

struct Cluster {
    world: World,
    jobs: BTreeMap<usize, Running>,
}

fn amounts([memory, cores, gpus]: Size) -> String {
    format!("memory={memory}Gi cpu={cores} {GPU}={gpus}")
}

fn place(queue: &str, partition: &str) -> String {
    if partition == DEFAULT_PARTITION { queue.to_owned() } else { format!("{queue}@{partition}") }
}

pub fn replay(scenario: &Scenario, groups: &Groups, with_bounds: bool) -> Replay {
    crate::allocator::ledger::IN_YARNS_ORDER.set(true);
    let policy = Arc::new(Policy::parse(&scenario.policy()).unwrap());
    let nodes = scenario.nodes.iter().zip(1..).map(|((label, size), number)| {
        let mut node = node(&format!("n{number}"), &amounts(*size));
        node.labels = policy.partitions[policy.partition_named(label)].pool.selector.clone();
        node
    });
    let mut cluster = Cluster { world: World::of(policy.clone(), nodes.collect()), jobs: BTreeMap::new() };
    let (mut seen, mut bounds) = (Vec::new(), Vec::new());
    for (index, step) in scenario.steps.iter().enumerate() {
        let mut place = None;
        match step {
            Step::Finish(number) => {
                cluster.finish(*number);
                // The next round removes the job, and a created queue with it. All the rounds of a
                // scenario take less time than a queue waits before it preempts.
                cluster.world.now = cluster.world.now + ROUND;
            }
            Step::Submit(app) => place = cluster.submit(index, app, &groups[&app.user]).ok(),
        }
        cluster.settle();
        seen.push(Seen { place, counts: cluster.report() });
        bounds.extend(with_bounds.then(|| cluster.bounds()));
    }
    let dues = cluster.dues();
    if scenario.preempts {
        seen.push(Seen { place: None, counts: cluster.preempt_until_settled() });
    }
    Replay { seen, bounds, dues }
}

impl Cluster {
    /// Places and admits a job, as the webhook does.
    fn submit(&mut self, index: usize, app: &App, groups: &[String]) -> Result<String, Refusal> {
        let (allocator, user) = (&self.world.allocator, &app.user);
        let policy = allocator.policy();
        let submission =
            Submission { requested: app.queue.as_deref(), user, groups, namespace: "spark", app: &app.name };
        let queue = policy.place(&submission, &|path| allocator.has_queue(path))?;
        let usual = || policy.lineage(&queue).queue.settings.default_partition.to_string();
        let partition = app.label.clone().unwrap_or_else(usual);
        policy.check_partition(&queue, &partition)?;
        allocator.check_new_app(&queue, user, groups)?;
        let mut spec =
            job(&format!("app{index}"), &queue, app.executors).user(user).each(&amounts(app.executor));
        spec.driver = Some(shape(&amounts(app.driver)));
        (spec.job.priority, spec.job.partition) = (app.priority, partition.as_str().into());
        self.world.add(spec.clone());
        self.jobs.insert(index, Running { spec, count: 0, reported: 0, executors: 0, made: 0 });
        Ok(place(&queue, &partition))
    }

    fn finish(&mut self, number: usize) {
        self.jobs.remove(&number);
        self.world.end(&format!("app{number}"));
    }

    /// Lets everything happen that takes no time, and returns whether a pod was evicted.
    fn settle(&mut self) -> bool {
        let mut has_evicted = false;
        loop {
            let mut victims = Vec::new();
            for action in self.world.allocator.tick(self.world.now) {
                match action {
                    Action::Record(uid) => self.start(&uid),
                    Action::Preempt(preemption) => victims.extend(preemption.victims),
                    Action::Evict(..) | Action::Delete { .. } => panic!("nothing calls for {action:?}"),
                    _ => {}
                }
            }
            victims.iter().for_each(|(pod, _)| self.evict(&pod.uid));
            has_evicted |= !victims.is_empty();
            if !self.ask_for_executors() && victims.is_empty() {
                return has_evicted;
            }
        }
    }

    fn number_of(&self, pod: &Uid) -> Option<usize> {
        self.world.pods.get(pod).map(|pod| pod.job.id["app".len()..].parse().unwrap())
    }

    /// A granted pod runs at once, on the node that is reserved for it.
    fn start(&mut self, uid: &Uid) {
        let (allocator, now) = (&self.world.allocator, self.world.now);
        let node = allocator.ledger().entry(uid).unwrap().reserved_node.clone().unwrap();
        let grant = allocator.grant_of(uid).cloned();
        self.world.edit(uid, |pod| {
            (pod.barrier, pod.grant) = (Barrier::Filter, grant);
            (pod.bound, pod.started) = (Some((node, now)), Some(now));
        });
        let number = self.number_of(uid).unwrap();
        self.jobs.get_mut(&number).unwrap().count += 1;
    }

    fn evict(&mut self, uid: &Uid) {
        let Some(number) = self.number_of(uid) else { return };
        if self.world.pods[uid].role == Role::Driver {
            return self.finish(number);
        }
        let job = self.jobs.get_mut(&number).unwrap();
        (job.count, job.executors) = (job.count - 1, job.executors - 1);
        self.world.remove(uid, Outcome::Killed);
    }

    /// Running drivers ask for the executors that they lack. Returns whether any did.
    fn ask_for_executors(&mut self) -> bool {
        let mut has_asked = false;
        for Running { spec, executors, made, .. } in self.jobs.values_mut().filter(|job| job.count > 0) {
            while *executors < spec.executors {
                (*executors, *made, has_asked) = (*executors + 1, *made + 1, true);
                let name = format!("{}-{made}", spec.job.id);
                let pod = self.world.pod_for(&name, Role::Executor, &spec.job, &spec.executor);
                self.world.pods.insert(uid(&name), pod);
                self.world.edit(&uid(&name), |_| {});
            }
        }
        has_asked
    }

    fn preempt_until_settled(&mut self) -> Vec<(usize, u32)> {
        let (before, mut quiet): (Vec<_>, _) = (self.jobs.keys().copied().collect(), 0);
        for _ in 0..200 {
            self.world.now = self.world.now + Duration::from_secs(60);
            quiet = if self.settle() { 0 } else { quiet + 1 };
            if quiet == QUIET_MINUTES {
                let mut counts = self.report();
                counts.extend(before.iter().filter(|job| !self.jobs.contains_key(job)).map(|job| (*job, 0)));
                return counts;
            }
        }
        panic!("preemption does not settle");
    }

    /// The jobs whose number of pods has changed since the last report.
    fn report(&mut self) -> Vec<(usize, u32)> {
        let changed = self.jobs.iter_mut().filter(|(_, job)| job.count != job.reported);
        changed
            .map(|(number, job)| {
                job.reported = job.count;
                (*number, job.count)
            })
            .collect()
    }

    fn dues(&self) -> BTreeMap<String, Resources> {
        let ledger = self.world.allocator.ledger();
        let due = |leaf| {
            let (queue, account) = (&ledger.queues()[leaf], ledger.account(leaf, 0));
            let (rules, share) =
                (queue.spec.settings.preemption, fair_share(ledger, leaf, 0).unwrap_or_default());
            let minimum =
                queue.share(DEFAULT_PARTITION).and_then(|share| share.min.clone()).unwrap_or_default();
            let claims = [
                rules.after.map(|_| account.bounds.guarantee.clone()),
                rules.min_capacity_after.map(|_| minimum.min(&share)),
                rules.fair_share_after.map(|_| share.scaled(rules.fair_share_threshold)),
            ];
            let most = claims.iter().flatten().fold(Resources::default(), |most, claim| most.max(claim));
            (queue.path.to_string(), ledger.policy().counted(&most))
        };
        ledger.queues().leaf_accounts().into_iter().map(|(leaf, _)| due(leaf)).collect()
    }

    fn bounds(&self) -> BTreeMap<String, Bounds> {
        let whole = |amounts: &Resources| {
            [amounts.memory() / MIB, amounts.cpu() / 1000, amounts.get(GPU)].map(|amount| amount as i64)
        };
        let queues = crate::report::queue_views(&self.world.allocator).into_iter();
        queues
            .map(|queue| {
                (place(&queue.path, &queue.partition), Bounds(whole(&queue.guarantee), whole(&queue.maximum)))
            })
            .collect()
    }
}
