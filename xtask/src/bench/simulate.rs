//! `sparkyard simulate` with a day of jobs, on a cluster with room and on one that is overloaded for hours.

use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::run::Run;
use super::table::Figure;

const PARENTS: u32 = 5;
const LEAVES_PER_PARENT: u32 = 4;
/// Cores and GiB. They do not add up to a node's size, and so leave gaps.
const EXECUTORS: [(u32, u32); 5] = [(1, 4), (1, 5), (2, 6), (2, 8), (2, 10)];

/// Each leaf has a steady series of jobs, and a rush of seven hours.
fn write_day(run: &Run) -> Result<u32> {
    let (mut dice, mut series, mut parents) = (fastrand::Rng::with_seed(1), Vec::new(), Vec::new());
    let counts = [run.scaled(3000, 1), run.scaled(2000, 1)];
    for parent in 0..PARENTS {
        let mut leaves = Vec::new();
        for leaf in 0..LEAVES_PER_PARENT {
            let name = format!("q{parent}{leaf}");
            for (count, at, lasts) in [(counts[0], 0, 86_400), (counts[1], dice.u32(..60_480), 25_920)] {
                let (cpu, memory) = EXECUTORS[dice.usize(..EXECUTORS.len())];
                series.push(json!({
                    "name": name, "queue": name, "users": ["a", "b", "c", "d"], "clientMode": at > 0 && leaf == 3,
                    "at": format!("{at}s"), "count": count, "every": format!("{}ms", lasts * 1000 / count),
                    "runs": "5m", "vary": "80%", "executors": 8, "executor": {"cpu": cpu, "memory": format!("{memory}Gi")},
                }));
            }
            leaves.push(json!({"name": name, "ordering": if leaf == 1 { "fair" } else { "fifo" }}));
        }
        parents.push(json!({"name": format!("p{parent}"), "queues": leaves}));
    }
    std::fs::write(run.dir.join("policy.json"), json!({"version": 1, "queues": parents}).to_string())?;
    std::fs::write(run.dir.join("day.json"), json!({"version": 1, "jobs": series}).to_string())?;
    Ok((counts[0] + counts[1]) * PARENTS * LEAVES_PER_PARENT)
}

/// The seconds that it took, and the utilisation.
fn play(run: &Run, nodes: u32) -> Result<(f64, f64)> {
    let line = format!(
        "simulate policy.json --workload day.json --nodes count={nodes},cpu=32,memory=128Gi --no-report -o json"
    );
    let start = Instant::now();
    let printed = xtask::output(Command::new(&run.binary).current_dir(&run.dir).args(line.split(' ')))?;
    let (seconds, figures) = (start.elapsed().as_secs_f64(), serde_json::from_str::<Value>(&printed)?);
    let all = &figures["runs"][0]["queues"][0];
    ensure!(all["unfinished"] == 0, "{} jobs did not finish", all["unfinished"]);
    Ok((seconds, all["utilisation"].as_f64().context("the figures have no utilisation")?))
}

pub fn run(run: &Run) -> Result<Vec<Figure>> {
    let jobs = write_day(run)?;
    let (mut seconds, mut used) = ([Vec::new(), Vec::new()], [0.0; 2]);
    for _ in 0..run.rounds {
        for (side, nodes) in [300, 150].into_iter().enumerate() {
            let (took, utilisation) = play(run, run.scaled(nodes, 2))?;
            seconds[side].push(took);
            used[side] = utilisation * 100.0;
        }
    }
    let [roomy, overloaded] = seconds;
    let name = format!(
        "Simulating a day of {jobs} jobs: time at {:.0}% utilisation over that at {:.0}%",
        used[1], used[0]
    );
    Ok(vec![Figure::ratio(name, &overloaded, &roomy, "s")])
}
