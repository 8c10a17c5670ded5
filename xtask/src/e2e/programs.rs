//! What the test needs installed. It is all found beforehand, since the sandbox has no way out.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::{output, tools};

/// Its executors dial the driver's address, not its name, so the cluster needs no DNS.
const SPARK: &str = tools::SPARK_VERSIONS[tools::SPARK_VERSIONS.len() - 1];
const CNI_FOLDERS: [&str; 3] = ["/usr/lib/cni", "/usr/libexec/cni", "/opt/cni/bin"];
/// Programs on PATH, and the Debian package of each.
const SYSTEM: [(&str, &str); 8] = [
    ("busybox", "busybox-static"),
    ("catatonit", "catatonit"),
    ("containerd", "containerd"),
    ("ctr", "containerd"),
    ("ip", "iproute2"),
    ("runc", "runc"),
    ("setpriv", "util-linux"),
    ("unshare", "util-linux"),
];

#[derive(Serialize, Deserialize)]
pub struct Programs {
    /// The folder with etcd and Kubernetes' programs.
    pub kubernetes: PathBuf,
    /// Such as `v1.34.3`.
    pub kubernetes_version: String,
    pub helm: PathBuf,
    pub cni_plugins: PathBuf,
    pub java_home: PathBuf,
    pub spark_home: PathBuf,
}

impl Programs {
    pub fn find() -> Result<Self> {
        let cni_plugins =
            CNI_FOLDERS.into_iter().map(Path::new).find(|folder| folder.join("bridge").exists());
        let absent = SYSTEM.into_iter().filter(|(program, _)| which::which(program).is_err());
        let mut missing: Vec<_> = absent.map(|(_, package)| package).collect();
        missing.extend(cni_plugins.is_none().then_some("containernetworking-plugins"));
        missing.dedup();
        let cni_plugins = cni_plugins.filter(|_| missing.is_empty()).with_context(|| {
            format!(
                "programs are missing; run: apt-get install --no-install-recommends {}",
                missing.join(" ")
            )
        })?;

        let kubernetes = tools::kubernetes()?;
        let version = output(Command::new(kubernetes.join("kubelet")).arg("--version"))
            .with_context(|| format!("{} needs a kubelet too; add one", kubernetes.display()))?;
        let java_home = tools::java()?;
        ensure!(
            java_home.join("bin/javac").exists(),
            "{} has no javac to compile the job; run: apt-get install openjdk-17-jdk-headless",
            java_home.display()
        );
        Ok(Self {
            kubernetes,
            kubernetes_version: version.trim().trim_start_matches("Kubernetes ").to_owned(),
            helm: tools::conda("helm", &["kubernetes-helm"])?.join("helm"),
            cni_plugins: cni_plugins.to_owned(),
            java_home,
            spark_home: tools::spark(SPARK)?,
        })
    }
}
