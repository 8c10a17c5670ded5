//! `policy diff` and `apply`, and the warnings that kubectl gets.

use serde_json::json;
use xtask::spark::{self, PODS};

use crate::cli_user::{User, run};
use crate::yard::{POLICY_PATH, Yard, assert_refused, eventually, eventually_says, policy, text};

/// Runs a command on a terminal, and answers its question. Before that it runs a second one, if given.
const TERMINAL: &str = r#"
import os, pty, signal, subprocess, sys
signal.alarm(90)
answer, meanwhile, *command = sys.argv[1:]
pid, terminal = pty.fork()
if pid == 0:
    os.execv(command[0], command)
seen = b""
try:
    while True:
        seen += os.read(terminal, 65536)
        if seen.endswith(b"[y/N] "):
            subprocess.run(meanwhile, shell=True, check=True)
            os.write(terminal, answer.encode() + b"\n")
except OSError:
    print(seen.decode())
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
"#;

#[test]
fn a_change_is_shown_before_it_is_applied() {
    let shares = |name: &str, percent: u32| {
        format!("preemption: {{after: 1s}}\nqueues: [{{name: {name}, capacity: {percent}%}}, {{name: ml}}]")
    };
    let yard = Yard::start(2, &shares("etl", 100));
    let admin = User::with(&yard, "admin", json!({}));
    let file = |name: &str, text: &str| {
        // As an editor on Windows saves it.
        std::fs::write(yard.dir.join(name), format!("\u{feff}{}", policy(text).replace('\n', "\r\n")))
            .unwrap();
        yard.dir.join(name).display().to_string()
    };
    let in_force = || text(&yard.web.get("/api/v1/policy").unwrap()["text"]);
    let driver = yard.run_driver(&spark::driver("nightly", "etl"), "spark.executor.instances=7");
    yard.add_executors(&driver, 1..=7);
    eventually([8], || yard.counts(["nightly"]));
    spark::submit(&yard.user("mei"), &spark::driver("train", "ml"), "spark.executor.instances=3").unwrap();
    eventually("ACCEPTED", || yard.app("train")["state"].take());

    // A queue in use gets another name.
    let renamed = file("renamed.yaml", &shares("batch", 100));
    let words = [
        "root.batch default added - - -> 8c 32Gi - -> 8c 32Gi",
        "root.etl default draining 8c 11Gi 8c 32Gi -> - 8c 32Gi -> -",
        "spark nightly nightly alice root.etl is left in a draining queue; is refused if submitted again: queue \"root.etl\" does not exist",
    ];
    admin.run(&format!("policy diff {renamed}")).assert(0, &words);
    admin.run(&format!("policy apply {renamed}")).assert(1, &[words[2], "nothing was applied", "add --yes"]);
    let gist = ["removes queue root.etl", "1 job in root.etl would be refused if submitted again"];
    admin.run(&format!("policy check --live {renamed}")).assert(0, &gist);
    let dry_run = |file: &str| {
        let data = json!({"policy.yaml": std::fs::read_to_string(file).unwrap()});
        let metadata = json!({"name": "sparkyard-policy", "namespace": "sparkyard-system"});
        let manifest = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
        std::fs::write(yard.dir.join("manifest.json"), manifest.to_string()).unwrap();
        run(yard.kubectl().args(["apply", "--dry-run=server", "-f"]).arg(yard.dir.join("manifest.json")))
    };
    let warned = dry_run(&renamed);
    warned.assert(0, &gist);
    assert!(!warned.err.contains("nightly") && !warned.err.contains("alice"), "{}", warned.err);
    User::named(&yard, "bob").run(&format!("policy diff {renamed}")).assert(1, &["cannot read the policy"]);
    assert_eq!(in_force(), policy(&shares("etl", 100)));

    // One that harms no job needs no answer.
    let closed =
        file("closed.yaml", &format!("acl: {{submit: {{users: [alice, mei]}}}}\n{}", shares("etl", 100)));
    let words = [
        "root acl.submit.users not set [\"alice\",\"mei\"]",
        "everyone who is not listed acl.submit root.etl, root.ml",
    ];
    admin.run(&format!("policy apply {closed}")).assert(0, &[words[0], words[1], "The policy is in force."]);
    assert_refused(yard.user("bob").post(PODS, &spark::driver("other", "etl")), "is not in acl.submit");

    // The waiting driver and its three executors get their room.
    let halved = file("halved.yaml", &shares("etl", 50));
    let foretold = admin.json(&format!("policy diff {halved}"));
    assert_eq!((&foretold["jobs"][0]["losesExecutors"], &foretold["jobs"][1]), (&json!(4), &json!(null)));
    dry_run(&halved).assert(0, &["Warning: 1 job in root.etl would lose executors"]);
    let answer = |answer: &str, meanwhile: &str| {
        let mut python = admin.command_of("python3".as_ref(), "-c");
        run(python.args([TERMINAL, answer, meanwhile]).arg(&admin.program).args(["policy", "apply", &halved]))
    };
    answer("", "").assert(1, &["loses 4 executors", "The change affects 1 job.", "nothing was applied"]);
    let touch = format!(
        "{} -n sparkyard-system label cm sparkyard-policy a=b",
        yard.dir.join("bin/kubectl").display()
    );
    answer("y", &touch).assert(1, &["somebody has changed the policy meanwhile"]);
    answer("y", "").assert(0, &["The policy is in force."]);
    eventually([4, 1], || yard.counts(["nightly", "train"]));

    // While its ConfigMap is lost, the last good policy is the one in force.
    yard.api.delete(POLICY_PATH).unwrap();
    admin.run(&format!("policy apply {renamed} --yes")).assert(0, &["draining", "The policy is in force."]);
    eventually_says("batch", in_force);
    assert_refused(
        yard.api.post(PODS, &spark::driver("again", "root.etl")),
        "queue \"root.etl\" does not exist",
    );

    // Jobs that are only observed lose nothing, whatever their pods still say.
    let label = json!({"metadata": {"labels": {"sparkyard.io/mode": "observe"}}});
    let emptied = file("emptied.yaml", "queues: [{name: other}]");
    assert_eq!(admin.json(&format!("policy diff {emptied}"))["jobs"][0]["name"], "train");
    yard.api.patch("/api/v1/namespaces/spark", &label).unwrap();
    assert_eq!(admin.json(&format!("policy diff {emptied}"))["jobs"], json!([]));
}
