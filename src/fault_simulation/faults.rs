//! All that goes wrong in a run, and all that people do to it.

use std::time::Duration;

use fastrand::Rng;

use super::api_server::ApiServer;
use super::cloud::Cloud;
use super::jobs::{SparkJob, Stage, UnstoredOrder};
use super::objects::{START, is_spot, set_cores};
use super::policies::{LEAVES, Variant};
use super::replicas::Replicas;
use super::scheduler::Scheduler;
use super::watches::KINDS;
use crate::allocator::{Name, Node, Order};
use crate::controller::Agenda;
use crate::policy::Role;
use crate::spark::annotations::{ORDER, encode};
use crate::spark::{observe, pod};

/// No replica and no watch is away for longer.
pub const LONGEST_OUTAGE: Duration = Duration::from_secs(20);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::VariantArray)]
pub enum Fault {
    Crash,
    CrashAll,
    CleanStop,
    Freeze,
    CutOff,
    Panic,
    ClockStep,
    ExpiredWatch,
    StalledWatch,
    LostDeletion,
    DeletedLease,
    NodeOutage,
    DeletedNode,
    SpotLoss,
    StockOut,
    RefusedEvictions,
    PolicyChange,
    Resize,
    Kill,
    Move,
    Priority,
}

/// What a fault can reach.
pub struct Scene<'a> {
    pub api: &'a mut ApiServer,
    pub replicas: &'a mut Replicas,
    pub scheduler: &'a Scheduler,
    pub cloud: &'a mut Cloud,
    pub jobs: &'a mut [SparkJob],
    /// Nodes that come back, or that replace deleted ones.
    pub returning_nodes: &'a mut Agenda<Node>,
    pub rng: &'a mut Rng,
}

/// A pod whose queue, or whose size, has changed. Its queues must have room for it.
pub type Grown = Option<Name>;

impl Scene<'_> {
    /// `None` if the fault found nothing to hit, or an order was refused.
    pub fn inflict(&mut self, fault: Fault) -> Option<Grown> {
        match fault {
            Fault::Resize => return self.resize().map(Some),
            Fault::Kill => self.order(Order::Kill).map(drop)?,
            Fault::Priority => {
                let priority = self.rng.i32(0..5);
                self.order(Order::Priority { priority }).map(drop)?
            }
            Fault::Move => {
                let queue = LEAVES[self.rng.usize(..LEAVES.len())].into();
                return self.order(Order::Move { queue }).map(Some);
            }
            Fault::NodeOutage | Fault::DeletedNode => self.hit_nodes(fault == Fault::DeletedNode)?,
            Fault::SpotLoss => {
                // One that is away would come back.
                let spot =
                    self.api.nodes.values().filter(|node| is_spot(node) && node.not_ready_since.is_none());
                let spot = spot.map(|node| node.name.clone());
                let lost = self.rng.choice(spot.collect::<Vec<_>>())?;
                self.api.set_node(&lost, None);
            }
            Fault::StockOut => {
                self.cloud.sold_out_until = self.api.now + Duration::from_secs(self.rng.u64(5..90))
            }
            Fault::PolicyChange => self.api.set_policy(Variant::next(self.api.policies.last()?.1, self.rng)),
            Fault::RefusedEvictions => _ = self.api.protected.insert(self.rng.usize(..self.jobs.len())),
            Fault::DeletedLease => self.api.lease = None,
            _ => self.hit_replica(fault)?,
        }
        Some(None)
    }

    /// Mostly the leader is hit.
    fn hit_replica(&mut self, fault: Fault) -> Option<()> {
        let Self { api, replicas, rng, .. } = self;
        let leader = api.lease.as_ref().and_then(|lease| lease.holder.as_ref()?.parse().ok());
        let index = leader.filter(|_| rng.u8(..3) > 0).unwrap_or_else(|| rng.usize(..replicas.all.len()));
        let (until, kind) = (api.now + LONGEST_OUTAGE.mul_f64(rng.f64()), KINDS[rng.usize(..KINDS.len())]);
        let replica = &mut replicas.all[index];
        match fault {
            Fault::Crash => replica.stop(until),
            Fault::CrashAll => replicas.all.iter_mut().for_each(|replica| replica.stop(until)),
            Fault::CleanStop => replica.serving(api.now)?.resign(),
            Fault::Freeze => replica.frozen_until = until,
            Fault::CutOff => replica.cut_off_until = until,
            Fault::Panic => replica.serving(api.now)?.start_over(),
            Fault::ClockStep => {
                let error = [0, 2_000, 90_000, 3_600_000][rng.usize(..4)] * rng.i64(-1..=1);
                replica.clock_error = error;
            }
            Fault::ExpiredWatch => {
                replica.process.as_mut()?.watches.list(kind, api, api.now + replicas.weather.delay(rng))
            }
            Fault::StalledWatch => replica.process.as_mut()?.watches.stall(kind, until),
            _ => replica.process.as_mut()?.watches.lose_a_deletion(api),
        }
        Some(())
    }

    fn hit_nodes(&mut self, is_deleted: bool) -> Option<()> {
        let Self { api, rng, returning_nodes, .. } = self;
        let mut ready: Vec<_> =
            api.nodes.values().filter(|node| node.not_ready_since.is_none()).cloned().collect();
        rng.shuffle(&mut ready);
        let (count, length) = (if is_deleted || rng.bool() { 1 } else { rng.usize(1..=6) }, rng.u64(2..25));
        ready.first()?;
        for (node, later) in ready.into_iter().take(count).zip(0..) {
            let away = Node { not_ready_since: Some(START + api.now), ready_since: None, ..node.clone() };
            api.set_node(&node.name, Some(away).filter(|_| !is_deleted));
            let name = if is_deleted { format!("{}x", node.name).into() } else { node.name.clone() };
            returning_nodes
                .add(api.now + Duration::from_secs(length + later), Node { name, cordoned: false, ..node });
        }
        Some(())
    }

    /// Grows a running executor by a core, if its node and the leader allow it.
    fn resize(&mut self) -> Option<Name> {
        let Self { api, replicas, rng, scheduler, .. } = self;
        let may_grow = |pod: &super::objects::StoredPod| {
            pod.role == Role::Executor
                && pod.is_running()
                && observe::is_admitted(&pod.object)
                && pod.node().is_some_and(|node| scheduler.free_cores(node, api) > 0)
        };
        let (name, pod) = rng.choice(api.pods.iter().filter(|(_, pod)| may_grow(pod)).collect::<Vec<_>>())?;
        let (name, cores, mut grown) = (name.clone(), pod.cores + 1, pod.object.clone());
        set_cores(&mut grown, cores);
        let leader = replicas.leader(api.now, rng)?;
        leader.resize(&observe::uid(&grown), &pod::spec_requests(&grown), true)?.ok()?;
        api.edit(&name, |pod| (pod.object, pod.cores) = (grown, cores));
        Some(name)
    }

    /// Writes an order on a pod, as `kubectl` does. Returns that pod.
    fn order(&mut self, order: Order) -> Option<Name> {
        let Self { api, replicas, rng, jobs, .. } = self;
        let job = rng.choice(jobs.iter_mut().filter(|job| job.stage == Stage::Live).collect::<Vec<_>>())?;
        let carriers = job.pods(api).filter(|(_, pod)| {
            (job.is_client_mode || pod.role == Role::Driver)
                && observe::is_admitted(&pod.object)
                && !pod.is_terminating()
        });
        let (name, pod) = rng.choice(carriers.collect::<Vec<_>>())?;
        let leader = replicas.leader(api.now, rng)?;
        let (name, amendment) =
            (name.clone(), leader.authorise(&pod.object, order.clone(), &job.owner(), true).ok()?);
        api.edit(&name, |pod| {
            pod.touches += 1;
            pod.object
                .metadata
                .annotations
                .get_or_insert_default()
                .insert(ORDER.to_owned(), encode(&amendment));
        });
        if job.is_client_mode {
            let before =
                job.unstored_order.take().map_or((job.queue, job.is_killed), |earlier| earlier.before);
            job.unstored_order = Some(UnstoredOrder { carrier: name.clone(), at: amendment.at, before });
        }
        // A kill undoes a move that the leader has not seen yet.
        job.queue = LEAVES.into_iter().find(|leaf| **leaf == *amendment.queue)?;
        job.is_killed |= order == Order::Kill;
        job.orders += 1;
        job.may_expire |= job.queue == LEAVES[2];
        Some(name)
    }
}
