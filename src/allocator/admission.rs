//! Answers to admission: does a queue take another application, and does an executor need its gate?

use std::time::Duration;

use super::Allocator;
use super::app::Stage;
use super::fit::Gang;
use super::model::{AppKey, Barrier, Pod, Shape, Time};
use super::queues::Origin;
use crate::policy::names::is_within;
use crate::policy::{Refusal, Scoring, Standing};

/// An executor skips the gate only if this many more would fit, as others may come before it reaches filter.
const MARGIN: u32 = 32;
/// More applications than this are not between their admission and the watch at any time.
const MOST_IN_FLIGHT: i64 = 500;
/// An admitted pod that the watch has not shown by then was never stored.
const STORING_TAKES: Duration = Duration::from_secs(15);

impl Allocator {
    /// Whether a created queue is there now.
    pub fn has_queue(&self, path: &str) -> bool {
        self.queues.find(path, true).is_some_and(|id| self.queues[id].origin == Origin::Created)
    }

    /// Whether the queue at `path` takes one more application of this user.
    pub fn check_new_app(&self, path: &str, user: &str, groups: &[String]) -> Result<(), Refusal> {
        if !self.policy.lineage(path).may_submit(user, groups) {
            return Err(Refusal::NotPermitted { user: user.to_owned(), queue: path.to_owned() });
        }
        self.check_room_for_app(path, user, None)
    }

    /// `from` is the queue of an application that moves, which the queues above it count already.
    pub fn check_room_for_app(&self, path: &str, user: &str, from: Option<&str>) -> Result<(), Refusal> {
        self.check_counts(path, user, from, 0)
    }

    /// Whether applications that are admitted at the same moment could pass a limit on their number.
    /// Then only the leader may admit one, through [`Self::expect`].
    pub fn is_near_app_limit(&self, path: &str, user: &str) -> bool {
        self.check_counts(path, user, None, MOST_IN_FLIGHT).is_err()
    }

    /// Counts the first pod of an application from its admission on, if its queue still takes one.
    pub fn expect(&mut self, mut pod: Pod, commit: bool, now: Time) -> Result<(), Refusal> {
        if self.apps.get(&pod.job.key).is_some_and(|app| !app.is_empty()) {
            return Ok(());
        }
        self.check_room_for_app(&pod.job.queue, &pod.job.user, None)?;
        if commit {
            let uid = pod.uid.clone();
            pod.barrier = Barrier::NotStored;
            self.observe_spark(Box::new(pod), now);
            self.edit_pod(&uid, |entry| entry.unconfirmed_until = Some(now + STORING_TAKES));
        }
        Ok(())
    }

    /// `more` applications are taken to be there that the ledger does not have.
    fn check_counts(&self, path: &str, user: &str, from: Option<&str>, more: i64) -> Result<(), Refusal> {
        let lineage = self.policy.lineage(path);
        for (index, (step, spec)) in lineage.steps.iter().enumerate().rev() {
            let live = self.queues.find(step, *step == path).map(|id| &self.queues[id]);
            let (all, of_user) = live.map_or((0, 0), |live| {
                (live.apps.all, live.apps_by_user.get(user).map_or(0, |counts| counts.all))
            });
            let queue = (*step).to_owned();
            if spec.stopped {
                return Err(Refusal::QueueStopped { queue });
            }
            if from.is_some_and(|from| is_within(from, step)) {
                continue;
            }
            if let Some(max) = spec.limits.apps.filter(|max| all + more >= i64::from(*max)) {
                return Err(Refusal::TooManyApps { queue, max });
            }
            if let Some(max) = spec.limits.apps_per_user.filter(|max| of_user + more >= i64::from(*max)) {
                return Err(Refusal::TooManyAppsOfUser { user: user.to_owned(), queue, max });
            }
            if let (None, Standing::Created, Some((parent, above))) =
                (live, lineage.standing, index.checked_sub(1).map(|above| lineage.steps[above]))
            {
                let siblings =
                    self.queues.find(parent, false).into_iter().flat_map(|id| &self.queues[id].children);
                if siblings.filter(|id| self.queues[**id].origin == Origin::Created).count() + more as usize
                    >= above.max_created as usize
                {
                    return Err(Refusal::TooManyQueues { parent: parent.to_owned(), max: above.max_created });
                }
            }
        }
        Ok(())
    }

    /// Whether an executor is so far from every limit that filter will most likely pass it at once.
    /// This promises nothing and charges nothing: a wrong yes only makes it wait in filter.
    /// `unseen` is how many may have been admitted that the ledger does not have yet.
    pub fn is_uncontended(&self, app: &AppKey, executor: &Shape, unseen: u32) -> bool {
        let Some(app) = self.apps.get(app).filter(|app| app.stage == Stage::Active && !app.is_over()) else {
            return false;
        };
        let (settings, account) = (self.settings(app), self.account(app.leaf, app.partition));
        // A refusal by filter marks a pod Unschedulable, for which an autoscaler buys a node.
        if self.is_autoscaled(app.partition) || !self.marks.is_empty() || !self.promises.is_empty() {
            return false;
        }
        let shares_with_others = settings.min_user_share < 1.0 && account.users.len() > 1;
        let executors = MARGIN.saturating_add(unseen);
        let margin = executor.requests.times(executors);
        let gang = Gang { executors, ..Gang::single(executor) };
        !shares_with_others
            && settings.user_weight(&app.job.user) >= 1.0
            && self.check_headroom(app, &(&account.demand + &margin)).is_ok()
            && self.check_user_limit(app, &(&app.demand + &margin)).is_ok()
            && (self.nodes.arrange(app.partition, Scoring::Spread, &gang, |host| host.free.clone()))
                .is_some_and(|(count, _)| count == executors)
    }
}
