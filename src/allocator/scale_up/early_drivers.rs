//! Starts a driver before there is room for its first executors.
//!
//! An autoscaler sees only pods, and executors do not exist until their driver runs. So a job whose
//! driver fits today's nodes, and whose executors do not, can ask for nodes in no other way.

use super::autoscaler::Autoscaler;
use crate::allocator::grant::try_grant;
use crate::allocator::ledger::{App, Ask, Gang, Ledger};
use crate::allocator::limits::apps::check_may_start;
use crate::allocator::limits::asks::{executors_elsewhere, fewest, next_ask};
use crate::allocator::limits::growth::Coming;
use crate::allocator::limits::placement::shape_of;
use crate::allocator::limits::queues::check_headroom;
use crate::allocator::model::{Action, AppKey, Time, Wait};
use crate::policy::Role;

/// Whether a waiting driver's executors are in another partition, which lacks only the nodes for them.
pub fn lacks_nodes_elsewhere(ledger: &Ledger, app: &App) -> bool {
    let partition = app.partition_of(Role::Executor);
    partition != app.partition
        && next_ask(ledger, app)
            .is_err_and(|wait| matches!(*wait, Wait::NoSuchNode { .. } | Wait::TooLarge { .. }))
        && executors_elsewhere(ledger, app).is_some_and(|gang| {
            !ledger.nodes().has_free_room(partition, &gang)
                && Coming::new(ledger, partition).is_within_maximums(app, &gang.total())
        })
}

/// Grants the driver alone, if that is worth the risk. `autoscaler` is that of its executors' partition.
///
/// On a fixed cluster the driver would only idle. So until an autoscaler has shown itself, this happens
/// late, seldom, and to one job at a time. A job that names its `min-executors` is then started only if
/// it could never run otherwise.
pub fn start(
    ledger: &mut Ledger,
    key: &AppKey,
    autoscaler: &mut Autoscaler,
    actions: &mut Vec<Action>,
    now: Time,
) {
    let Some(app) = ledger.app(key).filter(|app| app.pods.charged == 0) else { return };
    let Some(entry) = app.pods.driver.as_ref().and_then(|uid| ledger.entry(uid)).filter(|entry| entry.asks())
    else {
        return;
    };
    let Some(fewest) = fewest(ledger, app) else { return };
    let is_worth_a_try = || {
        now >= app.arrival.created + Autoscaler::caution(ledger.policy().wait_for_nodes)
            && autoscaler.allows_early_driver(now)
            && (next_ask(ledger, app).is_err() || fewest == 1 && !autoscaler.is_exhausted())
    };
    let ask = Ask::new(&entry.pod.uid, Gang::single(&shape_of(ledger, app, entry)));
    let partition = app.partition_of(Role::Executor);
    let is_idle = |other: &App| {
        other.partition == partition
            && other.placement.executors_follow.is_some()
            && other.served_executors == 0
            && !other.is_over()
    };
    if (autoscaler.expects_nodes() || is_worth_a_try())
        && ledger.nodes().has_free_room(app.partition, &ask.gang)
        && check_headroom(ledger, app, &ask.total).and_then(|()| check_may_start(ledger, app)).is_ok()
        && (autoscaler.expects_nodes() || !ledger.apps().any(is_idle))
        && try_grant(ledger, key, &ask, actions, now)
    {
        autoscaler.note_early_driver(now);
        let message = "the driver starts before its executors have room, so that they can ask for nodes";
        ledger.note(&ask.pod, "StartedEarly", message, now);
    }
}
