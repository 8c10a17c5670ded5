//! Times every request, under a fixed name for its route.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;

use crate::kubernetes::Replica;

const ROUTES: [&str; 9] = [
    "/mutate",
    "/validate",
    "/orders",
    "/extender/filter",
    "/extender/prioritize",
    "/extender/preempt",
    "/api/v1",
    "/ws/v1",
    "/metrics",
];

pub async fn measure(
    State((replica, port)): State<(Arc<Replica>, &'static str)>,
    request: Request,
    next: Next,
) -> Response {
    let route = ROUTES.into_iter().find(|route| request.uri().path().starts_with(route)).unwrap_or("other");
    let start = Instant::now();
    let response = next.run(request).await;
    let has_failed = response.status().is_server_error() || response.status() == StatusCode::REQUEST_TIMEOUT;
    replica.metrics.note_request(port, route, start.elapsed(), has_failed);
    response
}
