//! Fetches a driver's ConfigMaps, which Spark creates about a second after the pod.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use tokio::time::{Instant, sleep, timeout_at};

use super::{Event, Replica, Severity};
use crate::allocator::{Job, Pod, Sizing, Uid};
use crate::policy::MinExecutors;
use crate::policy::names::refers_to;
use crate::policy::text::quoted;
use crate::spark::conf::SparkConf;
use crate::spark::{sizing, terms};

/// After this long the driver goes ahead on Spark's defaults.
const GUESS_AFTER: Duration = Duration::from_secs(4);
/// Until then, a ConfigMap that comes late still replaces the guess.
const GIVE_UP_AFTER: Duration = Duration::from_mins(1);

pub(super) async fn size(replica: Arc<Replica>, uid: Uid) {
    let Some(driver) = replica.ledger().pod(&uid).cloned() else { return };
    let policy = replica.ledger().policy().clone();
    let terms = terms::executor_terms(&driver.job, &policy);
    let settle = |sizing: Sizing| replica.update(|ledger| ledger.set_sizing(&uid, sizing));
    let guess = |cause: &str| {
        settle(sizing::guess(&driver.shape, &terms));
        if driver.job.min_executors_under(&policy) != MinExecutors::Count(0) {
            let message = format!("room is held for executors of Spark's default size, as {cause}");
            replica.report(Event::on_pod(&driver.reference(), Severity::Normal, "SizeGuessed", message));
        }
    };
    let Some(name) = &driver.job.conf.properties else {
        return guess("the driver mounts no Spark configuration");
    };
    let start = Instant::now();
    let mut fetching = std::pin::pin!(fetch(&replica, &driver, name));
    let mut fetched = timeout_at(start + GUESS_AFTER, &mut fetching).await;
    if fetched.is_err() {
        guess(&format!("ConfigMap {name} cannot be read yet"));
        fetched = timeout_at(start + GIVE_UP_AFTER, fetching).await;
    }
    let Ok(Some((properties, template))) = fetched else { return };
    let Some(conf) = sizing::conf_in(&properties) else {
        return guess(&format!("ConfigMap {name} has no spark.properties"));
    };
    if let Some(message) = yarn_queue_warning(&conf, &driver.job) {
        replica.report(Event::on_pod(&driver.reference(), Severity::Warning, "YarnQueueIgnored", message));
    }
    match sizing::predict(
        &conf,
        template.as_ref().and_then(sizing::template_in),
        &driver.job.conf.spark_version,
        &terms,
    ) {
        Ok((_, sizing)) => settle(sizing),
        Err(error) => guess(&error.to_string()),
    }
}

/// Polls until the configuration and the template, if any, are there; `None` once the driver is gone.
async fn fetch(replica: &Replica, driver: &Pod, name: &str) -> Option<(ConfigMap, Option<ConfigMap>)> {
    let api = replica.api::<ConfigMap>(&driver.job.namespace);
    let mut pause = Duration::from_millis(50);
    while replica.ledger().pod(&driver.uid).is_some() {
        if let Ok(properties) = replica.call(api.get(name)).await {
            let Some(template) = &driver.job.conf.template else { return Some((properties, None)) };
            if let Ok(template) = replica.call(api.get(template)).await {
                return Some((properties, Some(template)));
            }
        }
        sleep(pause).await;
        pause = (pause * 3 / 2).min(GUESS_AFTER);
    }
    None
}

/// Spark on Kubernetes drops this setting without a word.
fn yarn_queue_warning(conf: &SparkConf, job: &Job) -> Option<String> {
    let wanted = conf.text("spark.yarn.queue").filter(|wanted| !refers_to(wanted, &job.queue))?;
    let remedy = "set spark.kubernetes.driver.label.sparkyard.io/queue instead";
    Some(format!("spark.yarn.queue is {}, but the job is in queue {}; {remedy}", quoted(wanted), job.queue))
}
