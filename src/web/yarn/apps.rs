//! `/apps` and `/appstatistics`, and killing, moving and changing a priority.

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};

use super::format::{YarnResource, YarnResult, label, percent, words};
use crate::allocator::{Amendment, Name, Order, Time};
use crate::kubernetes::{OrderError, give_order};
use crate::policy::names::ROOT;
use crate::policy::{Policy, Refusal};
use crate::report::{AppState, AppView, Filter, Report, describe_exits};
use crate::web::apps::{at_most_one, items};
use crate::web::call::Call;
use crate::web::error::ApiError;

const TYPE: &str = "SPARK";
const STATES: [&str; 8] =
    ["NEW", "NEW_SAVING", "SUBMITTED", "ACCEPTED", "RUNNING", "FINISHED", "FAILED", "KILLED"];
const FINAL_STATUSES: [&str; 5] = ["UNDEFINED", "SUCCEEDED", "FAILED", "KILLED", "ENDED"];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct YarnParameters {
    final_status: String,
    user: String,
    queue: String,
    name: String,
    application_types: String,
    application_tags: String,
    limit: Option<std::num::NonZeroUsize>,
    started_time_begin: Option<u64>,
    started_time_end: Option<u64>,
    finished_time_begin: Option<u64>,
    finished_time_end: Option<u64>,
}

impl YarnParameters {
    /// `states` may be repeated, as well as have commas.
    fn read(call: &Call) -> Result<(Self, Vec<&'static str>), ApiError> {
        let pairs: Vec<(String, String)> = call.query()?;
        let lists = pairs.iter().filter(|(key, _)| key == "state" || key == "states");
        let lists: Vec<_> =
            lists.map(|(_, list)| words("states", list, &STATES)).collect::<Result<_, _>>()?;
        Ok((call.query()?, lists.concat()))
    }

    fn wants_spark(&self) -> bool {
        self.application_types.is_empty()
            || items(&self.application_types).any(|kind| kind.eq_ignore_ascii_case(TYPE))
    }

    fn admits(&self, app: &AppView) -> bool {
        let is_between = |time: Time, begin: Option<u64>, end: Option<u64>| {
            (begin.unwrap_or(0)..=end.unwrap_or(u64::MAX)).contains(&time.millis().unsigned_abs())
        };
        self.wants_spark()
            && (self.application_tags.is_empty()
                || items(&self.application_tags).any(|tag| app.tags.has(tag)))
            && (self.name.is_empty() || app.is_named(&self.name))
            && is_between(started(app), self.started_time_begin, self.started_time_end)
            && is_between(app.ended.unwrap_or_default(), self.finished_time_begin, self.finished_time_end)
    }
}

/// YARN starts the clock at the first attempt's submission.
fn started(app: &AppView) -> Time {
    app.earlier_attempts.first().map_or(app.submitted, |first| first.submitted)
}

struct AppDescriber {
    report: Arc<Report>,
    policy: Arc<Policy>,
    cluster_id: Time,
}

impl AppDescriber {
    fn new(call: &Call, report: Arc<Report>) -> Self {
        Self { report, policy: call.site.policy(), cluster_id: call.site.started }
    }

    fn describe(&self, app: &AppView) -> Value {
        let has_ended = app.state.has_ended();
        // Hadoop gives -1 for what an application has once it has ended.
        let live = |amount: i64| if has_ended { -1 } else { amount };
        let (used, held) = (YarnResource::up(&app.used), YarnResource::up(&app.held));
        let share = |path: &str| {
            let queue = (!app.used.is_zero()).then(|| self.report.queue(path, &app.partition)).flatten();
            queue.map_or(0.0, |queue| percent(&self.policy, &app.used, &queue.view.guarantee))
        };
        let runs = || app.earlier_attempts.iter().map(|run| &**run).chain([app]);
        let spent = runs().map(|run| run.spent).reduce(|sum, spent| sum.plus(spent)).unwrap_or_default();
        let failure = describe_exits(&app.exits).filter(|_| app.state == AppState::Failed);
        let mut fields = json!({
            "id": app.id,
            "uid": app.uid,
            "namespace": app.namespace,
            "name": app.name,
            "user": app.user,
            "queue": app.queue,
            "state": app.state,
            "finalStatus": app.final_status,
            "progress": app.progress(self.report.at),
            "diagnostics": failure.as_deref().or(app.diagnostics.as_deref()).unwrap_or_default(),
            "clusterId": self.cluster_id,
            "applicationType": TYPE,
            "applicationTags": app.tags.0.join(","),
            "priority": app.priority,
            "startedTime": started(app),
            "launchTime": runs().find_map(|run| run.started).unwrap_or_default(),
            "finishedTime": app.ended.unwrap_or_default(),
            "elapsedTime": app.ended.unwrap_or(self.report.at).since(started(app)).as_millis() as u64,
            "allocatedMB": live(used.memory),
            "allocatedVCores": live(used.cores),
            "reservedMB": live(held.memory),
            "reservedVCores": live(held.cores),
            "runningContainers": live(app.granted_pods),
            "memorySeconds": spent.memory_mib_seconds,
            "vcoreSeconds": spent.core_seconds,
            "queueUsagePercentage": share(&app.queue),
            "clusterUsagePercentage": share(ROOT),
            "unmanagedApplication": app.client_mode,
            "appNodeLabelExpression": label(&app.partition),
        });
        let (ui, history) = (app.links.ui.as_ref(), app.links.history.as_ref());
        let tracking = ui.map(|url| ("ApplicationMaster", url)).or(history.map(|url| ("History", url)));
        fields["trackingUI"] = tracking.map_or("UNASSIGNED", |(kind, _)| kind).into();
        for (key, url) in
            [("trackingUrl", tracking.map(|(_, url)| url)), ("amContainerLogs", app.links.logs.as_ref())]
        {
            url.into_iter().for_each(|url| fields[key] = json!(url));
        }
        fields
    }
}

/// Describes each application only as it is written: a tree of 10,000 would take 50 MB.
struct Listing(AppDescriber, Vec<Arc<AppView>>);

impl Serialize for Listing {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.1.iter().map(|app| self.0.describe(app)))
    }
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Wrapped<T> {
    Apps(T),
    App(T),
}

pub async fn list(call: Call) -> YarnResult {
    let (report, visible) = call.apps().await?;
    let (asked, states) = YarnParameters::read(&call)?;
    let statuses = words("finalStatus", &asked.final_status, &FINAL_STATUSES)?;
    let filter =
        Filter { queues: at_most_one(&asked.queue), users: at_most_one(&asked.user), ..Filter::default() };
    let describer = AppDescriber::new(&call, report);
    let make = move || {
        let is_picked = |app: &&Arc<AppView>| {
            visible.shows(app)
                && (states.is_empty() || states.contains(&app.state.into()))
                && (statuses.is_empty() || statuses.contains(&app.final_status.as_str()))
                && asked.admits(app)
                && filter.admits(app)
        };
        let limit = asked.limit.map_or(usize::MAX, usize::from);
        let picked = describer.report.apps.iter().filter(is_picked).take(limit).cloned().collect();
        Wrapped::Apps(Wrapped::App(Listing(describer, picked)))
    };
    Ok(call.site.readers.json(make).await?)
}

pub async fn statistics(call: Call) -> YarnResult {
    let (report, visible) = call.apps().await?;
    let (asked, states) = YarnParameters::read(&call)?;
    let kind = match items(&asked.application_types).collect::<Vec<_>>()[..] {
        [] => "*".to_owned(),
        [kind] => kind.to_lowercase(),
        _ => return Err(ApiError::bad_request("applicationTypes takes one type at most").into()),
    };
    let make = move || {
        let item = |state: &str| {
            let is_counted = |app: &&Arc<AppView>| <&str>::from(app.state) == state && visible.shows(app);
            let count = if asked.wants_spark() { report.apps.iter().filter(is_counted).count() } else { 0 };
            json!({"state": state, "type": kind, "count": count})
        };
        let wanted = STATES.into_iter().filter(|state| states.is_empty() || states.contains(state));
        json!({"appStatInfo": {"statItem": Value::from_iter(wanted.map(item))}})
    };
    Ok(call.site.readers.json(make).await?)
}

async fn show(call: &Call, id: &str, describe: impl FnOnce(&AppDescriber, &AppView) -> Value) -> YarnResult {
    let (report, app) = call.app(id, None).await?;
    Ok(Json(describe(&AppDescriber::new(call, report), &app)).into_response())
}

pub async fn one(call: Call, Path(id): Path<String>) -> YarnResult {
    show(&call, &id, |describer, app| json!({"app": describer.describe(app)})).await
}

pub async fn state(call: Call, Path(id): Path<String>) -> YarnResult {
    show(&call, &id, |_, app| json!({"state": app.state})).await
}

pub async fn queue(call: Call, Path(id): Path<String>) -> YarnResult {
    show(&call, &id, |_, app| json!({"queue": app.queue})).await
}

pub async fn priority(call: Call, Path(id): Path<String>) -> YarnResult {
    show(&call, &id, |_, app| json!({"priority": app.priority})).await
}

pub async fn attempts(call: Call, Path(id): Path<String>) -> YarnResult {
    let attempt = |run: &AppView| {
        json!({
            "id": run.source.as_ref().map_or(1, |source| source.attempt),
            "appAttemptId": run.uid,
            "startTime": run.submitted,
            "finishedTime": run.ended.unwrap_or_default(),
            "containerId": run.driver_pod.as_deref().unwrap_or_default(),
            "logsLink": run.links.logs.as_deref().unwrap_or_default(),
            "appAttemptState": match run.state {
                AppState::Accepted if run.granted.is_some() => "ALLOCATED",
                AppState::Accepted => "SCHEDULED",
                state => state.into(),
            },
        })
    };
    show(&call, &id, |_, app| {
        let runs = app.earlier_attempts.iter().map(|run| &**run).chain([app]);
        json!({"appAttempts": {"appAttempt": Value::from_iter(runs.map(attempt))}})
    })
    .await
}

/// Gives the order that `read` makes of the body's one field.
async fn order<T: DeserializeOwned>(
    call: &Call,
    id: &str,
    (body, field, example): (&[u8], &str, &str),
    read: impl FnOnce(T) -> Option<Order>,
) -> Result<(Arc<AppView>, Result<Amendment, OrderError>), ApiError> {
    let who = call.identity().await?;
    let value =
        serde_json::from_slice::<Value>(body).ok().and_then(|body| T::deserialize(body.get(field)?).ok());
    let order = value
        .and_then(read)
        .ok_or_else(|| ApiError::bad_request(format!("send {{\"{field}\": {example}}}")))?;
    let (_, app) = call.app(id, Some(&who.requester)).await?;
    let outcome = give_order(&call.site.replica, &app, order, &who.requester).await;
    Ok((app, outcome))
}

/// As in Hadoop: 202 while the application is going, and 200 once it has ended in any way.
pub async fn kill(call: Call, Path(id): Path<String>, body: Bytes) -> YarnResult {
    let read = |state: String| (state == "KILLED").then_some(Order::Kill);
    let (app, outcome) = order(&call, &id, (&body, "state", "\"KILLED\""), read).await?;
    let status = match outcome {
        _ if app.state.has_ended() => StatusCode::OK,
        Ok(_) | Err(OrderError::Refused(Refusal::NotLive)) => StatusCode::ACCEPTED,
        Err(error) => return Err(ApiError::from(error).into()),
    };
    Ok((status, Json(json!({"state": app.state}))).into_response())
}

pub async fn move_to(call: Call, Path(id): Path<String>, body: Bytes) -> YarnResult {
    let (_, outcome) =
        order(&call, &id, (&body, "queue", "NAME"), |queue: Name| Some(Order::Move { queue })).await?;
    Ok(Json(json!({"queue": outcome.map_err(ApiError::from)?.queue})).into_response())
}

pub async fn set_priority(call: Call, Path(id): Path<String>, body: Bytes) -> YarnResult {
    // Hadoop takes the number in quotes too.
    let read = |value: Value| {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        text.parse().ok().map(|priority| Order::Priority { priority })
    };
    let (_, outcome) = order(&call, &id, (&body, "priority", "NUMBER"), read).await?;
    Ok(Json(json!({"priority": outcome.map_err(ApiError::from)?.priority})).into_response())
}
