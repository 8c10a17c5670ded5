//! A [`World`] with an autoscaler, which buys nodes for the unschedulable pods that fit no node.

use std::ops::{Deref, DerefMut};

use super::world::*;
use crate::allocator::*;

pub const SPOT: (&str, &str) = ("eks.amazonaws.com/capacityType", "SPOT");

/// A node of four cores with these labels.
pub fn labelled(name: &str, labels: &[(&str, &str)]) -> Node {
    let labels = labels.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
    Node { labels, ..node(name, "cpu=4 memory=16Gi") }
}

pub struct Cloud {
    world: World,
    /// For each group, a node like those that it has, and how many more it can get.
    pub groups: Vec<(Node, u32)>,
    pub bought: Vec<Name>,
}

impl Deref for Cloud {
    type Target = World;
    fn deref(&self) -> &World {
        &self.world
    }
}

impl DerefMut for Cloud {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.world
    }
}

impl Cloud {
    /// Starts with nodes of these cores, and can buy `stock` plain nodes of four.
    pub fn new(policy: &str, cores: &[u32], stock: u32) -> Self {
        let mut world = World::new(policy, cores);
        world.is_filtered = true;
        Self { world, groups: vec![(labelled("new", &[]), stock)], bought: Vec::new() }
    }

    /// The autoscaler looks every ten seconds.
    pub fn run(&mut self, seconds: u32) {
        for _ in 0..seconds / 10 {
            self.world.run(10);
            self.scan();
        }
        self.world.run(seconds % 10);
    }

    fn scan(&mut self) {
        let mut rooms: Vec<_> = self.nodes.values().map(|node| (node.clone(), self.free_on(node))).collect();
        let pending: Vec<_> = self.pods.values().filter(|pod| pod.unschedulable).cloned().collect();
        for Pod { shape, .. } in pending {
            let takes = |node: &Node, room: &_| shape.constraints.admits(node) && shape.requests.fits(room);
            if !rooms.iter().any(|(node, room)| takes(node, room))
                && let Some((like, stock)) =
                    self.groups.iter_mut().find(|(like, stock)| *stock > 0 && takes(like, &like.allocatable))
            {
                *stock -= 1;
                let node =
                    Node { name: format!("{}{}", like.name, self.bought.len()).into(), ..like.clone() };
                self.bought.push(node.name.clone());
                rooms.push((node.clone(), node.allocatable.clone()));
                self.world.set_node(node);
            }
            if let Some((_, room)) = rooms.iter_mut().find(|(node, room)| takes(node, room)) {
                *room -= &shape.requests;
            }
        }
    }

    /// The pods that have neither a gate nor a node.
    pub fn ungated(&self) -> usize {
        self.pods.values().filter(|pod| pod.barrier != Barrier::Gate && pod.bound.is_none()).count()
    }

    /// How many of a job's pods are on nodes that have this label.
    pub fn on(&self, job: &str, (key, value): (&str, &str)) -> usize {
        let nodes = self.pods_of(job).filter_map(|pod| self.nodes.get(&pod.bound.as_ref()?.0));
        nodes.filter(|node| node.labels.get(key).is_some_and(|own| own == value)).count()
    }
}
