//! Lets schedulers bind pods without being refused for Sparkyard's annotations.
//!
//! Kubernetes copies a Binding's labels and annotations onto its pod, so the ValidatingAdmissionPolicy
//! refuses a Binding that has Sparkyard's. Some schedulers, such as Volcano, copy all of the pod's into
//! the Binding. Such copies change nothing, and are dropped here.

use serde_json::{Value, json};

use super::review::{Allowed, Request};
use crate::kubernetes::LOOKUP_DEADLINE;
use crate::kubernetes::{Replica, within};
use crate::policy::names::is_object_name;

pub async fn drop_copies(replica: &Replica, request: &Request) -> Allowed {
    let name = request.object["metadata"]["name"].as_str().filter(|name| is_object_name(name));
    let Some(name) = name else { return Allowed::default() };
    let Ok(pod) = within(LOOKUP_DEADLINE, replica.pods(&request.namespace).get_metadata(name)).await else {
        return Allowed::default();
    };
    let (own, mut binding) = (json!(pod.metadata), request.object.clone());
    for map in ["labels", "annotations"] {
        if let Some(Value::Object(entries)) = binding["metadata"].get_mut(map) {
            entries.retain(|key, value| own[map][key] != *value);
        }
    }
    Allowed::changing(&request.object, &binding)
}
