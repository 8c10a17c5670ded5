//! Predicts a job's executor pod from its configuration and template, as Spark and admission will make it.

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use serde::Deserialize;
use serde_json::{Value, json};

use super::annotations::PARTITION;
use super::conf::{BadSetting, SparkConf};
use super::volumes::{self, VolumeNodes};
use super::{patch, pod, terms};
use crate::allocator::{Job, Shape, Sizing, fewest_executors};
use crate::json::{append, entry};
use crate::policy::{AUTO, MinExecutors, Policy, Refusal, Role, Terms, from_yaml};
use crate::resources::{Resources, format_amount, is_extended};

pub const PROPERTIES_KEY: &str = "spark.properties";
pub const TEMPLATE_KEY: &str = "podspec-configmap-key";

#[derive(Debug, thiserror::Error)]
pub enum SizingError {
    #[error(transparent)]
    Setting(#[from] BadSetting),
    #[error("the executor pod template is not a pod")]
    Template,
    #[error(transparent)]
    Refused(#[from] Refusal),
}

pub fn conf_in(config_map: &ConfigMap) -> Option<SparkConf> {
    config_map.data.as_ref()?.get(PROPERTIES_KEY).map(|properties| SparkConf::parse(properties))
}

pub fn template_in(config_map: &ConfigMap) -> Option<&str> {
    config_map.data.as_ref()?.get(TEMPLATE_KEY).map(String::as_str)
}

/// The executor as admission will store it, and how many there will be.
pub fn predict(
    conf: &SparkConf,
    template: Option<&str>,
    spark_version: &str,
    terms: &Terms,
) -> Result<(Pod, Sizing), SizingError> {
    let (mut raw, written) = as_written(conf, template, spark_version)?;
    patch::apply_terms(&mut raw, &written, Role::Executor, terms)?;
    let executor = Pod::deserialize(&raw).map_err(|_| SizingError::Template)?;
    let (initial, most) = conf.executor_counts()?;
    let sizing = Sizing { initial, ..Sizing::of(shape_of(&executor), most) };
    Ok((executor, sizing))
}

fn shape_of(executor: &Pod) -> Shape {
    Shape::new(pod::spec_requests(executor), pod::constraints(executor))
}

/// The first executor as Spark will send it.
fn as_written(
    conf: &SparkConf,
    template: Option<&str>,
    spark_version: &str,
) -> Result<(Value, Pod), SizingError> {
    let template =
        template.map(from_yaml::<Value>).transpose().map_err(|_| SizingError::Template)?.unwrap_or_default();
    let requests = conf.requests(Role::Executor, spark_version)?;
    let mut raw = json!({"spec": pod_spec(conf, &template["spec"], Role::Executor, &requests)});
    let partition = conf.text(&format!("spark.kubernetes.executor.annotation.{PARTITION}"));
    if let Some(name) = partition.or(template["metadata"]["annotations"][PARTITION].as_str()) {
        *entry(&mut raw, &["metadata", "annotations", PARTITION]) = name.into();
    }
    let of_template = template["spec"]["volumes"].as_array().into_iter().flatten();
    let of_template = of_template.filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str());
    let of_conf = conf.below("spark.kubernetes.executor.volumes.persistentVolumeClaim.");
    let of_conf = of_conf.filter(|(key, name)| key.ends_with(".options.claimName") && *name != "OnDemand");
    for name in of_template.chain(of_conf.map(|(_, name)| name)) {
        let claim = json!({"claimName": name.replace("SPARK_EXECUTOR_ID", "1")});
        append(entry(&mut raw, &["spec", "volumes"]), json!({"name": "", "persistentVolumeClaim": claim}));
    }
    let pod = Pod::deserialize(&raw).map_err(|_| SizingError::Template)?;
    Ok((raw, pod))
}

/// The partition of a driver's executors and their terms there, as far as its configuration tells.
pub fn executor_terms(
    conf: &SparkConf,
    template: Option<&str>,
    job: &Job,
    policy: &Policy,
) -> Result<(String, Terms), Refusal> {
    let executor = as_written(conf, template, &job.conf.spark_version).map(|(_, pod)| pod);
    terms::of_executor(job, policy, &executor.unwrap_or_default())
}

/// A predicted executor's shape in the zones of its volumes.
pub fn with_volumes(executor: &Pod, nodes: &VolumeNodes) -> Shape {
    let mut raw = json!(executor);
    volumes::apply_zones(&mut raw["spec"], nodes);
    shape_of(Pod::deserialize(&raw).as_ref().unwrap_or(executor))
}

/// Assumes Spark's default executors, on the nodes that the driver may use, for a job whose configuration
/// cannot be read.
pub fn guess(driver: &Shape, terms: &Terms) -> Sizing {
    let predicted = predict(&SparkConf::default(), None, "", terms).map(|(_, sizing)| sizing);
    let sizing = predicted.unwrap_or_else(|_| Sizing::of(driver.clone(), 1));
    Sizing { executor: driver.resized(&sizing.executor.requests), guessed: true, ..sizing }
}

/// Refuses a job whose driver and first executors could never run together.
pub fn check_start(
    terms: &Terms,
    driver: &Resources,
    executor: &Resources,
    least: MinExecutors,
    counts: (u32, u32),
) -> Result<(), Refusal> {
    let count = fewest_executors(least, counts);
    let who_asks = format!("the driver and {count} executor{} request", if count == 1 { "" } else { "s" });
    terms.check_ceilings(&who_asks, &(driver + &executor.times(count)))
}

/// The spec that Spark builds from a template, with only the fields that affect size, nodes and images.
/// `requests` are those of Spark's own container.
pub fn pod_spec(conf: &SparkConf, template: &Value, role: Role, requests: &Resources) -> Value {
    let own_name = format!("spark-kubernetes-{role}");
    let containers = |list: &str| {
        let written = template[list].as_array().into_iter().flatten();
        written.map(|container| relevant_fields(container, &own_name)).collect::<Vec<_>>()
    };
    let mut others = containers("containers");
    let named = conf.text(&format!("spark.kubernetes.{role}.podTemplateContainerName"));
    let index = others.iter().position(|container| container["name"].as_str() == named).unwrap_or(0);
    let mut own = if others.is_empty() { json!({"name": own_name}) } else { others.remove(index) };
    *entry(&mut own, &["args"]) = json!([role.as_str()]);
    *entry(&mut own, &["env"]) = json!([{"name": "SPARK_APPLICATION_ID"}]);
    *entry(&mut own, &["image"]) = conf.image(role).unwrap_or(AUTO).into();
    let mut spec = json!({
        "initContainers": containers("initContainers"),
        "nodeName": template["nodeName"],
        "affinity": template["affinity"],
        "tolerations": template["tolerations"],
    });
    for (name, amount) in requests.iter() {
        *entry(&mut own, &["resources", "requests", name]) = format_amount(name, amount).into();
        // Many clusters add this toleration at admission. If this one does not, the job's first real
        // executor corrects the prediction.
        if is_extended(name) {
            append(
                entry(&mut spec, &["tolerations"]),
                json!({"key": name, "operator": "Exists", "effect": "NoSchedule"}),
            );
        }
    }
    let of_template = template["nodeSelector"]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, value)| (key.as_str(), as_text(value)));
    let of_role = format!("spark.kubernetes.{role}.node.selector.");
    let of_conf = conf.below("spark.kubernetes.node.selector.").chain(conf.below(&of_role));
    for (key, value) in of_template.chain(of_conf.map(|(key, value)| (key, value.into()))) {
        *entry(&mut spec, &["nodeSelector", key]) = value;
    }
    others.push(own);
    *entry(&mut spec, &["containers"]) = others.into();
    spec
}

/// A container as the API server will default it: a limit stands in for a missing request.
fn relevant_fields(container: &Value, default_name: &str) -> Value {
    let name = container["name"].as_str().unwrap_or(default_name);
    let mut relevant_fields = json!({"name": name, "image": container["image"], "restartPolicy": container["restartPolicy"], "ports": container["ports"]});
    for (from, to) in [("limits", "limits"), ("limits", "requests"), ("requests", "requests")] {
        for (resource, amount) in container["resources"][from].as_object().into_iter().flatten() {
            *entry(&mut relevant_fields, &["resources", to, resource]) = as_text(amount);
        }
    }
    relevant_fields
}

/// Spark reads `cpu: 1` and `spot: true` in a template as strings.
fn as_text(value: &Value) -> Value {
    if value.is_string() { value.clone() } else { value.to_string().into() }
}
