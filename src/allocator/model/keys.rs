//! What identifies an application.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::time::Time;
use super::uid::Uid;
use crate::policy::names::short_hash;

/// Shared text. It takes half the room of an `Arc<str>` in the records that hold it.
pub type Name = arcstr::ArcStr;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum AppKey {
    /// A driver pod and the executors that have shown that they are its own.
    Driver(Uid),
    /// The executors that one user created without a driver pod.
    Client(Arc<ClientKey>),
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ClientKey {
    pub namespace: Name,
    pub id: Name,
    pub user: Name,
    pub queue: Name,
}

impl AppKey {
    /// A unique id for the run of this application that began at `since`.
    pub fn run_uid(&self, since: Time) -> Name {
        match self {
            Self::Driver(uid) => uid.to_string().into(),
            Self::Client(key) => {
                let parts =
                    format!("{}/{}/{}/{}/{}", key.namespace, key.id, key.queue, since.millis(), key.user);
                format!("client-{}", short_hash(&parts, 8)).into()
            }
        }
    }

    /// A name for the run that every replica agrees on, however late it began to follow it. Client-mode
    /// runs that follow each other with one id share it.
    pub fn run_name(&self) -> Name {
        match self {
            Self::Driver(uid) => uid.to_string().into(),
            Self::Client(key) => client_run_name(&key.namespace, &key.id),
        }
    }
}

pub fn client_run_name(namespace: &str, id: &str) -> Name {
    format!("{namespace}/{id}").into()
}

/// The start of an executor's name. Spark makes it up anew for each run, even if the application id is fixed.
pub fn run_of(executor: &str) -> Option<&str> {
    executor.rsplit_once("-exec-").map(|(prefix, _)| prefix)
}

/// Compares two results of [`run_of`]. A run that is not known matches every run.
pub fn is_same_run(one: Option<&str>, other: Option<&str>) -> bool {
    one.zip(other).is_none_or(|(one, other)| one == other)
}
