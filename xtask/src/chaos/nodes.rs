//! Takes nodes away and back, as their kubelets and the node lifecycle controller would.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::common::text;
use crate::api::Api;
use crate::kubelet::{STALL, timestamp};
use crate::spark::PODS;

pub const COUNT: u32 = 5;
/// The policy's `nodes.lostAfter`.
pub const LOST_AFTER: Duration = Duration::from_secs(4);
const SECOND: Duration = Duration::from_secs(1);
const UNREACHABLE: &str = "node.kubernetes.io/unreachable";

pub fn names() -> impl Iterator<Item = String> {
    (1..=COUNT).map(|index| format!("node-{index}"))
}

/// Those that the API server would add last for five minutes, and Sparkyard honours them.
pub fn short_tolerations() -> Value {
    let toleration =
        |key| json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 1});
    json!([toleration(UNREACHABLE), toleration("node.kubernetes.io/not-ready")])
}

/// Keeps these nodes NotReady past `lostAfter`, and returns them in order, a second apart. Fails if
/// a pod vanishes from one meanwhile, which takes a forced delete. `tell` hears which are away.
pub fn outage(api: &Api, names: &[String], tell: impl Fn(&[String])) -> Result<()> {
    tell(names);
    names.iter().try_for_each(|name| set_silent(api, name, true))?;
    sleep(SECOND);
    names.iter().try_for_each(|name| set_ready(api, name, false))?;
    let before = names.iter().map(|name| pods_on(api, name)).collect::<Result<Vec<_>>>()?;
    sleep(LOST_AFTER + 2 * SECOND);
    for (index, (name, mut gone)) in names.iter().zip(before).enumerate() {
        sleep(SECOND);
        let left = pods_on(api, name)?;
        gone.retain(|pod| !left.contains(pod));
        ensure!(gone.is_empty(), "{gone:?} may still run on {name}, but were deleted by force");
        set_silent(api, name, false)?;
        set_ready(api, name, true)?;
        tell(&names[index + 1..]);
    }
    Ok(())
}

fn pods_on(api: &Api, node: &str) -> Result<Vec<String>> {
    let pods = api.list(&format!("{PODS}?fieldSelector=spec.nodeName={node},status.phase=Running"))?;
    Ok(pods.iter().map(|pod| text(&pod["metadata"]["name"]).to_owned()).collect())
}

fn set_silent(api: &Api, node: &str, is_silent: bool) -> Result<()> {
    let patch = json!({"metadata": {"annotations": {STALL: is_silent.then_some("all")}}});
    api.patch(&format!("/api/v1/nodes/{node}"), &patch).map(drop)
}

fn set_ready(api: &Api, node: &str, is_ready: bool) -> Result<()> {
    let (path, now) = (format!("/api/v1/nodes/{node}"), timestamp());
    let ready = json!({"type": "Ready", "status": if is_ready { "True" } else { "Unknown" }, "lastTransitionTime": now});
    api.patch(&format!("{path}/status"), &json!({"status": {"conditions": [ready]}}))?;
    let taints = ["NoSchedule", "NoExecute"]
        .map(|effect| json!({"key": UNREACHABLE, "effect": effect, "timeAdded": now}));
    api.patch(&path, &json!({"spec": {"taints": (!is_ready).then_some(taints)}})).map(drop)
}
