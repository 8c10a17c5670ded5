//! Plays the kubelets' part for simulated nodes: bound pods turn Running, and deleted ones go.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::api::{Api, pod_path};

/// A pod with this annotation set to `start` stays Pending, and with `stop` stays Terminating.
pub const STALL: &str = "simulated.sparkyard.io/stall";

/// The present time as Kubernetes writes it.
pub fn timestamp() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string()
}

/// Runs until the API server has been unreachable for a minute.
pub fn run(api: &Api) {
    while let Ok(events) = crate::retry(Duration::from_secs(60), || api.watch("/api/v1/pods")) {
        for event in events
            .filter(|event| event["type"] != "DELETED" && event["object"]["spec"]["nodeName"].is_string())
        {
            // A conflict means that the pod has changed, and then another event follows.
            let _ = tend(api, &event["object"]);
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
    } else if pod["status"]["phase"] == "Pending" && stall != "start" {
        let status = json!({"phase": "Running", "startTime": timestamp(), "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": timestamp()}]});
        api.patch(
            &format!("{}/status", pod_path(pod)),
            &json!({"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": status}),
        )?;
    }
    Ok(())
}
