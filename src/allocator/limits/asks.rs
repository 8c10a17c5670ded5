//! What an application asks for, and whether its queue and the nodes could ever give it that.

use std::sync::Arc;

use super::placement::{shape_for, shape_of};
use super::possible::{check_possible, fitting_on_empty_nodes};
use super::users;
use crate::allocator::ledger::{App, Ask, Gang, Ledger, NextAsk, PodEntry};
use crate::allocator::model::{Shape, Sizing, Wait, fewest_executors};
use crate::policy::{DriverPreemption, MinExecutors, Role};
use crate::resources::{PODS, Resources};

/// The application's asks in order. One that could not be met even on an empty cluster is an error,
/// and holds up nobody. A moving application asks for nothing, as its new queue keeps room only for
/// what it has.
pub fn asks<'a>(ledger: &'a Ledger, app: &'a App) -> impl Iterator<Item = Result<Ask, Wait>> {
    let mut last: Option<(&PodEntry, Result<Gang, Wait>)> = None;
    let mut uids = app.pods.asking.iter().map(|(_, uid)| uid);
    std::iter::from_fn(move || {
        if app.is_moving || app.pods.asking_shape.is_some() && matches!(last, Some((_, Err(_)))) {
            return None;
        }
        let entry = uids.find_map(|uid| ledger.entry(uid))?;
        let known = last.take().filter(|(before, _)| before.asks_alike(entry));
        let gang = known.map_or_else(|| gang(ledger, app, entry), |(_, gang)| gang);
        last = Some((entry, gang.clone()));
        Some(gang.map(|gang| Ask::new(&entry.pod.uid, gang)))
    })
}

/// The first ask that could be met, or else what is wrong with the first of all.
pub fn next_ask(ledger: &Ledger, app: &App) -> NextAsk {
    app.next_ask_or(ledger.epoch(), || find_next_ask(ledger, app))
}

fn find_next_ask(ledger: &Ledger, app: &App) -> NextAsk {
    let mut asks = asks(ledger, app).take_while(|_| !app.is_over());
    let first = asks.next().unwrap_or(Err(Wait::DriverGone));
    first.or_else(|wait| asks.find_map(Result::ok).ok_or(wait)).map(Arc::new).map_err(Arc::new)
}

/// The pods that have to fit for this one to be granted, or why they never could on today's nodes.
pub fn gang(ledger: &Ledger, app: &App, entry: &PodEntry) -> Result<Gang, Wait> {
    if entry.pod.role == Role::Executor {
        let gang = wanted_gang(ledger, app, entry)?;
        return check_possible(ledger, app, Role::Executor, &gang).map(|()| gang);
    }
    let alone = Gang::single(&shape_of(ledger, app, entry));
    check_possible(ledger, app, Role::Driver, &alone)?;
    let gang = wanted_gang(ledger, app, entry)?;
    let possible = match executors_elsewhere(ledger, app) {
        Some(executors) => check_possible(ledger, app, Role::Executor, &executors),
        None if gang.executors == 0 => Ok(()),
        None => check_possible(ledger, app, Role::Driver, &gang),
    };
    match possible {
        Ok(()) => Ok(gang),
        Err(_) if app.sizing.as_ref().is_some_and(|sizing| sizing.guessed) => Ok(alone),
        Err(wait) => Err(wait),
    }
}

/// The pods that have to fit for this one to be granted, whether or not they ever could.
pub fn wanted_gang(ledger: &Ledger, app: &App, entry: &PodEntry) -> Result<Gang, Wait> {
    let alone = Gang::single(&shape_of(ledger, app, entry));
    if entry.pod.role == Role::Executor {
        let together = app.placement.executors_follow.filter(|_| app.served_executors == 0);
        return Ok(Gang { executors: together.unwrap_or(1).saturating_sub(1), ..alone });
    }
    if app.min_executors(ledger.settings(app)) == MinExecutors::Count(0) {
        return Ok(alone);
    }
    let sizing = app.sizing.as_ref().ok_or(Wait::Sizing)?;
    if app.is_split() {
        return Ok(alone);
    }
    let executor = shape_for(ledger, app, Role::Executor, &sizing.executor);
    Ok(Gang { executor, executors: first_executors(ledger, app, &entry.pod.shape, sizing), ..alone })
}

/// The fewest executors that a job can start with, or `None` if it needs none.
pub fn fewest(ledger: &Ledger, app: &App) -> Option<u32> {
    let setting =
        Some(app.min_executors(ledger.settings(app))).filter(|min| *min != MinExecutors::Count(0))?;
    app.sizing.as_ref().map(|sizing| fewest_executors(setting, (sizing.initial, sizing.most)))
}

/// Those executors, if they are in another partition than their driver. No room is held for them, as
/// the driver takes none of theirs.
pub fn executors_elsewhere(ledger: &Ledger, app: &App) -> Option<Gang> {
    let sizing = app.sizing.as_ref().filter(|_| app.is_split())?;
    let one = Gang::single(&shape_for(ledger, app, Role::Executor, &sizing.executor));
    Some(Gang { executors: fewest(ledger, app)? - 1, ..one })
}

/// For how many executors room is held when the driver is granted. Under `auto`, that is as many of
/// the initial ones as the guarantee, the user's ceiling, the quotas and the nodes could take.
pub fn first_executors(ledger: &Ledger, app: &App, driver: &Shape, sizing: &Sizing) -> u32 {
    let count = |setting| fewest_executors(setting, (sizing.initial, sizing.most));
    match app.min_executors(ledger.settings(app)) {
        MinExecutors::Count(0) => 0,
        MinExecutors::Auto => {
            let (guarantee, each) = (&ledger.account_of(app).present_guarantee, &sizing.executor.requests);
            let room =
                users::ceiling(ledger, app).map_or_else(|| guarantee.clone(), |most| most.min(guarantee));
            let in_queue = ledger.policy().counted(each).count_in(&(&room - &driver.requests));
            let executors =
                in_queue.min(fitting_in_quotas(ledger, app, each)).clamp(1, count(MinExecutors::All));
            let pod = shape_for(ledger, app, Role::Driver, driver);
            let gang =
                Gang { pod, executor: shape_for(ledger, app, Role::Executor, &sizing.executor), executors };
            fitting_on_empty_nodes(ledger, app, app.partition, &gang).unwrap_or(0).max(1)
        }
        setting => count(setting),
    }
}

/// How many such executors the job's quotas could ever hold beside its driver.
fn fitting_in_quotas(ledger: &Ledger, app: &App, executor: &Resources) -> u32 {
    let unscoped = ledger.quotas_of(&app.job.namespace).iter().filter(|quota| quota.scopes.is_empty());
    let counts = unscoped.flat_map(|quota| &quota.limits).filter_map(|limit| {
        (limit.hard - app.pods.driver_size.get(&limit.resource)).checked_div(executor.get(&limit.resource))
    });
    counts.min().map_or(u32::MAX, |count| count.clamp(1, u32::MAX.into()) as u32)
}

/// Whether this application's leaf queue is owed one such executor even where its drivers fill its
/// guarantee, as they can once that has shrunk. Without one, none of them would ever finish.
pub fn is_owed_an_executor(ledger: &Ledger, app: &App, executor: &Resources) -> bool {
    let (policy, account) = (ledger.policy(), ledger.account_of(app));
    // Where drivers can be evicted, a queue's only driver must not go in its executor's place.
    let fewest = if policy.preemption.drivers == DriverPreemption::Never { 1 } else { 2 };
    account.granted_drivers.get(PODS) >= fewest && policy.counted(executor).fits(&account.present_guarantee)
}

/// The next executor of a running driver, if its leaf queue has none at all and is owed one.
pub fn owed_executor(ledger: &Ledger, app: &App) -> Option<Arc<Ask>> {
    if !ledger.app_index().without_executors.contains(&app.job.key) || ledger.account_of(app).executors() > 0
    {
        return None;
    }
    next_ask(ledger, app).ok().filter(|ask| is_owed_an_executor(ledger, app, &ask.total))
}

/// Names the applications whose remembered ask differs from what it comes to now.
pub fn recount_asks<'a>(ledger: &Ledger, apps: impl Iterator<Item = &'a App>) -> Vec<String> {
    let is_wrong = |app: &App| {
        let (account, key) = (ledger.account_of(app), &app.job.key);
        let fresh = find_next_ask(ledger, app);
        let lines = account.gang_lines.as_ref().filter(|lines| lines.epoch() == ledger.epoch());
        let in_line = || {
            let rank = app.rank().filter(|rank| account.asking.contains(rank));
            fresh.as_ref().ok().map(|ask| ask.gang.clone()).zip(rank)
        };
        app.remembered_ask(ledger.epoch()).is_some_and(|remembered| remembered != fresh)
            || lines.is_some_and(|lines| !lines.is_outdated(key) && lines.get(key) != in_line().as_ref())
    };
    let name = |app: &App| format!("application {}: its next ask differs from its recount", app.uid());
    apps.filter(|app| is_wrong(app)).map(name).collect()
}
