//! The pods that have gone lately, for which kube-scheduler may still call.

use std::time::Duration;

use foldhash::HashSet;

use crate::allocator::model::{Time, Uid};

/// A late extender call for a pod that is gone can come this long after.
const DEPARTED_LINGERS: Duration = Duration::from_mins(1);
/// Past this many in that time, older ones are forgotten early.
pub const MAX_DEPARTED: usize = 50_000;

/// A pod is remembered for at least [`DEPARTED_LINGERS`], and at most twice as long.
#[derive(Debug, Default)]
pub struct Departed {
    recent: HashSet<Uid>,
    recent_since: Time,
    earlier: HashSet<Uid>,
}

impl Departed {
    pub fn insert(&mut self, uid: &Uid, now: Time) {
        self.expire(now);
        self.recent.insert(uid.clone());
    }

    pub fn contains(&self, uid: &Uid) -> bool {
        self.recent.contains(uid) || self.earlier.contains(uid)
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.recent.is_empty() && self.earlier.is_empty()
    }

    pub fn expire(&mut self, now: Time) {
        if self.recent.len() >= MAX_DEPARTED || now >= self.recent_since + DEPARTED_LINGERS {
            (self.earlier, self.recent_since) = (std::mem::take(&mut self.recent), now);
        }
    }
}
