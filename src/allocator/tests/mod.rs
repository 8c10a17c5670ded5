mod holds;
mod lifecycle;
mod limits;
mod preemption;
mod properties;
mod sharing;
mod succession;
pub mod world;
