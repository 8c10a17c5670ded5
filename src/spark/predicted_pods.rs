//! Predicts the pods that Spark will send for a job that has not been submitted, as far as
//! admission looks at them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::annotations::{APP_ID_LABEL, APP_NAME_LABEL, ROLE_LABEL, VERSION_LABEL};
use super::conf::SparkConf;
use super::proxy_user::SPARK_USER;
use super::sizing;
use crate::json::{append, entry};
use crate::policy::names::app_name_label;
use crate::policy::{Role, from_yaml};
use crate::resources::{MEMORY, is_extended};

/// The pods of a job, as its settings describe them.
pub struct PredictedPods<'a> {
    pub settings: &'a BTreeMap<String, String>,
    pub spark_version: &'a str,
    pub id: &'a str,
    /// The user that Spark will name as the job's: see [`super::proxy_user`].
    pub proxy_user: Option<&'a str>,
}

impl PredictedPods<'_> {
    pub fn conf(&self) -> SparkConf {
        self.settings.iter().map(|(key, value)| (key.clone(), value.trim().to_owned())).collect()
    }

    /// The pod as Spark will send it. An error never quotes a setting's value, which could be a
    /// credential.
    pub fn pod(&self, role: Role, template: Option<&str>) -> Result<Value, String> {
        let conf = self.conf();
        let template = template.map(from_yaml::<Value>).transpose();
        let template =
            template.map_err(|_| format!("the {role} pod template is not a pod"))?.unwrap_or_default();
        let requests = conf.requests(role, self.spark_version).map_err(|bad| bad.to_string())?;
        let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "spec": template["spec"]});
        json_patch::merge(
            &mut pod,
            &json!({"spec": sizing::pod_spec(&conf, &template["spec"], role, &requests)}),
        );
        // What the template says beyond sizes and images matters to other admission controllers.
        for list in ["initContainers", "containers"] {
            for container in entry(&mut pod, &["spec", list]).as_array_mut().into_iter().flatten() {
                let mut written = template["spec"][list].as_array().into_iter().flatten();
                if let Some(mut whole) = written.find(|own| own["name"] == container["name"]).cloned() {
                    json_patch::merge(&mut whole, container);
                    *container = whole;
                }
            }
        }
        if let Some(own) = pod["spec"]["containers"].as_array_mut().and_then(|list| list.last_mut()) {
            complete(own, role, &conf);
            match (role, self.proxy_user) {
                (_, None) => {}
                (Role::Driver, Some(user)) => own["args"] = json!(["driver", "--proxy-user", user]),
                (Role::Executor, Some(user)) => {
                    append(&mut own["env"], json!({"name": SPARK_USER, "value": user}))
                }
            }
        }
        let account =
            |role: &str| conf.text(&format!("spark.kubernetes.authenticate.{role}.serviceAccountName"));
        if let Some(name) = account(role.as_str()).or(account("driver")) {
            pod["spec"]["serviceAccountName"] = name.into();
        }
        pod["spec"]["restartPolicy"] = "Never".into();
        pod["metadata"] = self.metadata(role, &conf, &template["metadata"]);
        Ok(pod)
    }

    fn metadata(&self, role: Role, conf: &SparkConf, template: &Value) -> Value {
        let mut metadata = json!({"name": format!("{}-{role}", self.id)});
        for (field, word) in [("labels", "label"), ("annotations", "annotation")] {
            for (key, value) in template[field].as_object().into_iter().flatten() {
                let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                *entry(&mut metadata, &[field, key]) = text.into();
            }
            for (key, value) in conf.below(&format!("spark.kubernetes.{role}.{word}.")) {
                let value = value.replace("{{APP_ID}}", self.id).replace("{{EXECUTOR_ID}}", "1");
                *entry(&mut metadata, &[field, key]) = value.into();
            }
        }
        let name = app_name_label(self.settings.get("spark.app.name").map_or("spark", String::as_str));
        for (key, value) in [
            (ROLE_LABEL, role.as_str()),
            (APP_ID_LABEL, self.id),
            (APP_NAME_LABEL, &name),
            (VERSION_LABEL, self.spark_version),
        ] {
            *entry(&mut metadata, &["labels", key]) = value.into();
        }
        metadata
    }
}

/// Gives Spark's own container its limits.
fn complete(container: &mut Value, role: Role, conf: &SparkConf) {
    let requests = container["resources"]["requests"].as_object().cloned().unwrap_or_default();
    for (name, amount) in requests.into_iter().filter(|(name, _)| name == MEMORY || is_extended(name)) {
        *entry(container, &["resources", "limits", &name]) = amount;
    }
    if let Some(cores) = conf.text(&format!("spark.kubernetes.{role}.limit.cores")) {
        *entry(container, &["resources", "limits", "cpu"]) = cores.into();
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::{ConfigMap, Pod};
    use serde::Deserialize;

    use super::*;
    use crate::spark::pod;
    use crate::testing::{recorded, recordings};

    #[test]
    fn the_prediction_matches_every_recorded_driver_without_a_template() {
        let mut compared = 0;
        for name in recordings(".driver-configmap").iter().filter(|name| !name.contains("pod-template")) {
            let object = |name: &str| recorded(name)["request"]["object"].take();
            let real = Pod::deserialize(object(&name.replace("-configmap", "-pod"))).unwrap();
            let conf = sizing::conf_in(&ConfigMap::deserialize(object(name)).unwrap()).unwrap();
            let settings = conf.below("").map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
            let predicted = PredictedPods {
                settings: &settings,
                spark_version: pod::label(&real, VERSION_LABEL).unwrap(),
                id: pod::label(&real, APP_ID_LABEL).unwrap(),
                proxy_user: None,
            };
            let made = Pod::deserialize(predicted.pod(Role::Driver, None).unwrap()).unwrap();
            assert_eq!(pod::requests(&made), pod::requests(&real), "{name}");
            assert_eq!(made.metadata.labels, real.metadata.labels, "{name}");
            assert!(pod::images(&made).eq(pod::images(&real)), "{name}");
            compared += 1;
        }
        assert!(compared >= 12, "{compared}");
    }

    #[test]
    fn a_bad_setting_is_named_by_its_own_key_and_without_its_value() {
        let settings = [("spark.driver.memory".to_owned(), "hunter2".to_owned())].into();
        let predicted =
            PredictedPods { settings: &settings, spark_version: "4.3.0", id: "a", proxy_user: None };
        assert_eq!(
            predicted.pod(Role::Driver, None).unwrap_err(),
            "spark.driver.memory has a value that Spark would not take"
        );
    }
}
