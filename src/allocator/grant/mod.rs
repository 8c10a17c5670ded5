//! Hands out free room: decides which waiting pod is granted next, and on which node it has room.

mod activate;
mod commit;
mod explain;
pub mod filter;
pub mod holds;
mod nominations;
pub mod requests;
mod walk;

use std::sync::Arc;

pub use commit::{grant_without_node, try_grant};
pub use explain::why_waiting;
pub use nominations::{Nomination, Nominations};

use super::ledger::{App, Ask, Ledger, ReservedFor};
use super::limits::asks::{next_ask, owed_executor};
use super::limits::queues::check_headroom;
use super::model::{Action, Name, Time};
use crate::resources::Resources;
use walk::Walk;

/// In a shorter line each application is tried, and in a longer one each kind of gang.
const LONG_LINE: usize = 16;

#[derive(Debug)]
pub struct Grants {
    nominations: Nominations,
    long_line: usize,
}

impl Default for Grants {
    fn default() -> Self {
        Self { nominations: Nominations::default(), long_line: LONG_LINE }
    }
}

impl Grants {
    /// Lets a test compare the two ways to go along a line.
    #[cfg(test)]
    pub fn set_long_line(&mut self, length: usize) {
        self.long_line = length;
    }

    pub fn nominations(&self) -> &Nominations {
        &self.nominations
    }

    pub fn nominations_mut(&mut self) -> &mut Nominations {
        &mut self.nominations
    }

    /// Gives one executor to each leaf queue that has only drivers running and is owed one.
    pub fn serve_owed_executors(&self, ledger: &mut Ledger, actions: &mut Vec<Action>, now: Time) {
        self.serve_drivers_without_executors(ledger, owed_executor, actions, now);
    }

    /// Grants the nominated pods that fit by now, and reserves the room of the others.
    pub fn serve_nominated(&mut self, ledger: &mut Ledger, actions: &mut Vec<Action>, now: Time) {
        // At first each keeps off the room that was cleared for the others, where a larger pod may need it.
        let before = ledger.node_reservations().len();
        let reserve = |ledger: &mut Ledger, nodes: &[(Name, Resources)], sign: i8| {
            nodes.iter().for_each(|(node, room)| ledger.reserve_on_node(node.clone(), room.times(sign)));
        };
        self.nominations.iter().for_each(|nomination| reserve(ledger, &nomination.nodes, 1));
        let mut is_oldest = true;
        self.nominations.retain(|Nomination { app: key, ask, nodes, .. }| {
            if !is_oldest {
                return true;
            }
            reserve(ledger, nodes, -1);
            let fits =
                waiting(ledger, ask).is_some_and(|app| check_headroom(ledger, app, &ask.total).is_ok());
            is_oldest = fits && try_grant(ledger, key, ask, actions, now);
            !is_oldest
        });
        ledger.release_on_nodes(before);

        self.nominations.retain(|Nomination { app: key, ask, nodes, .. }| {
            let Some(app) = waiting(ledger, ask) else { return false };
            let (path, partition) = (ledger.queues().upward(app.leaf).collect::<Vec<_>>(), app.partition);
            if check_headroom(ledger, app, &ask.total).is_ok() && try_grant(ledger, key, ask, actions, now) {
                return false;
            }
            nodes.iter().for_each(|(node, room)| ledger.reserve_on_node(node.clone(), room.clone()));
            for queue in path {
                ledger.reserve_in_queue(ReservedFor::Nomination, queue, partition, &ask.total);
            }
            true
        });
    }

    /// Lets applications in, and grants their pods in queue order until nothing more fits.
    pub fn serve_queues(
        &self,
        ledger: &mut Ledger,
        is_new_epoch: bool,
        actions: &mut Vec<Action>,
        now: Time,
    ) {
        let for_nominated = ledger.node_reservations().len();
        activate::activate(ledger, is_new_epoch);
        // A grant can lower the number of competing users, and so let another application in.
        while Walk::new(ledger, &self.nominations, self.long_line, actions, now).grant_all() {
            ledger.release_on_nodes(for_nominated);
            activate::activate(ledger, false);
        }
        // The last walk's reservations stay until the next pass. A driver with no executor may use them.
        if !ledger.app_index().without_executors.is_empty() {
            let reservations = ledger.release_on_nodes(for_nominated);
            self.serve_drivers_without_executors(
                ledger,
                |ledger, app| next_ask(ledger, app).ok(),
                actions,
                now,
            );
            reservations.into_iter().for_each(|(node, room)| ledger.reserve_on_node(node, room));
        }
    }

    /// Gives each running driver that has no executor the one that `wanted` names, out of turn. Others
    /// may be waiting for the driver's own room, which it cannot give up before its work is done.
    fn serve_drivers_without_executors(
        &self,
        ledger: &mut Ledger,
        wanted: fn(&Ledger, &App) -> Option<Arc<Ask>>,
        actions: &mut Vec<Action>,
        now: Time,
    ) {
        let apps = ledger.app_index().without_executors.iter().filter_map(|key| ledger.app(key));
        let position = |app: &App| Some((ledger.queues()[app.leaf].position, app.partition, app.rank()?));
        let mut line: Vec<_> =
            apps.filter(|app| wanted(ledger, app).is_some()).filter_map(position).collect();
        line.sort();
        for (.., rank) in line {
            if let Some(app) = ledger.app(&rank.app)
                && let Some(ask) = wanted(ledger, app)
                && check_headroom(ledger, app, &ask.total).is_ok()
                && !self.nominations.contains(&ask.pod)
            {
                try_grant(ledger, &rank.app, &ask, actions, now);
            }
        }
    }
}

/// The application of a nominated pod that still waits as it did.
fn waiting<'a>(ledger: &'a Ledger, ask: &Ask) -> Option<&'a App> {
    let (entry, app) = ledger.pod_and_app(&ask.pod)?;
    let is_same = entry.pod.shape.requests == ask.gang.pod.requests;
    (entry.asks() && is_same && !app.is_over() && !app.is_moving).then_some(app)
}
