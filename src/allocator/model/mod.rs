//! The plain data that goes into the allocator and comes out of it.

mod action;
mod ending;
mod history;
mod job;
mod keys;
mod node;
mod order;
mod pod;
mod quota;
mod shape;
mod time;
mod uid;
mod wait;

pub use action::*;
pub use ending::*;
pub use history::*;
pub use job::*;
pub use keys::*;
pub use node::*;
pub use order::*;
pub use pod::*;
pub use quota::*;
pub use shape::*;
pub use time::*;
pub use uid::*;
pub use wait::*;
