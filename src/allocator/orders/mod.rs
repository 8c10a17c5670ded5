//! People's orders to an application: who may kill it, move it or change its priority.
//!
//! An order takes effect when its [`Amendment`] is seen on one pod. So one write commits it, and a
//! crash cannot leave an application in two queues. The other pods are relabelled afterwards.

mod client;
mod moves;

use std::sync::Arc;
use std::time::Duration;

pub use client::{ClientOrder, ClientOrders, merge_orders};
pub use moves::Moves;

use super::ledger::Ledger;
use super::limits::apps::is_created;
use super::model::{Amendment, AppKey, Job, LeftQueue, Name, Order, PodRef, Time, Uid};
use crate::policy::{Refusal, Role};

/// The bill needs a move only until its next reading, which is seconds away.
const MOVES_KEPT: usize = 8;

/// Checks an order, and returns what to write on the pod to give it. With `commit`, a move's room is
/// reserved, so that no grant takes it before the watch shows the write.
pub fn authorise(
    ledger: &mut Ledger,
    moves: &mut Moves,
    (pod, order): (&Uid, Order),
    (user, groups): (&str, &[String]),
    commit: bool,
    now: Time,
) -> Result<Amendment, Refusal> {
    ledger.governed_since().ok_or(Refusal::Released)?;
    let (entry, app) = ledger.pod_and_app(pod).filter(|(_, app)| !app.is_over()).ok_or(Refusal::NotLive)?;
    let (job, policy) = (app.job.clone(), ledger.policy().clone());
    let groups = policy.groups_of(user, groups);
    if *job.user != *user && !policy.lineage(&job.queue).may_administer(user, &groups) {
        return Err(Refusal::NotOwner { user: user.to_owned(), queue: job.queue.to_string() });
    }
    if entry.pod.role == Role::Executor && !app.is_client() {
        return Err(Refusal::NotTheDriver);
    }
    // The pod may be gone before the watch has shown the order, and nothing else would carry it.
    if app.is_client() && entry.deletion_requested.is_some() {
        return Err(Refusal::PodIsLeaving);
    }
    let (order, queue, priority) = match order {
        Order::Kill => {
            if commit {
                moves.undo_by_kill(&job, now);
            }
            (order, job.queue.clone(), job.priority)
        }
        Order::Priority { priority: wanted } => {
            let max = ledger.settings(app).max_priority;
            if wanted > max {
                return Err(Refusal::OverMaxPriority { wanted, max, queue: job.queue.to_string() });
            }
            (order, job.queue.clone(), Some(wanted))
        }
        Order::Move { queue: name } => {
            let found = policy.find_leaf(&name, &|path| is_created(ledger, path));
            let queue = Name::from(found.map_err(|cause| Refusal::NoSuchTarget { cause: Box::new(cause) })?);
            let lineage = policy.lineage(&queue);
            if !lineage.may_submit(user, &groups) && !lineage.may_administer(user, &groups) {
                return Err(Refusal::NotPermitted { user: user.to_owned(), queue: queue.to_string() });
            }
            moves.check(ledger, &job, &queue)?;
            if commit {
                moves.begin(ledger, &job.key, queue.clone(), now);
            }
            (Order::Move { queue: queue.clone() }, queue, job.priority)
        }
    };
    let last = job.amendment.as_deref();
    let at = last.map_or(now, |last| now.max(last.at + Duration::from_millis(1)));
    let mut left = last.map(|last| last.left.clone()).unwrap_or_default();
    left.extend((queue != job.queue).then(|| LeftQueue { queue: job.queue.clone(), at }));
    Ok(Amendment {
        order,
        by: user.into(),
        at,
        admitted_to: last.map_or(&job.queue, |last| &last.admitted_to).clone(),
        queue,
        priority,
        left: left.split_off(left.len().saturating_sub(MOVES_KEPT)),
        announced: false,
    })
}

/// The pod on which an order to a live application is written.
pub fn order_pod(ledger: &Ledger, key: &AppKey) -> Option<PodRef> {
    let app = ledger.app(key).filter(|app| !app.is_over())?;
    let staying = ledger.entries(app).filter(|entry| entry.pod.terminating.is_none());
    staying.min_by_key(|entry| entry.deletion_requested.is_some()).map(|entry| entry.pod.reference())
}

/// The pods that do not show their application's last order yet, each with that application's job.
///
/// An order's Event tells its giver that the order is safe. So a pod that has one to announce is left out
/// until the order is stored.
pub fn unamended_pods(ledger: &Ledger, stored: &ClientOrders) -> Vec<(PodRef, Arc<Job>)> {
    let mut due = Vec::new();
    for app in ledger.apps_where(|app| app.job.amendment.is_some() && !app.is_over()) {
        let is_safe = !app.is_client() || stored.find(app).is_some();
        let is_due = |job: &Job| job.lags_behind(&app.job) && (is_safe || !job.has_unannounced_order());
        let entries = ledger.entries(app).filter(|entry| is_due(&entry.pod.job));
        due.extend(entries.map(|entry| (entry.pod.reference(), app.job.clone())));
    }
    due
}
