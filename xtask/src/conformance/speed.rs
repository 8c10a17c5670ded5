//! Hadoop's half of the race in tests/conformance/speed.json. src/bench/allocator.rs has ours.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use xtask::{repository, tools};

/// Rounds that only give the JVM's compiler time.
const WARM_UPS: u8 = 6;

/// Grants per second, of all the work and of the decisions alone.
pub type Rates = [f64; 2];

/// Hadoop rests after each round, while `between` runs.
pub fn hadoop_rates(rounds: u8, mut between: impl FnMut() -> Result<()>) -> Result<Vec<Rates>> {
    let (folder, java) = (repository().join("tests/conformance"), tools::java()?);
    let class_path = super::build(&folder.join("hadoop"), &java)?;
    let mut hadoop = Command::new(java.join("bin/java"))
        .args(["-XX:+UseParallelGC", "-Xms2g", "-Xmx2g", "-cp", &class_path, "Speed"])
        .arg(folder.join("speed.json"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    // It ends when its input does, so also after an error here.
    let (mut input, output) = hadoop.stdin.take().zip(hadoop.stdout.take()).context("Java has no pipes")?;
    let mut lines = BufReader::new(output).lines();
    let mut play = || -> Result<Rates> {
        writeln!(input)?;
        let line = lines.next().context("Hadoop ended early")??;
        serde_json::from_str(&line).with_context(|| format!("Hadoop printed {line:?}"))
    };
    (0..WARM_UPS).try_for_each(|_| play().map(drop))?;
    let rates = (0..rounds).map(|_| play().and_then(|rate| between().map(|()| rate))).collect();
    drop(input);
    hadoop.wait()?;
    rates
}
