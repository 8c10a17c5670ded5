//! Whether Sparkyard is switched on, and for which namespaces.

use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use kube::Api;

use super::session::Session;
use crate::allocator::Time;
use crate::kubernetes::{
    CallError, DEADLINE, INSTALL_NAME, Labels, MODES_NAME, label_of, labelled, list_all, within,
};
use crate::spark::modes::Modes;

pub struct Install {
    /// `None` while the webhooks are not installed.
    pub since: Option<Time>,
    pub modes: Modes,
}

impl Install {
    pub async fn read(session: &Session) -> Result<Self, CallError> {
        let api = Api::<MutatingWebhookConfiguration>::all(session.client.clone());
        let webhooks = within(DEADLINE, api.get_opt(INSTALL_NAME)).await?;
        let mut labels = Labels::new();
        list_all(Api::all(session.client.clone()), |namespace| labels.extend([label_of(&namespace)])).await?;
        let labelled = labelled(&labels, webhooks.as_ref());
        let records = within(DEADLINE, session.config_maps().get_opt(MODES_NAME)).await?;
        let since = webhooks.and_then(|found| found.metadata.creation_timestamp);
        Ok(Self {
            since: since.map(|since| Time::from_millis(since.0.as_millisecond())),
            modes: Modes::new(&labelled, &records.and_then(|found| found.data).unwrap_or_default()),
        })
    }
}
