//! `sparkyard ui`: serves a driver's Spark UI on a port of its own, through the API server's pod proxy.
//!
//! The pages are the job's, and each request is sent with the user's credentials. So a request can only
//! be a GET, and only for a path below that one pod's port.

use std::net::Ipv4Addr;

use anyhow::{Context, anyhow, ensure};
use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Redirect, Response};
use kube::Client;
use tokio::net::TcpListener;

use super::job_pod::{self, JobPod, Which, elsewhere};
use super::kubeconfig::Connection;
use super::screen::{note, print};
use super::session::{Namespaces, Session, failure};
use crate::kubernetes::{DEADLINE, within};

const DEFAULT_UI_PORT: i32 = 4040;

#[derive(clap::Args)]
pub struct Args {
    /// A pod, an application's id or name, or a SparkApplication
    name: String,
    /// The port on 127.0.0.1 [default: any free one]
    #[arg(long, value_name = "PORT", default_value_t = 0, hide_default_value = true)]
    port: u16,
    #[command(flatten)]
    scope: Namespaces,
}

pub async fn run(args: &Args, connection: &Connection) -> anyhow::Result<()> {
    let session = Session::open(connection, &args.scope.home).await?;
    let JobPod { reference: pod, container, has_finished, links } =
        job_pod::find(&session, &args.name, &args.scope, Which::Driver).await?;
    ensure!(!has_finished, "driver {} has ended, and its UI with it{}", pod.name, elsewhere(&links));
    let declared = container.ports.iter().flatten().find(|port| port.name.as_deref() == Some("spark-ui"));
    let port = declared.map_or(DEFAULT_UI_PORT, |port| port.container_port);
    let prefix = format!("/api/v1/namespaces/{}/pods/{}:{port}/proxy", pod.namespace, pod.name);

    let probe = Request::get(format!("{prefix}/api/v1/version")).body(Vec::new())?;
    within(DEADLINE, session.client.request_text(probe)).await.map_err(|error| {
        let remedy = match error.code() {
            Some(403) => "ask for the right to get pods/proxy",
            _ => "it may still be starting, or have spark.ui.enabled=false, or the API server may not reach pods",
        };
        let failed = failure(&format!("reach the Spark UI of pod {}", pod.name), &error);
        anyhow!("{failed}; {remedy}; another way is kubectl port-forward -n {} {} {port}", pod.namespace, pod.name)
    })?;

    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, args.port)).await;
    let listener =
        listener.with_context(|| format!("cannot listen on port {}; choose another --port", args.port))?;
    print(&format!("http://{}/\n", listener.local_addr()?))?;
    note(format_args!("This is the Spark UI of {}/{} until you press Ctrl-C.", pod.namespace, pod.name));
    Ok(axum::serve(listener, router(session.client, prefix)).await?)
}

fn router(client: Client, prefix: String) -> Router {
    Router::new().fallback(async move |request: Request| {
        let (head, _) = request.into_parts();
        if let Err(cause) = check(&head.method, &head.uri, &head.headers) {
            return (StatusCode::FORBIDDEN, format!("{cause}\n")).into_response();
        }
        let path = head.uri.path_and_query().map_or("/", |whole| whole.as_str());
        // The API server puts its prefix into links. Spark's scripts take a page with `proxy` in its
        // address for one behind YARN, and then ask for the wrong paths.
        if let Some(plain) = without_prefix(path, &prefix) {
            return Redirect::temporary(&plain).into_response();
        }
        let answer = forward(&client, &prefix, path).await;
        answer.unwrap_or_else(|error| (StatusCode::BAD_GATEWAY, format!("{error}\n")).into_response())
    })
}

fn without_prefix(address: &str, prefix: &str) -> Option<String> {
    let (_, rest) = address.split_once(prefix)?;
    Some(format!("/{}", rest.trim_start_matches(['/', '\\'])))
}

/// No header of the browser's goes to the job, and none of the job's cookies to the browser, since
/// browsers share cookies among the ports of a host.
async fn forward(client: &Client, prefix: &str, path: &str) -> anyhow::Result<Response> {
    let request = Request::get(format!("{prefix}{path}")).body(kube::client::Body::empty())?;
    let answer = client.send(request).await.map_err(|error| failure("reach the Spark UI", &error.into()))?;
    let (head, body) = answer.into_parts();
    let mut response = Response::builder().status(head.status).header(header::CACHE_CONTROL, "no-store");
    for name in [header::CONTENT_TYPE, header::CONTENT_DISPOSITION, header::LOCATION] {
        if let Some(value) = head.headers.get(&name).and_then(|value| value.to_str().ok()) {
            response = response.header(name, without_prefix(value, prefix).as_deref().unwrap_or(value));
        }
    }
    Ok(response.body(Body::new(body))?)
}

fn check(method: &Method, uri: &Uri, headers: &HeaderMap) -> Result<(), &'static str> {
    let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let host = text("host").unwrap_or_default();
    let path = uri.path().to_ascii_lowercase();
    if !["127.0.0.1", "localhost"].contains(&host.rsplit_once(':').map_or(host, |(name, _)| name)) {
        Err("this port answers only to the names 127.0.0.1 and localhost")
    } else if text("sec-fetch-site").is_some_and(|site| !["none", "same-origin"].contains(&site)) {
        Err("this port takes no requests from other sites; paste the address into the address bar")
    } else if method != Method::GET || text("service-worker").is_some() {
        // A service worker would outlive the command, and see whatever has this port next.
        Err("this port only shows pages")
    } else if !path.starts_with('/')
        || ["..", "\\", "%2e", "%2f", "%5c", "%25"].iter().any(|part| path.contains(part))
    {
        Err("this path could lead out of the Spark UI")
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tower::ServiceExt;

    use super::*;

    const PREFIX: &str = "/api/v1/namespaces/spark/pods/job:4040/proxy";

    /// The status, the `Location` and the body. The API server's stand-in echoes what it was asked for.
    async fn ask(method: &str, path: &str, (name, value): (&str, &str)) -> (u16, String, String) {
        let echo = |request: Request<kube::client::Body>| {
            assert!(request.headers().is_empty());
            let head = Response::builder().header("set-cookie", "a=b");
            let head = head.header("location", format!("https://api.example.com{PREFIX}/jobs/"));
            std::future::ready(head.body(Body::from(request.uri().to_string())))
        };
        let mut request = Request::builder().method(method).uri(path).header(name, value);
        if name != "host" {
            request = request.header("host", "127.0.0.1:1");
        }
        let site = router(Client::new(tower::service_fn(echo), "spark"), PREFIX.to_owned());
        let (head, body) = site.oneshot(request.body(Body::empty()).unwrap()).await.unwrap().into_parts();
        assert!(!head.headers.contains_key("set-cookie"));
        let location = head.headers.get("location").map_or("", |value| value.to_str().unwrap()).to_owned();
        let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
        (head.status.as_u16(), location, String::from_utf8(body.to_vec()).unwrap())
    }

    #[tokio::test]
    async fn only_the_pages_of_the_one_pod_are_served() {
        let cookie = ("cookie", "secret");
        let page = ask("GET", "/api/v1/applications?a=1", cookie).await;
        assert_eq!(page, (200, "/jobs/".to_owned(), format!("{PREFIX}/api/v1/applications?a=1")));
        let link = ask("GET", &format!("{PREFIX}/stages/?id=1"), cookie).await;
        assert_eq!(link, (307, "/stages/?id=1".to_owned(), String::new()));
        for (method, path, header, words) in [
            ("GET", "/../../secrets", cookie, "lead out"),
            ("GET", "/%2E%2e/secrets", cookie, "lead out"),
            ("POST", "/", cookie, "only shows pages"),
            ("GET", "/a.js", ("service-worker", "script"), "only shows pages"),
            ("GET", "/", ("host", "example.com:1"), "only to the names"),
            ("GET", "/", ("sec-fetch-site", "same-site"), "other sites"),
        ] {
            let (status, _, body) = ask(method, path, header).await;
            assert!(status == 403 && body.contains(words), "{path} {header:?}: {status} {body}");
        }
    }
}
