//! The admission webhook. Each route decodes an AdmissionReview, calls one handler, and encodes its
//! verdict.
//!
//! `/mutate` gives a new Spark pod its queue, user, images and size. `/validate` checks the final pod,
//! later changes to it, and the ConfigMaps of drivers and of the policy. Both also take the resources of
//! Spark operators. `/orders` authorises a kill, a move or a change of priority. `/observe` only notes who
//! submits a job in an observed namespace.
//!
//! The rules themselves are pure functions in [`crate::spark`]. The handlers here look up what those
//! need.

mod bindings;
mod config_maps;
mod identify;
mod leader;
mod limits;
mod mutate;
mod operators;
mod orders;
mod preview;
mod review;
mod seal;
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

use crate::json::{MAX_VALUES, count_values};
use crate::kubernetes::{LOOKUP_DEADLINE, QUICK_DEADLINE, Replica};
use crate::policy::Role;
use crate::spark::pod::role_in;
use crate::spark::workloads;
use review::{Allowed, Request, Review, Verdict};

/// An update's review holds two objects, and the API server takes up to 3 MiB for each.
pub const MAX_BODY_BYTES: usize = 8 << 20;

pub fn router(replica: Arc<Replica>) -> Router {
    let add = |router: Router<_>, route: Route| {
        router.route(route.path(), post(move |State(replica), body| handle(replica, route, body)))
    };
    let routes = [Route::Mutate, Route::Validate, Route::Orders, Route::Observe];
    routes
        .into_iter()
        .fold(Router::new(), add)
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(replica)
}

#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase", prefix = "/")]
enum Route {
    Mutate,
    Validate,
    /// Orders have a route of their own, so that an older release, which lacks it, refuses them all.
    Orders,
    Observe,
}

impl Route {
    fn path(self) -> &'static str {
        self.into()
    }
}

async fn handle(replica: Arc<Replica>, route: Route, body: Bytes) -> Response {
    if body.len() > MAX_VALUES && count_values(&body) > MAX_VALUES {
        return (StatusCode::PAYLOAD_TOO_LARGE, format!("the review has more than {MAX_VALUES} values\n"))
            .into_response();
    }
    // UTF-8 is checked once here, so that the parser need not check each string.
    match str::from_utf8(&body).map_err(serde::de::Error::custom).and_then(serde_json::from_str) {
        Ok(Review { mut request }) => {
            let is_skipped =
                matches!(route, Route::Mutate | Route::Validate) && !is_enforced(&replica, &request).await;
            request.set_mode(replica.mode_of(&request.namespace).unwrap_or_default());
            let verdict = match route {
                _ if is_skipped => Ok(Allowed::default()),
                Route::Mutate => mutation(&replica, &request).await,
                Route::Validate => validation(&replica, &request).await,
                Route::Orders => orders::authorise(&replica, &request).await,
                Route::Observe => Ok(observation(&replica, &request)),
            };
            if !request.dry_run {
                replica.metrics.note_admission(route.path(), verdict.as_ref().err());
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

/// Allows every request as it is.
fn observation(replica: &Replica, request: &Request) -> Allowed {
    if let Ok(Some((pod, _))) = request.spark_pod()
        && !request.dry_run
    {
        replica.update(|controller| controller.note_submitter(&pod, request.sender()));
    }
    Allowed::default()
}

/// The API server sends only the requests of enforced namespaces, but it may see a new mode a moment
/// before or after this replica. A pod that is left alone then is adopted once both agree.
async fn is_enforced(replica: &Replica, request: &Request) -> bool {
    let is_policy =
        request.namespace == replica.options.namespace && request.resource.resource == "configmaps";
    let patience =
        if role_in(&request.object) == Some(Role::Driver) { LOOKUP_DEADLINE } else { QUICK_DEADLINE };
    is_policy || replica.enforces(&request.namespace, patience).await
}

async fn mutation(replica: &Replica, request: &Request) -> Verdict {
    if let Some(kind) = request.operator_kind() {
        return operators::resources::mutate(replica, request, kind).await;
    }
    match (request.resource.resource.as_str(), request.sub_resource.as_str(), request.operation.as_str()) {
        ("pods", "", "CREATE") => {
            identify::report_refusal(replica, request, mutate::new_pod(replica, request).await).await
        }
        ("statefulsets" | "deployments" | "replicasets", "", "CREATE" | "UPDATE") => {
            let (object, is_replica_set) = (&request.object, request.resource.resource == "replicasets");
            let stamped = workloads::stamped(object, &request.old_object, is_replica_set, &request.sender());
            Ok(stamped.map(|stamped| Allowed::changing(object, &stamped)).unwrap_or_default())
        }
        ("configmaps", "", "CREATE" | "UPDATE") => config_maps::complete(replica, request).await,
        ("pods", "binding", "CREATE") | ("bindings", "", "CREATE") => {
            Ok(bindings::drop_copies(replica, request).await)
        }
        _ => Ok(Allowed::default()),
    }
}

async fn validation(replica: &Replica, request: &Request) -> Verdict {
    if let Some(kind) = request.operator_kind() {
        return operators::resources::validate(replica, request, kind).await;
    }
    match (request.resource.resource.as_str(), request.sub_resource.as_str(), request.operation.as_str()) {
        ("pods", "", "CREATE") => {
            identify::report_refusal(replica, request, validate::new_pod(replica, request).await).await
        }
        ("pods", _, "UPDATE") => validate::changed_pod(replica, request),
        ("configmaps", "", "CREATE" | "UPDATE") => config_maps::check(replica, request).await,
        _ => Ok(Allowed::default()),
    }
}
