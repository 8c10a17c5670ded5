//! The Spark operators: `resources` records who applies one of their resources, `preview` checks it
//! as its pods will be checked, and `drivers` carries the record over to the pod that an operator makes.

pub mod drivers;
mod preview;
pub mod resources;
#[cfg(test)]
mod tests;
