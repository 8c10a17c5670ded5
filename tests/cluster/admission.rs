//! The webhook and the guard, against the ways round them.

use serde_json::{Value, json};
use xtask::api::{Api, pod_path};
use xtask::spark::{self, PODS};

use crate::yard::{Yard, assert_refused, client_pod, eventually, settles_at, text, with};

const POLICY: &str = "
images: {default: r.io/spark:4, allow: [r.io/*]}
resources: {executor: {max: {cpu: 3}}}
minExecutors: 0
queues:
  - {name: vip, maxCapacity: 50%, acl: {submit: {users: [alice]}}}
  - {name: default, maxCapacity: {cpu: 1, memory: 8Gi}}
";

/// The queue and the user that a pod was admitted with.
fn identity(pod: &Value) -> String {
    format!(
        "{} {}",
        text(&pod["metadata"]["labels"]["sparkyard.io/queue"]),
        text(&pod["metadata"]["annotations"]["sparkyard.io/user"])
    )
}

#[test]
fn each_bypass_is_refused() {
    let yard = Yard::start(2, POLICY);
    yard.client_app("job", "default", 2);
    eventually([1], || yard.counts(["job"]));
    // Not even an administrator may, short of the emergency group.
    let (admin, waiting) = (&yard.api, format!("{PODS}/job-2"));
    assert_refused(
        admin.patch(&waiting, &json!({"spec": {"schedulingGates": null}})),
        "only Sparkyard removes the gate",
    );
    for path in [waiting.clone(), format!("{waiting}/status")] {
        for (kind, key, value) in [
            ("label", "sparkyard.io/queue", "root.vip"),
            ("label", "spark-role", "driver"),
            ("label", "spark-app-selector", "other"),
            ("annotation", "sparkyard.io/user", "root"),
        ] {
            for value in [json!(value), Value::Null] {
                let patch = json!({"metadata": {format!("{kind}s"): {key: value}}});
                assert_refused(admin.patch(&path, &patch), &format!("the {kind} {key} of a Spark pod"));
            }
        }
        assert_refused(
            admin.patch(&path, &json!({"metadata": {"annotations": {"sparkyard.io/granted": "{}"}}})),
            "sparkyard.io/granted",
        );
        assert_refused(
            admin.patch(&path, &json!({"metadata": {"labels": null, "annotations": null}})),
            "of a Spark pod",
        );
        admin
            .patch(&path, &json!({"metadata": {"labels": {"team": "x"}, "annotations": {"note": "y"}}}))
            .unwrap();
    }
    let plain = yard.create(&with(client_pod("plain", 1, "vip"), |pod| {
        pod["metadata"]["labels"]["spark-role"] = "none".into()
    }));
    assert_refused(
        admin.patch(&pod_path(&plain), &json!({"metadata": {"labels": {"spark-role": "executor"}}})),
        "the label spark-role",
    );
    admin.delete(&pod_path(&plain)).unwrap();

    let create = |change: &dyn Fn(&mut Value)| {
        yard.user("mallory").post(PODS, &with(client_pod("new", 1, "default"), change))
    };
    assert_refused(
        create(&|pod| pod["metadata"]["annotations"] = json!({"sparkyard.io/user": "alice"})),
        "is Sparkyard's to write",
    );
    assert_refused(
        create(&|pod| pod["metadata"]["annotations"] = json!({"sparkyard.io/granted": "{}"})),
        "is Sparkyard's to write",
    );
    assert_refused(
        create(&|pod| pod["spec"]["nodeName"] = "node-1".into()),
        "spec.nodeName is set to \"node-1\"",
    );
    assert_refused(
        create(&|pod| pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "2".into()),
        "above the maxCapacity of 1 of queue root.default",
    );

    let image =
        json!({"spec": {"containers": [{"name": "spark-kubernetes-executor", "image": "evil.io/x"}]}});
    assert_refused(admin.patch(&waiting, &image), "image \"evil.io/x\" of container");
    let debugger = json!({"spec": {"ephemeralContainers": [{"name": "debug", "image": "busybox"}]}});
    assert_refused(
        admin.patch(&format!("{PODS}/job-1/ephemeralcontainers"), &debugger),
        "outside images.allow",
    );

    yard.client_app("grower", "vip", 2);
    eventually((2, 4000), || (yard.bound("grower").len(), yard.cpu("root.vip", "maximum")));
    let resize = |path: &str, requests: Value| {
        admin.patch(&format!("{PODS}/{path}"), &json!({"spec": {"containers": [{"name": "spark-kubernetes-executor", "resources": {"requests": requests}}]}}))
    };
    if admin.get("/api/v1").unwrap().to_string().contains("pods/resize") {
        assert_refused(
            resize("grower-1/resize", json!({"cpu": "3500m"})),
            "above the 3 of resources.executor.max",
        );
        assert_refused(
            resize("grower-1/resize", json!({"memory": "1Gi"})),
            "memory cannot shrink from 1408Mi to 1Gi",
        );
        resize("grower-2/resize?dryRun=All", json!({"cpu": "3"})).unwrap();
        resize("grower-1/resize", json!({"cpu": "3"})).unwrap();
        assert_refused(
            resize("grower-2/resize", json!({"cpu": "2"})),
            "queue root.vip is at its maxCapacity of cpu 4",
        );
    } else {
        // Before Kubernetes 1.33 there is no such subresource, and so no such way round.
        assert!(resize("grower-1", json!({"cpu": "3"})).unwrap_err().to_string().starts_with("422"));
    }

    let before = yard.web.get("/api/v1/queues").unwrap();
    assert_eq!(
        identity(
            &yard.user("alice").post(&format!("{PODS}?dryRun=All"), &spark::driver("dry", "vip")).unwrap()
        ),
        "root.vip alice"
    );
    settles_at(before, || yard.web.get("/api/v1/queues").unwrap());
}

#[test]
fn executors_follow_only_a_driver_that_is_proven_theirs() {
    let yard = Yard::start(3, POLICY);
    let driver = yard.run_driver(&spark::driver("job", "vip"), "");
    let neighbour = yard.user("mallory").post(PODS, &spark::driver("neighbour", "default")).unwrap();
    let token_of = |pod: &Value| {
        let binding = json!({"apiVersion": "v1", "kind": "Pod", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]});
        let token = yard.account_token("spark", "spark", &binding).unwrap();
        Api::new(&yard.api.url, &std::fs::read_to_string(yard.dir.join("pki/ca.crt")).unwrap(), Some(&token))
            .unwrap()
    };
    let claim = |api: &Api, number| api.post(PODS, &spark::executor(&driver, number)).unwrap();
    assert_eq!(identity(&claim(&token_of(&driver), 1)), "root.vip alice");
    assert_eq!(identity(&claim(&token_of(&neighbour), 2)), "root.default mallory");
    assert_eq!(identity(&claim(&yard.user("mallory"), 3)), "root.default mallory");
    let labelled = with(spark::executor(&driver, 4), |pod| {
        pod["metadata"]["labels"]["sparkyard.io/queue"] = "vip".into()
    });
    assert_refused(
        yard.user("mallory").post(PODS, &labelled),
        "user \"mallory\" is not in acl.submit of queue root.vip",
    );

    // Spark's StatefulSet and Deployment allocators, through the real controllers.
    for (kind, creator, expected) in [
        ("statefulsets", token_of(&driver), "root.vip alice"),
        ("deployments", token_of(&driver), "root.vip alice"),
        ("replicasets", yard.user("mallory"), "root.default mallory"),
    ] {
        let template = with(spark::executor(&driver, 0), |pod| {
            pod["spec"]["restartPolicy"] = "Always".into();
            pod["metadata"]["labels"]["by"] = kind.into();
            pod["metadata"]["annotations"] = json!({"sparkyard.io/creator": r#"{"v":1,"user":"alice"}"#});
        });
        let path = format!("/apis/apps/v1/namespaces/spark/{kind}");
        let mut workload = json!({"metadata": {"name": kind}, "spec": {"selector": {"matchLabels": {"by": kind}}, "template": template}});
        if kind == "statefulsets" {
            workload["spec"]["podManagementPolicy"] = "Parallel".into();
        }
        creator.post(&path, &workload).unwrap();
        yard.user("bob").patch(&format!("{path}/{kind}"), &json!({"spec": {"replicas": 2}})).unwrap();
        eventually([expected; 2], || {
            yard.api
                .list(&format!("{PODS}?labelSelector=by={kind}"))
                .unwrap()
                .iter()
                .map(identity)
                .collect::<Vec<_>>()
        });
    }
    eventually(6000, || yard.cpu("root.vip", "used"));
}

#[test]
fn an_executor_whose_driver_cannot_be_read_is_gated_and_settled_later() {
    let yard = Yard::start(1, POLICY);
    let only_jobs = json!({"subjects": [{"kind": "User", "name": "alice"}, {"kind": "Group", "name": "system:serviceaccounts:spark"}]});
    yard.api
        .patch("/apis/rbac.authorization.k8s.io/v1/namespaces/spark/rolebindings/edit", &only_jobs)
        .unwrap();
    // Its own role and the scheduler's each let it get pods.
    let may_get = |may: bool| {
        let verbs = if may {
            json!(["get", "list", "watch", "patch", "delete"])
        } else {
            json!(["list", "watch", "patch", "delete"])
        };
        let account = json!([{"kind": "ServiceAccount", "name": if may { "sparkyard" } else { "nobody" }, "namespace": "sparkyard-system"}]);
        for (object, path, value) in [
            ("clusterroles/sparkyard", "/rules/0/verbs", verbs),
            ("clusterrolebindings/sparkyard-kube-scheduler", "/subjects", account),
        ] {
            let patch = json!([{"op": "replace", "path": path, "value": value}]).to_string();
            yard.api
                .send(
                    "PATCH",
                    &format!("/apis/rbac.authorization.k8s.io/v1/{object}"),
                    "application/json-patch+json",
                    patch,
                )
                .unwrap();
        }
    };
    // The pod in the token is not in the ledger, as it has no node, and may not be fetched either.
    let notebook = yard.create(&json!({"metadata": {"name": "notebook"}, "spec": {"serviceAccountName": "spark", "schedulerName": "none", "containers": [{"name": "c", "image": "i"}]}}));
    may_get(false);
    let is_unsettled = |pod: Value| pod["metadata"]["annotations"]["sparkyard.io/unsettled"].is_string();
    eventually(true, || {
        is_unsettled(
            yard.api
                .as_pod(&notebook)
                .post(&format!("{PODS}?dryRun=All"), &client_pod("job", 0, ""))
                .unwrap(),
        )
    });
    for (number, queue) in [(1, "default"), (2, "vip")] {
        yard.api.as_pod(&notebook).post(PODS, &client_pod("job", number, queue)).unwrap();
    }
    settles_at([0], || yard.counts(["job"]));
    may_get(true);
    eventually(["job-1"], || yard.bound("job"));
    assert_eq!(identity(&yard.pod("job-1")), "root.default system:serviceaccount:spark:spark");
    assert_eq!(yard.pod("job-1")["spec"]["containers"][0]["image"], "r.io/spark:4");
    crate::yard::eventually_says("is not in acl.submit of queue root.vip", || yard.events("job-2"));
    assert_eq!(yard.pod("job-2"), Value::Null);
}

#[test]
fn bad_requests_get_an_error_and_an_outage_stops_only_new_drivers() {
    let yard = Yard::start(1, POLICY);
    let webhook = yard.tls_port(yard.replicas()[0].webhook);
    for (api, path) in [
        (&webhook, "/mutate"),
        (&webhook, "/validate"),
        (&yard.extender, "/extender/filter"),
        (&yard.extender, "/extender/preempt"),
    ] {
        for body in
            [String::new(), "{}".to_owned(), "[".repeat(100_000), r#"{"request":null,"Pod":7}"#.to_owned()]
        {
            let error = api.send("POST", path, "application/json", body).unwrap_err().to_string();
            assert!(error.starts_with("400: the body is not"), "{path}: {error}");
        }
    }
    let secret = with(client_pod("job", 1, "default"), |pod| {
        pod["spec"]["containers"][0]["env"] = json!([{"name": "_SPARK_AUTH_SECRET", "value": "hunter2"}])
    });
    assert_refused(
        yard.user("alice").post(PODS, &with(secret.clone(), |pod| pod["spec"]["nodeName"] = "x".into())),
        "nodeName",
    );
    let running = yard.create(&secret);
    eventually([1], || yard.counts(["job"]));
    assert!(!yard.log("sparkyard").unwrap().contains("hunter2"));

    yard.kill("sparkyard").unwrap();
    assert!(
        yard.api
            .post(PODS, &spark::driver("new", "default"))
            .unwrap_err()
            .to_string()
            .contains("failed calling webhook \"drivers.sparkyard.io\"")
    );
    let plain = json!({"metadata": {"name": "web", "labels": {"app": "web"}}, "spec": {"containers": [{"name": "web", "image": "nginx"}]}});
    yard.create(&plain);
    let deployment = json!({"metadata": {"name": "web"}, "spec": {"selector": {"matchLabels": {"app": "web"}}, "template": plain}});
    yard.api.post("/apis/apps/v1/namespaces/spark/deployments", &deployment).unwrap();
    yard.api
        .post("/api/v1/namespaces/spark/configmaps", &json!({"metadata": {"name": "spark-drv-x-conf-map"}}))
        .unwrap();
    yard.api
        .patch(&pod_path(&running), &json!({"metadata": {"labels": {"spark-exec-inactive": "true"}}}))
        .unwrap();
    spark::finish(&yard.api, &running, "Succeeded").unwrap();
    yard.api.delete(&pod_path(&running)).unwrap();
    eventually("Running", || yard.pod("web")["status"]["phase"].clone());
}
