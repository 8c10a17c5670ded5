//! The report: one page that loads nothing and runs no script.

use askama::Template;

use super::chart::{Chart, Series};
use super::comparison::Comparison;
use super::figures::{ALL, Figures, NO_QUEUE, Point, QueueFigures, Trial};
use super::table::{COLUMNS, Column, label, or_never, span};

/// The report has this many colours for queues; the others share a grey.
const COLOURS: usize = 7;
/// The busiest queues get charts of their own.
const MOST_CHARTED: usize = 16;
const BAR_WIDTH: f64 = 300.0;

#[derive(Template)]
#[template(path = "report.html", config = "src/simulate/askama.toml")]
struct Page<'a> {
    comparison: &'a Comparison,
    columns: &'a [Column],
    /// Delay and cost against nodes, if their count was sought.
    curves: Vec<Chart>,
    bars: Vec<Bars>,
    stacks: Vec<Stack>,
    queues: Vec<Chart>,
    uncharted: usize,
}

/// A bar for each queue and policy: the median, drawn over the 95th percentile.
struct Bars {
    title: &'static str,
    rows: Vec<(String, Vec<Bar>)>,
}

struct Bar {
    median: f64,
    p95: f64,
    label: String,
}

/// A partition's use by queue, under each policy.
struct Stack {
    legend: Vec<(String, String)>,
    charts: Vec<Chart>,
}

fn series(run: &Figures, row: &QueueFigures, value: fn(&Point) -> f64) -> Series {
    Series { values: row.points.iter().map(value).collect(), step: run.step_seconds, until: run.seconds }
}

fn used(point: &Point) -> f64 {
    point.used * 100.0
}

impl Comparison {
    pub fn html(&self) -> askama::Result<String> {
        let weight = |(partition, queue): &(&str, &str)| -> f64 {
            self.runs.iter().filter_map(|run| run.queue(partition, queue)).map(|row| row.utilisation).sum()
        };
        let (partitions, mut leaves): (Vec<_>, Vec<_>) =
            self.queues().into_iter().partition(|(_, queue)| *queue == ALL);
        leaves.retain(|(_, queue)| *queue != NO_QUEUE);
        leaves.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
        let stacks = partitions.iter().map(|(partition, _)| self.stack(partition, &leaves)).collect();
        let uncharted = leaves.len().saturating_sub(MOST_CHARTED);
        leaves.truncate(MOST_CHARTED);
        leaves.sort_unstable();
        let bars = vec![
            self.bars("Wait for the first pod", &leaves, |row| row.wait_seconds),
            self.bars("Delay in finishing", &leaves, |row| row.delay_seconds),
        ];
        let queues = leaves.iter().flat_map(|(partition, queue)| self.charts(partition, queue)).collect();
        Page { comparison: self, columns: &COLUMNS, curves: self.curves(), bars, stacks, queues, uncharted }
            .render()
    }

    fn curves(&self) -> Vec<Chart> {
        let searches = || self.runs.iter().filter_map(|run| run.node_search.as_ref());
        let trials = || searches().flat_map(|search| &search.trials);
        let (Some(nodes), Some(limit)) = (
            trials().map(|trial| trial.nodes).max(),
            searches().next().map(|search| search.max_delay_seconds),
        ) else {
            return Vec::new();
        };
        let chart = |title: &str, unit, most: f64, value: &dyn Fn(&Trial) -> f64| {
            let mut chart = Chart::over_nodes(title.to_owned(), nodes, most, unit);
            for (index, (run, search)) in self.runs.iter().zip(searches()).enumerate() {
                let points = search.trials.iter().map(|trial| (trial.nodes.into(), value(trial)));
                chart.join(format!("line p{index}"), run.policy.clone(), points);
                if let Some(count) = run.nodes_needed.map(i64::from) {
                    let upright = [(count, 0.0), (count, f64::INFINITY)];
                    chart.join(format!("line dashed p{index}"), format!("{count} nodes are needed"), upright);
                }
            }
            chart
        };
        // A few nodes too few can cost days, which would hide all that happens near the limit.
        let longest = trials().filter_map(|trial| trial.delay_p95_seconds).max().unwrap_or(0);
        let minutes = |seconds: i64| seconds as f64 / 60.0;
        let delay = |trial: &Trial| trial.delay_p95_seconds.map_or(f64::INFINITY, minutes);
        let top = minutes(longest.clamp(limit, 10 * limit.max(60)));
        let mut delays = chart("95th percentile of delay against nodes", "m", top, &delay);
        let level = [0, nodes.into()].map(|count| (count, minutes(limit)));
        delays.join("line dashed others".to_owned(), format!("the limit of {}", span(limit)), level);
        let is_priced = trials().all(|trial| trial.cost.is_some());
        let title = if is_priced { "Cost against nodes" } else { "Cost in node-hours against nodes" };
        let cost = |trial: &Trial| trial.cost.filter(|_| is_priced).unwrap_or(trial.node_hours);
        vec![delays, chart(title, "", trials().map(cost).fold(0.0, f64::max), &cost)]
    }

    fn seconds(&self) -> i64 {
        self.runs.iter().map(|run| run.seconds).max().unwrap_or(1)
    }

    fn bars(
        &self,
        title: &'static str,
        leaves: &[(&str, &str)],
        spread: fn(&QueueFigures) -> Option<super::figures::Spread>,
    ) -> Bars {
        let spreads = |(partition, queue): &(&str, &str)| -> Vec<_> {
            self.runs.iter().map(|run| run.queue(partition, queue).and_then(spread)).collect()
        };
        let all = leaves.iter().flat_map(spreads).flatten();
        let longest = all.filter_map(|spread| spread.p95.or(spread.median)).max().unwrap_or(0).max(1);
        let width = |seconds: Option<i64>| {
            seconds
                .map_or(BAR_WIDTH, |seconds| (seconds as f64 / longest as f64 * BAR_WIDTH).round().max(1.0))
        };
        let bar = |spread: Option<super::figures::Spread>| match spread {
            Some(spread) => Bar {
                median: width(spread.median),
                p95: width(spread.p95),
                label: format!("{} / {}", or_never(spread.median), or_never(spread.p95)),
            },
            None => Bar { median: 0.0, p95: 0.0, label: "no jobs".to_owned() },
        };
        let rows =
            leaves.iter().map(|leaf| (label(leaf.0, leaf.1), spreads(leaf).into_iter().map(bar).collect()));
        Bars { title, rows: rows.collect() }
    }

    /// `leaves` has the busiest first.
    fn stack(&self, partition: &str, leaves: &[(&str, &str)]) -> Stack {
        let own: Vec<_> = leaves.iter().filter(|(of, _)| *of == partition).map(|(_, queue)| *queue).collect();
        let mut legend: Vec<_> = own
            .iter()
            .take(COLOURS)
            .enumerate()
            .map(|(index, queue)| (format!("q{index}"), (*queue).to_owned()))
            .collect();
        let chart = |run: &Figures| {
            let all = run.queue(partition, ALL)?;
            let title = format!("{}: {} of partition {partition}", run.policy, all.resource);
            let mut chart = Chart::new(title, self.seconds(), 100.0, "%");
            let mut sum = series(run, all, |_| 0.0);
            for (class, queue) in &legend {
                let Some(row) = run.queue(partition, queue) else { continue };
                sum.values.iter_mut().zip(&row.points).for_each(|(sum, point)| *sum += used(point));
                chart.draw(format!("area {class}"), queue.clone(), &sum);
            }
            if own.len() > COLOURS {
                chart.draw("area others".to_owned(), "other queues".to_owned(), &series(run, all, used));
            }
            // Each area reaches down to the axis, so the tallest is drawn first.
            chart.figures.reverse();
            Some(chart)
        };
        let charts = self.runs.iter().filter_map(chart).collect();
        legend.extend((own.len() > COLOURS).then(|| ("others".to_owned(), "other queues".to_owned())));
        Stack { legend, charts }
    }

    fn charts(&self, partition: &str, queue: &str) -> [Chart; 2] {
        let rows = || {
            self.runs
                .iter()
                .enumerate()
                .filter_map(|(index, run)| Some((index, run, run.queue(partition, queue)?)))
        };
        let chart = |title: &str, unit, value: fn(&Point) -> f64| {
            let most = rows().flat_map(|(_, _, row)| &row.points).map(value).fold(0.0, f64::max);
            Chart::new(format!("{}: {title}", label(partition, queue)), self.seconds(), most, unit)
        };
        let mut usage = chart("share of the partition, and guarantee (dashed)", "%", |point| {
            point.used.max(point.guarantee) * 100.0
        });
        let mut waiting = chart("jobs waiting to start", "", |point| point.waiting);
        for (index, run, row) in rows() {
            let guarantee = series(run, row, |point| point.guarantee * 100.0);
            usage.draw(
                format!("line dashed p{index}"),
                format!("guarantee under {}", run.policy),
                &guarantee,
            );
            usage.draw(format!("line p{index}"), run.policy.clone(), &series(run, row, used));
            waiting.draw(
                format!("line p{index}"),
                run.policy.clone(),
                &series(run, row, |point| point.waiting),
            );
        }
        [usage, waiting]
    }
}
