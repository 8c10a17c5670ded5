//! Copies the policy that an install gives into the policy's ConfigMap, once.
//!
//! The manifests never hold that ConfigMap, so applying them again cannot undo a change to it. They hold
//! a second one, whose text counts only when it differs from the text that was given last.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use tracing::{info, warn};

use super::api::{CallError, DEADLINE, within};
use super::config_maps::{GIVEN_POLICY_NAME, LAST_GOOD_POLICY_NAME, POLICY_NAME, STATUS_NAME, policy_text};
use super::replica::Replica;
use crate::policy::CONFIG_MAP_KEY;
use crate::policy::names::short_hash;

/// On the given ConfigMap: the hash of the chart's default, which is only for a first install.
const DEFAULT: &str = "sparkyard.io/default-policy";
/// On the given ConfigMap: Helm is installing where an earlier install has left its last good policy.
const REINSTALLED: &str = "sparkyard.io/reinstalled";
/// On the last good copy: the hash of the text that was given last. It is empty if none ever was.
const LAST_GIVEN: &str = "sparkyard.io/last-given";
/// Not the manager of the copy's text, whose next write would remove the annotation.
const FIELD_MANAGER: &str = "sparkyard-given-policy";

fn hash(text: &str) -> String {
    short_hash(text, 32)
}

/// The ConfigMap's text, if that is the chart's default.
pub fn default_policy(source: &ConfigMap) -> Option<&String> {
    policy_text(source).filter(|text| source.annotations().get(DEFAULT) == Some(&hash(text)))
}

/// Every replica does this. They write the same text, so they need no leader.
#[derive(Default)]
pub(super) struct GivenPolicy {
    /// The `resourceVersion` that has been dealt with.
    done: Option<String>,
}

impl GivenPolicy {
    /// After a failure, the next call tries again.
    pub async fn refresh(&mut self, replica: &Replica) {
        let result = match read(replica, GIVEN_POLICY_NAME).await {
            Ok(Some(given)) if given.resource_version() != self.done => {
                hand_over(replica, &given).await.map(|()| self.done = given.resource_version())
            }
            other => other.map(drop),
        };
        if let Err(error) = result {
            warn!(%error, "cannot compare the given policy with the one in force yet");
        }
    }
}

async fn hand_over(replica: &Replica, source: &ConfigMap) -> Result<(), CallError> {
    // Read first, so that the write fails if another replica has been faster.
    let current = read(replica, POLICY_NAME).await?;
    let copy = read(replica, LAST_GOOD_POLICY_NAME).await?.unwrap_or_default();
    let (last_good, last_given) = (policy_text(&copy), copy.annotations().get(LAST_GIVEN));
    let default = default_policy(source);
    let given = policy_text(source).filter(|_| default.is_none());

    let text = match last_given {
        Some(last) => given.filter(|text| hash(text) != *last),
        // With no record, a given text may be an old one that somebody has changed since.
        None if current.is_some() => None,
        None if source.annotations().contains_key(REINSTALLED) => given.or(last_good),
        // Where a leader has stored a status, a policy was lost, and an open queue must not replace it.
        None if read(replica, STATUS_NAME).await?.is_some() => last_good.or(given),
        None => last_good.or(given).or(default),
    };
    if let Some(text) = text {
        let version = current.and_then(|current| current.metadata.resource_version);
        apply(
            replica,
            POLICY_NAME,
            json!({"metadata": {"resourceVersion": version}, "data": {CONFIG_MAP_KEY: text}}),
        )
        .await?;
        info!("wrote the policy to the ConfigMap {POLICY_NAME}");
    }
    let record = given.map(|text| hash(text)).or(last_given.cloned()).unwrap_or_default();
    if last_given != Some(&record) {
        apply(replica, LAST_GOOD_POLICY_NAME, json!({"metadata": {"annotations": {LAST_GIVEN: record}}}))
            .await?;
    }
    Ok(())
}

async fn read(replica: &Replica, name: &str) -> Result<Option<ConfigMap>, CallError> {
    within(DEADLINE, replica.own().get_opt(name)).await
}

async fn apply(replica: &Replica, name: &str, mut fields: Value) -> Result<(), CallError> {
    json_patch::merge(
        &mut fields,
        &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}),
    );
    let (api, params) = (replica.own::<ConfigMap>(), PatchParams::apply(FIELD_MANAGER).force());
    within(DEADLINE, api.patch(name, &params, &Patch::Apply(fields))).await.map(drop)
}
