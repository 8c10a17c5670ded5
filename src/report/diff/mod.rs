//! What a change of policy would do to the cluster as it is now.
//!
//! A [`Snapshot`] of the cluster is loaded into an allocator of its own, which a `replay` runs under the
//! old policy and then under the new one. `queues` and `jobs` compare what it holds before and after,
//! `submission` and `access` ask both policies whom they admit, and `keys` compares the two texts.

mod access;
mod gist;
mod jobs;
mod keys;
mod queues;
mod replay;
mod snapshot;
mod submission;
#[cfg(test)]
mod tests;

use serde::Serialize;

pub use access::{LostAccess, known_groups};
pub use jobs::AffectedJob;
pub use keys::ChangedKey;
pub use queues::{Fate, QueueChange};
pub use snapshot::Snapshot;

use super::queue_views;
use crate::allocator::Time;
use crate::policy::Policy;
use access::People;
use keys::Keys;
use replay::Replay;
use submission::Submissions;

/// A policy, with the text that it was read from.
pub struct PolicyVersion {
    pub text: String,
    pub policy: Policy,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicyDiff {
    pub keys: Vec<ChangedKey>,
    pub queues: Vec<QueueChange>,
    pub lost_access: Vec<LostAccess>,
    pub jobs: Vec<AffectedJob>,
}

impl PolicyDiff {
    pub fn new(mut snapshot: Snapshot, old: PolicyVersion, new: PolicyVersion, now: Time) -> Self {
        let (old_keys, new_keys) = (Keys::of(&old.text), Keys::of(&new.text));
        let people = People::named_in(&old_keys);
        let lost_access = access::lost(&people, &old.policy, &new.policy);

        let images = std::mem::take(&mut snapshot.images);
        let mut replay = Replay::start(snapshot, old.policy, now);
        let before = queue_views(replay.allocator());
        let submissions = Submissions::infer(replay.allocator(), &people, images);

        replay.set_policy(new.policy);
        let mut jobs = jobs::after_change(replay.allocator(), &submissions);
        let losses = replay.settle();
        jobs.retain_mut(|job| job.note_losses(&losses));
        let queues = queues::changes(before, queue_views(replay.allocator()));
        Self { keys: old_keys.changes_to(&new_keys), queues, lost_access, jobs }
    }
}
