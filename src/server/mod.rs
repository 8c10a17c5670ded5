//! The running server: its four ports, its tasks, and the order in which they start and stop.

mod bounds;
mod forward;
mod optional_tls;
#[cfg(feature = "bench")]
pub mod stack;
mod timing;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::http::StatusCode;
use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::IntoMakeService;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use axum_server::{Handle, Server};
use hyper_util::rt::TokioTimer;
use rustls::ServerConfig;
use rustls::pki_types::ServerName;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::timeout::TimeoutLayer;
use tracing::info;

use crate::kubernetes::{CertificateRotation, Replica};
use crate::tls::Material;
use crate::{extender, web, webhook};
use bounds::{Bodies, Connections};
use forward::Forwarder;
use optional_tls::OptionalTls;

/// The API server's own default for a webhook.
const REQUEST_DEADLINE: Duration = Duration::from_secs(10);
/// Longer than the 90 s for which Go clients keep an idle connection, so that they close it first.
const IDLE_DEADLINE: Duration = Duration::from_secs(100);
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

pub struct Ports {
    webhook: Port,
    peer: Port,
    extender: Port,
    http: Port,
    handle: Handle<SocketAddr>,
}

type Port = Server<SocketAddr, Connections>;

impl Ports {
    /// Takes the ports at once, so that a clash shows before anything else starts.
    pub fn bind(
        webhook: SocketAddr,
        peer: SocketAddr,
        extender: SocketAddr,
        http: SocketAddr,
    ) -> anyhow::Result<Self> {
        let handle = Handle::new();
        let bind = |address: SocketAddr, flag: &str| -> anyhow::Result<Port> {
            let listener = TcpListener::bind(address)
                .with_context(|| format!("cannot listen on {address}; choose another --{flag}-listen"))?;
            listener.set_nonblocking(true)?;
            let mut server = axum_server::from_tcp(listener)?
                .acceptor(Connections::default())
                .handle(handle.clone())
                .first_request_timeout(REQUEST_DEADLINE);
            server
                .http_builder()
                .http1()
                .timer(TokioTimer::new())
                .header_read_timeout(IDLE_DEADLINE)
                .max_buf_size(64 << 10);
            server.http_builder().http2().timer(TokioTimer::new()).keep_alive_interval(IDLE_DEADLINE);
            Ok(server)
        };
        Ok(Self {
            webhook: bind(webhook, "webhook")?,
            peer: bind(peer, "peer")?,
            extender: bind(extender, "extender")?,
            http: bind(http, "http")?,
            handle,
        })
    }
}

pub struct Settings {
    /// The name in the certificate by which replicas know each other.
    pub name: ServerName<'static>,
    pub anonymous_read: bool,
    /// How long to go on serving after the signal to stop, while the Service forgets this replica.
    pub shutdown_delay: Duration,
}

fn service(
    port: &'static str,
    router: Router,
    forwarder: &Arc<Forwarder>,
    max_body: usize,
) -> IntoMakeService<Router> {
    router
        .layer(from_fn_with_state(forwarder.clone(), forward::to_leader))
        .layer(from_fn(optional_tls::refuse_exposed_tokens))
        .layer(from_fn_with_state(Arc::new(Bodies::new(max_body)), bounds::limit_body))
        .layer(TimeoutLayer::with_status_code(StatusCode::REQUEST_TIMEOUT, REQUEST_DEADLINE))
        .layer(CatchPanicLayer::new())
        .layer(from_fn_with_state((forwarder.replica.clone(), port), timing::measure))
        .into_make_service()
}

pub async fn run(
    replica: Arc<Replica>,
    rotation: CertificateRotation,
    ports: Ports,
    settings: Settings,
) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let Ports { webhook, peer, extender, http, handle } = ports;
    let forwarder = Arc::new(Forwarder::new(replica.clone(), settings.name.clone()));
    let (in_use, certificates) = watch::channel(None);

    let mut tasks = JoinSet::new();
    crate::kubernetes::spawn(&replica, &mut tasks);
    tasks.spawn(rotation.run(replica.clone(), in_use));
    let site = web::Site::new(replica.clone(), settings.anonymous_read);
    tasks.spawn(web::keep_trends(site.clone()));
    let pages = web::router(site);
    let for_people = service("http", pages.clone(), &forwarder, web::MAX_BODY_BYTES);
    let (for_https, config) = watch::channel(None);
    let http = http.map(|connections| OptionalTls { connections, config, deadline: REQUEST_DEADLINE });
    tasks.spawn(async { Ok(http.serve(for_people).await?) });
    let mut answering = tokio::spawn(answer(
        replica.clone(),
        forwarder,
        certificates,
        for_https,
        pages,
        [webhook, peer, extender],
        settings.name,
    ));

    tokio::select! {
        // A restart rebuilds everything from the pods, which is safer than going on without a task.
        Some(ended) = tasks.join_next() => return ended?,
        ended = &mut answering => return ended?,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    info!("stopping");
    tokio::join!(replica.resign(), tokio::time::sleep(settings.shutdown_delay));
    handle.graceful_shutdown(Some(SHUTDOWN_GRACE));
    let _ = tokio::time::timeout(SHUTDOWN_GRACE, answering).await;
    Ok(())
}

/// Serves the API server, the other replicas and the scheduler, once there is a certificate and a
/// full picture to answer from. Until then their calls wait in the sockets' backlog.
async fn answer(
    replica: Arc<Replica>,
    forwarder: Arc<Forwarder>,
    mut certificates: watch::Receiver<Option<Material>>,
    for_https: watch::Sender<Option<Arc<ServerConfig>>>,
    pages: Router,
    [webhook, peer, extender]: [Port; 3],
    name: ServerName<'static>,
) -> anyhow::Result<()> {
    let mut next_configs = async || {
        certificates.changed().await?;
        let configs = certificates.borrow_and_update().clone().unwrap_or_default().configs(&name)?;
        forwarder.use_certificate(configs.peer_client);
        for_https.send_replace(Some(configs.webhook.clone()));
        anyhow::Ok([configs.webhook, configs.peer_server])
    };
    let [for_webhook, for_peers] = next_configs().await?.map(RustlsConfig::from_config);
    replica.ready().await;
    replica.note_listening();
    info!(version = env!("CARGO_PKG_VERSION"), "ready");

    let secured = |port: Port, config: &RustlsConfig| {
        port.map(|inner| RustlsAcceptor::new(config.clone()).acceptor(inner))
    };
    let (admission, verbs) = (webhook::router(replica.clone()), extender::router(replica.clone()));
    let for_replicas = admission.clone().merge(verbs.clone()).merge(pages);
    let serving = async {
        tokio::try_join!(
            secured(webhook, &for_webhook).serve(service(
                "webhook",
                admission,
                &forwarder,
                webhook::MAX_BODY_BYTES
            )),
            secured(peer, &for_peers).serve(service(
                "peer",
                for_replicas,
                &forwarder,
                extender::MAX_BODY_BYTES
            )),
            extender.serve(service("extender", verbs, &forwarder, extender::MAX_BODY_BYTES)),
        )
    };
    let reloading = async {
        loop {
            let [webhook, peers] = next_configs().await?;
            for_webhook.reload_from_config(webhook);
            for_peers.reload_from_config(peers);
        }
    };
    tokio::select! {
        served = serving => Ok(served.map(drop)?),
        failed = reloading => failed,
    }
}
