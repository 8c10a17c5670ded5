//! The policy in force, as a command can tell it from the ConfigMaps.

use k8s_openapi::api::core::v1::ConfigMap;

use super::session::{Session, failure};
use crate::kubernetes::{DEADLINE, LAST_GOOD_POLICY_NAME, POLICY_NAME, read_policy, within};
use crate::policy::{CONFIG_MAP_KEY, Policy};
use crate::report::diff::PolicyVersion;

pub struct StoredPolicy {
    /// That of the policy's ConfigMap, or else the last good one.
    pub in_force: Option<PolicyVersion>,
    /// Why the policy's ConfigMap is of no use.
    pub error: Option<String>,
    /// That ConfigMap's `resourceVersion`, if it exists.
    pub version: Option<String>,
    /// The text that a replica last put in force.
    pub last_good: Option<String>,
}

fn text(config_map: ConfigMap) -> Option<String> {
    config_map.data?.remove(CONFIG_MAP_KEY)
}

impl StoredPolicy {
    pub async fn read(session: &Session) -> anyhow::Result<Self> {
        let api = session.config_maps();
        let get = async |name: &str| {
            within(DEADLINE, api.get_opt(name)).await.map_err(|error| failure("read the policy", &error))
        };
        let (current, copy) = (get(POLICY_NAME).await?, get(LAST_GOOD_POLICY_NAME).await?);
        let version = current.as_ref().and_then(|current| current.metadata.resource_version.clone());
        let parsed = match current {
            Some(current) => read_policy(&current).await.map(|policy| (policy, text(current))),
            None => Err(format!("the ConfigMap {POLICY_NAME} does not exist")),
        };
        let (error, last_good) = (parsed.as_ref().err().cloned(), copy.and_then(text));
        let restored = || Some((Policy::parse_last_good(last_good.as_ref()?).ok()?, last_good.clone()));
        let in_force = parsed.ok().or_else(restored);
        let in_force =
            in_force.map(|(policy, text)| PolicyVersion { policy, text: text.unwrap_or_default() });
        Ok(Self { in_force, error, version, last_good })
    }
}
