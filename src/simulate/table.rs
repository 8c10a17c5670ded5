//! The figures as text. The HTML report shows the same cells.

use super::comparison::Comparison;
use super::figures::{ALL, Accuracy, Figures, JobFigures, NO_QUEUE, NodeSearch, QueueFigures, Trial};
use crate::policy::DEFAULT_PARTITION;
use crate::terminal::{self, plain, table};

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
        meaning: "Wait: from submission until a job's first pod has room. A job that never got any counts as the longest.",
        cell: |row| Some(or_never(row.wait_seconds?.median)),
    },
    Column { title: "Wait p95", meaning: "", cell: |row| Some(or_never(row.wait_seconds?.p95)) },
    Column {
        title: "Delay p95",
        meaning: "Delay: how much later a job finished than if each of its pods had got room at once.",
        cell: |row| Some(or_never(row.delay_seconds?.p95)),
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

pub(super) fn span(seconds: i64) -> String {
    terminal::span(seconds.try_into().unwrap_or(0))
}

pub(super) fn or_never(seconds: Option<i64>) -> String {
    seconds.map_or("never".to_owned(), span)
}

pub(super) fn label(partition: &str, queue: &str) -> String {
    let queue = match queue {
        ALL => "all",
        NO_QUEUE => "(no queue)",
        path => path,
    };
    if partition == DEFAULT_PARTITION { queue.to_owned() } else { format!("{queue} in {partition}") }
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

    pub(super) fn assumptions(&self) -> String {
        let [pod, node, task] = [self.timing.pod_start, self.timing.node_start, self.timing.task].map(span);
        format!("A pod takes {pod} to start, an autoscaled node {node} to come, and a task {task}.")
    }

    /// For each policy under which the count of nodes was sought, the answer.
    pub(super) fn answers(&self) -> Vec<String> {
        let answer = |run: &Figures| {
            let NodeSearch { partition, max_delay_seconds, trials } = run.node_search.as_ref()?;
            let (policy, limit) = (&run.policy, span(*max_delay_seconds));
            let goal = format!("the 95th percentile of delay in partition {partition} within {limit}");
            Some(match run.nodes_needed {
                Some(count) => format!("Nodes needed under {policy}: {count}, the fewest that keep {goal}."),
                None => format!(
                    "Under {policy} no count of nodes keeps {goal}. The figures are those of {} nodes.",
                    trials.last()?.nodes
                ),
            })
        };
        self.runs.iter().filter_map(answer).collect()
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
        let titles = COLUMNS.map(|column| column.title.to_uppercase());
        let header: Vec<_> = ["QUEUE"].into_iter().chain(titles.iter().map(String::as_str)).collect();
        let rows = self.cells().into_iter().map(|(label, columns)| {
            [label].into_iter().chain(columns.into_iter().map(|mut cells| {
                cells.dedup();
                cells.join(" -> ")
            }))
        });
        let runs = self.runs.iter().map(|run| format!("{} (done after {})", run.policy, span(run.seconds)));
        let runs = runs.collect::<Vec<_>>().join(" -> ");
        let mut text =
            format!("{}\nPolicy: {}\n\n{}", plain(&self.summary()), plain(&runs), table(&header, rows));
        let notes: String = self.all_notes().iter().map(|note| plain(note) + "\n").collect();
        if !notes.is_empty() {
            text += &format!("\n{notes}");
        }
        for (answer, run) in self.answers().iter().zip(&self.runs) {
            text += &format!("\n{}\n{}", plain(answer), trials(run));
        }
        for (run, accuracy) in self.runs.iter().filter_map(|run| Some((run, run.forecast.as_ref()?))) {
            text += &format!("\nThe expected starts under {}\n{}", plain(&run.policy), forecast(accuracy));
        }
        for run in self.runs.iter().filter(|run| !run.jobs.is_empty()) {
            text += &format!("\nJobs under {}\n{}", plain(&run.policy), jobs(run));
        }
        text += &format!("\n{}\nNot modelled:\n", self.assumptions());
        text.extend(self.not_modelled.iter().map(|gap| format!("  {gap}\n")));
        text
    }
}

fn trials(run: &Figures) -> String {
    let row = |Trial { nodes, delay_p95_seconds, unfinished, node_hours, cost }: &Trial| {
        let cells = [
            nodes.to_string(),
            or_never(*delay_p95_seconds),
            unfinished.to_string(),
            format!("{node_hours:.1}"),
        ];
        cells.into_iter().chain(cost.map(|cost| format!("{cost:.2}")))
    };
    let header = ["NODES", "DELAY P95", "UNFINISHED", "NODE-HOURS", "COST"];
    let trials = run.node_search.iter().flat_map(|search| &search.trials);
    table(&header[..header.len() - usize::from(run.cost.is_none())], trials.map(row))
}

fn forecast(accuracy: &Accuracy) -> String {
    let Accuracy { waited, checked, answered, within_range, .. } = *accuracy;
    let counts = format!(
        "  Of {waited} jobs that waited, {checked} were checked, and {answered} were given a time.\n"
    );
    if answered == 0 {
        return counts;
    }
    format!(
        "{counts}  Median error: {}. That of the queue's median wait: {}, or over the jobs that waited: {}.\n  \
         The start fell in the range for {}% of them. The median range was {} wide.\n",
        span(accuracy.median_error_seconds),
        span(accuracy.baseline_error_seconds),
        span(accuracy.waiting_baseline_error_seconds),
        (100 * within_range + answered / 2) / answered,
        span(accuracy.median_range_seconds),
    )
}

fn jobs(run: &Figures) -> String {
    let or_none = |seconds: Option<i64>| seconds.map_or(NONE.to_owned(), span);
    let row = |job: &JobFigures| {
        [
            job.name.to_string(),
            job.queue.as_deref().unwrap_or(NONE).to_owned(),
            span(job.submitted),
            or_none(job.started.map(|started| started - job.submitted)),
            or_none(job.delay_seconds),
            job.preemptions.to_string(),
            job.cause.as_ref().map_or(job.fate.to_string(), |cause| format!("{}: {cause}", job.fate)),
        ]
    };
    table(&["JOB", "QUEUE", "SUBMITTED", "WAIT", "DELAY", "PREEMPTED", "FATE"], run.jobs.iter().map(row))
}
