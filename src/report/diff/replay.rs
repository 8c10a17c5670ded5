//! Runs an allocator of its own on a snapshot, to see whom it would evict. No job starts or ends meanwhile.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::snapshot::Snapshot;
use crate::allocator::{Action, Allocator, Ending, Name, Observed, ROUND, Time, Uid};
use crate::policy::{Policy, Role};

/// A round's victims leave at once, so it takes only a few until nothing more happens.
const MOST_ROUNDS: usize = 20;

/// What one job loses.
#[derive(Default)]
pub struct Loss {
    pub executors: u32,
    /// Why the whole job ends.
    pub end: Option<String>,
}

/// By the `uid` that a job's view has.
pub type Losses = HashMap<Name, Loss>;

pub struct Replay {
    allocator: Allocator,
    now: Time,
}

/// The same evictions, without the waiting, so that the replay is over before any timeout. No autoscaler
/// adds a node in their place.
fn hurried(mut policy: Policy) -> Arc<Policy> {
    (policy.preemption.longest_wait, policy.preemption.max_per_round) = (Duration::ZERO, u32::MAX);
    policy.wait_for_nodes = Duration::ZERO;
    Arc::new(policy)
}

impl Replay {
    /// Plays what this policy has yet to do, so that none of that is put down to the next one.
    pub fn start(snapshot: Snapshot, policy: Policy, now: Time) -> Self {
        let mut replay = Self { allocator: snapshot.load(hurried(policy), now), now };
        replay.settle();
        replay
    }

    pub fn allocator(&self) -> &Allocator {
        &self.allocator
    }

    pub fn set_policy(&mut self, policy: Policy) {
        self.allocator.set_policy(hurried(policy));
    }

    /// Runs rounds until one after the first does nothing. The first only finds out who is starved.
    pub fn settle(&mut self) -> Losses {
        let mut losses = Losses::new();
        for round in 0..MOST_ROUNDS {
            self.now = self.now + ROUND;
            let actions = self.allocator.tick(self.now);
            if actions.is_empty() && round > 0 {
                break;
            }
            for action in actions {
                match action {
                    Action::Preempt(preemption) if preemption.enforce => {
                        let cause = format!("its driver is preempted for queue {}", preemption.queue);
                        preemption
                            .victims
                            .iter()
                            .for_each(|(pod, _)| self.lose(&pod.uid, &cause, &mut losses));
                    }
                    Action::Delete { pod, cause: cause @ Ending::Lifetime { .. }, .. } => {
                        self.lose(&pod.uid, &cause.to_string(), &mut losses);
                    }
                    _ => {}
                }
            }
        }
        losses
    }

    /// Removes a pod. If it is a driver, its job ends for this cause.
    fn lose(&mut self, uid: &Uid, cause: &str, losses: &mut Losses) {
        let Some((entry, app)) = self.allocator.ledger().pod_and_app(uid) else { return };
        let loss = losses.entry(app.uid()).or_default();
        match entry.pod.role {
            Role::Driver => loss.end = Some(cause.to_owned()),
            Role::Executor => loss.executors += 1,
        }
        self.allocator.observe(Observed::Gone { uid: uid.clone(), outcome: None }, self.now);
    }
}
