//! Lets applications past `maxRunningApps`, and then past `maxDriverShare`.
//!
//! Each one that passes only brings the limit nearer, so a group that is stopped once stays stopped.

use std::cmp::Reverse;

use crate::allocator::ledger::{App, Ledger, QueueId, Rank, Stage};
use crate::allocator::limits::apps::check_stage;
use crate::allocator::limits::asks::next_ask;
use crate::allocator::model::Wait;
use crate::resources::Resources;

/// With `review_all`, it also looks at the unstarted applications that have not changed.
pub fn activate(ledger: &mut Ledger, review_all: bool) {
    // An application that has nothing and can get nothing must not keep another from running.
    for key in ledger.take_unreviewed(review_all) {
        if !ledger.app(&key).is_some_and(|app| could_start(ledger, app)) {
            ledger.set_stage(&key, Stage::Accepted);
        }
    }
    make_runnable(ledger);
    for (leaf, partition) in ledger.queues().with_runnable().clone() {
        make_active(ledger, leaf, partition);
    }
}

fn could_start(ledger: &Ledger, app: &App) -> bool {
    matches!(next_ask(ledger, app).err().as_deref(), None | Some(Wait::Sizing))
}

/// The application with this rank, if the limit of its stage lets it pass.
fn passing<'a>(ledger: &'a Ledger, rank: &Rank) -> Option<&'a App> {
    ledger.app(&rank.app).filter(|app| check_stage(ledger, app, &Resources::default()).is_ok())
}

fn make_runnable(ledger: &mut Ledger) {
    let mut heads = ledger.app_index().accepted.heads(|rank| passing(ledger, rank).is_some());
    while let Some(Reverse(rank)) = heads.pop() {
        let Some(app) = passing(ledger, &rank) else { continue };
        heads.extend(ledger.app_index().accepted.after(&(app.leaf, app.job.user.clone()), &rank));
        if could_start(ledger, app) {
            ledger.set_stage(&rank.app, Stage::Runnable);
        }
    }
}

fn make_active(ledger: &mut Ledger, leaf: QueueId, partition: usize) {
    let mut heads = ledger.account(leaf, partition).runnable.heads(|_| true);
    while let Some(Reverse(rank)) = heads.pop() {
        let Some(app) = passing(ledger, &rank) else { continue };
        // Sizing takes seconds at most, so later drivers wait for it and keep their order.
        if next_ask(ledger, app).is_err() {
            return;
        }
        let group = (app.job.user.clone(), app.pods.driver_size.clone());
        heads.extend(ledger.account(leaf, partition).runnable.after(&group, &rank));
        ledger.set_stage(&rank.app, Stage::Active);
    }
}
