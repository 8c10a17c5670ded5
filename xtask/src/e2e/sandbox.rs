//! Keeps the cluster off the host: its own namespaces, and its own cgroup in each hierarchy.
//!
//! When the first process of a PID namespace dies, the kernel kills the others, and their mounts and
//! network go with them. Only the cgroups are left to remove.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::site::{API_ADDRESS, NODE_ADDRESS};
use crate::retry;

/// Set by Ctrl-C.
pub static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Runs the rest of the test in the sandbox, and removes the sandbox however that ends.
pub fn run(dir: &Path) -> Result<()> {
    let cgroups = cgroups(&format!("sparkyard-e2e-{}", std::process::id()))?;
    let outcome = cgroups.iter().try_for_each(|cgroup| cgroup.create()).and_then(|()| enter(dir, &cgroups));
    let removed = cgroups.iter().map(|Cgroup { path, .. }| {
        retry(Duration::from_secs(60), || remove(path)).with_context(|| {
            format!("cannot remove {}; rmdir it once its processes have ended", path.display())
        })
    });
    removed.fold(Ok(()), Result::and).and(outcome)
}

fn enter(dir: &Path, cgroups: &[Cgroup]) -> Result<()> {
    let table =
        cgroups.iter().map(|cgroup| format!("{} {}\n", cgroup.mount.display(), cgroup.path.display()));
    fs::write(dir.join("cgroups"), table.collect::<String>())?;
    fs::write(dir.join("sandbox.sh"), include_str!("sandbox.sh"))?;
    // The signal on its parent's death covers even a SIGKILL of this process.
    let mut child = Command::new("setpriv")
        .args(["--pdeathsig=KILL", "unshare", "--net", "--mount", "--uts", "--ipc", "--pid"])
        .args(["--mount-proc", "--kill-child", "sh", "sandbox.sh", NODE_ADDRESS, API_ADDRESS])
        .arg(std::env::current_exe()?)
        .args(["e2e", "--inside"])
        .arg(dir)
        .current_dir(dir)
        .stdin(Stdio::null())
        .process_group(0)
        .spawn()
        .context("cannot run setpriv")?;
    fs::write(dir.join("pid"), child.id().to_string())?;
    loop {
        if let Some(status) = child.try_wait()? {
            ensure!(!INTERRUPTED.load(Ordering::Relaxed), "interrupted");
            ensure!(status.success(), "the end-to-end test failed; the cause is above");
            return Ok(());
        }
        if INTERRUPTED.load(Ordering::Relaxed) {
            child.kill()?;
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

struct Cgroup {
    /// Where its hierarchy is mounted.
    mount: PathBuf,
    path: PathBuf,
}

/// A cgroup of this name in every hierarchy. In version 1 it lies below the caller's, whose limits
/// then still hold. Version 2 gives no controllers to the children of a cgroup that has processes.
fn cgroups(name: &str) -> Result<Vec<Cgroup>> {
    let (mounts, own) = (fs::read_to_string("/proc/self/mounts")?, fs::read_to_string("/proc/self/cgroup")?);
    let parent = |options: &str| {
        own.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
            options.split(',').any(|option| controllers.split(',').any(|name| name == option)).then_some(path)
        })
    };
    let cgroup = |line: &str| {
        let (mount, parent) = match line.split(' ').collect::<Vec<_>>()[..] {
            [_, mount, "cgroup", options, ..] => (Path::new(mount), parent(options)?),
            [_, mount, "cgroup2", ..] => (Path::new(mount), ""),
            _ => return None,
        };
        Some(Cgroup { mount: mount.to_owned(), path: mount.join(parent).join(name) })
    };
    Ok(mounts
        .lines()
        .filter_map(cgroup)
        .filter(|cgroup| cgroup.mount.starts_with("/sys/fs/cgroup"))
        .collect())
}

impl Cgroup {
    fn create(&self) -> Result<()> {
        fs::create_dir(&self.path).with_context(|| {
            format!("cannot create {}; run on a host or VM where root may make cgroups", self.path.display())
        })?;
        // A new version 1 cpuset is empty, and takes no process until it is filled.
        for name in ["cpuset.cpus", "cpuset.mems"] {
            if let Ok(inherited) = fs::read(self.path.with_file_name(name)) {
                fs::write(self.path.join(name), inherited)?;
            }
        }
        Ok(())
    }
}

/// A cgroup's files cannot be deleted; they go with their folder.
fn remove(cgroup: &Path) -> Result<()> {
    let Ok(entries) = fs::read_dir(cgroup) else { return Ok(()) };
    entries
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| path.is_dir())
        .try_for_each(|path| remove(&path))?;
    Ok(fs::remove_dir(cgroup)?)
}
