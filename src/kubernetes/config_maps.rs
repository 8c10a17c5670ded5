//! The ConfigMaps that hold the leader's status and the history: all that the command line needs,
//! and all that a new leader cannot learn from pods.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::future::try_join_all;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::{ObjectMeta, Patch, PatchParams};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::{CallError, DEADLINE, Replica, backoff, within};
use crate::allocator::{Allocator, Observed};
use crate::report::stored::{Unreadable, pack, unpack};
use crate::report::{self, AppState, AppView, History, SEGMENTS, Segment, Status};
use crate::spark::observe;

pub const STATUS_NAME: &str = "sparkyard-status";
const KEY: &str = "data.json.gz";

const INTERVAL: Duration = Duration::from_secs(1);
/// With no news the status is still written this often, so a reader can tell when it is stale.
pub const HEARTBEAT: Duration = Duration::from_secs(30);
/// Bounds the load on etcd: a larger object is followed by a longer pause.
const BYTES_PER_SECOND: u64 = 32 << 10;

fn segment_name(number: u64) -> String {
    format!("sparkyard-history-{}", number % SEGMENTS)
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    Call(#[from] CallError),
    #[error("ConfigMap {0} cannot be read: {1}")]
    Unreadable(String, Unreadable),
}

pub(super) fn contents<T: DeserializeOwned>(config_map: ConfigMap) -> Result<T, StoreError> {
    let packed = config_map.binary_data.and_then(|mut data| data.remove(KEY)).unwrap_or_default();
    unpack(&packed.0)
        .map_err(|cause| StoreError::Unreadable(config_map.metadata.name.unwrap_or_default(), cause))
}

pub(super) async fn read<T: DeserializeOwned>(
    api: &Api<ConfigMap>,
    name: &str,
) -> Result<Option<T>, StoreError> {
    within(DEADLINE, api.get_opt(name)).await?.map(contents).transpose()
}

/// `None` where no leader has written one. `api` is for Sparkyard's namespace.
pub async fn read_status(api: &Api<ConfigMap>) -> Result<Option<Status>, StoreError> {
    read(api, STATUS_NAME).await
}

/// The segments that can be read, and what is wrong with the others.
pub async fn read_history(api: &Api<ConfigMap>) -> Result<(History, Vec<StoreError>), CallError> {
    let reads = (0..SEGMENTS).map(async |slot| match read::<Segment>(api, &segment_name(slot)).await {
        Err(StoreError::Call(error)) => Err(error),
        other => Ok(other),
    });
    let (mut segments, mut faults) = (Vec::new(), Vec::new());
    for result in try_join_all(reads).await? {
        result.map_or_else(|fault| faults.push(fault), |segment| segments.extend(segment));
    }
    Ok((History::new(segments), faults))
}

pub(super) async fn run(replica: Arc<Replica>) -> anyhow::Result<()> {
    replica.ready().await;
    loop {
        while !replica.is_deciding() {
            sleep(INTERVAL / 10).await;
        }
        let epoch = replica.progress.borrow().epoch;
        let is_over = async {
            let _ = replica.progress.subscribe().wait_for(|progress| progress.epoch != epoch).await;
        };
        let keep = async {
            for failures in 0.. {
                match take_over(&replica).await {
                    Ok(()) => break,
                    Err(error) => warn!(%error, "cannot read the stored history yet"),
                }
                sleep(INTERVAL + backoff(failures) * 5).await;
            }
            publish(&replica).await;
        };
        tokio::select! { () = is_over => {}, () = keep => {} }
    }
}

/// Reads what the last leader left. An application that it listed as live and that is gone by now
/// ended while nobody was watching.
async fn take_over(replica: &Replica) -> Result<(), CallError> {
    let api = replica.api::<ConfigMap>(&replica.options.namespace);
    let (stored, faults) = read_history(&api).await?;
    faults.iter().for_each(|fault| warn!(%fault, "passing over a part of the history"));
    let status = match read_status(&api).await {
        Err(StoreError::Call(error)) => return Err(error),
        other => other.inspect_err(|fault| warn!(%fault, "passing over the last status")).ok().flatten(),
    };
    *replica.reports.history.lock() = stored;
    let Status { apps, at, .. } = status.unwrap_or_default();
    for app in apps {
        let restore = |ledger: &mut Allocator| {
            report::key_of(ledger, &app).map(|key| ledger.restore_history(&key, app.stored_history(), at))
        };
        if replica.update(restore).is_none() && !replica.history().has(&app) {
            let ended = Arc::new(as_ended(replica, &app, at).await?);
            replica.reports.history.lock().add(&ended);
        }
    }
    replica.update(|_| ());
    Ok(())
}

/// Its figures stop at the last status. Its driver's pod, if that is still there, has its outcome.
async fn as_ended(
    replica: &Replica,
    app: &AppView,
    last_seen: crate::allocator::Time,
) -> Result<AppView, CallError> {
    let driver = match &app.driver_pod {
        Some(name) => within(DEADLINE, replica.pods(&app.namespace).get_opt(name)).await?,
        None => None,
    };
    let outcome = match driver.map(|driver| observe::gone(&driver)) {
        Some(Observed::Gone { uid, outcome }) if uid == (*app.uid).into() => outcome,
        _ => None,
    };
    let mut ended = app.without_pods();
    if !app.state.has_ended() {
        let (state, final_status) = AppState::after(outcome);
        let note = "it ended while Sparkyard had no leader, so its figures stop early";
        (ended.state, ended.final_status, ended.diagnostics) = (state, final_status, Some(note.to_owned()));
    }
    ended.ended = app.ended.or(Some(last_seen));
    Ok(ended)
}

/// The history goes first: an application must not leave the stored status before it is in there.
async fn publish(replica: &Arc<Replica>) {
    let mut last: Option<(u64, Instant)> = None;
    loop {
        let is_due = last.is_none_or(|(revision, at)| {
            revision != replica.revision.load(Ordering::Relaxed) || at.elapsed() >= HEARTBEAT
        });
        let mut pause = INTERVAL;
        if is_due
            && replica.is_deciding()
            && let Some(made) = replica.made().await
        {
            let (start, mut bytes) = (Instant::now(), 0);
            let written = async {
                while let Some(segment) = { replica.history().unsaved() } {
                    let segment = Arc::new(segment);
                    bytes +=
                        write(replica, &segment_name(segment.number), segment.clone(), Segment::shortened)
                            .await?;
                    replica.reports.history.lock().mark_saved(&segment);
                    if segment.is_open() {
                        break;
                    }
                }
                bytes += write(replica, STATUS_NAME, made.status, Status::shortened).await?;
                Ok::<_, CallError>(())
            };
            match written.await {
                Ok(()) => last = Some((made.revision, start)),
                Err(error) => {
                    warn!(%error, "cannot store the status and the history yet");
                    pause *= 5;
                }
            }
            pause = pause
                .max(Duration::from_millis(bytes * 1000 / BYTES_PER_SECOND))
                .max(made.took * 20)
                .min(HEARTBEAT);
        }
        sleep(pause).await;
    }
}

pub(super) async fn write<T: Serialize + Send + Sync + 'static>(
    replica: &Replica,
    name: &str,
    value: Arc<T>,
    shorten: fn(&T) -> Option<T>,
) -> Result<u64, CallError> {
    let Ok(Some(packed)) = tokio::task::spawn_blocking(move || pack(&*value, shorten)).await else {
        warn!(name, "too large for a ConfigMap, and left as it was");
        return Ok(0);
    };
    let bytes = packed.len() as u64;
    let config_map = ConfigMap {
        metadata: ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() },
        binary_data: Some(BTreeMap::from([(KEY.to_owned(), ByteString(packed))])),
        ..ConfigMap::default()
    };
    let (api, params) =
        (replica.api::<ConfigMap>(&replica.options.namespace), PatchParams::apply("sparkyard").force());
    replica.as_leader(api.patch_metadata(name, &params, &Patch::Apply(config_map))).await.map(|_| bytes)
}
