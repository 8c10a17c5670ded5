//! Follows the install and each namespace's mode, and records since when a namespace has been enforced.
//!
//! The mutating webhook configuration says whether Sparkyard is switched on, since when, and with which
//! default mode. An install creates it, an upgrade keeps it, and `sparkyard release` deletes it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::{select_all, unfold};
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::runtime::watcher::Event;
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::sync::watch;
use tracing::{info, warn};

use super::api::{CallError, DEADLINE, INSTALL_NAME, list_all, within};
use super::config_maps::{MODES_NAME, read_or_create};
use super::replica::Replica;
use super::watch::{Watch, WatchOne};
use super::{clock, lease};
use crate::allocator::{Name, Time};
use crate::controller::Watched;
use crate::spark::annotations::{DEFAULT_MODE, MODE_LABEL};
use crate::spark::modes::{Mode, ModeRecords, Modes, updated_records};

/// How long the watch gets to show a write of the records, before they are looked at again.
const WRITE_SHOWS_WITHIN: Duration = Duration::from_secs(1);

/// Each namespace, with the mode that its label names.
pub type Labels = HashMap<Name, Option<Mode>>;

pub fn label_of(namespace: &Namespace) -> (Name, Option<Mode>) {
    (namespace.name_any().into(), namespace.labels().get(MODE_LABEL).and_then(|word| word.parse().ok()))
}

pub fn labelled(labels: &Labels, install: Option<&MutatingWebhookConfiguration>) -> HashMap<Name, Mode> {
    let default = install.and_then(|found| found.annotations().get(DEFAULT_MODE)?.parse().ok());
    labels.iter().map(|(name, mode)| (name.clone(), mode.or(default).unwrap_or_default())).collect()
}

enum Change {
    Namespace(Box<Event<Namespace>>),
    Install(Option<Box<MutatingWebhookConfiguration>>),
    Records(ModeRecords),
}

pub async fn follow(replica: Arc<Replica>) -> anyhow::Result<()> {
    let (is_outdated, told) = watch::channel(false);
    tokio::select! {
        () = follow_watches(&replica, is_outdated) => Ok(()),
        result = keep_records(&replica, told) => result,
    }
}

/// `is_outdated` is told whether the records have to be written.
async fn follow_watches(replica: &Replica, is_outdated: watch::Sender<bool>) {
    let (controller, client) = (&*replica.controller, &replica.client);
    let mut changes = select_all([
        unfold(Watch::new(controller, Api::all(client.clone())), |mut watch| async {
            Some((Change::Namespace(Box::new(watch.next().await)), watch))
        })
        .boxed(),
        unfold(WatchOne::new(controller, Api::all(client.clone()), INSTALL_NAME), |mut watch| async {
            Some((Change::Install(watch.next().await.map(Box::new)), watch))
        })
        .boxed(),
        unfold(WatchOne::<ConfigMap>::new(controller, replica.own(), MODES_NAME), |mut watch| async {
            Some((
                Change::Records(watch.next().await.and_then(|found| found.data).unwrap_or_default()),
                watch,
            ))
        })
        .boxed(),
    ]);
    let (mut listed, mut labels, mut install, mut records) = (Labels::new(), None::<Labels>, None, None);
    while let Some(change) = changes.next().await {
        match change {
            Change::Namespace(event) => match *event {
                Event::Init => listed.clear(),
                Event::InitApply(namespace) => {
                    listed.extend([label_of(&namespace)]);
                    continue;
                }
                Event::InitDone => labels = Some(std::mem::take(&mut listed)),
                Event::Apply(namespace) => labels.get_or_insert_default().extend([label_of(&namespace)]),
                Event::Delete(namespace) => _ = labels.get_or_insert_default().remove(&*namespace.name_any()),
            },
            Change::Install(found) => {
                if found.is_none() {
                    info!("the webhooks are not installed, so no pod is adopted, deleted or evicted");
                }
                install = Some(found);
            }
            Change::Records(found) => records = Some(found),
        }
        let (Some(labels), Some(install), Some(records)) = (&labels, &install, &records) else { continue };
        let labelled = labelled(labels, install.as_deref());
        // The modes go first, or a new install would adopt the pods that its default mode leaves out.
        // The lock is held until the controller knows, so that no pod read under the new modes overtakes them.
        if let Some(changed) = replica.modes.lock().replace(Modes::new(&labelled, records)) {
            replica.watch(changed);
        }
        let created = install.as_ref().and_then(|found| found.metadata.creation_timestamp.as_ref());
        replica.watch(Watched::Installed(created.map(|stamp| Time::from_millis(stamp.0.as_millisecond()))));
        is_outdated.send_replace(
            install.is_some() && updated_records(&labelled, records, Timestamp::MIN) != *records,
        );
    }
}

async fn keep_records(replica: &Replica, mut is_outdated: watch::Receiver<bool>) -> anyhow::Result<()> {
    loop {
        is_outdated.wait_for(|is_outdated| *is_outdated).await?;
        // A conflict only means that another replica was faster.
        if let Some(error) = write_records(replica).await.err().filter(|error| error.code() != Some(409)) {
            warn!(%error, "cannot record the namespaces' modes yet, so none becomes enforced");
        }
        let _ = tokio::time::timeout(WRITE_SHOWS_WITHIN, is_outdated.changed()).await;
    }
}

/// Any replica may write. Its watches may lag, so it reads everything anew, the records first.
async fn write_records(replica: &Replica) -> Result<(), CallError> {
    let (api, client) = (replica.own::<ConfigMap>(), &replica.client);
    let stored = read_or_create(&api, MODES_NAME).await?;
    let Some(install) = within(DEADLINE, Api::all(client.clone()).get_opt(INSTALL_NAME)).await? else {
        return Ok(());
    };
    let mut labels = Labels::new();
    list_all(Api::all(client.clone()), |namespace| labels.extend([label_of(&namespace)])).await?;
    // It is compared with the stamps on pods, so the second is the API server's. The rest is only hard to guess.
    let (_, date) = lease::read(client.clone(), &replica.options.namespace).await?;
    let now =
        Timestamp::new(date.unwrap_or_else(clock::now).millis() / 1000, Timestamp::now().subsec_nanosecond());
    let old = stored.data.unwrap_or_default();
    let new = updated_records(&labelled(&labels, Some(&install)), &old, now.unwrap_or_default());
    let data: HashMap<_, _> = old.keys().chain(new.keys()).map(|name| (name, new.get(name))).collect();
    let patch = json!({"metadata": {"resourceVersion": stored.metadata.resource_version}, "data": data});
    within(DEADLINE, api.patch_metadata(MODES_NAME, &PatchParams::default(), &Patch::Merge(patch)))
        .await
        .map(drop)
}
