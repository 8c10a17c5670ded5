//! Decides whether a new Spark pod is Sparkyard's at all, and if so, has it admitted.

use k8s_openapi::api::core::v1::Pod;

use super::admit::{Admission, Counts, admit};
use super::driver::{self, Lookup};
use super::{require_policy, workloads};
use crate::cluster::Cluster;
use crate::policy::{Refusal, Role};
use crate::spark::annotations::{self, Requester};
use crate::spark::{observe, pod};

pub enum Decision {
    Admitted(Box<Admission>),
    /// An executor whose driver cannot be looked up just now.
    Unsettled,
    /// It is another scheduler's, or it will be adopted together with its job.
    LeftAlone,
}

/// Whether the pod has an annotation that only Sparkyard writes, and that its readers would believe.
pub fn brings_claims(pod: &Pod, has_creator: bool) -> bool {
    pod.metadata.annotations.iter().flatten().any(|(key, _)| {
        key.starts_with(annotations::PREFIX)
            && !annotations::SETTABLE.contains(&key.as_str())
            && key != annotations::QUEUE_PATH
            && !(key == annotations::CREATOR && has_creator)
    })
}

pub async fn decide(
    cluster: &Cluster,
    pod: &Pod,
    role: Role,
    requester: &Requester,
) -> Result<Decision, Refusal> {
    let lookup = driver::of(cluster, pod, role, requester).await;
    let namespace = pod.metadata.namespace.as_deref().unwrap_or_default();
    let is_plain =
        || !brings_claims(pod, workloads::workload_of(pod).is_some() && workloads::writer(pod) == *requester);
    // Adoption would give an executor to the job that has its id, whoever sent it.
    let may_be_left = || {
        is_plain()
            && (role == Role::Driver
                || cluster.ledger().jobs_named(namespace, observe::app_id(pod)).next().is_none())
    };
    let is_not_ours = || {
        pod::names_other_scheduler(pod, cluster.options.scheduler_name.as_deref())
            || matches!(lookup, Lookup::Unadmitted)
            || role == Role::Executor && !cluster.has_policy()
    };
    let driver = match &lookup {
        // Admission would refuse it, and its job is older than that rule.
        Lookup::Found(job)
            if pod::node_name(pod).is_some() && is_plain() && cluster.ledger().spares(&job.key) =>
        {
            return Ok(Decision::LeftAlone);
        }
        Lookup::Found(job) => Some(job),
        _ if is_not_ours() && may_be_left() => return Ok(Decision::LeftAlone),
        Lookup::Unknown | Lookup::Unadmitted => return Ok(Decision::Unsettled),
        Lookup::None => None,
    };
    // A follower that got no answer in time sends the same pod again, which is counted by then.
    let counts =
        if cluster.ledger().pod(&observe::uid(pod)).is_some() { Counts::Ignored } else { Counts::Checked };
    let admission = admit(&cluster.ledger(), pod, role, requester, driver, counts);
    // A job that runs has its terms on its pods, and needs no policy.
    if !admission.as_ref().is_ok_and(|admission| admission.joins.is_some()) {
        require_policy(cluster)?;
    }
    Ok(Decision::Admitted(Box::new(admission?)))
}
