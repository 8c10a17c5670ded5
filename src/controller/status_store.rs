//! Decides when the leader stores its status and the history. They are all that the command line
//! reads, and all that a new leader cannot learn from pods.

use std::sync::Arc;
use std::time::Duration;

use tracing::warn;

use super::calls::{Answer, Call, Caller, Document, Outbox, Reply};
use super::clock::Now;
use crate::allocator::{Allocator, Observed, Spent, Time};
use crate::report::{self, AppState, AppView, History, Segment, Status};
use crate::spark::modes::{Mode, Modes};
use crate::spark::observed_jobs::ObservedJobs;
use crate::spark::{WholePod, exit, observe};

const INTERVAL: Duration = Duration::from_secs(1);
/// The same where only foreign pods have changed.
const FOREIGN_INTERVAL: Duration = Duration::from_secs(5);
pub(super) const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);
/// With no change the status is still written this often, so a reader can tell when it is stale.
pub const HEARTBEAT: Duration = Duration::from_secs(30);
/// Bounds the load on etcd: a larger object is followed by a longer pause.
const BYTES_PER_SECOND: u64 = 32 << 10;
/// The pause is also this many times as long as copying the ledger took.
const PAUSE_PER_COPY: u32 = 20;

/// How long to wait after a write of this many bytes, which took this long to prepare.
pub(super) fn pause_after(bytes: u64, took: Duration) -> Duration {
    let for_etcd = Duration::from_millis(bytes * 1000 / BYTES_PER_SECOND);
    INTERVAL.max(took * PAUSE_PER_COPY).max(for_etcd).min(HEARTBEAT)
}

#[derive(Debug, Default)]
enum Step {
    /// What the last leader stored has yet to be read.
    #[default]
    Unread,
    Reading,
    /// The applications that ended while nobody led, and when they were last seen. The driver of the
    /// last one is being read.
    Closing(Vec<Arc<AppView>>, Time),
    Idle,
    Copying,
    /// The segment is being written, or else the status.
    Writing(Publication, Option<Arc<Segment>>),
}

#[derive(Debug)]
struct Publication {
    status: Arc<Status>,
    changes: u64,
    began: Duration,
    /// How long the copy took.
    took: Duration,
    bytes: u64,
}

#[derive(Debug, Default)]
pub struct StatusStore {
    step: Step,
    not_before: Duration,
    /// The count of the ledger's changes in the last status that was stored, and when that was.
    published: Option<(u64, Duration)>,
    /// The count of the foreign pods' changes when it was copied.
    foreign_changes: u64,
    /// Complete only on the leader, once it has read the stored one. Readers share it.
    history: Arc<History>,
}

impl StatusStore {
    /// The store for a new ledger. Readers keep the old history until the stored one has been read.
    pub fn succeeding(earlier: &Self) -> Self {
        Self { history: earlier.history.clone(), ..Self::default() }
    }

    pub fn history(&self) -> Arc<History> {
        self.history.clone()
    }

    pub fn has_read(&self) -> bool {
        !matches!(self.step, Step::Unread | Step::Reading | Step::Closing(..))
    }

    pub fn add(&mut self, ended: &Arc<AppView>) {
        Arc::make_mut(&mut self.history).add(ended);
    }

    pub fn poll(&mut self, changes: u64, foreign_changes: u64, outbox: &mut Outbox, now: Now) {
        let good_for = if foreign_changes == self.foreign_changes { HEARTBEAT } else { FOREIGN_INTERVAL };
        let is_outdated =
            self.published.is_none_or(|(then, at)| then != changes || now.steady >= at + good_for);
        let (step, call) = match self.step {
            _ if now.steady < self.not_before => return,
            Step::Unread => (Step::Reading, Call::ReadStored),
            Step::Idle if is_outdated => (Step::Copying, Call::CopyStatus),
            _ => return,
        };
        (self.step, self.foreign_changes) = (step, foreign_changes);
        outbox.call(Caller::StatusStore, call);
    }

    pub fn handle(
        &mut self,
        answer: Answer,
        (ledger, observed, modes): (&mut Allocator, &mut ObservedJobs, &Modes),
        outbox: &mut Outbox,
        now: Now,
    ) {
        self.step = match (std::mem::take(&mut self.step), answer) {
            (Step::Reading, Ok(Reply::Stored(Status { apps: mut gone, at, .. }, mut stored))) => {
                stored.add_ended(
                    &ledger.recently_ended().rev().cloned().collect::<Vec<_>>(),
                    &ledger.policy().links,
                );
                gone.retain(|app| {
                    let key = report::key_of(ledger, app);
                    key.iter().for_each(|key| ledger.restore_history(key, app.stored_history(), at));
                    key.is_none() && !stored.has(app) && !observed.restore(app, at, now.wall)
                });
                let is_off = |app: &mut Arc<AppView>| {
                    !app.state.has_ended()
                        && modes.get(&app.namespace).is_some_and(|found| found.mode == Mode::Off)
                };
                gone.extract_if(.., is_off).for_each(|app| stored.add(&switched_off(&app, at)));
                self.history = Arc::new(stored);
                gone.reverse();
                self.close_next(gone, at, outbox)
            }
            (Step::Closing(mut gone, at), Ok(Reply::Pod(driver))) => {
                gone.pop().inspect(|app| self.close(app, driver.as_deref(), at));
                self.close_next(gone, at, outbox)
            }
            (Step::Copying, Ok(Reply::Status { status, changes, took })) => {
                let publication = Publication { status, changes, began: now.steady, took, bytes: 0 };
                let segment = self.history.unsaved();
                write(publication, segment, outbox)
            }
            (Step::Writing(mut publication, segment), Ok(Reply::Written { bytes })) => {
                publication.bytes += bytes;
                self.after_write(publication, segment, outbox, now)
            }
            (step, answer) => {
                let is_read = matches!(step, Step::Copying | Step::Writing(..));
                let what =
                    if is_read { "store the status and the history" } else { "read the stored history" };
                answer.err().inspect(|error| warn!(%error, "cannot {what} yet"));
                self.not_before = now.steady + if is_read { PAUSE_AFTER_FAILURE } else { INTERVAL };
                if is_read { Step::Idle } else { Step::Unread }
            }
        };
    }

    fn close_next(&mut self, mut gone: Vec<Arc<AppView>>, last_seen: Time, outbox: &mut Outbox) -> Step {
        while let Some(app) = gone.last() {
            if let Some(driver) = &app.driver_pod {
                outbox.read_pod(Caller::StatusStore, &app.namespace, driver);
                return Step::Closing(gone, last_seen);
            }
            self.close(app, None, last_seen);
            gone.pop();
        }
        Step::Idle
    }

    /// Its driver's pod, if that is still there, says how and when it ended. Else its figures stop at the
    /// last status.
    fn close(&mut self, app: &AppView, driver: Option<&WholePod>, last_seen: Time) {
        let outcome = match driver.map(observe::gone) {
            Some(Observed::Gone { uid, outcome }) if uid == (*app.uid).into() => outcome,
            _ => None,
        };
        let mut ended = app.without_pods();
        let exit = driver.filter(|_| outcome.is_some()).and_then(exit::of);
        ended.exits.driver = ended.exits.driver.take().or(exit);
        let finished = driver.filter(|_| outcome.is_some()).and_then(exit::finished_at);
        let end = finished.map_or(last_seen, |finished| finished.max(last_seen));
        if !app.state.has_ended() {
            let unseen = end.since(last_seen);
            ended.spent = app.spent.plus(Spent::of(&app.used.times(unseen.as_millis() as i64)));
            ended.run_seconds += app.granted.map_or(0, |_| unseen.as_secs());
            let figures = if finished.is_some() { "are estimated" } else { "stop early" };
            (ended.state, ended.final_status) = AppState::after(outcome);
            ended.diagnostics =
                Some(format!("it ended while Sparkyard had no leader, so its figures {figures}"));
        }
        ended.ended = app.ended.or(Some(end));
        self.add(&Arc::new(ended));
    }

    fn after_write(
        &mut self,
        publication: Publication,
        segment: Option<Arc<Segment>>,
        outbox: &mut Outbox,
        now: Now,
    ) -> Step {
        if let Some(segment) = segment {
            Arc::make_mut(&mut self.history).mark_saved(&segment);
            // The open segment may have grown again, which must not hold up the status for ever.
            return write(publication, self.history.unsaved().filter(|_| !segment.is_open()), outbox);
        }
        let Publication { changes, began, took, bytes, .. } = publication;
        self.published = Some((changes, began));
        self.not_before = now.steady + pause_after(bytes, took);
        Step::Idle
    }
}

/// The record of a job up to when its namespace was switched off. The job may come back under its own UID.
fn switched_off(app: &AppView, last_seen: Time) -> Arc<AppView> {
    let (state, final_status) = AppState::after(None);
    Arc::new(AppView {
        uid: format!("{}-{}", app.uid, last_seen.millis()).into(),
        state,
        final_status,
        diagnostics: Some(
            "its namespace was switched off, so its figures stop there; it may still run".to_owned(),
        ),
        ended: Some(last_seen),
        ..app.without_pods()
    })
}

/// The history goes first: an application must not leave the stored status before it is in there.
fn write(publication: Publication, segment: Option<Segment>, outbox: &mut Outbox) -> Step {
    let segment = segment.map(Arc::new);
    let document = segment.clone().map_or(Document::Status(publication.status.clone()), Document::History);
    outbox.call(Caller::StatusStore, Call::Store(document));
    Step::Writing(publication, segment)
}
