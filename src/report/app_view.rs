//! The view of an application that the APIs, the command line and the stored history share.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::forecast::Forecast;
use super::observation::Observation;
use super::shared::shared;
use super::waits::WaitView;
use crate::allocator::{
    AppKey, Exits, Moment, Name, Outcome, Problem, Source, Spent, StoredHistory, Summary, Time,
    client_run_name,
};
use crate::policy::{Links, Tags};
use crate::resources::Resources;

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

    /// The state of an application that has not ended.
    pub fn live(has_started: bool, is_sizing: bool) -> Self {
        match (has_started, is_sizing) {
            (true, _) => Self::Running,
            (false, true) => Self::Submitted,
            (false, false) => Self::Accepted,
        }
    }

    /// The state and the final status of an application that has ended. `None` is an unknown outcome.
    pub fn after(outcome: Option<Outcome>) -> (Self, FinalStatus) {
        match outcome {
            Some(Outcome::Succeeded) => (Self::Finished, FinalStatus::Succeeded),
            Some(Outcome::Failed) => (Self::Failed, FinalStatus::Failed),
            Some(Outcome::Killed) => (Self::Killed, FinalStatus::Killed),
            None => (Self::Finished, FinalStatus::Undefined),
        }
    }
}

/// YARN's final status of an application.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub enum FinalStatus {
    /// It has not ended, or nobody knows how it did.
    #[default]
    Undefined,
    Succeeded,
    Failed,
    Killed,
}

impl FinalStatus {
    pub fn as_str(self) -> &'static str {
        self.into()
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
    /// The name as its author wrote it, where Spark rewrote that for the label.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub display_name: Option<Name>,
    pub user: Name,
    pub queue: Name,
    pub partition: Name,
    pub priority: i32,
    #[serde(skip_serializing_if = "Tags::is_empty")]
    pub tags: Tags,
    pub client_mode: bool,
    pub driver_pod: Option<Name>,
    /// The operator's resource that it runs for.
    pub source: Option<Arc<Source>>,
    pub state: AppState,
    pub final_status: FinalStatus,
    /// Why it waits, or why Sparkyard ended it or one of its pods.
    pub diagnostics: Option<String>,
    pub wait: Option<Box<WaitView>>,
    #[serde(rename = "trouble")]
    pub problem: Option<Arc<Problem>>,
    /// Set if its namespace is only observed. `queue` is then the one that it would get.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed: Option<Arc<Observation>>,
    #[serde(skip_serializing_if = "Exits::is_empty")]
    pub exits: Exits,
    /// An ended application keeps those of the policy that it ended under.
    #[serde(skip_serializing_if = "Links::is_empty")]
    pub links: Links,

    pub submitted: Time,
    pub granted: Option<Time>,
    pub started: Option<Time>,
    pub ended: Option<Time>,
    #[serde(flatten)]
    pub forecast: Forecast,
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

    /// The same as [`AppKey::run_name`].
    pub fn run_name(&self) -> Name {
        if self.client_mode { client_run_name(&self.namespace, &self.id) } else { self.uid.clone() }
    }

    /// How it ended, if that is known.
    pub fn outcome(&self) -> Option<Outcome> {
        match self.final_status {
            FinalStatus::Undefined => None,
            FinalStatus::Succeeded => Some(Outcome::Succeeded),
            FinalStatus::Failed => Some(Outcome::Failed),
            FinalStatus::Killed => Some(Outcome::Killed),
        }
    }

    /// What a new leader takes over from a view that the last one stored.
    pub fn stored_history(&self) -> StoredHistory {
        StoredHistory {
            submitted: self.submitted,
            granted: self.granted,
            started: self.started,
            outcome: self.outcome(),
            spent: self.spent,
            preemptions: self.preemptions,
            peak_executors: self.peak_executors,
            driver_pod: self.driver_pod.clone(),
            driver_size: self.driver_size.clone(),
            moments: self.moments.clone(),
            display_name: self.display_name.clone(),
            exits: self.exits.clone(),
        }
    }

    /// Fills in the policy's templates. A job has no pages before it starts, and no Spark UI after its end.
    pub fn with_links(self, templates: &Links) -> Self {
        let mut links = templates.filled(|placeholder| {
            Some(match placeholder {
                "appId" => self.id.to_string(),
                "namespace" => self.namespace.to_string(),
                "name" => self.name.to_string(),
                "user" => self.user.to_string(),
                "queue" => self.queue.to_string(),
                "driverPod" => self.driver_pod.as_ref()?.to_string(),
                "submitted" => self.submitted.millis().to_string(),
                "ended" => self.ended.map_or("now".to_owned(), |ended| ended.millis().to_string()),
                _ => return None,
            })
        });
        links.ui.take_if(|_| self.state != AppState::Running);
        let has_run = self.started.is_some() || self.exits.driver.is_some();
        Self { links: if has_run { links } else { Links::default() }, ..self }
    }

    /// Adds a forecast, unless the application has started or ended since that was made.
    pub fn with_forecast(self, forecast: Option<&Forecast>, now: Time) -> Self {
        let applies = |forecast: &&Forecast| {
            !self.state.has_ended() && (self.granted.is_none() || forecast.expected_start.is_none())
        };
        Self {
            forecast: forecast.filter(applies).map(|forecast| forecast.as_of(now)).unwrap_or_default(),
            ..self
        }
    }

    /// The forecast as a labelled line, if there is one.
    pub fn expectation(&self, now: Time) -> Option<(&'static str, String)> {
        Some((
            if self.granted.is_none() { "Expected start" } else { "Expected end" },
            self.forecast.sentence(now)?,
        ))
    }

    /// The percentage of its expected run time that has passed. It is 100 only once it has ended.
    pub fn progress(&self, now: Time) -> f64 {
        let share = |(granted, end): (Time, Time)| now.since(granted).div_duration_f64(end.since(granted));
        let share =
            self.granted.zip(self.forecast.expected_end).filter(|(granted, end)| granted < end).map(share);
        if self.state.has_ended() { 100.0 } else { (share.unwrap_or(0.0).min(0.99) * 1000.0).round() / 10.0 }
    }

    pub fn is_named(&self, name: &str) -> bool {
        *self.name == *name || self.display_name.as_deref() == Some(name)
    }

    /// Copies a shared view only if it has a timeline.
    pub(super) fn drop_timeline(view: &mut Arc<Self>) {
        if !view.moments.is_empty() {
            Arc::make_mut(view).moments.clear();
        }
    }

    /// A copy that has nothing and waits for nothing.
    pub fn without_pods(&self) -> Self {
        let (wait, problem, used, held, waiting, granted_pods, waiting_pods, forecast) = Default::default();
        let links = Links { ui: None, ..self.links.clone() };
        Self {
            links,
            wait,
            problem,
            used,
            held,
            waiting,
            granted_pods,
            waiting_pods,
            forecast,
            ..self.clone()
        }
    }
}

/// The view of an application that has ended and has no pods. That of a live one starts from it.
impl From<Summary> for AppView {
    fn from(summary: Summary) -> Self {
        let Summary { job, history, submitted, .. } = summary;
        let (state, final_status) =
            AppState::after(if history.is_killed { Some(Outcome::Killed) } else { history.outcome });
        let end = history.ended.unwrap_or(summary.at);
        Self {
            uid: summary.uid,
            namespace: job.namespace.clone(),
            id: job.id.clone(),
            name: job.name.clone(),
            display_name: history.display_name,
            user: job.user.clone(),
            queue: summary.queue,
            partition: summary.partition,
            priority: summary.priority,
            tags: job.terms.as_deref().map(Tags::in_terms).unwrap_or_default(),
            client_mode: matches!(job.key, AppKey::Client(_)),
            driver_pod: history.driver_pod,
            source: job.source.clone(),
            state,
            final_status,
            diagnostics: history.ending.as_ref().map(ToString::to_string),
            wait: None,
            problem: None,
            observed: None,
            exits: history.exits,
            links: Links::default(),
            submitted,
            granted: history.granted,
            started: history.started,
            ended: history.ended,
            forecast: Forecast::default(),
            wait_seconds: history.granted.unwrap_or(end).since(submitted).as_secs(),
            run_seconds: history.granted.map_or(0, |granted| end.since(granted).as_secs()),
            spent: summary.spent,
            preemptions: history.preemptions,
            moments: history.moments,
            used: Resources::default(),
            held: Resources::default(),
            waiting: Resources::default(),
            granted_pods: 0,
            waiting_pods: 0,
            driver_size: shared(&history.driver_size),
            executor_size: shared(&summary.executor_size),
            peak_executors: history.peak_executors,
            earlier_attempts: Vec::new(),
        }
    }
}
