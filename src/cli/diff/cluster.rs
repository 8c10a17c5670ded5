//! Reads a snapshot of the cluster from the API server.

use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod, ResourceQuota};
use kube::{Api, ResourceExt};

use crate::allocator::{self, Name, Observed, Sizing};
use crate::cli::install::Install;
use crate::cli::session::{Session, failure};
use crate::kubernetes::{CallError, DEADLINE, list_all, within};
use crate::policy::{Policy, Role};
use crate::report::diff::Snapshot;
use crate::spark::{observe, pod, quota, sizing, terms};

const CONCURRENT_READS: usize = 16;

pub async fn snapshot(session: &Session, policy: &Policy) -> anyhow::Result<Snapshot> {
    let (mut snapshot, client) = (Snapshot::default(), &session.client);
    let listed = async {
        let Install { since, modes } = Install::read(session).await?;
        (snapshot.governed_since, snapshot.enforced_since) = (since, modes.enforced_since().collect());
        list_all(Api::all(client.clone()), |node: Node| snapshot.nodes.push(observe::node(&node))).await?;
        list_all(Api::all(client.clone()), |found: ResourceQuota| {
            let namespace = found.namespace().unwrap_or_default().into();
            snapshot.quotas.entry(namespace).or_default().extend(quota::read(&found));
        })
        .await?;
        list_all(Api::all(client.clone()), |pod: Pod| {
            add_pod(&mut snapshot, &modes.of_pod(&pod).believed(&pod))
        })
        .await
    };
    listed.await.map_err(|error: CallError| {
        failure("read the cluster's namespaces, nodes, pods and quotas", &error)
    })?;

    let drivers = snapshot.pods.iter().filter_map(|observed| match observed {
        Observed::Spark(pod) if pod.role == Role::Driver => Some(pod),
        _ => None,
    });
    let sized = drivers.map(async |driver| (driver.uid.clone(), size(session, driver, policy).await));
    snapshot.sizings = futures::stream::iter(sized).buffered(CONCURRENT_READS).collect().await;
    Ok(snapshot)
}

fn add_pod(snapshot: &mut Snapshot, whole: &Pod) {
    // Whichever scheduler the pod names, it has no room until it has a grant or a node.
    let mut observed =
        observe::pod(whole, whole.spec.as_ref().and_then(|spec| spec.scheduler_name.as_deref()));
    if let Observed::Spark(pod) = &mut observed {
        let images = snapshot.images.entry(pod.job.key.clone()).or_default();
        if images.iter().all(|(role, ..)| *role != pod.role) {
            images.extend(
                pod::images(whole).map(|(name, image)| (pod.role, name.to_owned(), image.to_owned())),
            );
        }
        if let Some(Observed::Spark(previous)) = snapshot.pods.last()
            && previous.job == pod.job
        {
            pod.job = Arc::clone(&previous.job);
        }
    }
    if !observe::is_unsettled(whole) && !matches!(observed, Observed::Gone { .. }) {
        snapshot.pods.push(observed);
    }
}

/// The driver's executors as its configuration has them, or else Spark's defaults, as the leader assumes.
async fn size(session: &Session, driver: &allocator::Pod, policy: &Policy) -> Sizing {
    let job = &driver.job;
    let api = Api::<ConfigMap>::namespaced(session.client.clone(), &job.namespace);
    let read = async |name: &Option<Name>| within(DEADLINE, api.get(name.as_deref()?)).await.ok();
    let (properties, template) = (read(&job.conf.properties).await, read(&job.conf.template).await);
    let predicted = properties.as_ref().and_then(sizing::conf_in).and_then(|conf| {
        let template = template.as_ref().and_then(sizing::template_in);
        let (partition, terms) = sizing::executor_terms(&conf, template, job, policy).ok()?;
        let (_, sizing) = sizing::predict(&conf, template, &job.conf.spark_version, &terms).ok()?;
        Some(Sizing { partition: Some(partition.into()), ..sizing })
    });
    predicted.unwrap_or_else(|| sizing::guess(&driver.shape, &terms::executor_terms(job, policy)))
}
