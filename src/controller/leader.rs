//! The parts that work only on the leader. They all start afresh whenever the ledger is rebuilt.

use std::sync::Arc;

use tracing::info;

use super::actions::{Actions, Cause, Task, report_observed};
use super::adoption::Adopter;
use super::allowed_changes::AllowedChanges;
use super::billing::Billing;
use super::calls::{Answer, Caller, Count, Outbox};
use super::clock::Now;
use super::conditions::Conditions;
use super::events::{Event, Severity};
use super::grants::Grants;
use super::meter::{Ledgers, Meter};
use super::order_store::OrderStore;
use super::relabelling::Relabelling;
use super::releases::{Leftovers, Releases};
use super::sizing::Sizings;
use super::status_store::StatusStore;
use crate::allocator::{Action, Allocator, Ending, ProblemReason};
use crate::report::{AppView, History};
use crate::spark::admission::Installation;
use crate::spark::driver_lookup::{Known, ReadPods};
use crate::spark::observed_jobs::ObservedJobs;
use crate::spark::unadmitted::Unadmitted;

/// What the controller lends to the leader's parts for one step.
pub struct Context<'a> {
    pub ledger: &'a mut Allocator,
    pub unadmitted: &'a Unadmitted,
    pub observed: &'a mut ObservedJobs,
    pub leftovers: &'a Leftovers,
    pub meter: &'a mut Meter,
    pub installation: Installation<'a>,
    pub outbox: &'a mut Outbox,
    pub now: Now,
}

#[derive(Debug, Default)]
pub struct Leader {
    grants: Grants,
    actions: Actions,
    sizings: Sizings,
    conditions: Conditions,
    relabelling: Relabelling,
    allowed_changes: AllowedChanges,
    order_store: OrderStore,
    adopter: Adopter,
    releases: Releases,
    status_store: StatusStore,
    billing: Billing,
}

impl Leader {
    pub fn start_over(&mut self) {
        *self = Self { status_store: StatusStore::succeeding(&self.status_store), ..Self::default() };
    }

    pub fn history(&self) -> Arc<History> {
        self.status_store.history()
    }

    pub fn allowed_changes(&mut self) -> &mut AllowedChanges {
        &mut self.allowed_changes
    }

    pub fn order_store(&mut self) -> &mut OrderStore {
        &mut self.order_store
    }

    /// Hands one of the allocator's decisions to the part that carries it out.
    pub fn dispatch(&mut self, action: Action, ledger: &Allocator, outbox: &mut Outbox, now: Now) {
        let cause = |ending: Ending| Cause { reason: ending.reason(), message: ending.to_string() };
        let mut remove = |task| self.actions.add_removal(task, &self.allowed_changes, now);
        match action {
            Action::Record(uid) => self.grants.record(uid, now),
            Action::Size(uid) => self.sizings.add(uid, now),
            Action::Wake(uid) => {
                _ = ledger.pod(&uid).map(|pod| self.actions.add(Task::Wake(pod.reference())))
            }
            Action::CheckStart(pod) => self.actions.add(Task::CheckStart(pod)),
            Action::Delete { pod, cause: ending, .. } if ending.ends_job() => {
                let task = Task::end_with_job(pod, cause(ending), ledger, now.wall);
                task.into_iter().for_each(|task| self.order_store.hold(task, now));
            }
            Action::Delete { pod, cause: ending, force } => {
                remove(Task::Delete { pod, force, cause: cause(ending) })
            }
            Action::Evict(pod, ending) => remove(Task::Evict(pod, cause(ending))),
            Action::Preempt(preemption) if preemption.enforce => remove(Task::preempt(preemption)),
            Action::Preempt(preemption) => report_observed(&preemption, outbox),
            Action::Lost(pod, node) => {
                let message = format!(
                    "node {node} has been NotReady past nodes.lostAfter, so the pod's room went back to its queue; the pod is left alone, as it may still run"
                );
                outbox.events.push(Event::on_pod(
                    &pod,
                    Severity::Warning,
                    ProblemReason::NodeNotReady.as_str(),
                    message,
                ));
            }
            Action::TookBack(pod, limit) => {
                let message = format!(
                    "no node took it within the scheduleTimeout of {}, so its room went back to its queue",
                    humantime::format_duration(limit)
                );
                outbox.counts.push(Count::GrantTakenBack);
                outbox.events.push(Event::on_pod(&pod, Severity::Warning, "GrantTakenBack", message));
            }
            Action::Ended(summary) => {
                let app =
                    Arc::new(AppView::from(Arc::unwrap_or_clone(summary)).with_links(&ledger.policy().links));
                self.status_store.add(&app);
                outbox.counts.push(Count::Ended { queue: app.queue.clone(), state: app.state });
                log_end(&app);
            }
        }
    }

    /// Whether [`Self::record_observed`] may be called, because the stored history has been read.
    pub fn has_history(&self) -> bool {
        self.status_store.has_read()
    }

    pub fn record_observed(&mut self, ended: AppView) {
        log_end(&ended);
        self.status_store.add(&Arc::new(ended));
    }

    /// Starts the calls that are due. `changes` counts the ledger's changes, and those of foreign pods.
    pub fn poll(
        &mut self,
        Context { ledger, unadmitted, observed, leftovers, meter, installation, outbox, now }: Context<'_>,
        [changes, foreign_changes]: [u64; 2],
    ) {
        self.grants.poll(ledger, outbox, now);
        self.sizings.poll(ledger, outbox, now);
        self.order_store.poll(ledger, &mut self.actions, outbox, now);
        self.actions.poll(ledger, outbox, now);
        self.relabelling.poll(ledger, outbox, now);
        self.releases.poll(leftovers, outbox, now);
        // Only the stored status may say whose an observed job is.
        if self.status_store.has_read() || observed.ledger().is_none() {
            let known = Known { ledger, unadmitted, observed, installation, read: &ReadPods::new() };
            self.billing.poll(meter, Ledgers::of(ledger, observed), outbox, now);
            self.adopter.poll(known, outbox, now);
        }
        self.conditions.poll(ledger, changes, outbox, now);
        // The first bill of all begins with the stored status, which must not be replaced before.
        if self.billing.has_tried() || !self.status_store.has_read() {
            self.status_store.poll(changes, foreign_changes, outbox, now);
        }
    }

    /// Takes the place of [`Self::poll`] while the Lease has lapsed.
    pub fn pause(&mut self, Context { ledger, meter, outbox, now, .. }: Context<'_>) {
        meter.expire(now.wall);
        self.actions.abandon(ledger, outbox, now);
    }

    pub fn handle(&mut self, caller: Caller, answer: Answer, context: Context<'_>) {
        let Context { ledger, unadmitted, observed, meter, installation, outbox, now, .. } = context;
        match caller {
            Caller::Grants(uid) => self.grants.handle(uid, answer, ledger, outbox, now),
            Caller::Actions(id) => self.actions.handle(id, answer, ledger, outbox, now),
            Caller::Sizing(uid) => self.sizings.handle(uid, answer, ledger, outbox, now),
            Caller::Conditions(uid) => self.conditions.handle(&uid, answer, ledger, outbox, now),
            Caller::Relabelling(uid) => self.relabelling.handle(uid, answer, outbox, now),
            Caller::AllowedChanges(id) => self.allowed_changes.handle(id, answer),
            Caller::OrderStore => self.order_store.handle(answer, ledger, outbox, now),
            Caller::StatusStore => {
                self.status_store.handle(answer, (ledger, observed, installation.modes), outbox, now)
            }
            Caller::Billing => self.billing.handle(answer, meter, now),
            Caller::Releases => self.releases.handle(answer),
            Caller::Adoption(uid) => {
                let known = Known { ledger, unadmitted, observed, installation, read: &ReadPods::new() };
                self.adopter.handle(uid, answer, known, outbox, now);
            }
            Caller::Election | Caller::Audit => {}
        }
    }
}

fn log_end(app: &AppView) {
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
        observed = app.observed.is_some().then_some(true),
        diagnostics = app.diagnostics.as_deref(),
        "application ended"
    );
}
