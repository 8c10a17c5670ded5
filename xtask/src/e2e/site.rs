//! The cluster of an end-to-end run: its addresses, its folder and its clients.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use super::programs::Programs;
use crate::api::Api;
use crate::processes::Processes;

/// The node's address, on the bridge that the pods share.
pub(super) const NODE_ADDRESS: &str = "10.88.0.1";
/// The address of the `kubernetes` Service. The API server listens on it, so no kube-proxy is needed.
pub(super) const API_ADDRESS: &str = "10.96.0.1";
pub(super) const SERVICE_RANGE: &str = "10.96.0.0/24";
pub(super) const NODE_NAME: &str = "e2e";

/// The cluster inside the sandbox. Nothing here stops it: its processes end with the sandbox.
pub(super) struct Site {
    pub(super) dir: PathBuf,
    pub(super) programs: Programs,
    pub(super) processes: Processes,
    /// The API server, as an administrator.
    pub(super) api: Api,
    pub(super) began: Instant,
}

impl Site {
    pub(super) fn report(&self, line: &str) {
        println!("[{:>4} s] {line}", self.began.elapsed().as_secs());
    }

    /// A client program that finds this cluster, and none of the caller's settings.
    pub(super) fn client(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .env("HOME", &self.dir)
            .env("KUBECONFIG", self.dir.join("pki/admin.kubeconfig"))
            .current_dir(&self.dir);
        command
    }

    pub(super) fn kubectl(&self) -> Command {
        self.client(&self.programs.kubernetes.join("kubectl"))
    }

    pub(super) fn sparkyard(&self) -> Command {
        self.client(&self.dir.join("sparkyard"))
    }
}
