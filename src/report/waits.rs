//! Puts into words why an application waits, and says on which of its pods to show that.

use std::borrow::Cow;
use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::allocator::ledger::App;
use crate::allocator::{Allocator, AppKey, PodRef, Rivals, Wait};
use crate::policy::Role;

/// What one pod's waiting condition should say.
#[derive(Debug, Clone, PartialEq)]
pub struct WaitCondition {
    pub pod: PodRef,
    /// The reason and the message; `None` once nothing waits any more.
    pub wait: Option<(Wait, String)>,
}

/// Later positions are not written on pods, or each start would rewrite every pod in the line.
const POSITIONS_SHOWN: usize = 10;

/// An application's position in its queue's line.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct LinePosition {
    /// The first in line is number 1.
    pub number: usize,
    pub of: usize,
}

/// Why an application waits.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WaitView {
    pub reason: Cow<'static, str>,
    pub message: String,
    /// The policy key that sets the limit.
    pub key: Option<Cow<'static, str>>,
    pub rivals: Option<Rivals>,
    pub remedy: Cow<'static, str>,
    pub place: Option<LinePosition>,
}

impl WaitView {
    pub(super) fn new(wait: &Wait, message: String) -> Self {
        Self {
            reason: wait.reason().into(),
            message,
            key: wait.key().map(Cow::from),
            rivals: wait.rivals(),
            remedy: wait.remedy().into(),
            place: None,
        }
    }
}

/// Why the application's oldest waiting pod waits, and a message that says how many executors do.
pub fn wait_of(allocator: &Allocator, app: &App) -> Option<(Wait, String)> {
    if app.pods.demand.is_zero() {
        return None;
    }
    let entries = allocator.ledger().entries(app);
    let mut waiting = entries.filter(|entry| !entry.is_charged() && entry.deletion_requested.is_none());
    // While an executor waits in its queue, quota for more executors would not help.
    let entry = waiting.find(|entry| entry.pod.deferral.is_none() || app.pods.asking.is_empty())?;
    let wait = allocator.why_waiting(app, entry);
    let message = match (entry.pod.role, app.pods.executors.len() as i64 - app.pods.charged_executors) {
        (Role::Driver, _) => format!("the driver waits: {wait}"),
        (Role::Executor, 1) => format!("1 executor waits: {wait}"),
        (Role::Executor, count) => format!("{count} executors wait, the next because {wait}"),
    };
    Some((wait, message))
}

/// Each waiting application's position in its leaf queue and partition. An application that a limit
/// of its own stops is passed by those behind it.
pub fn positions(allocator: &Allocator) -> HashMap<AppKey, LinePosition> {
    let ledger = allocator.ledger();
    let leaves =
        ledger.queues().leaf_accounts().into_iter().map(|(leaf, partition)| ledger.account(leaf, partition));
    let in_order = leaves.flat_map(|account| account.asking.iter().chain(account.runnable.in_order()));
    let apps =
        in_order.chain(ledger.app_index().accepted.in_order()).filter_map(|rank| ledger.app(&rank.app));
    let mut lines: HashMap<_, Vec<_>> = HashMap::new();
    apps.filter(|app| app.asks())
        .for_each(|app| lines.entry((app.leaf, app.partition)).or_default().push(app));
    let numbered = lines.values().flat_map(|line| {
        line.iter()
            .zip(1..)
            .map(|(app, number)| (app.job.key.clone(), LinePosition { number, of: line.len() }))
    });
    numbered.collect()
}

/// One condition if the application waits, and one for each of its pods that shows an outdated wait.
///
/// The driver shows the wait. Without a driver, a waiting executor does, for as long as it waits.
pub fn wait_conditions(
    allocator: &Allocator,
    key: &AppKey,
    position: Option<LinePosition>,
) -> Vec<WaitCondition> {
    let Some(app) = allocator.ledger().app(key) else { return Vec::new() };
    let (entries, wait) = (|| allocator.ledger().entries(app), wait_of(allocator, app));
    let carrier = wait.as_ref().and_then(|_| {
        let waiting = entries().filter(|entry| entry.pod.role == Role::Driver || !entry.is_charged());
        waiting
            .max_by_key(|entry| (entry.pod.role == Role::Driver, entry.pod.shows_wait))
            .map(|entry| &entry.pod.uid)
    });
    let wait = wait.map(|(wait, message)| {
        let suffix = match position {
            None | Some(LinePosition { of: 1, .. }) => String::new(),
            Some(LinePosition { number: number @ ..=POSITIONS_SHOWN, .. }) => {
                format!("; it is number {number} in its queue's line")
            }
            Some(_) => format!("; it is past number {POSITIONS_SHOWN} in its queue's line"),
        };
        (wait, message + &suffix)
    });
    let shown = entries().map(|entry| &entry.pod).filter(|pod| pod.shows_wait || Some(&pod.uid) == carrier);
    shown
        .map(|pod| WaitCondition {
            pod: pod.reference(),
            wait: wait.clone().filter(|_| Some(&pod.uid) == carrier),
        })
        .collect()
}
