//! Reports the applications that have ended, and removes them from the ledger.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use crate::allocator::ledger::{Ledger, Stage};
use crate::allocator::model::{Action, AppKey, Summary, Time};

/// A client-mode application with no pods stays in the ledger this long, in case more come.
const CLIENT_LINGERS: Duration = Duration::from_secs(30);
/// One that was killed stays this long, so that its driver's new executors are deleted.
const KILLED_CLIENT_LINGERS: Duration = Duration::from_hours(1);
const MAX_RECENT: usize = 1000;

#[derive(Debug, Default)]
pub struct FinishedApps {
    recent: VecDeque<Arc<Summary>>,
}

impl FinishedApps {
    /// The newest comes first.
    pub fn recent(&self) -> impl DoubleEndedIterator<Item = &Arc<Summary>> {
        self.recent.iter()
    }

    /// Notes when an application ended, and removes it once its last pod is gone.
    pub fn finish(&mut self, ledger: &mut Ledger, key: &AppKey, actions: &mut Vec<Action>, now: Time) {
        let Some(app) = ledger.app(key) else { return };
        let lingers = match key {
            AppKey::Driver(_) => Duration::ZERO,
            AppKey::Client(_) if app.history.is_killed => KILLED_CLIENT_LINGERS,
            AppKey::Client(_) => CLIENT_LINGERS,
        };
        let (is_empty, last_change) = (app.pods.is_empty(), app.history.last_change);
        if is_empty && now >= last_change + lingers {
            return self.finish_now(ledger, key, actions, now);
        }
        let is_over = app.is_over();
        ledger.close_hold(key);
        if is_empty {
            ledger.set_stage(key, Stage::Accepted);
        }
        if is_over {
            self.note_end(ledger, key, if is_empty { last_change } else { now }, actions, now);
        }
    }

    /// Ends an application that has no pods, and removes it.
    pub fn finish_now(&mut self, ledger: &mut Ledger, key: &AppKey, actions: &mut Vec<Action>, now: Time) {
        let Some(last_change) = ledger.app(key).map(|app| app.history.last_change) else { return };
        ledger.close_hold(key);
        self.note_end(ledger, key, last_change, actions, now);
        ledger.remove_app(key);
    }

    /// The end is reported once, when the application's last pod is gone.
    fn note_end(
        &mut self,
        ledger: &mut Ledger,
        key: &AppKey,
        at: Time,
        actions: &mut Vec<Action>,
        now: Time,
    ) {
        ledger.edit_history(key, |history| history.ended = history.ended.or(Some(at)));
        let Some(app) = ledger.app(key).filter(|app| app.pods.is_empty() && app.is_listed()) else { return };
        let summary = Arc::new(ledger.summary(app, now));
        self.recent.push_front(summary.clone());
        self.recent.truncate(MAX_RECENT);
        actions.push(Action::Ended(summary));
        ledger.edit_history(key, |history| history.is_reported = true);
    }
}
