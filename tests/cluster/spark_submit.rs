//! Unmodified Spark, of both supported lines.

use std::process::{Command, Stdio};

use xtask::spark::PODS;
use xtask::tools::{self, SPARK_VERSIONS};

use crate::yard::{Yard, eventually, eventually_says, settles_at, text};

const POLICY: &str = "
images: {default: r.io/spark:4, byVersion: {'3.5': r.io/spark:3.5}}
proxyUsers: {admin: {users: [ann]}}
resources: {executor: {cpuLimitFactor: 2, max: {cpu: 2}}}
queues:
  - {name: prod, capacity: 25%, maxCapacity: 50%, queues: [{name: etl}]}
  - {name: default}
";

fn spark_submit(yard: &Yard, version: &str, settings: &[&str]) -> Command {
    let home = tools::spark(version).unwrap();
    let mut command = Command::new(home.join("bin/spark-submit"));
    command
        .env("SPARK_HOME", home)
        .env("JAVA_HOME", tools::java().unwrap())
        .env("KUBECONFIG", yard.dir.join("kubeconfig"));
    command
        .env_remove("SPARK_USER")
        .env("SPARK_LOCAL_IP", "127.0.0.1")
        .env("SPARK_SUBMIT_OPTS", "-XX:TieredStopAtLevel=1")
        .current_dir(&yard.dir);
    command.args(["--master", &format!("k8s://{}", yard.api.url)]);
    for setting in
        ["spark.kubernetes.namespace=spark", "spark.kubernetes.container.image=auto"].iter().chain(settings)
    {
        command.args(["--conf", setting]);
    }
    command
}

fn image_for(version: &str) -> &'static str {
    if version.starts_with("3.5") { "r.io/spark:3.5" } else { "r.io/spark:4" }
}

#[test]
fn a_driver_is_mutated_and_bound_and_a_refusal_fails_the_submit() {
    let yard = Yard::start(2, POLICY);
    for version in SPARK_VERSIONS {
        let submit = |queue: &str, setting: &str| {
            let label = format!("spark.kubernetes.driver.label.sparkyard.io/queue={queue}");
            let mut command = spark_submit(
                &yard,
                version,
                &[&label, setting, "spark.kubernetes.submission.waitAppCompletion=false"],
            );
            let output = command
                .args([
                    "--proxy-user",
                    "ann",
                    "--deploy-mode",
                    "cluster",
                    "--class",
                    "Main",
                    "local:///app.jar",
                ])
                .output()
                .unwrap();
            (output.status.code(), String::from_utf8_lossy(&output.stderr).into_owned())
        };
        let drivers = || yard.api.list(PODS).unwrap();

        let (code, said) = submit("elt", "spark.executor.cores=1");
        let sentence = "queue \"elt\" does not exist; set the label sparkyard.io/queue to a leaf queue, perhaps root.prod.etl";
        assert!(code == Some(1) && said.contains(sentence), "{version}: {code:?} {said}");

        let (code, said) = submit("etl", "spark.executor.cores=3");
        let sentence = "this job's executors would all be refused, as the executor requests cpu 3, above the 2 of resources.executor.max";
        assert!(code == Some(1) && said.contains(sentence), "{version}: {code:?} {said}");
        eventually(0, || drivers().len());

        let (code, said) = submit("etl", "spark.executor.cores=2");
        assert_eq!(code, Some(0), "{version}: {said}");
        eventually("Running", || drivers()[0]["status"]["phase"].clone());
        let driver = drivers().remove(0);
        let seen = [
            &driver["metadata"]["labels"]["sparkyard.io/queue"],
            &driver["spec"]["schedulerName"],
            &driver["spec"]["containers"][0]["image"],
            &driver["metadata"]["annotations"]["sparkyard.io/user"],
        ];
        assert_eq!(seen.map(text), ["root.prod.etl", "sparkyard", image_for(version), "ann"]);
        assert_eq!(
            yard.cpu("root.prod.etl", "held"),
            2000,
            "room for one executor, sized from the real ConfigMap"
        );
        yard.api.delete(PODS).unwrap();
        eventually(0, || drivers().len());
    }
}

#[test]
fn a_real_drivers_executors_are_bound_only_up_to_the_maximum() {
    let yard = Yard::start(2, POLICY);
    // It runs while its marker exists, so it also ends with the test's folder.
    std::fs::write(
        yard.dir.join("idle.py"),
        "import os, time, pyspark\ncontext = pyspark.SparkContext()\nwhile os.path.exists('marker'): time.sleep(0.1)\ncontext.stop()\n",
    )
    .unwrap();
    for version in SPARK_VERSIONS {
        let settings = [
            "spark.kubernetes.executor.label.sparkyard.io/queue=etl",
            "spark.executor.instances=6",
            "spark.app.id=real",
            "spark.ui.enabled=false",
            "spark.driver.host=127.0.0.1",
            "spark.scheduler.maxRegisteredResourcesWaitingTime=1s",
        ];
        std::fs::write(yard.dir.join("marker"), "").unwrap();
        let log = std::fs::File::create(yard.dir.join("logs/driver.log")).unwrap();
        let mut driver = spark_submit(&yard, version, &settings)
            .args(["--proxy-user", "ann", "idle.py"])
            .stdout(Stdio::null())
            .stderr(log)
            .spawn()
            .unwrap();
        eventually(Ok(6), || {
            driver
                .try_wait()
                .unwrap()
                .map_or_else(|| Ok(yard.pods_of("real").len()), |_| Err(yard.log("driver").unwrap()))
        });
        settles_at([4], || yard.counts(["real"]));
        eventually_says(
            "2 executors wait, the next because it needs cpu 1, and queue root.prod is at its maxCapacity of cpu 4",
            || yard.waits("real"),
        );
        for executor in yard.pods_of("real") {
            let container = &executor["spec"]["containers"][0];
            let seen = [
                &executor["metadata"]["labels"]["sparkyard.io/queue"],
                &container["image"],
                &container["resources"]["limits"]["cpu"],
                &executor["metadata"]["annotations"]["sparkyard.io/user"],
            ];
            assert_eq!(seen.map(text), ["root.prod.etl", image_for(version), "2", "ann"]);
        }
        std::fs::remove_file(yard.dir.join("marker")).unwrap();
        assert!(driver.wait().unwrap().success(), "{}", yard.log("driver").unwrap());
        eventually(0, || yard.cpu("root", "used"));
        // The next Spark reuses the application's id, and must not count as this application.
        yard.restart_sparkyard().unwrap();
    }
}
