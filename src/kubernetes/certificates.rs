//! Keeps the certificate current, from the shared Secret or from files, and the webhooks' `caBundle`
//! with it. Every replica does this: each write is conditional, so they agree without a leader.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, ObjectMeta, Patch, PatchParams, PostParams};
use rustls::CertificateError::ExpiredContext;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::Instant;
use tracing::{info, warn};

use super::api::{CallError, DEADLINE, INSTALL_NAME, within};
use super::replica::Replica;
use crate::tls::rotation::{Rotation, Store};
use crate::tls::{Material, TlsError};

const SECRET: &str = "sparkyard-tls";
const INTERVAL: Duration = Duration::from_secs(2);

pub struct Files {
    pub certificate: PathBuf,
    pub key: PathBuf,
    pub authorities: PathBuf,
}

/// The source of the certificate: files if there are any, else the Secret.
pub struct CertificateRotation {
    rotation: Rotation,
    files: Option<Files>,
    store: Store,
    /// Since when the API server has been seen to have the present CAs.
    published: Option<Instant>,
}

impl Files {
    /// The contents are compared, not the times: a Secret's volume changes by swapping a link.
    fn read(&self, rotation: &Rotation) -> anyhow::Result<Material> {
        let read = |path: &Path| {
            std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
        };
        let material = Material {
            certificate: read(&self.certificate)?,
            key: read(&self.key)?,
            authorities: read(&self.authorities)?,
        };
        let check = || {
            rotation
                .names
                .iter()
                .try_for_each(|name| material.configs(name).map(drop))
                .and_then(|()| material.verify(&rotation.names, SystemTime::now()))
        };
        check().with_context(|| format!("cannot use {}", self.certificate.display()))?;
        Ok(material)
    }
}

impl CertificateRotation {
    /// Fails where the files are of no use from the start.
    pub fn new(rotation: Rotation, files: Option<Files>) -> anyhow::Result<Self> {
        files.as_ref().map(|files| files.read(&rotation)).transpose()?;
        Ok(Self { rotation, files, store: Store::default(), published: None })
    }

    /// Sends each new certificate to `in_use`. After an error the last good one stays.
    pub async fn run(
        mut self,
        replica: Arc<Replica>,
        in_use: watch::Sender<Option<Material>>,
    ) -> anyhow::Result<()> {
        let mut last_error = String::new();
        loop {
            let error = self
                .refresh(&replica, &in_use)
                .await
                .err()
                .map(|error| format!("{error:#}"))
                .unwrap_or_default();
            if !error.is_empty() && error != last_error {
                warn!(error, "cannot bring the certificate up to date");
            }
            last_error = error;
            let pause = if in_use.borrow().is_none() {
                INTERVAL / 10
            } else {
                INTERVAL.min(self.rotation.overlap() / 6)
            };
            tokio::time::sleep(pause).await;
        }
    }

    async fn refresh(
        &mut self,
        replica: &Replica,
        in_use: &watch::Sender<Option<Material>>,
    ) -> anyhow::Result<()> {
        // Read before the Secret, so that a replica with older CAs loses the race to write them.
        let configurations = webhook_configurations(replica).await;
        let material = match &self.files {
            Some(files) => files.read(&self.rotation)?,
            None => self.advance(replica).await?,
        };
        let published = async { publish(configurations?, &material.authorities).await }.await;
        let is_new = in_use.borrow().as_ref() != Some(&material);
        self.published =
            self.published.or(Some(Instant::now())).filter(|_| !is_new && matches!(published, Ok(true)));
        if is_new {
            info!(
                trusted = material.authorities.matches("BEGIN CERTIFICATE").count(),
                "loaded the certificate"
            );
            replica.metrics.certificate_expiry.set(expiry(&material, &self.rotation).unwrap_or(0));
            in_use.send_replace(Some(material));
        }
        published.map(drop).context("cannot set the webhooks' caBundle")
    }

    /// Reads the Secret, and takes the step of a rotation that is due.
    async fn advance(&mut self, replica: &Replica) -> anyhow::Result<Material> {
        let api = replica.own::<Secret>();
        let secret = within(DEADLINE, api.get_opt(SECRET)).await.context("cannot read the Secret")?;
        let stored = secret.as_ref().map(|secret| {
            Store::read(|name| String::from_utf8(secret.data.as_ref()?.get(name)?.0.clone()).ok())
        });
        let is_settled = stored.as_ref() == Some(&self.store)
            && self.published.is_some_and(|since| since.elapsed() >= self.rotation.overlap());
        // A deleted Secret asks for a rotation, which starts from the certificate that is still in use.
        let store = stored.unwrap_or_else(|| self.store.clone());
        let stepped = self.rotation.step(&store, is_settled, secret.is_none(), SystemTime::now())?;
        let must_write = stepped.is_some() || secret.is_none();
        let store = stepped.unwrap_or(store);
        if must_write {
            let data = Some(
                store
                    .entries()
                    .into_iter()
                    .map(|(name, text)| (name, ByteString(text.into_bytes())))
                    .collect(),
            );
            let metadata = ObjectMeta { name: Some(SECRET.to_owned()), ..ObjectMeta::default() };
            let written = match secret {
                Some(secret) => {
                    within(DEADLINE, api.replace(SECRET, &PostParams::default(), &Secret { data, ..secret }))
                        .await
                }
                None => {
                    within(
                        DEADLINE,
                        api.create(&PostParams::default(), &Secret { metadata, data, ..Secret::default() }),
                    )
                    .await
                }
            };
            match written {
                // Another replica was faster.
                Err(error) if error.code() == Some(409) => return Box::pin(self.advance(replica)).await,
                written => written.context("cannot write the Secret")?,
            };
        }
        self.store = store;
        Ok(self.store.material())
    }
}

/// In seconds since 1970. The verifier names it when it is asked about a time that is later still.
fn expiry(material: &Material, rotation: &Rotation) -> Option<i64> {
    const YEAR_10000: Duration = Duration::from_secs(253_402_300_800);
    match material.verify(&rotation.names, SystemTime::UNIX_EPOCH + YEAR_10000) {
        Err(TlsError::Invalid(_, rustls::Error::InvalidCertificate(ExpiredContext { not_after, .. }))) => {
            not_after.as_secs().try_into().ok()
        }
        _ => None,
    }
}

/// The two kinds of webhook configuration.
pub fn webhook_apis(client: &kube::Client) -> [Api<DynamicObject>; 2] {
    let kinds = [
        ApiResource::erase::<MutatingWebhookConfiguration>(&()),
        ApiResource::erase::<ValidatingWebhookConfiguration>(&()),
    ];
    kinds.map(|kind| Api::all_with(client.clone(), &kind))
}

/// Those that exist: Helm creates them last, and `sparkyard release` removes them.
async fn webhook_configurations(
    replica: &Replica,
) -> Result<Vec<(Api<DynamicObject>, DynamicObject)>, CallError> {
    let mut found = Vec::new();
    for api in webhook_apis(&replica.client) {
        found.extend(
            within(DEADLINE, api.get_opt(INSTALL_NAME)).await?.map(|configuration| (api, configuration)),
        );
    }
    Ok(found)
}

/// Returns whether every webhook had these CAs already.
async fn publish(
    configurations: Vec<(Api<DynamicObject>, DynamicObject)>,
    authorities: &str,
) -> Result<bool, CallError> {
    let (bundle, mut was_current) = (json!(ByteString(authorities.as_bytes().to_vec())), true);
    for (api, configuration) in configurations {
        let stale = configuration.data["webhooks"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|webhook| webhook["clientConfig"]["caBundle"] != bundle);
        let webhooks: Vec<_> = stale
            .map(|webhook| json!({"name": webhook["name"], "clientConfig": {"caBundle": bundle}}))
            .collect();
        if !webhooks.is_empty() {
            was_current = false;
            let patch = Patch::Strategic(
                json!({"metadata": {"resourceVersion": configuration.metadata.resource_version}, "webhooks": webhooks}),
            );
            match within(DEADLINE, api.patch(INSTALL_NAME, &PatchParams::default(), &patch)).await {
                Err(error) if error.code() != Some(409) => return Err(error),
                _ => {}
            }
        }
    }
    Ok(was_current)
}
