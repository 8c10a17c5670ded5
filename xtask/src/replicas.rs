//! The ports and names of Sparkyard's replicas in a local cluster, and the stand-in for their Service.

use std::sync::{Arc, Weak};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::api::Api;
use crate::relay::Relay;

/// How often the stand-in for the Service asks the replicas whether they are ready.
const PROBE_EVERY: Duration = Duration::from_millis(150);

/// The ports of one replica.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ReplicaPorts {
    /// The webhook's.
    pub webhook: u16,
    /// The one that asks for a client certificate.
    pub peer: u16,
    /// The extender's.
    pub extender: u16,
    /// That of the probes and the API.
    pub http: u16,
}

/// The process name of a replica, counted from 0.
pub fn replica_name(index: usize) -> String {
    if index == 0 { "sparkyard".to_owned() } else { format!("sparkyard-{}", index + 1) }
}

/// Keeps the relays' backends equal to the ready replicas, until the cluster's handle is dropped.
pub(crate) fn balance(cluster: &Weak<()>, replicas: &[(Api, ReplicaPorts)], fronts: &[Arc<Relay>]) {
    while cluster.strong_count() > 0 {
        let ready: Vec<_> = replicas
            .iter()
            .filter(|(api, _)| api.get("/readyz").is_ok())
            .map(|(_, ports)| [ports.webhook, ports.extender, ports.http])
            .collect();
        for (index, relay) in fronts.iter().enumerate() {
            relay.set_backends(ready.iter().map(|ports| ports[index]).collect());
        }
        std::thread::sleep(PROBE_EVERY);
    }
}
