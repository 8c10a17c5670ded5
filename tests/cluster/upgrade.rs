//! What installs and upgrades do to the policy, with real Helm and kubectl.

use std::fs;
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};
use xtask::cluster::Options;
use xtask::spark::PODS;
use xtask::{manifests, output, repository};

use crate::yard::{POLICY_PATH, Yard, client_pod, eventually, text, with};

const DEFAULT: &str = "version: 1\nqueues:\n  - {name: default, capacity: 100%}\n";

/// The text of a policy with one queue, whose name tells it from the others.
fn policy(queue: &str) -> String {
    format!("version: 1\nqueues: [{{name: {queue}}}]\n")
}

/// The API server may add fields, except to what is only ever replaced as a whole.
fn assert_is_as_written(wanted: &Value, live: &Value, path: &str) {
    let is_atomic =
        ["/rules", "/matchConstraints", "Selector", "/ingress"].iter().any(|end| path.ends_with(end));
    match (wanted, live) {
        (Value::Object(fields), Value::Object(_)) if !is_atomic => fields
            .iter()
            .for_each(|(key, field)| assert_is_as_written(field, &live[key], &format!("{path}/{key}"))),
        (Value::Array(items), Value::Array(found)) if !is_atomic && items.len() == found.len() => {
            items.iter().zip(found).for_each(|(item, found)| assert_is_as_written(item, found, path))
        }
        _ => assert_eq!(wanted, live, "{path}"),
    }
}

/// A cluster without Sparkyard. Its folder has the charts `new` and `old`, the plain installs `new.yaml`
/// and `old.yaml`, and some policies. The old ones have the ConfigMap sparkyard-policy among their objects.
struct Site(Yard);

impl Site {
    fn new() -> Self {
        let yard = Yard::with(Options { replicas: 0, nodes: 1, ..Options::default() });
        let write = |name: &str, text: &str| fs::write(yard.dir.join(name), text).unwrap();
        let read = |name: &str| fs::read_to_string(yard.dir.join(name)).unwrap();
        // Sparkyard runs as a process here, so the webhooks name its address in place of the Service.
        let localised = |text: String| -> String {
            let line = |line: &str| match line.split_once("service: {").zip(line.split_once("path: ")) {
                Some(((indent, _), (_, path))) => {
                    let port = yard.replicas()[0].webhook;
                    format!("{indent}url: https://127.0.0.1:{port}{}\n", path.strip_suffix('}').unwrap())
                }
                None => format!("{line}\n"),
            };
            text.lines().map(line).collect()
        };
        for chart in ["new", "old"] {
            output(
                Command::new("cp")
                    .arg("-r")
                    .arg(repository().join("manifests/chart"))
                    .arg(yard.dir.join(chart)),
            )
            .unwrap();
            let webhooks = format!("{chart}/templates/webhooks.yaml");
            write(&webhooks, &localised(read(&webhooks)));
        }
        write("old/templates/policy.yaml", include_str!("../fixtures/stored/policy-template-1.yaml"));
        write("old/values.yaml", &format!("{}policy: {}\n", read("old/values.yaml"), json!(DEFAULT)));
        write("new.yaml", &localised(fs::read_to_string(manifests::plain_path()).unwrap()));
        write("bad", "version: 1\nqeues: []\n");
        for name in ["one", "two", "three", "edited"] {
            write(name, &policy(name));
            write(&format!("{name}.yaml"), &json!({"policy": policy(name)}).to_string());
        }
        let site = Self(yard);
        site.render("old", "old.yaml");
        site.kubectl("create namespace sparkyard-system");
        site
    }

    fn try_helm(&self, verb: &str, line: &str) -> Result<String> {
        let mut helm = manifests::helm()?;
        helm.current_dir(&self.0.dir).args([
            verb,
            "sparkyard",
            "--kubeconfig=kubeconfig",
            "-n",
            "sparkyard-system",
        ]);
        output(helm.env("KUBECACHEDIR", self.0.dir.join("run/cache")).args(line.split(' ')))
    }

    fn helm(&self, verb: &str, line: &str) -> String {
        self.try_helm(verb, line).unwrap()
    }

    /// Renders a chart as a GitOps controller does, where `lookup` finds nothing.
    fn render(&self, line: &str, file: &str) {
        let rendered = self.helm("template", &format!("{line} --no-hooks --kube-version=1.34.3"));
        fs::write(self.0.dir.join(file), rendered).unwrap();
    }

    fn kubectl(&self, line: &str) -> String {
        output(self.0.kubectl().current_dir(&self.0.dir).args(line.split(' '))).unwrap()
    }

    /// Writes the policy `edited` with `kubectl apply` or `kubectl replace`.
    fn edit(&self, verb: &str) {
        let create = "create configmap sparkyard-policy -n sparkyard-system --from-file=policy.yaml=edited";
        fs::write(self.0.dir.join("edit.json"), self.kubectl(&format!("{create} --dry-run=client -o json")))
            .unwrap();
        self.kubectl(&format!("{verb} -f edit.json"));
    }

    fn stored(&self, suffix: &str) -> String {
        text(&self.0.api.get(&format!("{POLICY_PATH}{suffix}")).unwrap_or_default()["data"]["policy.yaml"])
    }

    /// Stands in for the old release's replicas, which kept a copy of the policy.
    fn copy_policy(&self) {
        let data = json!({"policy.yaml": self.stored("")});
        let copy = json!({"metadata": {"name": "sparkyard-policy-last-good"}, "data": data});
        self.0.api.post("/api/v1/namespaces/sparkyard-system/configmaps", &copy).unwrap();
    }

    /// Replaces the replica, as an upgrade does. It has dealt with the given policy once it is ready.
    #[track_caller]
    fn rolls_out_with(&self, expected: &str) {
        self.stop();
        self.0.start_sparkyard(&Options::default()).unwrap();
        self.0.wait_for_replica(0).unwrap();
        assert_eq!(self.stored(""), expected);
        assert_eq!(self.0.web.get("/api/v1/policy").unwrap()["text"], expected);
        eventually(expected, || self.stored("-last-good"));
    }

    fn stop(&self) {
        if self.0.log("sparkyard").is_ok() {
            self.0.kill("sparkyard").unwrap();
        }
    }

    /// Leaves nothing of the policy behind for the next case.
    fn forget(&self) {
        self.stop();
        self.kubectl("delete configmaps --all -n sparkyard-system");
    }

    /// Flux compares the cluster with a dry run of the manifests, and Argo CD with the manifests themselves.
    fn has_no_drift(&self, file: &str) {
        self.kubectl(&format!("diff --server-side --force-conflicts -f {file}"));
        let live: Value = serde_json::from_str(&self.kubectl(&format!("get -o json -f {file}"))).unwrap();
        let wanted = manifests::objects(&fs::read_to_string(self.0.dir.join(file)).unwrap()).unwrap();
        assert_is_as_written(&json!(wanted), &live["items"], "");
    }

    fn admits_a_job(&self) {
        let pod = with(client_pod("job", 1, "default"), |pod| {
            pod["spec"]["containers"][0]["image"] = "spark".into()
        });
        eventually(json!("root.default"), || {
            let admitted = self.0.api.post(&format!("{PODS}?dryRun=All"), &pod).unwrap_or_default();
            admitted["metadata"]["labels"]["sparkyard.io/queue"].clone()
        });
    }
}

#[test]
fn helm_changes_the_policy_only_when_it_is_given_a_new_one() {
    let site = Site::new();
    site.helm("install", "new");
    site.rolls_out_with(DEFAULT);
    site.admits_a_job();
    site.helm("upgrade", "new --set-file=policy=one");
    eventually(policy("one"), || site.stored(""));
    let refusal = site.try_helm("upgrade", "new --set-file=policy=bad").unwrap_err().to_string();
    assert!(refusal.contains("did you mean \"queues\"?"), "{refusal}");
    for line in ["new --set=image.tag=v2", "new --set=policy=", "new --values=one.yaml"] {
        site.helm("upgrade", line);
        site.rolls_out_with(&policy("one"));
    }

    site.edit("replace");
    for line in ["new --reuse-values", "new --set=image.tag=v3", "new --set=policy=", "new --values=one.yaml"]
    {
        let notes = site.helm("upgrade", line);
        assert_eq!(notes.contains("only if it is new"), line.contains("values"), "{notes}");
        site.rolls_out_with(&policy("edited"));
    }
    site.helm("upgrade", "new --values=two.yaml");
    site.rolls_out_with(&policy("two"));
    site.helm("uninstall", "--no-hooks");
    site.helm("install", "new");
    site.rolls_out_with(&policy("two"));
}

#[test]
fn the_upgrade_from_a_chart_that_held_the_policy_keeps_it() {
    let site = Site::new();
    for (install, edit, upgrade, expected) in [
        ("old --values=one.yaml", None, "new --set=image.tag=v2", "one"),
        ("old --values=one.yaml", None, "new --set=policy=", "one"),
        ("old --values=one.yaml", None, "new --values=two.yaml", "two"),
        ("old --values=one.yaml", Some("apply"), "new --values=one.yaml", "edited"),
        ("old", Some("apply"), "new --reuse-values", "edited"),
        ("old", Some("replace"), "new --reuse-values", "edited"),
        ("old", Some("replace"), "new --set=image.tag=v2", "edited"),
        ("old --set=policy=", Some("apply"), "new --set=image.tag=v2", "edited"),
    ] {
        eprintln!("{install}, then kubectl {edit:?}, then {upgrade}");
        site.helm("install", install);
        edit.into_iter().for_each(|verb| site.edit(verb));
        site.copy_policy();
        site.helm("upgrade", upgrade);
        site.rolls_out_with(&policy(expected));
        // The ConfigMap leaves the release, and stays.
        edit.into_iter().for_each(|verb| site.edit(verb));
        site.helm("upgrade", "new --set=image.tag=v3");
        assert_eq!(site.stored(""), policy(expected));
        site.helm("upgrade", "new --values=three.yaml");
        eventually(policy("three"), || site.stored(""));
        site.helm("uninstall", "--no-hooks");
        site.forget();
    }
    site.helm("install", "old");
    site.copy_policy();
    site.helm("uninstall", "--no-hooks");
    site.helm("install", "new --values=one.yaml");
    site.rolls_out_with(&policy("one"));
}

#[test]
fn applying_manifests_again_changes_the_policy_only_when_they_give_a_new_one() {
    let site = Site::new();
    site.kubectl("apply -f new.yaml");
    site.rolls_out_with(DEFAULT);
    site.admits_a_job();
    site.edit("apply");
    site.kubectl("apply -f new.yaml");
    site.rolls_out_with(&policy("edited"));

    let sync = |line: &str| {
        site.render(line, "git.yaml");
        site.kubectl("apply --server-side --force-conflicts -f git.yaml");
    };
    sync("new --values=one.yaml");
    site.rolls_out_with(&policy("one"));
    site.edit("apply");
    site.has_no_drift("git.yaml");
    for line in ["new --values=one.yaml --set=image.tag=v2", "new"] {
        sync(line);
        site.rolls_out_with(&policy("edited"));
    }

    // From the old manifests. A GitOps controller may prune the ConfigMap, which the new ones lack.
    site.render("new --values=one.yaml", "git.yaml");
    for (file, is_pruned) in [("new.yaml", false), ("git.yaml", false), ("git.yaml", true)] {
        site.forget();
        site.kubectl("apply -f old.yaml");
        site.edit("apply");
        site.copy_policy();
        site.kubectl(&format!("apply -f {file}"));
        if is_pruned {
            site.0.api.delete(POLICY_PATH).unwrap();
        }
        site.rolls_out_with(&policy("edited"));
    }
}
