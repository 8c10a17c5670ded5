//! Ticks the allocator, and carries out what it decides.

use std::sync::Arc;

use k8s_openapi::api::core::v1 as core;
use kube::api::{DeleteParams, EvictParams, ListParams, PostParams, Preconditions};
use tracing::{info, warn};

use super::{CallError, Event, Replica, Severity, client_orders, grants, now, sizing};
use crate::allocator::{Action, Ending, PodRef, Preemption, ProblemReason, ROUND};
use crate::report::AppView;

pub(super) async fn run(replica: Arc<Replica>) -> anyhow::Result<()> {
    replica.ready().await;
    let writer = Arc::new(grants::Writer::default());
    loop {
        let actions = {
            let mut ledger = replica.ledger();
            // A leader whose Lease has lapsed pauses. It goes on if nobody has taken it meanwhile.
            if replica.is_deciding() || !ledger.is_deciding() { ledger.tick(now()) } else { Vec::new() }
        };
        replica.revision.fetch_add(actions.len() as u64, std::sync::atomic::Ordering::Relaxed);
        let mut deletions = Vec::new();
        for action in actions {
            let replica = replica.clone();
            match action {
                Action::Record(uid) => writer.record(&replica, uid),
                Action::Size(uid) => drop(tokio::spawn(sizing::size(replica, uid))),
                Action::Wake(uid) => drop(tokio::spawn(grants::wake(replica, uid))),
                Action::Delete { pod, cause, force } => deletions.push((pod, cause, force)),
                Action::Preempt(preemption) => drop(tokio::spawn(preempt(replica, preemption))),
                Action::Evict(pod, cause) => drop(tokio::spawn(restore_limit(replica, pod, cause))),
                Action::CheckStart(pod) => drop(tokio::spawn(check_start(replica, pod))),
                Action::Lost(pod, node) => {
                    let message = format!(
                        "node {node} has been NotReady past nodes.lostAfter, so the pod's room went back to its queue; the pod is left alone, as it may still run"
                    );
                    replica.report(Event::on_pod(
                        &pod,
                        Severity::Warning,
                        ProblemReason::NodeNotReady.as_str(),
                        message,
                    ));
                }
                Action::Ended(summary) => {
                    let app = AppView::from(Arc::unwrap_or_clone(summary));
                    replica.count_ended(&app);
                    summarise(&app);
                }
                Action::TookBack(pod, limit) => {
                    replica.metrics.taken_back.inc();
                    let message = format!(
                        "no node took it within the scheduleTimeout of {}, so its room went back to its queue",
                        humantime::format_duration(limit)
                    );
                    replica.report(Event::on_pod(&pod, Severity::Warning, "GrantTakenBack", message));
                }
            }
        }
        if !deletions.is_empty() {
            tokio::spawn(end(replica.clone(), deletions));
        }
        // Whether by news or by the clock, it is time for the next tick.
        let _ = tokio::time::timeout(ROUND / 10, replica.news.notified()).await;
    }
}

fn summarise(app: &AppView) {
    info!(
        namespace = %app.namespace,
        id = ?app.id,
        user = ?app.user,
        queue = ?app.queue,
        wait_seconds = app.wait_seconds,
        run_seconds = app.run_seconds,
        core_seconds = app.spent.core_seconds,
        memory_mib_seconds = app.spent.memory_mib_seconds,
        preemptions = app.preemptions,
        final_status = app.final_status.as_str(),
        diagnostics = app.diagnostics.as_deref(),
        "application ended"
    );
}

/// Names are reused, so a pod is only ever removed by its UID.
pub fn only(pod: &PodRef) -> DeleteParams {
    DeleteParams::default()
        .preconditions(Preconditions { uid: Some(pod.uid.to_string()), resource_version: None })
}

/// Deletes a pod and leaves an Event that says why.
pub async fn delete_pod(replica: &Replica, pod: &PodRef, force: bool, reason: &'static str, why: String) {
    let params = if force { only(pod).grace_period(0) } else { only(pod) };
    match replica.call(replica.pods(&pod.namespace).delete(&pod.name, &params)).await {
        Ok(_) => {
            info!(namespace = %pod.namespace, pod = %pod.name, reason, "deleted a pod");
            replica.metrics.note_deletion(reason);
            replica.report(Event::on_pod(
                pod,
                Severity::Warning,
                reason,
                format!("deleted by Sparkyard: {why}"),
            ));
        }
        Err(error) if error.is_gone() => {}
        Err(error) => warn!(namespace = %pod.namespace, pod = %pod.name, %error, "cannot delete a pod yet"),
    }
}

async fn end(replica: Arc<Replica>, deletions: Vec<(PodRef, Ending, bool)>) {
    // Once its pods are gone, nothing else says that a client-mode application was ended.
    if deletions.iter().any(|(_, cause, _)| cause.ends_job()) {
        // The task that follows up orders tries again, and logs a failure.
        let _ = client_orders::store(&replica).await;
    }
    let calls = deletions
        .iter()
        .map(|(pod, cause, force)| delete_pod(&replica, pod, *force, cause.reason(), cause.to_string()));
    futures::future::join_all(calls).await;
}

async fn evict(replica: &Replica, pod: &PodRef, dry_run: bool) -> Result<(), CallError> {
    let params = EvictParams {
        delete_options: Some(only(pod)),
        post_options: PostParams { dry_run, field_manager: None },
    };
    match replica.call(replica.pods(&pod.namespace).evict(&pod.name, &params)).await {
        Err(error) if !error.is_gone() => Err(error),
        _ => Ok(()),
    }
}

/// Evicts a pod and leaves an Event that says why. False if the eviction was refused.
pub async fn evict_pod(replica: &Replica, pod: &PodRef, reason: &'static str, why: String) -> bool {
    if let Err(error) = evict(replica, pod, false).await {
        warn!(namespace = %pod.namespace, pod = %pod.name, %error, "cannot evict a pod yet");
        return false;
    }
    info!(namespace = %pod.namespace, pod = %pod.name, reason, "evicted a pod");
    replica.metrics.note_deletion(reason);
    replica.report(Event::on_pod(pod, Severity::Warning, reason, format!("evicted by Sparkyard: {why}")));
    true
}

async fn restore_limit(replica: Arc<Replica>, pod: PodRef, cause: Ending) {
    if !evict_pod(&replica, &pod, cause.reason(), cause.to_string()).await {
        replica.update(|ledger| ledger.postpone_eviction(&pod.uid, now()));
    }
}

/// A pod is stuck unless the kubelet has begun to pull one of its images and not finished.
async fn check_start(replica: Arc<Replica>, pod: PodRef) {
    let of_pod = ListParams::default().fields(&format!("involvedObject.uid={}", pod.uid));
    match replica.call(replica.api::<core::Event>(&pod.namespace).list(&of_pod)).await {
        Ok(events) => {
            let containers = |reason: &'static str| {
                let found = events.iter().filter(move |event| event.reason.as_deref() == Some(reason));
                found.map(|event| &event.involved_object.field_path)
            };
            if containers("Pulling").all(|pulling| containers("Pulled").any(|pulled| pulled == pulling)) {
                replica.update(|ledger| ledger.confirm_stall(&pod.uid));
            }
        }
        Err(error) => {
            warn!(namespace = %pod.namespace, pod = %pod.name, %error, "cannot read a pod's Events")
        }
    }
}

async fn preempt(replica: Arc<Replica>, Preemption { beneficiary, queue, victims, enforce }: Preemption) {
    // Where several must go, all are tried first: evicting only some would help nobody.
    let rehearsal = victims.iter().filter(|_| enforce && victims.len() > 1).map(|victim| (victim, true));
    let (verb, reasons) = if enforce {
        ("", ["Preempted", "Preempting"])
    } else {
        ("would be ", ["WouldBePreempted", "WouldPreempt"])
    };
    let mut evicted = 0;
    for ((victim, of_queue), dry_run) in
        rehearsal.chain(victims.iter().map(|victim| (victim, false))).collect::<Vec<_>>()
    {
        if enforce && let Err(error) = evict(&replica, victim, dry_run).await {
            warn!(namespace = %victim.namespace, pod = %victim.name, %error, "an eviction was refused; looking for other victims");
            let untouched: Vec<_> = victims[evicted..].iter().map(|(pod, _)| pod.uid.clone()).collect();
            replica.update(|ledger| ledger.eviction_refused(&victim.uid, &untouched, now()));
            break;
        }
        if !dry_run {
            evicted += 1;
            replica.count_preemption(of_queue, enforce);
            let message = format!(
                "{verb}evicted: queue {of_queue} is above its guarantee, and queue {queue} is starved below its own"
            );
            info!(namespace = %victim.namespace, pod = %victim.name, "{message}");
            replica.report(Event::on_pod(victim, Severity::Warning, reasons[0], message));
        }
    }
    if evicted > 0 {
        let message =
            format!("{evicted} pod(s) of other queues {verb}evicted to give queue {queue} its guarantee");
        replica.report(Event::on_pod(&beneficiary, Severity::Normal, reasons[1], message));
    }
}
