//! A model of Spark's drivers. Each keeps up its number of executors until its work is done.

use std::time::Duration;

use fastrand::Rng;

use super::admission::admit;
use super::api_server::ApiServer;
use super::objects::{NAMESPACE, StoredPod, Template, set_phase};
use super::policies::{LEAVES, PARTITIONS};
use super::replicas::Replicas;
use crate::allocator::{Name, Time};
use crate::policy::{Refusal, Role, Spot, Zones};
use crate::spark::annotations::{BoundPod, Requester};
use crate::spark::observe;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stage {
    Unsubmitted,
    Live,
    Over,
}

pub struct SparkJob {
    index: usize,
    pub template: Template,
    pub is_client_mode: bool,
    /// Its driver never starts, as with a wrong image.
    pub is_broken: bool,
    executors: usize,
    executor_cores: u32,
    /// What is left to do, in executor-seconds.
    work: u32,
    /// It does not finish before then, whatever its work.
    pub runs_until: Duration,
    pub submit_at: Duration,
    created: u32,
    pub stage: Stage,
    /// Where the orders that were accepted have put it.
    pub queue: &'static str,
    pub is_killed: bool,
    /// How many orders were accepted.
    pub orders: u32,
    pub unstored_order: Option<UnstoredOrder>,
    /// Whether it has ever been in the queue that can have a `maxLifetime`.
    pub may_expire: bool,
}

/// An order to a client-mode job that so far is only on one pod.
pub struct UnstoredOrder {
    pub carrier: Name,
    pub at: Time,
    /// The job's queue before it, and whether it was killed.
    pub before: (&'static str, bool),
}

impl SparkJob {
    /// Takes back an order that no replica can know of: something other than Sparkyard removed its pod
    /// before a leader had stored it.
    pub fn forget_lost_order(&mut self, api: &ApiServer) {
        if let Some(lost) = self.unstored_order.take_if(|order| !api.pods.contains_key(&order.carrier)) {
            (self.queue, self.is_killed) = lost.before;
        }
    }

    /// From when an order is stored, or Sparkyard removes its pod, it has to last.
    pub fn note_stored_order(&mut self, api: &ApiServer) {
        self.unstored_order.take_if(|order| {
            let stored = api.orders.iter().filter(|stored| *stored.app.id == *self.template.id);
            stored.filter_map(|stored| stored.amendment.as_ref()).any(|amendment| amendment.at >= order.at)
                || api.removals.iter().any(|removal| removal.pod == order.carrier)
        });
    }

    pub fn new(index: usize, latest: Duration, rng: &mut Rng) -> Self {
        let (queue, partition) = (LEAVES[rng.usize(..LEAVES.len())], usize::from(rng.u8(..4) == 0));
        let account = ["alice", "bob"][rng.usize(..2)];
        let is_client_mode = rng.u8(..4) == 0;
        let is_split = !is_client_mode && rng.u8(..5) == 0;
        Self {
            index,
            template: Template {
                id: format!("job{index}"),
                account,
                queue,
                partitions: [if is_split { 1 - partition } else { partition }, partition],
                spot: [Spot::Any, Spot::Any, Spot::Never, Spot::Executors, Spot::Borrowed][rng.usize(..5)],
                zones: if rng.u8(..5) == 0 { Zones::One } else { Zones::Any },
                shuns: if rng.u8(..6) == 0 { "node01" } else { "" },
                decommissions: false,
                priority: None,
            },
            is_client_mode,
            is_broken: !is_client_mode && rng.u8(..25) == 0,
            executors: rng.usize(1..=6),
            executor_cores: if rng.u8(..4) == 0 { 2 } else { 1 },
            work: rng.u32(5..90),
            runs_until: Duration::ZERO,
            submit_at: latest.mul_f64(rng.f64()),
            created: 0,
            stage: Stage::Unsubmitted,
            queue,
            is_killed: false,
            orders: 0,
            unstored_order: None,
            may_expire: queue == LEAVES[2],
        }
    }

    pub fn owner(&self) -> Requester {
        Requester::account(NAMESPACE, self.template.account)
    }

    pub fn pods<'a>(&self, api: &'a ApiServer) -> impl Iterator<Item = (&'a Name, &'a StoredPod)> + use<'a> {
        let index = self.index;
        api.pods.iter().filter(move |(_, pod)| pod.job == index)
    }

    /// Lives one second. The error is the refusal of one of its pods.
    pub fn step(
        &mut self,
        api: &mut ApiServer,
        replicas: &mut Replicas,
        rng: &mut Rng,
    ) -> Result<(), Refusal> {
        match self.stage {
            Stage::Unsubmitted if api.now >= self.submit_at => self.submit(api, replicas, rng),
            Stage::Live => self.work(api, replicas, rng),
            // Kubernetes collects what is left.
            Stage::Over if rng.u8(..4) == 0 => {
                self.delete_pods(api, |_| true);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn submit(&mut self, api: &mut ApiServer, replicas: &mut Replicas, rng: &mut Rng) -> Result<(), Refusal> {
        if !self.is_client_mode {
            let driver = match admit(self.template.driver(), &self.owner(), api, replicas, rng) {
                Ok(Some(driver)) => driver,
                Ok(None) | Err(Refusal::NoPolicy) => return Ok(()),
                Err(refusal) => return Err(refusal),
            };
            api.create(driver, self.index, 1);
            let (count, cores) = (self.executors, self.executor_cores);
            let partition = PARTITIONS[self.template.partition_of(Role::Executor)];
            let properties = format!(
                "spark.executor.instances={count}\nspark.executor.cores={cores}\nspark.kubernetes.container.image=spark\n\
                 spark.kubernetes.executor.annotation.sparkyard.io/partition={partition}"
            );
            let since = api.now + Duration::from_secs(rng.u64(..3).pow(3));
            api.configurations.insert(self.template.id.as_str().into(), (since, properties));
        }
        (self.stage, self.submit_at) = (Stage::Live, api.now);
        Ok(())
    }

    fn work(&mut self, api: &mut ApiServer, replicas: &mut Replicas, rng: &mut Rng) -> Result<(), Refusal> {
        let driver_name = self.template.driver_name();
        let is_working = |pod: &StoredPod| {
            pod.is_running() && !pod.is_terminating() && pod.node().is_some_and(|node| api.is_ready(node))
        };
        match api.pods.get(&*driver_name) {
            _ if self.is_client_mode => {}
            Some(driver) if is_working(driver) && !observe::is_stopped(&driver.object) => {}
            Some(driver) if !driver.has_finished() => return Ok(()),
            _ => {
                self.stage = Stage::Over;
                return Ok(());
            }
        }
        let executors =
            || self.pods(api).filter(|(_, pod)| pod.role == Role::Executor && !pod.is_terminating());
        let (existing, working) =
            (executors().count(), executors().filter(|(_, pod)| is_working(pod)).count());
        self.work = self.work.saturating_sub(working as u32);
        if self.work == 0 && api.now >= self.runs_until && !self.is_killed {
            self.stage = Stage::Over;
            self.delete_pods(api, |pod| pod.role == Role::Executor);
            api.edit(&driver_name, |driver| set_phase(&mut driver.object, "Succeeded"));
            return Ok(());
        }
        let pod = (!self.is_client_mode).then(|| BoundPod { name: driver_name.clone(), uid: driver_name });
        let sender = Requester { pod, ..self.owner() };
        for _ in existing..self.executors.min(existing + 3) {
            self.created += 1;
            let executor = self.template.executor(self.created, self.executor_cores, !self.is_client_mode);
            if let Some(executor) = admit(executor, &sender, api, replicas, rng)? {
                api.create(executor, self.index, self.executor_cores);
            }
        }
        Ok(())
    }

    fn delete_pods(&self, api: &mut ApiServer, which: impl Fn(&StoredPod) -> bool) {
        let names: Vec<_> =
            self.pods(api).filter(|(_, pod)| which(pod)).map(|(name, _)| name.clone()).collect();
        names.iter().for_each(|name| api.delete(name));
    }
}
