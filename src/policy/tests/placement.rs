use crate::policy::Submission;
use crate::testing::policy;

const QUEUES: &str = "
queues:
  - {name: prod, acl: {submit: {groups: [eng]}, admin: {users: [ops]}}, queues: [{name: etl}, {name: adhoc, acl: {submit: '*'}}]}
  - {name: dev, queues: [{name: adhoc}, {name: first_dot_last}, {name: eng}]}
  - {name: users, childTemplate: {capacity: 1w}}
  - {name: default}
";

/// The queue or the refusal for a job of `user`, who is in the groups staff and eng.
fn place(rules: &str, user: &str, requested: Option<&str>) -> String {
    let groups = ["system:authenticated", "staff", "eng"].map(str::to_owned);
    let job = Submission { requested, user, groups: &groups, namespace: "etl-eu", app: "nightly" };
    policy(&format!("{rules}{QUEUES}"))
        .place(&job, &|path| path == "root.users.live")
        .unwrap_or_else(|refusal| refusal.to_string())
}

#[test]
fn a_label_names_a_leaf_in_three_ways() {
    for name in ["root.prod.etl", "prod.etl", "etl"] {
        assert_eq!(place("", "alice", Some(name)), "root.prod.etl");
    }
    assert_eq!(place("", "alice", None), "root.default");
    assert_eq!(place("", "alice", Some("users.live")), "root.users.live");
}

#[test]
fn a_wrong_label_is_refused_with_a_remedy() {
    let refusal = |name| place("", "alice", Some(name));
    assert_eq!(
        refusal("prod.elt"),
        "queue \"prod.elt\" does not exist; set the label sparkyard.io/queue to a leaf queue, perhaps root.prod.etl"
    );
    assert_eq!(
        refusal("adhoc"),
        "queue \"adhoc\" is ambiguous; set the label sparkyard.io/queue to one of root.dev.adhoc, root.prod.adhoc"
    );
    assert!(refusal("prod").starts_with("queue \"root.prod\" is a parent"));
    assert!(refusal("users.bob").contains("does not exist"));
}

#[test]
fn the_first_rule_that_matches_and_finds_a_queue_wins() {
    for (rules, user, expected) in [
        ("[{namespaces: [etl-*], queue: prod.etl}]", "alice", "root.prod.etl"),
        ("[{users: [b*], queue: etl}, {apps: [night*], queue: dev.adhoc}]", "alice", "root.dev.adhoc"),
        ("[{groups: [ops], queue: etl}, {queue: dev.$user}, {queue: default}]", "alice", "root.default"),
        ("[{queue: dev.$user}]", "first.last", "root.dev.first_dot_last"),
        ("[{queue: dev.$group}]", "alice", "root.dev.eng"),
        ("[{queue: dev.$secondaryGroup}]", "alice", "root.dev.eng"),
        ("[{queue: dev.$primaryGroup, ifMissing: default}, {queue: etl}]", "alice", "root.default"),
        ("[{groups: [e*], queue: users.$group, create: true}]", "alice", "root.users.eng"),
        ("[{queue: users.$namespace, create: true}]", "alice", "root.users.etl-eu"),
        (
            "[{queue: users.$user, create: true}]",
            "alice@example.com",
            "root.users.alice-example-com-ff8d9819fc0e",
        ),
        ("[{queue: users.$user}]", "alice", "no placement rule gives user \"alice\" a queue"),
        ("[{users: [alice], refuse: true}]", "alice", "placement rule 1 refuses"),
    ] {
        let placed = place(&format!("placement: {rules}"), user, None);
        assert!(
            placed == expected || expected.contains(' ') && placed.starts_with(expected),
            "{rules}: {placed}"
        );
    }
}

#[test]
fn a_job_may_name_its_own_created_queue_but_not_anothers() {
    let rules = "placement: [{queue: $requested, ignore: [default]}, {queue: users.$user, create: true}]";
    assert_eq!(place(rules, "alice", Some("root.users.alice")), "root.users.alice");
    assert_eq!(place(rules, "alice", Some("root.default")), "root.users.alice");
    assert!(place(rules, "alice", Some("users.bob")).contains("does not exist"));
}

#[test]
fn rights_are_the_union_along_the_path() {
    let policy = policy(&format!("users: {{carol: {{groups: [eng]}}}}{QUEUES}"));
    let may = |path, user| policy.lineage(path).may_submit(user, &policy.groups_of(user, &[]));
    assert!(may("root.prod.etl", "carol") && may("root.prod.etl", "ops"));
    assert!(may("root.prod.adhoc", "bob") && may("root.default", "bob"));
    assert!(!may("root.prod.etl", "bob"));
}
