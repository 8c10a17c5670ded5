//! The handle of a queue.

/// A queue's index in the live tree. It is valid until the queue is removed or the policy changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueId(pub(super) usize);

pub const ROOT: QueueId = QueueId(0);
