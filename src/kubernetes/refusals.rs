//! Tells a driver's pod that its executors are refused, which otherwise only its log would show.

use kube::api::PatchParams;
use tracing::warn;

use super::conditions::condition_patch;
use super::{DEADLINE, Event, Replica, Severity, within};
use crate::allocator::{PodRef, ProblemReason};
use crate::spark::annotations::REFUSED_CONDITION;

impl Replica {
    /// Any replica may do this, as any may refuse. Admission does not wait for the write.
    pub fn note_refused_executor(&self, driver: PodRef, refusal: String) {
        if !self.is_time_to_tell(&driver.uid.to_string(), ProblemReason::ExecutorsRefused.as_str()) {
            return;
        }
        let patch = condition_patch(
            &driver,
            REFUSED_CONDITION,
            "True",
            ProblemReason::ExecutorsRefused.as_str(),
            &refusal,
        );
        let message = format!("an executor was refused: {refusal}");
        self.report(Event::on_pod(
            &driver,
            Severity::Warning,
            ProblemReason::ExecutorsRefused.as_str(),
            message,
        ));
        let api = self.pods(&driver.namespace);
        tokio::spawn(async move {
            if let Err(error) =
                within(DEADLINE, api.patch_status(&driver.name, &PatchParams::default(), &patch)).await
            {
                warn!(namespace = %driver.namespace, pod = %driver.name, %error, "cannot note a refused executor");
            }
        });
    }
}
