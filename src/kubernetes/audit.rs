//! Compares the ledger with the cluster now and then. A watch that has silently stalled, or a
//! fault of ours, would otherwise leak room until the next restart.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::Api;
use tracing::warn;

use super::managed_fields::Unparsed;
use super::watch::list_all;
use super::{CallError, Replica};
use crate::allocator::{Observed, Uid};
use crate::spark::observe;

/// How far a healthy watch may lag behind a list.
const WATCH_LAG: Duration = Duration::from_secs(5);

pub(super) async fn run(replica: Arc<Replica>) -> anyhow::Result<()> {
    replica.ready().await;
    loop {
        tokio::time::sleep(replica.options.audit_interval).await;
        let epoch = replica.progress.borrow().epoch;
        *replica.touched.lock() = Some(HashSet::new());
        let result = compare(&replica).await;
        let is_void =
            replica.touched.lock().take().is_none() || replica.progress.borrow().listed_epoch != Some(epoch);
        match result {
            Err(error) => warn!(%error, "cannot compare the ledger with the cluster"),
            Ok(drift) if drift == 0 || is_void => {}
            Ok(drift) => {
                warn!(drift, "the ledger differs from the cluster, and is rebuilt");
                replica.drift.fetch_add(drift, Ordering::Relaxed);
                replica.progress.send_modify(|progress| progress.epoch += 1);
            }
        }
    }
}

async fn compare(replica: &Replica) -> Result<usize, CallError> {
    // Of a pod that is as the ledger has it, only the UID is kept.
    let (mut pods, mut agreed, mut nodes) = (Vec::new(), HashSet::new(), Vec::new());
    list_all(Api::all(replica.client.clone()), |pod: Unparsed<Pod>| {
        let Some(pod) = pod.parse().filter(|pod| !observe::is_unsettled(pod)) else { return };
        let (news, ledger) = (replica.observe(&pod), replica.ledger());
        match (&news, ledger.pod(news.uid())) {
            (Observed::Spark(listed), Some(known)) if **listed == *known => {
                _ = agreed.insert(known.uid.clone())
            }
            _ => pods.push(news),
        }
    })
    .await?;
    list_all(Api::all(replica.client.clone()), |node: Unparsed<Node>| {
        nodes.extend(node.parse().as_ref().map(observe::node));
    })
    .await?;
    tokio::time::sleep(WATCH_LAG).await;
    let (ledger, mut excused) = (replica.ledger(), agreed);
    excused.extend(replica.touched.lock().iter().flatten().cloned());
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

impl Replica {
    /// Notes that a watch has news of a pod (by UID) or a node (by name), which a running audit must not count.
    pub(super) fn touch(&self, key: Uid) {
        self.touched.lock().iter_mut().for_each(|touched| _ = touched.insert(key.clone()));
    }
}
