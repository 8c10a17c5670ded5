//! The two questions about room that admission asks: may an executor skip its gate, and may a pod grow?

use std::time::Duration;

use super::nominations::Nominations;
use crate::allocator::ledger::{Gang, Ledger, Stage};
use crate::allocator::limits::queues::{check_headroom, check_headroom_in};
use crate::allocator::limits::users::check_user_limit;
use crate::allocator::model::{AppKey, Shape, Time, Uid};
use crate::policy::{Refusal, Spot, Zones};
use crate::resources::Resources;

/// An executor skips the gate only if this many more would fit, as others may come before it reaches filter.
const MARGIN: u32 = 32;
/// How long an admitted resize is charged before the watch has to show it.
const RESIZE_SHOWS_WITHIN: Duration = Duration::from_secs(10);

/// Whether an executor is so far from every limit that filter will most likely pass it at once.
/// `in_flight` is how many executors may have been admitted that the ledger does not have yet.
pub fn is_uncontended(
    ledger: &Ledger,
    nominations: &Nominations,
    app: &AppKey,
    executor: &Shape,
    in_flight: u32,
) -> bool {
    let Some(app) = ledger.app(app).filter(|app| app.stage == Stage::Active && !app.is_over()) else {
        return false;
    };
    let (settings, account) = (ledger.settings(app), ledger.account_of(app));
    // What these two settings decide is written on a pod when its gate is removed.
    let needs_pin = app.job.zones == Zones::One || app.job.spot == Spot::Borrowed;
    if needs_pin || !ledger.node_reservations().is_empty() || !nominations.is_empty() {
        return false;
    }
    let shares_with_others = settings.min_user_share < 1.0 && account.users.len() > 1;
    let executors = MARGIN.saturating_add(in_flight);
    let (margin, gang) = (executor.requests.times(executors), Gang { executors, ..Gang::single(executor) });
    !shares_with_others
        && settings.user_weight(&app.job.user) >= 1.0
        && check_headroom(ledger, app, &(&account.demand + &margin)).is_ok()
        && check_user_limit(ledger, app, &(&app.pods.demand + &margin)).is_ok()
        && ledger.nodes().fits(app.partition, &gang, |node| node.free.clone())
}

/// Checks a resize of a granted pod against its limits. With `commit`, the growth is charged at once,
/// so that two resizes cannot both take the same room.
pub fn resize(
    ledger: &mut Ledger,
    uid: &Uid,
    requests: &Resources,
    commit: bool,
    now: Time,
) -> Result<(), Refusal> {
    ledger.divide_partitions();
    let Some((entry, app)) = ledger.pod_and_app(uid).filter(|(entry, _)| entry.is_charged()) else {
        return Ok(());
    };
    let (growth, grown) = ((requests - &entry.charge()).at_least_zero(), requests.max(&entry.charge()));
    if growth.is_zero() {
        return Ok(());
    }
    if app.is_moving {
        let cause = "its application is being moved to another queue".to_owned();
        return Err(Refusal::NoRoomToGrow { growth: growth.to_string(), cause });
    }
    let partition = app.partition_of(entry.pod.role);
    let for_user =
        || if partition == app.partition { check_user_limit(ledger, app, &growth) } else { Ok(()) };
    let fits = check_headroom_in(ledger, (app.leaf, partition), &growth).and_then(|()| for_user());
    fits.map_err(|wait| Refusal::NoRoomToGrow { growth: growth.to_string(), cause: wait.to_string() })?;
    if commit {
        ledger.edit_pod(uid, |pod| pod.pending_resize = Some(Box::new((grown, now + RESIZE_SHOWS_WITHIN))));
    }
    Ok(())
}
