//! The calls that only read the allocator.

use std::sync::Arc;

use super::Allocator;
use super::grant::filter::{self, NodeVeto};
use super::grant::{self, requests};
use super::ledger::{App, Ledger, PodEntry};
use super::limits::apps::{check_app_counts, is_created};
use super::limits::quotas::{self, QuotaVerdict};
use super::model::{
    AppKey, Ending, Grant, Job, Name, Node, Pin, Pod, PodRef, Quota, QuotaCharge, Shape, Summary, Time, Uid,
    Wait,
};
use super::orders::{self, ClientOrder};
use super::preempt::{Preemptor, is_starved};
use crate::policy::{DriverPreemption, Policy, Refusal, Role};
use crate::resources::Resources;

/// More applications than this are never between their admission and the watch at one time.
const MOST_IN_FLIGHT: i64 = 500;

/// Pods, nodes and applications.
impl Allocator {
    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn policy(&self) -> &Arc<Policy> {
        self.ledger.policy()
    }

    /// It knows since when each queue has been starved, which no pod says.
    pub fn preemptor(&self) -> &Preemptor {
        &self.preemptor
    }

    pub fn is_deciding(&self) -> bool {
        self.is_deciding
    }

    pub fn governed_since(&self) -> Option<Time> {
        self.ledger.governed_since()
    }

    pub fn pod(&self, uid: &Uid) -> Option<&Pod> {
        self.ledger.pod(uid)
    }

    pub fn is_foreign(&self, uid: &Uid) -> bool {
        self.ledger.is_foreign(uid)
    }

    /// Whether the watch has already shown the pod in exactly this state.
    pub fn is_unchanged(&self, pod: &Pod) -> bool {
        self.ledger.is_unchanged(pod)
    }

    /// What should be written on the pod now: its grant, or that it has none.
    pub fn grant_of(&self, uid: &Uid) -> Option<&Grant> {
        self.ledger.entry(uid)?.grant.as_ref()
    }

    /// If a pod's gate should be removed now, the constraints to add to it as that happens.
    pub fn ungating(&self, uid: &Uid) -> Option<Pin> {
        let entry = self.ledger.entry(uid).filter(|entry| entry.grant.is_some() || entry.probed.is_some())?;
        Some(entry.pin.as_deref().cloned().unwrap_or_default())
    }

    /// A pod's grant, and the node on which it has room until it is bound.
    pub fn reservation(&self, uid: &Uid) -> Option<(&Grant, Option<&Name>)> {
        let entry = self.ledger.entry(uid)?;
        Some((entry.grant.as_ref()?, entry.reserved_node.as_ref()))
    }

    pub fn why_waiting(&self, app: &App, entry: &PodEntry) -> Wait {
        let wait = grant::why_waiting(&self.ledger, self.grants.nominations(), app, entry);
        self.scale_up.explain(&self.ledger, app, wait)
    }

    /// The order of the nodes differs from run to run.
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.ledger.nodes().known()
    }

    /// The partition that a node belongs to; `None` if it is not known, or the policy excludes it.
    pub fn partition_of_node(&self, name: &str) -> Option<&str> {
        let policy = self.policy();
        let node = self.ledger.nodes().get(name)?.node.as_ref().filter(|_| policy.takes_node(name))?;
        Some(&policy.partitions[policy.partition_for(&node.labels)].name)
    }

    /// The applications in a namespace that have this id, each with the reason if Sparkyard ended it.
    pub fn jobs_named<'a>(
        &'a self,
        namespace: &'a str,
        id: &'a str,
    ) -> impl Iterator<Item = (&'a Arc<Job>, Option<&'a Ending>)> {
        let apps = self.ledger.apps_with_id(id).filter(move |app| *app.job.namespace == *namespace);
        apps.map(|app| (&app.job, app.history.killed_for()))
    }

    /// The oldest of an application's executors that is not being deleted.
    pub fn executor_of(&self, app: &AppKey) -> Option<&Pod> {
        let executors = self.ledger.app(app)?.pods.executors.iter();
        executors.filter_map(|(_, uid)| self.pod(uid)).find(|pod| pod.terminating.is_none())
    }

    /// Whether the application began before Sparkyard governed it.
    pub fn predates_install(&self, app: &AppKey) -> bool {
        self.ledger.app(app).is_some_and(|app| self.ledger.predates_install(app))
    }

    /// Whether a client-mode application has no pod left, and this executor begins another run with its id.
    pub fn is_earlier_run(&self, app: &AppKey, executor: &str) -> bool {
        self.ledger.is_earlier_run(app, executor)
    }

    /// The applications that ended lately, newest first.
    pub fn recently_ended(&self) -> impl DoubleEndedIterator<Item = &Arc<Summary>> {
        self.timers.recently_ended()
    }

    /// The grace period in seconds that an executor needs for its decommissioning, if its own is too short.
    pub fn eviction_grace(&self, uid: &Uid) -> Option<u32> {
        let (entry, app) = self.ledger.pod_and_app(uid)?;
        let needed = u32::try_from(self.ledger.settings(app).preemption.decommission_time.as_secs()).ok()?;
        (entry.pod.decommissions && entry.pod.grace_seconds < needed).then_some(needed)
    }

    /// A leaf queue's guarantee, and whether it waits with an ask that the guarantee covers.
    pub fn guarantee(&self, leaf: &str, partition: &str) -> Option<(&Resources, bool)> {
        let partition = self.policy().partitions.iter().position(|known| known.name == partition)?;
        let leaf = self.ledger.queues().find(leaf, true)?;
        let is_starved = is_starved(&self.ledger, self.grants.nominations(), leaf, partition);
        Some((&self.ledger.account(leaf, partition).bounds.guarantee, is_starved))
    }
}

/// The questions of kube-scheduler.
impl Allocator {
    /// A pod that is not Spark's may go anywhere except onto room that is held.
    pub fn filter_foreign(&self, requests: &Resources, node: &str) -> Result<(), NodeVeto> {
        filter::filter_foreign(&self.ledger, requests, node)
    }

    /// Scores each node from 0 to 10 for this pod.
    pub fn scores(&self, uid: &Uid, nodes: &[&str]) -> Vec<i64> {
        filter::scores(&self.ledger, uid, nodes)
    }

    /// Whether a pod's partition has this node. A pod that is not Spark's may use any.
    pub fn may_use(&self, uid: &Uid, node: &str) -> bool {
        let partition = self.ledger.nodes().get(node).and_then(|node| node.usable_in);
        self.ledger
            .pod_and_app(uid)
            .is_none_or(|(entry, app)| partition == Some(app.partition_of(entry.pod.role)))
    }

    /// Whether kube-scheduler's own preemption must leave this pod alone.
    pub fn is_immune(&self, uid: &Uid) -> bool {
        let drivers_stay = self.policy().preemption.drivers == DriverPreemption::Never;
        self.ledger.pod_and_app(uid).is_some_and(|(entry, app)| {
            !self.ledger.is_preemptible(app) || entry.pod.role == Role::Driver && drivers_stay
        })
    }
}

/// The questions of admission about queues.
impl Allocator {
    /// Whether a leaf queue that is made from a `childTemplate` exists now.
    pub fn has_queue(&self, path: &str) -> bool {
        is_created(&self.ledger, path)
    }

    /// Checks that this user may submit to the queue at `path`, and that it takes one more application.
    pub fn check_new_app(&self, path: &str, user: &str, groups: &[String]) -> Result<(), Refusal> {
        if !self.policy().lineage(path).may_submit(user, groups) {
            return Err(Refusal::NotPermitted { user: user.to_owned(), queue: path.to_owned() });
        }
        self.check_room_for_app(path, user, None)
    }

    /// Checks that the queue at `path` takes one more application of this user.
    pub fn check_room_for_app(&self, path: &str, user: &str, from: Option<&str>) -> Result<(), Refusal> {
        check_app_counts(&self.ledger, path, user, from, 0)
    }

    /// Whether applications that are admitted at the same moment could pass a limit on their number.
    /// Then only the leader may admit one, through [`Self::expect`].
    pub fn is_near_app_limit(&self, path: &str, user: &str) -> bool {
        check_app_counts(&self.ledger, path, user, None, MOST_IN_FLIGHT).is_err()
    }

    /// Whether an executor may skip its gate. That charges nothing, and a wrong yes only makes it wait
    /// in filter. `in_flight` is how many may have been admitted that the ledger does not have yet.
    pub fn is_uncontended(&self, app: &AppKey, executor: &Shape, in_flight: u32) -> bool {
        requests::is_uncontended(&self.ledger, self.grants.nominations(), app, executor, in_flight)
    }
}

/// The questions of admission about ResourceQuotas. `quotas` is a namespace with its present quotas.
impl Allocator {
    pub fn has_quotas(&self) -> bool {
        self.ledger.has_quotas()
    }

    pub fn quotas_of(&self, namespace: &str) -> &[Quota] {
        self.ledger.quotas_of(namespace)
    }

    /// The requests of the drivers that were admitted and may not be in a quota's `used` yet.
    pub fn drivers_not_stored(&self, namespace: &str) -> Resources {
        quotas::drivers_not_stored(&self.ledger, namespace)
    }

    /// Checks that a new driver and one executor fit beside the first executors of the accepted jobs.
    /// `not_stored` must have been read before `quotas`, or a driver could be missing from both.
    pub fn check_quota_for_driver(
        &self,
        quotas: (&str, &[Quota]),
        driver: &QuotaCharge,
        not_stored: &Resources,
    ) -> Result<(), Refusal> {
        quotas::check_driver(&self.ledger, quotas, driver, not_stored)
    }

    /// Checks that `count` of a job's executors fit beside those that the other jobs need.
    pub fn check_quota_for_job(
        &self,
        quotas: (&str, &[Quota]),
        app: &AppKey,
        executor: &QuotaCharge,
        count: u32,
    ) -> Result<(), Refusal> {
        quotas::check_job(&self.ledger, quotas, app, executor, count)
    }

    /// `app` is `None` for the first executor of a job in client mode.
    pub fn judge_quota_for_executor(
        &self,
        quotas: (&str, &[Quota]),
        app: Option<&AppKey>,
        executor: &QuotaCharge,
    ) -> QuotaVerdict {
        quotas::judge_executor(&self.ledger, quotas, app, executor)
    }
}

/// Orders.
impl Allocator {
    /// The pod on which an order to a live application is written.
    pub fn order_pod(&self, app: &AppKey) -> Option<PodRef> {
        orders::order_pod(&self.ledger, app)
    }

    /// The pods that do not show their application's last order yet, each with that application's job.
    pub fn unamended_pods(&self) -> Vec<(PodRef, Arc<Job>)> {
        orders::unamended_pods(&self.ledger, &self.client_orders)
    }

    /// The stored orders that may be for the job of a new executor with this id and name.
    pub fn orders_for<'a>(
        &'a self,
        namespace: &'a str,
        id: &str,
        executor: &'a str,
    ) -> impl Iterator<Item = &'a ClientOrder> + use<'a> {
        self.client_orders.matching(namespace, id, executor)
    }

    /// The orders to client-mode applications that have to be stored; `None` if the store needs no write.
    pub fn unstored_orders(&self, now: Time) -> Option<Vec<ClientOrder>> {
        self.client_orders.unstored(&self.ledger, now)
    }
}
