//! Plays the kubelets' part for simulated nodes: bound pods turn Running, deleted ones go, and those with
//! a deadline of one second fail.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::api::{Api, pod_path};

/// A pod with this annotation set to `start` stays Pending, and with `stop` never stops.
/// On a node, with any value, it silences the kubelet: all its pods stay as they are.
pub const STALL: &str = "simulated.sparkyard.io/stall";
const PATIENCE: Duration = Duration::from_secs(60);

/// The names of the nodes whose kubelets are silent.
type Silent = Mutex<HashSet<String>>;

/// The present time as Kubernetes writes it.
pub fn timestamp() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string()
}

/// Runs until the API server has been unreachable for a minute.
pub fn run(api: &Api) {
    let silent = Arc::new(Silent::default());
    let (nodes_api, found) = (api.clone(), silent.clone());
    std::thread::spawn(move || watch_nodes(&nodes_api, &found));
    let is_tended = |node: &str| silent.lock().is_ok_and(|silent| !silent.contains(node));
    while let Ok(events) = crate::retry(PATIENCE, || api.watch("/api/v1/pods")) {
        for event in events.filter(|event| {
            event["type"] != "DELETED" && event["object"]["spec"]["nodeName"].as_str().is_some_and(is_tended)
        }) {
            // A conflict means that the pod has changed, and then another event follows.
            let _ = tend(api, &event["object"]);
        }
    }
}

/// Notes which kubelets are silent, and lets one that returns catch up with its pods.
fn watch_nodes(api: &Api, silent: &Silent) {
    while let Ok(events) = crate::retry(PATIENCE, || api.watch("/api/v1/nodes")) {
        for event in events {
            let metadata = &event["object"]["metadata"];
            let (Some(name), Ok(mut silent)) = (metadata["name"].as_str(), silent.lock()) else { continue };
            if metadata["annotations"][STALL].is_string() {
                silent.insert(name.to_owned());
            } else if silent.remove(name) {
                let pods = api.list(&format!("/api/v1/pods?fieldSelector=spec.nodeName={name}"));
                pods.iter().flatten().for_each(|pod| drop(tend(api, pod)));
            }
        }
    }
}

fn tend(api: &Api, pod: &Value) -> anyhow::Result<()> {
    let (metadata, stall) = (&pod["metadata"], &pod["metadata"]["annotations"][STALL]);
    if metadata["deletionTimestamp"].is_string() {
        if stall != "stop" {
            let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}});
            api.send("DELETE", &pod_path(pod), "application/json", options.to_string())?;
        }
    } else if pod["status"]["phase"] == "Running"
        && pod["spec"]["activeDeadlineSeconds"] == 1
        && stall != "stop"
    {
        let status = json!({"phase": "Failed", "reason": "DeadlineExceeded"});
        api.patch(
            &format!("{}/status", pod_path(pod)),
            &json!({"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": status}),
        )?;
    } else if pod["status"]["phase"] == "Pending" && stall != "start" {
        let status = json!({"phase": "Running", "startTime": timestamp(), "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": timestamp()}]});
        api.patch(
            &format!("{}/status", pod_path(pod)),
            &json!({"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": status}),
        )?;
    }
    Ok(())
}
