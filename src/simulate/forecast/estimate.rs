//! Turns the outlooks and the plays into a time and a range for each live job.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::arrivals::Arrivals;
use super::outlook::{Awaited, LiveApp, Outlook};
use super::past::PastRuns;
use super::play::Present;
use crate::allocator::{Name, Time};
use crate::policy::Policy;
use crate::report::diff::Snapshot;
use crate::report::{AppView, Forecast, TimeRange};
use crate::simulate::cluster::time;

/// With more Spark pods than this, the cluster is not copied.
const MOST_PODS: i64 = 50_000;
/// With more than this, there are fewer plays.
const MANY_PODS: i64 = 5_000;
/// What all the plays of one forecast may do: about this many pods are created, bound or removed.
const EFFORT: u64 = 400_000;
/// A range is this much wider on each side, for the rounds and the calls that a play leaves out.
const MARGIN_SECONDS: i64 = 2;

const NO_HISTORY_AHEAD: &str = "there is too little history of the jobs that it waits for";
const TOO_FAR: &str = "that is further ahead than the forecast looks";
const TOO_LARGE: &str = "the cluster has more pods than the forecast plays";
const NOT_FOR_ROOM: &str = "it waits for something other than the end of other jobs";
const FOR_A_NODE: &str = "it waits for an autoscaler, of which the forecast knows too little";

/// By the `uid` of each application's view.
pub type Forecasts = HashMap<Name, Forecast>;

pub struct Forecaster<'a> {
    policy: Arc<Policy>,
    apps: &'a [LiveApp],
    ended: &'a [&'a AppView],
    outlooks: Vec<Outlook>,
    now: Time,
}

/// The earliest, the median and the latest.
type Times = [Option<Time>; 3];

impl<'a> Forecaster<'a> {
    /// `ended` is the history, with the oldest first.
    pub fn new(policy: Arc<Policy>, apps: &'a [LiveApp], ended: &'a [&'a AppView], now: Time) -> Self {
        let past = PastRuns::new(ended);
        let outlooks = apps.iter().map(|app| Outlook::of(app, &past)).collect();
        Self { policy, apps, ended, outlooks, now }
    }

    /// The forecasts of the `wanted` applications. `copy` is called only if one of them needs plays.
    pub fn run(&self, wanted: impl Fn(&LiveApp) -> bool, copy: impl FnOnce() -> Snapshot) -> Forecasts {
        let pods: i64 = self.apps.iter().map(|app| app.view.granted_pods + app.view.waiting_pods).sum();
        let obstacle = match () {
            () if self.outlooks.iter().all(|outlook| !outlook.is_known) => Some(NO_HISTORY_AHEAD),
            () => (pods > MOST_PODS).then_some(TOO_LARGE),
        };
        let mut answers: Vec<_> = (self.apps.iter().zip(&self.outlooks))
            .map(|(app, outlook)| wanted(app).then(|| self.without_plays(app, outlook, obstacle)))
            .collect();
        let awaited: Vec<_> = answers.iter().map(|answer| matches!(answer, Some(None))).collect();
        if awaited.contains(&true) {
            let present = Present::new(copy(), self.policy.clone(), (self.apps, &self.outlooks), self.now);
            for (index, forecast) in self.with_plays(&present, awaited, if pods > MANY_PODS { 9 } else { 19 })
            {
                answers[index] = Some(Some(forecast));
            }
        }
        let answered = self.apps.iter().zip(answers);
        answered.filter_map(|(app, answer)| Some((app.view.uid.clone(), answer??))).collect()
    }

    /// `None` if it takes plays to tell. `obstacle` says why there can be none.
    fn without_plays(
        &self,
        app: &LiveApp,
        outlook: &Outlook,
        obstacle: Option<&'static str>,
    ) -> Option<Forecast> {
        let has_room = app.view.granted.is_some();
        if has_room && !outlook.is_known {
            return Some(Forecast { note: Some(outlook.note.clone()), ..Forecast::default() });
        }
        let scales =
            self.policy.partitions[self.policy.partition_named(&app.view.partition)].scales_to.is_some();
        let obstacle = match app.awaits {
            None | Some(Awaited::Sizing) if !has_room => return Some(Forecast::default()),
            Some(Awaited::NewNode) if !scales => Some(FOR_A_NODE),
            Some(Awaited::SomethingElse) | None => Some(NOT_FOR_ROOM),
            Some(_) => obstacle,
        }?;
        if !has_room {
            return Some(no_time(obstacle));
        }
        // It goes on with the executors that it has.
        let lacking = if outlook.is_elastic { app.view.waiting_pods } else { 0 };
        let pace = 1.0 - lacking as f64 / f64::from(outlook.executors.max(1));
        let end = |share| {
            let end = Time::from_millis(
                self.now.millis() + ((outlook.lead + outlook.left(share) / pace) * 1000.0) as i64,
            );
            app.deadline.map_or(end, |deadline| end.min(deadline))
        };
        Some(if pace > 0.0 {
            answer(app, outlook, [0.1, 0.5, 0.9].map(|share| Some(end(share))))
        } else {
            no_time(obstacle)
        })
    }

    fn with_plays(
        &self,
        present: &Present<'_>,
        mut awaited: Vec<bool>,
        plays: usize,
    ) -> Vec<(usize, Forecast)> {
        let (effort, mut answers) = (EFFORT / (plays as u64 + 1), Vec::new());
        if self.outlooks.iter().any(|outlook| !outlook.is_known) {
            // A job gets no time if it could not go on without the end of one that has no history.
            let left = |index: usize| self.outlooks[index].left(0.5);
            let (seconds, is_whole) = present.play(&awaited, left, std::iter::empty(), effort);
            for (index, is_awaited) in
                awaited.iter_mut().enumerate().filter(|(index, _)| seconds[*index].is_none())
            {
                if std::mem::take(is_awaited) {
                    answers.push((index, no_time(if is_whole { NO_HISTORY_AHEAD } else { TOO_FAR })));
                }
            }
        }
        if !awaited.contains(&true) {
            return answers;
        }
        let arrivals = Arrivals::new(self.ended, self.apps, &self.outlooks, self.now);
        let shares: Vec<_> = self.apps.iter().map(|app| shares(&app.view.uid, plays)).collect();
        let play = |play: usize| {
            let left = |index: usize| self.outlooks[index].left(shares[index][play]);
            present.play(&awaited, left, arrivals.in_play(play), effort).0
        };
        let played: Vec<_> = (0..plays).map(play).collect();
        for index in (0..awaited.len()).filter(|index| awaited[*index]) {
            let mut seconds: Vec<_> = played.iter().map(|seconds| seconds[index]).collect();
            seconds.sort_by_key(|second| second.unwrap_or(i64::MAX));
            // One more play would fall between the first and the last of 19 nine times in ten. A cluster
            // has surprises that the plays lack, and so does that less often.
            let ranks = [(0, -MARGIN_SECONDS), (plays / 2, 0), (plays - 1, MARGIN_SECONDS)];
            let times = ranks.map(|(rank, margin)| seconds[rank].map(|second| time(second + margin)));
            answers.push((index, answer(&self.apps[index], &self.outlooks[index], times)));
        }
        answers
    }
}

/// Where in its distribution a job's run time lies in each play. The shares are spread evenly, and
/// their order depends only on the job, so that one forecast is like the last.
fn shares(uid: &str, plays: usize) -> Vec<f64> {
    let mut hasher = DefaultHasher::new();
    uid.hash(&mut hasher);
    let mut shares: Vec<_> = (0..plays).map(|play| (play as f64 + 0.5) / plays as f64).collect();
    fastrand::Rng::with_seed(hasher.finish()).shuffle(&mut shares);
    shares
}

fn no_time(note: &'static str) -> Forecast {
    Forecast { note: Some(note.into()), ..Forecast::default() }
}

fn answer(app: &LiveApp, outlook: &Outlook, times: Times) -> Forecast {
    let [Some(earliest), time @ Some(_), latest] = times else { return no_time(TOO_FAR) };
    let range = Some(TimeRange { earliest, latest });
    if app.view.granted.is_none() {
        return Forecast { expected_start: time, expected_start_range: range, ..Forecast::default() };
    }
    Forecast {
        expected_end: time,
        expected_end_range: range,
        note: Some(outlook.note.clone()),
        ..Forecast::default()
    }
}
