//! The limits on whole applications: how many a queue takes, how many of them run, and how much
//! room their drivers may have.

use super::queues::headroom;
use super::scale::Scale;
use super::users::check_user_limit;
use crate::allocator::ledger::{App, Ledger, Origin, Queue, QueueId, ROOT, Stage};
use crate::allocator::model::Wait;
use crate::policy::names::is_within;
use crate::policy::{DriverPreemption, MinExecutors, PathKind, PreemptionMode, Refusal};
use crate::resources::Resources;

/// Checks the limit that an application has to pass at its present stage. `more` is what its user
/// would have on top of what is charged.
pub fn check_stage(ledger: &Ledger, app: &App, more: &Resources) -> Result<(), Wait> {
    match app.stage {
        Stage::Accepted => check_running_apps(ledger, app),
        Stage::Runnable => check_driver_share(ledger, app),
        Stage::Active => check_user_limit(ledger, app, more),
    }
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

/// Checks that one queue's `maxRunningApps` lets one more application run.
pub fn check_max_running(queue: &Queue) -> Result<(), Wait> {
    match queue.spec.limits.running.filter(|max| queue.apps.running >= i64::from(*max)) {
        Some(max) => Err(Wait::RunningApps { queue: queue.path.clone(), max }),
        None => Ok(()),
    }
}

fn check_running_apps(ledger: &Ledger, app: &App) -> Result<(), Wait> {
    let (queues, user) = (ledger.queues(), &app.job.user);
    for id in queues.upward(app.leaf).filter(|id| queues[*id].origin != Origin::Draining) {
        let queue = &queues[id];
        check_max_running(queue)?;
        let of_user = || queue.apps_by_user.get(user).map_or(0, |counts| counts.running);
        let own_max = ledger.policy().max_running_apps_of(user).filter(|_| id == ROOT);
        if let Some(max) =
            own_max.or(queue.spec.limits.running_per_user).filter(|max| of_user() >= i64::from(*max))
        {
            return Err(Wait::RunningAppsOfUser { queue: queue.path.clone(), user: user.clone(), max });
        }
    }
    Ok(())
}

/// What `maxDriverShare` lets a leaf queue's drivers have: a share of the room that it could reach.
pub fn driver_limit(ledger: &Ledger, leaf: QueueId, partition: usize) -> Resources {
    let (account, scale) = (ledger.account(leaf, partition), Scale::of(ledger, partition));
    let guarantee = scale.whole(&account.bounds.guarantee);
    let rooms = ledger.queues().upward(leaf).map(|id| &headroom(ledger, id, partition) + &account.used);
    let reach = scale.round_down(&rooms.fold(account.bounds.maximum.clone(), |reach, room| reach.min(&room)));
    let base =
        if partition == 0 && ledger.policy().counted(&guarantee).fits(&reach) { reach } else { guarantee };
    scale.round_up(&base.scaled(ledger.queues()[leaf].spec.settings.max_driver_share))
}

/// A queue's first driver always passes.
fn check_driver_share(ledger: &Ledger, app: &App) -> Result<(), Wait> {
    let (policy, settings, account) = (ledger.policy(), ledger.settings(app), ledger.account_of(app));
    let driver = policy.counted(&app.pods.driver_size);
    if policy.counted(&account.drivers).is_zero() || driver.is_zero() {
        return Ok(());
    }
    let scale = Scale::of(ledger, app.partition);
    let guarantee = &scale.whole(&account.bounds.guarantee);
    let for_queue = driver_limit(ledger, app.leaf, app.partition);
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
    if let Some(limit) = passed(&account.drivers, &for_queue) {
        return Err(Wait::DriverShare { queue, limit });
    }
    if let Some(limit) = passed(&of_user, &for_user) {
        return Err(Wait::DriverShareOfUser { queue, user: app.job.user.clone(), limit });
    }
    let drivers_stay = policy.preemption.mode == PreemptionMode::Enforce
        && policy.preemption.drivers == DriverPreemption::Never;
    // Drivers alone do no work, so they leave room in the guarantee for an executor.
    let executor = app.sizing.as_ref().map(|sizing| policy.counted(&sizing.executor.requests));
    let executor = executor.filter(|executor| {
        (&driver + executor).fits(guarantee) && app.min_executors(settings) != MinExecutors::Count(0)
    });
    let needed = &driver + &executor.unwrap_or_default();
    match needed.lacking(&(guarantee - &account.drivers)).next().filter(|_| drivers_stay) {
        Some(resource) => Err(Wait::DriversAtGuarantee { queue, limit: guarantee.portion(resource) }),
        None => Ok(()),
    }
}
