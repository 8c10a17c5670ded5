//! The handlers on recorded requests. The API server is out of reach here; tests/cluster has a real one.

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

/// The object after the patch in the response, or the refusal.
pub(super) async fn call(replica: &Replica, request: &Value, mutating: bool) -> Result<Value, String> {
    let typed = Request::deserialize(request).unwrap();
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
async fn each_refusal_names_the_rule_the_value_and_the_remedy() {
    const QUEUE: &str = "/metadata/labels/sparkyard.io~1queue";
    let replica = offline(POLICY);
    let annotation =
        |key: &str, value: &str| ("/metadata/annotations", json!({format!("sparkyard.io/{key}"): value}));
    for ((path, value), sentence) in [
        (
            (QUEUE, json!("elt")),
            "queue \"elt\" does not exist; set the label sparkyard.io/queue to a leaf queue, perhaps root.prod.etl",
        ),
        (
            (QUEUE, json!("twin")),
            "queue \"twin\" is ambiguous; set the label sparkyard.io/queue to one of root.dev.twin, root.prod.twin",
        ),
        (
            (QUEUE, json!("prod")),
            "queue \"root.prod\" is a parent, and jobs run only in leaf queues; set the label",
        ),
        ((QUEUE, json!("shut")), "queue root.dev.shut has state stopped"),
        ((QUEUE, json!("secret")), "user \"alice\" is not in acl.submit of queue root.secret"),
        (
            ("/spec/nodeName", json!("n1")),
            "spec.nodeName is set to \"n1\", which would skip the queue; remove it",
        ),
        (
            ("/spec/initContainers", json!([{"name": "x", "image": "evil.io/r.io/x"}])),
            "image \"evil.io/r.io/x\" of container \"x\" is outside images.allow; use an image that matches one of r.io/*",
        ),
        (
            ("/spec/containers/0/resources/requests/cpu", json!("4500m")),
            "the driver requests cpu 4500m, above the 4 of resources.driver.max; ask for a smaller driver",
        ),
        (("/spec/containers/0/resources/requests/cpu", json!("9e99")), "above the 4 of resources.driver.max"),
        (("/spec/containers", json!(7)), "the request cannot be read"),
        (
            ("/spec/nodeSelector", json!({"pool": "gpu", "spot": "no"})),
            "partition \"gpu\" is not open to queue root.default",
        ),
        (
            annotation("user", "root"),
            "the annotation \"sparkyard.io/user\" is Sparkyard's to write; remove it",
        ),
        (annotation("granted", "{}"), "\"sparkyard.io/granted\" is Sparkyard's to write"),
        (annotation("driver", "1"), "\"sparkyard.io/driver\" is Sparkyard's to write"),
        (
            annotation("creator", r#"{"v":1,"user":"root"}"#),
            "\"sparkyard.io/creator\" is Sparkyard's to write",
        ),
        (annotation("queue", "etl"), "remove it, and set the queue as a label"),
        (annotation("priorty", "1"), "remove it, or write sparkyard.io/priority"),
        (annotation("priority", "high\n"), "\"high\\n\" is not a priority"),
        (annotation("tags", "a,b,c,d,e,f,g,h,i,j,k"), "more than 10 tags"),
        (annotation("tags", "a\nb"), "is no tag"),
        (annotation("min-executors", "-1"), "write auto, all or 0 to 10000"),
    ] {
        let patch: json_patch::Patch =
            serde_json::from_value(json!([{"op": "add", "path": path, "value": value}])).unwrap();
        let refusal = admit(&replica, &changed(DRIVER, |pod| json_patch::patch(pod, &patch).unwrap()))
            .await
            .unwrap_err();
        assert!(refusal.contains(sentence), "{refusal}");
    }
    let large =
        admit(&replica, &changed("spark-4.3.0/gpu-driver.driver-pod", in_queue("tiny"))).await.unwrap_err();
    assert_eq!(
        large,
        "the driver requests memory 9011Mi, above the maxCapacity of 2Gi of queue root.dev.tiny; ask for less, or use a larger queue"
    );
}

#[tokio::test]
async fn what_a_later_webhook_undoes_is_refused() {
    let replica = offline(POLICY);
    let mut request = request(DRIVER);
    request["object"] = admit(&replica, &request).await.unwrap();
    for (path, what) in [
        ("/spec/schedulingGates", "the scheduling gate"),
        ("/metadata/annotations", "the annotation sparkyard.io/user"),
    ] {
        let mut request = request.clone();
        request["object"].pointer_mut(path).unwrap().take();
        assert!(call(&replica, &request, false).await.unwrap_err().starts_with(what));
    }
}

#[tokio::test]
async fn an_update_is_judged_only_on_what_it_changes() {
    let (replica, mut update) = (offline(POLICY), request("spark-4.3.0/ops.gate-removal-update"));
    update["object"]["metadata"]["annotations"] = json!({"sparkyard.io/user": "alice"});
    assert_eq!(call(&replica, &update, false).await.map(drop), Ok(()));
    update["object"]["spec"]["ephemeralContainers"] = json!([{"name": "debug", "image": "busybox"}]);
    assert!(
        call(&replica, &update, false)
            .await
            .unwrap_err()
            .starts_with("image \"busybox\" of container \"debug\" is outside images.allow")
    );
}

#[tokio::test]
async fn a_job_whose_executors_could_never_run_fails_at_its_config_map() {
    for (queue, setting, cause) in [
        (
            "etl",
            "spark.executor.cores=9",
            "the executor requests cpu 9, above the 8 of resources.executor.max",
        ),
        ("etl", "spark.kubernetes.executor.container.image=evil.io/x", "image \"evil.io/x\" of container"),
        ("tiny", "", "the driver and 1 executor request memory 2816Mi, above the maxCapacity of 2Gi"),
    ] {
        let (replica, _) = with_driver(in_queue(queue)).await;
        let request = changed("spark-4.3.0/jvm-image-auto.driver-configmap", |config_map| {
            config_map["data"]["spark.properties"] =
                format!("{}{setting}", config_map["data"]["spark.properties"].as_str().unwrap()).into();
        });
        let refusal = call(&replica, &request, false).await.unwrap_err();
        assert!(
            refusal.starts_with(&format!("this job's executors would all be refused, as {cause}")),
            "{refusal}"
        );
    }
}

#[tokio::test]
async fn a_config_map_whose_driver_cannot_be_read_must_name_a_real_image() {
    let replica = offline("queues: [{name: a}, {name: b, images: {aliases: {short: r.io/long:1}}}]");
    let with_image = |image: &str| {
        changed("spark-4.3.0/jvm-image-auto.driver-configmap", |config_map| {
            config_map["data"]["spark.properties"] =
                format!("spark.kubernetes.container.image={image}").into();
        })
    };
    for image in ["auto", "short"] {
        let refusal = call(&replica, &with_image(image), true).await.unwrap_err();
        assert!(refusal.contains(&format!("its image \"{image}\" cannot be resolved")), "{refusal}");
    }
    let real = with_image("r.io/spark:4");
    assert_eq!(call(&replica, &real, true).await.as_ref(), Ok(&real["object"]));
}

#[tokio::test]
async fn an_order_that_was_never_stored_does_not_get_into_the_next() {
    use crate::allocator::Order;
    let (replica, driver) = with_driver(in_queue("etl")).await;
    let (pod, owner) =
        (serde_json::from_value(driver).unwrap(), Request::deserialize(request(DRIVER)).unwrap().sender());
    let give = |order| replica.update(|controller| controller.authorise(&pod, order, &owner, true));
    assert_eq!(&*give(Order::Move { queue: "default".into() }).unwrap().queue, "root.default");
    assert_eq!(give(Order::Priority { priority: 0 }), Err(crate::policy::Refusal::OrderUnderWay));
    assert_eq!(&*give(Order::Kill).unwrap().queue, "root.prod.etl");
    // A flood of calls that store nothing does not pile up.
    let flood: Vec<_> = (0..300).map(|_| give(Order::Kill)).collect();
    assert_eq!(flood.iter().filter(|verdict| verdict.is_ok()).count(), 254);
    assert_eq!(flood[299], Err(crate::policy::Refusal::OrderUnderWay));
}

/// Replaces each part of a request in turn with a value of another type.
#[tokio::test]
async fn no_damaged_object_causes_a_panic() {
    fn pointers(value: &Value, at: String, found: &mut Vec<String>) {
        match value {
            Value::Object(fields) => fields
                .iter()
                .filter(|(key, _)| !["managedFields", "env", "volumes"].contains(&key.as_str()))
                .for_each(|(key, value)| pointers(value, format!("{at}/{}", key.replace('/', "~1")), found)),
            Value::Array(items) => {
                items.iter().take(1).for_each(|item| pointers(item, format!("{at}/0"), found))
            }
            _ => {}
        }
        found.push(at);
    }
    let ((replica, _), mut refused) = (with_driver(|_| {}).await, 0);
    for name in [
        DRIVER,
        EXECUTOR,
        "spark-4.3.0/deployment-allocator.deployment",
        "spark-4.3.0/jvm-image-auto.driver-configmap",
    ] {
        let (intact, mut paths) = (request(name), Vec::new());
        pointers(&intact["object"], "/object".to_owned(), &mut paths);
        for (path, value) in
            paths.iter().flat_map(|path| [json!(null), json!([[]]), json!("")].map(|value| (path, value)))
        {
            let mut request = intact.clone();
            *request.pointer_mut(path).unwrap() = value;
            refused += usize::from(call(&replica, &request, true).await.is_err())
                + usize::from(call(&replica, &request, false).await.is_err());
        }
    }
    assert!(refused > 100);
}

const GATEWAY: &str = "system:serviceaccount:tools:airflow";
const GATEWAYS: &str = "
images: {default: r.io/spark:4}
proxyUsers: {'system:serviceaccount:tools:airflow': {users: [ann], groups: [analysts]}, everyones: '*'}
users: {bo: {groups: [analysts]}}
queues: [{name: default}, {name: ops, acl: {submit: {groups: [ops]}}}]
";

/// A recorded pod, sent by a member of the group `ops`.
fn sent_by(sender: &str, name: &str, change: impl FnOnce(&mut Value)) -> Value {
    let mut request = changed(name, change);
    request["userInfo"] = json!({"username": sender, "groups": ["ops"]});
    request["object"]["metadata"]["labels"]["sparkyard.io/queue"] = "default".into();
    request
}

async fn user_or_refusal(replica: &Replica, request: &Value) -> String {
    admit(replica, request).await.map_or_else(|refusal| refusal, |pod| outcome(&pod)[1].to_owned())
}

#[tokio::test]
async fn a_driver_counts_as_its_proxy_users_only_if_a_gateway_may_say_so() {
    let replica = offline(GATEWAYS);
    let driver = |sender: &str, args: &str| {
        sent_by(sender, DRIVER, |pod| pod["spec"]["containers"][0]["args"] = args.split(' ').collect())
    };
    for (sender, args, expected) in [
        (GATEWAY, "driver --proxy-user ann --properties-file f", "ann"),
        (GATEWAY, "driver --proxy-user bo --properties-file f", "bo"),
        (GATEWAY, "driver --proxy-user eve --properties-file f", "proxyUsers does not let"),
        (GATEWAY, "driver --properties-file f a.jar --proxy-user ann", GATEWAY),
        (GATEWAY, "driver --properties-file f a.jar driver --proxy-user ann", "the pod names more than one"),
        (GATEWAY, "x driver --proxy-user eve --properties-file f", "proxyUsers does not let"),
        ("everyones", "driver --proxy-user eve --properties-file f", "eve"),
        ("everyones", "driver --proxy-user system:admin --properties-file f", "proxyUsers does not let"),
        ("stranger", "driver --proxy-user ann --properties-file f", "stranger"),
    ] {
        let found = user_or_refusal(&replica, &driver(sender, args)).await;
        assert!(found.starts_with(expected), "{sender} {args}: {found}");
    }
    let for_ann = driver(GATEWAY, "driver --proxy-user ann");
    let mut in_ops = for_ann.clone();
    in_queue("ops")(&mut in_ops["object"]);
    assert!(user_or_refusal(&replica, &in_ops).await.starts_with("user \"ann\" is not in acl.submit"));

    store(&replica, admit(&replica, &for_ann).await.unwrap(), &json!("1"));
    let mut from_job = driver(GATEWAY, "driver --proxy-user bo");
    from_job["userInfo"]["extra"] = json!({"authentication.kubernetes.io/pod-uid": ["1"]});
    assert!(user_or_refusal(&replica, &from_job).await.starts_with("a Spark pod cannot act for"));
}

#[tokio::test]
async fn a_gateways_client_mode_job_outlasts_a_change_of_proxy_users_and_no_stranger_joins_it() {
    let (replica, unlisted) =
        (offline(GATEWAYS), "images: {default: r.io/spark:4}\nqueues: [{name: default}]");
    let executor = |sender: &str, id: &str, users: &[&str]| {
        sent_by(sender, "spark-3.5.10/client-mode.executor-pod", |pod| {
            pod["metadata"]["labels"]["spark-app-selector"] = id.into();
            let variables = users.iter().map(|user| json!({"name": "SPARK_USER", "value": user}));
            pod["spec"]["containers"][0]["env"] = variables.collect();
        })
    };
    let judged =
        async |sender, id, users: &[&str]| user_or_refusal(&replica, &executor(sender, id, users)).await;
    assert_eq!(judged(GATEWAY, "a", &["airflow"]).await, GATEWAY);
    assert!(
        judged(GATEWAY, "a", &["root"])
            .await
            .ends_with("set SPARK_USER=airflow for a job of the gateway's own")
    );
    assert!(judged(GATEWAY, "a", &["ann", "bo"]).await.starts_with("the pod names more than one"));
    store(&replica, admit(&replica, &executor(GATEWAY, "a", &["ann"])).await.unwrap(), &json!("1"));
    assert_eq!(judged("stranger", "a", &["ann"]).await, "stranger");

    replica.set_policy(policy(unlisted));
    assert_eq!(judged(GATEWAY, "a", &["ann"]).await, "ann");
    assert_eq!(judged(GATEWAY, "b", &["ann"]).await, GATEWAY);
    store(&replica, admit(&replica, &executor(GATEWAY, "b", &["root"])).await.unwrap(), &json!("2"));
    replica.set_policy(policy(GATEWAYS));
    assert_eq!(judged(GATEWAY, "b", &["root"]).await, GATEWAY);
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
