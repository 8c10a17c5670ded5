//! Runs Cluster Autoscaler or Karpenter with its `kwok` provider, which only creates and deletes Node objects.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::{CAPACITY_TYPE, GROUP_LABEL, Group, NODE_CORES, ZONE};
use crate::api::Api;
use crate::cluster::Cluster;

const PATIENCE: Duration = Duration::from_secs(60);
const CONFIG_MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";

fn spawn(cluster: &Cluster, environment: &str, program: &Path, flags: &str) -> Result<()> {
    let own = format!("KUBECONFIG={}", cluster.dir.join("kubeconfig").display());
    let before = environment.split(' ').map(str::to_owned).chain([own, program.display().to_string()]);
    cluster.spawn(
        "autoscaler",
        Path::new("env"),
        before.chain(flags.split_whitespace().map(str::to_owned)).collect(),
    )
}

pub fn cluster_autoscaler(cluster: &Cluster, program: &Path, groups: &[Group]) -> Result<()> {
    let template = |group: &Group| {
        let mut node = group.node(&group.name());
        node["metadata"]["annotations"] = json!({
            "cluster-autoscaler.kwok.nodegroup/name": group.name(),
            "cluster-autoscaler.kwok.nodegroup/min-count": "0",
            "cluster-autoscaler.kwok.nodegroup/max-count": group.most.to_string(),
        });
        // It expects a kube-proxy with a tenth of a core on the first nodes of a group.
        for amounts in ["capacity", "allocatable"] {
            node["status"][amounts]["cpu"] = format!("{NODE_CORES}.1").into();
        }
        node
    };
    let items: Vec<_> = groups.iter().filter(|group| group.most > 0).map(template).collect();
    let config = json!({
        "apiVersion": "v1alpha1",
        "readNodesFrom": "configmap",
        "nodegroups": {"fromNodeLabelKey": GROUP_LABEL},
        "nodes": {"skipTaint": true},
        "configmap": {"name": "kwok-provider-templates"},
    });
    let templates = json!({"apiVersion": "v1", "kind": "List", "items": items});
    for (key, content) in [("config", config), ("templates", templates)] {
        let name = format!("kwok-provider-{key}");
        cluster
            .api
            .post(CONFIG_MAPS, &json!({"metadata": {"name": name}, "data": {key: content.to_string()}}))?;
    }
    let flags = format!(
        "--kubeconfig={} --cloud-provider=kwok --leader-elect=false --address=127.0.0.1:0 --scan-interval=1s \
         --scale-down-unneeded-time=10s --scale-down-delay-after-add=5s --unremovable-node-recheck-timeout=5s \
         --node-delete-delay-after-taint=1s --kube-client-qps=100 --kube-client-burst=200",
        cluster.dir.join("kubeconfig").display()
    );
    spawn(cluster, "POD_NAMESPACE=kube-system KWOK_PROVIDER_MODE=local", program, &flags)?;
    crate::retry(PATIENCE, || cluster.api.get(&format!("{CONFIG_MAPS}/cluster-autoscaler-status"))).map(drop)
}

pub fn karpenter(cluster: &Cluster, folder: &Path, groups: &[Group]) -> Result<()> {
    crate::output(cluster.kubectl().args(["create", "-f"]).arg(folder.join("crds")))?;
    let class = json!({"apiVersion": "karpenter.kwok.sh/v1alpha1", "kind": "KWOKNodeClass", "metadata": {"name": "default"}});
    crate::retry(PATIENCE, || cluster.api.post("/apis/karpenter.kwok.sh/v1alpha1/kwoknodeclasses", &class))?;
    let one_of = |key: &str, value: &str| json!({"key": key, "operator": "In", "values": [value]});
    let requirements =
        |group: &Group| json!([one_of(CAPACITY_TYPE, group.capacity_type()), one_of(ZONE, group.zone)]);
    for group in groups.iter().filter(|group| group.most > 0) {
        let node = json!({
            "metadata": {"labels": {"pool": group.pool, GROUP_LABEL: group.name()}},
            "spec": {
                "requirements": requirements(group),
                "taints": group.taints(),
                "nodeClassRef": {"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": "default"},
            },
        });
        // Karpenter keeps a tenth of a core of each node back.
        let limits = json!({"cpu": format!("{}m", group.most * (NODE_CORES * 1000 + 100))});
        let disruption = json!({"consolidateAfter": "10s", "budgets": [{"nodes": "100%"}]});
        let spec = json!({"template": node, "limits": limits, "disruption": disruption});
        let pool = json!({"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": group.name()}, "spec": spec});
        crate::retry(PATIENCE, || cluster.api.post("/apis/karpenter.sh/v1/nodepools", &pool))?;
    }
    let offering =
        |group: &Group| json!({"Price": 1, "Available": true, "Requirements": requirements(group)});
    let types = json!([{
        "name": "standard",
        "architecture": "amd64",
        "operatingSystems": ["linux"],
        "resources": {"cpu": format!("{NODE_CORES}.1"), "memory": "16Gi", "pods": "110"},
        "offerings": groups.iter().map(offering).collect::<Vec<_>>(),
    }]);
    let types_path = cluster.dir.join("instance-types.json");
    std::fs::write(&types_path, types.to_string())?;
    let flags = format!(
        "--instance-types-file-path={} --disable-leader-election --metrics-port=0 --health-probe-port=0 --batch-max-duration=2s",
        types_path.display()
    );
    let api = cluster.api.clone();
    std::thread::spawn(move || make_nodes_ready(&api));
    spawn(cluster, "SYSTEM_NAMESPACE=kube-system", &folder.join("karpenter"), &flags)
}

/// Karpenter's provider leaves this to a kubelet.
fn make_nodes_ready(api: &Api) {
    let size = json!({"cpu": format!("{NODE_CORES}.1"), "memory": "16Gi", "pods": "110"});
    let status = json!({"status": {"capacity": size, "conditions": [{"type": "Ready", "status": "True"}]}});
    while let Ok(events) = api.watch("/api/v1/nodes") {
        for event in events.filter(|event: &Value| event["object"]["status"]["conditions"].is_null()) {
            let name = event["object"]["metadata"]["name"].as_str().unwrap_or_default();
            // It may be gone already.
            let _ = api.patch(&format!("/api/v1/nodes/{name}/status"), &status);
        }
    }
}
