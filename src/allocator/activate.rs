//! Lets applications past `maxRunningApps`, then `maxDriverShare`.
//!
//! Each one that passes only brings the limit nearer, so a group that is stopped once stays stopped.

use std::cmp::Reverse;

use super::Allocator;
use super::app::{Rank, Stage};
use super::model::AppKey;
use super::queues::QueueId;
use super::wait::Wait;

impl Allocator {
    pub(super) fn activate(&mut self) {
        // One that holds nothing and can get nothing must not take up a place that another could use.
        for key in std::mem::take(&mut self.index.unreviewed) {
            if !self.is_hopeful(&key) {
                self.edit_app(&key, |app| app.stage = Stage::Accepted);
            }
        }
        self.admit_accepted();
        for (leaf, partition) in self.queues.with_runnable.clone() {
            self.admit_runnable(leaf, partition);
        }
    }

    fn is_hopeful(&self, key: &AppKey) -> bool {
        self.apps.get(key).is_some_and(|app| matches!(self.next_ask(app), Ok(_) | Err(Wait::Sizing)))
    }

    fn admit_accepted(&mut self) {
        let may_run = |this: &Self, rank: &Rank| {
            this.apps.get(&rank.app).is_some_and(|app| this.check_running_apps(app).is_ok())
        };
        let mut heads = self.index.accepted.heads(|rank| may_run(self, rank));
        while let Some(Reverse(rank)) = heads.pop() {
            let Some(app) = self.apps.get(&rank.app).filter(|_| may_run(self, &rank)) else { continue };
            heads.extend(self.index.accepted.after(&(app.leaf, app.job.user.clone()), &rank));
            if self.is_hopeful(&rank.app) {
                self.set_stage(&rank.app, Stage::Runnable);
            }
        }
    }

    fn admit_runnable(&mut self, leaf: QueueId, partition: usize) {
        let mut heads = self.account(leaf, partition).runnable.heads(|_| true);
        while let Some(Reverse(rank)) = heads.pop() {
            let Some(app) = self.apps.get(&rank.app).filter(|app| self.check_driver_share(app).is_ok())
            else {
                continue;
            };
            // Sizing takes seconds at most, so later drivers wait for it and keep their order.
            if self.next_ask(app).is_err() {
                return;
            }
            let group = (app.job.user.clone(), app.driver_size.clone());
            heads.extend(self.account(leaf, partition).runnable.after(&group, &rank));
            self.set_stage(&rank.app, Stage::Active);
        }
    }

    /// What an application asks for does not depend on its stage.
    fn set_stage(&mut self, key: &AppKey, stage: Stage) {
        let ask = self.edit_app(key, |app| {
            app.stage = stage;
            app.next_ask.take()
        });
        self.annotate(key, |app| *app.next_ask.get_mut() = ask.flatten());
    }
}
