//! The one node: containerd with our images in it, a bridge for the pods, and the kubelet.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::images;
use super::site::{NODE_ADDRESS, NODE_NAME, SERVICE_RANGE, Site};
use crate::control_plane::words;
use crate::output;

/// What the node offers to pods on any machine, so that the scenario's sizes always fill it.
const CORES: usize = 2;
/// In the sandbox's own `/run`.
const SOCKET: &str = "/run/containerd/containerd.sock";

pub fn start(site: &Site) -> Result<()> {
    start_containerd(site)?;
    start_kubelet(site)?;
    let node = site.processes.wait("kubelet", || {
        let node = site.api.get(&format!("/api/v1/nodes/{NODE_NAME}"))?;
        let ready = condition(&node, "Ready");
        ensure!(ready["status"] == "True", "the node is not ready: {}", ready["message"]);
        ensure!(node["spec"]["taints"].is_null(), "the node is tainted: {}", node["spec"]["taints"]);
        Ok(node)
    })?;
    let runtime = node["status"]["nodeInfo"]["containerRuntimeVersion"].as_str().unwrap_or_default();
    site.report(&format!("The node is ready, with {CORES} cores and {runtime}"));
    Ok(())
}

/// The condition of this type on a node or a pod, or null.
pub fn condition(object: &Value, name: &str) -> Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == name).cloned().unwrap_or_default()
}

fn start_containerd(site: &Site) -> Result<()> {
    let network = json!({
        "cniVersion": "1.0.0",
        "name": "e2e",
        "plugins": [{
            "type": "bridge",
            "bridge": "br0",
            "ipam": {
                "type": "host-local",
                "ranges": [[{"subnet": "10.88.0.0/24", "gateway": NODE_ADDRESS}]],
                "routes": [{"dst": SERVICE_RANGE, "gw": NODE_ADDRESS}],
            },
        }],
    });
    fs::create_dir_all("/run/cni")?;
    fs::write("/run/cni/e2e.conflist", network.to_string())?;
    // AppArmor profiles are loaded for the whole machine, and `opt` writes to /opt.
    let config = format!(
        r#"version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{}"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
cni = {{ bin_dir = "{}", conf_dir = "/run/cni" }}
"#,
        images::PAUSE,
        site.programs.cni_plugins.display()
    );
    fs::write(site.dir.join("run/containerd.toml"), config)?;
    site.processes.start("containerd", Path::new("containerd"), words("--config=run/containerd.toml"))?;
    let ctr = || {
        let mut command = Command::new("ctr");
        command.args(["--address", SOCKET, "--namespace", "k8s.io"]);
        command
    };
    site.processes.wait("containerd", || output(ctr().arg("version")))?;
    for entry in fs::read_dir(site.dir.join("images"))? {
        let archive = entry?.path();
        output(ctr().args(["images", "import"]).arg(&archive))
            .with_context(|| format!("cannot import {}", archive.display()))?;
        fs::remove_file(archive)?;
    }
    Ok(())
}

fn start_kubelet(site: &Site) -> Result<()> {
    // The kubelet counts the machine's cores, whatever limits this process has.
    let cores =
        fs::read_to_string("/proc/cpuinfo")?.lines().filter(|line| line.starts_with("processor")).count();
    let spare =
        cores.checked_sub(CORES).with_context(|| format!("use a machine with {CORES} cores or more"))?;
    let pki = site.dir.join("pki");
    let config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": format!("unix://{SOCKET}"),
        "tlsCertFile": pki.join("server.crt"),
        "tlsPrivateKeyFile": pki.join("server.key"),
        "authentication": {"x509": {"clientCAFile": pki.join("ca.crt")}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
        "systemReserved": {"cpu": spare.to_string()},
        "cgroupDriver": "cgroupfs",
        "enforceNodeAllocatable": [],
        "failCgroupV1": false,
        "failSwapOn": false,
        "oomScoreAdj": 0,
        // A nearly full disk must cost neither pods nor images, which could not be pulled again.
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "0%", "nodefs.available": "0%", "imagefs.available": "0%"},
        "makeIPTablesUtilChains": false,
        "resolvConf": "",
        // Nothing answers there, but without an address each pod gets a stream of warnings.
        "clusterDNS": [NODE_ADDRESS],
        "volumePluginDir": "/var/lib/volume-plugins",
    });
    fs::write(site.dir.join("run/kubelet.yaml"), config.to_string())?;
    let flags = format!(
        "--config=run/kubelet.yaml --kubeconfig=pki/kubelet.kubeconfig --hostname-override={NODE_NAME} --node-ip={NODE_ADDRESS}"
    );
    site.processes.start("kubelet", &site.programs.kubernetes.join("kubelet"), words(&flags))
}
