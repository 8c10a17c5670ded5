//! `cargo xtask conformance`: makes seeded scenarios, and has src/conformance play them through Hadoop and our allocator.

mod allocations;
mod choices;
mod labels;
mod queues;
mod scenario;
pub mod speed;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;
use xtask::{repository, tools};

#[derive(clap::Args)]
pub struct Args {
    /// Compare with the FairScheduler, and not with the CapacityScheduler
    #[arg(long)]
    fair: bool,
    /// How many scenarios
    #[arg(long, value_name = "N", default_value_t = 500, value_parser = clap::value_parser!(u64).range(1..=100_000))]
    scenarios: u64,
    /// The first scenario's seed; the others follow it
    #[arg(long, value_name = "S", default_value_t = 1)]
    seed: u32,
    /// Keep Hadoop's answers as the set that the ordinary tests replay
    #[arg(long)]
    record: bool,
    /// Count the scenarios that each limit decides, which takes some minutes
    #[arg(long)]
    coverage: bool,
    /// Print Hadoop's grants per second in the benchmark's scenario instead
    #[arg(long, exclusive = true)]
    speed: bool,
}

pub fn run(args: &Args) -> Result<()> {
    if args.speed {
        let overall: Vec<_> = speed::hadoop_rates(3, || Ok(()))?.into_iter().map(|[all, _]| all).collect();
        println!("{overall:.0?}");
        return Ok(());
    }
    let folder = repository().join("tests/conformance");
    let (harness, java) = (folder.join("hadoop"), tools::java()?);
    let class_path = build(&harness, &java)?;
    let (java, switched) = (java.join("bin/java"), harness.join("target/switched"));
    xtask::run(Command::new(&java).args(["-cp", &class_path, "Patches"]).arg(&switched))?;

    let (name, generate): (_, fn(u64) -> Value) =
        if args.fair { ("fair", allocations::generate) } else { ("capacity", scenario::generate) };
    let file = format!("{name}.jsonl");
    let answers = harness.join("target").join(&file);
    let scenarios = (0..args.scenarios).map(|index| generate(u64::from(args.seed) + index));
    let lines: String =
        std::iter::once(scenario::header()).chain(scenarios).map(|line| format!("{line}\n")).collect();
    std::fs::write(&answers, lines).with_context(|| format!("cannot write {}", answers.display()))?;
    eprintln!("Playing {} scenarios", args.scenarios);
    // The other tests need the limits that only the recorded set is sure to have.
    let test = if args.record || args.coverage { "" } else { "queues_and_users" };
    xtask::run(
        tools::cargo()
            .args(["test", "--workspace", "--lib", "--locked", &format!("conformance::{name}::{test}")])
            .args(["--", "--nocapture", "--test-threads=1"])
            .envs(args.coverage.then_some(("SPARKYARD_COVERAGE", "1")))
            .env("SPARKYARD_CONFORMANCE", harness.join("target"))
            .env("SPARKYARD_JAVA", java)
            .env("CLASSPATH", format!("{}:{class_path}", switched.display())),
    )?;
    if args.record {
        std::fs::copy(&answers, folder.join(&file)).with_context(|| format!("cannot write {file}"))?;
    }
    Ok(())
}

/// Compiles the harness, and returns its class path.
fn build(harness: &Path, java: &Path) -> Result<String> {
    let maven: PathBuf = match which::which("mvn") {
        Ok(maven) => maven,
        Err(_) => tools::conda("maven-3", &["maven=3", "openjdk=17"])?.join("mvn"),
    };
    xtask::run(Command::new(maven).current_dir(harness).env("JAVA_HOME", java).args([
        "--batch-mode",
        "--quiet",
        "compile",
        "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:build-classpath",
        "-Dmdep.outputFile=target/classpath",
    ]))?;
    let jars =
        std::fs::read_to_string(harness.join("target/classpath")).context("Maven wrote no class path")?;
    Ok(format!("{}:{}", harness.join("target/classes").display(), jars.trim()))
}
