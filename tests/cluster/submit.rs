//! `sparkyard submit` around unmodified spark-submit, for a user who may not read the status.

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use xtask::spark::PODS;
use xtask::tools::{self, SPARK_VERSIONS};

use crate::cli_user::{Ran, User, run, terminate};
use crate::yard::{Yard, eventually, eventually_says, text};

const POLICY: &str = "
images: {default: r.io/spark:4, byVersion: {'3.5': r.io/spark:3.5}}
resources: {executor: {max: {cpu: 2}}}
queues:
  - {name: prod, capacity: 25%, maxCapacity: 50%, queues: [{name: etl}]}
  - {name: default}
";
const NO_SUCH_QUEUE: &str =
    "error: queue \"elt\" does not exist; set --queue to a leaf queue, perhaps root.prod.etl\n";
const TOO_LARGE: &str = "error: this job's executors would all be refused, as the executor requests cpu 3";
/// A JVM can take minutes to start on a loaded machine.
const SPARKS_PATIENCE: Duration = Duration::from_mins(5);
/// On such a machine Spark's client would give up after 10 s.
const JAVA_OPTIONS: &str = "-XX:TieredStopAtLevel=1 \
    -Dspark.kubernetes.submission.connectionTimeout=120000 -Dspark.kubernetes.submission.requestTimeout=120000 \
    -Dspark.kubernetes.driver.connectionTimeout=120000 -Dspark.kubernetes.driver.requestTimeout=120000";
const CLUSTER: &str = "--master yarn --deploy-mode cluster --class Main";

/// Spark's client cannot impersonate, so this one has a token.
fn author(yard: &Yard) -> User {
    let issued = yard.api.post("/api/v1/namespaces/spark/serviceaccounts/spark/token", &json!({})).unwrap();
    User::with(yard, "author", json!({"token": issued["status"]["token"]}))
}

fn submit(yard: &Yard, user: &User, version: &str, line: &str) -> Command {
    let mut command = user.command(&format!("submit {line}"));
    let home = tools::spark(version).unwrap();
    command.env("SPARKYARD_SPARK_SUBMIT", home.join("bin/spark-submit")).env("SPARK_HOME", home);
    command.env("JAVA_HOME", tools::java().unwrap()).env("SPARK_CONF_DIR", &yard.dir).current_dir(&yard.dir);
    command.env("SPARK_LOCAL_IP", "127.0.0.1").env("SPARK_SUBMIT_OPTS", JAVA_OPTIONS);
    command
}

/// A submit in the background. It is ended with its test.
pub struct Running<'a>(&'a Yard, Child);

impl<'a> Running<'a> {
    pub fn start(yard: &'a Yard, mut command: Command) -> Self {
        let [out, err] =
            ["out", "err"].map(|name| File::create(yard.dir.join(format!("logs/{name}.log"))).unwrap());
        Self(yard, command.stdin(Stdio::null()).stdout(out).stderr(err).spawn().unwrap())
    }

    #[track_caller]
    pub fn says(&self, words: &str) {
        let said = xtask::retry(SPARKS_PATIENCE, || {
            let log = self.0.log("err")?;
            ensure!(log.contains(words) || log.contains("\nerror: "), "{log}");
            Ok(log)
        });
        assert!(said.as_ref().is_ok_and(|log| log.contains(words)), "expected {words:?}: {said:?}");
    }

    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.1.id().try_into().unwrap()), signal).unwrap();
    }

    /// The driver of the application whose id it has printed.
    fn driver(&self) -> Value {
        eventually_says("\n", || self.0.log("out").unwrap());
        self.0.pods_of(self.0.log("out").unwrap().trim()).remove(0)
    }

    #[track_caller]
    fn end(mut self) -> Ran {
        let status = xtask::retry(SPARKS_PATIENCE, || self.1.try_wait()?.context(self.0.log("err")?));
        Ran { code: status.unwrap().code(), out: self.0.log("out").unwrap(), err: self.0.log("err").unwrap() }
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        if self.1.try_wait().unwrap().is_none() {
            self.signal(Signal::SIGTERM);
        }
    }
}

#[track_caller]
fn assert_one_sentence(ran: &Ran, sentence: &str) {
    ran.assert(1, &[sentence]);
    assert!(
        !ran.err.contains("at org.apache.spark.") && !ran.err.contains("can-i") && ran.out.is_empty(),
        "{}",
        ran.err
    );
}

#[test]
fn a_yarn_command_in_cluster_mode_waits_aloud_and_ends_as_its_job_does() {
    let yard = Yard::start(2, POLICY);
    let (user, [old, new]) = (author(&yard), SPARK_VERSIONS);
    let start = |version, line: &str| {
        Running::start(
            &yard,
            submit(&yard, &user, version, &format!("{CLUSTER} {line} local:///app.jar --queue x")),
        )
    };
    assert_one_sentence(&start(old, "--queue elt").end(), NO_SUCH_QUEUE);
    assert_one_sentence(&start(new, "--queue etl --executor-cores 3").end(), TOO_LARGE);

    yard.client_app("hog", "etl", 4);
    let sizes =
        "--queue=etl --num-executors 1 --executor-cores 2 --driver-memory 2g --conf spark.secret=hunter2";
    let job = start(new, sizes);
    job.says("in queue root.prod.etl is ACCEPTED");
    job.says(
        "QueueFull: the driver waits: it needs cpu 3 together with 1 executor, and queue root.prod is at its maxCapacity of cpu 4",
    );
    yard.delete_app("hog");
    job.says("in queue root.prod.etl is RUNNING");
    let driver = job.driver();
    assert_eq!(yard.cpu("root.prod.etl", "held"), 2000);
    let forecast =
        run(&mut submit(&yard, &user, new, &format!("{CLUSTER} {sizes} --dry-run -o json local:///app.jar")));
    let (forecast, app) =
        (serde_json::from_str::<Value>(&forecast.out).unwrap(), yard.app(yard.log("out").unwrap().trim()));
    assert_eq!(
        [&forecast["driver"]["requests"], &forecast["executor"]["requests"]],
        [&app["driverSize"], &app["executorSize"]]
    );
    assert_eq!(forecast["driver"]["image"], driver["spec"]["containers"][0]["image"]);
    terminate(&yard, &driver, 137, "OOMKilled");
    let ran = job.end();
    ran.assert(1, &["is FAILED: it failed after", "exit code 137 (OOMKilled); see sparkyard logs -n spark"]);
    assert!(!ran.err.contains("hunter2"));

    // Spark 3 would read only the first of these files.
    fs::write(yard.dir.join("spark-defaults.conf"), "spark.yarn.queue etl\n").unwrap();
    fs::write(yard.dir.join("empty"), "apiVersion: v1\nkind: Config\n").unwrap();
    let mut command = submit(&yard, &user, old, &format!("{CLUSTER} local:///app.jar"));
    command.env("KUBECONFIG", std::env::join_paths([&yard.dir.join("empty"), &user.kubeconfig]).unwrap());
    let job = Running::start(&yard, command);
    job.says("in queue root.prod.etl is RUNNING");
    assert_eq!(job.driver()["spec"]["containers"][0]["image"], "r.io/spark:3.5");
    terminate(&yard, &job.driver(), 0, "Completed");
    job.end().assert(0, &["is FINISHED: it succeeded after"]);
}

/// Stands in for spark-submit where only what follows it matters: it makes a driver with the labels it is given.
pub const QUICK_SUBMIT: &str = r#"#!/bin/bash
labels=spark-role=driver,spark-app-selector=$JOB
for word; do
  case $word in spark.kubernetes.driver.label.*) labels+=,${word#spark.kubernetes.driver.label.};; esac
done
exec bin/kubectl --cache-dir run/cache run "$JOB" --image=auto --restart=Never --labels="$labels" >&2
"#;

#[test]
fn a_dry_run_creates_nothing_and_a_submit_notices_kills_and_interrupts() {
    let yard = Yard::start(2, &format!("minExecutors: 0{POLICY}"));
    let (user, [old, new]) = (author(&yard), SPARK_VERSIONS);
    let dry = |version, line: &str| run(&mut submit(&yard, &user, version, &format!("--dry-run {line}")));
    let sidecar =
        "spec: {containers: [{name: spark}, {name: log, image: r.io/log:1, resources: {limits: {cpu: 1}}}]}";
    fs::write(yard.dir.join("template.yaml"), sidecar).unwrap();
    dry(old, "--deploy-mode cluster --queue etl --num-executors 3 -c spark.kubernetes.driver.podTemplateFile=template.yaml local:///a.py").assert(
        0,
        &[
            "The job would be admitted",
            "Queue: root.prod.etl",
            "Driver: cpu 2, memory 1433Mi; image r.io/spark:3.5",
            "Executors: 3, each with cpu 1, memory 1433Mi; image r.io/spark:3.5",
        ],
    );
    dry(new, "--executor-memory 2g a.py").assert(
        0,
        &["client mode", "Queue: root.default", "2, each with cpu 1, memory 2432Mi; image r.io/spark:4"],
    );
    dry(new, "--queue elt a.py").assert(1, &["The job would be refused", NO_SUCH_QUEUE]);
    dry(new, &format!("{CLUSTER} --executor-cores 3 local:///a.jar")).assert(1, &[TOO_LARGE]);
    dry(new, "-n default a.py")
        .assert(1, &["Kubernetes would refuse the executor", "cannot create resource \"pods\""]);
    dry(new, "--qeueu etl a.py").assert(2, &["\"--qeueu\" is no option of spark-submit"]);
    assert_eq!((yard.api.list(PODS).unwrap(), yard.web.list("/api/v1/apps").unwrap()), (vec![], vec![]));
    run(user.command("submit a.py").env("PATH", "")).assert(1, &["cannot find spark-submit; put it on PATH"]);
    user.run("submit --spark-submit /bin/echo --master local a.py -n")
        .assert(0, &["--master local a.py -n\n", "does not go through"]);
    user.run("submit --spark-submit /bin/false a.py").assert(1, &[]);

    fs::write(yard.dir.join("quick"), QUICK_SUBMIT).unwrap();
    xtask::run(Command::new("install").args(["quick", "run/spark-submit"]).current_dir(&yard.dir)).unwrap();
    let start = |name: &str, line: &str| {
        let mut command =
            user.command(&format!("submit --spark-submit run/spark-submit {CLUSTER} {line} local:///a.jar"));
        command.env("JOB", name).current_dir(&yard.dir);
        Running::start(&yard, command)
    };
    for (name, key) in [("yarn", "spark.yarn.submit"), ("kubernetes", "spark.kubernetes.submission")] {
        let ran = start(name, &format!("--conf {key}.waitAppCompletion=false")).end();
        assert_eq!((ran.code, ran.out.trim()), (Some(0), name), "{}", ran.err);
    }
    let job = start("left", "");
    job.driver();
    job.signal(Signal::SIGINT);
    job.end().assert(130, &["The job goes on; to end it: sparkyard kill -n spark left"]);
    eventually([1], || yard.counts(["left"]));
    let job = start("killed", "");
    job.says("is RUNNING");
    user.run("kill killed").assert(0, &[]);
    job.end().assert(1, &["is KILLED", "killed by user \"system:serviceaccount:spark:spark\""]);
    let job = start("deleted", "");
    job.says("is RUNNING");
    yard.delete_app("deleted");
    job.end().assert(1, &["is KILLED", "its driver's pod was deleted"]);

    yard.set_policy("minExecutors: 0\nqueues: [{name: default, maxRunningApps: 3, maxLifetime: 1h}, {name: brief, maxLifetime: 2s}]");
    let job = start("second", "");
    job.says("MaxRunningApps: the driver waits");
    drop(job);
    let job = start("third", "");
    job.says("it is number 2 in its queue's line");
    drop(job);
    start("brief", "--queue brief")
        .end()
        .assert(1, &["is KILLED", "it passed its queue's maxLifetime of 2s"]);
}

const GATEWAY_POLICY: &str = "
images: {default: r.io/spark:4}
partitions: {GPU: {nodeSelector: {pool: gpu}}, core: {nodeSelector: {pool: core}}}
proxyUsers: {'system:serviceaccount:spark:spark': {users: [ann]}}
queues:
  - {name: default}
  - name: etl
    acl: {submit: {users: [ann]}}
    partitions: {GPU: {}, core: {}}
    sparkConf: {spark.kubernetes.file.upload.path: UPLOADS, spark.driver.memory: 3g, spark.executor.cores: 3}
";

#[test]
fn a_gateways_yarn_job_is_translated_checked_and_tried_again() {
    let yard = Yard::start(2, POLICY);
    yard.set_policy(&GATEWAY_POLICY.replace("UPLOADS", &format!("file://{}/uploads", yard.dir.display())));
    let node = text(&yard.api.list("/api/v1/nodes").unwrap()[0]["metadata"]["name"]);
    yard.patch_node(&node, json!({"metadata": {"labels": {"pool": "gpu"}}}));
    let (user, [old, new]) = (author(&yard), SPARK_VERSIONS);
    let says = |line: &str, code: i32, words: &[&str]| {
        eventually(String::new(), || match run(&mut submit(&yard, &user, new, line)) {
            ran if ran.has(code, words) => String::new(),
            ran => format!("{line}: {ran:?}"),
        })
    };
    let split = "--queue etl --proxy-user ann -c spark.yarn.executor.nodeLabelExpression=GPU";
    says(
        &format!("--dry-run {CLUSTER} {split} a.jar"),
        0,
        &["User: ann", "default for the driver, GPU for the executors"],
    );
    let on_gpu = "-c spark.kubernetes.driver.annotation.sparkyard.io/partition=GPU";
    let selector = "--queue etl --proxy-user ann -c spark.kubernetes.executor.node.selector";
    says(&format!("--dry-run {CLUSTER} {on_gpu} {selector}.disk=ssd a.jar"), 0, &["Partition: GPU\n"]);
    says(&format!("--dry-run {CLUSTER} {selector}.pool=gpu a.jar"), 0, &["GPU for the executors"]);
    let empty = "--queue etl --proxy-user ann -c spark.yarn.executor.nodeLabelExpression=core";
    says(&format!("--dry-run {empty} a.py"), 0, &["warning: partition core has no node for the executor"]);
    says(&format!("--dry-run {CLUSTER} --proxy-user eve local:///a.jar"), 1, &["act for user \"eve\""]);
    for how in ["--dry-run", ""] {
        for (line, words) in [
            (
                "--py-files b.py",
                "only on this machine: a file of --py-files; set spark.kubernetes.file.upload.path",
            ),
            ("-c spark.shuffle.service.enabled=true", "no external shuffle service"),
            ("-c spark.executor.resource.gpu.amount=1", "set spark.executor.resource.gpu.vendor"),
            (
                "--executor-cores 5",
                "larger than any node of partition default: it requests cpu 5, and the nearest in size has cpu 4",
            ),
        ] {
            says(&format!("{how} {CLUSTER} {line} local:///a.jar"), 1, &[words]);
        }
    }
    // Here only the submitter may create pods, and the driver's account may not.
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "edit"});
    let subject = json!({"kind": "ServiceAccount", "name": "spark", "namespace": "spark"});
    let binding = json!({"metadata": {"name": "edit"}, "roleRef": role, "subjects": [subject]});
    yard.api.post("/apis/rbac.authorization.k8s.io/v1/namespaces/default/rolebindings", &binding).unwrap();
    for how in ["--dry-run", ""] {
        says(
            &format!("{how} -n default {CLUSTER} local:///a.jar"),
            1,
            &["service account default may not create"],
        );
    }
    assert_eq!(yard.api.list("/api/v1/pods").unwrap(), Vec::<Value>::new());
    let status = json!({"metadata": {"name": "cluster-autoscaler-status"}});
    yard.api.post("/api/v1/namespaces/kube-system/configmaps", &status).unwrap();
    says(
        &format!("--dry-run {CLUSTER} --executor-cores 5 local:///a.jar"),
        0,
        &["waits until an autoscaler adds"],
    );

    let defaults = "spark.yarn.appMasterEnv.TOKEN hunter2\nspark.yarn.tags nightly, etl\nspark.yarn.priority 7\n\
                    spark.yarn.executor.memoryOverhead 1g\nspark.yarn.driver.memoryOverhead 512\n\
                    spark.yarn.dist.files data.txt\nspark.yarn.jars hdfs:///jars/*\n";
    let script = "echo hello\nSPARK_EXECUTOR_MEMORY=2g\nSPARK_DRIVER_MEMORY=1g\nSPARK_YARN_APP_NAME=moved\n";
    for (name, text) in [("spark-defaults.conf", defaults), ("spark-env.sh", script), ("data.txt", "1")] {
        fs::write(yard.dir.join(name), text).unwrap();
    }
    let running = || {
        let drivers = yard.api.list(&format!("{PODS}?fieldSelector=status.phase=Running")).unwrap();
        drivers.into_iter().next().context("no driver runs")
    };
    for (version, attempts) in [(old, 1), (new, 2)] {
        let line = format!(
            "{CLUSTER} {split} --num-executors 1 -c spark.yarn.maxAppAttempts={attempts} local:///a.jar"
        );
        let job = Running::start(&yard, submit(&yard, &user, version, &line));
        job.says("is RUNNING");
        let driver = running().unwrap();
        let id = text(&driver["metadata"]["labels"]["spark-app-selector"]);
        eventually_says(&id, || yard.log("out").unwrap());
        eventually(json!(["ann", "moved", "GPU", 7, ["nightly", "etl"]]), || {
            let app = yard.app(&id);
            json!([app["user"], app["name"], app["partition"], app["priority"], app["tags"]])
        });
        let (app, container) = (yard.app(&id), &driver["spec"]["containers"][0]);
        assert_eq!(driver["metadata"]["annotations"]["sparkyard.io/partition"], Value::Null);
        assert_eq!(container["resources"]["requests"]["memory"], "1536Mi");
        assert_eq!(app["executorSize"], json!({"cpu": 3000, "memory": 3u64 << 30}));
        assert!(container["env"].as_array().unwrap().contains(&json!({"name": "TOKEN", "value": "hunter2"})));
        let maps = yard.api.list("/api/v1/namespaces/spark/configmaps").unwrap();
        let mut confs = maps.iter().filter_map(|map| map["data"]["spark.properties"].as_str());
        let conf = confs.find(|conf| conf.contains(&id)).unwrap();
        for setting in ["spark.executor.instances=1", "selector.pool=gpu", "/uploads/spark-upload-"] {
            assert!(conf.contains(setting), "{version}: {setting} in {conf}");
        }
        let tagged = |tag: &str| yard.web.get(&format!("/ws/v1/cluster/apps?applicationTags={tag}")).unwrap();
        eventually("nightly,etl", || tagged("ETL")["apps"]["app"][0]["applicationTags"].clone());
        assert_eq!(tagged("other")["apps"]["app"][0], Value::Null);
        terminate(&yard, &driver, 1, "Error");
        let ran = if attempts == 1 {
            job.end()
        } else {
            job.says("submitting attempt 2 of 2");
            terminate(&yard, &xtask::retry(SPARKS_PATIENCE, running).unwrap(), 0, "Completed");
            job.end()
        };
        ran.assert(2 - attempts, &["is FAILED", "spark.yarn.jars has no equal here", "The queue supplies"]);
        assert!(!ran.err.contains("hunter2"));
    }
}

#[test]
fn in_client_mode_the_queue_is_on_executors_and_a_refusal_or_a_kill_ends_the_driver() {
    // The author is a gateway, whose jobs without --proxy-user are its own.
    let yard = Yard::start(2, &format!("proxyUsers: {{'system:serviceaccount:spark:spark': '*'}}{POLICY}"));
    let (user, [old, new]) = (author(&yard), SPARK_VERSIONS);
    // It runs while its own file exists, so it also ends with the test's folder.
    let script = "import os, time, pyspark\ncontext = pyspark.SparkContext()\nwhile os.path.exists('idle.py'): time.sleep(0.1)\n";
    fs::write(yard.dir.join("idle.py"), script).unwrap();
    let settings = "spark.master yarn\nspark.ui.enabled false\nspark.driver.host 127.0.0.1\nspark.kubernetes.driver.annotation.sparkyard.io/priority 5\nspark.yarn.tags shell\n";
    fs::write(yard.dir.join("job.conf"), settings).unwrap();
    let start = |version, line: &str| {
        Running::start(
            &yard,
            submit(&yard, &user, version, &format!("--properties-file job.conf {line} idle.py")),
        )
    };
    let ran = start(old, "--queue elt").end();
    ran.assert(1, &[NO_SUCH_QUEUE]);
    assert!(!ran.err.contains("denied the request"), "{}", ran.err);

    let job = start(new, "--queue etl --num-executors 3 --executor-cores 2");
    job.says(
        "QueueFull: 1 executor waits: it needs cpu 2, and queue root.prod is at its maxCapacity of cpu 4",
    );
    let app = yard.web.list("/api/v1/apps").unwrap().remove(0);
    assert_eq!(
        (&app["queue"], &app["priority"], &app["clientMode"]),
        (&json!("root.prod.etl"), &json!(5), &json!(true))
    );
    assert_eq!(
        (&app["user"], &app["tags"]),
        (&json!("system:serviceaccount:spark:spark"), &json!(["shell"]))
    );
    // Spark was given the real image, so a replacement can run while Sparkyard is down.
    yard.kill("sparkyard").unwrap();
    let executors = || yard.pods_of(&text(&app["id"]));
    yard.api.delete(&xtask::api::pod_path(&executors()[0])).unwrap();
    let missed =
        || executors().into_iter().find(|pod| pod["metadata"]["annotations"]["sparkyard.io/user"].is_null());
    eventually("r.io/spark:4", || text(&missed().unwrap_or_default()["spec"]["containers"][0]["image"]));
    yard.restart_sparkyard().unwrap();
    eventually((None, 4000), || (missed(), yard.cpu("root.prod.etl", "used")));
    // The driver deletes its executors as soon as it learns of the kill, and the kill is still confirmed.
    let killed = user.run(&format!("kill {}", text(&app["id"])));
    assert!(killed.has(0, &["client mode"]) && !killed.has(0, &["cannot see"]), "{killed:?}");
    job.end().assert(1, &["killed by user \"system:serviceaccount:spark:spark\""]);
}
