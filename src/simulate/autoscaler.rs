//! Stands in for an autoscaler: it buys nodes for the allocator's probes, and gives idle ones back.

use std::collections::VecDeque;

use crate::allocator::{Allocator, Name, Node};
use crate::resources::Resources;

/// Cluster Autoscaler's default for `--scale-down-unneeded-time`.
const IDLE_SECONDS: i64 = 600;
/// How often the bought nodes are looked at.
const SCAN_SECONDS: i64 = 60;

/// The nodes that come and go in one partition with `scalesTo`.
pub(super) struct Autoscaler {
    pub partition: usize,
    /// What each new node is like.
    pub kind: Node,
    /// How many more nodes `scalesTo` has room for.
    spare: u32,
    /// When each of the ordered nodes comes.
    coming: VecDeque<i64>,
    /// Each bought node, and when it was last seen in use.
    bought: Vec<(Name, i64)>,
    named: u64,
    next_scan: i64,
    /// The seconds that the bought nodes have cost up to `since`. A node costs from its order on.
    node_seconds: i64,
    since: i64,
}

impl Autoscaler {
    /// `None` for a partition without `scalesTo`.
    pub fn new(ledger: &Allocator, partition: usize, kind: Node) -> Option<Self> {
        let (ceiling, sums) =
            (ledger.ledger().scales_to(partition)?, ledger.ledger().nodes().partition(partition));
        let room = &(ceiling - &sums.size) - &sums.foreign;
        let spare = kind.allocatable.only(|name| ceiling.get(name) > 0).count_in(&room);
        let (coming, bought, named, next_scan, node_seconds, since) = Default::default();
        Some(Self { partition, kind, spare, coming, bought, named, next_scan, node_seconds, since })
    }

    pub fn next_node(&self) -> Option<i64> {
        self.coming.front().copied()
    }

    pub fn next_scan(&self) -> Option<i64> {
        (!self.bought.is_empty()).then_some(self.next_scan)
    }

    pub fn node_seconds(&self, now: i64) -> i64 {
        self.node_seconds + (self.coming.len() + self.bought.len()) as i64 * (now - self.since).max(0)
    }

    /// Adds the nodes that are due, and removes those that have been idle for long enough.
    pub fn deliver(&mut self, ledger: &mut Allocator, now: i64) {
        (self.node_seconds, self.since) = (self.node_seconds(now), now);
        while self.coming.pop_front_if(|due| *due <= now).is_some() {
            self.named += 1;
            let name = Name::from(format!("scaled-{}-{:06}", self.partition, self.named));
            ledger.set_node(&name, Some(Node { name: name.clone(), ..self.kind.clone() }));
            self.bought.push((name, now));
        }
        if now < self.next_scan {
            return;
        }
        self.next_scan = now + SCAN_SECONDS;
        let is_unneeded = |(name, last_used): &mut (Name, i64)| {
            let node = ledger.ledger().nodes().get(name);
            if node.is_some_and(|node| !node.spark.is_zero() || !node.reserved.is_zero()) {
                *last_used = now;
            }
            now >= *last_used + IDLE_SECONDS
        };
        for (name, _) in self.bought.extract_if(.., is_unneeded).collect::<Vec<_>>() {
            ledger.set_node(&name, None);
            self.spare += 1;
        }
    }

    /// Orders nodes for the probes that fit neither on today's nodes nor on those that are coming.
    pub fn order(&mut self, allocator: &Allocator, due: i64) {
        let ledger = allocator.ledger();
        let probes = ledger.pod_index().probes.iter().filter_map(|(_, uid)| ledger.pod_and_app(uid));
        let mut probes = probes.filter(|(_, app)| app.partition == self.partition).peekable();
        if self.spare == 0 || probes.peek().is_none() {
            return;
        }
        let mut present: Vec<_> =
            allocator.nodes().filter_map(|node| ledger.nodes().get(&node.name)).collect();
        present.retain(|node| node.usable_in == Some(self.partition) && node.free.cpu() > 0);
        present.sort_by_key(|entry| entry.node.as_ref().map(|node| &node.name));
        let coming = self.coming.iter().map(|_| self.kind.allocatable.clone());
        let mut rooms: Vec<Resources> = present.iter().map(|node| node.free.clone()).chain(coming).collect();
        for requests in probes.map(|(entry, _)| &entry.pod.shape.requests) {
            if let Some(room) = rooms.iter_mut().find(|room| requests.fits(room)) {
                *room -= requests;
            } else if self.spare > 0 && requests.fits(&self.kind.allocatable) {
                self.spare -= 1;
                self.coming.push_back(due);
                rooms.push(&self.kind.allocatable - requests);
            }
        }
    }
}
