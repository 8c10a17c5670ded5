//! The Spark pods that are in no queue: those of other schedulers, those that missed the webhook,
//! and those whose admission the leader has to finish.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;

use super::{observe, pod};
use crate::allocator::{Name, PodRef, Time, Uid};
use crate::policy::Role;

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
    pub fn of(pod: &Pod, scheduler: Option<&str>) -> Option<Self> {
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

#[derive(Debug, Default)]
pub struct Unadmitted(BTreeMap<Uid, UnadmittedPod>);

impl Unadmitted {
    pub fn set(&mut self, uid: &Uid, pod: Option<UnadmittedPod>) {
        match pod {
            Some(pod) => self.0.insert(uid.clone(), pod),
            None => self.0.remove(uid),
        };
    }

    pub fn iter(&self) -> impl Iterator<Item = &UnadmittedPod> {
        self.0.values()
    }

    pub fn contains(&self, uid: &Uid) -> bool {
        self.0.contains_key(uid)
    }

    pub fn has_driver(&self, uid: &Uid) -> bool {
        self.0.get(uid).is_some_and(|found| found.role == Role::Driver)
    }

    /// The drivers, or the executors, that have an application's id.
    pub fn of_app(&self, namespace: &str, id: &str, role: Role) -> impl Iterator<Item = &UnadmittedPod> {
        self.iter().filter(move |found| {
            found.role == role && *found.app_id == *id && *found.pod.namespace == *namespace
        })
    }
}
