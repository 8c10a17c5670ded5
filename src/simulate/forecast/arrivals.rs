//! The jobs that have yet to be submitted, which can pass a waiting one. The past is taken to repeat.

use std::sync::Arc;

use super::outlook::{LiveApp, Outlook, work_of};
use crate::allocator::Time;
use crate::report::AppView;
use crate::simulate::workload::{Submitter, WorkloadJob, pod};

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
/// The plays take turns in repeating the last hours and the last days, as far as the history reaches.
const PERIODS: [i64; 9] = [HOUR, DAY, 2 * HOUR, 7 * DAY, 3 * HOUR, 2 * DAY, 4 * HOUR, 3 * DAY, 6 * HOUR];

/// A submitted run, with its executors and its work.
type Submission<'a> = (&'a AppView, u32, f64);

/// The earlier submissions, oldest first.
pub(super) struct Arrivals<'a> {
    past: Vec<Submission<'a>>,
    now: i64,
}

fn second_of(run: &AppView) -> i64 {
    run.submitted.millis() / 1000
}

impl<'a> Arrivals<'a> {
    pub fn new(ended: &[&'a AppView], live: &'a [LiveApp], outlooks: &[Outlook], now: Time) -> Self {
        let ran = ended.iter().filter(|run| run.granted.is_some() && run.observed.is_none()).map(|run| {
            let work = if run.peak_executors == 0 { run.run_seconds as f64 } else { work_of(run) };
            (*run, run.peak_executors, work)
        });
        let known =
            live.iter().zip(outlooks).filter(|(_, outlook)| outlook.is_known).map(|(app, outlook)| {
                (&*app.view, outlook.executors, outlook.whole() * f64::from(outlook.executors.max(1)))
            });
        let mut past: Vec<_> =
            ran.chain(known).filter(|(run, executors, _)| *executors > 0 || !run.client_mode).collect();
        past.sort_by_key(|(run, ..)| run.submitted);
        Self { past, now: now.millis() / 1000 }
    }

    /// The jobs that come in one play, in their order. Each one's `submitter` has its queue.
    pub fn in_play(&self, play: usize) -> impl Iterator<Item = WorkloadJob> {
        let reach = self.past.first().map_or(0, |(run, ..)| self.now.saturating_sub(second_of(run)));
        let periods = PERIODS.into_iter().filter(|period| *period <= reach);
        let period = periods.cycle().nth(play).unwrap_or(HOUR);
        let last = &self.past[self.past.partition_point(|(run, ..)| second_of(run) <= self.now - period)..];
        let rounds = (1..).take_while(|_| !last.is_empty());
        rounds.flat_map(move |round| last.iter().map(move |submission| again(submission, round * period)))
    }
}

fn again(&(run, executors, work): &Submission<'_>, later: i64) -> WorkloadJob {
    let (user, namespace, queue) = (run.user.clone(), run.namespace.clone(), Some(run.queue.clone()));
    WorkloadJob {
        name: run.name.clone(),
        submitter: Arc::new(Submitter { user, namespace, queue, ..Submitter::default() }),
        at: second_of(run).saturating_add(later),
        partition: Some(run.partition.clone()),
        priority: Some(run.priority),
        min_executors: (executors == 0).then_some(crate::policy::MinExecutors::Count(0)),
        driver: (!run.client_mode).then(|| pod(run.driver_size.clone())),
        executor: pod(run.executor_size.clone()),
        executors,
        work: (work.round() as i64).max(1),
        yarn_wait: None,
    }
}
