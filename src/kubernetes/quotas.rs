//! Follows the ResourceQuotas of all namespaces.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{LimitRange, ResourceQuota};
use kube::api::ListParams;
use kube::runtime::watcher::Event;
use kube::{Api, ResourceExt};

use super::api::within;
use super::replica::Replica;
use super::watch::Watch;
use crate::allocator::{Name, Quota};
use crate::controller::Watched;
use crate::resources::Resources;
use crate::spark::quota;

/// By namespace and name.
type Quotas = BTreeMap<Name, BTreeMap<String, Quota>>;

/// Returns the quota's namespace.
fn put(all: &mut Quotas, object: &ResourceQuota, exists: bool) -> Name {
    let namespace = Name::from(object.namespace().unwrap_or_default());
    let quotas = all.entry(namespace.clone()).or_default();
    match quota::read(object).filter(|_| exists) {
        Some(quota) => quotas.insert(object.name_any(), quota),
        None => quotas.remove(&object.name_any()),
    };
    if quotas.is_empty() {
        all.remove(&namespace);
    }
    namespace
}

pub(super) async fn follow(replica: Arc<Replica>) -> anyhow::Result<()> {
    let mut watch = Watch::<ResourceQuota>::new(&replica.controller, Api::all(replica.client.clone()));
    let (mut known, mut listed) = (Quotas::new(), Quotas::new());
    loop {
        let mut changed = Vec::new();
        match watch.next().await {
            Event::Init => listed.clear(),
            Event::InitApply(object) => drop(put(&mut listed, &object, true)),
            Event::InitDone => {
                changed.extend(known.keys().chain(listed.keys()).cloned());
                known = std::mem::take(&mut listed);
            }
            Event::Apply(object) => changed.push(put(&mut known, &object, true)),
            Event::Delete(object) => changed.push(put(&mut known, &object, false)),
        }
        for namespace in changed {
            let quotas = known.get(&namespace).into_iter().flat_map(|quotas| quotas.values().cloned());
            replica.watch(Watched::Quotas(namespace, quotas.collect()));
        }
    }
}

/// The least that a pod may request in a namespace. If that cannot be read in time, nothing.
pub async fn request_floor(replica: &Replica, namespace: &str, deadline: Duration) -> Resources {
    let cached = ListParams::default().match_any();
    let ranges = within(deadline, replica.api::<LimitRange>(namespace).list(&cached)).await;
    quota::floor(&ranges.map(|list| list.items).unwrap_or_default())
}

/// A namespace's quotas as they are this moment, since the watch lags behind a burst of pods.
pub async fn current_quotas(replica: &Replica, namespace: &str, deadline: Duration) -> Vec<Quota> {
    let known = replica.read(|ledger| ledger.quotas_of(namespace).to_vec());
    if known.is_empty() {
        return known;
    }
    let listed = within(deadline, replica.api::<ResourceQuota>(namespace).list(&ListParams::default())).await;
    listed.map_or(known, |list| list.iter().filter_map(quota::read).collect())
}
