//! The rules by which Sparkyard deletes a pod. Each needs a limit that someone set, an order, or
//! proof that the pod does no work.

use std::time::Duration;

use super::pending::timed_pods_where;
use crate::allocator::ledger::{App, Ledger, PodEntry};
use crate::allocator::model::{Action, Ending, Time, Uid};
use crate::policy::Role;

/// How long Spark gets to delete its own executors after its driver has ended.
const ORPHAN_GRACE: Duration = Duration::from_secs(3);
/// How long sidecars get after Spark's end, to ship the logs and to let an operator read the result.
const SIDECAR_GRACE: Duration = Duration::from_secs(30);

/// The times against which the rules are checked.
pub struct Rules {
    /// When most nodes were last NotReady at once. No pod's time to start runs before then.
    pub mass_outage: Time,
    pub now: Time,
}

impl Rules {
    /// Whether a pod has been on a Ready node for `startTimeout` since it last made progress.
    fn is_slow_to_start(&self, ledger: &Ledger, entry: &PodEntry, app: &App) -> bool {
        let pod = &entry.pod;
        let Some((node, bound)) = pod.bound.as_ref().filter(|_| pod.started.is_none()) else { return false };
        let last_pull = entry.start_check.filter(|(_, is_stuck)| !is_stuck).map(|(at, _)| at);
        let since = pod.startup.progress.max(*bound).max(last_pull.unwrap_or_default());
        let ready_since = ledger.nodes().get(node).and_then(|known| known.node.as_ref()?.ready_since);
        self.now
            >= since.max(self.mass_outage).max(ready_since.unwrap_or_default())
                + ledger.settings(app).start_timeout
            && !pod.startup.is_running_init
            && !ledger.nodes().not_ready().contains(node)
            && !ledger.predates_install(app)
    }

    /// Asks about the slow pods of which only the kubelet's Events tell whether they are stuck.
    pub fn check_slow_starts(&self, ledger: &mut Ledger, actions: &mut Vec<Action>) {
        let is_unclear = |entry: &PodEntry| {
            entry.pod.startup.is_creating
                && entry.start_check.is_none_or(|(_, is_stuck)| !is_stuck)
                && ledger.app(&entry.pod.job.key).is_some_and(|app| self.is_slow_to_start(ledger, entry, app))
        };
        for uid in timed_pods_where(ledger, is_unclear) {
            ledger.edit_pod(&uid, |pod| pod.start_check = Some((self.now, false)));
            actions.extend(ledger.pod(&uid).map(|pod| Action::CheckStart(pod.reference())));
        }
    }

    /// The reason to delete a pod that lies in the pod itself, if there is one.
    pub fn own_ending(&self, ledger: &Ledger, entry: &PodEntry, app: &App) -> Option<Ending> {
        if entry.spark_ended.is_some_and(|ended| self.now >= ended + SIDECAR_GRACE) {
            return Some(Ending::SparkEnded);
        }
        let is_failing =
            !entry.pod.startup.is_creating || entry.start_check.is_some_and(|(_, is_stuck)| is_stuck);
        (is_failing && self.is_slow_to_start(ledger, entry, app)).then(|| Ending::NeverStarted {
            pod: entry.pod.name.clone(),
            limit: ledger.settings(app).start_timeout,
        })
    }

    /// The application's pods that are to be deleted, and why.
    pub fn endings(&self, ledger: &Ledger, app: &App) -> Vec<(Uid, Ending)> {
        let (settings, history, now) = (ledger.settings(app), &app.history, self.now);
        let overdue = (app.lifetime(settings)).filter(|limit| {
            !app.is_over() && now >= app.arrival.created + *limit && !ledger.predates_install(app)
        });
        // A driver that someone else deletes may use its grace period to finish its work.
        let grace_ends =
            ledger.driver_of(app).and_then(|driver| driver.terminating).filter(|_| !history.is_killed);
        let is_orphaned =
            history.ended.is_some_and(|ended| now >= ended.max(grace_ends.unwrap_or(ended)) + ORPHAN_GRACE);
        let limit = settings.start_timeout;
        let is_abandoned = app.is_client()
            && app.pods.charged == 0
            && now >= history.last_change + limit
            && !ledger.predates_install(app);
        let ending = |entry: &PodEntry| {
            let is_driver = entry.pod.role == Role::Driver;
            if entry.pod.terminating.is_some() || !entry.may_be_deleted(now) {
                None
            } else if history.is_killed && (is_driver || app.is_client()) {
                history.ending.clone()
            } else if let Some(limit) = overdue {
                Some(Ending::Lifetime { limit })
            } else if is_orphaned && !is_driver {
                Some(Ending::DriverGone)
            } else {
                self.own_ending(ledger, entry, app).or(is_abandoned.then_some(Ending::Abandoned { limit }))
            }
        };
        ledger.entries(app).filter_map(|entry| Some((entry.pod.uid.clone(), ending(entry)?))).collect()
    }
}

/// Deletes the pods whose nodes are known to be off.
pub fn end_dead_pods(ledger: &mut Ledger, dead: Vec<Uid>, actions: &mut Vec<Action>, now: Time) {
    for uid in dead {
        if let Some((entry, app)) = ledger.pod_and_app(&uid)
            && entry.may_be_deleted(now)
            && !ledger.predates_install(app)
            && let Some(node) = entry.node().cloned()
        {
            end_pod(ledger, &uid, Ending::NodeLost { node }, actions, now);
        }
    }
}

/// Asks to have a pod deleted, and notes the cause in its application's history.
pub fn end_pod(ledger: &mut Ledger, uid: &Uid, cause: Ending, actions: &mut Vec<Action>, now: Time) {
    let Some((entry, app)) = ledger.pod_and_app(uid) else { return };
    let (pod, key, is_driver) = (entry.pod.reference(), app.job.key.clone(), entry.pod.role == Role::Driver);
    // Such a pod's own status does not say why it went.
    let is_loss = matches!(cause, Ending::NodeLost { .. } | Ending::NeverStarted { .. })
        && entry.deletion_requested.is_none();
    if !app.is_over() && !cause.is_replacement() {
        ledger.edit_history(&key, |history| {
            if is_loss && !is_driver {
                history.exits.lose_executors(cause.reason(), 1);
            }
            history.note(now, cause.reason(), &format!("pod {} was ended: {cause}", pod.name));
            (history.ending, history.is_killed) = (Some(cause.clone()), cause.ends_job() || is_driver);
        });
    }
    ledger.edit_pod(uid, |pod| pod.deletion_requested = Some(now));
    // On a lost node, no kubelet will confirm that the pod has stopped.
    actions.push(Action::Delete { pod, force: matches!(cause, Ending::NodeLost { .. }), cause });
}

/// Puts a waiting executor back into its line if the call to delete it had no effect. If there is
/// still a cause to delete it, that is found again.
pub fn forget_lost_deletions(ledger: &mut Ledger, now: Time) {
    let is_left = |uid: &&Uid| {
        ledger.pod_and_app(uid).is_some_and(|(entry, app)| {
            let is_waiting =
                entry.pod.role == Role::Executor && entry.pod.bound.is_none() && !entry.is_charged();
            is_waiting && !app.is_over() && entry.pod.terminating.is_none() && entry.may_be_deleted(now)
        })
    };
    let mut left: Vec<_> = ledger.pod_index().terminating.iter().filter(is_left).cloned().collect();
    left.sort();
    for uid in left {
        ledger.edit_pod(&uid, |pod| pod.deletion_requested = None);
    }
}
