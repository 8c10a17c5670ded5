//! The orders and resizes that the leader has allowed, and that its watch has yet to show.
//!
//! The ledger keeps their room for only 10 s, since the API server may never store them. So one that
//! stays unseen is looked up before then. If it was stored, the watch has stalled.

use std::collections::BTreeMap;
use std::time::Duration;

use super::calls::{Answer, Caller, Outbox, Reply};
use super::clock::Now;
use crate::allocator::{Allocator, Amendment, AppKey, Pod, Uid};
use crate::resources::Resources;
use crate::spark::{observe, pod};

const LOOK_UP_AFTER: Duration = Duration::from_secs(6);
const GIVE_UP_AFTER: Duration = Duration::from_secs(9);

#[derive(Debug)]
pub enum Change {
    Order(AppKey, Amendment),
    Resize(Resources),
}

impl Change {
    fn shows_on(&self, pod: &Pod) -> bool {
        match self {
            Self::Order(_, amendment) => pod.job.amended_at() >= Some(amendment.at),
            Self::Resize(requests) => requests.fits(&pod.shape.requests),
        }
    }
}

#[derive(Debug)]
struct Unseen {
    pod: Uid,
    change: Change,
    allowed_at: Duration,
    is_looked_up: bool,
}

#[derive(Debug, Default)]
pub struct AllowedChanges {
    unseen: BTreeMap<u64, Unseen>,
    last_id: u64,
}

impl AllowedChanges {
    pub fn add(&mut self, pod: Uid, change: Change, now: Now) {
        self.last_id += 1;
        self.unseen.insert(self.last_id, Unseen { pod, change, allowed_at: now.steady, is_looked_up: false });
    }

    /// The latest order to this application that may be stored already.
    pub fn last_order(&self, app: &AppKey) -> Option<&Amendment> {
        let orders = self.unseen.values().filter_map(|unseen| match &unseen.change {
            Change::Order(key, amendment) if key == app => Some(amendment),
            _ => None,
        });
        orders.max_by_key(|amendment| amendment.at)
    }

    /// Returns how many changes the ledger has missed, or may have.
    pub fn poll(&mut self, ledger: &Allocator, outbox: &mut Outbox, now: Now) -> usize {
        self.unseen.retain(|id, unseen| {
            let Some(pod) = ledger.pod(&unseen.pod).filter(|pod| !unseen.change.shows_on(pod)) else {
                return false;
            };
            if now.steady >= unseen.allowed_at + LOOK_UP_AFTER && !unseen.is_looked_up {
                outbox.read_pod(Caller::AllowedChanges(*id), &pod.job.namespace, &pod.name);
                unseen.is_looked_up = true;
            }
            true
        });
        self.unseen.values().filter(|unseen| now.steady >= unseen.allowed_at + GIVE_UP_AFTER).count()
    }

    /// Forgets a change that is shown not to be stored.
    pub fn handle(&mut self, id: u64, answer: Answer) {
        if let (Some(unseen), Ok(Reply::Pod(Some(found)))) = (self.unseen.get(&id), answer)
            && let Some(role) = pod::role(&found)
            && !unseen.change.shows_on(&observe::spark_pod(&found, role, None))
        {
            self.unseen.remove(&id);
        }
    }
}
