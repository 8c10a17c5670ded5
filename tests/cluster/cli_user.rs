//! A person at a terminal, with a kubeconfig of their own.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use xtask::api::pod_path;

use crate::yard::{Yard, eventually};

pub struct User {
    pub program: PathBuf,
    pub kubeconfig: PathBuf,
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

/// The text with each run of spaces as one.
pub fn squeezed(text: &str) -> String {
    let lines = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    lines.map(|line| line + "\n").collect()
}

pub fn run(command: &mut Command) -> Ran {
    let output = command.stdin(Stdio::null()).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { code: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
}

impl Ran {
    /// On either stream.
    pub fn has(&self, code: i32, words: &[&str]) -> bool {
        let all = squeezed(&format!("{}{}", self.out, self.err));
        self.code == Some(code) && words.iter().all(|words| all.contains(words))
    }

    #[track_caller]
    pub fn assert(&self, code: i32, words: &[&str]) {
        assert!(
            self.has(code, words),
            "expected {code} and {words:?} of {:?}:\n{}{}",
            self.code,
            self.out,
            self.err
        );
    }
}

impl User {
    /// `credentials` are laid over the administrator's.
    pub fn with(yard: &Yard, name: &str, credentials: Value) -> Self {
        let admin = std::fs::read_to_string(yard.dir.join("kubeconfig")).unwrap();
        let mut config: Value = serde_saphyr::from_str(&admin).unwrap();
        json_patch::merge(&mut config["users"][0]["user"], &credentials);
        config["contexts"][0]["context"]["namespace"] = "spark".into();
        let kubeconfig = yard.dir.join(format!("run/{name}.kubeconfig"));
        std::fs::write(&kubeconfig, serde_saphyr::to_string(&config).unwrap()).unwrap();
        Self { program: yard.dir.join("bin/sparkyard"), kubeconfig }
    }

    /// Someone who may edit the namespace `spark`, and nothing else.
    pub fn named(yard: &Yard, name: &str) -> Self {
        Self::with(yard, name, json!({"as": name}))
    }

    /// The same, with the Role `sparkyard-viewer`.
    pub fn viewer(yard: &Yard, name: &str) -> Self {
        let role =
            json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "sparkyard-viewer"});
        let binding = json!({"metadata": {"name": name}, "roleRef": role, "subjects": [{"kind": "User", "name": name}]});
        yard.api
            .post("/apis/rbac.authorization.k8s.io/v1/namespaces/sparkyard-system/rolebindings", &binding)
            .unwrap();
        let user = Self::named(yard, name);
        user.sees("queues", &["root"]);
        user
    }

    pub fn command_of(&self, program: &Path, line: &str) -> Command {
        let mut command = Command::new(program);
        command.env("KUBECONFIG", &self.kubeconfig).args(line.split_whitespace());
        command.env_remove("SPARK_HOME").env_remove("SPARK_CONF_DIR").env_remove("SPARKYARD_NAMESPACE");
        command
    }

    pub fn command(&self, line: &str) -> Command {
        self.command_of(&self.program, line)
    }

    pub fn run(&self, line: &str) -> Ran {
        run(&mut self.command(line))
    }

    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{line} -o json")).out).unwrap_or_default()
    }

    /// Runs the command until it succeeds and says all this.
    #[track_caller]
    pub fn sees(&self, line: &str, words: &[&str]) {
        let expected = format!("{line}: {words:?}");
        eventually(expected.clone(), || match self.run(line) {
            ran if ran.has(0, words) => expected.clone(),
            ran => ran.out + &ran.err,
        });
    }
}

/// Gives a pod's own container this state, as a kubelet would.
pub fn set_state(yard: &Yard, pod: &Value, phase: &str, state: Value) {
    let container = json!({"name": pod["spec"]["containers"][0]["name"], "image": "i", "imageID": "", "ready": false, "restartCount": 0, "state": state});
    let status = json!({"status": {"phase": phase, "containerStatuses": [container]}});
    yard.api.patch(&format!("{}/status", pod_path(pod)), &status).unwrap();
}

pub fn terminate(yard: &Yard, pod: &Value, code: i32, reason: &str) {
    let end = json!({"exitCode": code, "reason": reason, "finishedAt": xtask::kubelet::timestamp()});
    set_state(yard, pod, if code == 0 { "Succeeded" } else { "Failed" }, json!({"terminated": end}));
}

/// Adds a stand-in for an operator's SparkApplication, which takes any fields, and returns its path.
pub fn add_operators_kind(yard: &Yard, group: &str, version: &str) -> String {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let metadata = json!({
        "name": format!("sparkapplications.{group}"),
        "annotations": {"api-approved.kubernetes.io": "unapproved, a test's stand-in"},
    });
    let spec = json!({
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": "SparkApplication", "plural": "sparkapplications"},
        "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
    });
    let definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
    yard.api.post(definitions, &json!({"metadata": metadata, "spec": spec})).unwrap();
    let path = format!("/apis/{group}/{version}/namespaces/spark/sparkapplications");
    eventually(true, || yard.api.get(&path).is_ok());
    path
}
