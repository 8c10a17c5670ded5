//! A model of kube-scheduler. It calls filter for the pods that name it, binds a moment later, and
//! tries an unschedulable pod again only when that pod changes or room comes free.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use super::api_server::ApiServer;
use super::objects::{NODE_CORES, SCHEDULER, StoredPod, set_condition};
use super::replicas::Replicas;
use crate::allocator::{Name, NodeVeto};
use crate::controller::{Held, NodeChoice};
use crate::spark::{observe, pod};

const RETRY_AFTER: Duration = Duration::from_secs(1);

enum Attempt {
    Binding {
        node: Name,
        at: Duration,
    },
    /// With the counts of the pod's and the cluster's changes at the time.
    Unschedulable {
        at: Duration,
        changes: (u32, u32),
        /// Whether filter turned a node down because its room is held.
        is_held: bool,
    },
    Failed {
        at: Duration,
    },
}

#[derive(Default)]
pub struct Scheduler {
    attempts: BTreeMap<Name, Attempt>,
}

impl Scheduler {
    /// Returns the pods that it has bound.
    pub fn step(&mut self, api: &mut ApiServer, replicas: &mut Replicas, rng: &mut Rng) -> Vec<Name> {
        self.attempts.retain(|name, _| api.pods.get(name).is_some_and(|pod| pod.node().is_none()));
        let is_pending = |pod: &StoredPod| pod.node().is_none() && !pod::is_gated(&pod.object);
        let mut pending: Vec<_> =
            api.pods.iter().filter(|(_, pod)| is_pending(pod)).map(|(name, _)| name.clone()).collect();
        rng.shuffle(&mut pending);
        let (mut bound, now) = (Vec::new(), api.now);
        for name in pending {
            let changes = (api.pods[&name].touches, api.room_changes);
            match self.attempts.get(&name) {
                Some(Attempt::Binding { node, at }) if now >= *at => {
                    let is_ready = api.is_ready(node);
                    api.edit(&name, |pod| {
                        pod.is_excused |= !is_ready;
                        pod.object.spec.get_or_insert_default().node_name = Some(node.to_string());
                        set_condition(&mut pod.object, "PodScheduled", true, ("", ""), now);
                    });
                    self.attempts.remove(&name);
                    bound.push(name);
                }
                Some(Attempt::Binding { .. }) => {}
                Some(Attempt::Unschedulable { changes: then, .. }) if *then == changes => {}
                Some(Attempt::Unschedulable { at, .. } | Attempt::Failed { at })
                    if now < *at + RETRY_AFTER => {}
                _ => {
                    let attempt = match self.choose(&api.pods[&name], api, replicas, rng) {
                        Ok((Some(node), _)) => {
                            Attempt::Binding { node, at: now + Duration::from_millis(rng.u64(..600)) }
                        }
                        Ok((None, is_held)) => Attempt::Unschedulable { at: now, changes, is_held },
                        Err(()) => Attempt::Failed { at: now },
                    };
                    self.mark(&name, &attempt, api);
                    self.attempts.insert(name, attempt);
                }
            }
        }
        bound
    }

    /// The cores that are free on a node, with the pods that are being bound to it.
    pub fn free_cores(&self, node: &str, api: &ApiServer) -> u32 {
        let is_there = |(name, pod): &(&Name, &StoredPod)| {
            pod.takes_room() && pod.node() == Some(node)
                || matches!(self.attempts.get(*name), Some(Attempt::Binding { node: to, .. }) if **to == *node)
        };
        NODE_CORES.saturating_sub(api.pods.iter().filter(is_there).map(|(_, pod)| pod.cores).sum())
    }

    /// The node, and whether filter said that some room is held. An error is an extender that did not
    /// answer, or that answered with one.
    fn choose(
        &self,
        pod: &StoredPod,
        api: &ApiServer,
        replicas: &mut Replicas,
        rng: &mut Rng,
    ) -> Result<(Option<Name>, bool), ()> {
        let constraints = pod::constraints(&pod.object);
        let fitting = api.nodes.values().filter(|node| {
            node.not_ready_since.is_none()
                && !node.cordoned
                && constraints.admits(node)
                && !pod.shuns(node)
                && self.free_cores(&node.name, api) >= pod.cores
        });
        let mut offered: Vec<&str> = fitting.map(|node| &*node.name).collect();
        let is_ours =
            pod.object.spec.as_ref().and_then(|spec| spec.scheduler_name.as_deref()) == Some(SCHEDULER);
        let mut is_held = false;
        if is_ours && !offered.is_empty() {
            let is_lost = rng.f64() < replicas.weather.loss;
            let leader = replicas.leader(api.now, rng).ok_or(())?;
            offered = match leader.filter(&pod.object, &offered, rng.bool()) {
                Err(Held::NoLeader) => return Err(()),
                _ if is_lost => return Err(()),
                Err(Held::Waiting(_)) => Vec::new(),
                Ok(NodeChoice::Only(index)) => vec![offered[index]],
                Ok(NodeChoice::ByNode(verdicts)) => offered
                    .into_iter()
                    .zip(verdicts)
                    .inspect(|(_, verdict)| is_held |= *verdict == Err(NodeVeto::Held))
                    .filter_map(|(node, verdict)| verdict.ok().map(|()| node))
                    .collect(),
            };
        }
        Ok((rng.choice(offered).map(Name::from), is_held))
    }

    /// Writes the outcome of a failed attempt into the pod's status, unless it says so already.
    fn mark(&self, name: &str, attempt: &Attempt, api: &mut ApiServer) {
        let (stored, now) = (&api.pods[name], api.now);
        let is_full = |node: &Name| self.free_cores(node, api) < stored.cores;
        let (reason, message) = match attempt {
            Attempt::Binding { .. } => return,
            Attempt::Unschedulable { .. } if api.nodes.keys().any(is_full) => {
                ("Unschedulable", "Insufficient cpu")
            }
            Attempt::Unschedulable { is_held: true, .. } => ("Unschedulable", NodeVeto::Held.message()),
            Attempt::Unschedulable { .. } => ("Unschedulable", ""),
            Attempt::Failed { .. } => ("SchedulerError", ""),
        };
        let shown = observe::condition(&stored.object, "PodScheduled");
        if shown.and_then(|shown| shown.reason.as_deref().zip(shown.message.as_deref()))
            != Some((reason, message))
        {
            api.edit(name, |pod| {
                pod.was_probe |= reason == "Unschedulable";
                set_condition(&mut pod.object, "PodScheduled", false, (reason, message), now);
            });
        }
    }
}
