//! `/orders`: authorises the kill, move or change of priority that a user writes on a pod, and records
//! who gave it.

use super::review::{Allowed, Request, Verdict};
use crate::allocator::Order;
use crate::json::entry;
use crate::kubernetes::{Replica, authorise_order};
use crate::policy::Refusal;
use crate::spark::annotations::{ORDER, decode, encode};
use crate::spark::pod::annotation;

pub async fn authorise(replica: &Replica, request: &Request) -> Verdict {
    let mut raw = request.object.clone();
    let is_unchanged =
        raw["metadata"]["annotations"][ORDER] == request.old_object["metadata"]["annotations"][ORDER];
    let Some((pod, _)) = request.spark_pod()?.filter(|_| !is_unchanged) else {
        return Ok(Allowed::default());
    };
    let order: Order = annotation(&pod, ORDER).and_then(decode).ok_or_else(|| Refusal::BadAnnotation {
        key: ORDER,
        problem: "it is no order; use sparkyard kill, move or priority".to_owned(),
    })?;
    let amendment = authorise_order(replica, &pod, order, &request.sender(), !request.dry_run).await?;
    *entry(&mut raw, &["metadata", "annotations", ORDER]) = encode(&amendment).into();
    Ok(Allowed::changing(&request.object, &raw))
}
