//! When each waiting job will start, and each running one will end.
//!
//! `past` picks the earlier runs that are like a job, and its `outlook` says from their `lengths` how long
//! it may run. Each `play` runs a copy of the cluster forward with other run times and `arrivals`, and
//! the times that the plays give make the estimate and its range. `accuracy` checks that on a workload.

mod accuracy;
mod arrivals;
mod estimate;
mod lengths;
mod names;
mod outlook;
mod past;
mod play;
#[cfg(test)]
mod tests;

pub use accuracy::check_forecast;
pub use estimate::{Forecaster, Forecasts};
pub use outlook::LiveApp;
