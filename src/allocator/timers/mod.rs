//! Everything that happens because time has passed, and not because of an event.

mod deferred;
mod endings;
mod finished;
mod outages;
mod pending;
mod refusals;

use std::sync::Arc;

pub use endings::end_pod;
pub use outages::RETURN_GRACE;

use super::ledger::{App, Ledger};
use super::model::{Action, AppKey, Name, Summary, Time, Uid};
use deferred::DeferredExecutors;
use endings::Rules;
use finished::FinishedApps;
use outages::Outages;

#[derive(Debug, Default)]
pub struct Timers {
    /// When the ledger was last rebuilt. What happened to a pod before then is not known.
    rebuilt: Time,
    /// When kube-scheduler last called filter.
    last_filter: Time,
    outages: Outages,
    deferred: DeferredExecutors,
    finished: FinishedApps,
}

impl Timers {
    /// One round. Without `may_act`, it only keeps the ledger current, and ends or wakes no pod.
    /// Returns the pods that are charged again because their nodes have come back.
    pub fn run(
        &mut self,
        ledger: &mut Ledger,
        may_act: bool,
        actions: &mut Vec<Action>,
        now: Time,
    ) -> Vec<Uid> {
        ledger.expire_departed(now);
        pending::expire_guesses(ledger, now);
        let review = self.outages.review(ledger, actions, now);
        let rules = Rules { mass_outage: self.outages.last_mass_outage(), now };
        if may_act {
            endings::forget_lost_deletions(ledger, now);
            refusals::review(ledger, self.last_filter, actions, now);
            pending::review_unbound(ledger, self.rebuilt, actions, now);
            rules.check_slow_starts(ledger, actions);
            self.deferred.replace(ledger, actions, now);
            endings::end_dead_pods(ledger, review.dead, actions, now);
            let apps = due_apps(ledger, &rules).into_iter();
            for (uid, cause) in apps.flat_map(|app| rules.endings(ledger, app)).collect::<Vec<_>>() {
                end_pod(ledger, &uid, cause, actions, now);
            }
        }
        let has_ended = |app: &&App| app.history.ended.is_none() && app.is_over() || app.pods.is_empty();
        let ended = due_apps(ledger, &rules).into_iter().filter(has_ended).map(|app| app.job.key.clone());
        for key in ended.collect::<Vec<_>>() {
            self.finished.finish(ledger, &key, actions, now);
        }
        review.returned
    }

    /// When a round next has something to look at, if no event comes.
    pub fn next_timer(&self, ledger: &Ledger, now: Time) -> Option<Time> {
        let (pods, apps) = (ledger.pod_index(), ledger.app_index());
        let is_idle = pods.unbound.is_empty()
            && pods.with_timer.is_empty()
            && pods.terminating.is_empty()
            && apps.with_hold.is_empty()
            && apps.with_deferred.is_empty()
            && ledger.nodes().not_ready().is_empty()
            && !self.has_deleted_nodes();
        if is_idle { apps.deadlines.first().map(|(time, _)| *time) } else { Some(now) }
    }

    pub fn has_deleted_nodes(&self) -> bool {
        self.outages.has_deleted_nodes()
    }

    pub fn note_deleted_node(&mut self, name: &Name) {
        self.outages.note_deleted(name);
    }

    pub fn note_filter(&mut self, ledger: &mut Ledger, pod: &Uid, actions: &mut Vec<Action>, now: Time) {
        self.last_filter = now;
        pending::doubt_earlier_grant(ledger, pod, self.rebuilt, actions);
    }

    pub fn note_rebuild(&mut self, now: Time) {
        self.outages.note_rebuild();
        self.rebuilt = now;
    }

    /// Removes a client-mode application at once, because a new run has taken its id.
    pub fn finish_earlier_run(
        &mut self,
        ledger: &mut Ledger,
        key: &AppKey,
        actions: &mut Vec<Action>,
        now: Time,
    ) {
        self.finished.finish_now(ledger, key, actions, now);
    }

    /// The applications that ended lately, newest first.
    pub fn recently_ended(&self) -> impl DoubleEndedIterator<Item = &Arc<Summary>> {
        self.finished.recent()
    }
}

/// The applications whose own deadline has passed or that have an overdue pod, sorted by key.
fn due_apps<'a>(ledger: &'a Ledger, rules: &Rules) -> Vec<&'a App> {
    let passed = ledger.app_index().deadlines.iter().take_while(|(time, _)| *time <= rules.now);
    let timed = ledger.pod_index().with_timer.iter().filter_map(|uid| ledger.pod_and_app(uid));
    let overdue = timed.filter(|(entry, app)| rules.own_ending(ledger, entry, app).is_some());
    let mut keys: Vec<_> = passed.map(|(_, key)| key).chain(overdue.map(|(_, app)| &app.job.key)).collect();
    keys.sort();
    keys.dedup();
    keys.into_iter().filter_map(|key| ledger.app(key)).collect()
}
