//! Files Spark pods that never passed admission, because they are older than the install. Only
//! their labels and annotations change, and their jobs stay free of rules that they never met.

use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::admit::Admission;
use super::driver::{self, Lookup};
use super::mutate::record_identity;
use crate::cluster::{CallError, Cluster};
use crate::policy::{DEFAULT_PARTITION, Role, Submission, Terms};
use crate::spark::contract::{APP_NAME_LABEL, Requester};
use crate::spark::{observe, pod};

pub async fn adopt(cluster: &Cluster, pod: &Pod, role: Role) -> Result<(), CallError> {
    // Nobody recorded the submitter, so the job counts as its service account's.
    let job = observe::job(pod, role);
    let requester = Requester {
        user: format!("system:serviceaccount:{}:{}", job.namespace, job.account),
        ..Requester::default()
    };
    let lookup = match pod
        .metadata
        .owner_references
        .iter()
        .flatten()
        .find(|owner| owner.kind == "Pod" && role == Role::Executor)
    {
        Some(owner) => driver::by_uid(cluster, &job.namespace, &owner.name, &owner.uid).await,
        None => driver::of(cluster, pod, role, &requester).await,
    };
    let admission = match lookup {
        Lookup::Found(driver) if driver.terms.is_some() => {
            Admission::following(&driver, cluster.ledger().policy())
        }
        // Its driver has to be adopted first.
        Lookup::Found(_) | Lookup::Unknown => return Ok(()),
        Lookup::None => on_its_own(cluster, pod, role, requester.user),
    };
    let mut patch = json!({"metadata": {"uid": pod.metadata.uid}});
    record_identity(&mut patch, pod, &admission);
    let (api, name) = (cluster.pods(&job.namespace), pod.metadata.name.as_deref().unwrap_or_default());
    cluster.call(api.patch_metadata(name, &PatchParams::default(), &Patch::Merge(patch))).await.map(drop)
}

fn on_its_own(cluster: &Cluster, pod: &Pod, role: Role, user: String) -> Admission {
    let (job, ledger) = (observe::job(pod, role), cluster.ledger());
    let (policy, app) = (ledger.policy(), pod::label(pod, APP_NAME_LABEL).unwrap_or_default());
    let groups = policy.groups_of(
        &user,
        &["system:serviceaccounts".to_owned(), format!("system:serviceaccounts:{}", job.namespace)],
    );
    let place = |requested| {
        policy.place(
            &Submission { requested, user: &user, groups: &groups, namespace: &job.namespace, app },
            &|path| ledger.has_queue(path),
        )
    };
    // A job that is running cannot be refused. If no rule takes it, it drains on idle room.
    let queue = place(observe::queue_name(pod))
        .or_else(|_| place(None))
        .unwrap_or_else(|_| "root.default".to_owned());
    let node = pod::node_name(pod).and_then(|name| ledger.nodes().find(|node| *node.name == *name));
    let partition = node
        .map_or(DEFAULT_PARTITION, |node| &policy.partitions[policy.partition_for(&node.labels)].name)
        .to_owned();
    let own_image = pod::spark_container(pod, role).and_then(|(_, container)| container.image.clone());
    let terms = Terms { auto: own_image, ..Terms::default() };
    Admission {
        queue,
        user,
        partition,
        terms: terms.clone(),
        driver: None,
        executor_terms: Some(terms),
        joins: None,
    }
}
