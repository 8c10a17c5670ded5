//! Just enough of an API server to run `sparkyard serve` on a [`World`], which a real one on the
//! same machine could not hold. Pods and nodes are made up page by page; other objects are stored.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, Query, State};
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::world::{PODS_PER_APP, World};

const NAMESPACE: &str = "/api/v1/namespaces/sparkyard-system";
const WEBHOOKS: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/sparkyard";
const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/sparkyard-system/leases/sparkyard";

/// How far the pods have changed. Their resource version is the number of applications replaced.
#[derive(Clone, Copy, Default)]
pub struct Course {
    pub replaced: u64,
    /// Watches replace applications up to here, as fast as they are read.
    pub to_replace: u64,
    /// When it rises, open watches expire.
    pub expiries: u64,
    /// How many lists have been read to their end.
    pub lists: u64,
    pub watches: u64,
}

pub struct ApiServer {
    pub world: World,
    pub course: watch::Sender<Course>,
    /// By path.
    objects: Mutex<HashMap<String, Value>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Params {
    #[serde(default)]
    watch: bool,
    limit: Option<u64>,
    /// The list's version and the next item's index, as `version-index`.
    r#continue: Option<String>,
    resource_version: Option<u64>,
    field_selector: Option<String>,
}

impl Params {
    fn position(&self) -> Option<(u64, u64)> {
        let (version, index) = self.r#continue.as_ref()?.split_once('-')?;
        version.parse().ok().zip(index.parse().ok())
    }

    /// One page of a list, and whether it is the last.
    fn page(&self, version: u64, total: u64, item: impl Fn(u64, u64) -> String) -> (Response, bool) {
        let (version, from) = self.position().unwrap_or((version, 0));
        let to = self.limit.map_or(total, |limit| total.min(from + limit));
        let next = (to < total).then(|| format!("{version}-{to}"));
        let metadata = json!({"resourceVersion": version.to_string(), "continue": next});
        let items = (from..to).map(|index| item(version, index)).collect::<Vec<_>>().join(",");
        (format!(r#"{{"metadata":{metadata},"items":[{items}]}}"#).into_response(), to == total)
    }
}

fn silence() -> Response {
    Body::from_stream(futures::stream::pending::<Result<Bytes, Infallible>>()).into_response()
}

impl ApiServer {
    pub fn new(world: World) -> Arc<Self> {
        let name = crate::kubernetes::POLICY_NAME;
        let policy =
            json!({"metadata": {"name": name}, "data": {crate::policy::CONFIG_MAP_KEY: world.policy}});
        let webhooks =
            json!({"metadata": {"name": "sparkyard", "creationTimestamp": "2000-01-01T00:00:00Z"}});
        let objects = [(format!("{NAMESPACE}/configmaps/{name}"), policy), (WEBHOOKS.to_owned(), webhooks)];
        let objects = Mutex::new(HashMap::from(objects));
        Arc::new(Self { world, course: watch::Sender::default(), objects })
    }

    pub fn router(self: Arc<Self>) -> Router {
        let routes = Router::new().route("/api/v1/pods", get(pods)).route("/api/v1/nodes", get(nodes));
        let routes = routes.route("/api/v1/namespaces", get(namespaces));
        routes.fallback(stored).layer(DefaultBodyLimit::disable()).with_state(self)
    }

    pub fn has_written(&self, config_map: &str) -> bool {
        let objects = self.objects.lock();
        objects
            .get(&format!("{NAMESPACE}/configmaps/{config_map}"))
            .is_some_and(|it| it["binaryData"].is_object())
    }

    /// Makes the leader find that it has lost the Lease, and take it again.
    pub fn end_term(&self) {
        if let Some(lease) = self.objects.lock().get_mut(LEASE) {
            lease["spec"]["holderIdentity"] = Value::Null;
        }
    }

    /// The events by which one application ends and the next takes its place.
    fn replacement(&self, app: u64) -> String {
        let events = |kind: &'static str, app: u64, version: u64| {
            (app * PODS_PER_APP..(app + 1) * PODS_PER_APP).map(move |index| {
                format!("{{\"type\":\"{kind}\",\"object\":{}}}\n", self.world.pod(index, version))
            })
        };
        // The forecast learns only from jobs that have succeeded.
        let mut ended: Vec<_> = events("DELETED", app, app + 1).collect();
        ended[0] = ended[0].replace(r#""phase":"Running""#, r#""phase":"Succeeded""#);
        ended.into_iter().rev().chain(events("ADDED", app + self.world.apps, app + 1)).collect()
    }
}

async fn pods(State(server): State<Arc<ApiServer>>, Query(params): Query<Params>) -> Response {
    let Course { replaced, expiries, .. } = *server.course.borrow();
    if !params.watch {
        let pod = |version, index| server.world.pod(version * PODS_PER_APP + index, version);
        let (page, is_last) = params.page(replaced, server.world.apps * PODS_PER_APP, pod);
        server.course.send_modify(|course| course.lists += u64::from(is_last));
        return page;
    }
    server.course.send_modify(|course| course.watches += 1);
    let events = futures::stream::unfold(params.resource_version, move |version| {
        let (server, mut changes) = (server.clone(), server.course.subscribe());
        async move {
            let version = version?;
            // The Lease is served from the same thread.
            tokio::task::yield_now().await;
            let is_due = |course: &Course| course.expiries > expiries || course.to_replace > version;
            if changes.wait_for(is_due).await.ok()?.expiries > expiries {
                let status = r#"{"status":"Failure","message":"too old","reason":"Expired","code":410}"#;
                return Some((Ok(format!("{{\"type\":\"ERROR\",\"object\":{status}}}\n")), None));
            }
            server.course.send_modify(|course| course.replaced = course.replaced.max(version + 1));
            Some((Ok::<_, Infallible>(server.replacement(version)), Some(version + 1)))
        }
    });
    Body::from_stream(events).into_response()
}

async fn nodes(State(server): State<Arc<ApiServer>>, Query(params): Query<Params>) -> Response {
    if params.watch {
        silence()
    } else {
        params.page(1, server.world.nodes, |_, index| server.world.node(index)).0
    }
}

async fn namespaces(Query(params): Query<Params>) -> Response {
    let of_recorded_pods = |_, _| json!({"metadata": {"name": "spark"}}).to_string();
    if params.watch { silence() } else { params.page(1, 1, of_recorded_pods).0 }
}

async fn stored(
    State(server): State<Arc<ApiServer>>,
    method: Method,
    uri: Uri,
    Query(params): Query<Params>,
    body: Bytes,
) -> Response {
    let (mut objects, path) = (server.objects.lock(), uri.path());
    if method != Method::GET {
        let object: Value = serde_json::from_slice(&body).unwrap_or_default();
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        let path = if method == Method::POST { format!("{path}/{name}") } else { path.to_owned() };
        objects.insert(path, object);
        return body.into_response();
    }
    if params.watch {
        return silence();
    }
    if params.limit.is_some() {
        let name =
            params.field_selector.as_deref().and_then(|selector| selector.strip_prefix("metadata.name="));
        let found = objects.get(&format!("{path}/{}", name.unwrap_or_default())).map(Value::to_string);
        return params.page(1, found.is_some().into(), |_, _| found.clone().unwrap_or_default()).0;
    }
    let absent = r#"{"status":"Failure","message":"not found","reason":"NotFound","code":404}"#;
    match objects.get(path) {
        Some(object) => object.to_string().into_response(),
        None => (StatusCode::NOT_FOUND, absent).into_response(),
    }
}
