//! kubectl's flags for reaching a cluster.

use std::path::PathBuf;

use anyhow::Context;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Connection {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
}

pub fn connect(mut config: Config) -> anyhow::Result<Client> {
    // Callers retry as suits them. A refused eviction, which comes as 429, must not be retried at all.
    config.default_retry = false;
    Client::try_from(config).context("cannot set up the connection to the API server")
}

impl Connection {
    pub async fn client(&self) -> anyhow::Result<Client> {
        connect(self.config().await?)
    }

    pub async fn config(&self) -> anyhow::Result<Config> {
        self.load().await.context("cannot find a cluster to talk to; check --kubeconfig and --context")
    }

    async fn load(&self) -> anyhow::Result<Config> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        Ok(match (&self.kubeconfig, &self.context) {
            (Some(path), _) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
            (None, Some(_)) => Config::from_kubeconfig(&options).await?,
            (None, None) => Config::infer().await?,
        })
    }
}

/// Runs a command that talks to the cluster.
pub(super) fn block_on<T>(task: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::Runtime::new()?.block_on(task)
}
