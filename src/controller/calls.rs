//! What the controller asks of the world, and the answers that it gets.
//!
//! The `kubernetes` folder carries out each [`Call`] against the API server, and the simulation
//! against a model of it. Every call gets exactly one answer, if only a timeout.

use std::sync::Arc;
use std::time::Duration;

use super::events::Event;
use super::watched::{NodeList, PodList};
use crate::allocator::{ClientOrder, Name, PodRef, Time, Uid};
use crate::report::usage::Reading;
use crate::report::{AppState, History, Segment, Status};
use crate::spark::WholePod;
use crate::spark::volumes::VolumeNodes;

#[derive(Debug)]
pub enum Call {
    ReadLease,
    /// Creates the Lease, or replaces it if it has not changed since it was read.
    WriteLease(Lease),
    ReadPod {
        namespace: Name,
        name: Name,
    },
    /// Whether an operator made this driver for a resource that is another scheduler's.
    IsForForeignResource(Box<WholePod>),
    /// Whether the kubelet has begun to pull one of the pod's images and has not finished.
    IsPullingImage(PodRef),
    /// Reads a driver's ConfigMaps: that with its properties, and that with its executors' template.
    ReadSparkConf {
        namespace: Name,
        properties: Name,
        template: Option<Name>,
    },
    /// Reads which nodes the volumes of these claims can reach.
    ReadVolumes {
        namespace: Name,
        claims: Vec<Name>,
    },
    Patch(PodRef, PodPatch),
    Delete {
        pod: PodRef,
        force: bool,
        /// The `resourceVersion` that the pod has to have still.
        version: Option<String>,
    },
    Evict {
        pod: PodRef,
        dry_run: bool,
        /// In seconds, in place of the pod's own.
        grace: Option<u32>,
        /// As for a deletion.
        version: Option<String>,
    },
    /// Lists all pods and nodes for the audit.
    ListCluster,
    ReadOrders,
    /// Reads the status and the history that the last leader stored.
    ReadStored,
    /// Copies the ledger into a [`Status`], which takes too long to do in one step.
    CopyStatus,
    Store(Document),
    /// Adds a reading to the stored journal, and its sealed batch to the pages.
    Bill(Box<Reading>),
}

#[derive(Debug)]
pub enum PodPatch {
    /// A merge patch that records a grant or wipes the record, and perhaps the removal of the gate.
    Grant {
        patch: serde_json::Value,
        ungates: bool,
    },
    /// Changes an annotation, which makes kube-scheduler try an unschedulable pod again.
    Wake,
    /// Removes the gate, and marks the pod as one that no queue holds.
    Release,
    /// Sets a deadline that has passed. The kubelet then stops the containers within the pod's grace
    /// period, and marks the pod as Failed. Unlike a deletion or an eviction, that leaves its logs.
    Stop,
    Condition(Condition),
    /// A JSON merge patch of labels and annotations. It names the `resourceVersion` that it is for.
    Metadata(serde_json::Value),
    /// A JSON patch of the whole pod, which also names its `resourceVersion`.
    Whole(json_patch::Patch),
}

/// A condition in a pod's status.
#[derive(Debug)]
pub struct Condition {
    pub name: &'static str,
    pub is_true: bool,
    pub reason: String,
    pub message: String,
}

/// What the leader keeps in ConfigMaps.
#[derive(Debug)]
pub enum Document {
    Status(Arc<Status>),
    History(Arc<Segment>),
    /// With the version that was read, so that a late write cannot undo a newer one.
    Orders(Arc<Vec<ClientOrder>>, Version),
}

/// One state of one object. A write that names it fails if the object has changed or been replaced.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Version {
    pub uid: Option<String>,
    pub resource_version: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Lease {
    /// `None` for a Lease that has yet to be created.
    pub version: Option<Version>,
    pub holder: Option<Name>,
    /// How often it has changed hands.
    pub term: i32,
    pub acquired: Time,
    pub renewed: Time,
}

#[derive(Debug)]
pub enum Reply {
    Done,
    /// With the time on the API server's clock.
    Lease(Option<Lease>, Option<Time>),
    Pod(Option<Box<WholePod>>),
    YesOrNo(bool),
    SparkConf {
        properties: Option<String>,
        template: Option<String>,
    },
    Volumes(VolumeNodes),
    Cluster(PodList, NodeList),
    Orders(Vec<ClientOrder>, Version),
    Stored(Status, History),
    /// `changes` is the count of the ledger's changes when the copy began.
    Status {
        status: Arc<Status>,
        changes: u64,
        took: Duration,
    },
    Written {
        bytes: u64,
    },
    Billed {
        bytes: u64,
        /// The time that went into working it out.
        took: Duration,
    },
}

#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// The HTTP status. Without one, a write may still have landed, or may land later.
    pub code: Option<u16>,
    pub message: String,
}

impl Failure {
    pub fn not_leader() -> Self {
        Self { code: None, message: "this replica is not the leader".to_owned() }
    }

    /// Whether the object is gone, or is no longer the one that the call was meant for.
    pub fn is_outdated(&self) -> bool {
        matches!(self.code, Some(404 | 409))
    }
}

pub type Answer = Result<Reply, Failure>;

/// The part of the controller that made a call, and so gets its answer.
#[derive(Debug, Clone, PartialEq)]
pub enum Caller {
    Election,
    Audit,
    Grants(Uid),
    Actions(u64),
    Sizing(Uid),
    Conditions(Uid),
    Relabelling(Uid),
    AllowedChanges(u64),
    OrderStore,
    Adoption(Uid),
    Releases,
    StatusStore,
    Billing,
}

/// Something that a metric counts.
#[derive(Debug)]
pub enum Count {
    Deleted { reason: &'static str },
    Ended { queue: Name, state: AppState },
    Preempted { queue: Name, enforce: bool },
    GrantTakenBack,
}

/// All that the parts want done.
#[derive(Debug, Default)]
pub struct Outbox {
    pub calls: Vec<(Caller, Call)>,
    pub events: Vec<Event>,
    pub counts: Vec<Count>,
}

impl Outbox {
    pub fn call(&mut self, caller: Caller, call: Call) {
        self.calls.push((caller, call));
    }

    pub fn read_pod(&mut self, caller: Caller, namespace: &Name, name: &Name) {
        self.call(caller, Call::ReadPod { namespace: namespace.clone(), name: name.clone() });
    }
}
