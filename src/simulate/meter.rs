//! Keeps count while a workload plays: what becomes of each job, and what each queue holds over time.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::figures::{Fate, Figures, JobFigures, Level, Tally};
use super::workload::Workload;
use crate::allocator::{Allocator, Name, Pod};
use crate::policy::{Policy, Standing};
use crate::resources::Resources;

/// The most steps in a chart. The steps get twice as long whenever the run outgrows them.
const MAX_STEPS: i64 = 256;

/// One queue in one partition.
#[derive(Default)]
struct Gauge {
    tally: Tally,
    used: Resources,
    waiting_jobs: i64,
    pods: i64,
    /// What it has had from `since` on, which the tally does not have yet.
    level: Level,
    since: i64,
    is_touched: bool,
}

impl Gauge {
    fn advance(&mut self, until: i64, step: i64) {
        while self.since < until {
            let (index, end) = ((self.since / step) as usize, until.min((self.since / step + 1) * step));
            if self.tally.steps.len() <= index {
                self.tally.steps.resize(index + 1, Level::default());
            }
            self.tally.steps[index].add(&self.level, end - self.since);
            self.since = end;
        }
    }
}

pub(super) struct Meter<'a> {
    workload: &'a Workload,
    jobs: Vec<JobFigures>,
    gauge_of: Vec<Option<usize>>,
    gauges: Vec<Gauge>,
    by_name: HashMap<(Name, Name), usize>,
    touched: Vec<usize>,
    /// Gauges with pods. Where queues come and go, the guarantees of the others move.
    busy: BTreeSet<usize>,
    has_created_queues: bool,
    starts: u64,
    step: i64,
    last_activity: i64,
}

impl<'a> Meter<'a> {
    pub fn new(workload: &'a Workload) -> Self {
        Self {
            workload,
            jobs: workload.jobs.iter().map(JobFigures::of).collect(),
            gauge_of: vec![None; workload.jobs.len()],
            gauges: Vec::new(),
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

    fn touch(&mut self, job: usize) -> Option<&mut Gauge> {
        let index = self.gauge_of[job]?;
        let gauge = &mut self.gauges[index];
        if !std::mem::replace(&mut gauge.is_touched, true) {
            self.touched.push(index);
        }
        Some(gauge)
    }

    pub fn place(&mut self, job: usize, queue: &Name, partition: &Name, ledger: &Allocator) {
        let index = *self.by_name.entry((queue.clone(), partition.clone())).or_insert_with(|| {
            let tally = Tally { queue: queue.clone(), partition: partition.clone(), ..Tally::default() };
            let guarantee = ledger.guarantee(queue, partition).map(|(guarantee, _)| guarantee.clone());
            let level = Level { guarantee: guarantee.unwrap_or_default(), ..Level::default() };
            self.gauges.push(Gauge { tally, level, ..Gauge::default() });
            self.gauges.len() - 1
        });
        self.gauges[index].tally.jobs.push(job);
        (self.gauge_of[job], self.jobs[job].queue) = (Some(index), Some(queue.clone()));
    }

    pub fn admit(&mut self, job: usize, now: i64) {
        self.touch(job).into_iter().for_each(|gauge| gauge.waiting_jobs += 1);
        self.last_activity = now;
    }

    /// Adds a pod (`sign` 1) or takes it off (-1).
    pub fn count(&mut self, job: usize, pod: &Pod, sign: i8) {
        let Some(gauge) = self.touch(job) else { return };
        gauge.pods += i64::from(sign);
        if pod.bound.is_some() {
            gauge.used.charge(&pod.shape.requests, sign);
        }
    }

    /// One of the job's pods has started.
    pub fn start(&mut self, job: usize, now: i64) {
        self.last_activity = now;
        if self.jobs[job].started.is_none() {
            self.starts += 1;
            (self.jobs[job].started, self.jobs[job].start_order) = (Some(now), Some(self.starts));
            self.touch(job).into_iter().for_each(|gauge| gauge.waiting_jobs -= 1);
        }
    }

    pub fn preempt(&mut self, job: usize) {
        self.jobs[job].preemptions += 1;
    }

    pub fn end(&mut self, job: usize, fate: Fate, cause: Option<String>, now: i64) {
        if fate != Fate::Refused && self.jobs[job].started.is_none() {
            self.touch(job).into_iter().for_each(|gauge| gauge.waiting_jobs -= 1);
        }
        let (figures, best) = (&mut self.jobs[job], self.workload.jobs[job].best_seconds());
        figures.delay_seconds = (fate == Fate::Finished).then(|| now - figures.submitted - best);
        (figures.fate, figures.cause, figures.ended) = (fate, cause, Some(now));
        self.last_activity = now;
    }

    pub fn give_up(&mut self, job: usize, cause: Option<String>) {
        self.jobs[job].cause = cause;
    }

    /// Takes the state in which this second has left the queues.
    pub fn settle(&mut self, ledger: &Allocator, now: i64) {
        let policy = ledger.policy();
        let mut touched = std::mem::take(&mut self.touched);
        for index in &touched {
            let gauge = &mut self.gauges[*index];
            gauge.is_touched = false;
            if gauge.pods == 0 {
                self.busy.remove(index);
            } else if self.busy.insert(*index) {
                self.has_created_queues |= policy.lineage(&gauge.tally.queue).standing == Standing::Created;
            }
        }
        if self.has_created_queues {
            touched.extend(&self.busy);
        }
        for index in touched {
            let gauge = &self.gauges[index];
            let found = ledger.guarantee(&gauge.tally.queue, &gauge.tally.partition);
            let (guarantee, below_guarantee) =
                found.map(|(guarantee, starves)| (guarantee.clone(), starves.into())).unwrap_or_default();
            let level =
                Level { used: gauge.used.clone(), guarantee, waiting: gauge.waiting_jobs, below_guarantee };
            if level != gauge.level {
                let until = now.min(self.last_activity);
                self.widen(until);
                self.gauges[index].advance(until, self.step);
                self.gauges[index].level = level;
            }
        }
    }

    fn widen(&mut self, until: i64) {
        while until > self.step * MAX_STEPS {
            self.step *= 2;
            for gauge in &mut self.gauges {
                gauge.tally.steps = gauge.tally.steps.chunks(2).map(Tally::sum).collect();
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
        self.gauges.iter_mut().for_each(|gauge| gauge.advance(seconds, self.step));
        let tallies = self.gauges.into_iter().map(|gauge| gauge.tally).collect();
        let sizes =
            policy.partitions.iter().map(|partition| partition.name.as_str().into()).zip(sizes).collect();
        Figures::new(name, (seconds, self.step), &sizes, tallies, self.jobs, replaced)
    }
}
