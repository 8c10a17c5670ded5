//! The bill against the test's own record of the pods, through a move, a failover and an outage.

use std::collections::HashMap;
use std::io::Write;
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use k8s_openapi::jiff::tz::TimeZone;
use k8s_openapi::jiff::{Timestamp, ToSpan};
use serde_json::{Value, json};
use xtask::Signal;
use xtask::api::pod_path;
use xtask::cluster::Options;
use xtask::replicas::replica_name;
use xtask::spark::{self, PODS};

use crate::cli_user::User;
use crate::yard::{Yard, eventually, policy, text};

const CONFIG_MAPS: &str = "/api/v1/namespaces/sparkyard-system/configmaps";
const QUEUES: &str = "maxDriverShare: 100%\nqueues: [{name: a, capacity: {cpu: 3, memory: 8Gi}}, {name: b}]";
/// Long enough that the second to which Kubernetes rounds is well below 1% of it.
const RUN_TIME: Duration = Duration::from_secs(75);

/// By pod, when it got its node and when it ended. Each has one core.
type Record = Arc<Mutex<HashMap<String, (Instant, Option<Instant>)>>>;

fn record_pods(yard: &Yard) -> Record {
    let (record, api) = (Record::default(), yard.api.clone());
    let shared = record.clone();
    std::thread::spawn(move || {
        let events = std::iter::from_fn(|| api.watch(PODS).ok()).flatten();
        for event in events.filter(|event| event["object"]["spec"]["nodeName"].is_string()) {
            let (pod, now, mut pods) = (&event["object"], Instant::now(), shared.lock().unwrap());
            let (_, end) = pods.entry(text(&pod["metadata"]["name"])).or_insert((now, None));
            if event["type"] == "DELETED" || pod["status"]["phase"] == "Succeeded" {
                end.get_or_insert(now);
            }
        }
    });
    record
}

fn finish(yard: &Yard, job: &str) {
    let state = json!({"terminated": {"exitCode": 0, "finishedAt": xtask::kubelet::timestamp()}});
    let container = json!({"name": "spark-kubernetes-driver", "image": "spark", "imageID": "", "ready": false, "restartCount": 0, "state": state});
    yard.set_status(job, json!({"phase": "Succeeded", "containerStatuses": [container]}));
    yard.api.delete(&format!("{PODS}?labelSelector=spark-role=executor,spark-app-selector={job}")).unwrap();
}

fn while_down(yard: &Yard, meanwhile: impl FnOnce()) {
    (0..2).for_each(|index| yard.kill(&replica_name(index)).unwrap());
    meanwhile();
    (0..2).for_each(|index| yard.start_again(&replica_name(index)).unwrap());
    (0..2).for_each(|index| yard.wait_for_replica(index).unwrap());
}

/// Leaves what a release without a journal would have, had it stopped two hours before this month began.
fn leave_status_of_last_month(yard: &Yard) -> String {
    let first = Timestamp::now().to_zoned(TimeZone::UTC).first_of_month().unwrap().start_of_day().unwrap();
    let at = first.timestamp() - 2.hours();
    let app = json!({"uid": "old", "id": "old", "namespace": "spark", "queue": "root.a", "user": "olga", "state": "RUNNING",
        "granted": 1, "started": 1, "coreSeconds": 7200, "used": {"cpu": 1000}});
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    write!(packer, "{}", json!({"v": 1, "data": {"at": at.as_millisecond(), "apps": [app]}})).unwrap();
    let data = json!({"binaryData": {"data.json.gz": k8s_openapi::ByteString(packer.finish().unwrap())}});
    yard.api.patch(&format!("{CONFIG_MAPS}/sparkyard-status"), &data).unwrap();
    yard.api.delete(&format!("{CONFIG_MAPS}/sparkyard-usage")).unwrap();
    at.to_string()[..7].to_owned()
}

#[test]
fn the_bill_is_within_one_percent_through_a_move_a_failover_an_outage_and_a_months_end() {
    let priced = format!("{QUEUES}\nprices: {{coreHour: 3600}}");
    let yard =
        Yard::with(Options { policy: Some(policy(&priced)), replicas: 2, nodes: 4, ..Options::default() });
    let (viewer, record) = (User::viewer(&yard, "vera"), record_pods(&yard));
    eventually(true, || yard.api.get(&format!("{CONFIG_MAPS}/sparkyard-status")).is_ok());
    let mut last_month = String::new();
    while_down(&yard, || last_month = leave_status_of_last_month(&yard));

    let start = |name, executors| {
        let submit =
            || spark::submit(&yard.user("alice"), &spark::driver(name, "a"), "spark.executor.instances=1");
        let driver = xtask::retry(crate::yard::PATIENCE, submit).unwrap();
        eventually([1], || yard.counts([name]));
        yard.add_executors(&driver, 1..=executors);
        eventually([1 + executors as usize], || yard.counts([name]));
        driver
    };
    let (moved, _) = (start("moved", 4), start("unseen", 1));
    let began = Instant::now();
    let closed = || viewer.json(&format!("usage --month {last_month}"))["items"].clone();
    eventually(true, || closed()[0]["closed"] == true);
    let before = closed();
    assert_eq!(
        [&before[0]["coreSeconds"], &before[0]["estimated"]["coreSeconds"]],
        [&json!(10_800), &json!(3600.0)]
    );

    let leader = replica_name(yard.leader().unwrap());
    yard.signal(&leader, Signal::KILL).unwrap();
    yard.api.delete(&format!("{PODS}/moved-exec-4")).unwrap();
    let wish = json!({"metadata": {"annotations": {"sparkyard.io/order": r#"{"v":1,"action":"move","queue":"b"}"#}}});
    sleep(Duration::from_secs(12));
    yard.start_again(&leader).unwrap();
    sleep((began + RUN_TIME / 2).saturating_duration_since(Instant::now()));
    xtask::retry(crate::yard::PATIENCE, || yard.user("alice").patch(&pod_path(&moved), &wish)).unwrap();
    let moved_at = Instant::now();
    while_down(&yard, || {
        sleep(Duration::from_secs(12));
        finish(&yard, "unseen");
        sleep(Duration::from_secs(8));
    });
    sleep((began + RUN_TIME).saturating_duration_since(Instant::now()));
    finish(&yard, "moved");
    eventually(true, || record.lock().unwrap().values().all(|(_, end)| end.is_some()));

    let (mut used, over) = ([0.0; 2], Timestamp::now().as_millisecond());
    for (name, (from, to)) in record.lock().unwrap().iter() {
        let to = to.unwrap();
        let split = if name.starts_with("moved") { to.min(moved_at) } else { to };
        used[0] += (split - *from).as_secs_f64();
        used[1] += (to - split).as_secs_f64();
    }
    let usage = || yard.web.get("/api/v1/usage?user=alice").unwrap_or_default();
    eventually(true, || usage()["until"].as_i64() > Some(over));
    let bill = usage();
    let sum = |queue: &str, figure: fn(&Value) -> &Value| -> f64 {
        let rows =
            bill["items"].as_array().unwrap().iter().filter(|row| text(&row["queue"]).starts_with(queue));
        rows.map(|row| figure(row).as_f64().unwrap()).sum()
    };
    let billed = ["root.a", "root.b"].map(|queue| sum(queue, |row| &row["cost"]));
    let total: f64 = used.iter().sum();
    println!("used {used:.1?}, billed {billed:.1?}");
    for error in [billed[0] - used[0], billed[1] - used[1], billed[0] + billed[1] - total] {
        assert!(error.abs() < total / 100.0, "{used:?} were used, and the bill is {bill}");
    }
    assert_eq!(sum("root", |row| &row["runs"]), 2.0);
    assert!((10.0..30.0).contains(&sum("root", |row| &row["estimated"]["coreSeconds"])), "{bill}");
    // The queue has twice its guarantee until the move, and less than it afterwards.
    assert!((0.3..0.55).contains(&(sum("root.a", |row| &row["borrowed"]["cost"]) / billed[0])), "{bill}");

    // Neither time nor a new price changes what has been billed.
    yard.set_policy(&format!("{QUEUES}\nprices: {{coreHour: 1}}"));
    eventually(true, || usage()["until"].as_i64() > bill["until"].as_i64());
    assert_eq!((closed(), &usage()["items"]), (before, &bill["items"]));
    let csv = viewer.run("usage --by queue,namespace -o csv").out;
    assert_eq!(
        csv,
        std::io::read_to_string(
            yard.web.stream("/api/v1/usage?by=queue,namespace&format=csv", "*/*").unwrap()
        )
        .unwrap()
    );
    assert!(csv.contains(&format!("{last_month},\"root.a\",\"spark\",true,1,3,")), "{csv}");
    viewer.run("usage --by day --user alice").assert(1, &["days are kept only by queue"]);
}
