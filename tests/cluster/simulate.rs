//! `sparkyard simulate` beside the real thing.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use xtask::spark;

use crate::cli_user::run;
use crate::yard::{Yard, eventually, policy, text, with};

const POLICY: &str = "preemption: {mode: disabled}\nminExecutors: 1\nmaxDriverShare: 100%\n\
    queues: [{name: a, capacity: 75%}, {name: b, capacity: 25%}]";
/// Each job has a driver and an executor of one core, on two nodes of four. It also has a user of
/// its own, so that no user limit leaves room idle.
const SLOTS: usize = 4;
/// Name, queue, priority, and minutes: when it comes and how long it runs. No two events coincide.
const JOBS: [(&str, &str, i32, u32, u32); 10] = [
    ("b1", "b", 0, 0, 40),
    ("b2", "b", 0, 1, 19),
    ("b3", "b", 0, 2, 70),
    ("b4", "b", 0, 3, 27),
    ("b5", "b", 0, 4, 11),
    ("a1", "a", 0, 5, 13),
    ("a2", "a", 0, 6, 50),
    ("b6", "b", 5, 7, 12),
    ("a3", "a", 9, 8, 25),
    ("a4", "a", 0, 9, 17),
];

fn binary() -> String {
    std::env::var("SPARKYARD_BINARY").unwrap_or_else(|_| env!("CARGO_BIN_EXE_sparkyard").to_owned())
}

fn simulate(folder: &Path, workload: &Value) -> Value {
    std::fs::write(folder.join("policy.yaml"), policy(POLICY)).unwrap();
    std::fs::write(folder.join("workload"), workload.to_string()).unwrap();
    let line = "simulate policy.yaml --workload workload --nodes count=2,cpu=4,memory=16Gi --pod-start 0s --jobs -o json";
    let printed = xtask::output(Command::new(binary()).current_dir(folder).args(line.split(' '))).unwrap();
    serde_json::from_str::<Value>(&printed).unwrap()["runs"][0].take()
}

/// Plays the jobs on the cluster by a clock that waits for it, so that load cannot change the order.
fn play(yard: &Yard) -> Vec<String> {
    let (mut coming, mut live, mut starts) = (JOBS.iter().peekable(), Vec::new(), Vec::<String>::new());
    let mut ends: Vec<(u32, &str)> = Vec::new();
    while coming.peek().is_some() || !ends.is_empty() {
        let now = match coming.next_if(|job| ends.last().is_none_or(|(end, _)| job.3 < *end)) {
            Some(&(name, queue, priority, at, runs)) => {
                let driver = with(spark::driver(name, queue), |driver| {
                    driver["metadata"]["annotations"] =
                        json!({"sparkyard.io/priority": priority.to_string()});
                });
                spark::submit(&yard.user(name), &driver, "spark.executor.instances=1").unwrap();
                eventually(true, || {
                    ["ACCEPTED", "RUNNING"].contains(&text(&yard.app(name)["state"]).as_str())
                });
                live.push((name, runs));
                at
            }
            None => {
                let (end, name) = ends.pop().unwrap();
                yard.delete_app(name);
                live.retain(|(other, _)| *other != name);
                end
            }
        };
        let running = || live.iter().filter(|(name, _)| yard.pod(name)["status"]["phase"] == "Running");
        eventually(live.len().min(SLOTS), || running().count());
        if let Some(&(name, runs)) = running().find(|(name, _)| !starts.iter().any(|started| started == name))
        {
            yard.add_executors(&yard.pod(name), 1..=1);
            eventually([2], || yard.counts([name]));
            starts.push(name.to_owned());
            ends.push((now + runs, name));
            ends.sort_by(|a, b| b.cmp(a));
        }
    }
    starts
}

#[test]
fn jobs_start_in_the_simulator_in_the_order_in_which_they_start_on_a_cluster() {
    let folder = tempfile::tempdir().unwrap();
    let jobs = JOBS.map(|(name, queue, priority, at, runs)| {
        let (at, runs) = (format!("{at}m"), format!("{runs}m"));
        json!({"name": name, "queue": queue, "priority": priority, "at": at, "runs": runs, "executors": 1})
    });
    let mut simulated =
        simulate(folder.path(), &json!({"version": 1, "jobs": jobs}))["jobs"].as_array().unwrap().clone();
    simulated.sort_by_key(|job| job["startOrder"].as_u64().unwrap());
    let simulated: Vec<_> = simulated.iter().map(|job| text(&job["name"])).collect();
    assert_ne!(simulated, JOBS.map(|job| job.0), "the order must be the queues' doing");
    assert!(
        std::fs::read_to_string(folder.path().join("sparkyard-simulation.html")).unwrap().contains("<svg")
    );

    let yard = Yard::start(2, POLICY);
    assert_eq!(play(&yard), simulated);

    // The cluster's own history is a workload too.
    eventually(JOBS.len(), || {
        yard.web.list("/api/v1/apps").unwrap().iter().filter(|app| !app["ended"].is_null()).count()
    });
    let all = simulate(folder.path(), &yard.web.get("/api/v1/apps").unwrap())["queues"][0].take();
    assert_eq!((&all["jobs"], &all["unfinished"]), (&json!(JOBS.len()), &json!(0)));
}

#[test]
fn progress_shows_on_a_terminal_and_nowhere_else() {
    const ON_A_TERMINAL: &str = "import pty, sys; pty.spawn(sys.argv[1:])";
    let mut python = Command::new("python3");
    python.env("TERM", "xterm").args(["-c", ON_A_TERMINAL, &binary(), "simulate", "--no-report"]);
    run(&mut python).assert(0, &["Simulating", "% of the jobs", "WAIT MEDIAN"]);
    let piped = run(Command::new(binary()).env("TERM", "xterm").args(["simulate", "--no-report"]));
    assert!(piped.has(0, &["WAIT MEDIAN"]) && !piped.has(0, &["Simulating"]), "{piped:?}");
}
