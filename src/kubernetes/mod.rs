//! The allocator's link to a real cluster: watches feed it, and its actions become API calls.

mod access;
mod actions;
mod audit;
mod certificates;
mod client_orders;
mod conditions;
mod config_maps;
mod connections;
mod events;
mod given_policy;
mod grants;
mod in_flight;
mod install;
mod lease;
mod managed_fields;
mod metrics;
mod orders;
mod policy;
mod protobuf;
mod quotas;
mod refusals;
mod reports;
mod sizing;
mod unadmitted;
mod watch;

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::{Api, Client};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, Semaphore, watch as channel};
use tokio::task::JoinSet;

pub use access::{Identity, Right};
pub use actions::{delete_pod, evict_pod, only};
pub use certificates::{CertificateRotation, Files as CertificateFiles, webhook_apis};
pub use config_maps::{HEARTBEAT, STATUS_NAME, StoreError, read_history, read_status};
pub use connections::reconnecting;
pub use events::{Event, Severity};
pub use managed_fields::{parse_object, parse_value};
pub use metrics::configured_queue;
pub use orders::OrderError;
pub use policy::PolicyState;
pub use unadmitted::UnadmittedPod;
pub use watch::{list_all, list_some, partition_sizes};

use crate::allocator::{Allocator, Time, Uid};
use crate::policy::{Policy, Problems};

/// No call to the API server takes longer.
pub const DEADLINE: Duration = Duration::from_secs(10);
const CONCURRENT_CALLS: usize = 16;

/// The name of the webhook configurations and of the admission policy's binding.
pub const INSTALL_NAME: &str = "sparkyard";
pub const POLICY_NAME: &str = "sparkyard-policy";
/// The policy that came with the manifests.
pub const GIVEN_POLICY_NAME: &str = "sparkyard-policy-given";

#[derive(Debug, Clone, Default)]
pub struct Options {
    /// Where the policy, the Lease and the certificate are.
    pub namespace: String,
    /// This replica's name on the Lease.
    pub identity: String,
    /// `None` where no scheduler calls the extender.
    pub scheduler_name: Option<String>,
    /// For a scheduler that places pods without the extender while that is away.
    pub always_gate: bool,
    pub audit_interval: Duration,
}

impl Options {
    /// The scheduler that can be relied on to hold a pod which has no gate.
    pub fn filtering_scheduler(&self) -> Option<&str> {
        self.scheduler_name.as_deref().filter(|_| !self.always_gate)
    }
}

#[derive(Debug, Clone, Default)]
struct Progress {
    /// Rises whenever the ledger has to start over: the Lease came or went, or an audit failed.
    epoch: u64,
    /// The epoch in which the ledger's pods were first listed.
    listed_epoch: Option<u64>,
    has_nodes: bool,
    has_orders: bool,
    /// The ConfigMap has been looked for.
    has_sought_policy: bool,
    has_policy: bool,
    is_serving: bool,
    standing: lease::Standing,
}

impl Progress {
    fn is_ready(&self) -> bool {
        self.listed_epoch.is_some() && self.has_nodes && self.has_orders && self.has_sought_policy
    }
}

/// What every task and handler shares.
pub struct Replica {
    pub options: Options,
    client: Client,
    /// Never held across an `await`.
    ledger: Mutex<Allocator>,
    pub unadmitted: unadmitted::Unadmitted,
    /// How many differences between ledger and cluster the audits have found.
    pub drift: AtomicUsize,
    /// What the watches have shown since the running audit began.
    touched: Mutex<Option<HashSet<Uid>>>,
    /// Keeps a renewal from undoing a resignation.
    lease_turn: tokio::sync::Mutex<()>,
    orders_turn: tokio::sync::Mutex<()>,
    /// Drivers are checked against a quota one at a time, so that each counts those before it.
    pub quota_turn: tokio::sync::Mutex<()>,
    news: Notify,
    /// Counts the ledger's changes.
    revision: AtomicU64,
    reports: reports::Reports,
    unseen: in_flight::Unseen,
    reviews: access::Reviews,
    pub metrics: metrics::Metrics,
    pub policy_state: Mutex<PolicyState>,
    progress: channel::Sender<Progress>,
    /// Bounds the calls that actions make, so that a burst cannot flood the API server.
    calls: Semaphore,
    events: events::Outbox,
}

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("the API server did not answer in time")]
    Timeout,
    #[error("this replica is not the leader")]
    NotLeader,
    #[error("{}", describe(.0))]
    Api(#[from] kube::Error),
}

/// A refused patch can quote the pod's spec after its first line, and that can hold credentials.
fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => format!(
            "{} ({})",
            status.message.lines().next().unwrap_or_default().chars().take(300).collect::<String>(),
            status.code
        ),
        other => other.to_string(),
    }
}

impl CallError {
    /// Whether the object is gone, or its name now belongs to one with another UID.
    pub fn is_gone(&self) -> bool {
        matches!(self.code(), Some(404 | 409))
    }

    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Api(kube::Error::Api(status)) => Some(status.code),
            _ => None,
        }
    }
}

pub async fn within<T>(
    deadline: Duration,
    call: impl Future<Output = kube::Result<T>>,
) -> Result<T, CallError> {
    Ok(tokio::time::timeout(deadline, call).await.map_err(|_| CallError::Timeout)??)
}

/// The pause after this many failures in a row.
fn backoff(failures: u32) -> Duration {
    Duration::from_millis(50 << failures.min(7))
}

pub fn now() -> Time {
    Time(Timestamp::now().as_millisecond())
}

impl Replica {
    pub fn new(client: Client, options: Options) -> Result<Arc<Self>, Problems> {
        // Stands in until a real policy is read. Nothing is admitted or granted under it.
        let blank = Policy::parse("{version: 1, queues: [{name: default}]}")?;
        let mut ledger = Allocator::new(Arc::new(blank));
        ledger.set_governed_since(None);
        Ok(Arc::new(Self {
            options,
            client,
            ledger: Mutex::new(ledger),
            unadmitted: unadmitted::Unadmitted::default(),
            drift: AtomicUsize::new(0),
            touched: Mutex::default(),
            lease_turn: tokio::sync::Mutex::default(),
            orders_turn: tokio::sync::Mutex::default(),
            quota_turn: tokio::sync::Mutex::default(),
            news: Notify::new(),
            revision: AtomicU64::new(0),
            reports: reports::Reports::default(),
            unseen: in_flight::Unseen::default(),
            reviews: access::Reviews::default(),
            metrics: metrics::Metrics::default(),
            policy_state: Mutex::default(),
            progress: channel::Sender::default(),
            calls: Semaphore::new(CONCURRENT_CALLS),
            events: events::Outbox::default(),
        }))
    }

    /// Starts the watches and, once they have caught up, the decisions. No task ends by itself.
    pub fn spawn(self: &Arc<Self>, tasks: &mut JoinSet<anyhow::Result<()>>) {
        tasks.spawn(watch::pods(self.clone()));
        tasks.spawn(watch::nodes(self.clone()));
        tasks.spawn(policy::follow(self.clone()));
        tasks.spawn(install::follow(self.clone()));
        tasks.spawn(quotas::follow(self.clone()));
        tasks.spawn(client_orders::follow(self.clone()));
        tasks.spawn(lease::run(self.clone()));
        tasks.spawn(audit::run(self.clone()));
        tasks.spawn(actions::run(self.clone()));
        tasks.spawn(conditions::run(self.clone()));
        tasks.spawn(orders::run(self.clone()));
        tasks.spawn(config_maps::run(self.clone()));
        tasks.spawn(events::run(self.clone()));
    }

    pub fn ledger(&self) -> MutexGuard<'_, Allocator> {
        self.ledger.lock()
    }

    /// Changes the ledger, and has the consequences worked out.
    pub fn update<T>(&self, change: impl FnOnce(&mut Allocator) -> T) -> T {
        let result = change(&mut self.ledger());
        self.revision.fetch_add(1, Ordering::Relaxed);
        self.news.notify_one();
        result
    }

    pub fn set_policy(&self, policy: Policy) {
        self.update(|ledger| ledger.set_policy(Arc::new(policy)));
        self.progress.send_modify(|progress| progress.has_policy = true);
    }

    pub fn has_policy(&self) -> bool {
        self.progress.borrow().has_policy
    }

    pub fn note_serving(&self) {
        self.progress.send_modify(|progress| progress.is_serving = true);
    }

    /// Whether this replica should be sent requests.
    pub fn is_serving(&self) -> bool {
        let progress = self.progress.borrow();
        progress.is_serving && !progress.standing.is_resigning
    }

    /// Whether this replica holds the Lease at this very moment, with books that it began after
    /// taking it. Ask right before each decision and each write.
    pub fn is_deciding(&self) -> bool {
        let progress = self.progress.borrow();
        let holds_lease =
            progress.standing.valid_until.is_some_and(|until| tokio::time::Instant::now() < until)
                && !progress.standing.is_resigning;
        holds_lease
            && progress.listed_epoch == Some(progress.epoch)
            && progress.is_ready()
            && progress.has_policy
    }

    /// Whether this replica decides now, or begins to within this time.
    pub async fn decides_within(&self, patience: Duration) -> bool {
        let mut progress = self.progress.subscribe();
        let waiting = async { while !self.is_deciding() && progress.changed().await.is_ok() {} };
        tokio::time::timeout(patience, waiting).await.is_ok()
    }

    /// The peer port of the leader, if that is another replica.
    pub fn other_leader(&self) -> Option<SocketAddr> {
        lease::address_of(&self.standing().holder.filter(|holder| *holder != self.options.identity)?)
    }

    /// Makes this the leader of an empty cluster, with no API server.
    #[cfg(any(test, fuzzing, feature = "bench"))]
    pub fn lead_alone(&self) {
        self.ledger().set_governed_since(Some(Time(i64::MIN)));
        self.progress.send_modify(|progress| {
            (progress.listed_epoch, progress.has_nodes, progress.has_sought_policy) =
                (Some(progress.epoch), true, true);
            progress.has_orders = true;
            progress.standing.valid_until = Some(tokio::time::Instant::now() + Duration::from_hours(24));
        });
    }

    /// Returns once pods, nodes, orders and policy have each been read in full.
    pub async fn ready(&self) {
        // The sender lives in `self`, so waiting cannot fail.
        let _ = self.progress.subscribe().wait_for(Progress::is_ready).await;
    }

    pub fn api<K: kube::Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>>(
        &self,
        namespace: &str,
    ) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    pub fn pods(&self, namespace: &str) -> Api<Pod> {
        self.api(namespace)
    }

    /// Makes one of the leader's calls, within the bounds on number and time.
    pub async fn call<T>(&self, call: impl Future<Output = kube::Result<T>>) -> Result<T, CallError> {
        let _permit = self.calls.acquire().await;
        self.as_leader(call).await
    }

    /// Makes one call, unless this replica has stopped deciding since the call was planned.
    async fn as_leader<T>(&self, call: impl Future<Output = kube::Result<T>>) -> Result<T, CallError> {
        if self.is_deciding() { within(DEADLINE, call).await } else { Err(CallError::NotLeader) }
    }
}
