//! What Spark's pods and configuration mean, and what Sparkyard writes on them. Nothing here does I/O or
//! reads a clock.
//!
//! `pod`, `conf` and `operators` read what Spark and its operators send, and `observe` reduces that to
//! what the allocator needs. `admission` decides which application a new pod belongs to, `terms` checks
//! the pod against the policy, and `patch` changes it. `annotations` has the names and stored formats.

pub mod admission;
pub mod annotations;
pub mod app_from_pods;
pub mod client_mode;
pub mod conf;
pub mod executor_conf;
pub mod observe;
pub mod operators;
pub mod patch;
pub mod pod;
pub mod predicted_pods;
pub mod quota;
pub mod reserved;
pub mod sizing;
pub mod terms;
#[cfg(test)]
mod tests;
pub mod workloads;
