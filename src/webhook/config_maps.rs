//! Checks the policy's ConfigMaps, and checks and completes a driver's.
//!
//! A driver's ConfigMap is the first object that describes its executors. Refusing it is the one
//! way to fail a job that can never run so that spark-submit exits non-zero and cleans up.

mod policy_change;

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;

use super::operators::drivers::record_refusal;
use super::review::{Allowed, Request, Verdict};
use crate::allocator::{AppKey, Job, Name, fewest_executors};
use crate::kubernetes::{GIVEN_POLICY_NAME, POLICY_NAME, Replica, within};
use crate::kubernetes::{LOOKUP_DEADLINE, QUICK_DEADLINE, current_quotas, read_policy, request_floor};
use crate::policy::{Refusal, Role};
use crate::resources::Resources;
use crate::spark::admission::DriverLookup;
use crate::spark::conf::SparkConf;
use crate::spark::pod::typed;
use crate::spark::sizing::{self, PROPERTIES_KEY, SizingError, TEMPLATE_KEY};
use crate::spark::{executor_conf, pod, quota, terms};

pub async fn check(replica: &Replica, request: &Request) -> Verdict {
    let config_map: ConfigMap = typed(&request.object)?;
    if request.namespace == replica.options.namespace
        && [POLICY_NAME, GIVEN_POLICY_NAME].contains(&&*request.name)
    {
        // A bad policy that got in must not block changes to the ConfigMap's metadata.
        if request.operation == "UPDATE" && request.object["data"] == request.old_object["data"] {
            return Ok(Allowed::default());
        }
        let policy = read_policy(&config_map).await.map_err(|problems| Refusal::BadPolicy { problems })?;
        // The API server cuts a long list of warnings short, so what happens to jobs comes first.
        let weak_spots: Vec<_> = policy.warnings.iter().map(ToString::to_string).collect();
        let warnings = [policy_change::warnings(replica, &config_map, policy).await, weak_spots].concat();
        return Ok(Allowed { warnings, ..Allowed::default() });
    }
    if request.operation == "CREATE"
        && let DriverLookup::Found(job) = owner(replica, request, &config_map).await
        && job.conf.properties.as_deref() == Some(&request.name)
        && let Err(cause) = check_executors(replica, &job, &config_map).await
    {
        let refusal = Refusal::ExecutorsRefused { cause: Box::new(cause) };
        job.source.iter().for_each(|source| record_refusal(replica, request, source, &refusal));
        return Err(refusal);
    }
    Ok(Allowed::default())
}

async fn owner(replica: &Replica, request: &Request, config_map: &ConfigMap) -> DriverLookup {
    let Some(owner) = pod::owning_pod(&config_map.metadata) else { return DriverLookup::None };
    if !replica.has_policy() {
        return DriverLookup::Unknown;
    }
    let namespace = &request.namespace;
    replica
        .look_up(namespace, LOOKUP_DEADLINE, |known| known.driver(namespace, &owner.name, &owner.uid))
        .await
}

/// A job that kept `auto` or an alias could not grow while Sparkyard is down. It has yet to start, so
/// it is refused.
fn check_needs_no_terms(replica: &Replica, config_map: &ConfigMap) -> Verdict {
    let (conf, policy) = (sizing::conf_in(config_map), replica.policy());
    match conf.iter().flat_map(executor_conf::images).find(|image| policy.is_placeholder(image)) {
        Some(image) => Err(Refusal::ImageUnresolved { image: image.to_owned() }),
        None => Ok(Allowed::default()),
    }
}

/// Writes the job's terms into its configuration or its executors' template.
pub async fn complete(replica: &Replica, request: &Request) -> Verdict {
    let config_map: ConfigMap = typed(&request.object)?;
    let job = match owner(replica, request, &config_map).await {
        DriverLookup::Found(job) => job,
        DriverLookup::Unknown => return check_needs_no_terms(replica, &config_map),
        DriverLookup::None | DriverLookup::Unadmitted => return Ok(Allowed::default()),
    };
    let terms = terms::executor_terms(&job, &replica.policy());
    let quotas = replica.read(|ledger| ledger.quotas_of(&job.namespace).to_vec());
    let floor = if quotas.is_empty() {
        Resources::default()
    } else {
        request_floor(replica, &job.namespace, QUICK_DEADLINE).await
    };
    let text = |name: &Option<Name>, key: &str| {
        request.object["data"][key].as_str().filter(|_| name.as_deref() == Some(&request.name))
    };
    let properties = text(&job.conf.properties, PROPERTIES_KEY);
    // Executors that choose another partition must not get the selector of their driver's.
    let selects_nodes = properties.is_some() && !terms.pool.selector.is_empty();
    let own_template = if selects_nodes { read_template(replica, &job, QUICK_DEADLINE).await } else { None };
    let properties = properties.and_then(|properties| {
        let conf = SparkConf::parse(properties);
        let (_, terms) =
            sizing::executor_terms(&conf, own_template.as_deref(), &job, &replica.policy()).ok()?;
        let mut settings = executor_conf::settings(&conf, &terms);
        settings.extend(quota::settings(&conf, &job.conf.spark_version, &quotas, &floor));
        executor_conf::in_properties(properties, &settings).filter(|_| !settings.is_empty())
    });
    let template =
        text(&job.conf.template, TEMPLATE_KEY).and_then(|text| executor_conf::in_template(text, &terms));
    let mut completed = request.object.clone();
    for (key, text) in [(PROPERTIES_KEY, properties), (TEMPLATE_KEY, template)] {
        if let Some(text) = text {
            completed["data"][key] = text.into();
        }
    }
    Ok(Allowed::changing(&request.object, &completed))
}

async fn read_template(replica: &Replica, job: &Job, deadline: Duration) -> Option<String> {
    let api = replica.api::<ConfigMap>(&job.namespace);
    let config_map = within(deadline, api.get(job.conf.template.as_ref()?)).await.ok()?;
    sizing::template_in(&config_map).map(str::to_owned)
}

/// Refuses a job whose executors could never be admitted. If they cannot be predicted, the job is
/// allowed.
async fn check_executors(replica: &Replica, job: &Job, config_map: &ConfigMap) -> Result<(), Refusal> {
    let Some(conf) = sizing::conf_in(config_map) else { return Ok(()) };
    let template = read_template(replica, job, LOOKUP_DEADLINE).await;
    let (policy, driver) = replica.read(|ledger| {
        let driver = if let AppKey::Driver(uid) = &job.key { ledger.pod(uid) } else { None };
        (ledger.policy().clone(), driver.map(|driver| driver.shape.requests.clone()).unwrap_or_default())
    });
    let (partition, terms) = sizing::executor_terms(&conf, template.as_deref(), job, &policy)?;
    let driver = driver.times(*partition == *job.partition);
    let (executor, sizing) =
        match sizing::predict(&conf, template.as_deref(), &job.conf.spark_version, &terms) {
            Ok(predicted) => predicted,
            Err(SizingError::Refused(refusal)) => return Err(refusal),
            Err(SizingError::Setting(_) | SizingError::Template) => return Ok(()),
        };
    terms::check(&executor, Role::Executor, &terms)?;
    let (least, counts) = (job.min_executors_under(&policy), (sizing.initial, sizing.most));
    sizing::check_start(&terms, &driver, &sizing.executor.requests, least, counts)?;
    if sizing.most == 0 {
        return Ok(());
    }
    let (quotas, count) =
        (current_quotas(replica, &job.namespace, QUICK_DEADLINE).await, fewest_executors(least, counts));
    replica.read(|ledger| {
        ledger.check_quota_for_job((&job.namespace, &quotas), &job.key, &quota::charge(&executor), count)
    })
}
