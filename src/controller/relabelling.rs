//! After a kill, a move or a change of priority, announces the order and brings the application's
//! other pods in line with the one that carries it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tracing::{info, warn};

use super::calls::{Answer, Call, Caller, Outbox, PodPatch, Reply};
use super::clock::Now;
use super::events::{Event, Severity};
use crate::allocator::{Allocator, Amendment, AppKey, Job, PodRef, Uid};
use crate::policy::names::label_value;
use crate::spark::annotations::{ORDER, QUEUE_LABEL, QUEUE_PATH, encode};
use crate::spark::{WholePod, observe, pod};

const INTERVAL: Duration = Duration::from_millis(250);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
const CONCURRENT_PODS: usize = 4;

#[derive(Debug)]
enum Step {
    /// With the job of the pod's application.
    Reading(Arc<Job>),
    /// With the order to announce once the patch has marked it as announced.
    Patching(Option<Arc<Amendment>>),
}

#[derive(Debug, Default)]
pub struct Relabelling {
    next_round: Duration,
    waiting: Vec<(PodRef, Arc<Job>)>,
    in_flight: HashMap<Uid, (PodRef, Step)>,
}

impl Relabelling {
    pub fn poll(&mut self, ledger: &Allocator, outbox: &mut Outbox, now: Now) {
        if self.waiting.is_empty() && self.in_flight.is_empty() && now.steady >= self.next_round {
            self.waiting = ledger.unamended_pods();
            self.waiting.reverse();
            self.next_round = now.steady + INTERVAL;
        }
        while self.in_flight.len() < CONCURRENT_PODS
            && let Some((pod, app)) = self.waiting.pop()
        {
            outbox.read_pod(Caller::Relabelling(pod.uid.clone()), &pod.namespace, &pod.name);
            self.in_flight.insert(pod.uid.clone(), (pod, Step::Reading(app)));
        }
    }

    pub fn handle(&mut self, uid: Uid, answer: Answer, outbox: &mut Outbox, now: Now) {
        let Some((pod, step)) = self.in_flight.remove(&uid) else { return };
        self.next_round = self.next_round.max(now.steady + INTERVAL);
        match (step, answer) {
            (Step::Reading(app), Ok(Reply::Pod(Some(found)))) if observe::uid(&found) == uid => {
                let Some((patch, own)) = patch_for(&found, &app) else { return };
                outbox.call(
                    Caller::Relabelling(uid.clone()),
                    Call::Patch(pod.clone(), PodPatch::Metadata(patch)),
                );
                self.in_flight.insert(uid, (pod, Step::Patching(own.amendment.filter(|own| !own.announced))));
            }
            (Step::Patching(Some(amendment)), Ok(_)) => {
                let (reason, message) = amendment.describe();
                info!(namespace = %pod.namespace, pod = %pod.name, "{message}");
                outbox.events.push(Event::on_pod(&pod, Severity::Normal, reason, message));
            }
            (_, Err(error)) if !error.is_outdated() => {
                warn!(namespace = %pod.namespace, pod = %pod.name, %error, "cannot relabel a pod yet");
                self.next_round = now.steady + PAUSE_AFTER_FAILURE;
            }
            _ => {}
        }
    }
}

/// The patch, and the job that the pod shows now. The patch fails if the pod changes meanwhile, since
/// it could otherwise overwrite a later order.
fn patch_for(pod: &WholePod, app: &Job) -> Option<(Value, Job)> {
    let own = Some(observe::job(pod, pod::role(pod)?)).filter(|own| own.lags_behind(app))?;
    let (amendment, label) = (app.amendment.as_ref()?, label_value(&app.queue));
    let mut annotations = json!({QUEUE_PATH: (*app.queue != *label).then_some(&app.queue)});
    if own.amendment.is_some() || matches!(app.key, AppKey::Client(_)) {
        annotations[ORDER] = Value::from(encode(&amendment.announced()));
    }
    let version = &pod.metadata.resource_version;
    let metadata =
        json!({"resourceVersion": version, "labels": {QUEUE_LABEL: label}, "annotations": annotations});
    Some((json!({"metadata": metadata}), own))
}
