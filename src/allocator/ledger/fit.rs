//! Where a pod, or a driver with its first executors, would fit on the nodes.

use super::ask::Gang;
use super::nodes::{Load, NodeEntry, Nodes};
use crate::allocator::model::{Name, Shape, SpotUse};
use crate::policy::Scoring;
use crate::resources::{Amount, Resources};

/// A floor that leaves no node out of [`Nodes::ranked`].
const ANY: [Amount; 2] = [Amount::MIN; 2];
/// At most this many failed searches are remembered.
const MAX_MISFITS: usize = 32;

/// The free CPU and memory without which a node cannot take such a pod.
fn floor(requests: &Resources) -> [Amount; 2] {
    [requests.cpu(), requests.memory()].map(|amount| if amount > 0 { amount } else { Amount::MIN })
}

/// Pods that keep apart need a node each, whatever their queue prefers.
fn scoring_for(shape: &Shape, scoring: Scoring) -> Scoring {
    if shape.constraints.keeps_apart { Scoring::Spread } else { scoring }
}

impl Nodes {
    /// All usable nodes, the emptiest first.
    pub fn emptiest(&self, partition: usize) -> impl Iterator<Item = (&Name, &NodeEntry)> {
        self.ranked(partition, Scoring::Spread, ANY)
    }

    /// The node that `scoring` prefers among those with room for such a pod, and of the kind that it
    /// favours if one of those has room.
    pub fn find(&self, partition: usize, scoring: Scoring, shape: &Shape) -> Option<Name> {
        let least = [shape.requests.cpu(), floor(&shape.requests)[1]];
        let mut suitable = self
            .ranked(partition, scoring_for(shape, scoring), least)
            .filter(|(_, entry)| shape.requests.fits(&entry.free) && entry.admits(partition, shape));
        let is_favoured =
            |(_, entry): &(&Name, &NodeEntry)| shape.constraints.placement.favours(entry.is_spot);
        let first = suitable.next()?;
        let has_better = !is_favoured(&first) && self.partition(partition).spot_nodes > 0;
        Some(has_better.then(|| suitable.find(is_favoured)).flatten().unwrap_or(first).0.clone())
    }

    pub fn with_room_for<'a>(&'a self, partition: usize, shape: &'a Shape) -> impl Iterator<Item = &'a Name> {
        let entries = self.ranked(partition, Scoring::Pack, floor(&shape.requests));
        entries
            .filter(move |(_, entry)| shape.requests.fits(&entry.free) && entry.admits(partition, shape))
            .map(|(name, _)| name)
    }

    /// Whether the whole gang fits into the room that is free now.
    pub fn has_free_room(&self, partition: usize, gang: &Gang) -> bool {
        let entries =
            self.ranked(partition, Scoring::Spread, floor(&gang.pod.requests.min(&gang.executor.requests)));
        Self::arrange_on(entries, partition, gang, |entry| entry.free.clone())
            .is_some_and(|(count, _)| count == gang.executors)
    }

    /// How many of the gang's executors fit beside its pod into each node's `room`, and the pod's
    /// node: the one where it displaces the fewest. `None` if the pod itself fits nowhere.
    fn arrange(
        &self,
        partition: usize,
        gang: &Gang,
        room: fn(&NodeEntry) -> Resources,
    ) -> Option<(u32, Name)> {
        Self::arrange_on(self.emptiest(partition), partition, gang, room)
    }

    /// Whether the whole gang fits into the nodes' `room`.
    pub fn fits(&self, partition: usize, gang: &Gang, room: fn(&NodeEntry) -> Resources) -> bool {
        self.arrange(partition, gang, room).is_some_and(|(count, _)| count == gang.executors)
    }

    /// How many of the gang's executors would fit beside its pod if no Spark pod were on the nodes.
    pub fn fitting_when_empty(&self, partition: usize, gang: &Gang) -> Option<u32> {
        self.arrange(partition, gang, |entry| entry.size.clone()).map(|(count, _)| count)
    }

    fn arrange_on<'a>(
        entries: impl Iterator<Item = (&'a Name, &'a NodeEntry)>,
        partition: usize,
        gang: &Gang,
        room: impl Fn(&NodeEntry) -> Resources,
    ) -> Option<(u32, Name)> {
        let (mut count, mut best) = (0_u64, None::<(u32, &Name)>);
        for (name, entry) in entries {
            let room = room(entry);
            let takes_executors = gang.executors > 0 && entry.admits(partition, &gang.executor);
            let fitting = |room: &Resources| {
                if takes_executors { gang.executor.requests.count_in(room).min(gang.executors) } else { 0 }
            };
            count += u64::from(fitting(&room));
            if gang.pod.requests.fits(&room) && entry.admits(partition, &gang.pod) {
                let displaced = fitting(&room) - fitting(&(&room - &gang.pod.requests));
                best = best.filter(|(fewest, _)| *fewest <= displaced).or(Some((displaced, name)));
            }
            if let Some((_, name)) =
                best.filter(|(displaced, _)| count - u64::from(*displaced) >= u64::from(gang.executors))
            {
                return Some((gang.executors, name.clone()));
            }
        }
        best.map(|(displaced, name)| ((count - u64::from(displaced)) as u32, name.clone()))
    }

    /// How many such pods the free room holds. The count stops once it has reached `wanted`.
    pub fn count_free(&self, partition: usize, shape: &Shape, wanted: u32) -> u32 {
        let mut count = 0_u32;
        for (_, entry) in self.ranked(partition, Scoring::Spread, floor(&shape.requests)) {
            if entry.admits(partition, shape) {
                count = count.saturating_add(shape.requests.count_in(&entry.free));
            }
            if count >= wanted {
                break;
            }
        }
        count
    }

    /// Whether the free room holds this many such pods.
    fn has_room(&mut self, partition: usize, shape: &Shape, wanted: u32) -> bool {
        let is_harder = |(of, known, count): &(usize, Shape, u32)| {
            *of == partition
                && *count <= wanted
                && known.requests.fits(&shape.requests)
                && known.constraints == shape.constraints
        };
        if self.misfits.iter().any(is_harder) {
            return false;
        }
        let count = self.count_free(partition, shape, wanted);
        let has_room = count >= wanted;
        if !has_room && self.misfits.len() < MAX_MISFITS {
            self.misfits.push((partition, shape.clone(), count + 1));
        }
        has_room
    }

    /// A node for each member of the gang, if all fit now. Nothing stays reserved.
    pub fn place(&mut self, partition: usize, scoring: Scoring, gang: &Gang) -> Option<Vec<Name>> {
        let (pod, executor) = (&gang.pod.requests, &gang.executor.requests);
        if !self.has_room(partition, &gang.executor, gang.executors.max(1)) {
            return None;
        }
        if gang.executors == 0 {
            return Some(vec![self.find(partition, scoring, &gang.pod)?]);
        }
        let arrange = |gang: &Gang| {
            let entries =
                self.ranked(partition, scoring_for(&gang.executor, scoring), floor(&pod.min(executor)));
            let arranged = Self::arrange_on(entries, partition, gang, |entry| entry.free.clone());
            arranged.filter(|(count, _)| *count == gang.executors)
        };
        let on_demand = (gang.pod.constraints.placement.spot == SpotUse::Avoid).then(|| Gang {
            pod: gang.pod.placed(|placement| placement.spot = SpotUse::Never),
            ..gang.clone()
        });
        let (_, first) = on_demand.as_ref().and_then(arrange).or_else(|| arrange(gang))?;
        self.charge(&first, Load::Reserved, pod, 1);
        let (mut taken, mut nodes, mut left) =
            (vec![(first.clone(), pod.clone())], vec![first], gang.executors);
        while left > 0
            && let Some(node) = self.find(partition, scoring, &gang.executor)
        {
            // Under `pack`, a node that is chosen once stays the choice until it is full.
            let entry = self.get(&node).filter(|_| scoring_for(&gang.executor, scoring) == Scoring::Pack);
            let count = entry.map_or(1, |entry| executor.count_in(&entry.free).clamp(1, left));
            self.charge(&node, Load::Reserved, &executor.times(count), 1);
            nodes.extend(std::iter::repeat_n(node.clone(), count as usize));
            taken.push((node, executor.times(count)));
            left -= count;
        }
        taken.iter().for_each(|(node, room)| self.charge(node, Load::Reserved, room, -1));
        (left == 0).then_some(nodes)
    }

    /// The nodes on which a gang that does not fit now is closest to fitting, with its room on each.
    pub fn closest_fit(&self, partition: usize, gang: &Gang) -> Vec<(Name, Resources)> {
        let Some((_, first)) = self.arrange(partition, gang, |entry| entry.size.clone()) else {
            return Vec::new();
        };
        let mut places = vec![(first.clone(), gang.pod.requests.clone())];
        let mut left = gang.executors;
        for (name, entry) in
            self.emptiest(partition).filter(|(_, entry)| entry.admits(partition, &gang.executor))
        {
            if left == 0 {
                break;
            }
            let room = if *name == first { &entry.size - &gang.pod.requests } else { entry.size.clone() };
            let count = gang.executor.requests.count_in(&room).min(left);
            places.push((name.clone(), gang.executor.requests.times(count)));
            left -= count;
        }
        places
    }
}
