//! `sparkyard serve`: its flags and its log.

use std::io::IsTerminal;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use rustls::pki_types::ServerName;
use tracing_subscriber::EnvFilter;

use super::flags::at_least;
use super::kubeconfig::{Connection, connect};
use crate::controller::Options;
use crate::kubernetes::{CertificateFiles, CertificateRotation, Replica, reconnecting};
use crate::server::{self, Ports, Settings};
use crate::tls::rotation::Rotation;

#[derive(clap::Args)]
pub struct Args {
    /// The namespace of the policy, the Lease and the certificate's Secret
    #[arg(short, long, default_value = "sparkyard-system")]
    namespace: String,
    /// The profile of the kube-scheduler that calls the extender
    #[arg(long, value_name = "NAME", default_value = "sparkyard")]
    scheduler_name: String,
    /// Leave pods with the scheduler that they name, and hold them by their gates alone
    #[arg(long, conflicts_with = "scheduler_name")]
    no_extender: bool,
    /// Gate every pod, even one far from any limit. Needed where the extender is `ignorable`
    #[arg(long)]
    always_gate: bool,
    /// How many replicas are running. Each takes the others to admit as many executors as it does itself
    #[arg(long, value_name = "COUNT", env = "SPARKYARD_REPLICAS", default_value_t = 2, value_parser = clap::value_parser!(u32).range(1..))]
    replicas: u32,
    /// Let anyone who reaches the HTTP port read everything without a token; kill, move and priority still need one
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true", action = clap::ArgAction::Set, overrides_with = "anonymous_read")]
    anonymous_read: bool,
    /// How often the ledger is compared with the cluster
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = at_least::<1>)]
    audit_interval: Duration,
    /// How long to go on serving after SIGTERM
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = at_least::<0>)]
    shutdown_delay: Duration,

    /// Where the webhook listens, with TLS
    #[arg(long, value_name = "ADDRESS", default_value = "0.0.0.0:8443", help_heading = "Ports")]
    webhook_listen: SocketAddr,
    /// Where other replicas, or a scheduler elsewhere, call with a client certificate
    #[arg(long, value_name = "ADDRESS", default_value = "0.0.0.0:8444", help_heading = "Ports")]
    peer_listen: SocketAddr,
    /// The address at which other replicas reach that port
    #[arg(long, value_name = "IP", env = "POD_IP", default_value = "127.0.0.1", help_heading = "Ports")]
    advertise_ip: IpAddr,
    /// Where the extender listens without TLS; it must be a loopback address
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8081", value_parser = loopback, help_heading = "Ports")]
    extender_listen: SocketAddr,
    /// Where the dashboard, the APIs, the metrics and the probes listen, with TLS and without
    #[arg(long, value_name = "ADDRESS", default_value = "0.0.0.0:8080", help_heading = "Ports")]
    http_listen: SocketAddr,

    /// A name that the certificate must have; replicas know each other by the first [default: sparkyard.NAMESPACE.svc]
    #[arg(long, value_name = "NAME", help_heading = "Certificates")]
    tls_name: Vec<String>,
    /// How long Sparkyard's own certificates last; each is replaced after two thirds of that
    #[arg(long, value_name = "TIME", default_value = "90d", value_parser = at_least::<30>, help_heading = "Certificates")]
    tls_lifetime: Duration,
    /// Use this certificate chain instead, in PEM; the three files are read again when they change
    #[arg(long, value_name = "FILE", requires_all = ["tls_key", "tls_ca"], conflicts_with = "tls_lifetime", help_heading = "Certificates")]
    tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "tls_cert", help_heading = "Certificates")]
    tls_key: Option<PathBuf>,
    /// The CAs to trust, and to give to the API server
    #[arg(long, value_name = "FILE", requires = "tls_cert", help_heading = "Certificates")]
    tls_ca: Option<PathBuf>,
}

fn loopback(text: &str) -> Result<SocketAddr, String> {
    let address: SocketAddr = text.parse().map_err(|error| format!("{error}; write it as 127.0.0.1:8081"))?;
    let remedy = "a filter call can spend a queue's room; listen on 127.0.0.1, and send a scheduler elsewhere to the peer port";
    if address.ip().is_loopback() { Ok(address) } else { Err(remedy.to_owned()) }
}

pub async fn run(args: Args, connection: &Connection) -> anyhow::Result<()> {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("info"));
    // The client logs whole objects that it cannot read, and pods can hold credentials.
    let filter = filter.add_directive("kube_client=off".parse()?).add_directive("kube_runtime=off".parse()?);
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .init();

    let names = if args.tls_name.is_empty() {
        vec![format!("sparkyard.{}.svc", args.namespace)]
    } else {
        args.tls_name
    };
    let names: Vec<_> = names
        .into_iter()
        .map(ServerName::try_from)
        .collect::<Result<_, _>>()
        .context("check --tls-name and --namespace")?;
    let settings = Settings {
        name: names[0].clone(),
        anonymous_read: args.anonymous_read,
        shutdown_delay: args.shutdown_delay,
    };
    let files = args
        .tls_cert
        .zip(args.tls_key)
        .zip(args.tls_ca)
        .map(|((certificate, key), authorities)| CertificateFiles { certificate, key, authorities });
    let rotation = CertificateRotation::new(Rotation { names, lifetime: args.tls_lifetime }, files)?;

    let ports = Ports::bind(args.webhook_listen, args.peer_listen, args.extender_listen, args.http_listen)?;
    let host = hostname::get().context("cannot read this machine's name")?;
    let options = Options {
        namespace: args.namespace,
        identity: format!(
            "{}@{}",
            host.display(),
            SocketAddr::new(args.advertise_ip, args.peer_listen.port())
        )
        .into(),
        scheduler_name: (!args.no_extender).then_some(args.scheduler_name),
        always_gate: args.always_gate,
        replicas: args.replicas,
        audit_interval: args.audit_interval,
    };
    let config = connection.config().await?;
    let client = reconnecting(move || connect(config.clone()))?;
    server::run(Replica::new(client, options)?, rotation, ports, settings).await
}
