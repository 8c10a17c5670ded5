//! Finds the driver that an executor's request proves to be its own. Labels, annotations and owner
//! references are only claims; what counts is what the API server says of the sender.
//!
//! The watch may not have shown the driver yet. A lookup then fails with [`MustRead`], and its caller
//! reads that pod and asks again.

use std::collections::HashMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::admission::{self, Decision, DriverLookup, Installation};
use super::annotations::Requester;
use super::observed_jobs::ObservedJobs;
use super::unadmitted::Unadmitted;
use super::{observe, pod};
use crate::allocator::{Allocator, AppKey, Job, Name, Time, Uid};
use crate::policy::names::is_object_name;
use crate::policy::{Refusal, Role};

/// The name of a pod, in the namespace of the one that is being judged.
#[derive(Debug)]
pub struct MustRead(pub Name);

#[derive(Debug)]
pub enum ReadPod {
    Found(Box<Pod>),
    Absent,
    /// The API server did not answer.
    Failed,
}

impl From<Option<Box<Pod>>> for ReadPod {
    fn from(found: Option<Box<Pod>>) -> Self {
        found.map_or(Self::Absent, Self::Found)
    }
}

pub type ReadPods = HashMap<Name, ReadPod>;

/// All that a replica knows when it judges a pod.
#[derive(Clone, Copy)]
pub struct Known<'a> {
    pub ledger: &'a Allocator,
    pub unadmitted: &'a Unadmitted,
    pub observed: &'a ObservedJobs,
    pub installation: Installation<'a>,
    pub read: &'a ReadPods,
}

impl Known<'_> {
    /// Whether a pod of this age is from before the webhooks applied to its namespace.
    pub fn is_from_before(&self, namespace: &str, created: Time) -> bool {
        self.ledger.ledger().governed_since_in(namespace).is_none_or(|since| created <= since)
    }

    /// Whether this executor's job runs in client mode, and is about to be adopted. Such a job must
    /// not be judged as a new one.
    fn awaits_adoption(&self, executor: &Pod) -> bool {
        let (namespace, id) =
            (executor.metadata.namespace.as_deref().unwrap_or_default(), observe::app_id(executor));
        let mut siblings = self.unadmitted.of_app(namespace, id, Role::Executor);
        self.ledger.jobs_named(namespace, id).next().is_none()
            && siblings.any(|found| {
                !found.is_unsettled
                    && !found.names_other_scheduler
                    && !found.is_terminating
                    && self.is_from_before(namespace, found.created)
            })
    }

    pub fn pod_named(&self, name: &str) -> Result<&ReadPod, MustRead> {
        if is_object_name(name) {
            self.read.get(name).ok_or_else(|| MustRead(name.into()))
        } else {
            Ok(&ReadPod::Absent)
        }
    }

    /// Whether the pod that owns another has been found.
    pub fn exists(&self, owner: &OwnerReference) -> Result<bool, MustRead> {
        let is_owner = |found: &Pod| found.metadata.uid.as_ref() == Some(&owner.uid);
        Ok(matches!(self.pod_named(&owner.name)?, ReadPod::Found(found) if is_owner(found)))
    }

    /// The job of the driver with this name and UID.
    pub fn driver(&self, namespace: &str, name: &str, uid: &str) -> Result<DriverLookup, MustRead> {
        let uid = Uid::from(uid);
        Ok(match self.ledger.pod(&uid) {
            Some(known) if known.role == Role::Driver && *known.job.namespace == *namespace => {
                DriverLookup::Found(known.job.clone())
            }
            Some(_) => DriverLookup::None,
            None if self.unadmitted.has_driver(&uid) => DriverLookup::Unadmitted,
            None if self.ledger.is_foreign(&uid) => DriverLookup::None,
            None => match self.pod_named(name)? {
                ReadPod::Found(pod) if observe::uid(pod) == uid && pod::role(pod) == Some(Role::Driver) => {
                    let job = observe::is_admitted(pod).then(|| Arc::new(observe::job(pod, Role::Driver)));
                    job.map_or(DriverLookup::Unadmitted, DriverLookup::Found)
                }
                ReadPod::Found(_) | ReadPod::Absent => DriverLookup::None,
                ReadPod::Failed => DriverLookup::Unknown,
            },
        })
    }

    pub fn driver_of(&self, pod: &Pod, role: Role, requester: &Requester) -> Result<DriverLookup, MustRead> {
        let namespace = pod.metadata.namespace.as_deref().unwrap_or_default();
        let Some(account) = requester.account_in(namespace).filter(|_| role == Role::Executor) else {
            return Ok(DriverLookup::None);
        };
        if let Some(sender) = &requester.pod {
            return self.driver(namespace, &sender.name, &sender.uid);
        }
        // Jobs often share an account, so being the driver's account is enough only with no pod named.
        let id = observe::app_id(pod);
        let is_own =
            |job: &Job| matches!(job.key, AppKey::Driver(_)) && *job.account == *account && *job.id == *id;
        if let Some(owner) = pod::owning_pod(&pod.metadata) {
            return Ok(match self.driver(namespace, &owner.name, &owner.uid)? {
                DriverLookup::Found(job) if !is_own(&job) => DriverLookup::None,
                other => other,
            });
        }
        if self.unadmitted.of_app(namespace, id, Role::Driver).next().is_some() {
            return Ok(DriverLookup::Unadmitted);
        }
        let drivers = self.ledger.jobs_named(namespace, id).filter_map(|(job, _)| match &job.key {
            AppKey::Driver(uid) => self.ledger.pod(uid).filter(|driver| is_own(&driver.job)),
            AppKey::Client(_) => None,
        });
        let newest = drivers.max_by_key(|driver| driver.arrival);
        Ok(newest.map_or(DriverLookup::None, |driver| DriverLookup::Found(driver.job.clone())))
    }

    /// Looks up a new pod's driver, and applies the rules of admission.
    pub fn decide(
        &self,
        pod: &Pod,
        role: Role,
        requester: &Requester,
    ) -> Result<Result<Decision, Refusal>, MustRead> {
        let lookup = match self.driver_of(pod, role, requester)? {
            DriverLookup::None if role == Role::Executor && self.awaits_adoption(pod) => {
                DriverLookup::Unadmitted
            }
            lookup => lookup,
        };
        Ok(admission::decide(self.ledger, self.installation, pod, role, requester, &lookup))
    }
}
