//! Plays one job's spark-submit and driver, and fails if anything else ends the driver.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::common::{PATIENCE, is_admitted, text};
use super::nodes;
use super::shared::Shared;
use crate::api::{Api, pod_path};
use crate::retry;
use crate::spark::{self, PODS};

pub(super) struct Driver<'a> {
    shared: &'a Shared,
    /// As last seen.
    pod: Value,
    cpu: &'static str,
    /// What its configuration, as stored, names for executors.
    image: String,
    created: u32,
}

/// Gives a pod of the load its size and its tolerations.
pub(super) fn sized(mut pod: Value, cpu: &str) -> Value {
    pod["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": cpu}});
    pod["spec"]["tolerations"] = nodes::short_tolerations();
    pod
}

/// Calls until the API server answers; `None` if it has no such object.
fn insist(call: impl Fn() -> Result<Value>) -> Result<Option<Value>> {
    retry(PATIENCE, || match call() {
        Err(error) if error.to_string().starts_with("404") => Ok(None),
        answer => answer.map(Some),
    })
}

fn executor_image(api: &Api, driver: &Value) -> Result<String> {
    let name = text(&driver["spec"]["volumes"][0]["configMap"]["name"]);
    let map = retry(PATIENCE, || api.get(&format!("/api/v1/namespaces/spark/configmaps/{name}")))?;
    let setting = |key: &str| {
        text(&map["data"]["spark.properties"]).lines().rev().find_map(|line| line.strip_prefix(key))
    };
    let image = setting("spark.kubernetes.executor.container.image=")
        .or(setting("spark.kubernetes.container.image="));
    Ok(image.with_context(|| format!("{name} names no image"))?.to_owned())
}

impl<'a> Driver<'a> {
    /// `None` if the submission fails, as it must while Sparkyard is down.
    pub fn submit(
        shared: &'a Shared,
        queue: &str,
        id: u64,
        cpu: &'static str,
        executors: usize,
    ) -> Result<Option<Self>> {
        let pod = sized(spark::driver(&format!("{queue}-{id:x}"), queue), cpu);
        let properties =
            format!("spark.executor.instances={executors}\nspark.kubernetes.executor.request.cores={cpu}\n");
        let Ok(pod) = spark::submit(&shared.api.as_user("alice", &[]), &pod, &properties) else {
            // The driver may exist all the same, and then spark-submit deletes it.
            return insist(|| shared.api.delete(&pod_path(&pod))).map(|_| None);
        };
        ensure!(is_admitted(&pod), "driver {} missed the webhook", pod["metadata"]["name"]);
        Ok(Some(Self { shared, image: executor_image(&shared.api, &pod)?, pod, cpu, created: 0 }))
    }

    fn name(&self) -> &str {
        text(&self.pod["metadata"]["name"])
    }

    fn update(&mut self, pod: Option<Value>) -> Result<()> {
        let pod = pod.filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        self.pod = pod.with_context(|| format!("job {} is lost: its driver was deleted", self.name()))?;
        ensure!(self.pod["status"]["phase"] != "Failed", "job {} is lost: its driver failed", self.name());
        Ok(())
    }

    /// Whether the driver runs, on a node that is not away.
    pub fn is_running(&mut self) -> Result<bool> {
        self.update(insist(|| self.shared.api.get(&pod_path(&self.pod)))?)?;
        Ok(self.shared.is_working(&self.pod))
    }

    fn executors_path(&self) -> String {
        format!("{PODS}?labelSelector=spark-role=executor,spark-app-selector={}", self.name())
    }

    /// Those that are not being deleted, from the API server's cache.
    pub fn executors(&self) -> Result<Vec<Value>> {
        let path = format!("{}&resourceVersion=0", self.executors_path());
        let mut pods = retry(PATIENCE, || self.shared.api.list(&path))?;
        pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        Ok(pods)
    }

    pub fn add_executor(&mut self) -> Result<()> {
        self.created += 1;
        let mut pod = sized(spark::executor(&self.pod, self.created), self.cpu);
        pod["spec"]["containers"][0]["image"] = self.image.as_str().into();
        self.shared.create_executor(&self.shared.api.as_pod(&self.pod), &pod)
    }

    pub fn drop_executor(&self, pod: &Value) -> Result<()> {
        insist(|| self.shared.api.as_pod(&self.pod).delete(&pod_path(pod))).map(drop)
    }

    pub fn finish(mut self) -> Result<()> {
        let api = &self.shared.api;
        insist(|| api.as_pod(&self.pod).delete(&self.executors_path()))?;
        self.update(insist(|| spark::finish(api, &self.pod, "Succeeded"))?)
    }
}
