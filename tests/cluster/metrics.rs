//! The metrics, the alert rules and the Grafana dashboard, judged by promtool.

use std::collections::BTreeSet;
use std::fs;
use std::time::SystemTime;

use serde_json::{Value, json};
use xtask::manifests::{objects, render};
use xtask::spark::PODS;
use xtask::{output, repository, tools};

use crate::yard::{Yard, assert_refused, client_pod, eventually, text, with};

fn shipped(name: &str) -> String {
    fs::read_to_string(repository().join("manifests/chart/monitoring").join(name)).unwrap()
}

#[test]
fn promtool_accepts_the_rules_and_queries_and_the_chart_ships_them_on_request() {
    let promtool = |arguments: [&str; 2], file: std::path::PathBuf| {
        xtask::run(tools::promtool().unwrap().args(arguments).arg(file)).unwrap()
    };
    promtool(["check", "rules"], repository().join("manifests/chart/monitoring/alerts.yaml"));
    promtool(["test", "rules"], repository().join("tests/cluster/alerts.yaml"));

    let grafana: Value = serde_json::from_str(&shipped("grafana.json")).unwrap();
    let targets =
        grafana["panels"].as_array().unwrap().iter().filter_map(|panel| panel["targets"].as_array());
    let queries = targets.flatten().enumerate().map(|(number, target)| {
        json!({"record": format!("query{number}"), "expr": text(&target["expr"]).replace("$__rate_interval", "5m")})
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(
        &file,
        json!({"groups": [{"name": "grafana", "rules": Value::from_iter(queries)}]}).to_string(),
    )
    .unwrap();
    promtool(["check", "rules"], file.path().to_owned());

    let plain = render(&[]).unwrap();
    assert!(!plain.contains("--anonymous-read") && !plain.contains("monitoring.coreos.com"));
    let values = "anonymousRead=true,monitoring.serviceMonitor=true,monitoring.rules=true,\
                  monitoring.grafanaDashboard=true,monitoring.labels.release=mine";
    let rendered = render(&["--set", values]).unwrap();
    assert!(rendered.contains("- --anonymous-read"));
    let all = objects(&rendered).unwrap();
    let [service, monitor, rules] = ["Service", "ServiceMonitor", "PrometheusRule"]
        .map(|kind| all.iter().find(|one| one["kind"] == kind).unwrap());
    assert_eq!(monitor["spec"]["selector"]["matchLabels"], service["metadata"]["labels"]);
    assert_eq!(monitor["metadata"]["labels"], json!({"release": "mine"}));
    assert_eq!(rules["spec"], objects(&shipped("alerts.yaml")).unwrap()[0]);
    assert!(all.iter().any(|one| one["data"]["sparkyard.json"] == shipped("grafana.json")));
}

#[test]
fn the_metrics_are_true_and_name_no_user() {
    let yard = Yard::start(
        1,
        "preemption: {after: 1s}\nplacement: [{queue: $requested}, {queue: users.$user, create: true}]\n\
         queues: [{name: etl, capacity: 50%, maxCapacity: 50%}, {name: users, capacity: 50%, childTemplate: {}}]",
    );
    for number in 1..=4 {
        yard.create(&with(client_pod("borrower", number, ""), |pod| {
            pod["metadata"]["labels"].as_object_mut().unwrap().remove("sparkyard.io/queue");
        }));
    }
    eventually([4], || yard.counts(["borrower"]));
    yard.client_app("starved", "etl", 3);
    eventually([2, 2], || yard.counts(["borrower", "starved"]));
    let pinned = with(client_pod("pinned", 1, "etl"), |pod| pod["spec"]["nodeName"] = "node-1".into());
    assert_refused(yard.user("alice").post(PODS, &pinned), "nodeName");
    let brief = yard.create(&xtask::spark::driver("brief", "etl"));
    yard.api.delete(&xtask::api::pod_path(&brief)).unwrap();

    let scrape = || text(&yard.web.get("/metrics").unwrap());
    let value = |series: &str| {
        let prefix = format!("sparkyard_{series} ");
        scrape().lines().find_map(|line| line.strip_prefix(&prefix)?.parse::<f64>().ok())
    };
    let etl = r#"queue="root.etl",partition="default",leaf="true""#;
    for (series, expected) in [
        (format!(r#"queue_guarantee{{{etl},resource="cpu"}}"#), 2.0),
        (format!(r#"queue_used{{{etl},resource="memory"}}"#), f64::from(2 * 1408) * 1024.0 * 1024.0),
        (format!(r#"queue_waiting{{{etl},resource="cpu"}}"#), 1.0),
        (format!(r#"queue_waiting_apps{{{etl},reason="QueueFull"}}"#), 1.0),
        (r#"preemptions_total{queue="root.users",mode="enforce"}"#.into(), 2.0),
        (r#"app_wait_seconds_count{queue="root.etl"}"#.into(), 1.0),
        (r#"apps_ended_total{queue="root.etl",state="KILLED"}"#.into(), 1.0),
        (r#"admissions_total{route="/mutate",reason="Allowed"}"#.into(), 8.0),
        (r#"admissions_total{route="/mutate",reason="NodeNamePreset"}"#.into(), 1.0),
        (r#"nodes{partition="default",state="Ready"}"#.into(), 1.0),
        ("leader".into(), 1.0),
        ("policy_error".into(), 0.0),
    ] {
        eventually((&series, Some(expected)), || (&series, value(&series)));
    }
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    assert_eq!(((value("certificate_expiry_timestamp_seconds").unwrap() - now) / 86_400.0).round(), 90.0);
    yard.api.delete(crate::yard::POLICY_PATH).unwrap();
    eventually([Some(1.0); 2], || ["policy_error", "policy_loaded"].map(value));

    let (scraped, file) = (scrape(), yard.dir.join("run/metrics.txt"));
    assert!(!["alice", "borrower", "starved"].iter().any(|name| scraped.contains(name)), "{scraped}");
    fs::write(&file, &scraped).unwrap();
    output(tools::promtool().unwrap().args(["check", "metrics"]).stdin(fs::File::open(file).unwrap()))
        .unwrap();

    let names = |text: &str| -> BTreeSet<String> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words.filter(|word| word.starts_with("sparkyard_")).map(str::to_owned).collect()
    };
    let unknown = &names(&(shipped("alerts.yaml") + &shipped("grafana.json"))) - &names(&scraped);
    assert_eq!(Vec::from_iter(unknown), ["sparkyard_pods_deleted_total"], "only that has not happened here");
}
