//! What an application asks for next: one executor, or its driver together with its first executors.

use std::sync::Arc;

use crate::allocator::model::{Shape, Uid, Wait};
use crate::resources::Resources;

/// A pod, and for a driver the executors that must fit with it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Gang {
    pub pod: Shape,
    pub executor: Shape,
    pub executors: u32,
}

impl Gang {
    pub fn single(pod: &Shape) -> Self {
        Self { pod: pod.clone(), executor: pod.clone(), executors: 0 }
    }

    pub fn map(&self, change: impl Fn(&Shape) -> Shape) -> Self {
        Self { pod: change(&self.pod), executor: change(&self.executor), executors: self.executors }
    }

    pub fn total(&self) -> Resources {
        &self.pod.requests + &self.executor.requests.times(self.executors)
    }

    pub fn members(&self) -> impl Iterator<Item = &Shape> {
        std::iter::once(&self.pod).chain(std::iter::repeat_n(&self.executor, self.executors as usize))
    }
}

/// The request to grant one pod, with the room that its gang needs.
#[derive(Debug, Clone, PartialEq)]
pub struct Ask {
    pub pod: Uid,
    pub gang: Gang,
    pub total: Resources,
}

/// Every application remembers one, so both halves are only pointers.
pub type NextAsk = Result<Arc<Ask>, Arc<Wait>>;

impl Ask {
    pub fn new(pod: &Uid, gang: Gang) -> Self {
        Self { pod: pod.clone(), total: gang.total(), gang }
    }

    /// The requests of all pods but the last. A user may pass the user limit by one pod.
    pub fn before_last(&self) -> Resources {
        &self.total - &self.gang.members().last().unwrap_or(&self.gang.pod).requests
    }
}
