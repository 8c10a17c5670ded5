//! The scheduler extender: filter, prioritize and preempt.

mod protocol;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::{MethodRouter, post};
use axum::{Json, Router};
use k8s_openapi::api::core::v1::Pod;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::allocator::{Allocator, Uid};
use crate::cluster::{Cluster, now};
use crate::spark::{observe, pod};
use protocol::{Args, FilterResult, HostPriority, NodeList, PreemptArgs, PreemptResult};

/// 5,000 whole nodes take about 46 MB.
pub const MAX_BODY_BYTES: usize = 64 << 20;

const NO_LEADER: &str = "Sparkyard has no leader or no policy just now";

pub fn router(cluster: Arc<Cluster>) -> Router {
    Router::new()
        .route("/extender/filter", verb(filter))
        .route("/extender/prioritize", verb(prioritize))
        .route("/extender/preempt", verb(|cluster, args| Ok(preempt(cluster, args))))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(cluster)
}

fn verb<A: DeserializeOwned + 'static, R: Serialize + 'static>(
    answer: fn(&Cluster, A) -> serde_json::Result<R>,
) -> MethodRouter<Arc<Cluster>> {
    post(move |State(cluster): State<Arc<Cluster>>, body: Bytes| async move {
        match serde_json::from_slice(&body).and_then(|args| answer(&cluster, args)) {
            Ok(result) => Json(result).into_response(),
            Err(error) => {
                let place = format!("line {}, column {}", error.line(), error.column());
                (
                    StatusCode::BAD_REQUEST,
                    format!(
                        "the body is not a scheduler extender's request within the size limits ({place})\n"
                    ),
                )
                    .into_response()
            }
        }
    })
}

/// `None` for a pod that is not Spark's or has been released: it has no queue to ask.
fn queued_role(pod: &Pod) -> Option<crate::policy::Role> {
    pod::role(pod).filter(|_| !observe::is_released(pod))
}

/// Whether the pod's queue lets it run, or else the reason.
fn decide(cluster: &Cluster, ledger: &mut Allocator, pod: &Pod) -> Result<(), String> {
    let Some(role) = queued_role(pod) else { return Ok(()) };
    if !cluster.is_deciding() {
        return Err(NO_LEADER.to_owned());
    }
    let pod = observe::spark_pod(pod, role, cluster.options.scheduler_name.as_deref());
    ledger.decide(pod, now()).map_err(|wait| format!("held by Sparkyard: {wait}"))
}

fn filter(cluster: &Cluster, args: Args) -> serde_json::Result<FilterResult> {
    let names = args.names()?;
    let offered: Vec<&str> = names.iter().map(String::as_str).collect();
    let verdicts: Vec<Result<(), String>> = cluster.update(|ledger| {
        let by_node = match (decide(cluster, ledger, &args.pod), queued_role(&args.pod)) {
            (Err(reason), _) => return vec![Err(reason); offered.len()],
            (Ok(()), Some(_)) => ledger.filter_nodes(&observe::uid(&args.pod), &offered, now()),
            (Ok(()), None) if observe::is_released(&args.pod) => vec![Ok(()); offered.len()],
            (Ok(()), None) => {
                let requests = pod::requests(&args.pod);
                offered.iter().map(|node| ledger.filter_foreign(&requests, node)).collect()
            }
        };
        by_node.into_iter().map(|verdict| verdict.map_err(|veto| veto.to_string())).collect()
    });
    fn passing<T>(items: Vec<T>, verdicts: &[Result<(), String>]) -> Vec<T> {
        items.into_iter().zip(verdicts).filter(|(_, verdict)| verdict.is_ok()).map(|(item, _)| item).collect()
    }
    Ok(FilterResult {
        error: verdicts
            .first()
            .and_then(|verdict| verdict.clone().err())
            .filter(|reason| reason == NO_LEADER),
        node_names: args.nodes.is_none().then(|| passing(names.clone(), &verdicts)),
        nodes: args
            .nodes
            .map(|list| NodeList { items: Some(passing(list.items.unwrap_or_default(), &verdicts)) }),
        failed_and_unresolvable_nodes: names
            .into_iter()
            .zip(verdicts)
            .filter_map(|(name, verdict)| Some((name, verdict.err()?)))
            .collect(),
    })
}

fn prioritize(cluster: &Cluster, args: Args) -> serde_json::Result<Vec<HostPriority>> {
    let (names, uid) = (args.names()?, observe::uid(&args.pod));
    let ledger = cluster.ledger();
    Ok(names.into_iter().map(|host| HostPriority { score: ledger.score(&uid, &host), host }).collect())
}

/// kube-scheduler does not call filter when the nodes are full, so it would evict for a pod that
/// filter then refuses. Nor does it know that a driver takes its whole job with it.
fn preempt(cluster: &Cluster, args: PreemptArgs) -> PreemptResult {
    let whole = args.node_name_to_victims.into_iter().flatten().map(|(node, victims)| (node, victims.into()));
    let mut candidates: std::collections::BTreeMap<_, _> =
        args.node_name_to_meta_victims.into_iter().flatten().chain(whole).collect();
    cluster.update(|ledger| {
        let may_run = decide(cluster, ledger, &args.pod).is_ok();
        candidates.retain(|node, victims| {
            let has_immune = victims
                .pods
                .iter()
                .flatten()
                .any(|victim| ledger.is_immune(&Uid(victim.uid.as_str().into())));
            may_run && !has_immune && ledger.may_use(&observe::uid(&args.pod), node)
        });
    });
    PreemptResult { node_name_to_meta_victims: candidates }
}
