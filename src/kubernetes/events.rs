//! Writes Kubernetes Events. They are a courtesy: one that cannot be written is dropped, and delays nothing.
//!
//! kube's `Recorder` does not serve here. It takes two Events with one reason for repeats, and drops
//! the second one's message, such as the new queue of a job that is moved again.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use tokio::sync::{Mutex, mpsc};
use tracing::warn;

use super::api::{DEADLINE, within};
use crate::controller::Event;

const BACKLOG: usize = 4096;
const LONGEST_MESSAGE: usize = 1000;
/// Spark 3.5 tries a refused pod again every second without end, and an operator within milliseconds.
const REPEAT_AFTER: Duration = Duration::from_secs(30);

pub struct EventWriter {
    sender: mpsc::Sender<Event>,
    receiver: Mutex<mpsc::Receiver<Event>>,
    /// When each object, by its UID, was last told each thing.
    told: parking_lot::Mutex<HashMap<(String, String), Instant>>,
}

impl Default for EventWriter {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel(BACKLOG);
        Self { sender, receiver: Mutex::new(receiver), told: Default::default() }
    }
}

impl EventWriter {
    /// Whether the object with this UID has not been told this lately. A yes counts as telling it.
    pub fn is_time_to_tell(&self, uid: &str, what: &str) -> bool {
        let (mut told, key) = (self.told.lock(), (uid.to_owned(), what.to_owned()));
        told.retain(|_, at| at.elapsed() < REPEAT_AFTER);
        !told.contains_key(&key) && told.insert(key, Instant::now()).is_none()
    }

    pub fn send(&self, event: Event) {
        for event in event.copy_for_source().into_iter().chain([event]) {
            if let Err(dropped) = self.sender.try_send(event) {
                warn!(
                    reason = dropped.into_inner().reason,
                    "dropping an Event, as too many wait to be written"
                );
            }
        }
    }

    pub(super) async fn run(&self, client: &Client) -> anyhow::Result<()> {
        let mut receiver = self.receiver.lock().await;
        while let Some(event) = receiver.recv().await {
            let api = Api::namespaced(client.clone(), &event.about.namespace);
            if let Err(error) = within(DEADLINE, api.create(&PostParams::default(), &object(&event))).await {
                warn!(reason = event.reason, %error, "cannot write an Event");
            }
        }
        anyhow::bail!("the writer of Events ended")
    }
}

fn object(Event { about, severity, reason, message, .. }: &Event) -> core::Event {
    let now = Time(Timestamp::now());
    core::Event {
        metadata: ObjectMeta { generate_name: Some("sparkyard-".to_owned()), ..ObjectMeta::default() },
        involved_object: core::ObjectReference {
            api_version: Some(about.api_version.to_string()),
            kind: Some(about.kind.to_string()),
            namespace: Some(about.namespace.to_string()),
            name: Some(about.name.to_string()),
            uid: about.uid.as_deref().map(str::to_owned),
            ..core::ObjectReference::default()
        },
        type_: Some(format!("{severity:?}")),
        reason: Some((*reason).to_owned()),
        message: Some(message.chars().take(LONGEST_MESSAGE).collect()),
        source: Some(core::EventSource { component: Some("sparkyard".to_owned()), host: None }),
        first_timestamp: Some(now.clone()),
        last_timestamp: Some(now),
        count: Some(1),
        ..core::Event::default()
    }
}
