//! The plain HTTP port: probes, and a read-only JSON view of queues and applications.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use axum::{Json, Router};
use serde::Serialize;

use crate::cluster::Cluster;
use crate::report::Report;

const INDEX: &str = "Sparkyard\n\n/api/v1/queues\n/api/v1/apps\n/api/v1/status\n/healthz\n/readyz\n";

#[derive(Serialize)]
struct List<T> {
    items: Vec<T>,
}

/// Queue and user names are not for everyone, so the API is closed without `anonymous_read`.
pub fn router(cluster: Arc<Cluster>, anonymous_read: bool) -> Router {
    Router::new()
        .route("/", get(INDEX))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(async |State(cluster): State<Arc<Cluster>>| when_ready(&cluster, || "ok\n")))
        .route("/api/v1/queues", list(anonymous_read, |report| report.queues.clone()))
        .route("/api/v1/apps", list(anonymous_read, |report| report.apps.clone()))
        .route("/api/v1/status", get(status))
        .with_state(cluster)
}

/// This replica's own state, which names no queue or user.
async fn status(State(cluster): State<Arc<Cluster>>) -> Json<serde_json::Value> {
    let standing = cluster.standing();
    Json(serde_json::json!({
        "version": env!("CARGO_PKG_VERSION"),
        "leader": standing.holder,
        "term": standing.term,
        "deciding": cluster.is_deciding(),
        "drift": cluster.drift.load(std::sync::atomic::Ordering::Relaxed),
    }))
}

fn when_ready<R: IntoResponse>(cluster: &Cluster, answer: impl FnOnce() -> R) -> Response {
    if cluster.is_serving() {
        answer().into_response()
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "starting or stopping\n").into_response()
    }
}

fn list<T: Serialize + 'static>(is_open: bool, read: fn(&Report) -> Vec<T>) -> MethodRouter<Arc<Cluster>> {
    get(move |State(cluster): State<Arc<Cluster>>| async move {
        if !is_open {
            return (
                StatusCode::FORBIDDEN,
                "the API is closed; start sparkyard serve with --anonymous-read\n",
            )
                .into_response();
        }
        let report = cluster.report_now().await;
        when_ready(&cluster, || Json(List { items: read(&report) }))
    })
}
