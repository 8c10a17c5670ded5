//! The dashboard's files, built into the binary. They hold no data, so anyone may fetch them.

use std::sync::Arc;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

use super::site::Site;

macro_rules! assets {
    ($content_type:literal: $($name:literal),+) => {
        [$((concat!("/assets/", $name), $content_type, include_str!(concat!("assets/", $name)))),+]
    };
}

pub fn router() -> Router<Arc<Site>> {
    // YARN's clients ask for `/cluster` to see whether a ResourceManager is there.
    let index =
        ["/", "/cluster"].map(|path| (path, "text/html; charset=utf-8", include_str!("assets/index.html")));
    let scripts = assets!("text/javascript; charset=utf-8":
        "main.js", "dom.js", "client.js", "format.js", "parts.js", "dialog.js", "chart.js", "orders.js",
        "queues.js", "apps.js", "app.js", "nodes.js", "usage.js", "policy.js");
    let files = index
        .into_iter()
        .chain(scripts)
        .chain(assets!("text/css; charset=utf-8": "style.css"))
        .chain(assets!("image/svg+xml": "icon.svg"));
    files.fold(Router::new(), |router, (path, content_type, text)| {
        router.route(path, get(([(CONTENT_TYPE, content_type)], text)))
    })
}
