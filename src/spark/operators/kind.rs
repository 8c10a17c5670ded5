//! The kinds of resource that the operators have, and how a pod refers to one.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde_json::Value;

use crate::allocator::Source;

const KUBEFLOW: &str = "sparkoperator.k8s.io";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Kubeflow,
    /// Kubeflow's operator makes a SparkApplication from it for each run.
    Schedule,
    Connect,
    Apache,
}

impl Kind {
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

    /// The way from the resource to the application's spec.
    pub(super) fn spec_path(self) -> &'static [&'static str] {
        if self == Self::Schedule { &["spec", "template"] } else { &["spec"] }
    }

    /// The resource as the source of the driver that its operator creates now. Both operators write
    /// their count into the status before they start a rerun.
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

/// A resource that an object says it was made for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ResourceRef<'a> {
    pub kind: Kind,
    pub version: &'a str,
    pub name: &'a str,
    /// A label has none.
    pub uid: Option<&'a str>,
}

impl<'a> ResourceRef<'a> {
    fn of_owner(owner: &'a OwnerReference) -> Option<Self> {
        let (group, version) = owner.api_version.split_once('/')?;
        let kind = Kind::ALL.into_iter().find(|kind| kind.group() == group && kind.name() == owner.kind)?;
        Some(Self { kind, version, name: &owner.name, uid: Some(&owner.uid) })
    }

    /// The schedule that a SparkApplication is a run of.
    pub fn of_run(metadata: &'a ObjectMeta) -> Option<Self> {
        let mut owners = metadata.owner_references.iter().flatten().filter_map(Self::of_owner);
        owners.find(|claim| claim.kind == Kind::Schedule)
    }

    /// The one resource that a driver's owners and labels all name, or two on which they differ.
    /// An operator always names the true one, but lets its author add owners and labels.
    pub fn of_driver(metadata: &'a ObjectMeta) -> Result<Option<Self>, [Self; 2]> {
        let owners = metadata.owner_references.iter().flatten().filter_map(Self::of_owner);
        let labelled = Kind::WITH_DRIVER.into_iter().filter_map(|(kind, key)| {
            Some(Self { kind, version: kind.version(), name: metadata.labels.as_ref()?.get(key)?, uid: None })
        });
        let mut claims = owners.filter(|claim| claim.kind != Kind::Schedule).chain(labelled);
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
