//! Turns the controller's calls into requests to the API server. Nothing is decided here.

use k8s_openapi::api::core::v1::{self as core, ConfigMap, Node, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::{DeleteParams, EvictParams, ListParams, Patch, PatchParams, PostParams};
use serde_json::json;
use tracing::warn;

use super::api::{CallError, DEADLINE, LOOKUP_DEADLINE, list_all, only, within};
use super::clock::now;
use super::managed_fields::Unparsed;
use super::operators::is_for_foreign_resource;
use super::replica::Replica;
use super::volumes::volume_nodes;
use super::{config_maps, lease, usage};
use crate::allocator::{PodRef, ProblemReason};
use crate::controller::{
    Answer, Call, Condition, Event, Failure, NodeList, PodList, PodPatch, Reply, Severity,
};
use crate::spark::annotations::{REFUSED_CONDITION, RELEASED, WOKEN};
use crate::spark::observe;
use crate::spark::patch::gate_removal;
use crate::spark::sizing::{PROPERTIES_KEY, TEMPLATE_KEY};

pub async fn perform(replica: &Replica, call: Call) -> Answer {
    let failure = |message: String| Failure { code: None, message };
    Ok(match call {
        Call::ReadLease => {
            let (lease, date) = lease::read(replica.client.clone(), &replica.options.namespace).await?;
            Reply::Lease(lease, date)
        }
        Call::WriteLease(lease) => lease::write(replica.own(), lease).await.map(|()| Reply::Done)?,
        Call::ReadPod { namespace, name } => Reply::Pod(replica.read_pod(&namespace, &name, DEADLINE).await?),
        Call::IsForForeignResource(driver) => {
            let is_foreign = is_for_foreign_resource(replica, &driver).await;
            Reply::YesOrNo(is_foreign.map_err(|refusal| failure(refusal.to_string()))?)
        }
        Call::IsPullingImage(pod) => Reply::YesOrNo(is_pulling_image(replica, &pod).await?),
        Call::ReadSparkConf { namespace, properties, template } => {
            let api = replica.api::<ConfigMap>(&namespace);
            let properties = read_key(&api, &properties, PROPERTIES_KEY).await?;
            let template = match template {
                Some(name) => read_key(&api, &name, TEMPLATE_KEY).await?,
                None => None,
            };
            Reply::SparkConf { properties, template }
        }
        Call::ReadVolumes { namespace, claims } => {
            Reply::Volumes(volume_nodes(replica, &namespace, &claims, LOOKUP_DEADLINE).await)
        }
        Call::Patch(pod, change) => {
            patch(replica.pods(&pod.namespace), &pod, change).await.map(|()| Reply::Done)?
        }
        Call::Delete { pod, force, version } => {
            let params = DeleteParams { grace_period_seconds: force.then_some(0), ..only(&pod, version) };
            within(DEADLINE, replica.pods(&pod.namespace).delete(&pod.name, &params))
                .await
                .map(|_| Reply::Done)?
        }
        Call::Evict { pod, dry_run, grace, version } => {
            let post_options = PostParams { dry_run, field_manager: None };
            let options = DeleteParams { grace_period_seconds: grace, ..only(&pod, version) };
            let params = EvictParams { delete_options: Some(options), post_options };
            within(DEADLINE, replica.pods(&pod.namespace).evict(&pod.name, &params))
                .await
                .map(|_| Reply::Done)?
        }
        Call::ListCluster => list_cluster(replica).await?,
        Call::ReadOrders => {
            let (orders, version) = config_maps::read_orders(&replica.own()).await?;
            Reply::Orders(orders, version)
        }
        Call::ReadStored => {
            let (status, history) = config_maps::read_stored(&replica.own()).await?;
            Reply::Stored(status, history)
        }
        Call::CopyStatus => {
            let copy =
                replica.copy().await.ok_or_else(|| failure("the ledger cannot be copied".to_owned()))?;
            Reply::Status { status: copy.status, changes: copy.changes, took: copy.took }
        }
        Call::Bill(reading) => usage::bill(&replica.own(), reading).await?,
        Call::Store(document) => {
            Reply::Written { bytes: config_maps::write(&replica.own(), document).await? }
        }
    })
}

async fn read_key(api: &Api<ConfigMap>, name: &str, key: &str) -> Result<Option<String>, CallError> {
    Ok(within(DEADLINE, api.get(name)).await?.data.and_then(|mut data| data.remove(key)))
}

/// Each patch names the pod's UID or its version, so it cannot hit a later pod of the same name.
async fn patch(api: Api<Pod>, PodRef { name, uid, .. }: &PodRef, change: PodPatch) -> Result<(), CallError> {
    let patch = match change {
        PodPatch::Grant { mut patch, ungates } => {
            if ungates {
                json_patch::merge(&mut patch, &json!({"spec": gate_removal()}));
            }
            Patch::Strategic(patch)
        }
        PodPatch::Wake => Patch::Strategic(
            json!({"metadata": {"uid": uid, "annotations": {WOKEN: now().millis().to_string()}}}),
        ),
        PodPatch::Release => Patch::Strategic(
            json!({"metadata": {"uid": uid, "annotations": {RELEASED: "true"}}, "spec": gate_removal()}),
        ),
        PodPatch::Stop => Patch::Strategic(
            json!({"metadata": {"uid": uid}, "spec": {"activeDeadlineSeconds": observe::STOP_DEADLINE}}),
        ),
        PodPatch::Metadata(patch) => Patch::Merge(patch),
        PodPatch::Whole(patch) => Patch::Json(patch),
        PodPatch::Condition(Condition { name: kind, is_true, reason, message }) => {
            let (status, now) = (if is_true { "True" } else { "False" }, Time(Timestamp::now()));
            let condition = json!({"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": now});
            let patch =
                Patch::Strategic(json!({"metadata": {"uid": uid}, "status": {"conditions": [condition]}}));
            return within(DEADLINE, api.patch_status(name, &PatchParams::default(), &patch)).await.map(drop);
        }
    };
    within(DEADLINE, api.patch_metadata(name, &PatchParams::default(), &patch)).await.map(drop)
}

async fn is_pulling_image(replica: &Replica, pod: &PodRef) -> Result<bool, CallError> {
    let of_pod = ListParams::default().fields(&format!("involvedObject.uid={}", pod.uid));
    let events = within(DEADLINE, replica.api::<core::Event>(&pod.namespace).list(&of_pod)).await?;
    let containers = |reason: &'static str| {
        let found = events.iter().filter(move |event| event.reason.as_deref() == Some(reason));
        found.map(|event| &event.involved_object.field_path)
    };
    Ok(containers("Pulling").any(|pulling| containers("Pulled").all(|pulled| pulled != pulling)))
}

async fn list_cluster(replica: &Replica) -> Result<Reply, CallError> {
    let (mut pods, mut nodes) = (PodList::default(), NodeList::default());
    list_all(Api::all(replica.client.clone()), |pod: Unparsed<Pod>| {
        if let Some(change) = pod.parse().map(|pod| replica.pod_change(&pod, true)) {
            replica.controller.read(|controller| controller.list_for_audit(change, &mut pods));
        }
    })
    .await?;
    list_all(Api::all(replica.client.clone()), |node: Unparsed<Node>| {
        if let Some(node) = node.parse().as_ref().map(observe::node) {
            replica.read(|ledger| nodes.push(node, ledger));
        }
    })
    .await?;
    Ok(Reply::Cluster(pods, nodes))
}

/// Tells a driver's pod that its executors are refused, which otherwise only its log would show.
/// Any replica may do this, as any may refuse. Admission does not wait for the write.
pub fn note_refused_executor(replica: &Replica, driver: PodRef, refusal: String) {
    let reason = ProblemReason::ExecutorsRefused.as_str();
    if !replica.events.is_time_to_tell(&driver.uid.to_string(), reason) {
        return;
    }
    let message = format!("an executor was refused: {refusal}");
    replica.events.send(Event::on_pod(&driver, Severity::Warning, reason, message));
    let condition =
        Condition { name: REFUSED_CONDITION, is_true: true, reason: reason.to_owned(), message: refusal };
    let api = replica.pods(&driver.namespace);
    tokio::spawn(async move {
        if let Err(error) = patch(api, &driver, PodPatch::Condition(condition)).await {
            warn!(namespace = %driver.namespace, pod = %driver.name, %error, "cannot note a refused executor");
        }
    });
}
