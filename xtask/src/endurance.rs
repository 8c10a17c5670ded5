//! `cargo xtask chaos`: the long chaos run, with its table and its time limits.

use anyhow::{Context, Result, ensure};
use xtask::chaos::Fault::{
    self, ApiServer, ExpiredWatch, Freeze, Kill, Scheduler, SilentNetwork, StalledWatch, Stop,
};
use xtask::cluster::down;
use xtask::tools;

#[derive(clap::Args)]
pub struct Args {
    /// How often the leader is killed
    #[arg(long, default_value_t = 50)]
    kills: usize,
    /// How often it is stopped cleanly
    #[arg(long, default_value_t = 5)]
    stops: usize,
    /// Decides the order and moments of the faults, and the jobs
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The sparkyard to run [default: a new release build]
    #[arg(long, value_name = "FILE")]
    binary: Option<std::path::PathBuf>,
}

pub fn run(&Args { kills, stops, seed, ref binary }: &Args) -> Result<()> {
    let binary = binary.clone().map_or_else(tools::release_build, Ok)?;
    let dir = tempfile::Builder::new().prefix("sparkyard-chaos-").tempdir()?.keep();
    let on_signal = dir.clone();
    ctrlc::set_handler(move || std::process::exit(i32::from(down(&on_signal).is_err()) + 1))?;
    let faults = [
        vec![Kill; kills],
        vec![Stop; stops],
        vec![SilentNetwork; 3],
        vec![Freeze, Freeze, ApiServer, ExpiredWatch, StalledWatch, Scheduler],
    ]
    .concat();
    let outcome = crate::start(&dir, &binary, &xtask::chaos::options()).and_then(|cluster| {
        xtask::spark::create_namespace(&cluster.api)?;
        xtask::chaos::run(&cluster, faults, seed)
    });
    down(&dir)?;
    let mut by_fault = std::collections::BTreeMap::<Fault, Vec<f64>>::new();
    for (fault, waited) in
        outcome.with_context(|| format!("the logs are in {}", dir.join("logs").display()))?
    {
        by_fault.entry(fault).or_default().push(waited.as_secs_f64());
    }
    println!("{:<14}{:>6}{:>9}{:>9}   seconds to the next grant", "FAULT", "TIMES", "MEDIAN", "LONGEST");
    for (fault, waits) in &mut by_fault {
        waits.sort_by(f64::total_cmp);
        println!(
            "{:<14}{:>6}{:>9.1}{:>9.1}",
            format!("{fault:?}"),
            waits.len(),
            waits[waits.len() / 2],
            waits[waits.len() - 1]
        );
    }
    for (fault, limit) in [(Kill, 15.0), (Stop, 2.0), (SilentNetwork, 15.0)] {
        ensure!(
            by_fault.get(&fault).into_iter().flatten().all(|waited| *waited <= limit),
            "after a {fault:?}, grants took longer than {limit} s; the logs are in {}",
            dir.join("logs").display()
        );
    }
    Ok(std::fs::remove_dir_all(dir)?)
}
