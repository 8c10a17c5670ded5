//! The allocator's link to a real cluster: watches feed it, and its actions become API calls.

mod actions;
mod events;
mod grants;
mod notices;
mod policy;
mod sizing;
mod watch;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::{Api, Client};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, Semaphore, watch as channel};
use tokio::task::JoinSet;

pub use actions::delete_pod;
pub use events::{Event, Severity};
pub use watch::partition_sizes;

use crate::allocator::{Allocator, PodRef, Time, Uid};
use crate::policy::{Policy, Problems};

/// No call to the API server takes longer.
const DEADLINE: Duration = Duration::from_secs(10);
const CONCURRENT_CALLS: usize = 16;

#[derive(Debug, Clone)]
pub struct Options {
    /// Where the policy's ConfigMap is.
    pub namespace: String,
    pub policy_name: String,
    pub scheduler_name: String,
}

#[derive(Debug, Clone, Copy, Default)]
struct Progress {
    has_pods: bool,
    has_nodes: bool,
    /// The ConfigMap has been looked for.
    has_sought_policy: bool,
    has_policy: bool,
}

impl Progress {
    fn is_ready(&self) -> bool {
        self.has_pods && self.has_nodes && self.has_sought_policy
    }
}

/// What every task and handler shares.
pub struct Cluster {
    pub options: Options,
    client: Client,
    /// Never held across an `await`.
    ledger: Mutex<Allocator>,
    /// Executors whose driver has yet to be found. They are not in the ledger.
    pub unsettled: Mutex<HashMap<Uid, PodRef>>,
    news: Notify,
    progress: channel::Sender<Progress>,
    /// Bounds the calls that actions make, so that a burst cannot flood the API server.
    calls: Semaphore,
    events: events::Outbox,
}

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("the API server did not answer in time")]
    Timeout,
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

impl Cluster {
    pub fn new(client: Client, options: Options) -> Result<Arc<Self>, Problems> {
        // Stands in until a real policy is read. Nothing is admitted or granted under it.
        let blank = Policy::parse("{version: 1, queues: [{name: default}]}")?;
        Ok(Arc::new(Self {
            options,
            client,
            ledger: Mutex::new(Allocator::new(Arc::new(blank))),
            unsettled: Mutex::default(),
            news: Notify::new(),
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
        tasks.spawn(actions::run(self.clone()));
        tasks.spawn(notices::run(self.clone()));
        tasks.spawn(events::run(self.clone()));
    }

    pub fn ledger(&self) -> MutexGuard<'_, Allocator> {
        self.ledger.lock()
    }

    /// Changes the ledger, and has the consequences worked out.
    pub fn update<T>(&self, change: impl FnOnce(&mut Allocator) -> T) -> T {
        let result = change(&mut self.ledger());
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

    /// Whether pods, nodes and policy have each been read in full once.
    pub fn is_ready(&self) -> bool {
        self.progress.borrow().is_ready()
    }

    pub async fn ready(&self) {
        // The sender lives in `self`, so waiting cannot fail.
        let _ = self.progress.subscribe().wait_for(Progress::is_ready).await;
    }

    async fn deciding(&self) {
        let _ =
            self.progress.subscribe().wait_for(|progress| progress.is_ready() && progress.has_policy).await;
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

    /// Makes one call within the bounds on number and time.
    pub async fn call<T>(&self, call: impl Future<Output = kube::Result<T>>) -> Result<T, CallError> {
        let _permit = self.calls.acquire().await;
        within(DEADLINE, call).await
    }
}
