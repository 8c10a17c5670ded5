//! Reads a workload from any of the kinds of file that the simulator takes.

use anyhow::ensure;

use super::workload::{MAX_JOBS, Timing, Workload};
use super::{handwritten, trace};
use crate::resources::Resources;

const MAX_PODS: u64 = 100_000_000;

impl Workload {
    /// Tells the kinds of file apart by their content. `largest` bounds the executors of YARN's applications.
    pub fn read(text: &str, largest: &Resources, timing: Timing) -> anyhow::Result<Self> {
        let start = text.trim_start();
        ensure!(
            !start.starts_with('<'),
            "this is XML or a web page; ask for JSON, as with curl -H 'Accept: application/json'"
        );
        let mut workload = match trace::read(text, largest, timing)? {
            Some(trace) => trace,
            None => handwritten::read(text)?,
        };
        ensure!(workload.jobs.len() <= MAX_JOBS, "it has more than {MAX_JOBS} jobs; take a shorter time");
        let pods: u64 = workload.jobs.iter().map(|job| u64::from(job.executors) + 1).sum();
        ensure!(pods <= MAX_PODS, "its jobs have more than {MAX_PODS} pods in all; take a shorter time");
        workload.jobs.sort_by_key(|job| job.at);
        Ok(Self { timing, ..workload })
    }
}
