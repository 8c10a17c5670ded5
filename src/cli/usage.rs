//! `sparkyard usage`.

use super::kubeconfig::Connection;
use super::lists::Selection;
use super::screen::{self, table};
use super::session::{Session, SparkyardNamespace};
use crate::report::usage::{Column, UsageQuery, UsageRow, UsageTable, month};

#[derive(clap::Args)]
pub struct UsageArgs {
    /// Only this month, in UTC
    #[arg(long, value_name = "YYYY-MM", value_parser = month)]
    month: Option<String>,
    /// Sum each month by these: day, queue, user, namespace, partition, spot, tags [default: queue,user]
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',', value_parser = Column::parse)]
    by: Vec<Column>,
    #[command(flatten)]
    selection: Selection,
    /// Only this partition
    #[arg(long, value_name = "NAME")]
    partition: Option<String>,
    /// Only jobs with this tag
    #[arg(long, value_name = "TAG")]
    tag: Option<String>,
    #[command(flatten)]
    home: SparkyardNamespace,
    /// Text for people, JSON for scripts, or CSV for a spreadsheet
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t = Format::Table)]
    output: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
    Csv,
}

pub async fn run(args: &UsageArgs, connection: &Connection) -> anyhow::Result<()> {
    let query = UsageQuery {
        month: args.month.clone(),
        by: args.by.clone(),
        filter: args.selection.filter(),
        partition: args.partition.clone(),
        tag: args.tag.clone(),
    };
    let query = query.checked().map_err(anyhow::Error::msg)?;
    let session = Session::open(connection, &args.home).await?;
    // This says so if Sparkyard is not installed, or has no leader.
    session.report(false).await?;
    let bill = session.usage(query, &session.history().await?).await?;
    bill.notes.iter().for_each(screen::warn);
    screen::print(&match args.output {
        Format::Table => text(&bill),
        Format::Json => screen::json_items(&bill.items)?,
        Format::Csv => bill.csv(),
    })
}

/// Its title, its figure, and the column whose figures must not all be zero for it to be shown.
type Figure = (&'static str, fn(&UsageRow) -> f64, Option<fn(&UsageRow) -> f64>);

const FIGURES: [Figure; 8] = [
    ("CORE-HOURS", |row| row.used.hours()[0], None),
    ("GIB-HOURS", |row| row.used.hours()[1], None),
    ("GPU-HOURS", |row| row.used.hours()[2], None),
    ("GUARANTEED-CORE-HOURS", |row| row.within_guarantee.hours()[0], None),
    ("BORROWED-CORE-HOURS", |row| row.borrowed.hours()[0], None),
    ("ESTIMATED-CORE-HOURS", |row| row.estimated.hours()[0], Some(|row| row.estimated.core_seconds)),
    ("COST", |row| row.used.cost, Some(|row| row.used.cost)),
    ("BORROWED-COST", |row| row.borrowed.cost, Some(|row| row.used.cost)),
];

fn text(bill: &UsageTable) -> String {
    let mut columns = [&[Column::Queue, Column::User], &*bill.by].concat();
    columns.sort();
    columns.dedup();
    let is_shown = |(.., needs): &&Figure| needs.is_none_or(|of| bill.items.iter().any(|row| of(row) > 0.0));
    let figures: Vec<_> = FIGURES.iter().filter(is_shown).collect();
    let names: Vec<_> = columns.iter().map(|column| <&str>::from(column).to_uppercase()).collect();
    let header = ["MONTH"].into_iter().chain(names.iter().map(String::as_str)).chain(["RUNS"]);
    let header: Vec<_> = header.chain(figures.iter().map(|(title, ..)| *title)).chain(["CLOSED"]).collect();
    let cells = |row: &UsageRow| -> Vec<_> {
        let name = |column: &Column| {
            Some(row.name(*column)).filter(|name| !name.is_empty()).unwrap_or("-").to_owned()
        };
        let names = [row.month.to_string()].into_iter().chain(columns.iter().map(name));
        let figures = figures.iter().map(|(_, of, _)| format!("{:.2}", of(row)));
        names
            .chain([row.runs.to_string()])
            .chain(figures)
            .chain([if row.closed { "yes" } else { "no" }.to_owned()])
            .collect()
    };
    table(&header, bill.items.iter().map(cells))
}
