//! The limits that admission has to enforce itself, because a pod counts against them as soon as it is
//! created: the number of a queue's applications, and a namespace's ResourceQuotas.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;

use super::review::Request;
use crate::allocator::{Deferral, QuotaVerdict};
use crate::json::entry;
use crate::kubernetes::{LOOKUP_DEADLINE, QUICK_DEADLINE};
use crate::kubernetes::{Replica, current_quotas, request_floor};
use crate::policy::{Refusal, Role};
use crate::spark::admission::Admission;
use crate::spark::annotations::{DEFERRED, QUOTA_GATE, encode};
use crate::spark::{observe, patch, pod, quota, terms};

/// A replica that has just taken the Lease starts to decide after about this long.
const TAKEOVER_TIME: Duration = Duration::from_millis(1500);

/// Checks the first pod of an application against these limits. Near a limit it is counted at once, so
/// that pods which arrive together cannot all take the last place.
pub async fn reserve(
    replica: &Replica,
    request: &Request,
    pod: &Pod,
    role: Role,
    new: &Admission,
) -> Result<(), Refusal> {
    let namespace = request.namespace.as_str();
    let is_near_limit = replica.read(|ledger| ledger.is_near_app_limit(&new.queue, &new.user));
    let has_quota = role == Role::Driver && !replica.read(|ledger| ledger.quotas_of(namespace).is_empty());
    if !is_near_limit && !has_quota {
        return Ok(());
    }
    // Only a driver is refused for want of a leader. In client mode the driver runs already, and would
    // count a refused executor as a failure.
    if is_near_limit && role == Role::Driver && !replica.decides_within(TAKEOVER_TIME).await {
        return Err(Refusal::NoLeader);
    }
    let _turn = if has_quota { Some(replica.quota_turn.lock().await) } else { None };
    if has_quota && replica.read(|ledger| ledger.pod(&observe::uid(pod)).is_none()) {
        let not_stored = replica.read(|ledger| ledger.drivers_not_stored(namespace));
        let quotas = current_quotas(replica, namespace, LOOKUP_DEADLINE).await;
        replica.read(|ledger| {
            ledger.check_quota_for_driver((namespace, &quotas), &quota::charge(pod), &not_stored)
        })?;
    }
    let facts = observe::spark_pod(pod, role, None);
    replica.update(|controller| controller.expect(facts, !request.dry_run))
}

/// Defers an executor for which a ResourceQuota has no room yet. Returns whether it is deferred.
pub async fn defer_if_short(
    replica: &Replica,
    request: &Request,
    raw: &mut Value,
    sent: &Pod,
    admission: &Admission,
) -> Result<bool, Refusal> {
    // A pod that an earlier call deferred is not judged again. It is still shrunk again, as another
    // webhook may have added a container.
    if !pod::is_deferred(sent) {
        let quotas = current_quotas(replica, &request.namespace, QUICK_DEADLINE).await;
        if quotas.is_empty() {
            return Ok(false);
        }
        let pod = request.pod_in(raw)?;
        let (charge, app) = (quota::charge(&pod), admission.joins.as_ref().map(|job| &job.key));
        let verdict = replica
            .read(|ledger| ledger.judge_quota_for_executor((&request.namespace, &quotas), app, &charge));
        let shortage = match verdict {
            QuotaVerdict::Create => return Ok(false),
            QuotaVerdict::Refuse(shortage) => return Err(shortage.refusal()),
            QuotaVerdict::Defer(shortage) => shortage,
        };
        terms::check(&pod, Role::Executor, &admission.terms)?;
        *entry(raw, &["metadata", "annotations", DEFERRED]) = encode(&Deferral { shortage, charge }).into();
        patch::add_gate(raw, QUOTA_GATE);
    }
    let floor = request_floor(replica, &request.namespace, QUICK_DEADLINE).await;
    quota::lower_to_floor(entry(raw, &["spec"]), &floor);
    Ok(true)
}
