//! Why a pod waits, and on which pod to say so.

use std::borrow::Cow;
use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::Allocator;
use super::app::{App, Entry, Stage};
use super::model::{AppKey, Barrier, PodRef};
use super::wait::{Rivals, Wait};
use crate::policy::Role;

/// What one pod's waiting condition should say.
#[derive(Debug, Clone, PartialEq)]
pub struct Notice {
    pub pod: PodRef,
    /// The reason and the message; `None` once nothing waits any more.
    pub wait: Option<(Cow<'static, str>, String)>,
}

/// Later places are not written on pods: each start would rewrite the whole line.
const PLACES_SHOWN: usize = 10;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Place {
    /// From 1.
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
    pub place: Option<Place>,
}

impl Allocator {
    /// The first limit in the pod's way, in the order in which a pass meets them.
    pub(super) fn explain(&self, app: &App, entry: &Entry) -> Wait {
        let queue = self.queues[app.leaf].path.clone();
        let check = || {
            if let Some(deferral) = entry.pod.deferral.as_ref().filter(|_| !app.is_over()) {
                return Err(Wait::Quota { quota: deferral.shortage.to_string() });
            }
            match () {
                () if app.is_over() => return Err(Wait::DriverGone),
                () if entry.pod.barrier == Barrier::OtherGate => return Err(Wait::OtherGate),
                () if entry.parked && entry.pod.unschedulable => return Err(Wait::Unschedulable),
                () if entry.parked => return Err(Wait::NotScheduled),
                () if self.is_promised(&entry.pod.uid) => {
                    return Err(Wait::Preempting { queue: queue.clone() });
                }
                () => {}
            }
            let ask = super::ask::Ask::new(&entry.pod.uid, self.gang(app, entry)?);
            match app.stage {
                Stage::Accepted => self.check_running_apps(app)?,
                Stage::Runnable => self.check_driver_share(app)?,
                Stage::Active => self.check_user_limit(app, &ask.before_last())?,
            }
            self.check_headroom(app, &ask.total)?;
            let unmarked =
                self.nodes.arrange(app.partition, crate::policy::Scoring::Spread, &ask.gang, |host| {
                    &host.size() - &host.spark
                });
            if self.is_autoscaled(app.partition)
                || unmarked.is_some_and(|(count, _)| count == ask.gang.executors)
            {
                return Ok(());
            }
            Err(Wait::NodesFull { queue: queue.clone(), needs: ask.total.to_string() })
        };
        check().err().unwrap_or(Wait::Behind { queue: queue.clone() })
    }

    /// What holds the application's oldest waiting pod, with the number of executors that wait.
    pub(super) fn explain_app(&self, app: &App) -> Option<WaitView> {
        let waiting = || self.entries(app).filter(|entry| !entry.is_charged() && entry.doomed.is_none());
        // While its queue holds an executor, quota for more would not help.
        let entry = waiting().find(|entry| entry.pod.deferral.is_none() || app.asking.is_empty())?;
        let wait = self.explain(app, entry);
        let message = match (entry.pod.role, app.executors.len() as i64 - app.charged_executors) {
            (Role::Driver, _) => format!("the driver waits: {wait}"),
            (Role::Executor, 1) => format!("1 executor waits: {wait}"),
            (Role::Executor, count) => format!("{count} executors wait, the next because {wait}"),
        };
        Some(WaitView {
            reason: wait.reason().into(),
            message,
            key: wait.key().map(Cow::from),
            rivals: wait.rivals(),
            remedy: wait.remedy().into(),
            place: None,
        })
    }

    /// Each waiting application's place in its leaf queue and partition. One that a limit of its
    /// own holds is passed by those behind it.
    pub fn places(&self) -> HashMap<AppKey, Place> {
        let leaves =
            self.queues.leaf_accounts().into_iter().map(|(leaf, partition)| self.account(leaf, partition));
        let in_order = leaves.flat_map(|account| account.asking.iter().chain(account.runnable.in_order()));
        let apps = in_order.chain(self.index.accepted.in_order()).filter_map(|rank| self.apps.get(&rank.app));
        let mut lines: HashMap<_, Vec<_>> = HashMap::new();
        apps.filter(|app| app.asks())
            .for_each(|app| lines.entry((app.leaf, app.partition)).or_default().push(app));
        let numbered = lines.values().flat_map(|line| {
            line.iter().zip(1..).map(|(app, number)| (app.job.key.clone(), Place { number, of: line.len() }))
        });
        numbered.collect()
    }

    /// A notice if the application waits, and one for each of its pods that shows an outdated wait.
    ///
    /// The driver carries the notice. Without one, a waiting executor does, for as long as it waits.
    pub fn notices(&self, key: &AppKey, place: Option<Place>) -> Vec<Notice> {
        let Some(app) = self.apps.get(key) else { return Vec::new() };
        let entries = || self.entries(app);
        let wait = if app.demand.is_zero() { None } else { self.explain_app(app) };
        let carrier = wait.as_ref().and_then(|_| {
            let waiting = entries().filter(|entry| entry.pod.role == Role::Driver || !entry.is_charged());
            waiting
                .max_by_key(|entry| (entry.pod.role == Role::Driver, entry.pod.shows_wait))
                .map(|entry| &entry.pod.uid)
        });
        let wait = wait.map(|wait| {
            let suffix = match place {
                None | Some(Place { of: 1, .. }) => String::new(),
                Some(Place { number: number @ ..=PLACES_SHOWN, .. }) => {
                    format!("; it is number {number} in its queue's line")
                }
                Some(_) => format!("; it is past number {PLACES_SHOWN} in its queue's line"),
            };
            (wait.reason, wait.message + &suffix)
        });
        let shown =
            entries().map(|entry| &entry.pod).filter(|pod| pod.shows_wait || Some(&pod.uid) == carrier);
        shown
            .map(|pod| Notice {
                pod: pod.reference(),
                wait: wait.clone().filter(|_| Some(&pod.uid) == carrier),
            })
            .collect()
    }
}
