//! Builds the view of an application from its pods alone, for a user who may not read the leader's
//! status.
//!
//! Such a view lacks held room, costs, and whatever belonged to pods that are gone.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;

use super::annotations::{WAITING_CONDITION, decode};
pub use super::exit::ending;
use super::exit::termination;
use super::{observe, pod};
use crate::allocator::{
    self, AppKey, Ending, History, NO_PREEMPTION, Name, NodeLack, Observed, Order, Outcome, STARVED,
    STARVED_FOR_GOOD, Spent, Summary, Time, Uid, Wait,
};
use crate::policy::{PriorityRule, Role, Terms};
use crate::report::{AppState, AppView, WaitView, shared};
use crate::resources::{CPU, Resources};

/// A pod, with the allocator's summary of it.
type AppPod<'a> = (&'a Pod, allocator::Pod);

/// The applications that these pods belong to, newest first.
pub fn apps<'a>(pods: impl IntoIterator<Item = &'a Pod>, now: Time) -> Vec<AppView> {
    let mut by_app = BTreeMap::<AppKey, Vec<AppPod>>::new();
    for (pod, role) in pods.into_iter().filter_map(|pod| Some((pod, pod::role(pod)?))) {
        // An executor that has not been admitted does not say which application it belongs to.
        if role == Role::Executor && !observe::is_admitted(pod) {
            continue;
        }
        let facts = observe::spark_pod(pod, role, None);
        by_app.entry(facts.job.key.clone()).or_default().push((pod, facts));
    }
    let view = |mut members: Vec<AppPod>| {
        members.sort_by_key(|(_, facts)| (facts.role != Role::Driver, facts.arrival));
        app(&members, now)
    };
    let mut apps: Vec<_> = by_app.into_values().filter_map(view).collect();
    apps.sort_by_key(|app| std::cmp::Reverse(app.submitted));
    apps
}

/// Whether the pod is one of this application's.
pub fn belongs_to(pod: &Pod, app: &AppView) -> bool {
    pod::role(pod).map(|role| observe::job(pod, role)).is_some_and(|job| match &job.key {
        AppKey::Driver(uid) => *uid == Uid::from(&*app.uid),
        AppKey::Client(_) => {
            app.client_mode
                && (&job.namespace, &job.id, &job.user) == (&app.namespace, &app.id, &app.user)
                && (job.queue == app.queue || job.amendment.is_some())
        }
    })
}

/// The view of one application. `members` begin with the driver, or else with the oldest executor.
fn app(members: &[AppPod], now: Time) -> Option<AppView> {
    let (first, head) = members.first()?;
    let job = members
        .iter()
        .map(|(_, facts)| &facts.job)
        .fold(&head.job, |latest, job| if job.amended_at() > latest.amended_at() { job } else { latest });
    let (uid, client_mode) = (job.key.run_uid(head.arrival.created), matches!(job.key, AppKey::Client(_)));
    let has_driver = head.role == Role::Driver;
    let live = || members.iter().filter(|(pod, _)| observe::is_live_spark_pod(pod));
    let leads = || members.iter().map(|(_, facts)| facts).take(if has_driver { 1 } else { members.len() });
    let (granted, started) = (
        leads().filter_map(|facts| Some(facts.grant.as_ref()?.at)).min(),
        leads().filter_map(|facts| facts.started).min(),
    );
    let outcome = if has_driver { outcome(first, head) } else { None };
    let kill_order = job.amendment.as_ref().filter(|last| last.order == Order::Kill);
    let kill_order =
        kill_order.filter(|_| outcome.is_none_or(|end| end == Outcome::Killed) || head.terminating.is_some());
    let has_no_lead = !has_driver && (!client_mode || live().next().is_none());
    let has_ended = kill_order.is_some() || outcome.is_some() || has_no_lead;
    let finished = termination(first)
        .and_then(|end| Some(Time::from_millis(end.finished_at.as_ref()?.0.as_millisecond())));
    let executors = || members.iter().map(|(_, facts)| facts).filter(|facts| facts.role == Role::Executor);
    let history = History {
        granted,
        started,
        ended: kill_order.map(|order| order.at).or(finished).filter(|_| has_ended),
        outcome,
        ending: kill_order.map(|order| Ending::Killed { by: order.by.clone() }),
        is_killed: kill_order.is_some(),
        driver_pod: has_driver.then(|| head.name.clone()),
        driver_size: if has_driver { head.shape.requests.clone() } else { Resources::default() },
        ..History::default()
    };
    let terms: Option<Terms> = head.job.terms.as_deref().and_then(decode);
    let view = AppView::from(Summary {
        uid,
        job: head.job.clone(),
        queue: job.queue.clone(),
        partition: job.partition.clone(),
        priority: terms.and_then(|terms| terms.priority).unwrap_or(PriorityRule::NONE).apply(job.priority),
        submitted: head.arrival.created,
        at: started.or(granted).filter(|_| has_ended).unwrap_or(now),
        spent: Spent::default(),
        executor_size: executors().next_back().map(|facts| facts.shape.requests.clone()).unwrap_or_default(),
        history,
    });
    if has_ended {
        return Some(view);
    }
    let sizes = |is_waiting: bool| -> Vec<Resources> {
        live()
            .filter(|(pod, _)| waits(pod) == is_waiting)
            .map(|(_, facts)| shared(&facts.shape.requests))
            .collect()
    };
    let (having, waiting) = (sizes(false), sizes(true));
    let newest = executors().map(|executor| executor.arrival.created).max();
    let wait = live().find_map(|(pod, _)| wait(pod)).map(Box::new);
    let mut problems = live().filter_map(|(_, facts)| facts.problem.as_ref());
    Some(AppView {
        state: AppState::live(started.is_some(), false),
        diagnostics: wait.as_ref().map(|wait| wait.message.clone()),
        wait,
        problem: problems.find(|problem| problem.is_current(newest)).cloned(),
        used: having.iter().sum(),
        waiting: waiting.iter().sum(),
        granted_pods: having.len() as i64,
        waiting_pods: waiting.len() as i64,
        ..view
    })
}

/// Whether the pod still waits, with neither a grant nor a node.
pub fn waits(pod: &Pod) -> bool {
    let is_granted = pod::annotation(pod, super::annotations::GRANTED).is_some() && !pod::is_gated(pod);
    pod::node_name(pod).is_none() && !is_granted && !observe::is_released(pod)
}

fn outcome(driver: &Pod, facts: &allocator::Pod) -> Option<Outcome> {
    match observe::gone(driver) {
        _ if facts.outcome.is_some() || observe::is_live_spark_pod(driver) => facts.outcome,
        Observed::Gone { outcome, .. } => outcome,
        _ => None,
    }
}

fn wait(pod: &Pod) -> Option<WaitView> {
    let condition = observe::condition(pod, WAITING_CONDITION).filter(|found| found.status == "True")?;
    let (reason, message) = (condition.reason.clone()?, condition.message.clone()?);
    let kind = wait_from_condition(&reason, &message);
    Some(WaitView {
        key: kind.as_ref().and_then(Wait::key).map(Into::into),
        remedy: kind.as_ref().map_or("what its reason names", Wait::remedy).into(),
        reason: reason.into(),
        message,
        rivals: None,
        place: None,
    })
}

/// The kind of wait that a pod's condition was written for, without its figures. A condition has
/// only a reason and a message. Where several kinds share a reason, the message names the policy key.
fn wait_from_condition(reason: &str, message: &str) -> Option<Wait> {
    let (queue, user, amount) = (Name::default, Name::default, || Resources::default().portion(CPU));
    let no_node = |lack, fits_in| Wait::NoSuchNode { partition: String::new(), lack, fits_in };
    // Each of these has words that no other kind with its reason says.
    let marked = [
        (" has the room;", no_node(NodeLack::NoneMatches { pod: "" }, Some(String::new()))),
        (" matches the selectors ", no_node(NodeLack::NoneMatches { pod: "" }, None)),
        (" could hold its ", no_node(NodeLack::TooSmall { pod: "", size: String::new() }, None)),
        (" has no guarantee ", Wait::NoGuarantee { queue: queue(), resource: String::new() }),
        (
            " at most ",
            Wait::TooLargeForUser { queue: queue(), user: user(), needs: String::new(), limit: amount() },
        ),
        (" together with ", Wait::NodesFullForGang { queue: queue(), pods: String::new() }),
    ];
    let all = [
        Wait::Sizing,
        Wait::OtherGate,
        Wait::DriverGone,
        Wait::Unschedulable,
        Wait::NotScheduled,
        Wait::TooLarge { queue: queue(), needs: String::new(), limit: String::new(), is_gang: false },
        no_node(NodeLack::TooFew { pods: String::new() }, None),
        Wait::RunningAppsOfUser { queue: queue(), user: user(), max: 0 },
        Wait::RunningApps { queue: queue(), max: 0 },
        Wait::DriversAtGuarantee { queue: queue(), limit: amount() },
        Wait::DriverShare { queue: queue(), limit: amount() },
        Wait::UserLimit { queue: queue(), user: user(), key: "minUserShare", limit: amount() },
        Wait::UserLimit { queue: queue(), user: user(), key: "userLimitFactor", limit: amount() },
        Wait::QueueFull { queue: queue(), needs: amount(), executors: 0, limit: amount(), is_reached: true },
        Wait::ClusterFull {
            queue: queue(),
            needs: amount(),
            executors: 0,
            size: amount(),
            is_reached: true,
            capacity_helps: false,
        },
        Wait::Quota { quota: String::new() },
        Wait::NodesFull { queue: queue(), needs: String::new() },
        Wait::Preempting { queue: queue() },
        Wait::Behind { queue: queue(), priority_helps: false },
        Wait::NewNode { since: Time::from_millis(0) },
    ];
    let mut kinds = all.iter().filter(|wait| wait.reason() == reason);
    let is_named = |wait: &&Wait| wait.key().is_some_and(|key| message.contains(&format!(" {key} ")));
    let by_words = marked.iter().find(|(words, wait)| wait.reason() == reason && message.contains(words));
    let cause = Box::new(
        by_words.map(|(_, wait)| wait).or(kinds.clone().find(is_named)).or(kinds.next_back())?.clone(),
    );
    Some(match [STARVED_FOR_GOOD, NO_PREEMPTION, STARVED].into_iter().find(|words| message.contains(words)) {
        Some(STARVED) => Wait::Starved { cause },
        Some(words) => Wait::NoPreemption { cause, is_starved: words == STARVED_FOR_GOOD },
        None => *cause,
    })
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;
    use crate::spark::annotations::{EXECUTOR_TERMS, PRIORITY, encode};
    use crate::testing::{policy, recorded};

    fn pod(name: &str) -> Pod {
        Pod::deserialize(recorded(&format!("spark-4.3.0/{name}"))).unwrap()
    }

    #[test]
    fn a_condition_gives_back_the_key_and_the_remedy_of_its_wait() {
        let (queue, user, limit) =
            (|| Name::from("root.a"), || Name::from("al"), || Resources::default().portion(CPU));
        for wait in [
            Wait::RunningApps { queue: queue(), max: 1 },
            Wait::RunningAppsOfUser { queue: queue(), user: user(), max: 1 },
            Wait::DriverShare { queue: queue(), limit: limit() },
            Wait::DriverShareOfUser { queue: queue(), user: user(), limit: limit() },
            Wait::DriversAtGuarantee { queue: queue(), limit: limit() },
            Wait::UserLimit { queue: queue(), user: user(), key: "minUserShare", limit: limit() },
            Wait::UserLimit { queue: queue(), user: user(), key: "userLimitFactor", limit: limit() },
            Wait::DriverGone,
            Wait::NoGuarantee { queue: queue(), resource: CPU.to_owned() },
            Wait::NoSuchNode {
                partition: "a".into(),
                lack: NodeLack::NoneMatches { pod: "it" },
                fits_in: Some("b".into()),
            },
            Wait::NoPreemption {
                cause: Wait::NodesFull { queue: queue(), needs: "1".into() }.into(),
                is_starved: true,
            },
        ] {
            let kind = wait_from_condition(wait.reason(), &wait.to_string()).unwrap();
            assert_eq!((kind.key(), kind.remedy()), (wait.key(), wait.remedy()), "{wait}");
        }
    }

    #[test]
    fn the_priority_is_the_one_that_the_queue_gives() {
        let policy = policy("queues: [{name: ruled, defaultPriority: 3, maxPriority: 5}, {name: plain}]");
        for (queue, requested, expected) in [
            ("root.ruled", None, 3),
            ("root.ruled", Some(4), 4),
            ("root.ruled", Some(9), 5),
            ("root.plain", None, 0),
            ("root.plain", Some(9), 9),
        ] {
            let terms = encode(&policy.terms(queue, "default", Role::Executor, "4.3.0"));
            assert_eq!(terms.contains("priority"), queue == "root.ruled");
            let mut driver = pod("status.driver-succeeded");
            let annotations = driver.metadata.annotations.get_or_insert_default();
            annotations.insert(EXECUTOR_TERMS.to_owned(), terms);
            annotations.extend(requested.map(|priority: i32| (PRIORITY.to_owned(), priority.to_string())));
            assert_eq!(apps([&driver], Time::from_millis(0))[0].priority, expected, "{queue} {requested:?}");
            assert_eq!(policy.lineage(queue).queue.settings.priority(requested), expected);
        }
    }

    /// Were it to count as failed, `submit` would run it again.
    #[test]
    fn a_driver_that_was_stopped_has_not_failed() {
        let mut raw = recorded("spark-4.3.0/status.driver-succeeded");
        raw["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"] = 143.into();
        for (deadline, phase, expected) in [
            (1, "Running", AppState::Running),
            (1, "Failed", AppState::Killed),
            (3600, "Failed", AppState::Failed),
        ] {
            raw["spec"]["activeDeadlineSeconds"] = deadline.into();
            raw["status"]["phase"] = phase.into();
            assert_eq!(apps([&Pod::deserialize(&raw).unwrap()], Time::from_millis(0))[0].state, expected);
        }
    }

    #[test]
    fn a_real_kubelets_endings_are_read() {
        let driver = pod("status.driver-succeeded");
        let app = apps([&driver], Time::from_millis(0)).remove(0);
        assert_eq!((app.final_status.as_str(), app.ended > app.started), ("SUCCEEDED", true));
        assert_eq!(ending(&driver).unwrap(), "exit code 0");
        let evicted = ending(&pod("status.executor-evicted")).unwrap();
        assert!(evicted.starts_with("exit code 143; EvictionByEvictionAPI"), "{evicted}");
    }
}
