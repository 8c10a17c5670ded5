//! Keeps the waiting condition on pods current, at a cost that grows with applications, not pods.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use tokio::time::Instant;
use tracing::warn;

use super::{Event, Replica, Severity, now};
use crate::allocator::{PodRef, Uid, Wait};
use crate::report::{self, WaitCondition};
use crate::spark::annotations::WAITING_CONDITION;

const INTERVAL: Duration = Duration::from_millis(500);
/// With many applications, the pause is this many times as long as reading them took.
const REST: u32 = 10;
/// A message whose reason is the same is rewritten at most this often.
const REWORD_AFTER: Duration = Duration::from_secs(5);
/// Every driver is sized for a moment, and every pod is behind until the next pass. Neither is worth two writes.
const MENTION_PASSING_AFTER: Duration = Duration::from_secs(2);
const WRITES_PER_ROUND: usize = 100;
const CONCURRENT_WRITES: usize = 4;

struct Shown {
    /// The last notice written, or tried.
    notice: Option<WaitCondition>,
    since: Instant,
    has_event: bool,
}

fn reason(notice: &WaitCondition) -> Option<&str> {
    notice.wait.as_ref().map(|(wait, _)| wait.reason())
}

impl Shown {
    fn is_outdated_by(&self, notice: &WaitCondition) -> bool {
        match &self.notice {
            Some(shown) if reason(shown) == reason(notice) => {
                shown != notice && self.since.elapsed() >= REWORD_AFTER
            }
            _ => {
                !matches!(notice.wait, Some((Wait::Sizing | Wait::Behind { .. }, _)))
                    || self.since.elapsed() >= MENTION_PASSING_AFTER
            }
        }
    }
}

pub(super) async fn run(replica: Arc<Replica>) -> anyhow::Result<()> {
    replica.ready().await;
    let mut shown: HashMap<Uid, Shown> = HashMap::new();
    let mut took = Duration::ZERO;
    loop {
        tokio::time::sleep(INTERVAL.max(took * REST)).await;
        let (start, reader) = (Instant::now(), replica.clone());
        let notices = tokio::task::spawn_blocking(move || gather(&reader)).await?;
        took = start.elapsed();
        let mut before = std::mem::take(&mut shown);
        let mut due = Vec::new();
        for notice in notices {
            let uid = notice.pod.uid.clone();
            let state = before.remove(&uid).unwrap_or(Shown {
                notice: None,
                since: Instant::now(),
                has_event: false,
            });
            if state.is_outdated_by(&notice) {
                due.push((state.since, notice));
            }
            shown.insert(uid, state);
        }
        due.sort_by_key(|(since, _)| *since);
        let writes: Vec<_> =
            due.into_iter().take(WRITES_PER_ROUND).map(|(_, notice)| write(&replica, notice)).collect();
        let mut results = futures::stream::iter(writes).buffer_unordered(CONCURRENT_WRITES);
        while let Some((notice, is_written)) = results.next().await {
            let Some(state) = shown.get_mut(&notice.pod.uid) else { continue };
            let wait = notice.wait.clone().filter(|(wait, _)| *wait != Wait::Sizing);
            if let Some((wait, message)) = &wait {
                replica.update(|ledger| ledger.note(&notice.pod.uid, wait.reason(), message, now()));
            }
            if let Some((_, message)) = wait.filter(|_| !state.has_event) {
                state.has_event = true;
                replica.report(Event::on_pod(&notice.pod, Severity::Normal, "Waiting", message));
            }
            (state.notice, state.since) = (is_written.then_some(notice), Instant::now());
        }
    }
}

fn gather(replica: &Replica) -> Vec<WaitCondition> {
    if !replica.is_deciding() {
        return Vec::new();
    }
    let places = report::positions(&replica.ledger());
    let keys = report::app_keys(&replica.ledger());
    replica.read_each(keys, |ledger, key| report::wait_conditions(ledger, &key, places.get(&key).copied()))
}

pub(super) fn condition_patch(
    pod: &PodRef,
    name: &str,
    status: &str,
    reason: &str,
    message: &str,
) -> Patch<Value> {
    let condition = json!({"type": name, "status": status, "reason": reason, "message": message, "lastTransitionTime": Time(Timestamp::now())});
    Patch::Strategic(json!({"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}}))
}

async fn write(replica: &Replica, notice: WaitCondition) -> (WaitCondition, bool) {
    let (status, reason, message) = match &notice.wait {
        Some((wait, message)) => ("True", wait.reason(), message.as_str()),
        None => ("False", "Granted", "nothing waits here any more"),
    };
    let pod = &notice.pod;
    let patch = condition_patch(pod, WAITING_CONDITION, status, reason, message);
    let result = replica
        .as_leader(replica.pods(&pod.namespace).patch_status(&pod.name, &PatchParams::default(), &patch))
        .await;
    let error = result.err().filter(|error| error.code() != Some(404));
    if let Some(error) = &error {
        warn!(namespace = %pod.namespace, pod = %pod.name, %error, "cannot write a waiting reason");
    }
    (notice, error.is_none())
}
