//! The limits on queues, users and drivers, as YARN's CapacityScheduler works them out.

use std::cmp::Ordering;

use super::Allocator;
use super::app::App;
use super::queues::{Account, Origin, QueueId, ROOT};
use super::wait::Wait;
use crate::policy::{DriverPreemption, Policy, PreemptionMode};
use crate::resources::{Amount, CPU, MEMORY, MIB, Resources};

/// Compares and rounds vectors against one partition's size.
#[derive(Clone, Copy)]
pub(super) struct Scale<'a> {
    policy: &'a Policy,
    size: &'a Resources,
}

impl<'a> Scale<'a> {
    fn shares(self, amounts: &Resources) -> impl Iterator<Item = (f64, &'a str)> {
        let counted = self.size.iter().filter(move |(name, _)| self.policy.calculator.counts(name));
        counted.map(|(name, size)| (amounts.get(name) as f64 / size as f64, name))
    }

    /// The largest share of the partition that these amounts are of any resource, and its name.
    fn dominant(self, amounts: &Resources) -> (f64, &'a str) {
        self.shares(amounts).max_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or((0.0, MEMORY))
    }

    pub fn share(self, amounts: &Resources) -> f64 {
        self.dominant(amounts).0
    }

    /// By the largest share, then the next largest.
    fn compare(self, a: &Resources, b: &Resources) -> Ordering {
        let sorted = |amounts: &Resources| {
            let mut shares: Vec<f64> = self.shares(amounts).map(|(share, _)| share).collect();
            shares.sort_by(|a, b| b.total_cmp(a));
            shares
        };
        sorted(a).partial_cmp(&sorted(b)).unwrap_or(Ordering::Equal)
    }

    fn larger(self, a: Resources, b: Resources) -> Resources {
        if self.compare(&a, &b).is_ge() { a } else { b }
    }

    fn smaller(self, a: Resources, b: Resources) -> Resources {
        if self.compare(&a, &b).is_le() { a } else { b }
    }

    fn round_up(self, amounts: &Resources) -> Resources {
        amounts.zip(&self.policy.minimum_allocation, |amount, step| {
            (amount + step.max(1) - 1) / step.max(1) * step.max(1)
        })
    }

    /// YARN counts in whole cores and MiB, and cuts off the rest before it rounds up to its step.
    fn whole(self, amounts: &Resources) -> Resources {
        let mut whole = amounts.clone();
        for (name, unit) in [(CPU, 1000), (MEMORY, MIB)] {
            if self.policy.minimum_allocation.get(name) >= unit {
                whole.set(name, amounts.get(name) - amounts.get(name) % unit);
            }
        }
        whole
    }

    pub fn round_down(self, amounts: &Resources) -> Resources {
        amounts.zip(&self.policy.minimum_allocation, |amount, step| amount - amount % step.max(1))
    }
}

fn times_rounded_up(amounts: &Resources, factor: f64) -> Resources {
    amounts.map(|amount| -crate::resources::scale(-amount, factor))
}

/// Where a queue stands among its siblings: the lower goes first.
#[derive(Debug, PartialEq, PartialOrd)]
pub(super) struct Precedence {
    has_no_guarantee: bool,
    is_served: bool,
    negated_priority: Amount,
    fill: f64,
    negated_guarantee: f64,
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
                let (needs, limit) = (
                    ask.describe(resource),
                    self.account(id, app.partition).bounds.maximum.describe(resource),
                );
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
            negated_priority: -Amount::from(priority),
            // Rounded, so that equal fills tie however the division falls.
            fill: (fill * 1e9).round(),
            negated_guarantee: -guarantee,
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
        let (settings, account, scale) =
            (self.settings(app), self.account(app.leaf, app.partition), self.scale(app.partition));
        let (weight, cap) = (settings.user_weight(&app.job.user), self.user_cap(app));
        if cap.is_none() && settings.min_user_share >= 1.0 && weight >= 1.0 {
            return Ok(());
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
        let is_over = |used: &Resources, limit: &Resources| scale.compare(used, limit).is_gt();
        // The shared limit rises as a user grows, so only the fixed one can bar what is yet to come.
        let ceiling =
            self.user_ceiling(app).filter(|ceiling| !more.is_zero() && is_over(&(&used + more), ceiling));
        let (key, limit) = match ceiling {
            Some(ceiling) => ("userLimitFactor", ceiling),
            None if is_over(&used, &limit) => {
                (if is_capped { "userLimitFactor" } else { "minUserShare" }, limit)
            }
            None => return Ok(()),
        };
        let limit = limit.describe(scale.dominant(&(&used + more)).1);
        Err(Wait::UserLimit {
            queue: self.queues[app.leaf].path.clone(),
            user: app.job.user.clone(),
            key,
            limit,
        })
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
            let of_user = queue.apps_by_user.get(user).map_or(0, |counts| counts.running);
            let max =
                self.policy.max_running_apps_of(user).filter(|_| id == ROOT).or(limits.running_per_user);
            if let Some(max) = max.filter(|max| of_user >= i64::from(*max)) {
                return Err(Wait::RunningAppsOfUser { queue: queue.path.clone(), user: user.clone(), max });
            }
        }
        Ok(())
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
        let rooms =
            self.queues.upward(app.leaf).map(|id| &self.own_headroom(id, app.partition) + &account.used);
        let reach =
            scale.round_down(&rooms.fold(account.bounds.maximum.clone(), |reach, room| reach.min(&room)));
        let base = if app.partition == 0 && self.policy.counted(guarantee).fits(&reach) {
            &reach
        } else {
            guarantee
        };
        let for_queue = scale.round_up(&base.scaled(settings.max_driver_share));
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
            driver.lacking(&(limit - drivers)).next().map(|resource| limit.describe(resource))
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
        match passed(&account.drivers, guarantee).filter(|_| drivers_stay) {
            Some(limit) => Err(Wait::DriversAtGuarantee { queue, limit }),
            None => Ok(()),
        }
    }
}
