//! The webhook and the extender, each beside a handler on the same server that does the least possible.

use std::cell::Cell;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use axum::Json;
use axum::body::Bytes;
use axum::http::StatusCode;
use axum::routing::post;
use k8s_openapi::ByteString;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::load::{Load, Server};
use super::recorded;
use super::world::World;
use crate::allocator::{Observed, Uid};
use crate::controller::Options;
use crate::kubernetes::{Replica, now};
use crate::policy::Policy;
use crate::spark::observe;

/// A leader with no API server.
fn leader(policy: &str) -> Result<Arc<Replica>> {
    let unreachable = tower::service_fn(|_| async {
        Err::<axum::http::Response<kube::client::Body>, _>(std::io::Error::other("offline"))
    });
    let options = Options { scheduler_name: Some("sparkyard".into()), ..Options::default() };
    let replica = Replica::new(kube::Client::new(unreachable, "default"), options)?;
    replica.set_policy(Policy::parse(policy)?);
    replica.lead_alone();
    Ok(replica)
}

fn add_nodes(replica: &Replica, world: &World) -> Result<()> {
    let nodes = (0..world.nodes).map(|index| Ok(observe::node(&serde_json::from_str(&world.node(index))?)));
    let nodes = nodes.collect::<Result<_>>()?;
    replica.edit_ledger(|ledger| ledger.replace_nodes(nodes));
    Ok(())
}

fn observe(replica: &Replica, pod: &str) -> Result<()> {
    let event =
        crate::spark::observe::pod(&serde_json::from_str(pod)?, replica.options.scheduler_name.as_deref());
    replica.edit_ledger(|ledger| ledger.observe(event, now()));
    Ok(())
}

async fn parse_only(body: Bytes) -> Result<Json<Value>, StatusCode> {
    let review: Value = serde_json::from_slice(&body).map_err(|_| StatusCode::BAD_REQUEST)?;
    let response = json!({"uid": review["request"]["uid"], "allowed": true});
    Ok(Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})))
}

/// The request's pod with the webhook's changes.
async fn mutated(server: &Server, review: &Value) -> Result<Value> {
    let answer: Value = serde_json::from_slice(&server.post("/mutate", &review.to_string().into()).await?)?;
    let response = &answer["response"];
    ensure!(response["allowed"] == true, "a recorded pod is refused: {}", response["status"]["message"]);
    let patch: json_patch::Patch = serde_json::from_slice(&ByteString::deserialize(&response["patch"])?.0)?;
    let mut pod = review["request"]["object"].clone();
    json_patch::patch(&mut pod, &patch)?;
    Ok(pod)
}

/// Three recorded applications, each a driver and nine executors.
pub async fn mutate(rounds: u8) -> Result<Value> {
    let replica = leader("{version: 1, images: {default: example.com/spark}, queues: [{name: default}]}")?;
    let world = World::new(0.1)?;
    add_nodes(&replica, &world)?;
    let routes = crate::webhook::router(replica.clone()).route("/parse", post(parse_only));
    let (server, mut bodies) = (Server::start(replica.clone(), routes, true).await?, Vec::<Bytes>::new());
    for app in ["spark-4.3.0/python", "spark-4.3.0/pod-template", "spark-3.5.10/dynamic-allocation"] {
        let [driver, executor] = ["driver", "executor"].map(|role| recorded(&format!("{app}.{role}-pod")));
        let (driver, executor) = (driver?, executor?);
        let uid = &executor["request"]["object"]["metadata"]["ownerReferences"][0]["uid"];
        let mut running = mutated(&server, &driver).await?;
        running["metadata"]["uid"] = uid.clone();
        (running["spec"]["nodeName"], running["spec"]["schedulingGates"]) =
            (World::node_name(0).into(), json!([]));
        observe(&replica, &running.to_string())?;
        replica.edit_ledger(|ledger| ledger.tick(now()));
        let annotations = mutated(&server, &executor).await?["metadata"]["annotations"].take();
        ensure!(annotations["sparkyard.io/driver"] == *uid, "{app}'s executor does not follow its driver");
        bodies.push(driver.to_string().into());
        bodies.extend(std::iter::repeat_n(Bytes::from(executor.to_string()), 9));
    }
    let body = |number| Ok(bodies[number as usize % bodies.len()].clone());
    let load = Load { path: "/mutate", baseline_path: "/parse", body: &body, clients: 8, calls: 150 };
    server.compare(&load, rounds).await
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "PascalCase")]
struct PreparedCall {
    #[serde(skip_serializing)]
    #[expect(dead_code, reason = "it is only parsed")]
    pod: Value,
    node_names: Vec<String>,
}

async fn echo(body: Bytes) -> Result<Json<PreparedCall>, StatusCode> {
    serde_json::from_slice(&body).map(Json).map_err(|_| StatusCode::BAD_REQUEST)
}

/// Every node is in use, has room, and is offered, in an order that is not the ledger's.
pub async fn extender(rounds: u8, scale: f64) -> Result<Value> {
    let world = World::new(scale)?;
    let replica = leader(&world.policy)?;
    add_nodes(&replica, &world)?;
    let apps = world.apps / 10;
    (0..apps).flat_map(|app| world.pods_of(app)).try_for_each(|pod| observe(&replica, &pod))?;
    let mut names: Vec<_> = (0..world.nodes).map(World::node_name).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut names);
    let mut pod: Value = serde_json::from_str(&world.pods_of(0).last().context("there is no executor")?)?;
    (pod["metadata"]["uid"], pod["spec"]["nodeName"], pod["status"]) = ("§".into(), Value::Null, json!({}));
    let (pod, names) = (pod.to_string(), json!(names).to_string());
    // Each call is for a new pod, which the watch has shown and the allocator has granted.
    let last = Cell::new(0);
    let body = |_| {
        let uid = Uid::from(&*last.replace(last.get() + 1).to_string());
        replica.edit_ledger(|ledger| ledger.observe(Observed::Gone { uid, outcome: None }, now()));
        let pod = pod.replace('§', &last.get().to_string());
        observe(&replica, &pod)?;
        replica.edit_ledger(|ledger| ledger.tick(now()));
        Ok(format!(r#"{{"Pod":{pod},"Nodes":null,"NodeNames":{names}}}"#).into())
    };

    let routes = crate::extender::router(replica.clone()).route("/extender/echo", post(echo));
    let (server, mut report) =
        (Server::start(replica.clone(), routes, false).await?, json!({"nodes": world.nodes}));
    for (name, path, expected) in [
        ("choose", "/extender/filter?choose", 1),
        ("filter", "/extender/filter", world.nodes),
        ("prioritize", "/extender/prioritize", world.nodes),
    ] {
        let load = Load { path, baseline_path: "/extender/echo", body: &body, clients: 1, calls: 40 };
        report[name] = server.compare(&load, rounds).await?;
        let answer: Value = serde_json::from_slice(&server.post(path, &body(0)?).await?)?;
        let nodes = answer.as_array().or(answer["NodeNames"].as_array()).map_or(0, Vec::len);
        ensure!(nodes as u64 == expected, "{path} answered with {nodes} nodes instead of {expected}");
    }
    Ok(report)
}
