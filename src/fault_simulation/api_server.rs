//! A model of the API server: the objects, their versions, and the answers to Sparkyard's calls.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use super::objects::{SCHEDULER, START, StoredPod, set_condition, stamp, terminate};
use super::stored_bill::StoredBill;
use crate::allocator::{ClientOrder, Name, Node, PodRef, Time};
use crate::controller::{Answer, Call, Document, Failure, Lease, PodChange, PodPatch, Reply, Version};
use crate::policy::Role;
use crate::report::{History, Segment, Status};
use crate::spark::{observe, pod};

/// A change that the watches pass on.
#[derive(Clone)]
pub enum Change {
    Pod(PodChange),
    Node(Name, Option<Node>),
    Orders(Arc<Vec<ClientOrder>>),
    /// An index into the policies.
    Policy(usize),
}

/// A pod's own grace period.
const GRACE: Duration = Duration::from_secs(5);

/// A pod that Sparkyard has deleted or evicted.
pub struct Removal {
    pub pod: Name,
    pub job: usize,
    pub role: Role,
    pub node: Option<Name>,
    pub is_eviction: bool,
    pub is_forced: bool,
    /// The seconds that it was given in place of its own grace period.
    pub grace: Option<u32>,
    pub was_admitted: bool,
    pub was_unsettled: bool,
    pub was_probe: bool,
}

#[derive(Default)]
pub struct ApiServer {
    pub now: Duration,
    pub pods: BTreeMap<Name, StoredPod>,
    pub nodes: BTreeMap<Name, Node>,
    pub lease: Option<Lease>,
    pub orders: Arc<Vec<ClientOrder>>,
    orders_version: Version,
    pub status: Arc<Status>,
    pub history: BTreeMap<u64, Arc<Segment>>,
    pub bill: StoredBill,
    /// Each policy so far, with since when it has been stored.
    pub policies: Vec<(Duration, usize)>,
    /// By name, the `spark.properties` of a driver's ConfigMap and from when on it exists.
    pub configurations: BTreeMap<Name, (Duration, String)>,
    /// The jobs whose evictions a PodDisruptionBudget refuses.
    pub protected: BTreeSet<usize>,
    /// Counts the changes that can make room on a node.
    pub room_changes: u32,
    revision: u64,
    /// These two are for others to take.
    pub changes: Vec<Change>,
    pub removals: Vec<Removal>,
}

impl Removal {
    fn of(target: &PodRef, pod: &StoredPod) -> Self {
        Self {
            pod: target.name.clone(),
            job: pod.job,
            role: pod.role,
            node: pod.node().map(Name::from),
            is_eviction: false,
            is_forced: false,
            grace: None,
            was_probe: pod.was_probe,
            was_admitted: observe::is_admitted(&pod.object),
            was_unsettled: observe::is_unsettled(&pod.object),
        }
    }
}

fn refusal(code: u16) -> Failure {
    Failure { code: Some(code), message: format!("refused ({code})") }
}

impl ApiServer {
    fn next_version(&mut self) -> Version {
        self.revision += 1;
        Version { uid: None, resource_version: Some(self.revision.to_string()) }
    }

    pub fn create(&mut self, mut object: Pod, job: usize, cores: u32) {
        object.metadata.creation_timestamp = stamp(self.now);
        object.metadata.resource_version = self.next_version().resource_version;
        let (change, name) =
            (PodChange::of(&object, true, Some(SCHEDULER)), observe::reference(&object).name);
        let (role, is_excused) =
            (pod::role(&object).unwrap_or(Role::Executor), !observe::is_admitted(&object));
        self.changes.push(Change::Pod(change.clone()));
        self.pods.insert(
            name,
            StoredPod {
                object,
                change,
                job,
                role,
                cores,
                created: self.now,
                is_excused,
                was_probe: false,
                touches: 0,
            },
        );
    }

    pub fn edit(&mut self, name: &str, edit: impl FnOnce(&mut StoredPod)) {
        let version = self.next_version();
        let Some(pod) = self.pods.get_mut(name) else { return };
        let was_over = pod.has_finished();
        edit(pod);
        if pod.has_finished() && !was_over {
            terminate(&mut pod.object, self.now);
        }
        pod.object.metadata.resource_version = version.resource_version;
        pod.change = PodChange::of(&pod.object, true, Some(SCHEDULER));
        self.room_changes += u32::from(pod.has_finished());
        self.changes.push(Change::Pod(pod.change.clone()));
    }

    /// A pod that may be running stays until its kubelet has stopped it.
    pub fn delete(&mut self, name: &str) {
        self.delete_within(name, GRACE);
    }

    fn delete_within(&mut self, name: &str, grace: Duration) {
        let due = stamp(self.now + grace);
        match self.pods.get(name) {
            Some(pod) if pod.is_terminating() => {}
            Some(pod) if pod.takes_room() => {
                self.edit(name, |pod| pod.object.metadata.deletion_timestamp = due)
            }
            _ => self.remove(name),
        }
    }

    pub fn remove(&mut self, name: &str) {
        if let Some(mut pod) = self.pods.remove(name) {
            // Only a kubelet can say when the pod stopped.
            if pod.takes_room() && pod.node().is_some_and(|node| self.is_ready(node)) {
                terminate(&mut pod.object, self.now);
            }
            self.room_changes += u32::from(pod.node().is_some());
            self.changes.push(Change::Pod(PodChange::of(&pod.object, false, Some(SCHEDULER))));
        }
    }

    pub fn set_node(&mut self, name: &Name, node: Option<Node>) {
        if node.as_ref().is_none_or(|node| node.not_ready_since.is_some()) {
            self.pods
                .values_mut()
                .filter(|pod| pod.node() == Some(name))
                .for_each(|pod| pod.is_excused = true);
        }
        match node.clone() {
            Some(node) => self.nodes.insert(name.clone(), node),
            None => self.nodes.remove(name),
        };
        self.room_changes += 1;
        self.changes.push(Change::Node(name.clone(), node));
    }

    pub fn is_ready(&self, node: &str) -> bool {
        self.nodes.get(node).is_some_and(|node| node.not_ready_since.is_none())
    }

    pub fn set_policy(&mut self, index: usize) {
        self.policies.push((self.now, index));
        self.changes.push(Change::Policy(index));
    }

    /// The policies that were stored at some time since then.
    pub fn policies_since(&self, then: Duration) -> impl Iterator<Item = usize> {
        let first = self.policies.iter().rposition(|(since, _)| *since <= then).unwrap_or(0);
        self.policies.iter().skip(first).map(|(_, index)| *index)
    }

    /// The two calls that also need the replica's own ledger are answered by the replica.
    pub fn perform(&mut self, call: Call) -> Answer {
        Ok(match call {
            Call::ReadLease => Reply::Lease(
                self.lease.clone(),
                Some(Time::from_millis((START + self.now).millis() / 1000 * 1000)),
            ),
            Call::WriteLease(lease) => {
                if self.lease.as_ref().and_then(|stored| stored.version.as_ref()) != lease.version.as_ref() {
                    return Err(refusal(409));
                }
                self.lease = Some(Lease { version: Some(self.next_version()), ..lease });
                Reply::Done
            }
            Call::ReadPod { name, .. } => {
                Reply::Pod(self.pods.get(&name).map(|pod| pod.object.clone().into()))
            }
            Call::IsForForeignResource(_) | Call::IsPullingImage(_) => Reply::YesOrNo(false),
            Call::ReadSparkConf { properties, .. } => {
                let found = self.configurations.get(&properties).filter(|(since, _)| self.now >= *since);
                Reply::SparkConf { properties: Some(found.ok_or(refusal(404))?.1.clone()), template: None }
            }
            Call::ReadVolumes { .. } => Reply::Volumes(Vec::new()),
            Call::Patch(pod, PodPatch::Stop) => self.stop(&pod)?,
            Call::Patch(pod, patch) => self.patch(&pod.name, patch)?,
            Call::Delete { ref pod, ref version, .. } | Call::Evict { ref pod, ref version, .. }
                if self.has_changed(pod, version.as_ref()) =>
            {
                return Err(refusal(409));
            }
            Call::Delete { pod, force, .. } => self.take_away(&pod, force)?,
            Call::Evict { pod, dry_run, grace, .. } => self.evict(&pod, dry_run, grace)?,
            Call::ReadOrders => Reply::Orders(self.orders.to_vec(), self.orders_version.clone()),
            Call::ReadStored => {
                let segments = self.history.values().map(|segment| Segment::clone(segment));
                Reply::Stored(Status::clone(&self.status), History::new(segments.collect()))
            }
            Call::Store(document) => self.store(document)?,
            Call::Bill(reading) if !self.bill.add(&reading) => return Err(refusal(409)),
            Call::Bill(_) => Reply::Billed { bytes: 0, took: Duration::from_millis(150) },
            Call::ListCluster | Call::CopyStatus => Reply::Done,
        })
    }

    fn has_changed(&self, target: &PodRef, version: Option<&String>) -> bool {
        let stored =
            self.pods.get(&target.name).and_then(|pod| pod.object.metadata.resource_version.as_ref());
        stored.zip(version).is_some_and(|(stored, named)| stored != named)
    }

    fn store(&mut self, document: Document) -> Answer {
        match document {
            Document::Status(status) => self.status = status,
            Document::History(segment) => drop(self.history.insert(segment.number, segment)),
            Document::Orders(_, version) if version != self.orders_version => return Err(refusal(409)),
            Document::Orders(orders, _) => {
                (self.orders, self.orders_version) = (orders.clone(), self.next_version());
                self.changes.push(Change::Orders(orders));
            }
        }
        Ok(Reply::Written { bytes: 0 })
    }

    fn patch(&mut self, name: &str, patch: PodPatch) -> Answer {
        let (stored, now) = (self.pods.get(name).ok_or(refusal(404))?, self.now);
        let patched = |change: &dyn Fn(&mut Value) -> Option<()>| {
            let mut raw = json!(stored.object);
            let object: Pod =
                change(&mut raw).and_then(|()| serde_json::from_value(raw).ok()).ok_or(refusal(422))?;
            let is_current = object.metadata.resource_version == stored.object.metadata.resource_version;
            if is_current { Ok(object) } else { Err(refusal(409)) }
        };
        let is_status = matches!(patch, PodPatch::Condition(_));
        let replacement = match &patch {
            PodPatch::Metadata(merge) | PodPatch::Grant { patch: merge, .. } => Some(patched(&|raw| {
                json_patch::merge(raw, merge);
                // A pod's nodes can be narrowed only while it has a gate.
                (pod::is_gated(&stored.object) || raw["spec"] == json!(stored.object.spec)).then_some(())?;
                if matches!(patch, PodPatch::Grant { ungates: true, .. }) {
                    raw["spec"]["schedulingGates"] = Value::Null;
                }
                Some(())
            })?),
            PodPatch::Whole(steps) => Some(patched(&|raw| json_patch::patch(raw, steps).ok())?),
            _ => None,
        };
        self.edit(name, |StoredPod { object, touches, .. }| {
            *touches += u32::from(!is_status && replacement.as_ref() != Some(object));
            match (patch, replacement) {
                (_, Some(replacement)) => *object = replacement,
                (PodPatch::Condition(new), _) => {
                    set_condition(object, new.name, new.is_true, (&new.reason, ""), now)
                }
                _ => {}
            }
        });
        Ok(Reply::Done)
    }

    /// Sets a pod's deadline, which some clusters refuse.
    fn stop(&mut self, target: &PodRef) -> Answer {
        let pod = self.pods.get(&target.name).ok_or(refusal(404))?;
        if self.protected.contains(&pod.job) {
            return Err(refusal(403));
        }
        self.removals.push(Removal::of(target, pod));
        self.edit(&target.name, |pod| {
            pod.object.spec.get_or_insert_default().active_deadline_seconds = Some(observe::STOP_DEADLINE);
        });
        Ok(Reply::Done)
    }

    fn evict(&mut self, target: &PodRef, dry_run: bool, grace: Option<u32>) -> Answer {
        let pod = self.pods.get(&target.name).ok_or(refusal(404))?;
        if pod.is_running() && self.protected.contains(&pod.job) {
            return Err(refusal(429));
        }
        if !dry_run {
            self.removals.push(Removal { is_eviction: true, grace, ..Removal::of(target, pod) });
            self.delete_within(
                &target.name,
                grace.map_or(GRACE, |seconds| Duration::from_secs(seconds.into())),
            );
        }
        Ok(Reply::Done)
    }

    fn take_away(&mut self, target: &PodRef, is_forced: bool) -> Answer {
        let pod = self.pods.get(&target.name).ok_or(refusal(404))?;
        self.removals.push(Removal { is_forced, ..Removal::of(target, pod) });
        if is_forced {
            self.remove(&target.name)
        } else {
            self.delete(&target.name)
        }
        Ok(Reply::Done)
    }
}
