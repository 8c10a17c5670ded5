//! A model of an autoscaler and its cloud. It buys nodes for the unschedulable pods that fit no node,
//! and removes those that it bought once they are empty.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use super::api_server::ApiServer;
use super::objects::{self, NODE_CORES, NodeKind};
use super::scheduler::Scheduler;
use crate::allocator::{Name, Node};
use crate::spark::{observe, pod};

const SCAN_EVERY: Duration = Duration::from_secs(3);
const UNNEEDED_AFTER: Duration = Duration::from_secs(9);

#[derive(Default)]
pub struct Cloud {
    /// How many nodes it may have at a time. With none, the cluster is fixed.
    pub most: usize,
    pub sold_out_until: Duration,
    pub bought: usize,
    /// Its nodes, and when each last had a pod.
    nodes: BTreeMap<Name, Duration>,
    /// The nodes that are starting, and when each will be ready.
    starting: Vec<(Duration, Node)>,
}

impl Cloud {
    pub fn step(&mut self, api: &mut ApiServer, scheduler: &Scheduler, rng: &mut Rng) {
        for (_, node) in self.starting.extract_if(.., |(due, _)| api.now >= *due).collect::<Vec<_>>() {
            self.nodes.insert(node.name.clone(), api.now);
            api.set_node(&node.name.clone(), Some(node));
        }
        if self.most > 0 && api.now.as_millis().is_multiple_of(SCAN_EVERY.as_millis()) {
            self.scale_down(api, scheduler);
            self.scale_up(api, scheduler, rng);
        }
    }

    fn scale_up(&mut self, api: &ApiServer, scheduler: &Scheduler, rng: &mut Rng) {
        let ready = api.nodes.values().filter(|node| node.not_ready_since.is_none() && !node.cordoned);
        let rooms = ready.map(|node| (node.clone(), scheduler.free_cores(&node.name, api)));
        let mut rooms: Vec<_> =
            rooms.chain(self.starting.iter().map(|(_, node)| (node.clone(), NODE_CORES))).collect();
        for stored in api.pods.values() {
            let scheduled = observe::condition(&stored.object, "PodScheduled");
            if scheduled.and_then(|condition| condition.reason.as_deref()) != Some("Unschedulable") {
                continue;
            }
            let constraints = pod::constraints(&stored.object);
            let suits = |node: &Node| constraints.admits(node) && !stored.shuns(node);
            if let Some((_, free)) =
                rooms.iter_mut().find(|(node, free)| suits(node) && *free >= stored.cores)
            {
                *free -= stored.cores;
            } else if api.now >= self.sold_out_until && self.nodes.len() + self.starting.len() < self.most {
                let name = Name::from(format!("new{}", self.bought));
                let kinds = NodeKind::all().map(|kind| objects::node(name.clone(), kind));
                let Some(node) = rng.choice(kinds.filter(suits).collect::<Vec<_>>()) else { continue };
                self.bought += 1;
                rooms.push((node.clone(), NODE_CORES.saturating_sub(stored.cores)));
                self.starting.push((api.now + Duration::from_secs(rng.u64(1..12)), node));
            }
        }
    }

    /// A node is first marked, and goes in the next scan if it is still empty.
    fn scale_down(&mut self, api: &mut ApiServer, scheduler: &Scheduler) {
        self.nodes.retain(|name, _| api.nodes.contains_key(name));
        for (name, last_used) in &mut self.nodes {
            let Some(node) = api.nodes.get(name).filter(|node| node.not_ready_since.is_none()).cloned()
            else {
                continue;
            };
            if scheduler.free_cores(name, api) < NODE_CORES {
                *last_used = api.now;
            }
            match (api.now >= *last_used + UNNEEDED_AFTER, node.cordoned) {
                (true, true) => api.set_node(name, None),
                (is_unneeded, cordoned) if is_unneeded != cordoned => {
                    api.set_node(name, Some(Node { cordoned: is_unneeded, ..node }));
                }
                _ => {}
            }
        }
    }
}
