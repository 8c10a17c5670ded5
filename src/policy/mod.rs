//! The policy: its file format, its checks, and what it says about one job. Nothing here does I/O.
//!
//! `read` and `format` turn text into the file's structure. `parse`, `tree` and `settings` turn that into
//! a checked [`Policy`], which is defined in `model`. `placement`, `terms` and `shares` answer questions
//! about it.

mod empty;
mod fair_division;
mod format;
mod images;
mod inherited;
mod links;
mod model;
pub mod names;
mod parse;
mod partitions;
mod placement;
mod preemption;
mod prices;
mod problem;
mod queue;
mod read;
mod refusal;
mod role;
mod rule;
mod settings;
mod share_keys;
mod shares;
mod spark_conf;
mod spot;
mod tags;
mod terms;
#[cfg(test)]
mod tests;
pub mod text;
mod tree;
mod values;

pub use fair_division::{Taker, divide_fairly};
pub use format::{
    Calculator, DriverPreemption, KeptRoom, Ordering, PreemptionMode, QueueOrdering, Scoring, Spot,
    WithinQueue, Zones,
};
pub use images::AUTO;
pub use links::Links;
pub use model::Policy;
pub use partitions::{DEFAULT_PARTITION, Labels, NodePool, Toleration, selects};
pub use prices::{Price, Prices};
pub use problem::{Position, Problem, Problems};
pub use queue::{MAX_DEPTH, PathKind, Queue};
pub use read::{CONFIG_MAP_KEY, MAX_BYTES, PolicyText, decode, from_yaml};
pub use refusal::Refusal;
pub use role::Role;
pub use rule::Submission;
pub use settings::Settings;
pub use shares::{Bounds, Share};
pub use spot::SpotNodes;
pub use tags::Tags;
pub use terms::{ContainerSize, PriorityRule, Terms};
pub use tree::MAX_QUEUES;
pub use values::{Amounts, MinExecutors, Percent, Span, Text, named_amount};
