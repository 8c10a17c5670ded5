//! The part of a pod's or a node's resources that reports show.

use crate::policy::Calculator;
use crate::resources::Resources;

/// Only the resources that queues share.
pub fn shared(amounts: &Resources) -> Resources {
    amounts.only(|name| Calculator::Dominant.counts(name)).at_least_zero()
}
