//! What Spark's pods and configuration mean, and what Sparkyard writes on them. Nothing here does I/O or
//! reads a clock.
//!
//! `pod`, `conf` and `operators` read what Spark and its operators send, and `observe` reduces that to
//! what the allocator needs. `admission` decides which application a new pod belongs to, `terms` checks
//! the pod against the policy, and `patch` changes it. `annotations` has the names and stored formats.
//! `modes` says which namespaces all this applies to, and `observed_jobs` follows those that are only observed.

pub mod admission;
pub mod adoption;
mod affinity;
pub mod annotations;
pub mod app_from_pods;
pub mod client_mode;
pub mod conf;
pub mod driver_lookup;
pub mod executor_conf;
pub mod exit;
pub mod modes;
pub mod observe;
pub mod observed_jobs;
pub mod operators;
pub mod patch;
pub mod pod;
pub mod predicted_pods;
pub mod preview;
pub mod proxy_user;
pub mod quota;
pub mod reserved;
pub mod sizing;
pub mod spot;
pub mod terms;
#[cfg(test)]
mod tests;
pub mod unadmitted;
pub mod unguarded;
pub mod unsettled;
pub mod volumes;
pub mod what_if;
pub mod workloads;

/// A pod as the API server has it, for code that only hands it on to the functions here.
pub type WholePod = k8s_openapi::api::core::v1::Pod;
