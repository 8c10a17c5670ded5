//! The expected start and end, wherever they show.

use std::process::Command;
use std::time::Duration;

use serde_json::Value;
use xtask::spark;

use crate::cli_user::User;
use crate::submit::{QUICK_SUBMIT, Running};
use crate::yard::{Yard, eventually, with};

#[test]
fn a_waiting_job_is_expected_to_start_when_the_one_ahead_has_run_as_long_as_before() {
    let yard = Yard::start(1, "maxRunningApps: 1\nqueues: [{name: default}]");
    let viewer = User::viewer(&yard, "vera");
    let driver = |id: &str, name: &str| {
        with(spark::driver(id, "default"), |pod| pod["metadata"]["labels"]["spark-app-name"] = name.into())
    };

    let first = yard.run_driver(&driver("first", "etl-2026-12-29"), "");
    spark::submit(&yard.user("alice"), &driver("second", "etl-2026-12-30"), "").unwrap();
    viewer.sees("why second", &["Expected start: not known, as there is too little history"]);
    assert_eq!(yard.app("second")["expectedStart"], Value::Null);
    std::fs::write(yard.dir.join("quick"), QUICK_SUBMIT).unwrap();
    xtask::run(Command::new("install").args(["quick", "run/spark-submit"]).current_dir(&yard.dir)).unwrap();
    let mut command = viewer
        .command("submit --spark-submit run/spark-submit --master yarn --deploy-mode cluster local:///a.jar");
    command.env("JOB", "third").current_dir(&yard.dir);
    let following = Running::start(&yard, command);
    following.says("expected start: not known, as there is too little history");
    std::thread::sleep(Duration::from_secs(3));
    spark::finish(&yard.api, &first, "Succeeded").unwrap();

    let mut apps = Vec::new();
    eventually(true, || {
        apps = yard.web.list("/api/v1/apps").unwrap();
        apps.iter().any(|app| app["id"] == "third" && app["expectedStart"].is_i64())
            && apps.iter().any(|app| app["id"] == "second" && app["expectedEnd"].is_i64())
    });
    let [first, second, third] =
        ["first", "second", "third"].map(|id| apps.iter().find(|app| app["id"] == id).unwrap());
    let time = |value: &Value| value.as_i64().unwrap();
    assert!(
        time(&second["expectedEnd"]) - time(&second["granted"]) >= time(&first["runSeconds"]) * 900,
        "{apps:?}"
    );
    assert!((time(&third["expectedStart"]) - time(&second["expectedEnd"])).abs() <= 2000, "{apps:?}");
    assert!(
        time(&third["expectedStartRange"]["earliest"]) < time(&third["expectedStartRange"]["latest"]),
        "{third}"
    );

    following.says("expected start: in ");
    viewer.sees("why third", &["Expected start: in ", "at about 20"]);
    viewer.sees("why second", &["Expected end: in ", "going by 1 earlier run of this job"]);
    viewer.sees("apps", &["EXPECTED", "start in ", "end in "]);
    assert!(viewer.json("why third")["expectedStart"].is_i64());
    let progress = yard.web.get("/ws/v1/cluster/apps/second").unwrap()["app"]["progress"].as_f64().unwrap();
    assert!(0.0 < progress && progress < 100.0, "{progress}");
}
