//! Compares the ledger with the cluster now and then, and its sums with a recount. A watch that has
//! silently stalled, or a fault in Sparkyard, would otherwise leak room until the next restart.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use tracing::warn;

use super::calls::{Answer, Call, Caller, Outbox, Reply};
use super::clock::Now;
use crate::allocator::{Allocator, Name, Node, Observed, Uid};

/// How far a healthy watch may lag behind a list.
const WATCH_LAG: Duration = Duration::from_secs(5);

#[derive(Debug)]
enum Step {
    Pausing { until: Duration },
    Listing,
    AwaitingWatches { until: Duration, pods: Vec<Observed>, nodes: Vec<Node> },
}

/// What the watches have shown since the audit began. Its list may be older or newer than that.
#[derive(Debug, Default)]
struct Changed {
    pods: HashSet<Uid>,
    nodes: HashSet<Name>,
}

#[derive(Debug)]
pub struct Audit {
    interval: Duration,
    step: Step,
    /// `None` between audits, and in one that has become void.
    changed: Option<Changed>,
}

impl Audit {
    pub fn new(interval: Duration, now: Now) -> Self {
        Self { interval, step: Step::Pausing { until: now.steady + interval }, changed: None }
    }

    pub fn note_pod(&mut self, uid: &Uid) {
        self.changed.iter_mut().for_each(|changed| _ = changed.pods.insert(uid.clone()));
    }

    pub fn note_node(&mut self, name: &Name) {
        self.changed.iter_mut().for_each(|changed| _ = changed.nodes.insert(name.clone()));
    }

    /// A watch has listed anew, which can have changed anything.
    pub fn note_list(&mut self) {
        self.changed = None;
    }

    /// Returns the number of differences when an audit ends, and else 0.
    pub fn poll(&mut self, ledger: &Allocator, outbox: &mut Outbox, now: Now) -> usize {
        match &self.step {
            Step::Pausing { until } if now.steady >= *until => {
                (self.step, self.changed) = (Step::Listing, Some(Changed::default()));
                outbox.call(Caller::Audit, Call::ListCluster);
                0
            }
            Step::AwaitingWatches { until, pods, nodes } if now.steady >= *until => {
                let found = self.changed.take().map(|changed| differences(ledger, pods, nodes, &changed));
                *self = Self::new(self.interval, now);
                found.unwrap_or(0)
            }
            _ => 0,
        }
    }

    pub fn handle(&mut self, answer: Answer, now: Now) {
        if let Err(error) = &answer {
            warn!(%error, "cannot compare the ledger with the cluster");
        }
        match answer {
            Ok(Reply::Cluster(list, nodes)) => {
                self.step =
                    Step::AwaitingWatches { until: now.steady + WATCH_LAG, pods: list.observed, nodes }
            }
            _ => *self = Self::new(self.interval, now),
        }
    }
}

fn differences(ledger: &Allocator, pods: &[Observed], nodes: &[Node], changed: &Changed) -> usize {
    let listed: HashMap<_, _> = nodes.iter().map(|node| (&node.name, node)).collect();
    let known: HashMap<_, _> = ledger.nodes().map(|node| (&node.name, node)).collect();
    let names: HashSet<_> = listed.keys().chain(known.keys()).copied().collect();
    let differs = |name: &&Name| !changed.nodes.contains(*name) && listed.get(name) != known.get(name);
    ledger.drift(pods, &changed.pods) + names.into_iter().filter(differs).count()
}
