use std::collections::HashMap;
use std::sync::Arc;

use proptest::prelude::*;

use super::history::SEGMENT_APPS;
use super::stored::{Unreadable, pack, unpack};
use crate::allocator::tests::world::{World, job};
use crate::allocator::{Source, Spent, Time};
use crate::report::{self, *};
use crate::testing::{recorded, seeded};

const DECEMBER: Time = Time::from_millis(1_798_200_000_000);

fn ended(number: usize) -> Arc<AppView> {
    Arc::new(AppView {
        uid: format!("uid-{number}").into(),
        user: format!("user{}", number % 2).into(),
        queue: "root.a".into(),
        state: AppState::Finished,
        ended: Some(DECEMBER),
        spent: Spent { core_seconds: 10, memory_mib_seconds: 20, gpu_seconds: 1 },
        ..AppView::default()
    })
}

fn status_of(world: &World) -> Status {
    let (ledger, places) = (&world.allocator, report::positions(&world.allocator));
    let view = |key| {
        let mut app = report::app_view(ledger, &key, world.now).unwrap();
        app.wait.iter_mut().for_each(|wait| wait.place = places.get(&key).copied());
        Arc::new(app)
    };
    let apps = report::app_keys(ledger).into_iter().map(view).collect();
    Status::new(
        world.now,
        report::queue_views(ledger),
        report::node_view(ledger, "n1").into_iter().collect(),
        apps,
    )
}

fn busy() -> World {
    let mut world = World::new("queues: [{name: a, capacity: 25%, maxCapacity: 50%}, {name: b}]", &[8]);
    world.submit(job("big", "a", 3).user("bob"));
    world.submit(job("first", "a", 1).client());
    world.submit(job("second", "a", 1).client());
    world.run(10);
    world
}

#[test]
fn why_gives_the_key_the_numbers_the_place_the_holders_and_the_remedy() {
    let report = Report::new(&status_of(&busy()), &History::default());
    let why = report.why(report.find("second").next().unwrap());
    assert_eq!(
        why.summary,
        "1 executor waits: it needs cpu 1, and queue root.a is at its maxCapacity of cpu 4"
    );
    let lines: Vec<_> = why.details().into_iter().map(|(label, text)| format!("{label}: {text}")).collect();
    for wanted in [
        "Policy key: maxCapacity",
        "root.a has cpu 4, memory 4Gi",
        "number 2 of 2",
        "spark/big of user \"bob\" in root.a has cpu 4",
        "a higher maxCapacity",
    ] {
        assert!(lines.iter().any(|line| line.contains(wanted)), "{wanted} is not in {lines:#?}");
    }
    let (root, a) = (report.queue("root", "default").unwrap(), report.queue("root.a", "default").unwrap());
    assert_eq!((root.tally.running_apps, root.tally.waiting_apps, a.borrowed.cpu()), (1, 2, 2000));
    let users: Vec<_> =
        a.users.iter().map(|user| (&*user.name, user.used.cpu(), user.waiting.cpu())).collect();
    assert_eq!(users, [("alice", 0, 2000), ("bob", 4000, 0)]);
}

#[test]
fn a_new_leader_recalls_what_departed_pods_cost() {
    let mut world = busy();
    world.jobs.get_mut("big").unwrap().executors = 2;
    world.remove(&crate::allocator::tests::world::uid("big-3"), crate::allocator::Outcome::Succeeded);
    let (before, status) = (world.app("big"), status_of(&world));
    world.restart();
    assert_eq!((before.spent.core_seconds, world.app("big").spent.core_seconds), (40, 30));
    for _ in 0..2 {
        assert!(status.apps.iter().all(|app| world.restore_history(app, status.at)));
        assert_eq!((world.app("big").spent, world.app("big").peak_executors), (before.spent, 3));
    }
    assert!(!world.restore_history(&ended(1), status.at));
}

#[test]
fn the_runs_of_one_resource_are_attempts_of_one_application() {
    let run = |attempt: u32| {
        let (kind, name, uid) = ("SparkApplication".into(), "nightly".into(), "resource".into());
        let source = Source { api_version: "v1".into(), kind, name, uid, attempt };
        Arc::new(AppView { source: Some(Arc::new(source)), ..(*ended(attempt as usize)).clone() })
    };
    let mut history = History::default();
    [run(1), ended(7), run(2)].iter().for_each(|app| history.add(app));
    let report =
        Report::new(&Status { apps: vec![run(3), run(2)], at: DECEMBER, ..Status::default() }, &history);
    let earlier: Vec<_> = report.apps[0].earlier_attempts.iter().map(|run| &*run.uid).collect();
    assert_eq!((report.apps.len(), &*report.apps[0].uid, earlier), (2, "uid-3", vec!["uid-1", "uid-2"]));
    assert_eq!(
        report.find("uid-1").chain(report.find("nightly")).filter(|app| *app.uid == *"uid-3").count(),
        2
    );
}

#[test]
fn the_history_is_bounded_and_keeps_the_totals_of_version_1() {
    let stored: Segment = serde_json::from_value(recorded("stored/history-1")).unwrap();
    let mut history = History::new(vec![Segment { apps: Vec::new(), ..stored.clone() }]);
    (0..10_600).for_each(|number| history.add(&ended(number)));
    let report = Report::new(&Status::default(), &history);
    assert_eq!((report.apps.len(), &*report.apps[0].uid), (9_600, "uid-10599"));
    assert_eq!((stored.usage.len(), history.unsaved().unwrap().usage), (1, stored.usage));
}

proptest! {
    #![proptest_config(seeded(40))]

    /// Each step ends some applications, saves some segments, and may change the leader. The new
    /// one offers again all that has ended.
    #[test]
    fn nothing_counts_twice_across_crashes(steps in prop::collection::vec((0..SEGMENT_APPS + 50, 0..3, any::<bool>()), 1..6)) {
        let (mut history, mut stored, mut count) = (History::default(), HashMap::new(), 0);
        for (more, saves, crashes) in steps {
            (count..count + more).for_each(|number| history.add(&ended(number)));
            count += more;
            for _ in 0..saves {
                let Some(segment) = history.unsaved() else { break };
                history.mark_saved(&segment);
                stored.insert(segment.number, segment);
            }
            if crashes {
                history = History::new(stored.values().cloned().collect());
                (0..count).for_each(|number| history.add(&ended(number)));
            }
            let report = Report::new(&Status::default(), &history);
            prop_assert_eq!(report.apps.len(), count);
        }
    }
}

#[test]
fn a_status_too_large_to_store_loses_the_end_of_the_line_and_says_so() {
    let mut random = fastrand::Rng::with_seed(1);
    let app = |number| {
        let name: String = (0..4000).map(|_| random.alphanumeric()).collect();
        Arc::new(AppView { name: name.into(), ..(*ended(number)).clone() })
    };
    let status = Status { apps: (0..400).map(app).collect(), ..Status::default() };
    let read: Status = unpack(&pack(&status, Status::shortened).unwrap()).unwrap();
    assert_eq!((read.omitted, &read.apps[..]), (100, &status.apps[100..]));
}

#[test]
fn what_was_stored_in_version_1_opens_whole() {
    fn reopened<T: serde::Serialize + serde::de::DeserializeOwned>(name: &str) {
        let stored = recorded(name);
        let read: T = unpack(&pack(&stored, |_| None).unwrap()).unwrap();
        let lost: Vec<_> = json_patch::diff(&stored, &serde_json::json!(read)).0;
        assert!(lost.iter().all(|change| matches!(change, json_patch::PatchOperation::Add(_))), "{lost:?}");
    }
    reopened::<Status>("stored/status-1");
    reopened::<Segment>("stored/history-1");
}

#[test]
fn a_later_version_is_told_from_damage() {
    let gzip = |json: &str| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        std::io::Write::write_all(&mut encoder, json.as_bytes()).unwrap();
        encoder.finish().unwrap()
    };
    let good = gzip(r#"{"v":1,"data":{}}"#);
    assert_eq!(unpack(&good), Ok(Status::default()));
    for later in [r#"{"v":2,"data":{}}"#, r#"{"data":"another shape","v":2}"#] {
        assert_eq!(unpack::<Status>(&gzip(later)), Err(Unreadable::Newer(2)));
    }
    let mut wrong_checksum = good.clone();
    wrong_checksum[good.len() - 5] ^= 1;
    for damaged in [b"not gzip".to_vec(), gzip(r#"{"v":1,"data":7}"#), wrong_checksum] {
        assert_eq!(unpack::<Status>(&damaged), Err(Unreadable::Damaged));
    }
}
