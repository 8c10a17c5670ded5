//! The applications that have ended, in a ring of segments, and what they cost.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::app_view::AppView;
use crate::allocator::{Name, Spent, Summary, Time};

pub const SEGMENTS: u64 = 20;
pub const SEGMENT_APPS: usize = 500;
/// Past this many rows of usage the oldest month goes, and at last new users are lumped together.
const MAX_USAGE_ROWS: usize = 5000;
const OTHERS: &str = "(others)";

/// What one user's runs in one queue cost, of those that ended in one month.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// As `2026-12`, in UTC.
    pub month: String,
    pub queue: Name,
    pub user: Name,
    pub runs: u64,
    #[serde(flatten)]
    pub spent: Spent,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Segment {
    /// Counts up for ever. The segment is stored in the slot `number % SEGMENTS`.
    pub number: u64,
    /// In the order in which they ended.
    pub apps: Vec<Arc<AppView>>,
    /// The totals up to its last application. They are written with it, so none counts twice.
    pub usage: Vec<Usage>,
}

impl Segment {
    pub fn is_open(&self) -> bool {
        self.apps.len() < SEGMENT_APPS
    }

    /// A copy without timelines, if it has any.
    pub fn shortened(&self) -> Option<Self> {
        let mut short = self.apps.iter().any(|app| !app.moments.is_empty()).then(|| self.clone())?;
        short.apps.iter_mut().for_each(|app| Arc::make_mut(app).moments.clear());
        Some(short)
    }
}

#[derive(Debug, Clone, Default)]
struct Totals(BTreeMap<(String, Name, Name), (u64, Spent)>);

impl Totals {
    fn add(&mut self, app: &AppView, at: Time) {
        let month: String = at.to_string().chars().take(7).collect();
        let mut key = (month, app.queue.clone(), app.user.clone());
        if !self.0.contains_key(&key) && self.0.len() >= MAX_USAGE_ROWS {
            match self.0.keys().next().map(|(month, ..)| month.clone()).filter(|oldest| *oldest < key.0) {
                Some(oldest) => self.0.retain(|(month, ..), _| *month != oldest),
                None => (key.1, key.2) = (OTHERS.into(), OTHERS.into()),
            }
        }
        let (runs, spent) = self.0.entry(key).or_default();
        (*runs, *spent) = (runs.saturating_add(1), spent.plus(app.spent));
    }

    fn rows(&self) -> Vec<Usage> {
        let row = |((month, queue, user), (runs, spent))| Usage { month, queue, user, runs, spent };
        self.0.clone().into_iter().map(row).collect()
    }
}

#[derive(Debug, Clone, Default)]
pub struct History {
    /// Oldest first. Only one that is full and not yet saved has its `usage`.
    segments: VecDeque<Segment>,
    totals: Totals,
    uids: HashSet<Name>,
    /// The first segment that has changed since it was saved.
    unsaved: Option<u64>,
}

impl History {
    pub fn new(mut segments: Vec<Segment>) -> Self {
        segments.sort_by_key(|segment| segment.number);
        let rows = segments.iter_mut().map(|segment| std::mem::take(&mut segment.usage)).last();
        let totals =
            rows.into_iter().flatten().map(|row| ((row.month, row.queue, row.user), (row.runs, row.spent)));
        Self {
            totals: Totals(totals.collect()),
            uids: segments.iter().flat_map(|segment| &segment.apps).map(|app| app.uid.clone()).collect(),
            segments: segments.into(),
            unsaved: None,
        }
    }

    /// Oldest first.
    pub fn apps(&self) -> impl DoubleEndedIterator<Item = &Arc<AppView>> {
        self.segments.iter().flat_map(|segment| &segment.apps)
    }

    pub fn has(&self, app: &AppView) -> bool {
        self.uids.contains(&app.uid)
    }

    /// Adds those of these ended applications that it does not have yet. The oldest must come first.
    pub fn add_ended(&mut self, ended: &[Arc<Summary>]) {
        for summary in ended {
            if !self.uids.contains(&summary.uid) {
                self.add(&Arc::new(AppView::from((**summary).clone())));
            }
        }
    }

    /// Adds an application that has ended, unless it is there already.
    pub fn add(&mut self, app: &Arc<AppView>) {
        if !self.uids.insert(app.uid.clone())
            || app.client_mode && self.apps().any(|known| known.is_same_run(app))
        {
            return;
        }
        let last = self.segments.back_mut();
        if last.as_ref().is_none_or(|last| !last.is_open()) {
            let number = last.map_or(0, |full| {
                if self.unsaved.is_some() {
                    full.usage = self.totals.rows();
                }
                full.number.saturating_add(1)
            });
            self.segments.push_back(Segment { number, ..Segment::default() });
            self.segments.retain(|segment| number - segment.number < SEGMENTS);
            self.uids = self.apps().chain([app]).map(|app| app.uid.clone()).collect();
        }
        self.totals.add(app, app.ended.unwrap_or(app.submitted));
        if let Some(segment) = self.segments.back_mut() {
            segment.apps.push(app.clone());
            self.unsaved.get_or_insert(segment.number);
        }
    }

    /// The oldest segment that has to be saved.
    pub fn unsaved(&self) -> Option<Segment> {
        let first = self.unsaved?;
        let index = self.segments.iter().position(|segment| segment.number >= first)?;
        let mut segment = self.segments.get(index)?.clone();
        if index + 1 == self.segments.len() {
            segment.usage = self.totals.rows();
        }
        Some(segment)
    }

    pub fn mark_saved(&mut self, saved: &Segment) {
        let last = self.segments.back().map(|last| last.number);
        let is_saved =
            |segment: &&mut Segment| (segment.number, segment.apps.len()) == (saved.number, saved.apps.len());
        if let Some(segment) = self.segments.iter_mut().find(is_saved) {
            segment.usage = Vec::new();
            self.unsaved = (last > Some(saved.number)).then(|| saved.number + 1);
        }
    }

    pub(super) fn usage_with<'a>(&self, live: impl Iterator<Item = &'a AppView>, now: Time) -> Vec<Usage> {
        let mut totals = self.totals.clone();
        live.for_each(|app| totals.add(app, now));
        totals.rows()
    }
}
