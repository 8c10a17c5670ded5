//! The admission webhook. Each route decodes an AdmissionReview, calls one handler, and encodes its
//! verdict.
//!
//! `/mutate` gives a new Spark pod its queue, user, images and size. `/validate` checks the final pod,
//! later changes to it, and the ConfigMaps of drivers and of the policy. Both also take the resources of
//! Spark operators. `/orders` authorises a kill, a move or a change of priority.
//!
//! The rules themselves are pure functions in [`crate::spark`]. The handlers here look up what those
//! need.

mod adopt;
mod bindings;
mod config_maps;
mod driver;
mod identify;
mod leader;
mod limits;
mod mutate;
mod operators;
mod orders;
mod review;
mod seal;
mod settle;
#[cfg(test)]
mod tests;
mod validate;

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};

pub use leader::{LeaderTimeouts, may_need_leader, needs_leader};
pub use settle::run as file_pods;

use crate::cluster::Cluster;
use crate::json::{MAX_VALUES, count_values};
use crate::spark::workloads;
use review::{Allowed, Request, Review, Verdict};

/// An update's review holds two objects, and the API server takes up to 3 MiB for each.
pub const MAX_BODY_BYTES: usize = 8 << 20;

pub fn router(cluster: Arc<Cluster>) -> Router {
    Router::new()
        .route(
            "/mutate",
            post(|State(cluster): State<Arc<Cluster>>, body: Bytes| async move {
                handle(&cluster, "/mutate", &body, async |request| mutation(&cluster, request).await).await
            }),
        )
        .route(
            "/validate",
            post(|State(cluster): State<Arc<Cluster>>, body: Bytes| async move {
                handle(&cluster, "/validate", &body, async |request| validation(&cluster, request).await)
                    .await
            }),
        )
        // Orders have a route of their own, so that an older release, which lacks it, refuses them all.
        .route(
            "/orders",
            post(|State(cluster): State<Arc<Cluster>>, body: Bytes| async move {
                handle(&cluster, "/orders", &body, async |request| orders::authorise(&cluster, request)).await
            }),
        )
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(cluster)
}

async fn handle(
    cluster: &Cluster,
    route: &'static str,
    body: &[u8],
    judge: impl AsyncFnOnce(&Request) -> Verdict,
) -> Response {
    if body.len() > MAX_VALUES && count_values(body) > MAX_VALUES {
        return (StatusCode::PAYLOAD_TOO_LARGE, format!("the review has more than {MAX_VALUES} values\n"))
            .into_response();
    }
    match serde_json::from_slice::<Review>(body) {
        Ok(Review { request }) => {
            let verdict = judge(&request).await;
            if !request.dry_run {
                cluster.meters.note_admission(route, verdict.as_ref().err());
            }
            Json(request.respond(verdict)).into_response()
        }
        Err(error) => {
            let place = format!("line {}, column {}", error.line(), error.column());
            (
                StatusCode::BAD_REQUEST,
                format!("the body is not an admission.k8s.io/v1 AdmissionReview with a request ({place})\n"),
            )
                .into_response()
        }
    }
}

async fn mutation(cluster: &Cluster, request: &Request) -> Verdict {
    if let Some(kind) = request.operator_kind() {
        return operators::resources::mutate(cluster, request, kind).await;
    }
    match (request.resource.resource.as_str(), request.sub_resource.as_str(), request.operation.as_str()) {
        ("pods", "", "CREATE") => {
            driver::report_refusal(cluster, request, mutate::new_pod(cluster, request).await).await
        }
        ("statefulsets" | "deployments" | "replicasets", "", "CREATE" | "UPDATE") => {
            let (object, is_replica_set) = (&request.object, request.resource.resource == "replicasets");
            let stamped = workloads::stamped(object, &request.old_object, is_replica_set, &request.sender());
            Ok(stamped.map(|stamped| Allowed::changing(object, &stamped)).unwrap_or_default())
        }
        ("configmaps", "", "CREATE" | "UPDATE") => config_maps::complete(cluster, request).await,
        ("pods", "binding", "CREATE") | ("bindings", "", "CREATE") => {
            Ok(bindings::drop_copies(cluster, request).await)
        }
        _ => Ok(Allowed::default()),
    }
}

async fn validation(cluster: &Cluster, request: &Request) -> Verdict {
    if let Some(kind) = request.operator_kind() {
        return operators::resources::validate(cluster, request, kind).await;
    }
    match (request.resource.resource.as_str(), request.sub_resource.as_str(), request.operation.as_str()) {
        ("pods", "", "CREATE") => {
            driver::report_refusal(cluster, request, validate::new_pod(cluster, request).await).await
        }
        ("pods", _, "UPDATE") => validate::changed_pod(cluster, request),
        ("configmaps", "", "CREATE" | "UPDATE") => config_maps::check(cluster, request).await,
        _ => Ok(Allowed::default()),
    }
}
