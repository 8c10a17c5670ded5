//! Writes grants onto pods. Each write takes the ledger's word at that moment, and one pod has one
//! write at a time, so retries and reversals cannot land out of order.

use std::collections::HashMap;
use std::sync::Arc;

use kube::api::{Patch, PatchParams};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tracing::warn;

use super::{CallError, Event, Replica, Severity, backoff, now};
use crate::allocator::{PodRef, Uid};
use crate::spark::annotations::{GRANTED, WOKEN, encode};
use crate::spark::patch::gate_removal;

/// After this many failures in a row, the pod is told.
const FAILURES_BEFORE_EVENT: u32 = 6;

/// The pods that are being written, each with whether it has changed again meanwhile.
#[derive(Default)]
pub(super) struct Writer(Mutex<HashMap<Uid, bool>>);

impl Writer {
    pub fn record(self: &Arc<Self>, replica: &Arc<Replica>, uid: Uid) {
        if self.0.lock().insert(uid.clone(), true).is_none() {
            tokio::spawn(self.clone().write(replica.clone(), uid));
        }
    }

    /// Retries while the pod exists and this replica leads: it stays charged, since a write that timed out may have landed.
    async fn write(self: Arc<Self>, replica: Arc<Replica>, uid: Uid) {
        let mut failures = 0;
        loop {
            self.0.lock().insert(uid.clone(), false);
            if let Err((pod, error)) = write_once(&replica, &uid).await {
                if matches!(error, CallError::NotLeader) {
                    tokio::time::sleep(backoff(2)).await;
                    continue;
                }
                failures += 1;
                warn!(namespace = %pod.namespace, pod = %pod.name, %error, "cannot write a grant yet");
                if failures == FAILURES_BEFORE_EVENT {
                    let message =
                        format!("it has room in its queue, but its gate cannot be removed: {error}");
                    replica.report(Event::on_pod(&pod, Severity::Warning, "GrantFailed", message));
                }
                tokio::time::sleep(backoff(failures.min(5))).await;
                continue;
            }
            let mut writing = self.0.lock();
            if writing.get(&uid) != Some(&true) {
                writing.remove(&uid);
                return;
            }
        }
    }
}

async fn write_once(replica: &Replica, uid: &Uid) -> Result<(), (PodRef, CallError)> {
    let _permit = replica.calls.acquire().await;
    if !replica.ledger().is_deciding() {
        return Ok(());
    }
    let Some((pod, grant)) = replica.ledger().grant_of(uid).map(|(pod, grant)| (pod, grant.map(encode)))
    else {
        return Ok(());
    };
    let mut patch = json!({"metadata": {"uid": uid, "annotations": {GRANTED: grant}}});
    if grant.is_some() {
        patch["spec"] = gate_removal();
    }
    match send(replica, &pod, patch).await {
        Err(error) if error.code() != Some(404) => Err((pod, error)),
        _ => Ok(()),
    }
}

async fn send(replica: &Replica, pod: &PodRef, patch: Value) -> Result<(), CallError> {
    replica
        .as_leader(replica.pods(&pod.namespace).patch_metadata(
            &pod.name,
            &PatchParams::default(),
            &Patch::Strategic(patch),
        ))
        .await
        .map(drop)
}

/// Any change to its annotations makes kube-scheduler try an unschedulable pod again.
pub(super) async fn wake(replica: Arc<Replica>, uid: Uid) {
    let _permit = replica.calls.acquire().await;
    let Some(pod) = replica.ledger().pod(&uid).map(crate::allocator::Pod::reference) else { return };
    if let Err(error) =
        send(&replica, &pod, json!({"metadata": {"uid": uid, "annotations": {WOKEN: now().0.to_string()}}}))
            .await
    {
        warn!(namespace = %pod.namespace, pod = %pod.name, %error, "cannot wake a pod");
    }
}
