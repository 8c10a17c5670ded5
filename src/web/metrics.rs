//! `/metrics`: this replica's counters and state, and on the leader the queues and nodes.
//!
//! It needs no token, so that it still answers while the API server does not. It therefore names
//! only the queues that the policy itself names, and no user, namespace or application.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use axum::extract::State;
use axum::response::Response;
use prometheus_client::encoding::text::encode_registry;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use super::error::ApiError;
use super::site::Site;
use crate::kubernetes::{Replica, configured_queue};
use crate::policy::Policy;
use crate::report::{QueueView, Report};
use crate::resources::{CPU, Resources};

/// The most pairs of queue and partition that get series. Those nearest to root are taken first.
const MAX_QUEUE_ROWS: usize = 1000;

type MetricLabels = Vec<(&'static str, String)>;
type Gauges = Family<MetricLabels, Gauge<f64, AtomicU64>>;

pub async fn scrape(State(site): State<Arc<Site>>) -> Result<Response, ApiError> {
    let (replica, policy) = (site.replica.clone(), site.policy());
    // Only the leader reports queues, or every sum over the replicas would count them twice.
    let report = if replica.is_deciding() { Some(replica.report().await) } else { None };
    let make = move || {
        let (mut present, mut text) = (Registry::with_prefix("sparkyard"), String::new());
        describe_replica(&mut present, &replica);
        report.iter().for_each(|report| describe_cluster(&mut present, report, &policy));
        encode_registry(&mut text, &present)?;
        encode_registry(&mut text, &replica.metrics.registry)?;
        Ok::<_, fmt::Error>(as_prometheus_text(&text))
    };
    site.scrapers.text("text/plain; version=0.0.4; charset=utf-8", make).await
}

/// The library writes OpenMetrics, which promtool and older scrapers misread: there a counter is
/// declared without its `_total`.
fn as_prometheus_text(open_metrics: &str) -> String {
    let (mut text, mut lines) = (String::new(), open_metrics.split_inclusive('\n').peekable());
    while let Some(line) = lines.next() {
        let declaration = if line.starts_with("# HELP ") { lines.peek().unwrap_or(&line) } else { line };
        match declaration.strip_prefix("# TYPE ").and_then(|rest| rest.strip_suffix(" counter\n")) {
            Some(name) => text += &line.replacen(name, &format!("{name}_total"), 1),
            None => text += line,
        }
    }
    text
}

fn gauges(registry: &mut Registry, name: &str, help: &str) -> Gauges {
    let family = Gauges::default();
    registry.register(name, help, family.clone());
    family
}

fn describe_replica(registry: &mut Registry, replica: &Replica) {
    let state = replica.policy_state.lock().clone();
    for (name, help, value) in [
        ("leader", "Whether this replica decides", replica.is_deciding().into()),
        ("ready", "Whether this replica takes requests", replica.is_serving().into()),
        ("lease_term", "How often the Lease has changed hands", replica.state().leadership.term.into()),
        ("policy_loaded", "Whether a policy is in force", replica.has_policy().into()),
        (
            "policy_error",
            "Whether the policy's ConfigMap is missing or invalid",
            state.error.is_some().into(),
        ),
        (
            "policy_timestamp_seconds",
            "When this replica read the policy in force",
            state.since.millis() / 1000,
        ),
    ] {
        registry.register(name, help, ConstGauge::<i64>::new(value));
    }
    let drift = ConstCounter::new(replica.drift() as u64);
    registry.register("audit_differences", "Differences that audits found between ledger and cluster", drift);
    let version = vec![("version", env!("CARGO_PKG_VERSION").to_owned())];
    gauges(registry, "build_info", "The version, as a label").get_or_create(&version).set(1.0);
}

fn with(labels: &MetricLabels, name: &'static str, value: &str) -> MetricLabels {
    labels.iter().cloned().chain([(name, value.to_owned())]).collect()
}

fn describe_cluster(registry: &mut Registry, report: &Report, policy: &Policy) {
    let mut rows = BTreeMap::new();
    for queue in
        report.queues.iter().filter(|queue| *configured_queue(policy, &queue.view.path) == *queue.view.path)
    {
        // A draining leaf can have the path of a configured parent, which comes first.
        let view = &queue.view;
        rows.entry((view.path.matches('.').count(), &*view.path, &*view.partition)).or_insert(queue);
    }
    let omitted = ConstGauge::new(rows.len().saturating_sub(MAX_QUEUE_ROWS) as i64);
    registry.register("queues_omitted", "Pairs of queue and partition that have no series", omitted);

    type Figure = fn(&QueueView) -> &Resources;
    let figures: [(&str, &str, Figure); 5] = [
        ("queue_guarantee", "A queue's guarantee", |view| &view.guarantee),
        ("queue_maximum", "The most that a queue may have", |view| &view.maximum),
        ("queue_used", "The requests of a queue's granted pods", |view| &view.used),
        ("queue_held", "Room kept for executors to come", |view| &view.held),
        ("queue_waiting", "The requests of a queue's waiting pods", |view| &view.waiting),
    ];
    let figures = figures.map(|(name, help, read)| {
        (gauges(registry, name, &format!("{help}, in cores, bytes or pieces")), read)
    });
    let apps = gauges(registry, "queue_apps", "Live applications, with a granted pod or with none");
    let pods = gauges(registry, "queue_pods", "Pods, granted or waiting");
    let longest =
        gauges(registry, "queue_longest_wait_seconds", "The age of the oldest application with no room");
    let reasons = gauges(registry, "queue_waiting_apps", "Applications with a waiting pod, by reason");

    let mut shown = HashMap::new();
    for ((_, path, partition), queue) in rows.into_iter().take(MAX_QUEUE_ROWS) {
        let is_leaf = policy.lineage(path).queue.children.is_empty();
        let labels = vec![
            ("queue", path.to_owned()),
            ("partition", partition.to_owned()),
            ("leaf", is_leaf.to_string()),
        ];
        // A pod may ask for a resource of any name, so only those that the partition has count.
        for (resource, _) in
            report.queue(&policy.root.path, partition).iter().flat_map(|root| root.view.maximum.iter())
        {
            let (unit, labels) =
                (if resource == CPU { 1000.0 } else { 1.0 }, with(&labels, "resource", resource));
            for (family, read) in &figures {
                family.get_or_create(&labels).set(read(&queue.view).get(resource) as f64 / unit);
            }
        }
        for (family, state, count) in [
            (&apps, "running", queue.tally.running_apps.into()),
            (&apps, "waiting", queue.tally.waiting_apps.into()),
            (&pods, "granted", queue.tally.granted_pods),
            (&pods, "waiting", queue.view.waiting_pods),
        ] {
            family.get_or_create(&with(&labels, "state", state)).set(count as f64);
        }
        longest.get_or_create(&labels).set(0.0);
        shown.insert((path, partition), labels);
    }
    for (app, wait) in report.apps.iter().filter_map(|app| Some((app, app.wait.as_ref()?))) {
        let Some(labels) = shown.get(&(configured_queue(policy, &app.queue), &*app.partition)) else {
            continue;
        };
        reasons.get_or_create(&with(labels, "reason", &wait.reason)).inc();
        if app.granted.is_none() {
            let gauge = longest.get_or_create(labels);
            gauge.set(gauge.get().max(app.wait_seconds as f64));
        }
    }

    let nodes = gauges(registry, "nodes", "Nodes, by whether Spark may use them");
    for node in &*report.nodes {
        nodes
            .get_or_create(&with(&vec![("partition", node.partition.clone())], "state", node.state.into()))
            .inc();
    }
}
