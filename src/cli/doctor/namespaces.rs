//! The namespaces whose accounts and quotas are checked, and the pods that stand for a job in them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::anyhow;
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::{Api, ResourceExt};

use super::list;
use crate::cli::session::Session;
use crate::kubernetes::CallError;
use crate::policy::Role;
use crate::spark::annotations::MODE_LABEL;
use crate::spark::observe;
use crate::spark::predicted_pods::PredictedPods;

pub async fn choose(session: &Session, given: &[String], drivers: &[Pod]) -> Result<Vec<String>, CallError> {
    if !given.is_empty() {
        return Ok(given.to_vec());
    }
    let all = Api::<Namespace>::all(session.client.clone());
    let labelled = list(all, &format!("{MODE_LABEL} in (enforce,observe)")).await?;
    let with_jobs = drivers.iter().filter(|driver| observe::is_admitted(driver)).filter_map(Pod::namespace);
    let names: BTreeSet<_> = labelled.iter().map(Namespace::name_any).chain(with_jobs).collect();
    Ok(names.into_iter().collect())
}

/// The pod that Spark sends for a job with no settings.
pub fn default_pod(role: Role) -> anyhow::Result<Pod> {
    let job = PredictedPods {
        settings: &BTreeMap::new(),
        spark_version: "4.3.0",
        id: "sparkyard-doctor",
        proxy_user: None,
    };
    Ok(serde_json::from_value(job.pod(role, None).map_err(|cause| anyhow!(cause))?)?)
}
