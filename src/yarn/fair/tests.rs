//! What an allocation file comes to. The comparison with Hadoop covers the sharing itself.

use std::time::Duration;

use proptest::prelude::*;

use crate::policy::{Bounds, Calculator, DriverPreemption, Policy, PreemptionMode, Role, WithinQueue};
use crate::testing::resources;
use crate::yarn::tests::place;
use crate::yarn::{Imported, import};

fn file(content: &str) -> String {
    format!("<allocations>\n{content}\n</allocations>\n")
}

fn queue(name: &str, content: &str) -> String {
    format!("<queue name='{name}'>{content}</queue>")
}

/// Elements from `name=text` pairs with `;` between them.
fn elements(pairs: &str) -> String {
    let pairs = pairs.split(';').map(|pair| pair.split_once('=').unwrap());
    pairs.map(|(name, text)| format!("<{name}>{text}</{name}>")).collect()
}

fn rules(rules: &str) -> String {
    format!("<queuePlacementPolicy>{rules}</queuePlacementPolicy>")
}

/// The policy, and the notes as one text.
fn imported(content: &str, site: Option<&str>) -> (Policy, String) {
    let Imported { policy, notes } = import(&file(content), site).unwrap();
    let notes = notes.iter().map(|note| format!("{}: {}: {}\n", note.kind, note.subject, note.reason));
    (Policy::parse(&policy).unwrap(), notes.collect())
}

/// The maximum of a queue in a cluster of 100 cores and 100Gi.
fn maximum(policy: &Policy, path: &str) -> String {
    let whole = Bounds::whole(&resources("cpu=100 memory=100Gi"));
    let shares = policy.lineage(path).steps.into_iter().skip(1).map(|(_, queue)| queue.shares.get("default"));
    shares.fold(whole, |bounds, share| bounds.divide(&[share]).remove(0)).maximum.to_string()
}

fn example() -> String {
    let etl = "weight=2.5;minResources=10240 mb, 4 vcores;maxResources=60%;minSharePreemptionTimeout=30;aclSubmitApps=ann ops";
    let adhoc = "schedulingPolicy=fifo;maxRunningApps=3;allowPreemptionFrom=false;maxAMShare=0.2";
    let root = elements("aclSubmitApps= ;aclAdministerApps=dee")
        + &queue("etl", &elements(etl))
        + &queue("adhoc", &elements(adhoc));
    let placement = rules("<rule name='specified' create='false'/><rule name='default' queue='adhoc'/>");
    let user = "<user name='ann'><maxRunningApps>9</maxRunningApps></user>";
    file(
        &[
            queue("root", &root),
            elements("defaultFairSharePreemptionTimeout=120;userMaxAppsDefault=5"),
            user.into(),
            placement,
        ]
        .concat(),
    )
}

#[test]
fn minimums_maximums_timeouts_and_a_closed_root_come_over() {
    let expected = "# Imported from YARN's fair-scheduler.xml.
version: 1
resourceCalculator: dominant
preemption:
  mode: enforce
  drivers: lastResort
  after: never
  withinQueue: jobs
  fairShareAfter: 2m
  fairShareThreshold: 50%
minExecutors: 0
maxPriority: 0
ordering: fair
queueOrdering: fair
acl: {submit: {}, admin: {users: [dee]}}
maxRunningAppsPerUser: 5
users: {ann: {maxRunningApps: 9}}

placement:
  - {queue: $requested, ifMissing: skip, ignore: [default]}
  - {queue: root.adhoc}

queues:
  - name: etl
    capacity: 2.5w
    minCapacity: {cpu: 4, memory: 10Gi}
    maxCapacity: 60%
    preemption: {minCapacityAfter: 30s}
    acl: {submit: {users: [ann], groups: [ops]}}
  - name: adhoc
    capacity: 1w
    ordering: fifo
    maxDriverShare: 20%
    preemptible: false
    preemption: {withinQueue: never}
    maxRunningApps: 3
";
    assert_eq!(import(&example(), Some("yarn.scheduler.fair.preemption=true")).unwrap().policy, expected);
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = example();
    for text in [
        format!(
            "\u{feff}\n<?xml version='1.0' encoding='UTF-16'?><!-- <a> -->{}",
            clean.replace("><", ">\r\n\t<")
        ),
        clean.replace("<queue ", "<pool ").replace("</queue>", "</pool>").replace("ingPolicy>", "ingMode>"),
        clean.replace("10240 mb, 4 vcores", "\n 4VCores,10240.5MB\n").replace("60%", " 60.0 % "),
        clean.replace("10240 mb, 4 vcores", "vcores = 4 , memory-mb = 10240").replace("fifo", "FIFO"),
        clean
            .replace("2.5", "<![CDATA[2]]><!-- -->.50f")
            .replace("'etl'", "\" etl \"")
            .replace("false", "False"),
        clean
            .replace("<allocations>", "<allocations xmlns='urn:x'>")
            .replace("<weight>", "<weight>1</weight><weight>"),
    ] {
        assert_eq!(import(&text, None).unwrap().policy, import(&clean, None).unwrap().policy, "{text}");
    }
}

#[test]
fn a_maximum_is_of_the_whole_cluster_and_holds_in_every_resource() {
    for (parent, own, expected) in [
        ("100%", "2048 mb, 3 vcores", "cpu 3, memory 2Gi"),
        ("100%", "memory-mb=2048", "cpu 100, memory 2Gi"),
        ("50%", "20%", "cpu 20, memory 20Gi"),
        ("50%", "40% memory", "cpu 40, memory 40Gi"),
        ("50%", "80% cpu, 10% memory", "cpu 50, memory 10Gi"),
        ("memory-mb=40%", "20%", "cpu 20, memory 20Gi"),
        ("0%", "20%", "nothing"),
    ] {
        let max = |text| elements(&format!("maxResources={text}"));
        let (policy, _) = imported(&queue("p", &(max(parent) + &queue("a", &max(own)))), None);
        assert_eq!(
            (maximum(&policy, "root.p.a").as_str(), policy.calculator),
            (expected, Calculator::Dominant)
        );
    }
    let parent = queue("p", &(elements("maxChildResources=1024 mb, 1 vcores") + &queue("a", "")));
    let (policy, notes) = imported(&(parent + &elements("queueMaxResourcesDefault=4096 mb, 4 vcores")), None);
    assert_eq!(
        ["root.p.a", "root.p.new"].map(|path| maximum(&policy, path)),
        ["cpu 4, memory 4Gi", "cpu 1, memory 1Gi"]
    );
    assert!(notes.contains("it capped root"), "{notes}");
}

#[test]
fn what_hadoop_ignores_or_clamps_is_treated_alike_and_listed() {
    for (content, written, said) in [
        (
            "minResources=4096 mb,4 vcores;maxResources=1024 mb,8 vcores",
            "maxCapacity: {cpu: 8, memory: 4Gi}",
            "raised to minResources",
        ),
        ("minResources=50%", "{name: a, capacity: 1w}", "minResources of root.a: Hadoop takes no percentage"),
        ("minResources=1024 mb, 2 vcores", "minCapacity: {memory: 1Gi}", "only memory is kept"),
        ("maxAMShare=7", "maxDriverShare: 100%", "maxAMShare of root.a: it counts as 1"),
        ("maxAMShare=0", "maxRunningApps: 0", "lets no job start"),
        ("fairSharePreemptionThreshold=-2", "fairShareThreshold: 0%", "it counts as 0"),
        ("weight=-1", "capacity: 0w", "it counts as 0"),
        ("weight=40000", "childTemplate: {capacity: 0.25w}", "shrink in proportion"),
        ("weight=2;weight=3", "capacity: 3w", "set more than once"),
        ("allowPreemptionFrom=yes", "preemptible: false", "any text but true"),
        ("maxResource=1%", "{name: a, capacity: 1w}", "did you mean maxResources?"),
        ("queuePlacementPolicy=", "{name: a, capacity: 1w}", "does not read it here either"),
        ("reservation=", "{name: a, capacity: 1w}", "no reservation system"),
        ("schedulingPolicy=drf", "queues: []", "queue root.a: Hadoop does not make a queue with drf"),
    ] {
        let Imported { policy, notes } = import(&file(&queue("a", &elements(content))), None).unwrap();
        assert!(policy.contains(written), "{content}\n{policy}");
        assert!(
            notes.iter().any(|note| format!("{}: {}", note.subject, note.reason).contains(said)),
            "{notes:?}"
        );
    }
}

#[test]
fn timeouts_and_protection_are_inherited_and_limits_are_not() {
    let own = "fairSharePreemptionTimeout=5;allowPreemptionFrom=false;maxAMShare=0.9;maxContainerAllocation=memory-mb=99999";
    let parent = queue("p", &(elements(own) + &queue("a", &elements("allowPreemptionFrom=true"))));
    let top =
        elements("fairSharePreemptionTimeout=7;defaultFairSharePreemptionTimeout=60;queueMaxAppsDefault=4");
    let site = "yarn.scheduler.fair.preemption=true\nyarn.scheduler.fair.am.preemption=false\nyarn.scheduler.maximum-allocation-mb=4096";
    let (policy, _) = imported(&[parent, queue("b", ""), top].concat(), Some(site));
    let [a, b] = ["root.p.a", "root.b"].map(|path| &policy.lineage(path).queue.settings);
    assert_eq!(
        [a, b].map(|it| it.preemption.fair_share_after),
        [5, 60].map(|seconds| Some(Duration::from_secs(seconds)))
    );
    assert_eq!((a.preemptible, b.preemptible, a.max_driver_share), (false, true, 0.5));
    assert_eq!((b.preemption.after, b.preemption.within_queue), (None, WithinQueue::Jobs));
    assert_eq!(
        (policy.preemption.mode, policy.preemption.drivers),
        (PreemptionMode::Enforce, DriverPreemption::Never)
    );
    assert_eq!(policy.root.limits.running, Some(4));
    let terms = policy.terms("root.p.a", "default", Role::Executor, "4.0.0");
    assert!(terms.check_size(Role::Executor, &resources("memory=5Gi")).is_err());
}

#[test]
fn rules_place_and_create_as_hadoops_do() {
    let queues = [queue("ops", ""), queue("bob", ""), "<queue name='dev' type='parent'/>".into()].concat();
    let nested = |create: bool, inner: &str| {
        format!("<rule name='nestedUserQueue' create='{create}'><rule {inner}/></rule>")
    };
    let (reject, site) = ("<rule name='reject'/>", "yarn.scheduler.fair.allow-undeclared-pools=false");
    let by_group = rules(&(nested(true, "name='primaryGroup' create='false'") + reject));
    let by_later_group =
        rules(&(nested(true, "name='secondaryGroupExistingQueue'") + "<rule name='default'/>"));
    let cloudera = rules(&(nested(true, "name='default' queue='users'") + "<rule name='default'/>"));
    let declared = rules(&format!(
        "<rule name='specified' create='false'/><rule name='primaryGroup' create='false'/>{reject}"
    ));
    for (placement, site, user, groups, requested, expected) in [
        ("", "", "ann", &[][..], None, Some("root.ann")),
        ("", "", "ann", &[], Some("default"), Some("root.ann")),
        ("", "", "ann", &[], Some("dev.new"), Some("root.dev.new")),
        ("", "", "ann", &[], Some("dev"), None),
        ("", site, "ann", &[], Some("new"), Some("root.default")),
        ("", site, "bob", &[], None, Some("root.bob")),
        (&by_group, "", "ann", &["dev"], None, Some("root.dev.ann")),
        (&by_group, "", "ann", &["ops"], None, None),
        (&by_group, "", "ann", &["other"], None, None),
        (&by_later_group, "", "ann", &["x", "y", "dev"], None, Some("root.dev.ann")),
        (&by_later_group, "", "ann", &["dev", "y"], None, Some("root.default")),
        (&cloudera, "", "ann", &[], Some("ops"), Some("root.users.ann")),
        (&declared, "", "ann", &["ops"], Some("new"), Some("root.ops")),
        (&declared, "", "ann", &["other"], None, None),
    ] {
        let (policy, _) = imported(&format!("{queues}{placement}"), Some(site));
        assert_eq!(
            place(&policy, user, groups, requested).as_deref(),
            expected,
            "{placement} {site} {groups:?} {requested:?}"
        );
    }
}

#[test]
fn an_invalid_file_is_refused_with_its_line_and_cause() {
    let of_a = |pairs| queue("a", &elements(pairs));
    for (content, cause) in [
        (of_a("maxResources=4 gb, 2 vcores"), "maxResources of root.a: \"4 gb, 2 vcores\" is not valid"),
        (of_a("maxResources=10,240 mb, 2 vcores"), "is not valid"),
        (of_a("minResources=-1 mb, 2 vcores"), "is not valid"),
        (of_a("maxResources=memory-mb=50%, vcores=2"), "only percentages, or only numbers"),
        (of_a("weight=1,5"), "write a number"),
        (of_a("aclSubmitApps="), "a space for nobody"),
        (of_a("schedulingPolicy=best"), "fair, drf or fifo"),
        (
            queue("a", "<x:include xmlns:x='http://www.w3.org/2001/XInclude' href='b.xml'/>"),
            "included files are not read",
        ),
        (queue("a.b", ""), "cannot name a queue"),
        (queue("root", "") + &queue("a", ""), "beside root"),
        (queue("a", &("<reservation/>".to_owned() + &queue("b", ""))), "a parent queue cannot have it"),
        (elements("defaultQueueSchedulingPolicy=fifo"), "only for single leaves"),
        (rules("<rule name='specified'/>"), "past the last rule"),
        (rules("<rule name='user'/><rule name='default'/>"), "places every job"),
        (rules("<rule name='nestedUserQueue'/>"), "needs a rule inside"),
        (rules("<rule name='user'><rule name='reject'/></rule>"), "cannot hold the rule reject"),
        (rules("<rule name='group'/>"), "is no rule's name"),
        ((0..17).fold(String::new(), |inner, _| queue("a", &inner)), "16 levels"),
    ] {
        let error = import(&file(&content), None).unwrap_err();
        assert!(error.message.contains(cause), "{content}: {error}");
        assert_eq!(error.place.map(|place| place.line), Some(2), "{content}");
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded(256))]

    #[test]
    fn any_value_gives_a_valid_policy_or_an_error_with_its_line(
        name in "weight|m(in|ax|axChild)Resources|maxContainerAllocation|maxAMShare|maxRunningApps|fairSharePreemptionT(imeout|hreshold)",
        value in "-?[0-9]{0,22}|1e-?[0-9]{1,3}|[0-9.é]{0,20} ?mb,? [0-9]{0,20}vcores|[0-9]{1,3}%( cpu, ?[0-9]{1,3}% memory)?|(vcores|memory-mb)=[0-9]{0,22}%?",
        is_parent: bool,
    ) {
        let content = elements(&format!("{name}={value}")) + if is_parent { "<queue name='b'/>" } else { "" };
        if let Err(error) = import(&file(&queue("a", &content)), None) {
            prop_assert!(error.place.is_some() && error.message.contains(';'), "{error}");
        }
    }
}
