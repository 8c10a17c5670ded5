//! Everything that only reads the ledger, for the dashboard, the APIs, the metrics and the command line.
//!
//! The leader copies its ledger into views of `queues`, `nodes` and `apps`, which make up a [`Status`],
//! and keeps a [`History`]. Both are `stored` in ConfigMaps, and together they make a [`Report`], from
//! which `why` answers. `diff` says what another policy would do, and `usage` is the bill.
//!
//! The views are the JSON API and a stored format. A field may be added, with a default, but never removed.

mod app_query;
mod app_view;
mod apps;
pub mod diff;
mod failure;
mod filter;
mod forecast;
mod history;
mod nodes;
mod observation;
mod queue_settings;
mod queues;
mod shared;
mod snapshot;
mod status;
pub mod stored;
#[cfg(test)]
mod tests;
mod trend;
pub mod usage;
mod waits;
mod why;

pub use app_query::{AppParameters, AppQuery};
pub use app_view::{AppState, AppView};
#[cfg(any(test, fuzzing))]
pub use apps::app_views;
pub use apps::{app_keys, app_view, key_of, order_pod, pod_views};
pub use failure::describe_exits;
pub use filter::Filter;
pub use forecast::{Forecast, TimeRange};
pub use history::{History, SEGMENTS, Segment};
pub use nodes::{NodeState, NodeView, node_view};
pub use observation::{Finding, Observation};
pub use queue_settings::queue_settings;
pub use queues::{QueueView, queue_views};
pub use shared::shared;
pub use snapshot::Report;
pub use status::{QueueReport, Status};
pub use trend::{STEP as TREND_STEP, Trends};
pub use waits::{LinePosition, WaitCondition, WaitView, positions, wait_conditions, wait_of};
pub use why::Why;
