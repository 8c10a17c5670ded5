//! What a file comes to. The comparison with Hadoop covers the sharing itself.

use std::time::Duration;

use proptest::prelude::*;

use super::*;
use crate::policy::{Ordering, PreemptionMode, Role, Submission, WithinQueue};
use crate::testing::resources;

const TWO: &str = "root.queues=a,default\nroot.a.capacity=60\nroot.default.capacity=40\n";

fn lines(keys: &str) -> String {
    keys.lines().map(|line| format!("yarn.scheduler.capacity.{line}\n")).collect()
}

fn xml(lines: &str) -> String {
    let pairs = lines.lines().map(|line| line.split_once('=').unwrap());
    let each = pairs
        .map(|(name, value)| format!("<property><name>{name}</name><value>{value}</value></property>\n"));
    format!("<configuration>\n{}</configuration>\n", each.collect::<String>())
}

/// The policy, and the notes as one text.
fn imported(keys: &str, site: Option<&str>) -> (Policy, String) {
    let Imported { policy, notes } = import(&xml(&lines(keys)), site).unwrap();
    let notes = notes.iter().map(|note| format!("{}: {}: {}\n", note.kind, note.subject, note.reason));
    (Policy::parse(&policy).unwrap(), notes.collect())
}

pub(super) fn place(policy: &Policy, user: &str, groups: &[&str], requested: Option<&str>) -> Option<String> {
    let groups: Vec<_> = groups.iter().map(|group| (*group).to_owned()).collect();
    policy
        .place(&Submission { requested, user, groups: &groups, namespace: "n", app: "my-etl" }, &|_| false)
        .ok()
}

#[test]
fn writes_yarns_defaults_once_and_a_leafs_own_values_on_the_leaf() {
    let keys = "root.queues=a,b,c\nroot.a.capacity=50\nroot.b.capacity=30.0\nroot.c.capacity=20\n\
        root.a.ordering-policy=fair\nroot.b.ordering-policy=fair\nroot.c.maximum-capacity=40\nroot.a.maximum-capacity=-1\n\
        root.c.minimum-user-limit-percent=25";
    let expected = "# Imported from YARN's capacity-scheduler.xml.
version: 1
resourceCalculator: memory
minimumAllocation: {memory: 1Gi}
keptRoom: headroom
preemption: {mode: disabled}
minExecutors: 0
maxPriority: 0
maxDriverShare: 10%
userLimitFactor: 1
maxApps: 10000

queues:
  - {name: a, capacity: 50%, ordering: fair, maxApps: 5000}
  - {name: b, capacity: 30%, ordering: fair, maxApps: 3000}
  - name: c
    capacity: 20%
    maxCapacity: 40%
    minUserShare: 25%
    maxApps: 2000
    maxAppsPerUser: 500
";
    assert_eq!(import(&lines(keys), Some("")).unwrap().policy, expected);
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = xml(&lines(TWO));
    let variable = clean
        .replace(">60<", ">${big}<")
        .replace("<configuration>", "<configuration><property name='big' value='60'/>");
    for text in [
        lines(TWO),
        lines(TWO).replace('=', " = ").replace('\n', "\r\n"),
        format!(
            "\u{feff}\n<?xml version='1.0' encoding='UTF-16'?><!-- <a> -->{}",
            clean.replace('\n', "\r\n")
        ),
        clean.replace("<name>", "<name>\n  ").replace("</value>", "\n </value>").replace(',', " , "),
        clean.replace(">60<", "><![CDATA[60 %]]><").replace(">40<", ">4<!-- -->0.0<"),
        xml(&lines(&format!("root.a.capacity=5\n{TWO}root.a.capacity="))),
        variable,
    ] {
        assert_eq!(import(&text, None).unwrap().policy, import(&clean, None).unwrap().policy, "{text}");
    }
}

#[test]
fn an_invalid_file_is_refused_with_its_line_and_cause() {
    for (key, line, cause) in [
        ("root.a.capacity=50", 2, "add up to 90"),
        ("root.a.capacity=3w", 2, "mix percentages"),
        ("root.a.capacity=lots", 5, "\"lots\" is not valid"),
        ("root.a.capacity=${nope}", 5, "refers to a variable"),
        ("root.a.state=DRAINING", 5, "RUNNING or STOPPED"),
        ("root.queues=a,a", 5, "listed twice"),
        ("root.auto-create-child-queue.enabled=true", 5, "cannot list queues"),
        ("queue-mappings=u:ann", 5, "is not a mapping"),
        ("queue-mappings=u:ann:b", 5, "is not one leaf queue"),
    ] {
        let error = import(&xml(&lines(&format!("{TWO}{key}"))), None).unwrap_err();
        assert!(error.message.contains(cause), "{key}: {error}");
        assert_eq!(error.place, Some(SourceLine { file: SourceFile::Scheduler, line }), "{key}");
    }
    let error = import(&lines(TWO), Some("\nyarn.acl.enable=maybe")).unwrap_err();
    assert_eq!(error.place, Some(SourceLine { file: SourceFile::YarnSite, line: 2 }));
}

#[test]
fn the_ceiling_on_attempts_carries_over() {
    let policy = |site: &str| import(&lines(TWO), Some(site)).map(|imported| imported.policy);
    let default = "yarn.resourcemanager.am.max-attempts=2";
    assert!(policy(default).unwrap().contains("\nmaxAttempts: 2\n"));
    let both = format!("{default}\nyarn.resourcemanager.am.global.max-attempts=5");
    assert!(policy(&both).unwrap().contains("\nmaxAttempts: 5\n"));
    assert!(policy("yarn.resourcemanager.am.max-attempts=0").unwrap_err().message.contains("above 0"));
}

#[test]
fn bombs_are_refused_quickly() {
    let deep: String = (0..40)
        .map(|depth| format!("root{0}.queues=q\nroot{0}.q.capacity=100\n", ".q".repeat(depth)))
        .collect();
    let attributes: String = (0..100_000).map(|index| format!(" a{index}=''")).collect();
    for (text, cause) in [
        ("<!DOCTYPE a [<!ENTITY b 'c'>]><configuration/>".to_owned(), "DTD"),
        ("<a>".repeat(500_000), "levels"),
        ("<a b='/>'>".repeat(100_000), "levels"),
        (format!("<a{attributes}/>"), "attributes"),
        (" ".repeat(5 << 20), "4 MiB"),
        (format!("a={}", "${a}".repeat(100_000)), "expand too far"),
        (lines(&deep), "levels"),
        (String::new(), "the file is empty"),
        ("<configuration/>".to_owned(), "root.queues is not set"),
    ] {
        assert!(import(&text, None).unwrap_err().message.contains(cause), "{cause}");
    }
}

#[test]
fn what_is_left_out_or_assumed_is_listed_with_its_reason() {
    let keys = "node-locality-delay=40\nroot.user-limit-factor=5\nroot.gone.capacity=3\na.capacity=1\nroot.a.priority=2\nroot.a.novel=1";
    let (policy, notes) = imported(&format!("{TWO}{keys}"), None);
    assert_eq!(policy.lineage("root.a").queue.settings.user_limit_factor, Some(1.0));
    assert_eq!(policy.lineage("root.a").queue.priority, 0);
    for said in [
        "node-locality-delay: kube-scheduler",
        "root.user-limit-factor: YARN reads it only on a leaf",
        "root.gone.capacity: no `queues` property",
        "capacity.a.capacity: its queue's path does not start with root",
        "root.a.priority: it orders siblings only",
        "root.a.novel: ",
        "assumed: yarn.acl.enable: ACLs were enforced",
        "preemption was off",
    ] {
        assert!(notes.contains(said), "{said} is not in {notes}");
    }
    let (_, notes) = imported(TWO, Some("yarn.web.secret=hunter2"));
    assert!(notes.contains("yarn.web.secret") && !notes.contains("hunter2"), "{notes}");
}

#[test]
fn acls_split_at_the_first_space_and_count_only_when_enabled() {
    let keys = format!(
        "{TWO}root.acl_submit_applications= \nroot.acl_administer_queue= \nroot.a.acl_submit_applications=u1,*, u2"
    );
    let may =
        |policy: &Policy, user, group: &str| policy.lineage("root.a").may_submit(user, &[group.to_owned()]);
    let (policy, _) = imported(&keys, None);
    assert_eq!(
        [may(&policy, "u1", "g"), may(&policy, "u2", "g"), may(&policy, "u3", "u2")],
        [true, false, true]
    );
    assert!(may(&imported(&keys, Some("")).0, "u2", "g"));
}

#[test]
fn only_named_administrators_come_over_and_who_may_submit_stays() {
    let closed = "root.acl_submit_applications=ann\nroot.acl_administer_queue= \n";
    let named = "root.a.acl_submit_applications=ann\nroot.a.acl_administer_queue=dee";
    // Whether a stranger may submit to root.a and to root.default, and whether dee administers root.a.
    for (keys, expected) in [
        (String::new(), [true, true, false]),
        (named.to_owned(), [true, true, true]),
        (format!("root.acl_submit_applications=ann\n{named}"), [true, true, true]),
        ("root.acl_submit_applications=ann\nroot.acl_administer_queue=*".to_owned(), [true, true, false]),
        (format!("{closed}root.default.acl_administer_queue=*"), [false, true, false]),
        (format!("{closed}{named}"), [false, false, true]),
    ] {
        let (policy, notes) = imported(&format!("{TWO}{keys}"), None);
        let [a, default] = ["root.a", "root.default"].map(|path| policy.lineage(path));
        assert!(!a.may_administer("stranger", &[]) && !default.may_administer("stranger", &[]), "{keys}");
        let rights = [
            a.may_submit("stranger", &[]),
            default.may_submit("stranger", &[]),
            a.may_administer("dee", &[]),
        ];
        assert_eq!(rights, expected, "{keys}");
        assert_eq!(notes.contains("YARN let everyone administer"), expected[1], "{keys}\n{notes}");
    }
}

#[test]
fn labels_lifetimes_sizes_and_preemption_come_over() {
    let keys = "root.a.accessible-node-labels=gpu\nroot.default.accessible-node-labels= \n\
        root.a.accessible-node-labels.gpu.capacity=100\nroot.a.default-node-label-expression=gpu\n\
        root.maximum-application-lifetime=7200\nroot.default.maximum-application-lifetime=0\n\
        root.a.disable_preemption=true\nroot.a.maximum-allocation-mb=4096";
    let site = "yarn.node-labels.enabled=true\nyarn.resourcemanager.scheduler.monitor.enable=true\n\
        yarn.resourcemanager.monitor.capacity.preemption.max_wait_before_kill=30000";
    let (policy, _) = imported(&format!("{TWO}{keys}"), Some(site));
    let [a, default] = ["root.a", "root.default"].map(|path| policy.lineage(path).queue);
    assert_eq!((a.shares.contains_key("gpu"), default.shares.contains_key("gpu")), (true, false));
    assert_eq!((a.settings.default_partition.as_str(), a.settings.preemptible), ("gpu", false));
    assert_eq!(
        [a.settings.max_lifetime, default.settings.max_lifetime],
        [Some(Duration::from_hours(2)), None]
    );
    assert_eq!(
        (policy.preemption.mode, default.settings.preemption.after),
        (PreemptionMode::Enforce, Some(Duration::from_secs(30)))
    );
    let terms = policy.terms("root.a", "gpu", Role::Executor, "4.0.0");
    assert!(terms.check_size(Role::Executor, &resources("memory=5Gi")).is_err());
}

#[test]
fn a_queue_that_is_added_later_inherits_only_what_it_would_in_yarn() {
    let own = "accessible-node-labels=gpu accessible-node-labels.gpu.capacity=50 default-node-label-expression=gpu \
        disable_preemption=true ordering-policy=fair user-limit-factor=9 maximum-application-lifetime=60";
    let shared = ["a", "default"]
        .map(|leaf| own.split(' ').map(|key| format!("root.{leaf}.{key}\n")).collect::<String>());
    let keys = format!("{TWO}{}maximum-am-resource-percent=0.3", shared.concat());
    let text = import(&lines(&keys), None).unwrap().policy;
    let policy = Policy::parse(&format!("{text}  - {{name: later, capacity: 0%}}\n")).unwrap();
    let [a, later] = ["root.a", "root.later"].map(|path| &policy.lineage(path).queue.settings);
    assert_eq!((a.default_partition.as_str(), a.preemptible, a.ordering), ("gpu", false, Ordering::Fair));
    assert_eq!(
        (later.default_partition.as_str(), later.preemptible, later.ordering),
        ("default", true, Ordering::Fifo)
    );
    assert_eq!((later.user_limit_factor, later.max_lifetime, later.max_driver_share), (Some(1.0), None, 0.3));
}

#[test]
fn preemption_inside_a_queue_comes_over_where_it_was_on() {
    use WithinQueue::{Jobs, Never, Priority, Users};
    let intra = "yarn.resourcemanager.monitor.capacity.preemption.intra-queue-preemption";
    let monitor = "yarn.resourcemanager.scheduler.monitor.enable=true";
    let on = format!("{monitor}\n{intra}.enabled=true");
    for (site, keys, expected) in [
        (monitor.to_owned(), "", [Never, Never]),
        (format!("{intra}.enabled=true"), "", [Never, Never]),
        (on.clone(), "root.a.ordering-policy=fair", [Jobs, Users]),
        (
            format!("{on}\n{intra}.preemption-order-policy=priority_first"),
            "root.a.intra-queue-preemption.disable_preemption=true",
            [Never, Priority],
        ),
    ] {
        let (policy, _) = imported(&format!("{TWO}{keys}"), Some(&site));
        let within = |path| policy.lineage(path).queue.settings.preemption.within_queue;
        assert_eq!(["root.a", "root.default"].map(within), expected, "{site}");
    }
}

#[test]
fn json_rules_keep_their_defaults_and_fallbacks() {
    let rules = r#"{"rules": [
        {"type": "group", "matches": "ops", "policy": "setDefaultQueue", "value": "a"},
        {"type": "user", "matches": "eve", "policy": "reject"},
        {"type": "application", "matches": "My ETL", "policy": "secondaryGroup", "parentQueue": "root"},
        {"type": "group", "matches": "dev", "policy": "primaryGroupUser", "parentQueue": "root.t"},
        {"type": "user", "matches": "*", "policy": "user", "fallbackResult": "placeDefault"}]}"#;
    let keys = format!(
        "root.queues=a,default,t\nroot.a.capacity=1w\nroot.default.capacity=1w\nroot.t.capacity=1w\n\
        root.t.auto-queue-creation-v2.enabled=true\nroot.t.*.auto-queue-creation-v2.leaf-template.ordering-policy=fair\n\
        mapping-rule-format=json\nmapping-rule-json={}",
        rules.replace('\n', " ")
    );
    let (policy, _) = imported(&keys, None);
    for (user, groups, requested, queue) in [
        ("ann", &["ops"][..], None, Some("root.a")),
        ("ann", &["x"], None, Some("root.default")),
        ("ann", &["x", "a"], Some("default"), Some("root.a")),
        ("ann", &["dev"], None, Some("root.t.dev.ann")),
        ("ann", &[], Some("root.t.mine"), Some("root.t.mine")),
        ("eve", &[], None, None),
    ] {
        assert_eq!(place(&policy, user, groups, requested).as_deref(), queue, "{user} {groups:?}");
    }
    let created = &policy.lineage("root.t.dev.ann").queue.settings;
    assert_eq!(
        (created.ordering, created.user_limit_factor, created.max_driver_share),
        (Ordering::Fair, None, 1.0)
    );
}

proptest! {
    #![proptest_config(crate::testing::seeded(128))]

    #[test]
    fn a_users_name_stays_text(user in r##"no|null|~x|007|1e3|[-a#:'"{}\[\]&!|>%@`\\é\u{7f}\u{202e}]{1,8}"##) {
        let keys = format!("{TWO}root.a.user-settings.{user}.weight=0.5\nuser.{user}.max-parallel-apps=3");
        let policy = Policy::parse(&import(&lines(&keys), None).unwrap().policy).unwrap();
        prop_assert_eq!(policy.lineage("root.a").queue.settings.user_weight(&user), 0.5);
        prop_assert_eq!(policy.max_running_apps_of(&user), Some(3));
    }

    #[test]
    fn any_value_gives_a_valid_policy_or_an_error(
        key in "(root\\.(a\\.)?)?(capacity|maximum-capacity|queues|queue-mappings|user-limit-factor|maximum-applications|\
            accessible-node-labels|maximum-application-lifetime|maximum-allocation|maximum-am-resource-percent)",
        value in "-?[0-9]{0,22}w?|1e[0-9]{1,3}|\\[memory=[0-9é]{0,20}(Gi|%)?\\]|u:[a%*]:[a.%é]{0,4}|[${}a,.é]{0,6}",
    ) {
        match import(&lines(&format!("{TWO}{key}={value}")), None) {
            Ok(imported) => prop_assert!(Policy::parse(&imported.policy).is_ok()),
            Err(error) => prop_assert!(error.message.contains(';'), "{error} names no remedy"),
        }
    }
}

#[test]
fn a_guarantee_above_its_maximum_is_lowered_and_the_file_stays_valid() {
    let (policy, notes) = imported(&format!("{TWO}root.a.maximum-capacity=50"), None);
    assert_eq!(policy.root.children["a"].shares.get("default").unwrap().capacity.to_string(), "50%");
    assert!(notes.contains("it becomes 50%"), "{notes}");
}
