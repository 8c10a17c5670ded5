//! The bill as the dashboard, the API and the command line show it.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Serialize;

use super::calendar::month_in;
use super::figures::{Amounts, Figures};
use super::journal::Journal;
use super::pages::{Page, Slot};
use super::query::{Column, UsageQuery};
use super::rows::{Key, OTHERS, Rows};
use crate::allocator::{Name, Spent, Time};
use crate::report::history::{EndedUsage, History};
use crate::terminal::span;

const STALE_AFTER: Duration = Duration::from_mins(2);
/// Stands for a name that the history's totals lack.
const UNKNOWN: &str = "(unknown)";

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UsageRow {
    pub month: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub day: Option<Name>,
    pub queue: Name,
    pub user: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spot: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tags: Option<Name>,
    /// Whether the figures are final.
    pub closed: bool,
    pub runs: u64,
    #[serde(flatten)]
    spent: Spent,
    cost: f64,
    #[serde(skip)]
    pub used: Amounts,
    pub within_guarantee: Amounts,
    pub borrowed: Amounts,
    pub estimated: Amounts,
}

impl UsageRow {
    /// Its name in a column. That is empty in most that it is not grouped by.
    pub fn name(&self, column: Column) -> &str {
        let name = match column {
            Column::Day => self.day.as_deref(),
            Column::Queue => Some(&*self.queue),
            Column::User => Some(&*self.user),
            Column::Namespace => self.namespace.as_deref(),
            Column::Partition => self.partition.as_deref(),
            Column::Spot => self.spot.map(|is_spot| if is_spot { "yes" } else { "no" }),
            Column::Tags => self.tags.as_deref(),
        };
        name.unwrap_or_default()
    }
}

#[derive(Debug, Serialize)]
pub struct UsageTable {
    /// By month, and then by their names.
    pub items: Vec<UsageRow>,
    pub by: Vec<Column>,
    /// All that have figures, oldest first.
    pub months: Vec<Name>,
    /// The time up to which the bill goes.
    pub until: Time,
    /// What a reader has to know about these rows.
    pub notes: Vec<String>,
    #[serde(skip)]
    query: UsageQuery,
}

impl UsageTable {
    /// A table with no rows yet.
    pub fn new(query: UsageQuery, journal: &Journal, history: &History) -> Self {
        let earlier = history.usage().iter().map(|row| Name::from(&*row.month));
        let months: BTreeSet<_> = journal.months.keys().cloned().chain(earlier).collect();
        let (by, months, until) = (query.by.clone(), Vec::from_iter(months), journal.until());
        Self { items: Vec::new(), by, months, until, notes: Vec::new(), query }
    }

    /// The whole table, from pages that are at hand by the numbers of their slots.
    #[cfg(any(test, feature = "bench"))]
    pub fn of(
        query: UsageQuery,
        journal: &Journal,
        pages: &std::collections::BTreeMap<usize, Page>,
        history: &History,
    ) -> Self {
        let mut table = Self::new(query, journal, history);
        for (month, slots) in table.wanted() {
            let page = |slot: Slot| (slot.clone(), pages.get(&slot.number()).cloned().unwrap_or_default());
            table.add_month(&month, slots.into_iter().map(page).collect(), journal, history);
        }
        table
    }

    /// Adds a note if nothing has been billed for some time.
    pub fn note_age(&mut self, now: Time) {
        let age = now.since(self.until);
        if age > STALE_AFTER {
            self.notes.push(format!(
                "the bill is {} behind; the log of Sparkyard's leader says why",
                span(age.as_secs())
            ));
        }
    }

    /// The months to add, each with the slots whose pages that takes.
    pub fn wanted(&self) -> Vec<(Name, Vec<Slot>)> {
        let asked = match self.query.month.as_deref() {
            Some("latest") => self.months.last().map(|month| &**month),
            asked => asked,
        };
        let months = self.months.iter().filter(|month| asked.is_none_or(|asked| *asked == ***month));
        months.map(|month| (month.clone(), Slot::of(month, self.query.is_by(Column::Day)))).collect()
    }

    /// The pages must have been read after the journal.
    pub fn add_month(&mut self, month: &str, pages: Vec<(Slot, Page)>, journal: &Journal, history: &History) {
        let kept = journal.months.get(month).copied().unwrap_or_default();
        let (mut rows, mut missing, mut is_lumped) = (Rows::default(), kept.total, false);
        let mut add = |key: &Key, figures| self.query.group_of(key).map(|group| rows.add(group, figures));
        for (slot, mut page) in pages {
            journal.batches().for_each(|batch| _ = page.add(batch, &slot));
            if *page.month == *month {
                missing = missing.minus(page.total);
                is_lumped |= page.rows.iter().any(|(key, _)| key.is_lumped());
                page.rows.iter().for_each(|(key, figures)| _ = add(key, figures));
            }
        }
        let earlier: Vec<_> = history.usage().iter().filter(|row| row.month == month).collect();
        for EndedUsage { queue, user, runs, spent, .. } in &earlier {
            let key = Key { queue: queue.clone(), user: user.clone(), ..Key::all(month, UNKNOWN) };
            add(&key, Figures { runs: *runs, used: (*spent).into(), ..Figures::default() });
        }
        // Two sums of the same numbers can differ in their last digits.
        let is_missing = missing.used.core_seconds > 0.001 + kept.total.used.core_seconds * 1e-9;
        if is_missing {
            add(&Key::all(month, OTHERS), missing);
        }
        let is_closed = journal.is_closed(month);
        self.items.extend(rows.iter().map(|(key, figures)| row(&self.query, key, figures, is_closed)));

        let [core_hours, ..] = missing.used.hours();
        let notes = [
            (is_missing, format!("{core_hours:.2} core-hours are only in the row {OTHERS}, as their details are more than 13 months old or their ConfigMap was lost")),
            (is_lumped, format!("there were too many rows to keep, so the least used names are added up as {OTHERS}")),
            (kept.outage_seconds > 0, format!("Sparkyard was down for {} while jobs ran; pods that came and went in that time are missing", span(kept.outage_seconds))),
            (!earlier.is_empty(), "jobs that ended before the upgrade count in the month of their end, with no price and nothing borrowed".to_owned()),
        ];
        self.notes.extend(
            notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| format!("{month}: {note}")),
        );
    }
}

fn row(query: &UsageQuery, key: &Key, figures: Figures, closed: bool) -> UsageRow {
    let Figures { runs, used, borrowed, estimated } = figures.rounded();
    let (month, if_by) =
        (month_in(&key.period), |column, name: &Name| query.is_by(column).then(|| name.clone()));
    UsageRow {
        month: month.into(),
        day: if_by(Column::Day, &if *key.period == *month { UNKNOWN.into() } else { key.period.clone() }),
        queue: key.queue.clone(),
        user: key.user.clone(),
        namespace: if_by(Column::Namespace, &key.namespace),
        partition: if_by(Column::Partition, &key.partition),
        spot: query.is_by(Column::Spot).then_some(key.spot),
        tags: if_by(Column::Tags, &key.tags),
        closed,
        runs,
        spent: used.spent(),
        cost: used.cost,
        used,
        within_guarantee: used.minus(borrowed).rounded(),
        borrowed,
        estimated,
    }
}
