//! Passes the calls that only the leader can answer on to it, over mutual TLS.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use parking_lot::Mutex;
use rustls::pki_types::ServerName;

use crate::kubernetes::Replica;
use crate::webhook::LeaderTimeouts;
use crate::{extender, web, webhook};

/// Keeps a call from going round in circles while replicas disagree about the leader.
const FORWARDED: &str = "x-sparkyard-forwarded";
/// Leaves kube-scheduler, which waits 5 s, time for an answer of this replica's own.
const DEADLINE: Duration = Duration::from_secs(2);
/// The leader may have to ask the API server about the caller first.
const WEB_DEADLINE: Duration = Duration::from_secs(5);

const RETRY_AFTER: Duration = Duration::from_millis(200);

pub struct Forwarder {
    pub(super) replica: Arc<Replica>,
    name: ServerName<'static>,
    client: Mutex<Option<Client<HttpsConnector<HttpConnector>, Body>>>,
}

impl Forwarder {
    pub fn new(replica: Arc<Replica>, name: ServerName<'static>) -> Self {
        Self { replica, name, client: Mutex::default() }
    }

    pub fn use_certificate(&self, config: rustls::ClientConfig) {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let name = FixedServerNameResolver::new(self.name.clone());
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(config)
            .https_only()
            .with_server_name_resolver(name)
            .enable_http1()
            .wrap_connector(tcp);
        *self.client.lock() = Some(Client::builder(TokioExecutor::new()).build(connector));
    }

    /// The caller's token travels as it came, and the leader checks it: a peer is never believed about who asks.
    async fn ask_leader(&self, head: &Parts, body: &Bytes) -> Option<Response> {
        let (leader, client) = (self.replica.other_leader()?, self.client.lock().clone()?);
        let uri = format!("https://{leader}{}", head.uri.path_and_query()?);
        let mut request = Request::builder().method(&head.method).uri(uri).header(FORWARDED, "1");
        if !web::is_leaders(head.uri.path()) {
            let (head, body) =
                client.request(request.body(body.clone().into()).ok()?).await.ok()?.into_parts();
            return Some(Response::from_parts(
                head,
                to_bytes(Body::new(body), usize::MAX).await.ok()?.into(),
            ));
        }
        for name in [header::AUTHORIZATION, header::CONTENT_TYPE] {
            if let Some(value) = head.headers.get(&name) {
                request = request.header(name, value);
            }
        }
        // A list can be large, so it is passed on as it comes.
        Some(client.request(request.body(body.clone().into()).ok()?).await.ok()?.map(Body::new))
    }

    /// `None` once the patience has run out, or this replica leads itself.
    async fn insist(&self, head: &Parts, body: &Bytes, patience: LeaderTimeouts) -> Option<Response> {
        let give_up = Instant::now() + patience.for_leader;
        loop {
            if let Ok(Some(response)) =
                tokio::time::timeout(patience.for_answer, self.ask_leader(head, body)).await
            {
                return Some(response);
            }
            if Instant::now() >= give_up || self.replica.decides_within(RETRY_AFTER).await {
                return None;
            }
        }
    }

    /// Without a leader in reach, this replica's own handlers give the safe answer.
    async fn route(&self, request: Request, next: Next) -> Response {
        let path = request.uri().path();
        let is_web = web::is_leaders(path);
        // After a panic the ledger is empty for a moment, and nothing may be admitted on that.
        if matches!(path, "/mutate" | "/validate") {
            self.replica.ready().await;
        }
        if self.replica.is_deciding() || request.headers().contains_key(FORWARDED) {
            return next.run(request).await;
        }
        let is_review = webhook::may_need_leader(&self.replica, path);
        let is_leaders = is_review || is_web || path == "/orders" || path.starts_with("/extender/");
        if !is_leaders {
            return next.run(request).await;
        }
        let (head, body) = request.into_parts();
        let (max_body, deadline) = match () {
            () if is_web => (web::MAX_BODY_BYTES, WEB_DEADLINE),
            () if is_review => (webhook::MAX_BODY_BYTES, DEADLINE),
            () => (extender::MAX_BODY_BYTES, DEADLINE),
        };
        let Ok(body) = to_bytes(body, max_body).await else {
            return (StatusCode::PAYLOAD_TOO_LARGE, "the body is too large or was cut off\n").into_response();
        };
        let patience = if is_review {
            webhook::needs_leader(&self.replica, head.uri.path(), &body)
        } else {
            Some(LeaderTimeouts::once(deadline))
        };
        if let Some(patience) = patience
            && let Some(response) = self.insist(&head, &body, patience).await
        {
            return response;
        }
        next.run(Request::from_parts(head, body.into())).await
    }
}

pub async fn to_leader(State(forwarder): State<Arc<Forwarder>>, request: Request, next: Next) -> Response {
    let is_http1 = request.version() < axum::http::Version::HTTP_2;
    let mut response = forwarder.route(request, next).await;
    // A client that kept the connection would send its next call just as the port closes.
    if is_http1 && forwarder.replica.state().leadership.resigning.is_some() {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}
