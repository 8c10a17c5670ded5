//! Finds the Spark operators that the policy does not trust.

use std::collections::BTreeSet;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};

use super::finding::{Finding, or_ok};
use crate::cli::operators::NAME_LABELS;
use crate::cli::session::Session;
use crate::kubernetes::{CallError, list_all};
use crate::policy::Policy;
use crate::policy::text::some_of;
use crate::spark::annotations::{Requester, SOURCE, SUBMITTED, USER};
use crate::spark::pod::{annotation, label};

/// The `app.kubernetes.io/component` in the charts of Kubeflow's operator and of Apache's.
const COMPONENTS: [&str; 2] = ["controller", "operator-deployment"];

pub async fn trusted(session: &Session, policy: &Policy, drivers: &[Pod]) -> Result<Vec<Finding>, CallError> {
    // An admitted driver that has an operator's label and no source counts as that operator's own.
    let is_unclaimed = |driver: &&Pod| {
        NAME_LABELS.iter().any(|key| label(driver, key).is_some())
            && annotation(driver, SUBMITTED).is_some()
            && annotation(driver, SOURCE).is_none()
    };
    let senders = drivers.iter().filter(is_unclaimed).filter_map(|driver| annotation(driver, USER));
    let mut operators: BTreeSet<_> = senders.map(str::to_owned).collect();
    list_all(Api::all(session.client.clone()), |deployment| operators.extend(user_of(&deployment))).await?;

    let untrusted = operators.iter().filter(|user| !policy.trusts(user)).map(|user| {
        Finding::warning(
            format!(
                "{user} looks like a Spark operator and is not trusted, so its jobs all count as its own"
            ),
            format!(
                "if it is one, add {user} to the policy's trustedSubmitters; it can then act for any user"
            ),
        )
    });
    Ok(or_ok(untrusted, format!("none is untrusted; found: {}", some_of(&operators))))
}

/// The user that a Deployment runs as, if it is a Spark operator.
fn user_of(deployment: &Deployment) -> Option<String> {
    let template = &deployment.spec.as_ref()?.template;
    let label =
        |key: &str| template.metadata.as_ref()?.labels.as_ref()?.get(&format!("app.kubernetes.io/{key}"));
    let is_operator = label("name")?.contains("spark") && COMPONENTS.contains(&label("component")?.as_str());
    let account = template.spec.as_ref()?.service_account_name.as_deref().unwrap_or("default");
    is_operator.then_some(Requester::account(&deployment.namespace()?, account).user)
}
