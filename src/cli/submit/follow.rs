//! Runs spark-submit, follows the job's pods, and turns the job's end into an exit code.

use std::io::{Read, Stderr};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, bail};
use futures::StreamExt;
use futures::stream::BoxStream;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::{WatchStreamExt, watcher};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::signal::unix::{self, SignalKind};
use tokio::sync::mpsc;
use tokio::time::{Instant, Interval, MissedTickBehavior, sleep, timeout};

use super::job::SparkSubmit;
use super::stderr_filter::StderrFilter;
use super::target::Target;
use super::tracker::Tracker;
use crate::allocator::Outcome;
use crate::cli::screen::{self, plain, print, program};
use crate::cli::session::failure;
use crate::cli::why::{heading, recall_events};
use crate::kubernetes::{CallError, now};
use crate::policy::Refusal;
use crate::report::{AppState, AppView, Report};

const TICK: Duration = Duration::from_millis(200);
/// How long spark-submit has to stop by itself.
const GRACE: Duration = Duration::from_secs(30);
/// How long the watch may take to show a driver that exists.
const DRIVER_TIMEOUT: Duration = Duration::from_secs(60);
/// How long to wait for the Event that says why a driver was deleted, or for the last output.
const FINAL_OUTPUT_TIMEOUT: Duration = Duration::from_secs(2);
pub struct JobFollower<'a> {
    job: &'a SparkSubmit,
    target: &'a Target,
    tracker: Tracker,
    watch: BoxStream<'static, watcher::Result<watcher::Event<Pod>>>,
    /// The error of the watch, for as long as it fails.
    fault: Option<CallError>,
    filter: StderrFilter<Stderr>,
    output: mpsc::Receiver<Vec<u8>>,
    signals: &'a mut Signals,
    ticks: Interval,
}

/// Ctrl-C and SIGTERM. They are caught from one attempt to the next, so that none is lost in between.
pub struct Signals([unix::Signal; 2]);

impl Signals {
    pub fn catch() -> std::io::Result<Self> {
        Ok(Self([unix::signal(SignalKind::interrupt())?, unix::signal(SignalKind::terminate())?]))
    }
}

/// The driver failed or lost its node, which YARN would answer with another attempt.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct FailedAttempt(String);

/// Starts spark-submit, and follows the pods with this label until the job ends.
pub async fn run(
    mut command: Command,
    job: &SparkSubmit,
    target: &Target,
    label: &str,
    signals: &mut Signals,
) -> anyhow::Result<ExitCode> {
    let mut child = (command.stderr(Stdio::piped()).spawn())
        .with_context(|| format!("cannot run {}", command.get_program().display()))?;
    let (mut stderr, (sender, output)) = (child.stderr.take().context("no stderr")?, mpsc::channel(16));
    std::thread::spawn(move || {
        let mut buffer = [0; 1 << 16];
        while let Ok(count @ 1..) = stderr.read(&mut buffer)
            && sender.blocking_send(buffer[..count].to_vec()).is_ok()
        {}
    });
    let pods = watcher(target.session.pods(&target.namespace), watcher::Config::default().labels(label));
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut follower = JobFollower {
        job,
        target,
        tracker: Tracker::default(),
        watch: pods.default_backoff().boxed(),
        fault: None,
        filter: StderrFilter::new(std::io::stderr()),
        output,
        signals,
        ticks,
    };
    match follower.follow_spark_submit(&mut child).await? {
        Some(code) => Ok(code),
        None => follower.follow_driver().await,
    }
}

fn code_of(status: ExitStatus) -> ExitCode {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from)
}

/// The child has not been waited for, so its id is still its own.
fn send(child: &Child, signal: Signal) {
    let _ = child.id().try_into().map(|id| kill(Pid::from_raw(id), signal));
}

impl JobFollower<'_> {
    /// Handles spark-submit's output and pod events until the next tick, or until a signal comes.
    async fn step(&mut self) -> Option<Signal> {
        let mut is_quiet = true;
        loop {
            let [interrupt, terminate] = &mut self.signals.0;
            tokio::select! {
                _ = interrupt.recv() => return Some(Signal::SIGINT),
                _ = terminate.recv() => return Some(Signal::SIGTERM),
                Some(bytes) = self.output.recv() => {
                    self.filter.feed(&bytes);
                    is_quiet = false;
                }
                Some(event) = self.watch.next() => self.handle_event(event),
                _ = self.ticks.tick() => break,
            }
        }
        if is_quiet {
            self.filter.pause();
        }
        self.tracker.update();
        self.tracker.print_changes(&self.target.session).await;
        None
    }

    fn handle_event(&mut self, event: watcher::Result<watcher::Event<Pod>>) {
        use watcher::Error::{InitialListFailed, WatchFailed, WatchStartFailed};
        match event {
            Ok(watcher::Event::Init) => self.tracker.handle_event(watcher::Event::Init),
            Ok(event) => {
                self.fault = None;
                self.tracker.handle_event(event);
            }
            Err(InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error)) => {
                let error = CallError::from(error);
                if self.fault.is_none() {
                    screen::warn(format_args!("{}; trying on", failure("follow the job's pods", &error)));
                }
                self.fault = Some(error);
            }
            Err(_) => {}
        }
    }

    /// Waits until spark-submit ends. Returns the exit code, or `None` if there is still a driver to
    /// follow.
    async fn follow_spark_submit(&mut self, child: &mut Child) -> anyhow::Result<Option<ExitCode>> {
        let (mut interrupted, mut fatal, mut last_refusal, mut stop_by) = (None, None, None, None);
        let status = loop {
            if let Some(signal) = self.step().await {
                send(child, if interrupted.replace(signal).is_some() { Signal::SIGKILL } else { signal });
            }
            if let Some(sentence) = self.filter.refusal.take() {
                // A job that has had executors may do without the one that was refused.
                if self.job.is_cluster_mode
                    || self.tracker.app.is_none()
                    || Refusal::is_ended_sentence(&sentence)
                {
                    fatal.get_or_insert(sentence);
                } else if last_refusal.as_ref() != Some(&sentence) {
                    screen::warn(format_args!("an executor was refused: {sentence}"));
                    last_refusal = Some(sentence);
                }
            }
            if let Some(status) = child.try_wait()? {
                break status;
            }
            // In client mode Spark would ask for executors for ever.
            match stop_by {
                None if !self.job.is_cluster_mode && (fatal.is_some() || self.tracker.is_over) => {
                    send(child, Signal::SIGTERM);
                    stop_by = Some(Instant::now() + GRACE);
                }
                Some(deadline) if Instant::now() >= deadline => send(child, Signal::SIGKILL),
                _ => {}
            }
        };
        // A process that spark-submit has started may keep the pipe open, so this has a timeout.
        let rest = async {
            while let Some(bytes) = self.output.recv().await {
                self.filter.feed(&bytes);
            }
        };
        let _ = timeout(FINAL_OUTPUT_TIMEOUT, rest).await;
        self.filter.finish();
        if !self.job.is_cluster_mode && self.tracker.is_over {
            return self.conclude().await.map(Some);
        }
        if let Some(sentence) = fatal.or(self.filter.refusal.take().filter(|_| !status.success())) {
            bail!("{}", plain(&sentence));
        }
        Ok(match interrupted {
            Some(signal) => Some(self.leave(signal)),
            None => (!self.job.is_cluster_mode || !status.success()).then(|| code_of(status)),
        })
    }

    async fn follow_driver(&mut self) -> anyhow::Result<ExitCode> {
        let (deadline, mut is_named) = (Instant::now() + DRIVER_TIMEOUT, false);
        loop {
            if let Some(signal) = self.step().await {
                return Ok(self.leave(signal));
            }
            if let Some(app) = self.tracker.app.as_ref().filter(|_| !is_named) {
                print(&(plain(&app.id) + "\n"))?;
                is_named = true;
            }
            let is_forbidden = self.fault.as_ref().is_some_and(|fault| fault.code() == Some(403));
            match () {
                () if !self.job.waits && (is_named || is_forbidden) => return Ok(ExitCode::SUCCESS),
                () if self.tracker.is_over => return self.conclude().await,
                () if is_forbidden => bail!(
                    "the job is submitted and goes on, but its end cannot be seen; ask an administrator for list and watch on pods in namespace {}",
                    self.target.namespace
                ),
                () if !is_named && Instant::now() >= deadline => bail!(
                    "spark-submit succeeded, but its driver has not shown up in namespace {}; look for it with `{} apps`",
                    self.target.namespace,
                    program()
                ),
                () => {}
            }
        }
    }

    /// As under YARN, a job in cluster mode outlives the command that submitted it.
    fn leave(&self, signal: Signal) -> ExitCode {
        if let Some(app) = self.tracker.app.as_ref().filter(|app| !app.client_mode && !self.tracker.is_over) {
            let (namespace, id) = (&app.namespace, &app.id);
            screen::note(format_args!("The job goes on; to end it: {} kill -n {namespace} {id}", program()));
        }
        ExitCode::from(128 + signal as u8)
    }

    async fn conclude(&mut self) -> anyhow::Result<ExitCode> {
        let (mut app, session) =
            (self.tracker.app.take().context("the job has no pods")?, &self.target.session);
        if app.outcome().is_none() {
            let report = session.report(true).await.unwrap_or_default();
            let listed = report.apps.iter().find(|listed| listed.uid == app.uid && listed.state.has_ended());
            app = listed.map(|listed| AppView::clone(listed)).with_context(|| {
                format!("the driver of {} went while the API server could not be reached, so its end is not known", app.id)
            })?;
        } else if app.state == AppState::Killed && app.diagnostics.is_none() {
            sleep(FINAL_OUTPUT_TIMEOUT).await;
            recall_events(session, &mut app).await;
            app.diagnostics.get_or_insert_with(|| "its driver's pod was deleted".to_owned());
        }
        let ending = self.tracker.ending.as_ref().map(|ending| format!("; its driver ended with {ending}"));
        let line = format!("{}: {}", heading(&app), Report::default().why(&app).summary);
        if app.outcome() == Some(Outcome::Succeeded) {
            screen::note(format_args!("{} sparkyard: {line}", now()));
            return Ok(ExitCode::SUCCESS);
        }
        let log = app.driver_pod.as_ref().filter(|_| app.state == AppState::Failed);
        let log = log.map(|pod| format!("; see sparkyard logs -n {} {pod}", app.namespace));
        let line = plain(&format!("{line}{}{}", ending.unwrap_or_default(), log.unwrap_or_default()));
        if app.state == AppState::Failed || app.moments.iter().any(|moment| *moment.reason == *"NodeLost") {
            bail!(FailedAttempt(line));
        }
        bail!("{line}")
    }
}
