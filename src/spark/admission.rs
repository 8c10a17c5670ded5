//! Decides which application a new pod belongs to, and which terms it must keep.
//!
//! Nothing is charged to a queue here, because the API server may still refuse to store the pod.

use std::fmt::Display;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use serde::de::DeserializeOwned;

use super::annotations::{self, Requester};
use super::modes::Modes;
use super::pod::{self, annotation, label};
use super::reserved::{has_reserved_annotation, is_reserved, reserved_annotation};
use super::{client_mode, observe, proxy_user, terms, workloads};
use crate::allocator::{Allocator, AppKey, ClientKey, Constraints, Job};
use crate::policy::names::refers_to;
use crate::policy::text::quoted;
use crate::policy::{MinExecutors, Policy, Refusal, Role, Spot, Submission, Tags, Terms, Zones};

/// The result of looking for an executor's driver.
pub enum DriverLookup {
    Found(Arc<Job>),
    /// The pod is a driver itself, or an executor in client mode.
    None,
    /// The driver is in no queue: it belongs to another scheduler, or it has not been adopted yet.
    Unadmitted,
    /// The API server did not answer.
    Unknown,
}

pub enum Decision {
    Admitted(Box<Admission>),
    /// The pod is an executor whose driver cannot be looked up just now. The leader finishes its
    /// admission.
    Unsettled,
    /// The pod belongs to another scheduler, or it will be adopted later together with its job.
    LeftAlone,
}

/// What a decision needs to know of this installation, beyond the ledger.
#[derive(Clone, Copy)]
pub struct Installation<'a> {
    /// The name of the kube-scheduler that Sparkyard's pods are sent to.
    pub scheduler: Option<&'a str>,
    pub has_policy: bool,
    pub modes: &'a Modes,
}

/// The application that a pod is admitted to, and the terms that the pod must keep.
#[derive(Debug)]
pub struct Admission {
    pub queue: String,
    pub user: String,
    pub partition: String,
    pub spot: Spot,
    pub zones: Zones,
    pub terms: Terms,
    /// For an executor in cluster mode, the UID of its driver.
    pub driver: Option<String>,
    /// The terms for the job's later executors, which are stored on this pod.
    pub executor_terms: Option<Terms>,
    /// The application that the pod joins, unless it starts one.
    pub joins: Option<Arc<Job>>,
}

impl Admission {
    /// An executor whose partition is closed to its queue is not refused, which could end its job. It waits
    /// in its driver's partition.
    pub fn following(job: &Arc<Job>, policy: &Policy, executor: &Pod) -> Self {
        let own =
            matches!(job.key, AppKey::Driver(_)).then(|| terms::of_executor(job, policy, executor).ok());
        let (partition, terms) =
            own.flatten().unwrap_or_else(|| (job.partition.to_string(), terms::executor_terms(job, policy)));
        let (driver, executor_terms) = match &job.key {
            AppKey::Driver(uid) => (Some(uid.to_string()), None),
            AppKey::Client(_) => (None, Some(terms.clone())),
        };
        Self {
            queue: job.queue.to_string(),
            user: job.user.to_string(),
            partition,
            spot: job.spot,
            zones: job.zones,
            terms,
            driver,
            executor_terms,
            joins: Some(job.clone()),
        }
    }

    /// Whether a kill, a move or a change of priority has been applied to the application that the pod
    /// joins.
    pub fn is_amended(&self) -> bool {
        self.joins.as_ref().is_some_and(|job| job.amendment.is_some())
    }

    /// The pod's constraints on nodes, with the tolerations that its partition is about to add.
    pub fn constraints_of(&self, pod: &Pod) -> Constraints {
        let mut constraints = pod::constraints(pod);
        constraints.tolerations.extend(self.terms.pool.tolerations.iter().cloned());
        constraints
    }
}

/// Whether a job is refused for a limit on the number of applications or queues, such as `maxApps`.
#[derive(Clone, Copy, PartialEq)]
pub enum AppLimits {
    Checked,
    Ignored,
}

/// Decides whether a new Spark pod is Sparkyard's at all, and if so, admits it.
pub fn decide(
    ledger: &Allocator,
    installation: Installation<'_>,
    pod: &Pod,
    role: Role,
    requester: &Requester,
    lookup: &DriverLookup,
) -> Result<Decision, Refusal> {
    let namespace = pod.metadata.namespace.as_deref().unwrap_or_default();
    let has_creator = || workloads::workload_of(pod).is_some() && workloads::writer(pod) == *requester;
    let is_plain = || !has_reserved_annotation(pod, has_creator());
    // An executor with a known job's id is never left alone: it would be adopted into that job, whoever sent it.
    let may_be_left = || {
        is_plain()
            && (role == Role::Driver || ledger.jobs_named(namespace, observe::app_id(pod)).next().is_none())
    };
    let is_not_ours = || {
        pod::names_other_scheduler(pod, installation.scheduler)
            || matches!(lookup, DriverLookup::Unadmitted)
            || role == Role::Executor && !installation.has_policy
    };
    let driver = match lookup {
        // A preset node is refused, except in a job that was already running at the install.
        DriverLookup::Found(job)
            if pod::node_name(pod).is_some() && is_plain() && ledger.predates_install(&job.key) =>
        {
            return Ok(Decision::LeftAlone);
        }
        DriverLookup::Found(job) => Some(job),
        _ if is_not_ours() && may_be_left() => return Ok(Decision::LeftAlone),
        DriverLookup::Unknown | DriverLookup::Unadmitted => return Ok(Decision::Unsettled),
        DriverLookup::None => None,
    };
    // A replica whose call to the leader timed out reviews the same pod again. The ledger counts the pod
    // by then, so it must not be refused for its own place.
    let app_limits =
        if ledger.pod(&observe::uid(pod)).is_some() { AppLimits::Ignored } else { AppLimits::Checked };
    let admission = match driver {
        Some(job) => Ok(Admission::following(job, ledger.policy(), pod)),
        None => admit_sent(ledger, pod, role, requester, app_limits),
    };
    // A running job has its terms on its pods, so its executors need no policy.
    if !installation.has_policy && !admission.as_ref().is_ok_and(|admission| admission.joins.is_some()) {
        return Err(Refusal::NoPolicy);
    }
    Ok(Decision::Admitted(Box::new(admission?)))
}

/// Admits a pod without a driver as that of its proven sender, or of the person for whom a gateway sent it.
pub fn admit_sent(
    ledger: &Allocator,
    pod: &Pod,
    role: Role,
    sender: &Requester,
    app_limits: AppLimits,
) -> Result<Admission, Refusal> {
    let admit_as = |person: &Requester| {
        let mut admission = admit(ledger, pod, role, person, None, app_limits)?;
        if let Some(terms) = admission.executor_terms.as_mut().filter(|_| person.user != sender.user) {
            terms.gateway = Some(sender.user.clone());
        }
        Ok(admission)
    };
    // A change of `proxyUsers` must not refuse the executors of a job that runs.
    for earlier in proxy_user::earlier_users(ledger, pod, role, sender) {
        let verdict = admit_as(&earlier);
        if matches!(verdict, Ok(Admission { joins: Some(_), .. }) | Err(Refusal::Ended { .. })) {
            return verdict;
        }
    }
    admit_as(proxy_user::acted_for(ledger, pod, role, sender)?.as_ref().unwrap_or(sender))
}

/// Puts a pod into its driver's application, a client-mode application that it continues, or a new one.
pub fn admit(
    ledger: &Allocator,
    pod: &Pod,
    role: Role,
    requester: &Requester,
    driver: Option<&Arc<Job>>,
    app_limits: AppLimits,
) -> Result<Admission, Refusal> {
    let policy = ledger.policy();
    if let Some(job) = driver {
        return Ok(Admission::following(job, policy, pod));
    }
    check_settable(pod)?;
    let (user, namespace) = (requester.user.as_str(), pod.metadata.namespace.as_deref().unwrap_or_default());
    let groups = policy.groups_of(user, &requester.groups);
    let (requested, app) =
        (observe::queue_name(pod), label(pod, annotations::APP_NAME_LABEL).unwrap_or_default());
    let placed = policy.place(&Submission { requested, user, groups: &groups, namespace, app }, &|path| {
        ledger.has_queue(path)
    });
    if role == Role::Executor {
        // After a move, the driver still labels its executors with the old queue, while a second webhook
        // call sees the new one. Both must match the application.
        let is_asked_for = |queue: &str| {
            requested.is_none_or(|name| refers_to(name, queue)) || placed.as_deref() == Ok(queue)
        };
        let is_own = |key: &ClientKey, queue: &str| {
            *key.user == *user && (is_asked_for(&key.queue) || is_asked_for(queue))
        };
        if let Some(job) = client_mode::job_of(ledger, pod, is_own)? {
            return Ok(Admission::following(&job, policy, pod));
        }
    }
    let queue = placed?;
    match ledger.check_new_app(&queue, user, &groups) {
        Err(
            Refusal::TooManyApps { .. } | Refusal::TooManyAppsOfUser { .. } | Refusal::TooManyQueues { .. },
        ) if app_limits == AppLimits::Ignored => {}
        verdict => verdict?,
    }
    let partition = choose_partition(policy, &queue, pod)?;
    let version = label(pod, annotations::VERSION_LABEL).unwrap_or_default();
    let settings = &policy.lineage(&queue).queue.settings;
    let spot = choose_within(pod, annotations::SPOT, settings.spot, &queue)?;
    let zones = choose_within(pod, annotations::ZONES, settings.zones, &queue)?;
    let terms = Terms {
        spot: Some((spot, policy.spot_nodes.clone())),
        ..policy.terms(&queue, &partition, role, version)
    };
    let executor_terms = terms::first_executor_terms(policy, (&queue, &partition), pod, role);
    Ok(Admission {
        queue,
        user: user.to_owned(),
        partition,
        spot,
        zones,
        terms,
        driver: None,
        executor_terms: Some(executor_terms),
        joins: None,
    })
}

fn check_settable(pod: &Pod) -> Result<(), Refusal> {
    if let Some(text) =
        annotation(pod, annotations::PRIORITY).filter(|text| text.trim().parse::<i32>().is_err())
    {
        let problem = format!("{} is not a priority; write a whole number, such as 10", quoted(text));
        return Err(Refusal::BadAnnotation { key: annotations::PRIORITY, problem });
    }
    if let Some(Err(problem)) = annotation(pod, annotations::TAGS).map(str::parse::<Tags>) {
        return Err(Refusal::BadAnnotation { key: annotations::TAGS, problem });
    }
    let min_executors =
        annotation(pod, annotations::MIN_EXECUTORS).map(|text| text.trim().parse::<MinExecutors>());
    min_executors
        .transpose()
        .map(drop)
        .map_err(|problem| Refusal::BadAnnotation { key: annotations::MIN_EXECUTORS, problem })
}

/// The job's own choice for a setting, which must allow no nodes that its queue's `setting` does not.
fn choose_within<T>(pod: &Pod, key: &'static str, setting: T, queue: &str) -> Result<T, Refusal>
where
    T: DeserializeOwned + Ord + Display,
{
    let own = annotation(pod, key).map(pod::choice::<T>).transpose();
    match own.map_err(|problem| Refusal::BadAnnotation { key, problem })? {
        Some(own) if own < setting => {
            let problem =
                format!("{own} allows more nodes than queue {queue} does with {setting}; remove it");
            Err(Refusal::BadAnnotation { key, problem })
        }
        own => Ok(own.unwrap_or(setting)),
    }
}

/// The partition that the pod names, else the one that its node selector picks, else its queue's.
fn choose_partition(policy: &Policy, queue: &str, pod: &Pod) -> Result<String, Refusal> {
    let usual = &policy.lineage(queue).queue.settings.default_partition;
    let partition = terms::chosen_partition(policy, pod).unwrap_or(usual);
    policy.check_partition(queue, partition).map(|()| partition.to_owned())
}

/// Refuses a pod that brings a reserved annotation, unless an earlier webhook call for the same request
/// could have written it. An annotation that passes is still worked out again, and never believed.
pub fn check_not_forged(
    pod: &Pod,
    admission: Option<&Admission>,
    requester: &Requester,
    has_creator: bool,
    has_source: bool,
) -> Result<(), Refusal> {
    let is_plausible = |key: &str, value: &str| match key {
        annotations::USER => {
            // The earlier call may have gone to a replica that knows of an adopted client-mode job.
            let was_adopted =
                |admission: &Admission| admission.driver.is_none() && client_mode::is_account_of(pod, value);
            value == requester.user
                || admission.is_none_or(|admission| {
                    value == admission.user
                        || pod::role(pod) == Some(Role::Executor) && was_adopted(admission)
                })
        }
        annotations::DRIVER => admission.is_none_or(|admission| admission.driver.as_deref() == Some(value)),
        annotations::CREATOR => has_creator,
        annotations::SOURCE => has_source,
        annotations::SUBMITTED
        | annotations::QUEUE_PATH
        | annotations::EXECUTOR_TERMS
        | annotations::UNSETTLED => true,
        annotations::SEAL | annotations::ENFORCED_SINCE | annotations::PREVIEW => true,
        annotations::DEFERRED => pod::is_deferred(pod),
        annotations::ORDER => admission.is_some_and(|admission| admission.is_amended()),
        _ => !is_reserved(key),
    };
    let forged = pod.metadata.annotations.iter().flatten().find(|(key, value)| !is_plausible(key, value));
    forged.map_or(Ok(()), |(key, _)| Err(reserved_annotation(key)))
}
