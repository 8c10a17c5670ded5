//! The AdmissionReview, as far as it is needed. Objects stay raw JSON, so that no field is lost.

use k8s_openapi::ByteString;
use k8s_openapi::api::authentication::v1::UserInfo;
use k8s_openapi::api::core::v1::Pod;
use serde::Deserialize;
use serde_json::{Value, json};
use tracing::info;

use crate::policy::{Refusal, Role};
use crate::spark::annotations::{BoundPod, CREATOR, Requester};
use crate::spark::modes::NamespaceMode;
use crate::spark::operators::ResourceKind;
use crate::spark::pod::{role_in, typed};

const POD_NAME: &str = "authentication.kubernetes.io/pod-name";
const POD_UID: &str = "authentication.kubernetes.io/pod-uid";

#[derive(Deserialize)]
pub struct Review {
    pub request: Request,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    pub uid: String,
    pub resource: Resource,
    #[serde(default)]
    pub sub_resource: String,
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub namespace: String,
    pub operation: String,
    pub user_info: UserInfo,
    #[serde(default, deserialize_with = "crate::kubernetes::parse_value")]
    pub object: Value,
    #[serde(default, deserialize_with = "crate::kubernetes::parse_value")]
    pub old_object: Value,
    #[serde(default)]
    pub dry_run: bool,
    #[serde(skip)]
    pub mode: NamespaceMode,
}

#[derive(Deserialize)]
pub struct Resource {
    #[serde(default)]
    pub group: String,
    pub resource: String,
}

/// The answer to a request that is allowed.
#[derive(Debug, Default)]
pub struct Allowed {
    pub patch: json_patch::Patch,
    pub warnings: Vec<String>,
}

impl Allowed {
    pub fn changing(before: &Value, after: &Value) -> Self {
        Self { patch: json_patch::diff(before, after), warnings: Vec::new() }
    }
}

pub type Verdict = Result<Allowed, Refusal>;

impl Request {
    pub fn sender(&self) -> Requester {
        let extra = |key: &str| self.user_info.extra.as_ref()?.get(key)?.first().cloned();
        Requester {
            user: self.user_info.username.clone().unwrap_or_default(),
            groups: self.user_info.groups.clone().unwrap_or_default(),
            pod: extra(POD_UID).map(|uid| BoundPod { name: extra(POD_NAME).unwrap_or_default(), uid }),
            enforced_since: self.mode.since.map(|since| since.to_string()),
        }
    }

    /// Sets the namespace's mode, and hides each record of a creator that is from before it.
    pub fn set_mode(&mut self, mode: NamespaceMode) {
        self.mode = mode;
        // A person takes over an operator's resource by changing that annotation to any text.
        let [new, old] = [&self.object, &self.old_object].map(|it| &it["metadata"]["annotations"][CREATOR]);
        if self.resource.resource == "pods" || new == old {
            mode.drop_doubted_creator(&mut self.object);
        }
        mode.drop_doubted_creator(&mut self.old_object);
        self.old_object
            .pointer_mut("/spec/template")
            .into_iter()
            .for_each(|template| mode.drop_doubted_creator(template));
    }

    /// The object if it is a Spark pod, in the request's namespace.
    pub fn spark_pod(&self) -> Result<Option<(Pod, Role)>, Refusal> {
        role_in(&self.object).map(|role| Ok((self.pod_in(&self.object)?, role))).transpose()
    }

    pub fn pod_in(&self, raw: &Value) -> Result<Pod, Refusal> {
        let mut pod: Pod = typed(raw)?;
        pod.metadata.namespace = Some(self.namespace.clone());
        Ok(pod)
    }

    /// The kind of the object, if it is an operator's resource that is being written.
    pub fn operator_kind(&self) -> Option<ResourceKind> {
        let is_written = self.sub_resource.is_empty() && self.object.is_object();
        ResourceKind::served_as(&self.resource.group, &self.resource.resource).filter(|_| is_written)
    }

    pub fn respond(&self, verdict: Verdict) -> Value {
        let mut response = json!({"uid": self.uid, "allowed": verdict.is_ok()});
        match verdict {
            Ok(Allowed { patch, warnings }) => {
                if !patch.0.is_empty() {
                    response["patchType"] = "JSONPatch".into();
                    response["patch"] = json!(ByteString(patch.to_string().into_bytes()));
                }
                if !warnings.is_empty() {
                    response["warnings"] = warnings.into();
                }
            }
            Err(refusal) => {
                info!(namespace = ?self.namespace, name = ?self.name, user = ?self.sender().user, dry_run = self.dry_run, %refusal, "refused");
                // The code is never 409, which the Spark operator would report as "driver pod already
                // exist".
                response["status"] =
                    json!({"code": 403, "reason": "Forbidden", "message": refusal.to_string()});
            }
        }
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    }
}
