//! `sparkyard doctor`, on an install that is broken in one way after another.

use std::process::Command;

use serde_json::json;
use xtask::output;
use xtask::spark;

use crate::cli_user::User;
use crate::yard::{Yard, eventually, text};

#[test]
fn doctor_names_each_fault_and_its_remedies_work() {
    let yard = Yard::start(1, "queues: [{name: default}]");
    let admin = User::with(&yard, "admin", json!({}));
    let kubectl = |line: &str| output(yard.kubectl().args(line.split(' '))).unwrap();
    yard.run_driver(&spark::driver("job", "default"), "");
    let healthy = [
        "ok webhooks the API server reaches them",
        "ok certificates",
        "ok leader its status is fresh; nodes: 1",
        "ok policy it is in force",
        "ok spark: accounts spark may run Spark",
        "ok spark: mode enforce",
        "ok spark: quotas",
    ];
    admin.sees("doctor", &healthy);
    User::named(&yard, "bob").run("doctor").assert(0, &["unchecked webhooks", "in what could be checked"]);
    admin.run("doctor -n absent").assert(1, &["the namespace does not exist"]);

    // The commands that it gives are run as they stand.
    kubectl("create namespace team");
    kubectl("label namespace team sparkyard.io/mode=enforce");
    eventually(true, || yard.api.get("/api/v1/namespaces/team/serviceaccounts/default").is_ok());
    let found = admin.json("doctor")["items"].take();
    let fault = found.as_array().unwrap().iter().find(|finding| finding["verdict"] == "problem").unwrap();
    assert_eq!(fault["message"], "there is no service account spark for drivers");
    let mut shell = Command::new("/bin/sh");
    shell.env("PATH", yard.dir.join("bin")).env("KUBECONFIG", &admin.kubeconfig).env("HOME", &yard.dir);
    output(shell.args(["-ec", &text(&fault["remedy"])])).unwrap();
    admin.sees("doctor", &["ok team: accounts spark may run Spark"]);
    let rules = json!([{"apiGroups": [""], "resources": ["pods", "services", "configmaps", "persistentvolumeclaims"], "verbs": ["*"]}]);
    yard.api
        .patch("/apis/rbac.authorization.k8s.io/v1/namespaces/team/roles/run-spark", &json!({"rules": rules}))
        .unwrap();
    admin.sees("doctor", &["warning team: accounts spark may not create networkpolicies", "Spark 4.3"]);
    admin.run("doctor -n team --service-account default").assert(1, &["its drivers cannot run executors"]);

    kubectl("-n team create quota small --hard=requests.cpu=1500m,limits.cpu=8,services=0");
    let deployment = |namespace: &str, name: &str, labels, image: &str| {
        let spec = json!({"serviceAccountName": name, "containers": [{"name": name, "image": image}]});
        let template = json!({"metadata": {"labels": labels}, "spec": spec});
        let spec = json!({"replicas": 0, "selector": {"matchLabels": labels}, "template": template});
        let path = format!("/apis/apps/v1/namespaces/{namespace}/deployments");
        yard.api.post(&path, &json!({"metadata": {"name": name}, "spec": spec})).unwrap();
    };
    let labels =
        json!({"app.kubernetes.io/name": "spark-operator", "app.kubernetes.io/component": "controller"});
    deployment("team", "operator", labels, "r.io/operator");
    deployment("sparkyard-system", "kube-scheduler", json!({"a": "b"}), "r.io/kube-scheduler:v1.20.0");
    let faults = [
        "problem team: quotas ResourceQuota small (requests.cpu: 1500m) is too small",
        "refuses pods with no CPU limit",
        "has no room left for services",
        "add system:serviceaccount:team:operator to the policy's trustedSubmitters",
        "problem scheduler kube-scheduler is v1.20.0",
    ];
    eventually(true, || {
        yard.api.get("/api/v1/namespaces/team/resourcequotas/small").unwrap()["status"]["used"].is_object()
    });
    admin.run("doctor").assert(1, &faults);

    yard.kill("sparkyard").unwrap();
    yard.write_policy("version: 2").unwrap();
    let stranger = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap().cert.pem();
    let secret = json!({"stringData": {"tls.crt": stranger}});
    yard.api.patch("/api/v1/namespaces/sparkyard-system/secrets/sparkyard-tls", &secret).unwrap();
    let faults = [
        "problem webhooks new jobs are refused",
        "connection refused",
        "problem certificates the webhooks' caBundle does not accept the Secret sparkyard-tls",
        "problem policy the last good one stays in force",
    ];
    admin.run("doctor").assert(1, &faults);
    kubectl("delete mutatingwebhookconfiguration sparkyard");
    admin.run("doctor").assert(1, &["problem webhooks they are not installed"]);
}
