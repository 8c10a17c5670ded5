//! A server on one thread of its own, and calls to it that are timed by that thread's CPU clock.
//! So neither the client's work nor other load on the machine counts.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::body::{Body, Bytes, to_bytes};
use axum::http::Request;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::kubernetes::Replica;
use crate::tls::rotation::{Rotation, Store};

/// A round has this many turns of each side.
const TURNS: u32 = 5;

pub struct Server {
    runtime: Option<Runtime>,
    url: String,
    client: Client<HttpsConnector<HttpConnector>, Body>,
}

impl Drop for Server {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

pub struct Load<'a> {
    pub path: &'a str,
    pub baseline_path: &'a str,
    /// Prepares the call with this number. It runs on the client's thread.
    pub body: &'a dyn Fn(u32) -> Result<Bytes>,
    pub clients: u32,
    /// Of each client in one turn.
    pub calls: u32,
}

impl Server {
    pub async fn start(replica: Arc<Replica>, routes: Router, has_tls: bool) -> Result<Self> {
        let name = rustls::pki_types::ServerName::from(IpAddr::V4(Ipv4Addr::LOCALHOST));
        let rotation = Rotation { names: vec![name.clone()], lifetime: Duration::from_hours(24) };
        let store = rotation.step(&Store::default(), false, true, SystemTime::now())?;
        let configs = store.context("no certificate was made")?.material().configs(&name)?;
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let connector = HttpsConnectorBuilder::new().with_tls_config(configs.peer_client).https_or_http();
        let client =
            Client::builder(TokioExecutor::new()).build(connector.enable_http1().wrap_connector(tcp));

        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let serving =
            runtime.spawn(crate::server::stack::serve(replica, routes, has_tls.then_some(configs.webhook)));
        let mut server = Self { runtime: Some(runtime), url: String::new(), client };
        server.url = format!("{}://{}", if has_tls { "https" } else { "http" }, serving.await??);
        Ok(server)
    }

    pub async fn post(&self, path: &str, body: &Bytes) -> Result<Bytes> {
        let request = Request::post(format!("{}{path}", self.url)).body(Body::from(body.clone()))?;
        let (head, body) = self.client.request(request).await?.into_parts();
        ensure!(head.status.is_success(), "{path} answered {}", head.status);
        Ok(to_bytes(Body::new(body), usize::MAX).await?)
    }

    async fn cpu_microseconds(&self) -> Result<f64> {
        let runtime = self.runtime.as_ref().context("the server has stopped")?;
        let text = runtime.spawn(async { std::fs::read_to_string("/proc/thread-self/schedstat") }).await??;
        Ok(text.split(' ').next().unwrap_or_default().parse::<f64>()? / 1000.0)
    }

    /// Microseconds for each call.
    async fn turn(&self, path: &str, load: &Load<'_>) -> Result<f64> {
        let before = self.cpu_microseconds().await?;
        let client = async |index: u32| {
            for call in 0..load.calls {
                self.post(path, &(load.body)(index * load.calls + call)?).await?;
            }
            anyhow::Ok(())
        };
        futures::future::try_join_all((0..load.clients).map(client)).await?;
        Ok((self.cpu_microseconds().await? - before) / f64::from(load.clients * load.calls))
    }

    pub async fn compare(&self, load: &Load<'_>, rounds: u8) -> Result<Value> {
        // Opens the connections.
        self.turn(load.path, load).await?;
        let (mut own, mut baseline) = (vec![0.0; rounds.into()], vec![0.0; rounds.into()]);
        for (own, baseline) in own.iter_mut().zip(&mut baseline) {
            for _ in 0..TURNS {
                *baseline += self.turn(load.baseline_path, load).await? / f64::from(TURNS);
                *own += self.turn(load.path, load).await? / f64::from(TURNS);
            }
        }
        Ok(json!({"own": own, "baseline": baseline}))
    }
}
