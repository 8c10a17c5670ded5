//! Reads the ledger's live applications and their pods into views.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::app_view::{AppState, AppView};
use super::shared::shared;
use super::waits::{WaitView, wait_of};
use crate::allocator::ledger::{App, Ledger, PodEntry};
use crate::allocator::{Allocator, AppKey, Name, PodRef, Problem, ProblemReason, Time, Wait};
use crate::resources::{PODS, Resources};

/// A driver that has run this long has asked for its first executors.
const EXECUTORS_DUE_AFTER: Duration = Duration::from_secs(30);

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
    #[serde(rename = "trouble")]
    pub problem: Option<Arc<Problem>>,
}

/// The live applications, newest first.
pub fn app_keys(allocator: &Allocator) -> Vec<AppKey> {
    let live = allocator.ledger().apps().filter(|app| app.is_listed());
    let mut live: Vec<_> = live.map(|app| (std::cmp::Reverse(app.arrival), app.job.key.clone())).collect();
    live.sort_unstable();
    live.into_iter().map(|(_, key)| key).collect()
}

/// The view lacks the position in line, which `positions` gives for all applications at once.
pub fn app_view(allocator: &Allocator, key: &AppKey, now: Time) -> Option<AppView> {
    let ledger = allocator.ledger();
    let app = ledger.app(key).filter(|app| app.is_listed())?;
    let mut view = AppView::from(ledger.summary(app, now));
    (view.used, view.held, view.waiting) =
        (shared(&app.pods.used), shared(&app.held()), shared(&app.pods.demand));
    (view.granted_pods, view.waiting_pods) = (app.pods.charged, app.pods.demand.get(PODS) as i64);
    if app.is_over() {
        return Some(view);
    }
    let wait = wait_of(allocator, app);
    if app.history.ended.is_none() || !app.is_client() {
        view.state = AppState::live(app.history.started.is_some(), matches!(wait, Some((Wait::Sizing, _))));
    }
    if let Some((wait, message)) = wait {
        (view.diagnostics, view.wait) = (Some(message.clone()), Some(WaitView::new(&wait, message).into()));
    }
    view.problem = problem(ledger, app, now);
    Some(view)
}

/// The live applications, then those that ended lately.
#[cfg(any(test, fuzzing))]
pub fn app_views(allocator: &Allocator, now: Time) -> Vec<AppView> {
    let live = app_keys(allocator).into_iter().filter_map(|key| app_view(allocator, &key, now));
    live.chain(allocator.recently_ended().map(|ended| AppView::from((**ended).clone()))).collect()
}

/// The key of the application in the ledger that a view is of.
pub fn key_of(allocator: &Allocator, view: &AppView) -> Option<AppKey> {
    app_of(allocator.ledger(), view).map(|app| app.job.key.clone())
}

fn app_of<'a>(ledger: &'a Ledger, view: &AppView) -> Option<&'a App> {
    if !view.client_mode {
        return ledger.app(&AppKey::Driver((*view.uid).into()));
    }
    ledger.apps_with_id(&view.id).find(|app| {
        let job = &app.job;
        app.is_client()
            && (&job.namespace, &job.user) == (&view.namespace, &view.user)
            // Adoption gives an observed job another queue if its own does not exist.
            && (job.queue == view.queue || app.uid() == view.uid || view.observed.is_some())
            // A later run can have the same id.
            && view.ended.is_none_or(|ended| app.arrival.created <= ended)
    })
}

/// The pod on which an order to this application is written, unless it has ended.
pub fn order_pod(allocator: &Allocator, view: &AppView) -> Option<PodRef> {
    allocator.order_pod(&key_of(allocator, view).filter(|_| !view.state.has_ended())?)
}

/// The driver, then executors from the oldest on.
pub fn pod_views(allocator: &Allocator, view: &AppView, limit: usize) -> Vec<PodView> {
    let ledger = allocator.ledger();
    let entries = app_of(ledger, view).into_iter().flat_map(|app| ledger.entries(app));
    let view = |entry: &PodEntry| PodView {
        name: entry.pod.name.clone(),
        role: entry.pod.role.as_str(),
        state: match () {
            () if entry.pod.terminating.is_some() => PodState::Terminating,
            () if entry.pod.started.is_some() => PodState::Running,
            () if entry.pod.bound.is_some() => PodState::Starting,
            () if entry.is_charged() => PodState::Granted,
            () => PodState::Waiting,
        },
        node: entry.node().cloned(),
        requests: shared(&entry.pod.shape.requests),
        created: entry.pod.arrival.created,
        problem: entry.problem().cloned(),
    };
    entries.take(limit).map(view).collect()
}

/// The first thing other than a queue that stands in the application's way.
fn problem(ledger: &Ledger, app: &App, now: Time) -> Option<Arc<Problem>> {
    let newest = app.pods.executors.back().map(|(arrival, _)| arrival.created);
    let seen = ledger.entries(app).filter_map(PodEntry::problem).find(|problem| problem.is_current(newest));
    let lost = || {
        let entry = ledger
            .entries(app)
            .take_while(|_| !ledger.pod_index().lost.is_empty())
            .find(|entry| entry.is_lost)?;
        let node = ledger.nodes().get(entry.node()?)?.node.as_ref()?;
        Some(Problem {
            pod: entry.pod.name.clone(),
            reason: ProblemReason::NodeNotReady,
            message: format!("node {} is NotReady", node.name).into(),
            since: node.not_ready_since?,
        })
    };
    let lacks_executors = || {
        let since = app.history.started? + EXECUTORS_DUE_AFTER;
        let wants_some = app.sizing.as_ref().is_some_and(|sizing| sizing.initial > 0 && !sizing.guessed);
        (wants_some && app.history.peak_executors == 0 && now >= since).then(|| Problem {
            pod: app.history.driver_pod.clone().unwrap_or_default(),
            reason: ProblemReason::NoExecutors,
            message: "the driver runs, but none of its executors has been created".into(),
            since,
        })
    };
    lost().map(Arc::new).or(seen.cloned()).or_else(|| lacks_executors().map(Arc::new))
}
