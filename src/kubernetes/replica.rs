//! One running Sparkyard: what all its tasks and handlers share.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, Resource, ResourceExt};
use parking_lot::Mutex;
use tracing::warn;

use super::access::AccessReviews;
use super::api::{CallError, within};
use super::clock;
use super::config_maps::{StoreError, read_history};
use super::events::EventWriter;
use super::latest_modes::LatestModes;
use super::metrics::Metrics;
use super::policy_state::PolicyState;
use super::reports::{LedgerCopy, Reports};
use super::shared::SharedController;
use super::usage::read_usage;
use crate::allocator::Allocator;
use crate::controller::{Controller, Options, PodChange, ReplicaState, Watched};
use crate::policy::{Policy, Problems};
use crate::report::usage::{UsageQuery, UsageTable};
use crate::report::{AppView, Report};
use crate::spark::annotations::CREATOR;
use crate::spark::driver_lookup::{Known, MustRead, ReadPod, ReadPods};
use crate::spark::modes::{Mode, NamespaceMode};
use crate::spark::pod;

pub struct Replica {
    pub options: Options,
    pub(super) client: Client,
    pub(super) controller: Arc<SharedController>,
    /// It is locked before the controller, never after.
    pub(super) modes: Mutex<LatestModes>,
    pub(super) reports: Reports,
    pub access: AccessReviews,
    pub events: EventWriter,
    pub metrics: Metrics,
    pub policy_state: Mutex<PolicyState>,
    /// Drivers are checked against a quota one at a time, so that each counts those before it.
    pub quota_turn: tokio::sync::Mutex<()>,
    is_listening: AtomicBool,
}

impl Replica {
    pub fn new(client: Client, options: Options) -> Result<Arc<Self>, Problems> {
        let controller = Arc::new(SharedController::new(Controller::new(options.clone(), clock::both())?));
        Ok(Arc::new(Self {
            access: AccessReviews::new(client.clone(), options.namespace.clone()),
            reports: Reports::new(controller.clone()),
            options,
            client,
            controller,
            modes: Mutex::default(),
            events: EventWriter::default(),
            metrics: Metrics::default(),
            policy_state: Mutex::default(),
            quota_turn: tokio::sync::Mutex::default(),
            is_listening: AtomicBool::new(false),
        }))
    }

    pub fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(
        &self,
        namespace: &str,
    ) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// For objects in Sparkyard's own namespace.
    pub(super) fn own<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        self.api(&self.options.namespace)
    }

    pub fn pods(&self, namespace: &str) -> Api<Pod> {
        self.api(namespace)
    }

    pub fn read<T>(&self, read: impl FnOnce(&Allocator) -> T) -> T {
        self.controller.read(|controller| read(controller.ledger()))
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut Controller) -> T) -> T {
        self.controller.update(change)
    }

    pub fn watch(&self, watched: Watched) {
        self.update(|controller| controller.watch(watched));
    }

    pub fn pod_change(&self, pod: &Pod, exists: bool) -> PodChange {
        let namespace = pod.metadata.namespace.as_deref().unwrap_or_default();
        let mode = pod::role(pod).map(|_| self.modes.lock().for_pod_in(namespace).of(namespace));
        PodChange::in_mode(mode.unwrap_or_default(), pod, exists, self.options.scheduler_name.as_deref())
    }

    /// `None` for a namespace that the watch has not shown.
    pub fn mode_of(&self, namespace: &str) -> Option<NamespaceMode> {
        self.controller.read(|controller| controller.modes().get(namespace))
    }

    /// Whether to apply the rules to a request that the API server has sent as one of an enforced
    /// namespace. This replica gets `patience` to see the namespace that way too.
    pub async fn enforces(&self, namespace: &str, patience: Duration) -> bool {
        let is_enforced = |found: NamespaceMode| found.mode == Mode::Enforce;
        let give_up = Instant::now() + patience;
        while !self.mode_of(namespace).is_some_and(is_enforced) {
            if Instant::now() >= give_up {
                return self.mode_of(namespace).is_none_or(is_enforced);
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        true
    }

    /// Reads a pod, without the annotations that cannot be believed.
    pub(super) async fn read_pod(
        &self,
        namespace: &str,
        name: &str,
        deadline: Duration,
    ) -> Result<Option<Box<Pod>>, CallError> {
        let found = within(deadline, self.pods(namespace).get_opt(name)).await?;
        let mode = self.mode_of(namespace).unwrap_or_default();
        Ok(found.map(|pod| {
            let mut pod = mode.believed(&pod).into_owned();
            pod.annotations_mut().retain(|key, text| key != CREATOR || !mode.doubts_creator(text));
            Box::new(pod)
        }))
    }

    /// Reads the ledger that has this application.
    pub fn read_for<T>(&self, app: &AppView, read: impl FnOnce(&Allocator) -> T) -> T {
        self.controller.read(|controller| {
            let observed = controller.observed().ledger().filter(|_| app.observed.is_some());
            read(observed.unwrap_or(controller.ledger()))
        })
    }

    /// Applies a rule, after reading those pods of a namespace that it asks for.
    pub async fn look_up<T>(
        &self,
        namespace: &str,
        deadline: Duration,
        rule: impl Fn(Known<'_>) -> Result<T, MustRead>,
    ) -> T {
        let mut read = ReadPods::new();
        loop {
            let name = match self.controller.read(|controller| rule(controller.known(&read))) {
                Ok(result) => return result,
                Err(MustRead(name)) => name,
            };
            let found = self.read_pod(namespace, &name, deadline).await;
            let found =
                found.inspect_err(|error| warn!(namespace, pod = %name, %error, "cannot look up a driver"));
            read.insert(name, found.map_or(ReadPod::Failed, ReadPod::from));
        }
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.read(|ledger| ledger.policy().clone())
    }

    pub fn set_policy(&self, policy: Policy) {
        self.watch(Watched::Policy(Some(Arc::new(policy))));
    }

    /// The read model. All readers share one copy, which is at most a second old in a small cluster.
    pub async fn report(&self) -> Arc<Report> {
        self.copy().await.map(|copy| copy.report).unwrap_or_default()
    }

    /// Whether its report has the jobs that have ended.
    pub fn has_history(&self) -> bool {
        self.controller.read(Controller::has_history)
    }

    pub async fn usage(&self, query: UsageQuery) -> Result<UsageTable, StoreError> {
        let history = match self.has_history() {
            true => self.controller.read(Controller::history),
            false => Arc::new(read_history(&self.own()).await?.0),
        };
        read_usage(&self.own(), query, &history).await
    }

    pub(super) async fn copy(&self) -> Option<LedgerCopy> {
        self.reports.latest().await
    }

    /// How many differences the audits have found.
    pub fn drift(&self) -> usize {
        self.controller.read(Controller::drift)
    }

    pub fn state(&self) -> ReplicaState {
        self.controller.state()
    }

    pub fn has_policy(&self) -> bool {
        self.state().progress.has_policy
    }

    pub fn is_deciding(&self) -> bool {
        self.state().is_deciding(clock::steady())
    }

    /// Whether this replica decides now, or begins to within this time.
    pub async fn decides_within(&self, patience: Duration) -> bool {
        let deciding = self.controller.until(|state| state.is_deciding(clock::steady()));
        tokio::time::timeout(patience, deciding).await.is_ok()
    }

    /// The peer port of the leader, if that is another replica.
    pub fn other_leader(&self) -> Option<SocketAddr> {
        let holder = self.state().leadership.holder.filter(|holder| *holder != self.options.identity)?;
        holder.rsplit_once('@')?.1.parse().ok()
    }

    /// Returns once pods, nodes, orders and the policy have each been read in full.
    pub async fn ready(&self) {
        self.controller.until(|state| state.progress.is_ready()).await;
    }

    pub fn note_listening(&self) {
        self.is_listening.store(true, Ordering::Relaxed);
    }

    /// Whether this replica should be sent requests.
    pub fn is_serving(&self) -> bool {
        let ReplicaState { progress, leadership } = self.state();
        self.is_listening.load(Ordering::Relaxed) && progress.is_ready() && leadership.resigning.is_none()
    }

    /// Stops deciding for good, and returns once the Lease has been handed back or that has failed.
    pub async fn resign(&self) {
        self.update(|controller| controller.resign());
        self.controller.until(|state| state.leadership.has_resigned).await;
    }

    /// Makes this the leader of an empty cluster, with no API server.
    #[cfg(any(test, fuzzing, feature = "bench"))]
    pub fn lead_alone(&self) {
        self.update(|controller| controller.lead_alone());
    }

    #[cfg(any(test, fuzzing, feature = "bench"))]
    pub fn edit_ledger<T>(&self, edit: impl FnOnce(&mut Allocator) -> T) -> T {
        self.update(|controller| edit(controller.ledger_mut()))
    }
}
