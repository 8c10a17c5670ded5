//! Finds out whose job a new Spark pod belongs to. `/mutate` and `/validate` both start here.

use k8s_openapi::api::core::v1::Pod;

use super::driver;
use crate::kubernetes::Replica;
use crate::policy::{Refusal, Role};
use crate::spark::admission::{self, Decision, Installation};
use crate::spark::annotations::Requester;

/// Looks up the pod's driver, and applies the rules of admission.
pub async fn decide(
    replica: &Replica,
    pod: &Pod,
    role: Role,
    requester: &Requester,
) -> Result<Decision, Refusal> {
    let lookup = driver::of(replica, pod, role, requester).await;
    let installation = Installation {
        scheduler: replica.options.scheduler_name.as_deref(),
        has_policy: replica.has_policy(),
    };
    admission::decide(&replica.ledger(), installation, pod, role, requester, &lookup)
}

pub fn require_policy(replica: &Replica) -> Result<(), Refusal> {
    if replica.has_policy() { Ok(()) } else { Err(Refusal::NoPolicy) }
}
