//! What-if runs: a workload on the production allocator, with a virtual clock. Pure.
//!
//! `written` and `trace` read a [`Workload`], `world` plays it under one policy while `meter` keeps
//! the figures, and `table` and `html` show those of one or two policies side by side.

mod admission;
mod chart;
mod figures;
mod html;
mod meter;
mod read;
mod table;
#[cfg(test)]
mod tests;
mod trace;
mod workload;
mod world;
mod written;

pub use figures::{Comparison, Figures};
pub use workload::{MAX_BYTES, NodeGroup, Workload};
pub use world::play;

/// What runs when no files are given: one workload under two policies.
pub const EXAMPLE_WORKLOAD: &str = include_str!("example/workload.yaml");
pub const EXAMPLE_POLICIES: [(&str, &str); 2] =
    [("fixed", include_str!("example/fixed.yaml")), ("elastic", include_str!("example/elastic.yaml"))];
