//! Waits until an order to a client-mode job is stored, and so no longer depends on the executor that it
//! was written on.
//!
//! Those who may read Sparkyard's ConfigMaps see it there. Others wait for the order's Event on that
//! executor, which the leader writes only afterwards.

use std::time::Duration;

use super::screen;
use super::session::Session;
use crate::allocator::{Amendment, Moment, PodRef, Uid};
use crate::kubernetes::{OrderError, until_stored};
use crate::report::AppView;

/// Long enough for a change of leader.
const STORED_WITHIN: Duration = Duration::from_secs(15);
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(300);

pub struct Confirmation<'a> {
    session: &'a Session,
    app: &'a AppView,
    /// Selects Sparkyard's Events on the pod.
    fields: String,
    /// Those from before the order, as the same one may have been given earlier. `None` if they cannot be
    /// read, or are not needed.
    earlier: Option<Vec<Moment>>,
}

impl<'a> Confirmation<'a> {
    /// Call it before the order is written on this pod.
    pub async fn prepare(session: &'a Session, app: &'a AppView, pod: &Uid) -> Self {
        let fields = format!("source=sparkyard,involvedObject.uid={pod}");
        let earlier =
            if app.client_mode { session.read_events(&app.namespace, &fields).await.ok() } else { None };
        Self { session, app, fields, earlier }
    }

    pub async fn wait(&self, pod: &PodRef, written: &Amendment) -> Result<(), OrderError> {
        let seen = until_stored(&self.session.config_maps(), self.app, pod, written, STORED_WITHIN).await;
        match (seen, &self.earlier) {
            (Err(OrderError::Failed(_)), Some(earlier)) => {
                let announced = tokio::time::timeout(STORED_WITHIN, self.until_announced(written, earlier));
                announced.await.map_err(|_| OrderError::Unstored)
            }
            (Err(OrderError::Failed(_)), None) => {
                screen::note(
                    "The order is on one of the job's executors. Without the right to list Events you \
                     cannot see whether Sparkyard has stored it; give it again if the job goes on as before.",
                );
                Ok(())
            }
            (seen, _) => seen,
        }
    }

    async fn until_announced(&self, written: &Amendment, earlier: &[Moment]) {
        let (reason, message) = written.describe();
        let count = |events: &[Moment]| {
            events
                .iter()
                .filter(|event| *event.reason == *reason && event.message.ends_with(&message))
                .count()
        };
        while count(&self.session.events(&self.app.namespace, &self.fields).await) <= count(earlier) {
            tokio::time::sleep(LOOK_AGAIN_AFTER).await;
        }
    }
}
