//! The handlers on recorded requests. The API server is out of reach here; tests/cluster has a real one.

mod gateways;
mod refusals;

use std::sync::Arc;

use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::{Value, json};

use super::review::Request;
use crate::kubernetes::{Replica, now};
use crate::report;
use crate::spark::observe;
use crate::testing::{offline, policy, recorded, recordings};

const POLICY: &str = "
images:
  default: r.io/spark:4
  executor: r.io/executor:4
  byVersion: {'3.5': r.io/spark:3.5}
  rewrite: {example.com/: r.io/}
  allow: [r.io/*]
  pullSecrets: [registry]
resources:
  driver: {cpuLimitFactor: 2, max: {cpu: 4, memory: 16Gi}}
  executor: {requests: {ephemeral-storage: 1Gi}, limits: {memory: 1Gi}, max: {cpu: 8}}
partitions:
  gpu: {nodeSelector: {pool: gpu, spot: 'no'}, tolerations: [{key: gpu, operator: Exists}]}
queues:
  - {name: prod, partitions: {gpu: {}}, queues: [{name: etl}, {name: twin}]}
  - {name: dev, queues: [{name: twin}, {name: tiny, maxCapacity: {cpu: 2, memory: 2Gi}}, {name: shut, state: stopped}]}
  - {name: secret, acl: {submit: {groups: [board]}}}
  - {name: default}
";
const DRIVER: &str = "spark-4.3.0/jvm-image-auto.driver-pod";
const EXECUTOR: &str = "spark-4.3.0/jvm-image-auto.executor-pod";

pub(super) fn request(name: &str) -> Value {
    recorded(name)["request"].take()
}

fn changed(name: &str, change: impl FnOnce(&mut Value)) -> Value {
    let mut request = request(name);
    change(&mut request["object"]);
    request
}

/// A recorded pod, sent by a member of the group `ops`.
fn sent_by(sender: &str, name: &str, change: impl FnOnce(&mut Value)) -> Value {
    let mut request = changed(name, change);
    request["userInfo"] = json!({"username": sender, "groups": ["ops"]});
    request["object"]["metadata"]["labels"]["sparkyard.io/queue"] = "default".into();
    request
}

/// The object after the patch in the response, or the refusal.
pub(super) async fn call(replica: &Replica, request: &Value, mutating: bool) -> Result<Value, String> {
    let Ok(typed) = Request::deserialize(request) else {
        assert!(!request["object"]["metadata"].is_object(), "only the API server's own part must be sound");
        return Err("the review cannot be read".to_owned());
    };
    let verdict = if mutating {
        super::mutation(replica, &typed).await
    } else {
        super::validation(replica, &typed).await
    };
    let response = typed.respond(verdict)["response"].take();
    assert_eq!(response["uid"], request["uid"]);
    if response["allowed"] == false {
        assert_eq!(response["status"]["code"], 403);
        return Err(response["status"]["message"].as_str().unwrap().to_owned());
    }
    let mut object = request["object"].clone();
    if response["patchType"] == "JSONPatch" {
        let ByteString(patch) = ByteString::deserialize(&response["patch"]).unwrap();
        json_patch::patch(&mut object, &serde_json::from_slice::<json_patch::Patch>(&patch).unwrap())
            .unwrap();
    }
    Ok(object)
}

/// Mutates twice and validates, as the API server may.
pub(super) async fn admit(replica: &Replica, request: &Value) -> Result<Value, String> {
    let mut request = request.clone();
    request["object"] = call(replica, &request, true).await?;
    let second = call(replica, &request, true).await;
    if let Some(seal) = request.pointer_mut("/object/metadata/labels/sparkyard.io~1seal") {
        *seal = "open".into();
    }
    assert_eq!(second.as_ref(), Ok(&request["object"]), "the second pass did more than open the seal");
    call(replica, &request, false).await
}

pub(super) fn store(replica: &Replica, mut pod: Value, uid: &Value) -> Value {
    pod["metadata"]["uid"] = uid.clone();
    let event = observe::pod(&serde_json::from_value(pod.clone()).unwrap(), Some("sparkyard"));
    replica.edit_ledger(|ledger| ledger.observe(event, now()));
    pod
}

/// A cluster that has admitted the recorded driver, changed like this.
async fn with_driver(change: impl FnOnce(&mut Value)) -> (Arc<Replica>, Value) {
    let replica = offline(POLICY);
    let driver = admit(&replica, &changed(DRIVER, change)).await.unwrap();
    let driver =
        store(&replica, driver, &request(EXECUTOR)["object"]["metadata"]["ownerReferences"][0]["uid"]);
    (replica, driver)
}

fn in_queue(queue: &'static str) -> impl Fn(&mut Value) {
    move |pod| pod["metadata"]["labels"]["sparkyard.io/queue"] = queue.into()
}

/// The queue, the user and the image of the last container.
fn outcome(pod: &Value) -> [&str; 3] {
    let image = &pod["spec"]["containers"].as_array().unwrap().last().unwrap()["image"];
    [
        &pod["metadata"]["labels"]["sparkyard.io/queue"],
        &pod["metadata"]["annotations"]["sparkyard.io/user"],
        image,
    ]
    .map(|value| value.as_str().unwrap_or_default())
}

#[tokio::test]
async fn every_recorded_job_is_admitted_with_its_executors() {
    let (all, mut executors) = (recordings(""), 0);
    for name in recordings(".driver-pod") {
        let (replica, scenario) = (offline(POLICY), name.trim_end_matches(".driver-pod"));
        let sibling = |kind: &str| {
            all.iter().find(|name| **name == format!("{scenario}.{kind}")).map(|name| request(name))
        };
        let config_map = sibling("driver-configmap").unwrap();
        let driver = admit(&replica, &changed(&name, in_queue("etl"))).await.unwrap();
        store(&replica, driver.clone(), &config_map["object"]["metadata"]["ownerReferences"][0]["uid"]);
        assert_eq!(call(&replica, &config_map, false).await.map(drop), Ok(()), "{scenario}");
        let mut pods = vec![driver];
        if let Some(mut executor) = sibling("executor-pod") {
            if let Some(workload) = sibling("statefulset").or(sibling("deployment")) {
                let stamped = admit(&replica, &workload).await.unwrap();
                executor["object"]["metadata"]["annotations"] =
                    stamped["spec"]["template"]["metadata"]["annotations"].clone();
            }
            pods.push(admit(&replica, &executor).await.unwrap());
            executors += 1;
        }
        for pod in pods {
            assert!(
                matches!(outcome(&pod), ["root.prod.etl", "alice", image] if image.starts_with("r.io/")),
                "{scenario}: {:?}",
                outcome(&pod)
            );
            assert_eq!(pod["spec"]["schedulingGates"], json!([{"name": "sparkyard.io/queue"}]));
            assert_eq!(
                (&pod["spec"]["schedulerName"], &pod["spec"]["imagePullSecrets"]),
                (&json!("sparkyard"), &json!([{"name": "registry"}]))
            );
        }
    }
    assert_eq!(executors, 14);
}

#[tokio::test]
async fn a_client_mode_executor_passes_if_only_one_of_its_calls_knew_of_an_adoption() {
    let sent = changed("spark-3.5.10/client-mode.executor-pod", in_queue("etl"));
    let with = |object: Value| {
        let mut request = sent.clone();
        request["object"] = object;
        request
    };
    let (knowing, unknowing) = (offline(POLICY), offline(POLICY));
    let own = admit(&unknowing, &sent).await.unwrap();
    let account = own["spec"]["serviceAccountName"].as_str().unwrap_or("default");
    let account = format!("system:serviceaccount:{}:{account}", sent["namespace"].as_str().unwrap());
    let mut adopted = own.clone();
    let marks = &mut adopted["metadata"]["annotations"];
    let mut terms: Value =
        serde_json::from_str(marks[crate::spark::annotations::EXECUTOR_TERMS].as_str().unwrap()).unwrap();
    terms["adopted"] = true.into();
    marks[crate::spark::annotations::EXECUTOR_TERMS] = terms.to_string().into();
    marks["sparkyard.io/user"] = account.clone().into();
    store(&knowing, adopted, &"adopted".into());
    let joined = admit(&knowing, &sent).await.unwrap();
    assert!(outcome(&joined)[1] == account && outcome(&own)[1] != account);

    for (replica, pod) in [(&knowing, &own), (&unknowing, &joined)] {
        for is_mutating in [true, false] {
            assert_eq!(call(replica, &with(pod.clone()), is_mutating).await.map(drop), Ok(()));
        }
    }
    let mut altered = own;
    altered["metadata"]["annotations"]["sparkyard.io/user"] = "mallory".into();
    let refusal = call(&unknowing, &with(altered), false).await.unwrap_err();
    assert!(refusal.contains("sparkyard.io/user changed"), "{refusal}");
}

#[tokio::test]
async fn client_mode_executors_are_their_creators_and_keep_their_first_terms() {
    for name in ["spark-3.5.10/client-mode.executor-pod", "spark-4.3.0/client-mode-in-pod.executor-pod"] {
        let replica = offline(POLICY);
        let request = changed(name, |pod| pod["spec"]["containers"][0]["image"] = "auto".into());
        let first = store(&replica, admit(&replica, &request).await.unwrap(), &json!("1"));
        assert_eq!(outcome(&first)[..2], ["root.default", "alice"]);
        replica.set_policy(policy("images: {default: other}\nqueues: [{name: default, state: stopped}]"));
        assert_eq!(outcome(&admit(&replica, &request).await.unwrap()), outcome(&first));
    }
}

#[tokio::test]
async fn the_patch_touches_only_what_it_must() {
    let request = changed("spark-4.3.0/pod-template.driver-pod", |pod| {
        pod["spec"]["containers"][1]["fromTheFuture"] = json!({"a": 1})
    });
    let replica = offline(&POLICY.replace("partitions:\n  gpu: {nodeSelector: {pool: gpu, spot: 'no'}, tolerations: [{key: gpu, operator: Exists}]}", "").replace("partitions: {gpu: {}}, ", ""));
    let admitted = admit(&replica, &request).await.unwrap();
    let mut paths: Vec<_> = json_patch::diff(&request["object"], &admitted)
        .0
        .iter()
        .map(|operation| operation.path().to_string())
        .collect();
    paths.sort();
    let expected = [
        "/metadata/annotations/cluster-autoscaler.kubernetes.io~1safe-to-evict",
        "/metadata/annotations/karpenter.sh~1do-not-disrupt",
        "/metadata/annotations/sparkyard.io~1executor-terms",
        "/metadata/annotations/sparkyard.io~1submitted",
        "/metadata/annotations/sparkyard.io~1user",
        "/metadata/labels/sparkyard.io~1queue",
        "/spec/affinity",
        "/spec/containers/0/image",
        "/spec/containers/1/image",
        "/spec/containers/1/resources/limits/cpu",
        "/spec/imagePullSecrets",
        "/spec/initContainers/0/image",
        "/spec/initContainers/1/image",
        "/spec/schedulerName",
        "/spec/schedulingGates",
    ];
    assert_eq!(paths, expected);
    assert_eq!(
        admitted["spec"]["containers"][1]["resources"]["limits"],
        json!({"cpu": "200m", "memory": "1408Mi"})
    );
    assert!(
        replica.read(|ledger| report::app_views(ledger, now())).is_empty(),
        "admission charged something"
    );

    let stranger = changed(DRIVER, |pod| pod["metadata"]["labels"] = json!({"spark-role": "worker"}));
    assert_eq!(admit(&replica, &stranger).await.as_ref(), Ok(&stranger["object"]));
}

#[tokio::test]
async fn executors_keep_the_terms_of_their_driver() {
    let (replica, driver) = with_driver(in_queue("etl")).await;
    assert_eq!(outcome(&driver)[2], "r.io/spark:4");
    replica.set_policy(policy("images: {default: new.io/spark:5, allow: [new.io/*]}\nresources: {executor: {max: {cpu: 100m}}}\nqueues: [{name: other}]"));
    let executor = admit(&replica, &changed(EXECUTOR, in_queue("other"))).await.unwrap();
    assert_eq!(outcome(&executor), ["root.prod.etl", "alice", "r.io/executor:4"]);
    let size = json!({"requests": {"cpu": "1", "memory": "1408Mi", "ephemeral-storage": "1Gi"}, "limits": {"memory": "1408Mi"}});
    assert_eq!(executor["spec"]["containers"][0]["resources"], size);
    let named = changed(EXECUTOR, |pod| pod["spec"]["containers"][0]["image"] = "r.io/mine:1".into());
    assert_eq!(outcome(&admit(&replica, &named).await.unwrap())[2], "r.io/mine:1");
}

#[tokio::test]
async fn only_the_drivers_own_request_follows_it() {
    let (replica, _) = with_driver(in_queue("etl")).await;
    let neighbour = admit(&replica, &request("spark-4.3.0/python.driver-pod")).await.unwrap();
    store(&replica, neighbour, &json!("neighbour"));
    let account = "system:serviceaccount:spark:spark";
    let from_pod = |uid: &str| json!({"authentication.kubernetes.io/pod-name": ["x"], "authentication.kubernetes.io/pod-uid": [uid]});
    for (sender, expected) in [
        (json!({"username": account}), ["root.prod.etl", "alice"]),
        (json!({"username": account, "extra": from_pod("neighbour")}), ["root.default", "alice"]),
        (
            json!({"username": "system:serviceaccount:spark:other"}),
            ["root.default", "system:serviceaccount:spark:other"],
        ),
        (
            json!({"username": "system:serviceaccount:spark2:spark"}),
            ["root.default", "system:serviceaccount:spark2:spark"],
        ),
        (json!({"username": "mallory"}), ["root.default", "mallory"]),
    ] {
        let mut request = request(EXECUTOR);
        request["userInfo"] = sender;
        assert_eq!(
            outcome(&admit(&replica, &request).await.unwrap())[..2],
            expected,
            "{}",
            request["userInfo"]
        );
    }
}

#[tokio::test]
async fn an_executor_whose_driver_cannot_be_looked_up_waits_behind_the_gate() {
    let executor = admit(&offline(POLICY), &request(EXECUTOR)).await.unwrap();
    assert!(observe::is_unsettled(&serde_json::from_value(executor).unwrap()));
}

#[tokio::test]
async fn a_partition_brings_its_selector_and_the_default_one_avoids_it() {
    let (replica, driver) = with_driver(|pod| {
        in_queue("etl")(pod);
        pod["metadata"]["annotations"] = json!({"sparkyard.io/partition": "gpu"});
    })
    .await;
    for pod in [driver, admit(&replica, &request(EXECUTOR)).await.unwrap()] {
        assert_eq!(pod["spec"]["nodeSelector"], json!({"pool": "gpu", "spot": "no"}));
        assert_eq!(pod["spec"]["tolerations"][2], json!({"key": "gpu", "operator": "Exists"}));
    }
    let plain = admit(&replica, &request(DRIVER)).await.unwrap();
    let avoid =
        |key, value| json!({"matchExpressions": [{"key": key, "operator": "NotIn", "values": [value]}]});
    let terms = &plain["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
        ["nodeSelectorTerms"];
    assert_eq!(terms, &json!([avoid("pool", "gpu"), avoid("spot", "no")]));
}

#[tokio::test]
async fn a_long_created_queue_gets_a_short_label_that_leads_back_to_it() {
    let name = "a-very-long-name-".repeat(3);
    let replica = offline(&format!(
        "images: {{default: i}}\nplacement: [{{queue: $requested}}, {{queue: {name}.$user, create: true}}]\nqueues: [{{name: {name}, childTemplate: {{}}}}]"
    ));
    let mut request = request(DRIVER);
    request["userInfo"]["username"] = "alice@example.com".into();
    let driver = store(&replica, admit(&replica, &request).await.unwrap(), &json!("1"));
    assert_eq!(outcome(&driver)[0].len(), 63);
    assert!(replica.read(|ledger| ledger.has_queue(&format!("root.{name}.alice-example-com-ff8d9819fc0e"))));
}

#[tokio::test]
async fn only_a_dry_run_gets_a_preview_with_the_queues_inherited_settings() {
    let replica = offline(
        "images: {default: r.io/spark:4}\nsparkConf: {spark.a: 1, spark.b: true}\nqueues: [{name: default, sparkConf: {spark.a: 0.10}}]",
    );
    let mut request =
        sent_by("ann", DRIVER, |pod| pod["metadata"]["annotations"]["sparkyard.io/preview"] = "{}".into());
    let preview = async |request: &Value| {
        admit(&replica, request).await.unwrap()["metadata"]["annotations"]["sparkyard.io/preview"].take()
    };
    assert_eq!(preview(&request).await, Value::Null);
    request["dryRun"] = true.into();
    assert!(
        preview(&request)
            .await
            .as_str()
            .unwrap()
            .contains(r#""sparkConf":{"spark.a":"0.10","spark.b":"true"}"#)
    );
}

#[tokio::test]
async fn a_seal_is_intact_only_if_the_containers_keep_the_terms_after_the_patch() {
    let (replica, _) = with_driver(|_| {}).await;
    let completed = call(&replica, &request(EXECUTOR), true).await.unwrap()["spec"]["containers"].take();
    for (image, seal) in [("r.io/x", "intact"), ("example.com/x", "intact"), ("evil.io/x", "open")] {
        for needs_size in [true, false] {
            let sent = changed(EXECUTOR, |pod| {
                if !needs_size {
                    pod["spec"]["containers"] = completed.clone();
                }
                pod["spec"]["containers"][0]["image"] = image.into();
            });
            let pod = call(&replica, &sent, true).await.unwrap();
            assert_eq!(pod["metadata"]["labels"]["sparkyard.io/seal"], seal, "{image} {needs_size}");
        }
    }
}
