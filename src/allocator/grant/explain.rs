//! Finds the reason for which a pod has no grant, with the same checks that a pass uses.

use super::nominations::Nominations;
use crate::allocator::ledger::{App, Ask, Ledger, NodeEntry, PodEntry};
use crate::allocator::limits::apps::check_stage;
use crate::allocator::limits::asks::gang;
use crate::allocator::limits::queues::check_headroom;
use crate::allocator::model::Wait;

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
    match ask_within_limits(ledger, app, entry) {
        Err(wait) => wait,
        Ok(ask) if fits_without_reservations(ledger, app.partition, &ask) => Wait::Behind { queue },
        Ok(ask) => Wait::NodesFull { queue, needs: ask.total.to_string() },
    }
}

fn ask_within_limits(ledger: &Ledger, app: &App, entry: &PodEntry) -> Result<Ask, Wait> {
    let ask = Ask::new(&entry.pod.uid, gang(ledger, app, entry)?);
    check_stage(ledger, app, &ask.before_last())?;
    check_headroom(ledger, app, &ask.total)?;
    Ok(ask)
}

fn fits_without_reservations(ledger: &Ledger, partition: usize, ask: &Ask) -> bool {
    let unused = |node: &NodeEntry| &node.size - &node.spark;
    ledger.is_autoscaled(partition) || ledger.nodes().fits(partition, &ask.gang, unused)
}
