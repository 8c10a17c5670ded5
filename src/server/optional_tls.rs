//! Serves HTTPS and plain HTTP on one port, and keeps tokens off the plain connections.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use axum::Extension;
use axum::extract::Request;
use axum::middleware::{AddExtension, Next};
use axum::response::Response;
use axum_server::accept::Accept;
use futures::future::BoxFuture;
use rustls::ServerConfig;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tower::Layer;

use super::bounds::{Connections, Place};
use crate::web;

/// The first byte that a TLS client sends. No HTTP request starts with it.
const TLS_HANDSHAKE: u8 = 0x16;
/// Where a port-forward comes from. Istio's sidecar passes on other pods' calls from 127.0.0.6.
const LOCALHOST: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// Whether others on the network can read a connection.
#[derive(Clone, Copy)]
pub struct IsExposed(bool);

#[derive(Clone)]
pub struct OptionalTls {
    pub connections: Connections,
    /// `None` until there is a certificate. The probes do not wait for one.
    pub config: watch::Receiver<Option<Arc<ServerConfig>>>,
    /// For a client's first byte and its handshake.
    pub deadline: std::time::Duration,
}

impl<S: Send + 'static> Accept<TcpStream, S> for OptionalTls {
    type Stream = Either<TlsStream<TcpStream>, TcpStream>;
    type Service = AddExtension<AddExtension<S, Arc<Place>>, IsExposed>;
    type Future = BoxFuture<'static, io::Result<(Self::Stream, Self::Service)>>;

    fn accept(&self, stream: TcpStream, service: S) -> Self::Future {
        let (admitted, config, deadline) =
            (self.connections.accept(stream, service), self.config.clone(), self.deadline);
        let accept = async move {
            let (stream, service) = admitted.await?;
            let mut first = [0];
            stream.peek(&mut first).await?;
            let (is_exposed, stream) = if first == [TLS_HANDSHAKE] {
                let config =
                    config.borrow().clone().ok_or_else(|| io::Error::other("there is no certificate yet"))?;
                (false, Either::Left(TlsAcceptor::from(config).accept(stream).await?))
            } else {
                (!LOCALHOST.contains(&stream.peer_addr()?.ip().to_canonical()), Either::Right(stream))
            };
            Ok((stream, Extension(IsExposed(is_exposed)).layer(service)))
        };
        Box::pin(async move { tokio::time::timeout(deadline, accept).await? })
    }
}

/// Runs before a call is forwarded, so that neither the leader nor the API server sees such a token.
pub async fn refuse_exposed_tokens(request: Request, next: Next) -> Response {
    let is_exposed = request.extensions().get().is_some_and(|IsExposed(is_exposed)| *is_exposed);
    match is_exposed.then(|| web::refuse_token(&request)).flatten() {
        Some(refusal) => refusal,
        None => next.run(request).await,
    }
}
