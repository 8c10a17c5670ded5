//! What Spark's pods and configuration mean, and what Sparkyard writes on them.

pub mod conf;
pub mod contract;
pub mod executor_conf;
pub mod forecast;
pub mod observe;
pub mod operators;
pub mod outfit;
pub mod outline;
pub mod pod;
pub mod quota;
pub mod sizing;
#[cfg(test)]
mod tests;
