//! The figures as text. The HTML report shows the same cells.

use super::figures::{ALL, Comparison, Figures, QueueFigures};
use crate::policy::DEFAULT_PARTITION;

const NONE: &str = "-";

pub(super) struct Column {
    pub title: &'static str,
    pub meaning: &'static str,
    cell: fn(&QueueFigures) -> Option<String>,
}

pub(super) const COLUMNS: [Column; 8] = [
    Column { title: "Jobs", meaning: "", cell: |row| Some(row.jobs.to_string()) },
    Column {
        title: "Wait median",
        meaning: "Wait: from submission to a job's first pod, over the jobs that started.",
        cell: |row| Some(span(row.wait_seconds?.median)),
    },
    Column { title: "Wait p95", meaning: "", cell: |row| Some(span(row.wait_seconds?.p95)) },
    Column {
        title: "Delay p95",
        meaning: "Delay: how much later a job finished than with all its executors at once.",
        cell: |row| Some(span(row.delay_seconds?.p95)),
    },
    Column {
        title: "Utilisation",
        meaning: "Utilisation: the average share of the partition's busiest resource, until the last job ended.",
        cell: |row| Some(format!("{:.1}%", row.utilisation * 100.0)),
    },
    Column {
        title: "Below guarantee",
        meaning: "Below guarantee: how long the queue waited for room that its guarantee covers and its own limits allow.",
        cell: |row| row.below_guarantee_seconds.map(span),
    },
    Column {
        title: "Preempted",
        meaning: "Preempted: the pods that the queue lost.",
        cell: |row| Some(row.preemptions.to_string()),
    },
    Column { title: "Unfinished", meaning: "", cell: |row| Some(row.unfinished.to_string()) },
];

/// The two largest units, as in `1h05m`.
pub(super) fn span(seconds: i64) -> String {
    match seconds {
        ..60 => format!("{seconds}s"),
        60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        3600..172_800 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        _ => format!("{}d{:02}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// Somebody's text, safe for a terminal.
fn plain(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { '\u{fffd}' } else { c }).collect()
}

pub(super) fn label(partition: &str, queue: &str) -> String {
    let queue = if queue == ALL { "all" } else { queue };
    if partition == DEFAULT_PARTITION { queue.to_owned() } else { format!("{queue} in {partition}") }
}

fn render(mut table: comfy_table::Table) -> String {
    table.load_style(comfy_table::presets::NOTHING);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 3)));
    table.trim_fmt() + "\n"
}

impl Comparison {
    /// For each queue, its label and each column's cell under each policy.
    pub(super) fn cells(&self) -> Vec<(String, Vec<Vec<String>>)> {
        let row = |(partition, queue)| {
            let cell = |column: &Column, run: &Figures| run.queue(partition, queue).and_then(column.cell);
            let cells =
                |column| self.runs.iter().map(|run| cell(column, run).unwrap_or(NONE.to_owned())).collect();
            (label(partition, queue), COLUMNS.iter().map(cells).collect())
        };
        self.queues().into_iter().map(row).collect()
    }

    pub(super) fn summary(&self) -> String {
        let nodes =
            if self.nodes.is_empty() { "autoscaled nodes".to_owned() } else { self.nodes.join(" and ") };
        format!("{}: {} job{} on {nodes}", self.workload, self.jobs, if self.jobs == 1 { "" } else { "s" })
    }

    pub(super) fn all_notes(&self) -> Vec<String> {
        let of_runs = self
            .runs
            .iter()
            .flat_map(|run| run.notes.iter().map(|note| format!("Under {}: {note}", run.policy)));
        self.notes.iter().cloned().chain(of_runs).collect()
    }

    /// With two policies, a cell that differs reads `first -> second`.
    pub fn text(&self) -> String {
        let mut table = comfy_table::Table::new();
        table.set_header(
            ["Queue"].into_iter().chain(COLUMNS.iter().map(|column| column.title)).map(str::to_uppercase),
        );
        for (label, columns) in self.cells() {
            let cells = columns.into_iter().map(|mut cells| {
                cells.dedup();
                cells.join(" -> ")
            });
            table.add_row([plain(&label)].into_iter().chain(cells));
        }
        let runs = self.runs.iter().map(|run| format!("{} (done after {})", run.policy, span(run.seconds)));
        let runs = runs.collect::<Vec<_>>().join(" -> ");
        let mut text = format!("{}\nPolicy: {}\n\n{}", plain(&self.summary()), plain(&runs), render(table));
        let notes: String = self.all_notes().iter().map(|note| plain(note) + "\n").collect();
        if !notes.is_empty() {
            text += &format!("\n{notes}");
        }
        for run in self.runs.iter().filter(|run| !run.jobs.is_empty()) {
            text += &format!("\nJobs under {}\n{}", plain(&run.policy), jobs(run));
        }
        text += "\nNot modelled:\n";
        text.extend(self.not_modelled.iter().map(|gap| format!("  {gap}\n")));
        text
    }
}

fn jobs(run: &Figures) -> String {
    let mut table = comfy_table::Table::new();
    table.set_header(["JOB", "QUEUE", "SUBMITTED", "WAIT", "DELAY", "PREEMPTED", "FATE"]);
    let or_none = |seconds: Option<i64>| seconds.map_or(NONE.to_owned(), span);
    for job in &run.jobs {
        table.add_row([
            plain(&job.name),
            plain(job.queue.as_deref().unwrap_or(NONE)),
            span(job.submitted),
            or_none(job.started.map(|started| started - job.submitted)),
            or_none(job.delay_seconds),
            job.preemptions.to_string(),
            job.cause
                .as_ref()
                .map_or(job.fate.to_string(), |cause| format!("{}: {}", job.fate, plain(cause))),
        ]);
    }
    render(table)
}
