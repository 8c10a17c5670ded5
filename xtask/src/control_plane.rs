//! Starts etcd and the Kubernetes servers on loopback. They run in the cluster's folder.

use std::fs;
use std::path::Path;

use anyhow::Result;
use base64::Engine;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use serde_json::{Value, json};

use crate::cluster::Cluster;

const CONTROLLERS: &str = "garbagecollector,resourcequota,serviceaccount,namespace,clusterrole-aggregation,podgc,\
                           statefulset,replicaset,deployment,job,disruption";
const SERVING: &str =
    "--bind-address=127.0.0.1 --tls-cert-file=pki/server.crt --tls-private-key-file=pki/server.key";

pub fn words(line: &str) -> Vec<String> {
    line.split_whitespace().map(str::to_owned).collect()
}

pub fn base64(text: &str) -> String {
    base64::engine::general_purpose::STANDARD.encode(text)
}

pub fn random_token() -> Result<String> {
    // The key comes from the system's secure source of randomness.
    Ok(KeyPair::generate()?.public_key_raw()[1..25].iter().map(|byte| format!("{byte:02x}")).collect())
}

/// Writes one server certificate for these hosts and the service accounts' key, and returns its authority's.
pub fn write_certificates(dir: &Path, ca_name: &str, hosts: [&str; 2]) -> Result<String> {
    let (ca_key, server_key, account_key) =
        (KeyPair::generate()?, KeyPair::generate()?, KeyPair::generate()?);
    let mut ca = CertificateParams::default();
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    ca.distinguished_name.push(DnType::CommonName, ca_name);
    let ca_pem = ca.self_signed(&ca_key)?.pem();
    let server =
        CertificateParams::new(hosts.map(str::to_owned))?.signed_by(&server_key, &Issuer::new(ca, ca_key))?;
    let files = [
        ("ca.crt", ca_pem.clone()),
        ("server.crt", server.pem()),
        ("server.key", server_key.serialize_pem()),
        ("accounts.key", account_key.serialize_pem()),
        ("accounts.pub", account_key.public_key_pem()),
    ];
    files.into_iter().try_for_each(|(name, pem)| fs::write(dir.join("pki").join(name), pem))?;
    Ok(ca_pem)
}

pub(crate) fn kubeconfig(url: &str, ca_pem: &str, token: &str) -> Result<String> {
    Ok(serde_saphyr::to_string(&json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "local",
        "clusters": [{"name": "local", "cluster": {"server": url, "certificate-authority-data": base64(ca_pem)}}],
        "users": [{"name": "local", "user": {"token": token}}],
        "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local"}}],
    }))?)
}

impl Cluster {
    /// Writes a kubeconfig at this path in the cluster's folder.
    pub fn write_kubeconfig(&self, path: &str, port: u16, token: &str) -> Result<()> {
        let config = kubeconfig(&format!("https://127.0.0.1:{port}"), &self.state.ca, token)?;
        Ok(fs::write(self.dir.join(path), config)?)
    }

    pub(crate) fn start_control_plane(&self, bin: &Path, qps: u32) -> Result<()> {
        let (ports, processes) = (&self.state.ports, &self.processes);
        let mut tokens = format!("{},admin,admin,system:masters\n", self.state.token);
        self.write_kubeconfig("kubeconfig", ports.api, &self.state.token)?;
        for name in ["kube-controller-manager", "kube-scheduler"] {
            let token = random_token()?;
            tokens += &format!("{token},system:{name},{name}\n");
            self.write_kubeconfig(&format!("pki/{name}.kubeconfig"), ports.api, &token)?;
        }
        fs::write(self.dir.join("pki/tokens.csv"), tokens)?;

        let (etcd, peer) =
            (format!("http://127.0.0.1:{}", ports.etcd), format!("http://127.0.0.1:{}", ports.etcd_peer));
        let flags = format!(
            "--data-dir=etcd --unsafe-no-fsync --listen-client-urls={etcd} --advertise-client-urls={etcd} \
             --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --initial-cluster=default={peer} \
             --heartbeat-interval=50 --election-timeout=250"
        );
        processes.start("etcd", &bin.join("etcd"), words(&flags))?;
        processes.wait("etcd", || self.client(&etcd)?.get("/health"))?;

        // etcd 3.4 cannot serve WatchList. With no kubelet, nothing would lift a new node's not-ready taint.
        let flags = format!(
            "{SERVING} --secure-port={} --etcd-servers={etcd} --advertise-address=127.0.0.1 --endpoint-reconciler-type=none \
             --token-auth-file=pki/tokens.csv --authorization-mode=RBAC --service-cluster-ip-range=10.96.0.0/16 \
             --service-account-issuer=https://kubernetes.default.svc --service-account-key-file=pki/accounts.pub \
             --service-account-signing-key-file=pki/accounts.key --feature-gates=WatchList=false \
             --disable-admission-plugins=TaintNodesByCondition",
            ports.api
        );
        processes.start("kube-apiserver", &bin.join("kube-apiserver"), words(&flags))?;
        processes.wait("kube-apiserver", || self.api.get("/readyz"))?;

        let flags = format!(
            "--kubeconfig=pki/kube-controller-manager.kubeconfig --use-service-account-credentials --leader-elect=false \
             --secure-port=0 --kube-api-qps=200 --kube-api-burst=400 --controllers={CONTROLLERS}"
        );
        processes.start("kube-controller-manager", &bin.join("kube-controller-manager"), words(&flags))?;
        let config = json!({"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration", "leaderElection": {"leaderElect": false}});
        self.start_scheduler("kube-scheduler", bin, config, qps, ports.scheduler)
    }

    /// Starts a kube-scheduler under the identity in `pki/<name>.kubeconfig`.
    pub(crate) fn start_scheduler(
        &self,
        name: &str,
        bin: &Path,
        mut config: Value,
        qps: u32,
        port: u16,
    ) -> Result<()> {
        config["clientConnection"] = json!({"kubeconfig": self.dir.join(format!("pki/{name}.kubeconfig")), "qps": qps, "burst": qps.saturating_mul(2)});
        fs::write(self.dir.join(format!("run/{name}.yaml")), serde_saphyr::to_string(&config)?)?;
        self.processes.start(
            name,
            &bin.join("kube-scheduler"),
            words(&format!(
                "{SERVING} --secure-port={port} --config=run/{name}.yaml \
                 --authorization-always-allow-paths=/healthz,/readyz,/livez,/metrics"
            )),
        )
    }

    pub(crate) fn wait_for_scheduler(&self, name: &str, port: u16) -> Result<()> {
        let scheduler = self.client(&format!("https://127.0.0.1:{port}"))?;
        // Before 1.31 there is no /readyz.
        let is_absent = |error: &anyhow::Error| error.to_string().starts_with("404");
        self.processes
            .wait(name, || {
                scheduler
                    .get("/readyz")
                    .or_else(|error| if is_absent(&error) { scheduler.get("/healthz") } else { Err(error) })
            })
            .map(drop)
    }

    pub(crate) fn wait_for_control_plane(&self) -> Result<()> {
        self.wait_for_scheduler("kube-scheduler", self.state.ports.scheduler)?;
        self.processes.wait("kube-controller-manager", || {
            self.api.get("/api/v1/namespaces/default/serviceaccounts/default")?;
            let edit = self.api.get("/apis/rbac.authorization.k8s.io/v1/clusterroles/edit")?;
            anyhow::ensure!(
                edit["rules"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .any(|rule| rule["verbs"].to_string().contains("create")),
                "roles are not aggregated yet"
            );
            Ok(())
        })
    }
}
