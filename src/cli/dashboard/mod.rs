//! `sparkyard dashboard`: serves the dashboard on this machine, as the kubeconfig's user.
//!
//! A replica knows its callers only by their tokens, and a client certificate is none. So the `api` that
//! the pages call is answered here, from what the other commands read, and an order is a patch of a pod.
//! The `door` keeps out everyone but the user's own browser.

mod api;
mod browser;
mod door;
mod source;

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::Context;
use axum::Router;
use axum::routing::get_service;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use super::kubeconfig::Connection;
use super::screen::{note, print, warn};
use super::session::{Namespaces, Session};
use crate::controller::Options;
use crate::kubernetes::Replica;
use crate::web;
use source::Source;

#[derive(clap::Args)]
pub struct Args {
    /// The port on 127.0.0.1 [default: any free one]
    #[arg(long, value_name = "PORT", default_value_t = 0, hide_default_value = true)]
    port: u16,
    /// Only print the address
    #[arg(long)]
    no_browser: bool,
    #[command(flatten)]
    scope: Namespaces,
}

pub async fn run(args: &Args, connection: &Connection) -> anyhow::Result<()> {
    let session = Session::open(connection, &args.scope.home).await?;
    // A replica that never runs, for the dashboard's files and their security headers.
    let idle = Replica::new(session.client.clone(), Options::default())?;
    let files = get_service(web::router(web::Site::new(idle.clone(), false)));
    let namespace = session.namespace(args.scope.namespace.as_deref())?;
    let source = Arc::new(Source::open(session, namespace, idle.policy()).await?);
    let site = Router::new().route("/", files.clone()).route("/assets/{name}", files);

    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, args.port)).await;
    let listener =
        listener.with_context(|| format!("cannot listen on port {}; choose another --port", args.port))?;
    let secret = door::new_secret()?;
    let address = format!("http://{}/{secret}/", listener.local_addr()?);
    let mut terminated = signal(SignalKind::terminate())?;
    print(&format!("{address}\n"))?;
    note(format_args!("Whoever has this address acts as {} until you press Ctrl-C.", source.user));
    let _page = (!args.no_browser).then(|| {
        browser::open(&address)
            .inspect_err(|error| warn(format_args!("{error:#}; open the address yourself")))
    });
    let guarded = door::guard(site.merge(api::router(source.clone())), &secret);
    tokio::select! {
        served = axum::serve(listener, guarded) => Ok(served?),
        never = source.keep_trends() => never,
        interrupted = tokio::signal::ctrl_c() => Ok(interrupted?),
        _ = terminated.recv() => Ok(()),
    }
}
