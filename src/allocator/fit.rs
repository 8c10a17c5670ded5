//! Where a pod, or a driver with its first executors, would fit on the nodes.

use super::model::{Name, Shape};
use super::nodes::{Host, Load, Nodes};
use crate::policy::Scoring;
use crate::resources::{Amount, Resources};

/// Leaves no host out of [`Nodes::ranked`].
const ANY: [Amount; 2] = [Amount::MIN; 2];
/// More kinds of ask than this that do not fit are searched for each time.
const MAX_LACKS: usize = 32;

/// The free CPU and memory without which a host cannot take such a pod.
fn floor(requests: &Resources) -> [Amount; 2] {
    [requests.cpu(), requests.memory()].map(|amount| if amount > 0 { amount } else { Amount::MIN })
}

/// A pod, and for a driver the executors that must fit with it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Gang {
    pub pod: Shape,
    pub executor: Shape,
    pub executors: u32,
}

impl Gang {
    pub fn single(pod: &Shape) -> Self {
        Self { pod: pod.clone(), executor: pod.clone(), executors: 0 }
    }

    pub fn total(&self) -> Resources {
        &self.pod.requests + &self.executor.requests.times(self.executors)
    }

    pub fn members(&self) -> impl Iterator<Item = &Shape> {
        std::iter::once(&self.pod).chain(std::iter::repeat_n(&self.executor, self.executors as usize))
    }
}

impl Nodes {
    /// All usable hosts, the emptiest first.
    pub fn emptiest(&self, partition: usize) -> impl Iterator<Item = (&Name, &Host)> {
        self.ranked(partition, Scoring::Spread, ANY)
    }

    pub fn find(&self, partition: usize, scoring: Scoring, shape: &Shape) -> Option<Name> {
        let mut hosts = self.ranked(partition, scoring, [shape.requests.cpu(), floor(&shape.requests)[1]]);
        hosts
            .find(|(_, host)| shape.requests.fits(&host.free) && host.admits(partition, shape))
            .map(|(name, _)| name.clone())
    }

    /// How many of the gang's executors fit beside its pod into each host's `room`, and the pod's
    /// node: the one where it displaces the fewest. `None` if the pod itself fits nowhere.
    pub fn arrange(
        &self,
        partition: usize,
        scoring: Scoring,
        gang: &Gang,
        room: fn(&Host) -> Resources,
    ) -> Option<(u32, Name)> {
        Self::arrange_on(self.ranked(partition, scoring, ANY), partition, gang, room)
    }

    /// How many of the gang's executors would fit beside its pod if no Spark pod were on the nodes.
    pub fn fitting_when_empty(&self, partition: usize, gang: &Gang) -> Option<u32> {
        self.arrange(partition, Scoring::Spread, gang, Host::size).map(|(count, _)| count)
    }

    fn arrange_on<'a>(
        hosts: impl Iterator<Item = (&'a Name, &'a Host)>,
        partition: usize,
        gang: &Gang,
        room: impl Fn(&Host) -> Resources,
    ) -> Option<(u32, Name)> {
        let (mut count, mut best) = (0_u64, None::<(u32, &Name)>);
        for (name, host) in hosts {
            let room = room(host);
            let takes_executors = gang.executors > 0 && host.admits(partition, &gang.executor);
            let fitting = |room: &Resources| {
                if takes_executors { gang.executor.requests.count_in(room).min(gang.executors) } else { 0 }
            };
            count += u64::from(fitting(&room));
            if gang.pod.requests.fits(&room) && host.admits(partition, &gang.pod) {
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

    /// Whether the free room holds this many such pods.
    fn has_room(&mut self, partition: usize, shape: &Shape, wanted: u32) -> bool {
        let is_harder = |(of, known, count): &(usize, Shape, u32)| {
            *of == partition
                && *count <= wanted
                && known.requests.fits(&shape.requests)
                && known.constraints == shape.constraints
        };
        if self.lacks.iter().any(is_harder) {
            return false;
        }
        let mut count = 0_u32;
        let has_room = self.ranked(partition, Scoring::Spread, floor(&shape.requests)).any(|(_, host)| {
            if host.admits(partition, shape) {
                count = count.saturating_add(shape.requests.count_in(&host.free));
            }
            count >= wanted
        });
        if !has_room && self.lacks.len() < MAX_LACKS {
            self.lacks.push((partition, shape.clone(), count + 1));
        }
        has_room
    }

    /// A node for each member of the gang, if all fit now. Nothing stays reserved.
    pub fn plan(&mut self, partition: usize, scoring: Scoring, gang: &Gang) -> Option<Vec<Name>> {
        let (pod, executor) = (&gang.pod.requests, &gang.executor.requests);
        if !self.has_room(partition, &gang.executor, gang.executors.max(1)) {
            return None;
        }
        if gang.executors == 0 {
            return Some(vec![self.find(partition, scoring, &gang.pod)?]);
        }
        let hosts = self.ranked(partition, scoring, floor(&pod.min(executor)));
        let arranged = Self::arrange_on(hosts, partition, gang, |host| host.free.clone());
        let (_, first) = arranged.filter(|(count, _)| *count == gang.executors)?;
        self.charge(&first, Load::Reserved, pod, 1);
        let (mut taken, mut nodes, mut left) =
            (vec![(first.clone(), pod.clone())], vec![first], gang.executors);
        while left > 0
            && let Some(node) = self.find(partition, scoring, &gang.executor)
        {
            // Under `pack`, a node that is chosen once stays the choice until it is full.
            let host = self.get(&node).filter(|_| scoring == Scoring::Pack);
            let count = host.map_or(1, |host| executor.count_in(&host.free).clamp(1, left));
            self.charge(&node, Load::Reserved, &executor.times(count), 1);
            nodes.extend(std::iter::repeat_n(node.clone(), count as usize));
            taken.push((node, executor.times(count)));
            left -= count;
        }
        taken.iter().for_each(|(node, room)| self.charge(node, Load::Reserved, room, -1));
        (left == 0).then_some(nodes)
    }

    /// The places where a gang that does not fit now is closest to fitting.
    pub fn earmark(&self, partition: usize, gang: &Gang) -> Vec<(Name, Resources)> {
        let Some((_, first)) = self.arrange(partition, Scoring::Spread, gang, Host::size) else {
            return Vec::new();
        };
        let mut marks = vec![(first.clone(), gang.pod.requests.clone())];
        let mut left = gang.executors;
        for (name, host) in
            self.emptiest(partition).filter(|(_, host)| host.admits(partition, &gang.executor))
        {
            if left == 0 {
                break;
            }
            let room = if *name == first { &host.size() - &gang.pod.requests } else { host.size() };
            let count = gang.executor.requests.count_in(&room).min(left);
            marks.push((name.clone(), gang.executor.requests.times(count)));
            left -= count;
        }
        marks
    }
}
