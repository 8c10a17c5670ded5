//! Compares the ledger with the cluster now and then, and its sums with a recount. A watch that has
//! silently stalled, or a fault in Sparkyard, would otherwise leak room until the next restart.
//!
//! Each poll does a small part of the work, since admission and filter wait meanwhile.

use std::time::Duration;

use foldhash::HashSet;
use tracing::warn;

use super::calls::{Answer, Call, Caller, Outbox, Reply};
use super::clock::Now;
use crate::allocator::ledger::Ledger;
use crate::allocator::ledger::recount::Recount;
use crate::allocator::{Allocator, Name, Node, Observed, Uid};

/// How far a healthy watch may lag behind a list.
const WATCH_LAG: Duration = Duration::from_secs(5);
const PODS_PER_POLL: usize = 5000;
const NODES_PER_POLL: usize = 500;

#[derive(Debug)]
enum Step {
    Pausing { until: Duration },
    Listing,
    Comparing { from: Duration, listed: Listed },
}

#[derive(Debug)]
struct Listed {
    /// These two have yet to be compared.
    pods: Vec<Observed>,
    nodes: Vec<Node>,
    all: Keys,
}

#[derive(Debug, Default)]
struct Keys {
    pods: HashSet<Uid>,
    nodes: HashSet<Name>,
}

#[derive(Debug)]
pub struct Audit {
    interval: Duration,
    step: Step,
    /// What the watches have shown since the audit began. Its list may be older or newer than that.
    /// `None` between audits, and in one that has become void.
    changed: Option<Keys>,
    /// It follows the comparison.
    recount: Recount,
}

impl Audit {
    pub fn new(interval: Duration, now: Now) -> Self {
        let step = Step::Pausing { until: now.steady + interval };
        Self { interval, step, changed: None, recount: Recount::default() }
    }

    pub fn note_pod(&mut self, uid: &Uid) {
        self.changed.iter_mut().for_each(|changed| _ = changed.pods.insert(uid.clone()));
    }

    pub fn note_node(&mut self, name: &Name) {
        self.changed.iter_mut().for_each(|changed| _ = changed.nodes.insert(name.clone()));
    }

    /// Whether it is still worth comparing this pod.
    pub fn needs(&self, uid: &Uid) -> bool {
        self.changed.as_ref().is_none_or(|changed| !changed.pods.contains(uid))
    }

    /// A watch has listed anew, which can have changed anything.
    pub fn note_list(&mut self) {
        self.changed = None;
    }

    /// Returns the number of differences that this part has found.
    pub fn poll(&mut self, ledger: &Allocator, outbox: &mut Outbox, now: Now) -> usize {
        match &mut self.step {
            Step::Pausing { until } if now.steady >= *until => {
                (self.step, self.changed) = (Step::Listing, Some(Keys::default()));
                outbox.call(Caller::Audit, Call::ListCluster);
                0
            }
            Step::Comparing { from, listed } if now.steady >= *from => {
                let found =
                    self.changed.as_ref().map(|changed| listed.compare_some(ledger.ledger(), changed));
                if found.is_none() || listed.is_compared() {
                    *self = Self { recount: Recount::new(ledger.ledger()), ..Self::new(self.interval, now) };
                }
                found.unwrap_or(0)
            }
            _ => ledger.recount_step(&mut self.recount).map_or(0, |found| found.len()),
        }
    }

    pub fn handle(&mut self, answer: Answer, now: Now) {
        if let Err(error) = &answer {
            warn!(%error, "cannot compare the ledger with the cluster");
        }
        match answer {
            Ok(Reply::Cluster(list, nodes)) => {
                let all = Keys { pods: list.uids, nodes: nodes.names };
                let listed = Listed { pods: list.observed, nodes: nodes.differing, all };
                self.step = Step::Comparing { from: now.steady + WATCH_LAG, listed }
            }
            _ => *self = Self::new(self.interval, now),
        }
    }
}

impl Listed {
    fn is_compared(&self) -> bool {
        self.pods.is_empty() && self.nodes.is_empty()
    }

    /// The last call also counts what the ledger has and the list lacks.
    fn compare_some(&mut self, ledger: &Ledger, changed: &Keys) -> usize {
        let pods = self.pods.drain(self.pods.len().saturating_sub(PODS_PER_POLL)..);
        let nodes = self.nodes.drain(self.nodes.len().saturating_sub(NODES_PER_POLL)..);
        let mut pods: Vec<_> =
            pods.filter(|pod| ledger.differs_from(pod)).map(|pod| pod.uid().clone()).collect();
        let mut nodes: Vec<_> = nodes.filter(|node| !ledger.has_node(node)).map(|node| node.name).collect();
        if self.is_compared() {
            pods.extend(ledger.unlisted(|uid| self.all.pods.contains(uid) || changed.pods.contains(uid)));
            let known = ledger.nodes().known().map(|node| &node.name);
            nodes.extend(known.filter(|name| !self.all.nodes.contains(*name)).cloned());
        }
        pods.iter().filter(|uid| !changed.pods.contains(uid)).count()
            + nodes.iter().filter(|name| !changed.nodes.contains(*name)).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::allocator::tests::world::{World, job, node, uid};
    use crate::controller::{NodeList, PodList};

    /// The differences that an audit finds, and in how many polls, if the watches show this meanwhile.
    fn audit(world: &World, nodes: Vec<Node>, watched: impl Fn(&mut Audit)) -> (usize, usize) {
        let (now, outbox) =
            (|seconds| Now { wall: world.now, steady: Duration::from_secs(seconds) }, &mut Outbox::default());
        let (mut audit, observed) = (Audit::new(Duration::from_mins(1), now(0)), world.listing());
        let uids = observed.iter().map(|pod| pod.uid().clone()).collect();
        audit.poll(&world.allocator, outbox, now(60));
        let mut listed = NodeList::default();
        nodes.into_iter().for_each(|node| listed.push(node, &world.allocator));
        audit.handle(Ok(Reply::Cluster(PodList { observed, uids, ..PodList::default() }, listed)), now(60));
        watched(&mut audit);
        let found: Vec<_> = (0..20).map(|_| audit.poll(&world.allocator, outbox, now(70))).collect();
        (found.iter().sum(), found.iter().filter(|count| **count > 0).count())
    }

    #[test]
    fn every_part_counts_its_differences_unless_the_watch_has_shown_them() {
        let mut world = World::new("queues: [{name: a}]", &[8, 8]);
        world.submit(job("j", "a", 3));
        let nodes: Vec<_> = world.nodes.values().cloned().collect();
        assert_eq!(audit(&world, nodes.clone(), |_| {}), (0, 0));

        world.pods.remove(&uid("j-2"));
        world.pods.get_mut(&uid("j-3")).unwrap().unschedulable = true;
        let unknown = (0..NODES_PER_POLL + 1).map(|number| node(&format!("new-{number}"), "cpu=1"));
        assert_eq!(audit(&world, unknown.collect(), |_| {}), (2 + 2 + NODES_PER_POLL + 1, 2));
        assert_eq!(audit(&world, nodes.clone(), |audit| audit.note_pod(&uid("j-3"))).0, 1);
        assert_eq!(audit(&world, nodes[..1].to_vec(), |audit| audit.note_node(&nodes[1].name)).0, 2);
        assert_eq!(audit(&world, Vec::new(), Audit::note_list).0, 0);
    }
}
