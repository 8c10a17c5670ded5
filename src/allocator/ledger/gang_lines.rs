//! A leaf queue's line, grouped by the gang that each application asks for. When the free room lies
//! in gaps that most gangs do not fit, a pass tries each gang once, and not each application.

use foldhash::{HashMap, HashSet};

use super::ask::Gang;
use super::lines::{Lines, Rank};
use crate::allocator::model::AppKey;

/// It is made when a pass first needs it, and brought up to date only when a pass needs it again.
#[derive(Debug, Default)]
pub struct GangLines {
    epoch: u64,
    lines: Lines<Gang>,
    by_app: HashMap<AppKey, (Gang, Rank)>,
    outdated: HashSet<AppKey>,
}

impl GangLines {
    /// Starts with these applications, all of which [`Self::refresh`] has yet to look at.
    pub fn new(epoch: u64, apps: impl Iterator<Item = AppKey>) -> Self {
        Self { epoch, outdated: apps.collect(), ..Self::default() }
    }

    /// The ledger's epoch for which the gangs were worked out.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub fn lines(&self) -> &Lines<Gang> {
        &self.lines
    }

    pub fn get(&self, app: &AppKey) -> Option<&(Gang, Rank)> {
        self.by_app.get(app)
    }

    pub fn is_outdated(&self, app: &AppKey) -> bool {
        self.outdated.contains(app)
    }

    /// Notes that an application has changed. Returns true once it is cheaper to start anew.
    pub(super) fn note_change(&mut self, app: &AppKey) -> bool {
        self.outdated.insert(app.clone()) && self.outdated.len() > self.by_app.len()
    }

    /// Regroups the applications that have changed. `find` gives `None` for one that has left the line.
    pub fn refresh(&mut self, find: impl Fn(&AppKey) -> Option<(Gang, Rank)>) {
        for key in std::mem::take(&mut self.outdated) {
            if let Some((gang, rank)) = self.by_app.remove(&key) {
                self.lines.set(gang, rank, false);
            }
            if let Some((gang, rank)) = find(&key) {
                self.lines.set(gang.clone(), rank.clone(), true);
                self.by_app.insert(key, (gang, rank));
            }
        }
    }
}
