//! etcd and the Kubernetes servers. Unlike the local cluster's, they are reached from pods and run
//! every controller; and the sandbox has all ports to itself.

use std::fs;
use std::net::TcpStream;
use std::path::Path;

use anyhow::Result;

use super::site::{API_ADDRESS, NODE_ADDRESS, NODE_NAME, SERVICE_RANGE, Site};
use crate::api::Api;
use crate::control_plane::{kubeconfig, random_token, words, write_certificates};

/// Who submits the jobs.
pub const USER: &str = "alice";

/// Writes the certificates and kubeconfigs into `pki/`, and returns the administrator's client.
pub fn write_credentials(dir: &Path) -> Result<Api> {
    let write = |name: &str, text: &str| fs::write(dir.join("pki").join(name), text);
    let ca_pem = write_certificates(dir, "Sparkyard end-to-end test", [API_ADDRESS, NODE_ADDRESS])?;

    let url = format!("https://{API_ADDRESS}:443");
    let mut tokens = String::new();
    let mut add = |name: &str, user: &str, group: &str| -> Result<String> {
        let token = random_token()?;
        tokens += &format!("{token},{user},{name},{group}\n");
        write(&format!("{name}.kubeconfig"), &kubeconfig(&url, &ca_pem, &token)?)?;
        Ok(token)
    };
    let admin = add("admin", "admin", "system:masters")?;
    add("kube-controller-manager", "system:kube-controller-manager", "control-plane")?;
    add("kube-scheduler", "system:kube-scheduler", "control-plane")?;
    add("kubelet", &format!("system:node:{NODE_NAME}"), "system:nodes")?;
    add(USER, USER, "users")?;
    write("tokens.csv", &tokens)?;
    Api::new(&url, &ca_pem, Some(&admin))
}

pub fn start(site: &Site) -> Result<()> {
    let Site { processes, programs, api, .. } = site;
    let start =
        |name: &str, flags: &str| processes.start(name, &programs.kubernetes.join(name), words(flags));
    let etcd = "127.0.0.1:2379";
    let flags = format!(
        "--data-dir=etcd --unsafe-no-fsync --listen-client-urls=http://{etcd} --advertise-client-urls=http://{etcd} \
         --listen-peer-urls=http://127.0.0.1:2380"
    );
    start("etcd", &flags)?;
    processes.wait("etcd", || Ok(TcpStream::connect(etcd)?))?;

    // etcd 3.4 cannot serve WatchList. Aggregator routing calls a webhook's pods, not its Service's address.
    let flags = format!(
        "--secure-port=443 --advertise-address={NODE_ADDRESS} --service-cluster-ip-range={SERVICE_RANGE} \
         --etcd-servers=http://{etcd} --tls-cert-file=pki/server.crt --tls-private-key-file=pki/server.key \
         --token-auth-file=pki/tokens.csv --authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction \
         --service-account-issuer=https://kubernetes.default.svc --service-account-key-file=pki/accounts.pub \
         --service-account-signing-key-file=pki/accounts.key --kubelet-preferred-address-types=InternalIP \
         --kubelet-client-certificate=pki/server.crt --kubelet-client-key=pki/server.key \
         --kubelet-certificate-authority=pki/ca.crt --feature-gates=WatchList=false --enable-aggregator-routing=true"
    );
    start("kube-apiserver", &flags)?;
    processes.wait("kube-apiserver", || api.get("/readyz"))?;

    start(
        "kube-scheduler",
        "--kubeconfig=pki/kube-scheduler.kubeconfig --leader-elect=false --secure-port=0",
    )?;
    start(
        "kube-controller-manager",
        "--kubeconfig=pki/kube-controller-manager.kubeconfig --leader-elect=false --secure-port=0 \
         --use-service-account-credentials --root-ca-file=pki/ca.crt --flex-volume-plugin-dir=/var/lib/volume-plugins",
    )?;
    processes
        .wait("kube-controller-manager", || api.get("/api/v1/namespaces/default/serviceaccounts/default"))?;
    site.report(&format!("Kubernetes {} is up", programs.kubernetes_version));
    Ok(())
}
