//! A deterministic simulation of two or three replicas in a cluster where things go wrong.
//!
//! The replicas are the real [`crate::controller::Controller`] with the real rules of admission. Around
//! them are models of the `api_server`, the `scheduler`, the `kubelets` and Spark's `jobs`. One seed
//! decides every delay and every one of the `faults`, so a failure replays exactly. After a stormy
//! start the faults stop, and everything has to come to rest. The `checks` run throughout.

mod admission;
mod api_server;
mod bill;
mod checks;
mod cloud;
mod faults;
mod jobs;
mod kubelets;
mod objects;
mod policies;
mod replicas;
mod scheduler;
mod stored_bill;
#[cfg(test)]
mod tests;
mod watches;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use world::{Summary, World};

/// Plays one seed. With `trace`, the summary lists all that happened.
fn play(seed: u64, trace: bool) -> Summary {
    World::new(seed, trace).run()
}

/// Plays these seeds on all cores, and returns the summaries in their order.
fn play_all(seeds: Range<u64>) -> Vec<Summary> {
    let next = AtomicU64::new(seeds.start);
    let work = || {
        let mine = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let caught = |seed| std::panic::catch_unwind(|| play(seed, false)).unwrap_or(Summary::of_panic(seed));
        mine.take_while(|seed| *seed < seeds.end).map(caught).collect::<Vec<_>>()
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut summaries: Vec<_> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap_or_default()).collect()
    });
    summaries.sort_by_key(|summary| summary.seed);
    summaries
}

/// Plays these seeds. Returns what happened, which for a single seed is every step, and whether all rules held.
pub fn report(seeds: Range<u64>) -> (String, bool) {
    let runs = if seeds.end == seeds.start + 1 { vec![play(seeds.start, true)] } else { play_all(seeds) };
    let mut faults = BTreeMap::<_, u32>::new();
    runs.iter()
        .flat_map(|run| &run.faults)
        .for_each(|(fault, count)| *faults.entry(fault).or_default() += count);
    let (bound, removed) =
        runs.iter().fold((0, 0), |sum, run| (sum.0 + run.bound_pods, sum.1 + run.removed_pods));
    let failures: Vec<_> = runs.iter().filter_map(|run| Some((run.seed, run.failure.as_ref()?))).collect();
    let mut lines: Vec<_> = runs.iter().flat_map(|run| run.trace.clone()).collect();
    lines.extend(failures.iter().map(|(seed, (rule, what))| format!("seed {seed} breaks {rule:?}: {what}")));
    let (used, billed) =
        runs.iter().fold((0.0, 0.0), |sum, run| (sum.0 + run.core_seconds.0, sum.1 + run.core_seconds.1));
    lines.push(format!("Pods used {used:.0} core-seconds, and {billed:.0} were billed."));
    lines.push(format!("Faults: {faults:?}"));
    lines.push(format!(
        "{} of {} seeds failed. {bound} pods were bound, and Sparkyard removed {removed}.\n",
        failures.len(),
        runs.len()
    ));
    (lines.join("\n"), failures.is_empty())
}
