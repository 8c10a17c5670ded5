//! What Spark's pods and configuration mean, and what Sparkyard writes on them.

pub mod annotations;
pub mod app_from_pods;
pub mod conf;
pub mod executor_conf;
pub mod observe;
pub mod operators;
pub mod patch;
pub mod pod;
pub mod predicted_pods;
pub mod quota;
pub mod sizing;
#[cfg(test)]
mod tests;
