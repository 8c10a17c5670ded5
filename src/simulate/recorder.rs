//! Records what becomes of each job while a workload plays, and what each queue uses over time.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::cluster::Listener;
use super::figures::{Figures, JobFigures, NO_QUEUE, QueueHistory, QueueUsage};
use super::workload::{Fate, Workload};
use crate::allocator::{Allocator, Name, Pod};
use crate::policy::{PathKind, Policy};
use crate::resources::Resources;

/// The most steps in a chart. The steps get twice as long whenever the run outgrows them.
const MAX_STEPS: i64 = 256;

/// One queue in one partition.
#[derive(Default)]
struct QueueRecord {
    history: QueueHistory,
    used: Resources,
    waiting_jobs: i64,
    pods: i64,
    /// The usage since the second `since`, which is not in the history yet.
    usage: QueueUsage,
    since: i64,
    is_touched: bool,
}

impl QueueRecord {
    fn advance(&mut self, until: i64, step: i64) {
        while self.since < until {
            let (index, end) = ((self.since / step) as usize, until.min((self.since / step + 1) * step));
            if self.history.steps.len() <= index {
                self.history.steps.resize(index + 1, QueueUsage::default());
            }
            self.history.steps[index].add(&self.usage, end - self.since);
            self.since = end;
        }
    }
}

pub(super) struct Recorder<'a> {
    workload: &'a Workload,
    pub jobs: Vec<JobFigures>,
    record_of: Vec<Option<usize>>,
    records: Vec<QueueRecord>,
    by_name: HashMap<(Name, Name), usize>,
    touched: Vec<usize>,
    /// The records of queues that have pods. Their guarantees change when other queues are created or
    /// removed.
    busy: BTreeSet<usize>,
    has_created_queues: bool,
    starts: u64,
    step: i64,
    last_activity: i64,
}

impl<'a> Recorder<'a> {
    pub fn new(workload: &'a Workload) -> Self {
        Self {
            workload,
            jobs: workload.jobs.iter().map(JobFigures::of).collect(),
            record_of: vec![None; workload.jobs.len()],
            records: Vec::new(),
            by_name: HashMap::default(),
            touched: Vec::new(),
            busy: BTreeSet::new(),
            has_created_queues: false,
            starts: 0,
            step: 1,
            last_activity: 0,
        }
    }

    /// When a job last came, got a pod or ended.
    pub fn last_activity(&self) -> i64 {
        self.last_activity
    }

    fn touch(&mut self, job: usize) -> Option<&mut QueueRecord> {
        let index = self.record_of[job]?;
        let record = &mut self.records[index];
        if !std::mem::replace(&mut record.is_touched, true) {
            self.touched.push(index);
        }
        Some(record)
    }

    /// A job that found no queue is counted too.
    pub fn place(&mut self, job: usize, found: Option<&Name>, partition: &Name, ledger: &Allocator) {
        let queue = &found.cloned().unwrap_or_else(|| NO_QUEUE.into());
        let index = *self.by_name.entry((queue.clone(), partition.clone())).or_insert_with(|| {
            let history = QueueHistory {
                queue: queue.clone(),
                partition: partition.clone(),
                ..QueueHistory::default()
            };
            let guarantee = ledger.guarantee(queue, partition).map(|(guarantee, _)| guarantee.clone());
            let usage = QueueUsage { guarantee: guarantee.unwrap_or_default(), ..QueueUsage::default() };
            self.records.push(QueueRecord { history, usage, ..QueueRecord::default() });
            self.records.len() - 1
        });
        self.records[index].history.jobs.push(job);
        (self.record_of[job], self.jobs[job].queue) = (Some(index), found.cloned());
    }

    pub fn admit(&mut self, job: usize, now: i64) {
        self.touch(job).into_iter().for_each(|record| record.waiting_jobs += 1);
        self.last_activity = now;
    }

    pub fn give_up(&mut self, job: usize, cause: Option<String>) {
        self.jobs[job].cause = cause;
    }

    /// Records the usage of the queues at the end of this second.
    pub fn sample(&mut self, ledger: &Allocator, now: i64) {
        let policy = ledger.policy();
        let mut touched = std::mem::take(&mut self.touched);
        for index in &touched {
            let record = &mut self.records[*index];
            record.is_touched = false;
            if record.pods == 0 {
                self.busy.remove(index);
            } else if self.busy.insert(*index) {
                self.has_created_queues |= policy.lineage(&record.history.queue).kind == PathKind::Created;
            }
        }
        if self.has_created_queues {
            touched.extend(&self.busy);
        }
        for index in touched {
            let record = &self.records[index];
            let found = ledger.guarantee(&record.history.queue, &record.history.partition);
            let (guarantee, below_guarantee) =
                found.map(|(guarantee, starves)| (guarantee.clone(), starves.into())).unwrap_or_default();
            let usage = QueueUsage {
                used: record.used.clone(),
                guarantee,
                waiting: record.waiting_jobs,
                below_guarantee,
            };
            if usage != record.usage {
                let until = now.min(self.last_activity);
                self.widen(until);
                self.records[index].advance(until, self.step);
                self.records[index].usage = usage;
            }
        }
    }

    fn widen(&mut self, until: i64) {
        while until > self.step * MAX_STEPS {
            self.step *= 2;
            for record in &mut self.records {
                record.history.steps = record.history.steps.chunks(2).map(QueueHistory::sum).collect();
            }
        }
    }

    pub fn into_figures(
        mut self,
        name: &str,
        policy: &Policy,
        sizes: Vec<Resources>,
        replaced: u64,
    ) -> Figures {
        let seconds = self.last_activity.max(1);
        self.widen(seconds);
        self.records.iter_mut().for_each(|record| record.advance(seconds, self.step));
        let histories = self.records.into_iter().map(|record| record.history).collect();
        let sizes =
            policy.partitions.iter().map(|partition| partition.name.as_str().into()).zip(sizes).collect();
        Figures::new(name, (seconds, self.step), &sizes, histories, self.jobs, replaced)
    }
}

impl Listener for Recorder<'_> {
    fn count(&mut self, job: usize, pod: &Pod, sign: i8) {
        let Some(record) = self.touch(job) else { return };
        record.pods += i64::from(sign);
        if pod.bound.is_some() {
            record.used.charge(&pod.shape.requests, sign);
        }
    }

    fn start(&mut self, job: usize, now: i64) {
        self.last_activity = now;
        if self.jobs[job].started.is_none() {
            self.starts += 1;
            (self.jobs[job].started, self.jobs[job].start_order) = (Some(now), Some(self.starts));
            self.touch(job).into_iter().for_each(|record| record.waiting_jobs -= 1);
        }
    }

    fn preempt(&mut self, job: usize) {
        self.jobs[job].preemptions += 1;
    }

    fn end(&mut self, job: usize, fate: Fate, cause: Option<String>, now: i64) {
        if fate != Fate::Refused && self.jobs[job].started.is_none() {
            self.touch(job).into_iter().for_each(|record| record.waiting_jobs -= 1);
        }
        let (figures, best) =
            (&mut self.jobs[job], self.workload.jobs[job].best_seconds(self.workload.timing));
        figures.delay_seconds = (fate == Fate::Finished).then(|| now - figures.submitted - best);
        (figures.fate, figures.cause, figures.ended) = (fate, cause, Some(now));
        self.last_activity = now;
    }
}
