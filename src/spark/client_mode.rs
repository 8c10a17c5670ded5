//! Finds the client-mode application that a new executor belongs to.
//!
//! Such an application has no driver pod, so it goes on even while it has no pod at all.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;

use super::annotations::{EXECUTOR_ID_LABEL, Requester, decode, encode};
use super::{observe, pod, terms};
use crate::allocator::{Allocator, Amendment, AppKey, ClientKey, Ending, Job, Name};
use crate::policy::{Refusal, Role, Terms};

pub fn ended(ending: &Ending) -> Refusal {
    Refusal::Ended { cause: ending.to_string() }
}

/// The application that this executor continues, or `None` if it starts a new one. An executor of an
/// application that has been ended is refused. `is_own` is given an application's key and present queue,
/// and says whether it belongs to the executor's sender.
pub fn job_of(
    ledger: &Allocator,
    pod: &Pod,
    is_own: impl Fn(&ClientKey, &str) -> bool,
) -> Result<Option<Arc<Job>>, Refusal> {
    let (namespace, id) = (pod.metadata.namespace.as_deref().unwrap_or_default(), observe::app_id(pod));
    let name = pod.metadata.name.as_deref().unwrap_or_default();
    let mut orders = ledger.orders_for(namespace, id, name);
    let order =
        orders.find(|order| is_own(&order.app, order.amendment.as_ref().map_or("", |last| &last.queue)));
    if let Some(ending) = order.and_then(|order| order.ending.as_ref()) {
        return Err(ended(ending));
    }
    let is_same = |job: &Job| {
        matches!(&job.key, AppKey::Client(key) if is_own(key, &job.queue) || is_adopted_as_account_of(job, pod))
            && !ledger.is_earlier_run(&job.key, name)
    };
    if let Some((job, ending)) = ledger.jobs_named(namespace, id).find(|(job, _)| is_same(job)) {
        return ending.map_or(Ok(Some(job.clone())), |ending| Err(ended(ending)));
    }
    if let Some(order) = order {
        return Ok(Some(resumed(ledger, pod, order.app.clone(), &order.partition, order.amendment.clone())));
    }
    // A job that was idle and asks for executors again has been accepted already, so its queue's limits
    // for new applications do not apply.
    let is_later = pod::label(pod, EXECUTOR_ID_LABEL).is_some_and(|number| number != "1");
    let idle = ledger.recently_ended().take_while(|_| is_later).filter(|app| {
        let job = &app.job;
        matches!(job.key, AppKey::Client(_))
            && *job.id == *id
            && *job.namespace == *namespace
            && !app.history.is_killed
    });
    let mut keys = idle.map(|app| {
        let (namespace, id, user, queue) =
            (app.job.namespace.clone(), app.job.id.clone(), app.job.user.clone(), app.queue.clone());
        (ClientKey { namespace, id, user, queue }, &app.partition)
    });
    let found = keys.find(|(key, _)| is_own(key, &key.queue));
    Ok(found.map(|(key, partition)| resumed(ledger, pod, Arc::new(key), partition, None)))
}

/// Rebuilds the job of an application that has no pod left, from its key and its new executor.
fn resumed(
    ledger: &Allocator,
    pod: &Pod,
    key: Arc<ClientKey>,
    partition: &Name,
    amendment: Option<Arc<Amendment>>,
) -> Arc<Job> {
    let terms = terms::first_executor_terms(ledger.policy(), (&key.queue, partition), pod, Role::Executor);
    let (own, settings) =
        (observe::job(pod, Role::Executor), &ledger.policy().lineage(&key.queue).queue.settings);
    Arc::new(Job {
        spot: own.spot.max(settings.spot),
        zones: own.zones.max(settings.zones),
        user: key.user.clone(),
        queue: amendment.as_ref().map_or(&key.queue, |last| &last.queue).clone(),
        partition: partition.clone(),
        terms: Some(encode(&terms).into()),
        amendment,
        key: AppKey::Client(key),
        ..own
    })
}

/// Whether the job was adopted under the service account that this pod runs as. Letting the pod join is
/// safe, since whoever can create it can act as that account anyway.
fn is_adopted_as_account_of(job: &Job, pod: &Pod) -> bool {
    is_account_of(pod, &job.user)
        && job.terms.as_deref().and_then(decode::<Terms>).is_some_and(|terms| terms.adopted)
}

/// Whether this user is the service account that the pod runs as.
pub fn is_account_of(pod: &Pod, user: &str) -> bool {
    user == Requester::account(pod.metadata.namespace.as_deref().unwrap_or_default(), pod::account(pod)).user
}
