//! A model of the kubelets, and of Kubernetes' collector for the pods of deleted nodes.

use std::time::Duration;

use fastrand::Rng;

use super::api_server::ApiServer;
use super::objects::{set_phase, stamp};
use crate::spark::observe;

const COLLECT_EVERY: Duration = Duration::from_secs(40);

/// Starts and stops pods, each with some chance in every step. `is_broken` names the jobs whose pods never start.
pub fn step(api: &mut ApiServer, is_broken: impl Fn(usize) -> bool, rng: &mut Rng) {
    let (mut starting, mut stopping, mut overdue) = (Vec::new(), Vec::new(), Vec::new());
    for (name, pod) in api.pods.iter().filter(|(_, pod)| pod.takes_room()) {
        let node = pod.node().unwrap_or_default();
        if !api.nodes.contains_key(node) {
            stopping
                .extend(api.now.as_millis().is_multiple_of(COLLECT_EVERY.as_millis()).then(|| name.clone()));
        } else if !api.is_ready(node) || rng.u8(..4) != 0 {
            continue;
        } else if pod.is_terminating() {
            // An executor that is being decommissioned may take all the time that it has.
            let has_hook = pod.object.spec.iter().any(|spec| spec.containers[0].lifecycle.is_some());
            let has_time = pod.object.metadata.deletion_timestamp > stamp(api.now);
            stopping.extend((!has_hook || !has_time).then(|| name.clone()));
        } else if observe::is_stopped(&pod.object) {
            // Some drivers ignore the deadline, as with a very long grace period.
            overdue.extend((pod.job % 4 != 3).then(|| name.clone()));
        } else if !pod.is_running() && !is_broken(pod.job) {
            starting.push(name.clone());
        }
    }
    starting.iter().for_each(|name| api.edit(name, |pod| set_phase(&mut pod.object, "Running")));
    overdue.iter().for_each(|name| api.edit(name, |pod| set_phase(&mut pod.object, "Failed")));
    stopping.iter().for_each(|name| api.remove(name));
}
