//! A watch that retries for ever, passes over an object that it cannot read, and starts again with a
//! new list in each of the controller's epochs.

use std::fmt::Debug;
use std::time::Duration;

use backon::BackoffBuilder;
use futures::StreamExt;
use futures::stream::BoxStream;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tracing::warn;

use super::api::PAGE_SIZE;
use super::managed_fields::Unparsed;
use super::shared::SharedController;
use crate::controller::backoff;

/// A list has no deadline of its own, and nothing is decided while one is under way.
const PAGE_DEADLINE: Duration = Duration::from_secs(30);
/// Decisions wait for the watch, so it is never left for long.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub trait Watchable: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static {}
impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static> Watchable for K {}

pub struct Watch<'a, K> {
    controller: &'a SharedController,
    api: Api<Unparsed<K>>,
    config: watcher::Config,
    stream: BoxStream<'static, watcher::Result<Event<Unparsed<K>>>>,
    /// The epoch in which the present stream began.
    epoch: u64,
    is_listing: bool,
}

impl<'a, K: Watchable> Watch<'a, K> {
    pub fn new(controller: &'a SharedController, api: Api<Unparsed<K>>) -> Self {
        let (config, stream) =
            (watcher::Config::default().page_size(PAGE_SIZE), futures::stream::empty().boxed());
        Self { controller, api, config, stream, epoch: 0, is_listing: false }
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub async fn next(&mut self) -> Event<K> {
        let mut pauses = backoff(LONGEST_PAUSE).build();
        loop {
            let next = tokio::select! {
                biased;
                _ = self.controller.until(|state| state.progress.epoch != self.epoch) => None,
                next = self.stream.next() => next,
                () = tokio::time::sleep(PAGE_DEADLINE), if self.is_listing => {
                    warn!(kind = %K::kind(&()), "a list got no answer and starts again");
                    None
                }
            };
            let event = match next {
                None => {
                    self.epoch = self.controller.state().progress.epoch;
                    self.stream = watcher(self.api.clone(), self.config.clone()).boxed();
                    None
                }
                Some(Err(error)) => {
                    warn!(kind = %K::kind(&()), %error, "a watch failed and will be retried");
                    tokio::time::sleep(pauses.next().unwrap_or(LONGEST_PAUSE)).await;
                    None
                }
                Some(Ok(Event::Init)) => Some(Event::Init),
                Some(Ok(Event::InitApply(object))) => object.parse().map(Event::InitApply),
                Some(Ok(Event::InitDone)) => Some(Event::InitDone),
                Some(Ok(Event::Apply(object))) => object.parse().map(Event::Apply),
                Some(Ok(Event::Delete(object))) => object.parse().map(Event::Delete),
            };
            if let Some(event) = event {
                self.is_listing = matches!(event, Event::Init | Event::InitApply(_));
                return event;
            }
        }
    }
}

pub struct WatchOne<'a, K>(Watch<'a, K>);

impl<'a, K: Watchable> WatchOne<'a, K> {
    pub fn new(controller: &'a SharedController, api: Api<Unparsed<K>>, name: &str) -> Self {
        let all = Watch::new(controller, api);
        Self(Watch { config: all.config.fields(&format!("metadata.name={name}")), ..all })
    }

    /// The object after its next change or list; `None` if it does not exist.
    pub async fn next(&mut self) -> Option<K> {
        let mut listed = None;
        loop {
            match self.0.next().await {
                Event::Init => listed = None,
                Event::InitApply(object) => listed = Some(object),
                Event::InitDone => return listed,
                Event::Apply(object) => return Some(object),
                Event::Delete(_) => return None,
            }
        }
    }
}
