//! `sparkyard dashboard`, for a user who has only a client certificate.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Stdio};

use k8s_openapi::ByteString;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use serde_json::{Value, json};
use xtask::api::Api;
use xtask::spark;
use xtask::{repository, tools};

use crate::cli_user::User;
use crate::yard::{Yard, eventually, eventually_says, text};

/// The command, which is ended when this is dropped.
struct Dashboard(Child, String);

impl Drop for Dashboard {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

impl Dashboard {
    /// Its browser is a script that notes its argument in `opened`.
    fn of(yard: &Yard, user: &User) -> Self {
        let mut command = user.command("dashboard");
        command.env("BROWSER", yard.dir.join("browser")).env("TMPDIR", &yard.dir).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let address = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self(child, address)
    }

    fn api(&self, yard: &Yard) -> Api {
        Api::new(&format!("{}api/v1", self.1), &yard.ca_bundle(), None).unwrap()
    }
}

/// Has the API server trust a new CA, and returns the credentials of a user whom it has signed.
fn client_certificate(yard: &Yard, user: &str) -> Value {
    let (ca_key, key) = (KeyPair::generate().unwrap(), KeyPair::generate().unwrap());
    let (mut ca, mut own) = (CertificateParams::default(), CertificateParams::default());
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    own.distinguished_name.push(DnType::CommonName, user);
    std::fs::write(yard.dir.join("pki/clients.crt"), ca.self_signed(&ca_key).unwrap().pem()).unwrap();
    let certificate = own.signed_by(&key, &Issuer::new(ca, ca_key)).unwrap().pem();

    yard.kill("kube-apiserver").unwrap();
    let path = yard.dir.join("run/kube-apiserver.json");
    let mut process: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    process["arguments"].as_array_mut().unwrap().push("--client-ca-file=pki/clients.crt".into());
    std::fs::write(path, process.to_string()).unwrap();
    yard.start_again("kube-apiserver").unwrap();
    eventually(true, || yard.api.get("/readyz").is_ok());
    let [certificate, key] = [certificate, key.serialize_pem()].map(|pem| ByteString(pem.into()));
    json!({"token": null, "client-certificate-data": certificate, "client-key-data": key})
}

#[test]
fn the_local_dashboard_is_the_kubeconfigs_user_and_nobody_elses() {
    let yard = Yard::start(1, "queues: [{name: etl}, {name: adhoc}]");
    // Both start now, since kube-scheduler may not outlast the restart of the API server on a loaded machine.
    let watched = yard.run_driver(&spark::driver("watched", "adhoc"), "spark.executor.instances=1");
    yard.add_executors(&watched, 1..=1);
    let driver = yard.run_driver(&spark::driver("report", "etl"), "spark.executor.instances=1");
    yard.add_executors(&driver, 1..=1);
    User::viewer(&yard, "alice");
    let alice = User::with(&yard, "alice", client_certificate(&yard, "alice"));
    std::fs::write(yard.dir.join("browser"), "#!/bin/sh\necho \"$@\" >\"$TMPDIR/opened\"").unwrap();
    std::fs::set_permissions(yard.dir.join("browser"), PermissionsExt::from_mode(0o755)).unwrap();
    let own = Dashboard::of(&yard, &alice);

    // The secret is in no command's arguments, and in no file that others can read.
    let opened = || std::fs::read_to_string(yard.dir.join("opened")).unwrap_or_default();
    eventually_says(".html\n", opened);
    let page = opened().trim().to_owned();
    let (host, secret) = own.1.trim_start_matches("http://").trim_end_matches('/').split_once('/').unwrap();
    assert!(!page.contains(secret) && std::fs::metadata(&page).unwrap().permissions().mode() & 0o77 == 0);

    let orders = format!("/api/v1/apps/{}/orders", driver["metadata"]["uid"].as_str().unwrap());
    let json = "Content-Type: application/json";
    for (path, headers, refusal) in [
        (orders.clone(), format!("Host: {host}\r\n{json}"), "use the whole address"),
        (format!("/{}{orders}", "0".repeat(32)), format!("Host: {host}\r\n{json}"), "use the whole address"),
        (format!("/{secret}{orders}"), format!("Host: rebound.example.org\r\n{json}"), "only to the names"),
        (
            format!("/{secret}{orders}"),
            format!("Host: {host}\r\nOrigin: http://127.0.0.1:1\r\n{json}"),
            "other sites",
        ),
        (format!("/{secret}{orders}"), format!("Host: {host}\r\nContent-Type: text/plain"), "415"),
    ] {
        let (mut stream, mut answer) = (TcpStream::connect(host).unwrap(), String::new());
        let body = "Connection: close\r\nContent-Length: 17\r\n\r\n{\"action\":\"kill\"}";
        stream.write_all(format!("POST {path} HTTP/1.1\r\n{headers}\r\n{body}").as_bytes()).unwrap();
        stream.read_to_string(&mut answer).unwrap();
        assert!(answer.starts_with("HTTP/1.1 4") && answer.contains(refusal), "{answer}");
    }

    // Without the Role for viewers, and not the job's owner.
    let other = Dashboard::of(&yard, &User::named(&yard, "bob"));
    let bob = other.api(&yard);
    assert_eq!(bob.list("/apps?search=report").unwrap()[0]["id"], "report");
    assert!(bob.get("/queues").unwrap_err().to_string().contains("sparkyard-viewer"));
    let kill = || {
        bob.post(orders.trim_start_matches("/api/v1"), &json!({"action": "kill"})).unwrap_err().to_string()
    };
    eventually_says("user \"bob\" neither owns this application", kill);

    let admin = Dashboard::of(&yard, &User::with(&yard, "admin", json!({})));
    for (path, key) in [("/queues/etl", "settings"), ("/policy", "text"), ("/nodes", "items")] {
        let served = || yard.web.get(&format!("/api/v1{path}")).unwrap()[key].take();
        eventually(true, || admin.api(&yard).get(path).unwrap()[key] == served());
    }

    let mut python = tools::python_with("playwright", "1.66.1").unwrap();
    python.arg(repository().join("tests/cluster/cli/dashboard.py")).arg(&page);
    xtask::run(python.env("CHROMIUM", tools::chromium().unwrap())).unwrap();
    eventually_says("killed by user \"alice\"", || text(&yard.app("report")["diagnostics"]));

    let label = json!({"metadata": {"labels": {"sparkyard.io/mode": "observe"}}});
    yard.api.patch("/api/v1/namespaces/spark", &label).unwrap();
    yard.add_executors(&watched, 2..=2);
    let (api, path) = (admin.api(&yard), format!("/apps/{}", text(&watched["metadata"]["uid"])));
    eventually(json!([3, false]), || {
        let shown = api.get(&path).unwrap_or_default();
        json!([shown["pods"].as_array().map(Vec::len), shown["mayOrder"]])
    });
}
