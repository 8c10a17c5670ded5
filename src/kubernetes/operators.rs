//! Reads an operator's resource from the API server.

use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind};
use serde_json::{Value, json};

use super::api::{LOOKUP_DEADLINE, within};
use super::replica::Replica;
use crate::policy::Refusal;
use crate::policy::names::is_object_name;
use crate::spark::operators::{Manifest, ResourceRef};

/// Whether a driver was made for a resource that is another scheduler's. Kubeflow's operator does
/// not pass Kueue's label on to its pods.
pub async fn is_for_foreign_resource(replica: &Replica, driver: &Pod) -> Result<bool, Refusal> {
    let Ok(Some(reference)) = ResourceRef::of_driver(&driver.metadata) else { return Ok(false) };
    match read_resource(replica, driver.metadata.namespace.as_deref().unwrap_or_default(), reference).await {
        Ok(resource) => {
            Ok(Manifest::read(reference.kind, &resource)
                .is_foreign(replica.options.scheduler_name.as_deref()))
        }
        Err(Refusal::SourceGone { .. }) => Ok(false),
        Err(other) => Err(other),
    }
}

/// Reads a resource. There is no watch, which would need the CRDs to exist and could lag behind the
/// operator's.
pub async fn read_resource(
    replica: &Replica,
    namespace: &str,
    reference: ResourceRef<'_>,
) -> Result<Value, Refusal> {
    let gone = || Refusal::SourceGone { resource: reference.to_string() };
    if !is_object_name(reference.name) || !is_object_name(reference.version) {
        return Err(gone());
    }
    let kind = GroupVersionKind::gvk(reference.kind.group(), reference.version, reference.kind.name());
    let kind = ApiResource::from_gvk_with_plural(&kind, reference.kind.plural());
    let api = Api::<DynamicObject>::namespaced_with(replica.client.clone(), namespace, &kind);
    match within(LOOKUP_DEADLINE, api.get(reference.name)).await {
        // The webhooks no longer see changes to a resource that is being deleted.
        Ok(found) if found.metadata.deletion_timestamp.is_some() => Err(gone()),
        Ok(found) if reference.uid.is_some_and(|uid| found.metadata.uid.as_deref() != Some(uid)) => {
            Err(gone())
        }
        Ok(found) => {
            let mut resource = json!(found);
            replica.mode_of(namespace).unwrap_or_default().drop_doubted_creator(&mut resource);
            Ok(resource)
        }
        Err(error) if error.is_gone() => Err(gone()),
        Err(error) => {
            Err(Refusal::SourceUnreadable { resource: reference.to_string(), cause: error.to_string() })
        }
    }
}
