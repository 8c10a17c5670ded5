//! The limits on queues, users and drivers, as YARN's CapacityScheduler works them out.

use std::cmp::Reverse;

use super::Allocator;
use super::accounts::Account;
use super::app::App;
use super::model::Name;
use super::queues::{Origin, QueueId, ROOT};
use super::scale::Scale;
use super::wait::Wait;
use crate::policy::{DriverPreemption, MinExecutors, PreemptionMode};
use crate::resources::{PODS, Resources};

fn times_rounded_up(amounts: &Resources, factor: f64) -> Resources {
    amounts.map(|amount| -crate::resources::scale(-amount, factor))
}

/// Where a queue stands among its siblings: the lower goes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Precedence {
    has_no_guarantee: bool,
    is_served: bool,
    priority: Reverse<i32>,
    /// These two are the bits of floats that are not negative, which sort as the floats do.
    fill: u64,
    guarantee: Reverse<u64>,
}

/// What a user has in a queue, and the limits on that.
pub(super) struct UserRoom<'a> {
    scale: Scale<'a>,
    used: Resources,
    /// The limit that the user is over already, and its key.
    passed: Option<(&'static str, Resources)>,
    ceiling: Option<Resources>,
}

impl UserRoom<'_> {
    /// The limit that bars the user from having `more` on top of what is charged.
    fn bar(&self, more: &Resources) -> Option<(&'static str, &Resources)> {
        // The shared limit rises as a user grows, so only the fixed one can bar what is yet to come.
        let is_passed = |ceiling: &&Resources| {
            !more.is_zero() && self.scale.compare(&(&self.used + more), ceiling).is_gt()
        };
        let ceiling = self.ceiling.as_ref().filter(is_passed).map(|ceiling| ("userLimitFactor", ceiling));
        ceiling.or(self.passed.as_ref().map(|(key, limit)| (*key, limit)))
    }
}

/// The limits of one leaf's users, each worked out once for as long as the ledger stands still.
#[derive(Default)]
pub(super) struct UserRooms<'a>(foldhash::HashMap<&'a Name, Option<UserRoom<'a>>>);

impl<'a> UserRooms<'a> {
    pub fn allow(&mut self, ledger: &'a Allocator, app: &'a App, more: &Resources) -> bool {
        !ledger.has_user_limit(app) || {
            let room = self.0.entry(&app.job.user).or_insert_with(|| ledger.user_room(app));
            room.as_ref().is_none_or(|room| room.passed.is_none() && room.bar(more).is_none())
        }
    }
}

impl Allocator {
    pub(super) fn account(&self, queue: QueueId, partition: usize) -> &Account {
        &self.queues[queue].accounts[partition]
    }

    pub(super) fn scale(&self, partition: usize) -> Scale<'_> {
        Scale { policy: &self.policy, size: &self.account(ROOT, partition).bounds.maximum }
    }

    pub(super) fn is_autoscaled(&self, partition: usize) -> bool {
        self.policy.partitions[partition].scales_to.is_some()
    }

    /// What a queue's own maximum still leaves.
    ///
    /// Pods on a cordoned node stay charged, though the node no longer adds to the partition. A
    /// queue with no cap on its path is credited for them, or draining a node would idle the others.
    pub(super) fn own_headroom(&self, queue: QueueId, partition: usize) -> Resources {
        let account = self.account(queue, partition);
        let headroom = &(&account.bounds.maximum - &account.used) - &account.promised;
        if self.is_autoscaled(partition)
            || self.queues.upward(queue).any(|id| self.account(id, partition).has_cap)
        {
            return headroom;
        }
        &headroom + &(&self.account(ROOT, partition).placed - &self.nodes.pools[partition].spark)
    }

    /// The nearest cap, or else the partition's size, that `ask` would pass.
    pub(super) fn check_headroom(&self, app: &App, ask: &Resources) -> Result<(), Wait> {
        let ask = self.policy.counted(ask);
        for id in
            self.queues.upward(app.leaf).filter(|id| *id == ROOT || self.account(*id, app.partition).has_cap)
        {
            if let Some(resource) = ask.lacking(&self.own_headroom(id, app.partition)).next() {
                let (needs, limit) =
                    (ask.portion(resource), self.account(id, app.partition).bounds.maximum.portion(resource));
                return Err(match id {
                    ROOT => {
                        Wait::ClusterFull { queue: self.queues[app.leaf].path.clone(), needs, size: limit }
                    }
                    _ => Wait::QueueFull { queue: self.queues[id].path.clone(), needs, limit },
                });
            }
        }
        Ok(())
    }

    pub(super) fn precedence(&self, id: QueueId, partition: usize) -> Precedence {
        let (queue, account, scale) = (&self.queues[id], self.account(id, partition), self.scale(partition));
        let (guarantee, priority) = match (queue.origin, queue.parent) {
            // It stands in line like an average sibling: with no guarantee it might never drain.
            (Origin::Draining, Some(parent)) => {
                let siblings = self.queues[parent].children.len() as f64;
                (scale.share(&self.account(parent, partition).bounds.guarantee) / siblings, 0)
            }
            _ => (scale.share(&scale.whole(&account.bounds.guarantee)), queue.spec.priority),
        };
        let used = scale.share(&account.used);
        let fill = if guarantee > 0.0 {
            used / guarantee.max(scale.share(&self.policy.minimum_allocation))
        } else {
            used
        };
        Precedence {
            has_no_guarantee: guarantee <= 0.0,
            is_served: fill >= 1.0,
            priority: Reverse(priority),
            // Rounded, so that equal fills tie however the division falls.
            fill: (fill * 1e9).round().abs().to_bits(),
            guarantee: Reverse(guarantee.abs().to_bits()),
        }
    }

    /// What `userLimitFactor` allows a user before weights, if it limits anything.
    fn user_cap(&self, app: &App) -> Option<Resources> {
        let (guarantee, scale) =
            (&self.account(app.leaf, app.partition).bounds.guarantee, self.scale(app.partition));
        let factor = self.settings(app).user_limit_factor.filter(|_| scale.share(guarantee) > 0.0)?;
        let base = scale.larger(scale.whole(guarantee), self.policy.minimum_allocation.clone());
        Some(scale.whole(&base.scaled(factor)))
    }

    /// The most that `userLimitFactor` ever lets this application's user have.
    pub(super) fn user_ceiling(&self, app: &App) -> Option<Resources> {
        Some(
            self.scale(app.partition)
                .round_up(&self.user_cap(app)?)
                .scaled(self.settings(app).user_weight(&app.job.user)),
        )
    }

    /// A user is held only once over the limit, so may pass it by one pod, as in YARN. `more` is
    /// what the user is about to have on top of what is charged.
    pub(super) fn check_user_limit(&self, app: &App, more: &Resources) -> Result<(), Wait> {
        let Some(room) = self.user_room(app) else { return Ok(()) };
        let Some((key, limit)) = room.bar(more) else { return Ok(()) };
        Err(Wait::UserLimit {
            queue: self.queues[app.leaf].path.clone(),
            user: app.job.user.clone(),
            key,
            limit: limit.portion(room.scale.dominant(&(&room.used + more)).1),
        })
    }

    fn has_user_limit(&self, app: &App) -> bool {
        let settings = self.settings(app);
        settings.user_limit_factor.is_some()
            || settings.min_user_share < 1.0
            || settings.user_weight(&app.job.user) < 1.0
    }

    /// `None` if nothing limits this application's user.
    fn user_room(&self, app: &App) -> Option<UserRoom<'_>> {
        let (settings, account, scale) =
            (self.settings(app), self.account(app.leaf, app.partition), self.scale(app.partition));
        let (weight, cap) = (settings.user_weight(&app.job.user), self.user_cap(app));
        if cap.is_none() && settings.min_user_share >= 1.0 && weight >= 1.0 {
            return None;
        }
        let step = &self.policy.minimum_allocation;
        let base = scale.larger(scale.whole(&account.bounds.guarantee), step.clone());
        let shares: f64 = account.users.values().map(|user| scale.share(&user.used)).sum();
        let consumed = scale.round_up(&times_rounded_up(scale.size, shares));
        let current = if scale.compare(&consumed, &base).is_lt() { base } else { &consumed + step };
        let active = || account.users.iter().filter(|(_, user)| user.competes());
        let weights: f64 = active().map(|(name, _)| settings.user_weight(name)).sum();
        let held_by_active = &active().map(|(_, user)| &user.used).sum::<Resources>() + step;
        let even = times_rounded_up(&held_by_active, 1.0 / if weights > 0.0 { weights } else { weight });
        let shared = scale.larger(even, times_rounded_up(&current, settings.min_user_share));
        let is_capped = cap.as_ref().is_some_and(|cap| scale.compare(cap, &shared).is_le());
        let limit = scale.smaller(shared, cap.unwrap_or_else(|| scale.round_down(&account.bounds.maximum)));
        let limit = scale.round_down(&scale.round_up(&limit).scaled(weight));
        let used = account.users.get(&app.job.user).map(|user| user.used.clone()).unwrap_or_default();
        let key = if is_capped { "userLimitFactor" } else { "minUserShare" };
        let passed = scale.compare(&used, &limit).is_gt().then_some((key, limit));
        Some(UserRoom { scale, used, passed, ceiling: self.user_ceiling(app) })
    }

    pub(super) fn check_running_apps(&self, app: &App) -> Result<(), Wait> {
        let user = &app.job.user;
        for (id, queue) in self
            .queues
            .upward(app.leaf)
            .map(|id| (id, &self.queues[id]))
            .filter(|(_, queue)| queue.origin != Origin::Draining)
        {
            let limits = &queue.spec.limits;
            if let Some(max) = limits.running.filter(|max| queue.apps.running >= i64::from(*max)) {
                return Err(Wait::RunningApps { queue: queue.path.clone(), max });
            }
            let of_user = || queue.apps_by_user.get(user).map_or(0, |counts| counts.running);
            let max =
                self.policy.max_running_apps_of(user).filter(|_| id == ROOT).or(limits.running_per_user);
            if let Some(max) = max.filter(|max| of_user() >= i64::from(*max)) {
                return Err(Wait::RunningAppsOfUser { queue: queue.path.clone(), user: user.clone(), max });
            }
        }
        Ok(())
    }

    /// What `maxDriverShare` lets a leaf's drivers have: a share of the room that the leaf could reach.
    pub(super) fn driver_limit(&self, leaf: QueueId, partition: usize) -> Resources {
        let (account, scale) = (self.account(leaf, partition), self.scale(partition));
        let guarantee = scale.whole(&account.bounds.guarantee);
        let rooms = self.queues.upward(leaf).map(|id| &self.own_headroom(id, partition) + &account.used);
        let reach =
            scale.round_down(&rooms.fold(account.bounds.maximum.clone(), |reach, room| reach.min(&room)));
        let base =
            if partition == 0 && self.policy.counted(&guarantee).fits(&reach) { reach } else { guarantee };
        scale.round_up(&base.scaled(self.queues[leaf].spec.settings.max_driver_share))
    }

    /// A queue's first driver always passes.
    pub(super) fn check_driver_share(&self, app: &App) -> Result<(), Wait> {
        let (settings, account, scale) =
            (self.settings(app), self.account(app.leaf, app.partition), self.scale(app.partition));
        let driver = self.policy.counted(&app.driver_size);
        if self.policy.counted(&account.drivers).is_zero() || driver.is_zero() {
            return Ok(());
        }
        let guarantee = &scale.whole(&account.bounds.guarantee);
        let for_queue = self.driver_limit(app.leaf, app.partition);
        let competing = account.users.values().filter(|user| user.competes() || user.runnable > 0).count();
        let part =
            settings.user_weight(&app.job.user) * settings.min_user_share.max(1.0 / competing.max(1) as f64);
        let factor = settings.user_limit_factor.map_or(1.0, |factor| part.min(1.0) * factor);
        let for_user = scale.smaller(
            scale.round_up(&guarantee.scaled(settings.max_driver_share * factor)),
            for_queue.clone(),
        );
        let of_user = account.users.get(&app.job.user).map(|user| user.drivers.clone()).unwrap_or_default();
        let passed = |drivers: &Resources, limit: &Resources| {
            driver.lacking(&(limit - drivers)).next().map(|resource| limit.portion(resource))
        };
        let queue = self.queues[app.leaf].path.clone();
        if let Some(limit) = passed(&account.drivers, &for_queue) {
            return Err(Wait::DriverShare { queue, limit });
        }
        if let Some(limit) = passed(&of_user, &for_user) {
            return Err(Wait::DriverShareOfUser { queue, user: app.job.user.clone(), limit });
        }
        let preemption = &self.policy.preemption;
        let drivers_stay =
            preemption.mode == PreemptionMode::Enforce && preemption.drivers == DriverPreemption::Never;
        // Drivers alone do no work, so they leave room in the guarantee for an executor.
        let executor = app.sizing.as_ref().map(|sizing| self.policy.counted(&sizing.executor.requests));
        let executor = executor.filter(|executor| {
            (&driver + executor).fits(guarantee) && app.min_executors(settings) != MinExecutors::Count(0)
        });
        let needed = &driver + &executor.unwrap_or_default();
        match needed.lacking(&(guarantee - &account.drivers)).next().filter(|_| drivers_stay) {
            Some(resource) => Err(Wait::DriversAtGuarantee { queue, limit: guarantee.portion(resource) }),
            None => Ok(()),
        }
    }

    /// Whether this application's leaf is owed one such executor even where its drivers fill its
    /// guarantee, as they can once that has shrunk. Without one, none of them would ever finish.
    pub(super) fn is_owed_an_executor(&self, app: &App, executor: &Resources) -> bool {
        let account = self.account(app.leaf, app.partition);
        // Where drivers can be evicted, a queue's only driver must not go in its executor's place.
        let fewest = if self.policy.preemption.drivers == DriverPreemption::Never { 1 } else { 2 };
        account.granted_drivers.get(PODS) >= fewest
            && self.policy.counted(executor).fits(&account.bounds.guarantee)
    }
}
