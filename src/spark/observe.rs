//! Reduces pods and nodes to the few facts that the allocator needs. Nothing else of a pod is
//! kept: it can hold credentials. To read another field of a pod, also list it in `kubernetes::protobuf`.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ContainerState, Node, Pod, PodCondition};
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use k8s_openapi::jiff::Timestamp;

use super::annotations::{self, decode};
use super::pod::{self, annotation, label};
use crate::allocator::{
    self, Amendment, AppKey, Arrival, Barrier, ClientKey, ConfSource, Grant, Job, Name, NodeVeto, Observed,
    Outcome, Problem, ProblemReason, Shape, Startup, Taint, Time, Uid,
};
use crate::policy::{DEFAULT_PARTITION, Role, Spot, Terms, Zones, names};

/// The `activeDeadlineSeconds` with which Sparkyard stops a pod: the least that Kubernetes takes.
pub const STOP_DEADLINE: i64 = 1;

/// The reasons that the kubelet gives for a container that is starting normally.
const NORMAL_WAITING_REASONS: [&str; 2] = ["ContainerCreating", "PodInitializing"];

/// How the keys of the taints begin with which autoscalers and clouds announce that a node will go.
const REMOVAL_TAINTS: [&str; 4] = [
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupt",
    "cloud.google.com/impending-node-termination",
    "aws-node-termination-handler/",
];

fn time(stamp: &meta::Time) -> Time {
    Time::from_millis(stamp.0.as_millisecond())
}

pub fn uid(pod: &Pod) -> Uid {
    pod.metadata.uid.as_deref().unwrap_or_default().into()
}

pub(super) fn phase(pod: &Pod) -> Option<&str> {
    pod.status.as_ref()?.phase.as_deref()
}

pub fn condition<'a>(pod: &'a Pod, name: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == name)
}

/// Whether admission left it to the leader to find this executor's driver.
pub fn is_unsettled(pod: &Pod) -> bool {
    annotation(pod, annotations::UNSETTLED).is_some() && pod::is_gated(pod) && pod::role(pod).is_some()
}

/// Whether the pod has been admitted or adopted into a queue. The ledger treats any other pod as not
/// Spark's.
pub fn is_admitted(pod: &Pod) -> bool {
    annotation(pod, annotations::USER).is_some()
}

/// The role of a Spark pod that is in a queue.
pub fn admitted_role(pod: &Pod) -> Option<Role> {
    pod::role(pod).filter(|_| is_admitted(pod))
}

pub fn created(pod: &Pod) -> Time {
    pod.metadata.creation_timestamp.as_ref().map(time).unwrap_or_default()
}

pub fn is_released(pod: &Pod) -> bool {
    annotation(pod, annotations::RELEASED).is_some()
}

pub fn is_live_spark_pod(pod: &Pod) -> bool {
    pod::role(pod).is_some() && pod.metadata.deletion_timestamp.is_none() && !has_finished(pod)
}

pub fn is_stopped(pod: &Pod) -> bool {
    pod.spec.as_ref().is_some_and(|spec| spec.active_deadline_seconds == Some(STOP_DEADLINE))
}

/// Whether it was deleted or stopped, so that its exit code says nothing about its work.
pub(super) fn is_told_to_end(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_some() || is_stopped(pod)
}

pub fn has_finished(pod: &Pod) -> bool {
    matches!(phase(pod), Some("Succeeded" | "Failed"))
}

pub fn reference(pod: &Pod) -> allocator::PodRef {
    let text = |text: &Option<String>| text.as_deref().unwrap_or_default().into();
    allocator::PodRef {
        uid: uid(pod),
        namespace: text(&pod.metadata.namespace),
        name: text(&pod.metadata.name),
        source: annotation(pod, annotations::SOURCE).and_then(decode),
    }
}

pub fn submitted(pod: &Pod) -> Option<Timestamp> {
    annotation(pod, annotations::SUBMITTED)?.parse().ok()
}

/// The queue label, or the full path that it is the short form of.
pub fn queue_name(pod: &Pod) -> Option<&str> {
    let label = label(pod, annotations::QUEUE_LABEL).filter(|label| !label.is_empty())?;
    Some(
        annotation(pod, annotations::QUEUE_PATH)
            .filter(|path| names::label_value(path) == label)
            .unwrap_or(label),
    )
}

pub fn app_id(pod: &Pod) -> &str {
    label(pod, annotations::APP_ID_LABEL).or(pod.metadata.name.as_deref()).unwrap_or_default()
}

/// The pod's job, as admission recorded it on the pod. Whatever is missing gets its default.
pub fn job(pod: &Pod, role: Role) -> Job {
    let namespace = Name::from(pod.metadata.namespace.as_deref().unwrap_or_default());
    let id = Name::from(app_id(pod));
    let user = Name::from(annotation(pod, annotations::USER).unwrap_or("unknown"));
    let amendment: Option<Arc<Amendment>> = annotation(pod, annotations::ORDER).and_then(decode);
    let (queue, admitted_to, priority) = match amendment.as_deref() {
        Some(last) => (last.queue.clone(), last.admitted_to.clone(), last.priority),
        None => {
            let queue = Name::from(names::full_path(queue_name(pod).unwrap_or("default")));
            (
                queue.clone(),
                queue,
                annotation(pod, annotations::PRIORITY).and_then(|text| text.trim().parse().ok()),
            )
        }
    };
    let key = match (role, annotation(pod, annotations::DRIVER)) {
        (Role::Driver, _) => AppKey::Driver(uid(pod)),
        (Role::Executor, Some(driver)) => AppKey::Driver(driver.into()),
        (Role::Executor, None) => AppKey::Client(Arc::new(ClientKey {
            namespace: namespace.clone(),
            id: id.clone(),
            user: user.clone(),
            queue: admitted_to,
        })),
    };
    let config_map = |volume: &str| {
        let mut volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
        Some(volumes.find(|candidate| candidate.name == volume)?.config_map.as_ref()?.name.as_str().into())
    };
    let terms = annotation(pod, annotations::EXECUTOR_TERMS);
    // Terms can be long and most have no lifetime, so they are parsed only if they mention one.
    let lifetime = terms.filter(|text| text.contains("maxLifetimeMillis")).and_then(decode::<Terms>);
    Job {
        key,
        name: label(pod, annotations::APP_NAME_LABEL).map_or_else(|| id.clone(), Name::from),
        namespace,
        id,
        user,
        queue,
        partition: annotation(pod, annotations::PARTITION).unwrap_or(DEFAULT_PARTITION).into(),
        spot: annotation(pod, annotations::SPOT).and_then(|text| pod::choice(text).ok()).unwrap_or(Spot::Any),
        zones: annotation(pod, annotations::ZONES)
            .and_then(|text| pod::choice(text).ok())
            .unwrap_or(Zones::Any),
        priority,
        min_executors: annotation(pod, annotations::MIN_EXECUTORS).and_then(|text| text.trim().parse().ok()),
        account: pod::account(pod).into(),
        terms: terms.map(Name::from),
        lifetime: lifetime.and_then(|terms| terms.max_lifetime_millis).map(Duration::from_millis),
        conf: ConfSource {
            properties: config_map("spark-conf-volume-driver"),
            template: config_map("pod-template-volume"),
            spark_version: label(pod, annotations::VERSION_LABEL).unwrap_or_default().into(),
        },
        source: annotation(pod, annotations::SOURCE).and_then(decode),
        amendment,
    }
}

/// The problem that kube-scheduler, the kubelet or admission reports for the pod, if there is one.
pub fn problem(pod: &Pod) -> Option<Problem> {
    const LONGEST_MESSAGE: usize = 500;
    let cut = |text: &str| Name::from(text.chars().take(LONGEST_MESSAGE).collect::<String>());
    let of_condition = |condition: &'_ PodCondition| {
        (condition.message.clone(), condition.last_transition_time.as_ref().map(time))
    };
    let status = pod.status.as_ref()?;
    let containers = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    let mut waiting = containers.filter_map(|container| container.state.as_ref()?.waiting.as_ref());
    let (reason, (message, since)) = if let Some(unscheduled) = unschedulable(pod) {
        (ProblemReason::NoNode, of_condition(unscheduled))
    } else if let Some((reason, state)) = waiting.find_map(|state| {
        Some((state.reason.as_deref().filter(|reason| !NORMAL_WAITING_REASONS.contains(reason))?, state))
    }) {
        (cut(reason).into(), (state.message.clone(), status.start_time.as_ref().map(time)))
    } else {
        (ProblemReason::ExecutorsRefused, of_condition(condition(pod, annotations::REFUSED_CONDITION)?))
    };
    Some(Problem {
        pod: pod.metadata.name.as_deref().unwrap_or_default().into(),
        message: cut(message.as_deref().unwrap_or(reason.as_str())),
        reason,
        since: since.unwrap_or_default(),
    })
}

fn unschedulable(pod: &Pod) -> Option<&PodCondition> {
    condition(pod, "PodScheduled").filter(|condition| {
        condition.status == "False" && condition.reason.as_deref() == Some("Unschedulable")
    })
}

/// kube-scheduler gives its reasons only as text, and does not call the extender if no node is left.
fn tells_of_full_node(message: &str) -> bool {
    ["Insufficient ", "Too many pods", NodeVeto::Held.message()].iter().any(|reason| message.contains(reason))
}

/// The event for a pod that has finished or been deleted.
pub fn gone(pod: &Pod) -> Observed {
    let outcome = match phase(pod) {
        Some("Succeeded") => Outcome::Succeeded,
        Some("Failed") if !is_told_to_end(pod) => Outcome::Failed,
        _ => Outcome::Killed,
    };
    Observed::Gone { uid: uid(pod), outcome: Some(outcome) }
}

/// The event for a pod as it is now. `scheduler` names the kube-scheduler that calls the extender, if one
/// does.
pub fn pod(pod: &Pod, scheduler: Option<&str>) -> Observed {
    let node = pod::node_name(pod);
    if has_finished(pod) || node.is_none() && pod.metadata.deletion_timestamp.is_some() {
        return gone(pod);
    }
    match (admitted_role(pod), node) {
        (Some(role), _) => Observed::Spark(Box::new(spark_pod(pod, role, scheduler))),
        (None, Some(node)) => {
            Observed::Foreign { uid: uid(pod), node: node.into(), requests: pod::requests(pod).into() }
        }
        (None, None) => Observed::Gone { uid: uid(pod), outcome: None },
    }
}

fn spark_state(pod: &Pod, role: Role) -> Option<&ContainerState> {
    let (_, container) = pod::spark_container(pod, role)?;
    pod.status
        .as_ref()?
        .container_statuses
        .as_ref()?
        .iter()
        .find(|status| status.name == container.name)?
        .state
        .as_ref()
}

fn startup(pod: &Pod) -> Startup {
    let Some(status) = &pod.status else { return Startup::default() };
    // A native sidecar runs for the pod's whole life, which is no sign of progress.
    let is_sidecar = |name: &str| {
        let mut containers = pod.spec.iter().flat_map(|spec| spec.init_containers.iter().flatten());
        containers
            .any(|container| container.name == name && container.restart_policy.as_deref() == Some("Always"))
    };
    let inits = status.init_container_statuses.iter().flatten().filter(|init| !is_sidecar(&init.name));
    let inits = || inits.clone().filter_map(|init| init.state.as_ref());
    let succeeded = inits().filter_map(|state| state.terminated.as_ref()).filter(|end| end.exit_code == 0);
    let all = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    let reasons: Vec<_> =
        all.filter_map(|container| container.state.as_ref()?.waiting.as_ref()?.reason.as_deref()).collect();
    Startup {
        progress: succeeded.filter_map(|end| end.finished_at.as_ref()).map(time).max().unwrap_or_default(),
        is_running_init: inits().any(|state| state.running.is_some()),
        is_creating: !reasons.is_empty()
            && reasons.iter().all(|reason| NORMAL_WAITING_REASONS.contains(reason)),
    }
}

/// With `spark.decommission.enabled`, Spark gives an executor a hook that runs a script before it stops.
fn decommissions(pod: &Pod, role: Role) -> bool {
    let hook = || pod::spark_container(pod, role)?.1.lifecycle.as_ref()?.pre_stop.as_ref()?.exec.as_ref();
    role == Role::Executor && hook().is_some()
}

pub fn spark_pod(pod: &Pod, role: Role, scheduler: Option<&str>) -> allocator::Pod {
    let created = created(pod);
    let spec = pod.spec.as_ref();
    let is_filtered = scheduler.is_some()
        && spec.and_then(|spec| spec.scheduler_name.as_deref()) == scheduler
        && !is_released(pod);
    let barrier = match pod::gates(pod).collect::<Vec<_>>().as_slice() {
        [annotations::GATE] => Barrier::Gate,
        [_, ..] => Barrier::OtherGate,
        [] if is_filtered => Barrier::Filter,
        [] => Barrier::None,
    };
    let scheduled = condition(pod, "PodScheduled");
    let bound_at =
        scheduled.and_then(|condition| condition.last_transition_time.as_ref()).map_or(created, time);
    let state = spark_state(pod, role);
    let (running, terminated) =
        (state.and_then(|state| state.running.as_ref()), state.and_then(|state| state.terminated.as_ref()));
    let started_at = running
        .and_then(|running| running.started_at.as_ref())
        .or(pod.status.as_ref().and_then(|status| status.start_time.as_ref()));
    let has_started = phase(pod) == Some("Running") || running.is_some() || terminated.is_some();
    let is_final = spec.and_then(|spec| spec.restart_policy.as_deref()) == Some("Never")
        && !is_told_to_end(pod)
        && pod::is_spark_container_certain(pod, role);
    // A grant that this release cannot read is still a grant.
    let grant = annotation(pod, annotations::GRANTED).map(|text| decode(text).unwrap_or(Grant::at(created)));
    allocator::Pod {
        uid: uid(pod),
        name: pod.metadata.name.as_deref().unwrap_or_default().into(),
        role,
        job: Arc::new(job(pod, role)),
        arrival: Arrival { created, micros: submitted(pod).map_or(0, Timestamp::as_microsecond) },
        shape: Shape::new(pod::requests(pod), pod::constraints(pod)),
        barrier,
        is_filtered,
        is_pinned: annotation(pod, annotations::PINNED).is_some(),
        deferral: annotation(pod, annotations::DEFERRED).filter(|_| pod::is_deferred(pod)).and_then(decode),
        grant: grant.filter(|_| !pod::is_gated(pod)),
        bound: pod::node_name(pod).map(|node| (node.into(), bound_at)),
        unschedulable: unschedulable(pod).is_some(),
        lacks_room: unschedulable(pod)
            .and_then(|condition| condition.message.as_deref())
            .is_some_and(tells_of_full_node),
        startup: if has_started { Startup::default() } else { startup(pod) },
        started: has_started.then(|| started_at.map_or(bound_at, time)),
        missed_webhook: annotation(pod, annotations::SUBMITTED).is_none(),
        terminating: pod.metadata.deletion_timestamp.as_ref().map(time),
        decommissions: decommissions(pod, role),
        grace_seconds: spec
            .and_then(|spec| spec.termination_grace_period_seconds)
            .map_or(0, |seconds| seconds.try_into().unwrap_or(u32::MAX)),
        is_stopping: is_stopped(pod),
        outcome: terminated
            .filter(|_| is_final)
            .map(|end| if end.exit_code == 0 { Outcome::Succeeded } else { Outcome::Failed }),
        shows_wait: condition(pod, annotations::WAITING_CONDITION)
            .is_some_and(|condition| condition.status == "True"),
        problem: problem(pod).map(Arc::new),
    }
}

pub fn node(node: &Node) -> allocator::Node {
    let (spec, status) = (node.spec.as_ref(), node.status.as_ref());
    let taints = spec.into_iter().flat_map(|spec| spec.taints.iter().flatten());
    let is_being_removed = node.metadata.deletion_timestamp.is_some()
        || taints.clone().any(|taint| REMOVAL_TAINTS.iter().any(|start| taint.key.starts_with(start)));
    let ready = status
        .and_then(|status| status.conditions.as_ref()?.iter().find(|condition| condition.type_ == "Ready"));
    // A node whose condition has no time is unusable, but never counts as lost.
    let since = |ready: &k8s_openapi::api::core::v1::NodeCondition| {
        ready.last_transition_time.as_ref().map_or(Time::MAX, time)
    };
    allocator::Node {
        name: node.metadata.name.as_deref().unwrap_or_default().into(),
        labels: node.metadata.labels.clone().unwrap_or_default(),
        taints: taints
            .map(|taint| Taint {
                key: taint.key.clone(),
                value: taint.value.clone().unwrap_or_default(),
                effect: taint.effect.clone(),
            })
            .collect(),
        allocatable: pod::amounts(status.and_then(|status| status.allocatable.as_ref())).collect(),
        cordoned: spec.is_some_and(|spec| spec.unschedulable == Some(true)) || is_being_removed,
        not_ready_since: ready.filter(|ready| ready.status != "True").map(since),
        ready_since: ready
            .filter(|ready| ready.status == "True")
            .and_then(|ready| ready.last_transition_time.as_ref())
            .map(time),
    }
}
