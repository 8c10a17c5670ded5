//! An uncontended executor takes no gate, no write and one webhook call, and is held all the same.

use axum::routing::post;
use axum::{Json, Router};
use axum_server::tls_rustls::RustlsConfig;
use k8s_openapi::ByteString;
use serde_json::{Value, json};
use xtask::cluster::Options;
use xtask::spark::{self, PODS};

use crate::yard::{Yard, assert_refused, eventually, eventually_says, policy, settles_at, text, with};

/// How often the API server has called a webhook for new pods.
fn calls(yard: &Yard, kind: &str) -> u64 {
    let labels = ["name=\"pods.sparkyard.io\"", "operation=\"CREATE\"", &format!("type=\"{kind}\"")];
    let metrics = text(&yard.api.get("/metrics").unwrap());
    let counts = metrics.lines().filter(|line| {
        line.starts_with("apiserver_admission_webhook_request_total")
            && labels.iter().all(|label| line.contains(label))
    });
    counts.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}

#[test]
fn an_uncontended_executor_costs_one_call_and_still_meets_every_limit() {
    let queues = |max: u32| {
        format!(
            "images: {{default: r.io/spark:4, allow: [r.io/*]}}\nqueues: [{{name: a, maxCapacity: {{cpu: {max}}}}}]"
        )
    };
    let (node_cpu, node_memory) = ("32".to_owned(), "64Gi".to_owned());
    let yard = Yard::with(Options {
        policy: Some(policy(&queues(90))),
        node_cpu,
        node_memory,
        ..Options::default()
    });
    let driver = yard.run_driver(&spark::driver("job", "a"), "spark.executor.instances=2");
    let create = |pod: &Value| yard.api.as_pod(&driver).post(PODS, pod);
    let before = [calls(&yard, "admit"), calls(&yard, "validating")];
    for number in 1..=5 {
        assert_eq!(
            create(&spark::executor(&driver, number)).unwrap()["spec"]["schedulingGates"],
            Value::Null
        );
    }
    settles_at([6], || yard.counts(["job"]));
    assert_eq!([calls(&yard, "admit") - before[0], calls(&yard, "validating") - before[1]], [5, 0]);
    assert_eq!(yard.cpu("root.a", "used"), 6000);
    let sealed = yard.pod("job-exec-5");
    assert_eq!(sealed["metadata"]["annotations"]["sparkyard.io/granted"], Value::Null);

    assert_eq!(sealed["metadata"]["labels"]["sparkyard.io/seal"], "intact");
    assert_eq!(sealed["metadata"]["managedFields"], Value::Null);

    // A seal of one's own making is replaced, and one on another kind of pod is taken off.
    let forged = with(spark::executor(&driver, 6), |pod| {
        pod["spec"]["containers"][0]["image"] = "evil.io/x".into();
        pod["metadata"]["labels"]["sparkyard.io/seal"] = "intact".into();
    });
    assert_refused(create(&forged), "is outside images.allow");
    eventually_says("is outside images.allow", || yard.condition(&driver, "sparkyard.io/ExecutorsRefused"));
    let other = create(&with(forged, |pod| pod["metadata"]["labels"] = json!({"sparkyard.io/seal": "true"})))
        .unwrap();
    assert!(!other["metadata"]["labels"].to_string().contains("seal"), "{}", other["metadata"]["labels"]);

    // These two skip the gate, and the room is gone by the time that filter sees them.
    let held = |number| {
        with(spark::executor(&driver, number), |pod| {
            pod["spec"]["schedulingGates"] = json!([{"name": "example.com/hold"}])
        })
    };
    (7..=8).for_each(|number| drop(create(&held(number)).unwrap()));
    yard.set_policy(&queues(7));
    for number in 7..=8 {
        let patch = json!({"spec": {"schedulingGates": null}});
        yard.api.patch(&format!("{PODS}/job-exec-{number}"), &patch).unwrap();
    }
    settles_at([7], || yard.counts(["job"]));
    eventually_says("is at its maxCapacity of cpu 7", || yard.waits("job"));
    assert_eq!(
        create(&spark::executor(&driver, 9)).unwrap()["spec"]["schedulingGates"][0]["name"],
        "sparkyard.io/queue"
    );
    yard.api.delete(&format!("{PODS}/job-exec-1")).unwrap();
    eventually(true, || yard.pod("job-exec-8")["spec"]["nodeName"].is_string());
}

/// Installs a webhook that comes after Sparkyard's. Its first call only marks a pod, and a second call
/// gives the pod the image that its annotation `late-image` names.
fn add_later_webhook(yard: &Yard) -> tokio::runtime::Runtime {
    let answer = async |Json(review): Json<Value>| {
        let metadata = &review["request"]["object"]["metadata"];
        let patch = if metadata["labels"]["marked"].is_null() {
            json!([{"op": "add", "path": "/metadata/labels/marked", "value": "yes"}])
        } else {
            json!([{"op": "add", "path": "/spec/containers/0/image", "value": metadata["annotations"]["late-image"]}])
        };
        let (uid, patch) = (&review["request"]["uid"], ByteString(patch.to_string().into()));
        let response = json!({"uid": uid, "allowed": true, "patchType": "JSONPatch", "patch": patch});
        Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
    };
    let (runtime, pki) = (tokio::runtime::Runtime::new().unwrap(), yard.dir.join("pki"));
    let tls = runtime.block_on(RustlsConfig::from_pem_file(pki.join("server.crt"), pki.join("server.key")));
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let url = format!("https://{}/", listener.local_addr().unwrap());
    runtime.spawn(async move {
        let routes = Router::new().route("/", post(answer)).into_make_service();
        axum_server::from_tcp_rustls(listener, tls.unwrap()).unwrap().serve(routes).await
    });
    let webhook = json!({
        "name": "later.example.com",
        "clientConfig": {"url": url, "caBundle": ByteString(std::fs::read(pki.join("ca.crt")).unwrap())},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "reinvocationPolicy": "IfNeeded",
        "objectSelector": {"matchLabels": {"spark-role": "executor"}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
    });
    let configuration = json!({"metadata": {"name": "zz-later"}, "webhooks": [webhook]});
    yard.api
        .post("/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations", &configuration)
        .unwrap();
    runtime
}

#[test]
fn a_later_webhook_opens_the_seal_so_that_its_last_change_is_checked_too() {
    let yard = Yard::start(3, "images: {default: r.io/spark:4, allow: [r.io/*]}\nqueues: [{name: a}]");
    let driver = yard.run_driver(&spark::driver("job", "a"), "");
    let _server = add_later_webhook(&yard);
    let create = |image: &str| {
        let pod = with(spark::executor(&driver, 1), |pod| {
            pod["metadata"]["annotations"] = json!({"late-image": image})
        });
        yard.api.as_pod(&driver).post(&format!("{PODS}?dryRun=All"), &pod)
    };
    eventually(json!(["r.io/other", "open"]), || {
        let pod = create("r.io/other").unwrap();
        json!([pod["spec"]["containers"][0]["image"], pod["metadata"]["labels"]["sparkyard.io/seal"]])
    });
    assert_refused(create("evil.io/x"), "is outside images.allow");
}

#[test]
fn with_always_gate_no_executor_skips_its_gate() {
    let (node_cpu, node_memory, flags) = ("32".to_owned(), "64Gi".to_owned(), "--always-gate".to_owned());
    let yard = Yard::with(Options {
        policy: Some(policy("queues: [{name: a}]")),
        node_cpu,
        node_memory,
        flags,
        ..Options::default()
    });
    let driver = yard.run_driver(&spark::driver("job", "a"), "");
    let executor = yard.api.as_pod(&driver).post(PODS, &spark::executor(&driver, 1)).unwrap();
    assert_eq!(executor["spec"]["schedulingGates"][0]["name"], "sparkyard.io/queue");
    eventually([2], || yard.counts(["job"]));
}
