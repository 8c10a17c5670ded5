//! A large cluster as JSON: 5,000 nodes, 1,000 queues and 10,000 running applications of 15 recorded pods.

use anyhow::Result;
use serde_json::{Value, json};

use super::recorded;
use crate::allocator::{Grant, Time};
use crate::policy::{DEFAULT_PARTITION, Policy, Role};
use crate::spark::annotations::{self, encode};

pub const PODS_PER_APP: u64 = 15;
/// The requests of the recorded driver and its executors.
pub const MILLICORES_PER_APP: u64 = 100 + 1500 * (PODS_PER_APP - 1);
const LEAVES_PER_PARENT: u64 = 10;

pub struct World {
    pub nodes: u64,
    pub apps: u64,
    pub policy: String,
    parents: u64,
    /// A driver's and an executor's JSON, in which every other piece is the name of a blank.
    templates: [Vec<String>; 2],
}

/// A pod as the API server has it once it is admitted, granted and running. Blanks stand between `§`.
fn template(role: Role, policy: &Policy, is_whole: bool) -> Result<Vec<String>> {
    let mut pod = recorded(&format!("spark-4.3.0/python.{}-pod", role.as_str()))?["request"]["object"].take();
    let (now, driver) = (k8s_openapi::jiff::Timestamp::now(), "§app§-9213-47b9-b6d3-000000000000");
    let metadata = &mut pod["metadata"];
    metadata["name"] = "pythonpi-e16532a2§app§-exec-§member§".into();
    metadata["uid"] = "§app§-9213-47b9-b6d3-§member§".into();
    metadata["resourceVersion"] = "§version§".into();
    metadata["creationTimestamp"] = format!("{now:.0}").into();
    metadata["labels"][annotations::APP_ID_LABEL] = "spark-f911065f8dea492aa4dd4a94§app§".into();
    metadata["labels"][annotations::QUEUE_LABEL] = "§queue§".into();
    metadata["annotations"] = json!({
        annotations::USER: "user-§user§",
        annotations::SUBMITTED: format!("{now:.6}"),
        annotations::GRANTED: encode(&Grant::at(Time::from_millis(now.as_millisecond()))),
    });
    if role == Role::Driver {
        let terms = policy.terms("root.team-0.queue-0", DEFAULT_PARTITION, Role::Executor, "4.3.0");
        metadata["annotations"][annotations::EXECUTOR_TERMS] = encode(&terms).into();
    } else {
        metadata["annotations"][annotations::DRIVER] = driver.into();
        metadata["ownerReferences"][0]["uid"] = driver.into();
    }
    if !is_whole {
        pod["metadata"]["managedFields"].take();
        let container = &mut pod["spec"]["containers"][0];
        (container["env"], container["volumeMounts"]) =
            (json!([{"name": "SPARK_APPLICATION_ID"}]), json!([]));
    }
    let container = pod["spec"]["containers"][0].clone();
    (pod["spec"]["nodeName"], pod["spec"]["schedulerName"]) = ("§node§".into(), "sparkyard".into());
    pod["status"] = recorded("spark-4.3.0/status.executor-evicted")?["status"].take();
    pod["status"]["phase"] = "Running".into();
    let status = &mut pod["status"]["containerStatuses"][0];
    status["state"] = json!({"running": {"startedAt": format!("{now:.0}")}});
    status["allocatedResources"] = container["resources"]["requests"].clone();
    (status["name"], status["resources"]) = (container["name"].clone(), container["resources"].clone());
    Ok(pod.to_string().split('§').map(str::to_owned).collect())
}

impl World {
    pub fn new(scale: f64) -> Result<Self> {
        Self::build(scale, true)
    }

    /// Its pods lack the bulk that Sparkyard leaves out when it reads protobuf.
    pub fn as_watched(scale: f64) -> Result<Self> {
        Self::build(scale, false)
    }

    fn build(scale: f64, is_whole: bool) -> Result<Self> {
        let scaled = |full: f64| ((full * scale).round() as u64).max(1);
        let parents = scaled(100.0);
        let leaves: Vec<_> =
            (0..LEAVES_PER_PARENT).map(|leaf| json!({"name": format!("queue-{leaf}")})).collect();
        let queues: Vec<Value> =
            (0..parents).map(|parent| json!({"name": format!("team-{parent}"), "queues": leaves})).collect();
        let policy = json!({"version": 1, "queues": queues}).to_string();
        let parsed = Policy::parse(&policy)?;
        let templates =
            [template(Role::Driver, &parsed, is_whole)?, template(Role::Executor, &parsed, is_whole)?];
        Ok(Self { nodes: scaled(5000.0), apps: scaled(10_000.0), policy, parents, templates })
    }

    pub fn node_name(index: u64) -> String {
        format!("ip-10-0-{}-{}.eu-west-1.compute.internal", index / 250, index % 250)
    }

    pub fn node(&self, index: u64) -> String {
        let name = Self::node_name(index);
        let labels = json!({
            "kubernetes.io/hostname": name,
            "kubernetes.io/os": "linux",
            "kubernetes.io/arch": "amd64",
            "node.kubernetes.io/instance-type": "large",
            "topology.kubernetes.io/region": "eu-west-1",
            "topology.kubernetes.io/zone": format!("eu-west-1{}", index % 3),
        });
        let size = json!({"cpu": "64", "memory": "512Gi", "pods": "110", "ephemeral-storage": "1Ti"});
        let status = json!({"allocatable": size, "conditions": [{"type": "Ready", "status": "True"}]});
        json!({"metadata": {"name": name, "labels": labels}, "status": status}).to_string()
    }

    /// Pod 0 is the first application's driver. An application past the last takes the place of the
    /// one that is `apps` before it, and the pod's version is the number of those that have done so.
    pub fn pod(&self, index: u64, version: u64) -> String {
        let (app, member) = (index / PODS_PER_APP, index % PODS_PER_APP);
        let (place, template) = (app % self.apps, &self.templates[usize::from(member > 0)]);
        let mut text = String::with_capacity(16 << 10);
        for (position, piece) in template.iter().enumerate() {
            match piece.as_str() {
                literal if position % 2 == 0 => text += literal,
                "app" => text += &format!("{app:08x}"),
                "member" => text += &format!("{member:012}"),
                "user" => text += &(place % 500).to_string(),
                "version" => text += &version.to_string(),
                "node" => text += &Self::node_name((place * PODS_PER_APP + member) % self.nodes),
                _ => {
                    let leaf = place / self.parents % LEAVES_PER_PARENT;
                    text += &format!("root.team-{}.queue-{leaf}", place % self.parents);
                }
            }
        }
        text
    }

    pub fn pods_of(&self, app: u64) -> impl DoubleEndedIterator<Item = String> {
        (app * PODS_PER_APP..(app + 1) * PODS_PER_APP).map(|index| self.pod(index, 0))
    }
}
