//! Counts each queue's pods on nodes, from the API server alone.
//!
//! A queue may pass its maximum only by excused pods: executors that missed the webhook, and pods
//! on a node that was taken away. An excuse lasts through the following fault too, since a pod may
//! still be on its way to a node when the queues are checked.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use super::common::{MAXIMUMS, PATIENCE, is_admitted, lock, text};
use crate::api::Api;
use crate::retry;
use crate::spark::PODS;

pub(super) struct Watcher {
    api: Api,
    seen: Arc<Mutex<Seen>>,
}

/// By queue, the node of each pod that has one.
type OnNodes = HashMap<String, HashMap<String, String>>;

#[derive(Default)]
struct Seen {
    /// How many faults are over.
    round: usize,
    /// The round in which a pod or a node was excused, by its name.
    excused: HashMap<String, usize>,
    /// The most pods that each queue has had on nodes.
    peaks: HashMap<String, usize>,
    breach: Option<String>,
}

/// The load's applications are named after their queues, so this rests on nothing that Sparkyard writes.
fn queue_of(pod: &Value) -> &str {
    text(&pod["metadata"]["labels"]["spark-app-selector"]).split('-').next().unwrap_or_default()
}

fn takes_room(pod: &Value) -> bool {
    pod["spec"]["nodeName"].is_string() && pod["status"]["phase"] != "Succeeded"
}

impl Watcher {
    pub fn start(api: &Api) -> Self {
        let watcher = Self { api: api.clone(), seen: Arc::default() };
        let (api, seen) = (api.clone(), watcher.seen.clone());
        std::thread::spawn(move || {
            while let Ok(events) = retry(PATIENCE, || api.watch(PODS)) {
                let mut on_nodes = OnNodes::new();
                events.for_each(|event| lock(&seen).note(&event, &mut on_nodes));
            }
        });
        watcher
    }

    pub fn excuse_nodes(&self, names: &[String]) {
        let Seen { round, excused, .. } = &mut *lock(&self.seen);
        excused.extend(names.iter().map(|name| (name.clone(), *round)));
    }

    /// A queue that is over its maximum now, even by excused pods.
    pub fn excess(&self) -> Result<Option<String>> {
        let pods = self.api.list(PODS)?;
        Ok(MAXIMUMS.into_iter().find_map(|(queue, maximum)| {
            let count = pods.iter().filter(|pod| takes_room(pod) && queue_of(pod) == queue).count();
            (count > maximum)
                .then(|| format!("queue {queue} has {count} pods on nodes, and room for {maximum}"))
        }))
    }

    pub fn check_no_excess(&self) -> Result<()> {
        self.excess()?.map_or(Ok(()), |excess| bail!("{excess}, long after the fault"))
    }

    /// Ends a fault's round. Fails if a queue has ever passed its maximum with no excuse.
    pub fn end_round(&self) -> Result<()> {
        let mut seen = lock(&self.seen);
        seen.round += 1;
        seen.breach.as_ref().map_or(Ok(()), |breach| bail!("{breach}"))
    }

    pub fn check_tested(&self) -> Result<()> {
        let peaks = &lock(&self.seen).peaks;
        for (queue, maximum) in MAXIMUMS {
            ensure!(peaks.get(queue) >= Some(&maximum), "queue {queue} was never full: {peaks:?}");
        }
        Ok(())
    }
}

impl Seen {
    fn note(&mut self, event: &Value, on_nodes: &mut OnNodes) {
        let pod = &event["object"];
        let (name, queue) = (text(&pod["metadata"]["name"]), queue_of(pod));
        let pods = on_nodes.entry(queue.to_owned()).or_default();
        if event["type"] == "DELETED" || !takes_room(pod) {
            pods.remove(name);
            return;
        }
        pods.insert(name.to_owned(), text(&pod["spec"]["nodeName"]).to_owned());
        if !is_admitted(pod) {
            self.excused.entry(name.to_owned()).or_insert(self.round);
        }
        let is_excused = |name: &str| self.excused.get(name).is_some_and(|round| self.round <= round + 1);
        let counted: Vec<_> =
            pods.iter().filter(|(pod, node)| !is_excused(pod) && !is_excused(node)).collect();
        if MAXIMUMS.iter().any(|(name, maximum)| *name == queue && counted.len() > *maximum) {
            self.breach.get_or_insert_with(|| format!("queue {queue} passed its maximum, with {counted:?}"));
        }
        let peak = self.peaks.entry(queue.to_owned()).or_default();
        *peak = pods.len().max(*peak);
    }
}
