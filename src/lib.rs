//! YARN-style capacity queues for Spark on Kubernetes, beside the stock kube-scheduler.
//!
//! This crate is the `sparkyard` program. Its interfaces are its command line, its policy format
//! and its HTTP routes; the Rust API is only the entry point.

mod allocator;
#[cfg(feature = "bench")]
mod bench;
mod cli;
#[cfg(test)]
mod conformance;
mod controller;
mod extender;
#[cfg(any(test, feature = "bench"))]
mod fault_simulation;
#[cfg(fuzzing)]
pub mod fuzz;
mod json;
mod kubernetes;
mod policy;
mod report;
mod resources;
mod server;
mod simulate;
mod spark;
mod terminal;
#[cfg(test)]
mod testing;
mod tls;
mod web;
mod webhook;
mod yarn;

/// Runs the command that the process's arguments name.
pub fn run() -> std::process::ExitCode {
    cli::run()
}
