//! What is known of one partition's autoscaler. Sparkyard never talks to it, and only sees whether
//! nodes come while pods ask for them.

use std::time::Duration;

use crate::allocator::model::Time;

/// How many probes there may be before any node has come, and how many kinds of them.
const FIRST_PROBES: usize = 4;
const FIRST_KINDS: usize = 8;
/// Each node that comes multiplies their number by four, up to this.
pub const MOST_PROBES: usize = 1024;
/// Nodes that come closer together than this may be one act of an administrator.
const SEPARATE_ANSWERS: Duration = Duration::from_secs(5);
/// Where no autoscaler has shown itself, one driver in this time may start before its executors have room.
const EARLY_DRIVER_EVERY: Duration = Duration::from_hours(1);

#[derive(Debug, Default)]
pub struct Autoscaler {
    nodes: usize,
    /// Since when probes have lacked nodes and none has come.
    unanswered_since: Option<Time>,
    had_probes: bool,
    /// The nodes that have come for probes since it last failed to deliver: how many, and when the first did.
    delivered: Option<(u32, Time)>,
    is_proven: bool,
    is_exhausted: bool,
    /// Whether the policy's `scalesTo` says that it can add nodes.
    is_below_ceiling: bool,
    /// When the latest batch of probes began, and how many it has had.
    batch: (Time, usize),
    last_early_driver: Option<Time>,
}

/// One round's view of a partition.
pub struct Sighting {
    pub nodes: usize,
    pub has_probes: bool,
    /// Whether some probe lacks a node, and is not one that no node of today's kinds could take.
    pub needs_usual_node: bool,
    pub is_below_ceiling: bool,
}

impl Autoscaler {
    pub fn observe(&mut self, seen: &Sighting, patience: Duration, now: Time) {
        let added = seen.nodes.saturating_sub(std::mem::replace(&mut self.nodes, seen.nodes));
        if std::mem::replace(&mut self.had_probes, seen.has_probes) && added > 0 {
            let (count, first) = self.delivered.unwrap_or((0, now));
            self.delivered = Some((count.saturating_add(added as u32), first));
            self.is_proven |= now >= first + SEPARATE_ANSWERS;
            (self.unanswered_since, self.last_early_driver, self.batch) = (None, None, (now, 0));
        }
        self.unanswered_since = seen.needs_usual_node.then(|| self.unanswered_since.unwrap_or(now));
        self.is_exhausted = self.unanswered_since.is_some_and(|since| now >= since + patience);
        if self.is_exhausted {
            (self.delivered, self.is_proven) = (None, false);
        }
        self.is_below_ceiling = seen.is_below_ceiling;
        if now >= self.batch.0 + Self::caution(patience) {
            self.batch = (now, 0);
        }
    }

    /// How long steps are apart that would be of no use without an autoscaler.
    pub fn caution(patience: Duration) -> Duration {
        patience / 6
    }

    /// Whether a pod that asks for a node can count on one.
    pub fn expects_nodes(&self) -> bool {
        !self.is_exhausted && (self.is_proven || self.is_below_ceiling)
    }

    pub fn has_delivered(&self) -> bool {
        self.delivered.is_some()
    }

    pub fn is_exhausted(&self) -> bool {
        self.is_exhausted
    }

    /// How many probes there may be at a time.
    pub fn window(&self) -> usize {
        match self.delivered {
            _ if self.is_below_ceiling && !self.is_exhausted => MOST_PROBES,
            Some((nodes, _)) => (FIRST_PROBES << (2 * nodes.min(8))).min(MOST_PROBES),
            None => FIRST_PROBES,
        }
    }

    /// How many kinds of probe there may be. The first of each kind may pass the window.
    pub fn kinds(&self) -> usize {
        self.window().max(FIRST_KINDS)
    }

    /// How many more probes may go out now. A probe that gets room which came free is soon replaced, so
    /// without this every pod of a busy, fixed cluster would cost kube-scheduler several attempts.
    pub fn allowance(&self) -> usize {
        if self.expects_nodes() { usize::MAX } else { self.kinds().saturating_sub(self.batch.1) }
    }

    pub fn note_probes(&mut self, count: usize) {
        self.batch.1 += count;
        self.had_probes |= count > 0;
    }

    pub fn allows_early_driver(&self, now: Time) -> bool {
        self.last_early_driver.is_none_or(|last| now >= last + EARLY_DRIVER_EVERY)
    }

    pub fn note_early_driver(&mut self, now: Time) {
        self.last_early_driver = Some(now);
    }
}
