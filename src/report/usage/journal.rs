//! The journal: how far the bill goes, and the latest rows.
//!
//! It is one ConfigMap, which is only replaced if it has not changed since it was read. So each second
//! of each pod is billed once, whichever replicas write it and however late their writes land.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::calendar::{day_of, days, month_in, month_of, start_of_month};
use super::figures::Figures;
use super::pages::{Batch, Page};
use super::pricing;
use super::reading::Reading;
use super::rows::Key;
use super::unbilled::{self, Run, Runs};
use crate::allocator::{Name, Time};
use crate::policy::Prices;
use crate::report::history::History;
use crate::report::status::Status;

/// A batch goes to the pages when it covers this much time or has this many rows, or when a month ends.
const BATCH_SPAN: Duration = Duration::from_mins(10);
const BATCH_ROWS: usize = 2000;
/// A longer time between two readings is an outage.
const LONGEST_PAUSE: Duration = Duration::from_secs(35);

/// What is kept of a month for ever.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Month {
    pub total: Figures,
    /// For how long jobs ran with no replica to see them.
    pub outage_seconds: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Journal {
    /// The batch that readings are added to. The bill goes up to its end.
    open: Batch,
    /// The batch before it, until it is in all its pages.
    sealed: Option<Batch>,
    /// The prices at the last reading. They hold until the next.
    prices: Prices,
    /// `None` if they were lost.
    runs: Option<Runs>,
    pub(super) months: BTreeMap<Name, Month>,
}

impl Journal {
    fn beginning(at: Time, runs: Option<Runs>) -> Self {
        Self { open: Batch { since: at, until: at, ..Batch::default() }, runs, ..Self::default() }
    }

    /// The first journal. It begins where the stored status ends, with what the jobs in that have cost so
    /// far. The history has the totals of those that ended earlier.
    pub fn first(status: &Status, history: &History, now: Time) -> Self {
        let at = if status.apps.is_empty() { now } else { status.at };
        let (mut journal, mut runs) = (Self::beginning(at, None), Runs::new());
        for app in status.apps.iter().filter(|app| app.granted.is_some() && !history.has(app)) {
            let [queue, user, namespace, partition] =
                [&app.queue, &app.user, &app.namespace, &app.partition].map(Name::clone);
            let key =
                Key { queue, user, namespace, partition, tags: Key::joined(&app.tags.0), ..Key::default() };
            let is_counted = app.started.is_some();
            let figures = Figures { runs: is_counted.into(), used: app.spent.into(), ..Figures::default() };
            journal.add_row(Key { period: day_of(at), ..key.clone() }, figures);
            let pods = [(key, app.used.clone())].into();
            let run = Run { pods, is_counted, last_billed: at, last_bound: Some(at), ..Run::default() };
            runs.insert(app.run_name(), run);
        }
        Self { runs: Some(runs), ..journal }
    }

    /// Takes the place of a journal that was deleted or damaged. `None` if there are no pages of totals.
    pub fn from_totals(pages: &[Page]) -> Option<Self> {
        let pages = || pages.iter().filter(|page| !page.month.is_empty());
        let months = pages().map(|page| (page.month.clone(), Month { total: page.total, outage_seconds: 0 }));
        Some(Self {
            months: months.collect(),
            ..Self::beginning(pages().map(|page| page.until).max()?, None)
        })
    }

    pub fn until(&self) -> Time {
        self.open.until
    }

    /// The batch that has to be added to its pages.
    pub fn sealed(&self) -> Option<&Batch> {
        self.sealed.as_ref()
    }

    /// Call it when all pages of the sealed batch have been stored.
    pub fn drop_sealed(&mut self) {
        self.sealed = None;
    }

    /// The batches that the pages may lack, oldest first.
    pub(super) fn batches(&self) -> impl Iterator<Item = &Batch> {
        self.sealed.iter().chain([&self.open])
    }

    /// Whether the month's figures are final.
    pub(super) fn is_closed(&self, month: &str) -> bool {
        *month < *month_of(self.until()) && !self.batches().any(|batch| batch.has_month(month))
    }

    /// Bills the time up to the reading. Returns false, with no change, if the journal is past it.
    pub fn add(&mut self, reading: &Reading) -> bool {
        let (since, at) = (self.until(), reading.at);
        if at <= since {
            return false;
        }
        let unbilled = unbilled::find(reading, since, self.runs.as_ref());
        let had_pods = self.runs.take().into_iter().flatten().any(|(_, run)| !run.pods.is_empty());
        let earlier = std::mem::replace(&mut self.prices, reading.prices.clone());
        // A bill that had no prices takes the first ones at once.
        let prices = if earlier.is_empty() { &reading.prices } else { &earlier };
        let add = |key, figures| self.add_row(key, figures);
        pricing::price(&unbilled.charges, start_of_month(since), prices, &reading.guarantees, add);
        for (key, at) in unbilled.started {
            self.add_row(Key { period: day_of(at), ..key }, Figures { runs: 1, ..Figures::default() });
        }
        if had_pods && at.since(since) > LONGEST_PAUSE {
            for (day, from, to) in days(since, at, since) {
                self.months.entry(month_in(&day).into()).or_default().outage_seconds +=
                    to.since(from).as_secs();
            }
        }
        (self.open.until, self.runs) = (at, Some(unbilled.runs));
        let is_full = at >= self.open.since + BATCH_SPAN
            || self.open.rows.len() >= BATCH_ROWS
            || month_of(self.open.since) != month_of(at);
        if is_full && self.sealed.is_none() {
            self.sealed = Some(std::mem::replace(&mut self.open, Self::beginning(at, None).open));
        }
        true
    }

    fn add_row(&mut self, key: Key, figures: Figures) {
        self.months.entry(month_in(&key.period).into()).or_default().total += figures;
        self.open.rows.add(key, figures);
    }

    /// A smaller copy with the same totals. It loses the runs first, without which a new leader cannot
    /// estimate what is gone, and then names.
    pub fn shortened(&self) -> Option<Self> {
        let mut short = self.clone();
        if short.runs.take().is_none() {
            let batches = short.sealed.iter_mut().chain([&mut short.open]);
            let largest = batches.max_by_key(|batch| batch.rows.len())?;
            largest.rows = largest.rows.lumped()?;
        }
        Some(short)
    }
}
