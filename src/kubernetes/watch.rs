//! Follows pods and nodes. A relist is gathered first and replaces the old state in one step.

use std::collections::HashSet;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::ListParams;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tracing::warn;

use super::managed_fields::Unparsed;
use super::{CallError, DEADLINE, Replica, UnadmittedPod, backoff, now, protobuf, within};
use crate::allocator::{Allocator, Observed, Uid};
use crate::policy::Policy;
use crate::resources::Resources;
use crate::spark::{annotations, observe, pod};

/// A list has no deadline of its own, and nothing is decided while one is under way.
const PAGE_DEADLINE: Duration = Duration::from_secs(30);

/// A page is in memory three times over while it is read, and a Spark pod has 12 kB.
const PAGE_SIZE: u32 = 250;

/// A watch that retries for ever, passes over an object that it cannot read, and starts again
/// with a new list in each epoch.
pub(super) struct Watch<'a, K> {
    replica: &'a Replica,
    api: Api<Unparsed<K>>,
    config: watcher::Config,
    stream: BoxStream<'static, watcher::Result<Event<Unparsed<K>>>>,
    /// The epoch in which the present stream began.
    epoch: Option<u64>,
    is_listing: bool,
}

impl<'a, K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static> Watch<'a, K> {
    pub fn new(replica: &'a Replica, api: Api<Unparsed<K>>, config: watcher::Config) -> Self {
        Self {
            replica,
            api,
            config: config.page_size(PAGE_SIZE),
            stream: futures::stream::empty().boxed(),
            epoch: None,
            is_listing: false,
        }
    }

    pub async fn next(&mut self) -> Event<K> {
        let (mut progress, mut failures, epoch) = (self.replica.progress.subscribe(), 0, &mut self.epoch);
        loop {
            let next = tokio::select! {
                biased;
                _ = progress.wait_for(|progress| Some(progress.epoch) != *epoch) => None,
                next = self.stream.next() => next,
                () = tokio::time::sleep(PAGE_DEADLINE), if self.is_listing => {
                    warn!(kind = %K::kind(&()), "a list got no answer and starts again");
                    None
                }
            };
            let event = match next {
                None => {
                    *epoch = Some(progress.borrow().epoch);
                    self.stream = watcher(self.api.clone(), self.config.clone()).boxed();
                    None
                }
                Some(Err(error)) => {
                    warn!(kind = %K::kind(&()), %error, "a watch failed and will be retried");
                    failures += 1;
                    // Decisions wait for the watch, so it is never left for long.
                    tokio::time::sleep(backoff(failures.clamp(3, 5))).await;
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

/// A watch on one object.
pub(super) struct Named<'a, K>(Watch<'a, K>);

impl<'a, K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static> Named<'a, K> {
    pub fn new(replica: &'a Replica, api: Api<Unparsed<K>>, name: &str) -> Self {
        Self(Watch::new(replica, api, watcher::Config::default().fields(&format!("metadata.name={name}"))))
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

impl Replica {
    pub fn observe(&self, pod: &Pod) -> Observed {
        observe::pod(pod, self.options.scheduler_name.as_deref())
    }

    /// The whole list is held beside the ledger. So a known pod leaves only its UID, and a new one
    /// shares what it can with the pod before it, which is mostly of the same application.
    fn shrink(&self, mut news: Observed, previous: Option<&Observed>) -> Observed {
        let Observed::Spark(pod) = &mut news else { return news };
        let ledger = self.ledger();
        if let Some(known) = ledger.pod(&pod.uid).filter(|_| ledger.is_unchanged(pod)) {
            return Observed::Unchanged(known.uid.clone());
        }
        if let Some(Observed::Spark(previous)) = previous {
            if previous.job == pod.job {
                pod.job = previous.job.clone();
            }
            if previous.shape == pod.shape {
                pod.shape = previous.shape.clone();
            }
        }
        news
    }

    /// The first list of an epoch is the start of new books; a later one only brings them up to date.
    fn take_list(&self, list: Vec<Observed>, epoch: Option<u64>) {
        let progress = self.progress.borrow().clone();
        self.update(|ledger| {
            if progress.listed_epoch == epoch {
                ledger.replace_pods(list, now());
            } else {
                ledger.rebuild(list, progress.standing.valid_until.is_some(), now());
            }
        });
        self.touched.lock().take();
        self.progress.send_modify(|progress| progress.listed_epoch = epoch);
    }
}

pub(super) async fn pods(replica: Arc<Replica>) -> anyhow::Result<()> {
    let api = Api::all(protobuf::pod_client(replica.client.clone()));
    let mut watch = Watch::<Pod>::new(&replica, api, watcher::Config::default());
    let (mut listed, mut unadmitted) = (Vec::new(), HashSet::new());
    // Returns whether the pod is one of them.
    let note_unadmitted = |pod: &Pod| {
        let found = UnadmittedPod::of(pod, replica.options.scheduler_name.as_deref());
        found.map(|found| replica.unadmitted.insert(found)).is_some()
    };
    loop {
        match watch.next().await {
            Event::Init => (listed, unadmitted) = Default::default(),
            Event::InitApply(pod) => {
                unadmitted.extend(note_unadmitted(&pod).then(|| observe::uid(&pod)));
                let news = (!observe::is_unsettled(&pod)).then(|| replica.observe(&pod));
                listed.extend(news.map(|news| replica.shrink(news, listed.last())));
            }
            Event::InitDone => {
                replica.take_list(std::mem::take(&mut listed), watch.epoch);
                let still = std::mem::take(&mut unadmitted);
                replica.unadmitted.retain(|uid| still.contains(uid));
            }
            ref event @ (Event::Apply(ref pod) | Event::Delete(ref pod)) => {
                let (uid, exists) = (observe::uid(pod), matches!(event, Event::Apply(_)));
                replica.touch(uid.clone());
                let is_unadmitted = exists && note_unadmitted(pod);
                if !observe::is_unsettled(pod) {
                    let news = if exists { replica.observe(pod) } else { observe::gone(pod) };
                    replica.update(|ledger| ledger.observe(news, now()));
                    observe::submitted(pod)
                        .into_iter()
                        .for_each(|stamp| replica.unseen.remove(stamp.as_microsecond()));
                }
                if !is_unadmitted {
                    replica.unadmitted.remove(&uid);
                }
            }
        }
    }
}

pub(super) async fn nodes(replica: Arc<Replica>) -> anyhow::Result<()> {
    let mut watch =
        Watch::<Node>::new(&replica, Api::all(replica.client.clone()), watcher::Config::default());
    let mut listed = Vec::new();
    loop {
        match watch.next().await {
            Event::Init => listed.clear(),
            Event::InitApply(node) => listed.push(observe::node(&node)),
            Event::InitDone => {
                replica.update(|ledger| ledger.replace_nodes(std::mem::take(&mut listed)));
                replica.touched.lock().take();
                replica.progress.send_modify(|progress| progress.has_nodes = true);
            }
            ref event @ (Event::Apply(ref node) | Event::Delete(ref node)) => {
                let node = observe::node(node);
                replica.touch(Uid::from(&*node.name));
                replica.update(|ledger| {
                    ledger.set_node(&node.name.clone(), matches!(event, Event::Apply(_)).then_some(node))
                });
            }
        }
    }
}

/// What each partition of a policy would have to share in the cluster as it is now.
pub async fn partition_sizes(client: Client, policy: Arc<Policy>) -> Result<Vec<Resources>, CallError> {
    let mut ledger = Allocator::new(policy);
    list_all(Api::all(client.clone()), |node: Node| {
        let node = observe::node(&node);
        ledger.set_node(&node.name.clone(), Some(node));
    })
    .await?;
    list_all(Api::all(client), |mut pod: Pod| {
        // Spark's pods share the queues also where Sparkyard is not installed yet.
        if !pod::names_other_scheduler(&pod, None) {
            pod.annotations_mut().entry(annotations::USER.to_owned()).or_default();
        }
        ledger.observe(observe::pod(&pod, None), now());
    })
    .await?;
    Ok(ledger.partition_sizes())
}

pub async fn list_all<K: Clone + DeserializeOwned + Debug>(
    api: Api<K>,
    take: impl FnMut(K),
) -> Result<(), CallError> {
    list_some(api, ListParams::default(), take).await
}

/// Page by page.
pub async fn list_some<K: Clone + DeserializeOwned + Debug>(
    api: Api<K>,
    selection: ListParams,
    mut take: impl FnMut(K),
) -> Result<(), CallError> {
    let mut params = selection.limit(PAGE_SIZE);
    loop {
        let page = within(DEADLINE, api.list(&params)).await?;
        page.items.into_iter().for_each(&mut take);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}
