//! Finds out whose job a new Spark pod belongs to. `/mutate` and `/validate` both start here.

use k8s_openapi::api::core::v1::Pod;

use super::review::{Request, Verdict};
use crate::allocator::AppKey;
use crate::kubernetes::{QUICK_DEADLINE, Replica, note_refused_executor};
use crate::policy::{Refusal, Role};
use crate::spark::admission::{Decision, DriverLookup};
use crate::spark::annotations::Requester;

/// Looks up the pod's driver, and applies the rules of admission.
pub async fn decide(
    replica: &Replica,
    pod: &Pod,
    role: Role,
    requester: &Requester,
) -> Result<Decision, Refusal> {
    let namespace = pod.metadata.namespace.as_deref().unwrap_or_default();
    replica.look_up(namespace, QUICK_DEADLINE, |known| known.decide(pod, role, requester)).await
}

/// Returns the verdict as it is. If it refuses an executor, the refusal is also recorded on the
/// executor's driver.
pub async fn report_refusal(replica: &Replica, request: &Request, verdict: Verdict) -> Verdict {
    if let Err(refusal) = &verdict
        && !request.dry_run
        && let Ok(Some((pod, role))) = request.spark_pod()
        && let lookup = replica.look_up(&request.namespace, QUICK_DEADLINE, |known| {
            known.driver_of(&pod, role, &request.sender())
        })
        && let DriverLookup::Found(job) = lookup.await
        && let AppKey::Driver(uid) = &job.key
        && let Some(driver) = replica.read(|ledger| ledger.pod(uid).map(crate::allocator::Pod::reference))
    {
        note_refused_executor(replica, driver, refusal.to_string());
    }
    verdict
}

pub fn require_policy(replica: &Replica) -> Result<(), Refusal> {
    if replica.has_policy() { Ok(()) } else { Err(Refusal::NoPolicy) }
}
