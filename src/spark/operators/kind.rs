//! The kinds of resource that the operators have, and how a pod refers to one.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde_json::Value;

use crate::allocator::Source;

const KUBEFLOW: &str = "sparkoperator.k8s.io";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ResourceKind {
    Kubeflow,
    /// Kubeflow's operator makes a SparkApplication from it for each run.
    Schedule,
    Connect,
    Apache,
}

impl ResourceKind {
    const ALL: [Self; 4] = [Self::Kubeflow, Self::Schedule, Self::Connect, Self::Apache];
    /// The kinds for which an operator creates a driver, each with the label that names the resource.
    pub const WITH_DRIVER: [(Self, &str); 3] = [
        (Self::Kubeflow, "sparkoperator.k8s.io/app-name"),
        (Self::Connect, "sparkoperator.k8s.io/connect-name"),
        (Self::Apache, "spark.operator/spark-app-name"),
    ];

    pub fn served_as(group: &str, plural: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.group() == group && kind.plural() == plural)
    }

    pub fn group(self) -> &'static str {
        if self == Self::Apache { "spark.apache.org" } else { KUBEFLOW }
    }

    pub fn version(self) -> &'static str {
        match self {
            Self::Kubeflow | Self::Schedule => "v1beta2",
            Self::Connect => "v1alpha1",
            Self::Apache => "v1",
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Kubeflow | Self::Apache => "SparkApplication",
            Self::Schedule => "ScheduledSparkApplication",
            Self::Connect => "SparkConnect",
        }
    }

    pub fn plural(self) -> &'static str {
        match self {
            Self::Kubeflow | Self::Apache => "sparkapplications",
            Self::Schedule => "scheduledsparkapplications",
            Self::Connect => "sparkconnects",
        }
    }

    /// The path from the resource to the application's spec.
    pub(super) fn spec_path(self) -> &'static [&'static str] {
        if self == Self::Schedule { &["spec", "template"] } else { &["spec"] }
    }

    /// Describes the resource for the driver that its operator is creating now. Both operators write the
    /// number of earlier attempts into the status before they start another.
    pub fn source(self, resource: &Value) -> Source {
        let status = &resource["status"];
        let earlier = match self {
            Self::Apache => &status["currentAttemptSummary"]["attemptInfo"]["id"],
            _ => &status["executionAttempts"],
        };
        let text = |value: &Value| value.as_str().unwrap_or_default().into();
        Source {
            api_version: text(&resource["apiVersion"]),
            kind: self.name().into(),
            name: text(&resource["metadata"]["name"]),
            uid: text(&resource["metadata"]["uid"]),
            attempt: u32::try_from(earlier.as_u64().unwrap_or(0)).unwrap_or(u32::MAX).saturating_add(1),
        }
    }
}

/// An object's reference to the resource that it was made for. Anybody can write one, so it proves
/// nothing.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ResourceRef<'a> {
    pub kind: ResourceKind,
    pub version: &'a str,
    pub name: &'a str,
    /// A reference by label has no UID.
    pub uid: Option<&'a str>,
}

impl<'a> ResourceRef<'a> {
    fn of_owner(owner: &'a OwnerReference) -> Option<Self> {
        let (group, version) = owner.api_version.split_once('/')?;
        let kind =
            ResourceKind::ALL.into_iter().find(|kind| kind.group() == group && kind.name() == owner.kind)?;
        Some(Self { kind, version, name: &owner.name, uid: Some(&owner.uid) })
    }

    /// The schedule that a SparkApplication is a run of.
    pub fn of_run(metadata: &'a ObjectMeta) -> Option<Self> {
        let mut owners = metadata.owner_references.iter().flatten().filter_map(Self::of_owner);
        owners.find(|claim| claim.kind == ResourceKind::Schedule)
    }

    /// The resource that all of a driver's owners and labels name. If they differ, the error has two of
    /// them. An operator always names the true one, but the resource's author can add owners and labels.
    pub fn of_driver(metadata: &'a ObjectMeta) -> Result<Option<Self>, [Self; 2]> {
        let owners = metadata.owner_references.iter().flatten().filter_map(Self::of_owner);
        let labelled = ResourceKind::WITH_DRIVER.into_iter().filter_map(|(kind, key)| {
            Some(Self { kind, version: kind.version(), name: metadata.labels.as_ref()?.get(key)?, uid: None })
        });
        let mut claims = owners.filter(|claim| claim.kind != ResourceKind::Schedule).chain(labelled);
        let Some(first) = claims.next() else { return Ok(None) };
        let differs = |other: &Self| {
            (other.kind, other.name) != (first.kind, first.name) || other.uid.or(first.uid) != first.uid
        };
        claims.find(differs).map_or(Ok(Some(first)), |other| Err([first, other]))
    }
}

impl std::fmt::Display for ResourceRef<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.kind.name(), crate::policy::text::quoted(self.name))
    }
}
