//! One run of `SumOfSquares.java`, sent with an unmodified spark-submit.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::control_plane::USER;
use super::images;
use super::site::Site;
use crate::spark::{NAMESPACE, PODS};
use crate::{output, retry};

const PATIENCE: Duration = Duration::from_secs(240);

pub struct Job<'a> {
    pub site: &'a Site,
    /// Also the name of its driver pod.
    pub name: &'static str,
    pub queue: &'static str,
    pub executors: usize,
    pub executor_cpu: &'static str,
    /// It adds the squares up to this one.
    pub last: u64,
}

impl Job<'_> {
    /// Shared with its pods.
    fn folder(&self) -> PathBuf {
        self.site.dir.join("jobs").join(self.name)
    }

    /// Submits it with a fixed number of executors.
    pub fn submit(&self) -> Result<()> {
        self.submit_with(&[format!("spark.executor.instances={}", self.executors)])
    }

    /// Submits it with dynamic allocation. It has one executor and no work until [`Self::wake`].
    pub fn submit_idle(&self) -> Result<()> {
        fs::create_dir_all(self.folder())?;
        fs::write(self.folder().join("idle"), "")?;
        let settings = [
            "enabled=true",
            "shuffleTracking.enabled=true",
            "minExecutors=1",
            &format!("maxExecutors={}", self.executors),
            // It then grows in steps.
            "sustainedSchedulerBacklogTimeout=20s",
        ];
        self.submit_with(&settings.map(|setting| format!("spark.dynamicAllocation.{setting}")))
    }

    pub fn wake(&self) -> Result<()> {
        Ok(fs::remove_file(self.folder().join("idle"))?)
    }

    /// `extra` settings come last, and so win.
    pub fn submit_with(&self, extra: &[String]) -> Result<()> {
        let Self { site, name, queue, executors, executor_cpu, last } = self;
        fs::create_dir_all(self.folder())?;
        fs::set_permissions(self.folder(), fs::Permissions::from_mode(0o777))?;
        let settings = [
            format!("spark.kubernetes.driver.label.sparkyard.io/queue={queue}"),
            "spark.kubernetes.container.image=auto".to_owned(),
            format!("spark.kubernetes.namespace={NAMESPACE}"),
            format!("spark.kubernetes.authenticate.driver.serviceAccountName={NAMESPACE}"),
            format!("spark.kubernetes.driver.pod.name={name}"),
            // Its default is a DNS name.
            format!("spark.kubernetes.driver.master={}", site.api.url),
            format!("spark.kubernetes.executor.request.cores={executor_cpu}"),
            "spark.kubernetes.driver.request.cores=200m".to_owned(),
            "spark.driver.memory=512m".to_owned(),
            "spark.executor.memory=512m".to_owned(),
            // Every executor then has shuffle output to lose, and a task wherever that output is.
            "spark.scheduler.minRegisteredResourcesRatio=1".to_owned(),
            "spark.locality.wait=0".to_owned(),
            "spark.ui.enabled=false".to_owned(),
            "spark.kubernetes.submission.waitAppCompletion=false".to_owned(),
        ];
        let volumes = ["driver", "executor"].map(|role| {
            let volume = format!("spark.kubernetes.{role}.volumes.hostPath.job");
            [
                format!("{volume}.mount.path=/job"),
                format!("{volume}.options.path={}", self.folder().display()),
            ]
        });
        let settings = settings.iter().chain(volumes.as_flattened()).chain(extra);
        let mut command = site.client(&site.programs.spark_home.join("bin/spark-submit"));
        command
            .env("KUBECONFIG", site.dir.join(format!("pki/{USER}.kubeconfig")))
            .env("SPARK_HOME", &site.programs.spark_home)
            .env("JAVA_HOME", &site.programs.java_home)
            .env("JAVA_TOOL_OPTIONS", format!("{} -Djava.io.tmpdir=/run", images::JVM_OPTIONS))
            .args([
                "--master",
                &format!("k8s://{}", site.api.url),
                "--deploy-mode",
                "cluster",
                "--name",
                name,
            ])
            .args(settings.flat_map(|setting| ["--conf", setting]))
            .args([
                "--class",
                "SumOfSquares",
                &format!("local://{}", images::JOB_JAR),
                &last.to_string(),
                "/job",
            ]);
        output(&mut command).with_context(|| format!("cannot submit {name}"))?;
        self.check_admitted(&self.driver()?)?;
        site.report(&format!("{name}: submitted to {queue}, for {executors} x {executor_cpu} of executors"));
        Ok(())
    }

    pub fn check_admitted(&self, pod: &Value) -> Result<()> {
        let metadata = &pod["metadata"];
        let (queue, user) =
            (&metadata["labels"]["sparkyard.io/queue"], &metadata["annotations"]["sparkyard.io/user"]);
        let scheduler = &pod["spec"]["schedulerName"];
        ensure!(
            *queue == format!("root.{}", self.queue) && user == USER && scheduler == "sparkyard",
            "pod {} of {} has queue {queue}, user {user} and scheduler {scheduler}",
            metadata["name"],
            self.name
        );
        Ok(())
    }

    pub fn driver(&self) -> Result<Value> {
        self.site.api.get(&format!("{PODS}/{}", self.name))
    }

    /// Its executors' pods.
    pub fn executor_pods(&self) -> Result<Vec<Value>> {
        let driver = self.driver()?;
        let app = driver["metadata"]["labels"]["spark-app-selector"].as_str().unwrap_or_default();
        self.site.api.list(&format!("{PODS}?labelSelector=spark-role=executor,spark-app-selector={app}"))
    }

    /// Waits for a check of the driver pod to pass, and gives up at once if the driver fails.
    pub fn wait<T>(&self, goal: &str, mut check: impl FnMut(&Value) -> Result<T>) -> Result<T> {
        let outcome = retry(PATIENCE, || {
            let driver = self.driver()?;
            if driver["status"]["phase"] == "Failed" { Ok(None) } else { check(&driver).map(Some) }
        });
        outcome
            .and_then(|value| value.context("its driver failed; see its log in pods/"))
            .with_context(|| format!("{} did not {goal}", self.name))
    }

    /// Waits until each executor is in the middle of a task, and returns their pods' names.
    pub fn wait_for_tasks(&self) -> Result<Vec<String>> {
        self.wait("get a task onto each executor", |_| {
            let entries = fs::read_dir(self.folder())?.flatten();
            let mut names: Vec<_> = entries.map(|entry| entry.file_name().display().to_string()).collect();
            let pods = self.executor_pods()?;
            let stays = |pod: &&Value| pod["metadata"]["deletionTimestamp"].is_null();
            names.retain(|name| pods.iter().filter(stays).any(|pod| pod["metadata"]["name"] == *name));
            ensure!(names.len() == self.executors, "tasks run on {names:?}");
            Ok(names)
        })
    }

    /// The same, for executors that Sparkyard must have admitted.
    pub fn wait_until_busy(&self) -> Result<Vec<String>> {
        let names = self.wait_for_tasks()?;
        for name in &names {
            self.check_admitted(&self.site.api.get(&format!("{PODS}/{name}"))?)?;
        }
        self.site.report(&format!("{}: running tasks on {}", self.name, names.join(" and ")));
        Ok(names)
    }

    /// A figure that the driver prints at its end.
    pub fn result(&self, key: &str) -> Result<u64> {
        let (log, prefix) =
            (self.site.api.get(&format!("{PODS}/{}/log", self.name))?, format!("RESULT {key}="));
        let value = log.as_str().unwrap_or_default().lines().find_map(|line| line.strip_prefix(&prefix));
        Ok(value.with_context(|| format!("the log of {} has no line {prefix}", self.name))?.parse()?)
    }

    /// Lets the tasks end, checks the answer, and returns how many were lost with an executor.
    pub fn finish(&self) -> Result<u64> {
        fs::write(self.folder().join("go"), "")?;
        self.wait("succeed", |driver| {
            ensure!(driver["status"]["phase"] == "Succeeded", "its driver is {}", driver["status"]["phase"]);
            Ok(())
        })?;
        let (sum, lost, n) = (self.result("sum")?, self.result("lostTasks")?, self.last);
        let expected = n * (n + 1) * (2 * n + 1) / 6;
        ensure!(sum == expected, "{} gives {sum}, but the squares up to {n} add up to {expected}", self.name);
        self.site.report(&format!(
            "{}: the squares up to {n} add up to {sum}, correct; tasks lost: {lost}",
            self.name
        ));
        Ok(lost)
    }
}
