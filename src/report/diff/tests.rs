use serde_json::json;

use super::*;
use crate::allocator::tests::world::{World, job, shape};
use crate::allocator::{Action, AppKey, Sizing};
use crate::policy::Role;
use crate::report::app_keys;
use crate::testing::policy;

fn snapshot(world: &World) -> Snapshot {
    let mut snapshot = Snapshot::without_apps(&world.allocator);
    app_keys(&world.allocator).iter().for_each(|key| snapshot.add_app(&world.allocator, key));
    snapshot
}

fn compare(world: &World, snapshot: Snapshot, old: &str, new: &str) -> PolicyDiff {
    let version = |text: &str| PolicyVersion { text: text.to_owned(), policy: policy(text) };
    PolicyDiff::new(snapshot, version(old), version(new), world.now)
}

fn diff(world: &World, old: &str, new: &str) -> PolicyDiff {
    compare(world, snapshot(world), old, new)
}

/// Each job that is refused, as `name: reason`, with a question mark for a doubt.
fn refusals(diff: &PolicyDiff) -> Vec<String> {
    let line = |job: &AffectedJob| {
        let refused = job.refused.as_ref()?;
        Some(format!("{}{}: {}", job.name, if refused.is_certain { "" } else { "?" }, refused.reason))
    };
    diff.jobs.iter().filter_map(line).collect()
}

#[test]
fn a_renamed_queue_drains_and_refuses_its_jobs() {
    let old = "queues: [{name: etl, capacity: 75%}, {name: idle, capacity: 0%}, {name: default}]";
    let mut world = World::new(old, &[9]);
    world.add_foreign("daemon", "n1", "cpu=1");
    world.submit(job("nightly", "etl", 2));
    world.submit(job("other", "default", 1));
    let same = diff(&world, old, &format!("# A comment.\n{old}"));
    assert_eq!(json!(same), json!({"keys": [], "queues": [], "lostAccess": [], "jobs": []}));

    let renamed = diff(&world, old, "queues: [{name: batch, capacity: 50%}, {name: default}]");
    let cores = |amounts: &Option<queues::Amounts>| amounts.as_ref().map(|it| it.guarantee.cpu() / 1000);
    let rows: Vec<_> = renamed
        .queues
        .iter()
        .map(|row| (&*row.path, row.change, cores(&row.before), cores(&row.after)))
        .collect();
    let expected = [
        ("root.batch", Fate::Added, None, Some(4)),
        ("root.default", Fate::Resized, Some(2), Some(4)),
        ("root.etl", Fate::Draining, Some(6), None),
        ("root.idle", Fate::Removed, Some(0), None),
    ];
    assert_eq!(rows, expected);
    assert_eq!(refusals(&renamed), ["nightly: queue \"root.etl\" does not exist"]);
    let gist = [
        "this change removes queue root.etl, root.idle",
        "1 job in root.etl would be left in a draining queue",
        "1 job in root.etl would be refused if submitted again",
    ];
    assert_eq!(renamed.gist(), gist);

    let draining = "queues: [{name: default}]";
    world.set_policy(draining);
    assert!(diff(&world, draining, "queues: [{name: default}, {name: more}]").jobs.is_empty());
}

#[test]
fn the_executors_that_it_foretells_are_those_that_the_allocator_then_takes() {
    let shares = |a: u32, more: &str| {
        format!("{more}\nqueues: [{{name: a, capacity: {a}%}}, {{name: b, capacity: {}%}}]", 100 - a)
    };
    for (new, expected) in [
        (shares(50, ""), 6),
        (shares(75, "preemption: {after: 40s, maxPerRound: 1}"), 3),
        (shares(50, "preemption: {mode: observe}"), 0),
        (shares(50, "preemptible: false"), 0),
        ("queues: [{name: a, maxCapacity: 25%}, {name: b, capacity: 0%}]".to_owned(), 0),
    ] {
        let mut world = World::new(&shares(100, ""), &[6, 6]);
        world.submit(job("first", "a", 5));
        world.submit(job("second", "a", 5).client());
        world.submit(job("third", "a", 1).client());
        world.submit(job("waiter", "b", 8));
        world.run(20);
        let foretold = diff(&world, &shares(100, ""), &new);
        let foretold: Vec<_> =
            foretold.jobs.iter().map(|job| (job.name.clone(), job.loses_executors)).collect();

        let pods = world.pods.clone();
        world.set_policy(&new);
        world.run(90);
        let mut taken = std::collections::BTreeMap::new();
        for action in &world.log {
            let Action::Preempt(preemption) = action else { continue };
            for (victim, _) in preemption.victims.iter().filter(|_| preemption.enforce) {
                *taken.entry(pods[&victim.uid].job.name.clone()).or_insert(0) += 1;
            }
        }
        assert_eq!(taken.values().sum::<u32>(), expected, "{new}");
        assert_eq!(foretold, taken.into_iter().collect::<Vec<_>>(), "{new}");
    }
}

#[test]
fn what_the_old_policy_is_about_to_evict_is_not_put_down_to_the_change() {
    let old = "queues: [{name: a}, {name: b}]";
    let mut world = World::new(old, &[8]);
    world.submit(job("borrower", "a", 7));
    world.submit(job("owner", "b", 3));
    let changed = diff(&world, old, &format!("maxRunningApps: 9\n{old}"));
    assert!(changed.jobs.is_empty() && changed.gist().is_empty(), "{changed:?}");
    assert_eq!(
        json!(changed.keys),
        json!([{"queue": "root", "key": "maxRunningApps", "before": null, "after": 9}])
    );
}

#[test]
fn a_job_that_would_end_is_named() {
    let with = |lifetime: &str| format!("maxLifetime: {lifetime}\nqueues: [{{name: a}}]");
    let mut world = World::new(&with("30s"), &[4]);
    world.submit(job("long", "a", 1));
    world.set_policy(&with("1h"));
    world.run(60);
    assert!(diff(&world, &with("1h"), &with("30m")).jobs.is_empty());
    let ended = diff(&world, &with("1h"), &with("40s"));
    assert_eq!(ended.jobs[0].ends.as_deref(), Some("it passed its queue's maxLifetime of 40s"));
}

#[test]
fn each_rule_of_admission_is_tried_in_each_way_that_the_job_may_have_come() {
    let policy = |root: &str, etl: &str| format!("{root}\nqueues: [{{name: etl, {etl}}}, {{name: default}}]");
    let old = policy(
        "images: {default: r.io/old}",
        "acl: {submit: {groups: [eng, ops, system:serviceaccounts:ci]}}",
    );
    let mut world = World::new(&old, &[16]);
    world.submit(job("mine", "etl", 1).each("cpu=2 memory=1Gi"));
    world.submit(job("robot", "etl", 1).user("system:serviceaccount:ci:runner"));
    let refused = |new: String| {
        let mut snapshot = snapshot(&world);
        for (job, image) in [("mine", "r.io/own"), ("robot", "r.io/old")] {
            let images = vec![(Role::Driver, "spark".to_owned(), image.to_owned())];
            snapshot.images.insert(AppKey::Driver(job.into()), images);
        }
        refusals(&compare(&world, snapshot, &old, &new))
    };
    for (new, expected) in [
        (policy("maxApps: 1", ""), &[][..]),
        (
            policy("", "state: stopped"),
            &["mine: queue root.etl has state", "robot: queue root.etl has state"],
        ),
        (
            policy("", "acl: {submit: {groups: [eng, ops]}}"),
            &["robot: user \"system:serviceaccount:ci:runner\" is not"],
        ),
        (
            policy("", "acl: {submit: {groups: [eng, system:serviceaccounts]}}"),
            &["mine?: user \"alice\" is not"],
        ),
        (policy("resources: {executor: {max: {cpu: 1}}}", ""), &["mine: the executor requests cpu 2"]),
        (policy("", "maxCapacity: {cpu: 2}"), &["mine: the driver and its first executors request cpu 3"]),
        (policy("images: {default: r.io/new, allow: [r.io/new]}", ""), &["mine?: image \"r.io/own\""]),
        (
            policy("placement: [{users: [alice], refuse: true}, {queue: etl}]", ""),
            &["mine: placement rule 1"],
        ),
        (policy("", "queues: [{name: below}]"), &["mine: queue \"root.etl\" is a parent", "robot: queue"]),
        (
            "queues: [{name: prod, queues: [{name: etl}]}]".to_owned(),
            &["mine?: queue \"root.etl\"", "robot?: queue"],
        ),
    ] {
        let found = refused(new.clone());
        let matches =
            found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| a.starts_with(b));
        assert!(matches, "{new}: {found:?}");
    }
}

#[test]
fn lost_access_names_who_loses_which_right() {
    let old = "users: {carol: {groups: [eng]}}\nqueues:\n\
        - {name: etl, acl: {submit: {groups: [eng, ops], users: [bob]}, admin: {users: [dan]}}}\n\
        - {name: open}\n- {name: people, acl: {submit: {groups: [ops]}}, childTemplate: {}}";
    let new = "queues:\n- {name: etl, acl: {submit: {groups: [eng], users: [bob, dan]}}}\n\
        - {name: open, acl: {submit: {groups: [eng]}}}\n- {name: people, acl: {submit: {}}, childTemplate: {}}";
    let found = diff(&World::new(old, &[4]), old, new);
    let lines: Vec<_> = found
        .lost_access
        .iter()
        .map(|lost| format!("{} {} {}", lost.who, lost.right, lost.queues.join(" ")))
        .collect();
    let expected = [
        "everyone who is not listed submit root.open",
        "group \"ops\" submit root.etl root.people.*",
        "user \"carol\" submit root.etl",
        "user \"dan\" admin root.etl",
    ];
    assert_eq!(lines, expected);
    assert_eq!(found.gist(), ["some users or groups lose access to root.etl, root.open, root.people.*"]);
}

#[test]
fn a_partition_that_closes_to_a_jobs_executors_may_refuse_it() {
    let open_to = |queue: &str| {
        let share = |name| if name == queue { "partitions: {gpu: {capacity: 100%}}" } else { "" };
        let queues = ["a", "b"].map(|name| format!("{{name: {name}, {}}}", share(name))).join(", ");
        format!("partitions: {{gpu: {{nodeSelector: {{pool: gpu}}}}}}\nqueues: [{queues}]")
    };
    let mut world = World::new(&open_to("a"), &[4]);
    world.add(job("split", "a", 1));
    let mut snapshot = snapshot(&world);
    let sizing = Sizing { partition: Some("gpu".into()), ..Sizing::of(shape("cpu=1"), 1) };
    snapshot.sizings = vec![("split".into(), sizing)];
    let closed = compare(&world, snapshot, &open_to("a"), &open_to("b"));
    assert_eq!(refusals(&closed), ["split?: partition \"gpu\" is not open to queue root.a"]);
    assert_eq!(closed.gist(), ["1 job in root.a may be refused if submitted again"]);
}
