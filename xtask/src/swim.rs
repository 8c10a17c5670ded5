//! Builds a workload on a trace of SWIM, the Statistical Workload Injector for MapReduce.
//!
//! The trace has each job's time of submission and its bytes. Everything else is made up here.

use std::fmt::Write;
use std::path::Path;

use anyhow::{Context, Result};

const JOBS: usize = 2000;
const QUEUES: [&str; 3] = ["etl", "analysts", "research"];
const USERS_PER_QUEUE: u32 = 4;
const BYTES_PER_EXECUTOR: f64 = 1e9;
const MOST_EXECUTORS: f64 = 40.0;
/// What one executor reads, shuffles or writes in a second.
const BYTES_PER_SECOND: f64 = 50e6;
/// What even a job with no bytes takes.
const SHORTEST_SECONDS: f64 = 30.0;

pub fn workload(trace: &Path) -> Result<String> {
    let text = std::fs::read_to_string(trace).with_context(|| format!("cannot read {}", trace.display()))?;
    let (mut dice, mut workload) = (fastrand::Rng::with_seed(1), "version: 1\njobs:\n".to_owned());
    for (number, line) in (1..=JOBS).zip(text.lines()) {
        let columns: Option<Vec<f64>> = line.split('\t').skip(1).map(|column| column.parse().ok()).collect();
        let [at, _, input, shuffle, output] =
            columns.and_then(|columns| <[f64; 5]>::try_from(columns).ok()).with_context(|| {
                format!("line {number} is not a name and five numbers; use the trace as it is")
            })?;
        let bytes = input + shuffle + output;
        let executors = (bytes / BYTES_PER_EXECUTOR).ceil().clamp(1.0, MOST_EXECUTORS);
        let runs = (SHORTEST_SECONDS + bytes / BYTES_PER_SECOND / executors) * (0.7 + 0.6 * dice.f64());
        let (queue, user) = (QUEUES[dice.usize(..QUEUES.len())], dice.u32(..USERS_PER_QUEUE));
        // A name that is only a number tells the forecast nothing.
        writeln!(
            workload,
            "  - {{name: '{number}', queue: {queue}, user: {queue}-{user}, at: {at}s, runs: {runs:.0}s, \
             executors: {executors}, executor: {{cpu: 2, memory: 7Gi}}}}"
        )?;
    }
    Ok(workload)
}
