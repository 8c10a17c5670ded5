//! The dashboard in headless Chromium. With SPARKYARD_SCREENSHOTS set to a folder, each page is saved there.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use k8s_openapi::ByteString;
use serde_json::{Value, json};
use xtask::api::Api;
use xtask::cluster::Options;
use xtask::spark::{self, PODS};
use xtask::{repository, tools};

use crate::web::{account, bind, token_of};
use crate::yard::{POLICY_PATH, Yard, client_pod, eventually, eventually_says, policy, with};

const HOSTILE: &str = r#"=<img src=x onerror=alert(1)>"'</a><script>alert(2)</script>"#;

/// Runs one function of dashboard.py.
fn browse(yard: &Yard, scene: &str, tokens: &[(&str, &str)]) {
    let mut python = tools::python_with("playwright", "1.66.1").unwrap();
    python.arg(repository().join("tests/cluster/dashboard.py")).args([scene, &yard.web.url]);
    python.env("CHROMIUM", tools::chromium().unwrap()).env("HOSTILE", HOSTILE).envs(tokens.iter().copied());
    xtask::run(&mut python).unwrap();
}

#[test]
fn the_pages_show_an_empty_and_a_busy_cluster_and_hostile_text_stays_text() {
    let text = format!(
        "# {HOSTILE}\nminExecutors: 0\npartitions: {{gpu: {{nodeSelector: {{pool: gpu}}}}}}\nqueues:\n\
         - name: prod\n  capacity: 75%\n  queues: [{{name: etl, capacity: 50%}}, {{name: ml, capacity: 50%}}]\n\
         - {{name: adhoc, capacity: 25%, maxCapacity: 50%}}"
    );
    let yard = Yard::start(2, &text);
    browse(&yard, "empty", &[]);

    let token = token_of(&yard, "owner");
    let driver = spark::submit(&yard.user(&account("owner")), &spark::driver("orders", "etl"), "").unwrap();
    eventually("RUNNING", || yard.app("orders")["state"].take());
    yard.add_executors(&driver, 1..=1);
    (1..=6).for_each(|number| {
        drop(yard.user(HOSTILE).post(PODS, &client_pod("explore", number, "adhoc")).unwrap())
    });
    eventually([2, 4], || yard.counts(["orders", "explore"]));
    let stalled = with(spark::driver("train", "ml"), |pod| {
        pod["metadata"]["annotations"] =
            json!({"simulated.sparkyard.io/stall": "start", "sparkyard.io/min-executors": "1"})
    });
    spark::submit(&yard.user("mei"), &stalled, "").unwrap();
    eventually([1], || yard.counts(["train"]));
    let waiting = json!({"waiting": {"reason": "ErrImagePull", "message": HOSTILE}});
    let status = json!({"containerStatuses": [{"name": "spark-kubernetes-driver", "state": waiting}]});
    yard.api.patch(&format!("{PODS}/train/status"), &json!({"status": status})).unwrap();
    eventually("ErrImagePull", || yard.app("train")["trouble"]["reason"].take());
    yard.api.delete(POLICY_PATH).unwrap();
    browse(&yard, "busy", &[("OWNER", &token)]);
    eventually([0], || yard.counts(["orders"]));

    // The leaf adhoc becomes a parent and fills the cluster while etl waits, and the GPU pool is cordoned.
    yard.add_node("gpu-1", &json!({"cpu": "8", "memory": "32Gi", "nvidia.com/gpu": "2"})).unwrap();
    yard.patch_node("gpu-1", json!({"metadata": {"labels": {"pool": "gpu"}}}));
    let changed = policy(
        "minExecutors: 0\npreemption: {mode: disabled}\npartitions:\n  gpu: {nodeSelector: {pool: gpu}}\n  \
         spare-1: {nodeSelector: {kubernetes.io/hostname: spare-1}}\n  \
         spare-2: {nodeSelector: {kubernetes.io/hostname: spare-2}}\nqueues:\n\
         - {name: prod, capacity: 80%, queues: [{name: etl, capacity: 95%}, {name: ml, capacity: 5%}]}\n\
         - {name: adhoc, capacity: 20%, queues: [{name: small}]}\n\
         - {name: vision, defaultPartition: gpu, partitions: {gpu: {capacity: 100%}}}",
    );
    let config_map = json!({"metadata": {"name": "sparkyard-policy"}, "data": {"policy.yaml": changed}});
    yard.api.post("/api/v1/namespaces/sparkyard-system/configmaps", &config_map).unwrap();
    eventually(true, || yard.web.get("/api/v1/queues/vision?partition=gpu").is_ok());
    yard.create(&with(client_pod("render", 1, "vision"), |pod| {
        pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] = "1".into();
    }));
    eventually([1, 6], || yard.counts(["render", "explore"]));
    yard.patch_node("gpu-1", json!({"spec": {"unschedulable": true}}));
    // Two idle nodes of different sizes in partitions of their own, to sort by free room.
    for (name, cpu) in [("spare-1", "1"), ("spare-2", "2")] {
        yard.add_node(name, &json!({"cpu": cpu, "memory": "4Gi"})).unwrap();
    }
    yard.client_app("late", "etl", 1);
    browse(&yard, "strained", &[]);
}

/// Stores a full history, as an earlier leader would have. Only so can a job's name be any text.
fn store_history(yard: &Yard) {
    for number in 0..20_i64 {
        let app = |index: i64| {
            let (state, status) =
                if index % 10 == 3 { ("FAILED", "FAILED") } else { ("FINISHED", "SUCCEEDED") };
            let submitted = 1_700_000_000_000 + index * 60_000;
            json!({
                "uid": format!("uid-{index}"), "id": format!("spark-{index:032x}"), "state": state, "finalStatus": status,
                "namespace": if index % 100 == 0 { "spark" } else { "private" },
                "name": if index == 9999 { HOSTILE.to_owned() } else { format!("job-{index:04}") },
                "user": format!("user-{}", index % 7), "queue": "root.default", "partition": "default",
                "submitted": submitted, "granted": submitted, "ended": submitted + index * 1000,
                "runSeconds": index, "coreSeconds": 4 * index,
            })
        };
        let apps = Value::from_iter((number * 500..(number + 1) * 500).map(app));
        let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
        packer
            .write_all(json!({"v": 1, "data": {"number": number, "apps": apps}}).to_string().as_bytes())
            .unwrap();
        let config_map = json!({
            "metadata": {"name": format!("sparkyard-history-{number}")},
            "binaryData": {"data.json.gz": ByteString(packer.finish().unwrap())},
        });
        yard.api.post("/api/v1/namespaces/sparkyard-system/configmaps", &config_map).unwrap();
    }
}

#[test]
fn after_signing_in_ten_thousand_applications_are_searched_sorted_and_paged() {
    let queues = format!("queues: [{{name: default, acl: {{admin: {{users: ['{}']}}}}}}]", account("admin"));
    let (policy, flags) = (Some(policy(&queues)), "--anonymous-read=false".to_owned());
    let yard = Yard::with(Options { policy, flags, nodes: 1, ..Options::default() });
    store_history(&yard);
    yard.restart_sparkyard().unwrap();
    bind(&yard, "sparkyard-system", ("Role", "sparkyard-viewer"), &account("viewer"));
    let [viewer, stranger, admin] = ["viewer", "stranger", "admin"].map(|name| token_of(&yard, name));
    browse(&yard, "crowded", &[("VIEWER", &viewer), ("STRANGER", &stranger), ("ADMIN", &admin)]);

    // A replica that starts without a policy does not lead, and so has not read the history.
    yard.kill("sparkyard").unwrap();
    yard.api.delete(POLICY_PATH).unwrap();
    yard.api.delete(&format!("{POLICY_PATH}-last-good")).unwrap();
    yard.start_again("sparkyard").unwrap();
    yard.wait_for_replica(0).unwrap();
    let viewer = Api::new(&yard.web.url, &yard.ca_bundle(), Some(&viewer)).unwrap();
    let answer = || viewer.get("/api/v1/apps/uid-1").unwrap_err().to_string();
    eventually_says("not known until there is a leader", answer);
    assert!(answer().starts_with("503: "));
}
