//! `cargo xtask e2e`: a release and real Spark jobs, on a real kubelet.
//!
//! The command gathers `programs`, `releases` and `images`, and runs itself again in a `sandbox`. There
//! it starts a `control_plane` and a `node`, and plays an `upgrade` from an old install. Then it installs
//! the `chart` afresh, and plays the `scenario` of `job`s. One more job is for `reading` logs and the
//! Spark UI, one grows through an `outage`, and some are preempted in the middle of a `shuffle`.

mod chart;
mod control_plane;
mod images;
mod job;
mod node;
mod outage;
mod programs;
mod reading;
mod releases;
mod sandbox;
mod scenario;
mod shuffle;
mod site;
mod upgrade;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::dist::{self, Release};
use crate::processes::Processes;
use crate::{output, repository};
use programs::Programs;
use sandbox::INTERRUPTED;
use site::Site;

/// The command's options.
#[derive(clap::Args)]
pub struct Args {
    /// The sparkyard binary to put in the image [default: a release build]
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// Test the files of a release in this folder, instead of making them in target/dist
    #[arg(long, value_name = "DIR", conflicts_with = "binary")]
    dist: Option<PathBuf>,
    /// A binary of commit 98b9684, to upgrade from [default: built from git]
    #[arg(long, value_name = "PATH")]
    old_binary: Option<PathBuf>,
    /// Play only this part
    #[arg(long, value_name = "PART")]
    only: Option<Part>,
    /// Leave the cluster running afterwards, to try things on a real kubelet
    #[arg(long)]
    keep: bool,
    /// Run the part that belongs inside the sandbox, in this folder
    #[arg(long, hide = true)]
    inside: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, serde::Serialize, serde::Deserialize)]
enum Part {
    Upgrade,
    Sharing,
    Reading,
    Outage,
    Shuffle,
}

type Step = fn(&Site) -> Result<()>;

/// Runs the test.
pub fn run(args: Args) -> Result<()> {
    match args.inside {
        Some(dir) => inside(dir),
        None => outside(args),
    }
}

/// While this file is in the cluster's folder, the cluster outlasts the test.
const KEEP: &str = "keep";

fn outside(args: Args) -> Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "a kubelet needs root; run `cargo xtask e2e` as root");
    let programs = Programs::find()?;
    for binary in args.binary.iter().chain(&args.old_binary) {
        ensure!(binary.is_file(), "{} is not a file; build it first", binary.display());
    }
    let release = match &args.dist {
        Some(dir) => Release::at(dir)?,
        None => dist::run(dist::Args { image: dist::LOCAL_IMAGE.to_owned(), binary: args.binary })?,
    };
    ctrlc::set_handler(|| INTERRUPTED.store(true, Ordering::Relaxed))?;

    let folder = tempfile::Builder::new().prefix("sparkyard-e2e-").tempdir()?;
    let dir = folder.path();
    ["images", "logs", "pki", "run"].into_iter().try_for_each(|name| fs::create_dir(dir.join(name)))?;
    fs::write(dir.join("programs.json"), serde_json::to_vec(&programs)?)?;
    fs::write(dir.join("only.json"), serde_json::to_vec(&args.only)?)?;
    if args.keep {
        fs::write(dir.join(KEEP), "")?;
    }
    eprintln!("Assembling the images");
    let upgrades = args.only.is_none_or(|part| part == Part::Upgrade);
    let assembled = releases::add_new(&release, dir)
        .and_then(|()| if upgrades { releases::add_old(args.old_binary, dir) } else { Ok(()) })
        .and_then(|()| images::assemble(&dir.join("images"), &programs));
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
    let only: Option<Part> = serde_json::from_slice(&fs::read(dir.join("only.json"))?)?;
    let api = control_plane::write_credentials(&dir)?;
    let site = Site { processes: Processes(dir.clone()), dir, programs, api, began: Instant::now() };
    control_plane::start(&site)?;
    let create_namespace = |site: &Site| crate::spark::create_namespace(&site.api);
    let steps: [(Option<Part>, Step); _] = [
        (None, node::start),
        (None, create_namespace),
        (Some(Part::Upgrade), upgrade::play),
        (None, chart::install),
        (Some(Part::Sharing), scenario::play),
        (Some(Part::Reading), reading::play),
        (Some(Part::Outage), outage::play),
        (Some(Part::Shuffle), shuffle::play),
        (None, chart::uninstall),
    ];
    let mut chosen = steps.iter().filter(|(part, _)| part.is_none() || only.is_none() || *part == only);
    let outcome = chosen.try_for_each(|(_, step)| step(&site));
    if outcome.is_err() {
        let state = output(site.kubectl().args(["get", "pods,events", "--all-namespaces"]));
        eprintln!("{}", state.unwrap_or_else(|error| format!("{error:#}")));
    }
    site.report(
        &outcome.as_ref().map_or_else(|error| format!("FAILED: {error:#}"), |()| "PASSED".to_owned()),
    );
    if site.dir.join(KEEP).exists() {
        let dir = site.dir.display();
        println!(
            "The cluster stays up until you press Ctrl-C or delete {dir}/{KEEP}. For a shell in its network:"
        );
        println!("  KUBECONFIG={dir}/pki/admin.kubeconfig nsenter --net --target $(cat {dir}/pid)");
    }
    while site.dir.join(KEEP).exists() {
        std::thread::sleep(Duration::from_secs(1));
    }
    outcome?;
    Ok(())
}
