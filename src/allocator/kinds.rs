//! A leaf's line, sorted by what each application asks for. When the free room lies in gaps that
//! most asks do not fit, a walk then tries each kind of ask once, and not each application.

use std::ops::Bound::{Included, Unbounded};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::Allocator;
use super::app::Rank;
use super::ask::Ask;
use super::fit::Gang;
use super::limits::UserRooms;
use super::lines::Lines;
use super::model::AppKey;
use super::queues::QueueId;
use crate::resources::Resources;

/// It is made when a walk first needs it, and brought up to date only when one does again.
#[derive(Debug, Default)]
pub(super) struct Kinds {
    epoch: u64,
    lines: Lines<Gang>,
    filed: HashMap<AppKey, (Gang, Rank)>,
    changed: HashSet<AppKey>,
}

impl Kinds {
    /// Past as many changes as it has entries, it is cheaper to start anew.
    pub fn note_change(kinds: &mut Option<Box<Self>>, app: &AppKey) {
        kinds.take_if(|kinds| kinds.changed.insert(app.clone()) && kinds.changed.len() > kinds.filed.len());
    }
}

impl Allocator {
    fn take_kinds(&mut self, leaf: QueueId, partition: usize) -> Box<Kinds> {
        let (known, epoch) = (self.queues[leaf].accounts[partition].kinds.take(), self.epoch());
        let line = &self.account(leaf, partition).asking;
        let mut kinds = known.filter(|kinds| kinds.epoch == epoch).unwrap_or_else(|| {
            Box::new(Kinds {
                epoch,
                changed: line.iter().map(|rank| rank.app.clone()).collect(),
                ..Kinds::default()
            })
        });
        for key in std::mem::take(&mut kinds.changed) {
            if let Some((gang, rank)) = kinds.filed.remove(&key) {
                kinds.lines.set(gang, rank, false);
            }
            if let Some(app) = self.apps.get(&key)
                && let Some(rank) =
                    app.filed.as_ref().map(|filed| filed.rank()).filter(|rank| line.contains(rank))
                && let Ok(ask) = self.next_ask(app)
            {
                kinds.lines.set(ask.gang.clone(), rank.clone(), true);
                kinds.filed.insert(key, (ask.gang.clone(), rank));
            }
        }
        kinds
    }

    /// The next ask that a walk along the line would stop at: one for which the nodes have room, or
    /// one that lacks `room` in the queues. The walk has passed over all before `from` already.
    pub(super) fn next_stop(
        &mut self,
        (leaf, partition): (QueueId, usize),
        from: &Rank,
        room: &Resources,
        passed_over: &HashSet<AppKey>,
    ) -> Option<(Rank, Arc<Ask>)> {
        let (kinds, policy) = (self.take_kinds(leaf, partition), self.policy.clone());
        let fits = |total: &Resources| policy.counted(total).fits(room);
        let mut users = UserRooms::default();
        let mut open_ask = |rank: &Rank| {
            let ask = self.open_ask(rank, &mut users).filter(|_| !passed_over.contains(&rank.app))?;
            (rank >= from || fits(&ask.total)).then(|| (rank.clone(), ask))
        };
        let mut heads = Vec::new();
        for (gang, line) in kinds.lines.groups() {
            // One that its user's limit held when the walk came by may be free by now.
            let start = if fits(&gang.total()) { Unbounded } else { Included(from) };
            heads.extend(
                line.range((start, Unbounded)).filter_map(&mut open_ask).find(|(_, ask)| ask.gang == *gang),
            );
        }
        // With its first pod promised room, an application may ask for another kind than it is filed under.
        let promised = self.promises.iter().filter_map(|promise| kinds.filed.get(&promise.app));
        heads.extend(promised.filter_map(|(_, rank)| open_ask(rank)));
        heads.sort_by(|(a, _), (b, _)| a.cmp(b));
        self.queues[leaf].accounts[partition].kinds = Some(kinds);
        let scoring = self.queues[leaf].spec.settings.scoring;
        heads
            .into_iter()
            .find(|(_, ask)| !fits(&ask.total) || self.nodes.plan(partition, scoring, &ask.gang).is_some())
    }
}
