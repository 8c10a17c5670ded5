//! `cargo xtask bench`: each measure beside its baseline. docs/performance.md has the method.

mod backlog;
mod binds;
mod guard;
mod in_process;
mod metrics;
mod run;
mod simulate;
mod stage;
mod table;
mod throughput;
mod waiting_drivers;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use xtask::cluster::down;
use xtask::tools;

use run::Run;
use table::Figure;

#[derive(clap::Args)]
pub struct Args {
    /// What to measure [default: everything]
    #[arg(value_name = "ROW")]
    rows: Vec<Row>,
    /// How often each measure and its baseline take turns
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// The share of the full number of pods and nodes, for a quick run
    #[arg(long, value_name = "SHARE", default_value_t = 1.0, value_parser = share)]
    scale: f64,
    /// A sparkyard built with `--features bench` [default: a new release build]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

fn share(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|share| (0.01..=1.0).contains(share)).ok_or("write a number from 0.01 to 1")
}

#[derive(Clone, Copy, ValueEnum)]
enum Row {
    /// Create to bind beside the stock scheduler and the floor, with CPU and writes
    Throughput,
    /// The same at kube-scheduler's default rate limit
    RateLimited,
    /// Latency, attempts and writes with 10,000 executors waiting
    Backlog,
    /// Sparkyard's CPU with 250 drivers waiting
    WaitingDrivers,
    /// What the guard policy adds to a kubelet's write
    Guard,
    /// /mutate over TLS
    Mutate,
    /// Filter and prioritize with 5,000 node names
    Extender,
    /// The allocator alone at two sizes; --rounds and --scale do not apply
    Allocator,
    /// The allocator beside Hadoop's CapacityScheduler; --scale does not apply
    Hadoop,
    /// The server's memory, CPU and lock with 150,000 pods
    Memory,
    /// The simulator with a day of 100,000 jobs
    Simulate,
}

pub fn run(args: &Args) -> Result<()> {
    let build = || tools::release_build_with(&["--features", "bench"]);
    let built = args.binary.clone().map_or_else(build, Ok)?;
    let dir = tempfile::Builder::new().prefix("sparkyard-bench-").tempdir()?.keep();
    // A build during the run must not change what is measured.
    let binary = dir.join("sparkyard");
    std::fs::copy(&built, &binary).with_context(|| format!("cannot read {}", built.display()))?;
    let on_signal = dir.clone();
    ctrlc::set_handler(move || {
        let clusters = std::fs::read_dir(&on_signal).into_iter().flatten().flatten();
        clusters.for_each(|cluster| drop(down(&cluster.path())));
        std::process::exit(1)
    })?;
    let run = Run { binary, dir, rounds: args.rounds, scale: args.scale };

    let (mut figures, mut failed) = (Vec::new(), Vec::new());
    for row in if args.rows.is_empty() { Row::value_variants() } else { &args.rows } {
        let name = row.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
        eprintln!("== {name}");
        let start = Instant::now();
        match measure(&run, *row) {
            Ok(measured) => {
                measured.iter().for_each(|figure| eprintln!("{figure}"));
                figures.extend(measured);
            }
            Err(error) => {
                eprintln!("error: {error:#}");
                failed.push(name.clone());
            }
        }
        eprintln!("== {name} took {} s", start.elapsed().as_secs());
    }
    println!("{}", table::markdown(&figures));
    ensure!(failed.is_empty(), "{} failed; the logs are in {}", failed.join(", "), run.dir.display());
    Ok(std::fs::remove_dir_all(run.dir)?)
}

fn measure(run: &Run, row: Row) -> Result<Vec<Figure>> {
    match row {
        Row::Throughput => throughput::unlimited(run),
        Row::RateLimited => throughput::limited(run),
        Row::Backlog => backlog::run(run),
        Row::WaitingDrivers => waiting_drivers::run(run),
        Row::Guard => guard::run(run),
        Row::Mutate => in_process::mutate(run),
        Row::Extender => in_process::extender(run),
        Row::Allocator => in_process::allocator(run),
        Row::Hadoop => in_process::hadoop(run),
        Row::Memory => in_process::memory(run),
        Row::Simulate => simulate::run(run),
    }
}
