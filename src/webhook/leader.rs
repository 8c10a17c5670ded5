//! Decides which reviews a follower forwards to the leader, which alone knows how much room is left.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use serde::Deserialize;

use crate::kubernetes::Replica;
use crate::policy::Role;
use crate::spark::annotations::DRIVER;
use crate::spark::{observe, pod};

/// How long a follower waits for the leader before it answers by itself.
#[derive(Clone, Copy)]
pub struct LeaderTimeouts {
    pub for_answer: Duration,
    /// How long it goes on retrying, as during a change of leader.
    pub for_leader: Duration,
}

impl LeaderTimeouts {
    pub const fn once(for_answer: Duration) -> Self {
        Self { for_answer, for_leader: Duration::ZERO }
    }
}

const USUAL: LeaderTimeouts = LeaderTimeouts::once(Duration::from_secs(2));
/// The API server waits only a second for the review of an executor.
const FOR_EXECUTOR: LeaderTimeouts = LeaderTimeouts::once(Duration::from_millis(500));
/// A driver near a limit is refused if there is no leader, so it is worth waiting for one. The API server
/// waits 10 s.
const FOR_DRIVER_NEAR_LIMIT: LeaderTimeouts = LeaderTimeouts { for_leader: Duration::from_secs(6), ..USUAL };

#[derive(Deserialize)]
struct ReviewSummary {
    request: RequestSummary,
}

#[derive(Deserialize)]
struct RequestSummary {
    operation: String,
    #[serde(default)]
    namespace: String,
    resource: super::review::Resource,
    object: Option<ObjectSummary>,
}

#[derive(Deserialize)]
struct ObjectSummary {
    #[serde(default)]
    metadata: kube::api::ObjectMeta,
}

/// Whether a review at this path could need the leader. This is cheap, and does not need the body.
pub fn may_need_leader(replica: &Replica, path: &str) -> bool {
    matches!(path, "/validate" | "/observe")
        || path == "/mutate" && replica.read(|ledger| ledger.has_quotas())
}

/// How long to wait for the leader's answer, or `None` if any replica can answer this review.
pub fn needs_leader(replica: &Replica, path: &str, body: &[u8]) -> Option<LeaderTimeouts> {
    if path == "/observe" {
        return Some(FOR_EXECUTOR);
    }
    let RequestSummary { operation, namespace, resource, object } =
        serde_json::from_slice::<ReviewSummary>(body).ok()?.request;
    let pod = Pod { metadata: object?.metadata, ..Pod::default() };
    let role = pod::role(&pod).filter(|_| resource.resource == "pods");
    let (has_quota, is_validation) =
        (replica.read(|ledger| !ledger.quotas_of(&namespace).is_empty()), path == "/validate");
    let is_near_limit = |role| {
        let job = observe::job(&pod, role);
        pod::annotation(&pod, DRIVER).is_none()
            && replica.read(|ledger| ledger.is_near_app_limit(&job.queue, &job.user))
    };
    match role {
        // An update may resize a pod, which needs room.
        _ if operation == "UPDATE" => is_validation.then_some(USUAL),
        Some(Role::Executor) if is_validation => is_near_limit(Role::Executor).then_some(FOR_EXECUTOR),
        Some(Role::Executor) => has_quota.then_some(FOR_EXECUTOR),
        Some(Role::Driver) if is_validation && is_near_limit(Role::Driver) => Some(FOR_DRIVER_NEAR_LIMIT),
        _ => (is_validation && has_quota).then_some(USUAL),
    }
}
