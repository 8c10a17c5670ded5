//! The warnings that say what a new policy would do to the live jobs.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use tokio::sync::Semaphore;

use crate::kubernetes::{Replica, default_policy, now};
use crate::policy::{CONFIG_MAP_KEY, Policy};
use crate::report::app_keys;
use crate::report::diff::{PolicyDiff, PolicyVersion, Snapshot};

/// The API server waits 5 s for the review.
const DEADLINE: Duration = Duration::from_secs(3);
/// A comparison holds a second ledger, which for this many pods takes about 75 MiB.
const MOST_PODS: usize = 50_000;
/// For the same reason, one runs at a time.
static TURN: Semaphore = Semaphore::const_new(1);

pub async fn warnings(replica: &Replica, config_map: &ConfigMap, policy: Policy) -> Vec<String> {
    let text =
        config_map.data.as_ref().and_then(|data| data.get(CONFIG_MAP_KEY)).cloned().unwrap_or_default();
    // The chart's default is only for a first install, and replaces nothing.
    let is_default = default_policy(config_map).is_some();
    let in_force = replica.policy_state.lock().text.as_deref().map(str::to_owned);
    let Some(old) = in_force.filter(|old| *old != text && !is_default) else { return Vec::new() };
    match tokio::time::timeout(DEADLINE, gist(replica, old, PolicyVersion { text, policy })).await {
        Ok(Some(gist)) if gist.is_empty() => gist,
        Ok(Some(gist)) => [gist, vec!["`sparkyard policy diff FILE` gives the names, before a change is applied".into()]].concat(),
        _ => vec!["the cluster is too large or busy to say here what this change does to its jobs; `sparkyard policy diff FILE` says it".into()],
    }
}

async fn gist(replica: &Replica, old: String, new: PolicyVersion) -> Option<Vec<String>> {
    let turn = TURN.acquire().await.ok()?;
    let mut snapshot = replica.read(Snapshot::without_apps);
    for key in replica.read(app_keys) {
        replica.read(|ledger| snapshot.add_app(ledger, &key));
        if snapshot.pods.len() > MOST_PODS {
            return None;
        }
        tokio::task::coop::consume_budget().await;
    }
    // The task keeps the turn, so a caller who hangs up cannot start a second one beside it.
    let compare = move || {
        let _turn = turn;
        let old = PolicyVersion { policy: Policy::parse_last_good(&old).ok()?, text: old };
        Some(PolicyDiff::new(snapshot, old, new, now()).gist())
    };
    tokio::task::spawn_blocking(compare).await.ok()?
}
