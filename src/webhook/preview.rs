//! Adds a [`Preview`] to the answer to a dry run of a job's first pod.

use futures::future::join_all;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use serde_json::Value;

use super::review::Request;
use crate::kubernetes::{LOOKUP_DEADLINE, QUICK_DEADLINE, Replica, account_may, within};
use crate::policy::{Refusal, Role};
use crate::spark::admission::Admission;
use crate::spark::annotations::{PREVIEW, encode};
use crate::spark::preview::{self, Preview};
use crate::spark::{patch, pod, proxy_user};

/// What a driver does with its executors.
const DRIVERS_VERBS: [&str; 5] = ["create", "get", "list", "watch", "delete"];

/// `raw` is the pod as admission has changed it.
pub async fn apply(
    replica: &Replica,
    request: &Request,
    raw: &mut Value,
    role: Role,
    admission: Option<&Admission>,
) -> Result<(), Refusal> {
    let preview = match admission.filter(|admission| request.dry_run && admission.joins.is_none()) {
        Some(admission) => Some(of(replica, request, &request.pod_in(raw)?, role, admission).await),
        None => None,
    };
    patch::annotate(raw, PREVIEW, preview.as_ref().map(encode));
    Ok(())
}

async fn of(replica: &Replica, request: &Request, pod: &Pod, role: Role, admission: &Admission) -> Preview {
    let (policy, sender) = (replica.policy(), request.sender().user);
    let (place, requests) = ((&*admission.queue, &*admission.partition), pod::spec_requests(pod));
    let mut misfit = replica
        .read(|ledger| preview::misfit(&policy, &Vec::from_iter(ledger.nodes()), place, role, &requests));
    if let Some(misfit) =
        misfit.as_mut().filter(|misfit| !misfit.may_grow && !policy.wait_for_nodes.is_zero())
    {
        misfit.may_grow = may_have_cluster_autoscaler(replica).await;
    }
    let denied_verbs =
        if role == Role::Driver { denied_verbs(replica, request, pod).await } else { Vec::new() };
    let settings = &policy.lineage(&admission.queue).queue.settings;
    Preview {
        spark_conf: settings.spark_conf.to_map(),
        default_partition: settings.default_partition.to_string(),
        max_attempts: settings.max_attempts,
        gateway_name: policy.clients_of(&sender).map(|_| proxy_user::own_name(&sender).to_owned()),
        misfit,
        denied_verbs,
    }
}

/// Cluster Autoscaler leaves no lasting mark on nodes, but it keeps its status in this ConfigMap.
async fn may_have_cluster_autoscaler(replica: &Replica) -> bool {
    let api = replica.api::<ConfigMap>("kube-system");
    !matches!(within(QUICK_DEADLINE, api.get_opt("cluster-autoscaler-status")).await, Ok(None))
}

/// A question that gets no answer denies nothing.
async fn denied_verbs(replica: &Replica, request: &Request, driver: &Pod) -> Vec<String> {
    let (client, account) =
        (replica.pods(&request.namespace).into_client(), (&*request.namespace, pod::account(driver)));
    let denied = DRIVERS_VERBS.map(async |verb| {
        let answer = account_may(&client, account, &format!("{verb} pods"), LOOKUP_DEADLINE).await;
        matches!(answer, Ok(false)).then(|| verb.to_owned())
    });
    join_all(denied).await.into_iter().flatten().collect()
}
