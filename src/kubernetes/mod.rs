//! The only folder with a Kubernetes client.
//!
//! A [`Replica`] holds the controller. The `watches` feed it, `run` polls it, and `perform` turns its
//! calls into requests to the API server. The policy, the certificate and the reviews of callers'
//! tokens need no leader, and are handled here alone.

mod access;
mod accounts;
mod api;
mod aside;
mod certificates;
mod clock;
mod config_maps;
mod connections;
mod events;
mod forecasts;
mod given_policy;
mod latest_modes;
mod lease;
mod managed_fields;
mod metrics;
mod modes;
mod operators;
mod orders;
mod perform;
mod policy;
mod policy_state;
mod protobuf;
mod quotas;
mod replica;
mod reports;
mod run;
mod shared;
mod usage;
mod volumes;
mod watch;
mod watches;

pub use access::{Identity, Right};
pub use accounts::account_may;
pub use api::{
    CallError, DEADLINE, GUARD_BINDINGS, INSTALL_NAME, LOOKUP_DEADLINE, QUICK_DEADLINE, list_all, list_some,
    only, within,
};
pub use certificates::{CertificateRotation, Files as CertificateFiles, webhook_apis};
pub use clock::now;
pub use config_maps::{
    GIVEN_POLICY_NAME, LAST_GOOD_POLICY_NAME, MODES_NAME, POLICY_NAME, STATUS_NAME, StoreError, read_history,
    read_status,
};
pub use connections::reconnecting;
pub use given_policy::default_policy;
pub use managed_fields::{parse_object, parse_value};
pub use metrics::configured_queue;
pub use modes::{Labels, label_of, labelled};
pub use operators::read_resource;
pub use orders::{OrderError, authorise_order, give_order, until_stored};
pub use perform::note_refused_executor;
pub use policy::read_policy;
pub use quotas::{current_quotas, request_floor};
pub use replica::Replica;
pub use run::spawn;
pub use usage::read_usage;
pub use volumes::volume_nodes;
pub use watches::partition_sizes;
