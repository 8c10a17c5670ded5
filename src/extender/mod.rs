//! The scheduler extender: filter, prioritize and preempt.

mod preference;
mod protocol;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{StatusCode, Uri, header};
use axum::response::IntoResponse;
use axum::routing::{MethodRouter, post};
use serde::Serialize;

use crate::allocator::Uid;
use crate::controller::{Held, NodeChoice};
use crate::kubernetes::Replica;
use crate::spark::observe;
use preference::has_preference;
use protocol::{ExtenderArgs, FilterResult, NodeList, PreemptArgs, PreemptResult, host_priorities};

/// 5,000 whole nodes take about 46 MB.
pub const MAX_BODY_BYTES: usize = 64 << 20;

pub fn router(replica: Arc<Replica>) -> Router {
    Router::new()
        .route("/extender/filter", verb(filter))
        .route("/extender/prioritize", verb(prioritize))
        .route("/extender/preempt", verb(preempt))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(replica)
}

struct VerbCall<'a> {
    body: &'a str,
    /// Set by `filterVerb: filter?choose`: the scheduler's own scores may be skipped.
    may_choose: bool,
}

/// The reply's JSON.
type Reply = serde_json::Result<Vec<u8>>;

fn reply(result: &impl Serialize, nodes: usize) -> Reply {
    let mut json = Vec::with_capacity(256 + 64 * nodes);
    serde_json::to_writer(&mut json, result).map(|()| json)
}

fn verb(answer: fn(&Replica, &VerbCall<'_>) -> Reply) -> MethodRouter<Arc<Replica>> {
    post(move |State(replica): State<Arc<Replica>>, uri: Uri, body: Bytes| async move {
        // UTF-8 is checked once here, so that the parser need not check each name.
        let body = str::from_utf8(&body).map_err(serde::de::Error::custom);
        match body
            .and_then(|body| answer(&replica, &VerbCall { body, may_choose: uri.query() == Some("choose") }))
        {
            Ok(json) => ([(header::CONTENT_TYPE, "application/json")], json).into_response(),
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

fn filter(replica: &Replica, call: &VerbCall<'_>) -> Reply {
    let mut args: ExtenderArgs<'_> = serde_json::from_str(call.body)?;
    let names = args.take_names()?;
    let offered: Vec<&str> = names.iter().map(|name| &*name.text).collect();
    let may_choose = call.may_choose && !has_preference(&args.pod, || replica.policy().spot_nodes.clone());
    let verdict = replica.update(|controller| controller.filter(&args.pod, &offered, may_choose));
    let message;
    let (mut passing, mut failed, mut error) = (Vec::new(), Vec::new(), None);
    match &verdict {
        Err(reason) => {
            message = reason.to_string();
            failed.extend(offered.iter().map(|node| (*node, message.as_str())));
            error = matches!(reason, Held::NoLeader).then_some(message.as_str());
        }
        Ok(NodeChoice::Only(index)) => passing.push(*index),
        Ok(NodeChoice::ByNode(verdicts)) => {
            for (index, verdict) in verdicts.iter().enumerate() {
                match verdict {
                    Ok(()) => passing.push(index),
                    Err(veto) => failed.push((offered[index], veto.message())),
                }
            }
        }
    }
    let whole = |items: Vec<_>| passing.iter().map(|index| items[*index]).collect();
    let result = FilterResult {
        error,
        node_names: args.nodes.is_none().then(|| passing.iter().map(|index| names[*index].json).collect()),
        nodes: args.nodes.map(|list| NodeList { items: Some(whole(list.items.unwrap_or_default())) }),
        failed_and_unresolvable_nodes: failed,
    };
    reply(&result, passing.len())
}

fn prioritize(replica: &Replica, call: &VerbCall<'_>) -> Reply {
    let mut args: ExtenderArgs<'_> = serde_json::from_str(call.body)?;
    let names = args.take_names()?;
    let offered: Vec<&str> = names.iter().map(|name| &*name.text).collect();
    let scores = replica.read(|ledger| ledger.scores(&observe::uid(&args.pod), &offered));
    Ok(host_priorities(&names, &scores))
}

/// Drops the candidate nodes on which kube-scheduler must not preempt. It does not call filter when the
/// nodes are full, so it could evict pods for one that filter then refuses. Nor does it know that
/// evicting a driver ends a whole job.
fn preempt(replica: &Replica, call: &VerbCall<'_>) -> Reply {
    let args: PreemptArgs = serde_json::from_str(call.body)?;
    let whole = args.node_name_to_victims.into_iter().flatten().map(|(node, victims)| (node, victims.into()));
    let mut candidates: std::collections::BTreeMap<_, _> =
        args.node_name_to_meta_victims.into_iter().flatten().chain(whole).collect();
    replica.update(|controller| {
        let suitable: Vec<_> = candidates.keys().map(String::as_str).collect();
        let (may_run, ledger) = (controller.ask_queue(&args.pod, &suitable).is_ok(), controller.ledger());
        candidates.retain(|node, victims| {
            let has_immune =
                victims.pods.iter().flatten().any(|victim| ledger.is_immune(&Uid::from(victim.uid.as_str())));
            may_run && !has_immune && ledger.may_use(&observe::uid(&args.pod), node)
        });
    });
    reply(&PreemptResult { node_name_to_meta_victims: candidates }, 0)
}
