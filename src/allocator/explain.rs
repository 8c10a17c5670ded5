//! Why a pod waits, and on which pod to say so.

use super::Allocator;
use super::app::{App, Entry, Stage};
use super::model::{Barrier, PodRef};
use super::wait::Wait;
use crate::policy::Role;

/// What one pod's waiting condition should say.
#[derive(Debug, Clone, PartialEq)]
pub struct Notice {
    pub pod: PodRef,
    /// The reason and the message; `None` once nothing waits any more.
    pub wait: Option<(&'static str, String)>,
}

impl Allocator {
    /// The first limit in the pod's way, in the order in which a pass meets them.
    pub(super) fn explain(&self, app: &App, entry: &Entry) -> Wait {
        let queue = self.queues[app.leaf].path.clone();
        let check = || {
            match () {
                () if app.is_over() => return Err(Wait::DriverGone),
                () if entry.pod.barrier == Barrier::OtherGate => return Err(Wait::OtherGate),
                () if entry.parked => return Err(Wait::Unschedulable),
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
    pub(super) fn explain_app(&self, app: &App) -> Option<(&'static str, String)> {
        let entry = app
            .pods()
            .filter_map(|uid| self.pods.get(uid))
            .find(|entry| !entry.is_charged() && entry.doomed.is_none())?;
        let wait = self.explain(app, entry);
        let message = match (entry.pod.role, app.executors.len() as i64 - app.charged_executors) {
            (Role::Driver, _) => format!("the driver waits: {wait}"),
            (Role::Executor, 1) => format!("1 executor waits: {wait}"),
            (Role::Executor, count) => format!("{count} executors wait, the next because {wait}"),
        };
        Some((wait.reason(), message))
    }

    /// One notice for each waiting application, and one for each pod that shows an outdated wait.
    ///
    /// The driver carries the notice. Without one, a waiting executor does, for as long as it waits.
    pub fn notices(&self) -> Vec<Notice> {
        let mut notices = Vec::new();
        for app in self.apps.values() {
            let entries = || app.pods().filter_map(|uid| self.pods.get(uid));
            let wait = if app.demand.is_zero() { None } else { self.explain_app(app) };
            let carrier = wait.as_ref().and_then(|_| {
                let waiting = entries().filter(|entry| entry.pod.role == Role::Driver || !entry.is_charged());
                waiting
                    .max_by_key(|entry| (entry.pod.role == Role::Driver, entry.pod.shows_wait))
                    .map(|entry| &entry.pod.uid)
            });
            for pod in
                entries().map(|entry| &entry.pod).filter(|pod| pod.shows_wait || Some(&pod.uid) == carrier)
            {
                notices.push(Notice {
                    pod: pod.reference(),
                    wait: wait.clone().filter(|_| Some(&pod.uid) == carrier),
                });
            }
        }
        notices
    }
}
