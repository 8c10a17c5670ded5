//! What-if runs: a workload on the production allocator, with a virtual clock and no I/O.
//!
//! `handwritten` and `trace` read a [`Workload`]. `simulation` plays it on a `cluster` under one policy while
//! `recorder` collects the figures, and `search` does so on several counts of nodes. `table` and `html` show those of one or two policies side by side.
//! `forecast` plays a copy of the real cluster in the same way.

mod admission;
mod autoscaler;
mod chart;
mod cluster;
mod comparison;
mod figures;
mod forecast;
mod handwritten;
mod html;
mod nodes;
mod read;
mod recorder;
mod run;
mod search;
mod simulation;
mod table;
#[cfg(test)]
mod tests;
mod trace;
mod workload;

pub use comparison::Comparison;
pub use figures::Figures;
pub use forecast::{Forecaster, Forecasts, LiveApp, check_forecast};
pub use search::{fewest_nodes, yarns_delay};
pub use simulation::{NamedPolicy, play};
pub use workload::{MAX_BYTES, NodeGroup, Timing, Workload};

/// What runs when no files are given: one workload under two policies.
pub const EXAMPLE_WORKLOAD: &str = include_str!("example/workload.yaml");
pub const EXAMPLE_POLICIES: [(&str, &str); 2] =
    [("fixed", include_str!("example/fixed.yaml")), ("elastic", include_str!("example/elastic.yaml"))];
