//! The limits on whole applications: how many a queue takes, how many of them run, and how much
//! room their drivers may have.

use super::fair_shares::fair_share;
use super::queues::headroom;
use super::scale::Scale;
use super::users::check_user_limit;
use crate::allocator::ledger::{App, Ledger, Origin, Queue, QueueId, ROOT, Stage};
use crate::allocator::model::Wait;
use crate::policy::names::is_within;
use crate::policy::{
    Bounds, DriverPreemption, MinExecutors, PathKind, PreemptionMode, QueueOrdering, Refusal,
};
use crate::resources::{CPU, Resources};

/// Checks the limit that an application has to pass at its present stage. `more` is what its user
/// would have on top of what is charged.
pub fn check_stage(ledger: &Ledger, app: &App, more: &Resources) -> Result<(), Wait> {
    match app.stage {
        Stage::Accepted => check_running_apps(ledger, app, |_| (0, 0)),
        Stage::Runnable => check_driver_share(ledger, app, None),
        Stage::Active => check_user_limit(ledger, app, more),
    }
}

/// Checks the limits on applications that this one has yet to pass.
pub fn check_may_start(ledger: &Ledger, app: &App) -> Result<(), Wait> {
    if app.stage == Stage::Accepted {
        check_running_apps(ledger, app, |_| (0, 0))?;
    }
    if app.stage == Stage::Active { Ok(()) } else { check_driver_share(ledger, app, None) }
}

/// Whether the leaf queue at `path` has been made from a `childTemplate`, and exists now.
pub fn is_created(ledger: &Ledger, path: &str) -> bool {
    ledger.queues().find(path, true).is_some_and(|id| ledger.queues()[id].origin == Origin::Created)
}

/// Checks that the queue at `path` takes one more application of this user.
///
/// `from` is the queue of an application that moves, which the queues above that one count already.
/// `more` applications are taken to exist beside those in the ledger.
pub fn check_app_counts(
    ledger: &Ledger,
    path: &str,
    user: &str,
    from: Option<&str>,
    more: i64,
) -> Result<(), Refusal> {
    let (lineage, queues) = (ledger.policy().lineage(path), ledger.queues());
    for (index, (step, spec)) in lineage.steps.iter().enumerate().rev() {
        let live = queues.find(step, *step == path).map(|id| &queues[id]);
        let (all, of_user) = live.map_or((0, 0), |live| {
            (live.apps.all, live.apps_by_user.get(user).map_or(0, |counts| counts.all))
        });
        let queue = (*step).to_owned();
        if spec.stopped {
            return Err(Refusal::QueueStopped { queue });
        }
        if from.is_some_and(|from| is_within(from, step)) {
            continue;
        }
        if let Some(max) = spec.limits.apps.filter(|max| all + more >= i64::from(*max)) {
            return Err(Refusal::TooManyApps { queue, max });
        }
        if let Some(max) = spec.limits.apps_per_user.filter(|max| of_user + more >= i64::from(*max)) {
            return Err(Refusal::TooManyAppsOfUser { user: user.to_owned(), queue, max });
        }
        if let (None, PathKind::Created, Some((parent, above))) =
            (live, lineage.kind, index.checked_sub(1).map(|above| lineage.steps[above]))
        {
            let siblings = queues.find(parent, false).into_iter().flat_map(|id| &queues[id].children);
            let created = siblings.filter(|id| queues[**id].origin == Origin::Created).count();
            if created + more as usize >= above.max_created as usize {
                return Err(Refusal::TooManyQueues { parent: parent.to_owned(), max: above.max_created });
            }
        }
    }
    Ok(())
}

/// Checks that one queue's `maxRunningApps` lets one more application run, after `more` others.
pub fn check_max_running(queue: &Queue, more: i64) -> Result<(), Wait> {
    match queue.spec.limits.running.filter(|max| queue.apps.running + more >= i64::from(*max)) {
        Some(max) => Err(Wait::RunningApps { queue: queue.path.clone(), max }),
        None => Ok(()),
    }
}

/// `more` says of a queue how many applications are about to run in it, and how many of those are this user's.
pub fn check_running_apps(
    ledger: &Ledger,
    app: &App,
    more: impl Fn(QueueId) -> (i64, i64),
) -> Result<(), Wait> {
    let (queues, user) = (ledger.queues(), &app.job.user);
    for id in queues.upward(app.leaf).filter(|id| queues[*id].origin != Origin::Draining) {
        let queue = &queues[id];
        let (more, more_of_user) = more(id);
        check_max_running(queue, more)?;
        let of_user = || queue.apps_by_user.get(user).map_or(0, |counts| counts.running) + more_of_user;
        let own_max = ledger.policy().max_running_apps_of(user).filter(|_| id == ROOT);
        if let Some(max) =
            own_max.or(queue.spec.limits.running_per_user).filter(|max| of_user() >= i64::from(*max))
        {
            return Err(Wait::RunningAppsOfUser { queue: queue.path.clone(), user: user.clone(), max });
        }
    }
    Ok(())
}

/// A leaf queue as it would be with more nodes, and with the drivers that wait for those.
pub struct Grown<'a> {
    pub bounds: &'a Bounds,
    /// By how much its partition has grown.
    pub by: &'a Resources,
    pub drivers: &'a Resources,
}

/// Whether a leaf's parent orders its children as the FairScheduler does.
fn is_shared_fairly(ledger: &Ledger, leaf: QueueId) -> bool {
    let ordering =
        ledger.queues()[leaf].parent.map(|parent| ledger.queues()[parent].spec.settings.queue_ordering);
    matches!(ordering, Some(QueueOrdering::Fair | QueueOrdering::Drf))
}

/// What `maxDriverShare` lets a leaf queue's drivers have: a share of the room that it could reach, or
/// where it is shared fairly, of its fair share.
pub fn driver_limit(ledger: &Ledger, leaf: QueueId, partition: usize) -> Resources {
    driver_limit_at(ledger, (leaf, partition), &ledger.account(leaf, partition).bounds, &Resources::default())
}

fn driver_limit_at(
    ledger: &Ledger,
    (leaf, partition): (QueueId, usize),
    bounds: &Bounds,
    growth: &Resources,
) -> Resources {
    let part = ledger.queues()[leaf].spec.settings.max_driver_share;
    if is_shared_fairly(ledger, leaf) {
        if part >= 1.0 {
            return bounds.maximum.clone();
        }
        let mut limit =
            fair_share(ledger, leaf, partition).unwrap_or_default().max(&bounds.guarantee).scaled(part);
        // YARN rounds it up to whole cores.
        limit.set(CPU, (limit.cpu() + 999) / 1000 * 1000);
        return limit;
    }
    let (usable, scale) = (&ledger.account(leaf, partition).used + growth, Scale::of(ledger, partition));
    let guarantee = scale.whole(&bounds.guarantee);
    let rooms = ledger.queues().upward(leaf).map(|id| &headroom(ledger, id, partition) + &usable);
    let reach = scale.round_down(&rooms.fold(bounds.maximum.clone(), |reach, room| reach.min(&room)));
    let base =
        if partition == 0 && ledger.policy().counted(&guarantee).fits(&reach) { reach } else { guarantee };
    scale.round_up(&base.scaled(part))
}

/// A queue's first driver always passes.
pub fn check_driver_share(ledger: &Ledger, app: &App, grown: Option<Grown<'_>>) -> Result<(), Wait> {
    let (policy, settings, account) = (ledger.policy(), ledger.settings(app), ledger.account_of(app));
    let driver = policy.counted(&app.pods.driver_size);
    let nothing = Resources::default();
    let grown = grown.unwrap_or(Grown { bounds: &account.bounds, by: &nothing, drivers: &nothing });
    let drivers = &account.drivers + grown.drivers;
    if policy.counted(&drivers).is_zero() || driver.is_zero() {
        return Ok(());
    }
    let scale = Scale::of(ledger, app.partition);
    let guarantee = &scale.whole(&grown.bounds.guarantee);
    let for_queue = driver_limit_at(ledger, (app.leaf, app.partition), grown.bounds, grown.by);
    let competing = account.users.values().filter(|user| user.competes() || user.runnable > 0).count();
    let part =
        settings.user_weight(&app.job.user) * settings.min_user_share.max(1.0 / competing.max(1) as f64);
    let factor = settings.user_limit_factor.map_or(1.0, |factor| part.min(1.0) * factor);
    let for_user = scale.round_up(&guarantee.scaled(settings.max_driver_share * factor));
    let for_user = scale.smaller(for_user, for_queue.clone());
    let of_user = account.users.get(&app.job.user).map(|user| user.drivers.clone()).unwrap_or_default();
    let passed = |drivers: &Resources, limit: &Resources| {
        driver.lacking(&(limit - drivers)).next().map(|resource| limit.portion(resource))
    };
    let queue = ledger.queues()[app.leaf].path.clone();
    // A part of no guarantee would read as a limit of zero.
    let unguaranteed = || {
        let (resource, _) = driver.iter().find(|(resource, _)| guarantee.get(resource) == 0)?;
        Some(Wait::NoGuarantee { queue: queue.clone(), resource: resource.to_owned() })
    };
    if let Some(limit) = passed(&drivers, &for_queue) {
        return Err(unguaranteed().unwrap_or(Wait::DriverShare { queue, limit }));
    }
    if !is_shared_fairly(ledger, app.leaf)
        && let Some(limit) = passed(&(&of_user + grown.drivers), &for_user)
    {
        return Err(unguaranteed().unwrap_or(Wait::DriverShareOfUser {
            queue,
            user: app.job.user.clone(),
            limit,
        }));
    }
    let drivers_stay = policy.preemption.mode == PreemptionMode::Enforce
        && policy.preemption.drivers == DriverPreemption::Never;
    // Drivers alone do no work, so they leave room in the guarantee for an executor.
    let executor = app
        .sizing
        .as_ref()
        .filter(|_| !app.is_split())
        .map(|sizing| policy.counted(&sizing.executor.requests));
    let executor = executor.filter(|executor| {
        (&driver + executor).fits(guarantee) && app.min_executors(settings) != MinExecutors::Count(0)
    });
    let needed = &driver + &executor.unwrap_or_default();
    match needed.lacking(&(guarantee - &drivers)).next().filter(|_| drivers_stay) {
        Some(resource) => {
            Err(unguaranteed()
                .unwrap_or(Wait::DriversAtGuarantee { queue, limit: guarantee.portion(resource) }))
        }
        None => Ok(()),
    }
}
