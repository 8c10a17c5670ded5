//! A binding's labels and annotations are copied onto its pod, so the guard refuses Sparkyard's.
//! Some schedulers, such as Volcano, put all of the pod's there. Those change nothing, and are dropped.

use serde_json::{Value, json};

use super::driver::LOOKUP_DEADLINE;
use super::review::{Allowed, Request};
use crate::cluster::{Cluster, within};
use crate::policy::names::is_object_name;

pub async fn drop_copies(cluster: &Cluster, request: &Request) -> Allowed {
    let name = request.object["metadata"]["name"].as_str().filter(|name| is_object_name(name));
    let Some(name) = name else { return Allowed::default() };
    let Ok(pod) = within(LOOKUP_DEADLINE, cluster.pods(&request.namespace).get_metadata(name)).await else {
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
