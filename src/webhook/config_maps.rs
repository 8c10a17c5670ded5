//! Checks the policy's ConfigMaps, and a driver's.
//!
//! A driver's ConfigMap is the first object that describes its executors. Refusing it is the one
//! way to fail a job that can never run so that spark-submit exits non-zero and cleans up.

use k8s_openapi::api::core::v1::ConfigMap;

use super::driver::{self, LOOKUP_DEADLINE, Lookup};
use super::operators::drivers::tell_refused;
use super::review::{Answer, Request, Verdict, typed};
use crate::allocator::{AppKey, Job};
use crate::cluster::{Cluster, GIVEN_POLICY_NAME, POLICY_NAME, within};
use crate::policy::{Refusal, Role};
use crate::spark::outfit;
use crate::spark::sizing::{self, SizingError};

pub async fn check(cluster: &Cluster, request: &Request) -> Verdict {
    let config_map: ConfigMap = typed(&request.object)?;
    if request.namespace == cluster.options.namespace
        && [POLICY_NAME, GIVEN_POLICY_NAME].contains(&&*request.name)
    {
        // A bad policy that got in must not block changes to the ConfigMap's metadata.
        if request.operation == "UPDATE" && request.object["data"] == request.old_object["data"] {
            return Ok(Answer::default());
        }
        let policy =
            Cluster::read_policy(&config_map).await.map_err(|problems| Refusal::BadPolicy { problems })?;
        return Ok(Answer {
            warnings: policy.warnings.iter().map(ToString::to_string).collect(),
            ..Answer::default()
        });
    }
    let owner = config_map.metadata.owner_references.iter().flatten().find(|owner| owner.kind == "Pod");
    if let Some(owner) = owner.filter(|_| request.operation == "CREATE" && cluster.has_policy())
        && let Lookup::Found(job) = driver::by_uid(cluster, &request.namespace, &owner.name, &owner.uid).await
        && job.conf.properties.as_deref() == Some(&request.name)
        && let Err(cause) = check_executors(cluster, &job, &config_map).await
    {
        let refusal = Refusal::ExecutorsRefused { cause: Box::new(cause) };
        job.source.iter().for_each(|source| tell_refused(cluster, request, source, &refusal));
        return Err(refusal);
    }
    Ok(Answer::default())
}

/// Whatever cannot be found out here lets the job through.
async fn check_executors(cluster: &Cluster, job: &Job, config_map: &ConfigMap) -> Result<(), Refusal> {
    let Some(conf) = sizing::conf_in(config_map) else { return Ok(()) };
    let template = match &job.conf.template {
        Some(name) => within(LOOKUP_DEADLINE, cluster.api::<ConfigMap>(&job.namespace).get(name)).await.ok(),
        None => None,
    };
    let (policy, driver) = {
        let ledger = cluster.ledger();
        let driver = if let AppKey::Driver(uid) = &job.key { ledger.pod(uid) } else { None };
        (ledger.policy().clone(), driver.map(|driver| driver.shape.requests.clone()).unwrap_or_default())
    };
    let terms = outfit::executor_terms(job, &policy);
    let (executor, sizing) = match sizing::predict(
        &conf,
        template.as_ref().and_then(sizing::template_in),
        &job.conf.spark_version,
        &terms,
    ) {
        Ok(predicted) => predicted,
        Err(SizingError::Refused(refusal)) => return Err(refusal),
        Err(SizingError::Setting(_) | SizingError::Template) => return Ok(()),
    };
    outfit::check(&executor, Role::Executor, &terms)?;
    let (least, counts) = (job.min_executors_under(&policy), (sizing.initial, sizing.most));
    sizing::check_start(&terms, &driver, &sizing.executor.requests, least, counts)
}
