//! The orders to client-mode applications, kept apart from their pods.
//!
//! Such an application has no driver pod to carry an order, and at times no pod at all: after a
//! kill, or while it idles. Its driver can ask for executors again at any time, of any replica.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Allocator;
use super::app::App;
use super::endings::Ending;
use super::model::{AppKey, ClientKey, Name, Time};
use super::orders::Amendment;

/// How long an order outlasts its application's last pod.
const KEPT_FOR: Duration = Duration::from_hours(7 * 24);
/// How often that time starts again for an application that has pods.
const RENEW_AFTER: Duration = Duration::from_hours(24);
/// Past this many, the oldest give way.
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

/// The start of an executor's name, which Spark makes up anew for each run, also where its id is fixed.
pub(super) fn run_of(executor: &str) -> Option<&str> {
    executor.rsplit_once("-exec-").map(|(prefix, _)| prefix)
}

/// Where either is not known, the id alone counts.
fn is_same_run(one: Option<&str>, other: Option<&str>) -> bool {
    one.zip(other).is_none_or(|(one, other)| one == other)
}

/// `stored` with `changed` laid over it, and without what has expired.
pub fn merge_orders(mut stored: Vec<ClientOrder>, changed: Vec<ClientOrder>, now: Time) -> Vec<ClientOrder> {
    stored.retain(|old| {
        now < old.seen + KEPT_FOR && changed.iter().all(|new| (&new.app, &new.run) != (&old.app, &old.run))
    });
    stored.extend(changed);
    stored.split_off(stored.len().saturating_sub(MOST))
}

impl Allocator {
    /// Takes in what is stored, and ends what it says has been ended.
    pub fn set_client_orders(&mut self, orders: Vec<ClientOrder>) {
        for ClientOrder { app, run, ending, .. } in orders.iter().filter(|order| order.ending.is_some()) {
            self.edit_app(&AppKey::Client(app.clone()), |app| {
                if is_same_run(run.as_deref(), app.history.run.as_deref()) {
                    (app.history.ending, app.history.is_killed) = (ending.clone(), true);
                }
            });
        }
        self.client_orders.clear();
        orders
            .into_iter()
            .for_each(|order| self.client_orders.entry(order.app.id.clone()).or_default().push(order));
    }

    /// The stored orders that may be for the job of a new executor with this id and name.
    pub fn orders_for<'a>(
        &'a self,
        namespace: &'a str,
        id: &str,
        executor: &'a str,
    ) -> impl Iterator<Item = &'a ClientOrder> + use<'a> {
        let named = self.client_orders.get(id).into_iter().flatten();
        named.filter(move |order| {
            *order.app.namespace == *namespace && is_same_run(order.run.as_deref(), run_of(executor))
        })
    }

    /// Whether the application has no pod left, and this executor begins another run with its id.
    pub fn is_earlier_run(&self, app: &AppKey, executor: &str) -> bool {
        self.apps
            .get(app)
            .is_some_and(|app| app.is_empty() && !is_same_run(app.history.run.as_deref(), run_of(executor)))
    }

    /// The orders that are not stored as they stand now; `None` if the store needs no write.
    pub fn unstored_orders(&self, now: Time) -> Option<Vec<ClientOrder>> {
        let changed: Vec<_> = self.apps.values().filter_map(|app| self.unstored_order(app, now)).collect();
        let has_expired = self.client_orders.values().flatten().any(|order| now >= order.seen + KEPT_FOR);
        (has_expired || !changed.is_empty()).then_some(changed)
    }

    fn unstored_order(&self, app: &App, now: Time) -> Option<ClientOrder> {
        let AppKey::Client(key) = &app.job.key else { return None };
        let ending = app.history.ending.as_ref().filter(|_| app.history.is_killed);
        let amendment = app.job.amendment.as_ref().filter(|_| ending.is_none());
        if ending.is_none() && (amendment.is_none() || app.is_empty()) {
            return None;
        }
        let run = &app.history.run;
        let is_stored = |order: &ClientOrder| {
            (&order.app, &order.run, order.ending.as_ref(), order.amendment.as_ref())
                == (key, run, ending, amendment)
                && now < order.seen + RENEW_AFTER
        };
        (!self.client_orders.get(&key.id).into_iter().flatten().any(is_stored)).then(|| ClientOrder {
            app: key.clone(),
            partition: app.job.partition.clone(),
            run: run.clone(),
            amendment: amendment.cloned(),
            ending: ending.cloned(),
            seen: now,
        })
    }
}
