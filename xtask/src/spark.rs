//! Plays Spark's part: submits jobs as spark-submit does, and runs their drivers' logic.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::api::{Api, pod_path};

/// The namespace of the jobs, and the name of their drivers' service account.
pub const NAMESPACE: &str = "spark";
/// The path of that namespace's pods.
pub const PODS: &str = "/api/v1/namespaces/spark/pods";

/// Creates the namespace, in which every authenticated user may edit.
pub fn create_namespace(admin: &Api) -> Result<()> {
    admin.post("/api/v1/namespaces", &json!({"metadata": {"name": NAMESPACE}}))?;
    admin.post("/api/v1/namespaces/spark/serviceaccounts", &json!({"metadata": {"name": NAMESPACE}}))?;
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "edit"});
    let binding = json!({"metadata": {"name": "edit"}, "roleRef": role, "subjects": [{"kind": "Group", "name": "system:authenticated"}]});
    admin.post("/apis/rbac.authorization.k8s.io/v1/namespaces/spark/rolebindings", &binding)?;
    crate::retry(Duration::from_secs(30), || {
        admin.as_user("anyone", &[]).get("/api/v1/namespaces/spark/serviceaccounts/default")
    })
    .map(drop)
}

/// A pod with Spark's default size: one core and 1408Mi.
pub fn pod(role: &str, name: &str, app: &str) -> Value {
    json!({
        "metadata": {
            "name": name,
            "namespace": NAMESPACE,
            "labels": {"spark-role": role, "spark-app-selector": app, "spark-app-name": app, "spark-version": "4.3.0"},
        },
        "spec": {
            "restartPolicy": "Never",
            "serviceAccountName": NAMESPACE,
            "containers": [{
                "name": format!("spark-kubernetes-{role}"),
                "image": "auto",
                "args": [role],
                "env": [{"name": "SPARK_APPLICATION_ID", "value": app}],
                "resources": {"requests": {"cpu": "1", "memory": "1408Mi"}, "limits": {"memory": "1408Mi"}},
            }],
        },
    })
}

/// The owner references of an object that belongs to this driver.
pub fn owned_by(driver: &Value) -> Value {
    json!([{"apiVersion": "v1", "kind": "Pod", "name": driver["metadata"]["name"], "uid": driver["metadata"]["uid"], "controller": true}])
}

/// A driver that mounts the ConfigMap which [`submit`] creates.
pub fn driver(app: &str, queue: &str) -> Value {
    let mut driver = pod("driver", app, app);
    driver["metadata"]["labels"]["sparkyard.io/queue"] = queue.into();
    driver["spec"]["volumes"] = json!([{"name": "spark-conf-volume-driver", "configMap": {"name": format!("spark-drv-{app}-conf-map")}}]);
    driver
}

/// The executor with this number of a driver that exists.
pub fn executor(driver: &Value, number: u32) -> Value {
    let app = driver["metadata"]["labels"]["spark-app-selector"].as_str().unwrap_or_default();
    let mut executor = pod("executor", &format!("{app}-exec-{number}"), app);
    executor["metadata"]["ownerReferences"] = owned_by(driver);
    executor
}

/// Creates a driver and then its ConfigMap, and returns the driver as stored.
pub fn submit(user: &Api, driver: &Value, properties: &str) -> Result<Value> {
    let driver = user.post(PODS, driver)?;
    let metadata = json!({"name": driver["spec"]["volumes"][0]["configMap"]["name"], "ownerReferences": owned_by(&driver)});
    let properties = format!("spark.kubernetes.container.image=auto\n{properties}");
    user.post(
        "/api/v1/namespaces/spark/configmaps",
        &json!({"metadata": metadata, "data": {"spark.properties": properties}}),
    )?;
    Ok(driver)
}

/// Sets a pod's phase, as its kubelet would when it ends.
pub fn finish(admin: &Api, pod: &Value, phase: &str) -> Result<Value> {
    admin.patch(&format!("{}/status", pod_path(pod)), &json!({"status": {"phase": phase}}))
}

struct Job {
    executors: usize,
    /// In executor-seconds.
    work_left: f64,
    created: u32,
}

/// Jobs that keep their executors wanted, replace lost ones, and end when their work is done.
pub struct Jobs {
    admin: Api,
    by_name: HashMap<String, Job>,
    last_step: Instant,
}

impl Jobs {
    /// No jobs yet.
    pub fn new(admin: &Api) -> Self {
        Self { admin: admin.clone(), by_name: HashMap::new(), last_step: Instant::now() }
    }

    /// Submits a job of `work` executor-seconds.
    pub fn submit(&mut self, user: &str, name: &str, queue: &str, executors: usize, work: f64) -> Result<()> {
        let submitted = submit(
            &self.admin.as_user(user, &[]),
            &driver(name, queue),
            &format!("spark.executor.instances={executors}"),
        );
        // After an error, the driver may exist all the same.
        let is_absent = |error: anyhow::Error| error.to_string().starts_with("404");
        if submitted.is_ok()
            || !crate::retry(Duration::from_secs(120), || {
                self.admin
                    .get(&format!("{PODS}/{name}"))
                    .map(|_| false)
                    .or_else(|error| is_absent(error).then_some(true).context("the API server is down"))
            })?
        {
            self.by_name.insert(name.to_owned(), Job { executors, work_left: work, created: 0 });
        }
        submitted.map(drop)
    }

    /// How many jobs have not finished.
    pub fn unfinished(&self) -> usize {
        self.by_name.len()
    }

    /// Does what the running drivers would have done since the last step.
    pub fn step(&mut self) -> Result<()> {
        let seconds = std::mem::replace(&mut self.last_step, Instant::now()).elapsed().as_secs_f64();
        let pods = self.admin.list(&format!("{PODS}?fieldSelector=status.phase!=Succeeded"))?;
        let is_running = |pod: &Value| pod["status"]["phase"] == "Running";
        for driver in
            pods.iter().filter(|pod| pod["metadata"]["labels"]["spark-role"] == "driver" && is_running(pod))
        {
            let name = driver["metadata"]["name"].as_str().unwrap_or_default();
            let Some(job) = self.by_name.get_mut(name) else { continue };
            let executors: Vec<_> = pods
                .iter()
                .filter(|pod| pod["metadata"]["ownerReferences"][0]["uid"] == driver["metadata"]["uid"])
                .collect();
            job.work_left -= seconds * executors.iter().filter(|pod| is_running(pod)).count() as f64;
            let api = self.admin.as_pod(driver);
            if job.work_left <= 0.0 {
                api.delete(&format!("{PODS}?labelSelector=spark-role=executor,spark-app-selector={name}"))?;
                crate::retry(Duration::from_secs(120), || finish(&self.admin, driver, "Succeeded"))?;
                self.by_name.remove(name);
                continue;
            }
            for _ in executors.len()..job.executors {
                job.created += 1;
                api.post(PODS, &executor(driver, job.created))?;
            }
        }
        Ok(())
    }
}
