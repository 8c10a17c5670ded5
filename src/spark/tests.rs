use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use serde::Deserialize;
use serde_json::json;

use super::annotations::{Requester, decode};
use super::conf::SparkConf;
use super::{observe, pod, sizing};
use crate::allocator::{Amendment, Grant, Observed, Outcome, Source, Time};
use crate::policy::{Role, Terms};
use crate::testing::{recorded, recordings, resources};

fn object<T: serde::de::DeserializeOwned>(name: &str) -> T {
    T::deserialize(&recorded(name)["request"]["object"]).unwrap()
}

fn with_auto() -> Terms {
    Terms { auto: Some("spark:4".to_owned()), ..Terms::default() }
}

#[test]
fn the_prediction_matches_every_recorded_executor() {
    let all = recordings("");
    let mut compared = Vec::new();
    for name in recordings(".driver-configmap") {
        let scenario = name.trim_end_matches(".driver-configmap");
        let sibling = |kind: &str| all.iter().find(|name| **name == format!("{scenario}.{kind}"));
        let Some(real) = sibling("executor-pod").map(|name| object::<Pod>(name)) else { continue };
        let template = sibling("podspec-configmap").map(|name| object::<ConfigMap>(name));
        let conf = sizing::conf_in(&object(&name)).unwrap();
        let version = pod::label(&real, "spark-version").unwrap();
        let (_, sizing) =
            sizing::predict(&conf, template.as_ref().and_then(sizing::template_in), version, &with_auto())
                .unwrap();
        // That job changes its size in code, which is why the prediction is only a hint.
        assert_eq!(
            sizing.executor.requests == pod::requests(&real),
            !scenario.ends_with("conf-set-in-code"),
            "{scenario}"
        );
        assert_eq!(sizing.executor.constraints.selector, pod::constraints(&real).selector, "{scenario}");
        compared.push((scenario.to_owned(), sizing.initial));
    }
    assert_eq!(compared.len(), 14);
    for (scenario, count) in
        [("spark-3.5.10/jvm-image-auto", 2), ("spark-4.3.0/python", 3), ("spark-4.3.0/dynamic-allocation", 3)]
    {
        assert!(compared.contains(&(scenario.to_owned(), count)), "{scenario}");
    }
}

#[test]
fn the_overhead_minimum_counts_from_spark_4() {
    let conf = SparkConf::parse(
        "spark.executor.minMemoryOverhead=1g\nspark.app.name=\\uD83D\\uDE00\nspark.executor.memory = 2G ",
    );
    assert_eq!(conf.requests(Role::Executor, "4.0.1"), Ok(resources("cpu=1 memory=3Gi")));
    assert_eq!(conf.requests(Role::Executor, "3.5.7"), Ok(resources("cpu=1 memory=2432Mi")));
    let error =
        SparkConf::parse("spark.executor.memory=hunter2").requests(Role::Executor, "4.0.1").unwrap_err();
    assert_eq!(error.to_string(), "spark.executor.memory has a value that Spark would not take");
}

#[test]
fn a_template_may_write_numbers_bare_and_name_its_container() {
    let conf = SparkConf::parse(
        "spark.kubernetes.executor.podTemplateContainerName=b\nspark.kubernetes.node.selector.zone=z",
    );
    let template = "spec:\n  nodeSelector: {spot: true}\n  containers:\n  - {name: a, resources: {limits: {cpu: 0.5}}}\n  - {name: b, resources: {requests: {cpu: 9}}}";
    let (_, sizing) = sizing::predict(&conf, Some(template), "4.0.1", &with_auto()).unwrap();
    assert_eq!(sizing.executor.requests, resources("cpu=1500m memory=1408Mi pods=1"));
    assert_eq!(json!(sizing.executor.constraints.selector), json!({"spot": "true", "zone": "z"}));
}

#[test]
fn sparks_container_is_found_under_a_template() {
    let mut driver: Pod = object("spark-4.3.0/pod-template.driver-pod");
    assert_eq!(pod::spark_container(&driver, Role::Driver).unwrap().1.name, "main");
    driver.spec.as_mut().unwrap().containers.reverse();
    assert_eq!(pod::spark_container(&driver, Role::Driver).unwrap().1.name, "main");
}

#[test]
fn a_pod_is_sized_as_kube_scheduler_does() {
    let cpu = |name: &str, cpu: &str| json!({"name": name, "resources": {"requests": {"cpu": cpu}}});
    let mut sidecar = cpu("sidecar", "1");
    sidecar["restartPolicy"] = "Always".into();
    let mut raw = json!({"spec": {"initContainers": [cpu("early", "4"), sidecar, cpu("late", "3500m")], "containers": [cpu("main", "2")]}});
    let size = |raw: &serde_json::Value| pod::requests(&Pod::deserialize(raw).unwrap()).cpu();
    assert_eq!(size(&raw), 4500);
    raw["status"] = json!({"containerStatuses": [{"name": "main", "allocatedResources": {"cpu": "5"}}]});
    assert_eq!(size(&raw), 6000);
    raw["spec"]["resources"] = json!({"requests": {"cpu": "8"}});
    raw["spec"]["overhead"] = json!({"cpu": "250m"});
    assert_eq!(size(&raw), 8250);
}

#[test]
fn recorded_ends_free_the_room() {
    for (name, expected) in
        [("status.driver-succeeded", Outcome::Succeeded), ("status.executor-evicted", Outcome::Killed)]
    {
        let pod = Pod::deserialize(recorded(&format!("spark-4.3.0/{name}"))).unwrap();
        assert_eq!(
            observe::pod(&pod, None),
            Observed::Gone { uid: observe::uid(&pod), outcome: Some(expected) }
        );
    }
}

/// These are on live pods across upgrades. Add to them; never change them.
#[test]
fn version_1_annotations_stay_readable() {
    let grant: Grant = decode(r#"{"v":1,"at":1798200000000,"hold":{"executors":2,"each":{"cpu":1000,"memory":1073741824,"pods":1}}}"#).unwrap();
    assert_eq!(
        (grant.at, grant.hold.unwrap().each),
        (Time::from_millis(1_798_200_000_000), resources("cpu=1 memory=1Gi pods=1"))
    );
    let creator: Requester =
        decode(r#"{"v":1,"user":"u","groups":["g"],"pod":{"name":"n","uid":"1"}}"#).unwrap();
    assert_eq!((creator.user.as_str(), creator.pod.unwrap().uid.as_str()), ("u", "1"));
    let stored = concat!(
        r#"{"v":1,"auto":"a","images":{"aliases":{"a":"b:1"},"rewrite":{"docker.io/":"m.io/"},"allow":["m.io/*"],"pullSecrets":["s"]},"#,
        r#""resources":{"cpuLimitFactor":2.0,"requests":{"cpu":500},"limits":{"cpu":900},"max":{"cpu":4000}},"#,
        r#""ceilings":[{"queue":"root.a","max":{"cpu":3000}}],"#,
        r#""pool":{"selector":{"k":"v"},"tolerations":[{"key":"t","operator":"Exists"}],"avoid":[{"p":"gpu"}]}}"#
    );
    let terms: Terms = decode(stored).unwrap();
    assert_eq!(terms.image("auto").unwrap(), "m.io/library/b:1");
    assert_eq!(super::annotations::encode(&terms), stored);
    let stored = concat!(
        r#"{"v":1,"order":{"action":"move","queue":"root.b"},"by":"ann","at":1798200000000,"#,
        r#""admittedTo":"root.a","queue":"root.b","priority":3,"announced":true}"#
    );
    assert_eq!(super::annotations::encode(&decode::<Amendment>(stored).unwrap()), stored);
    let stored = r#"{"v":1,"apiVersion":"spark.apache.org/v1","kind":"SparkApplication","name":"n","uid":"1","attempt":2}"#;
    assert_eq!(super::annotations::encode(&decode::<Source>(stored).unwrap()), stored);
    assert_eq!(decode::<Grant>(r#"{"v":2,"at":1}"#), None);
}
