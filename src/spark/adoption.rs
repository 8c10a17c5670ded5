//! The rules for Spark pods that missed the webhook. Adopting one changes only its labels and annotations.
//!
//! A job from before the install, or from before its namespace was enforced, stays free of rules that
//! it never met. An executor from an outage is held to its job's rules, and is evicted if it breaks
//! one; its driver then asks for another.
//!
//! Nobody saw who sent such a pod. Its owner reference can be believed all the same, because the
//! API server lets an executor past a webhook that is down only if its sender is that owner, and
//! the guard lets no owner be added later.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use super::admission::{Admission, AppLimits, DriverLookup, admit};
use super::annotations::{APP_NAME_LABEL, Requester};
use super::driver_lookup::{Known, MustRead, ReadPod};
use super::{client_mode, observe, patch, pod, terms, workloads};
use crate::allocator::{Allocator, AppKey, Job, Time};
use crate::policy::text::quoted;
use crate::policy::{DEFAULT_PARTITION, Refusal, Role, Spot, Submission, Terms, Zones};
use crate::report;

/// How long an executor from an outage gets to find a node by itself.
const SCHEDULING_TAKES: Duration = Duration::from_secs(5);
pub const SOON: Duration = Duration::from_secs(1);
pub const LATER: Duration = Duration::from_secs(10);

pub enum Adoption {
    /// With the merge patch that puts the pod in its queue, unless the pod has changed by then.
    Adopt(Value),
    Evict(Refusal),
    LookAgainAfter(Duration),
    LeaveAlone,
}

fn missed(what: impl Into<String>) -> Refusal {
    Refusal::MissedWebhook { what: what.into() }
}

fn adopt(pod: &Pod, admission: &Admission) -> Adoption {
    let mut patch = json!({"metadata": {"resourceVersion": pod.metadata.resource_version}});
    patch::apply_identity(&mut patch, pod, admission);
    Adoption::Adopt(patch)
}

/// A driver is judged only if it is from before the install and is no other scheduler's.
pub fn judge(known: Known<'_>, pod: &Pod, role: Role, now: Time) -> Result<Adoption, MustRead> {
    Ok(match role {
        // Spark has ended, and a sidecar is left. That is no job to adopt.
        _ if observe::spark_pod(pod, role, None).outcome.is_some() => Adoption::LeaveAlone,
        Role::Driver => adopt(pod, &from_before_the_install(known, pod, role)),
        Role::Executor => judge_executor(known, pod, now)?,
    })
}

fn judge_executor(known: Known<'_>, pod: &Pod, now: Time) -> Result<Adoption, MustRead> {
    let (namespace, id) = (pod.metadata.namespace.as_deref().unwrap_or_default(), observe::app_id(pod));
    let is_older = known.is_from_before(namespace, observe::created(pod));
    let lookup = match pod::owning_pod(&pod.metadata) {
        Some(owner) => match known.driver(namespace, &owner.name, &owner.uid)? {
            // Kubernetes is about to delete it, and nothing says any more whose it was.
            DriverLookup::None if !known.exists(owner)? => return Ok(Adoption::LeaveAlone),
            lookup => lookup,
        },
        None if is_older || workloads::workload_of(pod).is_some() => {
            known.driver_of(pod, Role::Executor, &workloads::writer(pod))?
        }
        None => DriverLookup::None,
    };
    let job = match lookup {
        DriverLookup::Found(job) if *job.id == *id => job,
        DriverLookup::Found(_) if !is_older => {
            return Ok(Adoption::Evict(missed("its id is not its driver's")));
        }
        DriverLookup::Unknown => return Ok(Adoption::LookAgainAfter(SOON)),
        DriverLookup::Unadmitted | DriverLookup::Found(_) => return Ok(Adoption::LookAgainAfter(LATER)),
        DriverLookup::None => match client_job(known, pod, is_older)? {
            Ok(Some(job)) => job,
            Ok(None) if is_older => {
                return Ok(adopt(pod, &from_before_the_install(known, pod, Role::Executor)));
            }
            Ok(None) => {
                let new = from_an_outage(known.ledger, pod);
                return Ok(new.map_or_else(Adoption::Evict, |new| checked(known.ledger, pod, &new, now)));
            }
            Err(refusal) => return Ok(Adoption::Evict(refusal)),
        },
    };
    let admission = Admission::following(&job, known.ledger.policy(), pod);
    let is_spared = is_older || known.ledger.predates_install(&job.key);
    Ok(if is_spared { adopt(pod, &admission) } else { checked(known.ledger, pod, &admission, now) })
}

/// The client-mode application that an executor belongs to; `None` if no job has its id.
///
/// With no driver pod to vouch for it, it has to be the twin of an executor that was admitted: one
/// that runs the same program for the same driver.
fn client_job(
    known: Known<'_>,
    pod: &Pod,
    is_older: bool,
) -> Result<Result<Option<Arc<Job>>, Refusal>, MustRead> {
    let (namespace, id) = (pod.metadata.namespace.as_deref().unwrap_or_default(), observe::app_id(pod));
    let (name, ledger) = (pod.metadata.name.as_deref().unwrap_or_default(), known.ledger);
    let orders: Vec<_> = ledger.orders_for(namespace, id, name).collect();
    if let Some(ending) = orders.iter().find_map(|order| order.ending.as_ref()) {
        return Ok(Err(client_mode::ended(ending)));
    }
    let jobs: Vec<_> =
        ledger.jobs_named(namespace, id).filter(|(job, _)| !ledger.is_earlier_run(&job.key, name)).collect();
    let clients = || jobs.iter().filter(|(job, _)| matches!(job.key, AppKey::Client(_)));
    for &(job, ending) in clients() {
        if let Some(ending) = ending {
            return Ok(Err(client_mode::ended(ending)));
        }
        if is_older || ledger.predates_install(&job.key) && *job.account == *pod::account(pod) {
            return Ok(Ok(Some(job.clone())));
        }
    }
    if jobs.is_empty() && orders.is_empty() || is_older {
        return Ok(Ok(None));
    }
    for &(job, _) in clients() {
        let Some(sibling) = ledger.executor_of(&job.key) else { continue };
        let terms = terms::executor_terms(job, ledger.policy());
        if matches!(known.pod_named(&sibling.name)?, ReadPod::Found(twin) if program(twin, &terms) == program(pod, &terms))
        {
            return Ok(Ok(Some(job.clone())));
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
fn checked(ledger: &Allocator, pod: &Pod, admission: &Admission, now: Time) -> Adoption {
    let (facts, terms) = (observe::spark_pod(pod, Role::Executor, None), &admission.terms);
    let Some((node, _)) = &facts.bound else {
        let may_find_node = !facts.unschedulable && now < facts.arrival.created + SCHEDULING_TAKES;
        return if may_find_node {
            Adoption::LookAgainAfter(SOON)
        } else {
            Adoption::Evict(missed("it has to wait its turn"))
        };
    };
    let check = || {
        pod::images(pod).try_for_each(|(container, image)| terms.check_image(container, image))?;
        terms.check_size(Role::Executor, &pod::spec_requests(pod))?;
        let is_unresolved = |(_, image): (&str, &str)| terms.image(image).ok().as_deref() != Some(image);
        if facts.started.is_none() && pod::images(pod).any(is_unresolved) {
            return Err(missed("its image is not the one that the policy gives it"));
        }
        if report::node_view(ledger, node).is_some()
            && ledger.partition_of_node(node) != Some(&admission.partition)
        {
            return Err(missed(format!("node {node} is outside partition {}", quoted(&admission.partition))));
        }
        Ok(())
    };
    check().map_or_else(Adoption::Evict, |()| adopt(pod, admission))
}

fn account_of(pod: &Pod) -> Requester {
    Requester::account(pod.metadata.namespace.as_deref().unwrap_or_default(), pod::account(pod))
}

/// A client-mode job that began in an outage counts as its service account's, with that one's rights.
fn from_an_outage(ledger: &Allocator, pod: &Pod) -> Result<Admission, Refusal> {
    let mut admission = admit(ledger, pod, Role::Executor, &account_of(pod), None, AppLimits::Checked)?;
    admission.executor_terms.iter_mut().for_each(|terms| terms.adopted = true);
    Ok(admission)
}

/// A job that was observed keeps its user and queue. Any other counts as its service account's.
fn from_before_the_install(known: Known<'_>, pod: &Pod, role: Role) -> Admission {
    let (Known { ledger, unadmitted, .. }, Requester { user, groups, .. }) = (known, account_of(pod));
    let (namespace, id) = (pod.metadata.namespace.as_deref().unwrap_or_default(), observe::app_id(pod));
    let observed = known.observed.job_named(namespace, id);
    let user = observed.map_or(user, |job| job.user.to_string());
    let (policy, app) = (ledger.policy(), pod::label(pod, APP_NAME_LABEL).unwrap_or_default());
    let groups = policy.groups_of(&user, &groups);
    let place = |requested| {
        policy.place(&Submission { requested, user: &user, groups: &groups, namespace, app }, &|path| {
            ledger.has_queue(path)
        })
    };
    // A job that is running cannot be refused. If no rule takes it, it drains on idle room.
    let queue = observed
        .and_then(|job| policy.find_leaf(&job.queue, &|_| true).ok())
        .map_or_else(|| place(observe::queue_name(pod)), Ok)
        .or_else(|_| place(None))
        .unwrap_or_else(|_| "root.default".to_owned());
    // Its later executors have to go where its present ones are, which need not be where its driver is.
    let mut executors = unadmitted.of_app(namespace, id, Role::Executor).filter(|_| role == Role::Driver);
    let node = executors.find_map(|executor| executor.node.as_deref()).or(pod::node_name(pod));
    let partition =
        node.and_then(|node| ledger.partition_of_node(node)).unwrap_or(DEFAULT_PARTITION).to_owned();
    let own_image = pod::spark_container(pod, role).and_then(|(_, container)| container.image.clone());
    let terms = Terms { auto: own_image, adopted: true, ..Terms::default() };
    Admission {
        queue,
        user,
        partition,
        spot: Spot::Any,
        zones: Zones::Any,
        terms: terms.clone(),
        driver: None,
        executor_terms: Some(terms),
        joins: None,
    }
}
