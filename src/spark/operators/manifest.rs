//! Reads a resource as the Spark configuration that its operator will make of it, and predicts its pods.
//!
//! Settings are laid over one another in the operator's own order, and each remembers its field.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::kind::ResourceKind;
use crate::json::{append, at, entry};
use crate::policy::Role;
use crate::resources::Resources;
use crate::spark::annotations::{APP_NAME_LABEL, KUEUE_QUEUE_LABEL, QUEUE_LABEL, SETTABLE, VERSION_LABEL};
use crate::spark::conf::{BadSetting, SparkConf};
use crate::spark::pod::is_other_scheduler;
use crate::spark::sizing;

pub(super) const IMAGE: &str = "spark.kubernetes.container.image";
pub(super) const ROLES: [Role; 2] = [Role::Driver, Role::Executor];
const LONGEST_APP_NAME: usize = 63;

pub(super) fn key(role: Role, rest: &str) -> String {
    format!("spark.kubernetes.{role}.{rest}")
}

#[derive(Debug, Clone)]
pub struct Setting {
    pub value: String,
    /// Where the resource has it, as in `spec.driver.memory`.
    pub field: String,
}

pub struct Manifest<'a> {
    pub kind: ResourceKind,
    pub(super) resource: &'a Value,
    pub(super) spec: &'a Value,
    pub(super) settings: BTreeMap<String, Setting>,
}

impl<'a> Manifest<'a> {
    pub fn read(kind: ResourceKind, resource: &'a Value) -> Self {
        let mut manifest =
            Self { kind, resource, spec: at(resource, kind.spec_path()), settings: BTreeMap::new() };
        // Operators copy little of a resource's own metadata to its pods, so Sparkyard does. These come
        // first, so that any other setting overrides them.
        manifest
            .take(&key(Role::Driver, &format!("label.{QUEUE_LABEL}")), &["batchSchedulerOptions", "queue"]);
        manifest.take_metadata(Role::Driver, "label", |name| name == QUEUE_LABEL);
        manifest.take_metadata(Role::Driver, "annotation", |name| SETTABLE.contains(&name));
        match kind {
            ResourceKind::Kubeflow | ResourceKind::Schedule => manifest.read_kubeflow(),
            ResourceKind::Connect => manifest.read_connect(),
            ResourceKind::Apache => manifest.read_apache(),
        }
        manifest
    }

    /// The name of a field below the application's spec.
    pub(super) fn field(&self, path: &[&str]) -> String {
        [self.kind.spec_path(), path].concat().join(".")
    }

    fn read_kubeflow(&mut self) {
        ROLES.into_iter().for_each(|role| self.take_template_metadata(role));
        self.take(IMAGE, &["image"]);
        self.take("spark.kubernetes.memoryOverheadFactor", &["memoryOverheadFactor"]);
        self.take_all("", &["sparkConf"]);
        self.take_all("spark.kubernetes.node.selector.", &["nodeSelector"]);
        for role in ROLES {
            let part = self.part(role);
            self.take(&key(role, "container.image"), &["image"]);
            self.take(&key(role, "container.image"), &[part, "image"]);
            self.take(&key(role, "request.cores"), &[part, "coreRequest"]);
            self.take_metadata(role, "label", |_| true);
            self.take_all(&key(role, "label."), &[part, "labels"]);
            self.take_all(&key(role, "annotation."), &[part, "annotations"]);
            // The operator's webhook adds these two.
            self.take_all(&key(role, "node.selector."), &[part, "nodeSelector"]);
            let gpu = self.spec[part]["gpu"]["name"].as_str().and_then(|name| name.split_once('/'));
            if let Some((vendor, device)) = gpu {
                self.imply(&format!("spark.{role}.resource.{device}.vendor"), vendor);
                self.take(&format!("spark.{role}.resource.{device}.amount"), &[part, "gpu", "quantity"]);
            }
        }
        self.take_kubeflow_sizes();
        match self.spec["mainApplicationFile"].as_str().and_then(|file| file.rsplit_once('.')) {
            Some((_, "py")) => self.imply("spark.kubernetes.resource.type", "python"),
            Some((_, "R" | "r")) => self.imply("spark.kubernetes.resource.type", "r"),
            _ => {}
        }
    }

    fn read_connect(&mut self) {
        self.take_template_metadata(Role::Executor);
        self.take(IMAGE, &["image"]);
        self.name_containers();
        self.take_template_image(Role::Executor);
        self.take_all("", &["sparkConf"]);
        self.take_kubeflow_sizes();
        // The server's pod is its template, not one that Spark builds.
        self.take_template_metadata(Role::Driver);
        self.settings.remove(&key(Role::Driver, "container.image"));
        self.take(&key(Role::Driver, "container.image"), &["image"]);
        self.take_template_image(Role::Driver);
    }

    fn read_apache(&mut self) {
        ROLES.into_iter().for_each(|role| self.take_template_metadata(role));
        self.take_all("", &["sparkConf"]);
        let has = |files: &str| self.spec[files].as_str().is_some_and(|files| !files.is_empty());
        let kinds = [("jars", "java"), ("pyFiles", "python"), ("sparkRFiles", "r")];
        if let Some((_, kind)) = kinds.into_iter().find(|(files, _)| has(files)) {
            self.imply("spark.kubernetes.resource.type", kind);
        }
    }

    fn name_containers(&mut self) {
        for role in ROLES {
            self.imply(&key(role, "podTemplateContainerName"), &format!("spark-kubernetes-{role}"));
        }
    }

    fn take_kubeflow_sizes(&mut self) {
        for role in ROLES {
            for name in ["cores", "memory", "memoryOverhead", "instances"] {
                self.take(&format!("spark.{role}.{name}"), &[self.part(role), name]);
            }
        }
        self.name_containers();
        if self.spec["dynamicAllocation"]["enabled"] == true {
            for name in ["enabled", "initialExecutors", "minExecutors", "maxExecutors"] {
                self.take(&format!("spark.dynamicAllocation.{name}"), &["dynamicAllocation", name]);
            }
        }
    }

    fn set(&mut self, key: String, value: &Value, field: String) {
        let value = match value {
            Value::String(text) if !text.trim().is_empty() => text.trim().to_owned(),
            Value::Number(_) | Value::Bool(_) => value.to_string(),
            _ => return,
        };
        self.settings.insert(key, Setting { value, field });
    }

    fn imply(&mut self, key: &str, value: &str) {
        self.set(key.to_owned(), &value.into(), self.field(&[]));
    }

    fn take(&mut self, key: &str, path: &[&str]) {
        self.set(key.to_owned(), at(self.spec, path), self.field(path));
    }

    fn take_all(&mut self, prefix: &str, path: &[&str]) {
        let field = self.field(path);
        for (name, value) in at(self.spec, path).as_object().into_iter().flatten() {
            self.set(format!("{prefix}{name}"), value, format!("{field}[{name}]"));
        }
    }

    /// Takes settings from the resource's own metadata. `noun` is `label` or `annotation`.
    fn take_metadata(&mut self, role: Role, noun: &str, is_wanted: impl Fn(&str) -> bool) {
        let all = self.resource["metadata"][format!("{noun}s")].as_object().into_iter().flatten();
        for (name, value) in all.filter(|(name, _)| is_wanted(name)) {
            self.set(key(role, &format!("{noun}.{name}")), value, format!("metadata.{noun}s[{name}]"));
        }
    }

    fn take_template_metadata(&mut self, role: Role) {
        let [part, template] = self.template_path(role);
        self.take_all(&key(role, "label."), &[part, template, "metadata", "labels"]);
        self.take_all(&key(role, "annotation."), &[part, template, "metadata", "annotations"]);
    }

    fn take_template_image(&mut self, role: Role) {
        if let Some(image) = self.template_image(role) {
            self.settings.insert(key(role, "container.image"), image);
        }
    }

    pub(super) fn part(&self, role: Role) -> &'static str {
        match (self.kind, role) {
            (ResourceKind::Apache, Role::Driver) => "driverSpec",
            (ResourceKind::Apache, Role::Executor) => "executorSpec",
            (ResourceKind::Connect, Role::Driver) => "server",
            _ => role.as_str(),
        }
    }

    pub(super) fn template_path(&self, role: Role) -> [&'static str; 2] {
        [self.part(role), if self.kind == ResourceKind::Apache { "podTemplateSpec" } else { "template" }]
    }

    fn template(&self, role: Role) -> &'a Value {
        &at(self.spec, &self.template_path(role))["spec"]
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.settings.get(key).map(|setting| setting.value.as_str())
    }

    /// The index of Spark's own container in the template: the one that is named, else the first.
    pub(super) fn own_container(&self, role: Role) -> usize {
        let named = self.get(&key(role, "podTemplateContainerName"));
        let mut containers = self.template(role)["containers"].as_array().into_iter().flatten();
        containers.position(|container| container["name"].as_str() == named).unwrap_or(0)
    }

    /// The image of Spark's container in the pod template. Spark replaces it with the image in its
    /// configuration, and fails if that has none.
    pub(super) fn template_image(&self, role: Role) -> Option<Setting> {
        let (index, [part, template]) = (self.own_container(role), self.template_path(role));
        let image = self.template(role)["containers"][index]["image"].as_str().filter(|it| !it.is_empty())?;
        let field = format!("{}[{index}].image", self.field(&[part, template, "spec", "containers"]));
        Some(Setting { value: image.to_owned(), field })
    }

    pub(super) fn image(&self, role: Role) -> Option<&Setting> {
        self.settings.get(&key(role, "container.image")).or(self.settings.get(IMAGE))
    }

    /// Whether the driver also has a template that only the operator can read.
    pub fn is_partial(&self) -> bool {
        self.template(Role::Driver).is_null() && self.get(&key(Role::Driver, "podTemplateFile")).is_some()
    }

    pub fn spark_version(&self) -> &'a str {
        let version = self.spec.get("runtimeVersions").unwrap_or(self.spec);
        version["sparkVersion"].as_str().unwrap_or_default()
    }

    /// A pod's `label`s, `annotation`s or `node.selector`, as far as the resource sets them.
    pub fn entries(&self, role: Role, noun: &str) -> impl Iterator<Item = (&str, &Setting)> {
        let prefix = key(role, &format!("{noun}."));
        self.settings.iter().filter_map(move |(key, setting)| Some((key.strip_prefix(&prefix)?, setting)))
    }

    /// Whether the resource asks for another scheduler than `ours`, or for Kueue.
    pub fn names_other_scheduler(&self, ours: Option<&str>) -> bool {
        let of_spec = [
            &self.spec["batchScheduler"],
            &self.spec[self.part(Role::Driver)]["schedulerName"],
            &self.template(Role::Driver)["schedulerName"],
        ];
        let of_conf =
            [self.get("spark.kubernetes.scheduler.name"), self.get(&key(Role::Driver, "scheduler.name"))];
        let mut names = of_spec.into_iter().map(Value::as_str).chain(of_conf).flatten();
        names.any(|name| is_other_scheduler(name, ours))
            || !self.resource["metadata"]["labels"][KUEUE_QUEUE_LABEL].is_null()
    }

    /// The queue that a label names. `batchSchedulerOptions.queue` does not count, as it may be meant for
    /// another scheduler.
    pub fn queue_label(&self) -> Option<&Setting> {
        let queue = self.settings.get(&key(Role::Driver, &format!("label.{QUEUE_LABEL}")));
        queue.filter(|queue| !queue.field.ends_with("batchSchedulerOptions.queue"))
    }

    /// Whether the job is another scheduler's.
    pub fn is_foreign(&self, ours: Option<&str>) -> bool {
        self.names_other_scheduler(ours) && self.queue_label().is_none()
    }

    /// The driver's `spark-app-name`. For a schedule, 0 stands in for the time that each run has in its
    /// name.
    fn app_name(&self) -> String {
        let name = super::stamp::name_of(self.resource);
        let name = match self.kind {
            ResourceKind::Schedule => format!("{name}-0"),
            ResourceKind::Apache if self.get("spark.app.name").is_none() => "spark".to_owned(),
            ResourceKind::Connect => String::new(),
            _ => name.to_owned(),
        };
        name.replace('.', "-").chars().take(LONGEST_APP_NAME).collect()
    }

    pub fn conf(&self) -> SparkConf {
        let value = |setting: &Setting| setting.value.replace("{{SPARK_VERSION}}", self.spark_version());
        self.settings.iter().map(|(key, setting)| (key.clone(), value(setting))).collect()
    }

    /// The pod as it will reach admission, with only the fields that affect queue, size, nodes and
    /// images.
    pub fn pod(&self, role: Role) -> Result<Value, BadSetting> {
        let mut template = self.template(role).clone();
        if template["containers"].as_array().is_none_or(Vec::is_empty) {
            *entry(&mut template, &["containers"]) = json!([{"name": format!("spark-kubernetes-{role}")}]);
        }
        for (added, list) in [("sidecars", "containers"), ("initContainers", "initContainers")] {
            for container in self.spec[self.part(role)][added].as_array().into_iter().flatten() {
                append(entry(&mut template, &[list]), container.clone());
            }
        }
        let spec = if (self.kind, role) == (ResourceKind::Connect, Role::Driver) {
            let kept = ["container.image", "podTemplateContainerName"].map(|rest| key(role, rest));
            let conf = kept.into_iter().filter_map(|key| Some((key.clone(), self.get(&key)?.to_owned())));
            sizing::pod_spec(&conf.collect(), &template, role, &Resources::default())
        } else {
            let conf = self.conf();
            sizing::pod_spec(&conf, &template, role, &conf.requests(role, self.spark_version())?)
        };
        let labels = json!({APP_NAME_LABEL: self.app_name(), VERSION_LABEL: self.spark_version()});
        let mut pod = json!({"metadata": {"labels": labels}, "spec": spec});
        for (noun, map) in [("label", "labels"), ("annotation", "annotations")] {
            for (name, setting) in self.entries(role, noun) {
                *entry(&mut pod, &["metadata", map, name]) = setting.value.as_str().into();
            }
        }
        Ok(pod)
    }
}
