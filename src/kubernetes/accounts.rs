//! Asks the API server what a service account may do in its namespace.

use std::time::Duration;

use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use kube::api::PostParams;
use kube::{Api, Client};

use super::api::{CallError, within};
use crate::report::diff::known_groups;
use crate::spark::annotations::Requester;

/// `right` is a verb and a resource, such as `create pods` or `patch networkpolicies.networking.k8s.io`.
pub async fn account_may(
    client: &Client,
    (namespace, account): (&str, &str),
    right: &str,
    deadline: Duration,
) -> Result<bool, CallError> {
    let (verb, resource) = right.split_once(' ').unwrap_or_default();
    let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
    let user = Requester::account(namespace, account).user;
    let [namespace, verb, resource, group] = [namespace, verb, resource, group].map(|it| Some(it.to_owned()));
    let spec = SubjectAccessReviewSpec {
        groups: Some(known_groups(&user)),
        user: Some(user),
        resource_attributes: Some(ResourceAttributes {
            namespace,
            verb,
            resource,
            group,
            ..Default::default()
        }),
        ..SubjectAccessReviewSpec::default()
    };
    let (api, review) = (Api::all(client.clone()), SubjectAccessReview { spec, ..Default::default() });
    let answer = within(deadline, api.create(&PostParams::default(), &review)).await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}
