//! Whether a pod would be within its limits if a node were added for it.
//!
//! Without `scalesTo`, a percentage is of the nodes that exist. So each pod is checked on a partition
//! that has grown by just what it and the pods before it need.

use foldhash::HashMap;

use super::apps::{Grown, check_driver_share, check_running_apps};
use super::users::check_user_limit;
use crate::allocator::ledger::{App, Ledger, QueueId, ROOT, Stage};
use crate::allocator::model::Name;
use crate::resources::{Amount, Resources};

/// Stands for a size that no cluster reaches.
const ANY_SIZE: Amount = 1 << 60;

/// What the pods that wait for new nodes in one partition will take once they are granted.
pub struct Coming<'a> {
    ledger: &'a Ledger,
    partition: usize,
    by_queue: HashMap<QueueId, Sum>,
    by_user: HashMap<(QueueId, &'a Name), Sum>,
}

#[derive(Default, Clone)]
struct Sum {
    requests: Resources,
    /// The applications that have yet to pass `maxRunningApps`.
    apps: i64,
    /// The drivers that have yet to pass `maxDriverShare`.
    drivers: Resources,
}

impl<'a> Coming<'a> {
    pub fn new(ledger: &'a Ledger, partition: usize) -> Self {
        Self { ledger, partition, by_queue: HashMap::default(), by_user: HashMap::default() }
    }

    pub fn add(&mut self, app: &'a App, requests: &Resources) {
        for id in self.ledger.queues().upward(app.leaf) {
            let of_user = self.by_user.entry((id, &app.job.user)).or_default();
            for sum in [self.by_queue.entry(id).or_default(), of_user] {
                sum.requests += requests;
                sum.apps += i64::from(app.stage == Stage::Accepted && !app.is_client());
                sum.drivers += &app.pods.driver_size.times(app.stage != Stage::Active);
            }
        }
    }

    /// The guarantee of the application's leaf queue once there are nodes for these requests too.
    pub fn guarantee_with(&self, app: &App, requests: &Resources) -> Resources {
        self.ledger.queues().bounds_at(app.leaf, self.partition, &self.size_with(requests)).guarantee
    }

    pub fn in_leaf(&self, app: &App) -> Resources {
        self.in_queue(app.leaf).requests
    }

    fn in_queue(&self, id: QueueId) -> Sum {
        self.by_queue.get(&id).cloned().unwrap_or_default()
    }

    fn of_user(&self, id: QueueId, app: &App) -> Sum {
        self.by_user.get(&(id, &app.job.user)).cloned().unwrap_or_default()
    }

    /// Whether every limit lets the application have `requests` too. A user may pass the user limit by
    /// one pod, so `before_last` leaves that out.
    pub fn allows(&self, app: &App, requests: &Resources, before_last: &Resources) -> bool {
        let ledger = self.ledger;
        if !self.is_within_maximums(app, requests) {
            return false;
        }
        let for_user = &self.of_user(app.leaf, app).requests + before_last;
        let more_apps = |id| (self.in_queue(id).apps, self.of_user(id, app).apps);
        let is_within_driver_share = || {
            let (size, drivers) = (self.size_with(requests), &self.in_queue(app.leaf).drivers);
            let by = &(&size - &ledger.account(ROOT, self.partition).bounds.maximum);
            // Dividing a partition anew is slow, and a driver that passes today also passes on more nodes.
            let passes =
                |bounds| check_driver_share(ledger, app, Some(Grown { bounds, by, drivers })).is_ok();
            let grown;
            passes(&ledger.account_of(app).bounds) || {
                grown = ledger.queues().bounds_at(app.leaf, self.partition, &size);
                passes(&grown)
            }
        };
        check_user_limit(ledger, app, &for_user).is_ok()
            && (app.stage != Stage::Accepted || check_running_apps(ledger, app, more_apps).is_ok())
            && (app.stage == Stage::Active || is_within_driver_share())
    }

    /// Checks `maxCapacity` and `scalesTo` alone.
    pub fn is_within_maximums(&self, app: &App, requests: &Resources) -> bool {
        let (ledger, queues) = (self.ledger, self.ledger.queues());
        let (counted, name) =
            (ledger.policy().counted(requests), &ledger.policy().partitions[self.partition].name);
        let mut maximum = self.size_with(requests);
        // A percentage of nothing would never let a partition have its first node.
        let (today, is_first) =
            (&ledger.account(ROOT, self.partition).bounds.maximum, self.by_queue.is_empty());
        for (resource, _) in counted.iter().filter(|(resource, _)| is_first && today.get(resource) == 0) {
            maximum.set(resource, if self.has_ceiling(resource) { 0 } else { ANY_SIZE });
        }
        queues.upward(app.leaf).collect::<Vec<_>>().into_iter().rev().all(|id| {
            if id != ROOT {
                maximum = queues[id].share(name).map(|share| share.maximum(&maximum)).unwrap_or_default();
            }
            let account = ledger.account(id, self.partition);
            counted.fits(&(&(&(&maximum - &account.used) - &account.reserved) - &self.in_queue(id).requests))
        })
    }

    fn has_ceiling(&self, resource: &str) -> bool {
        self.ledger.scales_to(self.partition).is_some_and(|ceiling| ceiling.get(resource) > 0)
    }

    /// The size of the partition once it has nodes for these requests too.
    fn size_with(&self, requests: &Resources) -> Resources {
        let root = self.ledger.account(ROOT, self.partition);
        let today = root.bounds.maximum.max(&(&root.used + &root.reserved));
        let grown = &(&today + &self.in_queue(ROOT).requests) + requests;
        let size = |(name, grown)| {
            (name, if self.has_ceiling(name) { root.bounds.maximum.get(name) } else { grown })
        };
        grown.iter().map(size).collect()
    }
}
