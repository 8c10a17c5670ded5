//! What-if runs: a workload on the production allocator, with a virtual clock and no I/O.
//!
//! `handwritten` and `trace` read a [`Workload`]. `simulation` plays it under one policy while `recorder`
//! collects the figures. `table` and `html` show those of one or two policies side by side.

mod admission;
mod chart;
mod figures;
mod handwritten;
mod html;
mod read;
mod recorder;
mod simulation;
mod table;
#[cfg(test)]
mod tests;
mod trace;
mod workload;

pub use figures::{Comparison, Figures};
pub use simulation::play;
pub use workload::{MAX_BYTES, NodeGroup, Workload};

/// What runs when no files are given: one workload under two policies.
pub const EXAMPLE_WORKLOAD: &str = include_str!("example/workload.yaml");
pub const EXAMPLE_POLICIES: [(&str, &str); 2] =
    [("fixed", include_str!("example/fixed.yaml")), ("elastic", include_str!("example/elastic.yaml"))];
