//! The round of timers: guesses that lapse, grants that find no node, and applications that are over.

use std::time::Duration;

use super::app::{App, Entry, Stage};
use super::model::{Action, AppKey, Barrier, Time, Uid};
use super::{Allocator, ROUND};
use crate::policy::Settings;

/// A client-mode application with no pods keeps its place this long, in case more come.
const CLIENT_LINGERS: Duration = Duration::from_secs(30);
/// One that was ended is remembered this long, so that its driver's new executors are deleted.
const KILLED_CLIENT_LINGERS: Duration = Duration::from_hours(1);
const MAX_RECENT_APPS: usize = 1000;

impl App {
    /// From when on a round may have to end some of its pods or close its books. Pods have their
    /// own timers for starting, and nodes for being lost.
    pub(super) fn alarm(&self, settings: &Settings) -> Option<Time> {
        if self.is_empty() || self.is_over() || self.history.ended.is_some() {
            return Some(Time(i64::MIN));
        }
        let is_idle_client = matches!(self.job.key, AppKey::Client(_)) && self.charged_pods == 0;
        let abandoned = is_idle_client.then(|| self.history.last_change + settings.start_timeout);
        self.lifetime(settings).map(|limit| self.arrival.created + limit).into_iter().chain(abandoned).min()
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
            && self.outages.is_quiet()
            && self.unasked.is_empty()
            && self.index.deferring.is_empty()
            && self.nodes.silent.is_empty();
        let alarm = self.index.alarms.first().map(|(time, _)| *time);
        let due = if is_still { alarm.into_iter().chain(self.next_preemption()).min() } else { Some(now) };
        due.map(|due| due.max(now + ROUND))
    }

    pub(super) fn sweep(&mut self, now: Time) {
        self.departed.expire(now);
        self.expire_guesses(now);
        let dead = self.review_nodes(now);
        if self.is_deciding && self.governed_since.is_some() {
            self.review_unbound(now);
            self.check_slow_starts(now);
            self.replace_deferred(now);
            self.end_dead_pods(dead, now);
            let endings: Vec<_> =
                self.alarmed(now).into_iter().flat_map(|app| self.endings(app, now)).collect();
            endings.into_iter().for_each(|(uid, cause)| self.end_pod(&uid, cause, now));
        } else {
            self.unasked.clear();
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
        let late = timed.filter(|(entry, app)| self.own_ending(entry, app, now).is_some());
        let mut keys: Vec<_> = rung.chain(late.map(|(_, app)| &app.job.key)).collect();
        keys.sort();
        keys.dedup();
        keys.into_iter().filter_map(|key| Some(&**self.apps.get(key)?)).collect()
    }

    pub(super) fn timed_pods_where(&self, test: impl Fn(&Entry) -> bool) -> Vec<Uid> {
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
            let is_stuck = match (entry.pod.barrier, entry.pod.unschedulable) {
                // An autoscaler is buying its node.
                (Barrier::Filter | Barrier::None, true) => !self.is_autoscaled(app.partition),
                // kube-scheduler has not tried it. One that filter has passed may be on its way to a node.
                (Barrier::Filter | Barrier::None, false) => entry.passed.is_none(),
                _ => false,
            };
            let has_node = || {
                entry.plan.is_some()
                    || self.nodes.find(app.partition, self.settings(app).scoring, &entry.pod.shape).is_some()
            };
            if is_stuck && now >= grant.at.max(self.began).max(entry.passed.unwrap_or_default()) + limit {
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
        if has_ended {
            self.report_end(key, now);
        }
        if is_closed {
            self.remove_app(key);
        }
    }

    /// Closes the books of a client-mode application at once, as a new run has taken its id.
    pub(super) fn close_earlier_run(&mut self, key: &AppKey, now: Time) {
        self.edit_app(key, |app| app.history.ended = app.history.ended.or(Some(app.history.last_change)));
        self.report_end(key, now);
        self.remove_app(key);
    }

    /// Sums up an application that has ended, once its last pod is gone.
    fn report_end(&mut self, key: &AppKey, now: Time) {
        let Some(app) = self.apps.get(key).filter(|app| app.is_empty() && app.is_listed()) else { return };
        let summary = std::sync::Arc::new(self.view_app(app, now));
        self.recent.push_front(summary.clone());
        self.recent.truncate(MAX_RECENT_APPS);
        self.actions.push(Action::Ended(summary));
        self.edit_app(key, |app| app.history.is_reported = true);
    }
}
