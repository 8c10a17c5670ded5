//! Checks a new pod after every webhook has had its turn, and later changes to its images or size.

use k8s_openapi::api::core::v1::Pod;

use super::identify::{decide, require_policy};
use super::limits;
use super::operators::drivers::OperatorResource;
use super::review::{Allowed, Request, Verdict};
use crate::allocator::AppKey;
use crate::kubernetes::Replica;
use crate::policy::{Refusal, Role, Terms};
use crate::resources::{MEMORY, format_amount};
use crate::spark::admission::{Admission, Decision};
use crate::spark::client_mode::is_account_of;
use crate::spark::pod::typed;
use crate::spark::pod::{self, annotation};
use crate::spark::{annotations, observe, terms, workloads};

pub async fn new_pod(replica: &Replica, request: &Request) -> Verdict {
    let Some((pod, role)) = request.spark_pod()? else { return Ok(Allowed::default()) };
    let Some(origin) = OperatorResource::of(replica, request, &pod, role).await? else {
        return Ok(Allowed::default());
    };
    let verdict = check_new(replica, request, &pod, role, &origin).await;
    if verdict.is_ok() {
        origin.note_unknown_user(replica, request);
    }
    origin.report_refusal(replica, request, &pod, verdict).await
}

async fn check_new(
    replica: &Replica,
    request: &Request,
    pod: &Pod,
    role: Role,
    origin: &OperatorResource,
) -> Verdict {
    let sender = request.sender();
    let requester = workloads::creator(&sender, pod).or(origin.applier.clone()).unwrap_or(sender);
    let intact = |is_intact: bool, what: &str| {
        if is_intact { Ok(()) } else { Err(Refusal::Altered { what: what.to_owned() }) }
    };
    let mut new_app = None;
    // An unsettled pod is checked when it is settled, before it can run.
    if annotation(pod, annotations::UNSETTLED).is_none() {
        let job = observe::job(pod, role);
        match decide(replica, pod, role, &requester).await? {
            Decision::LeftAlone => return Ok(Allowed::default()),
            Decision::Admitted(admission)
                if straddles_adoption(pod, &job.user, &admission, &requester.user) =>
            {
                terms::check(pod, role, &terms_of(replica, pod, role))?
            }
            Decision::Admitted(admission) => {
                terms::check(pod, role, &admission.terms)?;
                // The application can be moved between `/mutate` and `/validate`. The leader relabels the
                // pod then.
                let is_no_newer =
                    job.amended_at() <= admission.joins.as_ref().and_then(|app| app.amended_at());
                intact(is_no_newer, "the annotation sparkyard.io/order")?;
                intact(
                    *job.queue == admission.queue || admission.is_amended(),
                    "the label sparkyard.io/queue",
                )?;
                intact(*job.user == admission.user, "the annotation sparkyard.io/user")?;
                intact(*job.partition == admission.partition, "the annotation sparkyard.io/partition")?;
                intact(
                    annotation(pod, annotations::DRIVER) == admission.driver.as_deref(),
                    "the annotation sparkyard.io/driver",
                )?;
                new_app = Some(admission).filter(|admission| admission.joins.is_none());
            }
            Decision::Unsettled => terms::check(pod, role, &terms_of(replica, pod, role))?,
        }
    }
    terms::check_no_node(pod)?;
    origin.check_final(pod)?;
    let scheduler = pod.spec.as_ref().and_then(|spec| spec.scheduler_name.as_deref());
    let is_filtered = role == Role::Executor
        && annotation(pod, annotations::UNSETTLED).is_none()
        && scheduler.is_some_and(|name| replica.options.filtering_scheduler() == Some(name));
    intact(pod::is_gated(pod) || is_filtered, "the scheduling gate sparkyard.io/queue")?;
    intact(!observe::is_released(pod), "the annotation sparkyard.io/released")?;
    intact(annotation(pod, annotations::GRANTED).is_none(), "the annotation sparkyard.io/granted")?;
    if let Some(admission) = new_app {
        limits::reserve(replica, request, pod, role, &admission).await?;
    }
    Ok(Allowed::default())
}

/// Whether only one of `/mutate` and `/validate` knew that earlier executors of this client-mode job were
/// adopted, under their service account. Either answer is right, and a refusal could end the job.
fn straddles_adoption(pod: &Pod, user: &str, admission: &Admission, sender: &str) -> bool {
    let is_client_mode = pod::role(pod) == Some(Role::Executor)
        && admission.driver.is_none()
        && annotation(pod, annotations::DRIVER).is_none();
    let joins_adopted = admission.user != sender && is_account_of(pod, &admission.user);
    is_client_mode && user != admission.user && (joins_adopted || is_account_of(pod, user))
}

/// The terms of a pod that has been admitted. An executor has those that are stored for its job.
fn terms_of(replica: &Replica, pod: &Pod, role: Role) -> Terms {
    let job = observe::job(pod, role);
    replica.read(|ledger| match (role, &job.key) {
        (Role::Driver, _) => ledger.policy().terms(&job.queue, &job.partition, role, &job.conf.spark_version),
        (Role::Executor, AppKey::Driver(uid)) => {
            let job = ledger.pod(uid).map_or(&job, |driver| &driver.job);
            let own = terms::of_executor(job, ledger.policy(), pod);
            own.map_or_else(|_| terms::executor_terms(job, ledger.policy()), |(_, terms)| terms)
        }
        (Role::Executor, AppKey::Client(_)) => terms::executor_terms(&job, ledger.policy()),
    })
}

/// Judges only what changes, so that a stricter policy never blocks an unrelated update.
pub fn changed_pod(replica: &Replica, request: &Request) -> Verdict {
    let admitted = request.spark_pod()?.filter(|(pod, _)| observe::is_admitted(pod));
    let Some((pod, role)) = admitted else { return Ok(Allowed::default()) };
    require_policy(replica)?;
    let old: Pod = typed(&request.old_object)?;
    let terms = terms_of(replica, &pod, role);
    let old_images: std::collections::HashSet<_> = pod::images(&old).collect();
    pod::images(&pod)
        .filter(|image| !old_images.contains(image))
        .try_for_each(|(container, image)| terms.check_image(container, image))?;
    check_memory_kept(&old, &pod, role)?;
    let (before, after) = (pod::spec_requests(&old), pod::spec_requests(&pod));
    let grown = after.only(|name| after.get(name) > before.get(name));
    if !grown.is_zero() {
        terms.check_size(role, &grown)?;
        let verdict =
            replica.update(|controller| controller.resize(&observe::uid(&pod), &after, !request.dry_run));
        let cause = "Sparkyard has no leader just now".to_owned();
        verdict.unwrap_or(Err(Refusal::NoRoomToGrow { growth: grown.to_string(), cause }))?;
    }
    Ok(Allowed::default())
}

fn check_memory_kept(old: &Pod, new: &Pod, role: Role) -> Result<(), Refusal> {
    let memory = |pod: &Pod| {
        let size = pod::container_size(
            pod::spark_container(pod, role).and_then(|(_, container)| container.resources.as_ref()),
        );
        [size.requests.get(MEMORY).copied(), size.limits.get(MEMORY).copied()]
    };
    match memory(old)
        .into_iter()
        .zip(memory(new))
        .filter_map(|(from, to)| from.zip(to))
        .find(|(from, to)| to < from)
    {
        Some((from, to)) => {
            Err(Refusal::MemoryShrunk { from: format_amount(MEMORY, from), to: format_amount(MEMORY, to) })
        }
        None => Ok(()),
    }
}
