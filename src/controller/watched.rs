//! What the watches tell the controller.

use std::sync::Arc;

use crate::allocator::{Allocator, ClientOrder, Name, Node, Observed, Quota, Time, Uid};
use crate::policy::Policy;
use crate::spark::WholePod;
use crate::spark::observe;
use crate::spark::unadmitted::{Unadmitted, UnadmittedPod};

#[derive(Debug)]
pub enum Watched {
    Pod(PodChange),
    /// A complete list, and the epoch in which it was asked for.
    Pods(PodList, u64),
    /// `None` for a node that was deleted.
    Node(Name, Option<Node>),
    Nodes(Vec<Node>),
    /// All the ResourceQuotas of a namespace.
    Quotas(Name, Vec<Quota>),
    ClientOrders(Vec<ClientOrder>),
    /// Since when the webhooks have been installed; `None` while they are not.
    Installed(Option<Time>),
    /// `None` where the policy was looked for and there is no good one.
    Policy(Option<Arc<Policy>>),
}

/// The few facts that are kept of a pod. They are read before the controller is locked.
#[derive(Debug, Clone)]
pub struct PodChange {
    pub uid: Uid,
    /// `None` for an executor whose admission the leader has yet to finish.
    pub observed: Option<Observed>,
    pub unadmitted: Option<UnadmittedPod>,
    /// When it was admitted, in microseconds.
    pub submitted: Option<i64>,
}

impl PodChange {
    /// `scheduler` is the name of the kube-scheduler that asks the extender, if one does.
    pub fn of(pod: &WholePod, exists: bool, scheduler: Option<&str>) -> Self {
        let observed = || if exists { observe::pod(pod, scheduler) } else { observe::gone(pod) };
        Self {
            uid: observe::uid(pod),
            observed: (!observe::is_unsettled(pod)).then(observed),
            unadmitted: UnadmittedPod::of(pod, scheduler).filter(|_| exists),
            submitted: observe::submitted(pod).map(|stamp| stamp.as_microsecond()),
        }
    }
}

/// A list of all pods. It is gathered page by page, and then replaces the old state in one step.
#[derive(Debug, Default)]
pub struct PodList {
    pub observed: Vec<Observed>,
    pub unadmitted: Unadmitted,
}

impl PodList {
    /// The whole list is in memory beside the ledger. So a pod that the ledger has just so leaves only
    /// its UID, and a new one shares what it can with the pod before it, which is mostly of the same job.
    pub fn push(&mut self, change: PodChange, ledger: &Allocator) {
        self.unadmitted.set(&change.uid, change.unadmitted);
        let Some(mut observed) = change.observed else { return };
        if let Observed::Spark(pod) = &mut observed {
            if let Some(known) = ledger.pod(&pod.uid).filter(|_| ledger.is_unchanged(pod)) {
                return self.observed.push(Observed::Unchanged(known.uid.clone()));
            }
            if let Some(Observed::Spark(previous)) = self.observed.last() {
                if previous.job == pod.job {
                    pod.job = previous.job.clone();
                }
                if previous.shape == pod.shape {
                    pod.shape = previous.shape.clone();
                }
            }
        }
        self.observed.push(observed);
    }
}
