//! The timers of pods that are not running yet: guesses that lapse, and grants that find no node.

use crate::allocator::ledger::{App, Ledger, PodEntry};
use crate::allocator::model::{Action, Barrier, Time, Uid};

/// Those of the pods with a timer that pass a test, sorted by UID.
pub fn timed_pods_where(ledger: &Ledger, test: impl Fn(&PodEntry) -> bool) -> Vec<Uid> {
    let passes = |uid: &&Uid| ledger.entry(uid).is_some_and(&test);
    let mut uids: Vec<_> = ledger.pod_index().with_timer.iter().filter(passes).cloned().collect();
    uids.sort();
    uids
}

/// Drops the pods, charges and resizes that were assumed and that the watch has not shown in time.
pub fn expire_guesses(ledger: &mut Ledger, now: Time) {
    let is_past = |time: Option<Time>| time.is_some_and(|time| now >= time);
    for uid in timed_pods_where(ledger, |entry| is_past(entry.unconfirmed_until)) {
        ledger.remove_pod(&uid, None, now);
    }
    let has_lapsed = |entry: &PodEntry| {
        is_past(entry.presumed_until) || is_past(entry.pending_resize.as_ref().map(|resize| resize.1))
    };
    for uid in timed_pods_where(ledger, has_lapsed) {
        ledger.edit_pod(&uid, |pod| {
            pod.presumed_until.take_if(|until| now >= *until);
            pod.pending_resize.take_if(|resize| now >= resize.1);
        });
    }
}

/// Takes back grants that find no node within `scheduleTimeout`, and wakes granted pods for which
/// filter had no node. No pod's time is counted from before the ledger was `rebuilt`, unless its
/// queue is over its maximum: the last leader may then have given its room away without a record.
pub fn review_unbound(ledger: &mut Ledger, rebuilt: Time, actions: &mut Vec<Action>, now: Time) {
    for uid in ledger.pod_index().unbound.iter().cloned().collect::<Vec<_>>() {
        let Some((entry @ PodEntry { grant: Some(grant), .. }, app)) = ledger.pod_and_app(&uid) else {
            continue;
        };
        let (limit, scoring) = (ledger.settings(app).schedule_timeout, ledger.settings(app).scoring);
        let is_stuck = match (entry.pod.barrier, entry.pod.unschedulable) {
            // In an autoscaled partition, an unschedulable pod is waiting for its node to be bought.
            (Barrier::Filter | Barrier::None, true) => !ledger.is_autoscaled(app.partition),
            // kube-scheduler has not tried it, unless it has passed filter and is on its way to a node.
            (Barrier::Filter | Barrier::None, false) => entry.passed_filter.is_none(),
            _ => false,
        };
        let has_node = || {
            entry.reserved_node.is_some()
                || ledger.nodes().find(app.partition, scoring, &entry.pod.shape).is_some()
        };
        let since = if is_over_maximum(ledger, app) { grant.at } else { grant.at.max(rebuilt) };
        if is_stuck && now >= since.max(entry.passed_filter.unwrap_or_default()) + limit {
            // A pod that only our own filter refused is not parked, and waits in line like any other.
            let is_parked = entry.wake_at.is_none();
            actions.extend([Action::Record(uid.clone()), Action::TookBack(entry.pod.reference(), limit)]);
            ledger.revoke_grant(&uid, is_parked);
        } else if entry.wake_at.is_some_and(|time| now >= time) && has_node() {
            ledger.edit_pod(&uid, |pod| pod.wake_at = None);
            actions.push(Action::Wake(uid));
        }
    }
}

fn is_over_maximum(ledger: &Ledger, app: &App) -> bool {
    let mut accounts = ledger.queues().upward(app.leaf).map(|id| ledger.account(id, app.partition));
    accounts.any(|account| {
        account.has_cap && !ledger.policy().counted(&account.used).fits(&account.bounds.maximum)
    })
}
