//! The orders and resizes that the leader has allowed, and that its watch has yet to show.
//!
//! The ledger keeps their room for only 10 s, since the API server may never store them. So one that
//! has not shown is looked up before then. If it was stored, the watch has stalled.

use std::collections::BTreeMap;
use std::time::Duration;

use super::calls::{Answer, Caller, Outbox, Reply};
use super::clock::Now;
use crate::allocator::{Allocator, Amendment, AppKey, Pod, Uid};
use crate::resources::Resources;
use crate::spark::{observe, pod};

const LOOK_UP_AFTER: Duration = Duration::from_secs(6);
pub const GIVE_UP_AFTER: Duration = Duration::from_secs(9);
/// A stored change shows within milliseconds, so only a flood of calls to the webhook comes near this.
const MOST_PENDING: usize = 256;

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
struct Pending {
    pod: Uid,
    change: Change,
    allowed_at: Duration,
    is_looked_up: bool,
}

#[derive(Debug, Default)]
pub struct AllowedChanges {
    pending: BTreeMap<u64, Pending>,
    last_id: u64,
}

impl AllowedChanges {
    pub fn add(&mut self, pod: Uid, change: Change, now: Now) {
        self.last_id += 1;
        self.pending
            .insert(self.last_id, Pending { pod, change, allowed_at: now.steady, is_looked_up: false });
    }

    /// Whether further changes have to be refused for now.
    pub fn is_full(&self) -> bool {
        self.pending.len() >= MOST_PENDING
    }

    /// Whether this pod may carry an order that the watch has not shown.
    pub fn may_carry_order(&self, pod: &Uid) -> bool {
        self.pending
            .values()
            .any(|pending| pending.pod == *pod && matches!(pending.change, Change::Order(..)))
    }

    /// The latest order to this application that may be stored already.
    pub fn last_order(&self, app: &AppKey) -> Option<&Amendment> {
        let orders = self.pending.values().filter_map(|pending| match &pending.change {
            Change::Order(key, amendment) if key == app => Some(amendment),
            _ => None,
        });
        orders.max_by_key(|amendment| amendment.at)
    }

    /// Returns how many changes the ledger has missed, or may have.
    pub fn poll(&mut self, ledger: &Allocator, outbox: &mut Outbox, now: Now) -> usize {
        self.pending.retain(|id, pending| {
            let Some(pod) = ledger.pod(&pending.pod).filter(|pod| !pending.change.shows_on(pod)) else {
                return false;
            };
            if now.steady >= pending.allowed_at + LOOK_UP_AFTER && !pending.is_looked_up {
                outbox.read_pod(Caller::AllowedChanges(*id), &pod.job.namespace, &pod.name);
                pending.is_looked_up = true;
            }
            true
        });
        self.pending.values().filter(|pending| now.steady >= pending.allowed_at + GIVE_UP_AFTER).count()
    }

    /// Forgets a change that is shown not to be stored.
    pub fn handle(&mut self, id: u64, answer: Answer) {
        if let (Some(pending), Ok(Reply::Pod(Some(found)))) = (self.pending.get(&id), answer)
            && let Some(role) = pod::role(&found)
            && !pending.change.shows_on(&observe::spark_pod(&found, role, None))
        {
            self.pending.remove(&id);
        }
    }
}
