//! The listings, `top`, and the orders, as people use them.

mod dashboard;
mod doctor;

use std::io::Write;

use serde_json::{Value, json};
use xtask::spark::{self, PODS};

use crate::cli_user::{User, add_operators_kind, run, squeezed};
use crate::yard::{Yard, client_pod, eventually, eventually_says, text, with};

/// Runs `top` on a terminal until it shows one text, makes a file, awaits another text, and quits.
const TERMINAL: &str = r#"
import os, pty, signal, sys, termios
signal.alarm(90)
pid, terminal = pty.fork()
if pid == 0:
    os.execv(sys.argv[1], [sys.argv[1], "top", "--interval", "1s"])
seen = b""
def until(text):
    global seen
    while text not in seen:
        seen += os.read(terminal, 65536)
until(b"2 running")
open(sys.argv[2], "w").close()
until(b"1 running")
os.write(terminal, b"mq")
until(b"\x1b[?1049l")
assert os.waitpid(pid, 0)[1] == 0
assert termios.tcgetattr(terminal)[3] & termios.ECHO
"#;

fn ids(list: &Value) -> Vec<String> {
    list["items"].as_array().into_iter().flatten().map(|app| text(&app["id"])).collect()
}

/// Stores a status in the namespace `spark`, as a leader that stopped long ago would have left it.
fn leave_old_status(yard: &Yard, app: Value) {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    write!(packer, "{}", json!({"v": 1, "data": {"at": 1000, "omitted": 7, "apps": [app]}})).unwrap();
    let data = json!({"data.json.gz": k8s_openapi::ByteString(packer.finish().unwrap())});
    let status = json!({"metadata": {"name": "sparkyard-status"}, "binaryData": data});
    yard.api.post("/api/v1/namespaces/spark/configmaps", &status).unwrap();
}

#[test]
fn the_listings_show_true_figures_to_viewers_and_name_the_role_to_others() {
    let yard = Yard::start(
        2,
        "queues: [{name: prod, capacity: 50%, maxCapacity: 50%, queues: [{name: etl}]}, {name: adhoc, capacity: 50%}]",
    );
    let (viewer, alice) = (User::viewer(&yard, "vera"), User::named(&yard, "alice"));
    let done = yard.run_driver(&spark::driver("done", "adhoc"), "");
    let driver = yard.run_driver(&spark::driver("job", "etl"), "");
    yard.add_executors(&driver, 1..=5);
    yard.user("bob").post(PODS, &client_pod("shell", 1, "adhoc")).unwrap();
    eventually(true, || yard.app("done")["coreSeconds"].as_u64() > Some(0));
    spark::finish(&yard.api, &done, "Succeeded").unwrap();

    viewer.sees(
        "queues",
        &[
            "etl default Running 4c 16Gi 4c 16Gi 4c 5.5Gi - 2c 2.8Gi 1/0",
            "adhoc default Running 4c 16Gi 8c 32Gi 1c 1.4Gi - - 1/0",
        ],
    );
    viewer
        .run("queues prod")
        .assert(0, &["root.prod default", "alice root.prod.etl default 4c 5.5Gi 2c 2.8Gi 1/0"]);
    viewer.run("queues nope").assert(1, &["there is no queue \"nope\""]);
    assert_eq!(viewer.json("queues etl")["items"][0]["used"]["cpu"], 4000);
    viewer.sees(
        "apps",
        &[
            "spark job job alice root.prod.etl 0 RUNNING 4/6 4c 5.5Gi",
            "QueueFull",
            "shell bob root.adhoc 0 RUNNING",
        ],
    );
    for (line, expected) in [
        ("apps", "shell job"),
        ("apps --state all", "shell job done"),
        ("apps -s FINISHED,killed", "done"),
        ("apps -q prod", "job"),
        ("apps -s all -q adhoc -u alice", "done"),
        ("apps SHE", "shell"),
        ("apps -n other", ""),
    ] {
        eventually(expected, || ids(&viewer.json(line)).join(" "));
    }
    assert_eq!(viewer.json("apps -s ended")["items"][0], yard.app("done"), "as the JSON API has it");
    let nodes = viewer.json("nodes");
    let spark_cpu = |node: &Value| node["used"]["cpu"].as_u64().unwrap_or(0);
    assert_eq!(nodes["items"].as_array().unwrap().iter().map(spark_cpu).sum::<u64>(), 5000);
    viewer.run("nodes").assert(0, &["node-1 default Ready 4c 16Gi", "node-2 default Ready 4c 16Gi"]);
    let cost = || viewer.json("usage -q adhoc -u alice")["items"][0].clone();
    let seconds = |of: Value| of["coreSeconds"].as_i64().unwrap_or(-9);
    eventually(true, || cost()["runs"] == 1 && (seconds(cost()) - seconds(yard.app("done"))).abs() <= 1);
    viewer.run("usage --by user").assert(0, &["CORE-HOURS", "* alice 2 ", "* bob 1 "]);
    assert_eq!(viewer.json("usage --month 2001-01"), json!({"items": []}));
    viewer.run("usage --month 13").assert(2, &["write it as 2026-03"]);

    for line in ["queues", "nodes", "usage", "top"] {
        alice
            .run(line)
            .assert(1, &["ask an administrator for the Role sparkyard-viewer in namespace sparkyard-system"]);
    }
    alice.sees(
        "apps",
        &["spark job job alice root.prod.etl 0 RUNNING 4/6 4c 5.5Gi", "QueueFull", "only what the pods"],
    );
    assert_eq!(ids(&alice.json("apps -s finished")), ["done"]);
    alice.run("apps -n default").assert(1, &["sparkyard-viewer", "a namespace whose pods you may list"]);

    let path = std::env::join_paths([yard.dir.join("run")]).unwrap();
    std::os::unix::fs::symlink(&viewer.program, yard.dir.join("run/kubectl-sparkyard")).unwrap();
    let kubectl = |line: &str| run(alice.command_of(&yard.dir.join("bin/kubectl"), line).env("PATH", &path));
    kubectl(&format!("sparkyard apps -u bob --kubeconfig {}", viewer.kubeconfig.display()))
        .assert(0, &["shell bob"]);
    kubectl("sparkyard kill").assert(2, &["Usage: kubectl sparkyard kill"]);
    let script = alice.run("completions bash").out
        + "COMP_WORDS=(sparkyard que) COMP_CWORD=1; _sparkyard sparkyard que sparkyard; echo $COMPREPLY";
    std::fs::write(yard.dir.join("run/complete.sh"), script).unwrap();
    assert_eq!(run(std::process::Command::new("bash").arg(yard.dir.join("run/complete.sh"))).out, "queues\n");

    let frame = squeezed(&viewer.run("top").out);
    assert!(
        frame.contains("2 running, 0 waiting") && frame.find("spark job") < frame.find("spark shell"),
        "{frame}"
    );
    let shown = yard.dir.join("run/shown");
    let mut python = viewer.command_of("python3".as_ref(), "-c");
    let mut terminal = python.arg(TERMINAL).args([&viewer.program, &shown]).spawn().unwrap();
    eventually(true, || shown.exists());
    yard.delete_app("job");
    assert!(terminal.wait().unwrap().success());

    alice
        .run("queues --sparkyard-namespace spark")
        .assert(1, &["namespace spark has no ConfigMap sparkyard-status"]);
    leave_old_status(
        &yard,
        json!({"id": "evil", "granted": 1, "namespace": "spark", "user": "\u{1b}]0;x\u{7}", "name": "\u{9b}2J\n"}),
    );
    for line in ["apps", "apps -o json", "top", "queues", "usage", "why evil", "why evil -o json"] {
        let ran = run(alice.command(line).env("SPARKYARD_NAMESPACE", "spark"));
        ran.assert(0, &["old, so it may have no leader", "the 7 newest applications did not fit"]);
        assert!(!ran.out.contains(['\u{1b}', '\u{7}', '\u{9b}']), "{ran:?}");
        assert!(line == "queues" || ran.out.contains("]0;x"), "{ran:?}");
    }
}

#[test]
fn owners_and_admins_give_orders_and_strangers_do_not() {
    let yard = Yard::start(
        3,
        "minExecutors: 0
maxPriority: 9
queues:
  - {name: a, acl: {admin: {users: [root]}}}
  - {name: b, acl: {admin: {users: [root]}}}
  - {name: closed, acl: {submit: {users: [bob]}}}",
    );
    let (owner, admin, stranger) =
        (User::named(&yard, "alice"), User::viewer(&yard, "root"), User::named(&yard, "bob"));
    let named = |id: &str| {
        with(spark::driver(id, "a"), |pod| pod["metadata"]["labels"]["spark-app-name"] = "twin".into())
    };
    let drivers = ["one", "two"].map(|id| yard.run_driver(&named(id), ""));
    yard.add_executors(&drivers[0], 1..=1);
    yard.client_app("shell", "a", 2);
    eventually([2, 2], || yard.counts(["one", "shell"]));

    for line in ["kill one", "move one b", "priority one 3", "kill shell"] {
        let ran = stranger.run(line);
        let sentence = "error: user \"bob\" neither owns this application nor is in acl.admin of queue root.a; ask its owner or an administrator\n";
        assert_eq!((ran.code, &*ran.out, &*ran.err), (Some(1), "", sentence), "{line}");
    }
    owner.run("move one closed").assert(1, &["user \"alice\" is not in acl.submit of queue root.closed"]);
    owner.run("move one nowhere").assert(1, &["queue \"nowhere\" does not exist; move it to"]);
    owner.run("priority one 10").assert(1, &["above the maxPriority of 9"]);
    owner.run("kill twin").assert(1, &["2 live applications are called \"twin\"; name one of"]);
    assert!(!yard.events("one").contains("by user"), "a refused order leaves no Event");

    for (user, name, queue, priority) in [(&owner, "alice", "b", -2), (&admin, "root", "a", 7)] {
        for (line, event) in [
            (
                format!("move one-exec-1 {queue}"),
                format!("Moved: moved to queue root.{queue} by user \"{name}\""),
            ),
            (
                format!("priority pod/one {priority}"),
                format!("PriorityChanged: given priority {priority} by user \"{name}\""),
            ),
        ] {
            user.run(&line).assert(0, &[&format!("spark/one {}", event.split_once(": ").unwrap().1)]);
            eventually_says(&event, || yard.events("one"));
        }
        admin.sees("apps", &[&format!("one twin alice root.{queue} {priority} RUNNING 2/2")]);
    }
    assert_eq!(owner.json("move shell b")["items"][0]["queue"], "root.b");
    eventually(2000, || yard.cpu("root.b", "used"));

    // Outside the namespace `spark` nobody but an administrator of the cluster may touch a pod.
    yard.api
        .post(
            "/api/v1/namespaces/default/pods",
            &with(client_pod("far", 1, "a"), |pod| {
                pod["metadata"]["namespace"] = "default".into();
                pod["spec"]["serviceAccountName"] = "default".into();
            }),
        )
        .unwrap();
    admin.sees("apps", &["default far"]);
    admin
        .run("kill far")
        .assert(1, &["\"far\" is not in namespace spark, but default has one; add -n default"]);
    admin.run("kill default/far").assert(1, &["Kubernetes does not let you list pods in namespace default"]);
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "view"});
    let binding =
        json!({"metadata": {"name": "v"}, "roleRef": role, "subjects": [{"kind": "User", "name": "root"}]});
    yard.api.post("/apis/rbac.authorization.k8s.io/v1/namespaces/default/rolebindings", &binding).unwrap();
    eventually_says("does not let you patch pods in namespace default", || {
        admin.run("kill -n default far").err
    });

    owner.run("kill one missing shell").assert(
        1,
        &["spark/one killed by user \"alice\"", "spark/shell killed by", "error: missing: no pod"],
    );
    admin.run("kill two").assert(0, &["spark/two killed by user \"root\""]);
    eventually([0, 0, 0], || yard.counts(["one", "two", "shell"]));
    eventually_says("killed by user \"alice\"", || yard.events("one"));
    eventually_says("killed by user \"root\"", || yard.events("two"));
    eventually_says("spark/two has ended already, as KILLED", || admin.run("kill two").err);

    let kind = add_operators_kind(&yard, "sparkoperator.k8s.io", "v1beta2");
    let spec = json!({"type": "Scala", "restartPolicy": {"type": "Always"}});
    let resource = json!({"apiVersion": "sparkoperator.k8s.io/v1beta2", "kind": "SparkApplication", "metadata": {"name": "etl", "labels": {"sparkyard.io/queue": "a"}}, "spec": spec});
    let uid = yard.api.post(&kind, &resource).unwrap()["metadata"]["uid"].take();
    let driver = with(spark::driver("etl-driver", "a"), |pod| {
        pod["metadata"]["labels"]["sparkoperator.k8s.io/app-name"] = "etl".into();
        pod["metadata"]["ownerReferences"] = json!([{"apiVersion": resource["apiVersion"], "kind": "SparkApplication", "name": "etl", "uid": uid}]);
    });
    yard.run_driver(&driver, "");
    User::with(&yard, "boss", json!({"as": "root", "as-groups": ["system:masters"]})).run("kill etl").assert(
        0,
        &[
            "SparkApplication etl has the restart policy Always",
            "kubectl delete -n spark sparkapplication.sparkoperator.k8s.io etl",
        ],
    );
}
