//! Restores the limits after pods have taken room without a grant: executors that missed the
//! webhook in an outage, and pods whose room had gone back while they could still run.
//!
//! Only such a pod causes an eviction, and only of an executor. A queue that is over its maximum
//! because the policy or the cluster shrank just gets nothing more.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashMap;

use super::Allocator;
use super::app::{App, Entry};
use super::endings::Ending;
use super::model::{Action, Name, Time, Uid};
use super::queues::QueueId;
use super::victims::is_leaving;
use crate::policy::Role;
use crate::resources::Resources;

/// Until it is adopted, a pod counts as foreign and so lowers every maximum that is a percentage.
/// Judging waits until none has come for this long, or else for [`LONGEST_WAIT`].
const QUIET_FOR: Duration = Duration::from_secs(2);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// The pods that have yet to be checked against their limits, each with when it came.
#[derive(Debug, Default)]
pub(super) struct Unasked {
    pods: BTreeMap<Uid, Time>,
    quiet_at: Time,
}

impl Unasked {
    pub fn insert(&mut self, uid: &Uid, now: Time, grace: Duration) {
        self.pods.insert(uid.clone(), now);
        self.quiet_at = self.quiet_at.max(now + QUIET_FOR.max(grace));
    }

    pub fn is_empty(&self) -> bool {
        self.pods.is_empty()
    }

    pub fn clear(&mut self) {
        self.pods.clear();
    }

    fn due(&self, now: Time) -> impl Iterator<Item = &Uid> {
        self.pods
            .iter()
            .filter(move |(_, came)| now >= self.quiet_at.min(**came + LONGEST_WAIT))
            .map(|(uid, _)| uid)
    }
}

/// What is on its way out already: by queue, partition, and for a leaf also by user.
#[derive(Default)]
struct Leaving(HashMap<(QueueId, usize, Option<Name>), Resources>);

impl Leaving {
    fn add(&mut self, ledger: &Allocator, entry: &Entry, app: &App) {
        let queues = ledger.queues.upward(app.leaf).map(|id| (id, None));
        for (id, user) in queues.chain([(app.leaf, Some(app.job.user.clone()))]) {
            *self.0.entry((id, app.partition, user)).or_default() += &entry.charge();
        }
    }

    fn of(&self, id: QueueId, partition: usize, user: Option<&Name>) -> Resources {
        self.0.get(&(id, partition, user.cloned())).cloned().unwrap_or_default()
    }
}

impl Allocator {
    /// Evicts executors, the newest first, for as long as such a pod's queue or user is over a limit.
    pub(super) fn restore_maximums(&mut self, now: Time) {
        let arrival = |uid: &Uid| self.pod(uid).map(|pod| (pod.role == Role::Driver, Reverse(pod.arrival)));
        let mut due: Vec<_> = self.unasked.due(now).cloned().collect();
        if due.is_empty() {
            return;
        }
        due.sort_by_cached_key(arrival);
        let mut leaving = Leaving::default();
        for (entry, app) in self.index.leaving.iter().filter_map(|uid| self.pod_and_app(uid)) {
            if entry.is_charged() && is_leaving(entry, now) {
                leaving.add(self, entry, app);
            }
        }
        // While an eviction may yet be refused, the pods that it would spare stay on the list.
        let (mut is_pending, mut within) = (false, Vec::new());
        for uid in due {
            let found = self
                .pod_and_app(&uid)
                .filter(|(entry, app)| entry.pod.leaving.is_none() && !self.is_spared(app));
            if found.is_some_and(|(entry, _)| is_leaving(entry, now)) {
                is_pending = true;
                continue;
            }
            let Some((entry, app, cause)) =
                found.and_then(|(entry, app)| Some((entry, app, self.passed_limit(entry, app, &leaving)?)))
            else {
                within.push(uid);
                continue;
            };
            let Some((victim, of)) = self.victim_for(entry, app, now) else { continue };
            leaving.add(self, victim, of);
            let pod = victim.pod.reference();
            self.edit_pod(&pod.uid, |entry| entry.doomed = Some(now));
            self.note(&pod.uid, cause.reason(), &format!("pod {} was evicted: {cause}", pod.name), now);
            self.actions.push(Action::Evict(pod, cause));
            is_pending = true;
        }
        within.iter().filter(|_| !is_pending).for_each(|uid| _ = self.unasked.pods.remove(uid));
    }

    fn passed_limit(&self, entry: &Entry, app: &App, leaving: &Leaving) -> Option<Ending> {
        let charge = self.policy.counted(&entry.charge());
        let is_over = |room: Resources| charge.iter().any(|(resource, _)| room.get(resource) < 0);
        let over = |id: QueueId, key: &str| Ending::OverLimit {
            queue: self.queues[id].path.clone(),
            key: key.into(),
        };
        let full = self.queues.upward(app.leaf).find(|id| {
            let account = self.account(*id, app.partition);
            let staying = &account.used - &leaving.of(*id, app.partition, None);
            account.has_cap && is_over(&account.bounds.maximum - &staying)
        });
        full.map(|id| over(id, "maxCapacity")).or_else(|| {
            let used = &self.account(app.leaf, app.partition).users.get(&app.job.user)?.used;
            // A user may pass the limit by one pod.
            let others = &(used - &leaving.of(app.leaf, app.partition, Some(&app.job.user))) - &charge;
            let is_over = self.scale(app.partition).compare(&others, &self.user_ceiling(app)?).is_gt();
            is_over.then(|| over(app.leaf, "userLimitFactor"))
        })
    }

    /// The pod itself if it is an executor. For a driver, the newest executor of its leaf.
    fn victim_for<'a>(&'a self, entry: &'a Entry, app: &'a App, now: Time) -> Option<(&'a Entry, &'a App)> {
        let may_go = |entry: &Entry| {
            entry.pod.role == Role::Executor
                && entry.is_charged()
                && !entry.is_lost
                && entry.pod.leaving.is_none()
                && !is_leaving(entry, now)
                && now >= entry.spared_until
        };
        if entry.pod.role == Role::Executor {
            return may_go(entry).then_some((entry, app));
        }
        let neighbours = self.apps_where(|other| {
            (other.leaf, other.partition) == (app.leaf, app.partition) && self.is_preemptible(other)
        });
        let executors =
            neighbours.into_iter().flat_map(|other| self.entries(other).map(move |entry| (entry, other)));
        executors.filter(|(entry, _)| may_go(entry)).max_by_key(|(entry, _)| entry.pod.arrival)
    }
}
