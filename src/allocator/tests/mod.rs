mod holds;
mod lifecycle;
mod limits;
mod preemption;
mod properties;
mod sharing;
pub mod world;
