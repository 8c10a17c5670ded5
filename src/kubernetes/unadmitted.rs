//! The Spark pods that are in no queue: those of other schedulers, those that missed the webhook,
//! and those whose admission the leader has to finish.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::Pod;
use parking_lot::Mutex;

use crate::allocator::{Name, PodRef, Time, Uid};
use crate::policy::Role;
use crate::spark::{observe, pod};

#[derive(Debug, Clone)]
pub struct UnadmittedPod {
    pub pod: PodRef,
    pub role: Role,
    pub app_id: Name,
    pub created: Time,
    pub node: Option<Name>,
    pub is_terminating: bool,
    pub is_unsettled: bool,
    pub names_other_scheduler: bool,
}

impl UnadmittedPod {
    pub(super) fn of(pod: &Pod, scheduler: Option<&str>) -> Option<Self> {
        let is_unsettled = observe::is_unsettled(pod);
        let is_unadmitted = (is_unsettled || !observe::is_admitted(pod)) && !observe::has_finished(pod);
        pod::role(pod).filter(|_| is_unadmitted).map(|role| Self {
            pod: observe::reference(pod),
            role,
            app_id: observe::app_id(pod).into(),
            created: observe::created(pod),
            node: pod::node_name(pod).map(Name::from),
            is_terminating: pod.metadata.deletion_timestamp.is_some(),
            is_unsettled,
            names_other_scheduler: pod::names_other_scheduler(pod, scheduler),
        })
    }
}

/// The watch adds a pod before it tells the ledger, and removes it afterwards. So a reader who
/// looks here first never takes a driver for a pod that is not Spark's.
#[derive(Default)]
pub struct Unadmitted(Mutex<HashMap<Uid, UnadmittedPod>>);

impl Unadmitted {
    pub(super) fn insert(&self, pod: UnadmittedPod) {
        self.0.lock().insert(pod.pod.uid.clone(), pod);
    }

    pub(super) fn remove(&self, uid: &Uid) {
        self.0.lock().remove(uid);
    }

    pub(super) fn retain(&self, keep: impl Fn(&Uid) -> bool) {
        self.0.lock().retain(|uid, _| keep(uid));
    }

    pub fn has_driver(&self, uid: &Uid) -> bool {
        self.0.lock().get(uid).is_some_and(|found| found.role == Role::Driver)
    }

    pub fn has_driver_of(&self, namespace: &str, app_id: &str) -> bool {
        let is_it = |found: &UnadmittedPod| {
            found.role == Role::Driver && *found.app_id == *app_id && *found.pod.namespace == *namespace
        };
        self.0.lock().values().any(is_it)
    }

    pub fn all(&self) -> Vec<UnadmittedPod> {
        self.0.lock().values().cloned().collect()
    }
}
