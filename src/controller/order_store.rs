//! Stores the orders to client-mode applications in a ConfigMap, which every replica watches.
//!
//! Once such an application's pods are gone, nothing else says that it was ended. So the deletions
//! that end a job wait here until its order is stored, and so does the Event that confirms a kill.

use std::sync::Arc;
use std::time::Duration;

use tracing::warn;

use super::actions::{Actions, Task};
use super::calls::{Answer, Call, Caller, Document, Outbox, Reply};
use super::clock::{Agenda, Now};
use super::events::{Event, Severity};
use crate::allocator::{Allocator, AppKey, ClientOrder, Order, Pod, merge_orders};

const INTERVAL: Duration = Duration::from_millis(250);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// If the ConfigMap cannot be written for this long, the job is ended all the same.
const LONGEST_HOLD: Duration = Duration::from_mins(1);

#[derive(Debug)]
enum Step {
    Pausing {
        until: Duration,
    },
    /// With the orders that have changed.
    Reading(Vec<ClientOrder>),
    /// With all orders.
    Writing(Arc<Vec<ClientOrder>>),
}

#[derive(Debug)]
pub struct OrderStore {
    step: Step,
    held: Agenda<Task>,
    confirmations: Vec<Event>,
}

impl Default for OrderStore {
    fn default() -> Self {
        Self {
            step: Step::Pausing { until: Duration::ZERO },
            held: Agenda::default(),
            confirmations: Vec::new(),
        }
    }
}

impl OrderStore {
    pub fn hold(&mut self, deletion: Task, now: Now) {
        self.held.add(now.steady + LONGEST_HOLD, deletion);
    }

    /// Call it for a pod that the watch shows, before the ledger has it. A driver that learns of its kill
    /// deletes its executors at once, so this may be the last that is seen of the one with the order.
    pub fn note_pod(&mut self, pod: &Pod, ledger: &Allocator) {
        if let Some(kill) = pod.job.amendment.as_ref().filter(|amendment| amendment.order == Order::Kill)
            && matches!(pod.job.key, AppKey::Client(_))
            && ledger.pod(&pod.uid).is_some_and(|known| known.job.amendment != pod.job.amendment)
        {
            let (reason, message) = kill.describe();
            self.confirmations.push(Event::on_pod(&pod.reference(), Severity::Normal, reason, message));
        }
    }

    pub fn poll(&mut self, ledger: &Allocator, actions: &mut Actions, outbox: &mut Outbox, now: Now) {
        let mut release_by = now;
        if matches!(self.step, Step::Pausing { until } if now.steady >= until) {
            if let Some(changed) = ledger.unstored_orders(now.wall) {
                self.step = Step::Reading(changed);
                outbox.call(Caller::OrderStore, Call::ReadOrders);
            } else {
                self.step = Step::Pausing { until: now.steady + INTERVAL };
                release_by.steady += LONGEST_HOLD;
                outbox.events.append(&mut self.confirmations);
            }
        }
        std::iter::from_fn(|| self.held.take_due(release_by)).for_each(|deletion| actions.add(deletion));
    }

    pub fn handle(&mut self, answer: Answer, ledger: &mut Allocator, outbox: &mut Outbox, now: Now) {
        match (std::mem::replace(&mut self.step, Step::Pausing { until: now.steady }), answer) {
            (Step::Reading(changed), Ok(Reply::Orders(stored, version))) => {
                let orders = Arc::new(merge_orders(stored, changed, now.wall));
                outbox.call(Caller::OrderStore, Call::Store(Document::Orders(orders.clone(), version)));
                self.step = Step::Writing(orders);
            }
            (Step::Writing(orders), Ok(_)) => ledger.set_client_orders(Arc::unwrap_or_clone(orders)),
            (_, Err(error)) => {
                warn!(%error, "cannot store the orders to client-mode applications yet");
                self.step = Step::Pausing { until: now.steady + PAUSE_AFTER_FAILURE };
            }
            _ => {}
        }
    }
}
