//! What an application asks for next: one executor, or its driver together with its first executors.

use std::sync::Arc;

use super::Allocator;
use super::app::{App, Entry};
use super::fit::Gang;
use super::model::{Shape, Sizing, Uid};
use super::wait::Wait;
use crate::policy::{MinExecutors, Role};
use crate::resources::Resources;

#[derive(Debug, Clone)]
pub(super) struct Ask {
    pub pod: Uid,
    pub gang: Gang,
    pub total: Resources,
}

pub(super) type NextAsk = Result<Arc<Ask>, Wait>;

impl Ask {
    pub fn new(pod: &Uid, gang: Gang) -> Self {
        Self { pod: pod.clone(), total: gang.total(), gang }
    }

    /// All but the last pod, by which a user may pass the limit.
    pub fn before_last(&self) -> Resources {
        &self.total - &self.gang.members().last().unwrap_or(&self.gang.pod).requests
    }
}

impl Allocator {
    /// The application's asks in order. One that could not be met even on an empty cluster is an
    /// error, and holds up nobody.
    pub(super) fn asks<'a>(&'a self, app: &'a App) -> impl Iterator<Item = Result<Ask, Wait>> {
        let mut last: Option<(&Shape, Result<Gang, Wait>)> = None;
        let mut uids = app.asking.iter().map(|(_, uid)| uid);
        let is_frozen = self.is_moving(&app.job.key);
        std::iter::from_fn(move || {
            if is_frozen || app.asking_shape.is_some() && matches!(last, Some((_, Err(_)))) {
                return None;
            }
            let entry = uids.find_map(|uid| self.pods.get(uid))?;
            let known = last.take().filter(|(shape, _)| **shape == entry.pod.shape);
            let gang = known.map_or_else(|| self.gang(app, entry), |(_, gang)| gang);
            last = Some((&entry.pod.shape, gang.clone()));
            Some(gang.map(|gang| Ask::new(&entry.pod.uid, gang)))
        })
    }

    /// The first ask that could be met, or else what is wrong with the first of all.
    pub(super) fn next_ask(&self, app: &App) -> NextAsk {
        let (mut known, epoch) = (app.next_ask.borrow_mut(), self.epoch());
        known.take_if(|(as_of, _)| *as_of != epoch);
        let find = || {
            let mut asks = self.asks(app).take_while(|_| !app.is_over());
            let first = asks.next().unwrap_or(Err(Wait::DriverGone));
            (epoch, first.or_else(|wait| asks.find_map(Result::ok).ok_or(wait)).map(Arc::new))
        };
        known.get_or_insert_with(find).1.clone()
    }

    pub(super) fn gang(&self, app: &App, entry: &Entry) -> Result<Gang, Wait> {
        let alone = Gang::single(&entry.pod.shape);
        if entry.pod.role == Role::Executor {
            return self.check_possible(app, &alone, &app.driver_size).map(|()| alone);
        }
        self.check_possible(app, &alone, &Resources::default())?;
        if app.min_executors(self.settings(app)) == MinExecutors::Count(0) {
            return Ok(alone);
        }
        let sizing = app.sizing.as_ref().ok_or(Wait::Sizing)?;
        let executors = self.minimum(app, &entry.pod.shape, sizing);
        let gang = Gang { pod: entry.pod.shape.clone(), executor: sizing.executor.clone(), executors };
        match self.check_possible(app, &gang, &Resources::default()) {
            Ok(()) => Ok(gang),
            Err(_) if sizing.guessed => Ok(alone),
            Err(wait) => Err(wait),
        }
    }

    /// For how many executors room is held.
    pub(super) fn minimum(&self, app: &App, driver: &Shape, sizing: &Sizing) -> u32 {
        let initial = sizing.initial.clamp(1, MinExecutors::MOST);
        match app.min_executors(self.settings(app)) {
            MinExecutors::Count(count) => count.min(sizing.most.max(1)),
            MinExecutors::All => initial,
            MinExecutors::Auto => {
                let guarantee = &self.account(app.leaf, app.partition).bounds.guarantee;
                let room = self
                    .user_ceiling(app)
                    .map_or_else(|| guarantee.clone(), |ceiling| ceiling.min(guarantee));
                let executors = self
                    .policy
                    .counted(&sizing.executor.requests)
                    .count_in(&(&room - &driver.requests))
                    .min(self.fitting_in_quotas(app, &sizing.executor.requests))
                    .clamp(1, initial);
                let gang = Gang { pod: driver.clone(), executor: sizing.executor.clone(), executors };
                self.fitting_on_empty_nodes(app, &gang).unwrap_or(0).max(1)
            }
        }
    }

    /// How many of the gang's executors the nodes could ever take. An autoscaler's nodes are unknown.
    fn fitting_on_empty_nodes(&self, app: &App, gang: &Gang) -> Option<u32> {
        if self.is_autoscaled(app.partition) {
            return Some(gang.executors);
        }
        self.nodes.fitting_when_empty(app.partition, gang)
    }

    /// `beside` is what the application holds for as long as it lives.
    fn check_possible(&self, app: &App, gang: &Gang, beside: &Resources) -> Result<(), Wait> {
        let total = gang.total();
        let describe = |amounts: String| match gang.executors {
            0 if beside.is_zero() => amounts,
            0 => format!("{amounts} with its driver"),
            count => {
                format!("{amounts} with its first {count} executor{}", if count == 1 { "" } else { "s" })
            }
        };
        let queue = || self.queues[app.leaf].path.clone();
        let needed = self.policy.counted(&(&total + beside));
        let maximum = &self.account(app.leaf, app.partition).bounds.maximum;
        if self.fitting_on_empty_nodes(app, gang) != Some(gang.executors) {
            let needs = if gang.executors == 0 { total.to_string() } else { describe(total.to_string()) };
            return Err(Wait::NoSuchNode {
                partition: self.policy.partitions[app.partition].name.clone(),
                needs,
            });
        }
        if let Some(resource) = needed.lacking(maximum).next() {
            return Err(Wait::TooLarge {
                queue: queue(),
                needs: describe(needed.describe(resource)),
                limit: maximum.describe(resource),
            });
        }
        let before_last = self.policy.counted(&(&total - &gang.executor.requests));
        let ceiling = self.user_ceiling(app).filter(|_| gang.executors > 1);
        match ceiling.and_then(|ceiling| {
            before_last.lacking(&ceiling).next().map(|resource| ceiling.portion(resource))
        }) {
            Some(limit) => Err(Wait::UserLimit {
                queue: queue(),
                user: app.job.user.clone(),
                key: "userLimitFactor",
                limit,
            }),
            None => Ok(()),
        }
    }
}
