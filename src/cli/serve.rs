//! `sparkyard serve`: wires the rooms together and listens on three ports.

use std::io::IsTerminal;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::http::StatusCode;
use axum_server::Handle;
use axum_server::accept::NoDelayAcceptor;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::timeout::TimeoutLayer;
use tracing::info;
use tracing_subscriber::EnvFilter;

use super::kubeconfig::Connection;
use crate::cluster::{Cluster, Options};
use crate::{extender, tls, web, webhook};

/// The API server itself waits no longer for a webhook.
const REQUEST_DEADLINE: Duration = Duration::from_secs(30);
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// The namespace of the policy's ConfigMap
    #[arg(short, long, default_value = "sparkyard-system")]
    namespace: String,
    /// The name of the policy's ConfigMap
    #[arg(long, value_name = "NAME", default_value = "sparkyard-policy")]
    policy_name: String,
    /// The profile of the kube-scheduler that calls the extender
    #[arg(long, value_name = "NAME", default_value = "sparkyard")]
    scheduler_name: String,
    /// The webhook's certificate chain, in PEM
    #[arg(long, value_name = "FILE")]
    tls_cert: PathBuf,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE")]
    tls_key: PathBuf,
    /// Where the webhook listens, with TLS
    #[arg(long, value_name = "ADDRESS", default_value = "0.0.0.0:8443")]
    webhook_listen: SocketAddr,
    /// Where the extender listens; it must be a loopback address
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8081", value_parser = loopback)]
    extender_listen: SocketAddr,
    /// Where the probes and the JSON API listen
    #[arg(long, value_name = "ADDRESS", default_value = "0.0.0.0:8080")]
    http_listen: SocketAddr,
    /// Let anyone who reaches that port read queues and applications
    #[arg(long)]
    anonymous_read: bool,
}

fn loopback(text: &str) -> Result<SocketAddr, String> {
    let address: SocketAddr = text.parse().map_err(|error| format!("{error}; write it as 127.0.0.1:8081"))?;
    let remedy =
        "a filter call can spend a queue's room, so listen on 127.0.0.1, with kube-scheduler in the same pod";
    if address.ip().is_loopback() { Ok(address) } else { Err(remedy.to_owned()) }
}

fn listen(address: SocketAddr, flag: &str) -> anyhow::Result<axum_server::Server<SocketAddr>> {
    let listener = TcpListener::bind(address)
        .with_context(|| format!("cannot listen on {address}; choose another {flag}"))?;
    listener.set_nonblocking(true)?;
    Ok(axum_server::from_tcp(listener)?)
}

fn guarded(router: Router) -> axum::routing::IntoMakeService<Router> {
    router
        .layer(TimeoutLayer::with_status_code(StatusCode::REQUEST_TIMEOUT, REQUEST_DEADLINE))
        .layer(CatchPanicLayer::new())
        .into_make_service()
}

pub async fn run(args: Args, connection: &Connection) -> anyhow::Result<()> {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("info"));
    // The client logs whole objects that it cannot read, and pods can hold credentials.
    let filter = filter.add_directive("kube_client=off".parse()?).add_directive("kube_runtime=off".parse()?);
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .init();

    let tls =
        RustlsAcceptor::new(RustlsConfig::from_config(tls::server_config(&args.tls_cert, &args.tls_key)?));
    let options = Options {
        namespace: args.namespace,
        policy_name: args.policy_name,
        scheduler_name: args.scheduler_name,
    };
    let cluster = Cluster::new(connection.client().await?, options)?;
    let handle = Handle::new();
    let webhook = listen(args.webhook_listen, "--webhook-listen")?
        .acceptor(tls.acceptor(NoDelayAcceptor::new()))
        .handle(handle.clone());
    let extender = listen(args.extender_listen, "--extender-listen")?
        .acceptor(NoDelayAcceptor::new())
        .handle(handle.clone());
    let web = listen(args.http_listen, "--http-listen")?
        .serve(guarded(web::router(cluster.clone(), args.anonymous_read)));

    let mut tasks = JoinSet::new();
    cluster.spawn(&mut tasks);
    tasks.spawn(webhook::settle(cluster.clone()));
    tasks.spawn(async { Ok(web.await?) });
    // Calls wait in the sockets' backlog until there is a full picture to answer from.
    let mut answering = tokio::spawn(async move {
        cluster.ready().await;
        info!(version = env!("CARGO_PKG_VERSION"), "ready");
        tokio::try_join!(
            webhook.serve(guarded(webhook::router(cluster.clone()))),
            extender.serve(guarded(extender::router(cluster)))
        )
    });

    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::select! {
        // A restart rebuilds everything from the pods, which is safer than going on without a task.
        Some(ended) = tasks.join_next() => return ended?,
        ended = &mut answering => return Ok(ended?.map(drop)?),
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    info!("stopping");
    handle.graceful_shutdown(Some(SHUTDOWN_GRACE));
    let _ = tokio::time::timeout(SHUTDOWN_GRACE, answering).await;
    Ok(())
}
