//! A local Kubernetes cluster with Sparkyard in it, for the tests, the demo and trying things by hand.

pub mod api;
pub mod autoscaler;
pub mod chaos;
pub mod cluster;
mod control_plane;
pub mod dist;
pub mod e2e;
mod image;
mod install;
pub mod kubelet;
pub mod manifests;
mod processes;
pub mod relay;
pub mod replicas;
pub mod spark;
pub mod tools;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
pub use rustix::process::Signal;

/// The environment that its image gives Sparkyard. The Dockerfile repeats it.
pub const IMAGE_ENV: [(&str, &str); 1] = [("MIMALLOC_PURGE_DELAY", "0")];

/// The checkout's top folder.
pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(1).map(Path::to_owned).unwrap_or_default()
}

/// Runs a command to its end. What it prints goes to stderr, which is where progress belongs.
pub fn run(command: &mut Command) -> Result<()> {
    let name = command.get_program().display().to_string();
    let status = command.stdout(std::io::stderr()).status().with_context(|| format!("cannot run {name}"))?;
    ensure!(status.success(), "{name} failed ({status}); its output is above");
    Ok(())
}

/// Runs a command quietly and returns what it prints.
pub fn output(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {name}"))?;
    ensure!(output.status.success(), "{name} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Tries until the check passes, or gives up with its last error.
pub fn retry<T>(patience: Duration, mut check: impl FnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + patience;
    loop {
        match check() {
            Err(_) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(100)),
            result => return result,
        }
    }
}
