//! The orders to client-mode applications, kept apart from their pods.
//!
//! Such an application has no driver pod to carry an order, and at times no pod at all: after a
//! kill, or while it idles. Its driver can ask for executors again at any time, of any replica.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::allocator::ledger::{App, Ledger};
use crate::allocator::model::{
    Amendment, AppKey, ClientKey, Ending, Name, Order, PodRef, Time, is_same_run, run_of,
};

/// How long an order outlasts its application's last pod.
const KEPT_FOR: Duration = Duration::from_hours(7 * 24);
/// How often that time starts again for an application that has pods.
const RENEW_AFTER: Duration = Duration::from_hours(24);
/// No more than this many are stored. The oldest are dropped first.
const MOST: usize = 5000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClientOrder {
    #[serde(flatten)]
    pub app: Arc<ClientKey>,
    pub partition: Name,
    /// See [`run_of`].
    pub run: Option<Name>,
    pub amendment: Option<Arc<Amendment>>,
    /// Why it was ended, by an order or by its `maxLifetime`.
    pub ending: Option<Ending>,
    pub seen: Time,
}

impl ClientOrder {
    /// Whether it holds what was written on this executor of application `id`, or something that overrides it.
    pub fn covers(&self, id: &str, executor: &PodRef, written: &Amendment) -> bool {
        let is_as_late = |stored: &Amendment| written.order != Order::Kill && stored.at >= written.at;
        *self.app.id == *id
            && self.is_for_run_of(&executor.namespace, &executor.name)
            && (self.ending.is_some() || self.amendment.as_deref().is_some_and(is_as_late))
    }

    fn is_for_run_of(&self, namespace: &str, executor: &str) -> bool {
        *self.app.namespace == *namespace && is_same_run(self.run.as_deref(), run_of(executor))
    }
}

/// `stored` with `changed` laid over it, and without what has expired.
pub fn merge_orders(mut stored: Vec<ClientOrder>, changed: Vec<ClientOrder>, now: Time) -> Vec<ClientOrder> {
    stored.retain(|old| {
        now < old.seen + KEPT_FOR && changed.iter().all(|new| (&new.app, &new.run) != (&old.app, &old.run))
    });
    stored.extend(changed);
    stored.split_off(stored.len().saturating_sub(MOST))
}

/// The stored orders, by application id.
#[derive(Debug, Default)]
pub struct ClientOrders(HashMap<Name, Vec<ClientOrder>>);

impl ClientOrders {
    pub fn new(orders: Vec<ClientOrder>) -> Self {
        let mut by_id = HashMap::<Name, Vec<_>>::default();
        orders.into_iter().for_each(|order| by_id.entry(order.app.id.clone()).or_default().push(order));
        Self(by_id)
    }

    /// Ends, moves and reorders the applications as the stored orders say.
    pub fn apply(&self, ledger: &mut Ledger) {
        for order in self.0.values().flatten() {
            let key = AppKey::Client(order.app.clone());
            if !ledger
                .app(&key)
                .is_some_and(|app| is_same_run(order.run.as_deref(), app.history.run.as_deref()))
            {
                continue;
            }
            if order.ending.is_some() {
                ledger.edit_history(&key, |history| {
                    (history.ending, history.is_killed) = (order.ending.clone(), true)
                });
            } else if let Some(amendment) = &order.amendment {
                ledger.amend(&key, amendment);
            }
        }
    }

    /// The stored orders that may be for the job of a new executor with this id and name.
    pub fn matching<'a>(
        &'a self,
        namespace: &'a str,
        id: &str,
        executor: &'a str,
    ) -> impl Iterator<Item = &'a ClientOrder> + use<'a> {
        self.0.get(id).into_iter().flatten().filter(|order| order.is_for_run_of(namespace, executor))
    }

    /// The orders that are not stored as they stand now; `None` if the store needs no write.
    pub fn unstored(&self, ledger: &Ledger, now: Time) -> Option<Vec<ClientOrder>> {
        let mut changed: Vec<_> = ledger.apps().filter_map(|app| self.unstored_order(app, now)).collect();
        changed.sort_by(|a, b| a.app.cmp(&b.app));
        let has_expired = self.0.values().flatten().any(|order| now >= order.seen + KEPT_FOR);
        (has_expired || !changed.is_empty()).then_some(changed)
    }

    /// The stored order, if that is the last one that the application has got.
    pub fn find(&self, app: &App) -> Option<&ClientOrder> {
        let (key, (ending, amendment)) = (client_key(app)?, last_order(app));
        self.0.get(&key.id)?.iter().find(|order| {
            (&order.app, &order.run, order.ending.as_ref(), order.amendment.as_ref())
                == (key, &app.history.run, ending, amendment)
        })
    }

    fn unstored_order(&self, app: &App, now: Time) -> Option<ClientOrder> {
        let (key, (ending, amendment)) = (client_key(app)?, last_order(app));
        if ending.is_none() && (amendment.is_none() || app.pods.is_empty()) {
            return None;
        }
        self.find(app).is_none_or(|order| now >= order.seen + RENEW_AFTER).then(|| ClientOrder {
            app: key.clone(),
            partition: app.job.partition.clone(),
            run: app.history.run.clone(),
            amendment: amendment.cloned(),
            ending: ending.cloned(),
            seen: now,
        })
    }
}

fn client_key(app: &App) -> Option<&Arc<ClientKey>> {
    if let AppKey::Client(key) = &app.job.key { Some(key) } else { None }
}

/// An ending overrides an amendment.
fn last_order(app: &App) -> (Option<&Ending>, Option<&Arc<Amendment>>) {
    let ending = app.history.killed_for();
    (ending, app.job.amendment.as_ref().filter(|_| ending.is_none()))
}
