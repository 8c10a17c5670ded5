use crate::policy::{ContainerSize, Refusal, Role, Terms};
use crate::testing::{policy, resources};

fn terms(settings: &str, queue: &str, role: Role, version: &str) -> Terms {
    policy(&format!("{settings}\nqueues: [{{name: a, {queue}}}]")).terms("root.a", "default", role, version)
}

#[test]
fn auto_is_chosen_by_version_then_role_then_default() {
    let root = "images: {default: all, executor: exec, byVersion: {3: three, 3.5: old, 4.1: one, 4.10: ten}}";
    let auto = |queue, role, version| terms(root, queue, role, version).image("auto").unwrap();
    assert_eq!(auto("", Role::Driver, "4.3.0"), "all");
    assert_eq!(auto("", Role::Executor, "4.11.0"), "exec");
    assert_eq!(auto("", Role::Executor, "3.5.10"), "old");
    assert_eq!(auto("", Role::Driver, "4.10.0"), "ten");
    assert_eq!(auto("images: {default: own}", Role::Executor, "3.5.10"), "own");
    assert_eq!(auto("images: {pullSecrets: [s]}", Role::Executor, "3.4.1"), "three");
    assert_eq!(terms("", "", Role::Driver, "").image("auto"), Err(Refusal::NoDefaultImage));
}

#[test]
fn rewrites_see_the_full_name_and_apply_once() {
    let root = "images: {aliases: {ml: 'team/ml:1'}, rewrite: {docker.io/: m.io/, docker.io/team/: t.io/, q.io: q.io/cache, r.io/spark: s.io/spark4}}";
    let terms = terms(root, "", Role::Driver, "");
    for (written, resolved) in [
        ("apache/spark:4", "m.io/apache/spark:4"),
        ("busybox", "m.io/library/busybox"),
        ("index.docker.io/apache/spark", "m.io/apache/spark"),
        ("ml", "t.io/ml:1"),
        ("q.io/x", "q.io/cache/x"),
        ("q.io:5000/x", "q.io:5000/x"),
        ("r.io/spark:1", "s.io/spark4:1"),
        ("r.io/sparkle:1", "r.io/sparkle:1"),
        ("docker.io.evil.com/x", "docker.io.evil.com/x"),
    ] {
        assert_eq!(terms.image(written).unwrap(), resolved);
        assert_eq!(terms.image(resolved).unwrap(), resolved);
    }
}

#[test]
fn allow_compares_parsed_names() {
    let root = "images: {allow: ['*.corp.com/*', 'r.io/spark', 'r.io/ml:1.*', 'r.io/py:3', 'apache/*']}";
    let rules = terms(root, "", Role::Driver, "").images;
    let digest = format!("@sha256:{}", "a".repeat(64));
    for image in [
        "eu.corp.com/a/b:1",
        "r.io/spark:4",
        &format!("r.io/spark{digest}"),
        "r.io/ml:1.2",
        "docker.io/apache/spark",
    ] {
        assert!(rules.allows(image), "{image}");
    }
    for image in [
        "evil.io/x.corp.com/a",
        "eu.corp.com.evil.io/a",
        "r.io/spark2",
        "r.io/ml",
        &format!("r.io/py:3{digest}"),
        "apache.io/x",
        "",
        "A B",
    ] {
        assert!(!rules.allows(image), "{image}");
    }
}

#[test]
fn sizes_are_completed_and_never_lowered() {
    let root = "resources: {executor: {cpuLimitFactor: 2, requests: {memory: 1Gi, a/gpu: 1}, limits: {memory: 2Gi}}}";
    let rules = terms(root, "resources: {executor: {cpuLimitFactor: 1.5}}", Role::Executor, "").resources;
    let amounts = |text| resources(text).iter().map(|(name, amount)| (name.to_owned(), amount)).collect();
    let size = rules.complete(ContainerSize { requests: amounts("cpu=1 memory=8Gi"), limits: amounts("") });
    assert_eq!(
        size,
        ContainerSize {
            requests: amounts("cpu=1 memory=8Gi a/gpu=1"),
            limits: amounts("cpu=1500m memory=8Gi a/gpu=1")
        }
    );
    assert_eq!(rules.complete(size.clone()), size);
}
