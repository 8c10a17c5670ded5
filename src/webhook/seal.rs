//! The label by which the API server knows, without converting the pod, which calls an executor still needs.
//!
//! Any seal says that `/mutate` has admitted the pod. An intact one also spares it `/validate`. If
//! another webhook changes the pod afterwards, the API server calls `/mutate` again, which then
//! leaves the seal open.

use serde_json::Value;

use crate::json::entry;
use crate::spark::annotations::SEAL;

/// A copy of the pod that has no seal.
pub fn without(pod: &Value) -> Value {
    let mut pod = pod.clone();
    pod.pointer_mut("/metadata/labels").and_then(Value::as_object_mut).and_then(|labels| labels.remove(SEAL));
    pod
}

pub fn apply(raw: &mut Value, is_intact: bool) {
    *entry(raw, &["metadata", "labels", SEAL]) = if is_intact { "intact" } else { "open" }.into();
}
