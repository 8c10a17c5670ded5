//! The handlers on requests recorded from both operators. tests/cluster has a real API server.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use crate::controller::Options;
use crate::json::entry;
use crate::kubernetes::Replica;
use crate::policy::Role;
use crate::spark::operators::{Manifest, ResourceKind, defaults, stamp};
use crate::spark::pod;
use crate::spark::pod::typed;
use crate::testing::{offline, policy, recorded};
use crate::webhook::review::Request;
use crate::webhook::tests::{admit, call, request, store};

const TRUST: &str = "trustedSubmitters: [system:serviceaccount:spark-operator:spark-operator-controller]";
const QUEUES: &str = "
images: {default: r.io/spark:4, byVersion: {'3.5': r.io/spark:3.5}, allow: [r.io/*]}
resources: {driver: {max: {cpu: 4, memory: 16Gi}}, executor: {max: {cpu: 8, nvidia.com/gpu: 2}}}
partitions: {gpu: {nodeSelector: {pool: gpu}}}
queues:
  - {name: etl, maxAttempts: 2, partitions: {gpu: {}}}
  - {name: tiny, maxCapacity: {cpu: 1500m, memory: 8Gi}}
  - {name: secret, acl: {submit: {groups: [board]}}}
  - {name: default}
";
const KUBEFLOW: &str = "kubeflow/pi.apply";
const SCHEDULE: &str = "kubeflow/nightly.apply";
const CONNECT: &str = "kubeflow/shell.apply";
const APACHE: &str = "apache/sums.apply";

fn trusting() -> String {
    format!("{TRUST}{QUEUES}")
}

/// The recorded request, with a merge patch on its object.
fn patched(name: &str, patch: &Value) -> Value {
    let mut request = request(name);
    json_patch::merge(&mut request["object"], patch);
    request
}

fn kind_of(request: &Value) -> ResourceKind {
    typed::<Request>(request).unwrap().operator_kind().unwrap()
}

fn sorted_images(pod: &Pod) -> Vec<(&str, &str)> {
    let mut images: Vec<_> = pod::images(pod).collect();
    images.sort_unstable();
    images
}

#[test]
fn the_predicted_pods_are_those_that_the_operators_made() {
    for (resource, role, made) in [
        (KUBEFLOW, Role::Driver, "kubeflow/pi.driver-pod-mutated"),
        (KUBEFLOW, Role::Executor, "kubeflow/pi.executor-pod-mutated"),
        (SCHEDULE, Role::Driver, "kubeflow/nightly.driver-pod"),
        (CONNECT, Role::Driver, "kubeflow/shell.server-pod"),
        (APACHE, Role::Driver, "apache/sums.driver-pod"),
    ] {
        let (applied, real): (_, Pod) = (request(resource), typed(&request(made)["object"]).unwrap());
        let predicted: Pod =
            typed(&Manifest::read(kind_of(&applied), &applied["object"]).pod(role).unwrap()).unwrap();
        assert_eq!(pod::spec_requests(&predicted), pod::spec_requests(&real), "{made}");
        assert_eq!(sorted_images(&predicted), sorted_images(&real), "{made}");
        let name = |pod| pod::label(pod, "spark-app-name").unwrap_or_default().split('-').next();
        assert_eq!(name(&predicted), name(&real), "{made}");
    }
}

#[test]
fn images_follow_each_operators_precedence_and_a_missing_one_is_filled_in() {
    let template = |image: &str| json!({"spec": {"containers": [{"name": "main", "image": image}]}});
    let conf = |role: &str, image: &str| json!({format!("spark.kubernetes.{role}container.image"): image});
    for (kind, spec, expected) in [
        (ResourceKind::Kubeflow, json!({}), ["auto", "auto"]),
        (
            ResourceKind::Kubeflow,
            json!({"image": "a", "driver": {"image": "b"}, "sparkConf": conf("executor.", "c")}),
            ["b", "a"],
        ),
        (ResourceKind::Kubeflow, json!({"sparkConf": conf("executor.", "c")}), ["auto", "c"]),
        (
            ResourceKind::Kubeflow,
            json!({"sparkConf": conf("", "c"), "driver": {"template": template("t")}}),
            ["c", "c"],
        ),
        (ResourceKind::Kubeflow, json!({"driver": {"template": template("t")}}), ["t", "auto"]),
        (ResourceKind::Kubeflow, json!({"executor": {"template": template("t")}}), ["auto", "t"]),
        (ResourceKind::Schedule, json!({"template": {"executor": {"image": "b"}}}), ["auto", "b"]),
        (ResourceKind::Connect, json!({"server": {"template": template("t")}}), ["t", "auto"]),
        (ResourceKind::Connect, json!({"image": "a", "executor": {"template": template("t")}}), ["a", "t"]),
        (ResourceKind::Connect, json!({"image": "a", "sparkConf": conf("executor.", "c")}), ["a", "c"]),
        (ResourceKind::Apache, json!({"sparkConf": conf("driver.", "c")}), ["c", "auto"]),
        (ResourceKind::Apache, json!({"executorSpec": {"podTemplateSpec": template("t")}}), ["auto", "t"]),
    ] {
        let mut resource = json!({"spec": spec});
        defaults::fill(kind, &mut resource, &Value::Null);
        let images = [Role::Driver, Role::Executor].map(|role| {
            Manifest::read(kind, &resource).pod(role).unwrap()["spec"]["containers"][0]["image"].take()
        });
        assert_eq!(images, expected, "{kind:?} {spec}");
    }

    let mut old = json!({"spec": {"driver": {"template": template("t:1")}}});
    defaults::fill(ResourceKind::Kubeflow, &mut old, &Value::Null);
    let mut new = old.clone();
    new["spec"]["driver"]["template"] = template("t:2");
    defaults::fill(ResourceKind::Kubeflow, &mut new, &old);
    assert_eq!([&old, &new].map(|it| &it["spec"]["driver"]["image"]), ["t:1", "t:2"]);
}

#[tokio::test]
async fn a_refusal_names_its_field() {
    let replica = offline(&trusting());
    let queue = |name: &str| json!({"sparkyard.io/queue": name});
    let spec = |spec: Value| json!({"spec": spec});
    for (resource, patch, start) in [
        (
            KUBEFLOW,
            spec(json!({"batchSchedulerOptions": {"queue": "elt"}})),
            "spec.batchSchedulerOptions.queue: queue \"elt\" does not",
        ),
        (
            KUBEFLOW,
            json!({"metadata": {"labels": queue("secret")}}),
            "metadata.labels[sparkyard.io/queue]: user \"alice\" is not in acl.submit",
        ),
        (
            KUBEFLOW,
            json!({"metadata": {"labels": queue("etl")}, "spec": {"driver": {"labels": queue("no")}}}),
            "spec.driver.labels[sparkyard.io/queue]: queue \"no\"",
        ),
        (KUBEFLOW, spec(json!({"executor": {"image": "x.io/a"}})), "spec.executor.image: image \"x.io/a\""),
        (
            KUBEFLOW,
            spec(json!({"driver": {"initContainers": [{"name": "i", "image": "x.io/a"}]}})),
            "spec.driver.initContainers[0].image: image \"x.io/a\"",
        ),
        (
            KUBEFLOW,
            spec(json!({"driver": {"memory": "12g"}})),
            "spec.driver.memory: the driver requests memory 17267Mi, above the 16Gi",
        ),
        (
            KUBEFLOW,
            spec(json!({"driver": {"memory": "12Gi"}})),
            "spec.driver.memory: \"spark.driver.memory\" has a value that Spark would not take",
        ),
        (
            KUBEFLOW,
            spec(json!({"executor": {"gpu": {"quantity": 3}}})),
            "spec.executor.gpu.quantity: the executor requests nvidia.com/gpu 3",
        ),
        (
            KUBEFLOW,
            json!({"metadata": {"labels": queue("tiny")}, "spec": {"executor": {"cores": 1}}}),
            "spec.executor.cores: the driver and 1 executor request cpu 1700m",
        ),
        (
            KUBEFLOW,
            spec(json!({"driver": {"annotations": {"sparkyard.io/user": "bob"}}})),
            "spec.driver.annotations[sparkyard.io/user]: the annotation",
        ),
        (
            KUBEFLOW,
            json!({"metadata": {"annotations": {"sparkyard.io/priority": "high"}}}),
            "metadata.annotations[sparkyard.io/priority]: the annotation sparkyard.io/priority is wrong",
        ),
        (
            KUBEFLOW,
            json!({"metadata": {"annotations": queue("etl")}}),
            "metadata.annotations[sparkyard.io/queue]: the annotation",
        ),
        (
            KUBEFLOW,
            spec(json!({"driver": {"labels": {"sparkoperator.k8s.io/app-name": "other"}}})),
            "spec.driver.labels[sparkoperator.k8s.io/app-name]: the label",
        ),
        (
            KUBEFLOW,
            spec(json!({"mainApplicationFile": "--conf"})),
            "spec.mainApplicationFile: spark-submit would take",
        ),
        (
            SCHEDULE,
            spec(json!({"template": {"executor": {"cores": 9}}})),
            "spec.template.executor.cores: the executor requests cpu 9",
        ),
        (CONNECT, spec(json!({"image": "x.io/a"})), "spec.image: image \"x.io/a\""),
        (
            APACHE,
            spec(json!({"sparkConf": {"spark.executor.cores": "9"}})),
            "spec.sparkConf[spark.executor.cores]: the executor requests cpu 9",
        ),
        (
            APACHE,
            spec(
                json!({"executorSpec": {"podTemplateSpec": {"spec": {"containers": [{"name": "a"}, {"name": "b", "image": "x.io/a"}]}}}}),
            ),
            "spec.executorSpec.podTemplateSpec.spec.containers[1].image: image \"x.io/a\"",
        ),
    ] {
        let refusal = admit(&replica, &patched(resource, &patch)).await.unwrap_err();
        assert!(refusal.starts_with(start), "{refusal}");
    }
}

async fn warnings(policy: &str, name: &str, patch: Value) -> String {
    let (replica, mut request) = (offline(policy), patched(name, &patch));
    request["object"] = call(&replica, &request, true).await.unwrap();
    crate::webhook::validation(&replica, &typed(&request).unwrap()).await.unwrap().warnings.join("\n")
}

#[tokio::test]
async fn what_may_go_wrong_later_is_a_warning() {
    assert_eq!(warnings(&trusting(), SCHEDULE, json!({})).await, "");
    let reruns = warnings(&trusting(), KUBEFLOW, json!({})).await;
    assert!(reruns.starts_with("spec.restartPolicy allows more runs than the maxAttempts of 2"), "{reruns}");
    let tolerations = |own: Value| json!({"spec": {"applicationTolerations": own}});
    assert_eq!(warnings(&trusting(), APACHE, tolerations(Value::Null)).await, "");
    for (own, field) in [
        (json!({"applicationTimeoutConfig": {"driverStartTimeoutMillis": 1}}), "driverStartTimeoutMillis"),
        (json!({"instanceConfig": {"initExecutors": 1}}), "executorStartTimeoutMillis"),
    ] {
        assert!(warnings(&trusting(), APACHE, tolerations(own)).await.contains(field));
    }
    assert!(warnings(QUEUES, KUBEFLOW, json!({})).await.contains("no trustedSubmitters"));
}

#[tokio::test]
async fn an_operator_that_is_not_trusted_lends_nobody_its_rights() {
    let label = json!({"sparkyard.io/queue": "secret"});
    let outside = "user \"alice\" is not in acl.submit of queue root.secret";
    for name in [KUBEFLOW, SCHEDULE, CONNECT, APACHE] {
        let mut request = request(name);
        request["object"]["metadata"]["labels"] = label.clone();
        let refusal = admit(&offline(QUEUES), &request).await.unwrap_err();
        assert!(refusal.contains(outside), "{name}: {refusal}");
    }
    let by_rule = format!("placement: [{{users: [alice], refuse: true}}, {{queue: default}}]{QUEUES}");
    let refusal = admit(&offline(&by_rule), &request(KUBEFLOW)).await.unwrap_err();
    assert!(refusal.contains("placement rule 1 refuses this job of user \"alice\""), "{refusal}");

    // The queue can show only on the driver, as when a template file names it.
    let driver = patched("kubeflow/pi.driver-pod", &json!({"metadata": {"labels": label}}));
    let mut resource = admit(&offline(QUEUES), &request(KUBEFLOW)).await.unwrap();
    resource["metadata"]["uid"] = driver["object"]["metadata"]["ownerReferences"][0]["uid"].clone();
    let replica = serving(resource);
    let open_to = |users: Value| policy(&QUEUES.replace("groups: [board]", &format!("users: {users}")));
    let operator = &driver["userInfo"]["username"];
    replica.set_policy(open_to(json!([operator])));
    let refusal = admit(&replica, &driver).await.unwrap_err();
    assert!(refusal.contains(outside), "{refusal}");
    replica.set_policy(open_to(json!([operator, "alice"])));
    assert_eq!(
        admit(&replica, &driver).await.unwrap()["metadata"]["annotations"]["sparkyard.io/user"],
        *operator
    );
}

#[tokio::test]
async fn a_stamp_holds_only_for_the_name_and_spec_that_it_was_written_for() {
    let mut stored = admit(&offline(&trusting()), &request(KUBEFLOW)).await.unwrap();
    stored["metadata"]["generation"] = 1.into();
    for (patch, user) in [
        (json!({}), Some("alice")),
        (json!({"metadata": {"generation": 2}, "spec": {"suspend": true}}), Some("alice")),
        (json!({"spec": {"aNewDefault": 1}}), Some("alice")),
        (json!({"metadata": {"generation": 2}, "spec": {"image": "r.io/other"}}), None),
        (json!({"metadata": {"name": "copy"}}), None),
    ] {
        let mut resource = stored.clone();
        json_patch::merge(&mut resource, &patch);
        assert_eq!(stamp::applier(&resource).map(|applier| applier.user).as_deref(), user, "{patch}");
    }
}

/// A server whose API server answers every call with this resource.
fn serving(resource: Value) -> Arc<Replica> {
    let service = tower::service_fn(move |_| {
        let body = kube::client::Body::from(resource.to_string().into_bytes());
        async { Ok::<_, std::io::Error>(axum::http::Response::new(body)) }
    });
    let options = Options { scheduler_name: Some("sparkyard".into()), ..Options::default() };
    let replica = Replica::new(kube::Client::new(service, "default"), options).unwrap();
    replica.set_policy(policy(&trusting()));
    replica
}

/// What Kubeflow's pod webhook did to the recorded pod, done to this one.
fn as_kubeflow_would(request: &mut Value, name: &str, selector: &Value) {
    let (theirs, pod) =
        (recorded(&format!("{name}-mutated"))["request"]["object"].take(), &mut request["object"]);
    let containers = theirs["spec"]["containers"].as_array().unwrap();
    pod["spec"]["containers"][0]["resources"] = containers[0]["resources"].clone();
    pod["spec"]["containers"].as_array_mut().unwrap().push(containers[1].clone());
    pod["spec"]["schedulerName"] = theirs["spec"]["schedulerName"].clone();
    json_patch::merge(entry(pod, &["spec", "nodeSelector"]), selector);
}

#[tokio::test]
async fn the_result_is_the_same_whichever_webhook_runs_first() {
    let selector = json!({"pool": "gpu"});
    let patch = json!({"spec": {"sparkVersion": "3.5.10", "driver": {"nodeSelector": selector}}});
    let mut resource = admit(&offline(&trusting()), &patched(KUBEFLOW, &patch)).await.unwrap();
    let owners = request("kubeflow/pi.executor-pod")["object"]["metadata"]["ownerReferences"].take();
    resource["metadata"]["uid"] = owners[0]["uid"].clone();
    let replica = serving(resource);
    for name in ["kubeflow/pi.driver-pod", "kubeflow/pi.executor-pod"] {
        let mut results = Vec::new();
        for is_ours_first in [true, false] {
            let mut request = request(name);
            request["object"]["spec"]["containers"][0]["image"] = "auto".into();
            if is_ours_first {
                request["object"] = call(&replica, &request, true).await.unwrap();
            }
            as_kubeflow_would(&mut request, name, &selector);
            let mut pod = admit(&replica, &request).await.unwrap();
            pod["metadata"]["annotations"]["sparkyard.io/submitted"] = "".into();
            results.push(pod);
        }
        assert_eq!(results[0], results[1], "{name}");
        let (metadata, spec) = (&results[0]["metadata"], &results[0]["spec"]);
        assert_eq!(
            [
                &metadata["labels"]["sparkyard.io/queue"],
                &metadata["annotations"]["sparkyard.io/user"],
                &metadata["annotations"]["sparkyard.io/partition"],
                &spec["containers"][0]["image"],
                &spec["schedulerName"],
                &spec["schedulingGates"][0]["name"],
            ],
            ["root.etl", "alice", "gpu", "r.io/spark:3.5", "sparkyard", "sparkyard.io/queue"]
        );
        if name.ends_with("driver-pod") {
            store(&replica, results.remove(0), &owners[1]["uid"]);
        }
    }
}

#[tokio::test]
async fn a_trusted_operators_driver_is_refused_while_its_resource_cannot_be_read() {
    let driver = request("kubeflow/pi.driver-pod");
    let refusal = admit(&offline(&trusting()), &driver).await.unwrap_err();
    assert!(refusal.starts_with("SparkApplication \"pi\" cannot be read"), "{refusal}");
    let pod = admit(&offline(QUEUES), &driver).await.unwrap();
    assert_eq!(pod["metadata"]["annotations"]["sparkyard.io/user"], driver["userInfo"]["username"]);
}

fn pointers(value: &Value, here: &str, all: &mut Vec<String>) {
    let fields = value.as_object().into_iter().flatten();
    let fields = fields.map(|(key, child)| (key.replace('/', "~1"), child));
    let items = value.as_array().into_iter().flatten().enumerate();
    for (step, child) in fields.chain(items.map(|(index, child)| (index.to_string(), child))) {
        all.push(format!("{here}/{step}"));
        pointers(child, &format!("{here}/{step}"), all);
    }
}

#[tokio::test]
async fn a_field_of_any_type_gets_a_verdict_on_one_line() {
    let replica = offline(&trusting());
    for name in [KUBEFLOW, SCHEDULE, CONNECT, APACHE] {
        let mut all = Vec::new();
        pointers(&request(name)["object"], "", &mut all);
        for pointer in all {
            for odd in [json!(null), json!(-1e300), json!("\n"), json!([7]), json!({"\n": [{}]})] {
                let mut request = request(name);
                *request["object"].pointer_mut(&pointer).unwrap() = odd;
                let verdict = match call(&replica, &request, true).await {
                    Ok(object) => {
                        request["object"] = object;
                        call(&replica, &request, false).await
                    }
                    refused => refused,
                };
                assert!(!verdict.is_err_and(|refusal| refusal.contains('\n')), "{name} {pointer}");
            }
        }
    }
}
