//! Spares an ordinary executor its call to `/validate`.
//!
//! `/mutate` checks the pod as it leaves it, and writes down every field that the check rests on.
//! The API server compares that with the final pod (the match condition `is-not-as-sealed`), and
//! calls `/validate` unless they agree. The two texts must be built alike: where they are not, the
//! only cost is that call.

use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};
use serde_json::Value;

use crate::json::entry;
use crate::policy::{Role, Terms};
use crate::spark::annotations::{DRIVER, PARTITION, QUEUE_LABEL, QUEUE_PATH, SEAL, USER};
use crate::spark::pod::typed;
use crate::spark::terms;

const RESOURCES: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];

pub fn remove(raw: &mut Value) {
    for map in ["/metadata/labels", "/metadata/annotations"] {
        raw.pointer_mut(map).and_then(Value::as_object_mut).and_then(|map| map.remove(SEAL));
    }
}

/// Seals an executor that has no seal, if it passes its check and is simple enough to describe.
pub fn apply(raw: &mut Value, terms: &Terms) {
    let Some(text) = describe(raw) else { return };
    if described(&raw["spec"]).is_some_and(|pod| terms::check(&pod, Role::Executor, terms).is_ok()) {
        *entry(raw, &["metadata", "labels", SEAL]) = "true".into();
        *entry(raw, &["metadata", "annotations", SEAL]) = text.into();
    }
}

/// A pod with only the fields that are checked, of a spec that is simple enough for a seal.
fn described(spec: &Value) -> Option<Pod> {
    let container = |raw: &Value| {
        let (image, resources) = (typed(&raw["image"]).ok()?, typed(&raw["resources"]).ok()?);
        Some(Container { image, resources, ..Container::default() })
    };
    let containers = spec["containers"].as_array()?.iter().map(container).collect::<Option<_>>()?;
    let spec = PodSpec { containers, node_name: typed(&spec["nodeName"]).ok()?, ..PodSpec::default() };
    Some(Pod { spec: Some(spec), ..Pod::default() })
}

fn describe(raw: &Value) -> Option<String> {
    let (metadata, spec) = (&raw["metadata"], &raw["spec"]);
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let count = |list: &Value| list.as_array().map_or(0, Vec::len).to_string();
    let annotations = metadata["annotations"].as_object()?;
    let mut parts =
        [USER, DRIVER, PARTITION, QUEUE_PATH].map(|key| text(&metadata["annotations"][key])).to_vec();
    parts.extend([text(&metadata["labels"][QUEUE_LABEL]), text(&spec["schedulerName"])]);
    parts.push((annotations.len() + 1).to_string());
    parts.extend(spec["schedulingGates"].as_array().into_iter().flatten().map(|gate| text(&gate["name"])));
    parts.push(count(&spec["containers"]));
    for container in spec["containers"].as_array()? {
        let requests = container["resources"]["requests"].as_object()?;
        requests.keys().all(|name| RESOURCES.contains(&name.as_str())).then_some(())?;
        parts.extend([text(&container["image"]), requests.len().to_string()]);
        parts.extend(RESOURCES.map(|name| requests.get(name).map(text).unwrap_or_default()));
    }
    let is_plain = ["initContainers", "ephemeralContainers", "resources", "overhead"]
        .iter()
        .all(|key| spec[key].is_null());
    (is_plain && parts.iter().all(|part| !part.contains('|'))).then(|| parts.join("|"))
}
