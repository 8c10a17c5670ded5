//! Makes spark-submit and this command use the same cluster, the same credentials and the same namespace.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Context;
use kube::Config;
use kube::config::{AuthInfo, Kubeconfig};

use super::job::{CONTEXT, Master, NAMESPACE, SparkSubmit};
use crate::cli::kubeconfig::{Connection, connect};
use crate::cli::session::{Namespaces, Session};

pub struct Target {
    pub session: Session,
    pub namespace: String,
    /// The `KUBECONFIG` to give to spark-submit, if it differs from this process's.
    kubeconfig: Option<PathBuf>,
}

impl Target {
    /// The environment variables that lead spark-submit to this cluster.
    pub fn variables(&self) -> Vec<(&'static str, OsString)> {
        self.kubeconfig.iter().map(|file| ("KUBECONFIG", file.into())).collect()
    }
}

/// Connects to the job's cluster. Flags override Spark's settings, and those override the kubeconfig.
pub async fn resolve(
    job: &mut SparkSubmit,
    scope: &Namespaces,
    connection: &Connection,
    spark_version: &str,
) -> anyhow::Result<Target> {
    let mut connection = connection.clone();
    connection.context = connection.context.or(job.get(CONTEXT).map(str::to_owned));
    let mut config = match (job.master(), connection.config().await) {
        (Master::Kubernetes(url), config) => {
            let cluster_url =
                url.parse().ok().context("the master is no URL; write it as k8s://https://HOST:PORT")?;
            // Spark's own settings can stand in for a kubeconfig, but not for one that was asked for.
            match config {
                Err(_) if connection.kubeconfig.is_none() && connection.context.is_none() => {
                    Config::new(cluster_url)
                }
                config => {
                    let mut config = config?;
                    config.cluster_url = cluster_url;
                    config
                }
            }
        }
        (_, config) => config.inspect(|config| job.set_master(&config.cluster_url.to_string()))?,
    };
    take_credentials(job, &mut config);
    let session = Session::new(connect(config)?, &scope.home);
    let namespace = session.namespace(scope.namespace.as_deref().or(job.get(NAMESPACE)))?;
    job.set(NAMESPACE, &namespace);
    if connection.kubeconfig.is_none()
        && spark_version.starts_with("3.")
        && let Some((file, context)) = file_of_context(connection.context.as_deref())
    {
        connection = Connection { kubeconfig: Some(file), context: Some(context) };
    }
    if let Some(context) = &connection.context {
        job.set(CONTEXT, context);
    }
    Ok(Target { session, namespace, kubeconfig: connection.kubeconfig })
}

/// The file in `KUBECONFIG` that has the context, if there are several files. Spark 3 would read only the
/// first.
fn file_of_context(context: Option<&str>) -> Option<(PathBuf, String)> {
    let files: Vec<_> = std::env::split_paths(&std::env::var_os("KUBECONFIG")?).collect();
    let context = context.map(str::to_owned).or_else(|| Kubeconfig::read().ok()?.current_context)?;
    let has_it = |file: &&PathBuf| {
        Kubeconfig::read_from(file).is_ok_and(|own| own.contexts.iter().any(|named| named.name == context))
    };
    Some((files.iter().find(has_it).filter(|_| files.len() > 1)?.clone(), context))
}

fn take_credentials(job: &SparkSubmit, config: &mut Config) {
    let infix = if job.is_cluster_mode { "submission." } else { "" };
    let get =
        |name: &str| job.get(&format!("spark.kubernetes.authenticate.{infix}{name}")).map(str::to_owned);
    let own = AuthInfo {
        token: get("oauthToken").map(Into::into),
        token_file: get("oauthTokenFile"),
        client_certificate: get("clientCertFile"),
        client_key: get("clientKeyFile"),
        ..AuthInfo::default()
    };
    if own.token.is_some() || own.token_file.is_some() || own.client_certificate.is_some() {
        config.auth_info = own;
    }
    if let Some(file) = get("caCertFile") {
        config.root_cert_file = Some(file.into());
    }
    config.accept_invalid_certs |= job
        .get("spark.kubernetes.trust.certificates")
        .is_some_and(|value| value.eq_ignore_ascii_case("true"));
}
