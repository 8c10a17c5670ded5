//! The timers: pods that never start, grants that find no node, and applications that are over.

use std::collections::VecDeque;
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::app::{App, Entry, Stage};
use super::model::{Action, AppKey, Barrier, Name, Time, Uid};
use super::{Allocator, ROUND};
use crate::policy::text::quoted;
use crate::policy::{Role, Settings};

/// How long Spark gets to delete its own executors after its driver has ended.
const ORPHAN_GRACE: Duration = Duration::from_secs(3);
/// A kubelet may register its node again right after it was deleted.
const DELETED_NODE_GRACE: Duration = Duration::from_secs(10);
/// Where most of at least this many nodes are NotReady, the fault is more likely the control plane's.
const MASS_OUTAGE_NODES: usize = 4;
/// A deletion that has not shown by then is asked for again.
const DELETE_AGAIN_AFTER: Duration = Duration::from_secs(30);
/// A client-mode application with no pods keeps its place this long, in case more come.
const CLIENT_LINGERS: Duration = Duration::from_secs(30);
/// One that was ended is remembered this long, so that its driver's new executors are refused.
const KILLED_CLIENT_LINGERS: Duration = Duration::from_hours(1);
/// A late extender call for a pod that is gone can come this long after.
const DEPARTED_LINGERS: Duration = Duration::from_mins(1);
/// Past this many in that time, the oldest are forgotten early.
pub(super) const MAX_DEPARTED: usize = 50_000;
const MAX_RECENT_APPS: usize = 1000;

/// Why Sparkyard deletes a pod.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Ending {
    #[error("pod {pod} was on a node but did not start within the startTimeout of {}; check its image and volumes", span(.limit))]
    NeverStarted { pod: Name, limit: Duration },
    #[error("its driver has ended or is gone")]
    DriverGone,
    #[error("node {node} is lost")]
    NodeLost { node: Name },
    #[error("its client-mode driver showed no sign of life for the startTimeout of {}; a live one asks again", span(.limit))]
    Abandoned { limit: Duration },
    #[error("it passed its queue's maxLifetime of {}", span(.limit))]
    Lifetime { limit: Duration },
    #[error("it was killed by user {}", quoted(by))]
    Killed { by: Name },
}

fn span(limit: &Duration) -> humantime::FormattedDuration {
    humantime::format_duration(*limit)
}

impl Ending {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::NeverStarted { .. } => "StartTimeout",
            Self::DriverGone => "DriverGone",
            Self::NodeLost { .. } => "NodeLost",
            Self::Abandoned { .. } => "Abandoned",
            Self::Lifetime { .. } => "MaxLifetime",
            Self::Killed { .. } => "Killed",
        }
    }
}

/// The pods that have gone lately.
#[derive(Debug, Default)]
pub(super) struct Departed {
    since: HashMap<Uid, Time>,
    in_order: VecDeque<(Time, Uid)>,
}

impl Departed {
    pub fn insert(&mut self, uid: &Uid, now: Time) {
        self.since.insert(uid.clone(), now);
        self.in_order.push_back((now, uid.clone()));
        self.expire(now);
    }

    pub fn contains_key(&self, uid: &Uid) -> bool {
        self.since.contains_key(uid)
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.since.is_empty() && self.in_order.is_empty()
    }

    fn expire(&mut self, now: Time) {
        let is_due = |line: &VecDeque<(Time, Uid)>| {
            line.len() > MAX_DEPARTED
                || line.front().is_some_and(|(since, _)| now >= *since + DEPARTED_LINGERS)
        };
        while is_due(&self.in_order)
            && let Some((since, uid)) = self.in_order.pop_front()
        {
            if self.since.get(&uid) == Some(&since) {
                self.since.remove(&uid);
            }
        }
    }
}

impl App {
    /// From when on a round may have to end some of its pods or close its books. Pods have their
    /// own timers for starting, and nodes for being lost.
    pub(super) fn alarm(&self, settings: &Settings) -> Option<Time> {
        if self.is_empty() || self.is_over() || self.history.ended.is_some() {
            return Some(Time(i64::MIN));
        }
        let is_idle_client = matches!(self.job.key, AppKey::Client(_)) && self.charged_pods == 0;
        let abandoned = is_idle_client.then(|| self.history.last_change + settings.start_timeout);
        settings.max_lifetime.map(|limit| self.arrival.created + limit).into_iter().chain(abandoned).min()
    }
}

impl Allocator {
    /// The first time after `now` at which a tick could do anything though no news has come.
    pub fn next_timer(&self, now: Time) -> Option<Time> {
        let is_still = self.is_at_rest
            && !self.changed
            && self.promises.is_empty()
            && self.moves.is_empty()
            && self.unbound.is_empty()
            && self.index.timed.is_empty()
            && self.index.leaving.is_empty()
            && self.spared_until <= self.last_round
            && self.index.holding.is_empty()
            && self.deleted_nodes.is_empty()
            && self.nodes.silent.is_empty();
        let alarm = self.index.alarms.first().map(|(time, _)| *time);
        let due = if is_still { alarm.into_iter().chain(self.next_preemption()).min() } else { Some(now) };
        due.map(|due| due.max(now + ROUND))
    }

    pub(super) fn sweep(&mut self, now: Time) {
        self.departed.expire(now);
        self.expire_guesses(now);
        let lost = self.lost_nodes(now);
        if self.is_deciding {
            self.review_unbound(now);
            let apps = if lost.is_empty() { self.alarmed(now) } else { self.apps_where(|_| true) };
            let endings: Vec<_> = apps.into_iter().flat_map(|app| self.endings(app, &lost, now)).collect();
            endings.into_iter().for_each(|(uid, cause, is_fatal)| self.end_pod(&uid, cause, is_fatal, now));
        }
        let is_due = |app: &&App| app.history.ended.is_none() && app.is_over() || app.is_empty();
        for key in
            self.alarmed(now).into_iter().filter(is_due).map(|app| app.job.key.clone()).collect::<Vec<_>>()
        {
            self.wind_up(&key, now);
        }
    }

    /// The applications with a timer that has run out, in the order of their keys.
    fn alarmed(&self, now: Time) -> Vec<&App> {
        let rung = self.index.alarms.iter().take_while(|(time, _)| *time <= now).map(|(_, key)| key);
        let timed = self.index.timed.iter().filter_map(|uid| self.pod_and_app(uid));
        let late = timed.filter(|(entry, app)| {
            entry
                .pod
                .bound
                .as_ref()
                .is_some_and(|(_, since)| now >= *since + self.settings(app).start_timeout)
        });
        let mut keys: Vec<_> = rung.chain(late.map(|(_, app)| &app.job.key)).collect();
        keys.sort();
        keys.dedup();
        keys.into_iter().filter_map(|key| Some(&**self.apps.get(key)?)).collect()
    }

    fn timed_pods_where(&self, test: impl Fn(&Entry) -> bool) -> Vec<Uid> {
        let passes = |uid: &&Uid| self.pods.get(*uid).is_some_and(|entry| test(entry));
        let mut uids: Vec<_> = self.index.timed.iter().filter(passes).cloned().collect();
        uids.sort();
        uids
    }

    /// Drops what was charged on a guess that the watch has not borne out.
    fn expire_guesses(&mut self, now: Time) {
        let is_past = |time: Option<Time>| time.is_some_and(|time| now >= time);
        for uid in self.timed_pods_where(|entry| is_past(entry.unconfirmed_until)) {
            self.remove_spark(&uid, None, now);
        }
        for uid in self.timed_pods_where(|entry| {
            is_past(entry.presumed_until) || is_past(entry.growing.as_ref().map(|growing| growing.1))
        }) {
            self.edit_pod(&uid, |entry| {
                entry.presumed_until.take_if(|until| now >= *until);
                entry.growing.take_if(|growing| now >= growing.1);
            });
        }
    }

    /// Wakes granted pods that filter had to turn away, and takes back grants that find no node.
    fn review_unbound(&mut self, now: Time) {
        for uid in self.unbound.iter().cloned().collect::<Vec<_>>() {
            let Some((entry @ Entry { grant: Some(grant), .. }, app)) = self.pod_and_app(&uid) else {
                continue;
            };
            let limit = self.settings(app).schedule_timeout;
            let is_stuck = entry.pod.unschedulable
                && entry.pod.barrier == Barrier::Filter
                && !self.is_autoscaled(app.partition);
            let has_node = || {
                entry.plan.is_some()
                    || self.nodes.find(app.partition, self.settings(app).scoring, &entry.pod.shape).is_some()
            };
            if is_stuck && now >= grant.at.max(entry.passed.unwrap_or_default()) + limit {
                // One that only our own filter turned away waits in line like any other.
                let parked = entry.wake_at.is_none();
                self.actions
                    .extend([Action::Record(uid.clone()), Action::TookBack(entry.pod.reference(), limit)]);
                self.edit_pod(&uid, |entry| {
                    (entry.grant, entry.plan, entry.wake_at, entry.passed) = (None, None, None, None);
                    entry.parked = parked;
                });
            } else if entry.wake_at.is_some_and(|time| now >= time) && has_node() {
                self.edit_pod(&uid, |entry| entry.wake_at = None);
                self.actions.push(Action::Wake(uid));
            }
        }
    }

    /// Only a node that was seen to go counts as deleted: one that is merely unknown may be newer
    /// than what the watch has shown.
    fn lost_nodes(&mut self, now: Time) -> HashSet<Name> {
        let nodes = &self.nodes;
        self.deleted_nodes.retain(|name, _| nodes.get(name).is_some_and(|host| host.node.is_none()));
        let deleted = self.deleted_nodes.iter_mut().filter_map(|(name, since)| {
            (now >= *since.get_or_insert(now) + DELETED_NODE_GRACE).then_some(name)
        });
        let silent: Vec<_> = nodes
            .silent
            .iter()
            .filter_map(|name| Some((name, nodes.get(name)?.node.as_ref()?.not_ready_since?)))
            .collect();
        let known = if silent.is_empty() { 0 } else { nodes.known().count() };
        let is_mass_outage = known >= MASS_OUTAGE_NODES && 2 * silent.len() > known;
        let overdue = silent
            .into_iter()
            .filter(|(_, since)| !is_mass_outage && now >= *since + self.policy.node_lost_after);
        let has_pods = |name: &&Name| nodes.get(name).is_some_and(|host| !host.spark.is_zero());
        overdue.map(|(name, _)| name).chain(deleted).filter(has_pods).cloned().collect()
    }

    /// The application's pods that are to be deleted, why, and whether that ends the application.
    fn endings(&self, app: &App, lost: &HashSet<Name>, now: Time) -> Vec<(Uid, Ending, bool)> {
        let (settings, history) = (self.settings(app), &app.history);
        let is_client = matches!(app.job.key, AppKey::Client(_));
        let overdue =
            settings.max_lifetime.filter(|limit| !app.is_over() && now >= app.arrival.created + *limit);
        let is_orphaned = history.ended.is_some_and(|ended| now >= ended + ORPHAN_GRACE);
        let is_abandoned =
            is_client && app.charged_pods == 0 && now >= history.last_change + settings.start_timeout;
        let ending = |entry: &Entry| {
            let (pod, limit) = (&entry.pod, settings.start_timeout);
            let is_driver = pod.role == Role::Driver;
            if entry.doomed.is_some_and(|asked| now < asked + DELETE_AGAIN_AFTER) {
                None
            } else if let Some(node) = entry.node().filter(|node| lost.contains(*node)) {
                Some((Ending::NodeLost { node: node.clone() }, is_driver))
            } else if pod.leaving.is_some() {
                None
            } else if history.is_killed && (is_driver || is_client) {
                history.ending.clone().map(|cause| (cause, true))
            } else if let Some(limit) = overdue {
                Some((Ending::Lifetime { limit }, true))
            } else if pod.started.is_none()
                && pod.bound.as_ref().is_some_and(|(_, since)| now >= *since + limit)
            {
                Some((Ending::NeverStarted { pod: pod.name.clone(), limit }, is_driver))
            } else if is_orphaned && !is_driver {
                Some((Ending::DriverGone, false))
            } else {
                is_abandoned.then_some((Ending::Abandoned { limit }, false))
            }
        };
        let entries = self.entries(app);
        entries
            .filter_map(|entry| {
                ending(entry).map(|(cause, is_fatal)| (entry.pod.uid.clone(), cause, is_fatal))
            })
            .collect()
    }

    fn end_pod(&mut self, uid: &Uid, cause: Ending, is_fatal: bool, now: Time) {
        let Some((pod, key)) =
            self.pods.get(uid).map(|entry| (entry.pod.reference(), entry.pod.job.key.clone()))
        else {
            return;
        };
        self.edit_pod(uid, |entry| entry.doomed = Some(now));
        self.edit_app(&key, |app| {
            if !app.is_over() {
                app.history.note(now, cause.reason(), &format!("pod {} was deleted: {cause}", pod.name));
                (app.history.ending, app.history.is_killed) = (Some(cause.clone()), is_fatal);
            }
        });
        // No kubelet will confirm that a pod on a lost node has stopped.
        self.actions.push(Action::Delete { pod, force: matches!(cause, Ending::NodeLost { .. }), cause });
    }

    /// Notes when an application ended, and closes its books once its last pod is gone.
    fn wind_up(&mut self, key: &AppKey, now: Time) {
        let Some(app) = self.apps.get(key) else { return };
        let lingers = match key {
            AppKey::Driver(_) => Duration::ZERO,
            AppKey::Client(_) if app.history.is_killed => KILLED_CLIENT_LINGERS,
            AppKey::Client(_) => CLIENT_LINGERS,
        };
        let is_closed = app.is_empty() && now >= app.history.last_change + lingers;
        let has_ended = app.is_over() || is_closed;
        let ended = if app.is_empty() { app.history.last_change } else { now };
        self.close_hold(key);
        self.edit_app(key, |app| {
            app.history.ended = app.history.ended.or(has_ended.then_some(ended));
            if app.is_empty() {
                app.stage = Stage::Accepted;
            }
        });
        let Some(app) =
            self.apps.get(key).filter(|app| app.is_empty() && has_ended && !app.history.is_reported)
        else {
            return self.forget(key, is_closed);
        };
        let summary = std::sync::Arc::new(self.view_app(app, now));
        self.recent.push_front(summary.clone());
        self.recent.truncate(MAX_RECENT_APPS);
        self.actions.push(Action::Ended(summary));
        self.edit_app(key, |app| app.history.is_reported = true);
        self.forget(key, is_closed);
    }

    fn forget(&mut self, key: &AppKey, is_closed: bool) {
        if is_closed {
            self.remove_app(key);
        }
    }
}
