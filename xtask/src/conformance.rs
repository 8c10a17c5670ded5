//! `cargo xtask conformance`: runs seeded scenarios through Hadoop, then replays them on our allocator.

mod choices;
mod queues;
mod scenario;
pub mod speed;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use xtask::{repository, tools};

#[derive(clap::Args)]
pub struct Args {
    /// How many scenarios
    #[arg(long, value_name = "N", default_value_t = 640, value_parser = clap::value_parser!(u64).range(500..=100_000))]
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
    let answers = harness.join("target/scenarios.jsonl");
    let scenarios = (0..args.scenarios).map(|index| scenario::generate(u64::from(args.seed) + index));
    let lines: String =
        std::iter::once(scenario::header()).chain(scenarios).map(|line| format!("{line}\n")).collect();
    std::fs::write(&answers, lines).with_context(|| format!("cannot write {}", answers.display()))?;
    eprintln!("Running {} scenarios through Hadoop", args.scenarios);
    for resource_types in ["", scenario::GPU] {
        xtask::run(
            Command::new(java.join("bin/java"))
                .args(["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", &class_path, "Main"])
                .arg(&answers)
                .arg(resource_types),
        )?;
    }
    if args.record {
        std::fs::copy(&answers, folder.join("recorded.jsonl")).context("cannot write recorded.jsonl")?;
    }
    xtask::run(
        tools::cargo()
            .args(["test", "--lib", "--locked", "conformance::", "--", "--nocapture", "--test-threads=1"])
            .envs(args.coverage.then_some(("SPARKYARD_COVERAGE", "1")))
            .env("SPARKYARD_CONFORMANCE", answers),
    )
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
