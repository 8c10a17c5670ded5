//! Copies of the ledger's applications and their pods, under the rule of [`super::view`].

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Allocator;
use super::app::{App, Entry};
use super::explain::WaitView;
use super::history::{Moment, Spent};
use super::model::{AppKey, Name, Outcome, PodRef, Source, Time, Trouble};
use super::view::shared;
use super::wait::Wait;
use crate::policy::names::short_hash;
use crate::resources::Resources;

/// A driver that has run this long has asked for its first executors.
const EXECUTORS_DUE_AFTER: Duration = Duration::from_secs(30);

/// YARN's application states.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
    strum::EnumString,
    strum::VariantArray,
)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE", ascii_case_insensitive)]
pub enum AppState {
    /// Its executors' size is being read.
    Submitted,
    /// It waits, or its driver has not started yet.
    #[default]
    Accepted,
    Running,
    Finished,
    Failed,
    Killed,
}

impl AppState {
    pub fn has_ended(self) -> bool {
        self >= Self::Finished
    }

    /// This state and YARN's final status, for a job that has ended so, or nobody knows how.
    pub fn after(outcome: Option<Outcome>) -> (Self, &'static str) {
        match outcome {
            Some(Outcome::Succeeded) => (Self::Finished, "SUCCEEDED"),
            Some(Outcome::Failed) => (Self::Failed, "FAILED"),
            Some(Outcome::Killed) => (Self::Killed, "KILLED"),
            None => (Self::Finished, "UNDEFINED"),
        }
    }
}

/// One run of a driver, or one client-mode application.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AppView {
    /// Unlike `id`, unique: the driver's UID, or a hash in client mode.
    pub uid: Name,
    pub namespace: Name,
    pub id: Name,
    pub name: Name,
    pub user: Name,
    pub queue: Name,
    pub partition: Name,
    pub priority: i32,
    pub client_mode: bool,
    pub driver_pod: Option<Name>,
    /// The operator's resource that it runs for.
    pub source: Option<Arc<Source>>,
    pub state: AppState,
    pub final_status: Cow<'static, str>,
    /// Why it waits, or why Sparkyard ended it or one of its pods.
    pub diagnostics: Option<String>,
    pub wait: Option<WaitView>,
    pub trouble: Option<Trouble>,

    pub submitted: Time,
    pub granted: Option<Time>,
    pub started: Option<Time>,
    pub ended: Option<Time>,
    pub wait_seconds: u64,
    pub run_seconds: u64,
    #[serde(flatten)]
    pub spent: Spent,
    pub preemptions: u32,
    /// What happened between the four times above.
    pub moments: Vec<Moment>,

    pub used: Resources,
    pub held: Resources,
    pub waiting: Resources,
    pub granted_pods: i64,
    pub waiting_pods: i64,
    pub driver_size: Resources,
    /// Of its latest executor, or else as its configuration says.
    pub executor_size: Resources,
    /// The most that it had or asked for at one time.
    pub peak_executors: u32,
    /// The earlier runs for the same `source`, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub earlier_attempts: Vec<Arc<Self>>,
}

impl AppView {
    /// Whether two replicas' views are of one run. One that started late has not seen when a
    /// client-mode application began, and so gives it another `uid`.
    pub fn is_same_run(&self, other: &Self) -> bool {
        let overlaps = |a: &Self, b: &Self| a.ended.is_none_or(|ended| b.submitted <= ended);
        self.uid == other.uid
            || self.client_mode
                && other.client_mode
                && (&self.namespace, &self.id, &self.user, &self.queue)
                    == (&other.namespace, &other.id, &other.user, &other.queue)
                && overlaps(self, other)
                && overlaps(other, self)
    }

    /// How it ended, if that is known.
    pub(super) fn outcome(&self) -> Option<Outcome> {
        let all = [Outcome::Succeeded, Outcome::Failed, Outcome::Killed];
        all.into_iter().find(|outcome| AppState::after(Some(*outcome)).1 == self.final_status)
    }

    /// A copy that has nothing and waits for nothing.
    pub fn without_pods(&self) -> Self {
        let (wait, trouble, used, held, waiting, granted_pods, waiting_pods) = Default::default();
        Self { wait, trouble, used, held, waiting, granted_pods, waiting_pods, ..self.clone() }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::IntoStaticStr)]
pub enum PodState {
    Waiting,
    /// It has room in its queue, and no node yet.
    Granted,
    Starting,
    Running,
    Terminating,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodView {
    pub name: Name,
    pub role: &'static str,
    pub state: PodState,
    pub node: Option<Name>,
    pub requests: Resources,
    pub created: Time,
    pub trouble: Option<Arc<Trouble>>,
}

impl AppKey {
    /// The `uid` of its run that began at this time.
    pub fn run_uid(&self, since: Time) -> Name {
        match self {
            Self::Driver(uid) => uid.to_string().into(),
            Self::Client(key) => {
                let parts = format!("{}/{}/{}/{}/{}", key.namespace, key.id, key.queue, since.0, key.user);
                format!("client-{}", short_hash(&parts, 8)).into()
            }
        }
    }
}

impl App {
    pub(super) fn uid(&self) -> Name {
        self.job.key.run_uid(self.arrival.created)
    }
}

impl Allocator {
    /// The live applications, newest first.
    pub fn app_keys(&self) -> Vec<AppKey> {
        let mut live: Vec<_> = self.apps.values().filter(|app| app.is_listed()).collect();
        live.sort_by(|a, b| b.arrival.cmp(&a.arrival).then_with(|| a.job.key.cmp(&b.job.key)));
        live.into_iter().map(|app| app.job.key.clone()).collect()
    }

    /// With no place in line, which [`Self::places`] gives for all at once.
    pub fn app_view(&self, key: &AppKey, now: Time) -> Option<AppView> {
        self.apps.get(key).filter(|app| app.is_listed()).map(|app| self.view_app(app, now))
    }

    /// The applications that ended lately, newest first.
    pub fn recent_apps(&self) -> impl DoubleEndedIterator<Item = &Arc<AppView>> {
        self.recent.iter()
    }

    /// The live applications, then those that ended lately.
    #[cfg(any(test, fuzzing))]
    pub fn app_views(&self, now: Time) -> Vec<AppView> {
        let live = self.app_keys().into_iter().filter_map(|key| self.app_view(&key, now));
        live.chain(self.recent.iter().map(|app| (**app).clone())).collect()
    }

    /// The live application that a view is of.
    pub(super) fn app_of(&self, view: &AppView) -> Option<&App> {
        if view.client_mode {
            let is_it = |app: &&App| {
                let job = &app.job;
                matches!(job.key, AppKey::Client(_))
                    && (&job.namespace, &job.id, &job.user) == (&view.namespace, &view.id, &view.user)
                    && (job.queue == view.queue || app.uid() == view.uid)
                    // A later run can have the same id.
                    && view.ended.is_none_or(|ended| app.arrival.created <= ended)
            };
            self.apps_named(&view.id).find(is_it)
        } else {
            self.apps.get(&AppKey::Driver((*view.uid).into())).map(Box::as_ref)
        }
    }

    /// The pod on which an order to this application is written.
    pub fn spokesman(&self, view: &AppView) -> Option<PodRef> {
        let app = self.app_of(view).filter(|app| !app.is_over() && !view.state.has_ended())?;
        app.pods()
            .filter_map(|uid| self.pod(uid))
            .find(|pod| pod.leaving.is_none())
            .map(super::Pod::reference)
    }

    /// The driver, then executors from the oldest on.
    pub fn pod_views(&self, view: &AppView, limit: usize) -> Vec<PodView> {
        let entries = self.app_of(view).into_iter().flat_map(|app| self.entries(app));
        let view = |entry: &Entry| PodView {
            name: entry.pod.name.clone(),
            role: entry.pod.role.as_str(),
            state: match () {
                () if entry.pod.leaving.is_some() => PodState::Terminating,
                () if entry.pod.started.is_some() => PodState::Running,
                () if entry.pod.bound.is_some() => PodState::Starting,
                () if entry.is_charged() => PodState::Granted,
                () => PodState::Waiting,
            },
            node: entry.node().cloned(),
            requests: shared(&entry.pod.shape.requests),
            created: entry.pod.arrival.created,
            trouble: entry.trouble().cloned(),
        };
        entries.take(limit).map(view).collect()
    }

    /// The first thing other than a queue that stands in the application's way.
    fn trouble(&self, app: &App, now: Time) -> Option<Trouble> {
        let newest = app.executors.last().map(|(arrival, _)| arrival.created);
        let seen = self.entries(app).filter_map(Entry::trouble).find(|trouble| trouble.is_current(newest));
        let lost = || {
            let entry =
                self.entries(app).take_while(|_| !self.index.lost.is_empty()).find(|entry| entry.is_lost)?;
            let node = self.nodes.get(entry.node()?)?.node.as_ref()?;
            Some(Trouble {
                pod: entry.pod.name.clone(),
                reason: Trouble::NODE_NOT_READY.into(),
                message: format!("node {} is NotReady", node.name).into(),
                since: node.not_ready_since?,
            })
        };
        lost().or(seen.map(|trouble| (**trouble).clone())).or_else(|| {
            let since = app.history.started? + EXECUTORS_DUE_AFTER;
            let wants_some = app.sizing.as_ref().is_some_and(|sizing| sizing.initial > 0 && !sizing.guessed);
            (wants_some && app.history.peak_executors == 0 && now >= since).then(|| Trouble {
                pod: app.history.driver_pod.clone().unwrap_or_default(),
                reason: Trouble::NO_EXECUTORS.into(),
                message: "the driver runs, but none of its executors has been created".into(),
                since,
            })
        })
    }

    pub(super) fn view_app(&self, app: &App, now: Time) -> AppView {
        let (job, history) = (&app.job, &app.history);
        let wait = if app.is_over() || app.demand.is_zero() { None } else { self.explain_app(app) };
        let client_mode = matches!(job.key, AppKey::Client(_));
        let (state, final_status) = match history.outcome {
            _ if history.is_killed => AppState::after(Some(Outcome::Killed)),
            outcome if app.is_over() || history.ended.is_some() && client_mode => AppState::after(outcome),
            _ if history.started.is_some() => (AppState::Running, "UNDEFINED"),
            _ if wait.as_ref().is_some_and(|wait| wait.reason == Wait::Sizing.reason()) => {
                (AppState::Submitted, "UNDEFINED")
            }
            _ => (AppState::Accepted, "UNDEFINED"),
        };
        let predicted = app.sizing.as_ref().map(|sizing| &sizing.executor.requests);
        let end = history.ended.unwrap_or(now);
        AppView {
            uid: app.uid(),
            namespace: job.namespace.clone(),
            id: job.id.clone(),
            name: job.name.clone(),
            user: job.user.clone(),
            queue: self.queues[app.leaf].path.clone(),
            partition: self.policy.partitions[app.partition].name.as_str().into(),
            priority: self.settings(app).priority(job.priority),
            client_mode,
            driver_pod: history.driver_pod.clone(),
            source: job.source.clone(),
            state,
            final_status: final_status.into(),
            diagnostics: (wait.as_ref().map(|wait| wait.message.clone()))
                .or(history.ending.as_ref().map(ToString::to_string)),
            wait,
            trouble: if app.is_over() { None } else { self.trouble(app, now) },
            submitted: app.arrival.created,
            granted: history.granted,
            started: history.started,
            ended: history.ended,
            wait_seconds: history.granted.unwrap_or(end).since(app.arrival.created).as_secs(),
            run_seconds: history.granted.map_or(0, |granted| end.since(granted).as_secs()),
            spent: self.spent(app, now),
            preemptions: history.preemptions,
            moments: history.moments.clone(),
            used: shared(&app.used),
            held: shared(&app.held()),
            waiting: shared(&app.demand),
            granted_pods: app.charged_pods,
            waiting_pods: app.demand.get(crate::resources::PODS) as i64,
            driver_size: shared(&history.driver_size),
            executor_size: shared(
                history.executor_size.as_ref().or(predicted).unwrap_or(&Resources::default()),
            ),
            peak_executors: history.peak_executors,
            earlier_attempts: Vec::new(),
        }
    }
}
