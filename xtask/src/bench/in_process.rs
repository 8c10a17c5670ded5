//! The rows that `sparkyard bench` measures from the inside; see src/bench.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::run::Run;
use super::table::{Figure, median, number};
use crate::conformance::speed::{Rates, hadoop_rates};

const KIB: f64 = 1024.0;
const MIB: f64 = KIB * KIB;

fn measure<T: DeserializeOwned>(run: &Run, name: &str) -> Result<T> {
    let mut command = Command::new(&run.binary);
    command.envs(xtask::IMAGE_ENV);
    command.args(["bench", name, "--rounds", &run.rounds.to_string(), "--scale", &run.scale.to_string()]);
    let ended = command.stderr(Stdio::inherit()).output().context("cannot run the binary")?;
    ensure!(
        ended.status.code() != Some(2),
        "the binary lacks this benchmark; build it with `--features bench`"
    );
    ensure!(ended.status.success(), "`sparkyard bench {name}` failed; its message is above");
    Ok(serde_json::from_slice(&ended.stdout)?)
}

/// The server's CPU time for a call, in microseconds and round by round.
#[derive(Deserialize)]
struct Costs {
    own: Vec<f64>,
    baseline: Vec<f64>,
}

pub fn mutate(run: &Run) -> Result<Vec<Figure>> {
    let Costs { own, baseline } = measure(run, "mutate")?;
    let [own, baseline] =
        [own, baseline].map(|costs| costs.iter().map(|cost| 1e6 / cost).collect::<Vec<_>>());
    let name = "`/mutate` over TLS: rate over that of a handler that only parses";
    Ok(vec![Figure::ratio(name, &own, &baseline, "calls per CPU second")])
}

pub fn extender(run: &Run) -> Result<Vec<Figure>> {
    #[derive(Deserialize)]
    struct Report {
        nodes: u32,
        filter: Costs,
        prioritize: Costs,
        choose: Costs,
    }
    let Report { nodes, filter, prioritize, choose } = measure(run, "extender")?;
    let figure = |(verb, Costs { own, baseline })| {
        let name = format!("{verb}, {nodes} names: time over that of a handler that parses and echoes");
        Figure::ratio(name, &own, &baseline, "µs")
    };
    Ok([("Filter", filter), ("Prioritize", prioritize), ("Filter that chooses the node", choose)]
        .map(figure)
        .into())
}

pub fn allocator(run: &Run) -> Result<Vec<Figure>> {
    #[derive(Deserialize)]
    struct Report {
        full_ns_per_grant: Vec<f64>,
        tenth_ns_per_grant: Vec<f64>,
        mixed_full_ns_per_grant: Vec<f64>,
        mixed_tenth_ns_per_grant: Vec<f64>,
        bytes_per_pod: f64,
        bytes_after_churn_ratio: f64,
    }
    let report: Report = measure(run, "allocator")?;
    let ratio = |name: &str, full: &[f64], tenth: &[f64]| Figure::ratio(name, full, tenth, "ns");
    Ok(vec![
        ratio(
            "Allocator alone, 150000 pods: time per grant over that at a tenth of the size",
            &report.full_ns_per_grant,
            &report.tenth_ns_per_grant,
        ),
        ratio(
            "The same with executors of mixed sizes",
            &report.mixed_full_ns_per_grant,
            &report.mixed_tenth_ns_per_grant,
        ),
        Figure::new("Allocator alone: memory per pod, KiB", [report.bytes_per_pod / KIB])
            .noting(format!("{} times that after churn", number(report.bytes_after_churn_ratio))),
    ])
}

pub fn hadoop(run: &Run) -> Result<Vec<Figure>> {
    let part = |rounds: &[Rates], index: usize| rounds.iter().map(|rates| rates[index]).collect::<Vec<_>>();
    let mut ours = Vec::new();
    let theirs = hadoop_rates(run.rounds, || {
        let repeats: Vec<Rates> = measure(run, "scenario")?;
        ours.push([0, 1].map(|index| median(&part(&repeats, index))));
        Ok(())
    })?;
    let figure = |index, name| Figure::ratio(name, &part(&ours, index), &part(&theirs, index), "grants/s");
    Ok(vec![
        figure(0, "Allocator alone: rate over that of Hadoop's CapacityScheduler"),
        figure(1, "The same for the decisions alone: its passes, and Hadoop's heartbeats"),
    ])
}

pub fn memory(run: &Run) -> Result<Vec<Figure>> {
    /// Resident bytes of the whole process.
    #[derive(Deserialize)]
    struct Report {
        pods: f64,
        started: f64,
        relist: f64,
        takeover: f64,
        audit: f64,
        churn: f64,
        /// After each time that every pod was replaced.
        turnovers: [f64; 6],
    }
    let Report { pods, started, relist, takeover, audit, churn, turnovers } = measure(run, "memory")?;
    let peak = [started, relist, takeover, audit, churn].into_iter().fold(0.0, f64::max);
    let [started, relist, takeover, audit, churn] =
        [started, relist, takeover, audit, churn].map(|bytes| number(bytes / MIB));
    Ok(vec![
        Figure::new(format!("Peak memory with {pods} pods, MiB"), [peak / MIB]).noting(format!(
            "start {started}, relist {relist}, new term {takeover}, audit {audit}, churn {churn}"
        )),
        Figure::new("That peak per pod, KiB", [peak / pods / KIB]),
        Figure::ratio(
            "Memory after every pod is replaced twice, over once",
            &[turnovers[1] / MIB],
            &[turnovers[0] / MIB],
            "MiB",
        ),
        Figure::new(
            "Memory after every pod is replaced six times, over three times",
            [turnovers[5] / turnovers[2]],
        )
        .noting(format!("{} MiB", turnovers.map(|bytes| number(bytes / MIB)).join(", "))),
    ])
}
