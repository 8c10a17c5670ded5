//! The policy's ConfigMap: bad ones, lost ones and restarts.

use serde_json::json;
use xtask::spark::PODS;

use crate::yard::{POLICY_PATH, Yard, assert_refused, client_pod, eventually, eventually_says};

#[test]
fn the_last_good_policy_stays_in_force() {
    let yard = Yard::start(1, "queues: [{name: first}]");
    let bad = "version: 1\nqueues:\n  - name: a\n    capcity: 100%\n";
    let cause = "policy.yaml, line 4, column 5: unknown key \"capcity\"; did you mean \"capacity\"?";
    let manifest = yard.dir.join("bad.json");
    let metadata = json!({"name": "sparkyard-policy", "namespace": "sparkyard-system"});
    std::fs::write(
        &manifest,
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"policy.yaml": bad}})
            .to_string(),
    )
    .unwrap();
    let applied = xtask::output(yard.kubectl().args(["apply", "-f"]).arg(&manifest)).unwrap_err().to_string();
    assert!(applied.contains(cause), "{applied}");

    yard.set_policy("queues: [{name: good}]");
    let copy = format!("{POLICY_PATH}-last-good");
    eventually_says("good", || yard.api.get(&copy).unwrap_or_default()["data"].to_string());
    let probe = || yard.api.post(&format!("{PODS}?dryRun=All"), &client_pod("job", 1, "good"));

    // The check fails open, so this one gets in while Sparkyard is down.
    yard.kill("sparkyard").unwrap();
    yard.write_policy(bad).unwrap();
    yard.restart_sparkyard().unwrap();
    eventually_says(&format!("Warning PolicyInvalid: the last good policy stays in force: {cause}"), || {
        yard.events("sparkyard-policy")
    });
    probe().unwrap();

    yard.api.delete(POLICY_PATH).unwrap();
    eventually_says("Warning PolicyMissing: the last good policy stays in force", || {
        yard.events("sparkyard-policy")
    });
    probe().unwrap();
    yard.restart_sparkyard().unwrap();
    yard.client_app("job", "good", 1);
    eventually([1], || yard.counts(["job"]));

    yard.api.delete(&copy).unwrap();
    yard.restart_sparkyard().unwrap();
    assert_refused(probe(), "no valid policy is loaded");
}

#[test]
fn policy_check_reads_the_size_of_a_live_cluster() {
    let yard = Yard::start(2, "queues: [{name: default}]");
    std::fs::write(
        yard.dir.join("draft.yaml"),
        "version: 1\nnodes: {exclude: [node-2]}\nqueues: [{name: a, capacity: 25%}, {name: b}]",
    )
    .unwrap();
    let mut check = std::process::Command::new(yard.dir.join("bin/sparkyard"));
    check.current_dir(&yard.dir).args([
        "policy",
        "check",
        "draft.yaml",
        "--live",
        "--kubeconfig",
        "kubeconfig",
        "-o",
        "json",
    ]);
    let rows: serde_json::Value = serde_json::from_str(&xtask::output(&mut check).unwrap()).unwrap();
    assert_eq!(rows["items"][1]["guarantee"], json!({"cpu": 1000, "memory": 4_u64 << 30}));
}
