//! Restores the limits after pods have taken room without a grant. Those are executors that missed
//! the webhook in an outage, and pods whose room had gone back to their queue while they could still run.
//!
//! Only such a pod causes an eviction, and only an executor is evicted. A queue that is over its
//! maximum because the policy or the cluster shrank just gets nothing more.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashMap;

use crate::allocator::ledger::{App, Ledger, PodEntry, QueueId};
use crate::allocator::limits::queues::passed_maximum;
use crate::allocator::limits::users::is_over_ceiling;
use crate::allocator::model::{Action, Ending, Name, Time, Uid};
use crate::policy::Role;
use crate::resources::Resources;

/// Until it is adopted, a pod counts as foreign and so lowers every maximum that is a percentage.
/// So the check waits until no such pod has come for this long, or else for [`LONGEST_WAIT`].
const QUIET_FOR: Duration = Duration::from_secs(2);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub struct Excess {
    /// The pods that have yet to be checked against their limits, each with when it took its room.
    pods: BTreeMap<Uid, Time>,
    quiet_at: Time,
}

impl Excess {
    /// Notes a pod that has taken room without a grant. No pod is checked for at least `grace`.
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

    /// Evicts executors, the newest first, for as long as such a pod's queue or user is over a limit.
    pub fn evict(&mut self, ledger: &mut Ledger, actions: &mut Vec<Action>, now: Time) {
        let due = self.pods.iter().filter(|(_, came)| now >= self.quiet_at.min(**came + LONGEST_WAIT));
        let mut due: Vec<_> = due.map(|(uid, _)| uid.clone()).collect();
        if due.is_empty() {
            return;
        }
        due.sort_by_cached_key(|uid| {
            ledger.pod(uid).map(|pod| (pod.role == Role::Driver, Reverse(pod.arrival)))
        });
        let mut freed = Freed::by_terminating_pods(ledger, now);
        // An eviction may yet be refused. Until all are through, the pods that are within limits stay listed.
        let (mut is_pending, mut within_limits) = (false, Vec::new());
        for uid in due {
            let found = ledger.pod_and_app(&uid);
            let found =
                found.filter(|(entry, app)| entry.pod.terminating.is_none() && !ledger.predates_install(app));
            if found.is_some_and(|(entry, _)| entry.is_about_to_go(now)) {
                is_pending = true;
                continue;
            }
            let cause = found.and_then(|(entry, app)| passed_limit(ledger, entry, app, &freed));
            let Some(((entry, app), cause)) = found.zip(cause) else {
                // The pods that it counts on to go may stay after all.
                let is_over = |(entry, app)| passed_limit(ledger, entry, app, &Freed::default()).is_some();
                within_limits.extend((!found.is_some_and(is_over)).then_some(uid));
                continue;
            };
            let Some((victim, owner)) = victim_for(ledger, entry, app, now) else { continue };
            freed.add(ledger, victim, owner);
            let pod = victim.pod.reference();
            ledger.edit_pod(&pod.uid, |pod| pod.deletion_requested = Some(now));
            ledger.note(&pod.uid, cause.reason(), &format!("pod {} was evicted: {cause}", pod.name), now);
            actions.push(Action::Evict(pod, cause));
            is_pending = true;
        }
        if !is_pending {
            within_limits.iter().for_each(|uid| _ = self.pods.remove(uid));
        }
    }
}

/// The room of pods that are on their way out: by queue and partition, and in a leaf also by user.
#[derive(Default)]
struct Freed(HashMap<(QueueId, usize, Option<Name>), Resources>);

impl Freed {
    fn by_terminating_pods(ledger: &Ledger, now: Time) -> Self {
        let mut freed = Self::default();
        for (entry, app) in ledger.pod_index().terminating.iter().filter_map(|uid| ledger.pod_and_app(uid)) {
            if entry.is_charged() && entry.is_about_to_go(now) {
                freed.add(ledger, entry, app);
            }
        }
        freed
    }

    fn add(&mut self, ledger: &Ledger, entry: &PodEntry, app: &App) {
        let queues = ledger.queues().upward(app.leaf).map(|id| (id, None));
        for (id, user) in queues.chain([(app.leaf, Some(app.job.user.clone()))]) {
            *self.0.entry((id, app.partition_of(entry.pod.role), user)).or_default() += &entry.charge();
        }
    }

    fn of(&self, id: QueueId, partition: usize, user: Option<&Name>) -> Resources {
        self.0.get(&(id, partition, user.cloned())).cloned().unwrap_or_default()
    }
}

/// The limit that the pod's queues or its user would still be over once `freed` is gone.
fn passed_limit(ledger: &Ledger, entry: &PodEntry, app: &App, freed: &Freed) -> Option<Ending> {
    let charge = ledger.policy().counted(&entry.charge());
    let over = |id: QueueId, key: &str| Ending::OverLimit {
        queue: ledger.queues()[id].path.clone(),
        key: key.into(),
    };
    let partition = app.partition_of(entry.pod.role);
    let full = passed_maximum(ledger, (app.leaf, partition), &charge, |id| freed.of(id, partition, None));
    full.map(|id| over(id, "maxCapacity")).or_else(|| {
        let used =
            &ledger.account_of(app).users.get(&app.job.user).filter(|_| partition == app.partition)?.used;
        // A user may pass the limit by one pod.
        let others = &(used - &freed.of(app.leaf, app.partition, Some(&app.job.user))) - &charge;
        is_over_ceiling(ledger, app, &others).then(|| over(app.leaf, "userLimitFactor"))
    })
}

/// The pod itself if it is an executor. For a driver, the newest executor of its leaf queue.
fn victim_for<'a>(
    ledger: &'a Ledger,
    entry: &'a PodEntry,
    app: &'a App,
    now: Time,
) -> Option<(&'a PodEntry, &'a App)> {
    let may_go = |entry: &PodEntry| {
        entry.pod.role == Role::Executor
            && entry.is_charged()
            && !entry.is_lost
            && entry.pod.terminating.is_none()
            && !entry.is_about_to_go(now)
            && now >= entry.no_eviction_until
    };
    if entry.pod.role == Role::Executor {
        return may_go(entry).then_some((entry, app));
    }
    let neighbours = ledger.apps_where(|other| {
        (other.leaf, other.partition) == (app.leaf, app.partition_of(Role::Driver))
            && ledger.is_preemptible(other)
    });
    let pods =
        neighbours.into_iter().flat_map(|other| ledger.entries(other).map(move |entry| (entry, other)));
    pods.filter(|(entry, _)| may_go(entry)).max_by_key(|(entry, _)| entry.pod.arrival)
}
