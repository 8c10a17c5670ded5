//! Shares a namespace's ResourceQuota among its jobs, so that every accepted one can finish.
//!
//! Kubernetes counts a pod against the quota from its creation on, gated or not, and denies the
//! one that does not fit. So quota is kept for each job's first executors, and a driver that would
//! take it is refused. An executor cannot be refused, as that ends a Spark 4.2 job. One that may not
//! have quota yet is *deferred*: it is created with no requests, behind a gate that never opens,
//! and is deleted when there is room. Its driver then creates a real one.

use super::asks::next_ask;
use crate::allocator::ledger::{App, Ledger, PodEntry};
use crate::allocator::model::{AppKey, Barrier, Ending, Quota, QuotaCharge, QuotaLimit, Shortage, Time, Uid};
use crate::policy::{MinExecutors, Refusal};
use crate::resources::{Amount, CPU, MEMORY, MIB, PODS, Resources};

/// Spark's default for `spark.executor.instances`.
const DEFAULT_EXECUTORS: u32 = 2;

/// The quota that a job is yet to take for its executors.
#[derive(Default)]
struct Claim {
    /// The part without which it cannot work at all.
    needed: Resources,
    /// The quota for all its first executors, which includes `needed`.
    first: Resources,
}

/// What to do with a new executor.
#[derive(Debug, PartialEq)]
pub enum QuotaVerdict {
    Create,
    Defer(Shortage),
    /// It would take the last pod that another job needs, and a deferred executor is a pod too.
    Refuse(Shortage),
}

/// Stands in until a job's ConfigMap is read: Spark's default executor, or the driver if that is smaller.
fn guessed_executor(driver: &Resources) -> Resources {
    [(CPU, 1000), (MEMORY, 1408 * MIB), (PODS, 1)].into_iter().collect::<Resources>().min(driver)
}

fn free(limit: &QuotaLimit) -> Option<Amount> {
    Some(limit.free())
}

/// How many executors a job cannot work without, and how many are its first executors.
fn executors_due(ledger: &Ledger, app: &App) -> (u32, u32) {
    if app.is_over()
        || app.pods.driver.is_none()
        || app.sizing.as_ref().is_some_and(|sizing| sizing.most == 0)
    {
        return (0, 0);
    }
    let first = match (app.pods.charged, &app.sizing) {
        (0, None) => DEFAULT_EXECUTORS,
        (0, Some(_)) => next_ask(ledger, app).map_or(1, |ask| ask.gang.executors),
        _ => app.hold.as_ref().map_or(1, |_| app.first_executors),
    };
    let is_auto = app.min_executors(ledger.settings(app)) == MinExecutors::Auto;
    (if is_auto { 1 } else { first.max(1) }, first.max(1))
}

fn claim(ledger: &Ledger, app: &App) -> Claim {
    let (needed, first) = executors_due(ledger, app);
    let predicted =
        app.hold.as_ref().map(|hold| &hold.shape).or(app.sizing.as_ref().map(|sizing| &sizing.executor));
    let known = app.history.executor_size.as_ref().or(predicted.map(|shape| &shape.requests));
    let each = known.cloned().unwrap_or_else(|| guessed_executor(&app.pods.driver_size));
    let lacking = |count: u32| each.times(count.saturating_sub(app.pods.real_executors()));
    Claim { needed: lacking(needed), first: lacking(first) }
}

fn apps_in<'a>(ledger: &'a Ledger, namespace: &'a str) -> impl Iterator<Item = &'a App> {
    ledger.apps().filter(move |app| *app.job.namespace == *namespace)
}

/// The sum of the claims of a namespace's jobs, leaving out `except`.
fn claims(ledger: &Ledger, namespace: &str, except: Option<&AppKey>) -> Claim {
    let others = apps_in(ledger, namespace).filter(|app| Some(&app.job.key) != except);
    others.map(|app| claim(ledger, app)).fold(Claim::default(), |sum, claim| Claim {
        needed: &sum.needed + &claim.needed,
        first: &sum.first + &claim.first,
    })
}

/// The requests of the drivers that were admitted and may not be in a quota's `used` yet.
pub fn drivers_not_stored(ledger: &Ledger, namespace: &str) -> Resources {
    let drivers = apps_in(ledger, namespace).filter_map(|app| ledger.driver_of(app));
    drivers.filter(|driver| driver.barrier == Barrier::NotStored).map(|driver| &driver.shape.requests).sum()
}

/// Checks that a new driver and one executor fit beside the first executors of the accepted jobs.
pub fn check_driver(
    ledger: &Ledger,
    (namespace, quotas): (&str, &[Quota]),
    driver: &QuotaCharge,
    not_stored: &Resources,
) -> Result<(), Refusal> {
    let more = &(&claims(ledger, namespace, None).first + not_stored) + &guessed_executor(&driver.requests);
    driver.shortage(quotas, &more, free).map_or(Ok(()), |shortage| Err(shortage.refusal()))
}

/// Checks that `count` of a job's executors fit beside those that the other jobs need.
pub fn check_job(
    ledger: &Ledger,
    (namespace, quotas): (&str, &[Quota]),
    app: &AppKey,
    executor: &QuotaCharge,
    count: u32,
) -> Result<(), Refusal> {
    let more =
        &claims(ledger, namespace, Some(app)).needed + &executor.requests.times(count.saturating_sub(1));
    executor.shortage(quotas, &more, free).map_or(Ok(()), |shortage| Err(shortage.refusal()))
}

/// Decides whether a new executor may have quota now.
pub fn judge_executor(
    ledger: &Ledger,
    (namespace, quotas): (&str, &[Quota]),
    app: Option<&AppKey>,
    executor: &QuotaCharge,
) -> QuotaVerdict {
    let (others, app) = (claims(ledger, namespace, app), app.and_then(|key| ledger.app(key)));
    let is_needed = app.is_some_and(|app| app.pods.real_executors() < executors_due(ledger, app).0);
    let pods = |limit: &QuotaLimit| free(limit).filter(|_| limit.counts_pods() && !is_needed);
    match executor.shortage(quotas, &others.needed, pods) {
        Some(shortage) => QuotaVerdict::Refuse(shortage),
        None => executor_shortage(ledger, quotas, app, executor, &others, (0, &Resources::default()))
            .map_or(QuotaVerdict::Create, QuotaVerdict::Defer),
    }
}

/// What keeps a job from one more real executor. `coming` describes the executors that are about
/// to be created: how many are this job's, and the requests of those of all jobs.
fn executor_shortage(
    ledger: &Ledger,
    quotas: &[Quota],
    app: Option<&App>,
    executor: &QuotaCharge,
    others: &Claim,
    coming: (u32, &Resources),
) -> Option<Shortage> {
    let (needed, first) = app.map_or((0, 0), |app| executors_due(ledger, app));
    let has = app.map_or(0, |app| app.pods.real_executors()) + coming.0;
    let kept = match has {
        _ if has < needed => &Resources::default(),
        _ if has < first => &others.needed,
        _ => &others.first,
    };
    // Executors that would only wait in their queue leave half of the quota to those that can run.
    let will_wait = has >= first && app.is_some_and(|app| !app.pods.asking.is_empty());
    let room = |limit: &QuotaLimit| {
        (!limit.counts_pods()).then(|| limit.free() - if will_wait { limit.hard / 2 } else { 0 })
    };
    executor.shortage(quotas, &(kept + coming.1), room)
}

/// The executors of a namespace that are to be deleted: the deferred ones of `apps` that there is
/// quota for by now, and real ones whose quota another job needs. The job with the fewest goes first.
pub fn replacements(ledger: &Ledger, namespace: &str, mut apps: Vec<&App>, now: Time) -> Vec<(Uid, Ending)> {
    apps.sort_by_key(|app| (app.pods.real_executors(), app.arrival, &app.job.key));
    let (quotas, all) = (ledger.quotas_of(namespace), claims(ledger, namespace, None));
    let (mut coming, mut endings) = (Resources::default(), Vec::new());
    for app in apps {
        let own = claim(ledger, app);
        let others = Claim { needed: &all.needed - &own.needed, first: &all.first - &own.first };
        let entries = app.pods.deferred.iter().filter_map(|(_, uid)| ledger.entry(uid));
        for (count, entry) in (0..).zip(entries.filter(|entry| entry.may_be_deleted(now))) {
            let Some(deferral) = &entry.pod.deferral else { continue };
            match executor_shortage(ledger, quotas, Some(app), &deferral.charge, &others, (count, &coming)) {
                None => {
                    coming += &deferral.charge.requests;
                    let quota = deferral.shortage.quota.clone();
                    endings.push((entry.pod.uid.clone(), Ending::QuotaFree { quota }));
                }
                Some(Shortage { quota, .. }) => {
                    let is_needed = app.pods.real_executors() + count < executors_due(ledger, app).0;
                    let surplus = is_needed.then(|| surplus_executor(ledger, namespace, now)).flatten();
                    let surplus = surplus.filter(|uid| endings.iter().all(|(ended, _)| ended != uid));
                    endings.extend(surplus.map(|uid| (uid, Ending::QuotaNeeded { quota })));
                    break;
                }
            }
        }
    }
    endings
}

/// The newest executor that has quota, waits in its queue, and is more than its job needs.
fn surplus_executor(ledger: &Ledger, namespace: &str, now: Time) -> Option<Uid> {
    let has_surplus = |app: &&App| app.pods.real_executors() > executors_due(ledger, app).0.max(1);
    let may_go = |entry: &PodEntry| entry.may_be_deleted(now);
    let newest = apps_in(ledger, namespace).filter(has_surplus).filter_map(|app| app.pods.asking.last());
    newest.filter(|(_, uid)| ledger.entry(uid).is_some_and(may_go)).max().map(|(_, uid)| uid.clone())
}
