//! Finds the driver of a new executor. Anybody can write labels, annotations and owner references, so
//! what counts is the sender of the request, whom the API server has authenticated.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use tracing::warn;

use super::review::{Request, Verdict};
use crate::allocator::{AppKey, Job, Uid};
use crate::kubernetes::{Replica, within};
use crate::policy::Role;
use crate::spark::admission::DriverLookup;
use crate::spark::annotations::Requester;
use crate::spark::{observe, pod};

/// The time for one call to the API server. It is well inside the timeout of the webhooks for drivers and
/// ConfigMaps.
pub const LOOKUP_DEADLINE: Duration = Duration::from_secs(2);
/// The same while an executor is reviewed, for which the API server waits only a second.
pub const QUICK_DEADLINE: Duration = Duration::from_millis(400);

/// The job of the driver with this name and UID, from the ledger or else from the API server.
pub async fn by_uid(
    replica: &Replica,
    namespace: &str,
    name: &str,
    uid: &str,
    deadline: Duration,
) -> DriverLookup {
    let uid = Uid::from(uid);
    let is_unadmitted = replica.unadmitted.has_driver(&uid);
    {
        let ledger = replica.ledger();
        match ledger.pod(&uid) {
            Some(known) if known.role == Role::Driver && *known.job.namespace == *namespace => {
                return DriverLookup::Found(known.job.clone());
            }
            Some(_) => return DriverLookup::None,
            None if is_unadmitted => return DriverLookup::Unadmitted,
            None if ledger.is_foreign(&uid) || !crate::policy::names::is_object_name(name) => {
                return DriverLookup::None;
            }
            None => {}
        }
    }
    match within(deadline, replica.pods(namespace).get_opt(name)).await {
        Ok(Some(pod)) if observe::uid(&pod) == uid && pod::role(&pod) == Some(Role::Driver) => {
            let job = observe::is_admitted(&pod).then(|| Arc::new(observe::job(&pod, Role::Driver)));
            job.map_or(DriverLookup::Unadmitted, DriverLookup::Found)
        }
        Ok(_) => DriverLookup::None,
        Err(error) => {
            warn!(namespace, pod = name, %error, "cannot look up a driver");
            DriverLookup::Unknown
        }
    }
}

pub async fn of(replica: &Replica, pod: &Pod, role: Role, requester: &Requester) -> DriverLookup {
    let namespace = pod.metadata.namespace.as_deref().unwrap_or_default();
    let Some(account) = requester.account_in(namespace).filter(|_| role == Role::Executor) else {
        return DriverLookup::None;
    };
    if let Some(sender) = &requester.pod {
        return by_uid(replica, namespace, &sender.name, &sender.uid, QUICK_DEADLINE).await;
    }
    // The token names no pod, so the sender can only be compared with the driver's service account. That
    // is the weaker proof, since jobs often share an account.
    let id = observe::app_id(pod);
    let is_own =
        |job: &Job| matches!(job.key, AppKey::Driver(_)) && *job.account == *account && *job.id == *id;
    match pod::owning_pod(&pod.metadata) {
        Some(owner) => match by_uid(replica, namespace, &owner.name, &owner.uid, QUICK_DEADLINE).await {
            DriverLookup::Found(job) if !is_own(&job) => DriverLookup::None,
            other => other,
        },
        None if replica.unadmitted.has_driver_of(namespace, id) => DriverLookup::Unadmitted,
        None => {
            let ledger = replica.ledger();
            let drivers = ledger.jobs_named(namespace, id).filter_map(|(job, _)| match &job.key {
                AppKey::Driver(uid) => ledger.pod(uid).filter(|driver| is_own(&driver.job)),
                AppKey::Client(_) => None,
            });
            drivers
                .max_by_key(|driver| driver.arrival)
                .map_or(DriverLookup::None, |driver| DriverLookup::Found(driver.job.clone()))
        }
    }
}

/// Returns the verdict as it is. If it refuses an executor, the refusal is also recorded on the
/// executor's driver.
pub async fn report_refusal(replica: &Replica, request: &Request, verdict: Verdict) -> Verdict {
    if let Err(refusal) = &verdict
        && !request.dry_run
        && let Ok(Some((pod, role))) = request.spark_pod()
        && let DriverLookup::Found(job) = of(replica, &pod, role, &request.sender()).await
        && let AppKey::Driver(uid) = &job.key
        && let Some(driver) = { replica.ledger().pod(uid).map(crate::allocator::Pod::reference) }
    {
        replica.note_refused_executor(driver, refusal.to_string());
    }
    verdict
}
