//! `/info`, `/metrics` and `/nodes`.

use axum::Json;
use axum::extract::Path;
use axum::response::IntoResponse;
use serde::Deserialize;
use serde_json::{Value, json};
use strum::VariantNames;

use super::format::{YarnResource, YarnResult, label, words};
use crate::policy::names::ROOT;
use crate::policy::text::quoted;
use crate::report::{AppState, NodeState, NodeView, QueueView, Report};
use crate::resources::Resources;
use crate::web::call::Call;
use crate::web::error::ApiError;

#[derive(Clone, Copy, PartialEq, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "UPPERCASE")]
enum YarnNodeState {
    #[expect(dead_code, reason = "no node is ever new, but a client may ask for those that are")]
    New,
    Running,
    Unhealthy,
    Decommissioning,
    Decommissioned,
    Lost,
    Rebooted,
    Shutdown,
}

pub async fn info(call: Call) -> YarnResult {
    call.sees_all().await?;
    let site = &call.site;
    let info = json!({
        "id": site.started,
        "startedOn": site.started,
        "state": "STARTED",
        "haState": if site.replica.is_deciding() { "ACTIVE" } else { "STANDBY" },
        "resourceManagerVersion": env!("CARGO_PKG_VERSION"),
        "resourceManagerBuildVersion": concat!("Sparkyard ", env!("CARGO_PKG_VERSION")),
    });
    Ok(Json(json!({"clusterInfo": info})).into_response())
}

pub async fn metrics(call: Call) -> YarnResult {
    let report = call.full_report().await?;
    Ok(call.site.readers.json(move || json!({"clusterMetrics": totals(&report)})).await?)
}

fn totals(report: &Report) -> Value {
    let roots: Vec<_> = report.queues.iter().filter(|queue| *queue.view.path == *ROOT).collect();
    let sum =
        |read: fn(&QueueView) -> &Resources| roots.iter().map(|root| read(&root.view)).sum::<Resources>();
    let (total, used) =
        (YarnResource::down(&sum(|view| &view.maximum)), YarnResource::up(&sum(|view| &view.used)));
    let (held, waiting) =
        (YarnResource::up(&sum(|view| &view.held)), YarnResource::up(&sum(|view| &view.waiting)));
    let apps = |state: AppState| report.apps.iter().filter(|app| app.state == state).count();
    let nodes = |state: YarnNodeState| report.nodes.iter().filter(|node| node_state(node) == state).count();
    let held_pods = report.apps.iter().filter(|app| !app.held.is_zero() && !app.executor_size.is_zero());
    let held_pods: u64 = held_pods.map(|app| u64::from(app.executor_size.count_in(&app.held))).sum();
    json!({
        "appsSubmitted": report.apps.len(),
        "appsPending": apps(AppState::Submitted) + apps(AppState::Accepted),
        "appsRunning": apps(AppState::Running),
        "appsCompleted": apps(AppState::Finished),
        "appsFailed": apps(AppState::Failed),
        "appsKilled": apps(AppState::Killed),
        "totalMB": total.memory,
        "allocatedMB": used.memory,
        "reservedMB": held.memory,
        "pendingMB": waiting.memory,
        "availableMB": (total.memory - used.memory - held.memory).max(0),
        "totalVirtualCores": total.cores,
        "allocatedVirtualCores": used.cores,
        "reservedVirtualCores": held.cores,
        "pendingVirtualCores": waiting.cores,
        "availableVirtualCores": (total.cores - used.cores - held.cores).max(0),
        "containersAllocated": roots.iter().map(|root| root.tally.granted_pods).sum::<i64>(),
        "containersReserved": held_pods,
        "containersPending": roots.iter().map(|root| root.view.waiting_pods).sum::<i64>(),
        "totalNodes": report.nodes.len(),
        "activeNodes": nodes(YarnNodeState::Running),
        "unhealthyNodes": nodes(YarnNodeState::Unhealthy),
        "decommissioningNodes": nodes(YarnNodeState::Decommissioning),
        "decommissionedNodes": nodes(YarnNodeState::Decommissioned),
        "lostNodes": nodes(YarnNodeState::Lost),
        "rebootedNodes": nodes(YarnNodeState::Rebooted),
        "shutdownNodes": nodes(YarnNodeState::Shutdown),
    })
}

fn node_state(node: &NodeView) -> YarnNodeState {
    match node.state {
        NodeState::Ready => YarnNodeState::Running,
        NodeState::NotReady => YarnNodeState::Unhealthy,
        _ if node.spark_pods > 0 => YarnNodeState::Decommissioning,
        _ => YarnNodeState::Decommissioned,
    }
}

fn describe(node: &NodeView) -> Value {
    let (used, free) = (YarnResource::up(&node.used), YarnResource::down(&node.free));
    json!({
        "id": node.name,
        "nodeHostName": node.name,
        "state": <&str>::from(node_state(node)),
        "healthReport": if node.state == NodeState::Ready { "" } else { node.state.into() },
        "nodeLabels": Vec::from_iter(Some(label(&node.partition)).filter(|label| !label.is_empty())),
        "numContainers": node.spark_pods,
        "usedMemoryMB": used.memory,
        "availMemoryMB": free.memory,
        "usedVirtualCores": used.cores,
        "availableVirtualCores": free.cores,
        "usedResource": used,
        "availableResource": free,
        "totalResource": YarnResource::down(&node.allocatable),
    })
}

#[derive(Deserialize)]
struct InStates {
    #[serde(default)]
    states: String,
}

pub async fn nodes(call: Call) -> YarnResult {
    let report = call.full_report().await?;
    let states = words("states", &call.query::<InStates>()?.states, YarnNodeState::VARIANTS)?;
    let make = move || {
        let picked =
            report.nodes.iter().filter(|node| states.is_empty() || states.contains(&node_state(node).into()));
        json!({"nodes": {"node": Value::from_iter(picked.map(describe))}})
    };
    Ok(call.site.readers.json(make).await?)
}

pub async fn node(call: Call, Path(id): Path<String>) -> YarnResult {
    let report = call.full_report().await?;
    let node = report.nodes.iter().find(|node| *node.name == *id);
    let node =
        node.ok_or_else(|| ApiError::not_found(format!("there is no node {}; use its name", quoted(&id))))?;
    Ok(Json(json!({"node": describe(node)})).into_response())
}
