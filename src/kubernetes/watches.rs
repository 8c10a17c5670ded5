//! Tells the controller of pods, nodes and stored orders.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use kube::runtime::watcher::Event;
use kube::{Api, Client, ResourceExt};

use super::api::{CallError, list_all};
use super::clock::now;
use super::config_maps::{ORDERS_NAME, contents_or_default};
use super::protobuf;
use super::replica::Replica;
use super::watch::{Watch, WatchOne};
use crate::allocator::Allocator;
use crate::controller::{PodList, Watched};
use crate::policy::Policy;
use crate::resources::Resources;
use crate::spark::{annotations, observe, pod};

pub async fn pods(replica: Arc<Replica>) -> anyhow::Result<()> {
    // What a pod means depends on its namespace's mode, which is known together with the install.
    replica.controller.until(|state| state.progress.has_install).await;
    let api = Api::all(protobuf::pod_client(replica.client.clone()));
    let (mut watch, mut list) = (Watch::<Pod>::new(&replica.controller, api), PodList::default());
    loop {
        match watch.next().await {
            Event::Init => list = PodList::default(),
            Event::InitApply(pod) => {
                let change = replica.pod_change(&pod, true);
                replica.read(|ledger| list.push(change, ledger));
            }
            Event::InitDone => {
                // Observed jobs are judged as they are listed.
                replica
                    .controller
                    .until(|state| state.progress.has_nodes && state.progress.has_sought_policy)
                    .await;
                replica.watch(Watched::Pods(std::mem::take(&mut list), watch.epoch()));
            }
            Event::Apply(pod) => replica.watch(Watched::Pod(replica.pod_change(&pod, true))),
            Event::Delete(pod) => replica.watch(Watched::Pod(replica.pod_change(&pod, false))),
        }
    }
}

pub async fn nodes(replica: Arc<Replica>) -> anyhow::Result<()> {
    let mut watch = Watch::<Node>::new(&replica.controller, Api::all(replica.client.clone()));
    let mut list = Vec::new();
    loop {
        match watch.next().await {
            Event::Init => list.clear(),
            Event::InitApply(node) => list.push(observe::node(&node)),
            Event::InitDone => replica.watch(Watched::Nodes(std::mem::take(&mut list))),
            Event::Apply(node) => {
                replica.watch(Watched::Node(node.name_any().into(), Some(observe::node(&node))))
            }
            Event::Delete(node) => replica.watch(Watched::Node(node.name_any().into(), None)),
        }
    }
}

pub async fn client_orders(replica: Arc<Replica>) -> anyhow::Result<()> {
    let mut stored = WatchOne::<ConfigMap>::new(&replica.controller, replica.own(), ORDERS_NAME);
    loop {
        let orders = contents_or_default(stored.next().await);
        replica.watch(Watched::ClientOrders(orders));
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
