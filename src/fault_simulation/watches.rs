//! One replica's watches. Each keeps its own order, and each lags by an amount of its own.

use std::collections::VecDeque;
use std::time::Duration;

use super::api_server::{ApiServer, Change};
use super::objects::START;
use super::policies::VARIANTS;
use crate::allocator::{Node, Uid};
use crate::controller::{Controller, PodChange, PodList, Watched};

#[derive(Clone, Copy)]
pub enum Kind {
    Pods,
    Nodes,
    Orders,
    Policy,
}

pub const KINDS: [Kind; 4] = [Kind::Pods, Kind::Nodes, Kind::Orders, Kind::Policy];

enum Message {
    Change(Change),
    Pods(Vec<PodChange>, u64),
    Nodes(Vec<Node>),
}

#[derive(Default)]
pub struct Watches {
    /// By [`Kind`], each message with the time at which it arrives.
    queues: [VecDeque<(Duration, Message)>; 4],
    /// The epoch in which they last listed.
    pub epoch: Option<u64>,
    /// Nothing arrives before then.
    stalled_until: [Duration; 4],
}

pub fn pod_list(pods: Vec<PodChange>, controller: &Controller) -> PodList {
    let mut list = PodList::default();
    pods.into_iter().for_each(|pod| list.push(pod, controller.ledger()));
    list
}

impl Watches {
    pub fn send(&mut self, change: &Change, arrival: Duration) {
        let kind = match change {
            Change::Pod(_) => Kind::Pods,
            Change::Node(..) => Kind::Nodes,
            Change::Orders(_) => Kind::Orders,
            Change::Policy(_) => Kind::Policy,
        };
        self.queues[kind as usize].push_back((arrival, Message::Change(change.clone())));
    }

    /// Drops what was under way, as when a watch expires, and starts again from a list.
    pub fn list(&mut self, kind: Kind, api: &ApiServer, arrival: Duration) {
        let list = match kind {
            Kind::Pods => Message::Pods(
                api.pods.values().map(|pod| pod.change.clone()).collect(),
                self.epoch.unwrap_or(0),
            ),
            Kind::Nodes => Message::Nodes(api.nodes.values().cloned().collect()),
            Kind::Orders => Message::Change(Change::Orders(api.orders.clone())),
            Kind::Policy => {
                Message::Change(Change::Policy(api.policies.last().map_or(0, |(_, index)| *index)))
            }
        };
        self.queues[kind as usize] = [(arrival, list)].into();
    }

    pub fn has_news_of(&self, uid: &Uid) -> bool {
        let is_news =
            |message: &Message| matches!(message, Message::Change(Change::Pod(pod)) if pod.uid == *uid);
        self.queues[Kind::Pods as usize].iter().any(|(_, message)| is_news(message))
    }

    pub fn stall(&mut self, kind: Kind, until: Duration) {
        self.stalled_until[kind as usize] = until;
    }

    /// Loses the news that a pod is gone, if such is under way. Only the audit can mend that.
    pub fn lose_a_deletion(&mut self, api: &ApiServer) {
        let is_deletion = |(_, message): &(Duration, Message)| matches!(message, Message::Change(Change::Pod(pod)) if !api.pods.contains_key(&*pod.uid.to_string()));
        let queue = &mut self.queues[Kind::Pods as usize];
        queue.iter().rposition(is_deletion).and_then(|index| queue.remove(index));
    }

    pub fn deliver(&mut self, controller: &mut Controller, now: Duration) {
        for (queue, stalled_until) in self.queues.iter_mut().zip(self.stalled_until) {
            while let Some((_, message)) =
                queue.pop_front_if(|(arrival, _)| now >= stalled_until.max(*arrival))
            {
                let watched = match message {
                    Message::Change(Change::Pod(pod)) => Watched::Pod(pod),
                    Message::Change(Change::Node(name, node)) => Watched::Node(name, node),
                    Message::Change(Change::Orders(orders)) => Watched::ClientOrders(orders.to_vec()),
                    Message::Change(Change::Policy(index)) => {
                        controller.watch(Watched::Installed(Some(START - Duration::from_hours(24))));
                        Watched::Policy(Some(VARIANTS[index].policy.clone()))
                    }
                    Message::Pods(pods, epoch) => Watched::Pods(pod_list(pods, controller), epoch),
                    Message::Nodes(nodes) => Watched::Nodes(nodes),
                };
                controller.watch(watched);
            }
        }
    }
}
