use proptest::prelude::*;

use crate::policy::{Policy, PolicyText, decode};
use crate::testing::policy;

const EXAMPLE: &str = include_str!("../../../docs/policy.example.yaml");

fn error(text: &str) -> String {
    Policy::parse(text).unwrap_err().to_string()
}

#[test]
fn a_misspelt_key_gets_its_place_and_a_suggestion() {
    let text = "version: 1\nqueues:\n  - name: a\n    capcity: 100%\n";
    assert_eq!(error(text), "line 4, column 5: unknown key \"capcity\"; did you mean \"capacity\"?");
    assert!(
        error("version: 1\nqueues: [{name: a, max_capacity: 5%}]").ends_with("did you mean \"maxCapacity\"?")
    );
}

#[test]
fn each_mistake_names_its_place_and_cause() {
    for (line, column, cause) in [
        ("queues: [{name: a, capacity: 0.6}]", 30, "0.6 could mean 0.6% or 60%"),
        ("queues: [{name: a, capacity: 120%}]", 30, "not a percentage"),
        ("queues: [{name: a, capacity: {cpu: 1, memory: 16G}}]", 47, "memory 16G is ambiguous"),
        ("queues: [{name: a, capacity: {cpu: 1, memory: 16g}}]", 47, "write 16Gi"),
        ("queues: [{name: a, capacity: {cpu: 1, memory: 4096}}]", 47, "has no unit"),
        ("queues: [{name: a, capacity: {cpu: 1, memroy: 1Gi}}]", 39, "did you mean \"memory\"?"),
        ("queues: [{name: a, capacity: {memory: 1Gi}}]", 30, "guarantees no cpu"),
        ("queues: [{name: a, capacity: 60}, {name: b, capacity: 50}]", 55, "add up to 110%"),
        (
            "queues: [{name: a, capacity: 60, maxCapacity: 50}]",
            47,
            "guaranteed 60% of the cluster but may use only 50%",
        ),
        ("queues: [{name: a, maxCapacity: 2w}]", 33, "cannot be a weight"),
        ("queues: [{name: a}, {name: a}]", 28, "two queues named a"),
        ("queues: [{name: a.b}]", 17, "cannot name a queue"),
        ("queues: [{capacity: 5%}]", 10, "has no name"),
        ("queues: []", 9, "there are no queues"),
        ("queues: [{name: a, ordering: fare}]", 30, "write one of fifo, fair"),
        ("queues: [{name: a, maxApps: -1}]", 29, "whole number"),
        ("queues: [{name: a, startTimeout: 600}]", 34, "not a duration"),
        ("queues: [{name: a, maxDriverShare: 0.1}]", 36, "0.1% or 10%"),
        ("queues: [{name: a, partitions: {gpu: {}}}]", 38, "not declared"),
        ("queues: [{name: a, acl: {submit: alice}}]", 34, "users: [...]"),
        ("queues: [{name: a, maxAttempts: 0}]", 20, "1 or more"),
        ("trustedSubmitters: ['system:*']\nqueues: [{name: a}]", 21, "is no pattern"),
        ("proxyUsers: {'system:*': '*'}\nqueues: [{name: a}]", 26, "is no pattern"),
        ("queues: [{name: a, sparkConf: {eventLog: x}}]", 42, "is no Spark setting"),
        ("queues: [{name: a, sparkConf: {spark.master: x}}]", 46, "needed to find the queue"),
        ("queues: [{name: a, images: {default: 'No Image'}}]", 38, "is not an image"),
        ("queues: [{name: a, images: {allow: [quay.io]}}]", 37, "matches no image"),
        ("queues: [{name: a, images: {rewrite: {a.io/: b.io/, b.io/: c.io/}}}]", 28, "rewritten too"),
        ("queues: [{name: a, resources: {driver: {cpuLimitFactor: 0.5}}}]", 57, "1 or more"),
        ("placement: [{queue: b}]\nqueues: [{name: a}]", 21, "queue \"b\" does not exist"),
        ("placement: [{queue: a.$usr}]\nqueues: [{name: a}]", 21, "is not a queue's path"),
        ("placement: [{queue: $user, create: true}]\nqueues: [{name: a}]", 21, "give it a childTemplate"),
    ] {
        let error = error(&format!("version: 1\n{line}"));
        assert!(
            error.starts_with(&format!("line 2, column {column}: ")) && error.contains(cause),
            "{line}\n{error}"
        );
    }
    assert!(error("").contains("the policy is empty"));
    assert!(error("version: 2\nqueues: [{name: a}]").contains("version 2 is not known"));
    assert!(error("queues: [{name: a}]").contains("\"version\" is missing"));
}

#[test]
fn spellings_of_one_value_give_one_policy() {
    let clean = policy("queues: [{name: a, capacity: 60%, ordering: fair}, {name: b, capacity: 40%}]");
    for capacity in ["60", "60.0", "\"60 %\"", "' 60 '"] {
        let text = format!(
            "queues: [{{name: \" a\\n\", capacity: {capacity}, ordering: ' fair '}}, {{name: b, capacity: 40%}}]"
        );
        assert_eq!(policy(&text).root, clean.root, "{capacity}");
    }
}

#[test]
fn encodings_and_line_ends_give_one_policy() {
    let windows = format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n"));
    let utf16 = |order: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(order).collect::<Vec<_>>();
    for bytes in [windows.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        assert_eq!(Policy::parse(&decode(&bytes).unwrap()), Policy::parse(EXAMPLE));
    }
    assert_eq!(Policy::parse(&windows).unwrap(), Policy::parse(EXAMPLE).unwrap());
    assert_eq!(
        decode(b"a: 1\n# caf\xe9").unwrap_err().to_string(),
        "line 2, column 6: this is not UTF-8 text; save the file as UTF-8"
    );
}

#[test]
fn an_error_in_a_manifest_has_the_manifests_position() {
    let manifest =
        "kind: Namespace\n---\nkind: ConfigMap\ndata:\n  policy.yaml: |\n\n    version: 1\n    qeues: []\n";
    let source = PolicyText::find(manifest.to_owned()).unwrap();
    let problem = source.locate(&Policy::parse(&source.text).unwrap_err().0[0]);
    assert_eq!((problem.at.line, problem.at.column), (8, 5));
    let misnamed = PolicyText::find(manifest.replace("policy.yaml", "policy.yml")).unwrap_err();
    assert!(misnamed.message.contains("found: \"policy.yml\""), "{misnamed}");
}

#[test]
fn bombs_and_absurd_sizes_are_refused() {
    let mut bomb = "version: 1\nqueues:\n- &q0 {name: a}\n".to_owned();
    for level in 1..12 {
        bomb += &format!("- &q{level} {{name: a, queues: [{}]}}\n", format!("*q{},", level - 1).repeat(9));
    }
    let nested = |depth: usize| {
        format!("version: 1\nqueues: {}[]{}", "[{name: a, queues: ".repeat(depth), "}]".repeat(depth))
    };
    assert!(error(&bomb).contains("aliases expand too far"), "{}", error(&bomb));
    assert!(error(&nested(100)).contains("too deep"), "{}", error(&nested(100)));
    assert!(error(&nested(17)).contains("passes 16 levels"));
    assert!(Policy::parse(&nested(16)).is_ok());
    assert!(error(&"#".repeat(2 << 20)).contains("larger than 1 MiB"));
}

#[test]
fn queues_times_partitions_are_bounded_except_in_a_last_good_policy() {
    let pools: String = (1..50).map(|n| format!("p{n}: {{nodeSelector: {{pool: p{n}}}}},")).collect();
    let with = |count: usize| {
        let queues: String = (0..count).map(|n| format!("{{name: q{n}}},")).collect();
        format!("version: 1\npartitions: {{{pools}}}\nqueues: [{queues}]")
    };
    assert!(Policy::parse(&with(2000)).is_ok());
    let cause = "2001 queues times 50 partitions are more than 100000";
    assert!(error(&with(2001)).contains(cause));
    assert!(Policy::parse_last_good(&with(2001)).unwrap().warnings[0].message.contains(cause));
}

#[test]
fn a_queue_that_borrows_but_cannot_be_preempted_gets_a_warning() {
    let warnings = |max: &str| {
        policy(&format!(
            "queues: [{{name: a, capacity: 50%, maxCapacity: {max}, preemptible: false}}, {{name: b}}]"
        ))
        .warnings
    };
    assert!(warnings("80%")[0].message.starts_with("root.a can borrow but not be preempted"));
    assert_eq!(warnings("50%"), []);
}

#[test]
fn the_published_schema_is_current_and_fits_the_example() {
    let published: serde_json::Value =
        serde_json::from_str(include_str!("../../../docs/policy.schema.json")).unwrap();
    assert!(
        published == Policy::schema().to_value(),
        "run: cargo run -- policy schema > docs/policy.schema.json"
    );
    let schema = jsonschema::validator_for(&published).unwrap();
    schema.validate(&serde_saphyr::from_str(EXAMPLE).unwrap()).unwrap();
    assert!(
        !schema.is_valid(&serde_saphyr::from_str(&EXAMPLE.replace("maxCapacity", "maxCapcity")).unwrap())
    );
}

proptest! {
    #![proptest_config(crate::testing::seeded(200))]

    #[test]
    fn a_damaged_policy_parses_or_points_into_the_file(start in 0..EXAMPLE.len() - 9, cut in 0..9_usize, patch in "[-:{}\\[\\]&*$%.\"' \n0-9a-zé]{0,4}") {
        let text = format!("{}{patch}{}", &EXAMPLE[..start], &EXAMPLE[start + cut..]);
        for problem in Policy::parse(&text).err().map(|problems| problems.0).unwrap_or_default() {
            prop_assert!(problem.at.line as usize <= text.lines().count() + 1 && !problem.message.contains('\n'));
        }
    }
}

#[test]
fn what_copying_leaves_behind_is_named() {
    for (text, cause) in
        [("```yaml\nversion: 1\n```", "Markdown"), ("version:\u{a0}1\nqueues: []", "no-break space")]
    {
        let said = crate::policy::Policy::parse(text).unwrap_err().to_string();
        assert!(said.contains(cause), "{said}");
    }
}

#[test]
fn a_key_that_restricts_needs_a_value() {
    let of_any_queue = "acl acl.submit acl.admin acl.submit.users acl.admin.groups state maxApps maxAppsPerUser \
        maxRunningApps maxRunningAppsPerUser maxCreatedQueues maxAttempts maxLifetime maxPriority maxDriverShare \
        minUserShare userLimitFactor userWeights preemptible minExecutors defaultPartition startTimeout \
        scheduleTimeout holdTimeout childTemplate childTemplate.acl.submit childTemplate.maxCapacity images \
        images.allow images.rewrite resources resources.driver resources.executor resources.driver.max \
        resources.executor.limits resources.executor.cpuLimitFactor";
    let of_root = "placement nodes nodes.include nodes.exclude nodes.lostAfter preemption preemption.mode \
        preemption.drivers preemption.after preemption.maxPerRound resourceCalculator trustedSubmitters users \
        users.ann.maxRunningApps partitions partitions.default.scalesTo";
    for (place, keys) in [
        ("queues: [{name: a}], KEY", format!("{of_any_queue} {of_root}")),
        ("queues: [{name: a, KEY}]", format!("{of_any_queue} capacity maxCapacity partitions")),
        ("queues: [{name: a}], placement: [{queue: a, KEY}]", "users groups namespaces apps refuse".into()),
    ] {
        for key in keys.split(' ') {
            for nothing in ["", "~", "null"] {
                let nested =
                    format!("{}: {nothing}{}", key.replace('.', ": {"), "}".repeat(key.matches('.').count()));
                let text = format!("{{version: 1, {}}}", place.replace("KEY", &nested));
                let said =
                    Policy::parse(&text).err().map(|problems| problems.to_string()).unwrap_or_default();
                let cause = format!("the key \"{}\" has no value", key.rsplit('.').next().unwrap());
                assert!(said.contains(&cause), "{text}\n{said}");
            }
        }
    }
    assert_eq!(
        error("version: 1\nqueues:\n- name: a\n  acl:\n    submit:\n      # users: [ann]\n"),
        "line 5, column 5: the key \"submit\" has no value; give it one, or remove it to get the default"
    );
}

#[test]
fn a_key_that_restricts_nothing_may_be_empty() {
    let empty = "images: {default: , aliases: , pullSecrets: }\nresources: {driver: {requests: }}\n\
        queues: [{name: 1e999, queues: , ordering: , priority: }]";
    assert_eq!(policy(empty).root, policy("queues: [{name: 1e999}]").root);
}
