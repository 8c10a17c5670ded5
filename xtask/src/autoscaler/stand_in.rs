//! An autoscaler in a few lines. Like the real ones, it buys a node only for an unschedulable pod that
//! would fit no node, and removes the nodes that it bought once they are empty.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

use super::{GROUP_LABEL, Group, NODE_CORES};
use crate::api::Api;

const SCAN_EVERY: Duration = Duration::from_secs(1);
const EMPTY_SCANS_BEFORE_REMOVAL: u32 = 5;

/// Runs until the API server is gone.
pub fn run(api: &Api, groups: &[Group]) {
    let (mut bought, mut empty_scans) = (0, HashMap::new());
    while crate::retry(Duration::from_secs(5), || scan(api, groups, &mut bought, &mut empty_scans)).is_ok() {
        std::thread::sleep(SCAN_EVERY);
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn cores(pod: &Value) -> u32 {
    let request = &pod["spec"]["containers"][0]["resources"]["requests"]["cpu"];
    request.as_str().and_then(|text| text.parse().ok()).unwrap_or(0)
}

/// It knows selectors, `In` and `NotIn`, and tolerations by their keys.
fn suits(pod: &Value, node: &Value) -> bool {
    let (spec, labels) = (&pod["spec"], &node["metadata"]["labels"]);
    let holds = |expression: &Value| {
        let own = &labels[expression["key"].as_str().unwrap_or_default()];
        list(&expression["values"]).any(|value| value == own) == (expression["operator"] == "In")
    };
    let required = &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    spec["nodeSelector"].as_object().into_iter().flatten().all(|(key, value)| labels[key] == *value)
        && (required.is_null()
            || list(&required["nodeSelectorTerms"]).any(|term| list(&term["matchExpressions"]).all(holds)))
        && list(&node["spec"]["taints"])
            .all(|taint| list(&spec["tolerations"]).any(|own| own["key"] == taint["key"]))
}

fn scan(api: &Api, groups: &[Group], bought: &mut u32, empty_scans: &mut HashMap<String, u32>) -> Result<()> {
    let pods = api.list("/api/v1/pods?fieldSelector=status.phase!=Succeeded")?;
    let with_room = |node: Value| {
        let on_it = pods.iter().filter(|pod| pod["spec"]["nodeName"] == node["metadata"]["name"]);
        (NODE_CORES.saturating_sub(on_it.map(cores).sum()), node)
    };
    let mut nodes: Vec<_> = api.list("/api/v1/nodes")?.into_iter().map(with_room).collect();
    let is_unschedulable =
        |pod: &&Value| list(&pod["status"]["conditions"]).any(|one| one["reason"] == "Unschedulable");
    for pod in pods.iter().filter(is_unschedulable).filter(|pod| cores(pod) <= NODE_CORES) {
        if let Some((free, _)) = nodes.iter_mut().find(|(free, node)| *free >= cores(pod) && suits(pod, node))
        {
            *free -= cores(pod);
            continue;
        }
        let is_in_stock = |group: &&Group| {
            let members =
                nodes.iter().filter(|(_, node)| node["metadata"]["labels"][GROUP_LABEL] == group.name());
            members.count() < group.most as usize
        };
        let mut offers =
            groups.iter().filter(is_in_stock).map(|group| group.node(&format!("bought-{bought}")));
        if let Some(node) = offers.find(|node| suits(pod, node)) {
            api.post("/api/v1/nodes", &node)?;
            *bought += 1;
            nodes.push((NODE_CORES - cores(pod), node));
        }
    }
    for (free, node) in nodes {
        let name = node["metadata"]["name"].as_str().unwrap_or_default();
        let scans = empty_scans.entry(name.to_owned()).or_default();
        *scans = if free == NODE_CORES && name.starts_with("bought-") { *scans + 1 } else { 0 };
        if *scans == EMPTY_SCANS_BEFORE_REMOVAL {
            api.delete(&format!("/api/v1/nodes/{name}"))?;
        }
    }
    Ok(())
}
