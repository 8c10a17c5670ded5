//! Sparkyard's own ConfigMaps: their names, and reading and writing the status, the history and the orders.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::{ObjectMeta, Patch, PatchParams};
use serde::de::DeserializeOwned;
use tracing::warn;

use super::api::{CallError, DEADLINE, within};
use super::aside::aside;
use crate::allocator::ClientOrder;
use crate::controller::{Document, Version};
use crate::policy::CONFIG_MAP_KEY;
use crate::report::stored::{Unreadable, pack, unpack};
use crate::report::{History, SEGMENTS, Segment, Status};

pub const POLICY_NAME: &str = "sparkyard-policy";
/// The policy that came with the manifests.
pub const GIVEN_POLICY_NAME: &str = "sparkyard-policy-given";
/// The copy that carries the last good policy across a restart.
pub const LAST_GOOD_POLICY_NAME: &str = "sparkyard-policy-last-good";
pub const STATUS_NAME: &str = "sparkyard-status";
pub const ORDERS_NAME: &str = "sparkyard-orders";
pub const MODES_NAME: &str = "sparkyard-modes";
const KEY: &str = "data.json.gz";

fn segment_name(number: u64) -> String {
    format!("sparkyard-history-{}", number % SEGMENTS)
}

pub fn policy_text(config_map: &ConfigMap) -> Option<&String> {
    config_map.data.as_ref()?.get(CONFIG_MAP_KEY)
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

/// Nothing, where the ConfigMap is missing, empty or damaged.
pub fn contents_or_default<T: DeserializeOwned + Default>(config_map: Option<ConfigMap>) -> T {
    let read = config_map.filter(|found| found.binary_data.is_some()).map(contents).transpose();
    read.inspect_err(|fault| warn!(%fault, "passing over what is stored")).ok().flatten().unwrap_or_default()
}

/// `None` where no leader has written one. `api` is for Sparkyard's namespace.
pub async fn read_status(api: &Api<ConfigMap>) -> Result<Option<Status>, StoreError> {
    within(DEADLINE, api.get_opt(STATUS_NAME)).await?.map(contents).transpose()
}

/// The segments that can be read, and what is wrong with the others.
pub async fn read_history(api: &Api<ConfigMap>) -> Result<(History, Vec<StoreError>), CallError> {
    let reads = (0..SEGMENTS).map(async |slot| {
        within(DEADLINE, api.get_opt(&segment_name(slot))).await.map(|found| found.map(contents::<Segment>))
    });
    let (mut segments, mut faults) = (Vec::new(), Vec::new());
    for result in try_join_all(reads).await?.into_iter().flatten() {
        result.map_or_else(|fault| faults.push(fault), |segment| segments.push(segment));
    }
    Ok((History::new(segments), faults))
}

/// What the last leader left, without the parts that are damaged.
pub async fn read_stored(api: &Api<ConfigMap>) -> Result<(Status, History), CallError> {
    let (history, faults) = read_history(api).await?;
    faults.iter().for_each(|fault| warn!(%fault, "passing over a part of the history"));
    Ok((contents_or_default(within(DEADLINE, api.get_opt(STATUS_NAME)).await?), history))
}

/// The read is an apply of no fields. That creates a missing ConfigMap, so that even the first write names a version.
pub async fn read_or_create(api: &Api<ConfigMap>, name: &str) -> Result<ConfigMap, CallError> {
    let metadata = ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() };
    let nothing = Patch::Apply(ConfigMap { metadata, ..ConfigMap::default() });
    within(DEADLINE, api.patch(name, &PatchParams::apply("sparkyard-reader"), &nothing)).await
}

pub async fn read_orders(api: &Api<ConfigMap>) -> Result<(Vec<ClientOrder>, Version), CallError> {
    let found = read_or_create(api, ORDERS_NAME).await?;
    let version = version_of(&found);
    Ok((contents_or_default(Some(found)), version))
}

pub(super) fn version_of(ConfigMap { metadata, .. }: &ConfigMap) -> Version {
    Version { uid: metadata.uid.clone(), resource_version: metadata.resource_version.clone() }
}

fn newer_half(orders: &[ClientOrder]) -> Option<Vec<ClientOrder>> {
    orders.get(orders.len().div_ceil(2)..).map(<[_]>::to_vec).filter(|half| !half.is_empty())
}

/// Returns how many bytes were written.
pub async fn write(api: &Api<ConfigMap>, document: Document) -> Result<u64, CallError> {
    let (name, version) = match &document {
        Document::Status(_) => (STATUS_NAME.to_owned(), None),
        Document::History(segment) => (segment_name(segment.number), None),
        Document::Orders(_, version) => (ORDERS_NAME.to_owned(), Some(version.clone())),
    };
    let packing = aside(move || match document {
        Document::Status(status) => pack(&*status, Status::shortened),
        Document::History(segment) => pack(&*segment, Segment::shortened),
        Document::Orders(orders, _) => pack(&*orders, |orders| newer_half(orders)),
    });
    let Some(Some(packed)) = packing.await else {
        warn!(name, "too large for a ConfigMap, and left as it was");
        return Ok(0);
    };
    store(api, &name, version.unwrap_or_default(), packed).await
}

/// Returns how many bytes were written.
pub(super) async fn store(
    api: &Api<ConfigMap>,
    name: &str,
    version: Version,
    packed: Vec<u8>,
) -> Result<u64, CallError> {
    let (bytes, Version { uid, resource_version }) = (packed.len() as u64, version);
    let config_map = ConfigMap {
        metadata: ObjectMeta { name: Some(name.to_owned()), uid, resource_version, ..ObjectMeta::default() },
        binary_data: Some(BTreeMap::from([(KEY.to_owned(), ByteString(packed))])),
        ..ConfigMap::default()
    };
    let params = PatchParams::apply("sparkyard").force();
    within(DEADLINE, api.patch_metadata(name, &params, &Patch::Apply(config_map))).await.map(|_| bytes)
}
