//! Hadoop's half of the race in tests/conformance/speed.json. tests/bench/allocator.rs has ours.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use xtask::{repository, tools};

/// Rounds that only give the JVM's compiler time.
const WARM_UPS: usize = 6;
const REPEATS: usize = 3;

/// One figure for each repeat.
pub fn hadoop_grants_per_second() -> Result<Vec<f64>> {
    let (folder, java) = (repository().join("tests/conformance"), tools::java()?);
    let class_path = super::build(&folder.join("hadoop"), &java)?;
    let printed = xtask::output(
        Command::new(java.join("bin/java"))
            .args(["-XX:+UseParallelGC", "-Xms2g", "-Xmx2g", "-cp", &class_path, "Speed"])
            .arg(folder.join("speed.json"))
            .arg((WARM_UPS + REPEATS).to_string()),
    )?;
    let rates = printed
        .lines()
        .skip(WARM_UPS)
        .map(|line| line.parse().with_context(|| format!("Hadoop printed {line:?}")));
    let rates: Vec<f64> = rates.collect::<Result<_>>()?;
    ensure!(rates.len() == REPEATS, "Hadoop played too few rounds");
    Ok(rates)
}
