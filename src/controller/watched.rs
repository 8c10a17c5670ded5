//! What the watches tell the controller.

use std::borrow::Cow;
use std::sync::Arc;

use crate::allocator::{Allocator, ClientOrder, Exit, Name, Node, Observed, Pod, Quota, Time, Uid};
use crate::policy::{Policy, Role};
use crate::spark::modes::{Mode, Modes, NamespaceMode};
use crate::spark::unadmitted::{Unadmitted, UnadmittedPod};
use crate::spark::unguarded::UnguardedPod;
use crate::spark::{WholePod, exit, observe};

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
    /// With whether the pods have to be listed again, because some were read under another mode.
    Modes(Arc<Modes>, bool),
    /// `None` where the policy was looked for and there is no good one.
    Policy(Option<Arc<Policy>>),
}

/// When a Spark pod's containers ended.
#[derive(Debug, Clone)]
pub struct Finish {
    pub at: Time,
    /// The facts of an admitted pod that is still stored.
    pub pod: Option<Box<Pod>>,
}

impl Finish {
    fn of(pod: &WholePod, exists: bool) -> Option<Self> {
        let at = crate::spark::pod::role(pod).and(exit::finished_at(pod))?;
        let role = observe::admitted_role(pod).filter(|_| exists);
        Some(Self { at, pod: role.map(|role| Box::new(observe::spark_pod(pod, role, None))) })
    }
}

/// The few facts that are kept of a pod. They are read before the controller is locked.
#[derive(Debug, Clone)]
pub struct PodChange {
    pub uid: Uid,
    /// Whether it has Spark's label for a role.
    pub is_spark: bool,
    /// `None` for an executor whose admission the leader has yet to finish.
    pub observed: Option<Observed>,
    pub exit: Option<Exit>,
    pub finish: Option<Finish>,
    pub unadmitted: Option<UnadmittedPod>,
    pub unguarded: Option<Box<UnguardedPod>>,
    /// When it was admitted, in microseconds.
    pub submitted: Option<i64>,
}

impl PodChange {
    /// `scheduler` is the name of the kube-scheduler that asks the extender, if one does.
    pub fn of(pod: &WholePod, exists: bool, scheduler: Option<&str>) -> Self {
        let observed = || if exists { observe::pod(pod, scheduler) } else { observe::gone(pod) };
        let is_over = !exists || observe::has_finished(pod);
        Self {
            uid: observe::uid(pod),
            is_spark: crate::spark::pod::role(pod).is_some(),
            observed: (!observe::is_unsettled(pod)).then(observed),
            exit: is_over.then(|| exit::of(pod)).flatten(),
            finish: is_over.then(|| Finish::of(pod, exists)).flatten(),
            unadmitted: UnadmittedPod::of(pod, scheduler).filter(|_| exists),
            submitted: observe::submitted(pod).map(|stamp| stamp.as_microsecond()),
            unguarded: None,
        }
    }

    /// The same for a namespace in any mode. Only the pods of an enforced one can be adopted.
    pub fn in_mode(mode: NamespaceMode, pod: &WholePod, exists: bool, scheduler: Option<&str>) -> Self {
        let Cow::Owned(believed) = mode.believed(pod) else { return Self::of(pod, exists, scheduler) };
        let mut change = Self::of(&believed, exists, scheduler);
        let is_other_schedulers_driver =
            |found: &UnadmittedPod| found.role == Role::Driver && found.names_other_scheduler;
        change.unadmitted.take_if(|found| mode.mode != Mode::Enforce && !is_other_schedulers_driver(found));
        change.unguarded =
            UnguardedPod::of(pod, believed, mode.mode, scheduler).filter(|_| exists).map(Box::new);
        change
    }
}

/// A list of all pods. It is gathered page by page, and then replaces the old state in one step.
#[derive(Debug, Default)]
pub struct PodList {
    pub observed: Vec<Observed>,
    /// Those of `observed`.
    pub uids: foldhash::HashSet<Uid>,
    /// Of the pods that have finished, and that the ledger still has.
    pub exits: Vec<(Uid, Exit)>,
    pub finished: Vec<(Uid, Finish)>,
    pub unadmitted: Unadmitted,
    pub unguarded: Vec<UnguardedPod>,
}

impl PodList {
    /// The whole list is in memory beside the ledger. So a pod that the ledger has just so leaves only
    /// its UID, and a new one shares what it can with its node and with the pod before it, which is mostly of
    /// the same job.
    pub fn push(&mut self, change: PodChange, ledger: &Allocator) {
        self.unadmitted.set(&change.uid, change.unadmitted);
        self.finished.extend(change.finish.map(|finish| (change.uid.clone(), finish)));
        let exit = change.exit.filter(|_| ledger.pod(&change.uid).is_some());
        self.exits.extend(exit.map(|exit| (change.uid, exit)));
        if let Some(mut unguarded) = change.unguarded {
            if let (Some(pod), Some(previous)) =
                (&mut unguarded.observed, self.unguarded.last().and_then(|last| last.observed.as_ref()))
                && (&previous.facts.job, &previous.facts.shape) == (&pod.facts.job, &pod.facts.shape)
            {
                pod.whole = previous.whole.clone();
            }
            self.unguarded.push(*unguarded);
        }
        let Some(mut observed) = change.observed else { return };
        self.uids.insert(observed.uid().clone());
        if let Observed::Spark(pod) = &mut observed {
            if let Some(known) = ledger.pod(&pod.uid).filter(|_| ledger.is_unchanged(pod)) {
                return self.observed.push(Observed::Unchanged(known.uid.clone()));
            }
            pod.bound.iter_mut().for_each(|(node, _)| ledger.ledger().nodes().share_name(node));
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

/// A list of all nodes, for an audit. One that the ledger has just so leaves only its name.
#[derive(Debug, Default)]
pub struct NodeList {
    pub names: foldhash::HashSet<Name>,
    pub differing: Vec<Node>,
}

impl NodeList {
    pub fn push(&mut self, node: Node, ledger: &Allocator) {
        self.names.insert(node.name.clone());
        self.differing.extend(Some(node).filter(|node| !ledger.ledger().has_node(node)));
    }
}
