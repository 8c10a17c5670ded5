//! The state that the threads of a chaos run's jobs share.

use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::common::{is_admitted, lock, text};
use crate::api::Api;
use crate::spark::PODS;

/// What the load's threads have in common.
pub(super) struct Shared {
    pub api: Api,
    pub(super) state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) is_over: bool,
    /// The nodes that are away.
    pub(super) away: Vec<String>,
    pub(super) is_api_down: bool,
    pub(super) api_returned: Option<Instant>,
    pub(super) slowest_creation: Duration,
    pub(super) failure: Option<String>,
    pub(super) tally: Tally,
}

#[derive(Default, Clone, Copy)]
pub(super) struct Tally {
    /// Jobs that have finished.
    pub jobs: usize,
    /// Executors that the webhook let skip the gate.
    pub ungated: usize,
    /// Executors that missed the webhook.
    pub missed: usize,
}

impl Shared {
    pub fn spawn(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<()> + Send + 'static,
    ) -> JoinHandle<()> {
        let shared = self.clone();
        std::thread::spawn(move || {
            if let Err(error) = work(&shared) {
                lock(&shared.state).failure.get_or_insert(format!("{error:#}"));
            }
        })
    }

    pub fn is_over(&self) -> bool {
        lock(&self.state).is_over
    }

    pub fn is_working(&self, pod: &Value) -> bool {
        pod["status"]["phase"] == "Running"
            && !lock(&self.state).away.iter().any(|node| pod["spec"]["nodeName"] == **node)
    }

    /// Fails if the executor is refused or could not run, either of which ends a real job.
    pub fn create_executor(&self, sender: &Api, pod: &Value) -> Result<()> {
        let (name, began) = (text(&pod["metadata"]["name"]), Instant::now());
        let created = sender.post(PODS, pod);
        let mut state = lock(&self.state);
        if state.is_api_down || state.api_returned > Some(began) {
            return Ok(());
        }
        let pod = &created.with_context(|| format!("executor {name} was not created"))?;
        ensure!(pod["spec"]["containers"][0]["image"] != "auto", "executor {name} has the image auto");
        state.slowest_creation = state.slowest_creation.max(began.elapsed());
        state.tally.missed += usize::from(!is_admitted(pod));
        state.tally.ungated += usize::from(is_admitted(pod) && pod["spec"]["schedulingGates"].is_null());
        Ok(())
    }
}
