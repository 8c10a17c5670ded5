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
    #[derive(Deserialize, Clone, Copy)]
    struct Stage {
        /// Resident bytes of the whole process.
        peak: f64,
        hold_micros: f64,
    }
    #[derive(Deserialize)]
    struct Report {
        pods: f64,
        started: Stage,
        relist: Stage,
        takeover: Stage,
        audit: Stage,
        churn: Stage,
        /// For each time that every pod was replaced.
        resident: [f64; 10],
        cpu_seconds: [f64; 10],
    }
    let Report { pods, started, relist, takeover, audit, churn, resident, cpu_seconds } =
        measure(run, "memory")?;
    let figure = |name: String, stages: &[(&str, Stage)], read: fn(&Stage) -> f64| {
        let each: Vec<_> =
            stages.iter().map(|(name, stage)| format!("{name} {}", number(read(stage)))).collect();
        Figure::new(name, stages.iter().map(|(_, stage)| read(stage)).reduce(f64::max))
            .noting(each.join(", "))
    };
    let stages =
        [("start", started), ("new term", takeover), ("relist", relist), ("audit", audit), ("churn", churn)];
    let trend = |what: &str, values: [f64; 10], unit: &str| {
        let name = format!("{what} in the last three of ten turnovers, over the second to fourth");
        let ratio = median(&values[7..]) / median(&values[1..4]);
        Figure::new(name, [ratio]).noting(format!("{} {unit}", values.map(number).join(", ")))
    };
    let hold = |stage: &Stage| stage.hold_micros / 1000.0;
    Ok(vec![
        figure(format!("Peak memory with {pods} pods, MiB"), &stages, |stage| stage.peak / MIB),
        trend("Memory", resident.map(|bytes| bytes / MIB), "MiB"),
        trend("CPU time for a pod", cpu_seconds.map(|seconds| seconds * 1e6 / pods), "µs"),
        figure("The longest hold of the ledger's lock, ms".to_owned(), &stages[2..], hold),
        figure("The same while the ledger is built, ms".to_owned(), &stages[..2], hold),
    ])
}
