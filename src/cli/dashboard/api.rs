//! The routes of the JSON API that the dashboard's pages call.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use super::source::Source;
use crate::allocator::Order;
use crate::cli::orders;
use crate::cli::session::{self, NoReport, failure, is_stale};
use crate::kubernetes::now;
use crate::policy::DEFAULT_PARTITION;
use crate::policy::names::full_path;
use crate::policy::text::quoted;
use crate::report::usage::{CSV_TYPE, UsageParameters};
use crate::report::{self, AppParameters, AppQuery, AppView, Report};

const PODS_SHOWN: usize = 500;

type Shared = State<Arc<Source>>;
type Answer = Result<Json<Value>, Failure>;

struct Failure(StatusCode, String);

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"code": self.0.as_u16(), "message": self.1}))).into_response()
    }
}

impl From<NoReport> for Failure {
    fn from(cause: NoReport) -> Self {
        let is_forbidden = matches!(cause, NoReport::Forbidden(_));
        Self(if is_forbidden { StatusCode::FORBIDDEN } else { StatusCode::BAD_GATEWAY }, cause.to_string())
    }
}

#[derive(Default, Deserialize)]
struct Scope {
    namespace: Option<String>,
    partition: Option<String>,
}

pub fn router(source: Arc<Source>) -> Router {
    let items = |pick: fn(&Report) -> Value| {
        get(async move |State(source): Shared| -> Answer {
            Ok(Json(json!({"items": pick(&*source.report().await?)})))
        })
    };
    Router::new()
        .route("/api/v1/session", get(about_session))
        .route("/api/v1/queues", items(|report| json!(report.queues)))
        .route("/api/v1/nodes", items(|report| json!(report.nodes)))
        .route("/api/v1/usage", get(usage))
        .route("/api/v1/queues/{path}", get(queue))
        .route("/api/v1/apps", get(apps))
        .route("/api/v1/apps/{name}", get(app))
        .route("/api/v1/apps/{name}/queues", get(move_targets))
        .route("/api/v1/apps/{name}/orders", post(order))
        .route("/api/v1/policy", get(policy))
        .with_state(source)
}

async fn about_session(State(source): Shared) -> Answer {
    let report = match source.report().await {
        Err(NoReport::Forbidden(_)) => None,
        report => Some(report?),
    };
    let policy = source.policy().await.ok();
    Ok(Json(json!({
        "user": source.user,
        "seesAll": report.is_some(),
        "deciding": report.is_none_or(|report| !is_stale(&report)),
        "hasPolicy": policy.as_ref().is_none_or(|stored| stored.in_force.is_some()),
        "hasPolicyError": policy.is_some_and(|stored| stored.error.is_some()),
        "version": env!("CARGO_PKG_VERSION"),
        "at": now(),
    })))
}

async fn queue(State(source): Shared, Path(name): Path<String>, Query(scope): Query<Scope>) -> Answer {
    let (report, path) = (source.report().await?, full_path(&name));
    let partition = scope.partition.as_deref().unwrap_or(DEFAULT_PARTITION);
    let queue = report.queue(&path, partition);
    let queue = queue
        .ok_or_else(|| Failure(StatusCode::NOT_FOUND, format!("there is no queue {}", quoted(&name))))?;
    let stored = source.policy().await.ok();
    let in_force = stored.as_ref().and_then(|stored| stored.in_force.as_ref());
    let settings = in_force.map(|version| report::queue_settings(&version.policy, &path));
    let (held_for, mut queue) = (report.held_for(queue), json!(report.with_users(queue)));
    // The page lists a leaf's settings, which only those know who may read the policy.
    if settings.is_none() {
        queue["leaf"] = false.into();
    }
    let trend = source.trends.lock().of(&path, partition);
    Ok(Json(
        json!({"queue": queue, "heldFor": held_for, "settings": settings.unwrap_or(json!({})), "trend": trend}),
    ))
}

async fn usage(
    State(source): Shared,
    Query(parameters): Query<UsageParameters>,
) -> Result<Response, Failure> {
    let query = parameters.query().map_err(|message| Failure(StatusCode::BAD_REQUEST, message))?;
    let table = source.usage(query).await?;
    Ok(match parameters.wants_csv() {
        true => ([(header::CONTENT_TYPE, CSV_TYPE)], table.csv()).into_response(),
        false => Json(table).into_response(),
    })
}

async fn policy(State(source): Shared) -> Answer {
    let stored = source.policy().await.map_err(|cause| Failure(StatusCode::FORBIDDEN, cause))?;
    let in_force = stored.in_force.as_ref();
    let warnings: Vec<_> =
        in_force.iter().flat_map(|it| &it.policy.warnings).map(ToString::to_string).collect();
    Ok(Json(
        json!({"text": in_force.map(|it| &it.text), "since": now(), "error": stored.error, "warnings": warnings}),
    ))
}

/// All jobs, or for a user who may not read the status, those of one namespace.
async fn visible(source: &Source, scope: &Scope) -> Result<Arc<Report>, Failure> {
    let namespace = scope.namespace.as_deref().map(session::namespace).transpose();
    let namespace = namespace.map_err(|cause| Failure(StatusCode::BAD_REQUEST, cause.to_owned()))?;
    match source.report().await {
        Err(NoReport::Forbidden(_)) => source.report_from_pods(namespace.as_deref()).await.map_err(|error| {
            let status =
                if error.code() == Some(403) { StatusCode::FORBIDDEN } else { StatusCode::BAD_GATEWAY };
            Failure(status, format!("{}; name your namespace with -n", failure("list pods", &error)))
        }),
        report => Ok(report?),
    }
}

fn is_in(scope: &Scope, app: &AppView) -> bool {
    scope.namespace.as_ref().is_none_or(|namespace| **namespace == *app.namespace)
}

async fn apps(
    State(source): Shared,
    Query(scope): Query<Scope>,
    Query(asked): Query<AppParameters>,
) -> Answer {
    let query = AppQuery::new(asked).map_err(|cause| Failure(StatusCode::BAD_REQUEST, cause))?;
    let report = visible(&source, &scope).await?;
    Ok(Json(json!(query.page(report.apps.iter().filter(|app| is_in(&scope, app))))))
}

/// The pages name a job by its UID, which nobody can give to another job.
async fn find(source: &Source, uid: &str, scope: &Scope) -> Result<(Arc<Report>, Arc<AppView>), Failure> {
    let report = visible(source, scope).await?;
    let is_it =
        |app: &&Arc<AppView>| [*app].into_iter().chain(&app.earlier_attempts).any(|run| *run.uid == *uid);
    let app = report.apps.iter().find(is_it).cloned();
    let app = app.ok_or_else(|| {
        Failure(StatusCode::NOT_FOUND, format!("no application has the uid {}", quoted(uid)))
    })?;
    Ok((report, app))
}

async fn app(State(source): Shared, Path(uid): Path<String>, Query(scope): Query<Scope>) -> Answer {
    let (report, app) = find(&source, &uid, &scope).await?;
    let is_live = !app.state.has_ended();
    let pods =
        if is_live { report::pod_views(&source.ledger_of(&app).await, &app, PODS_SHOWN) } else { Vec::new() };
    // The webhook says whether the user may give an order, once it is given.
    Ok(Json(
        json!({"app": app, "why": report.why(&app), "pods": pods, "mayOrder": is_live && app.observed.is_none()}),
    ))
}

/// Only the leader knows which of them would take the job, and says so when the order is given.
async fn move_targets(State(source): Shared, Path(uid): Path<String>, Query(scope): Query<Scope>) -> Answer {
    let (report, app) = find(&source, &uid, &scope).await?;
    let items = report.other_leaves(&app).map(|queue| json!({"queue": queue, "refusal": null}));
    Ok(Json(json!({"items": Value::from_iter(items), "checked": false})))
}

async fn order(State(source): Shared, Path(uid): Path<String>, Json(order): Json<Order>) -> Answer {
    let (_, app) = find(&source, &uid, &Scope::default()).await?;
    let given = orders::give(&source.session, &app, &order).await;
    let amendment = given.map_err(|error| Failure(StatusCode::CONFLICT, format!("{error:#}")))?;
    let message = amendment.describe().1;
    Ok(Json(
        json!({"uid": app.uid, "queue": amendment.queue, "priority": amendment.priority, "message": message}),
    ))
}
