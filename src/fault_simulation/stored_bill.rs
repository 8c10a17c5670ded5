//! The bill's ConfigMaps in the model of the API server.

use std::collections::BTreeMap;

use super::objects::START;
use crate::allocator::Time;
use crate::report::History;
use crate::report::usage::{Column, Journal, Page, Reading, UsageQuery, UsageRow, UsageTable};

pub struct StoredBill {
    journal: Journal,
    pages: BTreeMap<usize, Page>,
    writes: usize,
}

impl Default for StoredBill {
    fn default() -> Self {
        let journal = Journal::first(&Default::default(), &History::default(), START);
        Self { journal, pages: BTreeMap::new(), writes: 0 }
    }
}

impl StoredBill {
    /// Every other call gets only one page of a batch written.
    pub fn add(&mut self, reading: &Reading) -> bool {
        self.writes += 1;
        let is_cut_short = self.writes.is_multiple_of(2);
        if let Some(batch) = self.journal.sealed() {
            for slot in batch.slots().into_iter().take(if is_cut_short { 1 } else { usize::MAX }) {
                self.pages.entry(slot.number()).or_default().add(batch, &slot);
            }
        }
        if !is_cut_short {
            self.journal.drop_sealed();
        }
        self.journal.add(reading)
    }

    /// Whether every sealed batch is in its pages.
    pub fn is_settled(&self) -> bool {
        self.journal.sealed().is_none()
    }

    pub fn until(&self) -> Time {
        self.journal.until()
    }

    pub fn describe(&self) -> String {
        let text = |row: &UsageRow| {
            let (job, used, estimated) =
                (row.name(Column::Tags), row.used.core_seconds, row.estimated.core_seconds);
            format!("; {job} in {} {used} ({estimated})", row.queue)
        };
        let rows: String = self.rows().iter().map(text).collect();
        format!("the bill goes to {:.1} s{rows}", self.until().since(START).as_secs_f64())
    }

    /// Each job has its id as a tag.
    pub fn rows(&self) -> Vec<UsageRow> {
        let query = UsageQuery { by: vec![Column::Queue, Column::Tags], ..UsageQuery::default() };
        UsageTable::of(query, &self.journal, &self.pages, &History::default()).items
    }
}
