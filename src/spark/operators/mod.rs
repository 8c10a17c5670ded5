//! What the resources of Kubeflow's and Apache's Spark operators mean. They stay raw JSON, as their
//! schemas change from release to release.

pub mod defaults;
mod fields;
mod kind;
mod manifest;
pub mod stamp;

pub use kind::{ResourceKind, ResourceRef};
pub use manifest::Manifest;
