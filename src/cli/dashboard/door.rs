//! Who may use the local port, on which every request has the rights of the kubeconfig.
//!
//! Every path begins with a secret, which other users of the machine and other sites do not know. A cookie
//! would not do, since browsers send it to every port of a host.

use anyhow::anyhow;
use axum::Router;
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri, header};
use axum::response::IntoResponse;
use ring::rand::{SystemRandom, generate};
use tower::ServiceExt;

use crate::policy::names::short_hash;

pub fn new_secret() -> anyhow::Result<String> {
    let bytes: [u8; 16] =
        generate(&SystemRandom::new()).map_err(|_| anyhow!("the system has no random numbers"))?.expose();
    Ok(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
}

/// Serves `site` below the secret.
pub fn guard(site: Router, secret: &str) -> Router {
    let hash = short_hash(secret, 32);
    Router::new().fallback(async move |mut request: Request| {
        let mut response = match check(request.uri(), request.headers(), &hash) {
            Ok(inner) => {
                *request.uri_mut() = inner;
                site.oneshot(request).await.into_response()
            }
            Err(cause) => (StatusCode::FORBIDDEN, format!("{cause}\n")).into_response(),
        };
        for (name, value) in
            [(header::CACHE_CONTROL, "no-store"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")]
        {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        response
    })
}

/// The address without the secret. Hashes are compared, so the time that this takes gives nothing away.
fn check(uri: &Uri, headers: &HeaderMap, secret_hash: &str) -> Result<Uri, &'static str> {
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    // Any other name may be a site that has made itself resolve to this machine. A tunnel changes the port.
    if !["127.0.0.1", "localhost"].contains(&host.rsplit_once(':').map_or(host, |(name, _)| name)) {
        return Err("this port answers only to the names 127.0.0.1 and localhost");
    }
    if headers.get(header::ORIGIN).is_some_and(|origin| *origin != format!("http://{host}")) {
        return Err("this port takes no requests from other sites");
    }
    let whole = uri.path_and_query().and_then(|whole| whole.as_str().strip_prefix('/')?.split_once('/'));
    let inner = whole.filter(|(secret, _)| short_hash(secret, 32) == secret_hash);
    inner
        .and_then(|(_, rest)| format!("/{rest}").parse().ok())
        .ok_or("use the whole address that the command printed")
}
