//! Every rule by which Sparkyard deletes a pod. Each needs a limit that someone set, an order, or
//! proof that the pod does no work.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Allocator;
use super::app::{App, Entry};
use super::model::{Action, AppKey, Arrival, Name, Time, Uid};
use crate::policy::text::quoted;
use crate::policy::{Role, Settings};

/// How long Spark gets to delete its own executors after its driver has ended.
const ORPHAN_GRACE: Duration = Duration::from_secs(3);
/// How long sidecars get after Spark's end, to ship the logs and to let an operator read the result.
const SIDECAR_GRACE: Duration = Duration::from_secs(30);
/// A deletion that has not shown by then is asked for again.
const DELETE_AGAIN_AFTER: Duration = Duration::from_secs(30);

/// Why Sparkyard deletes or evicts a pod.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(tag = "cause", rename_all = "camelCase")]
pub enum Ending {
    #[error("pod {pod} was on a node but did not start within the startTimeout of {}; check its image and volumes", span(.limit))]
    NeverStarted { pod: Name, limit: Duration },
    #[error("its driver has ended or is gone")]
    DriverGone,
    #[error("Spark's container had ended, and only a sidecar kept the pod and its room")]
    SparkEnded,
    #[error("node {node} is lost: it was deleted or marked out of service")]
    NodeLost { node: Name },
    #[error("its client-mode driver showed no sign of life for the startTimeout of {}; a live one asks again", span(.limit))]
    Abandoned { limit: Duration },
    #[error("it passed its queue's maxLifetime of {}", span(.limit))]
    Lifetime { limit: Duration },
    #[error("it was killed by user {}", quoted(by))]
    Killed { by: Name },
    #[error("pods that took their room without a grant put queue {queue} over its {key}")]
    OverLimit { queue: Name, key: Name },
    #[error("ResourceQuota {quota} has room for it now, so its driver can create it with its real size")]
    QuotaFree { quota: Name },
    #[error("it had not started, and another job needs its part of ResourceQuota {quota} to do any work")]
    QuotaNeeded { quota: Name },
}

fn span(limit: &Duration) -> humantime::FormattedDuration {
    humantime::format_duration(*limit)
}

impl Ending {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::NeverStarted { .. } => "StartTimeout",
            Self::DriverGone => "DriverGone",
            Self::SparkEnded => "SparkEnded",
            Self::NodeLost { .. } => "NodeLost",
            Self::Abandoned { .. } => "Abandoned",
            Self::Lifetime { .. } => "MaxLifetime",
            Self::Killed { .. } => "Killed",
            Self::OverLimit { .. } => "OverLimit",
            Self::QuotaFree { .. } => "QuotaFree",
            Self::QuotaNeeded { .. } => "QuotaNeeded",
        }
    }

    /// Whether the whole application ends for this cause, whichever pod it is found on.
    pub fn ends_job(&self) -> bool {
        matches!(self, Self::Lifetime { .. } | Self::Killed { .. })
    }
}

impl App {
    /// The longer of the `maxLifetime` that it was submitted under and that of its queue now.
    pub(super) fn lifetime(&self, settings: &Settings) -> Option<Duration> {
        Some(self.job.lifetime?.max(settings.max_lifetime?))
    }
}

impl Allocator {
    /// Says since when the webhooks have been installed. While they are not, no pod is ended or evicted.
    pub fn set_governed_since(&mut self, since: Option<Time>) {
        self.governed_since = since;
    }

    pub fn governed_since(&self) -> Option<Time> {
        self.governed_since
    }

    /// Whether the job began before Sparkyard governed it, so that only an order may end it.
    pub(super) fn is_spared(&self, app: &App) -> bool {
        // Kubernetes' stamps have whole seconds. In the install's own second, a pod that missed the webhook is older.
        let is_older = |since| app.arrival <= Arrival { created: since, micros: 0 };
        self.governed_since.is_none_or(is_older)
            || app.driver.as_ref().and_then(|uid| self.pod(uid)).is_some_and(|driver| driver.missed_webhook)
    }

    pub(super) fn is_preemptible(&self, app: &App) -> bool {
        self.settings(app).preemptible && !self.is_spared(app)
    }

    /// Whether a pod has been on a Ready node for `startTimeout` since it last made progress.
    fn is_slow_to_start(&self, entry: &Entry, app: &App, now: Time) -> bool {
        let pod = &entry.pod;
        let Some((node, bound)) = pod.bound.as_ref().filter(|_| pod.started.is_none()) else { return false };
        let last_pull = entry.start_check.filter(|(_, is_stuck)| !is_stuck).map(|(at, _)| at);
        let since = pod.startup.progress.max(*bound).max(last_pull.unwrap_or_default());
        now >= since.max(self.outages.ended) + self.settings(app).start_timeout
            && !pod.startup.is_running_init
            && !self.nodes.silent.contains(node)
            && !self.is_spared(app)
    }

    /// Asks about the slow pods of which only the kubelet's Events tell whether they are stuck.
    pub(super) fn check_slow_starts(&mut self, now: Time) {
        let is_unclear = |entry: &Entry| {
            let is_slow = |app: &App| self.is_slow_to_start(entry, app, now);
            entry.pod.startup.is_creating
                && entry.start_check.is_none_or(|(_, is_stuck)| !is_stuck)
                && self.apps.get(&entry.pod.job.key).is_some_and(|app| is_slow(app))
        };
        for uid in self.timed_pods_where(is_unclear) {
            self.edit_pod(&uid, |entry| entry.start_check = Some((now, false)));
            self.actions.extend(self.pod(&uid).map(|pod| Action::CheckStart(pod.reference())));
        }
    }

    /// The answer to [`Action::CheckStart`]: the kubelet is not pulling an image for this pod.
    pub fn confirm_stall(&mut self, uid: &Uid) {
        self.edit_pod(uid, |entry| entry.start_check.iter_mut().for_each(|(_, is_stuck)| *is_stuck = true));
    }

    /// The cause that lies in the pod itself, if there is one.
    pub(super) fn own_ending(&self, entry: &Entry, app: &App, now: Time) -> Option<Ending> {
        if entry.spark_ended.is_some_and(|ended| now >= ended + SIDECAR_GRACE) {
            return Some(Ending::SparkEnded);
        }
        let is_failing =
            !entry.pod.startup.is_creating || entry.start_check.is_some_and(|(_, is_stuck)| is_stuck);
        (is_failing && self.is_slow_to_start(entry, app, now)).then(|| Ending::NeverStarted {
            pod: entry.pod.name.clone(),
            limit: self.settings(app).start_timeout,
        })
    }

    /// The application's pods that are to be deleted, and why.
    pub(super) fn endings(&self, app: &App, now: Time) -> Vec<(Uid, Ending)> {
        let (settings, history) = (self.settings(app), &app.history);
        let is_client = matches!(app.job.key, AppKey::Client(_));
        let overdue = (app.lifetime(settings))
            .filter(|limit| !app.is_over() && now >= app.arrival.created + *limit && !self.is_spared(app));
        // A driver that someone else deletes may use its grace period to finish its work.
        let driver = app.driver.as_ref().and_then(|uid| self.pod(uid));
        let last_chance = driver.and_then(|driver| driver.leaving).filter(|_| !history.is_killed);
        let is_orphaned =
            history.ended.is_some_and(|ended| now >= ended.max(last_chance.unwrap_or(ended)) + ORPHAN_GRACE);
        let limit = settings.start_timeout;
        let is_abandoned = is_client && app.charged_pods == 0 && now >= history.last_change + limit;
        let ending = |entry: &Entry| {
            let is_driver = entry.pod.role == Role::Driver;
            if entry.pod.leaving.is_some() || !entry.may_be_deleted(now) {
                None
            } else if history.is_killed && (is_driver || is_client) {
                history.ending.clone()
            } else if let Some(limit) = overdue {
                Some(Ending::Lifetime { limit })
            } else if is_orphaned && !is_driver {
                Some(Ending::DriverGone)
            } else {
                self.own_ending(entry, app, now).or(is_abandoned.then_some(Ending::Abandoned { limit }))
            }
        };
        self.entries(app).filter_map(|entry| Some((entry.pod.uid.clone(), ending(entry)?))).collect()
    }

    pub(super) fn end_pod(&mut self, uid: &Uid, cause: Ending, now: Time) {
        let Some((pod, key, role)) =
            self.pod(uid).map(|pod| (pod.reference(), pod.job.key.clone(), pod.role))
        else {
            return;
        };
        self.edit_pod(uid, |entry| entry.doomed = Some(now));
        self.edit_app(&key, |app| {
            if !app.is_over() && !matches!(cause, Ending::QuotaFree { .. }) {
                app.history.note(now, cause.reason(), &format!("pod {} was deleted: {cause}", pod.name));
                app.history.ending = Some(cause.clone());
                app.history.is_killed = cause.ends_job() || role == Role::Driver;
            }
        });
        // No kubelet will confirm that a pod on such a node has stopped.
        self.actions.push(Action::Delete { pod, force: matches!(cause, Ending::NodeLost { .. }), cause });
    }
}

impl Entry {
    /// False while an earlier request to delete it may still show.
    pub(super) fn may_be_deleted(&self, now: Time) -> bool {
        self.doomed.is_none_or(|asked| now >= asked + DELETE_AGAIN_AFTER)
    }
}
