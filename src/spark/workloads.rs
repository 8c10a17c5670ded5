//! Finds the user of a Spark pod that a StatefulSet, Deployment or ReplicaSet creates.
//!
//! The user is whoever wrote the pod template. The webhook records that identity in the template's
//! `creator` annotation, which Kubernetes' controllers then copy to each pod.

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::Value;

use super::annotations::{CREATOR, Requester, decode, encode};
use super::pod::{account, annotation, role_in};
use crate::json::entry;

/// Whether the request comes from this controller, under its own account or the manager's.
fn is_from_controller(sender: &Requester, kind: &str) -> bool {
    sender.user == "system:kube-controller-manager"
        || sender
            .account_in("kube-system")
            .and_then(|name| name.strip_suffix("-controller"))
            .is_some_and(|name| name.eq_ignore_ascii_case(kind))
}

fn without_stamp(template: &Value) -> Value {
    let mut template = template.clone();
    *entry(&mut template, &["metadata", "annotations", CREATOR]) = Value::Null;
    template
}

/// The owner of a pod that a StatefulSet or a ReplicaSet has made.
pub fn workload_of(pod: &Pod) -> Option<&OwnerReference> {
    let owner =
        pod.metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))?;
    ["StatefulSet", "ReplicaSet"].contains(&owner.kind.as_str()).then_some(owner)
}

/// Who wrote the pod's template. A template with no record is older than the install, or was written
/// during an outage, so it counts as that of the pod's service account.
pub fn writer(pod: &Pod) -> Requester {
    let namespace = pod.metadata.namespace.as_deref().unwrap_or_default();
    annotation(pod, CREATOR).and_then(decode).unwrap_or_else(|| Requester::account(namespace, account(pod)))
}

/// The [`writer`], if the request comes from the controller that owns the pod. Only then can the
/// annotation be believed.
pub fn creator(sender: &Requester, pod: &Pod) -> Option<Requester> {
    workload_of(pod).filter(|owner| is_from_controller(sender, &owner.kind)).map(|_| writer(pod))
}

/// The workload with its template's writer recorded in the template, or `None` if it is to stay as
/// it is. `old` is `null` for a new workload.
pub fn stamped(workload: &Value, old: &Value, is_replica_set: bool, sender: &Requester) -> Option<Value> {
    let (template, old) = (&workload["spec"]["template"], &old["spec"]["template"]);
    // A Deployment only recognises a ReplicaSet whose template is exactly its own.
    if role_in(template).is_none() || is_replica_set && is_from_controller(sender, "Deployment") {
        return None;
    }
    let kept = old["metadata"]["annotations"][CREATOR]
        .as_str()
        .filter(|_| without_stamp(template) == without_stamp(old));
    let mut stamped = workload.clone();
    *entry(&mut stamped, &["spec", "template", "metadata", "annotations", CREATOR]) =
        kept.map_or_else(|| encode(sender), str::to_owned).into();
    Some(stamped)
}
