//! Picks the earlier runs from which a job's run time is learnt.

use foldhash::HashMap;

use super::names::stem;
use crate::allocator::Name;
use crate::report::{AppState, AppView};

/// Only the latest runs count, so that the forecast follows a job that grows.
const MOST_RUNS: usize = 20;
/// Among other jobs, those of the nearest size are picked from this many of the latest.
const MOST_CANDIDATES: usize = 300;

/// What earlier runs share with a job, from the most telling on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Likeness {
    Name,
    Stem,
    UserAndQueue,
    Queue,
}

impl Likeness {
    const ALL: [Self; 4] = [Self::Name, Self::Stem, Self::UserAndQueue, Self::Queue];

    pub fn is_same_job(self) -> bool {
        matches!(self, Self::Name | Self::Stem)
    }

    fn fewest_runs(self) -> usize {
        match self {
            Self::Stem => 1,
            Self::Name | Self::UserAndQueue => 3,
            Self::Queue => 10,
        }
    }

    fn key(self, app: &AppView) -> Option<(Self, [Name; 3])> {
        let name = app.display_name.as_ref().unwrap_or(&app.name);
        let of_job = |name: Name| (!name.is_empty()).then(|| [app.namespace.clone(), app.user.clone(), name]);
        let parts = match self {
            Self::Name => of_job(name.clone())?,
            Self::Stem => of_job(stem(name).into())?,
            Self::UserAndQueue => [app.queue.clone(), app.user.clone(), Name::default()],
            Self::Queue => [app.queue.clone(), Name::default(), Name::default()],
        };
        Some((self, parts))
    }

    pub fn describe(self, runs: usize) -> String {
        let whose = match self {
            Self::Name | Self::Stem => "of this job",
            Self::UserAndQueue => "of its user in its queue",
            Self::Queue => "in its queue",
        };
        format!("going by {runs} earlier run{} {whose}", if runs == 1 { "" } else { "s" })
    }
}

/// The runs that came to their own end, newest first.
pub(super) struct PastRuns<'a>(HashMap<(Likeness, [Name; 3]), Vec<&'a AppView>>);

impl<'a> PastRuns<'a> {
    /// `ended` has the oldest first. A run that failed, was killed or was not seen to its end says
    /// little about the next one.
    pub fn new(ended: &[&'a AppView]) -> Self {
        let is_whole = |app: &&&AppView| {
            app.state == AppState::Finished && app.granted.is_some() && app.diagnostics.is_none()
        };
        let mut groups = HashMap::<_, Vec<_>>::default();
        for app in ended.iter().rev().filter(is_whole) {
            for key in Likeness::ALL.into_iter().filter_map(|likeness| likeness.key(app)) {
                let runs = groups.entry(key).or_default();
                runs.extend((runs.len() < MOST_CANDIDATES).then_some(*app));
            }
        }
        Self(groups)
    }

    /// `None` if there is too little history. `executors` is how many the job asks for.
    pub fn like(&self, app: &AppView, executors: u32) -> Option<(Likeness, Vec<&'a AppView>)> {
        let (likeness, mut runs) = Likeness::ALL.into_iter().find_map(|likeness| {
            let runs = self.0.get(&likeness.key(app)?).filter(|runs| runs.len() >= likeness.fewest_runs())?;
            Some((likeness, runs.clone()))
        })?;
        if !likeness.is_same_job() {
            let size = |executors: u32| executors.saturating_add(1).ilog2();
            runs.sort_by_key(|run| size(run.peak_executors).abs_diff(size(executors)));
        }
        runs.truncate(MOST_RUNS);
        Some((likeness, runs))
    }
}
