//! Follows whether Sparkyard is switched on, and since when. Its mutating webhook configuration
//! says both: an install creates it, an upgrade keeps it, and `sparkyard release` deletes it.

use std::sync::Arc;

use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use kube::Api;
use tracing::info;

use super::watch::Named;
use super::{INSTALL_NAME, Replica};
use crate::allocator::Time;

pub(super) async fn follow(replica: Arc<Replica>) -> anyhow::Result<()> {
    let api = Api::all(replica.client.clone());
    let mut webhooks = Named::<MutatingWebhookConfiguration>::new(&replica, api, INSTALL_NAME);
    loop {
        let created = webhooks.next().await.and_then(|found| found.metadata.creation_timestamp);
        let since = created.map(|stamp| Time(stamp.0.as_millisecond()));
        if since.is_none() {
            info!("the webhooks are not installed, so no pod is adopted, deleted or evicted");
        }
        replica.update(|ledger| ledger.set_governed_since(since));
    }
}
