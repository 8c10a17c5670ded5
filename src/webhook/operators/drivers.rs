//! Ties a driver to the resource that an operator made it for.
//!
//! Owner references and labels are claims, so the resource's user and identity carry over only when
//! the request comes from one of the policy's `trustedSubmitters`.

use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;

use crate::allocator::Source;
use crate::controller::{Event, Severity};
use crate::json::entry;
use crate::kubernetes::LOOKUP_DEADLINE;
use crate::kubernetes::read_resource;
use crate::kubernetes::{Replica, within};
use crate::policy::names::{is_label_value, is_object_name};
use crate::policy::text::quoted;
use crate::policy::{Refusal, Role};
use crate::spark::annotations::{self, Requester, decode, encode};
use crate::spark::operators::{Manifest, ResourceKind, ResourceRef, stamp};
use crate::spark::pod::{annotation, label, names_other_scheduler};
use crate::spark::reserved::has_reserved_annotation;
use crate::webhook::review::{Request, Verdict};

/// The operator's resource that a new pod was made for. For most pods it is empty.
#[derive(Default)]
pub struct OperatorResource {
    resource: Option<(ResourceKind, Value)>,
    /// This is set only if the request comes from a trusted operator.
    pub source: Option<Source>,
    pub applier: Option<Requester>,
    is_owned: bool,
}

impl OperatorResource {
    /// Finds the pod's resource. Returns `None` if the resource belongs to another scheduler, so that its
    /// driver is left alone.
    pub async fn of(
        replica: &Replica,
        request: &Request,
        pod: &Pod,
        role: Role,
    ) -> Result<Option<Self>, Refusal> {
        if role != Role::Driver {
            return Ok(Some(Self::default()));
        }
        let ours = replica.options.scheduler_name.as_deref();
        let may_be_left =
            !has_reserved_annotation(pod, false) && label(pod, annotations::QUEUE_LABEL).is_none();
        let origin = match Self::read(replica, request, pod).await {
            Err(_) if may_be_left && names_other_scheduler(pod, ours) => return Ok(None),
            other => other?,
        };
        let Some((kind, resource)) = &origin.resource else { return Ok(Some(origin)) };
        let manifest = Manifest::read(*kind, resource);
        let has_no_label = || manifest.queue_label().is_none() && names_other_scheduler(pod, ours);
        if may_be_left && (manifest.is_foreign(ours) || has_no_label()) {
            return Ok(None);
        }
        // A resource that names another scheduler can be applied while the webhook is down, and so have
        // no stamp. Its job must not run with the operator's rights.
        if manifest.names_other_scheduler(ours) && stamp::applier(resource).is_none() {
            let Source { kind, name, .. } = kind.source(resource);
            return Err(Refusal::Unstamped { resource: format!("{kind} {}", quoted(&name)) });
        }
        Ok(Some(origin))
    }

    async fn read(replica: &Replica, request: &Request, pod: &Pod) -> Result<Self, Refusal> {
        let reference = ResourceRef::of_driver(&pod.metadata);
        if !replica.policy().trusts(&request.sender().user) {
            // The sender is not trusted, so the resource gives only its queue and annotations, which
            // anybody may ask for.
            let Ok(Some(reference)) = reference else { return Ok(Self::default()) };
            let resource = read_resource(replica, &request.namespace, reference).await.ok();
            return Ok(Self { resource: resource.map(|found| (reference.kind, found)), ..Self::default() });
        }
        let reference = reference
            .map_err(|[one, other]| Refusal::TwoSources { one: one.to_string(), other: other.to_string() })?;
        let Some(reference) = reference else { return Ok(Self::default()) };
        let resource = read_resource(replica, &request.namespace, reference).await?;
        Ok(Self {
            source: Some(reference.kind.source(&resource)),
            applier: stamp::applier(&resource),
            resource: Some((reference.kind, resource)),
            is_owned: reference.uid.is_some(),
        })
    }

    /// Copies to the driver what its resource asks for and its operator leaves out. Returns whether there
    /// is a resource.
    pub fn copy_to_driver(&self, raw: &mut Value) -> bool {
        let Some((kind, resource)) = &self.resource else { return false };
        let manifest = Manifest::read(*kind, resource);
        let labels =
            manifest.entries(Role::Driver, "label").filter(|(key, _)| *key == annotations::QUEUE_LABEL);
        let annotations = manifest
            .entries(Role::Driver, "annotation")
            .filter(|(key, _)| annotations::SETTABLE.contains(key));
        for (map, (key, setting)) in
            labels.map(|it| ("labels", it)).chain(annotations.map(|it| ("annotations", it)))
        {
            let own = entry(raw, &["metadata", map, key]);
            if own.as_str().is_none_or(str::is_empty) {
                *own = setting.value.as_str().into();
            }
        }
        if *kind == ResourceKind::Kubeflow {
            // Kubeflow's webhook adds the node selector, perhaps only after this one has chosen the pod's
            // partition.
            for (key, setting) in manifest.entries(Role::Driver, "node.selector") {
                *entry(raw, &["spec", "nodeSelector", key]) = setting.value.as_str().into();
            }
        }
        if let Some(source) = &self.source {
            *entry(raw, &["metadata", "annotations", annotations::SOURCE]) = encode(source).into();
            // Kubeflow's drivers are labelled with the version of the operator's spark-submit, not with
            // the job's.
            let version = manifest.spark_version();
            if *kind == ResourceKind::Kubeflow && !version.is_empty() && is_label_value(version) {
                *entry(raw, &["metadata", "labels", annotations::VERSION_LABEL]) = version.into();
            }
        }
        true
    }

    /// Whether the resource may start this attempt in the queue.
    pub fn check_attempt(&self, replica: &Replica, queue: &str) -> Result<(), Refusal> {
        let policy = replica.policy();
        let lineage = policy.lineage(queue);
        // If the operator is not trusted, admission checked only the operator's rights. The applier needs
        // them too.
        if let Some(Requester { user, groups, .. }) =
            self.resource.as_ref().and_then(|(_, found)| stamp::applier(found))
            && !lineage.may_submit(&user, &policy.groups_of(&user, &groups))
        {
            return Err(Refusal::NotPermitted { user, queue: queue.to_owned() });
        }
        let Some(Source { attempt, .. }) = self.source else { return Ok(()) };
        let max = lineage.queue.settings.max_attempts;
        match max.filter(|max| attempt > *max) {
            Some(max) => Err(Refusal::TooManyAttempts { attempt, max, queue: queue.to_owned() }),
            None => Ok(()),
        }
    }

    /// Checks the pod as it will be stored.
    pub fn check_final(&self, pod: &Pod) -> Result<(), Refusal> {
        let written = source_of(pod);
        if written.as_ref().map(|source| &source.uid) != self.source.as_ref().map(|source| &source.uid) {
            return Err(Refusal::Altered { what: format!("the annotation {}", annotations::SOURCE) });
        }
        // A label is enough for `/mutate`, as the operator's webhook may not have added the owner yet.
        // The final pod needs the owner.
        match self.source.as_ref().filter(|_| !self.is_owned) {
            Some(source) => {
                Err(Refusal::NotOwned { resource: format!("{} {}", source.kind, quoted(&source.name)) })
            }
            None => Ok(()),
        }
    }

    /// Records an Event on the resource if its driver runs as the operator's user, because the applier is
    /// unknown.
    pub fn note_unknown_user(&self, replica: &Replica, request: &Request) {
        if let Some(source) = self.source.as_ref().filter(|_| self.applier.is_none()) {
            let message = format!(
                "the job counts as user {}, as its spec was applied while Sparkyard was not installed; to make it yours from its next run, set the annotation {} to any text",
                quoted(&request.sender().user),
                annotations::CREATOR
            );
            record_event(replica, request, source, "UserUnknown", message);
        }
    }

    /// Returns the verdict on a driver, and records an Event on the resource if it is a refusal.
    pub async fn report_refusal(
        &self,
        replica: &Replica,
        request: &Request,
        pod: &Pod,
        verdict: Verdict,
    ) -> Verdict {
        let (Err(refusal), Some(source)) = (&verdict, &self.source) else { return verdict };
        // An operator that submits twice must not be told that its running job has failed.
        let name = pod.metadata.name.as_deref().unwrap_or_default();
        if is_object_name(name)
            && let Ok(existing) = within(LOOKUP_DEADLINE, replica.pods(&request.namespace).get(name)).await
            && source_of(&existing).is_some_and(|other| other.uid == source.uid)
        {
            return Err(Refusal::DriverExists { name: name.to_owned() });
        }
        record_refusal(replica, request, source, refusal);
        verdict
    }
}

fn source_of(pod: &Pod) -> Option<Source> {
    annotation(pod, annotations::SOURCE).and_then(decode)
}

/// Records a refusal as an Event on the resource. The operator would show it only in its log or in a
/// stack trace.
pub fn record_refusal(replica: &Replica, request: &Request, source: &Source, refusal: &Refusal) {
    record_event(
        replica,
        request,
        source,
        "Refused",
        format!("attempt {} was refused: {refusal}", source.attempt),
    );
}

fn record_event(
    replica: &Replica,
    request: &Request,
    source: &Source,
    reason: &'static str,
    message: String,
) {
    if !request.dry_run && replica.events.is_time_to_tell(&source.uid, &message) {
        replica.events.send(Event::on_source(source, &request.namespace, Severity::Warning, reason, message));
    }
}
