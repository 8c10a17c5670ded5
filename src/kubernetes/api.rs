//! Calls to the API server: their deadline, their errors, and lists in pages.

use std::fmt::Debug;
use std::time::Duration;

use kube::Api;
use kube::api::{DeleteParams, ListParams, Preconditions};
use serde::de::DeserializeOwned;

use crate::allocator::PodRef;
use crate::controller::Failure;

/// No call to the API server takes longer.
pub const DEADLINE: Duration = Duration::from_secs(10);
/// For a call that a review waits for. It is well inside the timeout of the webhooks for drivers and ConfigMaps.
pub const LOOKUP_DEADLINE: Duration = Duration::from_secs(2);
/// The same for the review of an executor, for which the API server waits only a second.
pub const QUICK_DEADLINE: Duration = Duration::from_millis(400);
/// A page is in memory three times over while it is read, and a Spark pod has 12 kB.
pub const PAGE_SIZE: u32 = 250;
/// The name of the webhook configurations.
pub const INSTALL_NAME: &str = "sparkyard";
/// The names of the admission policy's bindings, for pods and for their Bindings.
pub const GUARD_BINDINGS: [&str; 2] = ["sparkyard", "sparkyard-bindings"];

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

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        Self { code: error.code(), message: error.to_string() }
    }
}

pub async fn within<T>(
    deadline: Duration,
    call: impl Future<Output = kube::Result<T>>,
) -> Result<T, CallError> {
    Ok(tokio::time::timeout(deadline, call).await.map_err(|_| CallError::Timeout)??)
}

/// Names are reused, so a pod is only ever removed by its UID.
pub fn only(pod: &PodRef, resource_version: Option<String>) -> DeleteParams {
    DeleteParams::default().preconditions(Preconditions { uid: Some(pod.uid.to_string()), resource_version })
}

pub async fn list_all<K: Clone + DeserializeOwned + Debug>(
    api: Api<K>,
    take: impl FnMut(K),
) -> Result<(), CallError> {
    list_some(api, ListParams::default(), take).await
}

/// Page by page.
pub async fn list_some<K: Clone + DeserializeOwned + Debug>(
    api: Api<K>,
    selection: ListParams,
    mut take: impl FnMut(K),
) -> Result<(), CallError> {
    let mut params = selection.limit(PAGE_SIZE);
    loop {
        let page = within(DEADLINE, api.list(&params)).await?;
        page.items.into_iter().for_each(&mut take);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}
