//! One job on the simulated cluster: what it asks for, and how far its work has come.

use std::sync::Arc;

use super::workload::{WorkloadJob, seconds_for};
use crate::allocator::{Job, Shape, Uid};
use crate::policy::Role;

/// What a job's driver will do. Times are in seconds.
#[derive(Debug, Clone)]
pub(super) struct Plan {
    pub executor: Shape,
    /// How many executors the driver asks for once it has started.
    pub executors: u32,
    /// In executor-seconds if it `is_elastic`, and else in seconds.
    pub work: i64,
    /// Whether its work divides among its executors. Otherwise it takes as long with any number of them.
    pub is_elastic: bool,
    pub driver_start: i64,
    pub executor_start: i64,
}

impl Plan {
    pub fn of(job: &WorkloadJob, executor: Shape, pod_start: i64) -> Self {
        let (executors, work) = (job.executors, job.work);
        Self {
            executor,
            executors,
            work,
            is_elastic: executors > 0,
            driver_start: pod_start,
            executor_start: pod_start,
        }
    }

    pub fn start_of(&self, role: Role) -> i64 {
        if role == Role::Driver { self.driver_start } else { self.executor_start }
    }
}

pub(super) struct Run {
    pub plan: Plan,
    /// The job as its executors carry it.
    pub job: Arc<Job>,
    pub driver: Option<Uid>,
    /// The executors that were created. Some of them may be gone.
    pub executors: Vec<Uid>,
    /// The second at which its end is planned.
    pub ends: Option<i64>,
    /// The number of started pods that do its work.
    workers: u32,
    /// The work that was left at the second `since`.
    work_left: i64,
    since: i64,
}

impl Run {
    pub fn new(plan: Plan, job: Arc<Job>, driver: Option<Uid>, now: i64) -> Self {
        let work_left = plan.work;
        Self { plan, job, driver, executors: Vec::new(), ends: None, workers: 0, work_left, since: now }
    }

    fn pace(&self) -> u32 {
        if self.plan.is_elastic { self.workers } else { self.workers.min(1) }
    }

    fn catch_up(&mut self, now: i64) {
        self.work_left -= i64::from(self.pace()) * (now - self.since);
        self.since = now;
    }

    pub fn add_worker(&mut self, now: i64) {
        self.catch_up(now);
        self.workers += 1;
    }

    /// An executor that has `worked` for so long goes, and the task that it had begun has to be done again.
    pub fn lose_worker(&mut self, worked: i64, task: i64, now: i64) {
        self.catch_up(now);
        self.workers = self.workers.saturating_sub(1);
        if self.plan.is_elastic && worked > 0 && task > 0 {
            self.work_left += (worked - 1) % task + 1;
        }
    }

    /// When its work is done, if it keeps the pods that it has.
    pub fn done_at(&self) -> Option<i64> {
        (self.workers > 0).then(|| self.since + seconds_for(self.work_left, self.pace()))
    }
}
