//! The pods that have gone lately, for which kube-scheduler may still call.

use std::collections::VecDeque;
use std::time::Duration;

use foldhash::HashMap;

use crate::allocator::model::{Time, Uid};

/// A late extender call for a pod that is gone can come this long after.
const DEPARTED_LINGERS: Duration = Duration::from_mins(1);
/// Past this many in that time, the oldest are forgotten early.
pub const MAX_DEPARTED: usize = 50_000;

#[derive(Debug, Default)]
pub struct Departed {
    since: HashMap<Uid, Time>,
    in_order: VecDeque<(Time, Uid)>,
}

impl Departed {
    pub fn insert(&mut self, uid: &Uid, now: Time) {
        self.since.insert(uid.clone(), now);
        self.in_order.push_back((now, uid.clone()));
        self.expire(now);
    }

    pub fn contains(&self, uid: &Uid) -> bool {
        self.since.contains_key(uid)
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.since.is_empty() && self.in_order.is_empty()
    }

    pub fn expire(&mut self, now: Time) {
        let is_due = |line: &VecDeque<(Time, Uid)>| {
            line.len() > MAX_DEPARTED
                || line.front().is_some_and(|(since, _)| now >= *since + DEPARTED_LINGERS)
        };
        while is_due(&self.in_order)
            && let Some((since, uid)) = self.in_order.pop_front()
        {
            if self.since.get(&uid) == Some(&since) {
                self.since.remove(&uid);
            }
        }
    }
}
