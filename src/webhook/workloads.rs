//! Spark pods that Kubernetes' own controllers create count as those of whoever wrote their template.
//!
//! That identity is stamped into the template, so the controllers copy it to each pod.

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::Value;

use super::review::{Answer, Request, role_in};
use crate::spark::annotations::{CREATOR, Requester, decode, encode};
use crate::spark::patch::entry;
use crate::spark::pod::{account, annotation};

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

pub fn stamp(request: &Request) -> Answer {
    let (template, old) = (&request.object["spec"]["template"], &request.old_object["spec"]["template"]);
    let sender = request.sender();
    // A ReplicaSet must keep its Deployment's template to the letter.
    if role_in(template).is_none()
        || request.resource.resource == "replicasets" && is_from_controller(&sender, "Deployment")
    {
        return Answer::default();
    }
    let kept = old["metadata"]["annotations"][CREATOR]
        .as_str()
        .filter(|_| without_stamp(template) == without_stamp(old));
    let mut stamped = request.object.clone();
    *entry(&mut stamped, &["spec", "template", "metadata", "annotations", CREATOR]) =
        kept.map_or_else(|| encode(&sender), str::to_owned).into();
    Answer::changing(&request.object, &stamped)
}

/// The owner of a pod that a StatefulSet or a ReplicaSet has made.
pub fn workload_of(pod: &Pod) -> Option<&OwnerReference> {
    let owner =
        pod.metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))?;
    ["StatefulSet", "ReplicaSet"].contains(&owner.kind.as_str()).then_some(owner)
}

/// Who wrote the pod's template. One with no stamp is from before the install, or the pod's own
/// service account wrote it in an outage.
pub fn writer(pod: &Pod) -> Requester {
    let namespace = pod.metadata.namespace.as_deref().unwrap_or_default();
    annotation(pod, CREATOR).and_then(decode).unwrap_or_else(|| Requester::account(namespace, account(pod)))
}

/// The [`writer`], if the pod comes from a controller whose templates are all stamped.
pub fn creator(sender: &Requester, pod: &Pod) -> Option<Requester> {
    workload_of(pod).filter(|owner| is_from_controller(sender, &owner.kind)).map(|_| writer(pod))
}
