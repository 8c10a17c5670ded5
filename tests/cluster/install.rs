//! The manifests, installing on a busy cluster, and letting go.

use std::process::Command;

use serde_json::{Value, json};
use xtask::cluster::Options;
use xtask::manifests::{self, objects};
use xtask::output;
use xtask::spark::{self, PODS};

use crate::yard::{Yard, client_pod, eventually, eventually_says, policy, settles_at, text, with};

fn release(yard: &Yard, arguments: &[&str]) -> anyhow::Result<String> {
    output(
        Command::new(yard.dir.join("bin/sparkyard"))
            .current_dir(&yard.dir)
            .args(["release", "--kubeconfig=kubeconfig"])
            .args(arguments),
    )
}

#[test]
fn the_plain_install_is_what_the_chart_renders() {
    let committed = std::fs::read_to_string(manifests::plain_path()).unwrap();
    assert!(committed == manifests::plain().unwrap(), "run: cargo xtask manifests");
    assert!(committed.contains(&format!("image: \"sparkyard:{}\"", env!("CARGO_PKG_VERSION"))));
    assert!(manifests::render(&["--set", "replcas=3"]).unwrap_err().to_string().contains("replcas"));
    for (given, tag) in [("v1.31.4-eks-2d5f260", "v1.31.4"), ("v1.30.7+IKS", "v1.30.7"), ("v1.34", "v1.34.0")]
    {
        let rendered = manifests::render(&["--kube-version", given]).unwrap();
        assert!(rendered.contains(&format!("kube-scheduler:{tag}\"")), "{given}");
    }
}

/// The chart's objects whose kind ends like this.
fn rendered(kind: &str, line: &str) -> Vec<Value> {
    let all = objects(&manifests::render(&line.split(' ').collect::<Vec<_>>()).unwrap()).unwrap();
    all.into_iter().filter(|object| text(&object["kind"]).ends_with(kind)).collect()
}

/// Every value that shapes a pod or adds an object.
const EVERY_VALUE: &str = "podLabels.team=data,podAnnotations.note=yes,podSecurityContext.runAsUser=1000,\
    securityContext.readOnlyRootFilesystem=false,ports.webhook=9443,ports.extender=9081,\
    affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution[0].topologyKey=host,\
    topologySpreadConstraints[0].topologyKey=zone,topologySpreadConstraints[0].maxSkew=2,\
    topologySpreadConstraints[0].whenUnsatisfiable=DoNotSchedule,ingress.enabled=true,ingress.host=yard.example.com";

#[test]
fn the_chart_fits_managed_platforms_and_takes_the_usual_values() {
    let on_openshift = json!(rendered("", "--api-versions=security.openshift.io/v1")).to_string();
    assert!(on_openshift.contains("runAsNonRoot") && !on_openshift.contains("65532"));
    for configuration in rendered("WebhookConfiguration", "--no-hooks") {
        assert_eq!(configuration["metadata"]["annotations"]["admissions.enforcer/disabled"], "true");
    }

    let line = format!("--set={EVERY_VALUE},hostNetwork=true");
    let (deployments, selector) =
        (rendered("Deployment", &line), &rendered("Service", &line)[0]["spec"]["selector"]);
    let containers =
        |deployment: &Value| deployment["spec"]["template"]["spec"]["containers"].as_array().unwrap().len();
    assert_eq!(
        deployments.iter().map(containers).collect::<Vec<_>>(),
        [2, 1],
        "one replica needs no scheduler"
    );
    for pod in deployments.iter().map(|deployment| &deployment["spec"]["template"]) {
        assert!(
            selector.as_object().unwrap().iter().all(|(key, value)| pod["metadata"]["labels"][key] == *value)
        );
        for (path, expected) in [
            ("/metadata/labels/team", json!("data")),
            ("/metadata/annotations/note", json!("yes")),
            ("/spec/securityContext/runAsUser", json!(1000)),
            ("/spec/securityContext/runAsNonRoot", json!(true)),
            ("/spec/containers/0/securityContext/readOnlyRootFilesystem", json!(false)),
            ("/spec/containers/0/ports/0/containerPort", json!(9443)),
            ("/spec/topologySpreadConstraints/0/topologyKey", json!("zone")),
            ("/spec/dnsPolicy", json!("ClusterFirstWithHostNet")),
            ("/spec/hostNetwork", json!(true)),
        ] {
            assert_eq!(pod.pointer(path), Some(&expected), "{path}");
        }
        assert!(pod["spec"]["affinity"].is_object());
        assert!(
            pod.to_string().contains(r#""--extender-listen=127.0.0.1:9081","--webhook-listen=0.0.0.0:9443""#)
        );
    }
    assert!(json!(rendered("ConfigMap", &line)).to_string().contains("127.0.0.1:9081/extender"));
    assert_eq!(rendered("Ingress", &line)[0]["spec"]["tls"][0]["hosts"], json!(["yard.example.com"]));
    let error = manifests::render(&["--set=ingress.enabled=true"]).unwrap_err().to_string();
    assert!(error.contains("set ingress.host"), "{error}");

    // `helm upgrade --reuse-values` leaves unset what the last chart lacked.
    let unset = "--set=defaultMode=null,ports=null,ingress=null,flowSchema=null,securityContext=null,\
                 podSecurityContext=null,podLabels=null,podAnnotations=null,affinity=null,hostNetwork=null";
    assert!(manifests::render(&[unset]).unwrap() == manifests::render(&[]).unwrap());
    // YAML reads a bare `off` as false.
    assert!(rendered("", "--set=defaultMode=false") == rendered("", "--set=defaultMode=off"));
}

#[test]
fn every_mode_of_the_chart_is_valid_and_restricted_and_installs_with_no_replica_up() {
    let yard = Yard::with(Options::default());
    let renewals = r#"dispatched_requests_total{flow_schema="sparkyard-leader-election",priority_level="leader-election"}"#;
    eventually(true, || output(yard.kubectl().args(["get", "--raw=/metrics"])).unwrap().contains(renewals));
    yard.kill("sparkyard").unwrap();
    for values in [
        EVERY_VALUE,
        "scheduler.mode=none,certificates.mode=secret,certificates.secretName=mine",
        "scheduler.mode=external,certificates.mode=cert-manager",
    ] {
        let mut all = objects(&manifests::render(&["--set", values]).unwrap()).unwrap();
        assert_eq!(json!(all).to_string().contains("--always-gate"), values.contains("external"));
        all.retain(|object| object["kind"] != "Certificate");
        let file = yard.dir.join("run/mode.yaml");
        // The local cluster's own, which name addresses instead of the Service, are in the way.
        all.retain(|object| !text(&object["kind"]).ends_with("WebhookConfiguration"));
        std::fs::write(&file, json!({"apiVersion": "v1", "kind": "List", "items": all}).to_string()).unwrap();
        output(
            yard.kubectl()
                .args(["apply", "--server-side", "--dry-run=server", "--validate=strict", "-f"])
                .arg(&file),
        )
        .unwrap();
        // The namespace enforces the restricted profile, on pods only.
        for workload in all.iter().filter(|object| object["spec"]["template"].is_object()) {
            let pod = with(workload["spec"]["template"].clone(), |pod| {
                (pod["metadata"]["name"], pod["spec"]["serviceAccountName"]) =
                    ("own".into(), "sparkyard".into())
            });
            let stored = yard.api.post("/api/v1/namespaces/sparkyard-system/pods?dryRun=All", &pod).unwrap();
            assert_eq!(stored["spec"]["preemptionPolicy"], "Never", "it could evict a driver");
            let privileged = with(pod, |pod| pod["spec"]["containers"][0]["securityContext"] = json!({}));
            crate::yard::assert_refused(
                yard.api.post("/api/v1/namespaces/sparkyard-system/pods?dryRun=All", &privileged),
                "restricted",
            );
        }
    }
}

#[test]
fn running_jobs_are_adopted_and_stay_free_of_rules_that_they_never_met() {
    let yard = Yard::with(Options { replicas: 0, nodes: 2, ..Options::default() });
    let image = |pod: &mut Value| pod["spec"]["containers"][0]["image"] = "old.io/spark:3".into();
    let driver = yard.run_driver(&with(spark::driver("old", "etl"), image), "");
    let add =
        |number| yard.api.as_pod(&driver).post(PODS, &with(spark::executor(&driver, number), image)).unwrap();
    (1..=2).for_each(|number| drop(add(number)));
    yard.create(&with(client_pod("lost", 1, "no-such-queue"), image));

    let text_of_policy = "images: {allow: [r.io/*]}\nqueues: [{name: prod, maxCapacity: 50%, queues: [{name: etl}]}, {name: default}]";
    yard.install(&Options { policy: Some(policy(text_of_policy)), ..Options::default() }).unwrap();
    eventually([3000, 1000], || ["root.prod.etl", "root.default"].map(|queue| yard.cpu(queue, "used")));
    assert_eq!(
        yard.pod("old-exec-2")["metadata"]["annotations"]["sparkyard.io/driver"],
        driver["metadata"]["uid"]
    );
    (3..=4).for_each(|number| drop(add(number)));
    settles_at([4, 1], || yard.counts(["old", "lost"]));
    assert_eq!(yard.web.list("/api/v1/apps").unwrap().len(), 2);
}

#[test]
fn neither_the_install_nor_a_shorter_lifetime_ends_or_shrinks_a_running_job() {
    let yard = Yard::with(Options { replicas: 0, nodes: 2, ..Options::default() });
    let driver = yard.run_driver(&spark::driver("old", "a"), "");
    yard.add_executors(&driver, 1..=4);
    yard.client_app("notebook", "a", 2);
    eventually([5, 2], || yard.counts(["old", "notebook"]));

    let queues = |lifetime: &str| {
        format!(
            "preemption: {{after: 1s}}\nqueues: [{{name: a, capacity: 10%, maxLifetime: 1s}}, {{name: b, maxLifetime: {lifetime}}}]"
        )
    };
    yard.install(&Options { policy: Some(policy(&queues("1h"))), ..Options::default() }).unwrap();
    eventually(7000, || yard.cpu("root.a", "used"));
    yard.client_app("starved", "b", 4);
    eventually([1], || yard.counts(["starved"]));
    yard.set_policy(&queues("1s"));
    yard.restart_sparkyard().unwrap();
    yard.client_app("new", "b", 1);
    eventually_says("Warning MaxLifetime", || yard.events("new-1"));
    let pinned = with(spark::executor(&driver, 5), |pod| pod["spec"]["nodeName"] = "node-1".into());
    yard.api.as_pod(&driver).post(&format!("{PODS}?dryRun=All"), &pinned).unwrap();
    // Whoever sends it, this one is the old notebook's.
    yard.create(&client_pod("notebook", 3, "a"));
    settles_at([5, 2, 1], || yard.counts(["old", "notebook", "starved"]));
    let mut users: Vec<_> =
        yard.web.list("/api/v1/apps").unwrap().iter().map(|app| text(&app["user"])).collect();
    users.sort();
    assert_eq!(
        users,
        ["alice", "alice", "system:serviceaccount:spark:spark", "system:serviceaccount:spark:spark"]
    );
}

#[test]
fn after_a_release_nothing_is_touched_and_a_running_job_still_grows() {
    let yard = Yard::start(1, "maxLifetime: 12s\nqueues: [{name: a}]");
    let driver = yard.run_driver(&spark::driver("job", "a"), "");
    let end = std::time::Instant::now() + std::time::Duration::from_secs(13);
    crate::cli_user::User::with(&yard, "admin", json!({}))
        .run("release")
        .assert(0, &["GitOps", "paused first"]);
    let executor = yard.api.as_pod(&driver).post(PODS, &yard.configured_executor(&driver, 1)).unwrap();
    assert_eq!(executor["spec"]["containers"][0]["image"], "r.io/spark:4");
    std::thread::sleep(end.saturating_duration_since(std::time::Instant::now()));
    settles_at([2], || yard.counts(["job"]));
    assert_eq!(yard.pod("job-exec-1")["metadata"]["labels"], executor["metadata"]["labels"]);
    assert_eq!(yard.web.list("/api/v1/apps").unwrap().len(), 1);
}

#[test]
fn release_strands_no_pod() {
    let yard = Yard::start(1, "minExecutors: 0\nqueues: [{name: a, maxCapacity: 25%}]");
    yard.client_app("job", "a", 6);
    spark::submit(
        &yard.user("alice"),
        &with(spark::driver("wide", "a"), |pod| {
            pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "4".into()
        }),
        "",
    )
    .unwrap();
    eventually([1, 0], || yard.counts(["job", "wide"]));

    let failure = release(&yard, &["--wait=5s"]).unwrap_err().to_string();
    assert!(
        failure.contains(
            "these drivers have no node yet, and only scheduler sparkyard can give them one: spark/wide"
        ),
        "{failure}"
    );
    assert_eq!(
        (yard.counts(["job"]), yard.pods_of("job").len()),
        ([4], 4),
        "the executors that found no node are left to their driver"
    );
    let later = yard.create(&client_pod("later", 1, "no-such-queue"));
    assert_eq!(later["spec"]["schedulerName"], "default-scheduler");

    ["later", "job"].into_iter().for_each(|app| yard.delete_app(app));
    release(&yard, &["--wait=60s"]).unwrap();
    assert_eq!(yard.counts(["wide"]), [1]);
}

#[test]
fn in_an_emergency_everything_gets_through_with_sparkyard_down() {
    let yard = Yard::start(1, "queues: [{name: a, maxCapacity: 25%}]");
    yard.client_app("job", "a", 3);
    eventually([1], || yard.counts(["job"]));
    yard.kill("sparkyard").unwrap();
    assert!(release(&yard, &[]).unwrap().starts_with("2 pods released"));
    let config = yard.dir.join("run/sparkyard-scheduler.yaml");
    std::fs::write(
        &config,
        std::fs::read_to_string(&config).unwrap().replace("ignorable: false", "ignorable: true"),
    )
    .unwrap();
    yard.kill("sparkyard-scheduler").and_then(|()| yard.start_again("sparkyard-scheduler")).unwrap();
    yard.client_app("new", "a", 1);
    eventually([3, 1], || yard.counts(["job", "new"]));
}

#[test]
fn without_the_extender_gates_alone_hold_the_queues() {
    let yard = Yard::with(Options {
        policy: Some(policy("queues: [{name: a, maxCapacity: 50%}]")),
        nodes: 1,
        flags: "--no-extender".to_owned(),
        ..Options::default()
    });
    yard.kill("sparkyard-scheduler").unwrap();
    yard.client_app("job", "a", 4);
    settles_at([2], || yard.counts(["job"]));
    assert_eq!(yard.pod("job-1")["spec"]["schedulerName"], "default-scheduler");
    yard.api.delete(&format!("{PODS}/job-1")).unwrap();
    settles_at(["job-2", "job-3"].map(String::from).to_vec(), || yard.bound("job"));
}
