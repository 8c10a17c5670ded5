//! The applications that have ended, in a ring of segments.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::app_view::AppView;
use crate::allocator::{Name, Spent, Summary};
use crate::policy::Links;

pub const SEGMENTS: u64 = 20;
pub const SEGMENT_APPS: usize = 500;

/// What one user's runs in one queue cost, of those that ended in one month before the bill had a
/// journal. These totals are kept as they are, and readers add them to the bill.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EndedUsage {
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
    /// Those of the latest segment count.
    pub usage: Arc<Vec<EndedUsage>>,
}

impl Segment {
    pub fn is_open(&self) -> bool {
        self.apps.len() < SEGMENT_APPS
    }

    /// A copy without timelines, if it has any.
    pub fn shortened(&self) -> Option<Self> {
        let mut short = self.apps.iter().any(|app| !app.moments.is_empty()).then(|| self.clone())?;
        short.apps.iter_mut().for_each(AppView::drop_timeline);
        Some(short)
    }
}

#[derive(Debug, Clone, Default)]
pub struct History {
    /// Oldest first.
    segments: VecDeque<Segment>,
    usage: Arc<Vec<EndedUsage>>,
    uids: HashSet<Name>,
    /// The first segment that has changed since it was saved.
    unsaved: Option<u64>,
}

impl History {
    pub fn new(mut segments: Vec<Segment>) -> Self {
        segments.sort_by_key(|segment| segment.number);
        Self {
            usage: segments
                .iter_mut()
                .map(|segment| std::mem::take(&mut segment.usage))
                .last()
                .unwrap_or_default(),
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
    pub fn add_ended(&mut self, ended: &[Arc<Summary>], templates: &Links) {
        for summary in ended {
            if !self.uids.contains(&summary.uid) {
                self.add(&Arc::new(AppView::from((**summary).clone()).with_links(templates)));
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
        let last = self.segments.back();
        if last.is_none_or(|last| !last.is_open()) {
            let number = last.map_or(0, |full| full.number.saturating_add(1));
            self.segments.push_back(Segment { number, ..Segment::default() });
            self.segments.retain(|segment| number - segment.number < SEGMENTS);
            self.uids = self.apps().chain([app]).map(|app| app.uid.clone()).collect();
        }
        if let Some(segment) = self.segments.back_mut() {
            segment.apps.push(app.clone());
            self.unsaved.get_or_insert(segment.number);
        }
    }

    /// The oldest segment that has to be saved.
    pub fn unsaved(&self) -> Option<Segment> {
        let first = self.unsaved?;
        let segment = self.segments.iter().find(|segment| segment.number >= first)?;
        Some(Segment { usage: self.usage.clone(), ..segment.clone() })
    }

    pub fn mark_saved(&mut self, saved: &Segment) {
        let is_saved =
            |segment: &Segment| (segment.number, segment.apps.len()) == (saved.number, saved.apps.len());
        if self.segments.iter().any(is_saved) {
            let has_later = self.segments.back().is_some_and(|last| last.number > saved.number);
            self.unsaved = has_later.then(|| saved.number + 1);
        }
    }

    pub fn usage(&self) -> &[EndedUsage] {
        &self.usage
    }
}
