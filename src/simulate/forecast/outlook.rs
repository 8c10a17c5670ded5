//! What is expected of one live job if it gets what it asks for.

use std::borrow::Cow;
use std::sync::Arc;

use super::lengths::{Lengths, median};
use super::past::PastRuns;
use crate::allocator::{Allocator, AppKey, Shape, Sizing, Time, Wait};
use crate::report::{self, AppView};
use crate::simulate::run::Plan;
use crate::simulate::workload::executor_seconds;

/// The longest that a driver is taken to need until it asks for its executors.
const LONGEST_START: f64 = 120.0;
/// A job with no history goes on for ever in all but this share of cases. That widens the ranges, and
/// keeps the expected times from resting on a guess.
const UNKNOWN_ENDS: f64 = 1.0 / 3.0;
const FOR_EVER: f64 = 1e8;
/// The scale of the run time of a young job with no history, in the cases in which it ends.
const UNKNOWN_SECONDS: f64 = 600.0;
pub(super) const TOO_LITTLE_HISTORY: &str = "there is too little history of this job, its user and its queue";
const OUTLIVED: &str = "it has run far longer than the runs in the history";

/// An application that has pods and has not ended, as copied from the ledger.
pub struct LiveApp {
    pub key: AppKey,
    pub view: Arc<AppView>,
    pub(super) sizing: Option<Sizing>,
    pub(super) awaits: Option<Awaited>,
    /// How many executors it has or waits for.
    pub(super) executors: u32,
    /// When its `maxLifetime` ends it.
    pub(super) deadline: Option<Time>,
}

/// What a waiting application needs before it can go on.
#[derive(Clone, Copy)]
pub(super) enum Awaited {
    Sizing,
    NewNode,
    /// Room that other jobs leave when they end.
    Room,
    SomethingElse,
}

impl Awaited {
    fn of(wait: &Wait) -> Self {
        match wait {
            Wait::AskedForNode { cause, .. } | Wait::Starved { cause } | Wait::NoPreemption { cause, .. } => {
                Self::of(cause)
            }
            Wait::Sizing => Self::Sizing,
            Wait::NewNode { .. } => Self::NewNode,
            Wait::OtherGate
            | Wait::Unschedulable
            | Wait::NotScheduled
            | Wait::TooLarge { .. }
            | Wait::NoSuchNode { .. }
            | Wait::Quota { .. } => Self::SomethingElse,
            _ => Self::Room,
        }
    }
}

impl LiveApp {
    pub fn read(allocator: &Allocator, key: &AppKey, now: Time) -> Option<Self> {
        Self::of(allocator, key.clone(), Arc::new(report::app_view(allocator, key, now)?))
    }

    /// The same with a view that is at hand.
    pub fn of(allocator: &Allocator, key: AppKey, view: Arc<AppView>) -> Option<Self> {
        let app = allocator.ledger().app(&key).filter(|app| !app.is_over() && !app.pods.is_empty())?;
        Some(Self {
            key,
            view,
            sizing: app.sizing.clone(),
            awaits: report::wait_of(allocator, app).map(|(wait, _)| Awaited::of(&wait)),
            executors: app.pods.real_executors(),
            deadline: app.lifetime(allocator.ledger().settings(app)).map(|limit| app.arrival.created + limit),
        })
    }
}

pub(super) struct Outlook {
    /// Whether the history tells how long it runs.
    pub is_known: bool,
    /// What that was learnt from, or why it is not known.
    pub note: Cow<'static, str>,
    pub executors: u32,
    pub is_elastic: bool,
    /// The seconds until its driver asks for executors.
    pub lead: f64,
    /// If it `is_elastic`, these two count the seconds that it needs with all its executors.
    lengths: Lengths,
    done: f64,
}

pub(super) fn work_of(run: &AppView) -> f64 {
    if run.peak_executors == 0 {
        return 0.0;
    }
    executor_seconds(run.spent, run.run_seconds as f64, &run.driver_size, &run.executor_size)
}

/// How long an earlier run would have taken with all its executors. Its peak can include the replacements
/// of preempted ones, so the nearest possible count to `wanted` is taken.
fn at_full_speed(run: &AppView, wanted: u32) -> f64 {
    let executors = wanted.clamp(run.peak_executors.saturating_sub(run.preemptions), run.peak_executors);
    work_of(run) / f64::from(executors.max(1))
}

impl Outlook {
    pub fn of(app: &LiveApp, past: &PastRuns<'_>) -> Self {
        let age = app.view.run_seconds as f64;
        let to_come = app.sizing.as_ref().filter(|_| app.view.peak_executors == 0 && age <= LONGEST_START);
        let executors = to_come.map_or(app.executors, |sizing| sizing.initial);
        let unknown = |note: &'static str| Self {
            is_known: false,
            note: note.into(),
            executors,
            is_elastic: false,
            lead: 0.0,
            lengths: Lengths::roughly(age.max(UNKNOWN_SECONDS)),
            done: age,
        };
        let Some((likeness, runs)) = past.like(&app.view, executors) else {
            return unknown(TOO_LITTLE_HISTORY);
        };
        let by_clock: Vec<_> = runs.iter().map(|run| run.run_seconds as f64).collect();
        let by_work: Vec<_> = runs.iter().map(|run| at_full_speed(run, executors)).collect();
        let both = || by_clock.iter().zip(&by_work).filter(|(_, work)| **work > 0.0);
        // Under dynamic allocation the number of executors follows the work, and says nothing of its pace.
        let is_fixed = match app.sizing.as_ref().filter(|sizing| !sizing.guessed) {
            Some(sizing) => sizing.initial == sizing.most,
            None => both().any(|(clock, work)| *work >= 0.9 * clock),
        };
        let is_elastic = is_fixed && executors > 0 && 2 * both().count() > runs.len();
        let lengths = if is_elastic { both().map(|(_, work)| *work).collect() } else { by_clock.clone() };
        let done = if is_elastic { work_of(&app.view) / f64::from(executors) } else { age };
        if lengths.iter().all(|length| done > 2.0 * length + LONGEST_START) {
            return unknown(OUTLIVED);
        }
        let start = both().map(|(clock, work)| clock - work).fold(LONGEST_START, f64::min);
        let usual =
            || median(runs.iter().map(|run| work_of(run) / run.run_seconds.max(1) as f64)).ceil() as u32;
        Self {
            is_known: true,
            note: likeness.describe(runs.len()).into(),
            executors: if !is_elastic && to_come.is_some() && likeness.is_same_job() {
                usual()
            } else {
                executors
            },
            is_elastic,
            lead: if is_elastic && app.executors == 0 { (start - age).max(0.0) } else { 0.0 },
            lengths: Lengths::like(lengths.into_iter()),
            done,
        }
    }

    /// The seconds of work that it has left at most in this `share` of cases.
    pub fn left(&self, share: f64) -> f64 {
        let share = if self.is_known { share } else { share / UNKNOWN_ENDS };
        if share < 1.0 { self.lengths.left(self.done, share) } else { FOR_EVER }
    }

    /// The median of the seconds that its whole run takes.
    pub fn whole(&self) -> f64 {
        self.done + self.left(0.5)
    }

    pub fn plan(&self, executor: Shape, seconds: f64) -> Plan {
        let workers = if self.is_elastic { self.executors } else { 1 };
        Plan {
            executor,
            executors: self.executors,
            work: (seconds * f64::from(workers)).round() as i64,
            is_elastic: self.is_elastic,
            driver_start: self.lead.round() as i64,
            executor_start: 0,
        }
    }
}
