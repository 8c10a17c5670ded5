//! The stamp: an annotation on an operator's resource that records who applied it.
//!
//! It is tied to the resource's name and spec. So it is void if the resource was changed or copied while
//! the webhooks were not installed.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::kind::ResourceKind;
use crate::json::entry;
use crate::policy::names::short_hash;
use crate::spark::annotations::{CREATOR, QUEUE_LABEL, Requester, SETTABLE, USER, decode, encode};

/// Fields that say when a job runs or is cleared away, not what it runs. Controllers set them too.
const IGNORED_FIELDS: [&str; 2] = ["suspend", "timeToLiveSeconds"];

#[derive(Serialize, Deserialize)]
struct Stamp {
    #[serde(flatten)]
    applier: Requester,
    name: String,
    /// Either of these shows that the spec is still the same. A new default in the CRD changes the
    /// digest, and a CRD with no status subresource raises the generation with each status.
    generation: i64,
    digest: String,
}

/// The resource's name, or its `generateName` if the API server has not made a name yet.
pub(super) fn name_of(resource: &Value) -> &str {
    let text = |key: &str| resource["metadata"][key].as_str().filter(|name| !name.is_empty());
    text("name").or(text("generateName")).unwrap_or_default()
}

fn digest(resource: &Value) -> String {
    let mut spec = resource["spec"].clone();
    spec.as_object_mut()
        .into_iter()
        .for_each(|spec| spec.retain(|key, _| !IGNORED_FIELDS.contains(&key.as_str())));
    short_hash(&spec.to_string(), 16)
}

pub fn has_same_spec(resource: &Value, old: &Value) -> bool {
    !old.is_null() && digest(resource) == digest(old)
}

/// Whether an update leaves alone all that decides what runs, and in which queue.
pub fn is_same_job(resource: &Value, old: &Value) -> bool {
    let is_kept = |map: &str, key: &str| resource["metadata"][map][key] == old["metadata"][map][key];
    has_same_spec(resource, old)
        && is_kept("labels", QUEUE_LABEL)
        && ResourceKind::WITH_DRIVER.iter().all(|(_, key)| is_kept("labels", key))
        && SETTABLE.iter().all(|key| is_kept("annotations", key))
}

/// Whether an update writes the stamp itself, which is how a person takes over a resource that has none.
pub fn is_claimed(resource: &Value, old: &Value) -> bool {
    let [new, old] = [resource, old].map(|it| &it["metadata"]["annotations"][CREATOR]);
    !new.is_null() && new != old
}

/// Who applied the resource as it is now, if that is known.
pub fn applier(resource: &Value) -> Option<Requester> {
    let metadata = &resource["metadata"];
    let stamp: Stamp = decode(metadata["annotations"][CREATOR].as_str()?)?;
    let is_own = metadata["name"] == stamp.name || metadata["generateName"] == stamp.name;
    (is_own && (metadata["generation"] == stamp.generation || stamp.digest == digest(resource)))
        .then_some(stamp.applier)
}

/// Stamps a resource that is about to replace `old`. With no applier, it removes the stamp.
pub fn write(resource: &mut Value, old: &Value, applier: Option<&Requester>) {
    let Some(applier) = applier else {
        let annotations = resource.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut);
        return annotations.into_iter().for_each(|all| all.retain(|key, _| key != CREATOR && key != USER));
    };
    let generation = old["metadata"]["generation"].as_i64().unwrap_or(0);
    let stamp = Stamp {
        applier: Requester { pod: None, ..applier.clone() },
        name: name_of(resource).to_owned(),
        generation: generation.saturating_add((resource["spec"] != old["spec"]).into()),
        digest: digest(resource),
    };
    *entry(resource, &["metadata", "annotations", CREATOR]) = encode(&stamp).into();
    // This annotation is only for people to read. Sparkyard never relies on it.
    *entry(resource, &["metadata", "annotations", USER]) = applier.user.as_str().into();
}
