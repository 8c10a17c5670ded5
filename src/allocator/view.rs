//! Copies of the ledger for people and programs to read.

use serde::Serialize;

use super::Allocator;
use super::app::App;
use super::model::{AppKey, Name, Outcome, Time};
use super::queues::Origin;
use crate::policy::Calculator;
use crate::resources::{MIB, PODS, Resources};

/// One queue in one partition.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueView {
    pub path: Name,
    pub partition: String,
    pub leaf: bool,
    pub origin: Origin,
    pub guarantee: Resources,
    pub maximum: Resources,
    /// The requests of granted pods.
    pub used: Resources,
    /// Room kept for executors that have not come yet.
    pub held: Resources,
    pub waiting: Resources,
    pub waiting_pods: i64,
}

/// YARN's application states.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum AppState {
    /// Its executors' size is being read.
    Submitted,
    /// It waits, or its driver has not started yet.
    Accepted,
    Running,
    Finished,
    Failed,
    Killed,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AppView {
    pub namespace: Name,
    pub id: Name,
    pub name: Name,
    pub user: Name,
    pub queue: Name,
    pub state: AppState,
    pub final_status: &'static str,
    /// Why it waits, or why Sparkyard ended it or one of its pods.
    pub diagnostics: Option<String>,
    pub submitted: Time,
    pub wait_seconds: u64,
    pub run_seconds: u64,
    pub core_seconds: i64,
    pub memory_mib_seconds: i64,
    pub preemptions: u32,
}

impl Allocator {
    /// Parents come before their children. A partition that is closed to a queue is left out.
    pub fn queue_views(&self) -> Vec<QueueView> {
        let shared = |amounts: &Resources| amounts.only(|name| Calculator::Dominant.counts(name));
        let mut views = Vec::new();
        for (index, partition) in self.policy.partitions.iter().enumerate() {
            for queue in self.queues.downward().into_iter().map(|id| &self.queues[id]) {
                let account = &queue.accounts[index];
                if queue.share(&partition.name).is_some()
                    || !account.used.is_zero()
                    || !account.demand.is_zero()
                {
                    views.push(QueueView {
                        path: queue.path.clone(),
                        partition: partition.name.clone(),
                        leaf: queue.is_leaf,
                        origin: queue.origin,
                        guarantee: account.bounds.guarantee.clone(),
                        maximum: account.bounds.maximum.clone(),
                        used: shared(&(&account.used - &account.held)),
                        held: shared(&account.held),
                        waiting: shared(&account.demand),
                        waiting_pods: account.demand.get(PODS) as i64,
                    });
                }
            }
        }
        views
    }

    /// The live applications, then those that ended lately, newest first.
    pub fn app_views(&self, now: Time) -> Vec<AppView> {
        let mut live: Vec<_> = self.apps.values().filter(|app| !app.history.is_reported).collect();
        live.sort_by_key(|app| std::cmp::Reverse(app.arrival));
        live.into_iter().map(|app| self.view_app(app, now)).chain(self.recent.iter().cloned()).collect()
    }

    pub(super) fn view_app(&self, app: &App, now: Time) -> AppView {
        let history = &app.history;
        let wait = self.explain_app(app).filter(|_| !app.is_over());
        let is_client = matches!(app.job.key, AppKey::Client(_));
        let (state, final_status) = match history.outcome {
            _ if history.is_killed => (AppState::Killed, "KILLED"),
            Some(Outcome::Succeeded) => (AppState::Finished, "SUCCEEDED"),
            Some(Outcome::Failed) => (AppState::Failed, "FAILED"),
            Some(Outcome::Killed) => (AppState::Killed, "KILLED"),
            None if app.is_over() || is_client && history.ended.is_some() => {
                (AppState::Finished, "UNDEFINED")
            }
            None if history.started.is_some() => (AppState::Running, "UNDEFINED"),
            None if wait.as_ref().is_some_and(|(reason, _)| *reason == super::Wait::Sizing.reason()) => {
                (AppState::Submitted, "UNDEFINED")
            }
            None => (AppState::Accepted, "UNDEFINED"),
        };
        let end = history.ended.unwrap_or(now);
        let entries = app.pods().filter_map(|uid| self.pods.get(uid));
        let running = entries.filter_map(|entry| {
            Some(entry.pod.shape.requests.times(now.since(entry.grant.as_ref()?.at).as_millis() as i64))
        });
        let spent = running.fold(history.spent.clone(), |sum, pod| &sum + &pod);
        AppView {
            namespace: app.job.namespace.clone(),
            id: app.job.id.clone(),
            name: app.job.name.clone(),
            user: app.job.user.clone(),
            queue: self.queues[app.leaf].path.clone(),
            state,
            final_status,
            diagnostics: wait
                .map(|(_, message)| message)
                .or(history.ending.as_ref().map(ToString::to_string)),
            submitted: app.arrival.created,
            wait_seconds: history.granted.unwrap_or(end).since(app.arrival.created).as_secs(),
            run_seconds: history.granted.map_or(0, |granted| end.since(granted).as_secs()),
            core_seconds: i64::try_from(spent.cpu() / 1_000_000).unwrap_or(i64::MAX),
            memory_mib_seconds: i64::try_from(spent.memory() / MIB / 1000).unwrap_or(i64::MAX),
            preemptions: history.preemptions,
        }
    }
}
