//! The timers of pods that are not running yet: guesses that lapse, and grants that find no node.

use std::time::Duration;

use crate::allocator::ledger::{App, Ledger, PodEntry, Stage};
use crate::allocator::limits::placement::shape_of;
use crate::allocator::limits::queues::passed_maximum;
use crate::allocator::model::{Action, Barrier, Time, Uid};
use crate::resources::Resources;

/// How long a watch may lag behind a bind before the pod's room is given to another.
const BIND_SHOWS_WITHIN: Duration = Duration::from_mins(2);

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
        // A probe's application had not passed the limits on applications after all.
        if let Some((_, app)) = ledger.pod_and_app(&uid).filter(|(_, app)| app.pods.charged == 0) {
            ledger.set_stage(&app.job.key.clone(), Stage::Accepted);
        }
    }
}

/// For a pod at filter. A grant from before the ledger was `rebuilt` may be one that the last leader took
/// back without a record. So in a queue that is over its maximum, the pod has to ask again.
pub fn doubt_earlier_grant(ledger: &mut Ledger, uid: &Uid, rebuilt: Time, actions: &mut Vec<Action>) {
    let is_in_doubt = |(entry, app): (&PodEntry, &App)| {
        entry.grant.as_ref().is_some_and(|grant| grant.at < rebuilt)
            && entry.pod.barrier == Barrier::Filter
            && entry.node().is_none()
            && is_over_maximum(ledger, entry, app)
    };
    if ledger.pod_and_app(uid).is_some_and(is_in_doubt) {
        ledger.revoke_grant(uid, false);
        actions.push(Action::Record(uid.clone()));
    }
}

fn is_over_maximum(ledger: &Ledger, entry: &PodEntry, app: &App) -> bool {
    let account = (app.leaf, app.partition_of(entry.pod.role));
    passed_maximum(ledger, account, &entry.charge(), |_| Resources::default()).is_some()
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
        let partition = app.partition_of(entry.pod.role);
        // With no filter to hold it, a pod waits for its new node with its grant.
        let awaits_node = entry.pod.barrier == Barrier::None && ledger.scales_to(partition).is_some();
        let limit = if awaits_node { limit.max(ledger.policy().wait_for_nodes) } else { limit };
        // It may be bound already, since the watch has shown nothing new after filter let it through.
        let may_be_bound = entry.passed_filter.is_some() && entry.is_untried;
        let limit = if may_be_bound { limit.max(BIND_SHOWS_WITHIN) } else { limit };
        let is_stuck = match (entry.pod.barrier, entry.pod.unschedulable) {
            (Barrier::Filter | Barrier::None, true) => true,
            // kube-scheduler has not tried it, unless it has passed filter and is on its way to a node.
            (Barrier::Filter | Barrier::None, false) => entry.passed_filter.is_none(),
            _ => false,
        };
        let has_node = || {
            entry.reserved_node.is_some()
                || ledger.nodes().find(partition, scoring, &shape_of(ledger, app, entry)).is_some()
        };
        let is_due = |since: Time| now >= since + limit;
        if is_stuck
            && is_due(grant.at.max(entry.passed_filter.unwrap_or_default()))
            && (is_due(rebuilt) || is_over_maximum(ledger, entry, app))
        {
            // A pod that only our own filter refused, or that has lost its room on the nodes, is not
            // parked. It waits in line like any other.
            let has_lost_room = entry.pod.barrier == Barrier::Filter && entry.pod.lacks_room;
            let is_parked = entry.wake_at.is_none() && !has_lost_room;
            actions.extend([Action::Record(uid.clone()), Action::TookBack(entry.pod.reference(), limit)]);
            ledger.revoke_grant(&uid, is_parked);
        } else if entry.wake_at.is_some_and(|time| now >= time) && has_node() {
            ledger.edit_pod(&uid, |pod| pod.wake_at = None);
            actions.push(Action::Wake(uid));
        }
    }
}
