//! Puts Spark pods in a queue that missed the webhook. Only their labels and annotations change.
//!
//! A job from before the install stays free of rules that it never met. An executor from an outage
//! is held to its job's rules, and is evicted if it breaks one; its driver then asks for another.
//!
//! Nobody saw who sent such a pod. Its owner reference can be believed all the same, because the
//! API server lets an executor past a webhook that is down only if its sender is that owner, and
//! the guard lets no owner be added later.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::driver::{self, LOOKUP_DEADLINE};
use super::operators::is_for_foreign_resource;
use crate::allocator::{AppKey, Job, Time};
use crate::kubernetes::{CallError, Replica, UnadmittedPod, evict_pod, now};
use crate::policy::names::is_object_name;
use crate::policy::text::quoted;
use crate::policy::{DEFAULT_PARTITION, Refusal, Role, Submission, Terms};
use crate::report;
use crate::spark::admission::{Admission, Counts, DriverLookup, admit};
use crate::spark::annotations::{APP_NAME_LABEL, Requester};
use crate::spark::patch::apply_identity;
use crate::spark::{client_mode, observe, pod, workloads};

/// How long an executor from an outage gets to find a node by itself.
const SCHEDULING_TAKES: Duration = Duration::from_secs(5);
const SOON: Duration = Duration::from_secs(1);
const LATER: Duration = Duration::from_secs(10);

enum Outcome {
    Adopt(Box<Admission>),
    Evict(Refusal),
    /// Look again after this long.
    Wait(Duration),
}

const LEAVE_ALONE: Outcome = Outcome::Wait(Duration::MAX);

fn missed(what: impl Into<String>) -> Refusal {
    Refusal::MissedWebhook { what: what.into() }
}

/// Returns when to look at the pod again. `others` are all pods that are in no queue, and `since`
/// is when Sparkyard was installed.
pub async fn adopt(
    replica: &Replica,
    pod: &Pod,
    role: Role,
    others: &[UnadmittedPod],
    since: Time,
) -> Result<Duration, CallError> {
    let is_older = observe::created(pod) <= since;
    let outcome = match role {
        // Spark has ended, and a sidecar is left. That is no job to adopt.
        _ if observe::spark_pod(pod, role, None).outcome.is_some() => LEAVE_ALONE,
        Role::Executor => judge_executor(replica, pod, is_older).await?,
        Role::Driver => match is_for_foreign_resource(replica, pod).await {
            Ok(true) => LEAVE_ALONE,
            Ok(false) => Outcome::Adopt(Box::new(from_before_the_install(replica, pod, role, others))),
            Err(_) => Outcome::Wait(LATER),
        },
    };
    let reference = observe::reference(pod);
    match outcome {
        Outcome::Wait(pause) => Ok(pause),
        Outcome::Evict(refusal) => {
            evict_pod(replica, &reference, "NotAdmitted", refusal.to_string()).await;
            Ok(LATER)
        }
        Outcome::Adopt(admission) => {
            let mut patch = json!({"metadata": {"resourceVersion": pod.metadata.resource_version}});
            apply_identity(&mut patch, pod, &admission);
            let (api, patch) = (replica.pods(&reference.namespace), Patch::Merge(patch));
            replica
                .call(api.patch_metadata(&reference.name, &PatchParams::default(), &patch))
                .await
                .map(|_| SOON)
        }
    }
}

async fn judge_executor(replica: &Replica, pod: &Pod, is_older: bool) -> Result<Outcome, CallError> {
    let (namespace, id) = (pod.metadata.namespace.as_deref().unwrap_or_default(), observe::app_id(pod));
    let lookup = match pod::owning_pod(&pod.metadata) {
        Some(owner) => {
            match driver::by_uid(replica, namespace, &owner.name, &owner.uid, LOOKUP_DEADLINE).await {
                // Kubernetes is about to delete it, and nothing says any more whose it was.
                DriverLookup::None if is_gone(replica, namespace, owner).await? => return Ok(LEAVE_ALONE),
                lookup => lookup,
            }
        }
        None if is_older || workloads::workload_of(pod).is_some() => {
            driver::of(replica, pod, Role::Executor, &workloads::writer(pod)).await
        }
        None => DriverLookup::None,
    };
    let job = match lookup {
        DriverLookup::Found(job) if *job.id == *id => job,
        DriverLookup::Found(_) if !is_older => {
            return Ok(Outcome::Evict(missed("its id is not its driver's")));
        }
        DriverLookup::Unknown => return Ok(Outcome::Wait(SOON)),
        DriverLookup::Unadmitted | DriverLookup::Found(_) => return Ok(Outcome::Wait(LATER)),
        DriverLookup::None => match client_job(replica, pod, is_older).await? {
            Ok(Some(job)) => job,
            Ok(None) if is_older => {
                return Ok(Outcome::Adopt(Box::new(from_before_the_install(
                    replica,
                    pod,
                    Role::Executor,
                    &[],
                ))));
            }
            Ok(None) => {
                return Ok(from_an_outage(replica, pod)
                    .map_or_else(Outcome::Evict, |new| checked(replica, pod, new)));
            }
            Err(refusal) => return Ok(Outcome::Evict(refusal)),
        },
    };
    let (admission, is_spared) = {
        let ledger = replica.ledger();
        (Admission::following(&job, ledger.policy()), ledger.predates_install(&job.key))
    };
    Ok(if is_older || is_spared {
        Outcome::Adopt(Box::new(admission))
    } else {
        checked(replica, pod, admission)
    })
}

async fn is_gone(replica: &Replica, namespace: &str, owner: &OwnerReference) -> Result<bool, CallError> {
    if !is_object_name(&owner.name) {
        return Ok(true);
    }
    let found = replica.call(replica.pods(namespace).get_metadata_opt(&owner.name)).await?;
    Ok(found.is_none_or(|pod| pod.metadata.uid.as_ref() != Some(&owner.uid)))
}

/// The client-mode application that an executor belongs to; `None` if no job has its id.
///
/// With no driver pod to vouch for it, it has to be the twin of an executor that was admitted: one
/// that runs the same program for the same driver.
async fn client_job(
    replica: &Replica,
    pod: &Pod,
    is_older: bool,
) -> Result<Result<Option<Arc<Job>>, Refusal>, CallError> {
    let (namespace, id) = (pod.metadata.namespace.as_deref().unwrap_or_default(), observe::app_id(pod));
    let (name, mut siblings) = (pod.metadata.name.as_deref().unwrap_or_default(), Vec::new());
    let has_order = {
        let ledger = replica.ledger();
        let orders: Vec<_> = ledger.orders_for(namespace, id, name).collect();
        if let Some(ending) = orders.iter().find_map(|order| order.ending.as_ref()) {
            return Ok(Err(client_mode::ended(ending)));
        }
        for (job, ending) in
            ledger.jobs_named(namespace, id).filter(|(job, _)| !ledger.is_earlier_run(&job.key, name))
        {
            match (&job.key, ending) {
                (AppKey::Client(_), None)
                    if is_older
                        || ledger.predates_install(&job.key) && *job.account == *pod::account(pod) =>
                {
                    return Ok(Ok(Some(job.clone())));
                }
                (AppKey::Client(_), Some(ending)) => {
                    return Ok(Err(client_mode::ended(ending)));
                }
                _ => siblings
                    .push((job.clone(), ledger.executor_of(&job.key).map(|sibling| sibling.name.clone()))),
            }
        }
        !orders.is_empty()
    };
    if siblings.is_empty() && !has_order || is_older {
        return Ok(Ok(None));
    }
    for (job, name) in siblings.into_iter().filter(|(job, _)| matches!(job.key, AppKey::Client(_))) {
        let Some(name) = name else { continue };
        let sibling = replica.call(replica.pods(namespace).get_opt(&name)).await?;
        let terms = crate::spark::terms::executor_terms(&job, replica.ledger().policy());
        if sibling.is_some_and(|sibling| program(&sibling, &terms) == program(pod, &terms)) {
            return Ok(Ok(Some(job)));
        }
    }
    Ok(Err(missed("nothing shows that it belongs to the job whose id it has")))
}

/// What an executor runs, as whom, and for which driver.
fn program<'a>(pod: &'a Pod, terms: &Terms) -> impl PartialEq + use<'a> {
    let containers =
        pod.spec.iter().flat_map(|spec| spec.init_containers.iter().flatten().chain(&spec.containers));
    let commands: Vec<_> = containers.map(|container| (&container.command, &container.args)).collect();
    let images: Vec<_> = pod::images(pod).map(|(_, image)| terms.image(image).ok()).collect();
    let variables =
        pod::spark_container(pod, Role::Executor).and_then(|(_, container)| container.env.as_ref());
    let driver = variables.into_iter().flatten().find(|variable| variable.name == "SPARK_DRIVER_URL");
    (pod::account(pod), images, commands, driver)
}

/// Adopts an executor from an outage if admission would have let it run as it does.
fn checked(replica: &Replica, pod: &Pod, admission: Admission) -> Outcome {
    let (facts, terms) = (observe::spark_pod(pod, Role::Executor, None), &admission.terms);
    let Some((node, _)) = &facts.bound else {
        let may_find_node = !facts.unschedulable && now() < facts.arrival.created + SCHEDULING_TAKES;
        return if may_find_node {
            Outcome::Wait(SOON)
        } else {
            Outcome::Evict(missed("it has to wait its turn"))
        };
    };
    let check = || {
        pod::images(pod).try_for_each(|(container, image)| terms.check_image(container, image))?;
        terms.check_size(Role::Executor, &pod::spec_requests(pod))?;
        let is_unresolved = |(_, image): (&str, &str)| terms.image(image).ok().as_deref() != Some(image);
        if facts.started.is_none() && pod::images(pod).any(is_unresolved) {
            return Err(missed("its image is not the one that the policy gives it"));
        }
        let ledger = replica.ledger();
        let is_known = report::node_view(&ledger, node).is_some();
        if is_known && ledger.partition_of_node(node) != Some(&admission.partition) {
            return Err(missed(format!("node {node} is outside partition {}", quoted(&admission.partition))));
        }
        Ok(())
    };
    match check() {
        Ok(()) => Outcome::Adopt(Box::new(admission)),
        Err(refusal) => Outcome::Evict(refusal),
    }
}

fn account_of(pod: &Pod) -> Requester {
    Requester::account(pod.metadata.namespace.as_deref().unwrap_or_default(), pod::account(pod))
}

/// A client-mode job that began in an outage counts as its service account's, with that one's rights.
fn from_an_outage(replica: &Replica, pod: &Pod) -> Result<Admission, Refusal> {
    let mut admission =
        admit(&replica.ledger(), pod, Role::Executor, &account_of(pod), None, Counts::Checked)?;
    admission.executor_terms.iter_mut().for_each(|terms| terms.adopted = true);
    Ok(admission)
}

/// Nobody recorded the submitter, so the job counts as its service account's.
fn from_before_the_install(replica: &Replica, pod: &Pod, role: Role, others: &[UnadmittedPod]) -> Admission {
    let (Requester { user, groups, .. }, ledger) = (account_of(pod), replica.ledger());
    let (namespace, id) = (pod.metadata.namespace.as_deref().unwrap_or_default(), observe::app_id(pod));
    let (policy, app) = (ledger.policy(), pod::label(pod, APP_NAME_LABEL).unwrap_or_default());
    let groups = policy.groups_of(&user, &groups);
    let place = |requested| {
        policy.place(&Submission { requested, user: &user, groups: &groups, namespace, app }, &|path| {
            ledger.has_queue(path)
        })
    };
    // A job that is running cannot be refused. If no rule takes it, it drains on idle room.
    let queue = place(observe::queue_name(pod))
        .or_else(|_| place(None))
        .unwrap_or_else(|_| "root.default".to_owned());
    // Its later executors have to go where its present ones are, which need not be where its driver is.
    let is_own = |other: &&UnadmittedPod| {
        other.role == Role::Executor && *other.app_id == *id && *other.pod.namespace == *namespace
    };
    let node =
        others.iter().filter(is_own).find_map(|executor| executor.node.as_deref()).or(pod::node_name(pod));
    let partition =
        node.and_then(|node| ledger.partition_of_node(node)).unwrap_or(DEFAULT_PARTITION).to_owned();
    let own_image = pod::spark_container(pod, role).and_then(|(_, container)| container.image.clone());
    let terms = Terms { auto: own_image, adopted: true, ..Terms::default() };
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
