//! Finds the reason for which a pod has no grant, with the same checks that a pass uses.

use super::nominations::Nominations;
use crate::allocator::ledger::{App, Ask, Ledger, NodeEntry, PodEntry, ROOT};
use crate::allocator::limits::apps::check_stage;
use crate::allocator::limits::asks::gang;
use crate::allocator::limits::placement::choices;
use crate::allocator::limits::possible::describe;
use crate::allocator::limits::queues::check_headroom;
use crate::allocator::model::Wait;
use crate::policy::{Ordering, PreemptionMode};

/// The first limit in the pod's way. If there is none, pods that are ahead of it have the free room.
pub fn why_waiting(ledger: &Ledger, nominations: &Nominations, app: &App, entry: &PodEntry) -> Wait {
    let queue = ledger.queues()[app.leaf].path.clone();
    if app.is_over() {
        return Wait::DriverGone;
    }
    if let Some(deferral) = &entry.pod.deferral {
        return Wait::Quota { quota: deferral.shortage.to_string() };
    }
    if let Some(obstacle) = entry.obstacle() {
        return obstacle;
    }
    if nominations.contains(&entry.pod.uid) {
        return Wait::Preempting { queue };
    }
    let ask = match gang(ledger, app, entry) {
        Ok(gang) => Ask::new(&entry.pod.uid, gang),
        Err(wait) => return wait,
    };
    if let Err(wait) = check_stage(ledger, app, &ask.before_last()) {
        return wait;
    }
    let cause = match check_headroom(ledger, app, &ask.total) {
        Err(mut wait) => {
            if let Wait::QueueFull { executors, .. } | Wait::ClusterFull { executors, .. } = &mut wait {
                *executors = ask.gang.executors;
            }
            wait
        }
        Ok(()) if fits_without_reservations(ledger, app, &ask) => {
            // A higher priority does nothing against other queues.
            let line = &ledger.account_of(app).asking;
            let priority_helps = ledger.settings(app).ordering == Ordering::Fifo
                && ledger.account(ROOT, app.partition).asking_below == line.len() as i64
                && line.first() != app.rank().as_ref();
            return Wait::Behind { queue, priority_helps };
        }
        Ok(()) if ask.gang.executors == 0 => Wait::NodesFull { queue, needs: ask.total.to_string() },
        Ok(()) => Wait::NodesFullForGang { queue, pods: describe(entry.pod.role, &ask.gang) },
    };
    with_preemption(ledger, app, &ask, cause)
}

/// Adds to a lack of room whether preemption can end it. A larger guarantee helps only if it can.
fn with_preemption(ledger: &Ledger, app: &App, ask: &Ask, cause: Wait) -> Wait {
    let (policy, account) = (ledger.policy(), ledger.account_of(app));
    let is_starved = policy.counted(&(&account.used + &ask.total)).fits(&account.present_guarantee);
    match (policy.preemption.mode == PreemptionMode::Enforce, is_starved) {
        (true, true) if ledger.settings(app).preemption.after.is_some() => {
            Wait::Starved { cause: cause.into() }
        }
        (false, _) if is_starved || matches!(cause, Wait::ClusterFull { .. }) => {
            Wait::NoPreemption { cause: cause.into(), is_starved }
        }
        _ => cause,
    }
}

fn fits_without_reservations(ledger: &Ledger, app: &App, ask: &Ask) -> bool {
    let unused = |node: &NodeEntry| &node.size - &node.spark;
    choices(ledger, app, &ask.gang).iter().any(|gang| ledger.nodes().fits(app.partition, gang, unused))
}
