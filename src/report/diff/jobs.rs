//! The live jobs that a change harms.

use serde::Serialize;

use super::replay::Losses;
use super::submission::{Refused, Submissions};
use crate::allocator::ledger::App;
use crate::allocator::{Allocator, Name, Origin};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AffectedJob {
    pub uid: Name,
    pub namespace: Name,
    pub id: Name,
    pub name: Name,
    pub user: Name,
    pub queue: Name,
    /// How many are evicted for the pods that wait now.
    pub loses_executors: u32,
    /// Why the whole job would end.
    pub ends: Option<String>,
    /// Whether its queue leaves the policy.
    pub drains: bool,
    /// What it would be told if it were submitted again.
    pub refused: Option<Refused>,
}

/// Every live job, by namespace and name, just after the allocator has got the new policy.
pub fn after_change(allocator: &Allocator, submissions: &Submissions) -> Vec<AffectedJob> {
    let ledger = allocator.ledger();
    let describe = |app: &App| AffectedJob {
        uid: app.uid(),
        namespace: app.job.namespace.clone(),
        id: app.job.id.clone(),
        name: app.job.source.as_ref().map_or(&app.job.name, |source| &source.name).clone(),
        user: app.job.user.clone(),
        queue: app.job.queue.clone(),
        loses_executors: 0,
        ends: None,
        drains: ledger.queues()[app.leaf].origin == Origin::Draining && !submissions.was_draining(app),
        refused: submissions.refusal(allocator, app),
    };
    let mut jobs: Vec<_> = ledger.apps().filter(|app| !app.is_over()).map(describe).collect();
    jobs.sort_by(|a, b| (&a.namespace, &a.name, &a.uid).cmp(&(&b.namespace, &b.name, &b.uid)));
    jobs
}

impl AffectedJob {
    /// Returns whether the change harms the job in any way.
    pub(super) fn note_losses(&mut self, losses: &Losses) -> bool {
        if let Some(loss) = losses.get(&self.uid) {
            (self.loses_executors, self.ends) = (loss.executors, loss.end.clone());
        }
        self.loses_executors > 0 || self.ends.is_some() || self.drains || self.refused.is_some()
    }
}
