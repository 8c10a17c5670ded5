//! Follows pods and nodes. A relist is gathered first and replaces the old state in one step.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::Arc;

use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::ListParams;
use kube::core::DeserializeGuard;
use kube::runtime::watcher::{self, Event};
use kube::runtime::{WatchStreamExt, watcher as watch};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use tracing::warn;

use super::{CallError, Cluster, DEADLINE, now, within};
use crate::allocator::{Allocator, Observed, PodRef, Uid};
use crate::policy::Policy;
use crate::resources::Resources;
use crate::spark::observe;

/// A watch that retries for ever, and passes over an object that it cannot read.
pub(super) fn events<K>(
    api: Api<DeserializeGuard<K>>,
    config: watcher::Config,
) -> impl Stream<Item = Event<K>>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let readable = |guard: DeserializeGuard<K>| {
        guard.0.inspect_err(|invalid| warn!(kind = %K::kind(&()), name = ?invalid.metadata.name, "passing over an unreadable object")).ok()
    };
    watch(api, config).default_backoff().filter_map(move |event| {
        std::future::ready(match event {
            Ok(Event::Init) => Some(Event::Init),
            Ok(Event::InitApply(object)) => readable(object).map(Event::InitApply),
            Ok(Event::InitDone) => Some(Event::InitDone),
            Ok(Event::Apply(object)) => readable(object).map(Event::Apply),
            Ok(Event::Delete(object)) => readable(object).map(Event::Delete),
            Err(error) => {
                warn!(kind = %K::kind(&()), %error, "a watch failed and will be retried");
                None
            }
        })
    })
}

fn reference(pod: &Pod) -> (Uid, PodRef) {
    let text = |text: &Option<String>| text.as_deref().unwrap_or_default().into();
    (
        observe::uid(pod),
        PodRef {
            uid: observe::uid(pod),
            namespace: text(&pod.metadata.namespace),
            name: text(&pod.metadata.name),
        },
    )
}

pub(super) async fn pods(cluster: Arc<Cluster>) -> anyhow::Result<()> {
    let mut events =
        std::pin::pin!(events::<Pod>(Api::all(cluster.client.clone()), watcher::Config::default()));
    let scheduler = &cluster.options.scheduler_name;
    let (mut listed, mut unsettled) = (Vec::<Observed>::new(), HashMap::new());
    while let Some(event) = events.next().await {
        match event {
            Event::Init => (listed, unsettled) = Default::default(),
            Event::InitApply(pod) if observe::is_unsettled(&pod) => unsettled.extend([reference(&pod)]),
            Event::InitApply(pod) => listed.push(observe::pod(&pod, scheduler)),
            Event::InitDone => {
                *cluster.unsettled.lock() = std::mem::take(&mut unsettled);
                cluster.update(|ledger| ledger.replace_pods(std::mem::take(&mut listed), now()));
                cluster.progress.send_modify(|progress| progress.has_pods = true);
            }
            Event::Apply(pod) if observe::is_unsettled(&pod) => {
                cluster.unsettled.lock().extend([reference(&pod)])
            }
            Event::Apply(ref pod) | Event::Delete(ref pod) => {
                let news = if matches!(event, Event::Apply(_)) {
                    observe::pod(pod, scheduler)
                } else {
                    observe::gone(pod)
                };
                cluster.unsettled.lock().remove(&observe::uid(pod));
                cluster.update(|ledger| ledger.observe(news, now()));
            }
        }
    }
    anyhow::bail!("the watch on pods ended")
}

pub(super) async fn nodes(cluster: Arc<Cluster>) -> anyhow::Result<()> {
    let mut events =
        std::pin::pin!(events::<Node>(Api::all(cluster.client.clone()), watcher::Config::default()));
    let mut listed = Vec::new();
    while let Some(event) = events.next().await {
        match event {
            Event::Init => listed.clear(),
            Event::InitApply(node) => listed.push(observe::node(&node)),
            Event::InitDone => {
                cluster.update(|ledger| ledger.replace_nodes(std::mem::take(&mut listed)));
                cluster.progress.send_modify(|progress| progress.has_nodes = true);
            }
            Event::Apply(ref node) | Event::Delete(ref node) => {
                let node = observe::node(node);
                cluster.update(|ledger| {
                    ledger.set_node(&node.name.clone(), matches!(event, Event::Apply(_)).then_some(node))
                });
            }
        }
    }
    anyhow::bail!("the watch on nodes ended")
}

/// What each partition of a policy would have to share in the cluster as it is now.
pub async fn partition_sizes(client: Client, policy: Arc<Policy>) -> Result<Vec<Resources>, CallError> {
    let mut ledger = Allocator::new(policy);
    list_all(Api::all(client.clone()), |node: Node| {
        let node = observe::node(&node);
        ledger.set_node(&node.name.clone(), Some(node));
    })
    .await?;
    list_all(Api::all(client), |pod: Pod| ledger.observe(observe::pod(&pod, ""), now())).await?;
    Ok(ledger.partition_sizes())
}

async fn list_all<K: Clone + DeserializeOwned + Debug>(
    api: Api<K>,
    mut take: impl FnMut(K),
) -> Result<(), CallError> {
    let mut params = ListParams::default().limit(500);
    loop {
        let page = within(DEADLINE, api.list(&params)).await?;
        page.items.into_iter().for_each(&mut take);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}
