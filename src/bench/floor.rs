//! A webhook and an extender that do nothing, to show what the two calls cost by themselves.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::body::Bytes;
use axum::routing::{get, post};
use axum::{Json, Router};
use axum_server::accept::NoDelayAcceptor;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(clap::Args)]
#[group(id = "floor")]
pub struct Args {
    #[arg(long)]
    webhook_listen: Option<SocketAddr>,
    #[arg(long)]
    extender_listen: Option<SocketAddr>,
    /// The folder with `server.crt` and `server.key`
    #[arg(long, default_value = "pki")]
    pki: PathBuf,
}

#[derive(Default, Deserialize)]
struct Review<'a> {
    #[serde(borrow)]
    request: Request<'a>,
}

#[derive(Default, Deserialize)]
struct Request<'a> {
    uid: &'a str,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Filter<'a> {
    #[serde(borrow)]
    node_names: Vec<&'a str>,
}

async fn allow(body: Bytes) -> Json<Value> {
    let uid = serde_json::from_slice::<Review<'_>>(&body).unwrap_or_default().request.uid;
    let response = json!({"uid": uid, "allowed": true});
    Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
}

/// With one node left, kube-scheduler has the least to do.
async fn first_node(body: Bytes) -> Json<Value> {
    let names = serde_json::from_slice::<Filter<'_>>(&body).unwrap_or_default().node_names;
    Json(json!({"NodeNames": [names.first()]}))
}

/// Serves until the process is ended.
pub async fn serve(args: &Args) -> Result<Value> {
    let (webhook, extender) =
        args.webhook_listen.zip(args.extender_listen).context("both ports are needed")?;
    let files = RustlsConfig::from_pem_file(args.pki.join("server.crt"), args.pki.join("server.key")).await?;
    let mut tls = Arc::unwrap_or_clone(files.get_inner());
    tls.alpn_protocols = vec![b"http/1.1".to_vec()];
    let acceptor = RustlsAcceptor::new(RustlsConfig::from_config(tls.into())).acceptor(NoDelayAcceptor);
    let routes = Router::new().route("/mutate", post(allow)).route("/extender/filter", post(first_node));
    let routes = routes.route("/readyz", get(async || "ok")).into_make_service();
    tokio::try_join!(
        axum_server::bind(webhook).acceptor(acceptor).serve(routes.clone()),
        axum_server::bind(extender).acceptor(NoDelayAcceptor).serve(routes),
    )?;
    Ok(Value::Null)
}
