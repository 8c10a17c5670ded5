//! What must hold in every run. Each check compares with the model's own records, not with the ledger's.

use std::collections::BTreeSet;
use std::time::Duration;

use super::api_server::{ApiServer, Removal};
use super::faults::LONGEST_OUTAGE;
use super::jobs::{SparkJob, Stage};
use super::objects::{StoredPod, is_spot};
use super::policies::{DECOMMISSION_TIME, PARTITIONS, VARIANTS, Variant};
use super::replicas::{LATEST_WRITE, Replicas};
use crate::controller::Controller;
use crate::policy::{Refusal, Role, Spot, Zones};
use crate::report;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    NoMaximumIsPassed,
    MaximumsAreRestored,
    NoHealthyJobIsHarmed,
    PodsKeepToTheirNodes,
    OneReplicaDecides,
    SumsEqualTheirRecount,
    OrdersLast,
    NoPodIsStranded,
    UsageReturnsToZero,
    NoJobIsStoredTwice,
    TheBillAgrees,
    AClosedMonthStays,
    NothingPanics,
}

pub type Checked = Result<(), (Rule, String)>;

pub fn require(is_kept: bool, rule: Rule, what: impl FnOnce() -> String) -> Checked {
    if is_kept { Ok(()) } else { Err((rule, what())) }
}

fn cores_in(
    queue: &str,
    partition: usize,
    api: &ApiServer,
    jobs: &[SparkJob],
    counts: impl Fn(&StoredPod) -> bool,
) -> u32 {
    let is_there =
        |job: &SparkJob, role| job.queue.starts_with(queue) && job.template.partition_of(role) == partition;
    let pods =
        api.pods.values().filter(|pod| pod.takes_room() && is_there(&jobs[pod.job], pod.role) && counts(pod));
    pods.map(|pod| pod.cores).sum()
}

fn greatest_maximum(capped: usize, partition: usize, api: &ApiServer, since: Duration) -> u32 {
    api.policies_since(since).map(|index| VARIANTS[index].maximum(capped, partition)).max().unwrap_or(0)
}

/// For a pod that was just bound, resized or moved. Its grant may rest on any policy that the leader
/// could have had since the pod was created.
pub fn no_maximum_is_passed(name: &str, api: &ApiServer, jobs: &[SparkJob]) -> Checked {
    let Some(pod) = api.pods.get(name).filter(|pod| !pod.is_excused) else { return Ok(()) };
    let (job, since) = (&jobs[pod.job], pod.created.saturating_sub(2 * LONGEST_OUTAGE));
    let partition = job.template.partition_of(pod.role);
    Variant::capped(job.queue).try_for_each(|(capped, queue)| {
        let used = cores_in(queue, partition, api, jobs, |pod| !pod.is_excused);
        let maximum = greatest_maximum(capped, partition, api, since);
        require(used <= maximum, Rule::NoMaximumIsPassed, || {
            format!("with {name}, {queue} has {used} of {maximum} cores in {}", PARTITIONS[partition])
        })
    })
}

/// For a pod that was just bound: it follows its job's `spot`, and is in its driver's zone.
pub fn pod_keeps_to_its_nodes(name: &str, api: &ApiServer, jobs: &[SparkJob]) -> Checked {
    let node_of = |pod: &StoredPod| api.nodes.get(pod.node()?).filter(|_| !pod.is_excused);
    let Some((pod, node)) = api.pods.get(name).and_then(|pod| Some((pod, node_of(pod)?))) else {
        return Ok(());
    };
    let template = &jobs[pod.job].template;
    let may_use_spot =
        template.spot == Spot::Any || template.spot != Spot::Never && pod.role == Role::Executor;
    // A driver in another partition may have started before its executors had nodes in any zone.
    let is_split = template.partitions[0] != template.partitions[1];
    let of_driver = api.pods.get(&*template.driver_name()).filter(|_| !is_split).and_then(node_of);
    let is_in_zone =
        template.zones == Zones::Any || of_driver.is_none_or(|other| other.zone() == node.zone());
    require((may_use_spot || !is_spot(node)) && is_in_zone, Rule::PodsKeepToTheirNodes, || {
        format!("{name}, with spot: {} and zones: {}, is on {}", template.spot, template.zones, node.name)
    })
}

/// Long after the last fault, no executor that was excused still keeps a queue over its maximum.
pub fn maximums_are_restored(api: &ApiServer, jobs: &[SparkJob]) -> Checked {
    let excused =
        api.pods.iter().filter(|(_, pod)| pod.is_excused && pod.is_running() && pod.role == Role::Executor);
    excused.filter(|(_, pod)| !pod.is_terminating()).try_for_each(|(name, pod)| {
        let (job, partition) = (&jobs[pod.job], jobs[pod.job].template.partition_of(pod.role));
        Variant::capped(job.queue).try_for_each(|(capped, queue)| {
            let used = cores_in(queue, partition, api, jobs, |pod| !pod.is_terminating());
            let maximum = greatest_maximum(capped, partition, api, Duration::ZERO);
            require(used <= maximum, Rule::MaximumsAreRestored, || {
                format!("with {name}, {queue} has {used} of {maximum} cores")
            })
        })
    })
}

/// Whether some rule of the policy, or an order, ends this job.
pub fn is_rightly_ended(job: &SparkJob, api: &ApiServer) -> bool {
    // Stamps have whole seconds, and a replica's clock may be a little fast.
    let age = (api.now - job.submit_at).mul_f64(1.1) + Duration::from_secs(3);
    let is_overdue = |index: usize| VARIANTS[index].lifetime.is_some_and(|limit| age >= limit);
    let since = api.now.saturating_sub(2 * LONGEST_OUTAGE + LATEST_WRITE);
    job.is_killed || job.may_expire && api.policies_since(since.min(job.submit_at)).any(is_overdue)
}

pub fn removal_is_justified(removal: &Removal, api: &ApiServer, jobs: &[SparkJob]) -> Checked {
    let (job, is_executor) = (&jobs[removal.job], removal.role == Role::Executor);
    let is_deleted = |node: Option<&str>| node.is_some_and(|node| !api.nodes.contains_key(node));
    let driver = api.pods.get(&*job.template.driver_name());
    let has_lost_driver = !job.is_client_mode
        && driver.is_none_or(|driver| driver.is_terminating() || is_deleted(driver.node()));
    let is_justified = match removal {
        _ if is_deleted(removal.node.as_deref()) => true,
        Removal { is_forced: true, .. } => false,
        _ if job.stage == Stage::Over || job.is_broken || is_rightly_ended(job, api) => true,
        // Spark replaces an executor that is evicted, or that is deleted before it has a node.
        Removal { is_eviction: true, .. } => is_executor,
        Removal { was_probe: true, .. } if is_executor => true,
        Removal { node: None, .. } if is_executor && (job.is_client_mode || removal.was_unsettled) => true,
        _ => is_executor && has_lost_driver,
    };
    require(is_justified, Rule::NoHealthyJobIsHarmed, || format!("{} was removed for no cause", removal.pod))
}

pub fn decommissioning_gets_its_time(removal: &Removal, jobs: &[SparkJob]) -> Checked {
    let due = (removal.is_eviction && jobs[removal.job].template.decommissions).then_some(DECOMMISSION_TIME);
    require(removal.grace == due || !removal.was_admitted, Rule::NoHealthyJobIsHarmed, || {
        format!("{} was given {:?} seconds to stop, and not {due:?}", removal.pod, removal.grace)
    })
}

pub fn refusal_is_justified(refusal: &Refusal, job: &SparkJob, api: &ApiServer) -> Checked {
    require(
        matches!(refusal, Refusal::Ended { .. }) && is_rightly_ended(job, api),
        Rule::NoHealthyJobIsHarmed,
        || format!("a pod of {} was refused: {refusal}", job.template.id),
    )
}

pub fn one_replica_decides(replicas: &mut Replicas, now: Duration) -> Checked {
    let serving = replicas.all.iter_mut().filter_map(|replica| replica.serving(now));
    let deciding = serving.filter(|controller| controller.is_deciding()).count();
    require(deciding <= 1, Rule::OneReplicaDecides, || format!("{deciding} replicas decide at once"))
}

pub fn sums_equal_their_recount(controller: &Controller) -> Checked {
    let wrong = controller.ledger().recount();
    require(wrong.is_empty(), Rule::SumsEqualTheirRecount, || wrong.join("; "))
}

/// Long after the last fault, a killed job has no pod, and a moved one is charged to its new queue.
pub fn orders_last(leader: &Controller, api: &ApiServer, jobs: &[SparkJob]) -> Checked {
    api.pods.iter().filter(|(_, pod)| !pod.is_terminating()).try_for_each(|(name, pod)| {
        let job = &jobs[pod.job];
        let charged_to = leader.ledger().pod(&pod.change.uid).map(|known| &*known.job.queue);
        let is_obeyed =
            job.stage == Stage::Over || !job.is_killed && charged_to.is_none_or(|queue| queue == job.queue);
        require(is_obeyed, Rule::OrdersLast, || {
            let order = if job.is_killed { "was killed" } else { job.queue };
            format!("{name} is in {charged_to:?}, but its job {order}")
        })
    })
}

/// Fails for as long as anything is left to do.
pub fn is_at_rest(leader: Option<&Controller>, api: &ApiServer, jobs: &[SparkJob]) -> Checked {
    let unfinished: Vec<_> =
        jobs.iter().filter(|job| job.stage != Stage::Over).map(|job| &job.template).collect();
    require(unfinished.is_empty() && api.pods.is_empty(), Rule::NoPodIsStranded, || {
        let pods = api.pods.iter().map(|(name, pod)| format!("{name} on {:?}", pod.node()));
        format!("{unfinished:?} have not finished, with {:?}", pods.collect::<Vec<_>>())
    })?;
    let queues = report::queue_views(
        leader.ok_or((Rule::OneReplicaDecides, "no replica decides".to_owned()))?.ledger(),
    );
    let busy = queues
        .iter()
        .find(|queue| !(queue.used.is_zero() && queue.held.is_zero() && queue.waiting.is_zero()));
    require(busy.is_none(), Rule::UsageReturnsToZero, || format!("{busy:?}"))?;
    let live = api.status.apps.iter().find(|app| !app.client_mode);
    require(live.is_none(), Rule::UsageReturnsToZero, || format!("the stored status still has {live:?}"))
}

pub fn no_job_is_stored_twice(api: &ApiServer) -> Checked {
    let mut seen = BTreeSet::new();
    let apps = api.history.values().flat_map(|segment| &segment.apps);
    apps.filter(|app| !app.client_mode).try_for_each(|app| {
        require(seen.insert(&app.id), Rule::NoJobIsStoredTwice, || {
            format!("the history has {} twice", app.id)
        })
    })
}
