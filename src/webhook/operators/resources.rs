//! Admits an operator's resource. Its user is whoever last changed what it runs.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;

use super::preview;
use crate::json::entry;
use crate::kubernetes::Replica;
use crate::kubernetes::read_resource;
use crate::policy::Refusal;
use crate::spark::annotations::{CREATOR, Requester, SETTABLE};
use crate::spark::operators::{Manifest, ResourceKind, ResourceRef, defaults, stamp};
use crate::spark::pod::typed;
use crate::webhook::identify::require_policy;
use crate::webhook::review::{Allowed, Request, Verdict};

enum Author {
    Sender,
    /// An operator has made it from this schedule.
    Schedule(Value),
    /// The update is an operator's, or leaves the job as it is.
    Unchanged,
}

impl Author {
    /// `resource` is the request's object, with what Sparkyard fills in.
    async fn of(
        replica: &Replica,
        request: &Request,
        kind: ResourceKind,
        resource: &Value,
    ) -> Result<Self, Refusal> {
        let old = &request.old_object;
        let is_taken_over = stamp::is_claimed(resource, old) && stamp::applier(old).is_none();
        if stamp::is_same_job(resource, old) && !is_taken_over {
            return Ok(Self::Unchanged);
        }
        require_policy(replica)?;
        if !replica.policy().trusts(&request.sender().user) {
            return Ok(Self::Sender);
        }
        if !old.is_null() {
            return Ok(Self::Unchanged);
        }
        let metadata: ObjectMeta = typed(&resource["metadata"])?;
        match ResourceRef::of_run(&metadata).filter(|_| kind == ResourceKind::Kubeflow) {
            Some(reference) => {
                read_resource(replica, &request.namespace, reference).await.map(Self::Schedule)
            }
            None => Ok(Self::Sender),
        }
    }

    fn applier(&self, request: &Request) -> Option<Requester> {
        match self {
            Self::Sender => Some(Requester { pod: None, ..request.sender() }),
            Self::Schedule(schedule) => stamp::applier(schedule),
            Self::Unchanged => stamp::applier(&request.old_object),
        }
    }
}

fn is_foreign(replica: &Replica, request: &Request, kind: ResourceKind) -> bool {
    Manifest::read(kind, &request.object).is_foreign(replica.options.scheduler_name.as_deref())
}

pub async fn mutate(replica: &Replica, request: &Request, kind: ResourceKind) -> Verdict {
    let (mut resource, old) = (request.object.clone(), &request.old_object);
    if is_foreign(replica, request, kind) {
        stamp::write(&mut resource, old, None);
        return Ok(Allowed::changing(&request.object, &resource));
    }
    // Kubeflow's operator restarts a job when its spec changes, so defaults are filled in only when the
    // spec changes anyway.
    if !stamp::has_same_spec(&resource, old) {
        defaults::fill(kind, &mut resource, old);
    }
    let author = Author::of(replica, request, kind, &resource).await?;
    if let Author::Schedule(schedule) = &author {
        // The operator copies a schedule's labels, but not its annotations.
        for key in SETTABLE {
            if let Some(value) = schedule["metadata"]["annotations"].get(key) {
                *entry(&mut resource, &["metadata", "annotations", key]) = value.clone();
            }
        }
    }
    stamp::write(&mut resource, old, author.applier(request).as_ref());
    Ok(Allowed::changing(&request.object, &resource))
}

pub async fn validate(replica: &Replica, request: &Request, kind: ResourceKind) -> Verdict {
    if is_foreign(replica, request, kind) && stamp::applier(&request.object).is_none() {
        return Ok(Allowed::default());
    }
    let author = Author::of(replica, request, kind, &request.object).await?;
    let applier = author.applier(request);
    if stamp::applier(&request.object) != applier {
        return Err(Refusal::Altered { what: format!("the annotation {CREATOR}") });
    }
    match (author, applier) {
        (Author::Sender, Some(applier)) => {
            Ok(Allowed { warnings: preview::check(replica, request, kind, &applier)?, ..Allowed::default() })
        }
        // A run that the policy no longer allows fails at its driver, where its author can see why.
        _ => Ok(Allowed::default()),
    }
}
