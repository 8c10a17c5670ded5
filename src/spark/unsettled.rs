//! Finishes the admission of an executor whose driver could not be looked up at the time. Such a pod
//! was stored with its gate, and with its sender in the annotation `unsettled`.

use k8s_openapi::api::core::v1::Pod;
use serde::Deserialize;
use serde_json::{Value, json};

use super::admission::{Admission, Decision};
use super::annotations::{UNSETTLED, decode};
use super::driver_lookup::{Known, MustRead};
use super::{patch, pod, terms};
use crate::allocator::Uid;
use crate::json::entry;
use crate::policy::{Refusal, Role};

/// The patch that admits the pod, or `None` if it cannot be judged yet.
pub fn settle(known: Known<'_>, pod: &Pod) -> Result<Result<Option<json_patch::Patch>, Refusal>, MustRead> {
    let Some(requester) = pod::annotation(pod, UNSETTLED).and_then(decode) else {
        return Ok(Err(Refusal::Unreadable { cause: format!("{UNSETTLED} is damaged") }));
    };
    let (owner, decision) = (pod::owning_pod(&pod.metadata), known.decide(pod, Role::Executor, &requester)?);
    // Kubernetes is about to delete an executor whose driver is gone, so it must not begin a job of its own.
    if let (Some(owner), Ok(Decision::Admitted(admission))) = (owner, &decision)
        && admission.joins.is_none()
        && !known.exists(owner)?
    {
        return Ok(Ok(None));
    }
    let owner = owner.map(|owner| Uid::from(owner.uid.as_str()));
    Ok(decision.and_then(|decision| match decision {
        Decision::Admitted(admission) => patch_for(pod, &admission).map(Some),
        _ if owner.is_some_and(|owner| known.unadmitted.has_driver(&owner)) => Err(Refusal::DriverInNoQueue),
        _ => Ok(None),
    }))
}

fn patch_for(pod: &Pod, admission: &Admission) -> Result<json_patch::Patch, Refusal> {
    let mut before = json!(pod);
    let mut after = before.clone();
    patch::apply_admission(&mut after, pod, Role::Executor, admission)?;
    let admitted =
        Pod::deserialize(&after).map_err(|error| Refusal::Unreadable { cause: error.to_string() })?;
    terms::check(&admitted, Role::Executor, &admission.terms)?;
    // Puts the version that was read into the patch, so that it fails if the pod has changed since.
    *entry(&mut before, &["metadata", "resourceVersion"]) = Value::Null;
    Ok(json_patch::diff(&before, &after))
}
