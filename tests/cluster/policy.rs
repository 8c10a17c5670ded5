//! The policy's ConfigMap: bad ones, lost ones and restarts.

mod diff;

use std::process::Command;

use serde_json::json;
use xtask::spark::PODS;

use crate::yard::{
    POLICY_PATH, Yard, assert_refused, binary, client_pod, eventually, eventually_says, policy, text,
};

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
    assert_refused(yard.api.post(PODS, &xtask::spark::driver("new", "good")), "no valid policy is loaded");
    assert_eq!(yard.create(&client_pod("job", 2, "good"))["spec"]["containers"][0]["image"], "r.io/spark:4");
}

#[test]
fn policy_check_reads_the_size_of_a_live_cluster() {
    let yard = Yard::start(2, "queues: [{name: default}]");
    std::fs::write(
        yard.dir.join("draft.yaml"),
        "version: 1\nnodes: {exclude: [node-2]}\nqueues: [{name: a, capacity: 25%}, {name: b}]",
    )
    .unwrap();
    let mut check = Command::new(yard.dir.join("bin/sparkyard"));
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

#[test]
fn a_stored_policy_with_empty_values_stays_in_force_and_opens_nothing() {
    let yard = Yard::start(1, "queues: [{name: first}]");
    let stored = policy("maxApps:\nqueues: [{name: closed, acl: {submit: }}, {name: open}]");
    let cause = "the key \"submit\" has no value";
    assert_refused(yard.write_policy(&stored), cause);

    // As a release that took empty values has left them.
    let copy = format!("{POLICY_PATH}-last-good");
    eventually_says("first", || yard.api.get(&copy).unwrap_or_default()["data"].to_string());
    yard.kill("sparkyard").unwrap();
    yard.write_policy(&stored).unwrap();
    yard.api.patch(&copy, &json!({"data": {"policy.yaml": stored}})).unwrap();
    yard.restart_sparkyard().unwrap();
    eventually_says(cause, || yard.events("sparkyard-policy"));
    yard.create(&client_pod("job", 1, "open"));
    assert_refused(
        yard.user("alice").post(PODS, &client_pod("other", 1, "closed")),
        "is not in acl.submit of queue root.closed",
    );
    let state = yard.web.get("/api/v1/policy").unwrap();
    assert!(state["text"] == stored && text(&state["error"]).contains(cause), "{state}");
}

#[test]
fn what_thousands_of_queues_inherit_is_held_once() {
    let many = |count: usize, item: &str| {
        (0..count).map(|n| item.replace('#', &n.to_string())).collect::<Vec<_>>().join(",")
    };
    let (weights, amounts) = (many(5000, "user#: 2"), many(2000, "a.io/r#: 1"));
    let (images, names) = (many(1500, "v#: r.io/a"), many(1500, "n#"));
    // What root has, and what each of 4,000 queues adds.
    for (root, own) in [
        (format!("userWeights: {{{weights}}}"), "userWeights: {u: 2}".to_owned()),
        (format!("userWeights: {{{weights}}}"), "childTemplate: {userWeights: {u: 2}}".to_owned()),
        (
            format!("images: {{byVersion: {{{images}}}, aliases: {{{images}}}}}"),
            "images: {pullSecrets: [s]}".to_owned(),
        ),
        (format!("images: {{allow: [{names}], pullSecrets: [{names}]}}"), "images: {aliases: {}}".to_owned()),
        (
            format!("resources: {{driver: {{max: {{{amounts}}}}}}}"),
            "resources: {driver: {max: {cpu: 1}}}".to_owned(),
        ),
        (
            format!("resources: {{executor: {{requests: {{{amounts}}}, limits: {{{amounts}}}}}}}"),
            String::new(),
        ),
        (format!("acl: {{submit: {{users: [{names}]}}}}"), "acl: {submit: {users: [u]}}".to_owned()),
        (
            format!("partitions: {{{}}}", many(23, "p#: {nodeSelector: {pool: p#}}")),
            format!("maxCapacity: {{{}}}", many(8, "a.io/r#: 1")),
        ),
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        let queues = many(4000, &format!("{{name: q#, {own}}}"));
        std::fs::write(&file, format!("version: 1\n{root}\nqueues: [{queues}]")).unwrap();
        // The unknown partition stops the command once the policy is built. The limit is in KiB.
        let line = "ulimit -d 131072 && exec \"$0\" policy check \"$1\" --size none:cpu=1";
        let said = xtask::output(Command::new("sh").args(["-c", line, &binary()]).arg(file.path()));
        let said = said.unwrap_err().to_string();
        assert!(said.contains("which the policy lacks"), "{root:.40} with {own}: {said:.400}");
    }
}
