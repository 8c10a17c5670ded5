//! The waiting pods for which others are being evicted. Each gets its room as soon as that is free.

use std::sync::Arc;

use crate::allocator::ledger::Ask;
use crate::allocator::model::{AppKey, Name, Uid};
use crate::resources::Resources;

#[derive(Debug)]
pub struct Nomination {
    pub app: AppKey,
    pub ask: Arc<Ask>,
    /// The room that is being cleared for it on each node.
    pub nodes: Vec<(Name, Resources)>,
    /// The pods that have yet to leave.
    pub awaits: Vec<Uid>,
}

/// The oldest comes first.
#[derive(Debug, Default)]
pub struct Nominations(Vec<Nomination>);

impl Nominations {
    pub fn add(&mut self, nomination: Nomination) {
        self.0.push(nomination);
    }

    pub fn retain(&mut self, keep: impl FnMut(&Nomination) -> bool) {
        self.0.retain(keep);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Nomination> {
        self.0.iter()
    }

    pub fn contains(&self, pod: &Uid) -> bool {
        self.iter().any(|nomination| nomination.ask.pod == *pod)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
