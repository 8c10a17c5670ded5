//! Authorises a kill, a move or a change of priority.

use crate::allocator::{Allocator, Amendment, Order, Time};
use crate::policy::Refusal;
use crate::spark::annotations::Requester;
use crate::spark::{WholePod, observe, pod};

pub fn authorise(
    ledger: &mut Allocator,
    pod: &WholePod,
    order: Order,
    by: &Requester,
    commit: bool,
    now: Time,
) -> Result<Amendment, Refusal> {
    let (uid, caller) = (observe::uid(pod), (by.user.as_str(), by.groups.as_slice()));
    let trial = ledger.authorise(&uid, order.clone(), caller, false, now)?;
    // A move must not be a way round the images and sizes that the new queue allows.
    if let (Order::Move { queue }, Some(known)) = (&trial.order, ledger.pod(&uid)) {
        let (job, role) = (&known.job, known.role);
        let terms = ledger.policy().terms(queue, &job.partition, role, &job.conf.spark_version);
        pod::images(pod)
            .try_for_each(|(container, image)| terms.check_image(container, image))
            .and_then(|()| terms.check_size(role, &pod::spec_requests(pod)))
            .map_err(|refusal| Refusal::NoMove { cause: refusal.fault() })?;
    }
    ledger.authorise(&uid, order, caller, commit, now)
}
