//! Kubernetes Events. They are a courtesy: one that cannot be written is dropped, and delays nothing.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ObjectMeta, PostParams};
use tokio::sync::{Mutex, mpsc};
use tracing::warn;

use super::{DEADLINE, Replica, within};
use crate::allocator::{PodRef, Source};

const BACKLOG: usize = 4096;
const LONGEST_MESSAGE: usize = 1000;
/// Spark 3.5 tries a refused pod again every second without end, and an operator within milliseconds.
const REPEAT_AFTER: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy)]
pub enum Severity {
    Normal,
    Warning,
}

#[derive(Debug)]
pub struct Event {
    pub about: core::ObjectReference,
    pub severity: Severity,
    pub reason: &'static str,
    pub message: String,
    /// The operator's resource, which gets a copy.
    source: Option<Arc<Source>>,
}

impl Event {
    pub fn new(
        about: core::ObjectReference,
        severity: Severity,
        reason: &'static str,
        message: String,
    ) -> Self {
        Self { about, severity, reason, message, source: None }
    }

    pub fn on_source(
        source: &Source,
        namespace: &str,
        severity: Severity,
        reason: &'static str,
        message: String,
    ) -> Self {
        let about = core::ObjectReference {
            api_version: Some(source.api_version.to_string()),
            kind: Some(source.kind.to_string()),
            namespace: Some(namespace.to_owned()),
            name: Some(source.name.to_string()),
            uid: Some(source.uid.to_string()),
            ..core::ObjectReference::default()
        };
        Self::new(about, severity, reason, message)
    }

    fn copy_for_source(&self) -> Option<Self> {
        let (source, namespace) = (self.source.as_ref()?, self.about.namespace.as_ref()?);
        let message = format!("pod {}: {}", self.about.name.as_ref()?, self.message);
        Some(Self::on_source(source, namespace, self.severity, self.reason, message))
    }

    pub fn on_pod(pod: &PodRef, severity: Severity, reason: &'static str, message: String) -> Self {
        let about = core::ObjectReference {
            api_version: Some("v1".to_owned()),
            kind: Some("Pod".to_owned()),
            namespace: Some(pod.namespace.to_string()),
            name: Some(pod.name.to_string()),
            uid: Some(pod.uid.to_string()),
            ..core::ObjectReference::default()
        };
        Self { about, severity, reason, message, source: pod.source.clone() }
    }
}

pub(super) struct Outbox {
    sender: mpsc::Sender<Event>,
    receiver: Mutex<mpsc::Receiver<Event>>,
    /// When each object, by its UID, was last told each thing.
    told: parking_lot::Mutex<HashMap<(String, String), Instant>>,
}

impl Default for Outbox {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel(BACKLOG);
        Self { sender, receiver: Mutex::new(receiver), told: Default::default() }
    }
}

impl Replica {
    /// Whether the object with this UID has not been told this lately. A yes counts as telling it.
    pub fn is_time_to_tell(&self, uid: &str, what: &str) -> bool {
        let (mut told, key) = (self.events.told.lock(), (uid.to_owned(), what.to_owned()));
        told.retain(|_, at| at.elapsed() < REPEAT_AFTER);
        !told.contains_key(&key) && told.insert(key, Instant::now()).is_none()
    }

    pub fn report(&self, event: Event) {
        for event in event.copy_for_source().into_iter().chain([event]) {
            if let Err(dropped) = self.events.sender.try_send(event) {
                warn!(
                    reason = dropped.into_inner().reason,
                    "dropping an Event, as too many wait to be written"
                );
            }
        }
    }
}

pub(super) async fn run(replica: Arc<Replica>) -> anyhow::Result<()> {
    let mut receiver = replica.events.receiver.lock().await;
    while let Some(Event { about, severity, reason, message, .. }) = receiver.recv().await {
        let api = replica.api::<core::Event>(about.namespace.as_deref().unwrap_or_default());
        let now = Time(Timestamp::now());
        let event = core::Event {
            metadata: ObjectMeta { generate_name: Some("sparkyard-".to_owned()), ..ObjectMeta::default() },
            involved_object: about,
            type_: Some(format!("{severity:?}")),
            reason: Some(reason.to_owned()),
            message: Some(message.chars().take(LONGEST_MESSAGE).collect()),
            source: Some(core::EventSource { component: Some("sparkyard".to_owned()), host: None }),
            first_timestamp: Some(now.clone()),
            last_timestamp: Some(now),
            count: Some(1),
            ..core::Event::default()
        };
        if let Err(error) = within(DEADLINE, api.create(&PostParams::default(), &event)).await {
            warn!(reason, %error, "cannot write an Event");
        }
    }
    anyhow::bail!("the writer of Events ended")
}
