//! The routes under `/api/v1`, and those of them that are not about applications.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::apps;
use super::call::Call;
use super::error::ApiError;
use super::site::Site;
use crate::kubernetes::now;
use crate::policy::DEFAULT_PARTITION;
use crate::policy::names::full_path;
use crate::policy::text::quoted;
use crate::report::queue_settings;
use crate::report::usage::{CSV_TYPE, UsageParameters};

#[derive(Serialize)]
struct List<T> {
    items: Vec<T>,
}

pub fn router() -> Router<Arc<Site>> {
    Router::new()
        .route("/api/v1/status", get(status))
        .route("/api/v1/session", get(session))
        .route("/api/v1/queues", get(queues))
        .route("/api/v1/queues/{path}", get(queue))
        .route("/api/v1/apps", get(apps::list))
        .route("/api/v1/apps/{name}", get(apps::one))
        .route("/api/v1/apps/{name}/queues", get(apps::move_targets))
        .route("/api/v1/apps/{name}/orders", post(apps::order))
        .route("/api/v1/nodes", get(nodes))
        .route("/api/v1/usage", get(usage))
        .route("/api/v1/policy", get(policy))
}

/// This replica's own state, which names no queue or user.
async fn status(State(site): State<Arc<Site>>) -> Json<Value> {
    let (replica, leadership) = (&site.replica, site.replica.state().leadership);
    Json(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "leader": leadership.holder,
        "term": leadership.term,
        "deciding": replica.is_deciding(),
        "drift": replica.drift(),
    }))
}

/// Who the caller is, and what every page has to warn of.
async fn session(call: Call) -> Result<Json<Value>, ApiError> {
    let (sees_all, replica) = (call.sees_all().await?, &call.site.replica);
    let identity = call.identity().await.ok();
    let has_policy_error = replica.policy_state.lock().error.is_some();
    Ok(Json(json!({
        "user": identity.as_ref().map(|identity| &identity.requester.user),
        "seesAll": sees_all,
        "deciding": replica.is_deciding(),
        "hasPolicy": replica.has_policy(),
        "hasPolicyError": has_policy_error,
        "version": env!("CARGO_PKG_VERSION"),
        "at": now(),
    })))
}

async fn queues(call: Call) -> Result<Response, ApiError> {
    let report = call.full_report().await?;
    call.site.readers.json(move || List { items: report.queues.to_vec() }).await
}

#[derive(Deserialize)]
struct InPartition {
    partition: Option<String>,
}

async fn queue(call: Call, Path(name): Path<String>) -> Result<Response, ApiError> {
    let (report, path, site) = (call.full_report().await?, full_path(&name), call.site.clone());
    let partition = call.query::<InPartition>()?.partition.unwrap_or_else(|| DEFAULT_PARTITION.to_owned());
    let found = report.queue(&path, &partition).cloned().ok_or_else(|| {
        let (name, partition) = (quoted(&name), quoted(&partition));
        ApiError::not_found(format!("partition {partition} has no queue {name}; /api/v1/queues lists them"))
    })?;
    let make = move || {
        json!({
            "queue": report.with_users(&found),
            "heldFor": report.held_for(&found),
            "settings": queue_settings(&site.policy(), &path),
            "trend": site.trends.lock().of(&path, &partition),
        })
    };
    call.site.readers.json(make).await
}

async fn nodes(call: Call) -> Result<Response, ApiError> {
    let report = call.full_report().await?;
    call.site.readers.json(move || List { items: report.nodes.to_vec() }).await
}

async fn usage(call: Call) -> Result<Response, ApiError> {
    call.require_viewer().await?;
    call.site.require_serving()?;
    let parameters = call.query::<UsageParameters>()?;
    let query = parameters.query().map_err(ApiError::bad_request)?;
    let _turn = call.site.usage_turn.lock().await;
    let table = call.site.replica.usage(query).await;
    let table = table.map_err(|error| ApiError::unavailable(format!("the bill cannot be read: {error}")))?;
    if parameters.wants_csv() {
        call.site.readers.text(CSV_TYPE, move || Ok::<_, Infallible>(table.csv())).await
    } else {
        call.site.readers.json(move || table).await
    }
}

async fn policy(call: Call) -> Result<Response, ApiError> {
    call.require_viewer().await?;
    let (state, policy) = (call.site.replica.policy_state.lock().clone(), call.site.policy());
    let make = move || {
        let warnings: Vec<_> = policy.warnings.iter().map(ToString::to_string).collect();
        json!({"text": state.text, "since": state.since, "error": state.error, "warnings": warnings})
    };
    call.site.readers.json(make).await
}
