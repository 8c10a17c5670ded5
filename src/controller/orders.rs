//! Authorises a kill, a move or a change of priority.

use std::mem::discriminant;
use std::time::Duration;

use super::allowed_changes::{AllowedChanges, Change};
use super::clock::Now;
use crate::allocator::{Allocator, Amendment, Order};
use crate::policy::Refusal;
use crate::spark::annotations::Requester;
use crate::spark::{WholePod, observe, pod};

pub fn authorise(
    ledger: &mut Allocator,
    allowed: &mut AllowedChanges,
    pod: &WholePod,
    (order, by): (Order, &Requester),
    commit: bool,
    now: Now,
) -> Result<Amendment, Refusal> {
    let (uid, caller) = (observe::uid(pod), (by.user.as_str(), by.groups.as_slice()));
    let trial = ledger.authorise(&uid, order.clone(), caller, false, now.wall)?;
    let known = ledger.pod(&uid).ok_or(Refusal::NotLive)?;
    let (app, earlier) = (known.job.key.clone(), allowed.last_order(&known.job.key).cloned());
    // Another kind of order would undo the earlier one if that is stored. Nor may it build on it: anyone
    // can call the webhook's port, so only the watch proves that an order was given.
    let is_other_kind = |earlier: &Amendment| discriminant(&earlier.order) != discriminant(&order);
    if allowed.is_full() || order != Order::Kill && earlier.as_ref().is_some_and(is_other_kind) {
        return Err(Refusal::OrderUnderWay);
    }
    // A move must not be a way round the images and sizes that the new queue allows.
    if let Order::Move { queue } = &trial.order {
        let (job, role) = (&known.job, known.role);
        let terms = ledger.policy().terms(queue, &job.partition, role, &job.conf.spark_version);
        pod::images(pod)
            .try_for_each(|(container, image)| terms.check_image(container, image))
            .and_then(|()| terms.check_size(role, &pod::spec_requests(pod)))
            .map_err(|refusal| Refusal::NoMove { cause: refusal.fault() })?;
    }
    let mut amendment = ledger.authorise(&uid, order, caller, commit, now.wall)?;
    if let Some(earlier) = earlier {
        amendment.at = amendment.at.max(earlier.at + Duration::from_millis(1));
    }
    if commit {
        allowed.add(uid, Change::Order(app, amendment.clone()), now);
    }
    Ok(amendment)
}
