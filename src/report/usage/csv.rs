//! The bill for a spreadsheet.

use super::figures::Amounts;
use super::query::Column;
use super::table::{UsageRow, UsageTable};
use crate::terminal::plain;

pub const CSV_TYPE: &str = "text/csv; charset=utf-8";
const PARTS: [&str; 4] = ["", "withinGuarantee.", "borrowed.", "estimated."];
const UNITS: [&str; 4] = ["coreHours", "memoryGibHours", "gpuHours", "cost"];

/// A spreadsheet would run a name that begins like a formula, and rewrite one that looks like a number or a date.
fn text(name: &str) -> String {
    let start = name.trim_start();
    let is_formula = start.starts_with(['=', '+', '-', '@']);
    let is_number = start.contains(|c: char| c.is_ascii_digit())
        && !start.contains(|c: char| c.is_alphabetic() && !matches!(c, 'e' | 'E'));
    format!("\"{}{}\"", if is_formula || is_number { "'" } else { "" }, plain(name).replace('"', "\"\""))
}

fn numbers(amounts: Amounts) -> impl Iterator<Item = String> {
    amounts.hours().into_iter().chain([amounts.cost]).map(|value| ((value * 1e6).round() / 1e6).to_string())
}

impl UsageTable {
    pub fn csv(&self) -> String {
        let names = ["month"].into_iter().chain(self.by.iter().map(<&str>::from)).chain(["closed", "runs"]);
        let figures = PARTS.iter().flat_map(|part| UNITS.map(|unit| format!("{part}{unit}")));
        let header: Vec<_> = names.map(str::to_owned).chain(figures).collect();
        let line = |row: &UsageRow| -> Vec<_> {
            let name = |column: &Column| match column {
                Column::Day => row.name(*column).to_owned(),
                _ => text(row.name(*column)),
            };
            let names = [row.month.to_string()].into_iter().chain(self.by.iter().map(name));
            let figures = [row.used, row.within_guarantee, row.borrowed, row.estimated].map(numbers);
            names
                .chain([row.closed.to_string(), row.runs.to_string()])
                .chain(figures.into_iter().flatten())
                .collect()
        };
        [header]
            .into_iter()
            .chain(self.items.iter().map(line))
            .map(|cells| cells.join(",") + "\r\n")
            .collect()
    }
}
