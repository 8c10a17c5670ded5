//! Predicts a job's executor pod from its configuration and template, as Spark and admission will make it.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use serde::Deserialize;
use serde_json::{Value, json};

use super::conf::{BadSetting, SparkConf};
use super::outfit::{self, append, entry};
use super::pod;
use crate::allocator::{Shape, Sizing};
use crate::policy::{AUTO, Refusal, Role, Terms, from_yaml};
use crate::resources::{format_amount, is_extended};

const PROPERTIES_KEY: &str = "spark.properties";
const TEMPLATE_KEY: &str = "podspec-configmap-key";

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
    let template =
        template.map(from_yaml::<Value>).transpose().map_err(|_| SizingError::Template)?.unwrap_or_default();
    let mut raw = json!({"spec": executor_spec(conf, &template["spec"], spark_version)?});
    let read = |raw: &Value| Pod::deserialize(raw).map_err(|_| SizingError::Template);
    let written = read(&raw)?;
    outfit::apply(&mut raw, &written, Role::Executor, terms)?;
    let executor = read(&raw)?;
    let (initial, most) = conf.executor_counts()?;
    let shape =
        Shape { requests: pod::spec_requests(&executor), constraints: Arc::new(pod::constraints(&executor)) };
    Ok((executor, Sizing { executor: shape, initial, most, guessed: false }))
}

/// Spark's default executors, for a job whose configuration cannot be had. They go where `driver` may.
pub fn guess(driver: &Shape, terms: &Terms) -> Sizing {
    let predicted = predict(&SparkConf::default(), None, "", terms).map(|(_, sizing)| sizing);
    let sizing =
        predicted.unwrap_or_else(|_| Sizing { executor: driver.clone(), initial: 1, most: 1, guessed: true });
    Sizing {
        executor: Shape { constraints: driver.constraints.clone(), ..sizing.executor },
        guessed: true,
        ..sizing
    }
}

/// Only the parts of the template that bear on size, place and images.
fn executor_spec(conf: &SparkConf, template: &Value, spark_version: &str) -> Result<Value, BadSetting> {
    let containers =
        |list: &str| template[list].as_array().into_iter().flatten().map(essentials).collect::<Vec<_>>();
    let mut others = containers("containers");
    let named = conf.text("spark.kubernetes.executor.podTemplateContainerName");
    let index = others.iter().position(|container| container["name"].as_str() == named).unwrap_or(0);
    let mut own =
        if others.is_empty() { json!({"name": "spark-kubernetes-executor"}) } else { others.remove(index) };
    *entry(&mut own, &["args"]) = json!(["executor"]);
    *entry(&mut own, &["env"]) = json!([{"name": "SPARK_APPLICATION_ID"}]);
    *entry(&mut own, &["image"]) = conf.executor_image().unwrap_or(AUTO).into();
    let mut spec = json!({
        "initContainers": containers("initContainers"),
        "nodeName": template["nodeName"],
        "affinity": {"nodeAffinity": template["affinity"]["nodeAffinity"]},
        "tolerations": template["tolerations"],
    });
    for (name, amount) in conf.executor_requests(spark_version)?.iter() {
        *entry(&mut own, &["resources", "requests", name]) = format_amount(name, amount).into();
        // Many clusters add this toleration at admission; a real executor corrects the hold if not.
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
    let of_conf = conf
        .below("spark.kubernetes.node.selector.")
        .chain(conf.below("spark.kubernetes.executor.node.selector."));
    for (key, value) in of_template.chain(of_conf.map(|(key, value)| (key, value.into()))) {
        *entry(&mut spec, &["nodeSelector", key]) = value;
    }
    others.push(own);
    *entry(&mut spec, &["containers"]) = others.into();
    Ok(spec)
}

/// A container as the API server will default it: a limit stands in for a missing request.
fn essentials(container: &Value) -> Value {
    let name = container["name"].as_str().unwrap_or("spark-kubernetes-executor");
    let mut essentials =
        json!({"name": name, "image": container["image"], "restartPolicy": container["restartPolicy"]});
    for (from, to) in [("limits", "limits"), ("limits", "requests"), ("requests", "requests")] {
        for (resource, amount) in container["resources"][from].as_object().into_iter().flatten() {
            *entry(&mut essentials, &["resources", to, resource]) = as_text(amount);
        }
    }
    essentials
}

/// Spark reads `cpu: 1` and `spot: true` in a template as strings.
fn as_text(value: &Value) -> Value {
    if value.is_string() { value.clone() } else { value.to_string().into() }
}
