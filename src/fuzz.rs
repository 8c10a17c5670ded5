//! What the targets in `tests/fuzz` call. Bad input may be refused; a panic or an `Err` is a finding.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::{Request, Response, StatusCode};
use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::{Value, json};
use tower::ServiceExt;

use crate::controller::Options;
use crate::kubernetes::{Replica, now};
use crate::policy::{DEFAULT_PARTITION, Policy, PolicyText, Role, decode};
use crate::report;
use crate::resources::{CPU, MEMORY, MIB, format_amount, parse_amount};
use crate::spark::conf::{SparkConf, parse_size};
use crate::spark::{observe, sizing};

/// Admits the recorded pods, and has a rule of each kind for their mutations to run into.
const POLICY: &str = "
version: 1
images: {default: r.io/spark:4, byVersion: {'3.5': r.io/spark:3.5}, rewrite: {example.com/: r.io/}, pullSecrets: [r]}
resources:
  driver: {cpuLimitFactor: 2, max: {cpu: 4, memory: 16Gi}}
  executor: {requests: {ephemeral-storage: 1Gi}, limits: {memory: 1Gi}, max: {cpu: 8}}
trustedSubmitters: [system:serviceaccount:spark-operator:spark-operator-controller]
partitions:
  gpu: {nodeSelector: {pool: gpu}, tolerations: [{key: gpu, operator: Exists}]}
queues:
  - {name: prod, partitions: {gpu: {}}, queues: [{name: etl}]}
  - {name: tiny, maxCapacity: {cpu: 2, memory: 2Gi}}
  - {name: default}
";

/// An amount is in range, and reads back as it is written.
pub fn quantity(text: &str) -> Result<()> {
    for resource in [CPU, MEMORY, "nvidia.com/gpu"] {
        let Ok(amount) = parse_amount(resource, text) else { continue };
        ensure!((0..=i64::MAX.into()).contains(&amount), "{amount} is out of range");
        let written = format_amount(resource, amount);
        ensure!(parse_amount(resource, &written) == Ok(amount), "{amount} does not read back from {written}");
    }
    Ok(())
}

/// `spark.properties`, then optionally a NUL and the executor template. Each line is also read as a size.
pub fn spark_conf(text: &str) -> Result<()> {
    let (properties, template) = split_at_nul(text);
    for bytes in properties.lines().filter_map(|line| parse_size(line.rsplit('=').next()?, MIB)) {
        ensure!(parse_size(&format!("{bytes}b"), MIB) == Some(bytes), "{bytes} does not read back");
    }
    let (conf, policy) = (SparkConf::parse(properties), Policy::parse(POLICY)?);
    for version in ["3.5.10", "4.3.0"] {
        let terms = policy.terms("root.default", DEFAULT_PARTITION, Role::Executor, version);
        if let Ok((_, sizing)) = sizing::predict(&conf, template, version, &terms) {
            let requests = &sizing.executor.requests;
            ensure!(requests.iter().all(|(_, amount)| amount >= 0), "an executor would ask for {requests}");
        }
    }
    Ok(())
}

/// A policy file or its manifest. One that passes its checks can be put in force.
pub fn policy(bytes: &[u8]) -> Result<()> {
    let Ok(source) = decode(bytes).and_then(PolicyText::find) else { return Ok(()) };
    match Policy::parse(&source.text) {
        Ok(policy) => block_on(async { settle(&*offline(policy)?) }),
        Err(problems) => {
            ensure!(!problems.0.is_empty(), "the policy is refused without a reason");
            for problem in problems.0.iter().map(|problem| source.locate(problem)) {
                ensure!(!problem.message.is_empty(), "a problem has no message");
            }
            Ok(())
        }
    }
}

/// AdmissionReviews, one on each line, treated as the API server does: mutate, patch, validate, store.
pub fn reviews(bytes: &[u8]) -> Result<()> {
    block_on(async {
        let replica = offline(Policy::parse(POLICY)?)?;
        let router = crate::webhook::router(replica.clone());
        for line in bytes.split(|byte| *byte == b'\n') {
            let Some(answer) = post(&router, "/mutate", line.to_vec()).await? else { continue };
            // The webhook also takes what serde takes for a struct, such as a list of its fields.
            let review = serde_json::from_slice(line).ok();
            let Some(mut review) = review.filter(|review: &Value| review["request"].is_object()) else {
                continue;
            };
            if let Some(ByteString(patch)) = Option::deserialize(&answer["response"]["patch"])? {
                let patch: json_patch::Patch = serde_json::from_slice(&patch)?;
                json_patch::patch(&mut review["request"]["object"], &patch)
                    .context("the patch is unusable")?;
            }
            let verdict = post(&router, "/validate", review.to_string().into_bytes()).await?;
            let verdict = verdict.context("/validate cannot read what /mutate made")?;
            let request = &review["request"];
            if is_allowed(&answer, request)? & is_allowed(&verdict, request)?
                && let Ok(mut pod) = k8s_openapi::api::core::v1::Pod::deserialize(&request["object"])
            {
                pod.metadata.uid = request["uid"].as_str().map(str::to_owned);
                replica.edit_ledger(|ledger| ledger.observe(observe::pod(&pod, Some("sparkyard")), now()));
            }
        }
        settle(&replica)
    })
}

fn is_allowed(answer: &Value, request: &Value) -> Result<bool> {
    let response = &answer["response"];
    ensure!(response["uid"] == request["uid"], "the answer is for another request");
    ensure!(response["allowed"] == true || response["status"]["code"] == 403, "a refusal is not a 403");
    Ok(response["allowed"] == true)
}

/// Extender calls, one on each line, each sent to all three verbs.
pub fn extender(bytes: &[u8]) -> Result<()> {
    block_on(async {
        let replica = offline(Policy::parse(POLICY)?)?;
        let router = crate::extender::router(replica.clone());
        for line in bytes.split(|byte| *byte == b'\n') {
            post(&router, "/extender/filter", line.to_vec()).await?;
            post(&router, "/extender/preempt", line.to_vec()).await?;
            let scores = post(&router, "/extender/prioritize", line.to_vec()).await?.unwrap_or_default();
            for host in scores.as_array().into_iter().flatten() {
                ensure!(host["Score"].as_u64().is_some_and(|score| score <= 10), "{host} is out of range");
            }
        }
        settle(&replica)
    })
}

/// `capacity-scheduler.xml`, then optionally a NUL and `yarn-site.xml`.
pub fn yarn(text: &str) -> Result<()> {
    let (capacity_scheduler, yarn_site) = split_at_nul(text);
    let Ok(imported) = crate::yarn::import(capacity_scheduler, yarn_site) else { return Ok(()) };
    for note in &imported.notes {
        let text = format!("{}: {}", note.subject, note.reason);
        ensure!(!text.contains(char::is_control), "a note would steer the terminal: {text:?}");
    }
    let policy = Policy::parse(&imported.policy).context("the imported policy is refused")?;
    block_on(async { settle(&*offline(policy)?) })
}

fn split_at_nul(text: &str) -> (&str, Option<&str>) {
    text.split_once('\0').map_or((text, None), |(first, second)| (first, Some(second)))
}

fn block_on(work: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_time().build()?.block_on(work)
}

/// A server with three nodes, whose every call to the API server fails.
fn offline(policy: Policy) -> Result<Arc<Replica>> {
    let unreachable = tower::service_fn(|_| async {
        Err::<Response<kube::client::Body>, _>(std::io::Error::other("offline"))
    });
    let options = Options {
        namespace: "sparkyard-system".into(),
        scheduler_name: Some("sparkyard".into()),
        ..Options::default()
    };
    let replica = Replica::new(kube::Client::new(unreachable, "default"), options)?;
    replica.set_policy(policy);
    replica.lead_alone();
    let node = |(name, pool): (&str, &str)| {
        let status = json!({
            "allocatable": {"cpu": "4", "memory": "16Gi", "pods": "110", "nvidia.com/gpu": "1"},
            "conditions": [{"type": "Ready", "status": "True"}],
        });
        let node = json!({"metadata": {"name": name, "labels": {"pool": pool}}, "status": status});
        Ok(observe::node(&serde_json::from_value(node)?))
    };
    let nodes = [("n0", "cpu"), ("n1", "cpu"), ("n2", "gpu")].into_iter().map(node).collect::<Result<_>>()?;
    replica.edit_ledger(|ledger| ledger.replace_nodes(nodes));
    Ok(replica)
}

/// Has the allocator act on what was let in, and report on it.
fn settle(replica: &Replica) -> Result<()> {
    replica.edit_ledger(|ledger| {
        ledger.tick(now());
        serde_json::to_vec(&(report::queue_views(&ledger), report::app_views(&ledger, now())))
    })?;
    Ok(())
}

/// The answer, or `None` if the body is refused as malformed.
async fn post(router: &Router, path: &str, body: Vec<u8>) -> Result<Option<Value>> {
    let response = router.clone().oneshot(Request::post(path).body(Body::from(body))?).await?;
    if response.status() == StatusCode::BAD_REQUEST {
        return Ok(None);
    }
    ensure!(response.status() == StatusCode::OK, "{path} answers {}", response.status());
    Ok(Some(serde_json::from_slice(&to_bytes(response.into_body(), usize::MAX).await?)?))
}
