//! The bill: what was used, by whom, on which day and at what price.
//!
//! Every few seconds the leader takes a [`Reading`] of its pods. `unbilled` finds the part of it that the
//! stored [`Journal`] lacks, and `pricing` turns that into `rows`. The journal's rows move in batches to
//! the `pages`, which hold each month. A [`UsageTable`] sums both up for a reader.

mod calendar;
mod csv;
mod figures;
mod journal;
mod pages;
mod pricing;
mod query;
mod reading;
mod rows;
mod table;
#[cfg(test)]
mod tests;
mod unbilled;

pub use csv::CSV_TYPE;
pub use figures::Amounts;
pub use journal::Journal;
pub use pages::{Batch, Page, Slot};
pub use query::{Column, UsageParameters, UsageQuery, month};
pub use reading::{End, Guarantees, Line, Reading, Stretch};
pub use rows::Key;
pub use table::{UsageRow, UsageTable};
