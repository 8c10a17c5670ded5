//! Traces the refusal of a predicted pod back to the field of the resource that causes it.

use super::kind::ResourceKind;
use super::manifest::{IMAGE, Manifest, ROLES, key};
use crate::json::at;
use crate::policy::{Refusal, Role};
use crate::resources::{CPU, MEMORY};
use crate::spark::annotations::{PARTITION, QUEUE_LABEL};

impl Manifest<'_> {
    /// Puts the field of the resource that causes a refusal in front of it.
    pub fn with_field(&self, role: Role, cause: Refusal) -> Refusal {
        let set = |rest: &str| self.field_of(&key(role, rest));
        let field = match &cause {
            Refusal::ImageNotAllowed { container, .. } => {
                self.other_container(role, container).or_else(|| Some(self.image_field(role)))
            }
            Refusal::NoDefaultImage => Some(self.image_field(role)),
            Refusal::OverPodMax { resource, .. } | Refusal::OverQueueMax { resource, .. } => {
                self.size_fields(role, resource)
            }
            Refusal::PartitionClosed { .. } => set(&format!("annotation.{PARTITION}")),
            Refusal::BadAnnotation { key, .. } => set(&format!("annotation.{key}")),
            Refusal::ReservedAnnotation { key, .. } => set(&format!("annotation.{key}")),
            Refusal::SelectorConflict { .. }
            | Refusal::NodeNamePreset { .. }
            | Refusal::Unreadable { .. } => None,
            _ => set(&format!("label.{QUEUE_LABEL}")).or(Some(format!("metadata.labels[{QUEUE_LABEL}]"))),
        };
        cause.in_field(field.unwrap_or_else(|| self.field(&[self.part(role)])))
    }

    pub fn field_of(&self, key: &str) -> Option<String> {
        self.settings.get(key).map(|setting| setting.field.clone())
    }

    fn image_field(&self, role: Role) -> String {
        match (self.image(role), self.kind) {
            (Some(image), _) => image.field.clone(),
            (None, ResourceKind::Apache) => format!("spec.sparkConf[{IMAGE}]"),
            (None, _) => self.field(&["image"]),
        }
    }

    /// The image field of the container with this name, unless it is Spark's own.
    fn other_container(&self, role: Role, name: &str) -> Option<String> {
        let [part, template] = self.template_path(role);
        let lists: [(&[&str], _); 4] = [
            (&[part, template, "spec", "containers"], Some(self.own_container(role))),
            (&[part, template, "spec", "initContainers"], None),
            (&[part, "sidecars"], None),
            (&[part, "initContainers"], None),
        ];
        lists.into_iter().find_map(|(path, own)| {
            let index = at(self.spec, path).as_array()?.iter().position(|it| it["name"] == name)?;
            (Some(index) != own).then(|| format!("{}[{index}].image", self.field(path)))
        })
    }

    /// The settings that add up to a pod's request of a resource.
    fn size_fields(&self, role: Role, resource: &str) -> Option<String> {
        let own = |rest: &str| self.field_of(&format!("spark.{role}.{rest}"));
        match resource {
            _ if (self.kind, role) == (ResourceKind::Connect, Role::Driver) => {
                Some(self.field(&self.template_path(role)))
            }
            CPU => self.field_of(&key(role, "request.cores")).or(own("cores")),
            MEMORY => {
                let fields: Vec<_> = ["memory", "memoryOverhead"].into_iter().filter_map(own).collect();
                (!fields.is_empty()).then(|| fields.join(" and "))
            }
            _ => own(&format!("resource.{}.amount", resource.split_once('/')?.1)),
        }
    }

    /// Refuses what could make the operator's pods pass for those of another resource.
    pub fn check_identity(&self) -> Result<(), Refusal> {
        let own_name = self.resource["metadata"]["name"].as_str();
        for (role, (kind, label)) in
            ROLES.into_iter().flat_map(|role| ResourceKind::WITH_DRIVER.map(|it| (role, it)))
        {
            if let Some(setting) = self.settings.get(&key(role, &format!("label.{label}")))
                && (kind, Some(setting.value.as_str())) != (self.kind, own_name)
            {
                return Err(Refusal::ReservedLabel { key: label }.in_field(setting.field.clone()));
            }
        }
        // Kubeflow's operator puts these last on spark-submit's command line, where an option would
        // override the operator's own.
        let file = self.spec["mainApplicationFile"].as_str();
        if file.or(self.spec["arguments"][0].as_str()).is_some_and(|first| first.starts_with('-')) {
            return Err(Refusal::OptionForFile.in_field(self.field(&["mainApplicationFile"])));
        }
        Ok(())
    }
}
