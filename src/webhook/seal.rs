//! The label by which the API server knows, without converting the pod, which calls an executor still needs.
//!
//! Any seal says that `/mutate` has admitted the pod. An intact one also spares it `/validate`. If
//! another webhook changes the pod afterwards, the API server calls `/mutate` again, which then
//! leaves the seal open.

use serde_json::Value;

use crate::json::entry;
use crate::spark::annotations::SEAL;

pub fn remove(raw: &mut Value) {
    raw.pointer_mut("/metadata/labels").and_then(Value::as_object_mut).and_then(|labels| labels.remove(SEAL));
}

pub fn apply(raw: &mut Value, is_intact: bool) {
    *entry(raw, &["metadata", "labels", SEAL]) = if is_intact { "intact" } else { "open" }.into();
}
