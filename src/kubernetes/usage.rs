//! The ConfigMaps of the bill: adding a reading to them, and reading them for a table.

use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use serde::de::DeserializeOwned;
use tracing::warn;

use super::api::{CallError, DEADLINE, within};
use super::aside::aside;
use super::clock::now;
use super::config_maps::{StoreError, contents, read_or_create, read_stored, store, version_of};
use crate::allocator::Time;
use crate::controller::{Answer, Failure, Reply};
use crate::report::History;
use crate::report::stored::{Unreadable, pack};
use crate::report::usage::{Batch, Journal, Page, Reading, Slot, UsageQuery, UsageTable};

const JOURNAL_NAME: &str = "sparkyard-usage";

fn page_name(slot: usize) -> String {
    format!("{JOURNAL_NAME}-{slot}")
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Call(error) => error.into(),
            other => failure(&other.to_string()),
        }
    }
}

fn failure(message: &str) -> Failure {
    Failure { code: None, message: message.to_owned() }
}

async fn get(api: &Api<ConfigMap>, name: &str) -> Result<Option<ConfigMap>, CallError> {
    within(DEADLINE, api.get_opt(name)).await
}

/// `None` if it is missing, empty or damaged. What a later release wrote is an error, so it is never replaced.
async fn open<T: DeserializeOwned + Send + 'static>(
    found: Option<ConfigMap>,
) -> Result<Option<T>, StoreError> {
    let Some(found) = found.filter(|found| found.binary_data.is_some()) else { return Ok(None) };
    match aside(|| contents(found)).await.transpose() {
        Err(fault @ StoreError::Unreadable(_, Unreadable::Damaged)) => {
            warn!(%fault, "passing over a part of the bill");
            Ok(None)
        }
        opened => opened,
    }
}

async fn read_page(api: &Api<ConfigMap>, slot: usize) -> Result<Page, StoreError> {
    Ok(open(get(api, &page_name(slot)).await?).await?.unwrap_or_default())
}

/// The stored journal, or else the one that takes its place.
async fn journal(api: &Api<ConfigMap>, found: Option<ConfigMap>, now: Time) -> Result<Journal, StoreError> {
    if let Some(journal) = open(found).await? {
        return Ok(journal);
    }
    let mut pages = Vec::new();
    for slot in Slot::numbers_of_totals() {
        pages.push(read_page(api, slot).await?.without_rows());
    }
    match Journal::from_totals(&pages) {
        Some(journal) => Ok(journal),
        None => Ok(read_stored(api).await.map(|(status, history)| Journal::first(&status, &history, now))?),
    }
}

/// Returns how many bytes were written.
async fn add_to_pages(api: &Api<ConfigMap>, batch: Arc<Batch>) -> Result<u64, Failure> {
    let mut bytes = 0;
    for slot in batch.slots() {
        let (name, batch) = (page_name(slot.number()), batch.clone());
        let found = read_or_create(api, &name).await?;
        let version = version_of(&found);
        let mut page: Page = open(Some(found)).await?.unwrap_or_default();
        let packed = aside(move || page.add(&batch, &slot).then(|| pack(&page, Page::shortened))).await;
        match packed {
            Some(None) => {}
            Some(Some(Some(packed))) => bytes += store(api, &name, version, packed).await?,
            _ => return Err(failure(&format!("ConfigMap {name} cannot hold its part of the bill"))),
        }
    }
    Ok(bytes)
}

pub(super) async fn bill(api: &Api<ConfigMap>, reading: Box<Reading>) -> Answer {
    let found = match get(api, JOURNAL_NAME).await? {
        Some(found) => found,
        None => read_or_create(api, JOURNAL_NAME).await?,
    };
    let version = version_of(&found);
    let (mut journal, mut bytes) =
        (journal(api, Some(found), reading.at - Duration::from_millis(1)).await?, 0);
    if let Some(batch) = journal.sealed() {
        match add_to_pages(api, Arc::new(batch.clone())).await {
            Ok(written) => {
                bytes = written;
                journal.drop_sealed();
            }
            Err(error) => warn!(%error, "the bill's latest rows stay in its journal for now"),
        }
    }
    let adding = aside(move || -> Result<(_, Duration), _> {
        let start = Instant::now();
        journal.add(&reading).then_some(()).ok_or("the journal is past this replica's clock")?;
        drop(reading);
        let packed = pack(&journal, Journal::shortened).ok_or("the journal is too large for a ConfigMap")?;
        Ok((packed, start.elapsed()))
    });
    let (packed, took) = adding.await.unwrap_or(Err("the reading cannot be added")).map_err(failure)?;
    Ok(Reply::Billed { bytes: bytes + store(api, JOURNAL_NAME, version, packed).await?, took })
}

/// Only one month's pages are in memory at a time.
pub async fn read_usage(
    api: &Api<ConfigMap>,
    query: UsageQuery,
    history: &History,
) -> Result<UsageTable, StoreError> {
    let journal = journal(api, get(api, JOURNAL_NAME).await?, now()).await?;
    let mut table = UsageTable::new(query, &journal, history);
    table.note_age(now());
    for (month, slots) in table.wanted() {
        let mut pages = Vec::new();
        for slot in slots {
            let page = read_page(api, slot.number()).await?;
            pages.push((slot, page));
        }
        table.add_month(&month, pages, &journal, history);
    }
    Ok(table)
}
