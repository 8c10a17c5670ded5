//! Tells a driver's pod that its executors are refused, which otherwise only its log would show.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::warn;

use super::notices::condition_patch;
use super::{Cluster, DEADLINE, Event, Severity, within};
use crate::allocator::{PodRef, Trouble, Uid};
use crate::spark::contract::REFUSED_CONDITION;

/// Spark 3.5 tries again every second, without end.
const REPEAT_AFTER: Duration = Duration::from_secs(30);

/// When each driver was last told.
#[derive(Default)]
pub(super) struct Told(Mutex<HashMap<Uid, Instant>>);

impl Cluster {
    /// Any replica may do this, as any may refuse. Admission does not wait for the write.
    pub fn note_refused_executor(&self, driver: PodRef, refusal: String) {
        let mut told = self.told.0.lock();
        told.retain(|_, at| at.elapsed() < REPEAT_AFTER);
        if told.contains_key(&driver.uid) {
            return;
        }
        told.insert(driver.uid.clone(), Instant::now());
        let patch = condition_patch(&driver, REFUSED_CONDITION, "True", Trouble::EXECUTORS_REFUSED, &refusal);
        let message = format!("an executor was refused: {refusal}");
        self.report(Event::on_pod(&driver, Severity::Warning, Trouble::EXECUTORS_REFUSED, message));
        let api = self.pods(&driver.namespace);
        tokio::spawn(async move {
            if let Err(error) =
                within(DEADLINE, api.patch_status(&driver.name, &Default::default(), &patch)).await
            {
                warn!(namespace = %driver.namespace, pod = %driver.name, %error, "cannot note a refused executor");
            }
        });
    }
}
