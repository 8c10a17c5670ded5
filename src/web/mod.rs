//! The HTTP port: the dashboard, the JSON API, YARN's REST API, the metrics and the probes.
//!
//! A handler gets the report only through a [`call::Call`], which checks the caller's rights. A
//! [`renderer::Renderer`] builds large responses away from the threads that serve admission.

mod api;
mod apps;
mod call;
mod error;
mod metrics;
mod pages;
mod renderer;
mod sampler;
mod site;
mod yarn;

use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::{HeaderValue, header};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::get;

pub use sampler::run as keep_trends;
pub use site::Site;

use error::ApiError;

/// The largest body is an order that names a queue.
pub const MAX_BODY_BYTES: usize = 16 << 10;

/// Trusted Types make the browser refuse to parse any string as markup.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

/// Whether only the leader has the whole answer to a request for this path.
pub fn is_leaders(path: &str) -> bool {
    path.starts_with("/ws/v1/") || path.starts_with("/api/v1/") && path != "/api/v1/status"
}

/// Refuses a request that brings a token over the network in plain HTTP, if its route would use the
/// token.
pub fn refuse_token(request: &Request) -> Option<Response> {
    let path = request.uri().path();
    call::bearer_token(request.headers()).filter(|_| is_leaders(path))?;
    let error = ApiError::forbidden(
        "this token came over plain HTTP, where the network can read it, and was not used; \
         use https:// on this same port, or kubectl port-forward, and replace the token",
    );
    Some(if path.starts_with("/ws/") {
        yarn::RemoteException::from(error).into_response()
    } else {
        error.into_response()
    })
}

pub fn router(site: Arc<Site>) -> Router {
    let ready = async |State(site): State<Arc<Site>>| {
        site.require_serving().map(|()| "ok\n").map_err(|error| (error.status, error.message + "\n"))
    };
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics::scrape))
        .merge(pages::router())
        .merge(api::router())
        .merge(yarn::router())
        .fallback(async || ApiError::not_found("there is no such route; docs/reference.md lists them"))
        .layer(map_response(add_security_headers))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(site)
}

async fn add_security_headers(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
