//! Learns where kube-scheduler will not put a pod, whatever its reason.
//!
//! A granted pod has room on its reserved node. If kube-scheduler leaves it unschedulable all the same,
//! it has refused that node and every other with free room. If it also turned a node down for lack of
//! room, that one may suit the pod. So the pod goes back into its line, where it can wait or preempt
//! for the other nodes.

use std::time::Duration;

use crate::allocator::ledger::{App, Ledger, PodEntry};
use crate::allocator::model::{Action, Barrier, Name, Time};

/// kube-scheduler may learn of free room later than Sparkyard does, and then tries again within this time.
const SETTLES_WITHIN: Duration = Duration::from_secs(3);
/// A pod that was unschedulable before its grant shows nothing new when it is tried again. That has
/// happened once its longest backoff is over, unless kube-scheduler is busy with other pods.
const TRIED_WITHIN: Duration = Duration::from_secs(12);

/// `last_filter` is when kube-scheduler last called filter.
pub fn review(ledger: &mut Ledger, last_filter: Time, actions: &mut Vec<Action>, now: Time) {
    let is_unplaced = |entry: &PodEntry| {
        entry.pod.lacks_room
            && entry.pod.barrier == Barrier::Filter
            && entry.reserved_node.is_some()
            && entry.passed_filter.is_none()
    };
    let unbound = ledger.pod_index().unbound.iter().filter(|uid| ledger.entry(uid).is_some_and(is_unplaced));
    let mut refused = Vec::new();
    for uid in unbound.cloned().collect::<Vec<_>>() {
        let Some((entry, app)) = ledger.pod_and_app(&uid) else { continue };
        let Some(since) = entry.unplaced_since else {
            ledger.edit_pod(&uid, |pod| pod.unplaced_since = Some(now));
            continue;
        };
        let tried = (since + TRIED_WITHIN).max(last_filter + SETTLES_WITHIN);
        let due = if entry.is_untried { tried } else { since + SETTLES_WITHIN };
        if now >= due.min(since + ledger.settings(app).schedule_timeout / 2) {
            refused.push((uid, app.job.key.clone(), entry.pod.role, nodes_with_room(ledger, app, entry)));
        }
    }
    for (uid, key, role, nodes) in refused {
        ledger.revoke_grant(&uid, false);
        ledger.edit_pod(&uid, |pod| pod.is_misplaced = true);
        ledger.edit_placement(&key, |placement| placement.edit_refused(role, |known| known.extend(nodes)));
        actions.push(Action::Record(uid));
    }
}

fn nodes_with_room(ledger: &Ledger, app: &App, entry: &PodEntry) -> Vec<Name> {
    let (partition, shape) = (app.partition_of(entry.pod.role), &entry.pod.shape);
    let free = ledger.nodes().with_room_for(partition, shape);
    free.chain(&entry.reserved_node).cloned().collect()
}
