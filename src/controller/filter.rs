//! The answer to kube-scheduler's filter: whether a pod may run, and on which of the offered nodes.

use crate::allocator::{Allocator, NodeVeto, Time, Wait};
use crate::policy::Role;
use crate::spark::{WholePod, observe, pod};

/// Why a pod may not run anywhere yet.
#[derive(Debug, thiserror::Error)]
pub enum Held {
    #[error("Sparkyard has no leader or no policy just now")]
    NoLeader,
    #[error("held by Sparkyard: {0}")]
    Waiting(Box<Wait>),
}

/// What becomes of the offered nodes.
#[derive(Debug)]
pub enum NodeChoice {
    /// With only one left, kube-scheduler skips its scoring and the call to prioritize.
    Only(usize),
    ByNode(Vec<Result<(), NodeVeto>>),
}

/// `None` for a pod that is foreign or has been released: it has no queue to ask.
pub fn queued_role(pod: &WholePod) -> Option<Role> {
    observe::admitted_role(pod).filter(|_| !observe::is_released(pod))
}

/// For a pod that its queue lets run, or that has none.
pub fn choose(
    ledger: &mut Allocator,
    pod: &WholePod,
    offered: &[&str],
    may_choose: bool,
    now: Time,
) -> NodeChoice {
    if observe::is_released(pod) {
        return NodeChoice::ByNode(vec![Ok(()); offered.len()]);
    }
    if queued_role(pod).is_none() {
        let requests = pod::requests(pod);
        return NodeChoice::ByNode(
            offered.iter().map(|node| ledger.filter_foreign(&requests, node)).collect(),
        );
    }
    let uid = observe::uid(pod);
    let only = may_choose.then(|| ledger.choose_node(&uid, offered, now)).flatten();
    only.map_or_else(|| NodeChoice::ByNode(ledger.filter_nodes(&uid, offered, now)), NodeChoice::Only)
}
