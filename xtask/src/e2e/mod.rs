//! `cargo xtask e2e`: the Helm chart and real Spark jobs, on a real kubelet.
//!
//! The command gathers `programs`, assembles `images`, and runs itself again in a `sandbox`. There
//! it starts a `control_plane` and a `node`, installs the `chart`, and plays the `scenario` of `job`s.
//! One more job then grows through an `outage`.

mod chart;
mod control_plane;
mod images;
mod job;
mod node;
mod outage;
mod programs;
mod sandbox;
mod scenario;
mod site;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::Ordering;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::processes::Processes;
use crate::{output, repository, tools};
use programs::Programs;
use sandbox::INTERRUPTED;
use site::Site;

/// The command's options.
#[derive(clap::Args)]
pub struct Args {
    /// The sparkyard binary to put in the image [default: a release build]
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// Run the part that belongs inside the sandbox, in this folder
    #[arg(long, hide = true)]
    inside: Option<PathBuf>,
}

/// Runs the test.
pub fn run(args: Args) -> Result<()> {
    match args.inside {
        Some(dir) => inside(dir),
        None => outside(args.binary),
    }
}

fn outside(binary: Option<PathBuf>) -> Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "a kubelet needs root; run `cargo xtask e2e` as root");
    let programs = Programs::find()?;
    let binary = binary.map_or_else(tools::release_build, Ok)?;
    ensure!(binary.is_file(), "--binary: {} is not a file; build it first", binary.display());
    ctrlc::set_handler(|| INTERRUPTED.store(true, Ordering::Relaxed))?;

    let folder = tempfile::Builder::new().prefix("sparkyard-e2e-").tempdir()?;
    let dir = folder.path();
    ["images", "logs", "pki", "run"].into_iter().try_for_each(|name| fs::create_dir(dir.join(name)))?;
    fs::write(dir.join("programs.json"), serde_json::to_vec(&programs)?)?;
    fs::copy(&binary, dir.join("sparkyard"))?;
    eprintln!("Assembling the images");
    let assembled = images::assemble(&dir.join("images"), &programs, &binary);
    ensure!(!INTERRUPTED.load(Ordering::Relaxed), "interrupted");
    assembled?;

    let outcome = sandbox::run(dir);
    let logs = repository().join("target/e2e-logs");
    match keep_logs(dir, &logs) {
        Ok(()) => eprintln!("The logs are in {}", logs.display()),
        Err(error) => eprintln!("warning: cannot keep the logs in {}: {error:#}", logs.display()),
    }
    outcome?;
    folder.close().context("cannot remove the cluster's temporary folder")
}

fn keep_logs(dir: &Path, logs: &Path) -> Result<()> {
    if logs.exists() {
        fs::remove_dir_all(logs)?;
    }
    fs::create_dir_all(logs)?;
    output(Command::new("cp").arg("-r").arg(dir.join("logs/.")).arg(logs)).map(drop)
}

fn inside(dir: PathBuf) -> Result<()> {
    let programs = serde_json::from_slice(&fs::read(dir.join("programs.json"))?)?;
    let api = control_plane::write_credentials(&dir)?;
    let site = Site { processes: Processes(dir.clone()), dir, programs, api, began: Instant::now() };
    control_plane::start(&site)?;
    let create_namespace = |site: &Site| crate::spark::create_namespace(&site.api);
    let steps = [node::start, chart::install, create_namespace, scenario::play, outage::play];
    let outcome = steps.iter().try_for_each(|step| step(&site));
    if outcome.is_err() {
        let state = output(site.kubectl().args(["get", "pods,events", "--all-namespaces"]));
        eprintln!("{}", state.unwrap_or_else(|error| format!("{error:#}")));
    }
    outcome?;
    chart::uninstall(&site)?;
    site.report("PASSED");
    Ok(())
}
