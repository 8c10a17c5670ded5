//! Moves that were authorised and that the watch has yet to show. Meanwhile the application is
//! charged to its old queue, and has room reserved in its new one.

use std::time::Duration;

use crate::allocator::ledger::{App, Ledger, QueueId, ReservedFor};
use crate::allocator::limits::apps::{check_app_counts, check_max_running};
use crate::allocator::limits::queues::check_queue;
use crate::allocator::model::{AppKey, Job, Name, Time, Wait};
use crate::policy::Refusal;

/// How long an authorised move keeps its room before the watch has to show it.
const MOVE_SHOWS_WITHIN: Duration = Duration::from_secs(10);

#[derive(Debug)]
struct Move {
    app: AppKey,
    queue: Name,
    until: Time,
    /// See [`Moves::undo_by_kill`].
    is_by_kill: bool,
}

#[derive(Debug, Default)]
pub struct Moves(Vec<Move>);

impl Moves {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Checks that the leaf queue at `path`, and those above it, have room for the whole application.
    pub(super) fn check(&self, ledger: &mut Ledger, job: &Job, path: &str) -> Result<(), Refusal> {
        let of_executors = ledger.app(&job.key).and_then(|app| app.placement.executor_partition.as_ref());
        let shares = &ledger.policy().lineage(path).queue.shares;
        if let Some(closed) =
            of_executors.into_iter().chain([&job.partition]).find(|name| !shares.contains_key(name))
        {
            return Err(Refusal::NoMove {
                cause: format!("its partition {closed} is not open to queue {path}"),
            });
        }
        check_app_counts(ledger, path, &job.user, Some(&job.queue), 0)?;
        let fits = ledger.with_leaf(path, |ledger, leaf| {
            // This move would replace an earlier one of the same application, so that one's room is free.
            self.reserve(ledger, Some(&job.key));
            ledger.app(&job.key).map_or(Ok(()), |app| check_room(ledger, app, leaf))
        });
        self.reserve(ledger, None);
        fits.map_err(|wait| Refusal::NoMove { cause: wait.to_string() })
    }

    pub(super) fn begin(&mut self, ledger: &mut Ledger, app: &AppKey, queue: Name, now: Time) {
        self.0.retain(|other| other.app != *app);
        self.0.push(Move { app: app.clone(), queue, until: now + MOVE_SHOWS_WITHIN, is_by_kill: false });
        ledger.set_moving(app, true);
        self.reserve(ledger, None);
    }

    /// A kill that is given before a move has shown names the old queue, and so takes the job back there.
    /// Until the kill shows, the job keeps its room in that queue and does not grow.
    pub(super) fn undo_by_kill(&mut self, job: &Job, now: Time) {
        self.0.retain(|other| other.app != job.key || !other.is_by_kill);
        if self.0.iter().any(|other| other.app == job.key) {
            let (app, queue) = (job.key.clone(), job.queue.clone());
            self.0.push(Move { app, queue, until: now + MOVE_SHOWS_WITHIN, is_by_kill: true });
        }
    }

    /// Forgets the moves that have shown or lapsed, and reserves the room of the others.
    pub fn renew(&mut self, ledger: &mut Ledger, now: Time) {
        self.0.retain(|Move { app, queue, until, is_by_kill }| {
            let has_shown = |app: &App| if *is_by_kill { app.is_over() } else { app.job.queue == *queue };
            // A kill's entry comes after its move's, so it has the last word.
            let is_pending = now < *until && !ledger.app(app).is_none_or(has_shown);
            ledger.set_moving(app, is_pending);
            is_pending
        });
        self.reserve(ledger, None);
    }

    /// Replaces the room that is reserved for moves with what they need now, leaving out `except`.
    fn reserve(&self, ledger: &mut Ledger, except: Option<&AppKey>) {
        ledger.release_in_queues(ReservedFor::Move);
        for pending in self.0.iter().filter(|pending| Some(&pending.app) != except) {
            let Some(app) = ledger.app(&pending.app) else { continue };
            let Some(target) = nearest_queue(ledger, &pending.queue) else { continue };
            let charges = app.charges();
            for queue in entered(ledger, app, target) {
                for (partition, charge) in &charges {
                    ledger.reserve_in_queue(ReservedFor::Move, queue, *partition, charge);
                }
            }
        }
    }

    /// Names the applications that are marked as moving and have no pending move.
    pub fn recount(&self, ledger: &Ledger) -> Vec<String> {
        let stuck =
            ledger.apps().filter(|app| app.is_moving && self.0.iter().all(|one| one.app != app.job.key));
        stuck
            .map(|app| format!("application {}: it is marked as moving, and has no move", app.uid()))
            .collect()
    }
}

/// The leaf queue at `path`. If that created queue has gone meanwhile, the nearest queue above it.
fn nearest_queue(ledger: &Ledger, path: &str) -> Option<QueueId> {
    let mut parents = path.rmatch_indices('.').map(|(end, _)| &path[..end]);
    ledger
        .queues()
        .find(path, true)
        .or_else(|| parents.find_map(|parent| ledger.queues().find(parent, false)))
}

/// The queues at and above `target` that do not count this application yet.
fn entered(ledger: &Ledger, app: &App, target: QueueId) -> Vec<QueueId> {
    let queues = ledger.queues();
    queues.upward(target).filter(|id| queues.upward(app.leaf).all(|own| own != *id)).collect()
}

fn check_room(ledger: &Ledger, app: &App, leaf: QueueId) -> Result<(), Wait> {
    for id in entered(ledger, app, leaf) {
        if app.pods.charged > 0 {
            check_max_running(&ledger.queues()[id], 0)?;
        }
        for (partition, charge) in app.charges() {
            check_queue(ledger, id, (app.leaf, partition), &ledger.policy().counted(&charge))?;
        }
    }
    Ok(())
}
