//! The cluster's processes. Each is recorded in a file, so that a later command can end it.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

use crate::retry;

#[derive(Serialize, Deserialize)]
struct Record {
    program: PathBuf,
    arguments: Vec<String>,
    pid: i32,
    /// Tells the process from a later one that has been given its id.
    started: Option<String>,
}

/// What the kernel says of a process, from its state onward.
fn stat(pid: i32) -> Option<Vec<String>> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    Some(stat.rsplit_once(')')?.1.split_whitespace().map(str::to_owned).collect())
}

/// When the process began, in the kernel's ticks; `None` if it has ended.
fn start_time(pid: i32) -> Option<String> {
    let fields = stat(pid)?;
    // A killed process keeps its ports until its last thread has gone.
    let is_dead = fields.first()? == "Z" && fields.get(17)? == "1";
    fields.get(19).filter(|_| !is_dead).cloned()
}

impl Record {
    fn is_running(&self) -> bool {
        self.started.is_some() && start_time(self.pid) == self.started
    }
}

pub struct Processes(pub PathBuf);

impl Processes {
    fn record_path(&self, name: &str) -> PathBuf {
        self.0.join(format!("run/{name}.json"))
    }

    pub fn log_path(&self, name: &str) -> PathBuf {
        self.0.join(format!("logs/{name}.log"))
    }

    fn record(&self, name: &str) -> Result<Record> {
        let text = fs::read(self.record_path(name)).with_context(|| {
            format!("{} has no cluster with {name}; run `cluster up` first", self.0.display())
        })?;
        Ok(serde_json::from_slice(&text)?)
    }

    pub fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.0.join("run")).into_iter().flatten().flatten();
        entries
            .filter_map(|entry| Some(entry.file_name().to_str()?.strip_suffix(".json")?.to_owned()))
            .collect()
    }

    pub fn is_running(&self, name: &str) -> bool {
        self.record(name).is_ok_and(|record| record.is_running())
    }

    /// Starts a process that outlives this one, and is not hit by the terminal's Ctrl-C.
    pub fn start(&self, name: &str, program: &Path, arguments: Vec<String>) -> Result<()> {
        let log = fs::File::options().create(true).append(true).open(self.log_path(name))?;
        let mut command = Command::new(program);
        command
            .args(&arguments)
            .envs(crate::IMAGE_ENV)
            .current_dir(&self.0)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .process_group(0);
        let mut child = command.spawn().with_context(|| format!("cannot start {}", program.display()))?;
        let pid = i32::try_from(child.id())?;
        let record = Record { program: program.to_owned(), arguments, pid, started: start_time(pid) };
        std::thread::spawn(move || child.wait());
        Ok(fs::write(self.record_path(name), serde_json::to_vec(&record)?)?)
    }

    pub fn start_again(&self, name: &str) -> Result<()> {
        let Record { program, arguments, .. } = self.ended(name)?;
        self.start(name, &program, arguments)
    }

    pub fn signal(&self, name: &str, signal: Signal) -> Result<()> {
        let record = self.record(name)?;
        if let Some(pid) = Pid::from_raw(record.pid).filter(|_| record.is_running()) {
            kill_process(pid, signal)
                .or_else(|error| if record.is_running() { Err(error) } else { Ok(()) })?;
        }
        Ok(())
    }

    pub fn peak_memory(&self, name: &str) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.record(name)?.pid))?;
        let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
        Ok(kib.with_context(|| format!("{name} has ended"))?.parse::<u64>()? << 10)
    }

    pub fn cpu_seconds(&self, name: &str) -> Result<f64> {
        const TICKS_PER_SECOND: f64 = 100.0;
        let record = self.record(name)?;
        let fields = stat(record.pid).filter(|_| record.is_running());
        let ticks = fields.as_ref().and_then(|fields| fields.get(11..13));
        let [user, system] = ticks.unwrap_or_default() else { bail!("{name} has ended") };
        Ok((user.parse::<f64>()? + system.parse::<f64>()?) / TICKS_PER_SECOND)
    }

    pub fn kill(&self, name: &str) -> Result<()> {
        self.signal(name, Signal::KILL)?;
        self.ended(name).map(drop)
    }

    fn ended(&self, name: &str) -> Result<Record> {
        retry(Duration::from_secs(30), || {
            let record = self.record(name)?;
            ensure!(!record.is_running(), "{name} (process {}) does not end", record.pid);
            Ok(record)
        })
    }

    /// Waits for a check to pass, and gives up at once if the process ends.
    pub fn wait<T>(&self, name: &str, mut check: impl FnMut() -> Result<T>) -> Result<T> {
        match retry(Duration::from_secs(120), || {
            if self.is_running(name) { check().map(Some) } else { Ok(None) }
        }) {
            Ok(Some(value)) => Ok(value),
            outcome => {
                let log = fs::read_to_string(self.log_path(name)).unwrap_or_default();
                let tail: Vec<_> = log.lines().skip(log.lines().count().saturating_sub(10)).collect();
                let cause = outcome.err().map_or("it ended".to_owned(), |error| format!("{error:#}"));
                bail!(
                    "{name} did not become ready ({cause}); {} ends with:\n{}",
                    self.log_path(name).display(),
                    tail.join("\n")
                )
            }
        }
    }
}
