//! Serves any routes as the server serves its own. It is a module of `server`, whose parts are private.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use rustls::pki_types::ServerName;

use super::{Forwarder, Ports, service};
use crate::kubernetes::Replica;

/// Listens on a free loopback port, in the present runtime.
pub async fn serve(
    replica: Arc<Replica>,
    routes: Router,
    tls: Option<Arc<rustls::ServerConfig>>,
) -> Result<SocketAddr> {
    let any = SocketAddr::from(([127, 0, 0, 1], 0));
    let Ports { webhook: port, handle, .. } = Ports::bind(any, any, any, any)?;
    let forwarder = Arc::new(Forwarder::new(replica, ServerName::from(any.ip())));
    let service = service("webhook", routes, &forwarder, crate::webhook::MAX_BODY_BYTES);
    match tls.map(RustlsConfig::from_config) {
        Some(tls) => tokio::spawn(port.map(|inner| RustlsAcceptor::new(tls).acceptor(inner)).serve(service)),
        None => tokio::spawn(port.serve(service)),
    };
    handle.listening().await.context("the server does not listen")
}
