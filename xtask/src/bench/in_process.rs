//! The rows that `sparkyard bench` measures from the inside; see tests/bench.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Run;
use super::table::{Figure, Target, number};

const KIB: f64 = 1024.0;
const MIB: f64 = KIB * KIB;

fn measure<T: DeserializeOwned>(run: &Run, name: &str) -> Result<T> {
    let mut command = Command::new(&run.binary);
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
    Ok(vec![Figure::ratio(name, Target::AtLeast(0.5), &own, &baseline, "calls per CPU second")])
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
        Figure::ratio(name, Target::AtMost(2.0), &own, &baseline, "µs")
    };
    Ok([("Filter", filter), ("Prioritize", prioritize), ("Filter that chooses the node", choose)]
        .map(figure)
        .into())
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
        halfway: f64,
        end: f64,
    }
    let Report { pods, started, relist, takeover, audit, churn, halfway, end } = measure(run, "memory")?;
    let peak = [started, relist, takeover, audit, churn].into_iter().fold(0.0, f64::max);
    let [started, relist, takeover, audit, churn] =
        [started, relist, takeover, audit, churn].map(|bytes| number(bytes / MIB));
    Ok(vec![
        Figure::new(format!("Peak memory with {pods} pods, MiB"), Target::AtMost(256.0), [peak / MIB])
            .noting(format!(
                "start {started}, relist {relist}, new term {takeover}, audit {audit}, churn {churn}"
            )),
        Figure::new("That peak per pod, KiB", Target::AtMost(1.5), [peak / pods / KIB]),
        Figure::ratio(
            "Memory after every pod is replaced twice, over once",
            Target::AtMost(1.05),
            &[end / MIB],
            &[halfway / MIB],
            "MiB",
        ),
    ])
}
