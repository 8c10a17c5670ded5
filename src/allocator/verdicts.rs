//! Answers to kube-scheduler and to admission: may this pod run, where, and may it grow?

use std::time::Duration;

use super::Allocator;
use super::app::App;
use super::model::{Pod, Time, Uid};
use super::nodes::Host;
use super::wait::Wait;
use crate::policy::{DriverPreemption, Refusal, Role, Scoring};
use crate::resources::{CPU, MEMORY, Resources};

/// How long a pod that only an extender call has shown stays on the books.
const UNCONFIRMED_FOR: Duration = Duration::from_secs(30);
/// How long an admitted resize is charged before the watch has to show it.
const GROWING_FOR: Duration = Duration::from_secs(10);
const WAKE_AFTER: Duration = Duration::from_secs(2);
pub const MAX_SCORE: i64 = 10;

/// Why a pod may not use a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum NodeVeto {
    #[error("node(s) are excluded, not ready, or outside the job's partition")]
    Unusable,
    #[error("node(s) have their room held for other Spark pods")]
    Held,
}

impl Allocator {
    /// Whether the pod is granted, after giving it the chance. Asking again charges nothing more.
    pub fn decide(&mut self, pod: Pod, now: Time) -> Result<(), Wait> {
        let uid = pod.uid.clone();
        match self.pods.get(&uid) {
            Some(entry) if entry.grant.is_some() => return Ok(()),
            Some(entry) if entry.parked || entry.presumed_until.is_some() => {
                self.edit_pod(&uid, |entry| (entry.parked, entry.presumed_until) = (false, None));
            }
            Some(_) => {}
            None if self.departed.contains_key(&uid) => return Err(Wait::Gone),
            None => {
                self.observe_spark(pod, now);
                self.edit_pod(&uid, |entry| entry.unconfirmed_until = Some(now + UNCONFIRMED_FOR));
            }
        }
        if self.changed {
            self.pass(now, false);
        }
        if let Some(entry) = self.pods.get_mut(&uid) {
            entry.turned_away |= entry.grant.is_none();
        }
        match self.pod_and_app(&uid) {
            Some((entry, _)) if entry.grant.is_some() => Ok(()),
            Some((entry, app)) => Err(self.explain(app, entry)),
            None => Err(Wait::Gone),
        }
    }

    /// Which of the offered nodes a granted pod may use without taking room that is another's.
    pub fn filter_nodes(&mut self, uid: &Uid, offered: &[&str], now: Time) -> Vec<Result<(), NodeVeto>> {
        let Some((entry, app)) = self.pod_and_app(uid) else {
            return vec![Err(NodeVeto::Unusable); offered.len()];
        };
        let (requests, partition) = (&entry.pod.shape.requests, app.partition);
        // Pods that were let through may land anywhere, and their binds are not seen yet.
        let others =
            self.unbound.iter().filter(|other| *other != uid).filter_map(|other| self.pods.get(other));
        let with_others = &others
            .filter(|other| other.passed.is_some())
            .map(|other| &other.pod.shape.requests)
            .sum::<Resources>()
            + requests;
        let usable = |name: &str| self.nodes.get(name).filter(|host| host.usable_in == Some(partition));
        let verdict = |name: &&str| match usable(name) {
            None => Err(NodeVeto::Unusable),
            Some(host)
                if entry.plan.as_deref() == Some(*name)
                    || host.reserved.is_zero()
                    || with_others.fits(&host.free) =>
            {
                Ok(())
            }
            Some(_) => Err(NodeVeto::Held),
        };
        let mut verdicts: Vec<_> = offered.iter().map(verdict).collect();
        let mut plan = entry.plan.clone();
        // With a single node to choose from, its landing place is certain.
        if verdicts.iter().all(Result::is_err)
            && let Some(index) =
                offered.iter().position(|name| usable(name).is_some_and(|host| requests.fits(&host.free)))
        {
            (verdicts[index], plan) = (Ok(()), Some(offered[index].into()));
        }
        let has_node = verdicts.iter().any(Result::is_ok);
        let changed = self.changed || plan != entry.plan;
        self.edit_pod(uid, |entry| {
            entry.plan = plan.filter(|_| entry.pod.bound.is_none());
            (entry.passed, entry.wake_at) =
                if has_node { (Some(now), None) } else { (None, Some(now + WAKE_AFTER)) };
        });
        self.changed = changed;
        verdicts
    }

    /// A pod that is not Spark's may go anywhere except onto room that is held.
    pub fn filter_foreign(&self, requests: &Resources, node: &str) -> Result<(), NodeVeto> {
        let is_held =
            self.nodes.get(node).is_some_and(|host| !host.reserved.is_zero() && !requests.fits(&host.free));
        if is_held { Err(NodeVeto::Held) } else { Ok(()) }
    }

    /// From 0 to [`MAX_SCORE`]: how full the node would be with the pod, or for `spread` how empty.
    pub fn score(&self, uid: &Uid, node: &str) -> i64 {
        let (Some((entry, app)), Some(host @ Host { node: Some(info), .. })) =
            (self.pod_and_app(uid), self.nodes.get(node))
        else {
            return 0;
        };
        let requests = &entry.pod.shape.requests;
        let free =
            if entry.plan.as_deref() == Some(node) { host.free.clone() } else { &host.free - requests };
        let extended =
            requests.iter().map(|(name, _)| name).filter(|name| crate::resources::is_extended(name));
        let fill = |name: &str| 1.0 - free.get(name).max(0) as f64 / info.allocatable.get(name).max(1) as f64;
        let fullest = [CPU, MEMORY].into_iter().chain(extended).map(fill).fold(0.0, f64::max);
        let score = ((fullest * MAX_SCORE as f64).round() as i64).clamp(0, MAX_SCORE);
        if self.settings(app).scoring == Scoring::Pack { score } else { MAX_SCORE - score }
    }

    /// Whether a pod's partition has this node. A pod that is not Spark's may use any.
    pub fn may_use(&self, uid: &Uid, node: &str) -> bool {
        self.pod_and_app(uid).is_none_or(|(_, app)| {
            self.nodes.get(node).is_some_and(|host| host.usable_in == Some(app.partition))
        })
    }

    /// Whether kube-scheduler's own preemption must leave this pod alone.
    pub fn is_immune(&self, uid: &Uid) -> bool {
        self.pod_and_app(uid).is_some_and(|(entry, app)| {
            !self.settings(app).preemptible
                || entry.pod.role == Role::Driver && self.policy.preemption.drivers == DriverPreemption::Never
        })
    }

    /// Checks a resize of a granted pod against its limits. With `commit`, the growth is charged
    /// for a moment, so that two resizes cannot both take the same room.
    pub fn grow(&mut self, uid: &Uid, requests: &Resources, commit: bool, now: Time) -> Result<(), Refusal> {
        self.measure();
        let Some((entry, app)) = self.pod_and_app(uid).filter(|(entry, _)| entry.is_charged()) else {
            return Ok(());
        };
        let growth = (requests - &entry.charge()).at_least_zero();
        if growth.is_zero() {
            return Ok(());
        }
        let fits = self.check_headroom(app, &growth).and_then(|()| self.check_user_limit(app, &growth));
        fits.map_err(|wait| Refusal::NoRoomToGrow { growth: growth.to_string(), cause: wait.to_string() })?;
        if commit {
            self.edit_pod(uid, |entry| {
                entry.growing = Some((requests.max(&entry.charge()), now + GROWING_FOR))
            });
        }
        Ok(())
    }

    /// The applications in a namespace that have this id, each with the reason if Sparkyard ended it.
    pub fn jobs_named<'a>(
        &'a self,
        namespace: &'a str,
        id: &'a str,
    ) -> impl Iterator<Item = (&'a std::sync::Arc<super::Job>, Option<&'a super::Ending>)> {
        let is_named = move |app: &&App| *app.job.id == *id && *app.job.namespace == *namespace;
        self.apps
            .values()
            .filter(is_named)
            .map(|app| (&app.job, app.history.ending.as_ref().filter(|_| app.history.is_killed)))
    }

    pub fn pod(&self, uid: &Uid) -> Option<&Pod> {
        self.pods.get(uid).map(|entry| &entry.pod)
    }

    pub fn is_foreign(&self, uid: &Uid) -> bool {
        self.foreign.contains_key(uid)
    }

    /// What should be written on the pod now: its grant, or that it has none.
    pub fn grant_of(&self, uid: &Uid) -> Option<(super::PodRef, Option<&super::Grant>)> {
        self.pods.get(uid).map(|entry| (entry.pod.reference(), entry.grant.as_ref()))
    }
}
