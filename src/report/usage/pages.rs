//! The pages that hold each month, in a ring of ConfigMaps, and the batches that are added to them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::calendar::{day_in_month, month_in, month_number};
use super::figures::Figures;
use super::rows::{Key, Rows};
use crate::allocator::{Name, Time};

/// The present month, and 13 that are closed.
const MONTHS: usize = 14;
const PARTS: usize = 3;
/// The chart's roles name a ConfigMap for each.
const SLOTS: usize = MONTHS * PARTS;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    /// The whole month, by all names.
    Totals,
    /// Each of its first 15 days, by queue.
    EarlyDays,
    LateDays,
}

/// One part of one month.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    month: Name,
    part: Part,
}

impl Slot {
    pub(super) fn of(month: &str, by_day: bool) -> Vec<Self> {
        let parts: &[_] = if by_day { &[Part::EarlyDays, Part::LateDays] } else { &[Part::Totals] };
        parts.iter().map(|part| Self { month: month.into(), part: *part }).collect()
    }

    /// Below [`SLOTS`].
    pub fn number(&self) -> usize {
        month_number(&self.month) % MONTHS * PARTS + self.part as usize
    }

    /// The numbers of the slots that hold a month's totals.
    pub fn numbers_of_totals() -> impl Iterator<Item = usize> {
        (0..SLOTS).step_by(PARTS)
    }

    /// The key under which a batch's row goes here, if it does.
    fn key_for(&self, key: &Key) -> Option<Key> {
        let days = if day_in_month(&key.period) <= 15 { Part::EarlyDays } else { Part::LateDays };
        match self.part {
            _ if month_in(&key.period) != &*self.month => None,
            Part::Totals => Some(Key { period: self.month.clone(), ..key.clone() }),
            part => (part == days).then(|| Key {
                period: key.period.clone(),
                queue: key.queue.clone(),
                ..Key::default()
            }),
        }
    }
}

/// What was billed in one span of time, by day and by all names.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Batch {
    pub(super) since: Time,
    pub(super) until: Time,
    pub(super) rows: Rows,
}

impl Batch {
    /// The slots for which it has rows.
    pub fn slots(&self) -> BTreeSet<Slot> {
        let of_row = |(key, _): (&Key, _)| {
            let all = [false, true].into_iter().flat_map(|by_day| Slot::of(month_in(&key.period), by_day));
            all.filter(|slot| slot.key_for(key).is_some()).collect::<Vec<_>>()
        };
        self.rows.iter().flat_map(of_row).collect()
    }

    pub(super) fn has_month(&self, month: &str) -> bool {
        self.rows.iter().any(|(key, _)| month_in(&key.period) == month)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Page {
    pub(super) month: Name,
    /// The end of the last batch in it.
    pub(super) until: Time,
    /// The sum of its rows before they were rounded.
    pub(super) total: Figures,
    pub(super) rows: Rows,
}

impl Page {
    /// Adds the batch's rows for this slot, in place of those of an older month. Returns whether that is
    /// a change: a batch that is added twice counts once.
    pub fn add(&mut self, batch: &Batch, slot: &Slot) -> bool {
        if self.month < slot.month {
            *self = Self { month: slot.month.clone(), ..Self::default() };
        }
        if self.month != slot.month || self.until >= batch.until {
            return false;
        }
        for (key, figures) in
            batch.rows.iter().filter_map(|(key, figures)| Some((slot.key_for(key)?, figures)))
        {
            self.total += figures;
            self.rows.add(key, figures);
        }
        self.rows.round();
        self.until = batch.until;
        true
    }

    pub fn without_rows(self) -> Self {
        Self { rows: Rows::default(), ..self }
    }

    /// A copy with fewer names and the same total.
    pub fn shortened(&self) -> Option<Self> {
        Some(Self { month: self.month.clone(), rows: self.rows.lumped()?, ..*self })
    }
}
