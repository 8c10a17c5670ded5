//! `cargo xtask chaos`: the long chaos run, with its table and its time limits.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use xtask::chaos::{Fault, Outcome};
use xtask::cluster::down;
use xtask::tools;

/// The longest that the creation of an executor may take.
const CREATION_LIMIT: Duration = Duration::from_secs(3);
/// The longest that a queue may stay over its maximum once a fault is mended.
const EXCESS_LIMIT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    /// How often the leader is killed; half the time it comes back at once
    #[arg(long, default_value_t = 20)]
    kills: usize,
    /// How often it is stopped cleanly
    #[arg(long, default_value_t = 3)]
    stops: usize,
    /// Inflict only these kinds of fault
    #[arg(long, value_name = "FAULT", value_delimiter = ',')]
    only: Vec<Fault>,
    /// Decides the order and moments of the faults, and the jobs
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The sparkyard to run [default: a new release build]
    #[arg(long, value_name = "FILE")]
    binary: Option<std::path::PathBuf>,
}

pub fn run(&Args { kills, stops, ref only, seed, ref binary }: &Args) -> Result<()> {
    let binary = binary.clone().map_or_else(tools::release_build, Ok)?;
    let dir = tempfile::Builder::new().prefix("sparkyard-chaos-").tempdir()?.keep();
    let on_signal = dir.clone();
    ctrlc::set_handler(move || std::process::exit(i32::from(down(&on_signal).is_err()) + 1))?;
    let rows = [
        (Fault::Restart, kills / 2, "The leader is killed, and comes back at once"),
        (Fault::Kill, kills - kills / 2, "The leader is killed, and stays away"),
        (Fault::Stop, stops, "The leader stops cleanly"),
        (Fault::Freeze, 2, "The leader is frozen past its Lease"),
        (Fault::KillAll, 2, "Every replica is killed, and stays away for 8 s"),
        (Fault::FreezeAll, 1, "Every replica is frozen for 8 s"),
        (Fault::FewNodes, 1, "Two of the five nodes are away past `lostAfter`"),
        (Fault::MostNodes, 2, "Four or all five are"),
        (Fault::ApiServer, 1, "The API server restarts"),
        (Fault::ExpiredWatch, 1, "The same, with the replicas cut off, so that their watches expire"),
        (Fault::SilentNetwork, 3, "All the replicas' connections go silent"),
        (Fault::StalledWatch, 1, "Only their watches go silent, with an audit every 5 s"),
        (Fault::Scheduler, 1, "The scheduler restarts"),
    ];
    let chosen = rows.iter().filter(|(fault, ..)| only.is_empty() || only.contains(fault));
    let faults = chosen.flat_map(|(fault, times, _)| vec![*fault; *times]).collect();
    let outcome = crate::start(&dir, &binary, &xtask::chaos::options()).and_then(|cluster| {
        xtask::spark::create_namespace(&cluster.api)?;
        xtask::chaos::run(&cluster, faults, seed)
    });
    down(&dir)?;
    let logs = || format!("the logs are in {}", dir.join("logs").display());
    let outcomes = outcome.with_context(logs)?;
    println!("| Fault | Times | Median pause | Longest pause | Slowest executor | Longest excess |");
    println!("|---|---|---|---|---|---|");
    for (fault, _, words) in rows {
        print_row(words, outcomes.iter().filter(|outcome| outcome.fault == fault).collect());
    }
    outcomes.iter().try_for_each(check_limits).with_context(logs)?;
    Ok(std::fs::remove_dir_all(dir)?)
}

fn print_row(words: &str, mut outcomes: Vec<&Outcome>) {
    outcomes.sort_by_key(|outcome| outcome.pause);
    let Some(median) = outcomes.get(outcomes.len() / 2) else { return };
    let longest = |figure: fn(&&Outcome) -> Duration| outcomes.iter().map(figure).max().unwrap_or_default();
    let figures = [
        median.pause,
        longest(|outcome| outcome.pause),
        longest(|outcome| outcome.creation),
        longest(|outcome| outcome.excess),
    ];
    let figures = figures.map(|figure| format!("{:.1}", figure.as_secs_f64()));
    println!("| {words} | {} | {} |", outcomes.len(), figures.join(" | "));
}

fn check_limits(&Outcome { fault, pause, creation, excess }: &Outcome) -> Result<()> {
    let pause_limit = match fault {
        Fault::Stop => Duration::from_secs(2),
        Fault::Restart | Fault::Kill | Fault::KillAll | Fault::SilentNetwork => Duration::from_secs(15),
        _ => Duration::MAX,
    };
    for (what, took, limit) in [
        ("the next grant", pause, pause_limit),
        ("the creation of an executor", creation, CREATION_LIMIT),
        ("the return to the queues' maximums", excess, EXCESS_LIMIT),
    ] {
        ensure!(
            took <= limit,
            "in a fault of the kind {fault:?}, {what} took {took:.1?}; the limit is {limit:?}"
        );
    }
    Ok(())
}
