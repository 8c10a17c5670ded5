//! The names of labels and annotations, and the form of the values that are stored on pods.
//!
//! Pods outlive releases: a stored value must stay readable, so a structured one carries a version.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub const ROLE_LABEL: &str = "spark-role";
/// The role of a SparkConnect's server, which is a driver in all but name.
pub const CONNECT_SERVER: &str = "connect-server";
pub const APP_ID_LABEL: &str = "spark-app-selector";
pub const EXECUTOR_ID_LABEL: &str = "spark-exec-id";
pub const APP_NAME_LABEL: &str = "spark-app-name";
pub const VERSION_LABEL: &str = "spark-version";
pub const QUEUE_LABEL: &str = "sparkyard.io/queue";

/// On a namespace, its [`super::modes::Mode`].
pub const MODE_LABEL: &str = "sparkyard.io/mode";
/// On the MutatingWebhookConfiguration, the mode of the namespaces without that label.
pub const DEFAULT_MODE: &str = "sparkyard.io/default-mode";

/// Kueue's label for the queue of a job that it manages.
pub const KUEUE_QUEUE_LABEL: &str = "kueue.x-k8s.io/queue-name";

pub const GATE: &str = "sparkyard.io/queue";
/// The gate of an executor that waits for a ResourceQuota. It is never removed: the executor is deleted
/// when there is room, and its driver replaces it.
pub const QUOTA_GATE: &str = "sparkyard.io/quota";
pub const WAITING_CONDITION: &str = "sparkyard.io/Waiting";
/// On a driver, the last refusal of one of its executors.
pub const REFUSED_CONDITION: &str = "sparkyard.io/ExecutorsRefused";

pub const PREFIX: &str = "sparkyard.io/";
pub const PRIORITY: &str = "sparkyard.io/priority";
pub const MIN_EXECUTORS: &str = "sparkyard.io/min-executors";
pub const PARTITION: &str = "sparkyard.io/partition";
pub const SPOT: &str = "sparkyard.io/spot";
pub const ZONES: &str = "sparkyard.io/zones";
pub const TAGS: &str = "sparkyard.io/tags";
/// The annotations that a job may set itself.
pub const SETTABLE: [&str; 6] = [PRIORITY, MIN_EXECUTORS, PARTITION, SPOT, ZONES, TAGS];
/// What keeps Cluster Autoscaler and Karpenter from evicting a pod to remove its node.
pub const AGAINST_SCALE_DOWN: [(&str, &str); 2] =
    [("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"), ("karpenter.sh/do-not-disrupt", "true")];

pub const USER: &str = "sparkyard.io/user";
/// When the pod was admitted, to the microsecond.
pub const SUBMITTED: &str = "sparkyard.io/submitted";
/// The queue's full path, where the label cannot hold it.
pub const QUEUE_PATH: &str = "sparkyard.io/queue-path";
/// On an executor, the UID of the driver that was proved to have created it.
pub const DRIVER: &str = "sparkyard.io/driver";
/// The [`crate::policy::Terms`] of the job's executors.
pub const EXECUTOR_TERMS: &str = "sparkyard.io/executor-terms";
/// The [`Requester`] who wrote the template of a StatefulSet, Deployment or ReplicaSet, or applied
/// an operator's resource.
pub const CREATOR: &str = "sparkyard.io/creator";
/// The [`Requester`] of an executor whose driver could not be looked up yet.
pub const UNSETTLED: &str = "sparkyard.io/unsettled";
/// The [`crate::allocator::Deferral`] of an executor that waits for quota.
pub const DEFERRED: &str = "sparkyard.io/deferred";
/// The pod's [`crate::allocator::Grant`].
pub const GRANTED: &str = "sparkyard.io/granted";
/// On a pod that was tied to spot or to on-demand nodes when it lost its gate.
pub const PINNED: &str = "sparkyard.io/pinned";
/// The [`crate::allocator::Source`] of a driver that an operator made.
pub const SOURCE: &str = "sparkyard.io/source";
/// A person writes an [`crate::allocator::Order`] here, and admission stores the [`crate::allocator::Amendment`].
pub const ORDER: &str = "sparkyard.io/order";
/// The label of an executor that `/mutate` has admitted. Pods of the first release also have it as an annotation.
pub const SEAL: &str = "sparkyard.io/seal";
/// The [`super::preview::Preview`] in the answer to a dry run. No stored pod has it.
pub const PREVIEW: &str = "sparkyard.io/preview";
/// Changes whenever kube-scheduler should try the pod again.
pub const WOKEN: &str = "sparkyard.io/woken";
/// Set by `sparkyard release`, or when a namespace stops being enforced: the extender lets the pod through without asking.
pub const RELEASED: &str = "sparkyard.io/released";
/// In a namespace that had another mode, the proof that Sparkyard wrote the pod's other annotations.
pub const ENFORCED_SINCE: &str = "sparkyard.io/enforced-since";
/// The annotations of a pod that Sparkyard writes and later believes.
pub const WRITTEN: [&str; 14] = [
    PINNED,
    USER,
    SUBMITTED,
    QUEUE_PATH,
    DRIVER,
    EXECUTOR_TERMS,
    CREATOR,
    UNSETTLED,
    DEFERRED,
    GRANTED,
    SOURCE,
    ORDER,
    SEAL,
    RELEASED,
];

const VERSION: u32 = 1;

/// Who sent a request, as the API server vouches for it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Requester {
    pub user: String,
    #[serde(default)]
    pub groups: Vec<String>,
    /// The pod to which the request's token is bound.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<BoundPod>,
    /// The [`ENFORCED_SINCE`] of the request's namespace, which proves a stored copy to be Sparkyard's.
    #[serde(default, rename = "enforcedSince", skip_serializing_if = "Option::is_none")]
    pub enforced_since: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BoundPod {
    pub name: String,
    pub uid: String,
}

impl Requester {
    /// A service account, with the groups that Kubernetes gives it.
    pub fn account(namespace: &str, name: &str) -> Self {
        let groups = ["system:serviceaccounts".to_owned(), format!("system:serviceaccounts:{namespace}")];
        Self {
            user: format!("system:serviceaccount:{namespace}:{name}"),
            groups: groups.into(),
            ..Self::default()
        }
    }

    /// The account's name, if the requester is a service account of this namespace.
    pub fn account_in(&self, namespace: &str) -> Option<&str> {
        self.user.strip_prefix("system:serviceaccount:")?.strip_prefix(namespace)?.strip_prefix(':')
    }
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    v: u32,
    #[serde(flatten)]
    value: T,
}

pub fn encode<T: Serialize>(value: &T) -> String {
    serde_json::to_string(&Versioned { v: VERSION, value }).unwrap_or_default()
}

/// Reads a stored value. Returns `None` if it is damaged, or has a version that this release does not
/// know.
pub fn decode<T: DeserializeOwned>(text: &str) -> Option<T> {
    serde_json::from_str::<Versioned<T>>(text)
        .ok()
        .filter(|stored| stored.v == VERSION)
        .map(|stored| stored.value)
}
