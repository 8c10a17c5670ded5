//! People's orders to an application: who may kill it, move it or change its priority.
//!
//! An order takes effect when its [`Amendment`] is seen on one pod, so one write commits it, and a
//! crash cannot leave an application in two queues. The other pods are only brought in line.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Allocator;
use super::app::{App, Stage};
use super::model::{AppKey, Job, Name, PodRef, Time, Uid};
use super::queues::QueueId;
use super::wait::Wait;
use crate::policy::text::quoted;
use crate::policy::{Refusal, Role};

/// How long an authorised move keeps its room before the watch has to show it.
const MOVING_FOR: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "lowercase")]
pub enum Order {
    Kill,
    Move { queue: Name },
    Priority { priority: i32 },
}

/// The last order to an application, and where all orders so far have left it. Stored on pods.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Amendment {
    pub order: Order,
    pub by: Name,
    /// Rises with each order.
    pub at: Time,
    /// A client-mode application stays known by the queue that it was admitted to.
    pub admitted_to: Name,
    pub queue: Name,
    pub priority: Option<i32>,
    /// Whether its Event has been written.
    #[serde(default)]
    pub announced: bool,
}

impl Amendment {
    /// A fixed word and a sentence, for the Event and the timeline.
    pub fn describe(&self) -> (&'static str, String) {
        let by = quoted(&self.by);
        match &self.order {
            Order::Kill => ("Killed", format!("killed by user {by}")),
            Order::Move { queue } => ("Moved", format!("moved to queue {queue} by user {by}")),
            Order::Priority { priority } => {
                ("PriorityChanged", format!("given priority {priority} by user {by}"))
            }
        }
    }

    /// The copy for the application's other pods.
    pub fn announced(&self) -> Self {
        Self { announced: true, ..self.clone() }
    }
}

/// A move that was authorised and is not seen yet. Meanwhile both queues count the application.
#[derive(Debug)]
pub(super) struct Move {
    pub app: AppKey,
    queue: Name,
    until: Time,
}

impl Allocator {
    /// What to write on the pod to give its application an order. With `commit`, a move's room is
    /// kept for a moment, so that no grant takes it before the write shows.
    pub fn authorise(
        &mut self,
        pod: &Uid,
        order: Order,
        (user, groups): (&str, &[String]),
        commit: bool,
        now: Time,
    ) -> Result<Amendment, Refusal> {
        self.governed_since.ok_or(Refusal::Released)?;
        let (entry, app) = self.pod_and_app(pod).filter(|(_, app)| !app.is_over()).ok_or(Refusal::NotLive)?;
        let (job, policy) = (app.job.clone(), self.policy.clone());
        let groups = policy.groups_of(user, groups);
        if *job.user != *user && !policy.lineage(&job.queue).may_administer(user, &groups) {
            return Err(Refusal::NotOwner { user: user.to_owned(), queue: job.queue.to_string() });
        }
        if entry.pod.role == Role::Executor && matches!(job.key, AppKey::Driver(_)) {
            return Err(Refusal::NotTheDriver);
        }
        let (mut queue, mut priority) = (job.queue.clone(), job.priority);
        let order = match order {
            Order::Kill => Order::Kill,
            Order::Priority { priority: wanted } => {
                let max = self.settings(app).max_priority;
                if wanted > max {
                    return Err(Refusal::OverMaxPriority { wanted, max, queue: queue.to_string() });
                }
                priority = Some(wanted);
                order
            }
            Order::Move { queue: name } => {
                let found = policy.find_leaf(&name, &|path| self.has_queue(path));
                queue = found.map_err(|cause| Refusal::NoSuchTarget { cause: Box::new(cause) })?.into();
                let lineage = policy.lineage(&queue);
                if !lineage.may_submit(user, &groups) && !lineage.may_administer(user, &groups) {
                    return Err(Refusal::NotPermitted { user: user.to_owned(), queue: queue.to_string() });
                }
                self.check_move(&job, &queue)?;
                if commit {
                    self.moves.retain(|other| other.app != job.key);
                    self.moves.push(Move {
                        app: job.key.clone(),
                        queue: queue.clone(),
                        until: now + MOVING_FOR,
                    });
                    self.changed = true;
                }
                Order::Move { queue: queue.clone() }
            }
        };
        let last = job.amendment.as_deref();
        Ok(Amendment {
            order,
            by: user.into(),
            at: last.map_or(now, |last| now.max(last.at + Duration::from_millis(1))),
            admitted_to: last.map_or(&job.queue, |last| &last.admitted_to).clone(),
            queue,
            priority,
            announced: false,
        })
    }

    /// The queues at and above `leaf` that do not count this application yet.
    fn entered(&self, app: &App, leaf: QueueId) -> Vec<QueueId> {
        self.queues.upward(leaf).filter(|id| self.queues.upward(app.leaf).all(|own| own != *id)).collect()
    }

    fn check_move(&mut self, job: &Job, path: &str) -> Result<(), Refusal> {
        if !self.policy.lineage(path).queue.shares.contains_key(&job.partition) {
            let cause = format!("its partition {} is not open to queue {path}", job.partition);
            return Err(Refusal::NoMove { cause });
        }
        self.check_room_for_app(path, &job.user, Some(&job.queue))?;
        let leaf = self.queues.join(path);
        self.measure();
        let others = self.moves.iter().filter(|other| other.app != job.key);
        let fits = self.apps.get(&job.key).map_or(Ok(()), |app| {
            self.entered(app, leaf).into_iter().try_for_each(|id| {
                let (queue, account) = (&self.queues[id], self.account(id, app.partition));
                let is_running = app.stage != Stage::Accepted && app.charged_pods > 0;
                if let Some(max) = queue
                    .spec
                    .limits
                    .running
                    .filter(|max| is_running && queue.apps.running >= i64::from(*max))
                {
                    return Err(Wait::RunningApps { queue: queue.path.clone(), max });
                }
                let mut room = &account.bounds.maximum - &account.used;
                for (other, queues) in others.clone().filter_map(|other| self.arriving(other)) {
                    if other.partition == app.partition && queues.contains(&id) {
                        room -= &other.charge();
                    }
                }
                let charge = self.policy.counted(&app.charge());
                match charge.lacking(&room).next().filter(|_| account.has_cap) {
                    Some(resource) => Err(Wait::QueueFull {
                        queue: queue.path.clone(),
                        needs: charge.portion(resource),
                        limit: account.bounds.maximum.portion(resource),
                    }),
                    None => Ok(()),
                }
            })
        });
        self.queues.leave(leaf);
        fits.map_err(|wait| Refusal::NoMove { cause: wait.to_string() })
    }

    fn arriving(&self, pending: &Move) -> Option<(&App, Vec<QueueId>)> {
        let app = self.apps.get(&pending.app)?;
        Some((app, self.entered(app, self.queues.find(&pending.queue, true)?)))
    }

    /// Forgets the moves that have shown or lapsed, and keeps the room of the others for this pass.
    pub(super) fn honour_moves(&mut self, now: Time) {
        self.moving_passes += u64::from(!self.moves.is_empty());
        let apps = &self.apps;
        self.moves.retain(|pending| {
            now < pending.until && apps.get(&pending.app).is_some_and(|app| app.job.queue != pending.queue)
        });
        let arrivals = self.moves.iter().filter_map(|pending| self.arriving(pending));
        let kept: Vec<_> = arrivals.map(|(app, queues)| (app.partition, app.charge(), queues)).collect();
        for (partition, charge, queues) in kept {
            queues.into_iter().for_each(|id| self.queues.promise(id, partition, &charge));
        }
    }

    /// A moving application gets nothing more: its new queue has room only for what it had.
    pub(super) fn is_moving(&self, app: &AppKey) -> bool {
        self.moves.iter().any(|pending| pending.app == *app)
    }

    /// The pods that do not show their application's last order yet, each with that application's job.
    pub fn unamended_pods(&self) -> Vec<(PodRef, Arc<Job>)> {
        let mut due = Vec::new();
        for app in self.apps_where(|app| app.job.amendment.is_some() && !app.is_over()) {
            let pods = app.pods().filter_map(|uid| self.pod(uid)).filter(|pod| pod.job.lags_behind(&app.job));
            due.extend(pods.map(|pod| (pod.reference(), app.job.clone())));
        }
        due
    }
}

impl Job {
    pub fn amended_at(&self) -> Option<Time> {
        self.amendment.as_ref().map(|amendment| amendment.at)
    }

    /// Whether a pod with this job has to be rewritten to match its application's. With no driver to
    /// speak for it, each pod of a client-mode application keeps a copy of the amendment.
    pub fn lags_behind(&self, app: &Self) -> bool {
        let needs_copy = matches!(self.key, AppKey::Client(_)) && self.amended_at() < app.amended_at();
        let is_unannounced = self.amendment.as_ref().is_some_and(|own| !own.announced);
        self.amended_at() <= app.amended_at() && (needs_copy || is_unannounced || self.queue != app.queue)
    }
}
