//! Shares a namespace's ResourceQuota among its jobs, so that every accepted one can finish.
//!
//! Kubernetes counts a pod against the quota from its creation on, gated or not, and denies the
//! one that does not fit. So quota is kept for each job's first executors, and a driver that would
//! take it is refused. An executor cannot be refused, as that ends a Spark 4.2 job. One that may not
//! have quota yet is *deferred*: it is created with no requests, behind a gate that never opens,
//! and is deleted when there is room. Its driver then creates a real one.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Allocator;
use super::app::{App, Entry};
use super::endings::Ending;
use super::model::{AppKey, Barrier, Name, Time, Uid};
use super::quota::{Quota, QuotaCharge, QuotaLimit, Shortage};
use crate::policy::{MinExecutors, Refusal};
use crate::resources::{CPU, MEMORY, MIB, PODS, Resources};

/// How long drivers get to replace the executors that were deleted for them.
const REPLACING_TAKES: Duration = Duration::from_secs(3);
/// Spark's default for `spark.executor.instances`.
const DEFAULT_EXECUTORS: u32 = 2;

#[derive(Debug, Default)]
pub(super) struct NamespaceQuotas {
    quotas: Vec<Quota>,
    paused_until: Time,
}

/// The quota that a job is yet to take for its executors.
#[derive(Default)]
struct Claim {
    /// Without this it cannot work at all.
    needed: Resources,
    /// For all its first executors, with those that are needed.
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

/// Until a job's ConfigMap is read: Spark's default executor, or one like its driver if that is less.
fn guessed_executor(driver: &Resources) -> Resources {
    [(CPU, 1000), (MEMORY, 1408 * MIB), (PODS, 1)].into_iter().collect::<Resources>().min(driver)
}

fn free(limit: &QuotaLimit) -> Option<i128> {
    Some(limit.free())
}

impl App {
    fn real_executors(&self) -> u32 {
        self.executors.len().saturating_sub(self.deferred.len()) as u32
    }
}

impl Allocator {
    pub fn set_quotas(&mut self, namespace: &Name, quotas: Vec<Quota>) {
        if quotas.is_empty() {
            self.quotas.remove(namespace);
        } else {
            self.quotas.entry(namespace.clone()).or_default().quotas = quotas;
        }
    }

    pub fn has_quotas(&self) -> bool {
        !self.quotas.is_empty()
    }

    pub fn quotas_of(&self, namespace: &str) -> &[Quota] {
        self.quotas.get(namespace).map_or(&[], |found| &found.quotas)
    }

    /// How many such executors the job's quotas could ever hold beside its driver.
    pub(super) fn fitting_in_quotas(&self, app: &App, executor: &Resources) -> u32 {
        let unscoped = self.quotas_of(&app.job.namespace).iter().filter(|quota| quota.scopes.is_empty());
        let counts = unscoped.flat_map(|quota| &quota.limits).filter_map(|limit| {
            (limit.hard - app.driver_size.get(&limit.resource)).checked_div(executor.get(&limit.resource))
        });
        counts.min().map_or(u32::MAX, |count| count.clamp(1, u32::MAX.into()) as u32)
    }

    /// How many executors a job needs, and how many are its first.
    fn executors_due(&self, app: &App) -> (u32, u32) {
        if app.is_over() || app.driver.is_none() || app.sizing.as_ref().is_some_and(|sizing| sizing.most == 0)
        {
            return (0, 0);
        }
        let first = match (app.charged_pods, &app.sizing) {
            (0, None) => DEFAULT_EXECUTORS,
            (0, Some(_)) => self.next_ask(app).map_or(1, |ask| ask.gang.executors),
            _ => app.hold.as_ref().map_or(1, |_| app.minimum),
        };
        let is_auto = app.min_executors(self.settings(app)) == MinExecutors::Auto;
        (if is_auto { 1 } else { first.max(1) }, first.max(1))
    }

    fn claim(&self, app: &App) -> Claim {
        let (needed, first) = self.executors_due(app);
        let predicted =
            app.hold.as_ref().map(|hold| &hold.shape).or(app.sizing.as_ref().map(|sizing| &sizing.executor));
        let known = app.history.executor_size.as_ref().or(predicted.map(|shape| &shape.requests));
        let each = known.cloned().unwrap_or_else(|| guessed_executor(&app.driver_size));
        let lacking = |count: u32| each.times(count.saturating_sub(app.real_executors()));
        Claim { needed: lacking(needed), first: lacking(first) }
    }

    fn apps_in<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a App> {
        self.apps.values().map(Box::as_ref).filter(move |app| *app.job.namespace == *namespace)
    }

    /// The claims of a namespace's jobs, but for one.
    fn claims(&self, namespace: &str, except: Option<&AppKey>) -> Claim {
        let others = self.apps_in(namespace).filter(|app| Some(&app.job.key) != except);
        others.map(|app| self.claim(app)).fold(Claim::default(), |sum, claim| Claim {
            needed: &sum.needed + &claim.needed,
            first: &sum.first + &claim.first,
        })
    }

    /// The requests of the drivers that were admitted and may not be in a quota's `used` yet.
    pub fn drivers_not_stored(&self, namespace: &str) -> Resources {
        let drivers = self.apps_in(namespace).filter_map(|app| self.pod(app.driver.as_ref()?));
        drivers
            .filter(|driver| driver.barrier == Barrier::NotStored)
            .map(|driver| &driver.shape.requests)
            .sum()
    }

    /// Whether a new driver and one executor fit beside the first executors of the accepted jobs.
    /// `not_stored` must have been read before `quotas`, or a driver could be missing from both.
    pub fn check_quota_for_driver(
        &self,
        (namespace, quotas): (&str, &[Quota]),
        driver: &QuotaCharge,
        not_stored: &Resources,
    ) -> Result<(), Refusal> {
        let more = &(&self.claims(namespace, None).first + not_stored) + &guessed_executor(&driver.requests);
        driver.shortage(quotas, &more, free).map_or(Ok(()), |shortage| Err(shortage.refusal()))
    }

    /// Whether `count` of a job's executors fit beside those that the other jobs need, now that their size is known.
    pub fn check_quota_for_job(
        &self,
        (namespace, quotas): (&str, &[Quota]),
        app: &AppKey,
        executor: &QuotaCharge,
        count: u32,
    ) -> Result<(), Refusal> {
        let more =
            &self.claims(namespace, Some(app)).needed + &executor.requests.times(count.saturating_sub(1));
        executor.shortage(quotas, &more, free).map_or(Ok(()), |shortage| Err(shortage.refusal()))
    }

    /// `app` is `None` for the first executor of a job in client mode.
    pub fn judge_quota_for_executor(
        &self,
        (namespace, quotas): (&str, &[Quota]),
        app: Option<&AppKey>,
        executor: &QuotaCharge,
    ) -> QuotaVerdict {
        let (others, app) =
            (self.claims(namespace, app), app.and_then(|key| self.apps.get(key)).map(Box::as_ref));
        let is_needed = app.is_some_and(|app| app.real_executors() < self.executors_due(app).0);
        let pods = |limit: &QuotaLimit| free(limit).filter(|_| limit.counts_pods() && !is_needed);
        match executor.shortage(quotas, &others.needed, pods) {
            Some(shortage) => QuotaVerdict::Refuse(shortage),
            None => (self.executor_shortage(quotas, app, executor, &others, (0, &Resources::default())))
                .map_or(QuotaVerdict::Create, QuotaVerdict::Defer),
        }
    }

    /// What keeps a job from one more real executor. `coming` are not created yet: so many of its
    /// own, and these requests of all jobs.
    fn executor_shortage(
        &self,
        quotas: &[Quota],
        app: Option<&App>,
        executor: &QuotaCharge,
        others: &Claim,
        coming: (u32, &Resources),
    ) -> Option<Shortage> {
        let (needed, first) = app.map_or((0, 0), |app| self.executors_due(app));
        let has = app.map_or(0, App::real_executors) + coming.0;
        let kept = match has {
            _ if has < needed => &Resources::default(),
            _ if has < first => &others.needed,
            _ => &others.first,
        };
        // Executors that only wait in their queue leave half of the quota to those that can run.
        let will_wait = has >= first && app.is_some_and(|app| !app.asking.is_empty());
        let room = |limit: &QuotaLimit| {
            (!limit.counts_pods()).then(|| limit.free() - if will_wait { limit.hard / 2 } else { 0 })
        };
        executor.shortage(quotas, &(kept + coming.1), room)
    }

    /// One round: deletes the deferred executors that there is quota for by now.
    pub(super) fn replace_deferred(&mut self, now: Time) {
        let mut waiting: BTreeMap<&Name, Vec<&App>> = BTreeMap::new();
        for app in
            self.index.deferring.iter().filter_map(|key| self.apps.get(key)).filter(|app| !app.is_over())
        {
            waiting.entry(&app.job.namespace).or_default().push(app);
        }
        waiting
            .retain(|namespace, _| self.quotas.get(*namespace).is_none_or(|found| now >= found.paused_until));
        let plans = waiting
            .into_iter()
            .map(|(namespace, apps)| (namespace.clone(), self.plan_replacements(namespace, apps, now)));
        for (namespace, endings) in plans.filter(|(_, endings)| !endings.is_empty()).collect::<Vec<_>>() {
            self.quotas
                .get_mut(&namespace)
                .into_iter()
                .for_each(|found| found.paused_until = now + REPLACING_TAKES);
            endings.into_iter().for_each(|(uid, cause)| self.end_pod(&uid, cause, now));
        }
    }

    /// The job with the fewest executors goes first.
    fn plan_replacements(&self, namespace: &str, mut apps: Vec<&App>, now: Time) -> Vec<(Uid, Ending)> {
        apps.sort_by_key(|app| (app.real_executors(), app.arrival, &app.job.key));
        let (quotas, all) = (self.quotas_of(namespace), self.claims(namespace, None));
        let (mut coming, mut endings) = (Resources::default(), Vec::new());
        for app in apps {
            let own = self.claim(app);
            let others = Claim { needed: &all.needed - &own.needed, first: &all.first - &own.first };
            let entries = app.deferred.iter().filter_map(|(_, uid)| self.pods.get(uid));
            for (count, entry) in (0..).zip(entries.filter(|entry| entry.may_be_deleted(now))) {
                let Some(deferral) = &entry.pod.deferral else { continue };
                match self.executor_shortage(quotas, Some(app), &deferral.charge, &others, (count, &coming)) {
                    None => {
                        coming += &deferral.charge.requests;
                        endings.push((
                            entry.pod.uid.clone(),
                            Ending::QuotaFree { quota: deferral.shortage.quota.clone() },
                        ));
                    }
                    Some(Shortage { quota, .. }) => {
                        let is_needed = app.real_executors() + count < self.executors_due(app).0;
                        let spare = is_needed.then(|| self.spare_executor(namespace, now)).flatten();
                        let spare = spare.filter(|uid| endings.iter().all(|(ended, _)| ended != uid));
                        endings.extend(spare.map(|uid| (uid, Ending::QuotaNeeded { quota })));
                        break;
                    }
                }
            }
        }
        endings
    }

    /// The newest executor that has quota, waits in its queue, and is more than its job needs.
    fn spare_executor(&self, namespace: &str, now: Time) -> Option<Uid> {
        let rich =
            self.apps_in(namespace).filter(|app| app.real_executors() > self.executors_due(app).0.max(1));
        let waiting = rich.filter_map(|app| self.pods.get(&app.asking.last()?.1)).map(Box::as_ref);
        let newest =
            waiting.filter(|entry: &&Entry| entry.may_be_deleted(now)).max_by_key(|entry| entry.pod.arrival);
        newest.map(|entry| entry.pod.uid.clone())
    }
}

impl Shortage {
    pub fn refusal(&self) -> Refusal {
        Refusal::QuotaTaken { quota: self.to_string() }
    }
}
