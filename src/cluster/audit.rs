//! Compares the ledger with the cluster now and then. A watch that has silently stalled, or a
//! fault of ours, would otherwise leak room until the next restart.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::Api;
use tracing::warn;

use super::lean::Lean;
use super::watch::list_all;
use super::{CallError, Cluster};
use crate::allocator::{Observed, Uid};
use crate::spark::observe;

/// How far a healthy watch may lag behind a list.
const WATCH_LAG: Duration = Duration::from_secs(5);

pub(super) async fn run(cluster: Arc<Cluster>) -> anyhow::Result<()> {
    cluster.ready().await;
    loop {
        tokio::time::sleep(cluster.options.audit_interval).await;
        let epoch = cluster.progress.borrow().epoch;
        *cluster.touched.lock() = Some(HashSet::new());
        let result = compare(&cluster).await;
        let is_void =
            cluster.touched.lock().take().is_none() || cluster.progress.borrow().listed_epoch != Some(epoch);
        match result {
            Err(error) => warn!(%error, "cannot compare the ledger with the cluster"),
            Ok(drift) if drift == 0 || is_void => {}
            Ok(drift) => {
                warn!(drift, "the ledger differs from the cluster, and is rebuilt");
                cluster.drift.fetch_add(drift, Ordering::Relaxed);
                cluster.progress.send_modify(|progress| progress.epoch += 1);
            }
        }
    }
}

async fn compare(cluster: &Cluster) -> Result<usize, CallError> {
    // Of a pod that is as the ledger has it, only the UID is kept.
    let (mut pods, mut agreed, mut nodes) = (Vec::new(), HashSet::new(), Vec::new());
    list_all(Api::all(cluster.client.clone()), |pod: Lean<Pod>| {
        let Some(pod) = pod.readable().filter(|pod| !observe::is_unsettled(pod)) else { return };
        let (news, ledger) = (cluster.observe(&pod), cluster.ledger());
        match (&news, ledger.pod(news.uid())) {
            (Observed::Spark(listed), Some(known)) if **listed == *known => {
                _ = agreed.insert(known.uid.clone())
            }
            _ => pods.push(news),
        }
    })
    .await?;
    list_all(Api::all(cluster.client.clone()), |node: Lean<Node>| {
        nodes.extend(node.readable().as_ref().map(observe::node));
    })
    .await?;
    tokio::time::sleep(WATCH_LAG).await;
    let (ledger, mut excused) = (cluster.ledger(), agreed);
    excused.extend(cluster.touched.lock().iter().flatten().cloned());
    let names: HashSet<_> =
        nodes.iter().map(|node| &node.name).chain(ledger.nodes().map(|node| &node.name)).collect();
    let (listed, known) = (by_name(&nodes), by_name(ledger.nodes()));
    let differing = names
        .into_iter()
        .filter(|name| !excused.contains(&Uid::from(&***name)) && listed.get(name) != known.get(name));
    Ok(ledger.drift(&pods, &excused) + differing.count())
}

fn by_name<'a>(
    nodes: impl IntoIterator<Item = &'a crate::allocator::Node>,
) -> std::collections::HashMap<&'a crate::allocator::Name, &'a crate::allocator::Node> {
    nodes.into_iter().map(|node| (&node.name, node)).collect()
}

impl Cluster {
    /// Notes that a watch has news of a pod (by UID) or a node (by name), which a running audit must not count.
    pub(super) fn touch(&self, key: Uid) {
        self.touched.lock().iter_mut().for_each(|touched| _ = touched.insert(key.clone()));
    }
}
